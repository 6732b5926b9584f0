"""What a sampler sees: a log density in coordinates whitened at the mode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, inverse_root, lower_root, namespace
from jaxortho._engine import Engine
from jaxortho._form import Constants, Density
from jaxortho._rows import Rows


class Patch(NamedTuple):
    """A quadratic that gives a subsample's density the value and two derivatives of all rows' density.

    It is quadratic in sigma**2, where the likelihood is too; `bend` is that coordinate's curvature.
    """

    value: Array
    gradient: Array
    hessian: Array
    bend: Array


class Target(NamedTuple):
    constants: Constants
    rows: Rows
    centre: Array
    root: Array  # position = centre + root @ z
    peak: Array  # the log density at the centre
    slope: Array  # and its gradient
    patch: Patch | None = None


class Draws(NamedTuple):
    """Axes: data sets, chains, draws."""

    z: Array
    root: Array  # of the whitening that z is in
    values: Array
    stats: dict[str, Array]  # "lp" is the log density less the target's peak
    trouble: Array
    diagnostics: dict[str, Array]


def whitening(density: Density, hessian: Array) -> Array:
    """The root of the covariance at the mode, with a column for each sampled parameter.

    The others, such as a mixture's shape, follow their best values given those, to first order. That
    keeps their uncertainty in the intervals, and their labels out of the chains.
    """
    follows = density.space.per_position(lambda slot, _: slot.follows)
    order = np.argsort(follows, kind="stable")
    return lower_root(inverse_root(hessian)[:, order])[:, np.argsort(order), : (~follows).sum()]


def squared_coordinates(density: Density) -> tuple[np.ndarray, np.ndarray]:
    """Which entries of the position are a folded sigma, and which the logarithm of one."""
    scatter, kinds = density.space.per_position(lambda slot, _: slot.name == "sigma"), density.space.kinds
    return scatter & (kinds == "folded"), scatter & (kinds == "above")


def whitened_log_density(density: Density, target: Target, z: Array) -> Array:
    away = target.root @ z
    total = density.log_density(target.centre + away, target.constants, target.rows) - target.peak
    if target.patch is None:
        return total
    value, gradient, hessian, bend = target.patch
    logarithmic = squared_coordinates(density)[1]
    if logarithmic.any():
        safe = jnp.where(logarithmic, bend, 1.0)
        away = jnp.where(logarithmic, jnp.expm1(safe * jnp.where(logarithmic, away, 0.0)) / safe, away)
    else:
        away += 0.5 * bend * away * away
    return total + value + away @ (gradient + 0.5 * (hessian @ away))


def log_densities(density: Density, target: Target, z: Array) -> Array:
    """A kernel: at each of many points, a few at a time."""
    together = 1 << max(14 - (target.rows.size * density.form.width).bit_length(), 0)
    together = np.gcd(len(z), 1000) if together >= len(z) // 2 else np.gcd(len(z), together)
    return jax.lax.map(lambda point: whitened_log_density(density, target, point), z, batch_size=int(together))


def positions(centre: Array, root: Array, z: Array) -> Array:
    """For z of shape (data sets, points, sampled)."""
    return centre[:, None] + z @ root.mT


def _values(density: Density, constants: Constants, centre: Array, root: Array, z: Array) -> Array:
    return jax.vmap(lambda point: density.flat_values(centre + root @ point, constants), out_axes=1)(z)


def values_at(engine: Engine, density: Density, target: Target, z: Array) -> Array:
    """The parameters for draws z (data sets, chains, draws, sampled), with parameters last."""
    flat = z.reshape(len(z), -1, z.shape[-1])
    arguments = (target.constants, target.centre, target.root, flat)
    values = engine.map(_values, density, arguments, flat.shape[1] // 8, keep=True)
    return namespace(values).moveaxis(values.reshape(len(z), -1, *z.shape[1:3]), 1, -1)


def resample(weight: Array, size: int, rng: np.random.Generator) -> Array:
    """Systematic resampling along the last axis of (data sets, points), shuffled."""
    members, points = weight.shape
    ends = np.floor(np.cumsum(np.nan_to_num(weight, nan=1 / points), -1) * size + rng.random()).astype(int)
    ends = np.minimum(ends, size)
    ends[:, -1] = size
    index = np.repeat(np.tile(np.arange(points), members), np.diff(ends, prepend=0).ravel())
    return index.reshape(members, size)[:, rng.permutation(size)]
