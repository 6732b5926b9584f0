"""Turn what users hold (tables, series, masked arrays, quantities) into plain numbers."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxortho._data.units import converted, step_factor, unit_of
from jaxortho._runtime.array_types import Array, Numbers
from jaxortho._runtime.exceptions import DataError, require


class Columns:
    """Columns by name, from any kind of table."""

    def __init__(self, table: Any) -> None:
        if isinstance(table, Mapping):
            names = list(table)
        elif hasattr(table, "colnames"):
            names = table.colnames
        elif type(table).__name__ == "RecordBatch":  # Arrow's, which narwhals does not take
            names = table.column_names
        elif getattr(getattr(table, "dtype", None), "names", None):
            names = table.dtype.names
        else:
            table = _data_frame(table)
            names = table.columns
        self._table = table
        self.names = list(names)

    def column(self, name: Any, argument: str) -> Any:
        if name not in self.names:
            # Spaces around a header are invisible to whoever saved the file.
            same = [known for known in self.names if str(known).strip() == str(name).strip()]
            if len(same) != 1:
                known = list(map(str, self.names))
                close = difflib.get_close_matches(str(name), known, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {known[:20]}."
                raise DataError(f"{argument}: the table has no column {name!r}. {hint}")
            name = same[0]
        if hasattr(self._table, "get_column"):
            return self._table.get_column(name).to_native()
        return self._table[name]


def _data_frame(table: Any) -> Any:
    import narwhals as nw

    try:
        return nw.from_native(table, eager_only=True)
    except (TypeError, nw.exceptions.NarwhalsError) as error:
        raise DataError(
            "table must be a pandas, Polars or Arrow table held in memory, an Astropy table, "
            f"a structured array or a dict, with distinct column names: {error}"
        ) from None


def is_table(value: Any) -> bool:
    fields = getattr(getattr(value, "dtype", None), "names", None)
    return bool(fields) or any(hasattr(type(value), mark) for mark in ("columns", "colnames"))


def labelled(value: Any) -> dict[str, Any] | None:
    """A pandas Series whose index is text, such as one row of a table, as a dict."""
    named = hasattr(value, "iloc") and value.ndim == 1 and all(isinstance(label, str) for label in value.index)
    return dict(value.items()) if named else None


def require_one_index(columns: dict[str, Any]) -> None:
    """Rows are paired by position, so pandas objects that label them differently are refused."""
    indexes = [(label, own.index) for label, own in columns.items() if hasattr(own, "iloc")]
    for label, index in indexes[1:]:
        first, expected = indexes[0]
        require(
            len(index) != len(expected) or index is expected or index.equals(expected),
            f"{first} and {label} have different indexes. Align them with .reindex or .loc, "
            "or pass .to_numpy() to pair their rows by position.",
        )


def misplaced(names: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Whether one of the expected names stands in another column's place."""
    return any(name != own and name in expected for name, own in zip(names, expected) if name)


def _on_accelerator(array: jax.Array) -> bool:
    return any(device.platform != "cpu" for device in array.devices())


def numbers(value: Any, label: str) -> Array:
    """As `magnitudes`, for an argument whose unit nothing could be converted to."""
    require(unit_of(value) is None, f"{label} has a unit. Give bare numbers, in the units of the data.")
    return magnitudes(value, label)


def is_categorical(value: Any) -> bool:
    """Its codes or labels may be numbers, but they are no quantity."""
    kind = value.dtype if hasattr(value, "dtype") else getattr(value, "type", None)
    return not isinstance(kind, np.dtype) and str(kind).lower().startswith(("categor", "enum", "dictionary"))


def magnitudes(value: Any, label: str) -> Array:
    """A numeric array with NaN where an entry is missing, and without any unit. Numeric arrays are not copied."""
    require(not is_categorical(value), f"{label} holds categories, not numbers.")
    if isinstance(value, list | tuple) and not {type(entry) for entry in value} <= {float, int, str}:
        require(all(unit_of(entry) is None for entry in value), f"{label} is a list of quantities. Make it one array.")
        if any(np.ma.isMaskedArray(entry) for entry in value):
            value = [magnitudes(entry, label) for entry in value]
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer) and _on_accelerator(value):
        return value
    mask: Any = getattr(value, "mask", None)
    try:
        array = np.asarray(getattr(value, "magnitude", value))
    except jax.errors.TracerArrayConversionError:
        raise DataError(f"{label} is traced by JAX. Use fit_many for batches, or log_density.") from None
    except (TypeError, ValueError) as error:
        raise DataError(f"{label} is not a rectangular array of numbers: {error}") from None
    masked = isinstance(mask, np.ndarray | np.bool_) and mask.any()
    if array.dtype.kind in "OUST":
        array = _parse(np.where(mask, np.array(None), array) if masked else array, label)
    require(
        array.dtype.kind in "biuf",
        f"{label} holds {array.dtype} values. Convert them to real numbers, in the unit you want.",
    )
    return np.where(mask, np.nan, array) if masked else array


def _parse(array: np.ndarray, label: str) -> np.ndarray:
    parsed = np.empty(array.shape)
    for index, entry in np.ndenumerate(array):
        try:
            parsed[index] = np.nan if str(entry).strip() in ("", "None", "<NA>") else float(entry)
        except (TypeError, ValueError):
            entry = str(entry) if isinstance(entry, str) else entry
            where = f" in row {index[0]}" if index else ""
            comma = isinstance(entry, str) and "," in entry
            hint = " Read the file with its decimal or thousands mark declared." if comma else ""
            if isinstance(entry, str) and entry.strip()[:1] in ("<", ">"):
                hint = f' Put the number here, and its "<" or ">" in {"x" if label.startswith("x") else "y"}_limit.'
            elif isinstance(entry, str) and label.startswith("x") and not any(map(str.isdigit, entry)):
                hint = " Leave a missing value blank. If the column holds categories, give it a categorical type."
            raise DataError(f"{label} holds {entry!r}{where}, which is not a number.{hint}") from None
    return parsed


def error_in(error: Any, unit: Any, label: str) -> Numbers:
    """An error bar in the unit of its value. A bare number is taken to be in that unit already."""
    factor, array = step_factor(unit_of(error), unit, label), magnitudes(error, label)
    return array if factor == 1 else array * factor


def value_in(value: Any, unit: Any, label: str) -> Array:
    """As `error_in`, for a value."""
    return converted(magnitudes(value, label), unit_of(value), unit, label)


def column_index(key: Any, names: Any, argument: str) -> int:
    if isinstance(key, int | np.integer) and -len(names) <= key < len(names):
        one_reading = str(key) not in names or names[key] == str(key)
        require(
            one_reading,
            f"{argument}: {key} is one column's position and another's label. For the label, write '{key}'.",
        )
        return int(key) % len(names)
    require(key in names, f"{argument}: {key!r} is not a column. Use a position or one of {list(names)}.")
    return list(names).index(key)
