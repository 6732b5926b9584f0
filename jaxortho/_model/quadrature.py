"""Nodes for the integral over each row's true x, placed where that row's mass is.

Gauss-Newton steps find the integrand's peak m and precision H. The nodes are then m + inv(chol(H))' u, for the nodes u
of a rule for a standard normal (adaptive Gauss-Hermite quadrature: Liu and Pierce 1994). Arrays are (nodes, searches,
..., rows).

The search is a solver of its own since it runs for every row in every gradient. An even grid needs none, but many more
nodes. See benchmarks/ablations.py.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxortho._model.projection import partials
from jaxortho._model.row_matrices import FEW_VARIABLES, Matrix, Vector, dot, factorised
from jaxortho._model.user_function import UserFunction
from jaxortho._runtime.array_types import Array, Floats, OverRows

SEARCH_STEPS = 4
_HALVINGS = 20

Residuals = Callable[[Vector], list[Array]]


class Quadrature(NamedTuple):
    """`points` nodes along each axis, around each of `searches` peaks.

    Two searches find both places where a row near a turning point may lie. With none, the nodes cover all that x
    alone allows: by Gauss-Hermite if they are few, or as an even grid, which suits narrow peaks and a domain's edge.
    """

    searches: int
    points: int
    straight: bool = False  # the search is one step, along the tangent. With few nodes, more would be most of the cost
    still: bool = False  # the nodes follow x's errors alone, so what the function makes of x is computed only once

    def size(self, noisy: int) -> int:
        return max(self.searches, 1) * (self.points * 2 * noisy if self.on_axes(noisy) else self.points**noisy)

    @property
    def even(self) -> bool:
        return not self.searches and self.points > 16

    @property
    def reach(self) -> float:
        """Of an even grid, in standard deviations."""
        return 5.0 if self.points < 48 else 6.5

    def on_axes(self, noisy: int) -> bool:
        """In several dimensions, `points` may count turned copies of a pair of nodes on each axis."""
        return noisy > 3 or (noisy > 1 and self.points == 1)

    def cost(self, noisy: int, function: UserFunction, components: int = 1) -> float:
        """Of one row's gradient, in nanoseconds."""
        nodes, searching = self.size(noisy), 2 * noisy * self.searches * self.steps
        # A wide function is mostly a basis in x, which vectorises poorly but needs no parameter.
        own = function.cost * (1 if not function.wide else 0.15 if self.still else 2.5)
        for_a_node = 3 * noisy * (components + 1) + (2 + function.may_have_edge) * own
        return nodes * for_a_node + searching * (2 * noisy + own)

    @property
    def steps(self) -> int:
        return 1 if self.straight else SEARCH_STEPS * self.searches**2


def standard_nodes(rule: Quadrature, noisy: int) -> tuple[Floats, Floats]:
    """Points (noisy, nodes) on the scale of a standard normal, and log weights for a plain integral."""
    if rule.on_axes(noisy):
        # Laplace's approximation as a cubature: points on the axes, and turned copies of them.
        turns = np.linalg.qr(np.random.default_rng(0).standard_normal((rule.points, noisy, noisy)))[0]
        shares = (np.arange(rule.points) + 0.5) / rule.points
        squares = scipy.special.chdtri(noisy, shares)
        points = np.concatenate([turns, -turns], 2) * np.sqrt(squares * noisy / squares.mean())[:, None, None]
        points = np.concatenate(list(points), 1)
        return points, 0.5 * (np.square(points).sum(0) + noisy * math.log(2 * math.pi)) - math.log(points.shape[1])
    if not rule.even:
        line, weight = scipy.special.roots_hermitenorm(rule.points)
        log_weight = np.log(weight) + 0.5 * line**2
    else:
        line, spacing = np.linspace(-rule.reach, rule.reach, rule.points, retstep=True)
        log_weight = np.full(rule.points, np.log(spacing))
    index = np.array(list(itertools.product(range(rule.points), repeat=noisy))).T
    return line[index], log_weight[index].sum(0)


class _Quadratic(NamedTuple):
    squares: OverRows
    step: list[Array]
    precision: Matrix


def _gauss_newton(residuals: Residuals, shift: Vector) -> _Quadratic:
    if len(shift) > FEW_VARIABLES:
        return _stacked_gauss_newton(residuals, jnp.stack(shift))
    value, slopes = partials(residuals, shift)
    precision = [[dot(a, b) + 0 * shift[0] for b in slopes] for a in slopes]
    step = factorised(precision).solve([-dot(slope, value) for slope in slopes])
    return _Quadratic(dot(value, value), step, precision)


