"""Sampling with many rows in a few passes: a patched subsample, checked against all rows."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, put, take
from jaxortho._engine import loops
from jaxortho._errors import flag
from jaxortho._form import Constants, Density
from jaxortho._mode import expand
from jaxortho._newton import Optimum
from jaxortho._patch import bend_at, cubic_points, curl_of, fitted_cubic, matching_quadratic
from jaxortho._problem import Problem
from jaxortho._progress import stage
from jaxortho._rows import Rows
from jaxortho._table import Lottery, Table
from jaxortho._target import Draws, Target, log_densities, whitening

SIZES = (64, 256, 1024, 8192, 65536, 524288)
MOST_ROWS_AT_ONCE = 2**24
TOLERANCE = 0.02  # for the standard deviation of the log ratio; near the Monte Carlo error
CHECKED_DRAWS = 64
_PAIRS = 7

# draw(target, members)
Sampler = Callable[[Target, Array], Draws]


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
    """At most CHECKED_DRAWS points, padded so that every use shares one compilation."""
    count, density = points.shape[1], problem.density
    arguments = points[:, np.arange(CHECKED_DRAWS) % count], np.resize(contrast, (1, CHECKED_DRAWS)), np.array([count])
    return problem.table.scan(_probe, density, *arguments, problem.constants, width=4 * density.form.width)


def exact_log_densities(problem: Problem, points: Array) -> Array:
    """On all rows, at points of shape (data sets, points, position)."""

    def one_pass(start: int) -> Array:
        return problem.table.add(totals for _, totals, _ in _scan(problem, points[:, start : start + CHECKED_DRAWS]))

    starts = range(0, points.shape[1], CHECKED_DRAWS)
    each = map if problem.table.distributed else problem.table.engine.each
    return np.hstack(list(each(one_pass, starts)))[:, : points.shape[1]]


def _by_influence(problem: Problem, points: Array, size: int) -> tuple[Lottery, Array]:
    """Rows drawn by their share of the curvature, and the log density at the points on the way."""
    stage("weighing rows")
    floor = problem.density.space.size / problem.constants.count[:, None]
    lottery, totals = Lottery(size), []
    for rows, total, influence in _scan(problem, points, np.append([-1.0, -1.0], np.full(2 * _PAIRS, 1 / _PAIRS))):
        lottery.add(rows, influence + floor * rows.weight)
        totals.append(total)
    lottery.close(problem.table)
    return lottery, problem.table.add(totals)[:, : points.shape[1]]


def _rows_in_a_pass(problem: Problem) -> int:
    """Padding included, so that a data set takes the same path alone as in a batch."""
    return max(problem.table.block_rows or 0, problem.rows.max())


def _sizes(problem: Problem) -> list[int]:
    return [size for size in SIZES if 4 * size <= _rows_in_a_pass(problem)]


def _candidates(
    problem: Problem, mode: Optimum, whole: Target, bend: Array, effort: float
) -> Iterator[tuple[Target, Array]]:
    """Ever larger patched subsamples, each with the error to expect of it."""
    density, constants, table = problem.density, problem.constants, problem.table
    most, sampled = _rows_in_a_pass(problem), whole.root.shape[2]
    # A cubic needs hundreds of passes, but then far fewer rows will do.
    passes = cubic_points(density)
    cubic = passes * max(most, 1024) < 256 * effort and sampled <= 16
    sizes = _sizes(problem)[not cubic :]
    if not (effort and sizes):
        return
    rng, lottery = np.random.default_rng(0), Lottery(0)
    half = rng.standard_normal((_PAIRS, sampled))
    probes = np.concatenate([0 * half[:2], half, -half])[None]
    z = 1.1 * rng.standard_normal((1, passes, sampled)) if cubic else probes
    exact = exact_log_densities(problem, whole.positions(z)) if cubic else None
    for size in sizes:
        if size >= lottery.capacity:
            lottery, at_probes = _by_influence(problem, whole.positions(probes), max(size, SIZES[2]))
        target = whole._replace(rows=lottery.sample(size, constants.count))
        engine = table.engine.for_work(problem.members * size)
        if cubic:
            gaps = exact - whole.peak[:, None] - engine.map(log_densities, density, (target, z), size)
            patch, expected = fitted_cubic(density, bend, whole.away(z), gaps)
            yield target._replace(patch=patch), expected
        else:
            own = expand(density, mode.position, constants, Table.of(target.rows, engine))
            target = target._replace(patch=matching_quadratic(bend, own, mode.local))
            yield target, np.std(engine.map(log_densities, density, (target, z), size) - at_probes, axis=1)


def draw(problem: Problem, mode: Optimum, sampler: Sampler, effort: float) -> Draws:
    """Draws from the smallest subsample that passes the check, or else from all rows.

    `effort` is about how many passes sampling would take. With 0, no subsample is tried.
    """
    count, root = problem.members, whitening(problem.density, mode.local.hessian)
    whole = Target(problem.constants, problem.sample, mode.position, root, -mode.local.value)
    bend = bend_at(problem.density, problem.constants.table, mode.position)
    whole = whole._replace(curl=curl_of(problem.density, root, bend))
    result, pending, most = None, np.arange(count), _rows_in_a_pass(problem)
    for target, expected in _candidates(problem, mode, whole, bend, effort):
        size = target.rows.size
        # Where all rows cannot be held at once, the largest subsample is the answer, whatever its error.
        final = (problem.table.distributed or most > MOST_ROWS_AT_ONCE) and size == _sizes(problem)[-1]
        trying = pending[(expected[pending] < TOLERANCE) | final]
        if not len(trying):
            continue
        target = take(target, trying)
        drawn = sampler(target, trying)
        error = _measured_error(problem.take(trying), target, drawn)
        drawn.diagnostics.update(subsample_error=error, subsample_rows=np.full(len(trying), size))
        flag(drawn.trouble, ~(error < TOLERANCE), "No subsample stands in for all rows here. Try exact=True.")
        result = put(result, trying, drawn, count)
        pending = np.setdiff1d(pending, trying[(error < TOLERANCE) | final])
        if not len(pending):
            return result
    drawn = sampler(take(whole._replace(rows=problem.table.whole()), pending), pending)
    drawn.diagnostics.update(subsample_error=np.zeros(len(pending)), subsample_rows=np.zeros(len(pending), int))
    return put(result, pending, drawn, count)


def _measured_error(problem: Problem, target: Target, drawn: Draws) -> Array:
    stage("checking against all rows")
    z, log_density = (np.asarray(a).reshape(len(a), -1, *a.shape[3:]) for a in (drawn.z, drawn.stats["lp"]))
    chosen = np.linspace(0, z.shape[1] - 1, CHECKED_DRAWS).astype(int)
    exact = exact_log_densities(problem, target.positions(z[:, chosen]))
    return np.std(exact - log_density[:, chosen], axis=1, ddof=1)
