"""Sampling with many rows in a few passes: a patched subsample, checked against all rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, put, take
from jaxortho._errors import flag
from jaxortho._form import Constants, Density
from jaxortho._mode import expand
from jaxortho._newton import Optimum
from jaxortho._problem import Problem
from jaxortho._progress import stage
from jaxortho._rows import Rows
from jaxortho._space import LOC, SCALE
from jaxortho._table import Lottery, Table
from jaxortho._target import Draws, Patch, Target, log_densities, positions, squared_coordinates, whitening

FEW_ROWS = 1024  # up to here, all rows are sampled
SIZES = (512, 4096, 32768, 262144)
MOST_ROWS_AT_ONCE = 2**24
TOLERANCE = 0.02  # for the standard deviation of the log ratio; near the Monte Carlo error
CHECKED_DRAWS = 64
_PAIRS = 7

# draw(target, members)
Sampler = Callable[[Target, Array], Draws]


def _probe(density: Density, points: Array, contrast: Array, constants: Constants, rows: Rows) -> tuple[Array, Array]:
    """The log density at each point, and for each row a contrast of its terms over the points."""

    def visit(total: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
        log_density, each = density.terms(point[0], constants, rows)
        return total + point[1] * each, log_density

    contrasts, log_densities = jax.lax.scan(visit, jnp.zeros(rows.size), (points, contrast))
    return log_densities, jnp.abs(contrasts)


def exact_log_densities(problem: Problem, points: Array) -> Array:
    """On all rows, at points of shape (data sets, points, position)."""
    contrast, width = np.zeros((1, points.shape[1])), problem.density.form.width
    return problem.table.total(_probe, problem.density, points, contrast, problem.constants, width=4 * width)


def _by_influence(problem: Problem, points: Array, size: int) -> tuple[Lottery, Array]:
    """Rows drawn by their share of the curvature, and the log density at the points on the way."""
    contrast = np.append([-1.0, -1.0], np.full(2 * _PAIRS, 1 / _PAIRS))[None]
    density, constants = problem.density, problem.constants
    floor = density.space.size / constants.count[:, None]
    lottery, totals = Lottery(size), []
    for rows, total, influence in problem.table.scan(
        _probe, density, points, contrast, constants, width=4 * density.form.width
    ):
        lottery.add(rows, influence + floor * rows.weight)
        totals.append(total)
    lottery.close(problem.table)
    return lottery, problem.table.add(totals)


def _patched(problem: Problem, mode: Optimum, target: Target, rows: Rows) -> Target:
    density, constants = problem.density, problem.constants
    own = expand(density, mode.position, constants, Table.of(rows, problem.table.engine))
    value, gradient, hessian = (part - whole for part, whole in zip(own[:3], mode.local[:3]))
    loc, scale = (constants.table[:, row, density.space.free] for row in (LOC, SCALE))
    folded, logarithmic = squared_coordinates(density)
    bend = np.where(folded, scale / (loc + scale * mode.position), np.where(logarithmic, 2 * scale, 0.0))
    hessian = hessian - (gradient * bend)[..., None] * np.eye(bend.shape[1])
    return target._replace(rows=rows, patch=Patch(value, gradient, hessian, bend))


def draw(problem: Problem, mode: Optimum, sampler: Sampler, exact: bool) -> Draws:
    """Draws from the smallest subsample that passes the check, or else from all rows."""
    density, count = problem.density, problem.members
    root = whitening(density, mode.local.hessian)
    whole = Target(problem.constants, problem.sample, mode.position, root, -mode.local.value, -mode.local.gradient)
    result, pending = None, np.arange(count)
    half = np.random.default_rng(0).standard_normal((_PAIRS, root.shape[2]))
    probes = np.concatenate([0 * half[:2], half, -half])[None]
    most = problem.rows.max() if not problem.table.engine.batch else problem.table.block_rows or 0
    sizes = [] if exact or problem.sample.size <= FEW_ROWS else [size for size in SIZES if 2 * size < most]
    last_resort = bool(sizes) and (problem.table.distributed or most > MOST_ROWS_AT_ONCE)
    lottery = Lottery(0)
    for size in sizes:
        if size >= lottery.capacity:
            stage("weighing rows")
            lottery, at_probes = _by_influence(problem, positions(mode.position, root, probes), max(size, SIZES[1]))
        target = _patched(problem, mode, whole, lottery.sample(size, problem.constants.count))
        engine = problem.table.engine.for_work(count * size)
        expected = np.std(engine.map(log_densities, density, (target, probes), size) - at_probes, axis=1)
        final = last_resort and size == sizes[-1]
        trying = pending[(expected[pending] < TOLERANCE) | final]
        if not len(trying):
            continue
        drawn = sampler(take(target, trying), trying)
        error = _measured_error(problem.take(trying), mode.position[trying], drawn)
        drawn.diagnostics.update(subsample_error=error, subsample_rows=np.full(len(trying), size))
        flag(drawn.trouble, ~(error < TOLERANCE), "No subsample stands in for all rows here. Try exact=True.")
        result = put(result, trying, drawn, count)
        pending = np.setdiff1d(pending, trying[(error < TOLERANCE) | final])
        if not len(pending):
            return result
    drawn = sampler(take(whole._replace(rows=problem.table.whole()), pending), pending)
    drawn.diagnostics.update(subsample_error=np.zeros(len(pending)), subsample_rows=np.zeros(len(pending), int))
    return put(result, pending, drawn, count)


def _measured_error(problem: Problem, centre: Array, drawn: Draws) -> Array:
    stage("checking against all rows")
    z, log_density = (np.asarray(a).reshape(len(centre), -1, *a.shape[3:]) for a in (drawn.z, drawn.stats["lp"]))
    chosen = np.linspace(0, z.shape[1] - 1, CHECKED_DRAWS).astype(int)
    exact = exact_log_densities(problem, positions(centre, drawn.root, z[:, chosen]))
    return np.std(exact - log_density[:, chosen], axis=1, ddof=1)
