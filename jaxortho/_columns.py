"""Turn what users hold (tables, series, masked arrays, quantities) into plain numbers."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxortho._arrays import Array
from jaxortho._errors import DataError, require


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


def misplaced(names: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Whether one of the expected names stands in another column's place."""
    return any(name != own and name in expected for name, own in zip(names, expected) if name)


def unit_of(value: Any) -> Any:
    """The Astropy or Pint unit, if there is one."""
    unit = getattr(value, "unit", None) or getattr(value, "units", None)
    return unit if type(unit).__module__.startswith(("astropy", "pint")) else None


def _on_accelerator(array: jax.Array) -> bool:
    return any(device.platform != "cpu" for device in array.devices())


def numbers(value: Any, label: str) -> Array:
    """A numeric array with NaN where an entry is missing. Numeric arrays are not copied."""
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer) and _on_accelerator(value):
        return value
    mask: Any = getattr(value, "mask", None)
    try:
        array = np.asarray(getattr(value, "magnitude", value))
    except jax.errors.TracerArrayConversionError:
        raise DataError(f"{label} is traced by JAX. Use fit_many for batches, or log_density.") from None
    except (TypeError, ValueError) as error:
        raise DataError(f"{label} is not a rectangular array of numbers: {error}") from None
    masked = isinstance(mask, np.ndarray) and mask.any()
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
            raise DataError(f"{label} holds {entry!r}{where}, which is not a number.{hint}") from None
    return parsed


def in_unit(error: Any, unit: Any, label: str) -> Array:
    """An error bar in the unit of its value. A bare number is taken to be in that unit already."""
    own, array = unit_of(error), numbers(error, label)
    if own is None or (unit is not None and own == unit):
        return array
    require(unit is not None, f"{label} is in {own}, but its value has no unit. Give units to both or neither.")
    try:
        return array * float(numbers((1.0 * own).to(unit), label))
    except (TypeError, ValueError):
        raise DataError(f"{label} is in {own}, which does not convert to its value's {unit}.") from None
