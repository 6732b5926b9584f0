"""Inputs that have broken other tools."""

import time

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from tests.support import assert_same, compilations, failed_fit, simulate

RNG = np.random.default_rng(0)
X = np.arange(30.0)
Y = np.round(2 * X + 3 * RNG.normal(size=30))
X2, NOISE = RNG.normal(size=(30, 2)), RNG.normal(size=30)
ODR = jo.ODR()


def growth(x, params):
    return params["a"] * jnp.exp(params["b"] * x)


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda a, kind=kind: a.astype(kind) for kind in ("int32", "float32", ">f8", object)),
        list,
        jnp.asarray,
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: pd.Series(a, np.random.default_rng(1).permutation(30)),
        lambda a: a[:, None],
    ],
)
def test_input_type_does_not_leak(convert):
    assert_same(jo.fit(convert(X), convert(Y)), jo.fit(X, Y))


def test_start_at_zero_or_as_integers():
    x, y = X / 30, 2 * np.exp(X / 30) + 0.05 * NOISE
    fits = [jo.fit(x, y, model=jo.Curve(growth, {"a": a, "b": 1}), rule=ODR) for a in (2.0, 2, 0)]
    for fit in fits[1:]:
        assert_same(fit, fits[0], 1e-7)


@pytest.mark.parametrize("rule", [ODR, jo.NUTS()])
def test_nan_at_the_start_is_no_answer(rule):
    fit = failed_fit("not finite", X, Y, y_err=1, model=jo.Curve(lambda x, b: jnp.log(b[0]) * x, [-1.0]), rule=rule)
    assert np.isnan(fit.estimate["beta"]).all()


BAD = {
    "no rows": ("no rows", {"x": [], "y": []}),
    "two rows": ("Too few rows", {"x": X[:2], "y": Y[:2]}),
    "constant": ("'x' is constant", {"x": 0 * X}),
    "transposed": ("transpose", {"x": X2.T}),
    "two readings": (r"x_err has shape \(3,\)", {"x": np.eye(3), "y": Y[:3], "x_err": np.ones(3)}),
    "N by N": ("cov has shape.*goes in row_cov", {"cov": np.eye(30)}),
    "asymmetric": ("y_err.*Asymmetric", {"y_err": np.ones((2, 30))}),
    "negative bar": ("x_err is negative in row 4", {"x_err": changed(X, 4, -1)}),
    "correlation": ("corr lies outside.*row 2", {"x_err": 1, "y_err": 1, "corr": changed(0 * X, 2, 1.2)}),
    "indefinite": ("cov is not positive.*row 7", {"cov": changed(np.tile(np.eye(2), (30, 1, 1)), 7, [[1, 2], [2, 1]])}),
    "infinity": ("y is infinite in row 9", {"y": changed(Y, 9, np.inf)}),
    "huge": ("x lies outside.*row 9", {"x": changed(X, 9, 1e300)}),
    "missing": ("y is missing in row 3", {"y": changed(Y, 3, np.nan)}),
    "counts": ("counts is negative", {"counts": -1}),
    "limit": ("y_limit is not", {"y_limit": 0.5}),
    "complex": ("complex", {"x": X + 1j}),
    "misspelt option": ("xerr", {"xerr": 1}),
    "unknown parameter": ("slope", {"model": jo.Linear(fixed={"slope": 1})}),
    "ODR with priors": ("no priors", {"model": jo.Linear(priors={"beta": jo.Normal()}), "rule": ODR}),
    "ODR with a population": ("no population", {"model": jo.Linear(population=2), "rule": ODR}),
    "ODR with limits": ("no limits", {"y_limit": 0 * X, "rule": ODR}),
    "ODR with outliers": ("no outliers", {"model": jo.Linear(outliers=True), "rule": ODR}),
    "OLS with x_err": ("refuses x_err", {"x_err": 1, "rule": jo.OLS()}),
    "scale with vertical scatter": ("scale needs", {"y_err": 1, "model": jo.Linear(scale="range")}),
    "short grid": ("intercept", {"rule": jo.Grid({"beta": [1, 2]})}),
    "rule not called": ("rule must be", {"rule": jo.ODR}),
    "predictors": ("limit is 1000", {"x": np.zeros((30, 1001))}),
    "draws": ("limit is", {"rule": jo.NUTS(draws=10**9)}),
    "all limits": ("Every row is a limit", {"y_limit": -1}),
    "short start": ("past the end", {"model": jo.Curve(lambda x, b: b[0] * x + b[1] + b[2] * x * x, [1, 1])}),
    "bounds": (
        "two readings",
        {"model": jo.Curve(lambda x, b: b[0] * x + b[1], [1, 1], bounds={"beta": [[0, 2], [1, 9]]})},
    ),
    "prior's shape": ("has shape", {"model": jo.Linear(priors={"intercept": dist.Normal(np.zeros(3))})}),
    "device": ("device", {"device": "abacus"}),
}


