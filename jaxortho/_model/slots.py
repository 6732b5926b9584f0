"""Which pieces a likelihood sums over, for the rows at hand."""

import math
from dataclasses import replace

import numpy as np

from jaxortho._data.rows import Rows
from jaxortho._model.likelihood import Surface
from jaxortho._model.readings import Slots
from jaxortho._readings.pieces import ABSENT, Pieces
from jaxortho._runtime.array_types import Mask
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import MAX_LIMITED_COLUMNS, MAX_NOISY_ON_A_GRID, MAX_NOISY_WITH_X_LIMITS, MOST_PIECES


def in_use(pieces: Pieces) -> Mask:
    """(data sets, slots)"""
    return np.asarray((pieces.log_weight > ABSENT / 2).any(-1))


def _slots(column: int, pieces: Pieces) -> Slots:
    used = in_use(pieces).any(0)
    return Slots(
        column, *(tuple(np.flatnonzero(used & kind[:, 0]).tolist()) for kind in (~pieces.is_step, pieces.is_step))
    )


def with_slots_for(surface: Surface, rows: Rows) -> Surface:
    """`rows` may be the greatest of each entry. Where all pieces would cost too much, a column keeps its summary."""
    detail = rows.detail
    if detail is None or surface.readings.linked:
        return surface
    uncertain = [*surface.noisy, *range(surface.p, surface.p + surface.q)]
    pieces = [_slots(column, detail.pieces[column]) for column in uncertain if column in detail.pieces]
    cuts = tuple(_slots(column, detail.cuts[column]) for column in uncertain if column in detail.cuts)
    needed = {own.column for own in pieces if own.steps and np.any(detail.rough.get(own.column, 0))}
    needed |= {surface.p} if rows.limit is not None and (needed or cuts) else set()
    most_noisy = MAX_NOISY_ON_A_GRID if surface.curved else MAX_NOISY_WITH_X_LIMITS

    def too_costly() -> bool:
        stepped = [own.column for own in pieces if own.steps]
        wide = len(surface.noisy) > (
            most_noisy if min(stepped, default=surface.p) < surface.p else MAX_NOISY_WITH_X_LIMITS
        )
        terms = math.prod(len(own.gaussians + own.steps) for own in pieces)
        return wide or terms > MOST_PIECES or len(stepped) > MAX_LIMITED_COLUMNS

    for own in [own for own in pieces if own.column not in needed]:
        if too_costly():
            pieces.remove(own)
    what = "x_limit, and faint readings of x in logarithms,"
    in_x = min(needed, default=surface.p) < surface.p
    require(not in_x or len(surface.noisy) <= most_noisy, f"{what} are limited to {most_noisy} noisy predictors here.")
    require(
        len(needed) <= MAX_LIMITED_COLUMNS, f"At most {MAX_LIMITED_COLUMNS} columns may have limits or faint readings."
    )
    return replace(surface, readings=replace(surface.readings, pieces=tuple(pieces), cuts=cuts))
