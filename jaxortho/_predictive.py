"""The distribution of y given a measured x, for draws of the parameters.

Arrays have axes (draws, rows, components, ...), in standardised units, with length 1 where shared.
"""

from typing import NamedTuple

import jax
import numpy as np
import scipy.special

from jaxortho._arrays import Array, diagonal, matvec, outer
from jaxortho._fit import Fitted
from jaxortho._form import Form, Frame
from jaxortho._line import Line
from jaxortho._population import detrended, mixture, without_noise
from jaxortho._posterior import by_name, for_each_draw, surface_at
from jaxortho._space import Values


def with_scatter(fitted: Fitted, draws: Array, errors: Array, outlier: Array = False) -> Array:
    """Error covariances (draws, rows, columns, columns), with each draw's scatter added."""
    form, values = fitted.form, by_name(fitted, draws)

    def covariance(sigma: Array) -> Array:
        sigma = np.pad(sigma, ((0, 0), (form.p, 0))) if sigma.ndim == 2 else sigma[:, None]
        return (np.square(sigma * fitted.frame.metric)[..., None] * np.eye(form.p + form.q))[:, None]

    if form.scatter == "errors":
        errors = errors * np.square(values["sigma"])[:, None, None, None]
    else:
        errors = errors + covariance(values["sigma"])
    return errors + covariance(values["outlier_sigma"]) * outlier[..., None, None] if np.any(outlier) else errors


def _line_normal(fitted: Fitted, draws: Array) -> Array:
    spread = fitted.frame.spread
    return np.append(-by_name(fitted, draws)["beta"] * spread[:-1] / spread[-1], np.ones((len(draws), 1)), 1)


class Population(NamedTuple):
    share: Array  # (draws, 1, components)
    mean: Array  # (draws, 1, components, noisy), where the exact predictors are 0
    trend: Array  # (draws, noisy, exact)
    cov: Array  # (draws, 1, components, noisy, noisy)


def _fitted_population(form: Form, values: Values, z: Array, frame: Frame) -> Array:
    share, mean, cov = mixture(form, values, z, frame)
    size, count = len(form.noisy), form.components
    parts = (jax.numpy.broadcast_to(share, (count, 1)), mean.reshape(size, count).T, cov.reshape(-1, count).T)
    return jax.numpy.concatenate(parts, 1)


def population_of(fitted: Fitted, draws: Array) -> Population:
    """The fitted population of true x or, where the rule fitted none, the one that the moments imply."""
    form, spread, size = fitted.form, fitted.frame.spread, len(fitted.form.noisy)
    noisy, exact = list(form.noisy), list(form.exact)
    if form.components:
        origin = np.zeros((1, form.p, 1))
        found = for_each_draw(_fitted_population, form, fitted.shapes, draws, fitted.frame, origin)[:, None]
        trend = (
            by_name(fitted, draws).get("x_trend", np.zeros((len(draws), size, 0))) * spread[exact] / spread[noisy, None]
        )
        return Population(
            found[..., 0], found[..., 1 : size + 1], trend, found[..., size + 1 :].reshape(*found.shape[:3], size, size)
        )
    noise = with_scatter(fitted, draws, fitted.errors.mean((0, 1))[None, None])[:, 0]
    true, mean = fitted.cov - noise, np.zeros((len(draws), form.p + form.q))
    if isinstance(form, Line):
        # Project onto each draw's own plane, so that slope and population err together as they should.
        normal = _line_normal(fitted, draws)
        lean = np.nan_to_num(matvec(noise, normal) / (normal * matvec(noise, normal)).sum(-1, keepdims=True))
        onto = np.eye(form.p + 1) - outer(lean, normal)
        true, mean = onto @ true @ onto.mT, lean * by_name(fitted, draws)["height"][:, None] / spread[-1]
    trend, cov = detrended(form, true)
    observed = detrended(form, fitted.cov)[1]
    cov = without_noise(observed + 0 * cov, observed - cov, least=1e-3)
    return Population(np.ones((1, 1, 1)), mean[:, None, None, noisy], trend, cov[:, None, None])


def _inverse(matrix: Array) -> tuple[Array, Array]:
    """With the logarithm of the determinant."""
    if matrix.shape[-1] == 1:
        return 1 / matrix, np.log(matrix[..., 0, 0])
    return np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]


def _times(matrix: Array, other: Array) -> Array:
    return matrix * other if matrix.shape[-1] == 1 else matrix @ other


