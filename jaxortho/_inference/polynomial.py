"""Polynomials that make a subsample's log density, or the prior alone, stand in for that of all rows.

    stand-in(position) = log density of the subsample + polynomial(axes @ bent(position - centre))

`bent` turns sigma's entry into the logarithm of a row's whole variance, in which the likelihood is nearly a polynomial,
whichever transform of sigma is sampled. The coefficients come from least squares through values on all rows, or match
two derivatives at the mode (a control variate: Bardenet, Doucet and Holmes 2017).

Where sigma is near 0, the bend saves a line two thirds of its time, and the curl a mixture nine tenths. See
benchmarks/ablations.py.
"""

import math
from enum import Enum
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxortho._inference.newton import Local
from jaxortho._model.constants import Constants
from jaxortho._model.posterior import Posterior
from jaxortho._parameters.parameter_map import LOC, SCALE, Role
from jaxortho._runtime.array_types import Array, Floats, ParameterTable, SetMatrices, SetPositions, SetVectors
from jaxortho._runtime.arrays import namespace, upper_factor
from jaxortho._runtime.blas import one_blas_thread

# Terms above the second degree stop growing beyond the points that they were fitted to, or chains would escape. That is
# at so many standard deviations along an axis, and so many beyond the typical distance from the centre.
_ALONG_AN_AXIS, _BEYOND_THE_SHELL = 3.5, 2.0


class Form(Enum):
    """Which terms a fitted polynomial has."""

    QUADRATIC = 2
    # A cubic in one variable only. With many parameters, most of the rest is that their spread follows the noise's.
    FUNNEL = 2.5
    CUBIC = 3
    QUARTIC = 4


class Polynomial(NamedTuple):
    """Its variables are followed by the constant 1."""

    bend: Floats  # the curvature of sigma**2 in the position
    ease: Floats  # that of the logarithm which is then taken
    axes: Floats  # from the bent position to the polynomial's variables
    quadratic: Floats
    higher: Floats | None = None  # an axis for each degree. The first may cover only the last few variables


def _scatter_entries(posterior: Posterior, kind: str) -> np.ndarray:
    """The spreads between groups are folded too."""
    parameter_map = posterior.parameter_map
    return (parameter_map.entries_of(Role.SCATTER) | (kind == "folded")) & (parameter_map.kinds == kind)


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


def _eased(bent: Floats, ease: Floats) -> Floats:
    xp = namespace(bent)
    return xp.where(ease > 0, xp.log1p(ease * bent) / xp.where(ease > 0, ease, 1.0), bent)


def _limited(variables: Floats) -> Floats:
    xp, reach = namespace(variables), len(variables) ** 0.5 + _BEYOND_THE_SHELL
    shrunk = variables * reach / xp.sqrt(xp.maximum((variables * variables).sum(0), reach**2))
    return xp.clip(shrunk, -_ALONG_AN_AXIS, _ALONG_AN_AXIS)


def polynomial_value(posterior: Posterior, polynomial: Polynomial, away: Floats) -> Floats:
    """For one data set, at the position `away` from the centre."""
    variables = polynomial.axes @ _eased(_bent(posterior, away, polynomial.bend), polynomial.ease)
    inputs, higher = jnp.append(variables, 1.0), polynomial.higher
    total = inputs @ (polynomial.quadratic @ inputs)
    if higher is None:
        return total
    limited = jnp.append(_limited(variables), 1.0)
    pairs = jnp.outer(limited, limited).ravel()
    first = pairs if higher.ndim == 4 else limited[-len(higher) :]
    return total + first @ (higher.reshape(len(first), -1) @ pairs)


def matching_quadratic(bend: Array, part: Local, whole: Local) -> Polynomial:
    """Gives the subsample the value and two derivatives of all rows at the centre."""
    value, gradient, hessian = (own - other for own, other in zip(part[:3], whole[:3]))
    identity = np.eye(bend.shape[1])
    matrix = np.pad(0.5 * (hessian - (gradient * bend)[..., None] * identity), ((0, 0), (0, 1), (0, 1)))
    matrix[:, :-1, -1], matrix[:, -1, -1] = gradient, value
    return Polynomial(bend, 0 * bend, identity[None], matrix)


