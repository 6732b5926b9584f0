"""The ways of measuring, through each interface and each function of a fit, and what is refused."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks import measured
from jaxortho._inference import mode
from jaxortho._readings.options import map_entries
from tests.support import LIMIT, assert_same, errors_between, flat_draws

MLE = jo.MLE()
ONE_GAUSSIAN = {"population": "gaussian"}


def sample(name, rows=200, seed=0):
    return getattr(measured, name)(np.random.default_rng(seed), rows)


def everything(rows=240, seed=0):
    """A table, and the options that read it."""
    rng = np.random.default_rng(seed)
    data = measured.asymmetric_and_cut(rng, rows)
    table = {"u": np.where(np.arange(rows) % 9, data["x"], np.nan), "v": data["y"], "su": data["x_err"].plus}
    table |= {"low": data["y_err"].minus, "high": data["y_err"].plus, "lab": np.repeat(["b", "a", "c"], rows // 3)}
    table |= {"mark": np.where(np.arange(rows) % 7, "", "<"), "cut": np.zeros(rows), "dof": rng.integers(5, 9, rows)}
    options = {"x": "u", "y": "v", "x_err": "su", "y_err": jo.Asymmetric("low", "high"), "x_limit": "mark"}
    options |= {"missing": "model", "selection": jo.Above("cut", 0.3), "shared": {"run": jo.Shared(y=0.1, by="lab")}}
    return pd.DataFrame(table), options | {"err_dof": {"x": "dof"}}


def as_arrays(table, options):
    return map_entries(lambda own: table[own].to_numpy() if isinstance(own, str) and own in table else own, options)


@pytest.fixture(scope="module")
def whole():
    table, options = everything()
    return jo.fit(**options, table=table, rule=MLE)


def test_tables_arrays_and_chunks_give_one_answer(whole):
    table, options = everything()
    assert whole.labels == ("beta[u]", "intercept", "run[a]", "run[b]", "run[c]", "sigma", "x_err")
    assert_same(jo.fit(**as_arrays(table, options), rule=MLE), whole)
    saved = pd.concat([table.iloc[:50], pd.DataFrame(index=range(3)), table.iloc[50:]]).assign(
        lab=lambda own: own.lab + " "
    )
    assert_same(jo.fit(**options, table=saved, rule=MLE), whole, 1e-4)
    chunks = jo.from_chunks([table.iloc[:70], table.iloc[70:]], **options)  # the first has only one laboratory
    assert_same(jo.fit(chunks, rule=MLE), whole, 1e-4)


def test_batches_give_each_member_its_own_answer(whole):
    tables = [everything(rows, seed)[0].assign(key=seed) for seed, rows in enumerate((240, 210, 240))]
    tables[2].loc[5, "high"], options = -1.0, everything()[1]
    each = [as_arrays(table, options) for table in tables]
    listed = [jo.dataset(**own) for own in each]
    for batch in (
        {"xs": listed},
        {"xs": jo.dataset(**options, table=pd.concat(tables)), "by": np.repeat([0, 1, 2], [240, 210, 240])},
    ):
        with pytest.warns(jo.FitWarning, match="plus bar is negative in row 5"):
            fits = jo.fit_many(**batch, rule=MLE)
        assert fits.ok.tolist() == [True, True, False]
        assert_allclose(fits.figures.estimate[0], whole.figures.estimate, rtol=1e-5)
        assert_allclose(fits[1].figures.estimate, fits.figures.estimate[1], rtol=1e-5)


def test_stacked_arrays_lists_and_dask():
    sets = [sample("asymmetric", 100, seed) for seed in range(3)]
    alone = jo.fit(**sets[1], rule=jo.ODR())
    for join in (np.stack, list):
        bars = {
            name: jo.Asymmetric(*(join([getattr(own[name], half) for own in sets]) for half in ("minus", "plus")))
            for name in ("x_err", "y_err")
        }
        fits = jo.fit_many(*(join([own[name] for own in sets]) for name in "xy"), **bars, rule=jo.ODR())
        assert_allclose(fits.figures.estimate[1], alone.figures.estimate, rtol=1e-6)
    assert_same(jo.fit(**map_entries(lambda own: da.from_array(own, 30), sets[1]), rule=jo.ODR()), alone, 1e-6)


@given(st.floats(-50, 50), st.floats(1e-6, 1e6))
def test_pivots_and_units_only_rename_the_line(pivot, unit):
    data = sample("logs_with_relative_bars", 60) | {"model": jo.Linear(), "rule": jo.ODR()}
    plain, moved = jo.fit(**data), jo.fit(**data | {"model": jo.Linear(pivot=pivot)})
    assert_allclose(
        moved.estimate["intercept"], plain.estimate["intercept"] + pivot * plain.estimate["beta"][0], atol=1e-6
    )
    logs = jo.fit(**data | {"model": jo.Linear(log=True, pivot=10)})
    scaled = {name: unit * data[name] for name in ("x", "x_err")} | {"model": jo.Linear(log=True, pivot=10 * unit)}
    assert_same(jo.fit(**data | scaled), logs, 1e-5)


def test_logs_without_bars_are_those_taken_by_hand():
    x, y = (sample("logs_with_relative_bars")[name] for name in "xy")
    fit = jo.fit(x * u.km, y, model=jo.Linear(log="x", pivot=1e4 * u.m), rule=MLE)
    assert_same(fit, jo.fit(np.log10(x / 10), y, rule=MLE), 1e-6)
    assert "y on log10(x / 10)" in repr(fit)


def as_row_cov(terms, rows):
    columns = []
    for term in terms.values():
        groups = np.ones((rows, 1)) if term.by is None else term.by[:, None] == np.unique(term.by)
        columns.append([groups * np.reshape(amount, (-1, 1)) for amount in (term.x, term.y)])
    x, y = np.concatenate(columns, -1)
    return {"x": x @ x.T, "y": y @ y.T, "xy": x @ y.T}


def parabola(x, b):
    return b[0] * x + b[1] + b[2] * x * x


@pytest.mark.parametrize("model", [jo.Linear(), jo.Curve(parabola, [1, 0.5, 0.1])], ids=["line", "curve"])
def test_shared_errors_equal_their_covariance_under_least_squares(model):
    data = sample("shared", 40) | {"model": model, "rule": jo.ODR("scaled")}
    terms = {"drift": jo.Shared(x=0.1, y=np.linspace(-0.3, 0.3, 40)), "offset": jo.Shared(y=0.2, by=np.arange(40) % 4)}
    named, dense = (
        jo.fit(**data | {"shared": terms}),
        jo.fit(**data | {"shared": None, "row_cov": as_row_cov(terms, 40)}),
    )
    for name in dense.estimate:
        assert_allclose(
            [named.estimate[name], named.stderr[name]], [dense.estimate[name], dense.stderr[name]], rtol=1e-5
        )
    assert_allclose(jo.true_points(named).x, jo.true_points(dense).x, atol=1e-5)


def test_shared_errors_equal_their_covariance_under_nuts():
    data = sample("shared", 40) | {"model": jo.Linear(**ONE_GAUSSIAN)}
    terms = {"zero": jo.Shared(x=0.2, y=0.3), "offset": jo.Shared(x=0.2, by=np.arange(40) % 4)}
    named, dense = (
        jo.fit(**data | {"shared": terms}),
        jo.fit(**data | {"shared": None, "row_cov": as_row_cov(terms, 40)}),
    )
    assert errors_between(flat_draws(named)[[0, 1, -1]], flat_draws(dense)) < LIMIT
    assert errors_between(flat_draws(jo.fit(**data | {"shared": None})), flat_draws(dense)) > 2 * LIMIT
    assert_allclose(*(jo.true_points(own, draws=4000).x for own in (named, dense)), atol=0.03)
    assert jo.normality(dense).passed and "correlated between rows" in " ".join(repr(dense).split())


def test_a_gain_that_all_rows_share_widens_the_slope_by_its_size():
    data = sample("x_limit", 20_000)
    data = {name: data[name][data["x_limit"] == 0] for name in ("x", "y", "x_err", "y_err")}
    plain, fit = jo.fit(**data), jo.fit(**data, shared={"gain": jo.Shared(y=0.1, relative=True)})
    expected = np.hypot(plain.stderr["beta"], 0.101 * plain.estimate["beta"])
    assert_allclose([*fit.stderr["beta"], fit.stderr["gain"]], [*expected, 1], rtol=0.08)
    assert abs(fit.estimate["gain"]) < 0.1 and fit.diagnostics["attempts"] == 1


def test_laboratories_that_measure_different_ranges_are_not_put_down_to_their_offsets():
    rng, lab = np.random.default_rng(0), np.arange(3000) % 3
    true = 2.0 * lab + 0.5 * rng.normal(size=3000)
    x, y = rng.normal(true + 0.05 * rng.normal(size=3)[lab], 0.1), rng.normal(true, 0.5)
    data = {"x": x, "y": y, "x_err": 0.1, "y_err": 0.3, "shared": {"lab": jo.Shared(x=0.05, by=lab)}, "rule": MLE}
    fit, with_one_population = jo.fit(**data), jo.fit(**data, model=jo.Linear(**ONE_GAUSSIAN))
    assert abs(fit.estimate["beta"] - 1) < 3 * fit.stderr["beta"] and abs(fit.estimate["lab"]).max() < 3
    assert "times as large as was stated" in " ".join(with_one_population.findings)


@pytest.mark.parametrize("name", ["cut_in_y", "missing", "asymmetric"])
def test_the_truth_is_found_where_plain_bars_miss_it(name):
    data = sample(name, 4000)
    fit = jo.fit(**data)
    bars = {key: (own.minus + own.plus) / 2 for key, own in data.items() if isinstance(own, jo.Asymmetric)}
    naive = jo.fit(**data | bars | {"selection": None, "missing": "drop"}, rule=MLE)
    good, bad = (abs(own.figures.estimate[:2] - measured.LINE) / own.figures.stderr[:2] for own in (fit, naive))
    assert good.max() < 3.5 < bad.max() and not fit.findings


def test_a_typo_is_named_and_uneven_scatter_is_allowed_for_among_selected_rows():
    data = sample("cut_in_y", 400)
    for typo in (15.0, 60.0, 9999.0):
        with pytest.warns(jo.FitWarning, match="row 7 decides"):
            jo.fit(**data | {"y": np.where(np.arange(400) == 7, typo, data["y"])}, rule=jo.MAP())
    data = sample("soft_cut_in_x", 2000)
    fit = jo.fit(**data | {"y": data["y"] + np.random.default_rng(0).normal(size=2000) * data["x"]}, rule=MLE)
    assert "The scatter shrinks with x." in fit.findings and fit.calibration.widening["beta"] > 1.2


def test_predictions_in_logs_with_asymmetric_bars_hold_new_rows():
    def rows(seed, count):
        rng = np.random.default_rng(seed)
        true = 10 * 10 ** (0.3 * rng.normal(size=count))
        y = 10 ** (np.log10(true / 10) + 0.5 + 0.05 * rng.normal(size=count))
        return true, {"x": rng.normal(true, 0.3), "y": measured.lopsided(rng, y, 0.1, 0.3), "x_err": 0.3}

    bars, (true, new) = jo.Asymmetric(0.1, 0.3), rows(1, 2000)
    fit = jo.fit(**rows(0, 1000)[1], y_err=bars, model=measured.LOGS)
    assert_allclose(jo.predict(fit, [10, 20], x_is="exact").estimate, 10**0.5 * np.array([1, 2]), rtol=0.02)
    for found, values in (
        (jo.predict(fit, new["x"], draws=200), new["y"]),
        (jo.predict(fit, new["x"], x_err=0.3, y_err=bars, draws=200), new["y"]),
        (jo.predict_x(fit, new["y"], y_err=bars, draws=200), true),
    ):
        low, high = found.interval(0.8)
        assert_allclose([np.mean(values < low), np.mean(values > high)], 0.1, atol=0.035)


def test_a_faint_new_x_predicts_what_a_sum_over_its_true_values_gives():
    rng = np.random.default_rng(0)
    true = 10 ** rng.normal(1, 0.1, 400)
    x, y = rng.normal(true, 0.1), rng.normal(2 * true * 10 ** rng.normal(0, 0.02, 400), 0.1)
    fit = jo.fit(x, y, x_err=0.1, y_err=0.1, model=jo.Linear(log=True), rule=MLE)
    new, grid = np.array([[-1.0], [0], [2], [5]]), np.linspace(-1, 2, 3000)
    weight = np.exp(-0.5 * (np.square(10**grid - new) + np.square((grid - np.log10(x).mean()) / np.log10(x).std())))
    expected = 10 ** (fit.estimate["intercept"] + fit.estimate["beta"] * (weight @ grid) / weight.sum(1))
    assert_allclose(jo.predict(fit, new[:, 0], x_err=1.0).estimate, expected, rtol=0.01)


def test_a_bar_of_0_is_exact_whatever_its_degrees_of_freedom():
    data = sample("err_dof") | {"rule": MLE}
    assert_same(jo.fit(**data | {"x_err": 0}), jo.fit(**data | {"x_err": None}))


def test_secant_steps_on_many_rows_end_where_newton_s_do(monkeypatch):
    data = sample("soft_cut_in_x", 20_000) | {"rule": jo.MAP(calibrate=False)}
    quick = jo.fit(**data)
    monkeypatch.setattr(mode, "SAMPLES_FOR_SECANTS", np.inf)
    assert_allclose((quick.figures.estimate - jo.fit(**data).figures.estimate) / quick.figures.stderr, 0, atol=0.05)


def test_checks_plots_reports_and_files_know_of_it_all(tmp_path):
    import matplotlib.pyplot as plt

    table, options = everything()
    fit = jo.fit(**options, table=table, rule=jo.Laplace(200))
    jo.save(fit, tmp_path / "fit", rows=True)
    again = jo.load(tmp_path / "fit")
    assert repr(again) == repr(fit) and jo.spec(again).text == jo.spec(fit).text
    for words in (
        "asymmetric",
        "limit on u",
        "blank predictor",
        "read above its cut, softly",
        "each of 3 groups",
        "divided by",
    ):
        assert words in jo.spec(fit).text
    points, plain = jo.true_points(again, draws=5), (table.mark == "") & table.u.notna()
    assert np.isfinite(points.x).all() and (points.x < table.u + table.su)[(table.mark == "<") & table.u.notna()].all()
    assert (np.isfinite(jo.distances(again, draws=2).standardised[0]) == plain).all()
    assert {"bars", "upper limits on x", "blanks", "cut"} <= jo.plot.fit(again).artists.keys()
    assert np.isfinite(jo.prior_predictive(fit, draws=5).y[:, plain]).all() and len(jo.predict(fit, 1.0).notes) == 2
    posterior = jo.to_arviz(fit, log_likelihood=True, draws=20)
    assert (
        list(posterior.posterior["run_group"]) == ["a", "b", "c"] and np.isfinite(posterior.log_likelihood["y"]).all()
    )
    plt.close("all")


def test_the_density_of_y_given_x_adds_up_to_one_in_logs_and_above_a_cut():
    data = sample("logs", 600)
    data = measured._first(data, data["y"] > 2.5, 200) | {
        "x_err": None,
        "x": abs(data["x"][data["y"] > 2.5][:200]),
        "selection": jo.Above(2.5),
    }
    fit, y = jo.fit(**data, rule=jo.Laplace(100)), np.geomspace(2.5, 200, 400)
    grid = jo.dataset(np.full(400, 9.0), y, y_err=0.5, selection=jo.Above(2.5))
    density = np.exp(jo.to_arviz(fit, log_likelihood=True, data=grid, draws=2).log_likelihood["y"].values[0, 0])
    assert_allclose(np.trapezoid(density, y), 1, atol=0.01)
    assert jo.plot.fit(fit).ax.get_yscale() == "log"


BASE = sample("x_limit", 30) | {"x": np.linspace(1, 3, 30), "y": np.linspace(1, 3, 30) ** 1.3, "x_limit": None}
EYE, ROW = np.eye(30), np.arange(30)
REFUSED = [
    ("minus bar is negative in row 3", {"y_err": jo.Asymmetric(np.where(ROW == 3, -0.1, 0.1), 0.2)}),
    (r"pass Asymmetric\(minus, plus\)", {"y_err": np.ones((2, 30))}),
    ("goes in row_cov", {"y_err": EYE}),
    ("y lies below the selection's cut in rows 0, 1", {"selection": jo.Above(1.12)}),
    ("selection's width is negative", {"selection": jo.Above(0, -1)}),
    ("one cut for each column", {"selection": [jo.Above(0), jo.Below(9)]}),
    ("is a limit that reaches below the cut in row 4", {"selection": jo.Above(0), "y_limit": -1.0 * (ROW == 4)}),
    ("not symmetric: see rows 0 and 1", {"row_cov": {"y": EYE + 0.1 * np.eye(30, k=1)}}),
    ("row_cov of y is not positive semi-definite", {"row_cov": {"y": 1.2 * EYE - 0.2}}),
    ("row_cov of x and y is not positive", {"row_cov": {"x": EYE, "y": EYE, "xy": 1.1 * EYE}}),
    (r"it must be \(30, 30\)", {"row_cov": {"y": np.eye(29)}}),
    ("row_cov cannot be combined with outliers", {"row_cov": {"y": EYE}, "model": jo.Linear(outliers=True)}),
    ("not independent, cannot be calibrated", {"row_cov": {"y": EYE}, "rule": jo.MLE(calibrate=True)}),
    ("pivot of x is 0", {"model": jo.Linear(log=True, pivot=0)}),
    ("x is 0 or negative in row 0", {"model": jo.Linear(log=True), "x": 1.0 * ROW, "x_err": 0}),
    ("y is over 10 error bars below 0 in row 3", {"model": jo.Linear(log=True), "y": np.where(ROW == 3, -99, 9)}),
    ("takes no prior", {"shared": {"g": jo.Shared(y=1)}, "model": jo.Linear(priors={"g": jo.Normal(2, 1)})}),
    ("within 3 error bars of 0.*use MLE or NUTS", {"model": jo.Linear(log=True), "rule": jo.ODR(), "x_err": 1}),
    ("cannot be combined with corr", {"model": jo.Linear(log=True), "x_err": 1, "corr": 0.3}),
    ("pass relative=True", {"model": jo.Linear(log=True), "shared": {"zero": jo.Shared(y=0.1)}}),
    ("would be called 'sigma'", {"shared": {"sigma": jo.Shared(y=0.1)}}),
    ("moves nothing", {"shared": {"zero": jo.Shared()}}),
    ("by of shared 'lab' is missing in row 2", {"shared": {"lab": jo.Shared(y=1, by=["a", "b", None] + ["a"] * 27)}}),
    ("err_dof is 0", {"err_dof": 0}),
    ("ODR takes no x_limit", {"x_limit": -1.0 * (ROW == 4), "rule": jo.ODR()}),
    ("need a population", {"x_limit": -1.0 * (ROW == 4), "model": jo.Linear(population="flat")}),
    ("x_limit is true or false", {"x_limit": ROW == 4}),
    (
        "Custom takes no",
        {"x_err": None, "y_err": None, "selection": jo.Above(0), "model": jo.Custom(lambda x, y, b: b[0], [1])},
    ),
]


@pytest.mark.parametrize(("message", "change"), REFUSED, ids=[own[0][:30] for own in REFUSED])
def test_what_cannot_be_done_is_refused_by_name(message, change):
    with pytest.raises(jo.DataError, match=message):
        jo.fit(**BASE | {"rule": MLE} | change)
