"""A column's readings as likelihoods of their true values t. Each is a sum of Gaussians and probit steps:

    sum of  w N(t; value, var)   +   sum of  w Phi(side (t - value) / sqrt(var))

So a row's likelihood is a sum of those of rows with plain error bars and limits. Arrays are (data sets, rows).
"""

from typing import NamedTuple

import numpy as np

from jaxortho._readings import asymmetric, logarithms
from jaxortho._readings.axes import LN_10, Axis
from jaxortho._readings.logarithms import Bumps
from jaxortho._runtime.array_types import Floats, Mask, Numbers, OverRows
from jaxortho._thresholds import FAINT_READING

ABSENT = -1e30  # the log weight of a piece that a row does not have
FLAT = -1.0  # the variance that marks a piece as the same for every true value


class Pieces(NamedTuple):
    """(slots, rows), with the steps last. Outside kernels, data sets lead."""

    log_weight: OverRows
    value: OverRows
    var: OverRows
    side: OverRows  # (steps, rows), the same for each step

    @property
    def is_step(self) -> np.ndarray:
        """(slots, 1)"""
        return np.arange(self.value.shape[-2])[:, None] >= self.value.shape[-2] - self.side.shape[-2]


class Column(NamedTuple):
    """In the units given. For a limit, `reading` is the limit."""

    reading: Floats
    minus: Floats
    plus: Floats | None = None  # None where the bars are symmetric
    axis: Axis = Axis()

    @property
    def moments(self) -> tuple[Floats, Floats]:
        """The true value's mean and variance."""
        offset, variance = (0.0, self.minus**2) if self.plus is None else asymmetric.moments(self.minus, self.plus)
        return self.reading + offset, variance

    def summary(self) -> tuple[Floats, Floats]:
        """One Gaussian in the model's units, for starts, least squares and checks."""
        if not self.axis.logged:
            return self.moments[0] - self.axis.origin, self.moments[1]
        value, variance = logarithms.summary(*self.moments)
        return value / LN_10 - self.axis.origin, variance / LN_10**2

    def _gaussians(self, width: Numbers = 0.0) -> Bumps:
        """Of the true value in the units given, with a further error of this `width`."""
        if self.plus is None:
            return Bumps(*np.broadcast_arrays(0.0, self.reading[None], self.minus**2 + width * width))
        weights, offsets, variances = asymmetric.three_gaussians(self.minus, self.plus)
        return Bumps(*np.broadcast_arrays(np.log(weights), self.reading + offsets, variances + width * width))

    def _from_logarithms(self, found: Bumps, of_each: Bumps, side: Floats) -> Pieces:
        """`found` is in natural logarithms, with a second axis over the Gaussians `of_each`."""
        is_height = (found.var == FLAT) | (np.arange(len(found.var)) == len(found.var) - 1).reshape(-1, 1, 1, 1)
        log_weight = found.log_weight + of_each.log_weight - np.log(LN_10) * ~is_height
        converted = (
            log_weight,
            found.mean / LN_10 - self.axis.origin,
            np.where(found.var == FLAT, FLAT, found.var / LN_10**2),
        )
        return _pieces(
            Bumps(*(np.concatenate(list(own[:-1])) for own in converted)), Bumps(*(own[-1] for own in converted)), side
        )

    def _as_one(self) -> Bumps:
        value, variance = self.summary()
        return Bumps(0 * value[None], value[None], (variance + 0 * value)[None])

    def _in_linear_units(self, as_one: bool, width: Numbers = 0.0) -> Bumps:
        if not as_one:
            found = self._gaussians(width)
            return found._replace(mean=found.mean - self.axis.origin)
        mean, variance = self.moments
        return Column(mean, np.sqrt(variance + width * width), None, self.axis)._as_one()

    def as_limit(self, side: Floats, as_one: bool, width: Numbers = 0.0) -> Pieces:
        """The chance of a reading on that `side` of this one, once it has a further error of this `width`."""
        if as_one or not self.axis.logged:
            return _pieces(None, self._in_linear_units(as_one, width), side)
        own = self._gaussians(width)
        found = logarithms.of_a_limit(own.mean, np.sqrt(own.var), side + 0 * own.mean)
        found.var[0] = FLAT
        return self._from_logarithms(found, own, side)

    def _as_reading(self, as_one: bool, steepness: Numbers) -> Pieces:
        below = np.full(self.reading.shape, -1.0)
        if as_one or not self.axis.logged:
            return _pieces(self._in_linear_units(as_one), None, below)
        # A bar that is a share of the reading has the steepness 2 / reading.
        relative = (steepness * self.reading > 1.5) & (self.reading > FAINT_READING * self.minus) & (self.plus is None)
        lean = self.lean(steepness - np.where(relative, 2 / self.reading, 0.0))
        own = self._replace(reading=self.reading + lean)._gaussians()
        found = logarithms.of_a_reading(own.mean, np.sqrt(own.var))
        if relative.any():
            found = Bumps(
                *(np.where(relative, *pair) for pair in zip(logarithms.with_relative_error(found, own.mean), found))
            )
        return self._from_logarithms(found, own, below)

    def lean(self, steepness: Numbers) -> Floats:
        """An error belongs to the true value. So where bars grow with the readings, with this derivative of their
        variance's logarithm, a larger true value is likelier than the reading's own bar says. This is by how much.
        """
        variance = self.moments[1]
        return np.clip(variance * steepness, -np.sqrt(variance), np.sqrt(variance))

    def pieces(self, limit: Floats | None, blank: Mask | None, as_one: bool, steepness: Numbers = 0.0) -> Pieces:
        """`as_one` keeps to the summary, so that correlations keep their meaning. `steepness` is as for `lean`."""
        own, summary = self._as_reading(as_one, steepness), self._as_one()
        if limit is not None:
            # A limit leans half as far, since it takes the bar at the threshold and not that of a reading.
            leaning = self._replace(reading=self.reading + self.lean(steepness) / 2)
            own = _replaced(own, limit != 0, leaning.as_limit(limit + 0 * self.reading, as_one))
        if blank is not None:
            own = _replaced(own, blank, _pieces(summary._replace(var=FLAT + 0 * summary.var), None, self.reading))
        return with_safe_absences(own, *self.summary())


