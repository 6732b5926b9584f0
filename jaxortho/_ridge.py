"""Straightens the bent ridge along which a function's parameters trade off.

A power law's ridge is straight in the logarithm of its factor. So in general: each parameter is sampled through an
exponential whose rate suits the data. That changes how easily the posterior is sampled, and not the posterior.
"""

from collections.abc import Callable

import numpy as np

from jaxortho._arrays import Array, matvec

MOST_PARAMETERS = 12
_STEP, _MOST_SKEW = 0.1, 0.6  # in standard deviations, and for each


def skews(hessian_at: Callable[[Array], Array], centre: Array, root: Array) -> Array:
    """The rates, for each unit of the position, that leave the least third derivative at the optimum `centre`."""
    members, size = centre.shape
    if size > MOST_PARAMETERS:
        return np.zeros_like(centre)
    hessians = np.array(
        [[hessian_at(centre + side * _STEP * axis) for axis in np.moveaxis(root, -1, 0)] for side in (1, -1)]
    )
    third = (root.mT @ (hessians[0] - hessians[1]) @ root / (2 * _STEP)).swapaxes(0, 1).reshape(members, -1)
    spread = np.sqrt(np.square(root).sum(-1))
    effect = np.einsum("bjk,bjl,bjm,bj->bjklm", hessians.mean((0, 1)) @ root, root, root, 1 / spread)
    effect = (effect + effect.swapaxes(2, 3) + effect.swapaxes(2, 4)).reshape(members, size, -1)
    usable = np.isfinite(effect.sum((1, 2)))[:, None]
    found = -matvec(np.linalg.pinv(np.where(usable[..., None], effect.mT, 0.0)), third)
    return np.where(usable, np.clip(found, -_MOST_SKEW, _MOST_SKEW) / spread, 0.0)
