"""Planes and curves whose wide populations are not sampled, against the posterior that samples them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import jaxortho as jo
from jaxortho._model.line import LineSurface
from jaxortho._planning import given_x_plan, line_planner
from tests.support import LIMIT, assert_same, errors_between, failed_fit, flat_draws, simulate

GAUSSIAN, EXACT = jo.Linear(population="gaussian"), jo.NUTS(exact=True)


def noisy_plane(rows=400, noisy=3, exact=0, size=0.45, correlated=False, seed=0):
    """Steep, so that what x leaves unknown of the population is a large part of the slopes' errors."""
    rng, p = np.random.default_rng(seed), noisy + exact
    true = rng.normal(size=(rows, p)) + 0.5 * rng.normal(size=(rows, 1))
    roots = np.eye(p + 1) * (size * rng.uniform(0.8, 1.2, (rows, 1, p + 1)))
    roots += 0.3 * size * np.tri(p + 1, k=-1) * correlated
    roots[:, noisy:p] = 0
    noise = (roots @ rng.normal(size=(rows, p + 1, 1)))[..., 0]
    y = true @ np.linspace(4, -3, p) + 1 + noise[:, -1] + rng.normal(0, 1, rows)
    sd = np.sqrt(np.square(roots).sum(-1))
    errors = {"cov": roots @ roots.mT} if correlated else {"x_err": sd[:, :-1], "y_err": sd[:, -1]}
    return {"x": true + noise[:, :-1], "y": y} | errors


def with_limits(data):
    cut = np.quantile(data["y"], 0.2)
    return data | {"y": np.maximum(data["y"], cut), "y_limit": -1.0 * (data["y"] < cut)}


CASES = {
    "uneven": noisy_plane(),
    "equal": noisy_plane() | {"x_err": 0.45, "y_err": 0.45},
    "correlated, with limits": with_limits(noisy_plane(correlated=True)),
    "exact predictors": noisy_plane(noisy=1, exact=8),
}


def is_integrated(fit):
    return "are integrated out, to first order" in jo.spec(fit).text


@pytest.mark.parametrize("case", CASES)
def test_the_integrated_population_matches_the_sampled_one(case):
    quick, exact = (jo.fit(**CASES[case], model=GAUSSIAN, rule=rule) for rule in (jo.NUTS(), EXACT))
    assert is_integrated(quick) and not is_integrated(exact)
    assert errors_between(flat_draws(quick), flat_draws(exact)) < LIMIT
    for name, draws in exact.population.items():
        assert np.abs((quick.population[name].mean((0, 1)) - draws.mean((0, 1))) / draws.std((0, 1))).max() < 0.5
        assert_allclose(quick.population[name].std((0, 1)), draws.std((0, 1)), rtol=0.2)
    assert_allclose(jo.true_points(quick).x, jo.true_points(exact).x, atol=0.05)


def test_a_population_without_its_doubt_is_told_apart(monkeypatch):
    constants = given_x_plan._constants

    def certain(*arguments):
        found = constants(*arguments)
        return found | {"doubt": 0 * found["doubt"], "mean_doubt": 0 * found["mean_doubt"]}

    data, long = noisy_plane(size=0.6, rows=1000) | {"x_err": 0.6, "model": GAUSSIAN}, {"draws": 8000}
    exact = flat_draws(jo.fit(**data, rule=jo.NUTS(exact=True, **long)))
    assert errors_between(flat_draws(jo.fit(**data, rule=jo.NUTS(**long))), exact) < LIMIT
    monkeypatch.setattr(given_x_plan, "_constants", certain)
    assert errors_between(flat_draws(jo.fit(**data, rule=jo.NUTS(**long))), exact) > LIMIT


def test_the_population_is_the_likeliest_for_x_even_where_most_bars_are_huge():
    data, rng = noisy_plane(rows=1500, noisy=9), np.random.default_rng(1)
    huge = rng.random(1500) < 0.7
    data["x_err"][huge, 0], data["x"][huge, 0] = 30.0, rng.normal(0, 30, huge.sum())
    population = jo.fit(**data, rule=jo.MLE(calibrate=False)).population
    mixing = np.eye(9)
    mixing[np.tril_indices(9, -1)] = population["x_mixing"]
    root = mixing * (population["x_sd"] / np.linalg.norm(mixing, axis=1))[:, None]

    def minus_log_likelihood(flat):
        own = jnp.tril(flat[9:].reshape(9, 9))
        cov = own @ own.T + data["x_err"][..., None] ** 2 * np.eye(9)
        return -jax.scipy.stats.multivariate_normal.logpdf(data["x"], flat[:9], cov).sum()

    with jax.enable_x64(True):
        objective, found = jax.jit(jax.value_and_grad(minus_log_likelihood)), np.append(population["x_mean"], root)
        assert objective(found)[0] - minimize(objective, found, jac=True, method="L-BFGS-B").fun < 0.05


