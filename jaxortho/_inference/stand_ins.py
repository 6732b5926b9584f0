"""Sampling in a few passes: on a polynomial, perhaps with a subsample, that is checked against all rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._data.sampling import RowSampler
from jaxortho._inference.mode import expand
from jaxortho._inference.newton import Local, Optimum
from jaxortho._inference.passes import POINTS_A_PASS, by_influence, log_densities_on_all_rows, probes
from jaxortho._inference.polynomial import bend_at, curl_of, fitted_polynomial, matching_quadratic, term_count
from jaxortho._inference.problem import Problem
from jaxortho._inference.target import Draws, Target, log_densities, whitening
from jaxortho._runtime.array_types import UNUSED, Array, Floats, SetVectors
from jaxortho._runtime.arrays import put, take
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Code
from jaxortho._thresholds import STAND_IN_TOLERANCE

SIZES = (64, 256, 1024, 8192, 65536, 524288)
MOST_ROWS_AT_ONCE = 2**24

# draw(target, members)
Draw = Callable[[Target, Array], Draws]
Candidate = tuple[Target, Array]  # a stand-in for all rows, and the error to expect of it


class _Round(NamedTuple):
    """Stand-ins that share their passes over all rows."""

    sizes: list[int]  # 0 is a polynomial alone
    degree: int = 2  # of that polynomial
    points: int = 0  # that polynomials are fitted to; with none, a quadratic matches derivatives


def _rows_in_a_pass(problem: Problem) -> int:
    """Padding included, so that a data set takes the same path alone as in a batch."""
    return max(problem.source.block_rows or 0, int(problem.row_count.max()))


def _rounds(rows: int, sampled: int, effort: float) -> list[_Round]:
    """A fitted polynomial needs hundreds of passes, but then few rows will do, or none."""
    sizes = [size for size in SIZES if 4 * size <= rows]

    def points(degree: int, per_term: int) -> int:
        wanted = -(-per_term * term_count(sampled, degree) // POINTS_A_PASS) * POINTS_A_PASS
        return wanted if wanted * max(rows, 1024) < 256 * effort and wanted <= 2048 else 0

    if not (effort and sizes):
        return []
    if not points(3, 2):
        return [_Round(sizes[1:])] if sizes[1:] else []
    degree = 4 if rows <= 4096 and points(4, 6) else 3
    least = 512 if degree == 4 else 4096  # below this, a likelihood is seldom close to such a polynomial
    quick = [_Round([0], degree, points(degree, 2))] if rows > least else []
    more = points(degree, 6)
    return [*quick, _Round([0] * (rows >= least and more > 0) + sizes, degree, more or points(degree, 2))]


def _subsamples(problem: Problem, whole: Target, sizes: list[int]) -> Iterator[tuple[Rows | None, Array]]:
    """Each size's rows, with the exact log density at the probes."""
    row_sampler, points, exact = RowSampler(0), whole.positions(probes(whole.root.shape[2])), UNUSED
    for size in sizes:
        if size >= row_sampler.capacity:
            row_sampler, exact = by_influence(problem, points, max(size, SIZES[2]))
        yield row_sampler.sample(size, problem.constants.count) if size else None, exact


def _candidates(plan: _Round, problem: Problem, mode: Optimum, whole: Target, bend: Array) -> Iterator[Candidate]:
    posterior, sampled = problem.posterior, whole.root.shape[2]
    z = 1.1 * np.random.default_rng(0).standard_normal((1, plan.points, sampled)) if plan.points else probes(sampled)
    exact = log_densities_on_all_rows(problem, whole.positions(z)) - whole.peak[:, None] if plan.points else None
    for rows, at_probes in _subsamples(problem, whole, plan.sizes):
        target = whole._replace(rows=rows)
        engine = problem.source.engine.for_work(problem.member_count * target.size)
        if plan.points:
            gaps = exact - engine.map(log_densities, posterior, (target, z), target.work(posterior))
            degree = plan.degree if rows is None else 3
            polynomial, expected = fitted_polynomial(posterior, degree, bend, whole.away(z), gaps)
            yield target._replace(polynomial=polynomial), expected
        else:
            own = expand(posterior, mode.position, problem.constants, RowSource.of(target.rows, engine))
            target = target._replace(polynomial=matching_quadratic(bend, own, mode.local))
            corrected = engine.map(log_densities, posterior, (target, z), target.work(posterior))
            yield target, np.std(corrected - at_probes, axis=1)


