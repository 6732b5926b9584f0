import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks.designs import fit_many
from jaxortho._pipeline.batch import Batch
from tests.support import LIMIT, errors_between, flat_draws, simulate

DATA, ODR = simulate("uneven", 8, 30), jo.ODR()
XS, YS = jo.standard_example(200, sets=8)


def member(index, rows=None):
    return {name: values[index, :rows] for name, values in DATA.items()}


@pytest.mark.parametrize("rule", [ODR, jo.MAP(), jo.MLE()])
def test_point_estimates_equal_single_fits(rule):
    singles = [jo.fit(**member(index), rule=rule).figures.estimate for index in range(8)]
    assert_allclose(fit_many(DATA, rule=rule).figures.estimate, singles, rtol=1e-9, atol=1e-11)


def test_posteriors_equal_single_fits_and_can_be_made_again():
    kept, summaries = jo.fit_many(XS, YS, keep_draws=True), jo.fit_many(XS, YS)
    assert kept.draws["beta"].shape == (8, 4, 1000, 3) and summaries.draws is None
    assert errors_between(np.moveaxis(kept.figures.draws[5], -1, 0), flat_draws(jo.fit(XS[5], YS[5], seed=7))) < LIMIT
    assert_allclose(summaries[5].draws["beta"], kept.draws["beta"][5], atol=1e-5)
    assert_allclose(summaries.interval(0.95)["beta"], kept.interval(0.95)["beta"])
    assert_allclose(summaries.interval(0.85)["beta"], kept.interval(0.85)["beta"], atol=0.1)


def test_lists_and_long_tables():
    members = [member(index, rows) for index, rows in enumerate((30, 9, 17, 30))]
    singles = [jo.fit(**own, rule=ODR).figures.estimate for own in members]
    listed = fit_many({name: [own[name] for own in members] for name in DATA}, rule=ODR)
    long = pd.concat(pd.DataFrame(own).assign(site=key) for key, own in zip("abcd", members)).sample(
        frac=1, random_state=0
    )
    grouped = fit_many({name: name for name in DATA}, table=long, by="site", rule=ODR)
    assert_allclose([listed.figures.estimate, grouped.figures.estimate], [singles] * 2, rtol=1e-9)
    assert_allclose(grouped["c"].figures.estimate, singles[2])
    table = grouped.to_pandas()
    assert table.key.tolist() == list("abcd") and table.ok.all()
    assert_allclose(table["beta[x]"], grouped.estimate["beta"][:, 0])


def test_length_one_is_shared():
    shared = jo.fit_many(XS[:1], YS[:1] * np.arange(1, 9)[:, None], rule=jo.OLS())
    assert_allclose(shared.estimate["beta"][3], 4 * jo.fit(XS[0], YS[0], rule=jo.OLS()).estimate["beta"])


@pytest.mark.parametrize("rule", [ODR, jo.NUTS()])
def test_bad_members_are_flagged_and_change_nothing(rule):
    xs, ys = list(XS), list(YS)
    xs[1], ys[1], xs[3], xs[6], ys[6] = XS[1] * np.nan, YS[1] * np.nan, XS[3] * 0, XS[6, :0], YS[6, :0]
    with pytest.warns(jo.FitWarning, match="3 of 8"):
        fits = jo.fit_many(xs, ys, rule=rule)
    assert np.flatnonzero(~fits.ok).tolist() == [1, 3, 6] and np.isnan(fits.estimate["beta"][~fits.ok]).all()
    assert "no rows" in fits.status[1] and "constant" in fits[3].status and "no rows" in fits.status[6]
    assert_allclose(fits.figures.estimate[fits.ok], jo.fit_many(XS, YS, rule=rule).figures.estimate[fits.ok], atol=1e-6)


def test_chunking_changes_nothing(monkeypatch):
    together = jo.fit_many(XS, YS)
    monkeypatch.setattr(Batch, "chunk_size", lambda *_: 1)
    assert_allclose(jo.fit_many(XS, YS).figures.estimate, together.figures.estimate, atol=1e-6)


def test_interrupt_keeps_finished_members(monkeypatch):
    def interrupt(finished):
        raise KeyboardInterrupt

    monkeypatch.setattr(Batch, "chunk_size", lambda *_: 1)
    monkeypatch.setattr("jaxortho._pipeline.batch.tick", interrupt)
    with pytest.warns(jo.FitWarning, match="interrupted"):
        fits = jo.fit_many(XS, YS, rule=ODR)
    assert fits.ok.tolist() == [True] + [False] * 7
    assert_allclose(fits.estimate["beta"][0], jo.fit(XS[0], YS[0], rule=ODR).estimate["beta"])


def test_curves_with_a_start_for_each_member():
    data = simulate("curve", 8, 100)
    f, start = data["model"].function, data["model"].start
    fits = fit_many(data | {"model": jo.Curve(f, start * np.linspace(0.9, 1.1, 8)[:, None])}, rule=ODR)
    single = jo.fit(**data | {"x": data["x"][2], "y": data["y"][2]}, rule=ODR)
    assert_allclose(fits.estimate["beta"][2], single.estimate["beta"], atol=1e-9)


def test_a_start_with_two_readings():
    def fit(f, start):
        return jo.fit_many(XS[:3], YS[:3], model=jo.Curve(f, {"w": start}), rule=jo.OLS())

    assert fit(lambda x, p: p["w"] @ x, [1, 1, 1]).estimate["w"].shape == (3, 3)
    assert fit(lambda x, p: p["w"] * x[0], [1, 2, 3])[2].estimate["w"].shape == ()
    with pytest.raises(jo.DataError, match="a vector, or a number for each"):
        fit(lambda x, p: (p["w"] * x).sum(), [1, 1, 1])
