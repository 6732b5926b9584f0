"""How many nodes the integrals of rows in groups take: the fewest whose log posterior matches that of more."""

from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from jaxortho._inference.passes import log_densities_on_all_rows
from jaxortho._inference.problem import Problem
from jaxortho._model.curve import CurveSurface
from jaxortho._model.grouped import Grouped
from jaxortho._model.quadrature import Quadrature
from jaxortho._planning.quadrature_plan import ladder_for
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.status import Code
from jaxortho._thresholds import NEARLY_INTEGRATED, QUADRATURE_TOLERANCE

# By the number of effects that take nodes, where 4 stands for any more. Each is checked against the next.
_POINTS = {1: (3, 7, 20, 60), 2: (3, 5, 9, 16), 3: (1, 3, 5, 8), 4: (1, 4, 16, 48)}
_RULES_FOR_X = 5

_OVER_GROUPS = (
    "The integral over the groups' own parameters did not converge. Their rows may say too little of them: "
    "let fewer vary, or give their spreads priors."
)
_OVER_X = "The integral over true x did not converge: the curve bends too sharply within the x errors."


def rules_for_x(surface: CurveSurface) -> list[tuple[Quadrature, Quadrature]]:
    """Those that suit any scatter, since that of the pooled rows says little of the groups' own."""
    return [pair for pair in ladder_for(surface, exact_gradient=True) if not pair[0].still][:_RULES_FOR_X]


def with_enough_nodes(problem: Problem) -> Problem:
    """The problem's start is near its mode, and a step of 1 is what one row could detect."""
    likelihood, parameter_map = cast(Grouped, problem.posterior.likelihood), problem.posterior.parameter_map
    assert problem.constants.groups is not None
    points = np.random.default_rng(0).standard_normal((1, 8, parameter_map.size)) * parameter_map.sampled_entries
    points /= np.sqrt(np.minimum(problem.constants.count, 200 * problem.constants.groups))
    points = np.clip(points, *parameter_map.box(problem.constants.parameter_table))
    errors, status = [], problem.status.copy()

    def using(own: Grouped) -> Problem:
        return replace(problem, posterior=replace(problem.posterior, likelihood=own), status=status)

    @cache
    def log_density(own: Grouped) -> Floats:
        return log_densities_on_all_rows(using(own).on_sample(problem.sample), points)

    def cheapest(pairs: list[tuple[Grouped, Grouped]], failure: str) -> Grouped:
        for candidate, finer in pairs:
            if (error := np.std(log_density(candidate) - log_density(finer))) <= QUADRATURE_TOLERANCE:
                break
        errors.append(error)
        status.flag(Code.INEXACT, np.array([not error <= QUADRATURE_TOLERANCE]), failure)
        return candidate if error < NEARLY_INTEGRATED else pairs[0][0]

    if likelihood.curved and likelihood.noisy:
        rules = rules_for_x(cast(CurveSurface, likelihood.surface))
        likelihood = cheapest([tuple(likelihood.changed(quadrature=own) for own in pair) for pair in rules], _OVER_X)  # type: ignore[misc]
    if likelihood.by_nodes:
        ladder = [replace(likelihood, nodes=own) for own in rules_for_groups(likelihood.by_nodes)]
        likelihood = cheapest(list(zip(ladder, ladder[1:])), _OVER_GROUPS)
    return replace(using(likelihood), quadrature_error=np.array([max(errors)]) if errors else None)


def rules_for_groups(effects: int) -> list[Quadrature]:
    return [Quadrature(1, points) for points in _POINTS[min(effects, 4)]] if effects else [Grouped.nodes]
