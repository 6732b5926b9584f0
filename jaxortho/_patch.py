"""Polynomials that make a subsample's log density, or the prior alone, stand in for that of all rows.

They are polynomials in sigma**2, as the likelihood nearly is, whichever transform of sigma is sampled.
"""

import math
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from jaxortho._arrays import Array, namespace, upper_factor
from jaxortho._form import Density
from jaxortho._newton import Local
from jaxortho._space import LOC, SCALE

# Beyond so many standard deviations a polynomial grows only as a quadratic, which keeps chains from escaping.
_REACH = 5.0


class Patch(NamedTuple):
    bend: Array  # the curvature of sigma**2 in the position
    axes: Array  # from the bent position to the polynomial's variables
    coefficients: Array  # an axis for each degree, over those variables and then the constant 1


def _scatter_entries(density: Density, kind: str) -> np.ndarray:
    return density.space.per_position(lambda slot, _: slot.name == "sigma") & (density.space.kinds == kind)


def bend_at(density: Density, table: Array, centre: Array) -> Array:
    loc, scale = (table[:, row, density.space.free] for row in (LOC, SCALE))
    logarithmic = np.where(_scatter_entries(density, "above"), 2 * scale, 0.0)
    return np.where(_scatter_entries(density, "folded"), scale / (loc + scale * centre), logarithmic)


def curl_of(density: Density, root: Array, bend: Array) -> Array:
    """How the parameters that follow the others turn, so as to follow a folded sigma's square and not its sign."""
    sampled, folded = density.space.sampled_entries, _scatter_entries(density, "folded")
    if sampled.all() or not folded.any():
        return None
    slopes = root @ np.linalg.pinv(root * sampled[:, None])
    return 0.5 * slopes * ~sampled[:, None] * (bend * folded)[:, None]


def _bent(density: Density, away: Array, bend: Array) -> Array:
    xp, logarithmic = namespace(away), _scatter_entries(density, "above")
    folded = away + 0.5 * bend * away * away
    if not logarithmic.any():
        return folded
    safe = xp.where(logarithmic, bend, 1.0)
    return xp.where(logarithmic, xp.expm1(safe * xp.where(logarithmic, away, 0.0)) / safe, folded)


def patch_value(density: Density, patch: Patch, away: Array) -> Array:
    """For one data set, at the position `away` from the centre."""
    variables, matrix = jnp.append(patch.axes @ _bent(density, away, patch.bend), 1.0), patch.coefficients
    limited = jnp.clip(variables, -_REACH, _REACH)
    while matrix.ndim > 2:
        matrix = (limited @ matrix.reshape(len(variables), -1)).reshape(matrix.shape[1:])
    return variables @ (matrix @ variables)


def matching_quadratic(bend: Array, part: Local, whole: Local) -> Patch:
    """Gives the subsample the value and two derivatives of all rows at the centre."""
    value, gradient, hessian = (own - other for own, other in zip(part[:3], whole[:3]))
    identity = np.eye(bend.shape[1])
    matrix = np.pad(0.5 * (hessian - (gradient * bend)[..., None] * identity), ((0, 0), (0, 1), (0, 1)))
    matrix[:, :-1, -1], matrix[:, -1, -1] = gradient, value
    return Patch(bend, identity[None], matrix)


def term_count(variables: int, degree: int) -> int:
    return math.comb(variables + degree, degree)


@cache
def _monomials(variables: int, degree: int) -> np.ndarray:
    """The rising indices of each one's factors, (degree, monomials)."""
    return np.array(list(combinations_with_replacement(range(variables), degree))).T


def fitted_polynomial(density: Density, degree: int, bend: Array, away: Array, gaps: Array) -> tuple[Patch, Array]:
    """Least squares through `gaps` at the points `away`, and the error to expect at other points."""
    bent, size = _bent(density, away, bend[:, None]), density.space.sampled_entries.sum()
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
    return Patch(bend, axes, coefficients), errors
