"""Many data sets: fitted chunk by chunk through the one pipeline, with their summaries kept."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.members import Members
from jaxortho._pipeline.fits import Fits, starts_of
from jaxortho._pipeline.posing import Job
from jaxortho._pipeline.solving import solve
from jaxortho._pipeline.summarising import catalogue_of, summarise
from jaxortho._planning.request import Request
from jaxortho._planning.tracing import accepts, trace
from jaxortho._results.figures import Catalogue, Figures
from jaxortho._results.summary import Frozen
from jaxortho._rules.rule import Rule
from jaxortho._runtime.array_types import Array, Indices
from jaxortho._runtime.arrays import joined, put, take
from jaxortho._runtime.engine import CORES, Engine
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.hosts import from_all_hosts
from jaxortho._runtime.progress import tick
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import MAX_KEPT_NUMBERS

INTERRUPTED = "Not fitted: the batch was interrupted."


def _parameter_shapes(model: Any, members: Members) -> dict[str, Any] | None:
    """A start may have the batch's axis. A named vector of that length has two readings, which the function settles."""
    if not model.starts:
        return None
    whole = {name: start.shape for name, start in model.starts.items()}
    leading = {name for name, shape in whole.items() if shape[:1] in ((1,), (len(members),))}
    as_vectors = {name: shape[name in leading and len(shape) > 1 :] for name, shape in whole.items()}
    by_member = {name: shape[name in leading :] for name, shape in whole.items()}
    if as_vectors == by_member or not isinstance(model.start, Mapping):
        return as_vectors
    if not accepts(model, members.layout, as_vectors):
        return by_member
    doubtful = [name for name in whole if whole[name] == (len(members),) != (1,)]
    require(
        not (doubtful and accepts(model, members.layout, by_member)),
        f"start {doubtful} could be a vector, or a number for each data set. Give it the shape (1, {len(members)}) "
        f"or ({len(members)}, 1).",
    )
    return as_vectors


class _Part(NamedTuple):
    indices: Indices
    catalogue: Catalogue
    figures: Figures
    diagnostics: dict[str, Array]


