"""What varies between groups, and the parameters of its spread, with their starts and default priors."""

import math
from typing import Any

import numpy as np

from jaxortho._data.dataset import Layout
from jaxortho._model.likelihood import Surface
from jaxortho._model.varying import Element, Varying
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.priors import SinhNormal, Uniform
from jaxortho._parameters.shapes import element_names
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import MAX_GROUP_EFFECTS, MOST_CORRELATION, PRIOR_SPREAD


def varying_for(model: Any, layout: Layout, surface: Surface, parameters: list[Parameter], choices: Choices) -> Varying:
    shapes = {own.name: own.start.shape[1:] for own in parameters if own.start.size}
    is_line = not surface.curved
    named = {"beta": (surface.p,), "intercept": ()} if is_line else {name: shapes[name] for name in model.starts}
    # A choice for each name hands out its elements, in all the spellings that `fixed` takes.
    asked = Choices(None, choices.labels)
    asked.options["fixed"] = dict.fromkeys(model.varying_names, 1.0)
    effects = [
        Element(name, int(j)) for name, shape in named.items() for j in np.flatnonzero(asked.fixed(name, shape) == 1)
    ]
    unknown = [name for name in model.varying_names if name not in asked.known]
    require(not unknown, f"vary: {unknown} is not among this model's parameters, {list(named)}.")
    require(len(effects) <= 2 or _uncorrelated(choices) or not choices.mentions("tau_corr"), _CORRELATIONS)
    stated = len(effects) > 1 and choices.mentions("tau_intercept", "tau_corr")
    if is_line and not stated and (Element("intercept", 0) in effects or not effects):
        named = {"beta": named["beta"], "height": ()}
        effects = [Element("height", 0) if own.name == "intercept" else own for own in effects]
    located = named | dict(surface.readings.shared)
    if surface.population.components:
        located |= {"x_mean": (len(surface.noisy),)} | {name: shapes[name] for name in ["x_trend"] if name in shapes}
        effects += [Element("x_mean", index) for index in range(len(surface.noisy))]
    require(
        len(effects) <= MAX_GROUP_EFFECTS,
        f"Each group would have {len(effects)} values of its own, counting each noisy predictor's mean; the limit is "
        f'{MAX_GROUP_EFFECTS}. Name single elements, as in vary=("intercept", "beta[0]").',
    )
    return Varying(tuple(located.items()), tuple(effects), is_line)


_CORRELATIONS = "Where more than two parameters vary, tau_corr can only be fixed at 0."


def _uncorrelated(choices: Choices) -> bool:
    return bool(np.all(np.equal(choices.options["fixed"].get("tau_corr", 1), 0)))


def one_row_scales(parameters: list[Parameter]) -> dict[str, Floats]:
    """By name, for one data set. A line's height and intercept have the same."""
    scales = {own.name: own.scale[0] for own in parameters}
    for own in parameters:
        if own.shown_as == "intercept" or own.name == "intercept":
            scales = dict.fromkeys(("height", "intercept"), own.scale[0]) | scales
    return scales


def spread_parameters(
    varying: Varying, choices: Choices, start: Floats, resolution: Floats, reach: Floats, groups: int
) -> list[Parameter]:
    """Arrays have an entry for each effect. `resolution` is one group's error, and `reach` is as wide as the data.

    The groups' own estimates scatter by hypot(tau, resolution). The default prior is nearly flat in the logarithm of
    that, which gives the common value the interval of Student's t.
    """
    found, fold = [], (2 / groups) ** 0.25
    for name, shape in varying.located:
        places = [
            varying.effects.index(own) if own in varying.effects else -1 for own in varying.elements if own.name == name
        ]
        if max(places) < 0:
            continue
        called, role = varying.spread_name(name), Role.POPULATION if name == "x_mean" else Role.SPREAD
        still = [own for own, place in zip(element_names(called, shape), places) if place < 0]
        choices.options["fixed"] = dict.fromkeys(still, 0.0) | dict(choices.options["fixed"])
        tau, knee, most = (own[places].reshape(1, *shape) for own in (start, resolution, reach))
        prior = (SinhNormal, knee, PRIOR_SPREAD * np.arcsinh(np.maximum(most / knee, 3.0)))
        tau = np.maximum(tau, 0.3 * fold * knee)
        own = Parameter(called, tau, np.hypot(tau, knee), prior, "positive", fold * knee, role=role, knee=knee)
        found.append(own._replace(shown_as="tau_intercept") if called == "tau_height" else own)
    sizes = len(varying.of_surface), len(varying.effects) - len(varying.of_surface)
    for name, size, role in zip(varying.correlation_names, sizes, (Role.SPREAD, Role.POPULATION)):
        zero = np.zeros((1,) if size == 2 else (1, math.comb(size, 2)))
        even = (Uniform, -MOST_CORRELATION, MOST_CORRELATION)
        found.append(
            Parameter(name, zero, zero + 1, even, role=role, shown_as="tau_corr" if role is Role.SPREAD else None)
        )
    return [own for own in found if own.start.size]
