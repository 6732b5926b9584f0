"""The one path from data to an answer, for one data set or many: survey, pose, solve, calibrate."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxortho import _curve_plan, _grid, _line_plan, _subsample
from jaxortho._arrays import Array, put, take
from jaxortho._calibration.stage import calibrate
from jaxortho._engine import Engine, is_new
from jaxortho._errors import MAX_MAGNITUDE, DataError, flag
from jaxortho._form import places
from jaxortho._locate import Structure, locate
from jaxortho._mode import find_mode
from jaxortho._models import Linear
from jaxortho._newton import Optimum
from jaxortho._point import anchor_at, at_mode, describe, flag_failures, least_squares
from jaxortho._problem import Outcome, Posed, Problem, Request, groups
from jaxortho._progress import stage
from jaxortho._rows import Locator, Rows
from jaxortho._rules import NUTS, Grid, Laplace, LeastSquares, Sampling
from jaxortho._squares import solve_squares
from jaxortho._survey import survey
from jaxortho._table import Table
from jaxortho._target import Draws, Target, unsampled_root


class Job(NamedTuple):
    request: Request
    engine: Engine
    seed: int
    numbers: Array  # each data set's place in its batch, which sets its random numbers
    faults: Array = None  # in a batch: where to record bad data, which would otherwise raise
    distributed: bool = False


def pose(job: Job) -> list[Posed]:
    """The job's data sets in groups of one structure, with error functions settled at the fitted points."""
    posed = _pose(job, None)
    if not job.request.data.sd_functions:
        return posed
    rule = job.request.rule
    # Least squares is iterated to its fixed point; a posterior settles within its width in two rounds.
    before = np.full((len(job.numbers), 1), np.inf)
    for _ in range(100 if isinstance(rule, LeastSquares) else 2):
        optima = [_optimum(group.problem, rule) for group in posed]
        chi2 = np.zeros_like(before)
        for group, optimum in zip(posed, optima):
            chi2[group.members, 0] = optimum.local.value
        if not (abs(chi2 - before) > 1e-12 * abs(chi2)).any():
            break
        before = chi2
        values = [describe(group.problem, own.position + own.step)[0] for group, own in zip(posed, optima)]
        posed = _pose(job, partial(_true_points, posed, values, isinstance(rule, LeastSquares)))
    return posed


def _pose(job: Job, locator: Locator | None) -> list[Posed]:
    request = job.request
    planner: Any = _line_plan if isinstance(request.model, Linear) else _curve_plan
    stage("reading the data")
    table = Table.reading(request.data, job.engine, job.faults, locator, job.distributed)
    found = survey(table, planner.moments_may_suffice(request))
    faults = np.array([""], object) if job.faults is None else job.faults
    size = np.maximum(abs(found.low.z), abs(found.high.z))[..., 0]
    tiny, names = (size > 0) & (size < 1 / MAX_MAGNITUDE), request.data.layout.names
    cause = f"has no value above {1 / MAX_MAGNITUDE:g}. Give it in a smaller unit."
    flag(faults, tiny.any(1), lambda member: f"Column {names[tiny[member].argmax()]!r} {cause}")
    planner.check(request, found, faults)
    if found.low.limit is not None and not request.model.priors:
        one_sided = found.has_limits & (found.low.limit == found.high.limit)[:, 0]
        flag(faults, one_sided, "Every row is a limit on the same side, which cannot place the surface. Give priors.")
    if job.faults is None and faults[0]:
        raise DataError(faults[0])
    sound = np.flatnonzero(faults == "")
    if len(sound) < len(faults):
        if not len(sound):
            return []
        request, found, table = (
            request._replace(starts=take(request.starts, sound)),
            take(found, sound),
            table.take(sound),
        )
    return [
        Posed(
            sound[members], problem, found if len(members) == len(sound) else take(found, members), table.take(members)
        )
        for members, problem in planner.plan(request, found, table)
    ]


def _optimum(problem: Problem, rule: Any) -> Optimum:
    return solve_squares(problem) if isinstance(rule, LeastSquares) else find_mode(problem, 0.01)


def _true_points(posed: list[Posed], values: list[Array], nearest: bool, rows: Rows) -> Array:
    true = np.array(rows.z)
    for (members, problem, *_), own in zip(posed, values):
        structure = Structure(problem.density.form, problem.density.shapes, nearest)
        found, _ = locate(structure, own[:, None], problem.constants.frame, take(rows, members), problem.table.engine)
        true[members] = np.where(np.isfinite(found), found, true[members])
    return true


