"""What a reading r with the Gaussian bar s says of u = log(true value / s). It depends on rho = r / s alone.

    likelihood(u) = phi(exp(u) - rho) / s

That is a lopsided peak with a plateau of height phi(rho) / s to its left, since a faint reading allows any true value
near 0. It is taken as up to three Gaussians and a probit step of that height, fitted to it both as it is and blurred,
so that they also have its moments. A limit is a lopsided step at log(r + s e), for a standard normal e, and is
fitted likewise.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._readings.tables import fitted_table, interpolated
from jaxortho._runtime.array_types import Floats
from jaxortho._thresholds import BRIGHT_READING, NO_PLATEAU

# The tables' places are those of u's peak, asinh(rho / 2).
_FAINT = np.linspace(-2.0, math.asinh(NO_PLATEAU / 2), 40)
_CLEAR = np.linspace(math.asinh(NO_PLATEAU / 2), math.asinh(BRIGHT_READING / 2), 16)
_PEAKS = np.linspace(_FAINT[0], _CLEAR[-1], 48)
_GRID = np.linspace(-14, 8, 111)  # about the peak, in its widths
_BLURS = {0.01: 0.3, 0.7: 1.0, 2.0: 3.0}  # in those widths, each with its weight in the fit


class Bumps(NamedTuple):
    """Weights, means and variances along a first axis."""

    log_weight: Floats
    mean: Floats
    var: Floats


def _log_density(score: Floats) -> Floats:
    return -0.5 * (score * score + math.log(2 * math.pi))


def _width(peak: Floats) -> Floats:
    return 1 / np.sqrt(1 + np.exp(2 * peak))


def _misfit(exact: Floats, height: float, side: int = -1) -> Callable[[Floats], Floats]:
    """Of Gaussians and a step of this `height`, against `exact` on the grid."""
    kernels = np.exp(-0.5 * np.square(np.subtract.outer(_GRID[::2], _GRID) / np.reshape(list(_BLURS), (-1, 1, 1))))
    kernels /= kernels.sum(-1, keepdims=True)
    weighed = kernels * (np.reshape(list(_BLURS.values()), (-1, 1)) / np.sqrt(kernels @ exact + 1e-3))[..., None]
    weighed = weighed.reshape(-1, len(_GRID))

    def misfit(parameters: Floats) -> Floats:
        log_weight, mean, log_sd = parameters[:-2].reshape(3, -1, 1)
        bumps = np.exp(log_weight - log_sd + _log_density((_GRID - mean) * np.exp(-log_sd))).sum(0)
        step = height * scipy.special.ndtr(side * (_GRID - parameters[-2]) * np.exp(-parameters[-1]))
        return 0.03 * weighed @ (bumps + step - exact)

    return misfit


def _away(peak: float) -> Floats:
    """exp(u) - rho on the grid."""
    return np.exp(peak + _width(np.array(peak)) * _GRID) - 2 * math.sinh(peak)


def _misfit_to_reading(peak: float) -> Callable[[Floats], Floats]:
    top = _log_density(np.array(math.exp(-peak)))
    return _misfit(np.exp(_log_density(_away(peak)) - top), math.exp(_log_density(np.array(2 * math.sinh(peak))) - top))


def _misfit_to_limit(side: int, peak: float) -> Callable[[Floats], Floats]:
    below = np.exp(scipy.special.log_ndtr(-_away(peak)) - scipy.special.log_ndtr(2 * math.sinh(peak)))
    return _misfit(below if side < 0 else 1 - below, 1.0, side)


@cache
def _clear_table() -> Floats:
    """Rows: two log weights, two means and two log sds. The step is too low to count."""
    return fitted_table(_misfit_to_reading, _CLEAR, np.array([0.6, -0.3, 0.1, -1.2, -0.15, 0.2, -20.0, 0.0]))[:-2]


@cache
def _faint_table() -> Floats:
    """Likewise for three Gaussians, then the step's mean and log sd."""
    return fitted_table(
        _misfit_to_reading, _FAINT, np.array([-0.7, 0.3, 0.0, 0.3, -0.8, -2.2, -0.7, -0.4, -0.1, -3.0, 0.1])
    )


