"""Each column's error variance as a smooth function of its value: straight in the logarithm between a few knots.

Bars that were computed from the readings give back the function that made them, and noisy ones their local mean.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._data.rows import Rows, full
from jaxortho._runtime.array_types import Floats, OverRows, SetMask
from jaxortho._runtime.arrays import namespace, weighted_quantile
from jaxortho._thresholds import BAR_KNOTS, ROWS_A_KNOT, STEEPEST_WEIGHTS


class SmoothBars(NamedTuple):
    knots: Floats  # (columns, knots)
    log_variance: Floats
    power: Floats  # up to 1: weights from these bars are raised to it, so as to be smooth on the scale of x's noise

    def at(self, values: Floats) -> Floats:
        """The variances at standardised `values` (columns, N), for one data set."""
        xp = namespace(values)
        rises = xp.diff(self.log_variance)[..., None] * _ramps(self.knots, values)
        return xp.exp(self.log_variance[:, :1] + rises.sum(1))


def _ramps(knots: Floats, values: OverRows) -> OverRows:
    """(..., knots - 1, N): each rises from 0 at one knot to 1 at the next."""
    xp = namespace(knots, values)
    ramps = values[..., None, :] - knots[..., :-1, None]
    ramps *= (1 / (xp.diff(knots) + 1e-9))[..., None]
    return xp.clip(ramps, 0.0, 1.0)


def smooth_bars(rows: Rows, noisy: tuple[int, ...], level: SetMask) -> SmoothBars:
    """From standardised rows of several data sets. Those that are to be `level` get their mean variance throughout."""
    rows = full(rows)
    weight = np.repeat(rows.weight[:, None], rows.z.shape[1], 1)
    if rows.limit is not None:
        weight[:, -1] *= (rows.limit == 0) + 1e-9  # a limit is no reading
    count = weight.sum(-1, keepdims=True)
    # Even steps in the normal score, since the few rows in a long tail weigh most in a slope.
    reach = -scipy.special.ndtri(np.minimum(0.5 * ROWS_A_KNOT / count, 0.25))
    shares = scipy.special.ndtr(np.multiply.outer(np.linspace(-1, 1, BAR_KNOTS), reach))
    knots = weighted_quantile(rows.z, weight, shares).transpose(1, 2, 0)
    ramps = _ramps(knots, rows.z)
    terms = np.stack([weight, weight * rows.z, weight * rows.var], -2)
    # A knot's share of a row is the ramp before it less the ramp after it.
    totals = -np.diff(ramps @ terms.mT, axis=-2, prepend=terms.sum(-1)[..., None, :], append=0.0)
    width = np.where(level[:, None, None], 1e9, ROWS_A_KNOT * BAR_KNOTS / count + 0.2)[..., None]
    apart = np.subtract.outer(np.arange(BAR_KNOTS), np.arange(BAR_KNOTS))
    weight, value, variance = np.moveaxis(np.exp(-abs(apart) / width) @ totals, -1, 0)
    variance = variance / weight
    knots, logs = value / weight, np.log(variance + 1e-6 * variance.mean(-1, keepdims=True) + 1e-300)
    sd = np.sqrt(np.maximum(variance[..., 1:], variance[..., :-1]))
    steepness = (sd * abs(np.diff(logs)) / np.maximum(np.diff(knots), sd / 4 + 1e-300))[:, list(noisy)]
    return SmoothBars(knots, logs, STEEPEST_WEIGHTS / steepness.max((1, 2), initial=STEEPEST_WEIGHTS))
