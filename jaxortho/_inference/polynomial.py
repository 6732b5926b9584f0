"""Polynomials that make a subsample's log density, or the prior alone, stand in for that of all rows.

    stand-in(position) = log density of the subsample + polynomial(axes @ bent(position - centre))

`bent` turns sigma's entry into sigma**2, in which the likelihood is nearly a polynomial, whichever transform of sigma
is sampled. The coefficients, (data sets, variables + 1, ...), come from least squares through values on all rows, or
match two derivatives at the mode (a control variate: Bardenet, Doucet and Holmes 2017).

Where sigma is near 0, the bend saves a line two thirds of its time, and the curl a mixture nine tenths. See
benchmarks/ablations.py.
"""

import math
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from jaxortho._inference.newton import Local
from jaxortho._model.posterior import Posterior
from jaxortho._parameters.parameter_map import LOC, SCALE, Role
from jaxortho._runtime.array_types import Array, Floats, ParameterTable, SetMatrices, SetPositions, SetVectors
from jaxortho._runtime.arrays import namespace, upper_factor

# Beyond so many standard deviations a polynomial grows only as a quadratic, which keeps chains from escaping.
_REACH = 5.0


class Polynomial(NamedTuple):
    bend: Floats  # the curvature of sigma**2 in the position
    axes: Floats  # from the bent position to the polynomial's variables
    coefficients: Floats  # an axis for each degree, over those variables and then the constant 1


def _scatter_entries(posterior: Posterior, kind: str) -> np.ndarray:
    return posterior.parameter_map.entries_of(Role.SCATTER) & (posterior.parameter_map.kinds == kind)


def bend_at(posterior: Posterior, parameter_table: ParameterTable, centre: SetPositions) -> SetVectors:
    loc, scale = (parameter_table[:, row, posterior.parameter_map.free] for row in (LOC, SCALE))
    logarithmic = np.where(_scatter_entries(posterior, "above"), 2 * scale, 0.0)
    return np.where(_scatter_entries(posterior, "folded"), scale / (loc + scale * centre), logarithmic)


def curl_of(posterior: Posterior, root: SetMatrices, bend: SetVectors) -> Floats | None:
    """How the parameters that follow the others turn, so as to follow a folded sigma's square and not its sign."""
    sampled, folded = posterior.parameter_map.sampled_entries, _scatter_entries(posterior, "folded")
    if sampled.all() or not folded.any():
        return None
    slopes = root @ np.linalg.pinv(root * sampled[:, None])
    return 0.5 * slopes * ~sampled[:, None] * (bend * folded)[:, None]


def _bent(posterior: Posterior, away: Floats, bend: Floats) -> Floats:
    xp, logarithmic = namespace(away), _scatter_entries(posterior, "above")
    folded = away + 0.5 * bend * away * away
    if not logarithmic.any():
        return folded
    safe = xp.where(logarithmic, bend, 1.0)
    return xp.where(logarithmic, xp.expm1(safe * xp.where(logarithmic, away, 0.0)) / safe, folded)


def polynomial_value(posterior: Posterior, polynomial: Polynomial, away: Floats) -> Floats:
    """For one data set, at the position `away` from the centre."""
    variables, matrix = (
        jnp.append(polynomial.axes @ _bent(posterior, away, polynomial.bend), 1.0),
        polynomial.coefficients,
    )
    limited = jnp.clip(variables, -_REACH, _REACH)
    while matrix.ndim > 2:
        matrix = (limited @ matrix.reshape(len(variables), -1)).reshape(matrix.shape[1:])
    return variables @ (matrix @ variables)


def matching_quadratic(bend: Array, part: Local, whole: Local) -> Polynomial:
    """Gives the subsample the value and two derivatives of all rows at the centre."""
    value, gradient, hessian = (own - other for own, other in zip(part[:3], whole[:3]))
    identity = np.eye(bend.shape[1])
    matrix = np.pad(0.5 * (hessian - (gradient * bend)[..., None] * identity), ((0, 0), (0, 1), (0, 1)))
    matrix[:, :-1, -1], matrix[:, -1, -1] = gradient, value
    return Polynomial(bend, identity[None], matrix)


def term_count(variables: int, degree: int) -> int:
    return math.comb(variables + degree, degree)


@cache
def _monomials(variables: int, degree: int) -> np.ndarray:
    """The rising indices of each one's factors, (degree, monomials)."""
    return np.array(list(combinations_with_replacement(range(variables), degree))).T


def fitted_polynomial(
    posterior: Posterior, degree: int, bend: Floats, away: Floats, gaps: Floats
) -> tuple[Polynomial, Floats]:
    """Least squares through `gaps` at the points `away`, and the error to expect at other points."""
    bent, size = _bent(posterior, away, bend[:, None]), posterior.parameter_map.sampled_entries.sum()
    _, spread, axes = np.linalg.svd(upper_factor(np.nan_to_num(bent)) / away.shape[1] ** 0.5)
    axes = axes[:, :size] / spread[:, :size, None]
    variables = np.pad(axes @ bent.mT, ((0, 0), (0, 1), (0, 0)), constant_values=1.0)
    factors = _monomials(size + 1, degree)[::-1]
    coefficients, errors = np.zeros((len(gaps), *[size + 1] * degree)), np.full(len(gaps), np.inf)
    for member in np.flatnonzero(np.isfinite(gaps.sum(1) + variables.sum((1, 2)))):
        own = variables[member]
        terms = np.clip(own, -_REACH, _REACH)[factors[:-2]].prod(0) * own[factors[-2]] * own[factors[-1]]
        normal = scipy.linalg.cho_factor(terms @ terms.T + 1e-6 * np.eye(len(terms)), check_finite=False)
        coefficients[member, *factors] = solution = scipy.linalg.cho_solve(normal, terms @ gaps[member])
        errors[member] = np.std(gaps[member] - solution @ terms) / (1 - len(terms) / terms.shape[1]) ** 2
    return Polynomial(bend, axes, coefficients), errors
