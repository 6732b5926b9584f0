"""Pose a Curve, Implicit or Custom model on data. A first, cheap fit gives the start and the default priors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxortho._arrays import Array, inverse_root, matvec, take
from jaxortho._curve import Bent, Explicit, Free, Level
from jaxortho._curve_search import searched
from jaxortho._errors import flag, no_trouble, require
from jaxortho._first_fit import FirstFit, first_fit
from jaxortho._form import Constants, Density, Form, Frame, unflatten
from jaxortho._function import trace
from jaxortho._line_start import cloud_of, precision_weights
from jaxortho._mixing import is_mixed, with_mixing
from jaxortho._mode import expand, find_mode
from jaxortho._models import Custom, Implicit
from jaxortho._newton import Optimum
from jaxortho._parameters import Choices, Parameter, Skew, build_space
from jaxortho._point import describe, flag_failures
from jaxortho._population import components_for_a_curve, non_normality, population_parameters
from jaxortho._priors import Normal
from jaxortho._problem import (
    Problem,
    Request,
    flag_rows_without_noise,
    flag_too_few,
    frame_for,
    groups,
    least_squares_sigma,
    noisy_predictors,
    resolve_scatter,
    standardised,
    stated_components,
    weigh_for_least_squares,
)
from jaxortho._quadrature_plan import with_quadrature
from jaxortho._ridge import skews
from jaxortho._rows import Rows
from jaxortho._rules import MAP, MLE, ODR, Grid, LeastSquares, Rule, Sampling
from jaxortho._squares import expand_squares, tolerance_on_sample
from jaxortho._survey import SAMPLE_ROWS, Survey
from jaxortho._table import Table

MAX_NOISY = 8


def moments_may_suffice(request: Request) -> bool:
    return False


def check(request: Request, survey: Survey, faults: Array) -> None:
    assert request.starts is not None
    layout, model, choices = request.data.layout, request.model, Choices(request.model)
    free = sum(np.isnan(choices.fixed(name, start.shape[1:])).sum() for name, start in request.starts.items())
    for name, start in request.starts.items():
        flag(faults, ~np.isfinite(start).reshape(len(start), -1).all(1), f"start {name!r} is not finite.")
    if isinstance(model, Custom):
        flag_too_few(faults, survey, free)
        return
    flag_too_few(faults, survey, -(-(free + bool(resolve_scatter(request))) // max(layout.q, 1)))
    constant = (survey.low.z == survey.high.z)[:, : layout.p, 0].all(1)
    flag(faults, constant & (free > max(layout.q, 1)), "x is constant.")
    along_y = layout.q and not isinstance(request.rule, LeastSquares)
    flag_rows_without_noise(faults, request, survey, slice(layout.p if along_y else 0, None))


def plan(request: Request, survey: Survey, table: Table) -> Iterator[tuple[Array, Problem]]:
    data, model, rule, starts, function = request
    assert starts is not None
    layout, count = data.layout, survey.moments.count
    function = function or trace(model, layout, {name: start.shape[1:] for name, start in starts.items()})
    if isinstance(model, Custom):
        yield (np.arange(len(count)), _custom(request, Free(p=layout.p, q=layout.q, function=function), survey, table))
        return
    frame = frame_for(request, survey, table)
    sample, noisy = frame.standardise(survey.sample), noisy_predictors(request, survey, frame)
    scatter, implicit = resolve_scatter(request), isinstance(model, Implicit)
    stated = 0 if implicit or isinstance(rule, LeastSquares) else stated_components(model)
    require(layout.q <= 1 or stated or stated is None or scatter != "orthogonal" or isinstance(rule, ODR), _FLAT)
    components = np.full(len(count), 1 if stated is None else stated)
    if stated is None and not isinstance(rule, Grid):
        # On a curve the population's shape matters, so one Gaussian is kept only where x looks like one.
        telling = sample._replace(weight=survey.telling)
        mixed = (non_normality(telling, noisy, count) > 4.0) & (count >= 50) & (noisy.sum(1) <= 3)
        components[mixed] = components_for_a_curve(telling, noisy, count)[mixed]
    components[~noisy.any(1)] = 0
    for members in groups(noisy, components, count > SAMPLE_ROWS, survey.high.var.any((1, 2))):
        columns = tuple(np.flatnonzero(noisy[members[0]]).tolist())
        require(len(columns) <= MAX_NOISY or not stated_needs_nodes(request), _MANY.format(len(columns)))
        form = (Level if implicit else Explicit)(
            p=layout.p,
            q=layout.q,
            scatter=scatter,
            outliers=bool(model.outliers),
            noisy=columns,
            components=int(components[members[0]]),
            function=function,
        )
        own_starts, own_survey, own_frame, own_sample = take((starts, survey, frame, sample), members)
        planner = _Planner(request._replace(starts=own_starts), form, own_survey, own_frame, own_sample)
        if isinstance(rule, LeastSquares):
            yield members, planner.least_squares(table.take(members))
        else:
            for subset, problem in planner.likelihood(table.take(members)):
                yield members[subset], problem


_FLAT = "A flat population with orthogonal scatter needs a single response."
_MANY = f"A curve with {{}} noisy predictors is past the limit of {MAX_NOISY}. Use ODR, or mark exact columns."


def stated_needs_nodes(request: Request) -> bool:
    return bool(request.data.layout.q) and not isinstance(request.rule, LeastSquares)


def _as_given(starts: dict[str, Array]) -> list[Parameter]:
    # A hair off the start: at a whole exponent, x**b is defined for negative x but has no derivative in b.
    return [
        Parameter(name, start * (1 + 1e-12), np.where(start == 0, 1.0, abs(start))) for name, start in starts.items()
    ]


def _problem(
    form: Form,
    parameters: list[Parameter],
    choices: Choices,
    rule: Rule,
    frame: Frame,
    survey: Survey,
    table: Table,
    sample: Rows,
) -> Problem:
    space, numbers = build_space(parameters, choices, rule)
    members = len(numbers)
    constants, never = Constants(numbers, frame, survey.moments.count, {}), np.zeros(members, bool)
    return Problem(Density(form, space), constants, table, sample, no_trouble(members), never, never, survey.rows)


def _from_first_fit(
    first: Problem, optimum: Optimum, root: Array, names: tuple[str, ...], rule: Rule
) -> tuple[list[Parameter], Array]:
    """Starts at the optimum, under priors that hold a hundredth of one row's information."""
    trouble, density = no_trouble(first.members), first.density
    # A search that stopped short still gives a start, and the posterior's own checks judge what follows.
    flag_failures(trouble, density, optimum._replace(converged=optimum.local.finite))
    values, jacobian = describe(first, optimum.position)
    spread = np.sqrt(np.square(jacobian @ root).sum(-1))
    usable = (trouble == "")[:, None] & (spread > 0)
    one_row = np.maximum(spread * np.sqrt(first.constants.count[:, None]), 1e-14 * abs(values))
    size = np.maximum(abs(values), abs(jacobian).max(-1))  # at least that of the user's start, or 1 for a start of 0
    one_row = np.where(usable, one_row, np.where(size > 0, size, 1.0))
    start, scale = (unflatten(density.shapes, flat) for flat in (values, one_row))
    parameters = [Parameter(name, start[name], scale[name], (Normal, start[name], 10 * scale[name])) for name in names]
    if not isinstance(rule, Sampling):
        return parameters, trouble
    evaluate = expand if optimum.local.squares is None else expand_squares
    rates = skews(lambda at: evaluate(density, at, first.constants, first.table), optimum.position, root)
    rates = np.where(usable & ~is_mixed(first)[:, None], matvec(np.where(jacobian == 0, 0.0, 1 / jacobian), rates), 0.0)
    rate, reach = (unflatten(density.shapes, flat) for flat in (rates, np.where(usable, 3 * spread, np.inf)))
    return [own._replace(skew=Skew(rate[own.name], reach[own.name])) for own in parameters], trouble


