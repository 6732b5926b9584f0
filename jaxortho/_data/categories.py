"""Categorical and text predictors, as contrasts: a column of 0 and 1 for each level but the first."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxortho._data.columns import is_categorical
from jaxortho._data.dataset import Category, Dataset, Layout
from jaxortho._data.keys import key_as_text, keys_and_codes, tidy_labels
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import MAX_LEVELS, MAX_PREDICTORS

Levels = tuple[str, ...]

_NUMBER = re.compile(r"[^\w]*\d|[+-]?(nan|inf|infinity)$", re.IGNORECASE)  # its start, as in "1,5", "<3" or "$20"


def levels_and_codes(column: Any, label: str, known: bool = False) -> tuple[Levels, Floats] | None:
    """Of a column that is `known` or declared to be categorical, or that holds words and nothing like a number."""
    declared = is_categorical(column)
    if not (known or declared or _may_be_text(column)):
        return None
    labels, absent = tidy_labels(column)
    if not (known or declared):
        words = set(labels.tolist())
        if not words or not all(isinstance(word, str) and not _NUMBER.match(word) for word in words):
            return None
    keys, codes = keys_and_codes([(labels, absent)], label)
    found = [key_as_text(key) for key in keys.tolist()]
    require(
        len(found) <= MAX_LEVELS,
        f"{label} has {len(found):,} levels; the limit is {MAX_LEVELS}. For so many, use groups=.",
    )
    levels = tuple(dict.fromkeys([*(own for own in _stated_order(column) if own in found), *found]))
    return levels, _renumbered(codes, found, levels)


def _may_be_text(column: Any) -> bool:
    if isinstance(column, list | tuple):
        return any(isinstance(entry, str) for entry in column)
    kind = column.dtype if hasattr(column, "dtype") else getattr(column, "type", "")
    return kind.kind in "OUST" if isinstance(kind, np.dtype) else "str" in str(kind).lower()


def _stated_order(column: Any) -> list[str]:
    """pandas' categories and Polars' Enum have one."""
    kind: Any = getattr(column, "dtype", None)
    return list(map(key_as_text, kind.categories)) if type(kind).__name__ in ("CategoricalDtype", "Enum") else []


def _renumbered(codes: Floats, old: Iterable[str], new: Levels) -> Floats:
    places = np.array([*map(new.index, old), np.nan])
    return places[np.nan_to_num(codes, nan=-1).astype(int)]


def is_single(errors: Any) -> bool:
    """Whether these errors are one number or function for all predictors."""
    return not isinstance(errors, Mapping | list | tuple | str) and np.ndim(errors) == 0


def with_contrasts(data: Dataset, levels: dict[int, Levels], for_all: bool) -> Dataset:
    """From columns of codes. Errors that were given `for_all` predictors are those of the others."""
    names = data.layout.names
    for column in levels:
        noisy = column in data.sd_functions or bool(np.any(data.sd.get(column, 0) != 0))
        noisy = noisy and not (for_all and len(levels) < data.layout.p)
        noisy |= data.cov is not None and bool(np.any(np.nan_to_num(data.cov[..., column, column])))
        further = {*data.x_limit, *(key.column for key in data.shared), *(key[0] for key in data.cuts)}
        further |= {own for pair in (*data.corr, *data.row_cov) for own in pair}
        require(not noisy and column not in further, f"{names[column]} is a category, so it is exact: its error is 0.")
    for column in sorted(levels, reverse=True):
        codes = _columns(data)[column][..., 0]
        data = _replaced(data, range(column, column + 1), Category(names[column], column, levels[column]), codes)
    require(data.layout.p <= MAX_PREDICTORS, f"With its levels, x is past the limit of {MAX_PREDICTORS} columns.")
    return data


def codes_of(category: Category, x: Floats) -> Floats:
    """Each row's place among the levels, from the predictors (..., p)."""
    return x[..., category.columns] @ np.arange(1.0, len(category.levels))


