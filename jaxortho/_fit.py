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
from jaxortho._summary import Frozen, Summary, catalogue_of, sentences_in, summarise
from jaxortho._survey import Survey

_BINS, _EXAMPLES = 8, 16


class Fitted(NamedTuple):
    """What predictions and checks need beyond the reported figures. Columns are standardised by `frame`."""

    form: Form
    frame: Frame
    shapes: Shapes  # of all parameters, the hidden ones too
    values: Array  # (chains, draws, parameters), or (parameters,) for a point rule
    value_cov: Array  # for a point rule
    priors: tuple[StatedPrior, ...]
    total: float  # of the counts
    rows: int
    limits: bool
    cov: Array  # of the columns
    errors: Array  # typical error covariances, (bins, examples, columns, columns)
    edges: Array  # between those bins, in the first predictor's own units
    extent: Array  # each column's least and greatest value, (2, columns), in the user's units
    uncalibrated: Array = None  # the posterior's own draws, where calibration changed them
    tally: tuple[int, ...] = (0, 0, 0)  # upper limits, lower limits and dropped rows
    unsampled: Array = None  # as in `Outcome`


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
    def findings(self) -> tuple[str, ...]:
        """Where the rows stray from the model, in plain sentences."""
        return sentences_in(self.figures.calibrated.findings)

    @property
    def population(self) -> Frozen:
        """The population's parameters, as draws or at the optimum; empty where none were fitted."""
        values = unflatten(self.fitted.shapes, self.fitted.values) if self.fitted else {}
        if self.fitted and self.fitted.unsampled is not None:  # a mixture's draws are only its best values
            root, rng = self.fitted.unsampled, np.random.default_rng(self.seed)
            away = unflatten(
                self.fitted.shapes, rng.standard_normal((*self.fitted.values.shape[:2], root.shape[1])) @ root.T
            )
            sd = values["x_sd"] * np.exp(away["x_sd"] / np.median(values["x_sd"], (0, 1)))
            values = {name: own + away[name] for name, own in values.items()} | {"x_sd": sd}
        return Frozen({name: values[name] for name in POPULATION_NAMES if name in values})

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _error_bars(survey: Survey) -> tuple[Array, Array]:
    """Examples of the error bars along the first predictor, which new rows are taken to resemble."""
    if survey.equal_errors[0]:
        return covariance_matrices(survey.high), np.empty(0)
    x, size = survey.sample.z[0, 0], _BINS * _EXAMPLES
    order = np.argsort(x)
    ends = np.cumsum(survey.telling[0, order])
    chosen = order[np.searchsorted(ends, (np.arange(size) + 0.5) / size * ends[-1])]
    matrices = covariance_matrices(pick(survey.sample, chosen[None]))[0]
    return matrices.reshape(_BINS, _EXAMPLES, *matrices.shape[1:]), x[chosen].reshape(_BINS, -1)[1:, :2].mean(1)


def fit_one(job: Job) -> Fit:
    (((_, problem, survey, _), outcome),) = solve(job)
    outcome = outcome._replace(values=np.asarray(outcome.values))
    figures, diagnostics = summarise(problem, outcome, keep_draws=True)
    constants, request = problem.constants, job.request
    frame = Frame(*(array[0] for array in constants.frame))
    root = survey.moments.factor[0] / frame.spread
    errors, edges = _error_bars(survey)
    fitted = Fitted(
        problem.density.form,
        frame,
        problem.density.shapes,
        outcome.values[0],
        None if outcome.cov is None else outcome.cov[0],
        stated_priors(problem.density.space, constants.table[0]),
        float(constants.count[0]),
        int(survey.rows[0]),
        bool(survey.has_limits[0]),
        root.T @ root / constants.count[0],
        errors / np.outer(frame.spread, frame.spread),
        edges,
        np.stack([survey.low.z[0, :, 0], survey.high.z[0, :, 0]]),
        None if outcome.uncalibrated is None else np.asarray(outcome.uncalibrated[0]),
        tuple((survey.tally[0] * [1, 1, request.data.missing == "drop"]).tolist()),
        None if outcome.unsampled is None else outcome.unsampled[0],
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
