"""The result of a batch."""

import operator
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxortho._data.members import Members
from jaxortho._families.model import Model
from jaxortho._model.user_function import UserFunction
from jaxortho._pipeline.earlier_release import with_figures_of
from jaxortho._pipeline.one_fit import fit_one
from jaxortho._pipeline.posing import Job
from jaxortho._planning.request import Request
from jaxortho._results.figures import Method
from jaxortho._results.fit import Fit
from jaxortho._results.report import batch_calibration, heading
from jaxortho._results.summary import Frozen, Summary, read_only
from jaxortho._results.tables import aligned, by_key
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.arrays import take
from jaxortho._runtime.engine import Engine, numerics
from jaxortho._runtime.exceptions import DataError, FitWarning
from jaxortho._thresholds import SAME_DRAWS, SAME_OPTIMUM

_CHANGED = (
    "Member {} cannot be fitted again as it was, so it has only its summary. "
    "Its data, error functions or priors have changed since the batch was fitted."
)


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Summary):
    """A batch of fits: the fields of a `Fit`, each with a leading axis. `fits[i]` is a whole `Fit`."""

    keys: np.ndarray
    members: Members | None = None
    function: UserFunction | None = None  # as it was fitted
    device: Any = None

    @property
    def ok(self) -> np.ndarray:
        return read_only(self.figures.status.ok)

    @property
    def status(self) -> np.ndarray:
        return read_only(np.where(self.ok, "ok", self.figures.status.message))

    @property
    def findings(self) -> tuple[tuple[str, ...], ...]:
        """Each member's, in plain sentences."""
        return tuple(map(tuple, self.figures.calibrated.findings))

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | str | tuple[Any, ...]) -> Fit:
        """By position, or by a key that is text or a tuple. The member is fitted again from its data and the seed."""
        if isinstance(index, tuple):
            index = {key: place for place, key in enumerate(self.keys)}[index]
        elif isinstance(index, str):
            index = {str(key): place for place, key in enumerate(self.keys)}[index]
        index = range(len(self))[operator.index(index)]
        figures, diagnostics = jax.tree.map(lambda array: array[index], (self.figures, dict(self.diagnostics)))
        summary = Fit(figures, self.catalogue, Frozen(diagnostics), self.layout, self.model, self.rule, self.seed)
        if self.members is None:
            return summary
        starts = starts_of(self.model, len(self), dict(self.catalogue.shapes))
        try:
            request = Request(
                self.members.one(index),
                self.model,
                self.rule.needs,
                take(starts, slice(index, index + 1)),
                self.function,
            )
            with numerics():
                again = fit_one(Job(request, self.rule, Engine.on(self.device), self.seed, np.array([index])))
        except DataError:
            return summary  # its status names the fault
        if figures.calibrated.method == Method.EARLIER:
            return with_figures_of(summary, again)
        # Draws repeat only within their Monte Carlo error if the batch came from another machine or release.
        tolerance = (SAME_OPTIMUM if figures.quantiles is None else SAME_DRAWS) * figures.stderr + 1e-9 * abs(
            figures.estimate
        )
        if summary.ok and not (abs(again.figures.estimate - figures.estimate) <= tolerance).all():
            warnings.warn(_CHANGED.format(self.keys[index]), FitWarning, stacklevel=2)
            return summary
        return again

    def to_pandas(self, level: float = 0.95) -> Any:
        """One row for each data set: its key, estimates, standard errors, intervals, verdict and findings."""
        import pandas as pd

        figures = self.figures
        columns = {"key": self.keys} | by_key(self.labels, figures.estimate, figures.stderr, *self.flat_interval(level))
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


def starts_of(model: Model, members: int = 1, shapes: Mapping[str, Any] | None = None) -> dict[str, Array] | None:
    """A user's start with a leading axis over data sets. `shapes` are the parameters' own."""
    if not model.starts:
        return None
    shapes = shapes or {name: start.shape for name, start in model.starts.items()}
    return {name: np.broadcast_to(start, (members, *shapes[name])) for name, start in model.starts.items()}
