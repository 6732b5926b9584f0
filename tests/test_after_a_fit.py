"""Categories, derived quantities, comparisons and tables."""

import arviz as az
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jaxortho as jo
from tests.support import assert_same, simulate

ODR = jo.ODR(calibrate=False)


def regions(rows=200):
    rng = np.random.default_rng(0)
    kind, true = rng.integers(3, size=rows), rng.normal(size=rows)
    y = true + np.array([0, 2, -2])[kind] + 0.3 * rng.normal(size=rows)
    return {"region": np.array(["east", "north", "west"])[kind], "w": rng.normal(true, 0.3), "y": y}


TABLE = regions()
BY_HAND = np.column_stack([TABLE["region"] == "north", TABLE["region"] == "west", TABLE["w"]])
REFERENCE = {"x": BY_HAND, "y": TABLE["y"], "x_err": [0, 0, 0.3], "y_err": 0.3, "rule": ODR}


@pytest.mark.parametrize("x_err", [0.3, [0, 0.3], {"w": 0.3}])
@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame])
def test_text_becomes_contrasts(kind, x_err):
    typed = [own + " " * (index % 2) for index, own in enumerate(TABLE["region"].tolist())]
    fit = jo.fit(["region", "w"], "y", table=kind(TABLE | {"region": typed}), x_err=x_err, y_err=0.3, rule=ODR)
    assert_same(fit, jo.fit(**REFERENCE))
    assert fit.labels[:3] == ("beta[region=north]", "beta[region=west]", "beta[w]") and "against east" in str(fit)


def test_categories_in_their_stated_order_without_errors_and_in_prediction():
    frame = pd.DataFrame(TABLE).astype({"region": pd.CategoricalDtype(["west", "unused", "north", "east"])})
    fit = jo.fit(["w", "region"], "y", table=frame, rule=ODR)
    assert fit.labels[1] == "beta[region=north]" and "exact: region=north, region=east" in " ".join(str(fit).split())
    found = jo.predict(fit, {"w": [0.0, 0.0], "region": ["east", "west"]}, x_is="exact")
    assert_allclose(found.estimate, fit.estimate["intercept"] + [fit.estimate["beta"][2], 0], atol=1e-6)
    with pytest.raises(jo.DataError, match="'south'.*not among the fitted levels"):
        jo.predict(fit, {"w": [0.0], "region": ["south"]})


def test_chunks_that_lack_a_level():
    frame = pd.DataFrame(TABLE).sort_values("region")
    chunks = jo.from_chunks([frame[:30], frame[30:150], frame[150:]], ["region", "w"], "y", x_err=0.3, y_err=0.3)
    assert_same(jo.fit(chunks, rule=ODR), jo.fit(**REFERENCE), 1e-7)


@pytest.mark.parametrize(
    ("column", "message"), [(["1,5", "2,5"], "decimal"), (["3", "n/a"], "'n/a'"), (["a", ""], "region.*missing")]
)
def test_numbers_read_as_text_are_no_categories(column, message):
    with pytest.raises(jo.DataError, match=message):
        jo.fit(["w", "region"], "y", table=TABLE | {"region": column * 99 + [column[0], "3" if "3" in column else "b"]})


def test_by_takes_several_columns():
    table = TABLE | {"run": np.arange(200) % 2}
    fits = jo.fit_many("w", "y", table=table, by=["region", "run"], rule=ODR)
    own = (table["region"] == "north") & (table["run"] == 1)
    assert len(fits) == 6
    assert_same(fits["north", 1], jo.fit(table["w"][own], table["y"][own], rule=ODR))


def test_derive_a_ratio_gives_fiellers_interval():
    x = np.arange(12.0)
    fit = jo.fit(x, np.random.default_rng(0).normal(3 + 0.3 * x), rule=jo.OLS())
    found = jo.derive(fit, lambda p: {"root": -p["intercept"] / p["beta"][0]})
    (b,), a, cov, t = fit.estimate["beta"], fit.estimate["intercept"], fit.cov, scipy.stats.t.ppf(0.975, 10)
    ends = np.sort(np.roots([b * b - t * t * cov[0, 0], 2 * (a * b - t * t * cov[0, 1]), a * a - t * t * cov[1, 1]]))
    assert found.estimate["root"] == -a / b
    assert_allclose(found.interval()["root"], ends, atol=0.04 * np.ptp(ends))


