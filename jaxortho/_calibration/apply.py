"""An adjustment, applied to a rule's draws or to its optimum."""

import numpy as np

from jaxortho._calibration.adjustment import Adjustment
from jaxortho._calibration.coordinates import Coordinates
from jaxortho._inference.outcome import Anchor, Outcome, describe
from jaxortho._inference.problem import Problem
from jaxortho._inference.target import values_at
from jaxortho._model.posterior import Posterior
from jaxortho._runtime.array_types import Floats, Mask, SetMatrices, SetPositions, SetVectors
from jaxortho._runtime.arrays import diagonal, matrix_function, matvec, namespace, outer
from jaxortho._runtime.engine import Engine
from jaxortho._thresholds import NARROW_DRAWS


def adjusted(problem: Problem, engine: Engine, outcome: Outcome, at: Coordinates, change: Adjustment) -> Outcome:
    posterior, anchor, surface = problem.posterior, outcome.anchor, problem.posterior.of_surface
    assert anchor is not None
    move, root = matvec(at.root, change.move), anchor.root.copy()
    stretch = change.stretch.copy()
    if outcome.sampled is not None and len(moved := np.flatnonzero(change.move.any(1))):
        stretch[moved] = stretch[moved] @ _back_to_width(
            at.root[moved][:, surface], at.whole_root[moved][:, surface], outcome.sampled[1][moved]
        )
    root[:, surface] += (_stretching(at, surface, stretch) - np.eye(surface.sum())) @ at.whole_root[:, surface]
    if outcome.sampled is None:
        return _adjusted_optimum(problem, outcome, at, change, move, root)
    target, z = outcome.sampled
    values = values_at(engine, posterior, target._replace(centre=target.centre + move, root=root), z)
    sigma, xp = posterior.scatter_place, namespace(values)
    if (change.sigma_widening != 1).any() or change.sigma_move.any():
        centre, own_move, widening = (own[:, None, None] for own in (np.square(at.sigma), *change[2:]))
        squares = centre + own_move + widening * (xp.square(values[..., sigma]) - centre)
        low, high = (np.square(end)[:, None, None] for end in _sigma_range(problem))
        squares = low + abs(squares - low)  # mirrored at the ends of its range
        squares = xp.maximum(xp.minimum(squares, 2 * high - squares), low)
        values = xp.concatenate([values[..., : sigma.start], xp.sqrt(squares), values[..., sigma.stop :]], -1)
    return outcome._replace(values=values, uncalibrated=outcome.values)


def _back_to_width(coordinates: SetMatrices, root: SetMatrices, z: Floats) -> SetMatrices:
    """A stretch takes the draws to be as wide as the curvature says. This widens them where they fall well short."""
    own = np.asarray(z).reshape(len(z), -1, z.shape[-1]) @ (np.linalg.pinv(coordinates) @ np.nan_to_num(root)).mT
    own = own - own.mean(1, keepdims=True)
    return matrix_function(
        own.mT @ own / own.shape[1], lambda sizes: np.where(sizes < NARROW_DRAWS, np.maximum(sizes, 0.1) ** -0.5, 1.0)
    )


def _stretching(at: Coordinates, surface: Mask, stretch: SetMatrices) -> SetMatrices:
    """The same map, for the surface's entries of the position."""
    root = at.root[:, surface]
    usable = (diagonal(root)[..., None] > 0).all(1, keepdims=True)
    root = np.where(usable, root, np.eye(root.shape[-1]))
    return root @ stretch @ np.linalg.inv(root)


def _adjusted_optimum(
    problem: Problem, outcome: Outcome, at: Coordinates, change: Adjustment, move: SetVectors, root: SetMatrices
) -> Outcome:
    posterior, values, sigma = problem.posterior, outcome.values.copy(), problem.posterior.scatter_place
    assert outcome.anchor is not None
    jacobian = outcome.anchor.jacobian
    if move.any():
        moved, jacobian = describe(
            problem, _within(at.position + move, root, *posterior.parameter_map.box(problem.constants.parameter_table))
        )
        values = np.where(at.point.directions.any(1) & np.isfinite(values), moved, values)
    error = at.sigma_error * change.sigma_widening
    if change.sigma_move.any():
        low, high = _sigma_range(problem)
        squares = np.clip(np.square(values[:, sigma]) + change.sigma_move, low * low, high * high)
        # Two errors reach, on either side, at least as far as they do in sigma**2.
        reach = 2 * change.sigma_widening * np.sqrt(at.sigma_squared_variance)
        values[:, sigma] = np.sqrt(squares)
        sides = np.sqrt(squares + reach) - values[:, sigma], values[:, sigma] - np.sqrt(np.maximum(squares - reach, 0))
        error = np.where(change.sigma_move == 0, error, np.maximum(*sides) / 1.95)
    spread = jacobian @ root
    spread[:, sigma] *= np.where(at.sigma_error > 0, error / at.sigma_error, 1.0)[..., None]
    cov, entries = spread @ spread.mT, np.arange(values.shape[1])[sigma]
    cov[:, entries, entries] = np.square(error)  # least squares finds it apart from the rest
    return outcome._replace(values=values, cov=cov)


def _within(position: SetPositions, root: SetMatrices, low: SetVectors, high: SetVectors) -> SetVectors:
    """Entries beyond a bound go back to it, and the others go along by their covariance with those."""
    excess = position - np.clip(position, low, high)
    held, cov = excess != 0, np.nan_to_num(root @ root.mT)
    of_held = np.where(outer(held, held), cov, 0.0) + ~held[..., None] * np.eye(held.shape[1])
    return np.clip(position - matvec(cov, matvec(np.linalg.pinv(of_held), np.nan_to_num(excess))), low, high)


def _sigma_range(problem: Problem) -> tuple[SetVectors, SetVectors]:
    parameter_map = problem.posterior.parameter_map
    assert parameter_map.scatter
    low, high = parameter_map.range_of(parameter_map.scatter, problem.constants.parameter_table)
    return np.maximum(low, 0.0), high


def in_standard_errors(
    posterior: Posterior, anchor: Anchor, at: Coordinates, change: Adjustment
) -> tuple[SetVectors, SetVectors]:
    """Each value's shift and widening, to first order."""
    directions, sigma = at.point.directions.mT, posterior.scatter_place
    of_shared = np.square(anchor.jacobian @ (np.nan_to_num(anchor.root) - at.whole_root)).sum(-1)
    before = np.square(directions).sum(-1) + of_shared
    shift = matvec(directions, change.move) / np.sqrt(before)
    widening = np.sqrt((np.square(directions @ change.stretch).sum(-1) + of_shared) / before)
    shift[:, sigma] = (np.sqrt(np.maximum(np.square(at.sigma) + change.sigma_move, 0)) - at.sigma) / at.sigma_error
    widening[:, sigma] = np.where(at.sigma_error > 0, change.sigma_widening, 1.0)
    return np.where(np.isfinite(shift), shift, 0.0), np.where(np.isfinite(widening), widening, 1.0)
