"""Least squares of the distances to a surface, at a cost that is linear in the rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, namespace, take
from jaxortho._engine import loops
from jaxortho._form import Constants, Density
from jaxortho._linalg import UNROLLED, Factor
from jaxortho._newton import Local, Optimum, minimise
from jaxortho._problem import Problem
from jaxortho._progress import stage
from jaxortho._projection import Foot
from jaxortho._rows import Rows
from jaxortho._table import Table

_FEW_PARAMETERS = 8


def _last_step(count: Array) -> Array:
    """In standard errors. It is taken unseen, and with many rows the curvature hardly changes over a longer one."""
    return namespace(count).clip(1e-9 * count * count, 1e-7, 1e-4 * count**0.5)


def _products(vectors: Array, weight: Array) -> Array:
    """The weighted inner products of the vectors along the first axis."""
    flat, weighted = (array.reshape(len(vectors), -1) for array in (vectors, vectors * weight))
    if len(vectors) > _FEW_PARAMETERS + 1:
        return weighted @ flat.T
    upper = {(i, j): (weighted[i] * flat[j]).sum() for j in range(len(flat)) for i in range(j + 1)}
    return jnp.array([[upper[min(i, j), max(i, j)] for j in range(len(flat))] for i in range(len(flat))])


@loops
def _approach(density: Density, start: Array, box: tuple[Array, Array], constants: Constants, rows: Rows) -> Array:
    """Gauss-Newton steps in the parameters and the adjusted points at once. The start, if they do not settle."""
    form, frame = density.form, constants.frame

    def step(carry: Any) -> Any:
        count, position, foot, _ = carry
        foot = form.nearer(density.values(position, constants), rows, frame, foot)

        def residuals(at: Array) -> Array:
            return form.residuals(density.values(at, constants), rows, frame, foot)[0]

        value, along = jax.linearize(residuals, position)
        products = _products(jnp.stack([*map(along, np.eye(len(start))), value]), rows.weight)
        move = jnp.stack(Factor([list(row) for row in products[:-1, :-1]]).solve(list(products[-1, :-1])))
        remaining = (move * products[-1, :-1]).sum() / products[-1, -1] * constants.count
        return count + 1, jnp.clip(position - move / jnp.maximum(abs(move).max(), 1.0), *box), foot, remaining

    initial = 0, start, Foot(jnp.zeros_like(rows.z), jnp.zeros(rows.size, bool)), jnp.array(jnp.inf)
    enough = _last_step(constants.count) ** 2
    _, position, _, remaining = jax.lax.while_loop(lambda carry: (carry[0] < 30) & (carry[-1] > enough), step, initial)
    return jnp.where(remaining < 0.01 + enough, position, start)


def approach(problem: Problem, start: Array) -> Array:
    """A start so close that one pass mostly ends the search. Its steps are cheap, but have no safeguard."""
    density, sample = problem.density, problem.sample
    equal_errors = sample.size < 32  # the rows stand for moments, and the closed-form start is exact
    if equal_errors or density.space.size > _FEW_PARAMETERS or density.form.q > 1:
        return start
    engine, box = (
        problem.table.engine.for_work(problem.members * sample.size),
        density.space.box(problem.constants.table),
    )
    return engine.map(_approach, density, (start, box, problem.constants, sample), sample.size)


def _narrow(density: Density) -> bool:
    """One loop cannot hold a large matrix product."""
    return density.elementary and max(density.space.size, density.form.p + 1) <= UNROLLED


@partial(loops, where=_narrow)
def _squares(density: Density, position: Array, constants: Constants, rows: Rows) -> tuple[Local, None]:
    """Half the sum of squares. The adjusted points are found row by row, so the cost is linear in N."""
    form, frame = density.form, constants.frame
    foot = form.foot(density.values(position, constants), rows, frame)

    def half_sum(position: Array) -> tuple[Array, Array]:
        residuals, squares = form.residuals(density.values(position, constants), rows, frame, foot)
        return 0.5 * (rows.weight * squares).sum(), residuals

    def gradient(position: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (value, residuals), slope = jax.value_and_grad(half_sum, has_aux=True)(position)
        return (slope, residuals), (value, slope)

    directions = np.eye(len(position))
    (hessian, jacobian), (value, slope) = jax.vmap(
        lambda direction: jax.jvp(gradient, (position,), (direction,), has_aux=True)[1:], out_axes=(0, None)
    )(directions)
    squares = _products(jacobian, rows.weight)
    return Local(value, slope, (hessian + hessian.T) / 2, squares), None


def expand_squares(density: Density, position: Array, constants: Constants, table: Table) -> Local:
    return table.total(_squares, density, position, constants, width=density.space.size)


def tolerance_on_sample(problem: Problem) -> Array:
    """In standard errors."""
    count = problem.constants.count
    return 1e-4 * np.sqrt(count) if (problem.rows > problem.sample.size).any() else _last_step(count)


def solve_squares(problem: Problem) -> Optimum:
    """On the sample, then on all rows."""
    optimum = problem.optimum
    if optimum is None:
        start = approach(problem, np.zeros((problem.members, problem.density.space.size)))
        optimum = levenberg_marquardt(problem.on_sample(problem.sample), tolerance_on_sample(problem), start)
    if (problem.rows <= problem.sample.size).all():
        return optimum
    return levenberg_marquardt(problem, _last_step(problem.constants.count), optimum.position)


def levenberg_marquardt(problem: Problem, tolerance: Array, start: Array, **options: Any) -> Optimum:
    """`tolerance` is in standard errors. The `options` are those of `minimise`."""
    stage("least squares")

    def evaluate(position: Array, members: Array) -> Local:
        own = problem.constants, problem.table
        if len(members) < problem.members:
            own = take(problem.constants, members), problem.table.take(members)
        return expand_squares(problem.density, position, *own)

    def precision(value: Array, members: Array) -> tuple[Array, Array]:
        count = problem.constants.count[members]
        unit = 2 * value / count + 1e-26 * count
        return unit, unit * tolerance[members] ** 2 + 1e-31 * count

    box = problem.density.space.box(problem.constants.table)
    return minimise(evaluate, start, box, precision, iterations=1000, **options)