def matrix_root(matrix: Array) -> Array:
    """Of a covariance that may be singular."""
    if matrix.shape[-1] == 1:
        return np.sqrt(np.maximum(matrix, 0))
    variances, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(np.maximum(variances, 0))[..., None, :]


class GivenX:
    """True x given the measured x: a mixture of Gaussians. `noise` is errors and scatter together."""

    def __init__(self, fitted: Fitted, draws: Array, population: Population, x: Array, noise: Array) -> None:
        form = fitted.form
        self.fitted, self.draws, self.x, self.noisy = fitted, draws, x, list(form.noisy)
        noise = noise[:, :, None]
        self.xx = noise[..., self.noisy, :][..., self.noisy]
        self.yx, self.yy = noise[..., form.p :, self.noisy], noise[..., form.p :, form.p :]
        mean = population.mean + (x[:, list(form.exact)] @ population.trend.mT)[:, :, None]
        away = (x[:, None, self.noisy] - mean)[..., None]
        inverse, log_determinant = _inverse(population.cov + self.xx)
        pull = _times(inverse, away)
        log_weight = np.log(population.share) - 0.5 * ((away * pull).sum((-1, -2)) + log_determinant)
        several = log_weight.shape[-1] > 1
        self.log_density = scipy.special.logsumexp(log_weight, -1) if several else log_weight[..., 0]
        self.weight = np.exp(log_weight - self.log_density[..., None])
        # Of the shift from the measured x to the true one.
        self.shift = -_times(self.xx, pull)[..., 0]
        self.cov = _times(self.xx, _times(inverse, population.cov))
        self.leak = _times(self.yx, _inverse(self.xx + 1e-24 * np.eye(len(self.noisy)))[0])

    def mean_y(self, shift: Array) -> Array:
        """Of the measured y, given the true x at `shift`."""
        true = np.array(np.broadcast_to(self.x[:, None], (*shift.shape[:3], self.x.shape[-1])))
        true[..., self.noisy] += shift
        return surface_at(self.fitted, self.draws, true) - _times(self.leak, shift[..., None])[..., 0]

    def best_guess(self) -> Array:
        """The mean of y, (draws, rows, responses)."""
        if isinstance(self.fitted.form, Line):
            means = self.mean_y(self.shift)
        else:
            steps = np.moveaxis(matrix_root(self.cov * len(self.noisy)), -1, 0)
            found = np.stack([self.mean_y(self.shift + side * step) for step in steps for side in (-1, 1)])
            inside = np.isfinite(found)
            means = np.where(inside, found, 0).sum(0) / inside.sum(0)
        return np.where(self.weight[..., None] > 1e-9, self.weight[..., None] * means, 0).sum(2)

    def one_gaussian(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """For each draw and row, a Gaussian for y. Their mixture over the draws is y's distribution."""
        cov = self.yy - _times(self.leak, self.yx.mT)
        if isinstance(self.fitted.form, Line):
            slope = -_line_normal(self.fitted, self.draws)[:, None, None, None, self.noisy] - self.leak
            mean, cov = self.mean_y(self.shift), cov + _times(slope, _times(self.cov, slope.mT))
        else:
            step = _times(
                matrix_root(self.cov), stratified_normal(rng, (len(self.draws), len(self.x), 1, len(self.noisy), 1))
            )[..., 0]
            mean = self.mean_y(self.shift + step)
            # A true x outside the model's domain is mirrored back.
            mean = (
                mean if np.isfinite(mean).all() else np.where(np.isfinite(mean), mean, self.mean_y(self.shift - step))
            )
        chosen = (np.cumsum(self.weight, -1)[..., :-1] < rng.random((len(self.draws), len(self.x), 1))).sum(-1)[
            ..., None, None
        ]
        cov = np.broadcast_to(cov, (*mean.shape, mean.shape[-1]))
        return np.take_along_axis(mean, chosen, 2)[:, :, 0], np.take_along_axis(cov, chosen[..., None], 2)[:, :, 0]


def stratified_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Normal quantiles shuffled along the first axis, so that few draws cover the distribution."""
    scores = scipy.special.ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    scores = scores / (scores.std() or 1.0)
    return rng.permuted(np.broadcast_to(scores.reshape(-1, *[1] * (len(shape) - 1)), shape), axis=0)


def standard_deviations(cov: Array) -> Array:
    return np.sqrt(np.maximum(diagonal(cov), 0))
