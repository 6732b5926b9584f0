"""Pose a Curve or Implicit model on data. A first, cheap fit gives the start and the default priors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import tolerance_on_sample
from jaxortho._model.curve import CurveSurface
from jaxortho._model.function_surface import FunctionSurface
from jaxortho._model.implicit import ImplicitSurface
from jaxortho._model.noise import GaussianNoise
from jaxortho._model.population import FlatPopulation, population_with
from jaxortho._model.readings import Readings
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import FOR_A_MODE, FOR_LEAST_SQUARES, Needs
from jaxortho._planning.assembly import problem_with
from jaxortho._planning.curve_search import searched
from jaxortho._planning.first_fit import FirstFit, first_fit
from jaxortho._planning.function_start import as_given, check_starts, from_first_fit, function_of, status_despite_priors
from jaxortho._planning.groups_plan import grouped_problem
from jaxortho._planning.line_start import cloud_of, precision_weights
from jaxortho._planning.mixing import is_mixed, with_mixing
from jaxortho._planning.population_choice import (
    components_for_a_curve,
    may_hide_its_shape,
    non_normality,
    population_parameters,
    too_wide_to_sample,
    within_groups,
)
from jaxortho._planning.quadrature_plan import with_quadrature
from jaxortho._planning.readings_plan import traits_of, with_parameters_of_readings, with_readings
from jaxortho._planning.request import (
    Request,
    flag_rows_without_noise,
    flag_too_few,
    frame_for,
    noise_of,
    noisy_predictors,
    resolve_scatter,
    standardised,
    stated_components,
    weigh_for_least_squares,
)
from jaxortho._planning.scatter_start import least_squares_sigma
from jaxortho._runtime.array_types import Array, PerSet, SetRows
from jaxortho._runtime.arrays import groups, take
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import (
    CURVE_MIXTURE_PREDICTORS,
    LEAST_ROWS_FOR_A_MIXTURE,
    MAX_NOISY,
    NOT_NORMAL_ON_A_CURVE,
    SAMPLE_ROWS,
)


def check_curve(request: Request, overview: Overview, faults: Status) -> None:
    layout, free = request.data.layout, check_starts(request, faults)
    flag_too_few(faults, overview, -(-(free + bool(resolve_scatter(request))) // max(layout.q, 1)))
    constant = (overview.low.z == overview.high.z)[:, : layout.p, 0].all(1)
    faults.flag(Code.BAD_DATA, constant & (free > max(layout.q, 1)), "x is constant.")
    along_y = layout.q and not request.needs.distances
    flag_rows_without_noise(faults, request, overview, slice(layout.p if along_y else 0, None))


def plan_curve(request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
    """Or an implicit surface, which has no y."""
    data, model, needs, starts, _ = request
    layout, count, function = data.layout, overview.moments.count, function_of(request)
    frame = frame_for(request, overview, source)
    sample, noisy = frame.standardise(overview.sample), noisy_predictors(request, overview, frame)
    scatter, implicit = resolve_scatter(request), not layout.q
    stated = 0 if implicit or needs.distances else stated_components(model)
    require(layout.q <= 1 or stated or stated is None or scatter != "orthogonal" or needs.distances, _FLAT)
    components = np.full(len(count), 1 if stated is None else stated)
    telling = sample._replace(weight=overview.telling)
    if stated is None and not (needs.own_values or data.row_cov):
        # On a curve the population's shape matters, so one Gaussian is kept only where x looks like one.
        by_chance = 2 * np.log(np.maximum(noisy.sum(1), 1))  # what the largest of several gains
        within = within_groups(telling, overview, frame)
        mixed = (non_normality(within, noisy, count) > NOT_NORMAL_ON_A_CURVE + by_chance) | may_hide_its_shape(request)
        mixed &= (count >= LEAST_ROWS_FOR_A_MIXTURE) & (noisy.sum(1) <= CURVE_MIXTURE_PREDICTORS)
        components[mixed] = components_for_a_curve(within, noisy, count)[mixed]
    components[~noisy.any(1)] = 0
    for members in groups(
        noisy, components, count > SAMPLE_ROWS, overview.high.var.any((1, 2)), *traits_of(request, overview)
    ):
        columns = tuple(np.flatnonzero(noisy[members[0]]).tolist())
        require(len(columns) <= MAX_NOISY or not _needs_nodes(request), _MANY.format(len(columns)))
        surface: FunctionSurface = (ImplicitSurface if implicit else CurveSurface)(
            p=layout.p,
            q=layout.q,
            noise=noise_of(request),
            noisy=columns,
            population=population_with(int(components[members[0]])),
            function=function,
        )
        surface = cast(FunctionSurface, with_readings(surface, request, overview, int(members[0])))
        wide = too_wide_to_sample(surface, needs, Choices(model), take(telling, members), count[members])
        for subset in groups(wide):
            chosen = members[subset]
            own_starts, *own = take((starts, overview, frame, sample), chosen)
            planner = _Planner(request._replace(starts=own_starts), surface, *own)
            if needs.distances:
                yield chosen, planner.least_squares(source.take(chosen))
            else:
                for part, problem in planner.with_likelihood(source.take(chosen), follows=bool(wide[subset[0]])):
                    yield chosen[part], problem


_FLAT = "A flat population with orthogonal scatter needs a single response."
_MANY = f"A curve with {{}} noisy predictors is past the limit of {MAX_NOISY}. Use ODR, or mark exact columns."


def _needs_nodes(request: Request) -> bool:
    return bool(request.data.layout.q) and not request.needs.distances


class _Planner:
    def __init__(
        self, request: Request, surface: FunctionSurface, overview: Overview, frame: Frame, sample: Rows
    ) -> None:
        assert request.starts is not None
        self.request, self.surface, self.overview, self.frame, self.sample = request, surface, overview, frame, sample
        self.choices, self.starts, self.count = Choices(request.model), request.starts, overview.moments.count

    def squares_problem(self, choices: Choices, source: RowSource, sample: Rows, readings: Readings) -> Problem:
        plain = {
            "noise": GaussianNoise(self.surface.noise.scatter),
            "population": FlatPopulation(),
            "readings": readings,
        }
        surface = replace(self.surface, **plain)  # type: ignore[arg-type]
        parameters = [*as_given(self.starts), least_squares_sigma(surface.noise.scatter, len(self.count))]
        parameters = with_parameters_of_readings(
            parameters, surface, sample, self.overview.telling, self.noise(sample.var)
        )
        return problem_with(surface, parameters, choices, FOR_LEAST_SQUARES, self.frame, self.overview, source, sample)

    def noise(self, var: SetRows) -> PerSet:
        """Of a typical row, were the slopes 1 in standardised units."""
        total, weight = var.sum(1) + 0 * self.overview.telling, self.overview.telling
        return np.sqrt(np.average(total, 1, weight / (1 + total))) + 1e-9

    def least_squares(self, source: RowSource) -> Problem:
        stand_in, unit = weigh_for_least_squares(self.surface.noise.scatter, self.frame)

        def weigh(rows: Rows) -> Rows:
            return rows._replace(var=rows.var + stand_in)

        sample = weigh(self.sample)
        source = standardised(source, sample, lambda rows: weigh(self.frame.standardise(rows)))
        problem = self.squares_problem(self.choices, source, sample, self.surface.readings)
        problem.constants.extra["unit"] = unit
        found = searched(problem.on_sample(sample), tolerance_on_sample(problem), quick=True)
        return replace(found, source=problem.source, row_count=problem.row_count)

    def with_likelihood(self, source: RowSource, follows: bool) -> Iterator[tuple[Array, Problem]]:
        """With `follows`, the population is not sampled."""
        surface, frame, sample, needs = self.surface, self.frame, self.sample, self.request.needs
        of_function = self.choices.only(surface.function.names)
        placed = (
            _with_a_place(sample._replace(weight=self.overview.telling), surface.p) if surface.readings.rough else None
        )
        plain = (placed or sample)._replace(detail=None, x_limit=None)
        first = first_fit(
            self.squares_problem(of_function, source, plain, Readings()),
            surface,
            plain.weight if placed else self.overview.telling,
        )
        parameters, status = from_first_fit(first.problem, first.optimum, first.root, surface.function.names, needs)
        mixed = is_mixed(first.problem) & status.ok
        status = status_despite_priors(first.problem, first.optimum, of_function, status)
        parameters += first.scatter + self.population(first, follows)
        noise = self.noise(sample.var + first.added)
        parameters = with_parameters_of_readings(parameters, surface, sample, self.overview.telling, noise)
        source = standardised(source, sample, frame.standardise)

        if surface.readings.grouped:

            def pooled(own: list[Parameter]) -> Problem:
                problem = problem_with(surface, own, self.choices, needs, frame, self.overview, source, sample)
                return replace(problem, status=status, no_answer=~status.ok)

            yield np.arange(1), grouped_problem(self.request, surface, parameters, self.choices, pooled, source)
            return

        def posed_for(needs: Needs) -> Problem:
            problem = problem_with(surface, parameters, self.choices, needs, frame, self.overview, source, sample)
            return _mixed_like(first, mixed, problem) if mixed.any() and not needs.own_values else problem

        perfect_fit = first.perfect & status.ok & (not self.choices.mentions("sigma"))
        problem = replace(posed_for(needs), status=status, no_answer=~status.ok, perfect_fit=perfect_fit)
        if surface.q and surface.noisy and not surface.readings.linked:
            # A grid's position has no scale, so its rules are compared as an optimiser's would be.
            trial = posed_for(FOR_A_MODE if needs.own_values else needs).on_sample(sample)
            root = np.where(mixed[:, None, None], np.eye(first.root.shape[1]), first.root)
            yield from with_quadrature(problem, trial, root, first.sharpness)
        else:
            yield np.arange(problem.member_count), problem

    def population(self, first: FirstFit, follows: bool) -> list[Parameter]:
        surface, telling = self.surface, self.sample._replace(weight=self.overview.telling)
        if not surface.population.components:
            return []
        cloud = cloud_of(telling, precision_weights(telling))
        noise = cloud.noise * (
            np.square(first.scatter[0].start)[:, None, None] if surface.noise.scatter == "errors" else 1
        )
        noise = noise + first.added * np.eye(surface.p + surface.q)
        within = within_groups(telling, self.overview, self.frame)
        return population_parameters(surface, self.frame, cloud.mean, cloud.cov, noise, within, follows)


def _with_a_place(rows: Rows, predictors: int) -> Rows:
    """For a first fit: rows whose x is a limit or blank count next to nothing, and have no huge bar."""
    lost = sum((own > 0 for column, own in rows.detail.rough.items() if column < predictors), 0 * rows.weight) > 0
    weight = rows.weight * np.where(lost, 1e-6, 1.0)
    weight *= rows.weight.sum(-1, keepdims=True) / weight.sum(-1, keepdims=True)
    return rows._replace(var=np.where(lost[:, None], np.minimum(rows.var, 1e-4), rows.var), weight=weight)


def _mixed_like(first: FirstFit, mixed: Array, problem: Problem) -> Problem:
    """A parameter's unit is its own spread, so the mixing is its covariance's root with rows of length 1."""
    root = first.problem.posterior.parameter_map.mixing(first.problem.constants.parameter_table) @ first.root
    mixing = root / np.linalg.norm(root, axis=-1, keepdims=True)
    return with_mixing(problem, np.where(mixed[:, None, None], mixing, np.eye(root.shape[-1])))
