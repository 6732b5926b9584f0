"""The nearest point of a curved surface to each row, measured in that row's errors.

It minimises  shift' inv(T) shift  where F(z + shift) = 0. With F replaced by its tangent, of gradient n and distance d,

    shift = -T n inv(n'T n) d,

which is repeated from the new point (the Gauss-Helmert model: Neitzel 2010). Each entry is an array over rows. This is
a solver of its own because it runs inside kernels, on all rows at once, and must back off where F is not defined.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxortho._model.row_matrices import FEW_VARIABLES, Factor, Matrix, Vector, dot
from jaxortho._runtime.array_types import Array, Mask, OverRows, PerRow
from jaxortho._thresholds import MOST_PROJECTION_STEPS

# Zero on the surface. It maps the movable columns' shifts to one array for each equation.
Constraint = Callable[[Vector], list[Array]]


class Foot(NamedTuple):
    shift: OverRows  # (columns, rows)
    stuck: PerRow  # rows that found none, as at the edge of the model's domain


def partials(function: Callable[[Vector], Any], at: Vector) -> tuple[Any, list[Any]]:
    """An elementwise function's value, and its derivative in each argument."""

    if len(at) > FEW_VARIABLES + 1:

        def along_axis(axis: Array) -> Any:
            return jax.jvp(function, (list(at),), ([own * jnp.ones_like(entry) for own, entry in zip(axis, at)],))

        value, slopes = jax.vmap(along_axis, out_axes=(None, 0))(jnp.eye(len(at)))
        return value, [jax.tree.map(itemgetter(index), slopes) for index in range(len(at))]

    def along(index: int) -> Any:
        def moved(entry: OverRows) -> Any:
            return function([*at[:index], entry, *at[index + 1 :]])

        return jax.jvp(moved, (at[index],), (jnp.ones_like(at[index]),))

    pairs = [along(index) for index in range(len(at))]
    return pairs[0][0], [derivative for _, derivative in pairs]


class Tangent:
    """The surface replaced by its tangent at `shift`."""

    def __init__(self, constraint: Constraint, shift: Vector, errors: Matrix, pinned: Vector | None = None) -> None:
        value, slopes = partials(constraint, shift)
        if pinned is not None:
            slopes = [[jnp.where(pin, 0.0, entry) for entry in slope] for pin, slope in zip(pinned, slopes)]
        self.gradients = [list(gradient) for gradient in zip(*slopes)]
        self.distances = [own - dot(gradient, shift) for own, gradient in zip(value, self.gradients)]
        self.leans = [[dot(row, gradient) for row in errors] for gradient in self.gradients]
        self.cov = [[dot(gradient, lean) for lean in self.leans] for gradient in self.gradients]

    def nearest(self) -> list[Array]:
        multipliers = Factor(self.cov).solve(self.distances)
        return [-dot(column, multipliers) for column in zip(*self.leans)]


def project(constraint: Constraint, errors: Matrix, refuge: Vector) -> tuple[list[Array], PerRow]:
    """The shift to the foot, and which rows found none.

    Gauss-Helmert steps, with Aitken's relaxation against overshoot on tight bends. Where the model is not
    finite, a row backs off towards its last good point, which at first is `refuge`.
    """
    inverse = [jnp.where(row[index] > 0, 1 / row[index], 0.0) for index, row in enumerate(errors)]

    def product(left: Vector, right: Vector) -> PerRow:
        return dot([a * w for a, w in zip(left, inverse)], right)

    def step(carry: Any) -> Any:
        count, anchor, direction, length, _ = carry
        shift = [a + length * d for a, d in zip(anchor, direction)]
        onward = [goal - own for goal, own in zip(Tangent(constraint, shift, errors).nearest(), shift)]
        change = [new - old for new, old in zip(onward, direction)]
        remaining = product(onward, onward) / (1 + product(shift, shift))
        secant = -length * product(direction, change) / product(change, change)
        relaxed = jnp.where((secant > 0) & (count > 0), jnp.clip(secant, 0.01, 4.0), 1.0)
        valid = jnp.isfinite(remaining)
        anchor, direction = jax.tree.map(lambda a, b: jnp.where(valid, a, b), (shift, onward), (anchor, direction))
        return (count + 1, anchor, direction, jnp.where(valid, relaxed, length / 2), jnp.where(valid, remaining, 1.0))

    def unfinished(carry: Any) -> Mask:
        return (carry[0] < MOST_PROJECTION_STEPS) & (carry[-1].max() > 1e-17)

    ones = jnp.ones_like(refuge[0])
    start = (0, list(refuge), [-entry for entry in refuge], ones, ones)
    _, shift, _, _, remaining = jax.lax.while_loop(unfinished, step, start)
    return shift, remaining > 1e-6
