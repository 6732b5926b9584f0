"""Passes over all rows that need no gradient: the log density at many points, and the rows' influence."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array
from jaxortho._engine import loops
from jaxortho._form import Constants, Density
from jaxortho._problem import Problem
from jaxortho._progress import stage
from jaxortho._rows import Rows
from jaxortho._table import Lottery

POINTS_A_PASS = 64
_PAIRS = 7


@loops
def _probe(
    density: Density, points: Array, contrast: Array, count: Array, constants: Constants, rows: Rows
) -> tuple[Array, Array]:
    """The log density at the first `count` points, and for each row a contrast of its terms over them."""

    def visit(index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        log_density, each = density.terms(points[index], constants, rows)
        return found[0].at[index].set(log_density), found[1] + contrast[index] * each

    totals, contrasts = jax.lax.fori_loop(0, count, visit, (jnp.zeros(len(points)), jnp.zeros(rows.size)))
    return totals, jnp.abs(contrasts)


def _scan(problem: Problem, points: Array, contrast: Array = 0.0) -> Iterator[tuple[Rows, Array, Array]]:
    """At most POINTS_A_PASS points, padded so that every use shares one compilation."""
    count, density = points.shape[1], problem.density
    arguments = points[:, np.arange(POINTS_A_PASS) % count], np.resize(contrast, (1, POINTS_A_PASS)), np.array([count])
    return problem.table.scan(_probe, density, *arguments, problem.constants, width=4 * density.form.width)


def exact_log_densities(problem: Problem, points: Array) -> Array:
    """On all rows, at points of shape (data sets, points, position)."""

    def one_pass(start: int) -> Array:
        return problem.table.add(totals for _, totals, _ in _scan(problem, points[:, start : start + POINTS_A_PASS]))

    starts = range(0, points.shape[1], POINTS_A_PASS)
    each = map if problem.table.streamed else problem.table.engine.each
    return np.hstack(list(each(one_pass, starts)))[:, : points.shape[1]]


def probes(size: int) -> Array:
    """Whitened points whose contrast shows curvature: the centre twice, then opposite pairs."""
    half = np.random.default_rng(0).standard_normal((_PAIRS, size))
    return np.concatenate([0 * half[:2], half, -half])[None]


def by_influence(problem: Problem, points: Array, size: int) -> tuple[Lottery, Array]:
    """Rows drawn by their share of the curvature, and the log density on the way. `points` are the `probes`."""
    stage("weighing rows")
    floor = problem.density.space.size / problem.constants.count[:, None]
    lottery, totals = Lottery(size), []
    for rows, total, influence in _scan(problem, points, np.append([-1.0, -1.0], np.full(2 * _PAIRS, 1 / _PAIRS))):
        lottery.add(rows, influence + floor * rows.weight)
        totals.append(total)
    lottery.close(problem.table)
    return lottery, problem.table.add(totals)[:, : points.shape[1]]
