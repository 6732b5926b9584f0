"""Reads the arguments of `dataset`: looks up columns, checks shapes and converts errors' units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxortho._data.categories import is_single, levels_and_codes, with_contrasts
from jaxortho._data.columns import (
    Columns,
    column_index,
    error_in,
    is_table,
    labelled,
    magnitudes,
    misplaced,
    numbers,
    require_one_index,
)
from jaxortho._data.dataset import Dataset, Layout, Pair
from jaxortho._data.further_arguments import FurtherArguments
from jaxortho._data.keys import limit_sides
from jaxortho._data.units import unit_of
from jaxortho._readings.options import both_bars
from jaxortho._runtime.array_types import Array, Floats, Numbers, SetVectors
from jaxortho._runtime.exceptions import DataError, require, require_choice
from jaxortho._thresholds import MAX_PREDICTORS


class Values(NamedTuple):
    parts: list[Array]
    names: list[str | None]
    units: list[Any]
    scalar: bool
    levels: dict[int, tuple[str, ...]] = {}  # by column, of those that hold each row's place among such


class Arguments:
    """Reads the arguments of `dataset`. In a batch each array already has the leading axis."""

    def __init__(self, table: Any = None, batched: bool = False) -> None:
        self.table = None if table is None else Columns(table)
        self.batched = batched
        self.read: dict[str, Any] = {}  # the arguments with a value for each row, by label
        self.members: dict[str, int] = {}  # the length of each argument's batch axis

    def dataset(
        self,
        x: Any,
        y: Any = None,
        x_err: Any = None,
        y_err: Any = None,
        corr: Any = None,
        cov: Any = None,
        counts: Any = None,
        y_limit: Any = None,
        missing: str = "raise",
        **further: Any,
    ) -> Dataset:
        require_choice("missing", missing, ("raise", "drop", "model"))
        xs = self.values(x, "x")
        ys = Values([], [], [], False) if y is None else self.values(y, "y")
        size = _common_size(xs, ys)
        p, q = len(xs.names), len(ys.names)
        require(p >= 1, "x has no columns.")
        require(p <= MAX_PREDICTORS, f"x has {p} columns; the limit is {MAX_PREDICTORS}. Is it transposed?")
        require(q or (y_err is None and y_limit is None), "y_err and y_limit need a y.")
        require(y_limit is None or q == 1, "y_limit needs a single response.")
        require(
            cov is None or (x_err is None and y_err is None and corr is None),
            "cov is the whole error covariance: leave out x_err, y_err and corr.",
        )
        names = (*_labels(xs, "x"), *_labels(ys, "y"))
        layout = Layout(
            names, p, xs.scalar, ys.scalar, all(xs.names), tuple(str(unit or "") for unit in xs.units + ys.units)
        )
        (errors, plus), of_y = self.bars(x_err, "x_err", xs, size), self.bars(y_err, "y_err", ys, size)
        for found, own in zip((errors, plus), of_y):
            found |= {p + column: sd for column, sd in own.items()}
        data = Dataset(
            layout,
            (*xs.parts, *ys.parts),
            corr=self.correlations(corr, layout, size, set(errors)),
            cov=None if cov is None else self.covariance(cov, size, names),
            counts=None if counts is None else self.per_row(counts, "counts", size),
            y_limit=None if y_limit is None else self.per_row(y_limit, "y_limit", size, limit_sides),
            missing=missing,
            plus=plus,
        ).with_errors(errors)
        reader = FurtherArguments(self, data, xs, ys)
        for name, value in further.items():
            data = data if value is None else replace(data, **getattr(reader, name)(value))
        require_one_index(self.read)
        lengths = {label: length for label, length in self.members.items() if length != 1}
        require(
            len(set(lengths.values())) <= 1,
            f"The leading batch axes differ: {lengths}. "
            "Length 1 means shared, so one error for each column is (1, columns).",
        )
        return with_contrasts(data, xs.levels, for_all=is_single(x_err)) if xs.levels else data

    def lookup(self, value: Any, argument: str) -> tuple[Any, str]:
        if self.table and isinstance(value, int) and value in self.table.names:
            raise DataError(f"{argument}: {value} is both a number and a column's label. Write '{value}' or {value}.0.")
        if not isinstance(value, str):
            return value, argument
        if self.table is None:
            raise DataError(f"{argument} is the name {value!r}, but no table was given.")
        return self.table.column(value, argument), f"{argument} (column {value!r})"

    def with_batch_axis(self, array: Numbers, label: str) -> Array:
        array = array if self.batched and array.ndim else array[None]
        self.members[label] = len(array)
        return array

    def values(self, value: Any, argument: str) -> Values:
        if isinstance(value, Values):
            return value
        if is_table(value):
            inner = Arguments(value, self.batched)
            assert inner.table is not None
            columns = [(inner.table.column(name, argument), str(name)) for name in inner.table.names]
        elif isinstance(value, list | tuple) and self.table and any(isinstance(v, str) for v in value):
            columns = [(self.lookup(v, argument)[0], v if isinstance(v, str) else "") for v in value]
        else:
            name = value if isinstance(value, str) else getattr(value, "name", None)
            columns = [(self.lookup(value, argument)[0], name if isinstance(name, str) else "")]
        parts, names, units, _, levels = Values([], [], [], False, {})
        for column, name in columns:
            label = f"{argument} (column {name!r})" if name else argument
            self.read[label] = column
            if argument == "x" and (found := levels_and_codes(column, label)):
                levels[len(names)], column = found
            array = self.with_batch_axis(magnitudes(column, label), label)
            shapes = "(B, N) or (B, N, columns)" if self.batched else "(N,) or (N, columns)"
            require(array.ndim in (2, 3), f"{label} has shape {np.shape(column)}; it must be {shapes}.")
            parts.append(array[..., None] if array.ndim == 2 else array)
            width = parts[-1].shape[2]
            names += [name or None] if width == 1 else [None] * width
            units += [unit_of(column)] * width
        listed = (
            is_table(value) or len(columns) > 1 or (isinstance(value, list | tuple) and bool(names[:1] and names[0]))
        )
        return Values(parts, names, units, not listed and array.ndim == 2, levels)

    def per_row(self, value: Any, argument: str, size: int, read: Callable[..., Array] = numbers) -> SetVectors:
        column, label = self.lookup(value, argument)
        array, self.read[label] = self.with_batch_axis(read(column, label=label), label), column
        shape = array.shape[1:]
        bars = " For asymmetric bars, pass Asymmetric(minus, plus)." if shape in ((2, size), (size, 2)) else ""
        matrix = " A covariance between rows goes in row_cov." if shape == (size, size) else ""
        require(
            shape in ((), (1,), (size,), (size, 1)),
            f"{label} has shape {shape}; give a scalar or one value for each row, ({size},).{bars}{matrix}",
        )
        return array.reshape(len(array), size if shape[:1] == (size,) else 1)

    def bars(self, value: Any, argument: str, values: Values, size: int) -> tuple[dict[int, Any], dict[int, Any]]:
        """As `errors`, with the plus bars of the columns that are asymmetric."""
        minus, plus = both_bars(value)
        if isinstance(value, list | tuple) and plus is not None:
            require(len(value) == len(values.names), f"{argument} needs one entry a column, {len(values.names)}.")
        minus, plus = self.errors(minus, argument, values, size), self.errors(plus, f"{argument}'s plus", values, size)
        usable = all(not callable(own) and not callable(minus.get(column, callable)) for column, own in plus.items())
        require(usable, f"{argument}: Asymmetric takes numbers, and a minus bar for each plus.")
        return minus, plus

    def errors(self, value: Any, argument: str, values: Values, size: int) -> dict[int, Any]:
        """Each column's standard deviations, or its function of the true value."""
        width = len(values.names)
        if value is None:
            return {}
        if is_table(value):
            table = Columns(value)
            require(len(table.names) == width, f"{argument} has {len(table.names)} columns; it needs {width}.")
            entries = dict(
                enumerate(table.column(name, argument) for name in _ordered(table.names, values.names, argument))
            )
        elif width > 1 and (by_name := labelled(value)) and len(by_name) == width != size:
            entries = dict(enumerate(by_name[name] for name in _ordered(list(by_name), values.names, argument)))
        elif isinstance(value, Mapping):
            entries = {column_index(key, values.names, argument): entry for key, entry in value.items()}
        elif isinstance(value, list | tuple) and any(self.is_special(entry) for entry in value):
            require(len(value) == width, f"{argument} has {len(value)} entries; it needs one a column, {width}.")
            entries = dict(enumerate(value))
        elif callable(value) or isinstance(value, str) or width == 1:
            require(width == 1 or callable(value), f"{argument} names one column; it needs {width} names.")
            entries = dict.fromkeys(range(width), value)
        else:
            return self.error_matrix(value, argument, values, size)
        return {
            column: entry
            if callable(entry)
            else self.per_row(entry, argument, size, partial(error_in, unit=values.units[column]))
            for column, entry in entries.items()
        }

    def is_special(self, entry: Any) -> bool:
        return callable(entry) or (isinstance(entry, str) and self.table is not None) or bool(unit_of(entry))

    def error_matrix(self, value: Any, argument: str, values: Values, size: int) -> dict[int, Array]:
        width = len(values.names)
        shape = self.with_batch_axis(magnitudes(value, argument), argument).shape[1:]
        require(
            shape in ((), (1, width), (size, width)) or (shape == (width,) and size != width),
            f"{argument} has shape {shape}. Give a scalar, one value for each column, (1, {width}), "
            f"or one for each entry, ({size}, {width}).",
        )
        converted = {
            unit: self.with_batch_axis(error_in(value, unit, argument), argument) for unit in set(values.units)
        }
        columns = [converted[unit] for unit in values.units]
        return {
            index: (array[..., index] if shape else array).reshape(len(array), shape[0] if len(shape) == 2 else 1)
            for index, array in enumerate(columns)
        }

    def correlations(self, corr: Any, layout: Layout, size: int, with_errors: set[int]) -> dict[Pair, Array]:
        if corr is None:
            return {}
        if not isinstance(corr, Mapping):
            require(len(layout.names) == 2, "With more than two columns, corr is {(column, column): value}.")
            corr = {(0, 1): corr}
        pairs: dict[Pair, Array] = {}
        for key, value in corr.items():
            require(isinstance(key, tuple) and len(key) == 2, f"corr: {key!r} is not a pair of columns.")
            first, second = sorted(column_index(column, layout.names, "corr") for column in key)
            require(first != second and (first, second) not in pairs, f"corr: {key!r} repeats a column or a pair.")
            require({first, second} <= with_errors, f"corr: both columns of {key!r} need errors.")
            pairs[first, second] = self.per_row(value, "corr", size)
        return pairs

    def covariance(self, cov: Any, size: int, names: tuple[str, ...]) -> Floats:
        (column, label), width = self.lookup(cov, "cov"), len(names)
        if hasattr(column, "iloc") and column.shape == (width, width):
            order = [list(column.columns).index(name) for name in _ordered(list(column.columns), names, "cov")]
            column = column.iloc[order, order]
        array = self.with_batch_axis(numbers(column, label), label)
        require(
            array.shape[1:] in ((width, width), (1, width, width), (size, width, width)),
            f"{label} has shape {array.shape[1:]}; give ({width}, {width}) or ({size}, {width}, {width}), "
            "y last. A covariance between rows goes in row_cov.",
        )
        return array[:, None] if array.ndim == 3 else array


def _common_size(xs: Values, ys: Values) -> int:
    sizes = [part.shape[1] for part in xs.parts + ys.parts]
    hint = " x must be (N,) or (N, p): transpose it." if sizes[-1] == len(xs.names) else ""
    require(len(set(sizes)) == 1, f"x and y have different numbers of rows: {sizes}.{hint}")
    return sizes[0]


def _labels(values: Values, stem: str) -> list[str]:
    single = len(values.names) == 1
    return [name or (stem if single else f"{stem}{index + 1}") for index, name in enumerate(values.names)]


def _ordered(labels: list[Any], names: Sequence[Any], argument: str) -> list[Any]:
    """Labels that are the columns' own names go by name, and others by position."""
    by_text = {str(label): label for label in labels}
    if set(by_text) == set(names):
        return [by_text[name] for name in names]
    require(not misplaced(list(by_text), names), f"{argument} is labelled {labels}, but the columns are {list(names)}.")
    return labels