def _stacked_gauss_newton(residuals: Residuals, shift: OverRows) -> _Quadratic:
    value, along = jax.linearize(lambda at: jnp.stack(jnp.broadcast_arrays(*residuals(list(at)))), shift)
    axes = jnp.eye(len(shift)).reshape(len(shift), len(shift), *[1] * (shift.ndim - 1)) * jnp.ones_like(shift)
    slopes = jax.vmap(along)(axes)
    precision = jnp.einsum("ir...,jr...->ij...", slopes, slopes)
    return _Quadratic((value * value).sum(0), factorised(precision).solve(-(slopes * value).sum(1)), precision)


def nodes(
    rule: Quadrature, from_x: Residuals, from_y: Residuals, zero: Vector, has_edge: bool
) -> tuple[list[Array], OverRows, OverRows]:
    """Shifts of x with leading axes (nodes, searches), and their weights as a determinant and a logarithm.

    The integrand is about `exp(-sum(r**2) / 2)` over the residuals of `from_x`, which are linear, and `from_y`.
    """
    alone = _gauss_newton(from_x, [entry[None] for entry in zero])
    centre, precision = alone.step, alone.precision
    if rule.searches:
        sides = np.array([0.0] if rule.searches == 1 else [-2.0, 2.0]).reshape(-1, *[1] * zero[0].ndim)
        start = [own + side for own, side in zip(centre, factorised(precision).unwhiten([sides] * len(zero)))]
        centre, precision = _search(lambda shift: from_x(shift) + from_y(shift), start, precision, rule.steps)
    points, log_weight = (a.reshape(*a.shape, *[1] * centre[0].ndim) for a in standard_nodes(rule, len(zero)))
    factor = factorised(precision)
    if has_edge and rule.even and len(zero) == 1:

        def defined(point: OverRows) -> OverRows:
            return jnp.isfinite(sum(from_y([centre[0] + factor.unwhiten([point])[0]])))

        moved, log_weight = _within_domain(points[0], log_weight, defined, centre[0])
        points = moved[None]
    shifts = [own + away for own, away in zip(centre, factor.unwhiten(list(points)))]
    if rule.searches == 2:
        # Each search answers for the part of the mass that its own Gaussian covers better.
        other = [[entry[::-1] for entry in row] for row in precision]
        away = [shift - own[::-1] for shift, own in zip(shifts, centre)]
        squares = dot(away, [dot(row, away) for row in other]) - np.square(points).sum(0)
        log_weight = log_weight - jax.nn.softplus(
            0.5 * (jnp.log(factorised(other).determinant / factor.determinant) - squares)
        )
    return shifts, factor.determinant, log_weight


def _within_domain(
    points: Floats, log_weight: Floats, defined: Callable[[Array], Array], like: OverRows
) -> tuple[OverRows, OverRows]:
    """A row's even grid, moved to end where the function does, as x**b at 0. It is dense there, as slopes are steep."""
    reach = points.max()
    ends = jnp.stack([0 * like - reach, 0 * like + reach])
    whole = defined(ends)
    inside = jnp.where(defined(0 * like), 0.0, jnp.where(whole[0], -reach, reach))

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[OverRows, OverRows]:
        middle = (bracket[0] + bracket[1]) / 2
        valid = defined(middle)
        return jnp.where(valid, middle, bracket[0]), jnp.where(valid, bracket[1], middle)

    (low, high), _ = jax.lax.fori_loop(0, _HALVINGS * ~whole.all(), halve, (jnp.where(whole, ends, inside), ends))
    # A cubic from 0 to 1, whose slope is 0 at an edge and 1 at an open end.
    u, (at_low, at_high) = (points + reach) / (2 * reach), 1.0 - whole
    cubic = u + u * (1 - u) * (at_high * u - at_low * (1 - u))
    slope = 1 + at_high * u * (2 - 3 * u) - at_low * (1 - u) * (1 - 3 * u)
    return low + (high - low) * cubic, log_weight + jnp.log(abs(slope) * (high - low) / (2 * reach))


def _search(residuals: Residuals, start: Vector, widest: Any, steps: int) -> tuple[Any, Any]:
    """Gauss-Newton steps that halve when they fail to improve. Returns the peak and its precision."""
    if steps == 1:
        found = _gauss_newton(residuals, start)
        return [own + move for own, move in zip(start, found.step)], found.precision

    def step(_: Array, carry: Any) -> Any:
        shift, best = carry
        trial = [own + move for own, move in zip(shift, best.step)]
        found = _gauss_newton(residuals, trial)
        better = (found.squares <= best.squares) & jnp.isfinite(sum(found.step))
        shorter = best._replace(step=[move / 3 for move in best.step])
        return jax.tree.map(lambda a, b: jnp.where(better, a, b), (trial, found), (shift, shorter))

    zero = jnp.zeros_like(start[0])
    unknown = _Quadratic(zero + jnp.inf, [zero] * len(start), jax.tree.map(lambda entry: entry + zero, widest))
    shift, best = jax.lax.fori_loop(0, steps, step, (list(start), unknown))
    return shift, best.precision
