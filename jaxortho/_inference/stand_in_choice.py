"""Which stand-ins for all rows are worth trying, from the cheapest on, and how exact each must be."""

from typing import NamedTuple

import numpy as np

from jaxortho._inference.passes import POINTS_A_PASS
from jaxortho._inference.polynomial import Form, term_count
from jaxortho._inference.problem import Problem
from jaxortho._model.shortcuts import Shortcut
from jaxortho._runtime.array_types import PerSet
from jaxortho._thresholds import OUT_OF_REACH_SECONDS, QUADRATURE_TOLERANCE, SAMPLE_ROWS, STAND_IN_TOLERANCE

SIZES = (64, 256, 1024, 8192, 65536, 524288)  # of subsamples
MOST_ROWS_AT_ONCE = 2**24
_COSTLY = 256  # numbers in one evaluation, from which it takes longer than the sampler's own step
_MOST_POINTS = 2048
# Below the first a polynomial is seldom precise, and below the second only a quartic is.
_FEW_ROWS, _SOME_ROWS = 512, 4096
_FEW_LINKED_ROWS = 256  # each point costs them a factorisation, so a slimmer chance is worth trying


class Effort(NamedTuple):
    """What sampling on all rows would take."""

    passes: int  # over the rows. With 0, no stand-in is tried
    draws: int

    @property
    def may_reweigh(self) -> bool:
        return self.passes > self.draws


class Round(NamedTuple):
    """Stand-ins that share their passes over all rows."""

    sizes: list[int]  # 0 is a polynomial alone
    form: Form = Form.QUADRATIC  # of that polynomial
    points: int = 0  # that polynomials are fitted to; with none, a quadratic matches derivatives


def rows_in_a_pass(problem: Problem) -> int:
    """Padding included, so that a data set takes the same path alone as in a batch."""
    return max(problem.source.block_rows or 0, int(problem.row_count.max()))


def _forms(rows: int, effort: Effort) -> list[tuple[Form, int, int]]:
    """From the richest on, each with the points for a term that it needs at least, and that it gets if it can."""
    if not effort.may_reweigh:
        return [(Form.QUARTIC, 6, 6)] * (rows <= _SOME_ROWS) + [(Form.CUBIC, 2, 6)]
    if rows <= _FEW_ROWS:  # more points would cost as much as weighing the draws
        return [(Form.QUARTIC, 16, 4), (Form.CUBIC, 5, 4), (Form.FUNNEL, 3, 3)]
    if rows <= _SOME_ROWS:
        return [(Form.QUARTIC, 6, 6), (Form.CUBIC, 5, 5), (Form.FUNNEL, 3, 3)]
    return [(Form.CUBIC, 2, 6), (Form.FUNNEL, 3, 3)]


def rounds(problem: Problem, sampled: int, effort: Effort) -> list[Round]:
    """A fitted polynomial needs hundreds of passes, but then few rows will do, or none."""
    rows = rows_in_a_pass(problem)
    independent = Shortcut.SUBSAMPLES in problem.posterior.likelihood.shortcuts
    sizes = [size for size in SIZES if 4 * size <= rows and independent]
    costly = effort.may_reweigh and rows * problem.posterior.likelihood.width >= _COSTLY
    if not effort.passes or not (sizes or costly):
        return []

    def points(form: Form, per_term: int) -> int:
        wanted = -(-per_term * term_count(sampled, form) // POINTS_A_PASS) * POINTS_A_PASS
        return wanted if wanted * max(rows, 1024) < 256 * effort.passes and wanted <= _MOST_POINTS else 0

    for form, least, wanted in _forms(rows, effort):
        if points(form, least):
            fewest = _SOME_ROWS if form is not Form.QUARTIC else _FEW_ROWS if independent else _FEW_LINKED_ROWS
            may_be_precise = form is not Form.FUNNEL and rows > fewest
            alone = effort.may_reweigh or bool(may_be_precise and points(form, wanted))
            whole = Round([0] * alone + sizes, form, points(form, wanted) or points(form, least))
            quick = Round([0], form, points(form, 2))
            return [quick, whole] if may_be_precise and not (alone and quick.points == whole.points) else [whole]
    enough = [size for size in sizes if size >= (2 * sampled if may_be_rough(size, rows, effort) else SIZES[1])]
    return [Round(enough)] if enough else []


def tolerance(problem: Problem) -> PerSet:
    """Where the density rests on a quadrature, a stand-in may use what that has left of its own tolerance."""
    if problem.quadrature_error is None:
        return np.full(problem.member_count, STAND_IN_TOLERANCE)
    return np.sqrt(STAND_IN_TOLERANCE**2 + np.fmax(QUADRATURE_TOLERANCE**2 - problem.quadrature_error**2, 0.0))


def caution(size: int, rows: int, plan: Round) -> float:
    """A polynomial's error at the draws is often this much above the expected. On many rows, failing is costly."""
    return 1.4 if not size and len(plan.sizes) > 1 and rows > _SOME_ROWS else 1.0


def out_of_reach(rows: int, seconds: float, effort: Effort) -> bool:
    """Whether chains on all rows, at so many `seconds` a pass, would run out of steps long before they agree."""
    return (
        effort.may_reweigh
        and effort.passes * seconds > OUT_OF_REACH_SECONDS * max(rows / SAMPLE_ROWS, 1) * effort.draws
    )


def may_be_rough(size: int, rows: int, effort: Effort) -> bool:
    """Whether weighing the draws of a stand-in of this `size` costs less than sampling the next."""
    following = next((own for own in SIZES if size < own <= rows // 4), rows)
    following = max(following, 2 * SIZES[1])  # where a polynomial is not precise, the smallest subsamples seldom are
    return effort.may_reweigh and 2 * effort.passes * following >= effort.draws * rows and rows <= MOST_ROWS_AT_ONCE
