"""Searches that could end at the wrong optimum, or at none. The long studies are in benchmarks/starts.py."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks.starts import curves_at_the_best, lines_at_the_least
from tests.support import LIMIT, errors_between, failed_fit, flat_draws

quiet = pytest.mark.filterwarnings("ignore::jaxortho.FitWarning")
EPOCH = 1.7e9


def straight(x, b):
    return b[0] + b[1] * x


@quiet
@pytest.mark.parametrize("through_zero", [False, True])
def test_a_line_ends_at_the_least_of_its_minima(through_zero):
    reached, ok = lines_at_the_least(np.random.default_rng(1), 200, 6, through_zero)
    assert reached.all() and ok.mean() > 0.9


@quiet
def test_rough_starts_do_as_well_as_in_odrpack_and_scipy():
    odr, odrpack, ols, *scipy = curves_at_the_best(np.random.default_rng(0), 16, "peak").sum(1)
    assert odr > odrpack and ols > max(scipy)


@pytest.mark.parametrize("rule", [jo.ODR(), jo.MAP()], ids=["ODR", "MAP"])
def test_a_start_of_the_wrong_sign_with_uneven_bars(rule):
    rng, true = np.random.default_rng(0), np.linspace(0, 7.4, 10)
    x_err, y_err = np.geomspace(0.03, 1, 10), np.geomspace(1, 0.04, 10)
    data = {"x": rng.normal(true, x_err), "y": rng.normal(5.5 - 0.5 * true, y_err), "x_err": x_err, "y_err": y_err}
    line = jo.fit(**data, model=jo.Linear(scatter=None), rule=rule)
    for start in ([1, 1], [0.3, 0.5], [2, 0.2]):
        curve = jo.fit(**data, model=jo.Curve(straight, start, scatter=None), rule=rule)
        assert abs(curve.estimate["beta"][1] - line.estimate["beta"][0]) < 0.3 * line.stderr["beta"][0]


def seconds(rows=24):
    rng, true = np.random.default_rng(0), np.linspace(0, 10, rows)
    return {"x": rng.normal(true, 0.05), "y": rng.normal(true, 0.2), "x_err": 0.05, "y_err": 0.1}


@pytest.mark.parametrize("rule", [jo.ODR(), jo.NUTS()], ids=["ODR", "NUTS"])
def test_a_curve_in_unix_time_is_the_curve_in_seconds(rule, tmp_path):
    data, model = seconds(), jo.Curve(straight, [1, 1])
    near, far = (
        jo.fit(**data, model=model, rule=rule),
        jo.fit(**data | {"x": data["x"] + EPOCH}, model=model, rule=rule),
    )
    if far.draws is None:
        assert_allclose(
            [far.estimate["beta"][1], far.stderr["beta"][1]], [near.estimate["beta"][1], near.stderr["beta"][1]], 1e-4
        )
    else:
        assert errors_between(flat_draws(far)[1:], flat_draws(near)[1:]) < LIMIT
    jo.save(far, tmp_path / "fit.npz")
    far, at = jo.load(tmp_path / "fit.npz", straight), np.array([0.0, 5.0])
    found, (low, high) = jo.predict(far, at + EPOCH, x_is="exact").band(), jo.predict(near, at, x_is="exact").band()
    assert (abs(np.array(found) - [low, high]) < 0.15 * (high - low)).all()


def test_a_cubic_in_years_beside_one_that_needs_no_mixing():
    def cubic(x, b):
        return b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3

    x = np.linspace(-10, 10, 21)
    y = np.random.default_rng(0).normal(0.01 * x**3 - x, 0.5)
    fits = jo.fit_many(np.stack([x, x + 2010]), y[None], model=jo.Curve(cubic, np.ones(4)), rule=jo.OLS())
    expected, cov = np.polyfit(x, y, 3, cov=True)
    assert_allclose(fits.estimate["beta"][:, 3], expected[0], 1e-6)
    assert_allclose(fits.stderr["beta"][:, 3], cov[0, 0] ** 0.5, 1e-5)


def test_mixing_does_not_identify_what_is_not():
    data, model = seconds(), jo.Curve(lambda x, b: b[0] + b[1] * x + b[2] * (x + 3), [1, 1, 1])
    failed_fit("Not identified", **data | {"x": data["x"] + 100}, model=model, rule=jo.ODR())


def test_a_power_law_with_rows_at_the_edge_of_its_domain():
    x = np.r_[0, 0.01, -0.05, np.linspace(0.3, 3, 18)]
    y = np.random.default_rng(0).normal(2 * abs(x) ** 0.6, 0.1)
    fit = jo.fit(x, y, x_err=0.1, y_err=0.1, model=jo.Curve(lambda x, b: b[0] * x ** b[1], [1, 1]), rule=jo.MAP())
    assert (abs(fit.estimate["beta"] - [2, 0.6]) < 3 * fit.stderr["beta"]).all() and fit.stderr["beta"].max() < 0.1


def test_a_flexible_curve_starts_without_wiggles():
    rng, knots = np.random.default_rng([80, 0]), np.linspace(-2.5, 2.5, 12)
    true, x_err, y_err = rng.normal(size=300), rng.uniform(0.05, 0.3, 300), rng.uniform(0.1, 0.4, 300)
    x = rng.normal(true, x_err)
    y = rng.normal(np.exp(-2 * (true[:, None] - knots) ** 2) @ np.sin(knots), np.hypot(y_err, 0.5))
    model = jo.Curve(lambda x, b: jnp.exp(-2 * (x - knots) ** 2) @ b, 0.9 * np.sin(knots))
    fit = jo.fit(x, y, x_err=x_err, y_err=y_err, model=model, rule=jo.MAP())
    assert abs(fit.estimate["sigma"] - 0.5) < 3 * fit.stderr["sigma"] < 0.15
    assert max(abs(own.prior.loc) for own in fit.fitted.priors if own.name == "beta") < 10


def test_a_prior_determines_what_the_rows_cannot():
    data, start = seconds(), {"a": 0.0, "b": 1.0, "offset": 0.0}
    model = jo.Curve(lambda x, p: p["a"] + p["b"] * x + p["offset"], start, priors={"offset": jo.Normal(0, 0.5)})
    fit, line = jo.fit(**data, model=model, rule=jo.MAP(calibrate=False)), jo.fit(**data, rule=jo.MAP(calibrate=False))
    assert_allclose([fit.stderr["offset"], fit.stderr["a"]], [0.5, np.hypot(0.5, line.stderr["intercept"])], 0.02)
