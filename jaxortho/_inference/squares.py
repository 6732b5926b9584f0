"""Least squares of the distances to a surface, at a cost that is linear in the rows.

    chi2 = sum of count * d' inv(n'T n) d,

with each row's distance d and normal n at its nearest point. That point is found row by row, and held still for the
derivatives, which by the envelope theorem leaves the gradient exact (compare Boggs, Byrd and Schnabel 1987).

`approach` is a second solver, beside `newton`, because its steps stay in one kernel and nearly halve a batch of curves'
time. See benchmarks/ablations.py.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._inference.newton import Local, Optimum, minimise
from jaxortho._inference.problem import Problem
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._model.projection import Foot
from jaxortho._model.row_likelihood import corrected
from jaxortho._model.row_matrices import UNROLLED, Factor
from jaxortho._runtime.array_types import (
    Array,
    Floats,
    Indices,
    OverRows,
    PerRow,
    PerSet,
    Position,
    SetPositions,
    SetVectors,
)
from jaxortho._runtime.arrays import namespace, take
from jaxortho._runtime.progress import stage
from jaxortho._runtime.xla import loops

_FEW_PARAMETERS = 8


def _last_step(count: Floats) -> Floats:
    """In standard errors. It is taken unseen, and with many rows the curvature hardly changes over a longer one."""
    return namespace(count).clip(1e-9 * count * count, 1e-7, 1e-4 * count**0.5)


def _products(vectors: OverRows, weight: PerRow) -> Floats:
    """The weighted inner products of the vectors along the first axis."""
    flat, weighted = (array.reshape(len(vectors), -1) for array in (vectors, vectors * weight))
    if len(vectors) > _FEW_PARAMETERS + 1:
        return weighted @ flat.T
    upper = {(i, j): (weighted[i] * flat[j]).sum() for j in range(len(flat)) for i in range(j + 1)}
    return jnp.array([[upper[min(i, j), max(i, j)] for j in range(len(flat))] for i in range(len(flat))])


@loops
def _approach(
    posterior: Posterior, start: Position, box: tuple[Array, Array], constants: Constants, rows: Rows
) -> Floats:
    """Gauss-Newton steps in the parameters and the adjusted points at once. The start, if they do not settle."""
    surface, frame = posterior.surface, constants.frame

    def step(carry: Any) -> Any:
        count, position, foot, _ = carry
        foot = surface.nearer(posterior.values(position, constants), rows, frame, foot)

        def residuals(at: Position) -> OverRows:
            return surface.residuals(posterior.values(at, constants), rows, frame, foot)[0]

        value, along = jax.linearize(residuals, position)
        products = _products(jnp.stack([*map(along, np.eye(len(start))), value]), rows.weight)
        move = jnp.stack(Factor([list(row) for row in products[:-1, :-1]]).solve(list(products[-1, :-1])))
        remaining = (move * products[-1, :-1]).sum() / products[-1, -1] * constants.count
        return count + 1, jnp.clip(position - move / jnp.maximum(abs(move).max(), 1.0), *box), foot, remaining

    initial = 0, start, Foot(jnp.zeros_like(rows.z), jnp.zeros(rows.size, bool)), jnp.array(jnp.inf)
    enough = _last_step(constants.count) ** 2
    _, position, _, remaining = jax.lax.while_loop(lambda carry: (carry[0] < 30) & (carry[-1] > enough), step, initial)
    return jnp.where(remaining < 0.01 + enough, position, start)


def approach(problem: Problem, start: SetPositions) -> SetVectors:
    """A start so close that one pass mostly ends the search. Its steps are cheap, but have no safeguard."""
    posterior, sample = problem.posterior, problem.sample
    equal_errors = sample.size < 32  # the rows stand for moments, and the closed-form start is exact
    if (
        equal_errors
        or posterior.parameter_map.size > _FEW_PARAMETERS
        or posterior.surface.q > 1
        or posterior.surface.readings.shared
    ):
        return start
    engine, box = (
        problem.source.engine.for_work(problem.member_count * sample.size),
        posterior.parameter_map.box(problem.constants.parameter_table),
    )
    return engine.map(_approach, posterior, (start, box, problem.constants, sample), sample.size)


def _narrow(posterior: Posterior) -> bool:
    """One loop cannot hold a large matrix product."""
    return posterior.plain_arithmetic and max(posterior.parameter_map.size, posterior.surface.p + 1) <= UNROLLED


@partial(loops, where=_narrow)
def _squares(posterior: Posterior, position: Position, constants: Constants, rows: Rows) -> tuple[Local, None]:
    """Half the sum of squares. The adjusted points are found row by row, so the cost is linear in N."""
    surface, frame = posterior.surface, constants.frame
    values = posterior.values(position, constants)
    foot = surface.foot(values, corrected(surface, values, rows, frame)[0], frame)

    def half_sum(position: Position) -> tuple[Floats, tuple[OverRows, Floats]]:
        values = posterior.values(position, constants)
        residuals, squares = surface.residuals(values, corrected(surface, values, rows, frame)[0], frame, foot)
        # A shared error is a residual too, of which each block of rows takes its share.
        shared = surface.readings.shared_values(values) * jnp.sqrt(rows.weight.sum() / constants.count)
        return 0.5 * ((rows.weight * squares).sum() + (shared @ shared if shared.size else 0.0)), (residuals, shared)

    def gradient(position: Position) -> tuple[tuple[Array, Any], tuple[Array, Array]]:
        (value, residuals), slope = jax.value_and_grad(half_sum, has_aux=True)(position)
        return (slope, residuals), (value, slope)

    directions = np.eye(len(position))
    (hessian, (jacobian, of_shared)), (value, slope) = jax.vmap(
        lambda direction: jax.jvp(gradient, (position,), (direction,), has_aux=True)[1:], out_axes=(0, None)
    )(directions)
    squares = _products(jacobian, rows.weight) + (of_shared @ of_shared.T if of_shared.size else 0.0)
    return Local(value, slope, (hessian + hessian.T) / 2, squares), None


def expand_squares(posterior: Posterior, position: SetPositions, constants: Constants, source: RowSource) -> Local:
    return source.total(_squares, posterior, position, constants, width=posterior.parameter_map.size)


def tolerance_on_sample(problem: Problem) -> PerSet:
    """In standard errors."""
    count = problem.constants.count
    return 1e-4 * np.sqrt(count) if (problem.row_count > problem.sample.size).any() else _last_step(count)


def solve_squares(problem: Problem) -> Optimum:
    """On the sample, then on all rows."""
    optimum = problem.optimum
    if optimum is None:
        start = approach(problem, np.zeros((problem.member_count, problem.posterior.parameter_map.size)))
        optimum = levenberg_marquardt(problem.on_sample(problem.sample), tolerance_on_sample(problem), start)
    if (problem.row_count <= problem.sample.size).all():
        return optimum
    return levenberg_marquardt(problem, _last_step(problem.constants.count), optimum.position)


def levenberg_marquardt(problem: Problem, tolerance: PerSet, start: SetPositions, **options: Any) -> Optimum:
    """`tolerance` is in standard errors. The `options` are those of `minimise`."""
    stage("least squares")

    def evaluate(position: SetPositions, members: Indices) -> Local:
        own = problem.constants, problem.source
        if len(members) < problem.member_count:
            own = take(problem.constants, members), problem.source.take(members)
        return expand_squares(problem.posterior, position, *own)

    def precision(value: PerSet, members: Indices) -> tuple[PerSet, PerSet]:
        count = problem.constants.count[members]
        unit = 2 * value / count + 1e-26 * count
        return unit, unit * tolerance[members] ** 2 + 1e-31 * count

    box = problem.posterior.parameter_map.box(problem.constants.parameter_table)
    return minimise(evaluate, start, box, precision, iterations=1000, **options)
