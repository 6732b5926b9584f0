"""From a model's parameters and the user's `priors`, `fixed` and `bounds` to a Space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array
from jaxortho._columns import numbers, value_in
from jaxortho._dataset import Layout
from jaxortho._errors import DataError, require
from jaxortho._models import POPULATION_NAMES, Linear
from jaxortho._priors import Exponential, Foreign, HalfNormal, Prior
from jaxortho._rules import MAP, Grid, Rule, Sampling
from jaxortho._snapshot import Snapshot
from jaxortho._space import HELD, LOC, LOWER, PRIOR, SCALE, SKEW, UPPER, Slot, Space
from jaxortho._units import slope_unit, unit_of


class Skew(NamedTuple):
    """A parameter is best sampled through `exp(rate * t)`."""

    rate: Array
    reach: Array  # of the posterior; a bound that is nearer keeps its own transform


class Parameter(NamedTuple):
    """What a model says of one parameter. Arrays are (data sets, *shape)."""

    name: str
    start: Array
    scale: Array  # about the change that one row could detect
    prior: tuple[Any, ...] = (None,)  # the default: a Prior class, then its parameters
    kind: str = "real"  # or "positive", "fraction", "sphere", "fixed", "estimated"
    fold: Array = None  # for scatter that may be 0: the least that could be told from 0
    known_as: str | None = None  # the name that the user's options go by
    follows: bool = False
    skew: Skew | None = None


class StatedPrior(NamedTuple):
    """The prior of one element (or, with no element, a whole parameter), as it was used."""

    name: str
    shape: tuple[int, ...]
    element: int | None
    prior: Any  # None on the sphere
    lower: float
    upper: float


def in_the_data_units(model: Any, layout: Layout) -> Any:
    """The model, with any quantities among a line's fixed slopes and intercept made bare numbers."""
    if not (isinstance(model, Linear) and model.fixed and any(unit_of(own) for own in model.fixed.values())):
        return model
    fixed, columns = dict(model.fixed), Choices(None, layout.names[:-1]).keys("beta", (layout.p,))
    columns |= {"beta": 0} if len(set(layout.units[:-1])) == 1 else {}
    for name, value in fixed.items():
        if name == "intercept":
            fixed[name] = value_in(value, layout.units[-1], "fixed['intercept']")
        elif name in columns and unit_of(value):
            unit = slope_unit(layout.units[-1], layout.units[columns[name]], unit_of(value))
            fixed[name] = value_in(value, unit, f"fixed[{name!r}]")
    return replace(model, fixed=fixed)


def element_names(name: str, shape: tuple[int, ...], labels: Sequence[str] | None = None) -> list[str]:
    if labels is not None:
        return [f"{name}[{label}]" for label in labels]
    return [f"{name}[{','.join(map(str, index))}]" if shape else name for index in np.ndindex(shape)]


