"""The result of one fit."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, to_host
from jaxortho._dataset import Dataset
from jaxortho._form import Form, Frame, Shapes, unflatten
from jaxortho._models import POPULATION_NAMES
from jaxortho._parameters import StatedPrior, stated_priors
from jaxortho._pipeline import Job, solve
from jaxortho._report import as_html, as_text
from jaxortho._rows import covariance_matrices, pick
from jaxortho._summary import Frozen, Summary, catalogue_of, summarise

KEPT_ERROR_BARS = 128


class Fitted(NamedTuple):
    """What predictions and checks need beyond the reported figures. Columns are standardised by `frame`."""

    form: Form
    frame: Frame
    shapes: Shapes  # of all parameters, the hidden ones too
    values: Array  # (chains, draws, parameters), or (parameters,) for a point rule
    value_cov: Array  # for a point rule
    priors: tuple[StatedPrior, ...]
    count: float
    rows: int
    cov: Array  # of the columns
    errors: Array  # some rows' error covariances
    extent: Array  # each column's least and greatest value, (2, columns), in the user's units


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summary):
    """One fitted regression. It is immutable, and holds NumPy arrays in the user's units."""

    fitted: Fitted | None = None
    stats: Frozen | None = None  # the sampler's, for each draw
    data: Dataset | None = None

    @property
    def ok(self) -> bool:
        """Whether the fit passed every check. If not, `status` says why."""
        return not self.figures.trouble

    @property
    def status(self) -> str:
        if not self.ok:
            return str(self.figures.trouble)
        if self.diagnostics.get("exact"):
            return "ok: the points lie exactly on the surface"
        bound = [name for name, active in zip(self.names, self.diagnostics.get("at_bound", ())) if active]
        return f"ok, with a bound active on {', '.join(bound)}" if bound else "ok"

    @property
    def population(self) -> Frozen:
        """The population's parameters, as draws or at the optimum; empty where none were fitted."""
        values = unflatten(self.fitted.shapes, self.fitted.values) if self.fitted else {}
        return Frozen({name: values[name] for name in POPULATION_NAMES if name in values})

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def fit_one(job: Job) -> Fit:
    (((_, problem, survey), outcome),) = solve(job)
    outcome = outcome._replace(values=np.asarray(outcome.values))
    figures, diagnostics = summarise(problem, outcome, keep_draws=True)
    constants, request = problem.constants, job.request
    frame = Frame(*(array[0] for array in constants.frame))
    root = survey.moments.factor[0] / frame.spread
    rows = survey.high
    if survey.sample is not None and request.data.has_errors:
        # Evenly through the counts, so that a repeated row is kept as often as its copies would be.
        ends = np.cumsum(survey.sample.weight[0])
        rows = pick(survey.sample, np.searchsorted(ends, (np.arange(KEPT_ERROR_BARS) + 0.5) / KEPT_ERROR_BARS * ends[-1])[None])
    fitted = Fitted(
        problem.density.form,
        frame,
        problem.density.shapes,
        outcome.values[0],
        None if outcome.cov is None else outcome.cov[0],
        stated_priors(problem.density.space, constants.table[0]),
        float(constants.count[0]),
        int(survey.rows[0]),
        root.T @ root / constants.count[0],
        covariance_matrices(rows)[0] / np.outer(frame.spread, frame.spread),
        np.stack([survey.low.z[0, :, 0], survey.high.z[0, :, 0]]),
    )
    figures, diagnostics, stats = jax.tree.map(lambda array: array[0], (figures, diagnostics, to_host(outcome.stats)))
    return Fit(
        figures,
        catalogue_of(problem),
        Frozen(diagnostics),
        request.data.layout,
        request.model,
        request.rule,
        job.seed,
        fitted,
        stats and Frozen(stats),
        request.data,
    )
