"""Columns of labels: the keys of a batch or of groups, and the marks of limits. Nulls are read from the column."""

from typing import Any

import numpy as np

from jaxortho._data.columns import Columns, is_table, numbers
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.exceptions import DataError, require

_SIDES = {"<": -1.0, "<=": -1.0, "≤": -1.0, ">": 1.0, ">=": 1.0, "≥": 1.0, "=": 0.0, "": 0.0}


def labels_of(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are present, with their type and every digit, and a mask of the rows that have none."""
    if type(column).__module__.startswith(("pandas", "polars", "pyarrow")) and np.ndim(column) == 1:
        # Through NumPy, nulls would turn whole numbers into floats, and join a dictionary's last entry.
        if _has_nulls(column) or _is_object(column):
            return _of_entries(column.to_pylist() if hasattr(column, "to_pylist") else list(column))
        return _of_array(np.asarray(column))
    if isinstance(column, list | tuple) and not any(isinstance(entry, list | np.ndarray) for entry in column):
        return _of_entries(list(column))
    return _of_array(np.ma.asarray(column) if np.ma.isMaskedArray(column) else np.asarray(column))


def _has_nulls(column: Any) -> bool:
    count = column.isna().any() if hasattr(column, "isna") else column.null_count
    return bool(count() if callable(count) else count)


def _is_object(column: Any) -> bool:
    """Or has a time zone, which NumPy would drop."""
    kind = getattr(column, "dtype", None) if hasattr(column, "dtype") else column.type
    return bool(getattr(kind, "tz", None) or getattr(kind, "time_zone", None)) or np.asarray(column[:1]).dtype == object


def _of_array(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    plain = np.ma.getdata(array)
    absent = np.ma.getmaskarray(array) | (
        np.vectorize(_is_null, [bool])(plain) if plain.dtype == object else plain != plain
    )
    return plain[~absent], absent


def _is_null(entry: Any) -> bool:
    if entry is None or entry is np.ma.masked or type(entry).__name__ in ("NAType", "NaTType"):
        return True
    return bool(entry != entry)


def _of_entries(entries: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    absent = np.fromiter(map(_is_null, entries), bool, len(entries))
    present = np.fromiter(entries, object, len(entries))[~absent]
    kinds = {type(entry) for entry in present}
    if len(kinds) == 1 and issubclass(kinds.pop(), int | float | np.number | np.bool_):
        plain = np.array(present.tolist())
        present = plain if plain.tolist() == present.tolist() else present
    return present, absent


def limit_sides(column: Any, label: str) -> Floats:
    """-1, 0 or +1 for each entry, from those numbers or from "<", "=" and ">". A blank among such marks is 0."""
    if hasattr(column, "devices") and column.dtype != bool:
        return numbers(column, label)
    present, absent = labels_of(column)
    entries = set(present.tolist()) if present.dtype.kind in "OUST" else set()
    require(
        present.dtype != bool
        and not any(isinstance(entry, bool | np.bool_) for entry in entries)
        and not {str(entry).strip().lower() for entry in entries} & {"true", "false"},
        f"{label} is true or false, which does not say on which side the value lies. "
        "For upper limits pass -1 * is_limit, and for lower limits +1 * is_limit.",
    )
    marks = {entry: (entry.decode() if isinstance(entry, bytes) else str(entry)).strip() for entry in entries}
    if not any(mark and mark in _SIDES for mark in marks.values()) and set(marks.values()) != {""}:
        sides = np.full(absent.shape, np.nan)
        sides[~absent] = numbers(present, label)
        return sides
    if unknown := sorted(set(marks.values()) - _SIDES.keys() - {"0"}):
        raise DataError(
            f"{label} holds {unknown[0]!r}. Mark upper limits with '<' or -1, and lower ones with '>' or +1."
        )
    sides = np.zeros(absent.shape)
    sides[~absent] = [_SIDES.get(marks[entry], 0.0) for entry in present.tolist()]
    return sides


def tidy_labels(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """As `labels_of`, for labels that people type: spaces around a word are invisible, and an empty one is none."""
    labels, absent = labels_of(column)
    if labels.dtype.kind not in "OUST":
        return labels, absent
    texts = [own.decode() if isinstance(own, bytes) else own for own in labels.tolist()]
    labels = np.fromiter((own.strip() if isinstance(own, str) else own for own in texts), object, len(texts))
    empty, absent = labels == "", absent.copy()
    absent[~absent] = empty
    return labels[~empty], absent


def keys_and_codes(columns: list[tuple[np.ndarray, np.ndarray]], argument: str) -> tuple[np.ndarray, Floats]:
    """From each column's labels: the sorted keys, which are tuples for several, and each row's place or NaN."""
    shapes = {absent.shape for _, absent in columns}
    require(len(shapes) == 1, f"The columns of {argument} have different shapes: {sorted(shapes)}.")
    levels, places = [], np.full((len(columns), *shapes.pop()), -1)
    for place, (labels, absent) in zip(places, columns):
        try:
            distinct, place[~absent] = _distinct(labels)
        except TypeError:
            raise DataError(
                f"{argument} mixes kinds of key, such as numbers and text. Convert them to one kind."
            ) from None
        levels.append(distinct)
    whole = (places >= 0).all(0)
    if len(columns) == 1:
        return levels[0], np.where(whole, places[0], np.nan)
    codes = np.full(whole.shape, np.nan)
    found, codes[whole] = np.unique(places[:, whole], axis=1, return_inverse=True)
    parts = [own[index] if own.dtype.kind in "Mm" else own[index].tolist() for own, index in zip(levels, found)]
    return np.fromiter(zip(*parts), object, found.shape[1]), codes


def _distinct(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique, which would sort every one of many Python objects."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    place = {key: index for index, key in enumerate(sorted(set(labels.tolist())))}
    return np.fromiter(place, object, len(place)), np.fromiter(map(place.get, labels.tolist()), int, len(labels))


def key_as_text(key: Any) -> str:
    """A column of whole numbers with a blank in it is read as floats, and spaces around a word are invisible."""
    if isinstance(key, tuple):
        return ", ".join(map(key_as_text, key))
    return str(int(key)) if isinstance(key, float) and key.is_integer() else str(key).strip()


def key_columns(value: Any, table: Columns | None, argument: str) -> dict[str, Any]:
    """By label. `value` is one column or its name, a list of those, or a table of them."""
    if is_table(value):
        value, table = Columns(value).names, Columns(value)
        return {f"{argument} (column {name!r})": table.column(name, argument) for name in value}
    listed = value if isinstance(value, list | tuple) else ()
    # A list of words names columns if its first does. Otherwise it has a key for each row.
    several = len(listed) > 0 and (_is_column(listed[0]) or bool(table and listed[0] in table.names))
    found = {}
    for index, own in enumerate(value if several else [value]):
        require(table or not isinstance(own, str), f"{argument} is the name {own!r}, but no table was given.")
        label = f"{argument}[{index}]" if several else argument
        found[label] = table.column(own, argument) if table and isinstance(own, str) else own
    return found


def _is_column(entry: Any) -> bool:
    return hasattr(entry, "__len__") and not isinstance(entry, str | bytes | tuple)
