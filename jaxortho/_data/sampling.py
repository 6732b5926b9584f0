"""A weighted random sample of rows, by priority sampling (Duffield, Lund and Thorup 2007).

A row of importance w gets the priority w / u, for u uniform on (0, 1). The n of highest priority are kept. With t the
next priority, each counts max(1, t / w) times, which makes any sum over them unbiased.
"""

from typing import Any

import jax
import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, concatenate, pick
from jaxortho._runtime.array_types import Array, Floats
from jaxortho._runtime.arrays import namespace, to_host

GOLDEN = (5**0.5 - 1) / 2


class RowSampler:
    """A weighted random sample that grows block by block (priority sampling).

    A row's chance follows its `importance`, the most important rows are certain, and the weights make
    any sum over the sample an unbiased estimate of the sum over all rows.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity + 1
        self.seen = 0
        self.held: list[tuple[Rows, Array, Array]] = []

    def add(self, rows: Rows, importance: Floats) -> None:
        xp = namespace(rows.z, importance)
        if isinstance(importance, jax.Array) and len(importance.devices()) > 1:  # the rows are on one device
            importance = jax.device_put(importance, next(iter(getattr(rows.z, "devices", importance.devices)())))
        # An even sequence in place of random numbers: no dependence on chunking, and strata in sorted data.
        turns = (xp.arange(rows.size) + (self.seen + 0.5)) * GOLDEN
        self.seen += rows.size
        importance = xp.broadcast_to(importance, (len(rows.z), rows.size))
        priority = importance / (turns - xp.floor(turns) + 1e-12)
        self.held.append(to_host(_best(jax.tree.map(xp.asarray, rows), importance, priority, self.capacity)))
        if len(self.held) > 8:
            self.held = [self._merge(self.held)]

    def _merge(self, held: list[Any]) -> tuple[Rows, Floats, Floats]:
        rows, importance, priority = zip(*held)
        return _best(concatenate(list(rows)), np.hstack(importance), np.hstack(priority), self.capacity)

    def close(self, source: RowSource) -> None:
        rows, importance, priority = self._merge(source.from_all_hosts(self._merge(self.held)))
        order = np.argsort(-priority, axis=-1)
        self.held = [
            (pick(rows, order), np.take_along_axis(importance, order, -1), np.take_along_axis(priority, order, -1))
        ]

    def sample(self, size: int, count: Floats) -> Rows:
        """The `size` winners, with weights that add up to `count`."""
        rows, importance, priority = self.held[0]
        threshold = priority[:, size, None] if rows.size > size else 0.0
        size = min(size, rows.size)
        winners = pick(rows, np.where(priority[:, :size] > 0, np.arange(size), 0))
        weight, stands_for = winners.weight * (priority[:, :size] > 0), threshold / importance[:, :size]
        # Rows that were certain keep their exact weight. The others share out the rest.
        certain, drawn = np.where(stands_for > 1, 0.0, weight), np.where(stands_for > 1, weight * stands_for, 0.0)
        rest = (count - certain.sum(-1)) / np.maximum(drawn.sum(-1), 1e-300)
        return winners._replace(weight=certain + drawn * rest[:, None])


def _best(rows: Rows, importance: Floats, priority: Floats, size: int) -> tuple[Rows, Floats, Floats]:
    if rows.size <= size:
        return rows, importance, priority
    xp = namespace(priority)
    index = (np.argpartition(priority, -size, -1) if xp is np else xp.argsort(priority, -1))[:, -size:]
    return (pick(rows, index), xp.take_along_axis(importance, index, -1), xp.take_along_axis(priority, index, -1))
