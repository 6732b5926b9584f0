"""Where the true values of the noisy predictors come from.

    true x ~ sum over k of share_k N(mean_k + trend @ exact x, cov_k)          (Kelly 2007)

Exact predictors need no population, and only shift the mean. Each cov_k has the standard deviations `x_sd`, and the
correlations of L L' for a unit triangular L with the entries `x_mixing`. The shares are the softmax of (`x_weight`, 0).
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._model.constants import Constants
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Array, Floats, Numbers, OverRows

POPULATION_NAMES = ("x_mean", "x_sd", "x_mixing", "x_trend", "x_weight", "x_tau", "x_tau_corr")


class Gaussians(NamedTuple):
    """In standardised units. A mixture has an axis of components just before the axis of rows."""

    share: Numbers  # (components, 1)
    mean: OverRows  # (noisy, components, rows)
    cov: Floats  # (noisy, noisy, components, 1)

    def as_one(self) -> "Gaussians":
        """The Gaussian with a mixture's mean and covariance."""
        if not np.ndim(self.share):
            return self
        mean = (self.share * self.mean).sum(1)
        apart = (self.mean - mean[:, None])[..., :1]  # the exact predictors shift all components alike
        return Gaussians(1.0, mean, (self.share * (self.cov + apart[:, None] * apart)).sum(2))


@dataclass(frozen=True)
class Population:
    """Either it gives `components` Gaussians, or it is `integrated` out of a line, or it is flat."""

    components: int = 0

    integrated: ClassVar[bool] = False

    @property
    def shortcuts(self) -> Shortcut:
        return Shortcut.NONE

    def gaussians(
        self, values: Values, z: Array, frame: Frame, noisy: tuple[int, ...], exact: tuple[int, ...]
    ) -> Gaussians:
        raise NotImplementedError

    def log_integral(self, along: Array, sigma: Array, constants: Constants, exact_count: int) -> Array:
        raise NotImplementedError

    def in_words(self, along_surface: bool) -> str:
        """What follows "True points" in the summary."""
        raise NotImplementedError


@dataclass(frozen=True)
class FlatPopulation(Population):
    @property
    def shortcuts(self) -> Shortcut:
        return Shortcut.ALL

    def in_words(self, along_surface: bool) -> str:
        return "are uniform along the surface" if along_surface else "are uniform in x"


