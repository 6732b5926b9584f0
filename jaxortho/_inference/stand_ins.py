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
from jaxortho._inference.polynomial import Form, bend_at, curl_of, fitted_polynomial, matching_quadratic, term_count
from jaxortho._inference.problem import Problem
from jaxortho._inference.reweighing import reweighed
from jaxortho._inference.target import Draws, Target, log_densities, whitening
from jaxortho._runtime.array_types import UNUSED, Array, Floats, PerSet, SetMask, SetVectors
from jaxortho._runtime.arrays import put, take
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Code
from jaxortho._thresholds import QUADRATURE_TOLERANCE, ROUGH_STAND_IN, STAND_IN_TOLERANCE

SIZES = (64, 256, 1024, 8192, 65536, 524288)
MOST_ROWS_AT_ONCE = 2**24
_COSTLY = 256  # numbers in one evaluation, from which it takes longer than the sampler's own step

# draw(target, members)
Draw = Callable[[Target, Array], Draws]
Candidate = tuple[Target, Array]  # a stand-in for all rows, and the error to expect of it


class Effort(NamedTuple):
    """What sampling on all rows would take."""

    passes: int  # over the rows. With 0, no stand-in is tried
    draws: int


class _Round(NamedTuple):
    """Stand-ins that share their passes over all rows."""

    sizes: list[int]  # 0 is a polynomial alone
    form: Form = Form.QUADRATIC  # of that polynomial
    points: int = 0  # that polynomials are fitted to; with none, a quadratic matches derivatives


def _rows_in_a_pass(problem: Problem) -> int:
    """Padding included, so that a data set takes the same path alone as in a batch."""
    return max(problem.source.block_rows or 0, int(problem.row_count.max()))


