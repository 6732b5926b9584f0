"""Runs kernels, written for one data set, over many: on threads, in one vmap, or sharded."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxortho._runtime.arrays import namespace, next_power_of_two, to_host
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.progress import tick
from jaxortho._runtime.xla import Kernel, as_one_loop, fusable, jitted

_WITH_FLOAT64 = ("cpu", "gpu", "cuda", "rocm")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def usual_promotion() -> Iterator[None]:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextmanager
def numerics() -> Iterator[None]:
    """Float64, the usual promotion and no mesh of the caller's, for this thread and this block only."""
    with jax.enable_x64(True), usual_promotion(), jax.debug_nans(False), jax.set_mesh(None), np.errstate(all="ignore"):
        yield


@cache
def _first_process() -> int:
    return os.getpid()


_FORKED = (
    "This process was forked after JAX had started, and would hang without its threads. "
    'Use fit_many, or start workers with multiprocessing.get_context("spawn").'
)


def _default_devices() -> tuple[Any, ...]:
    """JAX's own choice, or the CPU where that has no float64."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    devices = jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]
    return tuple(devices if devices[0].platform in _WITH_FLOAT64 else jax.local_devices(backend="cpu"))


@dataclass(frozen=True)
class Engine:
    devices: tuple[Any, ...]
    batch: int = 0  # how many data sets are fitted at a time; 0 for a single fit
    automatic: bool = False  # the user left the choice of device to us
    vectorise: bool = False

    @staticmethod
    def on(device: Any) -> "Engine":
        """`device` is None, a platform's name, a JAX device or several."""
        require(_first_process() == os.getpid(), _FORKED)
        try:
            if device is None:
                devices = _default_devices()
            elif isinstance(device, str):
                devices = tuple(jax.local_devices(backend=device))
            else:
                devices = tuple(device) if isinstance(device, Iterable) else (device,)
            platform = devices[0].platform
        except (RuntimeError, AttributeError, IndexError) as error:
            raise DataError(f"device={device!r} is not a platform or device that JAX has here: {error}") from None
        require(platform in _WITH_FLOAT64, f"Fits run in float64, which {platform} lacks. Use a CPU or a GPU.")
        return Engine(devices, 0, device is None, platform != "cpu")

    @staticmethod
    def for_small_work() -> "Engine":
        """One device: the CPU, if there is one."""
        engine = Engine.on(None).for_work(0)
        return replace(engine, devices=engine.devices[:1])

    @property
    def accelerated(self) -> bool:
        return self.devices[0].platform != "cpu"

    @property
    def memory(self) -> int:
        """Bytes that JAX may use on each accelerator."""
        return (self.devices[0].memory_stats() or {}).get("bytes_limit", 2**33)

    @property
    def block_rows(self) -> int:
        return 2**23 if self.accelerated else 2**15

    def for_work(self, rows: float) -> "Engine":
        """A step over few rows is bound by latency, and runs sooner on the CPU."""
        if self.automatic and self.accelerated and rows < 2**15:
            with suppress(RuntimeError):  # JAX_PLATFORMS may have left out the CPU
                return replace(self, devices=tuple(jax.local_devices(backend="cpu")[:1]), vectorise=False)
        return self

    def map(
        self,
        kernel: Kernel,
        static: Hashable,
        arguments: tuple[Any, ...],
        work: int,
        shared: tuple[Any, ...] = (),
        keep: bool = False,
    ) -> Any:
        """Apply `kernel` along the leading axis of `arguments`; length 1 there means shared.

        `work`, about the rows that one application touches, sets how many go in one call. Results come
        to the host unless `keep` lets them stay on an accelerator.
        """
        count = max(len(leaf) for leaf in jax.tree.leaves(arguments))
        group = self._group(count, work)
        devices = self.devices if group % len(self.devices) == 0 else self.devices[:1]
        run = compiled(kernel, static, devices, self.vectorise, len(shared))

        def call(start: int) -> Any:
            piece = arguments if count == 1 == group else jax.tree.map(partial(_part, start, group), arguments)
            if self.accelerated or len(devices) > 1:
                piece = jax.device_put(piece, _sharding(devices))
            elif jax.default_backend() != "cpu":
                piece = to_host(piece)
            with jax.default_device(devices[0]):
                result = run(*shared, *piece)
            return result if keep and self.accelerated else to_host(result)

        results = list(self.each(call, range(0, count, group)))
        if len(results) == 1 and group == count:
            return results[0]
        return jax.tree.map(lambda *pieces: namespace(*pieces).concatenate(pieces)[:count], *results)

    def _group(self, count: int, work: int) -> int:
        if count == 1 and not self.batch:
            return 1
        shards = len(self.devices) if self.batch or count % len(self.devices) == 0 else 1
        room = max((2**27 if self.vectorise else 2**15) // next_power_of_two(work), 1)
        if not self.vectorise:
            return shards * min(max(self.batch // shards, 1), room)
        # Few distinct sizes, so that the data sets which need more work share compiled code.
        size = min(max(self.batch // shards, 1), 256, max(room // 128, 1))
        while size * shards < count:
            size = min(16 * size, max(self.batch // shards, 2 * size))
        return shards * min(size, room)

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """`map` in order, on all cores, with only a few items alive at a time."""
        alone = isinstance(items, range | list) and len(items) == 1
        stop = getattr(_worker, "stop", None)
        if alone or stop or len(self.devices) > 1:
            for item in items:
                if stop and stop.is_set():
                    raise CancelledError
                yield function(item)
                tick()
            return
        waiting: deque[Future[Any]] = deque()
        stop = threading.Event()
        ahead = 1 if self.accelerated else CORES + 1  # one item on the device while the host prepares the next
        try:
            for item in items:
                waiting.append(_pool().submit(_work, function, item, stop))
                if len(waiting) > ahead:
                    yield _await(waiting.popleft())
            while waiting:
                yield _await(waiting.popleft())
        finally:
            stop.set()
            for future in waiting:
                future.cancel()


_worker = threading.local()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, thread_name_prefix="jaxortho")


def _work(function: Callable[[Any], Any], item: Any, stop: threading.Event) -> Any:
    _worker.stop = stop
    with numerics():
        return function(item)


def _await(future: Future[Any]) -> Any:
    while True:
        tick()
        try:
            return future.result(timeout=0.2)
        except TimeoutError:
            if future.done():
                return future.result()


def _part(start: int, size: int, leaf: Any) -> Any:
    if start + size <= len(leaf):
        return leaf[start : start + size]
    return leaf[np.minimum(np.arange(start, start + size), len(leaf) - 1)]


def _sharding(devices: tuple[Any, ...]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), ("members",)), PartitionSpec("members"))


@lru_cache(maxsize=256)
def compiled(kernel: Kernel, static: Any, devices: tuple[Any, ...], vectorise: bool, shared: int) -> Any:
    def many(*inputs: Any) -> Any:
        one, arguments = partial(kernel, static, *inputs[:shared]), inputs[shared:]
        if len(jax.tree.leaves(arguments)[0]) == 1:
            return jax.tree.map(lambda leaf: leaf[None], one(*jax.tree.map(lambda leaf: leaf[0], arguments)))
        return jax.vmap(one)(*arguments) if vectorise else jax.lax.map(lambda each: one(*each), arguments)

    many.__name__ = kernel.__name__
    if len(devices) > 1:
        mesh, split = _sharding(devices).mesh, PartitionSpec("members")

        def sharded(*inputs: Any) -> Any:
            specs = (PartitionSpec(),) * shared + (split,) * (len(inputs) - shared)
            return jax.shard_map(many, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(*inputs)

        return jax.jit(sharded)
    fuse = not vectorise and fusable(kernel, static)
    return as_one_loop(many) if fuse and jax.__version_info__ < (0, 12) else jitted(many)


@lru_cache(maxsize=256)
def _visits(structure: Hashable) -> Iterator[int]:
    return itertools.count()


def is_new(structure: Hashable) -> bool:
    """True only the first time, when its code has yet to be compiled."""
    return next(_visits(structure)) == 0
