"""A new noise, a new sampling rule and a new model family, written outside the package with no edit to it."""

import pickle
from dataclasses import dataclass

import blackjax
import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import jaxortho as jo
from jaxortho._families.model import Model
from jaxortho._inference.target import whitened_log_density
from jaxortho._model.likelihood import Likelihood
from jaxortho._model.noise import Component, Noise
from jaxortho._parameters.building import Parameter
from jaxortho._planning.assembly import problem_in_own_units
from jaxortho._rules.sampler import Sampler, judged_chains
from jaxortho._runtime.status import Code
from tests.support import LIMIT, errors_between, errors_from, flat_draws, importance_quantiles, simulate

FREEDOM = 4


def precisions(count):
    """Student's t is a Gaussian whose precision is Gamma(nu / 2, nu / 2). This is a trapezoid rule in its logarithm."""
    nodes = np.exp(np.linspace(-6, 2, count))
    shares = nodes * scipy.stats.gamma.pdf(nodes, FREEDOM / 2, scale=2 / FREEDOM)
    return sorted(zip((shares / shares.sum()).tolist(), nodes.tolist()), reverse=True)


@dataclass(frozen=True)
class StudentScatter(Noise):
    component_count = 10

    def components(self, values):
        return [
            Component(share, 1.0, values["sigma"] ** 2 / precision)
            for share, precision in precisions(self.component_count)
        ]

    def sentences(self):
        return [f"The scatter is Student's t with {FREEDOM} degrees of freedom."]


class RobustLinear(jo.Linear):
    def noise(self, scatter):
        return StudentScatter(scatter)


def barker_chains(static, target, seed):
    posterior, (chains, draws) = static
    size, warmup = target.root.shape[1], 100
    kernel = blackjax.barker(lambda z: whitened_log_density(posterior, target, z), 1.2)

    def step(state, key):
        state, _ = kernel.step(key, state)
        return state, (state.position, state.logdensity)

    def chain(key):
        return jax.lax.scan(step, kernel.init(np.zeros(size)), jax.random.split(key, warmup + draws))[1]

    z, log_density = jax.vmap(chain)(jax.random.split(jax.random.key(seed), chains))
    return z[:, warmup:], log_density[:, warmup:]


@dataclass(frozen=True)
class Barker(Sampler):
    draws: int = 5000

    @property
    def draw_shape(self):
        return 4, self.draws

    def describe(self):
        return "Bayes' rule, sampled by Barker's proposal."

    def draw(self, posterior, target, run):
        work = target.work(posterior) * self.draws
        z, log_density = run.engine.map(barker_chains, (posterior, self.draw_shape), (target, run.seeds), work)
        return judged_chains(run.engine, posterior, target, z, {"lp": log_density})


@dataclass(frozen=True, kw_only=True)
class PoissonCounts(Likelihood):
    def log_likelihood(self, values, rows, frame):
        x, y = rows.z
        log_rate = values["level"] + values["x_trend"] * x
        return y * log_rate - jax.numpy.exp(log_rate)


class Poisson(Model):
    def check(self, request, overview, faults):
        faults.flag(Code.BAD_DATA, overview.low.z[:, 1, 0] < 0, "A count is negative.")

    def plan(self, request, overview, source):
        level, per_x = np.log(overview.moments.mean[:, 1] + 0.5), 1 / overview.spread[:, 0]
        parameters = [
            Parameter("level", level, np.ones_like(level), (jo.Normal, level, 10.0)),
            Parameter("x_trend", 0 * level, per_x, (jo.Normal, 0.0, 10 * per_x)),
        ]
        likelihood = PoissonCounts(p=1, q=1)
        yield np.arange(len(level)), problem_in_own_units(likelihood, parameters, request, overview, source)


PRIORS = {"beta": jo.Normal(0, 5), "intercept": jo.Normal(0, 5), "sigma": jo.HalfNormal(2)}
PRIORS |= {"x_mean": jo.Normal(0, 5), "x_sd": jo.LogNormal(0, 1)}
ERRORS = {"x_err": 0.2, "y_err": 0.1}


def heavy_tailed(*shape):
    rng = np.random.default_rng(0)
    true = rng.normal(size=shape)
    return rng.normal(true, 0.2), rng.normal(2 * true + 1 + 0.6 * rng.standard_t(FREEDOM, shape), 0.1)


