"""Straightens the bent ridge along which a function's parameters trade off, as a power law's two do.

Each parameter moves by a quadratic in those before it. That leaves volumes alone, so it changes how easily the
posterior is sampled, and not the posterior.
"""

from collections.abc import Callable

import numpy as np

from jaxortho._arrays import Array, inverse_root, lower_root
from jaxortho._form import Density
from jaxortho._patch import monomials
from jaxortho._target import Target

MOST_PARAMETERS = 8
_RADIUS = 0.5  # in standard deviations


def straightened(density: Density, target: Target, hessian: Array, log_densities: Callable[[Array], Array]) -> Target:
    """The target with a `bow`, from third derivatives at the mode. `log_densities` takes positions."""
    size = density.space.per_position(lambda slot, _: slot.name in density.form.ridge).sum()
    if not 2 <= size <= MOST_PARAMETERS:
        return target
    rng, axes = np.random.default_rng(0), lower_root(inverse_root(hessian[:, :size, :size]))
    first, second, third = monomials(size, 3)
    half = _RADIUS * rng.standard_normal((size + len(first) + 3, size))
    away = np.pad(np.vstack([half, -half]) @ axes.mT, ((0, 0), (0, 0), (0, density.space.size - size)))
    there, back = np.split(log_densities(target.centre[:, None] + away), 2, 1)
    terms = np.hstack([half[:, first] * half[:, second] * half[:, third], half])
    cubic = (there - back) / 2 @ np.linalg.pinv(terms)[: len(first)].T
    # Completing the square in the last coordinate of each cubic term gives that coordinate's shift.
    shift = np.zeros((len(axes), size, size, size))
    shift[:, third, first, second] = np.where(np.isfinite(cubic) & (second < third), cubic, 0.0)
    inverse = np.linalg.inv(axes)
    bow = np.zeros((len(axes), density.space.size, size * size))
    bow[:, :size] = axes @ (inverse.mT[:, None] @ shift @ inverse[:, None]).reshape(len(axes), size, -1)
    # A posterior that is far from Gaussian in other ways may be better left as it is.
    z = rng.standard_normal((1, 8, target.root.shape[2]))
    z = np.hstack([z, -z])
    bowed, plain = np.split(
        log_densities(np.hstack([target._replace(bow=bow).positions(z), target.positions(z)])), 2, 1
    )
    return target._replace(bow=bow * (bowed.sum(1) > plain.sum(1))[:, None, None])
