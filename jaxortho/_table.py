"""Rows that can be swept again and again, wherever they live: memory, disk, devices or hosts."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, namespace, next_power_of_two, take, to_host
from jaxortho._dataset import Dataset
from jaxortho._engine import Engine, Kernel, fusable, loops
from jaxortho._errors import DataError, require
from jaxortho._rows import Locator, Rows, blocks, concatenate, full, padded, pick, structure

GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Table:
    read: Callable[[], Iterable[Rows]]
    engine: Engine
    block_rows: int | None = None  # one size for all blocks, where there are several
    distributed: bool = False  # other processes hold further rows
    streamed: bool = False  # each sweep reads the source again, so sweeps must take turns

    @staticmethod
    def of(rows: Rows, engine: Engine) -> "Table":
        """One block, already padded."""
        return Table(lambda: [rows], engine.for_work(len(rows.z) * rows.size), rows.size)

    @staticmethod
    def reading(
        data: Dataset,
        engine: Engine,
        trouble: np.ndarray | None = None,
        locate: Locator | None = None,
        distributed: bool = False,
    ) -> "Table":
        width = len(data.layout.names)
        size = engine.block_rows if engine.batch else engine.block_rows // next_power_of_two(-(-width // 8))
        size = max(size, 1024)
        entries = sum(array.size for array in data.arrays)
        if engine.accelerated and data.size > size // 4 and entries < engine.memory // 32:
            # Copy many rows to the device once, and not in every pass.
            arrays = [namespace(array).asarray(array, np.float64) for array in data.arrays]
            data = data.with_arrays(jax.device_put(arrays, engine.devices[0]))
        if data.chunks is None and data.size <= size and not distributed:
            held = [rows for _, rows in blocks(data, size, trouble, locate)]
            return Table(lambda: held, engine.for_work(data.members * data.size))
        seen: list[int] = []
        if distributed:
            (layout, kinds), *others = from_all_hosts((data.layout, structure(data)))
            same = all(layout.matches(own) and kinds == its_kinds for own, its_kinds in others)
            require(same, "The processes' data have other columns, column order, units or kinds of error.")

        def read() -> Iterator[Rows]:
            total = 0
            for rows in _merged((rows for _, rows in blocks(data, size, trouble, locate)), size):
                total += rows.size
                yield full(rows) if distributed and data.has_errors else rows  # hosts may differ in a scalar error
            seen.append(total)
            require(total == seen[0], "The source gave other rows when read again. It must repeat itself.")

        return Table(read, engine, size, distributed, streamed=True)

    def transformed(self, function: Callable[[Rows], Rows]) -> "Table":
        if self.block_rows is None:
            rows = padded(function(next(iter(self.read()))))
            return Table.of(rows, self.engine)
        return replace(self, read=lambda: map(function, self.read()))

    def take(self, members: Array) -> "Table":
        if not self.engine.batch:
            return self
        return replace(self, read=lambda: [take(rows, members) for rows in self.read()])

    def from_all_hosts(self, tree: Any) -> list[Any]:
        return from_all_hosts(tree) if self.distributed else [tree]

    def agreed(self, step: Callable[[], Any]) -> list[Any]:
        """Each host's result of `step`. If one host's data are at fault, all raise that error, so none waits."""
        if not self.distributed:
            return [step()]
        try:
            own = step()
        except DataError as error:
            own = DataError(f"On process {jax.process_index()}: {error}")
        results = from_all_hosts(own)
        for result in results:
            if isinstance(result, DataError):
                raise result
        return results

    def scan(self, kernel: Kernel, static: Any, *arguments: Any, width: int = 1) -> Iterator[Any]:
        """Each block, with the totals and the values for each row that `kernel` returns for it.

        `width` is about how many numbers the kernel holds at once for one row.
        """
        engine, shards = self.engine, len(self.engine.devices)
        budget = 2**26 if engine.accelerated else 2**14
        tiled = _Tiled(kernel, static, max(budget // next_power_of_two(width), 64))

        def run(rows: Rows) -> tuple[Rows, Any, Any]:
            if rows.size != self.block_rows or rows.weight.shape[-1] == 1:
                rows = padded(rows, self.block_rows)
            split = shards > 1 and not engine.batch and rows.size % shards == 0 and rows.size >= 2**12
            inputs = (*arguments, _split(rows, shards) if split else rows)
            totals, each = engine.map(_in_tiles, tiled, inputs, rows.size * width, keep=True)
            totals = to_host(totals)
            if split:
                totals = jax.tree.map(lambda total: total.sum(0, keepdims=True), totals)
                each = jax.tree.map(_rejoin, each)
            return rows, totals, each

        return engine.each(run, self.read())

    def total(self, kernel: Kernel, static: Any, *arguments: Any, width: int = 1) -> Any:
        """One pass: the sum of `kernel`'s totals over all rows."""
        return self.add(totals for _, totals, _ in self.scan(kernel, static, *arguments, width=width))

    def add(self, totals: Iterable[Any]) -> Any:
        return _add(self.from_all_hosts(_add(totals)))

    def whole(self) -> Rows:
        require(not self.distributed, "Rows on several hosts cannot be sampled all at once.")
        held = list(self.read())
        return padded(held[0], self.block_rows) if len(held) == 1 else padded(concatenate(held))