def whitened(problem: Problem, mode: Optimum) -> tuple[Target, SetVectors]:
    """The target, as yet with no rows, and the bend of sigma**2."""
    posterior, constants = problem.posterior, problem.constants
    root, bend = (
        whitening(posterior, mode.local.hessian, constants.count),
        bend_at(posterior, constants.parameter_table, mode.position),
    )
    return Target(constants, None, mode.position, root, -mode.local.value, curl_of(posterior, root, bend)), bend


def likely_target(problem: Problem, effort: float) -> Target:
    """Of the shape that `draw` tries first, about a made-up mode."""
    position = np.zeros((problem.member_count, problem.posterior.parameter_map.size))
    local = Local(position[:, 0], position, np.eye(position.shape[1]) * problem.constants.count[:, None, None])
    mode = Optimum(position, local, position, UNUSED, UNUSED)
    whole, bend = whitened(problem, mode)
    for plan in _rounds(_rows_in_a_pass(problem), whole.root.shape[2], effort):
        return next(_candidates(plan, problem, mode, whole, bend))[0]
    return whole._replace(rows=problem.source.whole())


def draw_with_stand_ins(problem: Problem, mode: Optimum, draw: Draw, effort: float) -> Draws:
    """Draws from the cheapest stand-in that passes the check, or else from all rows.

    `effort` is about how many passes sampling would take. With 0, no stand-in is tried.
    """
    (whole, bend), count, most = whitened(problem, mode), problem.member_count, _rows_in_a_pass(problem)
    result, pending = None, np.ones(count, bool)
    for plan in _rounds(most, whole.root.shape[2], effort):
        entered = np.flatnonzero(pending)
        own = take((mode, whole, bend), entered)
        for target, expected in _candidates(plan, problem.take(entered), *own):
            # Where all rows cannot be held at once, the largest subsample is the answer, whatever its error.
            final = (problem.source.distributed or most > MOST_ROWS_AT_ONCE) and 0 < target.size == plan.sizes[-1]
            hopeful = np.flatnonzero(pending[entered] & ((expected < STAND_IN_TOLERANCE) | final))
            if not len(hopeful):
                continue
            trying, target = entered[hopeful], take(target, hopeful)
            drawn = draw(target, trying)
            error = _measured_error(problem.take(trying), target, drawn)
            drawn.diagnostics.update(subsample_error=error, subsample_rows=np.full(len(trying), target.size))
            drawn.status.flag(
                Code.INEXACT, ~(error < STAND_IN_TOLERANCE), "No subsample stands in for all rows here. Try exact=True."
            )
            result, pending[trying] = put(result, trying, drawn, count), ~((error < STAND_IN_TOLERANCE) | final)
            if not pending.any():
                return result
    left = np.flatnonzero(pending)
    drawn = draw(take(whole._replace(rows=problem.source.whole()), left), left)
    drawn.diagnostics.update(subsample_error=np.zeros(len(left)), subsample_rows=np.zeros(len(left), int))
    return put(result, left, drawn, count)


def _measured_error(problem: Problem, target: Target, drawn: Draws) -> Floats:
    stage("checking against all rows")
    z, log_density = (np.asarray(a).reshape(len(a), -1, *a.shape[3:]) for a in (drawn.z, drawn.stats["lp"]))
    chosen = np.linspace(0, z.shape[1] - 1, POINTS_A_PASS).astype(int)
    exact = log_densities_on_all_rows(problem, target.positions(z[:, chosen]))
    return np.std(exact - log_density[:, chosen], axis=1, ddof=1)
