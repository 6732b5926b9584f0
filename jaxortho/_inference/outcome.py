"""What a rule returns."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._inference.newton import Optimum
from jaxortho._inference.problem import Problem
from jaxortho._inference.verdicts import flag_failures
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._results.figures import Calibrated
from jaxortho._runtime.array_types import (
    Array,
    Floats,
    PerSet,
    Position,
    SetMask,
    SetMatrices,
    SetPositions,
    SetVectors,
)
from jaxortho._runtime.status import Status


class Anchor(NamedTuple):
    """The Gaussian that a rule's answer is near, in the position."""

    position: SetPositions
    root: SetMatrices  # of its covariance
    values: SetVectors  # the parameters there
    jacobian: SetMatrices
    errors: SetVectors  # their standard errors
    usable: SetMask  # the search ended at a finite point, with rows that scatter


class Outcome(NamedTuple):
    """What a rule returns. `values` is (data sets, chains, draws, parameters), or (data sets, parameters)."""

    values: Floats
    status: Status
    diagnostics: dict[str, Array]
    cov: SetMatrices | None = None  # of a point estimate
    freedom: PerSet | None = None  # of the t distribution for its intervals
    stats: dict[str, Array] | None = None  # the sampler's, for each draw
    anchor: Anchor | None = None
    sampled: tuple[Any, Array] | None = None  # a sampler's target, and the draws in its coordinates
    calibrated: Calibrated | None = None
    uncalibrated: Floats | None = None  # the draws before calibration
    unsampled: Floats | None = None  # as in `Fitted`


def _describe(posterior: Posterior, position: Position, constants: Constants) -> tuple[Floats, Floats]:
    jacobian, values = jax.jacfwd(lambda at: (posterior.flat_values(at, constants),) * 2, has_aux=True)(position)
    return values, jacobian


def describe(problem: Problem, position: SetPositions) -> tuple[SetVectors, SetMatrices]:
    """The parameters' values at `position`, and their Jacobian."""
    engine = problem.source.engine.for_work(problem.member_count)
    return engine.map(_describe, problem.posterior, (position, problem.constants), 1)


def anchor_at(problem: Problem, optimum: Optimum, root: SetMatrices) -> Anchor:
    position = optimum.position + optimum.step
    values, jacobian = describe(problem, position)
    values = np.where(optimum.local.finite[:, None], values, np.nan)
    return Anchor(position, root, values, jacobian, np.sqrt(np.square(jacobian @ root).sum(-1)), optimum.local.finite)


def without_fitting(problem: Problem, draw_shape: tuple[int, ...]) -> Outcome:
    """The start where it fits perfectly, and no numbers where there is no answer."""
    posterior, count = problem.posterior, problem.member_count
    values = np.array(describe(problem, np.zeros((count, posterior.parameter_map.size)))[0])
    values[:, posterior.scatter_place] = 0.0
    values[problem.no_answer] = np.nan
    diagnostics = {"exact": ~problem.no_answer}
    if draw_shape:
        draws = np.broadcast_to(values[:, None, None], (count, *draw_shape, values.shape[1]))
        return Outcome(draws, problem.status, diagnostics)
    cov = 0 * values[:, None] * values[..., None]
    return Outcome(values, problem.status, diagnostics, cov, np.full(count, np.inf))


def at_optimum(problem: Problem, optimum: Optimum, root: SetMatrices) -> Outcome:
    status, anchor = problem.status.copy(), anchor_at(problem, optimum, root)
    flag_failures(status, problem.posterior, optimum)
    spread = anchor.jacobian @ root
    cov, freedom = spread @ spread.mT, np.full(problem.member_count, np.inf)
    return Outcome(anchor.values, status, {}, cov, freedom, anchor=anchor, unsampled=problem.unsampled)