def test_rows_without_weight_and_the_way_of_passing_rows_change_nothing():
    data, rule = noisy_plane(rows=300, noisy=10), jo.MAP(calibrate=False)
    alone = jo.fit(**data, rule=rule)
    padded = {name: np.concatenate([own, own[:100] * (1e6 if "err" in name else 1)]) for name, own in data.items()}
    found = jo.fit(**padded, rule=rule)
    assert_allclose(found.estimate["beta"], alone.estimate["beta"], atol=0.05 * alone.stderr["beta"].min())
    assert_allclose(found.stderr["beta"], alone.stderr["beta"], rtol=0.01)
    chunks = [{name: own[start : start + 70] for name, own in data.items()} for start in range(0, 300, 70)]
    assert_same(jo.fit(jo.from_chunks(lambda: chunks), rule=rule), alone, rtol=1e-5)
    other = noisy_plane(rows=300, noisy=10, seed=1)
    stacked = {name: np.stack([other[name], own]) for name, own in data.items()}
    fits = jo.fit_many(stacked.pop("x"), stacked.pop("y"), **stacked, rule=rule)
    assert_allclose(fits.estimate["beta"][1], alone.estimate["beta"], rtol=1e-6)


def test_a_wide_fit_predicts_exports_and_saves(tmp_path):
    data, new = noisy_plane(noisy=12), noisy_plane(noisy=12, seed=1)
    fit = jo.fit(**data)
    jo.save(fit, tmp_path / "fit.npz", rows=True)
    loaded = jo.load(tmp_path / "fit.npz")
    low, high = jo.predict(loaded, new["x"], x_err=new["x_err"], y_err=new["y_err"]).interval()
    assert abs(np.mean((low < new["y"]) & (new["y"] < high)) - 0.95) < LIMIT * np.sqrt(0.95 * 0.05 / 400)
    assert_allclose(loaded.population["x_sd"], fit.population["x_sd"])
    assert np.isfinite(jo.prior_predictive(fit, draws=5).y).all() and "x_doubt" not in str(fit) + jo.spec(fit).text


def test_a_population_in_doubt_or_with_priors_is_sampled():
    assert not is_integrated(jo.fit(**noisy_plane(rows=20, size=0.6), rule=jo.Laplace(draws=400)))
    named = jo.Linear(priors={"x_mean": jo.Normal(0, 1)})
    assert not is_integrated(jo.fit(**CASES["uneven"], model=named, rule=jo.Laplace()))


def test_many_noisy_predictors_have_the_rows_own_gaussian():
    data = noisy_plane(rows=30, noisy=7, correlated=True)
    fit = jo.fit(**data, rule=jo.MLE(calibrate=False))
    mixing, loading = np.eye(7), np.vstack([np.eye(7), fit.estimate["beta"]])
    mixing[np.tril_indices(7, -1)] = fit.population["x_mixing"]
    root = loading @ (mixing * (fit.population["x_sd"] / np.linalg.norm(mixing, axis=1))[:, None])
    mean = loading @ fit.population["x_mean"] + np.eye(8)[-1] * fit.estimate["intercept"]
    cov = root @ root.T + np.diag(np.eye(8)[-1] * fit.estimate["sigma"] ** 2)
    rows = zip(np.column_stack([data["x"], data["y"]]), data["cov"])
    expected = sum(multivariate_normal.logpdf(z, mean, cov + errors) for z, errors in rows)
    assert fit.diagnostics["log_density"] == pytest.approx(expected, abs=1e-5)


def test_a_plane_in_its_own_axes_has_the_same_density(monkeypatch):
    data, points = simulate("isotropic", 80, beta=np.linspace(-1, 2, 12)), np.random.default_rng(0).normal(size=(5, 14))

    def densities():
        fn, held, _, _ = jo.log_density(**data, model=jo.Linear(scale=np.linspace(1, 1.3, 13)))
        with jax.enable_x64(True):
            return [fn(0.3 * point, held) for point in points]

    quick = densities()
    monkeypatch.setattr(line_planner, "_NARROW", 100)
    assert_allclose(quick, densities(), rtol=1e-10)
    assert type(jo.fit(**data, rule=jo.MAP()).fitted.likelihood) is LineSurface


def test_a_straight_curve_in_five_predictors_is_the_plane():
    data, priors = noisy_plane(rows=200, noisy=5, size=0.2), {"sigma": jo.HalfNormal(5)}
    curve = jo.Curve(lambda x, b: x @ b[:-1] + b[-1], np.ones(6), population="gaussian", priors=priors)
    line = jo.fit(**data, model=jo.Linear(population="gaussian", priors=priors))
    assert errors_between(flat_draws(jo.fit(**data, model=curve)), flat_draws(line)) < LIMIT


def test_a_repeated_predictor_of_a_wide_plane_is_named():
    data = noisy_plane(noisy=10)
    data["x"][:, 3] = data["x"][:, 7]
    failed_fit(r"beta\[3\], beta\[7\]", **data, rule=jo.MAP())
