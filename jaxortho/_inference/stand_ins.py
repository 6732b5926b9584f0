"""Sampling in a few passes: on a polynomial, perhaps with a subsample, that is checked against all rows."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._data.sampling import RowSampler
from jaxortho._inference.mode import expand
from jaxortho._inference.newton import Local, Optimum
from jaxortho._inference.passes import POINTS_A_PASS, by_influence, log_densities_on_all_rows, probes
from jaxortho._inference.polynomial import Form, bend_at, curl_of, fitted_polynomial, matching_quadratic
from jaxortho._inference.problem import Problem
from jaxortho._inference.reweighing import ends_soon, reweighed
from jaxortho._inference.stand_in_choice import (
    MOST_ROWS_AT_ONCE,
    SIZES,
    Effort,
    Round,
    caution,
    may_be_rough,
    out_of_reach,
    rounds,
    rows_in_a_pass,
    tolerance,
)
from jaxortho._inference.target import Draws, Target, log_densities, whitening
from jaxortho._runtime.array_types import UNUSED, Array, Floats, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import put, take
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Code
from jaxortho._thresholds import ROUGH_STAND_IN

# draw(target, members)
Draw = Callable[[Target, Array], Draws]
OnAllRows = Callable[[Problem, SetMatrices], SetVectors]
Candidate = tuple[Target, Array]  # a stand-in for all rows, and the error to expect of it


def _subsamples(problem: Problem, whole: Target, sizes: list[int]) -> Iterator[tuple[Rows | None, Array]]:
    """Each size's rows, with the exact log density at the probes."""
    row_sampler, points, exact = RowSampler(0), whole.positions(probes(whole.root.shape[2])), UNUSED
    for size in sizes:
        if size >= row_sampler.capacity:
            row_sampler, exact = by_influence(problem, points, max(size, SIZES[2]))
        yield row_sampler.sample(size, problem.constants.count) if size else None, exact


def _candidates(
    plan: Round,
    problem: Problem,
    mode: Optimum,
    whole: Target,
    bend: Array,
    on_all_rows: OnAllRows = log_densities_on_all_rows,
) -> Iterator[Candidate]:
    posterior, sampled = problem.posterior, whole.root.shape[2]
    z = 1.1 * np.random.default_rng(0).standard_normal((1, plan.points, sampled)) if plan.points else probes(sampled)
    exact = on_all_rows(problem, whole.positions(z)) - whole.peak[:, None] if plan.points else None
    for rows, at_probes in _subsamples(problem, whole, plan.sizes):
        target = whole._replace(rows=rows)
        engine = problem.source.engine.for_work(problem.member_count * target.size)
        if plan.points:
            gaps = exact - engine.map(log_densities, posterior, (target, z), target.work(posterior))
            form = Form.CUBIC if rows is not None and plan.form is Form.QUARTIC else plan.form
            polynomial, expected = fitted_polynomial(posterior, form, bend, problem.constants, whole.away(z), gaps)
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

    def made_up(problem: Problem, points: SetMatrices) -> SetVectors:
        return np.repeat(log_densities_on_all_rows(problem, points[:, :1]), points.shape[1], 1)

    for plan in rounds(problem, whole.root.shape[2], effort):
        for target, _ in _candidates(plan, problem, mode, whole, bend, made_up):
            return target
    return whole._replace(rows=problem.source.whole())


def draw_with_stand_ins(
    problem: Problem, mode: Optimum, whole: Target, bend: SetVectors, draw: Draw, effort: Effort
) -> Draws:
    """Draws from the cheapest stand-in that passes the check or can be reweighed, or else from all rows.

    `whole` and `bend` are `whitened` at the `mode`.
    """
    count, most = problem.member_count, rows_in_a_pass(problem)
    result, pending, plans = None, np.ones(count, bool), rounds(problem, whole.root.shape[2], effort)
    bounded, tried = cache(lambda: ends_soon(problem, whole)), np.zeros(count, bool)
    cheapest = None
    for plan in plans:
        entered = np.flatnonzero(pending)
        own = take((mode, whole, bend), entered)
        for target, expected in _candidates(plan, problem.take(entered), *own):
            rough = may_be_rough(target.size, most, effort)
            cheapest = (entered, target) if plan is plans[-1] and not cheapest else cheapest
            promising = caution(target.size, most, plan) * expected < tolerance(problem)[entered]
            if rough and plan is plans[-1] and (~promising & (expected < ROUGH_STAND_IN)).any():
                # Where a rough one has failed, the posterior is hard, and few rows save too little to try again.
                afresh = ~tried[entered] | (most > SIZES[2])
                promising |= (expected < ROUGH_STAND_IN) & bounded()[entered] & afresh
            # Where all rows cannot be held at once, the largest subsample is the answer, whatever its error.
            final = (problem.source.distributed or most > MOST_ROWS_AT_ONCE) and 0 < target.size == plan.sizes[-1]
            hopeful = np.flatnonzero(pending[entered] & (promising | final))
            if not len(hopeful):
                continue
            trying, target = entered[hopeful], take(target, hopeful)
            may_reweigh = (lambda own=trying: bounded()[own]) if rough else None
            drawn, passed = _checked(problem.take(trying), target, draw(target, trying), may_reweigh)
            result, pending[trying] = put(result, trying, drawn, count), ~(passed | final)
            tried[trying] |= plan is plans[-1]
            if not pending.any():
                return result
    left, on_all_rows = np.flatnonzero(pending), whole._replace(rows=problem.source.whole())
    if cheapest and out_of_reach(on_all_rows.size, on_all_rows.seconds(problem.posterior), effort):
        target = take(cheapest[1], np.searchsorted(cheapest[0], left))
        return put(result, left, _checked(problem.take(left), target, draw(target, left), None)[0], count)
    drawn = draw(take(on_all_rows, left), left)
    drawn.diagnostics.update(
        subsample_error=np.zeros(len(left)), subsample_rows=np.zeros(len(left), int), reweighed=left < 0
    )
    return put(result, left, drawn, count)


def _checked(
    problem: Problem, target: Target, drawn: Draws, may_reweigh: Callable[[], SetMask] | None
) -> tuple[Draws, SetMask]:
    """The draws, reweighed where need be, and which are now the posterior's. `may_reweigh` costs a pass."""
    error = _measured_error(problem, target, drawn)
    passed = error < tolerance(problem)
    weighed = ~passed & (error < ROUGH_STAND_IN) & drawn.status.ok
    weighed &= may_reweigh() if may_reweigh and weighed.any() else False
    if len(rough := np.flatnonzero(weighed)):
        exact, passed[rough] = reweighed(problem.take(rough), *take((target, drawn), rough))
        drawn, error[rough] = put(drawn, rough, exact, len(error)), np.where(passed[rough], 0.0, error[rough])
    sizes = np.full(len(error), target.size)
    drawn.diagnostics.update(subsample_error=error, subsample_rows=sizes, reweighed=weighed & passed)
    drawn.status.flag(Code.INEXACT, ~passed, "No subsample stands in for all rows here. Try exact=True.")
    return drawn, passed


def _measured_error(problem: Problem, target: Target, drawn: Draws) -> Floats:
    stage("checking against all rows")
    z, log_density = (np.asarray(a).reshape(len(a), -1, *a.shape[3:]) for a in (drawn.z, drawn.stats["lp"]))
    chosen = np.linspace(0, z.shape[1] - 1, POINTS_A_PASS).astype(int)
    exact = log_densities_on_all_rows(problem, target.positions(z[:, chosen]))
    return np.std(exact - log_density[:, chosen], axis=1, ddof=1)
