"""Damped Newton steps within a box, for many data sets in step. One step costs one pass over the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxortho._arrays import Array, diagonal, matvec, outer, put, scaled_eigh, take


class Local(NamedTuple):
    """An objective near a point."""

    value: Array
    gradient: Array
    hessian: Array
    squares: Array = None  # the Gauss-Newton matrix, for least squares

    @property
    def finite(self) -> Array:
        return np.isfinite(self.value + self.gradient.sum(-1) + self.hessian.sum((-1, -2)))


class Optimum(NamedTuple):
    position: Array
    local: Local  # at `position`
    step: Array  # the last, tiny step, which was not worth another pass
    converged: Array
    at_bound: Array


def minimise(
    evaluate: Callable[[Array, Array], Local],
    start: Array,
    box: tuple[Array, Array],
    precision: Callable[[Array, Array], tuple[Array, Array]],
    iterations: int,
    needed: Array = None,
) -> Optimum:
    """`evaluate(position, members)` gives the objective.

    `precision(value, members)` gives the decrease that is one standard error squared, and the decrease
    at which to stop. If only some coordinates are `needed`, the others may end a standard error short.
    """
    count = len(start)
    members, position = np.arange(count), start
    local = evaluate(position, members)
    result = Optimum(start.copy(), local, np.zeros_like(start), np.zeros(count, bool), np.zeros(start.shape, bool))
    low, high = box
    damping, size, stalled = np.zeros(count), np.zeros_like(start), ~local.finite
    radius = np.ones(count)
    for iteration in range(iterations + 1):
        unit, tolerance = precision(local.value, members)
        held = ((position <= low) & (local.gradient > 0)) | ((position >= high) & (local.gradient < 0))
        guide = local.hessian if local.squares is None else local.squares
        size = np.fmax(size, np.sqrt(abs(diagonal(guide))))
        axes, curvature, pull = _principal(guide, local.gradient, size, held)
        decrement = (pull * pull / curvature).sum(-1)
        close = decrement < 0.02 * local.value
        if local.squares is not None and close.any():
            # Gauss-Newton is safer from afar, but only the Hessian converges quadratically.
            guide = np.where(close[:, None, None], local.hessian, guide)
            axes, curvature, pull = _principal(guide, local.gradient, size, held)
        move, damping = _within(radius, axes, curvature, pull, damping)
        trial = np.clip(position - move, low, high)
        precise = decrement <= tolerance
        if needed is not None:
            left = np.square(matvec(axes, pull / curvature)) / matvec(axes * axes, 1 / curvature)
            precise |= (left[:, needed].max(-1) <= tolerance) & (decrement < unit) & (scaled_eigh(guide)[0][:, 0] > 0)
        precise &= local.finite
        finished = precise | stalled | (radius < 1e-15) | (iteration == iterations)
        if finished.any():
            converged = precise | (local.finite & (decrement < (1e-2 if iteration < iterations else 1e-6) * unit))
            step = np.where(precise[:, None], trial - position, 0.0)
            ended = np.flatnonzero(finished)
            own = Optimum(position, local, step, converged, held)
            result = put(result, members[ended], own if finished.all() else take(own, ended), count)
            if finished.all():
                break
            going = np.flatnonzero(~finished)
            members, position, trial, local, low, high = take((members, position, trial, local, low, high), going)
            state = damping, radius, size, decrement, unit, axes, curvature
            damping, radius, size, decrement, unit, axes, curvature = take(state, going)
        there = evaluate(trial, members)
        # Near the end, values differ by less than their rounding; the gradient still tells.
        flatter = (np.square(matvec(axes.mT, there.gradient)) / curvature).sum(-1) < 0.5 * decrement
        better = there.finite & ((there.value < local.value) | (flatter & (decrement < 0.1 * unit)))
        length = abs(trial - position).max(-1)
        radius = np.where(better, np.maximum(radius, 2 * length), length / 2)
        if better.all():
            position, local = trial, there
        else:
            moved = np.flatnonzero(better)
            position, local = put((position.copy(), local), moved, _pick((trial, there), moved), len(members))
        stalled = ~better & (decrement < 1e-4 * unit)
        damping = np.where(better, damping / 5 * (damping > 1e-13), damping)
    return result


def _within(radius: Array, axes: Array, curvature: Array, pull: Array, damping: Array) -> tuple[Array, Array]:
    """The Newton step, damped until no coordinate moves further than `radius`."""
    while True:
        move = matvec(axes, pull / (curvature + damping[:, None]))
        too_long = (abs(move).max(-1) > radius) & (damping < 1e30)
        if not too_long.any():
            return move, damping
        damping = np.where(too_long, np.maximum(2 * damping, curvature.min(-1) / 4), damping)


def _pick(pair: tuple[Array, Local], members: Array) -> tuple[Array, Local]:
    return pair[0][members], Local(*(None if leaf is None else leaf[members] for leaf in pair[1]))


def _principal(matrix: Array, gradient: Array, size: Array, held: Array) -> tuple[Array, Array, Array]:
    """Axes of the free coordinates, with the size of the curvature and of the gradient along each."""
    inverse = np.where(held | (size == 0), 0.0, 1 / size)
    scaled = matrix * outer(inverse, inverse)
    curvature, axes = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0.0))
    axes *= inverse[..., None]
    curvature = abs(curvature)
    # Directions with no curvature are not identified, and are left alone.
    curvature[curvature <= 1e-17 * curvature.max(-1, keepdims=True)] = np.inf
    return axes, curvature, matvec(axes.mT, gradient)
