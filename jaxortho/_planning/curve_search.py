"""The least squares of a user's function from a rough start: a cautious search, then bolder ones if that is in doubt.

The searches run on a problem's sample of rows. Each kind of step fails on starts that another masters.
"""

from dataclasses import replace

import numpy as np
import scipy.special

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._inference.newton import Optimum
from jaxortho._inference.no_signal import squares_about_a_constant
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import approach, levenberg_marquardt
from jaxortho._parameters.parameter_map import LOC, SCALE
from jaxortho._planning.mixing import disentangled, is_flat
from jaxortho._runtime.array_types import UNUSED, Floats, Indices, PerSet, SetMask, SetPositions, SetVectors
from jaxortho._runtime.arrays import put, take
from jaxortho._thresholds import (
    NEAR_THE_START,
    RESTARTS,
    ROUGHLY_SUITS,
    SUITS_THE_BARS,
    UNEXPLAINED,
    UNEXPLAINED_WHEN_LOST,
)


def searched(problem: Problem, tolerance: PerSet, quick: bool = False) -> Problem:
    """With its `optimum`, perhaps in other coordinates. `quick` spends a compilation on a faster first search."""
    problem, start = _measured_from_zero(problem)
    first = approach(problem, start) if quick else start
    optimum = levenberg_marquardt(problem, tolerance, first)
    if len(doubtful := np.flatnonzero(_in_doubt(problem, optimum, start))):
        better = _searched_further(problem.take(doubtful), *take((tolerance, optimum, start), doubtful))
        optimum = put(optimum, doubtful, better, problem.member_count)
    return disentangled(replace(problem, optimum=optimum), tolerance)


def _searched_further(problem: Problem, tolerance: PerSet, optimum: Optimum, start: SetPositions) -> Optimum:
    best, box = (
        _Best(problem, tolerance, optimum),
        problem.posterior.parameter_map.box(problem.constants.parameter_table),
    )
    best.try_other_steps(start)
    for factors in np.random.default_rng(0).lognormal(0, 1, (RESTARTS, start.shape[1])):
        lost = _failed(best.optimum) | ~_explains(problem, best.optimum, UNEXPLAINED_WHEN_LOST)
        members = np.flatnonzero(lost & optimum.local.finite & _in_doubt(problem, best.optimum, start))
        best.try_from(members, np.clip(start * factors, *box)[members])
    return best.optimum


def _measured_from_zero(problem: Problem) -> tuple[Problem, SetVectors]:
    """Also the start. A parameter then keeps its digits however far below the start it falls."""
    parameter_table, free = problem.constants.parameter_table.copy(), problem.posterior.parameter_map.free
    start = parameter_table[:, LOC, free] / parameter_table[:, SCALE, free]
    parameter_table[:, LOC, free] = 0.0
    return replace(problem, constants=problem.constants._replace(parameter_table=parameter_table)), start


def _failed(optimum: Optimum) -> SetMask:
    return ~optimum.converged | is_flat(optimum.local.guide)


def _in_doubt(problem: Problem, optimum: Optimum, start: SetPositions) -> SetMask:
    surface, chi2 = problem.posterior.surface, 2 * optimum.local.value
    freedom = problem.constants.count * max(surface.q, 1) - start.shape[1]
    tail = np.minimum(scipy.special.chdtrc(freedom, chi2), scipy.special.chdtr(freedom, chi2))
    tail *= surface.noise.scatter in ("errors", None)
    plausible = (np.abs(optimum.position - start).max(1) < NEAR_THE_START) | (tail > ROUGHLY_SUITS)
    return _failed(optimum) | ~((tail > SUITS_THE_BARS) | plausible & _explains(problem, optimum, UNEXPLAINED))


def _explains(problem: Problem, optimum: Optimum, left: float) -> SetMask:
    return 2 * optimum.local.value < left * squares_about_a_constant(problem.sample)


class _Best:
    """Each data set's best optimum so far."""

    def __init__(self, problem: Problem, tolerance: PerSet, optimum: Optimum) -> None:
        self.problem, self.tolerance, self.optimum = problem, tolerance, optimum

    def try_from(self, members: Indices, start: Floats, bold: bool = False) -> None:
        if not len(members):
            return
        own = self.problem.take(members)
        rival = _score(own, take(self.optimum, members))
        found = levenberg_marquardt(own, self.tolerance[members], start, bold=bold, rival=rival)
        better = np.flatnonzero(_score(own, found) < (1 - 1e-6) * rival - 1e-28 * own.constants.count)
        if len(better):
            self.optimum = put(self.optimum, members[better], take(found, better), self.problem.member_count)

    def try_other_steps(self, start: SetPositions) -> None:
        surface, members = self.problem.posterior.surface, np.arange(len(start))
        self.try_from(members, start, bold=True)
        if surface.noisy and surface.q:
            # Far from the answer, adjusted points can jump along the curve. So come closer first, with x held still.
            own, roughly = self.problem, np.full(len(members), 0.1)
            still = own.on_sample(with_exact_x(own.sample, surface.p))
            closer = _Best(still, roughly, levenberg_marquardt(still, roughly, start))
            closer.try_from(members, start, bold=True)
            self.try_from(members, closer.optimum.position)


def _score(problem: Problem, optimum: Optimum) -> PerSet:
    """A search that failed must be clearly lower to be preferred."""
    handicap = 1 + 4 / problem.constants.count * _failed(optimum)
    return np.where(optimum.local.finite, optimum.local.value * handicap, np.inf)


def with_exact_x(rows: Rows, predictors: int) -> Rows:
    shrink = np.where(np.arange(rows.z.shape[1]) < predictors, 1e8, 1.0)[None]
    return Frame(0 * shrink, shrink, UNUSED).standardise(rows)._replace(z=rows.z)
