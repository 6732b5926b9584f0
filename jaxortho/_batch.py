"""Many data sets: fitted chunk by chunk through the one pipeline, with their summaries kept."""

import math
import operator
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, put, take
from jaxortho._engine import CORES, Engine, numerics
from jaxortho._errors import MAX_KEPT_NUMBERS, DataError, FitWarning, flag, no_trouble, require
from jaxortho._fit import Fit, fit_one
from jaxortho._form import UserFunction
from jaxortho._function import accepts, trace
from jaxortho._members import Members
from jaxortho._migration import with_figures_of
from jaxortho._models import Linear
from jaxortho._pipeline import Job, solve
from jaxortho._problem import Method, Request
from jaxortho._progress import tick
from jaxortho._report import aligned, batch_calibration, heading
from jaxortho._rules import NUTS, Grid, Laplace
from jaxortho._summary import Catalogue, Figures, Frozen, Summary, catalogue_of, read_only, sentences_in, summarise
from jaxortho._table import from_all_hosts

INTERRUPTED = "Not fitted: the batch was interrupted."
_CHANGED = (
    "Member {} cannot be fitted again as it was, so it has only its summary. "
    "Its data, error functions or priors have changed since the batch was fitted."
)
_ELSEWHERE = "Fitted on another host."


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Summary):
    """A batch of fits: the fields of a `Fit`, each with a leading axis. `fits[i]` is a whole `Fit`."""

    keys: np.ndarray
    members: Members | None = None
    function: UserFunction | None = None  # as it was fitted
    device: Any = None

    @property
    def ok(self) -> np.ndarray:
        return read_only(self.figures.trouble == "")

    @property
    def status(self) -> np.ndarray:
        return read_only(np.where(self.ok, "ok", self.figures.trouble))

    @property
    def findings(self) -> tuple[tuple[str, ...], ...]:
        """Each member's, in plain sentences."""
        return tuple(map(sentences_in, self.figures.calibrated.findings))

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | str) -> Fit:
        """By position, or by a key that is text. The member is fitted again from its data and the seed."""
        if isinstance(index, str):
            index = {str(key): place for place, key in enumerate(self.keys)}[index]
        index = range(len(self))[operator.index(index)]
        figures, diagnostics = jax.tree.map(lambda array: array[index], (self.figures, dict(self.diagnostics)))
        summary = Fit(figures, self.catalogue, Frozen(diagnostics), self.layout, self.model, self.rule, self.seed)
        if self.members is None:
            return summary
        starts = starts_of(self.model, len(self), dict(self.catalogue.shapes))
        try:
            request = Request(self.members.one(index), self.model, self.rule, take(starts, [index]), self.function)
            with numerics():
                again = fit_one(Job(request, Engine.on(self.device), self.seed, np.array([index])))
        except DataError:
            return summary  # its status names the fault
        if figures.calibrated.method == Method.EARLIER:
            return with_figures_of(summary, again)
        # Draws repeat only within their Monte Carlo error if the batch came from another machine or release.
        tolerance = (1e-3 if figures.quantiles is None else 0.5) * figures.stderr + 1e-9 * abs(figures.estimate)
        if summary.ok and not (abs(again.figures.estimate - figures.estimate) <= tolerance).all():
            warnings.warn(_CHANGED.format(self.keys[index]), FitWarning, stacklevel=2)
            return summary
        return again

    def to_pandas(self, level: float = 0.95) -> Any:
        """One row for each data set: its key, estimates, standard errors, intervals, verdict and findings."""
        import pandas as pd

        figures, columns = self.figures, {"key": self.keys}
        for label, *own in zip(
            self.labels, figures.estimate.T, figures.stderr.T, *(a.T for a in self.flat_interval(level))
        ):
            columns |= {label + suffix: values for suffix, values in zip(("", "_stderr", "_low", "_high"), own)}
        worst: dict[str, Any] = {"rhat": np.max, "ess_bulk": np.min, "ess_tail": np.min, "at_bound": np.any}
        for name, values in self.diagnostics.items():
            if values.ndim == 1 or name in worst:
                columns[name] = values if values.ndim == 1 else worst[name](values, axis=1)
        findings = [" ".join(own) for own in self.findings]
        return pd.DataFrame(columns | {"ok": self.ok, "status": self.status, "findings": findings})

    def __repr__(self) -> str:
        rows = [["", "5%", "median", "95%"]]
        if self.ok.any():
            spread = np.quantile(self.figures.estimate[self.ok], [0.05, 0.5, 0.95], axis=0).T
            rows += [[label, *(f"{value:.4g}" for value in own)] for label, own in zip(self.labels, spread)]
        failed = [f"{self.keys[index]}: {self.status[index]}" for index in np.flatnonzero(~self.ok)[:5]]
        title = f"{heading(self)}, {len(self):,} data sets, {self.ok.sum():,} ok. Their estimates:"
        parts = [title, aligned(rows), "\n".join(batch_calibration(self)), "\n".join(failed)]
        return "\n\n".join(filter(None, parts))


def starts_of(model: Any, members: int = 1, shapes: Mapping[str, Any] | None = None) -> dict[str, Array] | None:
    """A user's start with a leading axis over data sets. `shapes` are the parameters' own."""
    if isinstance(model, Linear):
        return None
    shapes = shapes or {name: start.shape for name, start in model.starts.items()}
    return {name: np.broadcast_to(start, (members, *shapes[name])) for name, start in model.starts.items()}


