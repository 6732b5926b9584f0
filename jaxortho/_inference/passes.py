"""Passes over all rows that need no gradient: the log density at many points, and the rows' scores and influence."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.rows import Rows, padded
from jaxortho._data.sampling import RowSampler
from jaxortho._inference.problem import Problem
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._runtime.array_types import Array, Floats, Numbers, SetMatrices, SetPositions, SetVectors
from jaxortho._runtime.arrays import namespace
from jaxortho._runtime.progress import stage
from jaxortho._runtime.xla import loops

POINTS_A_PASS = 64
_PAIRS = 7
_SCORE_STEP = 0.01


@loops
def _probe(
    posterior: Posterior, points: Floats, contrast: Floats, count: Array, constants: Constants, rows: Rows
) -> tuple[Floats, Floats]:
    """The log density at the first `count` points, and for each row a contrast of its terms over them."""

    def visit(index: Array, found: tuple[Array, Array]) -> tuple[Floats, Floats]:
        log_density, each = posterior.terms(points[index], constants, rows)
        return jnp.asarray(found[0]).at[index].set(log_density), found[1] + contrast[index] * each

    totals, contrasts = jax.lax.fori_loop(0, count, visit, (jnp.zeros(len(points)), jnp.zeros(rows.size)))
    return totals, contrasts


def _scan(problem: Problem, points: SetMatrices, contrast: Numbers = 0.0) -> Iterator[tuple[Rows, Array, Array]]:
    """At most POINTS_A_PASS points, padded so that every use shares one compilation."""
    count, posterior = points.shape[1], problem.posterior
    arguments = points[:, np.arange(POINTS_A_PASS) % count], np.resize(contrast, (1, POINTS_A_PASS)), np.array([count])
    return problem.source.scan(_probe, posterior, *arguments, problem.constants, width=4 * posterior.likelihood.width)


def log_densities_on_all_rows(problem: Problem, points: SetMatrices) -> SetVectors:
    """On all rows, at points of shape (data sets, points, position)."""

    def one_pass(start: int) -> SetVectors:
        return problem.source.add(totals for _, totals, _ in _scan(problem, points[:, start : start + POINTS_A_PASS]))

    starts = range(0, points.shape[1], POINTS_A_PASS)
    each = map if problem.source.streamed else problem.source.engine.each
    return np.hstack(list(each(one_pass, starts)))[:, : points.shape[1]]


def products_of_scores(problem: Problem, position: SetPositions, steps: SetMatrices) -> SetMatrices:
    """The sum over rows of s s', for their derivatives s along `steps`, (data sets, k, position), each one error."""

    def of_block(rows: Rows) -> SetMatrices:
        rows = padded(rows, problem.source.block_rows)
        block, sides = problem.on_sample(rows), np.array([[_SCORE_STEP], [-_SCORE_STEP]])
        pairs = (position[:, None] + sides * step[:, None] for step in steps.swapaxes(0, 1))
        found = [next(_scan(block, pair, 0.5 / sides[:, 0]))[2] for pair in pairs]
        xp = namespace(*found)
        scores = xp.stack(found, 1)  # each is times its row's count
        return np.asarray((scores / xp.maximum(rows.weight, 1e-300)[:, None]) @ scores.mT)

    return problem.source.add(map(of_block, problem.source.read()))  # type: ignore[no-any-return]


def probes(size: int) -> Floats:
    """Whitened points whose contrast shows curvature: the centre twice, then opposite pairs."""
    half = np.random.default_rng(0).standard_normal((_PAIRS, size))
    return np.concatenate([0 * half[:2], half, -half])[None]


def by_influence(problem: Problem, points: Array, size: int) -> tuple[RowSampler, Array]:
    """Rows drawn by their share of the curvature, and the log density on the way. `points` are the `probes`."""
    stage("weighing rows")
    floor = problem.posterior.parameter_map.size / problem.constants.count[:, None]
    row_sampler, totals = RowSampler(size), []
    for rows, total, influence in _scan(problem, points, np.append([-1.0, -1.0], np.full(2 * _PAIRS, 1 / _PAIRS))):
        row_sampler.add(rows, np.abs(influence) + floor * rows.weight)
        totals.append(total)
    row_sampler.close(problem.source)
    return row_sampler, problem.source.add(totals)[:, : points.shape[1]]