def solve(job: Job) -> Iterator[tuple[Posed, Outcome]]:
    for group in pose(job):
        settled = group.problem.hopeless | group.problem.exact
        for own in groups(settled):
            part = group.take(own)
            if settled[own[0]]:
                yield part, _without_fitting(job.request.rule, part.problem)
            else:
                yield part, calibrate(job.request, job.engine, part, _apply_rule(job, part.problem, part.members))


def _apply_rule(job: Job, problem: Problem, members: Array) -> Outcome:
    rule = job.request.rule
    if isinstance(rule, LeastSquares):
        return least_squares(problem, rule)
    if isinstance(rule, Grid):
        outcome = _grid.solve(job.request, problem, job.seed)
    elif isinstance(rule, Sampling):
        mode = _mode_for_sampling(rule, problem, job.engine)
        outcome = _sample(rule, problem, mode, job, job.numbers[members])
    else:
        outcome = at_mode(problem, find_mode(problem, 1e-6))
    if problem.quadrature_error is not None:
        outcome.diagnostics["quadrature_error"] = problem.quadrature_error
    return outcome


def _effort(rule: Sampling) -> int:
    return 0 if rule.exact else 8 * rule.chains * rule.draws if isinstance(rule, NUTS) else rule.draws


def _mode_for_sampling(rule: Sampling, problem: Problem, engine: Engine) -> Optimum:
    """In a first fit most of the time is compilation, and another core does the sampler's meanwhile."""
    find = partial(find_mode, problem, 0.05)
    few = (problem.rows <= problem.sample.size).all() and not (engine.batch or problem.table.streamed)
    if not (few and isinstance(rule, NUTS) and is_new((problem.density, problem.sample.size, rule))):
        return find()
    from jaxortho._nuts import rehearse

    def prepare() -> None:
        rehearse(rule, engine, problem.density, _subsample.likely_target(problem, _effort(rule)))

    return list(engine.each(lambda task: task(), [prepare, find]))[1]


def _sample(rule: Sampling, problem: Problem, mode: Optimum, job: Job, numbers: Array) -> Outcome:
    # Importing BlackJAX starts JAX's backend, so it waits until it is needed.
    from jaxortho import _laplace, _nuts

    density, trouble, failures = problem.density, problem.trouble.copy(), problem.trouble.copy()
    flag_failures(failures, density, mode)
    seeds = np.random.SeedSequence(job.seed).generate_state(1) + numbers.astype(np.uint32) * np.uint32(0x85EBCA6B)
    finite = np.flatnonzero(mode.local.finite)
    if not len(finite):
        return _without_fitting(rule, replace(problem, trouble=failures, hopeless=failures != ""))

    def sampler(target: Target, members: Array) -> Draws:
        if isinstance(rule, NUTS):
            return _nuts.sample(rule, job.engine, density, target, seeds[finite[members]])
        return _laplace.sample(rule, job.engine, density, target, job.seed, seeds[finite[members]])

    drawn = _subsample.draw(problem.take(finite), take(mode, finite), sampler, _effort(rule))
    drawn = put(None, finite, drawn, problem.members)
    # NUTS does not need the mode to be exact: its own diagnostics judge it.
    flag(trouble, ~mode.local.finite | isinstance(rule, Laplace), lambda member: failures[member])
    flag(trouble, drawn.trouble != "", lambda member: drawn.trouble[member])
    target, _ = _subsample.whitened(problem, mode)
    anchor = anchor_at(problem, mode, target.root)
    outcome = Outcome(drawn.values, trouble, drawn.diagnostics, stats=drawn.stats, anchor=anchor)
    unsampled = unsampled_root(density, mode.local.hessian, anchor.jacobian)
    return outcome._replace(sampled=(target, drawn.z), unsampled=unsampled)


def _without_fitting(rule: Any, problem: Problem) -> Outcome:
    """The start where it fits exactly, and no numbers where there is no answer."""
    density, count = problem.density, problem.members
    values = np.array(describe(problem, np.zeros((count, density.space.size)))[0])
    values[:, places(density.shapes).get("sigma", slice(0))] = 0.0
    values[problem.hopeless] = np.nan
    diagnostics = {"exact": ~problem.hopeless}
    if isinstance(rule, Sampling | Grid):
        shape = (getattr(rule, "chains", 1), getattr(rule, "draws", _grid.DRAWS))
        return Outcome(
            np.broadcast_to(values[:, None, None], (count, *shape, values.shape[1])), problem.trouble, diagnostics
        )
    return Outcome(
        values, problem.trouble, diagnostics, 0 * values[:, None] * values[..., None], np.full(count, np.inf)
    )
