"""Rows in groups, packed so that whole groups take the place of rows.

The likelihood is a sum over groups. So that passes, samples and stand-ins can stay as they are for rows, each **unit**
along the last axis is a stack of rows that holds one group or, where the sizes are uneven, several whole ones.
Arrays are (..., places, units) for rows, and (..., slots, units) for groups. On the host, data sets lead.
"""

import heapq
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, concatenate, full, padded, pick
from jaxortho._runtime.array_types import Array, Floats, Indices, OverRows, PerRow
from jaxortho._runtime.arrays import next_power_of_two, to_host
from jaxortho._runtime.engine import Engine

_MOST_PADDING = 2.5  # rows, over the real ones. Beyond it, sharing a unit is quicker though its sums are slower
_FEWEST_UNITS_A_BLOCK = 16


class Packed(NamedTuple):
    rows: Rows  # (..., places, units). A place without a row has weight 0
    slot: Floats  # (places, units): which of its unit's groups each row is in
    number: Floats  # (slots, units): which group that is, or -1
    sites: Any = None  # what each group says of its own parameters

    @property
    def flat(self) -> Rows:
        """In a kernel: all rows along one axis."""
        return jax.tree.map(lambda own: own.reshape(*own.shape[:-2], -1), self.rows)  # type: ignore[no-any-return]

    def by_row(self, of_groups: OverRows) -> OverRows:
        """From (..., slots, units) to the `flat` rows."""
        lead = of_groups.shape[:-2]
        if len(self.number) == 1:
            return jax.numpy.broadcast_to(of_groups, (*lead, *self.slot.shape)).reshape(*lead, -1)
        return of_groups.reshape(*lead, -1)[..., self._segments]

    def by_group(self, of_rows: PerRow) -> OverRows:
        """The weighted sums over the `flat` rows, (slots, units). Several at once would take four times as long."""
        weighed = of_rows * self.rows.weight.ravel()
        if len(self.number) == 1:
            # As a product: XLA would fuse what leads to a sum into it, and then not vectorise that.
            return jax.numpy.ones((1, len(self.slot)), weighed.dtype) @ weighed.reshape(self.slot.shape)
        return jax.ops.segment_sum(weighed, self._segments, self.number.size).reshape(self.number.shape)

    @property
    def _segments(self) -> Indices:
        units = self.slot.shape[1]
        return (self.slot.astype(int) * units + np.arange(units)).ravel()


def counted_rows(source: RowSource) -> Rows:
    """All rows of one data set that count, in one block."""
    rows = full(to_host(concatenate(list(source.read()))))
    return rows if rows.weight.all() else pick(rows, np.flatnonzero(rows.weight[0])[None])


def _rounded_up(size: int) -> int:
    """To one of a few sizes, so that compiled code is used again."""
    step = max(next_power_of_two(size) // 16, 1)
    return -(-size // step) * step


def _dealt(sizes: Indices) -> tuple[Indices, Indices, Indices]:
    """Each group's unit, its slot there and its first place. The largest go first, each into the emptiest unit."""
    unit, slot, first = np.zeros((3, len(sizes)), int)
    if sizes.max() * len(sizes) <= _MOST_PADDING * sizes.sum():
        return np.arange(len(sizes)), slot, first
    units = [(0, index, 0) for index in range(_rounded_up(-(-int(sizes.sum()) // int(sizes.max()))))]
    for group, size in sorted(enumerate(sizes.tolist()), key=lambda pair: -pair[1]):
        first[group], unit[group], slot[group] = load, index, filled = units[0]
        heapq.heapreplace(units, (load + size, index, filled + 1))
    return unit, slot, first


def packed(rows: Rows) -> tuple[Rows, Indices]:
    """The units of one data set's `counted_rows`, each weighing as much as its rows. Also its groups' own numbers."""
    rows = rows if rows.limit is None or rows.limit.any() else rows._replace(limit=None)
    present, group, sizes = np.unique(rows.group[0].astype(int), return_inverse=True, return_counts=True)
    (unit, slot, first), order = _dealt(sizes), np.argsort(group, kind="stable")
    units, places, slots = (
        _rounded_up(int(unit.max()) + 1),
        _rounded_up(int((first + sizes).max())),
        int(slot.max()) + 1,
    )
    index = np.full((places, units), -1)
    index[np.arange(len(order)) + np.repeat(first + sizes - np.cumsum(sizes), sizes), unit[group[order]]] = order
    # An empty place repeats a row of its unit's first group, so that it is safe to evaluate.
    real, index = index >= 0, np.where(index >= 0, index, np.maximum(index[0], 0))
    stacked = jax.tree.map(lambda own: np.ascontiguousarray(own[..., index]), rows._replace(group=None))
    stacked = stacked._replace(weight=stacked.weight * real)
    number = np.full((1, next_power_of_two(slots), units), -1.0)
    number[0, slot, unit] = np.arange(len(sizes))
    inside, nothing = Packed(stacked, 1.0 * slot[group[index]][None], number), np.zeros((1, 1, units))
    return Rows(nothing, nothing, {}, stacked.weight.sum(1), group=inside), present


def source_of(units: Rows, engine: Engine) -> RowSource:
    places = units.group.slot.shape[1]
    size = max(engine.block_rows // next_power_of_two(places), _FEWEST_UNITS_A_BLOCK)
    if units.size <= size:
        return RowSource(lambda: [units], engine.for_work(units.size * places), units.size)

    def block(start: int) -> Rows:
        return padded(jax.tree.map(lambda own: np.ascontiguousarray(own[..., start : start + size]), units), size)

    blocks = [block(start) for start in range(0, units.size, size)]
    return RowSource(lambda: blocks, engine, size)


def in_group_order(units: Rows, of_groups: OverRows) -> OverRows:
    """From (..., slots, units) on the host to (..., groups)."""
    number = units.group.number[0].ravel()
    used = np.flatnonzero(number >= 0)
    return np.asarray(of_groups)[..., : units.size].reshape(*of_groups.shape[:-2], -1)[
        ..., used[np.argsort(number[used])]
    ]


def for_each_group(units: Rows, engine: Engine, kernel: Any, static: Any, *arguments: Any, width: int) -> Array:
    """One pass of a kernel that gives (..., slots, units), as (..., groups)."""
    found = [
        np.asarray(each[0]) for _, _, each in source_of(units, engine).scan(kernel, static, *arguments, width=width)
    ]
    return in_group_order(units, np.concatenate(found, -1))


def in_slots(units: Rows, of_groups: OverRows) -> OverRows:
    """The reverse, with the leading axis of data sets. An empty slot gets 0."""
    number = units.group.number[0].astype(int)
    return np.where(number >= 0, of_groups[..., number], 0.0)[None]


def group_means(rows: Rows, values: PerRow) -> tuple[Floats, Floats]:
    """Of `values` (columns, rows) for `counted_rows`, by the groups' own numbers. Also those groups' counts."""
    group, weight = rows.group[0].astype(int), rows.weight[0]
    count = np.bincount(group, weight)
    return np.stack([np.bincount(group, weight * own) for own in values]) / np.maximum(count, 1e-300), count
