"""Choose each data set's quadrature: the cheapest rule whose log posterior matches one with far more nodes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import starmap
from typing import cast

import numpy as np

from jaxortho._inference.passes import log_densities_on_all_rows
from jaxortho._inference.problem import Problem
from jaxortho._model.curve import CurveSurface
from jaxortho._model.quadrature import Quadrature
from jaxortho._model.row_matrices import FEW_VARIABLES
from jaxortho._model.user_function import UserFunction
from jaxortho._runtime.array_types import Array, PerSet, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.status import Code
from jaxortho._thresholds import (
    NEARLY_INTEGRATED,
    NEARLY_INTEGRATED_SECONDS,
    QUADRATURE_FOR_AN_OPTIMUM,
    QUADRATURE_TOLERANCE,
    SAMPLE_ROWS,
    STILL_NODES_ERROR,
)

_still, _straight = partial(Quadrature, 0, still=True), partial(Quadrature, 1, straight=True)

# By the number of noisy predictors, where 4 stands for any more: the rules, then tiers of finer ones to check by.
_RULES = {
    1: [*map(_still, (5, 9, 16, 32)), _straight(5), *starmap(Quadrature, [(1, 9), (0, 64), (2, 16), (0, 256)])],
    2: [_straight(1), _straight(3), *starmap(Quadrature, [(1, 6), (1, 12), (0, 32)])],
    3: [_straight(1), _straight(3), *starmap(Quadrature, [(1, 5), (1, 8)])],
    4: [_straight(1), _straight(4), Quadrature(1, 16)],
}
_CHECKS = {1: [[(0, 96), (2, 48)], [(0, 600)]], 2: [[(1, 20), (0, 48)]], 3: [[(1, 11)]], 4: [[(1, 32)]]}
_GRIDS = {1: [(40, 96), (96, 256), (256, 600)], 2: [(24, 48), (48, 72)]}


def ladder(
    noisy: int, exact_gradient: bool, function: UserFunction, broad: bool = False
) -> list[tuple[Quadrature, Quadrature]]:
    """Pairs of a rule to try and a finer one to check it against, in the order of trying.

    A `broad` integral is over the whole population, as for a limit on x, which only an even grid can follow.
    """
    if broad and noisy in _GRIDS:
        return [(Quadrature(0, points), Quadrature(0, finer)) for points, finer in _GRIDS[noisy]]
    rules = _RULES[min(noisy, 4)] + [*map(_still, (64, 128, 256))] * (noisy == 1 and function.wide)
    # A tangent may lead outside the domain, and its derivative written out for several predictors is slow to compile.
    if function.may_have_edge or (exact_gradient and 1 < noisy <= FEW_VARIABLES):
        # A search takes its place. The gradient then holds the nodes still, which shows where those are few.
        too_few = [own for own in rules if own.straight and noisy <= FEW_VARIABLES and own.size(noisy) < 10]
        rules = [own._replace(straight=False) for own in rules if not (exact_gradient and own in too_few)]
    rules.sort(key=lambda rule: rule.cost(noisy, function))
    return [(rule, Quadrature(*check)) for tier in _CHECKS[min(noisy, 4)] for rule in rules for check in tier]


def ladder_for(surface: CurveSurface, exact_gradient: bool) -> list[tuple[Quadrature, Quadrature]]:
    readings = surface.readings
    steps_in_x = any(own.steps for own in readings.pieces if own.column < surface.p)
    broad = readings.blanks or steps_in_x or any(own.column == surface.p for own in readings.cuts)
    return ladder(len(surface.noisy), exact_gradient, surface.function, broad)


def with_quadrature(
    problem: Problem, trial: Problem, first_root: Array, sharpness: PerSet
) -> Iterator[tuple[Array, Problem]]:
    """Rules are compared around the start of `trial`. `first_root` is that of the first fit's covariance.

    `sharpness` is how much more y tells of a true x than the measured x does, where the scatter is at its least.
    """
    points = _near_start(trial, first_root)

    @cache
    def log_density(rule: Quadrature) -> SetVectors:
        return log_densities_on_all_rows(_using(trial, rule, moving_nodes), points)

    def posed(rule: Quadrature, chosen: Array) -> Iterator[tuple[Array, Problem]]:
        if len(members := np.flatnonzero(chosen)):
            yield members, replace(_using(problem, rule, moving_nodes), quadrature_error=error.copy()).take(members)

    surface = cast(CurveSurface, problem.posterior.likelihood)
    # Draws forget an error in the gradient, but an optimum does not, nor a subsample's correction.
    exact_gradient = bool(problem.constants.count[0] > SAMPLE_ROWS) or not problem.posterior.parameter_map.sampled
    moving_nodes = exact_gradient or len(surface.noisy) == 1
    comparisons = ladder_for(surface, exact_gradient)
    cheapest, finest = comparisons[0][0], comparisons[-1][0]
    pending = ~problem.no_answer & ~problem.perfect_fit
    error = np.where(pending, np.inf, 0.0)
    for candidate, reference in comparisons:
        if (trying := pending & _may_suffice(candidate, sharpness)).any():
            error[trying] = np.std(log_density(candidate) - log_density(reference), axis=1)[trying]
            settled = trying & (error <= _tolerance(candidate, problem))
            pending &= ~settled
            yield from posed(candidate, settled)
    problem.status.flag(Code.INEXACT, pending, lambda member: _failure(log_density(finest)[member]))
    # Such a fit is not ok whatever follows, so the finest rule's time is spent only where it comes near, and is short.
    a_pass = 1e-9 * trial.sample.size * finest.cost(len(surface.noisy), surface.function)
    near = pending & (error < NEARLY_INTEGRATED) & (a_pass < NEARLY_INTEGRATED_SECONDS)
    yield from posed(finest, near)
    yield from posed(cheapest, pending & ~near | problem.no_answer | problem.perfect_fit)


def _tolerance(rule: Quadrature, problem: Problem) -> float:
    """An optimum has no Monte Carlo error to hide in, and in one dimension a searched rule costs it little."""
    cheap = rule.steps <= 1 and not rule.even and len(problem.posterior.likelihood.noisy) == 1
    return QUADRATURE_FOR_AN_OPTIMUM if cheap and not problem.posterior.parameter_map.sampled else QUADRATURE_TOLERANCE


def _may_suffice(rule: Quadrature, sharpness: PerSet) -> SetMask:
    """Still nodes cannot follow an integrand that narrows as the scatter falls. This is about their error on one."""
    of_a_grid = 2 * np.exp(-0.5 * (np.pi * rule.points / rule.reach) ** 2 / (1 + sharpness))
    error = of_a_grid if rule.even else (sharpness / (2 + sharpness)) ** rule.points
    return ~(error > STILL_NODES_ERROR) | (not rule.still)


def _using(problem: Problem, rule: Quadrature, moving_nodes: bool) -> Problem:
    likelihood = problem.posterior.likelihood.changed(quadrature=rule, moving_nodes=moving_nodes)
    return replace(problem, posterior=replace(problem.posterior, likelihood=likelihood))


def _near_start(trial: Problem, first_root: SetMatrices) -> SetMatrices:
    """Steps of about a standard error: along the first fit's covariance, and apart for the other parameters."""
    parameter_map, own = trial.posterior.parameter_map, first_root.shape[1]
    root = np.tile(np.eye(parameter_map.size), (trial.member_count, 1, 1))
    root[:, :own, :own] = np.nan_to_num(first_root / np.linalg.norm(first_root, axis=-1, keepdims=True))
    points = np.random.default_rng(0).standard_normal((8, parameter_map.size)) * parameter_map.sampled_entries @ root.mT
    points /= np.sqrt(trial.constants.count)[:, None, None]
    low, high = parameter_map.box(trial.constants.parameter_table)
    return np.minimum(np.maximum(points, low[:, None]), high[:, None])


def _failure(log_density: Array) -> str:
    if not np.isfinite(log_density).all():
        return "Some rows lie wholly outside the model's domain. Leave them out, or extend the function."
    return "The integral over true x did not converge: the curve bends too sharply within the x errors. Try ODR."