def of_a_reading(reading: Floats, bar: Floats) -> Bumps:
    """Of the true value's natural logarithm: three Gaussians, then the step."""
    bright = ~(reading < BRIGHT_READING * bar)
    rho = np.where(bright, BRIGHT_READING, reading / bar)
    peak, log_bar, faint = np.arcsinh(rho / 2), np.log(bar), rho < NO_PLATEAU
    found, width = np.zeros((3, 4, *rho.shape)), _width(peak)
    found[0, 2:], found[:, :2] = -np.inf, interpolated(_clear_table(), _CLEAR, peak).reshape(3, 2, *rho.shape)
    if faint.any():
        own = interpolated(_faint_table(), _FAINT, peak[faint])
        found[:, :3, faint], found[1:, 3, faint] = own[:-2].reshape(3, 3, -1), own[-2:]
    log_weight = found[0] + np.log(width) + _log_density(np.exp(-peak)) - log_bar
    log_weight[3] = np.where(faint, _log_density(rho) - log_bar, -np.inf)
    mean, var = log_bar + peak + width * found[1], np.square(width) * np.exp(2 * found[2])
    # One Gaussian does for a bright reading, by its expansion in s / r.
    share, log_reading = np.square(bar / reading), np.log(reading)
    alone = np.array([0.0, -np.inf, -np.inf, -np.inf]).reshape(-1, *[1] * reading.ndim) + share - log_reading
    of_bright = alone, log_reading - 1.5 * share, share
    return Bumps(*(np.where(bright, *pair) for pair in zip(of_bright, (log_weight, mean, var))))


def with_relative_error(found: Bumps, reading: Floats) -> Bumps:
    """The same for an error that is a share e of the true value, and not a fixed amount.

    Then u = log r - log(1 + e), where a fixed bar has u = log r + log(1 + e) with the weight 1 / (1 + e).
    """
    away = found.mean - np.log(reading)
    log_weight = found.log_weight + away + found.var / 2
    log_weight[-1] = -np.inf
    return Bumps(log_weight, np.log(reading) - away - found.var, found.var)


@cache
def _limit_table(side: int) -> Floats:
    """As `_faint_table`, with two Gaussians."""
    start = (
        [-0.7, 0.0, 0.0, -1.2, -0.6, -0.3, -2.2, 0.1] if side < 0 else [-1.0, -2.0, -1.2, -3.2, -0.3, 0.2, -0.2, -0.4]
    )
    return fitted_table(partial(_misfit_to_limit, side), _PEAKS, np.array(start))


def of_a_limit(limit: Floats, bar: Floats, side: Floats) -> Bumps:
    """As `of_a_reading`. The first weight is that of a flat piece: even a true value of 0 may read above the limit."""
    bright, share, none = ~(limit < BRIGHT_READING * bar), np.square(bar / limit), np.full(limit.shape, -np.inf)
    found = np.stack([[none, none, none, 0 * limit], [np.log(limit) - share / 2] * 4, [share] * 4])
    for own_side in (-1, 1):
        if (own := ~bright & (side == own_side)).any():
            rho, peak = limit[own] / bar[own], np.arcsinh(limit[own] / (2 * bar[own]))
            fitted, width = interpolated(_limit_table(own_side), _PEAKS, peak), _width(peak)
            height, floor = scipy.special.log_ndtr(rho), scipy.special.log_ndtr(-rho)
            floor = np.where((rho < NO_PLATEAU) & (own_side > 0), floor, -np.inf)
            found[0][:, own] = floor, *(height + np.log(width) + fitted[:2]), height
            found[1][1:, own] = np.log(bar[own]) + peak + width * fitted[[2, 3, 6]]
            found[2][1:, own] = np.square(width) * np.exp(2 * fitted[[4, 5, 7]])
    return Bumps(*found)


def summary_within(reading: Floats, bar: Floats, centre: float, spread: float) -> tuple[Floats, Floats]:
    """Of faint readings, (rows,): the Gaussian that leaves a Gaussian population of logarithms with the mean that the
    reading leaves it, and with its variance where that is smaller.
    """
    grid = np.linspace(np.minimum(centre - 6 * spread, np.log(bar) - 2), np.log(np.maximum(reading, 0) + 12 * bar), 256)
    squares = np.square((np.exp(grid) - reading) / bar) + np.square((grid - centre) / spread)
    weight = scipy.special.softmax(-0.5 * squares, 0)
    mean = (weight * grid).sum(0)
    precision = np.maximum(1 / ((weight * np.square(grid - mean)).sum(0) + 1e-6) - spread**-2, 0.01 * spread**-2)
    return mean + (mean - centre) / (precision * spread**2), 1 / precision


def summary(reading: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """A logarithm that is unbiased to order (s / r)**2 and exists for any reading, with its variance."""
    root = np.sqrt(reading * reading + 2 * variance)
    typical = np.where(reading > 0, (reading + root) / 2, variance / (root - reading))
    return np.log(typical), variance / (np.square(np.maximum(reading, 0.0)) + 2 * variance)