def _trouble_despite_priors(first: Problem, optimum: Optimum, choices: Choices, trouble: Array) -> Array:
    """The data need not determine what the user's priors do."""
    informed = first.density.space.per_position(
        lambda slot, i: choices.get("priors", slot.name, slot.shape)[i] is not None
    )
    if not informed.any() or (trouble == "").all():
        return trouble

    def held(matrix: Array) -> Array:
        return None if matrix is None else np.where(informed | informed[:, None], np.eye(len(informed)), matrix)

    local = optimum.local._replace(hessian=held(optimum.local.hessian), squares=held(optimum.local.squares))
    trouble = no_trouble(len(trouble))
    flag_failures(trouble, first.density, optimum._replace(local=local, converged=local.finite))
    return np.where(informed.all(), "", trouble)


def _custom(request: Request, form: Free, survey: Survey, table: Table) -> Problem:
    assert request.starts is not None
    choices, ones, names = Choices(request.model), np.ones_like(survey.moments.mean), form.function.names
    table = standardised(table, survey.sample, lambda rows: rows)
    place = (Frame(0 * ones, ones, 0 * ones), survey, table, survey.sample)
    if isinstance(request.rule, MLE):
        return _problem(form, _as_given(request.starts), choices, request.rule, *place)
    first = _problem(form, _as_given(request.starts), choices, MAP(), *place).on_sample(survey.sample)
    mode = find_mode(first, 1e-4)
    parameters, trouble = _from_first_fit(first, mode, inverse_root(mode.local.hessian), names, request.rule)
    trouble = _trouble_despite_priors(first, mode, choices, trouble)
    return replace(_problem(form, parameters, choices, request.rule, *place), trouble=trouble, hopeless=trouble != "")


