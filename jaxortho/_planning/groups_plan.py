"""A problem that was planned on all rows pooled, with their groups put in.

Pooled rows give poor scales where the groups lie far apart. So a first fit, on a sample of the groups, gives the start,
the scales, the sites and the spreads' priors.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.packing import counted_rows, packed, source_of
from jaxortho._data.rows import Rows, pick
from jaxortho._inference.mode import find_mode
from jaxortho._inference.newton import Optimum
from jaxortho._inference.outcome import describe
from jaxortho._inference.problem import InGroups, Problem
from jaxortho._model.curve import CurveSurface
from jaxortho._model.grouped import Grouped
from jaxortho._model.likelihood import Surface
from jaxortho._model.posterior import Posterior
from jaxortho._model.site_search import SiteSearch, with_sites
from jaxortho._model.sites import REFERENCE
from jaxortho._model.varying import Element, Varying
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.parameter_map import Funnel, ParameterMap, Role
from jaxortho._parameters.priors import Uniform
from jaxortho._parameters.shapes import Values, unflatten
from jaxortho._planning.group_nodes import rules_for_groups, rules_for_x, with_enough_nodes
from jaxortho._planning.request import Request
from jaxortho._planning.spreads import one_row_scales, spread_parameters, varying_for
from jaxortho._runtime.array_types import Floats, ParameterTable, Position
from jaxortho._runtime.arrays import diagonal, next_power_of_two
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import FIRST_FITS_OF_GROUPS, MODE_FOR_SAMPLING, SAMPLE_GROUPS, SAMPLE_ROWS, SITES_STALE

# The pooled problem with these parameters. It has the data set's constants, and its rows standardised.
Posing = Callable[[list[Parameter]], Problem]


class _State(NamedTuple):
    """What the next fit starts from. The spreads' arrays have an entry for each effect."""

    parameters: list[Parameter]  # all but the spreads
    spreads: Floats
    resolution: Floats
    fitted: Values  # the starts and scales of the spreads' own parameters, once there has been a fit
    scales: Values


def grouped_problem(
    request: Request, surface: Surface, parameters: list[Parameter], choices: Choices, posing: Posing, pooled: Any
) -> Problem:
    """Of one data set. `pooled` is the source of its standardised rows."""
    planner = _Planner(request, surface, [own._replace(skew=None) for own in parameters], choices, posing, pooled)
    return planner.problem()


