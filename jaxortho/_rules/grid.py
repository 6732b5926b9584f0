"""Bayes' rule over a finite set of values: prior times likelihood, over their sum."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import scipy.special

from jaxortho._data.columns import numbers
from jaxortho._data.rows import Rows
from jaxortho._inference.outcome import Outcome
from jaxortho._inference.problem import Problem
from jaxortho._inference.target import Target, resample_shuffled, values_at
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._parameters.choices import spellings_of
from jaxortho._parameters.needs import Needs
from jaxortho._rules.rule import Rule, Run
from jaxortho._runtime.array_types import UNUSED, Array, Floats, Mask
from jaxortho._runtime.arrays import next_power_of_two
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Code
from jaxortho._thresholds import GRID_DRAWS, GRID_HYPOTHESES, GRID_PILE, MAX_GRID_POINTS

_MISSED = (
    "The grid does not hold the posterior of {!r}, which piles up at its edge or on one value. Widen or refine it."
)


@dataclass(frozen=True, eq=False)
class Grid(Rule):
    """Bayes' rule over every combination of `values`, such as `{"beta": [...], "intercept": [...]}`."""

    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        require(isinstance(self.values, Mapping) and self.values, "Grid takes a dict of values by name.")
        axes = {name: np.array(numbers(axis, f"Grid {name!r}"), float, ndmin=1) for name, axis in self.values.items()}
        for name, axis in axes.items():
            valid = axis.ndim == 1 and axis.size and np.isfinite(axis).all()
            require(valid, f"Grid: {name!r} needs a flat list of finite values. Name elements as 'beta[0]'.")
        size = math.prod(map(len, axes.values()))
        require(size <= MAX_GRID_POINTS, f"The grid has {size:,} points; the limit is {MAX_GRID_POINTS:,}.")
        object.__setattr__(self, "values", axes)

    @property
    def needs(self) -> Needs:
        return Needs(self.name, priors=True, own_values=True)

    @property
    def draw_shape(self) -> tuple[int, ...]:
        return 1, GRID_DRAWS

    @property
    def diagnostic_size(self) -> int:
        return math.prod(map(len, self.values.values()))

    def describe(self) -> str:
        return "Bayes' rule over a finite set of values."

    def details(self) -> list[str]:
        axes = [f"{name} ({len(axis)} from {axis.min():g} to {axis.max():g})" for name, axis in self.values.items()]
        return [f"The product is divided by its sum over every combination of the values of {', '.join(axes)}."]

    def solve(self, problem: Problem, run: Run) -> Outcome:
        return _over_the_grid(self, problem, run)


def _evaluate(posterior: Posterior, points: Floats, constants: Constants, rows: Rows) -> tuple[Floats, None]:
    together = min(max(2**14 // (rows.size * posterior.likelihood.width), 1), len(points))
    together = 1 << (together.bit_length() - 1)
    return jax.lax.map(lambda point: posterior.log_density(point, constants, rows), points, batch_size=together), None


def _axes(given: list[str], spellings: list[list[str]]) -> list[int]:
    """For each entry of the position, which of the grid's axes gives its values."""
    names = [next((name for name in own if name in given), own[-1]) for own in spellings]
    lacking, unknown = [name for name in names if name not in given], [name for name in given if name not in names]
    require(not lacking, f"Grid needs values for every free parameter. Give values for {lacking}, or fix them.")
    require(not unknown, f"Grid has values for {unknown}, which are not among the free parameters, {names}.")
    return [given.index(name) for name in names]


def _misses(values: Floats, margin: Floats, low: Floats, high: Floats) -> Mask:
    """A handful of values are hypotheses, of which any may win. More are meant to span the posterior."""
    best, step = values[margin.argmax(1)], np.ptp(values) / len(values) * 2
    at_edge = ((best == values.min()) & (best - step > low)) | ((best == values.max()) & (best + step < high))
    return (at_edge | (margin.max(1) > GRID_PILE)) & (len(values) > GRID_HYPOTHESES)


def _over_the_grid(rule: Grid, problem: Problem, run: Run) -> Outcome:
    posterior, constants, grid = problem.posterior, problem.constants, list(rule.values.values())
    order, shape = (
        _axes(list(rule.values), spellings_of(posterior.parameter_map, run.predictors)),
        tuple(map(len, grid)),
    )
    size, (low, high) = math.prod(shape), posterior.parameter_map.box(constants.parameter_table)

    def points(index: Array) -> Floats:
        along = np.unravel_index(index, shape)
        return np.stack([grid[axis][along[axis]] for axis in order], -1)

    step = min(2**14 if problem.sample.size <= 1024 else 2**8, next_power_of_two(size))
    log_density = np.empty((problem.member_count, size))
    for start in range(0, size, step):
        stage("grid", start / size)
        own = points(np.minimum(np.arange(start, start + step), size - 1))[None]
        found = problem.source.total(_evaluate, posterior, own, constants, width=posterior.likelihood.width)
        allowed = ((own >= low[:, None]) & (own <= high[:, None])).all(-1) & ~np.isnan(found)
        log_density[:, start : start + step] = np.where(allowed, found, -np.inf)[:, : size - start]
    probability, status = scipy.special.softmax(log_density, 1), problem.status.copy()
    status.flag(
        Code.GRID_MISSED,
        np.isnan(probability[:, 0]),
        "The posterior is 0 at every point of the grid. Choose other values.",
    )
    for entry, axis in enumerate(order):
        margin = probability.reshape(-1, *shape).sum(tuple({*range(1, len(shape) + 1)} - {axis + 1}))
        name = list(rule.values)[axis]
        status.flag(Code.GRID_MISSED, _misses(grid[axis], margin, low[:, entry], high[:, entry]), _MISSED.format(name))
    z = points(resample_shuffled(probability, GRID_DRAWS, np.random.default_rng(run.seed)))[:, None]
    identity = Target(constants, problem.sample, np.zeros((1, len(order))), np.eye(len(order))[None], UNUSED)
    values = values_at(problem.source.engine, posterior, identity, z)
    return Outcome(values, status, {"probability": probability.reshape(-1, *shape)})
