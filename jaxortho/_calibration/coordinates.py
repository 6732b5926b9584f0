"""The coordinates in which calibration works: those of the surface alone, white under the model's own covariance.

They are linear in the sampler's position, so a move or a stretch in them keeps within bounds, and follows a bent ridge.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxortho._calibration.residuals import Point
from jaxortho._inference.outcome import Anchor, describe
from jaxortho._inference.problem import Problem
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._parameters.parameter_map import Role
from jaxortho._runtime.array_types import Floats, Indices, Mask, Position, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import lower_root, matrix_function, matvec, take
from jaxortho._thresholds import PRESSED_BY_A_BOUND


class Coordinates(NamedTuple):
    """Each array has a leading axis over data sets."""

    position: SetVectors  # of the fit, where the coordinates are 0
    root: SetMatrices  # (position, k): a step in the position, for each coordinate
    point: Point
    sigma: SetVectors  # (elements,), as the fit has it
    sigma_error: SetVectors
    whole_root: SetMatrices  # of the whole position's covariance, given any shared errors

    @property
    def sigma_squared_variance(self) -> SetVectors:
        """That of a normal's square."""
        return 4 * np.square(self.sigma * self.sigma_error) + 2 * self.sigma_error**4

    def take(self, members: Indices) -> "Coordinates":
        return take(self, members)  # type: ignore[no-any-return]

    def moved(self, problem: Problem, step: Floats, straight: Mask) -> Point:
        """Sigma stays as the fit has it. Where `straight`, the parameters go on as they set out, through any bound."""
        flat, directions, frame = self.point
        values, jacobian = describe(problem, self.position + matvec(self.root, step))
        values = np.where(directions.any(1) & ~straight[:, None], values, flat + matvec(directions.mT, step))
        return Point(values, np.where(straight[:, None, None], directions, (jacobian @ self.root).mT), frame)


def given(role: Role, posterior: Posterior, root: SetMatrices) -> tuple[SetMatrices, SetMatrices]:
    """With those parameters held: the surface's coordinates, and the root of the whole position's covariance."""
    held = root[:, posterior.parameter_map.entries_of(role)]
    whole = root - root @ np.linalg.pinv(held) @ held if held.size else root
    of_surface = np.zeros((*root.shape[:2], posterior.of_surface.sum()))
    of_surface[:, posterior.of_surface] = lower_root(whole[:, posterior.of_surface])
    return of_surface, whole


def coordinates_of(problem: Problem, anchor: Anchor) -> Coordinates:
    posterior = problem.posterior
    # The rows can only show how far they themselves move the answer. What shared errors add stays as it is.
    root, whole = given(Role.SHARED, posterior, np.nan_to_num(anchor.root))
    point = Point(anchor.values, (anchor.jacobian @ root).mT, problem.constants.frame)
    sigma = posterior.scatter_place
    return Coordinates(anchor.position, root, point, anchor.values[:, sigma], anchor.errors[:, sigma], whole)


class LocalPrior(NamedTuple):
    """The log prior near the fit."""

    slope: SetVectors  # (k,)
    precision: SetMatrices  # (k, k), between 0 and the identity, which is the posterior's
    sigma_share: SetVectors  # (1,): of the posterior's precision
    pressed: SetMask  # a sampled parameter of the surface is near its bound


def _expand_prior(posterior: Posterior, position: Position, constants: Constants) -> tuple[Floats, Floats]:
    """All of the log density that is not the likelihood, were that quadratic in the parameters themselves.

    That takes in a bound's transform. The likelihood's slope, which is minus the prior's, bends with it.
    """

    def log_jacobian(at: Position) -> Floats:
        return posterior.parameter_map.decode(at, constants.parameter_table)[1] + 0 * at[0]

    slope = jax.grad(
        lambda at: (
            log_jacobian(at)
            + posterior.parameter_map.log_prior(posterior.values(at, constants), constants.parameter_table)
        )
    )
    bend = jax.grad(log_jacobian)(position) * np.isin(posterior.parameter_map.kinds, ("above", "below", "between"))
    return slope(position), jax.jacfwd(slope)(position) - jax.numpy.diag(slope(position) * bend)


def prior_of(problem: Problem, anchor: Anchor, at: Coordinates, given: bool) -> LocalPrior:
    """Unless the user has `given` some, or bounds, priors are too weak to count."""
    count, _, size = at.root.shape
    if not given:
        return LocalPrior(
            np.zeros((count, size)), np.zeros((count, size, size)), np.zeros((count, 1)), np.zeros(count, bool)
        )
    engine, posterior = problem.source.engine.for_work(count), problem.posterior
    slope, hessian = map(np.nan_to_num, engine.map(_expand_prior, posterior, (at.position, problem.constants), 1))
    precision = matrix_function(-at.root.mT @ hessian @ at.root, lambda sizes: np.clip(sizes, 0.0, 1 - 1e-6))
    shares = -hessian.diagonal(axis1=1, axis2=2) * np.square(anchor.root).sum(-1)
    of_sigma = posterior.parameter_map.entries_of(Role.SCATTER)
    bounded = np.isin(posterior.parameter_map.kinds, ("above", "below", "between")) & posterior.of_surface
    sigma_share = np.clip((shares * of_sigma).max(1, keepdims=True), 0.0, 1.0)
    return LocalPrior(matvec(at.root.mT, slope), precision, sigma_share, (shares * bounded > PRESSED_BY_A_BOUND).any(1))
