"""Simulated data with known truth. Each design takes a generator and a shape, (rows,) or (sets, rows)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxortho as jo
from benchmarks import functions


class Simulated(NamedTuple):
    data: dict  # arguments of fit or fit_many
    truth: dict


POPULATIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "skewed": lambda rng, shape: (3 - rng.gamma(3, size=shape)) / 3**0.5,
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "heavy": lambda rng, shape: rng.standard_t(5, shape) * 0.6**0.5,
    "two clumps": lambda rng, shape: 0.9 * rng.choice([-1, 1], shape) + 0.44 * rng.normal(size=shape),
}


def standard(rng, shape):
    x, y = jo.standard_example(shape[-1], rng.integers(2**32), shape[0] if len(shape) > 1 else None)
    return Simulated({"x": x, "y": y}, {"beta": np.array([2.0, -5.0, 1.0])})


def isotropic(rng, shape, beta, noise=0.5, population="normal"):
    """The same unknown noise on every column."""
    beta = np.atleast_1d(beta).astype(float)
    true = POPULATIONS[population](rng, (*shape, len(beta)))
    x = true + noise * rng.normal(size=true.shape)
    return Simulated({"x": x, "y": true @ beta + noise * rng.normal(size=shape)}, {"beta": beta, "x": true})


def measured(rng, true, sx, sy, scatter, corr=None):
    """The line y = 2 x, with one error bar for each entry."""
    ex, ey = rng.normal(size=(2, *true.shape))
    data = {"x_err": sx, "y_err": sy}
    if corr is not None:
        ey, data["corr"] = corr * ex + np.sqrt(1 - corr**2) * ey, corr
    y = 2 * true + scatter * rng.normal(size=true.shape) + sy * ey
    return Simulated({"x": true + sx * ex, "y": y, **data}, {"beta": np.array([2.0]), "x": true})


def uneven(rng, shape, population="normal", correlated=False):
    sx, sy = rng.uniform(0.1, 1, (2, *shape))
    corr = rng.uniform(0.2, 0.9, shape) if correlated else None
    return measured(rng, POPULATIONS[population](rng, shape), sx, sy, 0.5, corr)


def proportional(rng, shape):
    true = rng.lognormal(0, 0.8, shape)
    return measured(rng, true, 0.15 * true, 0.3 * true, 0.3)


def fading(rng, shape):
    true = rng.normal(size=shape)
    bars = 0.3 * np.exp(-0.6 * true)
    return measured(rng, true, bars, bars, 0.4)


def with_limits(rng, shape, population="normal"):
    data, truth = uneven(rng, shape, population)
    threshold = np.quantile(data["y"], 0.3)
    return Simulated(data | {"y": np.maximum(data["y"], threshold), "y_limit": -1.0 * (data["y"] < threshold)}, truth)


def with_outliers(rng, shape, design=uneven):
    data, truth = design(rng, shape)
    y = data["y"] + (rng.random(shape) < 0.1) * rng.normal(0, 8, shape)
    return Simulated(data | {"y": y, "model": jo.Linear(outliers=True)}, truth)


def plane(rng, shape, p, exact=0, correlation=0.0):
    true = rng.normal(size=(*shape, p))
    if correlation:
        true = np.sqrt(1 - correlation) * true + np.sqrt(correlation) * rng.normal(size=(*shape, 1))
    sx, sy, beta = rng.uniform(0.1, 0.6, true.shape), rng.uniform(0.1, 0.6, shape), np.linspace(2, -1, p)
    sx[..., p - exact :] = 0
    y = true @ beta + 1 + np.hypot(0.5, sy) * rng.normal(size=shape)
    return Simulated(
        {"x": true + sx * rng.normal(size=true.shape), "y": y, "x_err": sx, "y_err": sy},
        {"beta": beta, "intercept": 1.0, "sigma": 0.5},
    )


# Each curve: its function, its true parameters, and the centre, spread and error of x, then the error of y.
CURVES = {
    "exponential": (lambda x, b, xp=jnp: b[0] * xp.exp(b[1] * x) + b[2], (1.0, 0.8, 0.0), (0.46, 1.0, 0.25, 0.3)),
    "parabola": (lambda x, b, xp=jnp: b[0] * (x - b[1]) ** 2 + b[2], (1.0, 0.2, 0.5), (0.0, 1.0, 0.25, 0.3)),
    "power law": (lambda x, b, xp=jnp: b[0] * x ** b[1], (0.3, 1.7), (8.0, 1.0, 0.3, 0.5)),
    "saturation": (lambda x, b, xp=jnp: b[0] * x / (b[1] + x), (10.0, 3.0), (8.0, 1.0, 0.3, 0.1)),
}


def curve(rng, shape, name="exponential", population="normal", **options):
    f, beta, (centre, spread, sx, sy) = CURVES[name]
    true = centre + spread * POPULATIONS[population](rng, shape)
    true = np.maximum(true, 0.5) if centre > 1 else true
    x, y = true + sx * rng.normal(size=shape), f(true, beta, np) + sy * rng.normal(size=shape)
    model = jo.Curve(f, 0.8 * np.array(beta) + 0.05, **options)
    return Simulated({"x": x, "y": y, "x_err": sx, "y_err": sy, "model": model}, {"beta": np.array(beta), "x": true})


class TimedCurve(NamedTuple):
    function: Callable
    beta: tuple
    span: tuple  # of the true x: its mean less and plus two standard deviations
    x_err: float  # the bars are uniform between half of this and one and a half
    y_err: float
    scatter: float
    fewest: int = 20  # rows that can determine it
    predictors: tuple = ()
    bounds: tuple | None = None
    nodes: int = 7  # that a peer's quadrature over x's error needs; 0 where no such rule will do


_AT_THE_BREAK = ((-50, 50), (-50, 50), (-50, 50), (-1.5, 1.5))
_AT_THE_PEAK = ((0, 20), (-1, 1), (0.02, 1), (-5, 5))
TIMED_CURVES = {
    "broken line": TimedCurve(functions.broken_line, (1, 0.5, 3, 0.2), (-2, 2), 0.1, 0.2, 0.3, bounds=_AT_THE_BREAK),
    "power law without bars": TimedCurve(functions.power_law, (0.8, 1.4), (3, 9), 0, 0, 0.3, nodes=0),
    "basis of 12": TimedCurve(
        functions.basis_of_12, tuple(np.sin(np.linspace(-3, 3, 12))), (-1.2, 1.2), 0.03, 0.1, 0.1, 60
    ),
    "basis of 20": TimedCurve(
        functions.basis_of_20, tuple(np.sin(np.linspace(-3, 3, 20))), (-1.2, 1.2), 0.01, 0.05, 0.05, 100, nodes=5
    ),
    "narrow peak": TimedCurve(
        functions.peak, (3, 0.1, 0.15, 0.5), (-1, 1), 0.06, 0.15, 0.1, 40, bounds=_AT_THE_PEAK, nodes=41
    ),
    "two responses": TimedCurve(functions.two_responses, (4, 0.4, 5, 2), (1.5, 5.5), 0.15, 0.08, 0.08, nodes=9),
    "three noisy predictors": TimedCurve(
        functions.three_predictors, (1, 0.6, 0.7, -1), (-2, 2), 0.15, 0.2, 0.2, 40, (3,), nodes=0
    ),
}


def timed_curve(rng, shape, name):
    """A curve without bars has the same scatter in x as in y."""
    known = TIMED_CURVES[name]
    true = rng.normal(np.mean(known.span), np.ptp(known.span) / 4, (*shape, *known.predictors))
    true = np.maximum(true, 1.0) if known.function is functions.power_law else true
    y = known.function(true, np.array(known.beta, float), np)
    sx, sy = known.x_err * rng.uniform(0.5, 1.5, true.shape), known.y_err * rng.uniform(0.5, 1.5, y.shape)
    bounds = known.bounds and {"beta": list(known.bounds)}
    model = jo.Curve(partial(known.function, xp=jnp), 0.9 * np.array(known.beta) + 0.02, bounds=bounds)
    data = {
        "x": rng.normal(true, sx if known.x_err else known.scatter),
        "y": rng.normal(y, np.hypot(sy, known.scatter)),
    }
    bars = {"x_err": sx, "y_err": sy} if known.x_err else {}
    return Simulated(data | bars | {"model": model}, {"beta": np.array(known.beta, float), "x": true})


def fit_many(data, **options):
    return jo.fit_many(data["x"], data["y"], **{k: v for k, v in data.items() if k not in "xy"} | options)
