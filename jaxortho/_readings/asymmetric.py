"""The distribution of true value - reading, under asymmetric bars.

Half of it is a half-normal of scale `minus` below 0, and half one of scale `plus` above. So

    mean = (plus - minus) / sqrt(2 pi),      mean square = (plus**2 + minus**2) / 2.

The likelihoods take three Gaussians in its place. They have its mean and variance, and are fitted to its 16%, 50% and
84% points and to its density once that is blurred.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.special

from jaxortho._readings.tables import fitted_table, interpolated
from jaxortho._runtime.array_types import Floats

_BALANCES = np.linspace(0.0, 0.96, 49)  # (plus - minus) / (plus + minus)
_WEIGHTS = np.array([0.5, 0.22, 0.28])
_GRID, _BLURS = np.linspace(-6, 9, 40), np.array([[0.5], [1.5]])  # in units of the mean bar


def moments(minus: Floats, plus: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance."""
    mean = (plus - minus) / math.sqrt(2 * math.pi)
    return mean, (plus * plus + minus * minus) / 2 - mean * mean


def _gaussians(table: Floats, minus: Floats, plus: Floats) -> tuple[Floats, Floats, Floats]:
    """The `table` has the means, then the sds, of one in units of the shorter bar and one in those of the longer.

    The third makes up the mean and the variance.
    """
    (centre, sd), (mean, variance) = table.reshape(2, 2, *np.shape(minus)), moments(minus, plus)
    unit, weight = (
        np.stack([np.minimum(minus, plus), np.maximum(minus, plus)]),
        _WEIGHTS.reshape(3, *[1] * np.ndim(minus)),
    )
    centre, sd = centre * unit * np.where(plus < minus, -1, 1), sd * unit
    last = (mean - (weight[:2] * centre).sum(0)) / weight[2]
    left = (variance + mean * mean - (weight[:2] * (centre * centre + sd * sd)).sum(0)) / weight[2] - last * last
    return weight + 0 * last, np.stack([*centre, last]), np.stack([*sd * sd, np.maximum(left, 0.0)])


def _misfit(balance: float) -> Callable[[Floats], Floats]:
    bars = minus, plus = np.array([1 - balance, 1 + balance])
    signed, spread = (bars * [-1, 1])[:, None, None], np.hypot(bars[:, None, None], _BLURS)
    halves = np.exp(-0.5 * np.square(_GRID / spread)) / spread * scipy.special.ndtr(_GRID * signed / (spread * _BLURS))

    def misfit(table: Floats) -> Floats:
        weights, means, variances = _gaussians(table, minus, plus)
        below = scipy.special.ndtr((np.array([[-minus], [0.0], [plus]]) - means) / np.sqrt(variances + 1e-9)) @ weights
        blurred = variances + _BLURS[..., None] ** 2
        density = (np.exp(-0.5 * np.square(_GRID[:, None] - means) / blurred) / np.sqrt(blurred)) @ weights
        of_density = _BLURS**2 * (density - halves.sum(0)) / np.sqrt(halves.sum(0) + 1e-4)
        return np.append(below - scipy.special.ndtr([-1, 0, 1]), 0.3 * of_density)

    return misfit


@cache
def _table() -> Floats:
    middle = np.array([-0.6, 1.1, 0.55, 0.7])
    down, up = (fitted_table(_misfit, own, middle) for own in (_BALANCES[24:0:-1], _BALANCES[25:]))
    return np.column_stack([[0.0, 0.0, 1.0, 1.0], down[:, ::-1], up])


def three_gaussians(minus: Floats, plus: Floats) -> tuple[Floats, Floats, Floats]:
    """Their weights, means and variances, each with a new first axis."""
    minus, plus = np.broadcast_arrays(minus, plus)
    balance = np.where(plus + minus > 0, abs(plus - minus) / (plus + minus), 0.0)
    return _gaussians(interpolated(_table(), _BALANCES, balance), minus, plus)
