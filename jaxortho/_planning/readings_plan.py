"""What the rows' detail asks of a plan: the static half of it, and its parameters."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import scipy.special

from jaxortho._data.detail import FAINT, Detail
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import KEPT_NUMBERS
from jaxortho._data.rows import Rows, full, pick
from jaxortho._inference.problem import Problem
from jaxortho._model.likelihood import Surface
from jaxortho._model.population import POPULATION_NAMES
from jaxortho._model.readings import Readings, Slots
from jaxortho._model.slots import in_use, with_slots_for
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.priors import LogNormal
from jaxortho._planning.request import Request
from jaxortho._readings.pieces import ABSENT
from jaxortho._runtime.array_types import Array, Numbers, PerSet, SetMask, SetRows
from jaxortho._runtime.arrays import take
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import GROUPS_DIFFER, PRIOR_LOG_SPREAD, ROWS_FOR_THE_UNSEEN


def _any(members: int, arrays: list[Array]) -> SetMask:
    return np.any([np.zeros(members, bool), *(own[:, 0] > 0 for own in arrays)], 0)


def leans_on_the_population(overview: Overview) -> SetMask:
    """Whether the answer rests on the population's shape, as once readings are not Gaussian or rows were cut."""
    detail, members = overview.high.detail, len(overview.rows)
    return _any(members, list(detail.rough.values()) if detail else []) | bool(
        detail and (detail.cuts or detail.pieces)
    )


def reaches_the_unseen(request: Request, overview: Overview) -> SetMask:
    """Whether the rows are many, and the answer rests on a tail of the population that limits or a cut hide."""
    data = request.data
    hidden = bool(data.x_limit) or any(column >= data.layout.p for column, _ in data.cuts)
    return (overview.moments.count >= ROWS_FOR_THE_UNSEEN) & hidden


def traits_of(request: Request, overview: Overview) -> list[Numbers]:
    """Data sets that agree in these have the same `Readings`."""
    if (detail := overview.high.detail) is None:
        return []
    used = [in_use(own) for own in (*detail.pieces.values(), *detail.cuts.values())]
    return [_groups_differ_in_x(request, overview), *used, *detail.rough.values(), *detail.modelled.values()]


def with_readings(surface: Surface, request: Request, overview: Overview, member: int) -> Surface:
    """For the data sets that have this one's traits."""
    data, least_squares = request.data, request.needs.distances
    for name in data.shared_shapes:
        priors = Choices(request.model).only([name]).options["priors"]
        require(not priors, f"shared {name!r} takes no prior. Its amounts set its size.")
    grouped = data.groups is not None and not least_squares
    readings = Readings(tuple(data.shared_shapes.items()), linked=bool(data.row_cov), grouped=grouped)
    if overview.high.detail is None:
        return replace(surface, readings=readings)
    overview = take(overview, slice(member, member + 1))
    high, detail = overview.high, overview.high.detail
    rough = [column for column, own in detail.rough.items() if own.any()]
    _refuse_rough(surface, request, high, rough)
    if least_squares:
        return replace(surface, readings=readings)
    through_y = bool(_groups_differ_in_x(request, overview)[0] and surface.population.components)
    readings = replace(readings, estimated=tuple(sorted(detail.estimated)), through_y=through_y)
    surface = with_slots_for(replace(surface, readings=readings), high)
    # Pieces that are exact are better than any correction of the summary.
    exact = any(
        np.any(detail.modelled.get(own.column, 0)) and len(own.gaussians) > 1 for own in surface.readings.pieces
    )
    blanks = data.missing == "model" and any(column < surface.p for column in rough)
    rough_summary = bool(rough or surface.readings.cuts or exact)
    return replace(surface, readings=replace(surface.readings, rough=rough_summary, blanks=blanks))


def _refuse_rough(surface: Surface, request: Request, high: Rows, rough: list[int]) -> None:
    names, name = request.data.layout.names, request.needs.name
    for column in (own for own in rough if high.detail.rough[own].max() == FAINT):
        cause = f"{names[column]} has readings within 3 error bars of 0, whose logarithms are far from Gaussian"
        require(not request.needs.distances, f"{cause}. {name} cannot weigh them: use MLE or NUTS.")
        correlated = request.data.row_cov or any(column in pair for pair in high.cross)
        require(not correlated, f"{cause}. That cannot be combined with corr, cov or row_cov.")
    needs_one = any(column < surface.p for column in rough) or (high.detail.cuts and surface.noisy)
    what = "x_limit, blanks, selection and faint readings of x in logarithms"
    require(surface.population.components or not needs_one, f'{what} need a population. Leave out population="flat".')


def _groups_differ_in_x(request: Request, overview: Overview) -> SetMask:
    """Whether x goes with its shared errors' amounts or groups by more than those errors explain.

    One population for all would then put that down to the errors, as where laboratories measured different ranges.
    """
    sample, found = full(overview.sample), np.zeros(len(overview.rows), bool)
    if request.model.population != "auto" or not request.data.layout.q:
        return found
    for (name, column, relative), amount in sample.detail.shared.items():
        if column < request.data.layout.p:
            weight = overview.telling * (np.minimum(overview.rows, sample.size) / overview.moments.count)[:, None]
            x = (sample.z[:, column] - overview.moments.mean[:, column, None]) / overview.spread[:, column, None]
            # A gain's effect is taken at the mean x, or it would go with x by itself.
            size = abs(overview.moments.mean[:, column, None] - sample.detail.zeros.get(column, np.nan))
            size = np.nan_to_num(size, nan=1 / np.log(10)) if relative else 1.0
            effect = amount * size / overview.spread[:, column, None]
            found |= _beyond_prior(x, effect, sample.detail.groups.get(name, 0 * x), weight)
    return found


