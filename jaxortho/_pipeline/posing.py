"""From a job to problems: read the rows once, check them, and let the model plan."""

from functools import partial
from typing import NamedTuple, cast

import numpy as np

from jaxortho._data.overview import overview_of
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Locator, Rows
from jaxortho._data.survey import surveyed
from jaxortho._inference.mode import find_mode
from jaxortho._inference.newton import Optimum
from jaxortho._inference.outcome import describe
from jaxortho._inference.problem import Posed, Problem
from jaxortho._inference.squares import solve_squares
from jaxortho._model.grouped import Grouped
from jaxortho._model.true_points import Locating, locate
from jaxortho._planning.linked_plan import with_row_cov
from jaxortho._planning.readings_plan import with_like_rows_together
from jaxortho._planning.request import Request
from jaxortho._rules.rule import Rule
from jaxortho._runtime.array_types import Array, Floats, PerSet
from jaxortho._runtime.arrays import take
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import (
    MAX_MAGNITUDE,
    MODE_FOR_ERROR_FUNCTIONS,
    ROUNDS_FOR_A_POSTERIOR,
    ROUNDS_FOR_LEAST_SQUARES,
)


class Job(NamedTuple):
    request: Request
    rule: Rule
    engine: Engine
    seed: int
    batch_indices: PerSet  # each data set's place in its batch, which sets its random numbers
    faults: Status | None = None  # in a batch: where to record bad data, which would otherwise raise
    distributed: bool = False


def pose(job: Job) -> list[Posed]:
    """The job's data sets in groups of one structure, with error functions settled at the fitted points."""
    data, model = job.request.data, job.request.model
    require(data.groups is None or not job.distributed, "groups needs all rows in one process.")
    data = surveyed(data, model.axes(data.layout), job.engine, job.faults, job.distributed)
    job = job._replace(request=job.request._replace(data=data))
    posed = _pose(job, None)
    if not job.request.data.sd_functions:
        return posed
    distances = job.request.needs.distances

    before = np.full((len(job.batch_indices), 1), np.inf)
    for _ in range(ROUNDS_FOR_LEAST_SQUARES if distances else ROUNDS_FOR_A_POSTERIOR):
        optima = [_optimum(group.problem, distances) for group in posed]
        chi2 = np.zeros_like(before)
        for group, optimum in zip(posed, optima):
            chi2[group.members, 0] = optimum.local.value
        if not (abs(chi2 - before) > 1e-12 * abs(chi2)).any():
            break
        before = chi2
        values = [describe(group.problem, own.position + own.step)[0] for group, own in zip(posed, optima)]
        posed = _pose(job, partial(_true_points, posed, values, distances))
    return posed


def _pose(job: Job, locator: Locator | None) -> list[Posed]:
    request = job.request

    stage("reading the data")
    source = RowSource.reading(request.data, job.engine, job.faults, locator, job.distributed)
    found = overview_of(source, request.model.moments_may_suffice(request))
    faults = Status.all_ok(1) if job.faults is None else job.faults
    size = np.maximum(np.abs(found.low.z), np.abs(found.high.z))[..., 0]
    tiny, names = (size > 0) & (size < 1 / MAX_MAGNITUDE), request.data.layout.names
    cause = f"has no value above {1 / MAX_MAGNITUDE:g}. Give it in a smaller unit."
    faults.flag(Code.BAD_DATA, tiny.any(1), lambda member: f"Column {names[tiny[member].argmax()]!r} {cause}")
    request.model.check(request, found, faults)
    if found.low.limit is not None and not request.model.priors:
        one_sided = found.has_limits & np.equal(found.low.limit, np.asarray(found.high.limit))[:, 0]
        cause = "Every row is a limit on the same side, which cannot place the surface. Give priors."
        faults.flag(Code.BAD_DATA, one_sided, cause)
    for column, sides in (found.low.x_limit or {}).items():
        one_sided = ((sides == found.high.x_limit[column]) & (sides != 0))[:, 0] & (not request.model.priors)  # type: ignore[index]
        faults.flag(Code.BAD_DATA, one_sided, f"Every {names[column]} is a limit on the same side. Give priors.")
    if job.faults is None and not faults.ok[0]:
        raise DataError(faults.message[0])
    sound = np.flatnonzero(faults.ok)
    if len(sound) < len(faults.code):
        if not len(sound):
            return []
        request = request._replace(starts=take(request.starts, sound))
        found, source = take(found, sound), source.take(sound)
    posed = []
    for members, problem in request.model.plan(request, found, source):
        own = found if len(members) == len(sound) else take(found, members)
        if request.data.row_cov:
            problem = with_row_cov(problem, request.data, source, request.needs.distances)
        problem = with_like_rows_together(problem)
        posed.append(Posed(sound[members], problem, own, source.take(members), request.data))
    return posed


def _optimum(problem: Problem, distances: bool) -> Optimum:
    return solve_squares(problem) if distances else find_mode(problem, MODE_FOR_ERROR_FUNCTIONS)


def _true_points(posed: list[Posed], values: list[Array], nearest: bool, rows: Rows) -> Floats:
    true = np.array(rows.z)
    for (members, problem, *_), own in zip(posed, values):
        structure = Locating(problem.posterior.surface.on_plain_rows, problem.posterior.shapes, nearest)
        chosen = take(rows, members)
        if problem.groups:
            chosen = problem.groups.with_own_sites(cast(Grouped, problem.posterior.likelihood).varying, chosen)
        found, _ = locate(structure, own[:, None], problem.constants.frame, chosen, problem.source.engine)
        true[members] = np.where(np.isfinite(found), found, true[members])
    return true
