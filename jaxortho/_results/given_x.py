"""The distribution of y given a measured x, for draws of the parameters.

Under a population's Gaussian (m, P) and the noise T, the true x is Gaussian too, with M = P + T_xx:

    mean = x - T_xx inv(M) (x - m),      cov = T_xx inv(M) P,      weight = share * N(x - m; M)

Arrays have axes (draws, rows, components, ...), in standardised units, with length 1 where shared.
"""

from typing import NamedTuple

import jax
import numpy as np
import scipy.special

from jaxortho._data.frame import Frame
from jaxortho._model.likelihood import Surface
from jaxortho._model.population import detrended, without_noise
from jaxortho._parameters.shapes import Values
from jaxortho._results.drawn_noise import with_noise
from jaxortho._results.draws import by_name, for_each_draw, surface_at
from jaxortho._results.fit import Fitted
from jaxortho._runtime.array_types import Floats, ParameterDraws
from jaxortho._runtime.arrays import diagonal, matvec, outer


def _line_normal(fitted: Fitted, draws: ParameterDraws) -> Floats:
    spread = fitted.frame.spread
    return np.hstack([-by_name(fitted, draws)["beta"] * spread[:-1] / spread[-1], np.ones((len(draws), 1))])


class DrawnPopulation(NamedTuple):
    share: Floats  # (draws, 1, components)
    mean: Floats  # (draws, 1, components, noisy), where the exact predictors are 0
    trend: Floats  # (draws, noisy, exact)
    cov: Floats  # (draws, 1, components, noisy, noisy)


def _fitted_population(surface: Surface, values: Values, z: Floats, frame: Frame) -> Floats:
    share, mean, cov = surface.gaussians(values, z, frame)
    size, count = len(surface.noisy), surface.population.components
    parts = (jax.numpy.broadcast_to(share, (count, 1)), mean.reshape(size, count).T, cov.reshape(-1, count).T)
    return jax.numpy.concatenate(parts, 1)


def population_of(fitted: Fitted, draws: ParameterDraws) -> DrawnPopulation:
    """The fitted population of true x or, where the rule fitted none, the one that the moments imply."""
    surface, spread, size = fitted.surface, fitted.frame.spread, len(fitted.surface.noisy)
    noisy, exact = list(surface.noisy), list(surface.noiseless)
    if surface.population.components:
        origin = np.zeros((1, surface.p, 1))
        found = for_each_draw(_fitted_population, surface, fitted.shapes, draws, fitted.frame, origin)[:, None]
        trend = (
            by_name(fitted, draws).get("x_trend", np.zeros((len(draws), size, 0))) * spread[exact] / spread[noisy, None]
        )
        return DrawnPopulation(
            found[..., 0], found[..., 1 : size + 1], trend, found[..., size + 1 :].reshape(*found.shape[:3], size, size)
        )
    noise = with_noise(fitted, draws, fitted.errors.mean((0, 1))[None, None])[:, 0]
    true = fitted.cov - noise
    mean: Floats = np.zeros((len(draws), surface.p + surface.q))
    if not surface.curved:
        # Project onto each draw's own plane, so that slope and population err together as they should.
        normal = _line_normal(fitted, draws)
        lean = matvec(noise, normal)
        lean = np.asarray(np.nan_to_num(lean / (normal * lean).sum(-1, keepdims=True)))
        onto = np.eye(surface.p + 1) - outer(lean, normal)
        true, mean = onto @ true @ onto.mT, lean * by_name(fitted, draws)["height"][:, None] / spread[-1]
    trend, cov = detrended(surface, true)
    observed = detrended(surface, fitted.cov)[1]
    cov = without_noise(observed + 0 * cov, observed - cov, least=1e-3)
    return DrawnPopulation(np.ones((1, 1, 1)), mean[:, None, None, noisy], trend, cov[:, None, None])


def _inverse(matrix: Floats) -> tuple[Floats, Floats]:
    """With the logarithm of the determinant."""
    if matrix.shape[-1] == 1:
        return 1 / matrix, np.log(matrix[..., 0, 0])
    return np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]


def _times(matrix: Floats, other: Floats) -> Floats:
    return matrix * other if matrix.shape[-1] == 1 else matrix @ other


def matrix_root(matrix: Floats) -> Floats:
    """Of a covariance that may be singular."""
    if matrix.shape[-1] == 1:
        return np.sqrt(np.maximum(matrix, 0))
    variances, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(np.maximum(variances, 0))[..., None, :]


class GivenX:
    """True x given the measured x: a mixture of Gaussians. `noise` is errors and scatter together."""

    def __init__(
        self, fitted: Fitted, draws: ParameterDraws, population: DrawnPopulation, x: Floats, noise: Floats
    ) -> None:
        surface = fitted.surface
        self.fitted, self.draws, self.x, self.noisy = fitted, draws, x, list(surface.noisy)
        noise = noise[:, :, None]
        self.xx = noise[..., self.noisy, :][..., self.noisy]
        self.yx, self.yy = noise[..., surface.p :, self.noisy], noise[..., surface.p :, surface.p :]
        mean = population.mean + (x[:, list(surface.noiseless)] @ population.trend.mT)[:, :, None]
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

    def mean_y(self, shift: Floats) -> Floats:
        """Of the measured y, given the true x at `shift`."""
        true = np.array(np.broadcast_to(self.x[:, None], (*shift.shape[:3], self.x.shape[-1])))
        true[..., self.noisy] += shift
        return surface_at(self.fitted, self.draws, true) - _times(self.leak, shift[..., None])[..., 0]

    def best_guess(self) -> Floats:
        """The mean of y, (draws, rows, responses)."""
        if not self.fitted.surface.curved:
            means = self.mean_y(self.shift)
        else:
            steps = np.moveaxis(np.asarray(matrix_root(self.cov * len(self.noisy))), -1, 0)
            found = np.stack([self.mean_y(self.shift + side * step) for step in steps for side in (-1, 1)])
            inside = np.isfinite(found)
            means = np.where(inside, found, 0).sum(0) / inside.sum(0)
        return np.where(self.weight[..., None] > 1e-9, self.weight[..., None] * means, 0).sum(2)

    def one_gaussian(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """For each draw and row, a Gaussian for y. Their mixture over the draws is y's distribution."""
        cov = self.yy - _times(self.leak, self.yx.mT)
        if not self.fitted.surface.curved:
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


def stratified_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Normal quantiles shuffled along the first axis, so that few draws cover the distribution."""
    scores = scipy.special.ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    scores = scores / (scores.std() or 1.0)
    return rng.permuted(np.broadcast_to(scores.reshape(-1, *[1] * (len(shape) - 1)), shape), axis=0)


def standard_deviations(cov: Floats) -> Floats:
    return np.sqrt(np.maximum(diagonal(cov), 0))
