"""From a model's parameters and the user's choices to a ParameterMap and its table."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import Needs
from jaxortho._parameters.parameter_map import (
    HELD,
    KNEE,
    LOC,
    LOWER,
    PRIOR,
    SCALE,
    SKEW,
    UPPER,
    ParameterMap,
    Role,
    Slot,
)
from jaxortho._parameters.priors import Exponential, Foreign, HalfNormal, Prior, SinhNormal, Uniform
from jaxortho._runtime.array_types import Floats, PerSet, SetMatrices, SetVectors
from jaxortho._runtime.exceptions import require


class Skew(NamedTuple):
    """A parameter is best sampled through `exp(rate * t)`."""

    rate: Floats
    reach: Floats  # of the posterior; a bound that is nearer keeps its own transform


class Parameter(NamedTuple):
    """What a model says of one parameter. Arrays are (data sets, *shape)."""

    name: str
    start: Floats
    scale: Floats  # about the change that one row could detect
    prior: tuple[Any, ...] = (None,)  # the default: a Prior class, then its parameters
    kind: str = "real"  # or "positive", "fraction", "sphere", "fixed", "estimated"
    fold: Floats | None = None  # for scatter that may be 0: the least that could be told from 0
    known_as: str | None = None  # the name that the user's options go by
    follows: bool = False  # as in `Slot`
    skew: Skew | None = None
    role: Role = Role.SURFACE
    shown_as: str | None = None  # as in `Slot`
    knee: Floats | None = None  # as in `Slot`


_NATURAL_RANGE = {"positive": (0.0, np.inf), "fraction": (0.0, 1.0)}


def build_parameter_map(
    parameters: list[Parameter], choices: Choices, needs: Needs
) -> tuple[ParameterMap, SetMatrices]:
    """The map, with its table of numbers (data sets, rows, elements). Position 0 is the start."""
    parameters = [parameter for parameter in parameters if parameter.start[0].size]
    slots, tables = zip(*(_slot(parameter, choices, needs) for parameter in parameters))
    choices.refuse_unknown([parameter.known_as or parameter.name for parameter in parameters])
    parameter_map = ParameterMap(slots, needs.unbounded)
    reported = [kind for slot in slots if slot.role is not Role.POPULATION for kind in slot.kinds]
    require(parameter_map.size and set(reported) - {"fixed"}, "Every parameter is fixed, so there is nothing to fit.")
    return parameter_map, np.concatenate(tables, -1)


def _slot(parameter: Parameter, choices: Choices, needs: Needs) -> tuple[Slot, SetMatrices]:
    name, shape = parameter.known_as or parameter.name, parameter.start.shape[1:]
    members = len(parameter.start)
    parameter_table = np.zeros((members, PRIOR.stop, math.prod(shape)))
    parameter_table[:, LOC], parameter_table[:, SCALE] = (
        parameter.start.reshape(members, -1),
        parameter.scale.reshape(members, -1),
    )
    default, *numbers = parameter.prior
    if not (needs.priors or parameter.follows):
        default, numbers = None, []
    for row, value in enumerate(numbers, PRIOR.start):
        parameter_table[:, row] = np.reshape(value, (members, -1)) if np.ndim(value) else value
    kinds, families = [], []
    given = [choices.get(option, name, shape) for option in ("fixed", "priors", "bounds")]
    for index, (fixed, prior, bounds) in enumerate(zip(*given)):
        own = parameter_table[..., index]
        if isinstance(prior, Prior):
            own[:, PRIOR] = (*prior.parameters, 0, 0, 0)[:3]
        ranges = [_NATURAL_RANGE.get(parameter.kind, (-np.inf, np.inf)), bounds or (-np.inf, np.inf)]
        if prior is not None:
            ranges.append(tuple(np.resize(end, len(given[0]))[index] for end in prior.support))
        elif parameter.prior[0] is Uniform:
            ranges.append(parameter.prior[1:])
        lower, upper = max(low for low, _ in ranges), min(high for _, high in ranges)
        require(lower < upper, f"The bounds and the prior of {name!r} leave it no room.")
        own[:, LOWER], own[:, UPPER] = lower, upper
        if fixed is not None:
            require(prior is None, f"{name!r} is fixed, so it cannot have a prior.")
            low, high = max(ranges[0][0], ranges[1][0]), min(ranges[0][1], ranges[1][1])
            require(low <= fixed <= high and np.isfinite(fixed), f"fixed {name!r} lies outside [{low}, {high}].")
            own[:, LOC], kind = fixed, "fixed"
        elif parameter.kind in HELD:
            require(prior is None, f"This fit does not estimate {name!r}, so it cannot have a prior.")
            kind = parameter.kind
        else:
            may_fold = prior is None or isinstance(prior, HalfNormal | Exponential | SinhNormal)
            kind = _place(own, parameter, index, needs, may_fold and (lower, upper) == (0, np.inf))
            if parameter.skew:
                own[:, SKEW] = _skew_beyond_bounds(parameter, index, lower, upper, own[:, SCALE])
            if parameter.knee is not None:
                _bend_at_knee(own, parameter.knee.reshape(members, -1)[:, index], kind)
        kinds.append(kind)
        families.append(None if kind in HELD else default if prior is None else _family(prior))
    target = name if any(given[1]) else parameter.name
    follows, skewed = parameter.follows and not needs.every_parameter, parameter.skew is not None
    slot = Slot(parameter.name, shape, tuple(kinds), tuple(families), target, follows, skewed)
    return slot._replace(
        role=parameter.role, shown_as=parameter.shown_as, kneed=parameter.knee is not None
    ), parameter_table


def _bend_at_knee(own: SetVectors, knee: PerSet, kind: str) -> None:
    own[:, KNEE] = knee
    if kind == "folded":
        own[:, SCALE] /= np.hypot(own[:, LOC], knee)
        own[:, LOC], own[:, UPPER] = np.arcsinh(own[:, LOC] / knee), own[:, UPPER] / knee


def _family(prior: Any) -> Any:
    return prior if isinstance(prior, Foreign) else type(prior)


def _place(own: SetVectors, parameter: Parameter, index: int, needs: Needs, may_fold: bool) -> str:
    """Choose the element's transform, and rewrite its start and scale in the raw coordinate."""
    start, scale, (lower, upper) = own[:, LOC].copy(), own[:, SCALE].copy(), own[0, [LOWER, UPPER]]
    if parameter.kind == "sphere":
        return "sphere"
    if needs.own_values:
        own[:, LOC], own[:, SCALE] = 0.0, 1.0
        return "real"
    if may_fold and parameter.fold is not None:
        own[:, UPPER] = parameter.fold.reshape(len(own), -1)[:, index]
        return "folded"
    if lower == -np.inf and upper == np.inf:
        return "real"
    margin = np.minimum(0.01 * scale, 0.01 * (upper - lower))
    if (lower, upper) != _NATURAL_RANGE.get(parameter.kind) and not needs.unbounded:
        # An optimum may lie on a bound, where a transform would flatten its standard error to 0.
        margin *= parameter.kind != "real"
        own[:, LOC] = np.clip(start, lower + margin, upper - margin)
        return "real"
    start = np.clip(start, lower + margin, upper - margin)
    above, below = start - lower, upper - start
    own[:, SCALE] = np.minimum(scale * (1 / above + 1 / below), 1.0)
    if np.isfinite(lower) and np.isfinite(upper):
        own[:, LOC] = np.log(above / below)
        return "between"
    own[:, LOC] = np.log(np.minimum(above, below))
    return "above" if np.isfinite(lower) else "below"


def _skew_beyond_bounds(parameter: Parameter, index: int, lower: float, upper: float, scale: PerSet) -> PerSet:
    """For each unit of the position: what is left of the rate after the bend of the bounds' own transform."""
    assert parameter.skew is not None
    start, rate, reach = (array.reshape(len(scale), -1)[:, index] for array in (parameter.start, *parameter.skew))
    above, below = 1 / (start - lower), 1 / (upper - start)
    skew = (rate - above + below) * scale / np.where(above + below > 0, above + below, 1.0)
    clear = (lower < start - reach) & (start + reach < upper)
    return np.where(clear & (abs(skew) > 1e-9), skew, 1e-9)  # it is a divisor