@pytest.mark.parametrize("name", BAD)
def test_refusal_names_the_cause_and_compiles_nothing(name):
    match, options = BAD[name]
    with compilations() as seen, pytest.raises(jo.DataError, match=match):
        jo.fit(**{"x": X, "y": Y} | options)
    assert not seen


@pytest.mark.parametrize("make", [lambda: jo.Linear(population=17), lambda: jo.Grid(dict.fromkeys("abc", range(300)))])
def test_limits_on_options(make):
    with pytest.raises(jo.DataError, match="limit"):
        make()


def test_error_bars_set_the_width_where_there_is_no_scatter():
    def stderr(bar, rule):
        return jo.fit(X, Y, y_err=bar, model=jo.Linear(scatter=None), rule=rule).stderr["beta"]

    assert_allclose(stderr(30, jo.NUTS()) / stderr(3, jo.NUTS()), 10, rtol=0.02)  # the noise is 3
    assert_allclose(stderr(10, jo.NUTS(calibrate=False)) / stderr(1, jo.NUTS(calibrate=False)), 10, rtol=0.02)


def test_exact_values():
    data = simulate("uneven", 30)
    nearly = jo.fit(**data | {"x_err": changed(data["x_err"], 0, 1e-9)})
    assert_same(jo.fit(**data | {"x_err": changed(data["x_err"], 0, 0)}), nearly, 1e-2)
    group = X % 2
    fit = jo.fit(
        np.column_stack([data["x"], group]), data["y"] + 5 * group, x_err={0: data["x_err"]}, y_err=data["y_err"]
    )
    assert (abs(fit.estimate["beta"] - [2, 5]) < 3 * fit.stderr["beta"]).all()
    assert_allclose(jo.true_points(fit).x[:, 1], group, atol=1e-12)


def test_bound_is_reported_and_kept():
    model = jo.Curve(growth, {"a": 1, "b": 0.5}, bounds={"b": (None, 0.8)})
    data = {
        "x": X / 10 + 0.03 * X2[:, 0],
        "y": np.exp(X / 10) + 0.2 * NOISE,
        "x_err": 0.03,
        "y_err": 0.2,
        "model": model,
    }
    point, sampled = jo.fit(**data, rule=ODR), jo.fit(**data)
    assert point.estimate["b"] == pytest.approx(0.8) and sampled.draws["b"].max() < 0.8
    assert point.status == sampled.status == "ok, with a bound active on b"


@pytest.mark.parametrize("rule", [ODR, jo.NUTS()])
def test_true_x_at_the_edge_of_the_domain(rule):
    true = np.linspace(0, 3, 30)
    x, model = changed(true + 0.1 * X2[:, 0], [0, 1], [0, 0.01]), jo.Curve(lambda x, b: b[0] * x ** b[1], [1, 1])
    fit = jo.fit(x, 2 * true**1.5 + 0.2 * NOISE, x_err=0.1, y_err=0.2, model=model, rule=rule)
    assert (abs(fit.estimate["beta"] - [2, 1.5]) < 3 * fit.stderr["beta"]).all()


@pytest.mark.parametrize("rule", [ODR, jo.NUTS()])
def test_not_identified(rule):
    product = jo.Curve(lambda x, p: p["a"] * p["b"] * x, {"a": 1, "b": 1})
    fit = failed_fit("Not identified: a, b", X, Y, y_err=1, model=product, rule=rule)
    assert "not unique" in jo.spec(fit).text
    failed_fit(r"Not identified: beta\[0\], beta\[1\]", np.column_stack([X, X]), Y, rule=rule)
    with pytest.warns(jo.FitWarning, match="Not identified: beta.*round cloud"):
        clouds = jo.fit_many(*np.random.default_rng(0).normal(size=(2, 200, 500)), rule=rule)
    assert clouds.ok.sum() <= 7  # a test at the 1% level


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 1},
        {"counts": 2},
        {"rule": jo.NUTS(chains=2)},
        *({"model": jo.Linear(scale=scale)} for scale in ("standard", "robust", "range", (1, 3))),
        {"model": jo.Linear(scatter="vertical")},
        {"model": jo.Linear(population="flat")},
    ],
)
def test_every_option_has_an_effect(option):
    state = np.random.get_state()[1].copy()
    assert jo.fit(X, Y, **option).estimate["beta"] != jo.fit(X, Y).estimate["beta"]
    assert (jo.fit(X, Y, **option).figures.draws == jo.fit(X, Y, **option).figures.draws).all()
    assert (np.random.get_state()[1] == state).all()


