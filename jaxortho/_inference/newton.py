"""Damped Newton steps within a box, for many data sets in step. One step costs one pass over the data.

    step = -inv(H + damping S**2) gradient,      S**2 = the largest diagonal of H so far        (Moré 1978)

The damping is raised until the step is within a trust radius. For least squares H is the Gauss-Newton matrix until the
optimum is near. Arrays are (data sets, position). It runs on the host, so that a pass may read chunks or other hosts.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxortho._runtime.array_types import (
    Array,
    Floats,
    Indices,
    Mask,
    PerSet,
    SetMask,
    SetMatrices,
    SetPositions,
    SetVectors,
)
from jaxortho._runtime.arrays import diagonal, matvec, outer, put, scaled_eigh, take
from jaxortho._thresholds import (
    CREEPING_NEAR_ENOUGH,
    KINK,
    NOT_WORTH_A_STEP,
    PLAIN_STEPS,
    PROGRESS_STEPS,
    STEP_CORRECTIONS,
    STRETCHES_AHEAD,
    STUCK_NEAR_ENOUGH,
)

Precision = Callable[[Array, Array], tuple[Array, Array]]  # see `minimise`


class Local(NamedTuple):
    """An objective near a point."""

    value: Floats
    gradient: Floats
    hessian: Floats
    squares: Floats | None = None  # the Gauss-Newton matrix, for least squares

    @property
    def guide(self) -> Floats:
        """The curvature to step by and to judge by: the Gauss-Newton matrix, where there is one."""
        return self.hessian if self.squares is None else self.squares

    @property
    def finite(self) -> SetMask:
        return np.isfinite(self.value + self.gradient.sum(-1) + self.hessian.sum((-1, -2)))


class Optimum(NamedTuple):
    position: SetPositions
    local: Local  # at `position`
    step: SetPositions  # the last, tiny step, which was not worth another pass
    converged: SetMask
    at_bound: Mask


def minimise(
    evaluate: Callable[[Array, Array], Local],
    start: SetPositions,
    box: tuple[Array, Array],
    precision: Precision,
    iterations: int,
    needed: Array | None = None,
    bold: bool = False,
    rival: PerSet | None = None,
) -> Optimum:
    """`evaluate(position, members)` gives the objective.

    `precision(value, members)` gives the decrease that is one standard error squared, and the decrease
    at which to stop. If only some coordinates are `needed`, the others may end a standard error short.

    At first no coordinate moves by more than 1. `bold` steps have no such limit until one fails, and their length is
    how far they move the residuals (Moré 1978). A search that creeps is given up, and sooner if at that rate it
    would not get below its `rival` value.
    """
    count = len(start)
    members, position = np.arange(count), start
    local = evaluate(position, members)
    result = Optimum(start.copy(), local, np.zeros_like(start), np.zeros(count, bool), np.zeros(start.shape, bool))
    low, high = box
    damping: PerSet = np.zeros(count)
    size, stalled = np.zeros_like(start), ~local.finite
    radius = np.full(count, np.inf if bold else 1.0)
    earlier, rival = np.full(count, np.inf), np.full(count, np.inf) if rival is None else rival
    for iteration in range(iterations + 1):
        unit, tolerance = precision(local.value, members)
        gives_up = np.full(len(members), iteration == iterations)
        if iteration % PROGRESS_STEPS == 0:
            to_go = np.maximum(local.value - rival[members] + 0.5 * unit, 0.02 * unit)
            gives_up |= STRETCHES_AHEAD * (earlier[members] - local.value) < to_go
            earlier[members] = local.value
        held = ((position <= low) & (local.gradient > 0)) | ((position >= high) & (local.gradient < 0))
        guide = local.guide
        size = np.fmax(size, np.sqrt(np.abs(diagonal(guide))))
        axes, curvature, pull = _principal(guide, local.gradient, size, held)
        decrement = (pull * pull / curvature).sum(-1)
        close = decrement < 0.02 * local.value
        if local.squares is not None and close.any():
            # Gauss-Newton is safer from afar, but only the Hessian converges quadratically.
            guide = np.where(close[:, None, None], local.hessian, guide)
            axes, curvature, pull = _principal(guide, local.gradient, size, held)
        move, damping = _within(radius, partial(_length, size if bold else None), axes, curvature, pull, damping)
        trial = np.clip(position - move, low, high)
        precise = decrement <= tolerance
        if needed is not None:
            left = np.square(matvec(axes, pull / curvature)) / matvec(axes * axes, 1 / curvature)
            precise |= (left[:, needed].max(-1) <= tolerance) & (decrement < unit) & (scaled_eigh(guide)[0][:, 0] > 0)
        precise &= local.finite
        finished = precise | stalled | (radius < 1e-15) | gives_up
        if finished.any():
            near = np.where(
                gives_up, CREEPING_NEAR_ENOUGH * unit, np.maximum(STUCK_NEAR_ENOUGH * unit, KINK * tolerance)
            )
            converged = precise | (local.finite & (decrement < near))
            step = np.where(precise[:, None], trial - position, 0.0)
            ended = np.flatnonzero(finished)
            own = Optimum(position, local, step, converged, held)
            result = put(result, members[ended], own if finished.all() else take(own, ended), count)
            if finished.all():
                break
            going = np.flatnonzero(~finished)
            members, position, trial, local, low, high = take((members, position, trial, local, low, high), going)
            state = damping, radius, size, decrement, unit, tolerance, axes, curvature
            damping, radius, size, decrement, unit, tolerance, axes, curvature = take(state, going)
        there, length = evaluate(trial, members), _length(size if bold else None, trial - position)
        for _ in range(STEP_CORRECTIONS if local.squares is not None and iteration > PLAIN_STEPS else 0):
            if len(
                off := np.flatnonzero(
                    there.finite & (there.value >= local.value) & (decrement > NOT_WORTH_A_STEP * unit)
                )
            ):
                back = _to_the_floor(take(there, off), size[off], length[off], damping[off], bold)
                trial[off] = np.clip(trial[off] - back, low[off], high[off])
                there = put(there, off, evaluate(trial[off], members[off]), len(members))
        # At a kink the gradient never vanishes, but ever shorter steps fail.
        at_a_kink = (abs(np.vecdot(trial - position, local.gradient)) < tolerance) & (decrement < KINK * tolerance)
        # Near the end, values differ by less than their rounding; the gradient still tells.
        flatter = (np.square(matvec(axes.mT, there.gradient)) / curvature).sum(-1) < 0.5 * decrement
        better = there.finite & ((there.value < local.value) | (flatter & (decrement < 0.1 * unit)))
        radius = np.where(better, np.maximum(radius, 2 * length), length / 2)
        if better.all():
            position, local = trial, there
        else:
            moved = np.flatnonzero(better)
            position, local = put((position.copy(), local), moved, _pick((trial, there), moved), len(members))
        stalled = ~better & ((decrement < NOT_WORTH_A_STEP * unit) | at_a_kink)
        damping = np.where(better, damping / 5 * (damping > 1e-13), damping)
    return result


def _to_the_floor(there: Local, size: SetVectors, length: PerSet, damping: PerSet, bold: bool) -> SetVectors:
    """A straight step of this `length` has left a bent valley. A step back saves it, and lets the next be long."""
    principal = _principal(there.guide, there.gradient, size, np.zeros_like(size, bool))
    return _within(length / 2, partial(_length, size if bold else None), *principal, damping)[0]


def _length(size: SetVectors | None, move: SetVectors) -> PerSet:
    return np.abs(move).max(-1) if size is None else np.linalg.norm(size * move, axis=-1)


def _within(
    radius: PerSet,
    length: Callable[[Array], Array],
    axes: SetMatrices,
    curvature: SetVectors,
    pull: SetVectors,
    damping: PerSet,
) -> tuple[SetVectors, PerSet]:
    """The Newton step, damped until its `length` is within `radius`."""
    while True:
        move = matvec(axes, pull / (curvature + damping[:, None]))
        too_long = (length(move) > radius) & (damping < 1e30)
        if not too_long.any():
            return move, damping
        damping = np.where(too_long, np.maximum(2 * damping, curvature.min(-1) / 4), damping)


def _pick(pair: tuple[Array, Local], members: Indices) -> tuple[Floats, Local]:
    return pair[0][members], jax.tree.map(lambda leaf: leaf[members], pair[1])


def _principal(
    matrix: SetMatrices, gradient: SetVectors, size: SetVectors, held: Mask
) -> tuple[SetMatrices, SetVectors, SetVectors]:
    """Axes of the free coordinates, with the size of the curvature and of the gradient along each."""
    inverse = np.where(held | (size == 0), 0.0, 1 / size)
    scaled = matrix * outer(inverse, inverse)
    curvature, axes = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0.0))
    axes *= inverse[..., None]
    curvature = abs(curvature)
    # Directions with no curvature are not identified, and are left alone.
    curvature[curvature <= 1e-17 * curvature.max(-1, keepdims=True)] = np.inf
    return axes, curvature, matvec(axes.mT, gradient)