class Batch:
    """Runs a batch. What is finished stays here if the run is interrupted."""

    def __init__(self, members: Members, model: Any, rule: Rule, engine: Engine, seed: int, keep_draws: bool) -> None:
        self.members, self.model, self.rule = members, model, rule
        self.engine, self.seed, self.keep_draws = engine, seed, keep_draws
        shapes = _parameter_shapes(model, members)
        self.starts, self.function = (
            starts_of(model, len(members), shapes),
            shapes and trace(model, members.layout, shapes),
        )
        self.status = Status.all_ok(len(members))
        self.status.set(slice(None), Code.INTERRUPTED, INTERRUPTED)
        self.catalogue: Catalogue | None = None
        self.figures: Any = None
        self.diagnostics: dict[str, Array] = {}
        self.draws = math.prod(rule.draw_shape) if rule.draw_shape else 0
        self.parameters = sum(a[0].size for a in self.starts.values()) + 1 if self.starts else members.layout.p + 2
        require(self.draws or not keep_draws, f"keep_draws: {rule.name} makes no draws.")
        kept = self.draws * self.parameters * keep_draws + rule.diagnostic_size
        require(
            len(members) * kept <= MAX_KEPT_NUMBERS,
            f"This batch would keep {len(members) * kept:.1e} numbers; the limit is {MAX_KEPT_NUMBERS:.0e}. "
            "Split it, or leave out keep_draws: fits[i] makes any member's draws again.",
        )

    def chunk_size(self, count: int, rows: int) -> int:
        """As many data sets as keep the working memory bounded and the cores evenly loaded."""
        numbers = max(rows * len(self.members.layout.names), self.draws * (self.parameters + 2))
        if self.engine.accelerated:
            room = min(self.engine.memory // 128 // numbers, 2**17)
            return min(1 << max(room.bit_length() - 1, 0), max(1 << (count - 1).bit_length(), 256))
        most = self.rule.members_at_a_time(costly=bool(self.starts))
        room = min(2**21 // numbers, max(count // CORES, 8), most)
        return next(size for size in (2048, 256, 64, 8, 1) if size <= max(room, 1)) * len(self.engine.devices)

    def tasks(self, host: int, hosts: int) -> Iterator[tuple[Array, int]]:
        """Each chunk's members and nominal size. A size of 0 is one member, too long to share a chunk."""
        for indices, rows in self.members.alike():
            indices = np.array_split(indices, hosts)[host]  # before chunking, which depends on a host's cores
            size = 0 if rows > self.engine.block_rows else self.chunk_size(len(indices), max(rows, 1))
            for start in range(0, len(indices), size or 1):
                yield indices[start : start + (size or 1)], size

    def fit_chunk(self, task: tuple[Array, int]) -> tuple[Array, Status, list[_Part]]:
        indices, size = task
        faults, parts = Status.all_ok(len(indices)), []
        data = self.members.several(indices) if size else self.members.one(int(indices[0]))
        request = Request(data, self.model, self.rule.needs, take(self.starts, indices), self.function or None)
        job = Job(request, self.rule, replace(self.engine, batch=size), self.seed, indices, faults if size else None)
        try:
            for group, outcome in solve(job) if data.size or data.chunks else ():
                summary = summarise(group.problem, outcome, self.keep_draws)
                parts.append(_Part(indices[group.members], catalogue_of(group.problem), *summary))
        except (DataError, np.linalg.LinAlgError) as error:
            if len(indices) > 1:
                return self.fit_apart(indices, size, str(error))
            faults.set(0, Code.BAD_DATA, str(error))
            parts = []
        faults.flag(Code.BAD_DATA, not (data.size or data.chunks), "There are no rows.")
        return indices, faults, parts

    def fit_apart(self, indices: Array, size: int, error: str) -> tuple[Array, Status, list[_Part]]:
        """A chunk that raised, in halves, to find the members at fault."""
        if len(indices) >= 64 and self.catalogue is None:
            probes = indices[np.linspace(0, len(indices) - 1, 16).astype(int)]
            require(
                any(self.fit_chunk((own[None], size))[1].message[0] != error for own in probes), error
            )  # it is the options
        (_, faults, parts), (_, more_faults, more) = (
            self.fit_chunk((half, size)) for half in np.array_split(indices, 2)
        )
        return indices, joined([faults, more_faults]), parts + more

    def keep(self, part: _Part) -> None:
        count, self.catalogue = len(self.members), part.catalogue
        self.figures = put(self.figures, part.indices, part.figures, count)
        for name, values in part.diagnostics.items():
            self.diagnostics[name] = put(self.diagnostics.get(name), part.indices, values, count)
        self.status.set(part.indices, *part.figures.status)

    def run(self, distributed: bool) -> None:
        for index, fault in self.members.unreadable().items():
            self.status.set(index, Code.BAD_DATA, fault)
        if distributed:
            self.status.set(self.status.code == Code.INTERRUPTED, Code.ON_ANOTHER_HOST, "Fitted on another host.")
        share = (jax.process_index(), jax.process_count()) if distributed else (0, 1)
        for indices, faults, parts in self.engine.each(self.fit_chunk, list(self.tasks(*share))):
            for part in parts:
                self.keep(part)
            self.status.set(indices[~faults.ok], faults.code[~faults.ok], faults.message[~faults.ok])
            tick(len(indices))
        if distributed:
            self.exchange()

    def exchange(self) -> None:
        """Every host ends with every member's summary."""
        mine = np.flatnonzero(self.status.code != Code.ON_ANOTHER_HOST)
        figures = self.figures and self.figures._replace(status=self.status)
        own = self.catalogue and _Part(mine, self.catalogue, *take((figures, self.diagnostics), mine))
        for indices, status, part in from_all_hosts((mine, [array[mine] for array in self.status], own)):
            if part:
                self.keep(part)
            self.status.set(indices, *status)

    def result(self) -> Fits:
        if self.catalogue is None:
            raise DataError(f"No data set could be fitted. The first: {self.status.message[0]}")
        figures = self.figures._replace(status=self.status)
        members, diagnostics = self.members, Frozen(self.diagnostics)
        return Fits(
            figures,
            self.catalogue,
            diagnostics,
            members.layout,
            self.model,
            self.rule,
            self.seed,
            members.keys,
            members,
            self.function or None,
            None if self.engine.automatic else self.engine.devices,
        )
