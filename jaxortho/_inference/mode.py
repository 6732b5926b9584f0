"""The posterior's mode: Optax's L-BFGS on a sample of the rows, then Newton steps on all of them.

Newton's method could do without L-BFGS, but would then take its first steps on all rows, and twice as long for a
mixture. See benchmarks/ablations.py.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._inference.newton import Local, Optimum, Precision, minimise
from jaxortho._inference.problem import Problem
from jaxortho._inference.target import following_restraint
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._runtime.array_types import Array, Floats, Indices, Mask, PerSet, Position, SetPositions
from jaxortho._runtime.arrays import matrix_function, matvec, outer, take
from jaxortho._runtime.progress import stage
from jaxortho._runtime.xla import loops
from jaxortho._thresholds import MIXTURE_CREEPS, MIXTURE_STRETCH, MOST_LBFGS_STEPS

_STEP = 1e-4
SAMPLES_FOR_SECANTS = 4  # on rows of so many samples' size, they save more than they take to compile


@loops
def _descend(posterior: Posterior, box: tuple[Array, Array], constants: Constants, rows: Rows) -> Floats:
    """L-BFGS with backtracking, as one loop around one gradient: small to compile, and cheap under vmap."""
    import optax

    solver = optax.scale_by_lbfgs(memory_size=min(max(2 * posterior.parameter_map.size, 10), 40))
    objective = jax.value_and_grad(lambda position: -posterior.log_density(position, constants, rows) / constants.count)
    start = jnp.zeros(posterior.parameter_map.size)
    tolerance = 1e-3 / jnp.minimum(constants.count, 1e4)

    def choose(condition: Mask, yes: Any, no: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)

    def step(carry: Any) -> Any:
        evaluations, length, (position, value, gradient, direction, memory) = carry
        trial = jnp.clip(position - length * direction, *box)
        new_value, new_gradient = objective(trial)
        new_gradient = jnp.where(jnp.where(new_gradient > 0, trial <= box[0], trial >= box[1]), 0.0, new_gradient)
        moved = trial - position
        better = jnp.isfinite(new_value + new_gradient.sum()) & (new_value <= value + 1e-4 * (gradient @ moved))
        # Only positive curvature may enter the memory; otherwise start it afresh.
        memory = choose((new_gradient - gradient) @ moved > 0, memory, solver.init(start))
        new_direction, new_memory = solver.update(new_gradient, memory, trial)
        first_length = jnp.minimum(1.0, 2 / jnp.abs(new_direction).max())
        kept = choose(better, (trial, new_value, new_gradient, new_direction, new_memory), carry[2])
        return evaluations + 1, jnp.where(better, first_length, 0.3 * length), kept

    def unfinished(carry: Any) -> Mask:
        evaluations, length, (_, _, gradient, _, _) = carry
        return (evaluations < MOST_LBFGS_STEPS) & (length > 1e-7) & (gradient @ gradient > tolerance)

    initial = start, jnp.array(jnp.inf), start + 1, start, solver.init(start)
    return jax.lax.while_loop(unfinished, step, (0, jnp.array(1.0), initial))[2][0]


def by_differences(function: Callable[[Array], Any], at: Position) -> tuple[Any, Any]:
    """A function's value, and its central differences along each coordinate, which must be of unit scale.

    They are good to about seven digits, and compile in a third of the time of a second derivative.
    """
    size = len(at)
    found = jax.lax.map(function, at + _STEP * np.vstack([np.eye(size), -np.eye(size), np.zeros(size)]))
    slopes = jax.tree.map(lambda values: (values[:size] - values[size:-1]) / (2 * _STEP), found)
    return jax.tree.map(lambda values: values[-1], found), slopes


@partial(loops, where=lambda posterior: posterior.plain_arithmetic and posterior.likelihood.unit_steps_known)
def _expand(posterior: Posterior, position: Position, constants: Constants, rows: Rows) -> tuple[Local, None]:
    objective = jax.value_and_grad(lambda at: -posterior.log_density(at, constants, rows))
    if posterior.likelihood.unit_steps_known:
        (value, slope), (_, hessian) = by_differences(objective, position)
    else:
        along = jax.vmap(lambda direction: jax.jvp(objective, (position,), (direction,)), out_axes=(None, 0))
        (value, slope), (_, hessian) = along(np.eye(len(position)))
    return Local(value, slope, (hessian + hessian.T) / 2), None


def expand(posterior: Posterior, position: SetPositions, constants: Constants, source: RowSource) -> Local:
    """Minus the log density, with two derivatives, in one pass."""
    return source.total(_expand, posterior, position, constants, width=4 * posterior.likelihood.width)


@partial(loops, where=lambda posterior: posterior.plain_arithmetic)
def _slope(posterior: Posterior, position: Position, constants: Constants, rows: Rows) -> tuple[Floats, None]:
    """Minus the log density, then its gradient."""
    value, gradient = jax.value_and_grad(lambda at: -posterior.log_density(at, constants, rows))(position)
    return jnp.append(value, gradient), None


def _by_secants(problem: Problem, start: SetPositions) -> Callable[[SetPositions, Indices], Local]:
    """Gradients on all rows, with the sample's Hessian as they correct it (BFGS). A true Hessian takes dozens."""
    posterior, size = problem.posterior, start.shape[1]
    on_sample = expand(posterior, start, problem.constants, problem.on_sample(problem.sample).source).hessian
    curvature, axes = np.linalg.eigh(np.where(np.isfinite(on_sample), on_sample, np.eye(size)))
    hessian, last, slopes = (axes * abs(curvature)[:, None]) @ axes.mT, np.array(start), np.zeros(start.shape)

    def evaluate(position: SetPositions, members: Indices) -> Local:
        own = problem.take(members)
        found = own.source.total(_slope, posterior, position, own.constants, width=4 * posterior.likelihood.width)
        step, change = position - last[members], found[:, 1:] - slopes[members]
        expected = matvec(hessian[members], step)
        seen, foreseen = (np.vecdot(step, each)[:, None, None] for each in (change, expected))
        update = outer(change, change) / seen - outer(expected, expected) / foreseen
        hessian[members] += np.where((seen > 0.05 * foreseen) & (foreseen > 0) & np.isfinite(update), update, 0.0)
        last[members], slopes[members] = position, found[:, 1:]
        return Local(found[:, 0], found[:, 1:], hessian[members])

    return evaluate


