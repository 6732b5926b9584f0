import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks import peer_models, peers
from benchmarks.jobs import arrays
from tests.support import (
    LIMIT,
    assert_same,
    compilations,
    errors_between,
    errors_from,
    flat_draws,
    importance_quantiles,
    simulate,
)

POPULATION = {"sigma": jo.HalfNormal(5), "x_mean": jo.Normal(0, 10), "x_sd": jo.LogNormal(0, 1)}
LINE, ODR = simulate("uneven", 30), jo.ODR()


def straight(x, params):
    return params["slope"] * x + params["start"]


def test_a_straight_curve_is_a_line():
    line = jo.Linear(priors=POPULATION | {"beta": jo.Normal(0, 5), "intercept": jo.Normal(0, 5)})
    curve = jo.Curve(
        straight, {"slope": 1, "start": 0}, priors=POPULATION | dict.fromkeys(("slope", "start"), jo.Normal(0, 5))
    )
    assert errors_between(flat_draws(jo.fit(**LINE, model=curve)), flat_draws(jo.fit(**LINE, model=line))) < LIMIT
    assert_same(jo.fit(**LINE, model=jo.Curve(straight, curve.start), rule=ODR), jo.fit(**LINE, rule=ODR))


def test_matches_nuts_on_explicit_true_points():
    def f(x, b, xp=jnp):
        return b[0] * xp.exp(b[1] * x)

    data = simulate("curve", 30) | {"model": jo.Curve(f, [1, 0.5], priors=POPULATION | {"beta": jo.Normal(0, 10)})}
    found = peers.numpyro(arrays(data), peer_models.curve(f, [1, 0.5], [(30,)] * 2), draws=2000)(arrays(data), 0)
    explicit = np.concatenate([np.moveaxis(found["beta"], -1, 0), found["sigma"][None]])
    assert errors_between(flat_draws(jo.fit(**data)), explicit) < LIMIT
    assert errors_between(flat_draws(jo.fit(**data | {"x_err": 0.15})), explicit) > LIMIT


@pytest.mark.parametrize("bounds", [None, {"beta": (0, None)}])
def test_a_bent_ridge_is_straightened_and_keeps_its_posterior(bounds):
    rng, priors = np.random.default_rng(0), {"beta": jo.Normal(0, 5)}
    x = rng.uniform(6, 10, 30)
    y = rng.normal(0.3 * x**1.7, 0.8)
    model = jo.Curve(lambda x, b: b[0] * x ** b[1], [1, 1], scatter=None, priors=priors, bounds=bounds)
    fit = jo.fit(x, y, y_err=0.8, model=model)

    def log_density(b):
        return -0.5 * (np.square((y[:, None] - b[0] * x[:, None] ** b[1]) / 0.8).sum(0) + np.square(b / 5).sum(0))

    draws = flat_draws(fit)
    logarithms = np.stack([np.log(draws[0]), draws[1]])
    reference = importance_quantiles(lambda at: log_density(np.stack([np.exp(at[0]), at[1]])) + at[0], logarithms)
    no_jacobian = importance_quantiles(lambda at: log_density(np.stack([np.exp(at[0]), at[1]])), logarithms)
    assert errors_from(logarithms, *reference) < LIMIT < errors_from(logarithms, *no_jacobian)
    assert fit.diagnostics["attempts"] == 1


def test_large_curve_with_a_skewed_population():
    fit = jo.fit(**simulate("curve", 20_000, population="skewed"), rule=jo.Laplace())
    assert fit.diagnostics["subsample_error"] and fit.diagnostics["quadrature_error"] < 0.05
    assert (abs(fit.estimate["beta"] - [1, 0.8, 0]) < 3.5 * fit.stderr["beta"]).all()


def test_several_predictors_and_responses():
    rng = np.random.default_rng(0)

    def f(x, b):
        return jnp.array([b[0] * x[0] * x[1], b[1] * jnp.sin(x[0])])

    true = rng.normal(size=(200, 2))
    y = np.asarray(f(true.T, [2, 1])).T + rng.normal(0, [0.5, 0.2], (200, 2))
    fit = jo.fit(
        true + rng.normal(0, [0.2, 0], (200, 2)), y, x_err=[0.2, 0], y_err=0.1, model=jo.Curve(f, [1, 1]), rule=jo.MAP()
    )
    assert (abs(fit.figures.estimate - [2, 1, 0.24**0.5, 0.03**0.5]) < 3.5 * fit.figures.stderr).all()
    assert jo.predict(fit, true[:5]).estimate.shape == (5, 2)


