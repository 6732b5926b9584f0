"""A whole `Fit` of one data set, with what predictions and checks will need."""

from typing import cast

import jax
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.frame import Frame
from jaxortho._data.overview import Overview
from jaxortho._data.rows import covariance_matrices, pick
from jaxortho._inference.problem import Problem
from jaxortho._model.grouped import Grouped
from jaxortho._parameters.stated import stated_priors
from jaxortho._pipeline.posing import Job
from jaxortho._pipeline.solving import solve
from jaxortho._pipeline.summarising import catalogue_of, summarise
from jaxortho._results.fit import Fit, Fitted, FittedGroups
from jaxortho._results.measuring import measuring_in_words
from jaxortho._results.summary import Frozen
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.arrays import to_host

_BINS, _EXAMPLES, _LEAST_ROWS_A_BIN = 8, 16, 8


def _error_bars(overview: Overview) -> tuple[Floats, Floats, Floats | None]:
    """Examples of the error bars along the first predictor, which new rows are taken to resemble.

    Also the edges of their bins, and the offsets of asymmetric bars.
    """
    sample, weight, detail = overview.sample, overview.telling[0], overview.sample.detail
    if overview.equal_errors[0] and not (detail and detail.offsets):
        return covariance_matrices(overview.high), np.empty(0), None
    for rough in detail.rough.values() if detail else ():  # a blank's bar is no example, nor a limit's on x
        weight = weight * np.where(rough[0] == 1, 1e-9, 1.0)
    x = sample.z[0, 0]
    order = np.argsort(x)
    ends = np.cumsum(weight[order])
    # Where rows are few the bins overlap, or one row's bar would stand for its whole stretch of x.
    width = np.clip(_LEAST_ROWS_A_BIN / overview.rows[0], 1 / _BINS, 1.0)
    shares = np.linspace(0, 1 - width, _BINS)[:, None] + width * (np.arange(_EXAMPLES) + 0.5) / _EXAMPLES
    chosen, edges = (
        order[np.searchsorted(ends, own * ends[-1])] for own in (shares.ravel(), np.arange(1, _BINS) / _BINS)
    )
    matrices, offsets = covariance_matrices(pick(sample, chosen[None]))[0], None
    if detail and detail.offsets:
        own = [detail.offsets.get(column, 0 * sample.weight)[0, chosen] for column in range(sample.z.shape[1])]
        offsets = np.stack(own, -1).reshape(_BINS, _EXAMPLES, -1)
    return (matrices.reshape(_BINS, _EXAMPLES, *matrices.shape[1:]), x[edges], offsets)


def _groups(problem: Problem, data: Dataset) -> FittedGroups | None:
    if problem.groups is None or data.group_keys is None:
        return None
    (units, present, *sites), varying = problem.groups, cast(Grouped, problem.posterior.likelihood).varying
    number = np.take_along_axis(units.group.number, units.group.slot.astype(int), 1).astype(int)
    counts = np.bincount(np.maximum(number, 0).ravel(), units.group.rows.weight.ravel())
    return FittedGroups(data.group_keys[present], counts, varying, *sites)  # type: ignore[arg-type]


def fit_one(job: Job) -> Fit:
    (((_, problem, overview, _, data), outcome),) = solve(job)
    outcome = outcome._replace(values=np.asarray(outcome.values))
    figures, diagnostics = summarise(problem, outcome, keep_draws=True)
    constants, request = problem.constants, job.request
    frame = Frame(*(array[0] for array in constants.frame))
    root = overview.moments.factor[0] / frame.spread
    errors, edges, offsets = _error_bars(overview)
    fitted = Fitted(
        problem.posterior.likelihood.on_plain_rows,
        frame,
        problem.posterior.shapes,
        outcome.values[0],
        None if outcome.cov is None else outcome.cov[0],
        stated_priors(problem.posterior.parameter_map, constants.parameter_table[0]),
        float(constants.count[0]),
        int(overview.rows[0]),
        bool(overview.has_limits[0]),
        root.T @ root / constants.count[0],
        errors / np.outer(frame.spread, frame.spread),
        edges,
        np.stack([overview.low.z[0, :, 0], overview.high.z[0, :, 0]]),
        None if outcome.uncalibrated is None else np.asarray(outcome.uncalibrated[0]),
        tuple(np.multiply(overview.tally[0], [1, 1, data.missing != "raise"]).tolist()),
        None if outcome.unsampled is None else outcome.unsampled[0],
        None if offsets is None else offsets / frame.spread,
        tuple(measuring_in_words(data, problem.posterior.likelihood.readings, overview)),
        _groups(problem, data),
    )
    figures, diagnostics, stats = jax.tree.map(lambda array: array[0], (figures, diagnostics, to_host(outcome.stats)))
    return Fit(
        figures,
        catalogue_of(problem),
        Frozen(diagnostics),
        request.data.layout,
        request.model,
        job.rule,
        job.seed,
        fitted,
        stats and Frozen(stats),
        request.data,
    )