def _until_it_creeps(precision: Precision, member_count: int) -> Precision:
    """Any point will do once a stretch of steps has gained less than chance gives a shape that the rows do not need."""
    history: list[PerSet] = []

    def relaxed(value: PerSet, members: Indices) -> tuple[PerSet, PerSet]:
        history.append(np.full(member_count, np.nan))
        history[-1][members] = value
        (unit, tolerance), earlier = precision(value, members), history[-MIXTURE_STRETCH - 1 :][0][members]
        creeps = (len(history) > MIXTURE_STRETCH) & (earlier - value < MIXTURE_CREEPS)
        return unit, np.where(creeps, np.inf, tolerance)

    return relaxed


def find_mode(problem: Problem, tolerance: float) -> Optimum:
    """`tolerance` is how far from the mode the answer may lie, in standard errors."""
    import optax  # noqa: F401  (imported here, outside any trace)

    posterior, constants, sample = problem.posterior, problem.constants, problem.sample
    stage("finding the mode")
    box = posterior.parameter_map.box(constants.parameter_table)
    work = sample.size * posterior.likelihood.width
    engine = problem.source.engine.for_work(problem.member_count * work)
    start = engine.map(_descend, posterior, (box, constants, sample), work)

    def evaluate(position: SetPositions, members: Indices) -> Local:
        if len(members) == problem.member_count:
            return expand(posterior, position, constants, problem.source)
        return expand(posterior, position, take(constants, members), problem.source.take(members))

    def precision(value: PerSet, members: Indices) -> tuple[PerSet, PerSet]:
        return np.ones(len(members)), np.full(len(members), tolerance**2)

    # A mixture's shape can creep along a flat valley for dozens of passes, to no effect on the rest.
    sampled = posterior.parameter_map.sampled_entries
    needed = sampled if not sampled.all() and (problem.row_count > sample.size).any() else None
    costly_hessian = needed is not None or problem.groups is not None
    if not costly_hessian or problem.source.streamed or problem.row_count.min() < SAMPLES_FOR_SECANTS * sample.size:
        return minimise(evaluate, start, box, precision, iterations=60, needed=needed)
    until = _until_it_creeps(precision, problem.member_count) if posterior.parameter_map.sampled else precision
    start = minimise(_by_secants(problem, start), start, box, until, iterations=150).position
    if needed is None or not posterior.parameter_map.sampled:
        return minimise(evaluate, start, box, precision, iterations=60, needed=needed)

    # Draws hold the mixture's shape back, so their mode need be no more exact than it is with that same restraint.
    restraint = following_restraint(posterior, constants.count)

    def restrained(position: SetPositions, members: Indices) -> Local:
        local = evaluate(position, members)
        return local._replace(hessian=local.hessian + restraint[members])

    mode = minimise(restrained, start, box, precision, iterations=60, needed=needed)
    hessian = matrix_function(np.nan_to_num(mode.local.hessian - restraint), np.abs)
    return mode._replace(local=mode.local._replace(hessian=hessian))
