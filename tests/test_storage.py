import json
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxortho as jo
from jaxortho._parameters.priors import FAMILIES
from jaxortho._storage.names import MODELS, RULES
from tests import saved_fits
from tests.support import ROOT, simulate

LINE, CURVE = simulate("uneven", 30), simulate("curve", 100)
SAVED = {
    path.parent / f"{name}.npz": expected
    for path in sorted((ROOT / "tests" / "saved").glob("*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}


def again(fit, folder, *function, rows=True, **options):
    jo.save(fit, folder / "fit", rows=rows)
    return jo.load(folder / "fit", *function, **options)


def test_a_loaded_fit_behaves_as_before(tmp_path):
    fit = jo.fit(**LINE)
    for loaded in (again(fit, tmp_path), again(fit, tmp_path, rows=False, data=jo.dataset(**LINE))):
        assert repr(loaded) == repr(fit) and jo.spec(loaded).latex == jo.spec(fit).latex
        assert_array_equal(jo.predict(loaded, [0, 1]).draws, jo.predict(fit, [0, 1]).draws)
        assert_array_equal(*(jo.plot.fit(own).artists["line"].get_ydata() for own in (loaded, fit)))


def test_rows_are_stored_only_on_request(tmp_path):
    with pytest.raises(jo.DataError, match="data="):
        jo.distances(again(jo.fit(**LINE), tmp_path, rows=False))
    with np.load(tmp_path / "fit") as arrays:
        assert not any(np.isin(LINE["y"], array).sum() > 2 for array in arrays.values())


def test_a_curve_needs_its_own_function(tmp_path):
    fit = jo.fit(**CURVE, rule=jo.ODR())
    assert repr(again(fit, tmp_path)) == repr(fit)
    with pytest.raises(jo.DataError, match="function=f"):
        jo.predict(again(fit, tmp_path), 1.0)
    with pytest.raises(jo.DataError, match="not the function"):
        again(fit, tmp_path, lambda x, b: b[0] * jnp.exp(b[1] * x))
    assert_array_equal(jo.predict(again(fit, tmp_path, fit.model.function), 1.0).draws, jo.predict(fit, 1.0).draws)


def slope(x, b):
    return b[0] * x


def test_a_curve_keeps_its_options_and_pickles(tmp_path):
    fit = jo.fit(LINE["x"], LINE["y"], model=jo.Curve(slope, [1], scale=[1, 2]), rule=jo.ODR())
    for copy in (again(fit, tmp_path, slope), pickle.loads(pickle.dumps(fit))):
        assert repr(copy) == repr(fit) and copy.model.scale == (1, 2)
        assert_array_equal(jo.predict(copy, 1.0).draws, jo.predict(fit, 1.0).draws)


def test_batch(tmp_path):
    fits = jo.fit_many(*jo.standard_example(200, sets=8), rule=jo.ODR())
    assert again(fits, tmp_path, rows=False).to_pandas().equals(fits.to_pandas())
    assert repr(again(fits, tmp_path)[3]) == repr(fits[3])


def test_damaged_and_foreign_files(tmp_path):
    again(jo.fit(**LINE), tmp_path)
    whole = (tmp_path / "fit").read_bytes()
    np.savez(tmp_path / "other.npz", a=np.ones(3))
    for content in (
        b"",
        b"x,y\n",
        whole[: len(whole) // 2],
        whole[:9000] + bytes(50) + whole[9050:],
        (tmp_path / "other.npz").read_bytes(),
    ):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(jo.DataError, match="cut off, damaged or not a saved fit"):
            jo.load(tmp_path / "bad")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    fit = again(jo.fit(**LINE), tmp_path)

    def full_disk(file, **_):
        file.write(b"half")
        raise OSError

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError):
        jo.save(fit, tmp_path / "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["fit"] and repr(jo.load(tmp_path / "fit")) == repr(fit)


@pytest.mark.parametrize("kind", ["line", "curve", "batch"])
def test_format_1_opens(kind):
    """Each file holds a fit of y = 2 x + 1 from ten rows with errors of 0.1."""
    function = (lambda x, b: b[0] * x + b[1]) if kind == "curve" else None
    loaded = jo.load(ROOT / "tests" / "saved" / f"format-1-{kind}.npz", function)
    fit = loaded[0] if kind == "batch" else loaded
    assert_allclose(jo.predict(fit, 4.0).estimate, 9, atol=0.3)
    assert "10 rows" in repr(fit) and jo.distances(fit).raw.shape[1] == 10 and jo.spec(fit).text


def assert_holds(found, expected, rtol):
    """All that is expected is there. A later release may have more."""
    if isinstance(expected, dict):
        for name, own in expected.items():
            assert_holds(found[name], own, rtol)
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_holds(*pair, rtol)
    else:
        assert found == (pytest.approx(expected, rel=rtol, nan_ok=True) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_saved_files_open_whole(path, tmp_path):
    expected = SAVED[path]
    function = saved_fits.FUNCTIONS.get(expected["function"])
    loaded = jo.load(path, function)
    found, stored = saved_fits.figures(loaded), dict(expected["figures"])
    assert_holds(found["interval"], stored.pop("interval"), 1e-9)  # SciPy's quantiles of t have gained digits
    assert_holds(found, stored, 1e-13)
    assert_holds(saved_fits.derived(loaded), expected["derived"], 1e-6)
    assert repr(again(loaded, tmp_path, function, rows=not path.stem.endswith("no-rows"))) == repr(loaded)


@pytest.mark.parametrize("folder", sorted({path.parent.name for path in SAVED}))
def test_the_saved_files_hold_every_model_rule_and_prior(folder):
    manifests = "".join(np.load(path)["manifest"].tobytes().decode() for path in SAVED if path.parent.name == folder)
    later = ["SinhNormal"] * (folder == "format-1")
    assert [name for name in (*MODELS, *RULES, *FAMILIES) if f'"{name}"' not in manifests] == later
    assert folder == "format-1" or not any(f'"{name}"' in manifests for name in ("record", "Fitted", "LineSurface"))
