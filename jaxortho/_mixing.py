"""Parameters that rounding cannot tell apart, such as the intercept and slope of a line in Unix time.

Their Gauss-Newton matrix J'J has half of J's digits. But derivatives along mixtures of the parameters, J M, are found
directly, and M can be chosen to make those orthogonal. The space then takes M @ position for the position.
"""

from dataclasses import replace

import numpy as np

from jaxortho._arrays import Array, diagonal, matvec, scaled_eigh
from jaxortho._problem import Problem
from jaxortho._space import LOC, SCALE
from jaxortho._squares import expand_squares, levenberg_marquardt

# Eigenvalues of J'J at unit diagonal. Below the first, errors lose digits. Below the second, J itself is rounding.
_ENTANGLED, _NOT_IDENTIFIED = 1e-10, 1e-25
_ROUNDING = 1e-14


def is_flat(squares: Array) -> Array:
    return scaled_eigh(squares)[0][:, 0] < _ENTANGLED


def with_mixing(problem: Problem, mixing: Array) -> Problem:
    """`mixing` (data sets, k, k) is for the first k entries of the position."""
    space, size = problem.density.space, mixing.shape[-1]
    whole = np.tile(np.eye(space.size), (problem.members, 1, 1))
    whole[:, :size, :size] = mixing
    density = replace(problem.density, space=replace(space, mixed=True))
    constants = problem.constants._replace(table=space.table_with(problem.constants.table, whole))
    return replace(problem, density=density, constants=constants)


def is_mixed(problem: Problem) -> Array:
    """Which data sets have a mixing other than the identity."""
    space = problem.density.space
    if not space.mixed:
        return np.zeros(problem.members, bool)
    return (space.mixing(problem.constants.table) != np.eye(space.size)).any((1, 2))


def disentangled(problem: Problem, tolerance: Array) -> Problem:
    """The problem as it is, or mixed about its optimum and searched again. Bounds rule that out."""
    mixed = _mixed_about_optimum(problem, tolerance)
    if mixed is problem:
        return problem
    # That search may have gone on to where other mixtures are needed, or none.
    assert problem.optimum and mixed.optimum
    moved = matvec(mixed.density.space.mixing(mixed.constants.table), mixed.optimum.position)
    optimum = levenberg_marquardt(problem, tolerance, problem.optimum.position + moved)
    return _mixed_about_optimum(replace(problem, optimum=optimum), tolerance)


def _mixed_about_optimum(problem: Problem, tolerance: Array) -> Problem:
    optimum, space = problem.optimum, problem.density.space
    assert optimum is not None
    lengths = np.sqrt(diagonal(optimum.local.squares))
    chosen = is_flat(optimum.local.squares) & optimum.local.finite & (lengths > 0).all(1)
    if not chosen.any() or np.isfinite(space.box(problem.constants.table)).any():
        return problem
    table, origin, identity = problem.constants.table.copy(), 0 * optimum.position, np.eye(space.size)
    table[:, LOC, space.free] += table[:, SCALE, space.free] * optimum.position
    centred = replace(problem, constants=problem.constants._replace(table=table))
    mixing, squares = identity, optimum.local.squares
    for _ in range(2):  # each round recovers seven digits
        sizes, axes = scaled_eigh(squares)
        whitening = axes / np.sqrt(np.maximum(sizes, _ROUNDING))[:, None]
        mixing = np.where(chosen[:, None, None], mixing @ whitening, identity)
        mixed = with_mixing(centred, mixing)
        squares = expand_squares(mixed.density, origin, mixed.constants, mixed.table).squares
    # The least that a unit vector along J's normalised columns changes the residuals.
    least = (diagonal(squares) / np.square(lengths[..., None] * mixing).sum(1)).min(1)
    chosen &= (least > _NOT_IDENTIFIED) & ~is_flat(squares)
    if not chosen.any():
        return problem
    one_row = mixing * np.sqrt(problem.constants.count)[:, None, None]
    mixed = with_mixing(centred, np.where(chosen[:, None, None], one_row, identity))
    return replace(mixed, optimum=levenberg_marquardt(mixed, tolerance, origin))