@dataclass(frozen=True)
class GaussianPopulation(Population):
    components: int = 1

    @property
    def shortcuts(self) -> Shortcut:
        return Shortcut.ALL if self.components == 1 else Shortcut.STAND_INS | Shortcut.CALIBRATION

    def gaussians(
        self, values: Values, z: OverRows, frame: Frame, noisy: tuple[int, ...], exact: tuple[int, ...]
    ) -> Gaussians:
        size, several = len(noisy), self.components > 1
        centre, spread = (entries(array, noisy) for array in (frame.centre, frame.spread))
        mean, sd = ((values["x_mean"] - centre) / spread).T, (values["x_sd"] / spread).T
        cov = (sd * sd)[None]
        if size > 1:
            mixing, one = values["x_mixing"].T, jnp.ones_like(sd[:1])
            starts = [row * (row - 1) // 2 for row in range(size)]
            root = jnp.stack(
                [jnp.concatenate([mixing[s : s + row], one, 0 * sd[row + 1 :]]) for row, s in enumerate(starts)]
            )
            root *= (sd * jax.lax.rsqrt(jnp.square(root).sum(1)))[:, None]
            cov = (root[:, None] * root[None]).sum(2)
        mean = mean[..., None]
        if exact:
            trend = (values["x_trend"] * entries(frame.spread, exact) / spread[:, None]) @ entries(z, exact)
            mean = mean + (trend[:, None] if several else trend)
        share = jax.nn.softmax(jnp.append(values["x_weight"], 0.0))[:, None] if several else 1.0
        return Gaussians(share, mean, cov[..., None])

    def in_words(self, along_surface: bool) -> str:
        shape = "one Gaussian" if self.components == 1 else f"a mixture of {self.components} Gaussians"
        return f"come from {shape}, fitted to the data"


@dataclass(frozen=True)
class IntegratedPopulation(Population):
    """One Gaussian under a line without error bars, whose mean and covariance leave the likelihood in closed form.

    For the unit normal n and the rows' covariance S, that leaves the factor (n' inv(S) n)**(-(N - 1) / 2).
    """

    maximised: bool = False  # over, and not integrated over

    integrated: ClassVar[bool] = True

    @property
    def shortcuts(self) -> Shortcut:
        return Shortcut.ALL

    def log_integral(self, along: Floats, sigma: Floats, constants: Constants, exact_count: int) -> Floats:
        """S has the rising `variances` along its axes, and n the squared entries `along` them."""
        variances = constants.extra["variances"]
        log_volume = jnp.log(jnp.sum(along * (variances[0] / variances)))
        if self.maximised:
            return -0.5 * constants.count * log_volume
        # The variance along the surface must exceed sigma**2, or every principal axis would be a mode.
        # `least` is the smallest such variance: exactly for one predictor, and closely for more.
        gaps = jnp.maximum(variances[1:] - variances[0], 1e-12 * variances[0])
        least = variances[0] + along[0] / (along[0] / gaps[0] + jnp.sum(along[1:] / gaps))
        freedom = jnp.maximum(constants.count - 1 - exact_count, 1.0)
        # Wilson and Hilferty's form of the chi-square distribution function.
        ratio = jnp.exp(jnp.log(constants.count * least / (freedom * jnp.square(sigma))) / 3)
        score = (ratio - 1 + 2 / (9 * freedom)) * jnp.sqrt(4.5 * freedom)
        return -0.5 * freedom * log_volume + _log_normal_cdf(score)

    def in_words(self, along_surface: bool) -> str:
        return GaussianPopulation().in_words(along_surface)


def population_with(components: int) -> Population:
    return GaussianPopulation(components) if components else FlatPopulation()


def entries(array: OverRows, columns: tuple[int, ...]) -> Floats:
    """By slices, whose derivatives fuse where a gather's do not."""
    if not columns:
        return array[:0]
    if columns == tuple(range(columns[0], columns[-1] + 1)):
        return array[columns[0] : columns[-1] + 1]
    return jnp.stack([array[column] for column in columns])


def detrended(likelihood: Any, cov: Floats) -> tuple[Floats, Floats]:
    """From the columns' covariance: the noisy predictors' trend in the exact ones, and what remains."""
    noisy, exact = np.array(likelihood.noisy), np.array(likelihood.noiseless, int)
    across = cov[..., noisy[:, None], exact]
    trend = across @ np.linalg.pinv(cov[..., exact[:, None], exact], hermitian=True) if likelihood.noiseless else across
    return trend, cov[..., noisy[:, None], noisy] - trend @ across.mT


def shares_of_noise(observed: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The noise's rising shares of the `observed` covariance, and a root of that whose columns are their axes."""
    root = np.linalg.cholesky(observed + 1e-14 * np.eye(observed.shape[-1]))
    inverse = np.linalg.inv(root)
    shares, axes = np.linalg.eigh(inverse @ noise @ inverse.mT)
    return shares, root @ axes


def without_noise(observed: Floats, noise: Floats, least: float = 0.1) -> Floats:
    """`observed - noise`, but nowhere less than the share `least` of `observed`."""
    shares, root = shares_of_noise(observed, noise)
    root = root * np.sqrt(np.maximum(1 - shares, least))[..., None, :]
    return root @ root.mT


def _log_normal_cdf(score: Floats) -> Floats:
    """Within 0.01 of the true cdf, with the same quadratic tail, and far cheaper to compile."""
    return -jnp.logaddexp(0.0, -score * jnp.sqrt(8 / math.pi + 0.25 * score * score))
