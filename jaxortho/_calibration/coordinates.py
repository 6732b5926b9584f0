"""The coordinates in which calibration works: those of the surface alone, white under the model's own covariance.

They are linear in the sampler's position, so a move or a stretch in them keeps within bounds, and follows a bent ridge.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, lower_root, matrix_function, matvec, take
from jaxortho._calibration.residuals import Point
from jaxortho._form import Constants, Density, places
from jaxortho._point import describe
from jaxortho._problem import Anchor, Problem


class Coordinates(NamedTuple):
    """Each array has a leading axis over data sets."""

    position: Array  # of the fit, where the coordinates are 0
    root: Array  # (position, k): a step in the position, for each coordinate
    point: Point
    sigma: Array  # (elements,), as the fit has it
    sigma_error: Array

    @property
    def sigma_squared_variance(self) -> Array:
        """That of a normal's square."""
        return 4 * np.square(self.sigma * self.sigma_error) + 2 * self.sigma_error**4

    def take(self, members: Array) -> "Coordinates":
        return take(self, members)  # type: ignore[no-any-return]

    def moved(self, problem: Problem, step: Array, straight: Array) -> Point:
        """Sigma stays as the fit has it. Where `straight`, the parameters go on as they set out, through any bound."""
        flat, directions, frame = self.point
        values, jacobian = describe(problem, self.position + matvec(self.root, step))
        values = np.where(directions.any(1) & ~straight[:, None], values, flat + matvec(directions.mT, step))
        return Point(values, np.where(straight[:, None, None], directions, (jacobian @ self.root).mT), frame)


def coordinates_of(problem: Problem, anchor: Anchor) -> Coordinates:
    density = problem.density
    root = np.zeros((*anchor.position.shape, density.of_surface.sum()))
    root[:, density.of_surface] = lower_root(np.nan_to_num(anchor.root[:, density.of_surface]))
    point = Point(anchor.values, (anchor.jacobian @ root).mT, problem.constants.frame)
    sigma = sigma_place(density)
    return Coordinates(anchor.position, root, point, anchor.values[:, sigma], anchor.errors[:, sigma])


def sigma_place(density: Density) -> slice:
    """Among the values. Under a Custom model, that name is the user's own."""
    return places(density.shapes)["sigma"] if density.form.has_surface else slice(0)


class Prior(NamedTuple):
    """The log prior near the fit."""

    slope: Array  # (k,)
    precision: Array  # (k, k), between 0 and the identity, which is the posterior's
    sigma_share: Array  # (1,): of the posterior's precision
    pressed: Array  # a sampled parameter of the surface is near its bound


def _expand_prior(density: Density, position: Array, constants: Constants) -> tuple[Array, Array]:
    """All of the log density that is not the likelihood, were that quadratic in the parameters themselves.

    That takes in a bound's transform. The likelihood's slope, which is minus the prior's, bends with it.
    """

    def log_jacobian(at: Array) -> Array:
        return density.space.decode(at, constants.table)[1] + 0 * at[0]

    slope = jax.grad(
        lambda at: log_jacobian(at) + density.space.log_prior(density.values(at, constants), constants.table)
    )
    bend = jax.grad(log_jacobian)(position) * np.isin(density.space.kinds, ("above", "below", "between"))
    return slope(position), jax.jacfwd(slope)(position) - jax.numpy.diag(slope(position) * bend)


def prior_of(problem: Problem, anchor: Anchor, at: Coordinates, given: bool) -> Prior:
    """Unless the user has `given` some, or bounds, priors are too weak to count."""
    count, _, size = at.root.shape
    if not given:
        return Prior(
            np.zeros((count, size)), np.zeros((count, size, size)), np.zeros((count, 1)), np.zeros(count, bool)
        )
    engine, density = problem.table.engine.for_work(count), problem.density
    slope, hessian = map(np.nan_to_num, engine.map(_expand_prior, density, (at.position, problem.constants), 1))
    precision = matrix_function(-at.root.mT @ hessian @ at.root, lambda sizes: np.clip(sizes, 0.0, 1 - 1e-6))
    shares = -hessian.diagonal(axis1=1, axis2=2) * np.square(anchor.root).sum(-1)
    of_sigma = density.space.per_position(lambda slot, _: slot.name == "sigma")
    bounded = np.isin(density.space.kinds, ("above", "below", "between")) & density.of_surface
    sigma_share = np.clip((shares * of_sigma).max(1, keepdims=True), 0.0, 1.0)
    return Prior(matvec(at.root.mT, slope), precision, sigma_share, (shares * bounded > 0.05).any(1))
