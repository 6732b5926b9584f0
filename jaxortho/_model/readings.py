"""How readings enter a likelihood beyond their own Gaussian bars: shared errors, fitted bars, and pieces.

With the shared errors' standard normals u, a reading is

    (true value + scatter) (1 + sum of u gain) + sum of u offset + its own error.

Given u the rows are independent, so undoing that leaves rows which any surface takes. Arrays end in the axis of rows,
and are standardised. The code runs in NumPy or JAX alike.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxortho._data.detail import Detail
from jaxortho._data.frame import FLAT_VARIANCE, LOG_WIDTH_OF_FLAT, Frame
from jaxortho._data.rows import Rows
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.shapes import Values
from jaxortho._readings.pieces import Pieces
from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerRow
from jaxortho._runtime.arrays import namespace
from jaxortho._thresholds import CLEAR_OF_AN_EDGE

FEW_GROUPS = 16  # of a shared error. More are looked up, which does not fuse
_LEAST_GAIN = 0.01  # keeps a reading's sign, far out in the prior of a large relative error


class Slots(NamedTuple):
    """Which of a column's pieces any row has."""

    column: int
    gaussians: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Readings:
    """The static half of `Detail`. The default is that of plain rows."""

    shared: tuple[tuple[str, tuple[int, ...]], ...] = ()  # names and shapes
    estimated: tuple[int, ...] = ()  # the columns whose bars have a fitted size
    pieces: tuple[Slots, ...] = ()
    cuts: tuple[Slots, ...] = ()
    through_y: bool = False  # the population is that of x with its shared errors, which then act only on the surface
    rough: bool = False  # the rows' Gaussian summaries do not stand for them
    blanks: bool = False
    linked: bool = False  # there is a covariance between rows
    grouped: bool = False  # each group of rows has parameters of its own

    @property
    def plain(self) -> bool:
        return self == Readings()

    @property
    def shortcuts(self) -> Shortcut:
        if self.linked:
            return Shortcut.POLYNOMIALS
        return Shortcut.ALL if self.plain else Shortcut.STAND_INS | Shortcut.CALIBRATION

    @property
    def terms(self) -> int:
        """How many plain likelihoods a row takes."""
        own, kept = (math.prod(len(each.gaussians + each.steps) for each in part) for part in (self.pieces, self.cuts))
        return own + kept * bool(self.cuts)

    @property
    def plain_arithmetic(self) -> bool:
        return not self.linked and all(math.prod(shape) <= FEW_GROUPS for _, shape in self.shared)

    def shared_values(self, values: Values) -> Array:
        """All the standard normals."""
        own = [values[name].ravel() for name, _ in self.shared]
        return namespace(*own).concatenate([np.zeros(0), *own])

    def bar_factors(self, values: Values, detail: Detail) -> dict[int, Array]:
        """By column: the fitted variances over those in the rows."""
        bars = [bar for name in ("x_err", "y_err") if name in values for bar in values[name].ravel()]
        return {column: bar * bar / detail.estimated[column][2] for column, bar in zip(self.estimated, bars)}


class Move(NamedTuple):
    """reading = offset + true value / shrink, for one column."""

    offset: Numbers
    shrink: Numbers = None  # None stands for 1

    def undone(self, reading: OverRows) -> OverRows:
        return reading - self.offset if self.shrink is None else (reading - self.offset) * self.shrink


def shared_moves(values: Values, detail: Detail, frame: Frame) -> dict[int, Move]:
    """By column."""
    sums: dict[tuple[int, bool], Numbers] = {}
    for (name, column, relative), amount in detail.shared.items():
        normal = _of_each_row(values[name], detail.groups[name]) if name in detail.groups else values[name]
        sums[column, relative] = sums.get((column, relative), 0.0) + normal * amount
    moves = {}
    for column in sorted({column for column, _ in sums}):
        moves[column] = Move(offset := sums.get((column, False), 0.0))
        if (column, True) in sums:
            xp = namespace(sums[column, True])
            gain = xp.maximum(1 + sums[column, True], _LEAST_GAIN)
            if column in detail.zeros:
                moves[column] = Move(offset + (1 - gain) * detail.zeros[column], 1 / gain)
            else:
                moves[column] = Move(xp.log10(gain) / frame.spread[column])
    return moves


