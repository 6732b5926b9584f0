"""Parameters that rounding cannot tell apart, such as the intercept and slope of a line in Unix time.

Their Gauss-Newton matrix J'J has half of J's digits. But derivatives along mixtures of the parameters, J M, are found
directly, and M can be chosen to make those orthogonal. The parameter map then takes M @ position for the position.
"""

from dataclasses import replace

import numpy as np

from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import expand_squares, levenberg_marquardt
from jaxortho._parameters.parameter_map import LOC, SCALE
from jaxortho._runtime.array_types import PerSet, SetMask, SetMatrices
from jaxortho._runtime.arrays import diagonal, matvec, scaled_eigh
from jaxortho._thresholds import ENTANGLED, ONLY_ROUNDING

_ROUNDING = 1e-14


def is_flat(squares: SetMatrices) -> SetMask:
    return scaled_eigh(squares)[0][:, 0] < ENTANGLED


def with_mixing(problem: Problem, mixing: SetMatrices) -> Problem:
    """`mixing` (data sets, k, k) is for the first k entries of the position."""
    parameter_map, size = problem.posterior.parameter_map, mixing.shape[-1]
    whole = np.tile(np.eye(parameter_map.size), (problem.member_count, 1, 1))
    whole[:, :size, :size] = mixing
    posterior = replace(problem.posterior, parameter_map=replace(parameter_map, mixed=True))
    constants = problem.constants._replace(
        parameter_table=parameter_map.table_with(problem.constants.parameter_table, whole)
    )
    return replace(problem, posterior=posterior, constants=constants)


def is_mixed(problem: Problem) -> SetMask:
    """Which data sets have a mixing other than the identity."""
    parameter_map = problem.posterior.parameter_map
    if not parameter_map.mixed:
        return np.zeros(problem.member_count, bool)
    return (parameter_map.mixing(problem.constants.parameter_table) != np.eye(parameter_map.size)).any((1, 2))


def disentangled(problem: Problem, tolerance: PerSet) -> Problem:
    """The problem as it is, or mixed about its optimum and searched again. Bounds rule that out."""
    mixed = _mixed_about_optimum(problem, tolerance)
    if mixed is problem:
        return problem
    # That search may have gone on to where other mixtures are needed, or none.
    assert problem.optimum and mixed.optimum
    moved = matvec(mixed.posterior.parameter_map.mixing(mixed.constants.parameter_table), mixed.optimum.position)
    optimum = levenberg_marquardt(problem, tolerance, problem.optimum.position + moved)
    return _mixed_about_optimum(replace(problem, optimum=optimum), tolerance)


def _mixed_about_optimum(problem: Problem, tolerance: PerSet) -> Problem:
    optimum, parameter_map = problem.optimum, problem.posterior.parameter_map
    assert optimum is not None
    lengths = np.sqrt(diagonal(optimum.local.guide))
    chosen = is_flat(optimum.local.guide) & optimum.local.finite & (lengths > 0).all(1)
    if not chosen.any() or np.isfinite(parameter_map.box(problem.constants.parameter_table)).any():
        return problem
    parameter_table, origin, identity = (
        problem.constants.parameter_table.copy(),
        0 * optimum.position,
        np.eye(parameter_map.size),
    )
    parameter_table[:, LOC, parameter_map.free] += parameter_table[:, SCALE, parameter_map.free] * optimum.position
    centred = replace(problem, constants=problem.constants._replace(parameter_table=parameter_table))
    mixing, squares = identity, optimum.local.guide
    for _ in range(2):  # each round recovers seven digits
        sizes, axes = scaled_eigh(squares)
        whitening = axes / np.sqrt(np.maximum(sizes, _ROUNDING))[:, None]
        mixing = np.where(chosen[:, None, None], mixing @ whitening, identity)
        mixed = with_mixing(centred, mixing)
        squares = expand_squares(mixed.posterior, origin, mixed.constants, mixed.source).guide
    # The least that a unit vector along J's normalised columns changes the residuals.
    least = (diagonal(squares) / np.square(lengths[..., None] * mixing).sum(1)).min(1)
    chosen &= (least > ONLY_ROUNDING) & ~is_flat(squares)
    if not chosen.any():
        return problem
    one_row = mixing * np.sqrt(problem.constants.count)[:, None, None]
    mixed = with_mixing(centred, np.where(chosen[:, None, None], one_row, identity))
    return replace(mixed, optimum=levenberg_marquardt(mixed, tolerance, origin))