def test_upper_limits_without_error_bars():
    data = simulate("uneven", 30)
    limit = -1.0 * (data["y"] < np.sort(data["y"])[10])
    fit = jo.fit(
        **data | {"y": np.maximum(data["y"], np.sort(data["y"])[10]), "y_err": data["y_err"] * (1 + limit)},
        y_limit=limit,
    )
    assert abs(fit.estimate["beta"] - 2) < 3 * fit.stderr["beta"] < 2


def test_correlated_predictors():
    rng = np.random.default_rng(0)
    true = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 5000)
    x, y = true + 0.5 * rng.normal(size=true.shape), true[:, 0] + 0.3 * rng.normal(size=5000)
    fit = jo.fit(x, y, x_err=0.5, y_err=0.2)
    assert (abs(fit.estimate["beta"] - [1, 0]) < 3 * fit.stderr["beta"]).all() and fit.stderr["beta"].max() < 0.05


def test_slope_is_not_diluted():
    true, ex, ey = np.random.default_rng(0).normal(size=(3, 5000))
    data = jo.dataset(true + 0.5 * ex, 2 * true + 1.25**0.5 * ey, x_err=0.5, y_err=0.5)
    fit = jo.fit(data)
    assert abs(fit.estimate["beta"] - 2) < 3 * fit.stderr["beta"] < 0.1
    assert jo.fit(data, rule=ODR).estimate["beta"] > 2.3


@pytest.mark.parametrize("rule", [ODR, jo.NUTS()])
@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 1.0), (0.0, 1e-30)])
def test_far_from_the_origin(shift, unit, rule):
    tidy, far = jo.fit(X, Y, x_err=1, y_err=1, rule=rule), jo.fit(X + shift, Y * unit, x_err=1, y_err=unit, rule=rule)
    assert_allclose(
        [far.estimate["beta"] / unit, far.stderr["beta"] / unit], [tidy.estimate["beta"], tidy.stderr["beta"]], 1e-5
    )


def test_line_through_the_origin():
    fit = jo.fit(X, Y, model=jo.Linear(fixed={"intercept": 0}), rule=jo.OLS())
    assert_allclose([*fit.estimate["beta"], fit.estimate["intercept"]], [X @ Y / (X @ X), 0], rtol=1e-12)


@pytest.mark.parametrize("rule", [ODR, jo.NUTS(), jo.MLE()])
def test_exact_line_is_reported_as_exact(rule):
    fit = jo.fit(X / 7, 0.3 * X / 7 + 1, rule=rule)
    assert "exactly" in fit.status
    assert_allclose(fit.figures.estimate, [0.3, 1, 0], atol=1e-13)
    assert_allclose(jo.true_points(fit).x, X / 7)
    with pytest.raises(jo.DataError, match="exactly"):
        jo.normality(fit)


def test_a_grid_that_misses_the_posterior():
    grid = jo.Grid({"beta": np.linspace(0, 1, 21), "intercept": np.linspace(-9, 9, 21), "sigma": np.linspace(0, 9, 21)})
    failed_fit("grid does not hold the posterior of 'beta'", X, Y, rule=grid)


def test_a_prior_from_numpyro():
    ours, theirs = (jo.Linear(priors={"beta": family(1, 0.05)}) for family in (jo.Normal, dist.Normal))
    assert_same(jo.fit(X, Y, model=ours, rule=jo.MAP()), jo.fit(X, Y, model=theirs, rule=jo.MAP()), 1e-7)


def test_scatter_far_below_the_spread():
    fit = jo.fit(X, 2 * X + 1e-7 * NOISE)
    assert_allclose(fit.estimate["sigma"] * 5**0.5, 1e-7 * NOISE.std(), rtol=0.1)


def test_sigma_on_a_bound_keeps_a_standard_error():
    model = jo.Linear(priors={"sigma": jo.Uniform(1.0, 3.0)})
    fit = jo.fit(**simulate("uneven", 30), model=model, rule=jo.MAP())
    assert fit.status == "ok, with a bound active on sigma"
    assert fit.estimate["sigma"] == pytest.approx(1.0) and 0.05 < fit.stderr["sigma"] < 5


def test_points_exactly_on_a_curve():
    x = np.linspace(3, 10, 20)
    fit = jo.fit(x, 2 * x**1.5, model=jo.Curve(lambda x, b: b[0] * x ** b[1], [1.5, 1.3]), rule=jo.MLE())
    assert "exactly on the surface" in fit.status and fit.estimate["beta"] == pytest.approx([2, 1.5])


def test_a_source_with_one_cursor():
    data, cursor = simulate("uneven", 600), [0]

    def source():
        cursor[0] = 0
        while (start := cursor[0]) < 600:
            cursor[0] += 100
            time.sleep(0.001)
            yield {name: own[start : start + 100] for name, own in data.items()}

    assert jo.fit(jo.from_chunks(source)).ok