def test_curve_with_limits_and_outliers():
    data = simulate("curve", 120, outliers=True, fixed={"beta[2]": 0})
    data["y"][:6] += 15
    fit = jo.fit(**data | {"y": np.maximum(data["y"], 0.7)}, y_limit=-1.0 * (data["y"] < 0.7), rule=jo.MAP())
    assert (abs(fit.estimate["beta"] - [1, 0.8, 0]) <= 3.5 * fit.stderr["beta"]).all()
    assert np.flatnonzero(jo.true_points(fit).outlier_probability > 0.5).tolist() == list(range(6))


def test_circle_has_no_outward_bias():
    rng = np.random.default_rng(0)
    turn = rng.uniform(0, 2 * np.pi, 4000)
    points = np.column_stack([np.cos(turn), np.sin(turn)]) + rng.normal(0, 0.2, (4000, 2))
    model = jo.Implicit(lambda z, p: jnp.sum((z - p["centre"]) ** 2) - p["r"] ** 2, {"centre": [0.1, 0.1], "r": 1.2})
    fit = jo.fit(points, model=model)
    assert (abs(fit.figures.estimate - [0, 0, 1, 0.2]) < 3.5 * fit.figures.stderr).all()
    assert jo.fit(points, model=model, rule=ODR).estimate["r"] > 1 + 3.5 * fit.stderr["r"]


def test_custom_likelihood():
    def log_prob(x, y, params):
        return jax.scipy.stats.norm.logpdf(y, straight(x, params), params["sigma"])

    data = simulate("isotropic", 3000, beta=2)
    model = jo.Custom(log_prob, {"slope": 1, "start": 0, "sigma": 1}, bounds={"sigma": (0, None)})
    line = jo.fit(**data, model=jo.Linear(scatter="vertical"))
    sampled = jo.fit(**data, model=model)
    assert sampled.diagnostics["subsample_error"] and errors_between(flat_draws(sampled), flat_draws(line)) < LIMIT
    fits = jo.fit_many(data["x"].reshape(3, -1, 1), data["y"].reshape(3, -1), model=model, rule=jo.MLE())
    assert_allclose(fits.estimate["slope"][0], np.polyfit(data["x"][:1000, 0], data["y"][:1000], 1)[0], rtol=1e-8)


@pytest.mark.parametrize(
    ("f", "match"),
    [
        (lambda x, b: np.exp(b[0] * x), "jax.numpy"),
        (lambda x, b: math.exp(b[0] * x), "jax.numpy"),
        (lambda x, b: b[0] if x > 0 else b[1], "jnp.where"),
        (lambda x, b: b * x, "one real number"),
        (lambda b, x: b[0] * x + b[1], "swapped"),
        (lambda p, t: p[0] * t + p[1], "swapped"),
    ],
)
def test_a_wrong_function_is_told_what_to_change(f, match):
    with pytest.raises(jo.DataError, match=match):
        jo.fit(**LINE, model=jo.Curve(f, [1, 0]))


def test_reserved_names_are_refused():
    with pytest.raises(jo.DataError, match="sigma"):
        jo.Curve(straight, {"sigma": 1})


def test_compiled_code_follows_what_a_function_computes():
    def fit(factor, rows):
        return jo.fit(**simulate("uneven", rows), model=jo.Curve(lambda x, b: factor * b[0] * x, [1]), rule=ODR)

    first = fit(1, 30)
    with compilations() as seen:
        fit(1, 27)
    assert not seen
    assert_allclose(fit(2, 30).estimate["beta"], first.estimate["beta"] / 2)


def test_few_rows_without_y_errors_get_nodes_that_follow_the_scatter():
    """Here the scatter may be near 0, where each row's integrand is far narrower than at the start."""
    rng, priors = np.random.default_rng(0), {"sigma": jo.HalfNormal(2), "intercept": jo.Normal(0, 10)}
    true = rng.normal(size=14)
    data = {"x": rng.normal(true, 0.2), "y": rng.normal(2 * true, 0.5), "x_err": 0.2}
    line = jo.Linear(priors=POPULATION | priors | {"beta": jo.Normal(0, 10)})
    own = POPULATION | {"sigma": priors["sigma"], "beta": jo.Normal(0, 10)}
    curve = jo.fit(
        **data, model=jo.Curve(lambda x, b: b[0] * x + b[1], [1, 0], priors=own), rule=jo.NUTS(calibrate=False)
    )
    assert not curve.fitted.likelihood.quadrature.still
    assert (
        errors_between(flat_draws(curve), flat_draws(jo.fit(**data, model=line, rule=jo.NUTS(calibrate=False)))) < LIMIT
    )
