"""Straightens the bent ridge along which a function's parameters trade off.

A power law's ridge is straight in the logarithm of its factor. So in general each parameter is sampled through
expm1(rate * t) / rate. That adds a term linear in the rates, (data sets, parameters), to the log density's third
derivative, and least squares picks the rates that cancel most of it. The posterior does not depend on them.

Without it, a small power law takes ten times as long, and a third are not ok. See benchmarks/ablations.py.
"""

from collections.abc import Callable

import numpy as np

from jaxortho._inference.newton import Local
from jaxortho._runtime.array_types import Array, Floats, SetMatrices, SetPositions, SetVectors
from jaxortho._runtime.arrays import matvec

MOST_PARAMETERS = 12
_STEP, _MOST_SKEW = 0.25, 0.6  # in standard deviations, and for each


def skews(local_at: Callable[[Array], Local], centre: SetPositions, root: SetMatrices) -> SetVectors:
    """The rates, for each unit of the position, that leave the least third derivative at the optimum `centre`."""
    size = centre.shape[1]
    if size > MOST_PARAMETERS:
        return np.zeros_like(centre)
    around = [[local_at(centre + side * _STEP * axis) for axis in root.transpose(2, 0, 1)] for side in (1, -1)]
    # The Hessian of least squares leaps where a row's nearest point does. Its Gauss-Newton matrix is steady,
    # and changes by two thirds as much.
    matrices = np.array([[own.guide for own in side] for side in around])
    change = (root.mT @ (matrices[0] - matrices[1]) @ root / (2 * _STEP)).swapaxes(0, 1)
    third = _symmetric(change) / (3 if around[0][0].squares is None else 2)
    spread = np.sqrt(np.square(root).sum(-1))
    effect = _symmetric(np.einsum("bjk,bjl,bjm,bj->bjklm", matrices.mean((0, 1)) @ root, root, root, 1 / spread))
    usable = np.isfinite(effect.sum((1, 2)))[:, None]
    found = -matvec(np.linalg.pinv(np.where(usable[..., None], effect.mT, 0.0)), third)
    return np.where(usable, np.clip(found, -_MOST_SKEW, _MOST_SKEW) / spread, 0.0)


def _symmetric(cubes: Floats) -> Floats:
    """The sum over the first of three last axes taking each place, with those axes flattened."""
    return (cubes + cubes.swapaxes(-3, -2) + cubes.swapaxes(-3, -1)).reshape(*cubes.shape[:-3], -1)