def plain_log_posterior(x, y, freedom):
    """With SciPy's own t, summed over a grid of the scatter. Given x, the rest of y is Gaussian."""
    scatter = np.linspace(-4, 4, 33)

    def log_posterior(parameters):
        beta, intercept, sigma, mean, sd = parameters[..., None]
        reliability = sd**2 / (sd**2 + 0.2**2)
        left = y - intercept - beta * (mean + reliability * (x - mean))
        rest = np.sqrt(0.1**2 + beta**2 * reliability * 0.2**2)
        of_t = scipy.stats.t.pdf(left[..., None] + rest[..., None] * scatter, freedom, scale=sigma[..., None])
        rows = np.log(of_t @ np.exp(-0.5 * scatter**2)) + scipy.stats.norm.logpdf(x, mean, np.hypot(sd, 0.2))
        priors = scipy.stats.norm.logpdf(parameters[:4].T, 0, [5, 5, 2, 5]).sum(1)
        return rows.sum(1) + priors + scipy.stats.lognorm.logpdf(sd[:, 0], 1)

    return log_posterior


def test_a_new_noise_agrees_with_a_plain_calculation():
    x, y = heavy_tailed(30)
    fit = jo.fit(x, y, **ERRORS, model=RobustLinear(priors=PRIORS))
    draws = np.moveaxis(
        np.concatenate([fit.figures.draws, fit.population["x_mean"], fit.population["x_sd"]], -1), -1, 0
    )
    right, wrong = (importance_quantiles(plain_log_posterior(x, y, own), draws, 15_000) for own in (FREEDOM, 100))
    assert errors_from(draws, *right) < LIMIT < errors_from(draws, *wrong)
    assert "Student's t" in repr(fit) and "Student's t" in jo.spec(fit).text


def test_a_new_noise_takes_no_shortcut_that_it_has_not_allowed(tmp_path):
    fit = jo.fit(*heavy_tailed(600), **ERRORS, model=RobustLinear(), rule=jo.Laplace())
    assert abs(fit.estimate["sigma"] - 0.6) < 3 * fit.stderr["sigma"]  # moments alone would give 0.85
    assert fit.diagnostics["subsample_error"] == 0 and fit.calibration.widening["beta"] == 1
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    with pytest.raises(jo.DataError, match="cannot be calibrated"):
        jo.fit(*heavy_tailed(600), **ERRORS, model=RobustLinear(), rule=jo.Laplace(calibrate=True))
    with pytest.raises(jo.DataError, match="not the library's own"):
        jo.save(fit, tmp_path / "fit")

    prediction = jo.predict(fit, 0.0, x_is="exact", y_err=0)
    for level in (0.5, 0.99):
        expected = fit.estimate["sigma"] * scipy.stats.t.ppf(0.5 + level / 2, FREEDOM)
        assert_allclose(np.diff(prediction.interval(level), axis=0) / 2, expected, rtol=0.08)


def test_a_new_noise_in_a_batch():
    x, y = heavy_tailed(3, 30)
    fits = jo.fit_many(x, y, **ERRORS, model=RobustLinear(), rule=jo.MAP())
    alone = jo.fit(x[1], y[1], **ERRORS, model=RobustLinear(), rule=jo.MAP())
    assert_allclose(fits.figures.estimate[1], alone.figures.estimate, rtol=1e-6)


def test_a_new_rule_gives_the_posterior_alone_in_a_batch_and_in_predictions():
    data = simulate("uneven", 3, 60)
    one = {name: own[1] for name, own in data.items()}
    nuts, alone = jo.fit(**one), jo.fit(**one, rule=Barker())
    fits = jo.fit_many(data.pop("x"), data.pop("y"), **data, rule=Barker(), keep_draws=True)
    for draws in (flat_draws(alone), np.moveaxis(fits.figures.draws[1], -1, 0)):
        assert errors_between(draws, flat_draws(nuts)) < LIMIT
    assert errors_between(np.moveaxis(fits.figures.draws[0], -1, 0), flat_draws(nuts)) > LIMIT
    assert_allclose(jo.predict(alone, 1.0).interval(), jo.predict(nuts, 1.0).interval(), atol=0.2)
    assert "Barker's proposal" in repr(fits[1]) and alone.calibration.widening["beta"] >= 1


def test_a_new_family():
    x = np.tile([0.0, 1.0], (2, 15))
    y = np.random.default_rng(0).poisson(3 + 5 * x) * np.array([[1], [-1]])
    with pytest.warns(jo.FitWarning, match="A count is negative"):
        fits = jo.fit_many(x, y, model=Poisson(), rule=jo.MLE())
    low, high = np.log(y[0].reshape(-1, 2).mean(0))
    assert_allclose([fits.estimate["level"][0], fits.estimate["x_trend"][0]], [low, high - low], 1e-6)
    assert "likelihood: PoissonCounts." in jo.spec(fits[0]).text
    with pytest.raises(jo.DataError, match="Poisson takes no errors"):
        jo.fit(x[0], y[0], x_err=0.1, model=Poisson())
