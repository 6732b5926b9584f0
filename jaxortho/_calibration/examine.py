"""Reading the rows after a fit: a sample of them for patterns, and all of them for the sandwich."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._calibration.patterns import Patterns, patterns_of
from jaxortho._calibration.residuals import Point, Residuals, ResidualStructure, residuals_of
from jaxortho._calibration.runner import KernelRunner
from jaxortho._calibration.sandwich import Sums, sums_of
from jaxortho._calibration.suspects import Suspects, deserve_a_look, most_suspect, suspects_in
from jaxortho._calibration.weighted import Projection, gram
from jaxortho._data.rows import Rows
from jaxortho._runtime.array_types import Array, Floats, SetMatrices, SetRows
from jaxortho._runtime.arrays import joined, namespace, put, take, to_host
from jaxortho._runtime.xla import loops
from jaxortho._thresholds import MOST_LEVERAGE

_ROWS_IN_CACHE = 2**15  # and in one call of a kernel


class Examined(NamedTuple):
    patterns: Patterns
    sums: Sums
    suspects: Suspects | None  # blank for the data sets that have none
    suspects_sums: Sums  # of the rows that the suspects are from


def examine(runner: KernelRunner, point: Point, prior: SetMatrices) -> Examined:
    """`prior` is its precision in the surface's coordinates."""
    sample, share = runner.alone().sample, runner.share
    patterns, sums, suspects = _review_sample(runner, point, prior * share[:, None, None], sample)
    of_sample = suspects, sums
    if runner.structure.all_rows:
        return Examined(patterns, sums, *of_sample)
    scale = prior.shape[-1] / np.trace(sums.bread / share[:, None, None] + prior, axis1=1, axis2=2)
    totals, suspects = [], None
    for rows, sums, leverage in runner.scan(_sums_of_block, point, scale, 1.0 * runner.rows):
        totals.append(sums)
        suspects = most_suspect([suspects, _suspects(runner, point, rows, sums, leverage)])
    sums = runner.source.add(totals)
    # A crowd is spread over the blocks, and shows best in the sample.
    if runner.source.streamed and of_sample[0] and np.isinf(of_sample[0].influence[0, 0]):
        return Examined(patterns, sums, *of_sample)
    return Examined(patterns, sums, most_suspect(runner.source.from_all_hosts(suspects)), sums)


def _is_small_curve(structure: ResidualStructure) -> bool:
    likelihood, parameters = structure.likelihood, sum(math.prod(shape) for _, shape in structure.shapes)
    function = likelihood.user_function
    return bool(function and not function.wide and likelihood.plain_arithmetic and parameters <= 8)


@partial(loops, where=_is_small_curve)
def _residuals(structure: ResidualStructure, point: Point, rows: Rows) -> tuple[None, Residuals]:
    return None, residuals_of(structure, point, rows)


def _residuals_on_host(runner: KernelRunner, point: Point, rows: Rows) -> Residuals:
    """With the axis of data sets just before that of the rows."""
    found = runner.on_block(rows, _residuals, point)[2]
    return jax.tree.map(lambda own: own.transpose(*range(1, own.ndim - 1), 0, -1), found)


def _review(structure: ResidualStructure, found: Residuals, prior: SetMatrices) -> tuple[Patterns, Sums, SetRows]:
    """Of rows that are all in view. Also their leverage."""
    regression = Projection(found.design, found.weight * found.information, prior)
    leverage = namespace(prior).minimum(regression.leverage() * found.information, MOST_LEVERAGE)
    suspects = deserve_a_look(found, leverage, found.weight.sum(-1))
    sums = sums_of(found, leverage, regression.bread, suspects, True)
    return patterns_of(structure.surface, found, regression, leverage), sums, leverage


def _review_rows(structure: ResidualStructure, point: Point, prior: Array, rows: Rows) -> tuple[Any, Array]:
    *totals, leverage = _review(structure, residuals_of(structure, point, rows), prior)
    return totals, leverage


def _review_sample(
    runner: KernelRunner, point: Point, prior: SetMatrices, sample: Rows
) -> tuple[Patterns, Sums, Suspects | None]:
    """On a CPU only the residuals are compiled. The rest would take seconds to, and gains little by it."""
    count = len(prior)
    if runner.source.engine.for_work(count * sample.size).accelerated:
        _, (patterns, sums), leverage = runner.on_block(sample, _review_rows, point, prior)
        return patterns, sums, _suspects(runner, point, sample, sums, leverage)
    parts, suspected, step = [], [], max(_ROWS_IN_CACHE // sample.size, 1)
    for start in range(0, count, step):
        own_point, own_prior, rows = take((point, prior, sample), slice(start, start + step))
        found = _residuals_on_host(runner, own_point, rows)
        patterns, sums, leverage = _review(runner.structure, found, own_prior)
        parts.append((jax.tree.map(lambda array: array.transpose(-1, *range(array.ndim - 1)), patterns), sums))
        if len(members := np.flatnonzero(sums.suspects > 0)):
            found, z = jax.tree.map(partial(np.take, indices=members, axis=-2), (found, rows.z.swapaxes(0, 1)))
            suspected.append((start + members, suspects_in(found, leverage[members], z)))
    patterns, sums = joined(parts)
    if not suspected:
        return patterns, sums, None
    members, suspects = joined(suspected)
    return patterns, sums, put(None, members, suspects, count)


def _sums_of_block(
    structure: ResidualStructure, point: Point, scale: Floats, count: Floats, rows: Rows
) -> tuple[Sums, Floats]:
    """The coordinates are white, so among many rows inv(G) is near enough to `scale` times the identity."""
    found = residuals_of(structure, point, rows)
    leverage = scale * (found.design * found.design).sum((0, 1)) * found.information
    leverage, bread = (
        namespace(leverage).minimum(leverage, MOST_LEVERAGE),
        gram(found.design, found.weight * found.information),
    )
    return sums_of(found, leverage, bread, deserve_a_look(found, leverage, count), False), leverage


def _suspects(runner: KernelRunner, point: Point, rows: Rows, sums: Sums, leverage: Floats) -> Suspects | None:
    if not len(members := np.flatnonzero(sums.suspects > 0)):
        return None
    point, rows, leverage = take((point, rows, leverage), members)
    found = _residuals_on_host(runner, point, rows)
    own = suspects_in(found, np.asarray(leverage), to_host(rows.z).swapaxes(0, 1))
    return put(None, members, own, len(sums.suspects))  # type: ignore[no-any-return]