def term_count(variables: int, form: Form) -> int:
    if form is Form.FUNNEL:
        return term_count(variables, Form.QUADRATIC) + math.comb(variables + 1, 2)
    return math.comb(variables + int(form.value), variables)


@cache
def _monomials(variables: int, form: Form) -> tuple[np.ndarray, np.ndarray]:
    """The falling indices of each one's factors, (degree, monomials), and which are above the second degree."""
    factors = np.array(list(combinations_with_replacement(range(variables + 1), math.ceil(form.value)))).T[::-1]
    factors = factors[:, factors[0] >= variables - 1] if form is Form.FUNNEL else factors
    return factors, (factors < variables).sum(0) > 2


def _least_squares(form: Form, variables: Floats, gaps: Floats) -> tuple[Floats, Floats]:
    """One data set's coefficient of each monomial, and the residuals, for `variables` of shape (variables, points)."""
    (factors, is_higher), one = _monomials(len(variables), form), np.ones(len(gaps))
    inputs, (first, *others) = (
        np.vstack([variables, one, _limited(variables), one]),
        factors + is_higher * (len(variables) + 1),
    )
    terms = inputs[first]
    for index in others:
        terms *= inputs[index]
    solution = np.linalg.solve(terms @ terms.T + 1e-6 * np.eye(len(terms)), terms @ gaps)
    return solution, gaps - solution @ terms


def _turned_to_the_funnel(variables: Floats, gaps: Floats) -> Floats:
    """A rotation whose last row is the direction along which the spread of all variables changes most."""
    left = _least_squares(Form.QUADRATIC, variables, gaps)[1]
    direction = variables @ (left * (np.square(variables).sum(0) - len(variables)))
    return np.linalg.svd(direction[None])[2][::-1]


@one_blas_thread()
def fitted_polynomial(
    posterior: Posterior, form: Form, bend: Floats, constants: Constants, away: Floats, gaps: Floats
) -> tuple[Polynomial, Floats]:
    """Least squares through `gaps` at the points `away`, and the error to expect at other points."""
    bent, size = _bent(posterior, away, bend[:, None]), posterior.parameter_map.sampled_entries.sum()
    # A row's whole variance is known to a share sqrt(2 / count). Its logarithm must exist down to a sigma of 0.
    at_zero = abs(bend) * (1 + _scatter_entries(posterior, "folded"))
    count = constants.count[:, None]
    if constants.groups is not None:
        count = np.where(posterior.parameter_map.entries_of(Role.SCATTER), count, constants.groups[:, None])
    ease = np.fmin(np.sqrt(2 / count) / bent.std(1), 0.9 * at_zero)
    bent = _eased(bent, ease[:, None])
    _, spread, axes = np.linalg.svd(upper_factor(np.nan_to_num(bent)) / away.shape[1] ** 0.5)
    axes = axes[:, :size] / spread[:, :size, None]
    shape = (2, size + 1, size + 1) if form is Form.FUNNEL else [size + 1] * int(form.value)
    quadratic, higher = np.zeros((len(gaps), size + 1, size + 1)), np.zeros((len(gaps), *shape))
    errors, (factors, is_higher) = np.full(len(gaps), np.inf), _monomials(size, form)
    for member in np.flatnonzero(np.isfinite(gaps.sum(1) + axes.sum((1, 2)) + bent.sum((1, 2)))):
        if form is Form.FUNNEL:
            axes[member] = _turned_to_the_funnel(axes[member] @ bent[member].T, gaps[member]) @ axes[member]
        found, left = _least_squares(form, axes[member] @ bent[member].T, gaps[member])
        quadratic[member, *factors[-2:, ~is_higher]] = found[~is_higher]
        higher[member, *(factors[:, is_higher] - (size + 1))] = found[is_higher]
        errors[member] = np.std(left) / (1 - term_count(size, form) / len(left)) ** 2
    return Polynomial(bend, ease, axes, quadratic, higher), errors
