"""The user's `priors`, `fixed` and `bounds`, handed out by name."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxortho._data.columns import numbers
from jaxortho._parameters.parameter_map import ParameterMap
from jaxortho._parameters.priors import Foreign, Prior
from jaxortho._parameters.shapes import element_names
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.snapshot import Snapshot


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
        if name in ("beta", "tau_beta") and self.labels:
            keys = {key: index for index, key in enumerate(element_names(name, shape, self.labels))} | keys
        return keys

    def get(self, option: str, name: str, shape: tuple[int, ...]) -> list[Any]:
        given, size = self.options[option], math.prod(shape)
        if not given:
            return [None] * size
        entries = _SPREAD[option](given.get(name), shape, f"{option}[{name!r}]")
        keys = self.keys(name, shape)
        of_levels = {key: f"{key.split('=')[0]}]" for key in keys if "=" in key}  # beta[kind] is all beta[kind=...]
        for key, whole in of_levels.items():
            if whole in given and whole not in keys:
                entries[keys[key]] = _SPREAD[option](given[whole], (), f"{option}[{whole!r}]")[0]
        for key in keys.keys() & given.keys():
            entries[keys[key]] = _SPREAD[option](given[key], (), f"{option}[{key!r}]")[0]
        self.known |= {name, *keys, *of_levels.values()}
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


def spellings_of(parameter_map: ParameterMap, predictors: Sequence[str]) -> list[list[str]]:
    """For each entry of the position, the names that a user may call it by. The last is its own."""
    choices, found = Choices(None, predictors), []
    for slot in parameter_map.slots:
        keys = choices.keys(slot.name, slot.shape)
        for index, name in enumerate(element_names(slot.name, slot.shape)):
            found.append([*(key for key in keys if keys[key] == index), slot.name if slot.size == 1 else name])
    return [found[element] for element in parameter_map.free]
