"""Bayes' rule over a finite set of values: prior times likelihood, over their sum."""

import math

import jax
import numpy as np
import scipy.special

from jaxortho._arrays import Array, next_power_of_two
from jaxortho._errors import flag, require
from jaxortho._form import Constants, Density
from jaxortho._parameters import Choices, element_names
from jaxortho._problem import Outcome, Problem, Request
from jaxortho._progress import stage
from jaxortho._rows import Rows
from jaxortho._rules import Grid
from jaxortho._target import Target, resample, values_at

DRAWS = 4000
_MISSED = (
    "The grid does not hold the posterior of {!r}, which piles up at its edge or on one value. Widen or refine it."
)


def _evaluate(density: Density, points: Array, constants: Constants, rows: Rows) -> tuple[Array, None]:
    together = min(max(2**14 // (rows.size * density.form.width), 1), len(points))
    together = 1 << (together.bit_length() - 1)
    return jax.lax.map(lambda point: density.log_density(point, constants, rows), points, batch_size=together), None


def _axes(request: Request, problem: Problem) -> list[int]:
    """For each entry of the position, which of the grid's axes gives its values."""
    assert isinstance(request.rule, Grid)
    choices, given = (Choices(None, request.data.layout.names[: request.data.layout.p]), list(request.rule.values))

    def spellings(slot: Array, index: int) -> str:
        own = [key for key, place in choices.keys(slot.name, slot.shape).items() if place == index and key in given]
        whole = [slot.name] if slot.size == 1 else []
        return (*own, *whole, element_names(slot.name, slot.shape)[index])[0]

    names = problem.density.space.per_position(spellings).tolist()
    lacking, unknown = ([name for name in names if name not in given], [name for name in given if name not in names])
    require(not lacking, f"Grid needs values for every free parameter. Give values for {lacking}, or fix them.")
    require(not unknown, f"Grid has values for {unknown}, which are not among the free parameters, {names}.")
    return [given.index(name) for name in names]


def _misses(values: Array, margin: Array, low: Array, high: Array) -> Array:
    """A handful of values are hypotheses, of which any may win. More are meant to span the posterior."""
    best, step = values[margin.argmax(1)], np.ptp(values) / len(values) * 2
    at_edge = ((best == values.min()) & (best - step > low)) | ((best == values.max()) & (best + step < high))
    return (at_edge | (margin.max(1) > 0.9)) & (len(values) > 5)


def solve(request: Request, problem: Problem, seed: int) -> Outcome:
    assert isinstance(request.rule, Grid)
    density, constants, grid = problem.density, problem.constants, list(request.rule.values.values())
    order, shape = _axes(request, problem), tuple(map(len, grid))
    size, (low, high) = math.prod(shape), density.space.box(constants.table)

    def points(index: Array) -> Array:
        along = np.unravel_index(index, shape)
        return np.stack([grid[axis][along[axis]] for axis in order], -1)

    step = min(2**14 if problem.sample.size <= 1024 else 2**8, next_power_of_two(size))
    log_density = np.empty((problem.members, size))
    for start in range(0, size, step):
        stage("grid", start / size)
        own = points(np.minimum(np.arange(start, start + step), size - 1))[None]
        found = problem.table.total(_evaluate, density, own, constants, width=density.form.width)
        allowed = ((own >= low[:, None]) & (own <= high[:, None])).all(-1) & ~np.isnan(found)
        log_density[:, start : start + step] = np.where(allowed, found, -np.inf)[:, : size - start]
    probability, trouble = scipy.special.softmax(log_density, 1), problem.trouble.copy()
    flag(trouble, np.isnan(probability[:, 0]), "The posterior is 0 at every point of the grid. Choose other values.")
    for entry, axis in enumerate(order):
        margin = probability.reshape(-1, *shape).sum(tuple({*range(1, len(shape) + 1)} - {axis + 1}))
        name = list(request.rule.values)[axis]
        flag(trouble, _misses(grid[axis], margin, low[:, entry], high[:, entry]), _MISSED.format(name))
    z = points(resample(probability, DRAWS, np.random.default_rng(seed)))[:, None]
    identity = Target(constants, problem.sample, np.zeros((1, len(order))), np.eye(len(order))[None], None)
    values = values_at(problem.table.engine, density, identity, z)
    return Outcome(values, trouble, {"probability": probability.reshape(-1, *shape)})