def contrasts_of(category: Category, column: Any) -> Floats:
    """(rows, contrasts), for new rows."""
    levels, codes = levels_and_codes(np.atleast_1d(column) if np.isscalar(column) else column, category.name, True) or (
        (),
        np.zeros(0),
    )
    return _as_contrasts(category, _renumbered(codes, _known(category.name, levels, category.levels), category.levels))


def _known(name: str, levels: Levels, fitted: Levels) -> Levels:
    unknown = [level for level in levels if level not in fitted]
    require(not unknown, f"{name} has {unknown[:5]}, which are not among the fitted levels {list(fitted)}.")
    return levels


def _as_contrasts(category: Category, codes: Floats) -> Floats:
    return np.where(np.isnan(codes[..., None]), np.nan, codes[..., None] == np.arange(1, len(category.levels)))


def levels_of_all(layouts: Iterable[Layout]) -> dict[str, Levels]:
    """By name, over several chunks or data sets. Orders that were sorted stay so."""
    found: dict[str, list[Levels]] = {}
    for layout in layouts:
        for own in layout.categories:
            found.setdefault(own.name, []).append(own.levels)
    joined = {name: tuple(dict.fromkeys(sum(sorted(own, key=len, reverse=True), ()))) for name, own in found.items()}
    stated = {name for name, own in found.items() if any(list(each) != sorted(each) for each in own)}
    return {name: own if name in stated else tuple(sorted(own)) for name, own in joined.items()}


def with_levels(data: Dataset, levels: Mapping[str, Levels]) -> Dataset:
    """The same rows, with contrasts for these levels."""
    for old in reversed(data.layout.categories):
        if (new := levels.get(old.name, old.levels)) != old.levels:
            codes = _renumbered(
                codes_of(old, np.concatenate(_columns(data), -1)), _known(old.name, old.levels, new), new
            )
            data = _replaced(data, old.columns, old._replace(levels=new), codes)
    return data


def _columns(data: Dataset) -> list[Floats]:
    """Each is (data sets, rows, 1)."""
    shape = (data.members, data.size, 1)
    return [np.broadcast_to(part[..., [j]], shape) for part in data.parts for j in range(part.shape[2])]


def _replaced(data: Dataset, old: range, category: Category, codes: Floats) -> Dataset:
    """With the category's contrasts in the place of the `old` columns. All that goes by column is numbered anew."""
    layout, growth = data.layout, len(category.columns) - len(old)

    def spliced(entries: Any, new: list[Any]) -> tuple[Any, ...]:
        return (*entries[: old.start], *new, *entries[old.stop :])

    def moved(column: int) -> int:
        return column + growth * (column >= old.stop)

    changes: dict[str, Any] = {"parts": spliced(_columns(data), [_as_contrasts(category, codes)])}
    for name in ("sd", "sd_functions", "plus", "x_limit", "dof"):
        changes[name] = {moved(column): own for column, own in getattr(data, name).items() if column not in old}
    for name in ("corr", "row_cov"):
        changes[name] = {(moved(i), moved(j)): own for (i, j), own in getattr(data, name).items()}
    for name in ("cuts", "cut_widths"):
        changes[name] = {(moved(column), side): own for (column, side), own in getattr(data, name).items()}
    changes["shared"] = {key._replace(column=moved(key.column)): own for key, own in data.shared.items()}
    if data.cov is not None:
        index = np.array(spliced(range(len(layout.names)), [-1] * len(category.columns)))
        changes["cov"] = np.pad(data.cov, [(0, 0)] * 2 + [(0, 1)] * 2)[..., index[:, None], index]
    others = [own._replace(first=moved(own.first)) for own in layout.categories if own.name != category.name]
    layout = layout._replace(
        names=spliced(layout.names, [f"{category.name}={level}" for level in category.levels[1:]]),
        units=spliced(layout.units, [""] * len(category.columns)),
        p=layout.p + growth,
        scalar_x=False,
        named=True,
        categories=tuple(sorted([*others, category], key=lambda own: own.first)),
    )
    return replace(data, layout=layout, repeated=tuple(map(moved, data.repeated)), **changes)
