"""Bars that were estimated from a few repeats, each drawn towards the others (empirical Bayes).

A row's estimate is v = V chi2(dof) / dof, and the logarithms of the true variances V are normal about the bars' trend,
with the variance `spread`. The row then gets the mean of V given v. Where all rows are repeats of one procedure,
the spread is 0. Arrays are (data sets, rows).
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._readings.bar_trend import BarTrend, bar_trend
from jaxortho._runtime.array_types import PerSet, SetRows
from jaxortho._runtime.arrays import weighted_quantile

_NODES, _WEIGHTS = scipy.special.roots_hermitenorm(5)


class Pool(NamedTuple):
    trend: BarTrend
    spread: PerSet
    factor: PerSet  # that keeps the variances' mean what it was
    typical: PerSet  # that mean

    def expected(self, reading: SetRows) -> SetRows:
        """V's mean, before the row's own bar is seen."""
        return self.factor[:, None] * np.exp(self.trend.log_variance(reading) + self.spread[:, None] / 2)

    def shrunk(self, reading: SetRows, variance: SetRows, dof: SetRows) -> SetRows:
        if not self.spread.any():
            return self.expected(reading)
        centre, precision, half = self.trend.log_variance(reading), 1 / np.maximum(self.spread, 1e-9)[:, None], dof / 2
        ratio = variance * np.exp(-centre)
        peak = np.log(ratio + 1e-3) * half / (half + precision)  # of log V - centre, by Newton's method
        for _ in range(5):
            pull = half * ratio * np.exp(-peak)
            peak = peak + np.clip((pull - half - precision * peak) / (pull + precision), -1.5, 1.5)
        away = _NODES[:, None, None] / np.sqrt(half * ratio * np.exp(-peak) + precision)
        growth = np.exp(away)
        log_density = -half * (away + ratio * np.exp(-peak) / growth) - precision * away * (peak + away / 2)
        weight = scipy.special.softmax(log_density + (np.log(_WEIGHTS) + _NODES**2 / 2)[:, None, None], 0)
        return self.factor[:, None] * np.exp(centre + peak) * (weight * growth).sum(0)


def pool_of(reading: SetRows, variance: SetRows, dof: SetRows, weight: SetRows, all_alike: bool) -> Pool:
    """From a sample of the rows. Those without an estimate must have no weight."""
    half, count = np.maximum(dof, 0.1) / 2, weight.sum(1) + 1e-300
    # Repeats that were rounded to the same value give a bar of 0, which has no logarithm.
    small = 0.1 * weighted_quantile(variance, weight * (variance > 0), 0.25)[:, None]
    logs = np.log(np.where(variance > 0, variance, small + 1e-300)) - scipy.special.digamma(half) + np.log(half)
    trend = bar_trend(reading, logs * (not all_alike), weight, False)
    beyond_chance = np.square(logs - trend.log_variance(reading)) - scipy.special.polygamma(1, half)
    spread = np.fmax(np.vecdot(beyond_chance, weight) / count, 0.0) * (not all_alike)
    pool = Pool(trend, spread, np.ones(len(count)), count)
    shrunk, worth = pool.shrunk(reading, variance, dof), weight * dof / pool.expected(reading)
    factor = np.nan_to_num(np.vecdot(variance, worth) / np.vecdot(shrunk, worth))
    return pool._replace(factor=factor, typical=factor * np.vecdot(shrunk, weight) / count)