@pytest.mark.parametrize("total", [np.sum, jnp.sum, sum, lambda own: float(own[0]) + own[1] + own[2]])
def test_derive_takes_any_function_of_one_draw(total):
    fit = jo.fit(*jo.standard_example(), rule=jo.NUTS(draws=200))
    found = jo.derive(fit, lambda p: {"sum": total(p["beta"]), "twice": 2 * p["beta"]})
    assert_allclose(found.draws["sum"], fit.draws["beta"].sum(-1).ravel())
    assert_allclose(found.estimate["twice"], 2 * fit.estimate["beta"])


def test_derive_and_predict_on_a_batch_match_its_members():
    data = simulate("uneven", 4, 30)
    data["x"], data["y"][2] = data["x"] + 2000, np.nan  # the intercept and the slope are then nearly one
    with pytest.warns(jo.FitWarning):
        fits = jo.fit_many(data["x"], data["y"], x_err=data["x_err"], y_err=data["y_err"])

    def at_2000(params):
        return {"y": params["intercept"] + 2000 * params["beta"][0]}

    batch, alone = jo.derive(fits, at_2000), jo.derive(fits[1], at_2000)
    assert np.isnan(batch.estimate["y"][2]) and len(batch.to_pandas()) == 4 and "y" in str(batch)
    assert_allclose(np.array(batch.interval()["y"])[:, 1], alone.interval()["y"], atol=0.3 * alone.stderr["y"])
    predicted = jo.predict(fits, [2000.0, 2001.0], x_is="exact")
    assert predicted.estimate.shape == (4, 2) and np.isnan(predicted.estimate[2]).all()
    assert_allclose(predicted.stderr[1, 0], alone.stderr["y"], rtol=0.1)
    assert "x is exact" in str(predicted) and f"{predicted.estimate[0, 0]:.1f}"[:2] in str(predicted)


def test_compare_agrees_with_arviz_and_refuses_other_columns():
    rng = np.random.default_rng(0)
    kind = 1.0 * rng.integers(2, size=200)
    true = 2 * kind + 0.5 * rng.normal(size=200)
    x, y = rng.normal(true, 0.5), rng.normal(2 * true, 0.3)
    both = jo.dataset(np.column_stack([x, kind]), y, x_err=[0.5, 0], y_err=0.2)
    fits = {"one": jo.fit(both, model=jo.Linear(fixed={"beta[1]": 0})), "two": jo.fit(both)}
    with pytest.raises(jo.DataError, match=r"fixed=\{'beta\[1\]': 0\}"):
        jo.compare({"x alone": jo.fit(x, y, x_err=0.5, y_err=0.2), "one": fits["one"]})
    with pytest.raises(jo.DataError, match="other rows"):
        jo.compare(fits | {"more": jo.fit(np.column_stack([x, kind]), y + 1, x_err=[0.5, 0], y_err=0.2)})
    found, theirs = jo.compare(fits), az.loo(jo.to_arviz(fits["two"], log_likelihood=True))
    assert not found.worse.any() and found.best == "one" and "prefer none" in str(found)
    assert_allclose(
        found.to_pandas().elpd["two"], theirs.elpd if hasattr(theirs, "elpd") else theirs.elpd_loo, atol=0.3
    )


def test_tables_keep_names_as_text():
    table = {r"[a_1] & 5% \x": TABLE["w"] * 1e12, "y": TABLE["y"]}
    fit = jo.fit(list(table)[:1], "y", table=table, model=jo.Linear(fixed={"intercept": 0}), rule=jo.OLS())
    frame, latex = fit.to_pandas(0.9), fit.to_latex()
    assert frame.loc["sigma", "high"] == fit.interval(0.9)["sigma"][1]
    assert r"beta[[a\_1] \& 5\% \textbackslash{}x]" in latex and r"\times 10^{-1" in latex and "fixed" in latex