def _of_each_row(normals: Array, group: PerRow) -> PerRow:
    if len(normals) > FEW_GROUPS:
        return normals[group.astype(int)]
    xp = namespace(normals, group)
    return sum((xp.where(group == index, own, 0.0) for index, own in enumerate(normals)), xp.zeros(1))


def with_column(array: OverRows, column: int, own: PerRow) -> OverRows:
    return namespace(array, own).where(np.arange(len(array))[:, None] == column, own, array)


def with_variance_times(rows: Rows, column: int, factor: Numbers) -> Rows:
    cross = {pair: entry * factor**0.5 if column in pair else entry for pair, entry in rows.cross.items()}
    return rows._replace(var=with_column(rows.var, column, rows.var[column] * factor), cross=cross)


def with_fitted_bars(rows: Rows, column: int, factor: PerRow) -> tuple[Rows, PerRow]:
    """Also the log-likelihood of the bars as given, each of which is a chi-square."""
    xp, (used, given, _), pieces = namespace(factor), rows.detail.estimated[column], dict(rows.detail.pieces)
    factor = xp.where(rows.detail.rough.get(column, 0) == 1, 1.0, factor)  # a blank has no bar to fit
    if own := pieces.get(column):
        stretch = xp.where(~own.is_step & (own.var < FLAT_VARIANCE), xp.sqrt(factor), 1.0)
        value = rows.z[column] + (own.value - rows.z[column]) * stretch
        pieces[column] = own._replace(value=value, var=own.var * stretch * stretch)
    rows = with_variance_times(rows, column, factor)._replace(detail=rows.detail._replace(pieces=pieces))
    return rows, -0.5 * (used * xp.log(factor) + given * (1 / factor - 1))


def without_move(rows: Rows, column: int, move: Move, has_density: bool, readings: Readings) -> tuple[Rows, Numbers]:
    """Also the Jacobian's logarithm, if the likelihood `has_density` in this column and the pieces do not take it."""
    log_shrink = 0.0 if move.shrink is None or not has_density else namespace(move.shrink).log(move.shrink)

    def moved(found: dict[int, Pieces]) -> dict[int, Pieces]:
        if (own := found.get(column)) is None:
            return found
        own = own._replace(value=move.undone(own.value))
        if move.shrink is not None:
            own = own._replace(var=own.var * move.shrink**2, log_weight=own.log_weight + log_shrink * ~own.is_step)
        return found | {column: own}

    detail = rows.detail._replace(pieces=moved(rows.detail.pieces), cuts=moved(rows.detail.cuts))
    rows = rows._replace(z=with_column(rows.z, column, move.undone(rows.z[column])), detail=detail)
    if move.shrink is None:
        return rows, 0.0
    measured = rows.limit == 0 if rows.limit is not None and column == len(rows.z) - 1 else 1.0
    in_pieces = any(own.column == column for own in readings.pieces)
    return with_variance_times(rows, column, move.shrink**2), 0.0 if in_pieces else log_shrink * measured


def telling_nothing(rows: Rows, columns: list[int]) -> tuple[Rows, float]:
    """Of those columns. Also the logarithm of the factor that takes their flat densities to 1."""
    xp = namespace(rows.z, rows.var)
    flat = np.isin(np.arange(len(rows.z)), columns)[:, None]
    cross = {pair: entry for pair, entry in rows.cross.items() if not set(pair) & set(columns)}
    z, var = xp.where(flat, 0.0, rows.z), xp.where(flat, FLAT_VARIANCE, rows.var)
    limit = None if flat[-1, 0] else rows.limit
    return rows._replace(z=z, var=var, cross=cross, limit=limit), len(columns) * LOG_WIDTH_OF_FLAT


def clear_of_edges(detail: Detail, nearest: OverRows, noise: OverRows) -> PerRow:
    """1 for the rows that would have been seen as they are, whatever their noise. Nearer a cut, it went one way."""
    xp = namespace(nearest)
    clear = xp.ones(nearest.shape[-1])
    for (column, side), edge in detail.edges.items():
        clear = clear * (side * (nearest[column] - edge) > CLEAR_OF_AN_EDGE * xp.sqrt(noise[column]))
    return clear