class Choices:
    """The user's options by name, handed out element by element."""

    def __init__(self, model: Any, labels: Sequence[str] | None = None) -> None:
        self.options: dict[str, Mapping[str, Any]] = {
            option: getattr(model, option, None) or {} for option in ("priors", "fixed", "bounds")
        }
        self.labels = labels  # of a line's slopes
        self.known: set[str] = set()

    def mentions(self, *names: str) -> bool:
        return any(str(key).split("[")[0] in names for option in self.options.values() for key in option)

    def only(self, names: Sequence[str]) -> "Choices":
        """The options for these parameters alone."""
        own = Choices(None)
        for option, given in self.options.items():
            own.options[option] = {key: value for key, value in given.items() if str(key).split("[")[0] in names}
        return own

    def keys(self, name: str, shape: tuple[int, ...]) -> dict[str, int]:
        keys = {key: index for index, key in enumerate(element_names(name, shape)) if shape}
        if name == "beta" and self.labels:
            keys = {key: index for index, key in enumerate(element_names(name, shape, self.labels))} | keys
        return keys

    def get(self, option: str, name: str, shape: tuple[int, ...]) -> list[Any]:
        given, size = self.options[option], math.prod(shape)
        if not given:
            return [None] * size
        entries = _SPREAD[option](given.get(name), shape, f"{option}[{name!r}]")
        keys = self.keys(name, shape)
        for key in keys.keys() & given.keys():
            entries[keys[key]] = _SPREAD[option](given[key], (), f"{option}[{key!r}]")[0]
        self.known |= {name, *keys}
        return entries

    def fixed(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """The held values, with NaN where an element is free."""
        return np.array(self.get("fixed", name, shape), float)

    def refuse_unknown(self, names: list[str]) -> None:
        for option, given in self.options.items():
            unknown = [key for key in given if key not in self.known]
            require(not unknown, f"{option}: {unknown} is not among this fit's parameters, {names}.")


def _spread_numbers(value: Any, shape: tuple[int, ...], label: str) -> list[Any]:
    array = numbers(value, label).astype(float)
    require(array.shape in ((), shape), f"{label} has shape {array.shape}, but the parameter has {shape}.")
    return [None if np.isnan(entry) else float(entry) for entry in np.broadcast_to(array, shape).flat]


def _spread_priors(value: Any, shape: tuple[int, ...], label: str) -> list[Any]:
    size = math.prod(shape)
    if isinstance(value, list | tuple):
        require(len(value) == size, f"{label} has {len(value)} entries, but the parameter has {size}.")
        return [_spread_priors(entry, (), label)[0] for entry in value]
    if isinstance(value, Prior):
        columns = [_spread_numbers(parameter, shape, label) for parameter in value.parameters]
        same = all(np.ndim(parameter) == 0 for parameter in value.parameters)
        return [value] * size if same else [type(value)(*own) for own in zip(*columns)]
    usable = value is None or (hasattr(value, "log_prob") and not isinstance(value, type))
    require(usable, f"{label} must be a prior such as Normal(0, 1), or an object with log_prob.")
    if value is None:
        return [None] * size
    try:
        snapshot = Snapshot(value.log_prob, [jax.ShapeDtypeStruct(shape, np.float64)])
    except (TypeError, ValueError) as error:
        raise DataError(f"{label}: log_prob failed in JAX on a value of shape {shape}: {error}") from None
    found = snapshot.result.shape
    require(found == shape[: len(found)], f"{label} has shape {found}, but the parameter has {shape}.")
    return [Foreign(value, snapshot)] * size


def _spread_bounds(value: Any, shape: tuple[int, ...], label: str) -> list[Any]:
    if value is None:
        return [None] * math.prod(shape)
    if isinstance(value, list) and all(pair is None or isinstance(pair, tuple) for pair in value):
        require(len(value) == math.prod(shape), f"{label} needs one (low, high) for each element.")
        return [_spread_bounds(pair, (), label)[0] for pair in value]
    require(isinstance(value, list | tuple | np.ndarray) and len(value) == 2, f"{label} must be (low, high).")
    if shape == (2,) and all(np.ndim(end) == 1 for end in value):
        by_end = isinstance(value, tuple) and not any(isinstance(end, tuple) for end in value)
        require(by_end, f"{label} has two readings. Write [(low, high), (low, high)] or ([lows], [highs]).")
    low, high = (_spread_numbers(end, shape, label) for end in value)
    return [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in zip(low, high)]


_SPREAD = {"fixed": _spread_numbers, "priors": _spread_priors, "bounds": _spread_bounds}
_NATURAL_RANGE = {"positive": (0.0, np.inf), "fraction": (0.0, 1.0)}


def build_space(parameters: list[Parameter], choices: Choices, rule: Rule) -> tuple[Space, Array]:
    """The space, with its table of numbers (data sets, rows, elements). Position 0 is the start."""
    parameters = [parameter for parameter in parameters if parameter.start[0].size]
    slots, tables = zip(*(_slot(parameter, choices, rule) for parameter in parameters))
    choices.refuse_unknown([parameter.known_as or parameter.name for parameter in parameters])
    space = Space(slots, isinstance(rule, Sampling))
    reported = [kind for slot in slots if slot.name not in POPULATION_NAMES for kind in slot.kinds]
    require(space.size and set(reported) - {"fixed"}, "Every parameter is fixed, so there is nothing to fit.")
    return space, np.concatenate(tables, -1)


def _slot(parameter: Parameter, choices: Choices, rule: Rule) -> tuple[Slot, Array]:
    name, shape = parameter.known_as or parameter.name, parameter.start.shape[1:]
    members = len(parameter.start)
    table = np.zeros((members, PRIOR.stop, math.prod(shape)))
    table[:, LOC], table[:, SCALE] = (parameter.start.reshape(members, -1), parameter.scale.reshape(members, -1))
    default, *numbers = parameter.prior
    if not (isinstance(rule, Sampling | Grid | MAP) or parameter.follows):
        default, numbers = None, []
    for row, value in enumerate(numbers, PRIOR.start):
        table[:, row] = np.reshape(value, (members, -1)) if np.ndim(value) else value
    kinds, families = [], []
    given = [choices.get(option, name, shape) for option in ("fixed", "priors", "bounds")]
    for index, (fixed, prior, bounds) in enumerate(zip(*given)):
        own = table[..., index]
        if isinstance(prior, Prior):
            own[:, PRIOR] = (*prior.parameters, 0, 0, 0)[:3]
        ranges = [_NATURAL_RANGE.get(parameter.kind, (-np.inf, np.inf)), bounds or (-np.inf, np.inf)]
        if prior is not None:
            ranges.append(tuple(np.resize(end, len(given[0]))[index] for end in prior.support))
        elif parameter.kind == "fraction":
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
            may_fold = prior is None or isinstance(prior, HalfNormal | Exponential)
            kind = _place(own, parameter, index, rule, may_fold and (lower, upper) == (0, np.inf))
            if parameter.skew:
                own[:, SKEW] = _skew_beyond_bounds(parameter, index, lower, upper, own[:, SCALE])
        kinds.append(kind)
        families.append(None if kind in HELD else default if prior is None else _family(prior))
    target = name if any(given[1]) else parameter.name
    # Following is an approximation, and calibrate=False promises the posterior itself.
    follows = parameter.follows and not (isinstance(rule, Sampling) and not rule.calibrate)
    return Slot(
        parameter.name, shape, tuple(kinds), tuple(families), target, follows, parameter.skew is not None
    ), table


def _family(prior: Any) -> Any:
    return prior if isinstance(prior, Foreign) else type(prior)


def _place(own: Array, parameter: Parameter, index: int, rule: Rule, may_fold: bool) -> str:
    """Choose the element's transform, and rewrite its start and scale in the raw coordinate."""
    start, scale, (lower, upper) = own[:, LOC].copy(), own[:, SCALE].copy(), own[0, [LOWER, UPPER]]
    if parameter.kind == "sphere":
        return "sphere"
    if isinstance(rule, Grid):
        own[:, LOC], own[:, SCALE] = 0.0, 1.0
        return "real"
    if may_fold and parameter.fold is not None:
        own[:, UPPER] = parameter.fold.reshape(len(own), -1)[:, index]
        return "folded"
    if lower == -np.inf and upper == np.inf:
        return "real"
    margin = np.minimum(0.01 * scale, 0.01 * (upper - lower))
    if (lower, upper) != _NATURAL_RANGE.get(parameter.kind) and not isinstance(rule, Sampling):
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


def _skew_beyond_bounds(parameter: Parameter, index: int, lower: float, upper: float, scale: Array) -> Array:
    """For each unit of the position: what is left of the rate after the bend of the bounds' own transform."""
    assert parameter.skew is not None
    start, rate, reach = (array.reshape(len(scale), -1)[:, index] for array in (parameter.start, *parameter.skew))
    above, below = 1 / (start - lower), 1 / (upper - start)
    skew = (rate - above + below) * scale / np.where(above + below > 0, above + below, 1.0)
    clear = (lower < start - reach) & (start + reach < upper)
    return np.where(clear & (abs(skew) > 1e-9), skew, 1e-9)  # it is a divisor


def stated_priors(space: Space, table: Array) -> tuple[StatedPrior, ...]:
    """The priors of one data set's fit, read back from what was compiled."""
    stated, start = [], 0
    for slot in space.slots:
        whole = slot.kinds[0] == "sphere" or (len(set(slot.families)) == 1 and isinstance(slot.families[0], Foreign))
        for index in range(1 if whole else slot.size):
            family, own = slot.families[index], table[:, start + index]
            if family is None and slot.kinds[index] != "sphere":
                continue
            if isinstance(family, type) and issubclass(family, Prior):
                try:
                    family = family(*own[PRIOR][: len(fields(family))].tolist())
                except DataError:  # data too degenerate to scale a default by
                    continue
            upper = np.inf if slot.kinds[index] == "folded" else float(own[UPPER])
            stated.append(
                StatedPrior(slot.target, slot.shape, None if whole else index, family, float(own[LOWER]), upper)
            )
        start += slot.size
    return tuple(stated)
