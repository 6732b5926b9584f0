"""The result of one fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.frame import Frame
from jaxortho._data.keys import key_as_text
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.population import POPULATION_NAMES
from jaxortho._model.sites import Reference, Sites
from jaxortho._model.varying import Varying
from jaxortho._parameters.shapes import Shapes, unflatten
from jaxortho._parameters.stated import StatedPrior
from jaxortho._results.report import as_html, as_text
from jaxortho._results.summary import Frozen, Summary
from jaxortho._results.tables import as_latex, as_pandas, latex_text
from jaxortho._runtime.array_types import Floats, Indices


class FittedGroups(NamedTuple):
    keys: np.ndarray
    counts: Floats
    varying: Varying
    sites: Sites | None  # None where nothing varies
    reference: Reference | None

    def numbers_of(self, keys: Any) -> Indices:
        """Their places among the fitted keys, or -1."""
        known = {key_as_text(key): number for number, key in enumerate(self.keys)}
        return np.array([known.get(key_as_text(key), -1) for key in keys], int)


class Fitted(NamedTuple):
    """What predictions and checks need beyond the reported figures. Columns are standardised by `frame`."""

    likelihood: Likelihood
    frame: Frame
    shapes: Shapes  # of all parameters, the hidden ones too
    values: Floats  # (chains, draws, parameters), or (parameters,) for a point rule
    value_cov: Floats | None  # for a point rule
    priors: tuple[StatedPrior, ...]
    total: float  # of the counts
    rows: int
    limits: bool
    cov: Floats  # of the columns
    errors: Floats  # typical error covariances, (bins, examples, columns, columns)
    edges: Floats  # between those bins, in the first predictor's own units
    extent: Floats  # each column's least and greatest value, (2, columns), in the user's units
    uncalibrated: Floats | None = None  # the posterior's own draws, where calibration changed them
    tally: tuple[int, ...] = (0, 0, 0)  # upper limits, lower limits and dropped rows
    # (parameters, j): a root of the covariance that the draws lack, where some parameters only follow
    unsampled: Floats | None = None
    offsets: Floats | None = None  # as `errors`, (bins, examples, columns): true value - reading, under asymmetric bars
    measuring: tuple[str, ...] = ()  # sentences on how the rows were measured
    groups: FittedGroups | None = None

    @property
    def surface(self) -> Surface:
        """The likelihood, for callers that have made sure that it has a surface."""
        return cast(Surface, self.likelihood)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summary):
    """One fitted regression. It is immutable, and holds NumPy arrays in the user's units."""

    fitted: Fitted | None = None
    stats: Frozen | None = None  # the sampler's, for each draw
    data: Dataset | None = None

    @property
    def ok(self) -> bool:
        """Whether the fit passed every check. If not, `status` says why."""
        return bool(self.figures.status.ok)

    @property
    def status(self) -> str:
        if not self.ok:
            return str(self.figures.status.message)
        if self.diagnostics.get("exact"):
            return "ok: the points lie exactly on the surface"
        bound = [name for name, active in zip(self.names, self.diagnostics.get("at_bound", ())) if active]
        return f"ok, with a bound active on {', '.join(bound)}" if bound else "ok"

    @property
    def findings(self) -> tuple[str, ...]:
        """Where the rows stray from the model, in plain sentences."""
        return tuple(self.figures.calibrated.findings)

    @property
    def population(self) -> Frozen:
        """The population's parameters, as draws or at the optimum; empty where none were fitted."""
        values = unflatten(self.fitted.shapes, self.fitted.values) if self.fitted else {}
        if self.fitted and self.fitted.unsampled is not None and self.draws is not None:  # those are only best values
            root, rng = self.fitted.unsampled, np.random.default_rng(self.seed)
            away = unflatten(
                self.fitted.shapes, rng.standard_normal((*self.fitted.values.shape[:2], root.shape[1])) @ root.T
            )
            sd = values["x_sd"] * np.exp(away["x_sd"] / np.median(values["x_sd"], (0, 1)))
            values = {name: own + away[name] for name, own in values.items()} | {"x_sd": sd}
        return Frozen({name: values[name] for name in POPULATION_NAMES if name in values})

    @cached_property
    def groups(self) -> Any:
        """With `groups=`: their `keys`, and each one's own `estimate`, `stderr`, `interval()` and `draws`."""
        from jaxortho._results.groups import Groups  # which is itself a function of a fit

        return Groups(self, self.fitted.groups) if self.fitted and self.fitted.groups else None

    def to_pandas(self, level: float = 0.95) -> Any:
        """One row for each parameter: its estimate, its standard error and its interval."""
        return as_pandas(self.labels, self.figures.estimate, self.figures.stderr, *self.flat_interval(level))

    def to_latex(self, level: float = 0.95) -> str:
        """The same table as a LaTeX `tabular`, rounded to the errors. A fit that is not `ok` says so below it."""
        fixed = ~np.isin(np.arange(len(self.labels)), self.catalogue.estimated)
        stderr = np.where(fixed, 0.0, self.figures.stderr)
        table = as_latex(self.labels, self.figures.estimate, stderr, *self.flat_interval(level), level)
        return table if self.ok else f"{table}\n\nNot ok. {latex_text(self.status)}"

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
