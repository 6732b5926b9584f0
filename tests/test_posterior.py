"""Draws against posteriors that are written out here, in NumPy, from the definitions."""

import arviz as az
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from scipy.stats import norm

import jaxortho as jo
from jaxortho._examples import plain_model
from jaxortho._inference.diagnostics import convergence
from tests.support import LIMIT, SHARES, errors_between, errors_from, flat_draws, importance_quantiles, simulate

X, Y = jo.standard_example()


def plain_density(s, orthogonal=True):
    scatter = (z := np.column_stack([X, np.ones(len(Y)), Y])).T @ z

    def log_density(points):
        beta, intercept, sigma = points[:3], points[3], points[4]
        plane = np.vstack([points[:4], -np.ones_like(sigma)])
        squares = (plane * (scatter @ plane)).sum(0) / (1 + orthogonal * np.square(beta).sum(0))
        prior = -0.5 * (np.square(beta / s).sum(0) + intercept**2) - 0.5 * sigma
        return prior - len(Y) * np.log(sigma) - 0.5 * squares / sigma**2

    return log_density


@pytest.mark.parametrize("s", [1, 5, 50])
def test_plain_model_is_exact(s):
    fit = jo.fit(X, Y, model=plain_model(s))
    assert fit.diagnostics["rhat"].max() < 1.01
    assert errors_from(flat_draws(fit), *importance_quantiles(plain_density(s), flat_draws(fit))) < LIMIT


def test_the_check_rejects_a_slightly_wrong_posterior():
    draws = flat_draws(jo.fit(X, Y, model=plain_model(1)))
    assert errors_from(draws, *importance_quantiles(plain_density(1.2), draws)) > LIMIT
    wider = np.median(draws, (1, 2), keepdims=True) * -0.15 + 1.15 * draws
    assert errors_from(wider, *importance_quantiles(plain_density(1), draws)) > LIMIT


def test_laplace_and_vectorised_chains_give_the_same_posterior():
    laplace = jo.fit(X, Y, model=plain_model(), rule=jo.Laplace(4000))
    reference = importance_quantiles(plain_density(1), flat_draws(laplace))
    assert errors_from(flat_draws(laplace), *reference, own_size=laplace.diagnostics["ess"]) < LIMIT
    vectorised = jo.fit(X, Y, model=plain_model(), rule=jo.NUTS(chain_method="vectorised"))
    assert errors_from(flat_draws(vectorised), *reference) < LIMIT


def test_default_equals_an_explicit_gaussian_population():
    data = simulate("isotropic", 400, beta=1.5, noise=1)
    explicit = jo.fit(**data, model=jo.Linear(priors={"x_mean": jo.Flat()}))
    assert "x_sd" in explicit.population
    assert errors_between(flat_draws(jo.fit(**data)), flat_draws(explicit)) < LIMIT
    assert errors_between(flat_draws(jo.fit(**data, model=plain_model(50))), flat_draws(explicit)) > LIMIT


def test_posterior_with_errors_and_a_scatter_near_zero():
    rng = np.random.default_rng(0)
    true, (sx, sy) = rng.normal(size=25), rng.uniform(0.1, 0.5, (2, 25))
    x, y = true + sx * rng.normal(size=25), 2 * true + sy * rng.normal(size=25)
    priors = {"beta": jo.Normal(0, 5), "intercept": jo.Normal(0, 5), "sigma": jo.HalfNormal(1)}
    priors |= {"x_mean": jo.Normal(0, 3), "x_sd": jo.LogNormal(0, 1)}
    fit = jo.fit(x, y, x_err=sx, y_err=sy, model=jo.Linear(priors=priors))

    def log_density(points):
        beta, intercept, sigma, mean, sd = points[..., None]
        kept = sd**2 / (sd**2 + sx**2)
        spread = np.sqrt(beta**2 * kept * sx**2 + sigma**2 + sy**2)
        rows = norm.logpdf(x, mean, np.hypot(sd, sx)) + norm.logpdf(
            y, intercept + beta * (mean + kept * (x - mean)), spread
        )
        prior = -0.5 * ((beta / 5) ** 2 + (intercept / 5) ** 2 + sigma**2 + (mean / 3) ** 2 + np.log(sd) ** 2) - np.log(
            sd
        )
        return np.where(points[2] > 0, rows.sum(1) + prior[:, 0], -np.inf)

    draws = np.concatenate([flat_draws(fit), [fit.population[name][..., 0] for name in ("x_mean", "x_sd")]])
    assert errors_from(draws, *importance_quantiles(log_density, draws)) < LIMIT


def test_a_mixture_without_calibration_is_the_posterior_of_log_density():
    data = simulate("uneven", 120, population="two clumps") | {"model": jo.Linear(population=2)}
    fn, rows, start, constrain = jo.log_density(**data)
    with jax.enable_x64(True):
        sampler = NUTS(potential_fn=lambda position: -fn(position, rows), dense_mass=True)
        chain = MCMC(sampler, num_warmup=500, num_samples=8000, progress_bar=False)
        chain.run(jax.random.key(0), init_params=jax.numpy.asarray(start))
        named = jax.jit(jax.vmap(constrain))(chain.get_samples())
        reference = np.stack([named["beta"][:, 0], named["intercept"], named["sigma"]]).reshape(3, 2, -1)
    draws = flat_draws(jo.fit(**data, rule=jo.NUTS(draws=4000, calibrate=False)))
    assert errors_between(draws, reference) < LIMIT < errors_between(draws * [[[1.01]], [[1]], [[1]]], reference)


def test_grid_agrees_with_nuts():
    data, model = simulate("isotropic", 100, beta=1.5), plain_model(5)
    nuts = jo.fit(**data, model=model)
    axes = dict(zip(("beta", "intercept", "sigma"), np.linspace(*nuts.flat_interval(0.9999), 61).T))
    probability = jo.fit(**data, model=model, rule=jo.Grid(axes)).diagnostics["probability"]
    assert_allclose(probability.sum(), 1)
    margins = [probability.sum(tuple({0, 1, 2} - {axis})) for axis in range(3)]
    quantiles = [np.interp(SHARES, np.cumsum(own) - own / 2, axis) for own, axis in zip(margins, axes.values())]
    assert errors_from(flat_draws(nuts), np.array(quantiles)) < LIMIT


@pytest.mark.parametrize(("memory", "digits"), [(-0.3, 15), (0.0, 15), (0.9, 15), (0.0, 0)])
def test_diagnostics_equal_arviz(memory, digits):
    draws = np.random.default_rng(0).standard_t(3, (4, 501))
    for step in range(1, 501):
        draws[:, step] += memory * draws[:, step - 1]
    draws[0] += 0.3
    draws = draws.round(digits)
    found, data = convergence(draws), az.dict_to_dataset({"a": draws})
    assert_allclose(found["rhat"], az.rhat(data)["a"], rtol=1e-4)
    assert_allclose(found["ess_bulk"], az.ess(data, method="bulk")["a"], rtol=0.01)
    assert_allclose(found["ess_tail"], az.ess(data, method="tail", prob=(0.05, 0.95))["a"], rtol=0.05)


def test_scaled_errors_equal_odrpack():
    from benchmarks.peers import odr

    fit, peer = jo.fit(X, Y, rule=jo.ODR("scaled")), odr({"x": X, "y": Y})
    assert_allclose(fit.figures.estimate[:4], peer.beta, atol=1e-3)
    assert_allclose(fit.figures.stderr[:4], peer.sd_beta, rtol=1e-3)