def from_all_hosts(summary: Any) -> list[Any]:
    """Each process's summary, in order. They differ in shape, so they travel between the job's hosts as bytes."""
    from jax.experimental.multihost_utils import process_allgather

    mine = np.frombuffer(pickle.dumps(summary), np.uint8)
    sizes = np.ravel(process_allgather(np.array(mine.size)))
    everyone = process_allgather(np.pad(mine, (0, next_power_of_two(sizes.max()) - mine.size)))
    return [pickle.loads(np.asarray(own[:size]).tobytes()) for own, size in zip(everyone, sizes)]


class _Tiled(NamedTuple):
    kernel: Kernel
    static: Any
    tile: int


@partial(loops, where=lambda tiled: fusable(tiled.kernel, tiled.static))
def _in_tiles(static: _Tiled, *arguments: Any) -> tuple[Any, Any]:
    """Run a kernel on a few rows at a time, which bounds its memory and keeps it in cache."""
    (kernel, inner, tile), (*others, rows) = static, arguments
    if rows.size <= tile or rows.size % tile:
        return kernel(inner, *arguments)

    def one(start: Array) -> tuple[Any, Any]:
        def cut(array: Array) -> Array:
            return array if array.shape[-1] == 1 else jax.lax.dynamic_slice_in_dim(array, start, tile, -1)

        return kernel(inner, *others, jax.tree.map(cut, rows))

    totals, each = jax.lax.map(one, np.arange(0, rows.size, tile))
    return jax.tree.map(lambda total: total.sum(0), totals), jax.tree.map(lambda a: _rejoin(a)[0], each)


def _rejoin(pieces: Array) -> Array:
    return namespace(pieces).moveaxis(pieces, 0, -2).reshape(1, *pieces.shape[1:-1], -1)


def _add(trees: Iterable[Any]) -> Any:
    total = None
    for tree in trees:
        total = tree if total is None else jax.tree.map(np.add, total, tree)
    return total


def _merged(source: Iterator[Rows], size: int) -> Iterator[Rows]:
    """Join small chunks, so that padding stays under half of each block."""
    waiting: list[Rows] = []
    count = 0
    for rows in source:
        if count + rows.size > size:
            yield concatenate(waiting)
            waiting, count = [], 0
        waiting.append(rows)
        count += rows.size
    if waiting:
        yield concatenate(waiting)


def _split(rows: Rows, shards: int) -> Rows:
    """One data set's rows, dealt out as if they were `shards` data sets."""

    def split(array: Array) -> Array:
        if array.shape[-1] == 1:
            return array
        return namespace(array).moveaxis(array[0].reshape(*array.shape[1:-1], shards, -1), -2, 0)

    return jax.tree.map(split, rows)


class Lottery:
    """A weighted random sample that grows block by block (priority sampling).

    A row's chance follows its `importance`, the most important rows are certain, and the weights make
    any sum over the sample an unbiased estimate of the sum over all rows.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity + 1
        self.seen = 0
        self.held: list[tuple[Rows, Array, Array]] = []

    def add(self, rows: Rows, importance: Array) -> None:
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

    def _merge(self, held: list[Any]) -> tuple[Rows, Array, Array]:
        rows, importance, priority = zip(*held)
        return _best(concatenate(list(rows)), np.hstack(importance), np.hstack(priority), self.capacity)

    def close(self, table: Table) -> None:
        rows, importance, priority = self._merge(table.from_all_hosts(self._merge(self.held)))
        order = np.argsort(-priority, axis=-1)
        self.held = [
            (pick(rows, order), np.take_along_axis(importance, order, -1), np.take_along_axis(priority, order, -1))
        ]

    def sample(self, size: int, count: Array) -> Rows:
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


def _best(rows: Rows, importance: Array, priority: Array, size: int) -> tuple[Rows, Array, Array]:
    if rows.size <= size:
        return rows, importance, priority
    xp = namespace(priority)
    index = (np.argpartition(priority, -size, -1) if xp is np else xp.argsort(priority, -1))[:, -size:]
    return (pick(rows, index), xp.take_along_axis(importance, index, -1), xp.take_along_axis(priority, index, -1))
