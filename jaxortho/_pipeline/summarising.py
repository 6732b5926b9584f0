"""From a rule's outcome to the figures that are reported."""

import jax
import numpy as np

from jaxortho._inference.outcome import Outcome
from jaxortho._inference.problem import Problem
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.shapes import places
from jaxortho._results.figures import LEVELS, ONE_SIGMA, SHARES, Calibrated, Catalogue, Figures
from jaxortho._runtime.array_types import Array, Mask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import diagonal, namespace, to_host
from jaxortho._runtime.status import Code
from jaxortho._thresholds import DRAWS_AT_A_BOUND, OPTIMUM_AT_A_BOUND


def catalogue_of(problem: Problem) -> Catalogue:
    posterior = problem.posterior
    shapes = tuple(item for item in posterior.shapes if item[0] not in posterior.likelihood.hidden)
    return Catalogue(shapes, tuple(posterior.estimated.tolist()))


def _quantiles_and_cov(draws: SetMatrices, estimated: Array) -> tuple[SetMatrices, SetMatrices, SetVectors]:
    """And the mean, for draws of shape (data sets, parameters, draws)."""
    xp, size = namespace(draws), draws.shape[-1]
    ordered, place = xp.sort(draws, -1), SHARES * (size - 1)
    below = np.minimum(place.astype(int), size - 2)
    quantiles = ordered[..., below] + (ordered[..., below + 1] - ordered[..., below]) * (place - below)
    centred = draws[:, estimated] - quantiles[:, estimated, len(LEVELS), None]
    mean = centred.mean(-1, keepdims=True)
    return (
        quantiles,
        (centred @ centred.mT - size * mean * mean.mT) / (size - 1),
        quantiles[:, estimated, len(LEVELS)] + mean[..., 0],
    )


_on_device = jax.jit(_quantiles_and_cov)


def summarise(problem: Problem, outcome: Outcome, keep_draws: bool) -> tuple[Figures, dict[str, Array]]:
    catalogue = catalogue_of(problem)
    size, estimated = list(places(catalogue.shapes).values())[-1].stop, problem.posterior.estimated
    values, status, bounds = outcome.values[..., :size], outcome.status, _bounds(problem, size)
    if outcome.cov is not None:
        values = np.clip(values, bounds[:, 0], bounds[:, 1])  # rounding can leave an optimum just outside
        stderr = np.sqrt(diagonal(outcome.cov)[:, :size])
        figures = Figures(values, stderr, outcome.cov[:, estimated[:, None], estimated], outcome.freedom, status)
        low = high = values
    else:
        flat = namespace(values).moveaxis(values, -1, 1).reshape(len(values), size, -1)
        quantiles, cov, mean = to_host(
            (_quantiles_and_cov if isinstance(flat, np.ndarray) else _on_device)(flat, estimated)
        )
        low, high = (quantiles[..., np.argmin(abs(SHARES - (0.5 + side * ONE_SIGMA / 2)))] for side in (-1, 1))
        stderr, draws = (high - low) / 2, np.asarray(values) if keep_draws else None
        figures = Figures(
            quantiles[..., len(LEVELS)], stderr, cov, np.full(len(cov), np.inf), status, quantiles, draws, mean=mean
        )
        low, high = quantiles[..., 3], quantiles[..., -4]
    status.flag(
        Code.NOT_FINITE, ~np.isfinite(figures.estimate + stderr).all(1), "The fit gave numbers that are not finite."
    )
    at_bound = _at_bound(
        problem, bounds, low, high, stderr * (OPTIMUM_AT_A_BOUND if outcome.cov is not None else DRAWS_AT_A_BOUND)
    )
    done = outcome.calibrated or Calibrated.blank(problem.member_count, size)
    figures = figures._replace(
        bounds=bounds, calibrated=done._replace(shift=done.shift[:, :size], widening=done.widening[:, :size])
    )
    return figures, outcome.diagnostics | {"at_bound": at_bound[:, estimated]}


def _bounds(problem: Problem, size: int) -> SetMatrices:
    """(data sets, 2, reported elements): the least and the greatest value that each may take."""
    parameter_map, where = problem.posterior.parameter_map, places(problem.posterior.shapes)
    bounds = np.tile([[-np.inf], [np.inf]], (problem.member_count, 1, size))
    for slot in parameter_map.slots:
        if slot.name in where and where[slot.name].stop <= size:
            bounds[..., where[slot.name]] = np.stack(parameter_map.range_of(slot, problem.constants.parameter_table), 1)
    return bounds


def _at_bound(problem: Problem, bounds: SetMatrices, low: SetVectors, high: SetVectors, margin: SetVectors) -> Mask:
    """Which reported elements press against a bound. Sigma or a spread at 0 is an answer, not a bound."""
    lower, upper, where = bounds[:, 0].copy(), bounds[:, 1], places(problem.posterior.shapes)
    for slot in problem.posterior.parameter_map.slots:
        if slot.role in (Role.SCATTER, Role.SPREAD):
            own = lower[:, where[slot.name]]
            own[own == 0] = -np.inf
    return (low - lower <= margin) | (upper - high <= margin)
