"""Rows that can be swept again and again, wherever they live: memory, disk, devices or hosts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.reader import blocks, structure
from jaxortho._data.rows import Locator, Rows, concatenate, full, padded
from jaxortho._runtime.array_types import Array, Floats, Indices, OverRows
from jaxortho._runtime.arrays import namespace, next_power_of_two, take, to_host
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.hosts import from_all_hosts
from jaxortho._runtime.status import Status
from jaxortho._runtime.xla import Kernel, fusable, loops

KEPT_NUMBERS = 2**25  # of rows that are costly to prepare. More are prepared again in each pass


@dataclass(frozen=True)
class RowSource:
    """All that the rest of the library knows of where rows live: `read` gives their blocks afresh at each call."""

    read: Callable[[], Iterable[Rows]]
    engine: Engine
    block_rows: int | None = None  # one size for all blocks, where there are several
    distributed: bool = False  # other processes hold further rows
    streamed: bool = False  # each sweep reads the source again, so sweeps must take turns

    @staticmethod
    def of(rows: Rows, engine: Engine) -> "RowSource":
        """One block, already padded."""
        return RowSource(lambda: [rows], engine.for_work(len(rows.z) * rows.size), rows.size)

    @staticmethod
    def reading(
        data: Dataset,
        engine: Engine,
        status: Status | None = None,
        locate: Locator | None = None,
        distributed: bool = False,
    ) -> "RowSource":
        width = len(data.layout.names)
        size = engine.block_rows if engine.batch else engine.block_rows // next_power_of_two(-(-width // 8))
        size = max(size, 1024)
        entries = sum(array.size for array in data.arrays)
        if engine.accelerated and data.is_plain and data.size > size // 4 and entries < engine.memory // 32:
            # Copy many rows to the device once, and not in every pass.
            arrays = [namespace(array).asarray(array, np.float64) for array in data.arrays]
            data = data.with_arrays(jax.device_put(arrays, engine.devices[0]))
        if data.chunks is None and data.size <= size and not distributed:
            held = [rows for _, rows in blocks(data, size, status, locate)]
            return RowSource(lambda: held, engine.for_work(data.members * data.size))
        seen: list[int] = []
        if distributed:
            (layout, kinds), *others = from_all_hosts((data.layout, structure(data)))
            same = all(layout.matches(own) and kinds == its_kinds for own, its_kinds in others)
            require(same, "The processes' data have other columns, column order, units or kinds of error.")

        def read() -> Iterator[Rows]:
            total = 0
            for rows in _merged((rows for _, rows in blocks(data, size, status, locate)), size):
                total += rows.size
                yield full(rows) if distributed and data.has_errors else rows  # hosts may differ in a scalar error
            seen.append(total)
            require(total == seen[0], "The source gave other rows when read again. It must repeat itself.")

        return RowSource(read, engine, size, distributed, streamed=True)

    def transformed(self, function: Callable[[Rows], Rows]) -> "RowSource":
        if self.block_rows is None:
            rows = padded(function(next(iter(self.read()))))
            return RowSource.of(rows, self.engine)
        return replace(self, read=lambda: map(function, self.read()))

    def kept(self) -> "RowSource":
        """Read once, for rows that are costly to prepare and fit in memory."""
        held = list(self.read())
        return replace(self, read=lambda: held, streamed=False)

    def take(self, members: Indices) -> "RowSource":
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


class _Tiled(NamedTuple):
    kernel: Kernel
    static: Any
    tile: int


@partial(loops, where=lambda tiled: fusable(tiled.kernel, tiled.static))
def _in_tiles(static: _Tiled, *arguments: Any) -> tuple[Any, Any]:
    """Run a kernel on a few rows at a time, which bounds its memory and keeps it in cache.

    Tiles without weight, such as padding, are passed over, and give zeros.
    """
    (kernel, inner, tile), (*others, rows) = static, arguments
    if rows.size <= tile or rows.size % tile:
        return kernel(inner, *arguments)

    def cut(start: Array, array: OverRows) -> Floats:
        return array if array.shape[-1] == 1 else jax.lax.dynamic_slice_in_dim(array, start, tile, -1)

    def one(start: Array) -> tuple[Any, Any]:
        own, run = jax.tree.map(partial(cut, start), rows), jax.jit(partial(kernel, inner, *others))
        blank = jax.tree.map(jax.numpy.zeros_like, run.eval_shape(own))
        return jax.lax.cond(own.weight.any(), run, lambda _: blank, own)

    totals, each = jax.lax.map(one, np.arange(0, rows.size, tile))
    return jax.tree.map(lambda total: total.sum(0), totals), jax.tree.map(lambda a: _rejoin(a)[0], each)


def _rejoin(pieces: Floats) -> OverRows:
    return namespace(pieces).moveaxis(pieces, 0, -2).reshape(1, *pieces.shape[1:-1], -1)


def _add(trees: Iterable[Any]) -> Any:
    total = None
    for tree in trees:
        total = tree if total is None else jax.tree.map(np.add, total, tree)
    return total


def _merged(pieces: Iterator[Rows], size: int) -> Iterator[Rows]:
    """Join small chunks, so that padding stays under half of each block."""
    waiting: list[Rows] = []
    count = 0
    for rows in pieces:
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