def _beyond_prior(x: SetRows, effect: SetRows, group: SetRows, weight: SetRows) -> SetMask:
    """A chi-square test of each group's regression of standardised x on its effect, whose slope is standard normal."""
    count = int(group.max()) + 1
    index = (group.astype(int) + count * np.arange(len(x))[:, None]).ravel()

    def by_group(values: SetRows) -> SetRows:
        return np.bincount(index, (weight * values).ravel(), count * len(x)).reshape(len(x), count)

    information = by_group(effect * effect)
    squares = np.square(by_group(effect * x)) / (information * (1 + information) + 1e-300)
    return scipy.special.chdtrc(np.maximum((information > 0).sum(1), 1), squares.sum(1)) < GROUPS_DIFFER


def common_amounts(sample: Rows, telling: SetRows) -> Detail:
    """One row with the mean amount of each shared error that has no groups."""
    detail = full(sample).detail
    shared = {key: own for key, own in detail.shared.items() if key.name not in detail.groups}
    kept = Detail(*({} for _ in Detail._fields))._replace(shared=shared, zeros=detail.zeros)
    return jax.tree.map(lambda own: np.average(own, -1, telling + 0 * own, keepdims=True), kept)  # type: ignore[no-any-return]


def with_parameters_of_readings(
    parameters: list[Parameter],
    surface: Surface,
    sample: Rows,
    telling: SetRows,
    noise: PerSet,
    common: Detail | None = None,
) -> list[Parameter]:
    """`noise` is a row's, in standardised y. The `common` amounts are those that the position takes in."""
    readings = surface.readings
    shared = [_shared(name, shape, full(sample).detail, telling, noise, common) for name, shape in readings.shared]
    bars = []
    for name, is_x in (("x_err", True), ("y_err", False)):
        if typical := [sample.detail.estimated[j][:, 2, 0] for j in readings.estimated if (j < surface.p) == is_x]:
            start = np.sqrt(np.stack(typical, 1) if len(typical) > 1 else typical[0]) + 1e-100
            bars.append(
                Parameter(name, start, start, (LogNormal, np.log(start), PRIOR_LOG_SPREAD), "positive", role=Role.NOISE)
            )
    taken = (
        {"beta", "intercept", "height", "direction", *POPULATION_NAMES, *(own.name for own in parameters)}
        if not surface.curved
        else {own.name for own in parameters}
    )
    for own in (*bars, *shared):
        require(
            own.name not in taken, f"Two of this fit's parameters would be called {own.name!r}. Choose another name."
        )
        taken.add(own.name)
    place = {Role.SURFACE: 0, Role.SHARED: 1, Role.SCATTER: 2, Role.NOISE: 3, Role.POPULATION: 4}
    return sorted([*parameters, *shared, *bars], key=lambda own: place[own.role])


def _shared(
    name: str, shape: tuple[int, ...], detail: Detail, telling: SetRows, noise: PerSet, common: Detail | None
) -> Parameter:
    """Its scale is what one row could detect, or what the prior leaves if that is less."""
    squares = np.zeros(telling.shape)
    for key, amount in detail.shared.items():
        if key.name == name:
            amount = amount - (common.shared.get(key, 0.0) if common else 0.0)
            squares += np.square(amount) * (1 + np.square(detail.zeros.get(key.column, 0.0)) * key.relative)
    information = np.average(squares, 1, telling) / np.square(noise) / np.prod(shape) + 1 / telling.sum(1)
    start = np.zeros((len(noise), *shape))
    return Parameter(name, start, start + information.reshape(-1, *[1] * len(shape)) ** -0.5, role=Role.SHARED)


def with_like_rows_together(problem: Problem) -> Problem:
    """Rows with the same kinds of piece are put side by side, and are kept in memory if they fit there."""
    source, readings = problem.source, problem.posterior.likelihood.readings
    if problem.groups:
        return problem
    pieces, costly = readings.pieces, readings.pieces or readings.estimated or readings.rough  # to interpret afresh
    if any(own.steps and own.gaussians for own in pieces):
        source = source.transformed(partial(_by_kind, pieces))
    numbers = (
        sum(own[0].size for own in jax.tree.leaves(problem.sample)) / problem.sample.size * problem.row_count.sum()
    )
    return replace(problem, source=source.kept() if costly and numbers <= KEPT_NUMBERS else source)


def _by_kind(slots: tuple[Slots, ...], rows: Rows) -> Rows:
    kind = np.where(rows.weight > 0, 0, 4 ** len(slots))  # padding stays last
    for place, own in enumerate(slots):
        present = rows.detail.pieces[own.column].log_weight > ABSENT / 2
        kind = kind + 4**place * present[:, own.steps].any(1) * (2 - present[:, own.gaussians].any(1))
    return pick(rows, np.argsort(kind, -1, kind="stable"))
