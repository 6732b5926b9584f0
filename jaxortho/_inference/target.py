"""What a sampler sees: a log density in coordinates z that are whitened at the mode.

position = centre + root @ z,      root root' = inv(Hessian),      root: (data sets, position, sampled)
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._inference.polynomial import Polynomial, polynomial_value
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._runtime.array_types import Array, Floats, PerSet, SetMatrices, SetVectors
from jaxortho._runtime.arrays import diagonal, inverse_root, lower_root, namespace
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.status import Status
from jaxortho._thresholds import FAR_TAIL, FOLLOWING_DAMPING


class Target(NamedTuple):
    constants: Constants
    rows: Any  # None where the polynomial alone stands for them
    centre: Floats
    root: Floats  # position = centre + root @ z
    peak: Floats  # the log density at the centre
    curl: Floats | None = None  # where given, the position also moves by curl @ (root @ z)**2
    polynomial: Polynomial | None = None

    @property
    def size(self) -> int:
        return 0 if self.rows is None else self.rows.size

    def work(self, posterior: Posterior) -> int:
        """About how many numbers one evaluation touches."""
        return self.size * posterior.likelihood.width or 32

    def seconds(self, posterior: Posterior) -> float:
        """About how long a sampler's step takes. It is not measured, so that the draws depend on the seed alone."""
        of_rows = self.size and self.size * posterior.likelihood.cost * (1 if self.rows.limit is None else 3)
        if posterior.likelihood.readings.linked:
            of_rows = 0.06 * self.size**3 + 2e4 * bool(self.size)
        of_position = 10 * self.root.shape[2] + 0.4 * self.root[0].size * (not posterior.likelihood.uncorrelated)
        return 1e-9 * (1500 + of_position + of_rows)

    def away(self, z: Floats) -> Floats:
        """From the centre, for one data set's point or for (data sets, points, sampled)."""
        away = z @ self.root.mT
        return away if self.curl is None else away + (away * away) @ self.curl.mT

    def positions(self, z: Floats) -> Floats:
        return self.centre[:, None] + self.away(z)


class Draws(NamedTuple):
    """Axes: data sets, chains, draws."""

    z: Floats
    values: Floats
    stats: dict[str, Array]  # "lp" is the log density less the target's peak
    status: Status
    diagnostics: dict[str, Array]


def following_restraint(posterior: Posterior, count: PerSet) -> SetMatrices:
    """The curvature that is added for the parameters that follow the sampled ones."""
    return FOLLOWING_DAMPING * count[:, None, None] ** 0.75 * np.diag(~posterior.parameter_map.sampled_entries)


def whitening(posterior: Posterior, hessian: SetMatrices, count: PerSet) -> SetMatrices:
    """The root of the covariance at the mode, with a column for each sampled parameter.

    The others, such as a mixture's shape, follow their best values given those, to first order. That
    keeps their uncertainty in the intervals, and their labels out of the chains. Where they are hardly
    determined their valley bends, and a straight step would leave it, so such steps are damped.
    """
    if posterior.likelihood.uncorrelated:
        return np.eye(hessian.shape[-1]) / np.sqrt(np.abs(diagonal(hessian)) + 1e-15)[:, None]
    follows = ~posterior.parameter_map.sampled_entries
    hessian = hessian + following_restraint(posterior, count)
    order = np.argsort(follows, kind="stable")
    return lower_root(inverse_root(hessian)[:, order])[:, np.argsort(order), : (~follows).sum()]


def unsampled_root(posterior: Posterior, hessian: SetMatrices, jacobian: SetMatrices) -> Floats | None:
    """Of the covariance that the values which follow have about their best ones."""
    follows = ~posterior.parameter_map.sampled_entries
    return jacobian[..., follows] @ inverse_root(hessian[:, follows][..., follows]) if follows.any() else None


def far_points(posterior: Posterior, directions: Floats) -> Floats:
    """Both ways along each parameter's direction, (..., sampled, sampled), but not to a sigma's mirror image."""
    folded = posterior.parameter_map.kinds[posterior.parameter_map.sampled_entries] == "folded"
    return FAR_TAIL * np.concatenate([directions, -directions[..., ~folded, :]], -2)


def whitened_log_density(posterior: Posterior, target: Target, z: Floats) -> Floats:
    away = z * diagonal(target.root) if posterior.likelihood.uncorrelated else target.away(z)
    total = posterior.log_density(target.centre + away, target.constants, target.rows) - target.peak
    return total if target.polynomial is None else total + polynomial_value(posterior, target.polynomial, away)


def log_densities(posterior: Posterior, target: Target, z: Floats) -> Floats:
    """A kernel: at each of many points, a few at a time."""
    together = 1 << max(14 - target.work(posterior).bit_length(), 0)
    together = np.gcd(len(z), 1000) if together >= len(z) // 2 else np.gcd(len(z), together)
    return jax.lax.map(lambda point: whitened_log_density(posterior, target, point), z, batch_size=int(together))


def _values(posterior: Posterior, target: Target, z: Floats) -> Floats:
    return jax.vmap(
        lambda point: posterior.flat_values(target.centre + target.away(point), target.constants), out_axes=1
    )(z)


def values_at(engine: Engine, posterior: Posterior, target: Target, z: Floats) -> Floats:
    """The parameters for draws z (data sets, chains, draws, sampled), with parameters last."""
    flat = z.reshape(len(z), -1, z.shape[-1])
    arguments = (target._replace(rows=None, polynomial=None), flat)
    values = engine.map(_values, posterior, arguments, flat.shape[1] // 8, keep=True)
    return namespace(values).moveaxis(values.reshape(len(z), -1, *z.shape[1:3]), 1, -1)


def resample(weight: SetVectors, size: int, offset: float) -> np.ndarray:
    """Systematic resampling along the last axis of (data sets, points), in order. `offset` is within (0, 1)."""
    members, points = weight.shape
    ends = np.floor(np.cumsum(np.nan_to_num(weight, nan=1 / points), -1) * size + offset).astype(int)
    ends = np.minimum(ends, size)
    ends[:, -1] = size
    index = np.repeat(np.tile(np.arange(points), members), np.diff(ends, prepend=0).ravel())
    return index.reshape(members, size)


def resample_shuffled(weight: SetVectors, size: int, rng: np.random.Generator) -> np.ndarray:
    """For points that are no chain, so that any part of the draws is a fair sample too."""
    return resample(weight, size, rng.random())[:, rng.permutation(size)]
