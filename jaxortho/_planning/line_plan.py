"""Check a Linear model against the data, and group the data sets by the structure that each needs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._inference.problem import Problem
from jaxortho._model.line import LineSurface
from jaxortho._model.line_given_x import LineGivenX
from jaxortho._model.population import POPULATION_NAMES, IntegratedPopulation, population_with
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.choices import Choices
from jaxortho._planning.given_x_plan import may_integrate
from jaxortho._planning.line_planner import LinePlanner
from jaxortho._planning.population_choice import (
    errors_follow_values,
    may_hide_its_shape,
    non_normality,
    too_wide_to_sample,
    within_groups,
)
from jaxortho._planning.readings_plan import leans_on_the_population, reaches_the_unseen, traits_of, with_readings
from jaxortho._planning.request import (
    Request,
    flag_rows_without_noise,
    flag_too_few,
    frame_for,
    noise_of,
    noisy_predictors,
    resolve_scatter,
    stated_components,
)
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.arrays import groups, take
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import (
    COMPONENTS_FOR_THE_UNSEEN,
    LEAST_ROWS_FOR_A_MIXTURE,
    LINE_COMPONENTS,
    LINE_MIXTURE_PREDICTORS,
    NOT_NORMAL,
)


def line_moments_may_suffice(request: Request) -> bool:
    model, allowed = request.model, Shortcut.MOMENTS in noise_of(request).shortcuts
    independent = not request.data.row_cov and request.data.groups is None
    return allowed and independent and model.scale != "robust" and (stated_components(model) or 1) == 1


def check_line(request: Request, overview: Overview, faults: Status) -> None:
    layout = request.data.layout
    require(layout.q == 1, f"y has {layout.q} columns, but a line has one response. Use Curve, or fit_many.")
    choices = Choices(request.model, layout.names[:-1])
    free = np.append(np.isnan(choices.fixed("beta", (layout.p,))), not request.data.has_errors)
    shifts = np.isnan(choices.fixed("intercept", ()))[0]
    sigma = resolve_scatter(request) and not choices.fixed("sigma", ()) >= 0
    flag_too_few(faults, overview, free[:-1].sum() + shifts + bool(sigma))
    constant = (overview.low.z == overview.high.z)[..., 0] & free
    faults.flag(Code.BAD_DATA, constant.any(1), lambda m: f"Column {layout.names[constant[m].argmax()]!r} is constant.")
    flag_rows_without_noise(faults, request, overview, slice(None))


def plan_line(request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
    data, model, needs, *_ = request
    frame, count = frame_for(request, overview, source), overview.moments.count
    sample = frame.standardise(overview.sample)
    noisy, noise = noisy_predictors(request, overview, frame), noise_of(request)
    equal, limits = overview.equal_errors, overview.has_limits
    stated = 0 if needs.distances else stated_components(model)
    components = np.full(len(count), 1 if stated is None else stated)
    # One Gaussian would leave a long tail of x to the outliers, whose orthogonal scatter runs along the surface too.
    telling, outlying = sample._replace(weight=overview.telling), noise.heavy_tails and noise.scatter == "orthogonal"
    leans = leans_on_the_population(overview)
    if stated is None and not (needs.own_values or data.row_cov) and (~equal | limits | outlying | leans).any():
        shape_matters = ~equal & errors_follow_values(telling, count) | limits | outlying | leans
        if shape_matters.any():
            skewed = (
                (
                    (non_normality(within_groups(telling, overview, frame), noisy, count) > NOT_NORMAL)
                    | may_hide_its_shape(request)
                )
                & (count >= LEAST_ROWS_FOR_A_MIXTURE)
                & (noisy.sum(1) <= LINE_MIXTURE_PREDICTORS)
            )
            components[shape_matters & skewed] = LINE_COMPONENTS
            components[skewed & reaches_the_unseen(request, overview)] = COMPONENTS_FOR_THE_UNSEEN
    components[~noisy.any(1)] = 0
    alike, bare = equal & ~limits, np.logical_not(overview.high.var.any((1, 2)))
    for members in groups(noisy, components, alike & (components <= 1), bare, *traits_of(request, overview)):
        first, choices = members[0], Choices(model, data.layout.names[:-1])
        columns, population = tuple(np.flatnonzero(noisy[first]).tolist()), population_with(int(components[first]))
        surface = LineSurface(p=data.layout.p, q=1, noise=noise, population=population, noisy=columns)
        surface = cast(LineSurface, with_readings(surface, request, overview, int(first)))
        reduced = bool(alike[first]) and Shortcut.MOMENTS in surface.shortcuts
        if reduced and bare[first] and components[first] == 1 and not choices.mentions(*POPULATION_NAMES):
            surface = replace(surface, population=IntegratedPopulation(maximised=not needs.priors))
        wide = too_wide_to_sample(surface, needs, choices, take(telling, members), count[members])
        for subset in groups(wide):
            chosen, is_wide = members[subset], bool(wide[subset[0]])
            kind = LineGivenX(**vars(surface)) if is_wide and may_integrate(surface) else surface
            own = (overview, frame, sample) if len(chosen) == len(count) else take((overview, frame, sample), chosen)
            planner = LinePlanner(request, kind, choices, is_wide and needs.unbounded, *own)
            yield chosen, planner.problem(source.take(chosen), reduced)
