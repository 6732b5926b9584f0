"""How a column's error bars grow with its readings, as where they are a share of each.

The logarithm of the variance is a broken line in asinh(reading / unit), which is the reading itself near 0 and its
logarithm far from it. It is level unless the rows clearly show otherwise. Arrays are (data sets, rows).
"""

from typing import NamedTuple

import numpy as np

from jaxortho._runtime.array_types import UNUSED, Floats, PerSet, SetMask, SetRows, SetVectors
from jaxortho._runtime.arrays import matvec, weighted_quantile
from jaxortho._thresholds import TREND_OF_BARS, TREND_OF_BARS_CHI2

_SHARES = np.linspace(0.005, 0.995, 4)[:, None, None]  # of the rows, below each knot


class BarTrend(NamedTuple):
    unit: PerSet
    least: PerSet  # a lower reading has the bar of this one
    knots: SetVectors
    level: PerSet  # at the first knot
    slopes: SetVectors  # between the knots; beyond them, those at the ends go on
    is_whole_story: SetMask = UNUSED  # the bars are level, or were computed from the readings

    @property
    def found(self) -> SetMask:
        return np.asarray(self.slopes.any(1))

    def _place(self, reading: SetRows) -> SetRows:
        return np.arcsinh(np.maximum(reading, self.least[:, None]) / self.unit[:, None])

    def runs(self, reading: SetRows) -> SetRows:
        """(data sets, rows, slopes): how far each reading has come along each stretch."""
        low, high = np.zeros_like(self.slopes), np.diff(self.knots)
        low[:, 0], high[:, -1] = -np.inf, np.inf
        return np.clip(self._place(reading)[..., None] - self.knots[:, None, :-1], low[:, None], high[:, None])

    def log_variance(self, reading: SetRows) -> SetRows:
        return self.level[:, None] + matvec(self.runs(reading), self.slopes)

    def steepness(self, reading: SetRows) -> SetRows:
        """The derivative of `log_variance`."""
        stretch = (self._place(reading)[..., None] > self.knots[:, None, 1:-1]).sum(-1)
        slope = np.take_along_axis(self.slopes, np.asarray(stretch), 1) * (reading > self.least[:, None])
        return slope / np.hypot(reading, self.unit[:, None])


def bar_trend(reading: SetRows, log_variance: SetRows, weight: SetRows, positive: bool) -> BarTrend:
    """Rows without a bar must have no weight. The true values of a `positive` column are known to be so."""
    count, rows = weight.sum(1) + 1e-300, (weight > 0).sum(1)
    unit = np.exp(0.5 * weighted_quantile(log_variance, weight, 0.02))
    # A large bar throws a faint reading further from 0, which is no trend.
    least = np.where(positive, unit, -np.inf)
    level = BarTrend(
        unit, least, np.zeros((len(unit), 4)), np.vecdot(log_variance, weight) / count, np.zeros((len(unit), 3))
    )
    level = level._replace(knots=weighted_quantile(level._place(reading), weight, _SHARES).T)
    runs, left = level.runs(reading), log_variance - level.level[:, None]
    middle = (weight[:, None] @ runs) / count[:, None, None]
    weighed = ((runs - middle) * weight[..., None]).mT
    gram, across = np.nan_to_num(weighed @ (runs - middle)), np.nan_to_num(matvec(weighed, left))
    slopes: Floats = matvec(np.linalg.pinv(gram, 1e-10, hermitian=True), across)
    share = np.vecdot(slopes, across) / (np.vecdot(left * left, weight) + 1e-12 * count)
    clear = (share > TREND_OF_BARS) & ((rows - 4) * share > TREND_OF_BARS_CHI2 * (1 - share))
    slopes = np.where(clear[:, None], slopes, 0.0)
    found = level._replace(level=level.level - np.nan_to_num(matvec(middle, slopes)[:, 0]), slopes=slopes)
    # Bars that follow the true values would stray from this trend as far as the readings' errors move along it.
    by_errors = np.vecdot(np.square(found.steepness(reading)) * np.exp(log_variance), weight)
    strays = np.vecdot(np.square(log_variance - found.log_variance(reading)), weight)
    return found._replace(is_whole_story=~clear | (strays < by_errors / 4))