def _parameter_shapes(model: Any, members: Members) -> dict[str, Any] | None:
    """A start may have the batch's axis. A named vector of that length has two readings, which the function settles."""
    if isinstance(model, Linear):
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
    indices: Array
    catalogue: Catalogue
    figures: Figures
    diagnostics: dict[str, Array]


class Batch:
    """Runs a batch. What is finished stays here if the run is interrupted."""

    def __init__(self, members: Members, model: Any, rule: Any, engine: Engine, seed: int, keep_draws: bool) -> None:
        self.members, self.model, self.rule = members, model, rule
        self.engine, self.seed, self.keep_draws = engine, seed, keep_draws
        shapes = _parameter_shapes(model, members)
        self.starts, self.function = (
            starts_of(model, len(members), shapes),
            shapes and trace(model, members.layout, shapes),
        )
        self.trouble = np.full(len(members), INTERRUPTED, object)
        self.catalogue: Catalogue | None = None
        self.figures: Any = None
        self.diagnostics: dict[str, Array] = {}
        self.draws = getattr(rule, "chains", 1) * getattr(rule, "draws", 4000 * isinstance(rule, Grid))
        self.parameters = sum(a[0].size for a in self.starts.values()) + 1 if self.starts else members.layout.p + 2
        require(self.draws or not keep_draws, f"keep_draws: {type(rule).__name__} makes no draws.")
        kept = self.draws * self.parameters * keep_draws
        kept += math.prod(map(len, rule.values.values())) if isinstance(rule, Grid) else 0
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
        most = {NUTS: 64 if isinstance(self.model, Linear) else 8, Laplace: 256}.get(type(self.rule), 2048)
        room = min(2**21 // numbers, max(count // CORES, 8), most)
        return next(size for size in (2048, 256, 64, 8, 1) if size <= max(room, 1)) * len(self.engine.devices)

    def tasks(self, host: int, hosts: int) -> Iterator[tuple[Array, int]]:
        """Each chunk's members and nominal size. A size of 0 is one member, too long to share a chunk."""
        for indices, rows in self.members.alike():
            indices = np.array_split(indices, hosts)[host]  # before chunking, which depends on a host's cores
            size = 0 if rows > self.engine.block_rows else self.chunk_size(len(indices), max(rows, 1))
            for start in range(0, len(indices), size or 1):
                yield indices[start : start + (size or 1)], size

    def fit_chunk(self, task: tuple[Array, int]) -> tuple[Array, Array, list[_Part]]:
        indices, size = task
        faults, parts = no_trouble(len(indices)), []
        data = self.members.several(indices) if size else self.members.one(indices[0])
        request = Request(data, self.model, self.rule, take(self.starts, indices), self.function or None)
        job = Job(request, replace(self.engine, batch=size), self.seed, indices, faults if size else None)
        try:
            for group, outcome in solve(job) if data.size or data.chunks else ():
                summary = summarise(group.problem, outcome, self.keep_draws)
                parts.append(_Part(indices[group.members], catalogue_of(group.problem), *summary))
        except (DataError, np.linalg.LinAlgError) as error:
            if len(indices) > 1:
                return self.fit_apart(indices, size, str(error))
            faults[0], parts = str(error), []
        flag(faults, [not (data.size or data.chunks)] * len(faults), "There are no rows.")
        return indices, faults, parts

    def fit_apart(self, indices: Array, size: int, error: str) -> tuple[Array, Array, list[_Part]]:
        """A chunk that raised, in halves, to find the members at fault."""
        if len(indices) >= 64 and self.catalogue is None:
            probes = indices[np.linspace(0, len(indices) - 1, 16).astype(int)]
            require(any(self.fit_chunk((own[None], size))[1][0] != error for own in probes), error)  # it is the options
        (_, faults, parts), (_, more_faults, more) = (
            self.fit_chunk((half, size)) for half in np.array_split(indices, 2)
        )
        return indices, np.concatenate([faults, more_faults]), parts + more

    def keep(self, part: _Part) -> None:
        count, self.catalogue = len(self.members), part.catalogue
        self.figures = put(self.figures, part.indices, part.figures._replace(trouble=None), count)
        for name, values in part.diagnostics.items():
            self.diagnostics[name] = put(self.diagnostics.get(name), part.indices, values, count)
        self.trouble[part.indices] = part.figures.trouble

    def run(self, distributed: bool) -> None:
        for index, fault in self.members.unreadable().items():
            self.trouble[index] = fault
        if distributed:
            self.trouble[self.trouble == INTERRUPTED] = _ELSEWHERE
        share = (jax.process_index(), jax.process_count()) if distributed else (0, 1)
        for indices, faults, parts in self.engine.each(self.fit_chunk, list(self.tasks(*share))):
            for part in parts:
                self.keep(part)
            self.trouble[indices[faults != ""]] = faults[faults != ""]
            tick(len(indices))
        if distributed:
            self.exchange()

    def exchange(self) -> None:
        """Every host ends with every member's summary."""
        mine = np.flatnonzero(self.trouble != _ELSEWHERE)
        figures = self.figures and self.figures._replace(trouble=self.trouble)
        own = self.catalogue and _Part(mine, self.catalogue, *take((figures, self.diagnostics), mine))
        for indices, trouble, part in from_all_hosts((mine, self.trouble[mine], own)):
            if part:
                self.keep(part)
            self.trouble[indices] = trouble

    def result(self) -> Fits:
        if self.catalogue is None:
            raise DataError(f"No data set could be fitted. The first: {self.trouble[0]}")
        figures = self.figures._replace(trouble=self.trouble)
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
