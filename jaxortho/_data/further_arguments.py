"""Reads the arguments of `dataset` that go beyond plain bars, from x_limit to groups."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxortho._data.columns import Columns, column_index, error_in, is_table, numbers, value_in
from jaxortho._data.dataset import Dataset, Layout, Pair
from jaxortho._data.detail import Effect
from jaxortho._data.keys import key_as_text, key_columns, keys_and_codes, labels_of, limit_sides, tidy_labels
from jaxortho._readings.options import Cut, Shared
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import MAX_LINKED_ROWS, MAX_SHARED_VALUES

if TYPE_CHECKING:
    from jaxortho._data.arguments import Arguments, Values


def columns_called(key: Any, layout: Layout, argument: str) -> list[int]:
    """A column by name or position. "x" and "y" also stand for all predictors and all responses."""
    if isinstance(key, str) and key in ("x", "y") and key not in layout.names:
        return list(range(layout.p) if key == "x" else range(layout.p, len(layout.names)))
    return [column_index(key, layout.names, argument)]


def _one_column(key: Any, layout: Layout, argument: str) -> int:
    found = columns_called(key, layout, argument)
    require(len(found) == 1, f"{argument}: {key!r} must be one column. Name one of {list(layout.names)}.")
    return found[0]


class FurtherArguments:
    """Each method gives the fields of a `Dataset` that its argument sets."""

    def __init__(self, arguments: "Arguments", data: Dataset, xs: "Values", ys: "Values") -> None:
        self.arguments, self.data, self.layout, self.sides = arguments, data, data.layout, (xs, ys)
        self.units = xs.units + ys.units

    def per_row(self, value: Any, argument: str, read: Any = numbers) -> Array:
        return self.arguments.per_row(value, argument, self.data.size, read)

    def x_limit(self, value: Any) -> dict[str, Any]:
        names = self.layout.names[: self.layout.p]
        if is_table(value):
            value = {name: Columns(value).column(name, "x_limit") for name in Columns(value).names}
            value = value if set(value) <= set(names) else list(value.values())
        elif len(names) == 1 and not isinstance(value, Mapping):
            value = {0: value}
        elif not isinstance(value, Mapping) and np.ndim(np.asarray(value, object)) > 1 + self.arguments.batched:
            value = list(np.moveaxis(np.asarray(value), -1, 0))
        elif not isinstance(value, Mapping):
            named = isinstance(value, list | tuple) and self.arguments.table and len(value) == len(names)
            require(
                named, f"With several predictors, x_limit is {{column: marks}}, or has the shape (N, {len(names)})."
            )
        if not isinstance(value, Mapping):
            require(len(value) == len(names), f"x_limit has {len(value)} columns; it needs {len(names)}.")
            value = dict(enumerate(value))
        given = {column_index(key, names, "x_limit"): own for key, own in value.items() if own is not None}
        return {"x_limit": {column: self.per_row(own, "x_limit", limit_sides) for column, own in given.items()}}

    def err_dof(self, value: Any) -> dict[str, Any]:
        data = self.data
        with_bars = set(range(len(self.layout.names)) if data.cov is not None else data.sd)
        entries = dict.fromkeys(with_bars, value)
        if isinstance(value, Mapping):
            entries = {
                column: own for key, own in value.items() for column in columns_called(key, self.layout, "err_dof")
            }
        entries = {column: own for column, own in entries.items() if column in with_bars}
        asked = len(value) if isinstance(value, Mapping) else 1
        require(len(entries) >= asked, "err_dof is for error bars that are given as numbers, and a column has none.")
        exact = {column for column, own in data.sd.items() if not np.any(own != 0)} - set(data.plus)
        return {"dof": {column: self.per_row(own, "err_dof") for column, own in entries.items() if column not in exact}}

    def selection(self, value: Any) -> dict[str, Any]:
        cuts: dict[Pair, Array] = {}
        widths = {}
        for cut in value if isinstance(value, list | tuple) else [value]:
            require(isinstance(cut, Cut), f"selection must be Above(...), Below(...) or a list of them, not {cut!r}.")
            column = _one_column(cut.on, self.layout, "selection")
            require(column < self.layout.p or self.layout.q == 1, "selection on y needs a single response.")
            require(all(own != column for own, _ in cuts), "selection takes one cut for each column.")
            unit, key = self.units[column], (column, cut.side)
            cuts[key] = self.per_row(cut.value, "selection's value", partial(value_in, unit=unit))
            widths[key] = self.per_row(cut.width, "selection's width", partial(error_in, unit=unit))
        return {"cuts": cuts, "cut_widths": widths}

    def shared(self, value: Any) -> dict[str, Any]:
        usable = isinstance(value, Mapping) and all(isinstance(own, Shared) for own in value.values())
        require(usable, 'shared must be a dict by name, such as {"zero_point": Shared(y=0.1)}.')
        amounts: dict[Effect, Array] = {}
        codes, groups = {}, []
        for name, term in value.items():
            require(isinstance(name, str) and name and "[" not in name, f"shared: {name!r} is not a usable name.")
            effects = dict(self._effects(name, term))
            require(effects, f"shared {name!r} moves nothing. Give it an x or a y.")
            amounts |= effects
            if term.by is not None:
                keys, codes[name] = self._groups(name, term.by)
                groups.append((name, keys))
        layout = self.layout._replace(shared_keys=tuple(groups))
        _require_few_groups(layout)
        return {"shared": amounts, "shared_groups": codes, "layout": layout}

    def _effects(self, name: str, term: Shared) -> Iterable[tuple[Effect, Array]]:
        for argument, given, values, first in zip("xy", (term.x, term.y), self.sides, (0, self.layout.p)):
            if isinstance(given, int | float) and given == 0:
                continue
            label = f"{argument} of shared {name!r}"
            require(values.names, f"{label} needs a y.")
            values = values._replace(units=[None] * len(values.units)) if term.relative else values
            for column, amount in self.arguments.errors(given, label, values, self.data.size).items():
                require(not callable(amount), f"{label} takes numbers. For a share of the value, pass relative=True.")
                if len(values.names) == 1 or np.any(amount != 0):
                    yield Effect(name, first + column, bool(term.relative)), amount

    def _groups(self, name: str, by: Any) -> tuple[tuple[str, ...], Array]:
        keys: list[str] = []

        def as_codes(column: Any, label: str) -> Array:
            present, absent = labels_of(column)
            texts = (
                np.array([key_as_text(own) for own in present.tolist()], object) if present.dtype == object else present
            )
            distinct, places = np.unique(texts, return_inverse=True)
            found = [key_as_text(own) for own in (distinct if distinct.dtype.kind in "Mm" else distinct.tolist())]
            keys.extend(in_order(set(found) - {""}))
            codes = np.full(absent.shape, np.nan)
            codes[~absent] = _places(found, keys)[places]
            return codes

        codes = self.per_row(by, f"by of shared {name!r}", as_codes)
        return tuple(keys), codes

    def groups(self, value: Any) -> dict[str, Any]:
        columns = key_columns(value, self.arguments.table, "groups")
        self.arguments.read |= columns
        keys, codes = keys_and_codes([tidy_labels(own) for own in columns.values()], "groups")
        require(codes.shape[-1:] == (self.data.size,), f"groups needs one key for each of {self.data.size} rows.")
        return {"groups": self.per_row(codes, "groups"), "group_keys": keys}

    def row_cov(self, value: Any) -> dict[str, Any]:
        size, found = self.data.size, {}
        require(isinstance(value, Mapping), 'row_cov must be a dict of matrices, such as {"x": Vx, "y": Vy}.')
        require(
            size <= MAX_LINKED_ROWS, f"row_cov is limited to {MAX_LINKED_ROWS:,} rows. Give shared errors as shared=."
        )
        for key, matrix in value.items():
            pair = key if isinstance(key, tuple) else ("x", "y") if key == "xy" else (key, key)
            require(len(pair) == 2, f"row_cov: {key!r} is not a column or a pair of columns.")
            (first, second), label = (_one_column(own, self.layout, "row_cov") for own in pair), f"row_cov[{key!r}]"
            array = self.arguments.with_batch_axis(numbers(matrix, label), label)
            require(
                array.shape[1:] == (size, size), f"{label} has shape {array.shape[1:]}; it must be ({size}, {size})."
            )
            ordered = min(first, second), max(first, second)
            require(ordered not in found, f"{label} repeats a pair of columns.")
            found[ordered] = array if first <= second else array.mT
        return {"row_cov": found}


def in_order(keys: Iterable[str]) -> list[str]:
    """Whole numbers by their size, then the others."""
    return sorted(keys, key=lambda key: (0, int(key), key) if key.removeprefix("-").isdecimal() else (1, 0, key))


def _places(keys: Iterable[str], among: Iterable[str]) -> Array:
    index = {key: place for place, key in enumerate(among)}
    return np.array([index.get(key, np.nan) for key in keys], float)


def _require_few_groups(layout: Layout) -> None:
    count = sum(len(keys) for _, keys in layout.shared_keys)
    require(count <= MAX_SHARED_VALUES, f"shared has {count:,} groups; the limit is {MAX_SHARED_VALUES:,}.")


def shared_keys_of_all(layouts: Iterable[Layout]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """The shared errors' keys over several chunks, or over a batch's members."""
    found: dict[str, set[str]] = {}
    for layout in layouts:
        for name, keys in layout.shared_keys:
            found.setdefault(name, set()).update(keys)
    return tuple((name, tuple(in_order(keys))) for name, keys in found.items())


def with_shared_keys(data: Dataset, groups: tuple[tuple[str, tuple[str, ...]], ...]) -> Dataset:
    """The same rows, with their groups numbered among these keys."""
    if data.layout.shared_keys == groups or not data.layout.shared_keys:
        return data
    codes, known, layout = {}, dict(groups), data.layout._replace(shared_keys=groups)
    _require_few_groups(layout)
    for name, keys in data.layout.shared_keys:
        places, own = np.append(_places(keys, known.get(name, ())), np.nan), data.shared_groups[name]
        codes[name] = places[np.nan_to_num(own, nan=-1).astype(int)]
    return replace(data, layout=layout, shared_groups=codes)
