"""Choose each data set's quadrature: the cheapest rule whose log posterior matches one with far more nodes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from jaxortho._arrays import Array
from jaxortho._errors import flag
from jaxortho._passes import exact_log_densities
from jaxortho._problem import Problem
from jaxortho._quadrature import Quadrature, ladder
from jaxortho._survey import SAMPLE_ROWS

# How far the quadrature may move the log posterior between its draws.
TOLERANCE = 0.05


def with_quadrature(problem: Problem, trial: Problem, first_root: Array) -> Iterator[tuple[Array, Problem]]:
    """Rules are compared around the start of `trial`. `first_root` is that of the first fit's covariance."""
    points = _near_start(trial, first_root)

    @cache
    def log_density(rule: Quadrature) -> Array:
        return exact_log_densities(_using(trial, rule), points)

    def posed(rule: Quadrature, chosen: Array) -> Iterator[tuple[Array, Problem]]:
        if len(members := np.flatnonzero(chosen)):
            yield members, replace(_using(problem, rule), quadrature_error=error.copy()).take(members)

    comparisons = ladder(len(problem.density.form.noisy), problem.constants.count[0] > SAMPLE_ROWS)
    cheapest, finest = comparisons[0][0], comparisons[-1][0]
    pending = ~problem.hopeless & ~problem.exact
    error = np.where(pending, np.inf, 0.0)
    for candidate, reference in comparisons:
        if pending.any():
            error[pending] = np.std(log_density(candidate) - log_density(reference), axis=1)[pending]
            settled = pending & (error <= TOLERANCE)
            pending &= ~settled
            yield from posed(candidate, settled)
    flag(problem.trouble, pending, lambda member: _failure(log_density(finest)[member]))
    yield from posed(finest, pending)
    yield from posed(cheapest, problem.hopeless | problem.exact)


def _using(problem: Problem, rule: Quadrature) -> Problem:
    form = replace(problem.density.form, quadrature=rule)  # type: ignore[call-arg]
    return replace(problem, density=replace(problem.density, form=form))


def _near_start(trial: Problem, first_root: Array) -> Array:
    """Steps of about a standard error: along the first fit's covariance, and apart for the other parameters."""
    space, own = trial.density.space, first_root.shape[1]
    root = np.tile(np.eye(space.size), (trial.members, 1, 1))
    root[:, :own, :own] = np.nan_to_num(first_root / np.linalg.norm(first_root, axis=-1, keepdims=True))
    points = np.random.default_rng(0).standard_normal((8, space.size)) @ root.mT
    points /= np.sqrt(trial.constants.count)[:, None, None]
    return np.clip(points, *(end[:, None] for end in space.box(trial.constants.table)))


def _failure(log_density: Array) -> str:
    if not np.isfinite(log_density).all():
        return "Some rows lie wholly outside the model's domain. Leave them out, or extend the function."
    return "The integral over true x did not converge: the curve bends too sharply within the x errors. Try ODR."