class _Planner:
    def __init__(self, request: Request, form: Bent, survey: Survey, frame: Frame, sample: Rows) -> None:
        assert request.starts is not None
        self.request, self.form, self.survey, self.frame, self.sample = request, form, survey, frame, sample
        self.choices, self.starts, self.count = Choices(request.model), request.starts, survey.moments.count

    def squares_problem(self, choices: Choices, table: Table, sample: Rows) -> Problem:
        form = replace(self.form, outliers=False, components=0)
        parameters = [*_as_given(self.starts), least_squares_sigma(form.scatter, len(self.count))]
        return _problem(form, parameters, choices, ODR(), self.frame, self.survey, table, sample)

    def least_squares(self, table: Table) -> Problem:
        stand_in, unit = weigh_for_least_squares(self.form.scatter, self.frame)

        def weigh(rows: Rows) -> Rows:
            return rows._replace(var=rows.var + stand_in)

        sample = weigh(self.sample)
        problem = self.squares_problem(
            self.choices, standardised(table, sample, lambda rows: weigh(self.frame.standardise(rows))), sample
        )
        problem.constants.extra["unit"] = unit
        found = searched(problem.on_sample(sample), tolerance_on_sample(problem), quick=True)
        return replace(found, table=problem.table, rows=problem.rows)

    def likelihood(self, table: Table) -> Iterator[tuple[Array, Problem]]:
        form, frame, sample, rule = self.form, self.frame, self.sample, self.request.rule
        of_function = self.choices.only(form.function.names)
        first = first_fit(self.squares_problem(of_function, table, sample), form, self.survey.telling)
        parameters, trouble = _from_first_fit(first.problem, first.optimum, first.root, form.function.names, rule)
        mixed = is_mixed(first.problem) & (trouble == "")
        trouble = _trouble_despite_priors(first.problem, first.optimum, of_function, trouble)
        parameters += first.scatter + self.population(first)
        table = standardised(table, sample, frame.standardise)

        def posed_for(rule: Rule) -> Problem:
            problem = _problem(form, parameters, self.choices, rule, frame, self.survey, table, sample)
            return _mixed_like(first, mixed, problem) if mixed.any() and not isinstance(rule, Grid) else problem

        exact = first.perfect & (trouble == "") & (not self.choices.mentions("sigma"))
        problem = replace(posed_for(rule), trouble=trouble, hopeless=trouble != "", exact=exact)
        if isinstance(form, Explicit) and form.noisy:
            # A grid's position has no scale, so its rules are compared as an optimiser's would be.
            trial = posed_for(MAP() if isinstance(rule, Grid) else rule).on_sample(sample)
            root = np.where(mixed[:, None, None], np.eye(first.root.shape[1]), first.root)
            yield from with_quadrature(problem, trial, root)
        else:
            yield np.arange(problem.members), problem

    def population(self, first: FirstFit) -> list[Parameter]:
        form, telling = self.form, self.sample._replace(weight=self.survey.telling)
        if not form.components:
            return []
        cloud = cloud_of(telling, precision_weights(telling))
        noise = cloud.noise * (np.square(first.scatter[0].start)[:, None, None] if form.scatter == "errors" else 1)
        noise = noise + first.added * np.eye(form.p + form.q)
        return population_parameters(form, self.frame, cloud.mean, cloud.cov, noise, telling)


def _mixed_like(first: FirstFit, mixed: Array, problem: Problem) -> Problem:
    """A parameter's unit is its own spread, so the mixing is its covariance's root with rows of length 1."""
    root = first.problem.density.space.mixing(first.problem.constants.table) @ first.root
    mixing = root / np.linalg.norm(root, axis=-1, keepdims=True)
    return with_mixing(problem, np.where(mixed[:, None, None], mixing, np.eye(root.shape[-1])))