def with_safe_absences(pieces: Pieces, value: Floats, variance: Floats) -> Pieces:
    """A piece that a row does not have takes these numbers, so that it is safe to evaluate."""
    absent = pieces.log_weight <= ABSENT
    return pieces._replace(
        value=np.where(absent, value[:, None], pieces.value), var=np.where(absent, variance[:, None], pieces.var)
    )


def _pieces(gaussians: Bumps | None, steps: Bumps | None, side: Floats) -> Pieces:
    parts = zip(*(own for own in (gaussians, steps) if own is not None))
    log_weight, value, var = (np.moveaxis(np.concatenate(own), 0, 1) for own in parts)
    return Pieces(np.fmax(log_weight, ABSENT), value, var, np.repeat(side[:, None], len(steps.mean) if steps else 0, 1))


def _replaced(pieces: Pieces, where: Mask, other: Pieces) -> Pieces:
    """In those rows. The result has slots enough for both."""
    steps = max(own.side.shape[1] for own in (pieces, other))
    gaussians = max(own.value.shape[1] - own.side.shape[1] for own in (pieces, other))

    def spread_out(own: Pieces) -> list[Floats]:
        found = np.full((3, len(where), gaussians + steps, where.shape[1]), ABSENT)
        slots = np.where(own.is_step[:, 0], gaussians - (~own.is_step).sum(), 0) + np.arange(len(own.is_step))
        found[:, :, slots] = own[:3]
        side = own.side[:, :1] if own.side.size else -np.ones((len(where), 1, where.shape[1]))
        return [*found, np.repeat(side, steps, 1)]

    return Pieces(*(np.where(where[:, None], *pair) for pair in zip(spread_out(other), spread_out(pieces))))