class _Planner:
    def __init__(
        self,
        request: Request,
        surface: Surface,
        parameters: list[Parameter],
        choices: Choices,
        posing: Posing,
        pooled: Any,
    ) -> None:
        rows, self.engine, self.choices, self.posing = counted_rows(pooled), pooled.engine, choices, posing
        self.units, self.present = packed(rows)
        self.count, self.rows = len(self.present), float(rows.weight.sum())
        require(self.count > 1, "groups has only one key. Leave it out.")
        require(rows.size > self.count, "Every group has a single row, so the rows are independent. Leave out groups.")
        self.varying = varying_for(request.model, request.data.layout, surface, parameters, choices)
        if surface.curved and surface.noisy:
            surface = replace(surface, quadrature=rules_for_x(cast(CurveSurface, surface))[0][0], moving_nodes=True)  # type: ignore[call-arg]
        likelihood = Grouped.around(surface, self.varying, self.units)
        self.likelihood = replace(likelihood, nodes=rules_for_groups(likelihood.by_nodes)[0])
        scales = one_row_scales(parameters)
        self.reach = np.array([_element(scales, own) for own in self.varying.effects])
        resolution = self.reach * np.sqrt(self.count / self.rows)
        self.state = _State(parameters, 0.6 * self.reach, resolution, {}, {})

    def problem(self) -> Problem:
        problem = self.posed()
        if (problem.no_answer | problem.perfect_fit).any():
            return self.with_sites(problem) if self.likelihood.by_nodes else problem
        for _ in range(FIRST_FITS_OF_GROUPS):
            problem = self.with_sites(problem) if self.likelihood.by_nodes else problem
            mode = find_mode(problem.on_sample(problem.sample), MODE_FOR_SAMPLING)
            settled = self.start_from(problem, mode)
            before, problem = problem, self.posed()
            if settled:
                break
        if self.varying.effects:
            problem = self.with_sites(problem, adopt_resolution=True)
        return with_enough_nodes(_with_funnels_along(problem, self.varying, _rescaled(before, problem, mode)))

    def parameters(self) -> list[Parameter]:
        own, spreads, resolution, fitted, scales = self.state
        found = spread_parameters(self.varying, self.choices, spreads, resolution, self.reach, self.count)
        return [
            *own,
            *(_restarted(each, fitted, scales) if each.knee is None else _scaled(each, scales) for each in found),
        ]

    def posed(self) -> Problem:
        pooled = self.posing(self.parameters())
        parameter_map = pooled.posterior.parameter_map
        funnels = _funnels(parameter_map, self.varying) if parameter_map.sampled else ()
        table = parameter_map.table_with(
            pooled.constants.parameter_table, np.zeros((1, len(funnels), parameter_map.size))
        )
        posterior = Posterior(self.likelihood, replace(parameter_map, funnels=funnels))
        constants = pooled.constants._replace(parameter_table=table, groups=np.array([1.0 * self.count]))
        return self.on_units(
            replace(pooled, posterior=posterior, constants=constants), InGroups(self.units, self.present)
        )

    def on_units(self, problem: Problem, groups: InGroups) -> Problem:
        units = groups.units
        size = max(SAMPLE_GROUPS, SAMPLE_ROWS // next_power_of_two(self.likelihood.places))
        sample = units if units.size <= 2 * size else _evenly(units, size)
        source = source_of(units, self.engine)
        return replace(problem, source=source, sample=sample, row_count=np.array([units.size]), groups=groups)

    def with_sites(self, problem: Problem, adopt_resolution: bool = False) -> Problem:
        """As they are at the problem's start."""
        flat, jacobian = describe(problem, np.zeros((1, problem.posterior.parameter_map.size)))
        values, steps = (unflatten(problem.posterior.shapes, own[0]) for own in (flat, np.abs(jacobian).max(-1)))
        steps = {name: np.where(own > 0, own / np.sqrt(self.rows), 1e-30) for name, own in steps.items()}
        frame = Frame(*(own[0] for own in problem.constants.frame))
        reach = np.hypot(self.state.spreads, self.state.resolution)
        search = SiteSearch(self.likelihood, self.units, self.engine, frame, values, reach)
        sites, reference = search.sites(steps)
        if adopt_resolution:
            self.state = self.state._replace(resolution=search.resolution())
            problem = self.posed()
        groups = InGroups(self.units, self.present, sites, reference)
        if not self.likelihood.by_nodes:
            return replace(problem, groups=groups)
        extra = problem.constants.extra | {REFERENCE: jax.tree.map(lambda own: np.asarray(own)[None], reference)}
        problem = replace(problem, constants=problem.constants._replace(extra=extra))
        return self.on_units(problem, groups._replace(units=with_sites(self.units, sites)))

    def start_from(self, problem: Problem, mode: Optimum) -> bool:
        """Also whether that changed so little that another first fit would add nothing."""
        if not mode.local.finite[0]:
            return True
        parameter_map, curvature = problem.posterior.parameter_map, diagonal(mode.local.hessian)[0]
        # A step of 1 is what one row could detect, or for few and large groups a few dozen standard errors.
        factor = np.sqrt(min(self.rows, 200 * self.count) / np.where(curvature > 0, curvature, np.nan))
        factor = np.where(parameter_map.sampled_entries, np.clip(np.nan_to_num(factor, nan=1.0), 1e-3, 10), 1.0)
        arguments = mode.position, problem.constants.parameter_table
        flat, slopes = self.engine.for_work(1).map(_own_values, parameter_map, arguments, 1)
        shapes = tuple((slot.name, slot.shape) for slot in parameter_map.slots)
        fitted, scales = unflatten(shapes, flat), unflatten(shapes, abs(slopes) @ factor)
        scales = {
            own.name: np.where(scales[own.name] > 0, scales[own.name], own.scale)
            for own in self.parameters()
            if own.name in scales
        }
        spreads = np.array(
            [fitted[self.varying.spread_name(name)].ravel()[index] for name, index in self.varying.effects]
        )
        parameters = [_restarted(own, fitted, scales) for own in self.state.parameters]
        self.state = _State(parameters, spreads, self.state.resolution, fitted, scales)
        # Sites hold for a wide range of the surface's parameters, but not of the noise's or the population's.
        moved = abs(mode.position[0]) * np.sqrt(abs(curvature) / self.rows)  # in what one row could detect
        spreads_own = parameter_map.per_position(lambda slot, _: slot.kneed or slot.role is Role.SPREAD)
        of_noise = ~problem.posterior.of_surface & ~spreads_own & parameter_map.sampled_entries
        stale = self.likelihood.by_nodes and (moved[of_noise] > SITES_STALE).any()
        return bool(mode.converged[0] and factor.min() > 0.03 and not stale)


def _element(values: Values, element: Element) -> float:
    return float(np.ravel(values[element.name])[element.index])


def _scaled(spread: Parameter, scales: Values) -> Parameter:
    return spread._replace(scale=scales.get(spread.name, spread.scale))


def _restarted(parameter: Parameter, fitted: Values, scales: Values) -> Parameter:
    if parameter.name not in fitted:
        return parameter
    start, scale = fitted[parameter.name], scales[parameter.name]
    if parameter.prior[0] is Uniform:  # a difference quotient must not step beyond its range
        scale = np.minimum(scale, parameter.prior[2] - parameter.prior[1])
    if parameter.fold is None:
        return parameter._replace(start=start, scale=scale)
    fold = parameter.fold * scale / parameter.scale
    return parameter._replace(start=np.maximum(start, 0.3 * fold), scale=scale, fold=fold)


def _own_values(parameter_map: ParameterMap, position: Position, table: ParameterTable) -> tuple[Floats, Floats]:
    """Those of the slots, with their Jacobian."""

    def flat(at: Position) -> Floats:
        return jnp.concatenate([own.ravel() for own in parameter_map.decode(at, table)[0].values()])

    return flat(position), jax.jacfwd(flat)(position)


def _evenly(units: Rows, size: int) -> Rows:
    """A sample that stands for all, spread evenly over the units' weights."""
    real = np.argsort(units.weight[0], kind="stable")[(units.weight[0] == 0).sum() :]
    sample = pick(units, real[((np.arange(size) + 0.5) * len(real) / size).astype(int)][None])
    return sample._replace(weight=sample.weight * (units.weight.sum() / sample.weight.sum()))


def _funnels(parameter_map: ParameterMap, varying: Varying) -> tuple[Funnel, ...]:
    """Each common value that is sampled, with its spread."""
    entries = [tuple(own) for own in parameter_map.per_position(lambda slot, index: (slot.name, index))]
    found = []
    for name, index in varying.effects:
        names = ("height", "intercept") if varying.is_line and name in ("height", "intercept") else (name,)
        spread = (varying.spread_name(name), str(index))
        for entry in (entries.index(own) for own in ((each, str(index)) for each in names) if own in entries):
            if spread in entries and parameter_map.sampled_entries[entry]:
                found.append(Funnel(entry, entries.index(spread)))
    return tuple(found)


def _rescaled(before: Problem, after: Problem, mode: Optimum) -> Floats:
    """The Hessian of the first fit, for a position with the new scales."""
    old, new = (own.posterior.parameter_map.scales(own.constants.parameter_table)[0] for own in (before, after))
    return cast(Floats, np.nan_to_num(mode.local.hessian[0]) * np.outer(new / old, new / old))


def _with_funnels_along(problem: Problem, varying: Varying, hessian: Floats) -> Problem:
    """A spread stretches only that part of its common value which the surface's other parameters do not explain."""
    parameter_map = problem.posterior.parameter_map
    if not parameter_map.funnels:
        return problem
    entries = [own.entry for own in parameter_map.funnels]
    others = problem.posterior.of_surface & ~np.isin(np.arange(parameter_map.size), entries)
    along = np.nan_to_num(hessian[entries] / diagonal(hessian)[entries, None], posinf=0.0, neginf=0.0) * others
    table = parameter_map.table_with(problem.constants.parameter_table, (along + np.eye(len(hessian))[entries])[None])
    return replace(problem, constants=problem.constants._replace(parameter_table=table))