def _rounds(problem: Problem, sampled: int, effort: Effort) -> list[_Round]:
    """A fitted polynomial needs hundreds of passes, but then few rows will do, or none."""
    rows, may_reweigh = _rows_in_a_pass(problem), effort.passes > effort.draws
    sizes = [size for size in SIZES if 4 * size <= rows]
    if not effort.passes or not (sizes or may_reweigh and rows * problem.posterior.likelihood.width >= _COSTLY):
        return []

    def points(form: Form, per_term: int) -> int:
        wanted = -(-per_term * term_count(sampled, form) // POINTS_A_PASS) * POINTS_A_PASS
        return wanted if wanted * max(rows, 1024) < 256 * effort.passes and wanted <= 2048 else 0

    # Among few rows a polynomial is seldom precise, and it is cheap to weigh the draws of a rough one.
    few = may_reweigh and rows <= 512
    forms = [(Form.QUARTIC, 16 if few else 6)] * (rows <= 4096) + [
        (Form.CUBIC, 5 if may_reweigh and rows <= 4096 else 2)
    ]
    forms += [(Form.FUNNEL, 3)] * may_reweigh
    form = next((form for form, per_term in forms if points(form, per_term)), None)
    if form is None:
        enough = [size for size in sizes if size >= (2 * sampled if may_reweigh and rows <= 1024 else 256)]
        return [_Round(enough)] if enough else []
    least = 512 if form is Form.QUARTIC else 4096  # below this, a likelihood is seldom close to such a polynomial
    quick = [_Round([0], form, points(form, 2))] if rows > least and form is not Form.FUNNEL else []
    more = points(form, 3 if form is Form.FUNNEL else 4 if few else 6) or points(form, 5)
    alone = may_reweigh or (rows >= least and more > 0)
    return [*quick, _Round([0] * alone + sizes, form, more or points(form, 2))]


def _tolerance(problem: Problem) -> PerSet:
    """Where the density rests on a quadrature, a stand-in may use what that has left of its own tolerance."""
    if problem.quadrature_error is None:
        return np.full(problem.member_count, STAND_IN_TOLERANCE)
    return np.sqrt(STAND_IN_TOLERANCE**2 + np.fmax(QUADRATURE_TOLERANCE**2 - problem.quadrature_error**2, 0.0))


def _may_be_rough(size: int, rows: int, effort: Effort) -> bool:
    """Whether weighing the draws of a stand-in of this `size` costs less than sampling the next."""
    following = next((own for own in SIZES if size < own <= rows // 4), rows)
    worth_it = effort.passes > effort.draws and 2 * effort.passes * following >= effort.draws * rows
    return worth_it and rows <= MOST_ROWS_AT_ONCE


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
            form = Form.CUBIC if rows is not None and plan.form is Form.QUARTIC else plan.form
            polynomial, expected = fitted_polynomial(
                posterior, form, bend, problem.constants.count, whole.away(z), gaps
            )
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


def likely_target(problem: Problem, effort: Effort) -> Target:
    """Of the shape that `draw` tries first, about a made-up mode."""
    position = np.zeros((problem.member_count, problem.posterior.parameter_map.size))
    local = Local(position[:, 0], position, np.eye(position.shape[1]) * problem.constants.count[:, None, None])
    mode = Optimum(position, local, position, UNUSED, UNUSED)
    whole, bend = whitened(problem, mode)
    for plan in _rounds(problem, whole.root.shape[2], effort):
        for target, _ in _candidates(plan, problem, mode, whole, bend):
            return target
    return whole._replace(rows=problem.source.whole())


def draw_with_stand_ins(problem: Problem, mode: Optimum, draw: Draw, effort: Effort) -> Draws:
    """Draws from the cheapest stand-in that passes the check or can be reweighed, or else from all rows."""
    (whole, bend), count, most = whitened(problem, mode), problem.member_count, _rows_in_a_pass(problem)
    result, pending, rounds = None, np.ones(count, bool), _rounds(problem, whole.root.shape[2], effort)
    for plan in rounds:
        entered = np.flatnonzero(pending)
        own = take((mode, whole, bend), entered)
        for target, expected in _candidates(plan, problem.take(entered), *own):
            rough = _may_be_rough(target.size, most, effort)
            promising = expected < (ROUGH_STAND_IN if rough and plan is rounds[-1] else _tolerance(problem)[entered])
            # Where all rows cannot be held at once, the largest subsample is the answer, whatever its error.
            final = (problem.source.distributed or most > MOST_ROWS_AT_ONCE) and 0 < target.size == plan.sizes[-1]
            hopeful = np.flatnonzero(pending[entered] & (promising | final))
            if not len(hopeful):
                continue
            trying, target = entered[hopeful], take(target, hopeful)
            drawn, passed = _checked(problem.take(trying), target, draw(target, trying), rough)
            result, pending[trying] = put(result, trying, drawn, count), ~(passed | final)
            if not pending.any():
                return result
    left = np.flatnonzero(pending)
    drawn = draw(take(whole._replace(rows=problem.source.whole()), left), left)
    drawn.diagnostics.update(
        subsample_error=np.zeros(len(left)), subsample_rows=np.zeros(len(left), int), reweighed=left < 0
    )
    return put(result, left, drawn, count)


def _checked(problem: Problem, target: Target, drawn: Draws, may_be_rough: bool) -> tuple[Draws, SetMask]:
    """The draws, reweighed where need be, and which data sets' draws are those of the posterior."""
    error = _measured_error(problem, target, drawn)
    passed = error < _tolerance(problem)
    weighed = ~passed & may_be_rough & (error < ROUGH_STAND_IN) & drawn.status.ok
    if len(rough := np.flatnonzero(weighed)):
        exact, passed[rough] = reweighed(problem.take(rough), *take((target, drawn), rough))
        drawn, error[rough] = put(drawn, rough, exact, len(error)), np.where(passed[rough], 0.0, error[rough])
    drawn.diagnostics.update(subsample_error=error, subsample_rows=np.full(len(error), target.size), reweighed=weighed)
    drawn.status.flag(Code.INEXACT, ~passed, "No subsample stands in for all rows here. Try exact=True.")
    return drawn, passed


def _measured_error(problem: Problem, target: Target, drawn: Draws) -> Floats:
    stage("checking against all rows")
    z, log_density = (np.asarray(a).reshape(len(a), -1, *a.shape[3:]) for a in (drawn.z, drawn.stats["lp"]))
    chosen = np.linspace(0, z.shape[1] - 1, POINTS_A_PASS).astype(int)
    exact = log_densities_on_all_rows(problem, target.positions(z[:, chosen]))
    return np.std(exact - log_density[:, chosen], axis=1, ddof=1)
