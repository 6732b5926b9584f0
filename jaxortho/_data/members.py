"""The data sets of a batch: stacked arrays, lists of unequal length, or a long table in groups."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxortho._data.arguments import Arguments
from jaxortho._data.columns import Columns, require_one_index
from jaxortho._data.constructors import as_dataset, check_options, with_labels_of
from jaxortho._data.dataset import Dataset, Layout
from jaxortho._data.keys import key_columns, keys_and_codes, labels_of
from jaxortho._data.reader import structure
from jaxortho._readings.options import entries_of, map_entries
from jaxortho._runtime.array_types import Array, Indices
from jaxortho._runtime.arrays import next_power_of_two
from jaxortho._runtime.exceptions import DataError, require

_ALONE = 2**62  # as many rows as keep a data set from being stacked with others


@dataclass(frozen=True)
class Members:
    """One of `stacked` and `listed` holds the data. In a list, a message stands for unreadable data."""

    keys: np.ndarray
    stacked: Dataset | None = None
    listed: list[Dataset | str] | None = None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def example(self) -> Dataset:
        found = self.stacked or next((own for own in self.listed or () if isinstance(own, Dataset)), None)
        if found is None:
            raise DataError(f"No data set can be read. The first: {(self.listed or ['there are none.'])[0]}")
        return found

    @property
    def layout(self) -> Layout:
        return self.example.layout

    def one(self, index: int) -> Dataset:
        if self.stacked:
            return self.stacked.pick_members(slice(index, index + 1))
        assert self.listed is not None
        if isinstance(own := self.listed[index], str):
            raise DataError(own)
        return own

    def unreadable(self) -> dict[int, str]:
        return {index: own for index, own in enumerate(self.listed or ()) if isinstance(own, str)}

    def alike(self) -> Iterator[tuple[Array, int]]:
        """Groups that can be stacked, each with its number of rows once padded."""
        if self.stacked:
            yield np.arange(len(self)), _ALONE if _stands_alone(self.stacked) else self.stacked.size
            return
        groups = defaultdict(list)
        for index, own in enumerate(self.listed or ()):
            if isinstance(own, Dataset):
                size = _ALONE if _stands_alone(own) else max(next_power_of_two(own.size), 32)
                groups[size, repr(structure(own)), own.counts is None, len(own.parts)].append(index)
        for (size, *_), indices in groups.items():
            yield np.array(indices), size

    def several(self, indices: Indices) -> Dataset:
        """Members of one group of `alike`, stacked. Blank rows fill out the shorter ones."""
        if self.stacked:
            return self.stacked.pick_members(slice(indices[0], indices[-1] + 1))
        own = [self.one(index) for index in indices]
        size = max(data.size for data in own)
        stacks = []
        for place, arrays in enumerate(zip(*(data.arrays for data in own))):
            per_row = place < len(own[0].parts) or any(array.shape[1] != 1 for array in arrays)
            stack = np.full((len(own), size if per_row else 1, *arrays[0].shape[2:]), np.nan)
            for row, data, array in zip(stack, own, arrays):
                row[: data.size if per_row else 1] = array[0]
            stacks.append(stack)
        return own[0].with_arrays(stacks)


def _stands_alone(data: Dataset) -> bool:
    return bool(data.chunks or data.row_cov) or data.groups is not None


def members_of(xs: Any, ys: Any, by: Any, options: dict[str, Any]) -> Members:
    check_options(options)
    if by is not None:
        return _split(as_dataset(xs, ys, options), by, options.get("table"), {"x": xs, "table": options.get("table")})
    require(not isinstance(xs, Dataset), "A Dataset is one data set. Pass a list of them, or group its rows with by=.")
    require("table" not in options, "With a table, say which column tells the data sets apart: by=...")
    if isinstance(xs, list | tuple) or isinstance(ys, list | tuple):
        return _listed({"x": xs, "y": ys, **options})
    data = Arguments(batched=True).dataset(xs, ys, **options)
    require(data.members, "There are no data sets.")
    return Members(np.arange(data.members), stacked=data)


def _listed(arguments: dict[str, Any]) -> Members:
    def per_member(value: Any) -> bool:
        return isinstance(value, list | tuple) or np.ndim(value) > 0

    lengths = sorted({len(value) for value in entries_of(arguments) if per_member(value)} - {1}) or [1]
    require(len(lengths) == 1, f"The arguments hold different numbers of data sets: {lengths}. Length 1 means shared.")

    def own(index: int, value: Any) -> Any:
        return value[min(index, len(value) - 1)] if per_member(value) else value

    listed: list[Dataset | str] = []
    for index in range(lengths[0]):
        options = map_entries(partial(own, index), arguments)
        try:
            listed.append(as_dataset(options.pop("x"), options.pop("y"), options))
        except DataError as error:
            listed.append(str(error))
    alike = with_labels_of([data.layout for data in listed if isinstance(data, Dataset)])
    listed = [own if isinstance(own, str) else alike(own) for own in listed]
    filled = [data for data in listed if isinstance(data, Dataset) and (data.size or data.chunks)]
    for index, data in enumerate(listed):
        if isinstance(data, Dataset) and not (data.size or data.chunks):
            listed[index] = "There are no rows."
        elif isinstance(data, Dataset) and not data.layout.matches(filled[0].layout):
            listed[index] = "This data set has other columns or units than the first."
        elif isinstance(data, Dataset) and data.has_errors != filled[0].has_errors:
            listed[index] = "Of this data set and the first, only one has errors."
        elif isinstance(data, Dataset) and _own_parameters(data) != _own_parameters(filled[0]):
            listed[index] = "This data set has other shared errors, estimated bars or groups than the first."
    return Members(np.arange(len(listed)), listed=listed)


def _own_parameters(data: Dataset) -> Any:
    return list(data.shared_shapes), sorted(data.shared_groups), sorted(data.dof), data.groups is None


def _split(data: Dataset, by: Any, table: Any, indexed: dict[str, Any]) -> Members:
    require(data.chunks is None, "by= needs rows that are held in memory.")
    columns = key_columns(by, None if table is None else Columns(table), "by")
    require_one_index(indexed | columns)
    keys, codes = keys_and_codes([labels_of(own) for own in columns.values()], "by")
    require(codes.shape == (data.size,), f"by has shape {codes.shape}; it needs one key for each row, ({data.size},).")
    absent = np.isnan(codes)
    if data.missing != "drop" and absent.any():
        filled = np.any([~np.isnan(np.asarray(part[0], float)).all(1) for part in data.parts], 0)
        first = np.argmax(absent & filled)
        require(not (absent & filled).any(), f'by is missing in row {first}. Fill it in, or pass missing="drop".')
    sizes = np.bincount(codes[~absent].astype(int))
    ordered, ends = data.pick_rows(np.argsort(codes, kind="stable")[: sizes.sum()]), np.cumsum(sizes)
    return Members(keys, listed=[ordered.pick_rows(slice(end - size, end)) for end, size in zip(ends, sizes)])
