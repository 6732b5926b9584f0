"""Corrected scores: equations for the surface that need no population, and no model of the scatter.

At a row's true x, weighted least squares has the score  s(x) = w(x) g(x) F(x),  whose mean is 0 whatever the scatter.
The measured x has Gaussian noise of variance v, which blurs any function by the operator exp(v/2 d**2/dx**2). The
inverse of that operator, applied to s at the measured x, therefore has mean 0 too (Stefanski 1989; Nakamura 1990).
A stencil of five nodes along each axis of the noise gives it to order v**2. On a line with fixed weights that is
exact, and is the method of corrected moments. For a limit, F is replaced by its mean beyond the value given.

The equations come in two weightings: by each row's own bars, and by `SmoothBars` at the nodes. The first is the more
precise. The second stays unbiased where the bars are noisy or hold the row's own noise, as the correction is linear in v.

Axes: 2 weightings, e equations (for the surface's k coordinates, then for the noise's free unknowns),
q responses, c columns, M nodes and N rows. Nodes are laid along the rows' axis, which is then M * N long.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, namespace
from jaxortho._calibration.residuals import Point, Structure, censored_moments, covariance_along, inlier_chance
from jaxortho._calibration.sandwich import gram, leverage_of
from jaxortho._calibration.smooth_bars import SmoothBars
from jaxortho._calibration.thresholds import MOST_LEVERAGE
from jaxortho._linalg import Factor, error_matrix
from jaxortho._rows import Rows, full

# In standard deviations. Closer nodes leave less bias, but amplify a kink.
_SPACING = 0.8
_NODES = _SPACING * np.array([1.0, -1.0, 2.0, -2.0])
# Weights that give the nodes a Gaussian's moments, but at variance -1: to fourth order, and to second.
_FOURTH_ORDER = np.repeat(np.linalg.solve(2 * _NODES[None, ::2] ** np.array([[2], [4]]), [-1.0, 3.0]), 2)
_SECOND_ORDER = np.array([-0.5, -0.5, 0.0, 0.0]) / _SPACING**2
_THIRD_DERIVATIVE = np.array([-1.0, 1.0, 0.5, -0.5]) / _SPACING**3
# A variance v that is computed from the reading moves with the noise, which adds this times v dv/dx times the third
# derivative. It is 1/2 for Gaussian noise, 1/3 for counts and 1/4 for lognormal noise.
_FROM_THE_READING = 0.36
_DIFFERENCE = 1e-4  # the step for derivatives in the noise's unknowns


# The noise's unknowns. The bars' variances are taken times FACTOR, and the scatter's is
# unit * SIGMA * exp(TREND * y), at the surface's standardised y.
FACTOR, SIGMA, TREND = range(3)


class Noise(NamedTuple):
    unknowns: Array  # (3,)
    unit: Array
    from_readings: Array  # (c,): how far each column's bars follow its readings, from 0 to 1


class Equations(NamedTuple):
    """Sums over all rows."""

    value: Array  # (2, e)
    derivative: Array  # (2, e, k + 3), and 0 in the noise's unknowns that are not free
    covariance: Array  # (2 e, 2 e)
    last_term: Array  # (2, e): the part of `value` that is beyond the second order


def free_noise(structure: Structure, limits: bool) -> list[int]:
    """What a limit hides depends on the scatter near it, so there its trend is free too."""
    form = structure.form
    sigma = structure.free_sigma and not form.outliers and not dict(structure.shapes)["sigma"]
    factor = not (sigma and form.scatter == "errors")
    return [FACTOR] * factor + [SIGMA] * sigma + [TREND] * (sigma and limits and form.scatter == "vertical")


def _stencils(structure: Structure, noise: Noise, bars: SmoothBars, rows: Rows) -> tuple[Array, Array]:
    """The nodes' weights (M, N), and the part of them that is beyond the second order."""
    xp, noisy = namespace(rows.z), np.array(structure.form.noisy, int)
    sd = xp.sqrt(rows.var * noise.unknowns[FACTOR])
    steepness = xp.log(bars.at(rows.z + sd) / bars.at(rows.z - sd)) / 2  # of log v, for each sd
    third = (_FROM_THE_READING * noise.from_readings[:, None] * steepness)[noisy, None] * _THIRD_DERIVATIVE[:, None]

    def with_middle(around: Array, total: float) -> Array:
        around = around.reshape(4 * len(noisy), rows.size)
        return xp.concatenate([total - around.sum(0, keepdims=True), around])

    beyond = (_FOURTH_ORDER - _SECOND_ORDER)[:, None] + third
    return with_middle(_SECOND_ORDER[:, None] + beyond, 1.0), with_middle(beyond, 0.0)


def _at_nodes(structure: Structure, rows: Rows) -> tuple[Rows, Array]:
    """Each row at each node, and the variance (q, M * N) of y's noise that does not go with x's."""
    form, xp = structure.form, namespace(rows.z)
    movable = [*form.noisy, *range(form.p, form.p + form.q)]
    factor = Factor(error_matrix(rows._replace(var=rows.var + 1e-30), movable))
    zero, left = xp.zeros(rows.size), rows.var[form.p :] if form.q else xp.zeros((1, rows.size))
    nodes = [rows.z]
    for index, column in enumerate(form.noisy):
        loadings = {column: 1.0} | {own: row[index] for own, row in zip(movable, factor.lower) if len(row) > index}
        axis = xp.stack([loadings.get(own, 0.0) + zero for own in range(len(rows.z))])
        axis = axis * xp.sqrt(abs(factor.pivots[index]))
        nodes += [rows.z + node * axis for node in _NODES]
        left = left - xp.square(axis[form.p :]) if form.q else left
    repeated, left = jax.tree.map(lambda array: xp.tile(array, len(nodes)), (rows, left))
    return repeated._replace(z=xp.concatenate(nodes, -1)), left


class _Terms(NamedTuple):
    """At every node. Arrays end in (q, M * N)."""

    design: Array  # (k, ...)
    weights: Array  # (2, ...)
    scores: Array  # (2, e, ...)
    slopes: Array  # (2, e, ...): their derivatives in F


def _terms(structure: Structure, point: Point, noise: Noise, bars: SmoothBars, rows: Rows) -> _Terms:
    form, frame, xp = structure.form, point.frame, namespace(rows.z)
    values, directions = point.named(structure)
    free, factor = free_noise(structure, rows.limit is not None), noise.unknowns[FACTOR]
    now = values | {"sigma": xp.sqrt(noise.unit * noise.unknowns[SIGMA])} if SIGMA in free else values
    scaled = rows._replace(var=factor * rows.var, cross={pair: factor * entry for pair, entry in rows.cross.items()})
    at, y_variance = _at_nodes(structure, form.scattered(now, scaled, frame)[0][1])
    gap, normal = form.equation(values, at.z, frame)
    design = form.design(values, directions, at.z, frame)
    on_surface = xp.concatenate([at.z[: form.p], at.z[form.p :] - gap[: form.q]])

    # The weights keep to the fit's own sigma. Any value would leave the equations unbiased.
    own = jax.tree.map(lambda array: xp.tile(array, at.size // rows.size), rows)
    smooth = own._replace(var=bars.at(on_surface), cross={})
    if rows.limit is not None:  # a limit's bar is often of another kind, and must not set its weight
        own = own._replace(var=xp.concatenate([own.var[:-1], smooth.var[-1:]]), cross={})
    weights = xp.stack(
        [_weight(structure, normal, form.scattered(values, each, frame)[0][1]) for each in (own, smooth)]
    )

    y = xp.clip(on_surface[-1], -3.0, 3.0)
    if TREND in free:
        y_variance = y_variance + xp.square(now["sigma"] * frame.metric[-1]) * xp.expm1(noise.unknowns[TREND] * y)
    first, first_slope, second, second_slope = gap, 1.0, gap * gap - y_variance, 2 * gap
    if rows.limit is not None:
        sd = xp.sqrt(xp.maximum(y_variance, 1e-4 * covariance_along(normal, normal, at)))
        found = censored_moments(gap / sd, at.limit)
        first, first_slope, second, second_slope = (own * sd**power for own, power in zip(found, (1, 0, 2, 1)))
    if form.outliers:
        # The chance of being no outlier is too sharp for a stencil, so its product is taken to first order.
        chance, change = _inlier_chance(structure, point, rows, gap, normal)
        measured = xp.tile(first[:, : rows.size], at.size // rows.size)
        first, first_slope = chance * measured + change * (first - measured), change * first_slope
        second, second_slope = change * second + (chance - change) * measured * measured, chance * second_slope

    for_surface = weights[:, None] * design
    # Each unknown of the noise has an equation, which weighs a row by how much that unknown adds to its variance.
    of_sigma = weights if form.scatter == "errors" else weights * weights
    for_scatter = xp.stack([weights, of_sigma, of_sigma * y], 1)[:, np.array(free)]
    scores, slopes = (
        xp.concatenate([for_surface * of_surface, for_scatter * of_scatter], 1)
        for of_surface, of_scatter in ((first, second), (first_slope, second_slope))
    )
    terms = _Terms(design, weights, scores, slopes)
    if form.defined_everywhere:
        return terms
    # A weight of 0 outside the function's domain is a function of x like any other.
    return jax.tree.map(lambda array: xp.where(xp.isfinite(scores.sum((0, 1))), array, 0.0), terms)


def _weight(structure: Structure, normal: Array, rows: Rows) -> Array:
    """The inverse variance, and less where x's noise nears x's spread: such a row adds mostly noise and stencil error."""
    form = structure.form
    blur = 1 + 2 * rows.var[np.array(form.noisy)].mean(0) if form.noisy else 1.0
    exact_stencil = not form.curved and rows.limit is None
    return 1 / (covariance_along(normal, normal, rows) * blur ** (1 if exact_stencil else 2))


def _inlier_chance(structure: Structure, point: Point, rows: Rows, gap: Array, normal: Array) -> list[Array]:
    """`inlier_chance` at the measured x, for every node."""
    xp, middle, nodes = namespace(gap), slice(rows.size), gap.shape[-1] // rows.size
    (_, inlying), (share, outlying) = structure.form.scattered(point.named(structure)[0], rows, point.frame)
    narrow, wide = (covariance_along(normal[..., middle], normal[..., middle], own) for own in (inlying, outlying))
    found = inlier_chance(gap[:, middle] / xp.sqrt(narrow), wide / narrow, share, rows.limit)
    return [xp.tile(own, nodes) for own in found]


def equations_of(
    structure: Structure, point: Point, noise: Noise, bars: SmoothBars, rows: Rows
) -> tuple[Equations, None]:
    """A kernel, for rows in the user's units."""
    rows = full(point.frame.standardise(rows))
    xp, (stencil, beyond) = namespace(rows.z), _stencils(structure, noise, bars, rows)

    def for_each_row(terms: Array, stencil: Array) -> Array:
        return (terms.sum(-2).reshape(*terms.shape[:-2], -1, rows.size) * stencil).sum(-2)

    design, weights, scores, slopes = _terms(structure, point, noise, bars, rows)
    each = for_each_row(scores, stencil)
    value, counts = each @ rows.weight, (stencil * rows.weight).ravel()
    columns = [-(slopes * counts).reshape(*slopes.shape[:2], -1) @ design.reshape(len(design), -1).T]
    for index, step in enumerate(_DIFFERENCE * np.eye(3)):
        change = 0 * value
        if index in free_noise(structure, rows.limit is not None):
            moved = _terms(structure, point, noise._replace(unknowns=noise.unknowns + step), bars, rows).scores
            change = for_each_row(moved, stencil) @ rows.weight - value
        columns.append(change[..., None] / _DIFFERENCE)
    if structure.all_rows:
        roots = xp.sqrt(weights[:, None, :, : rows.size]) * design[..., : rows.size]
        leverage = xp.stack([leverage_of(own, rows.weight, 0.0)[1] for own in roots])
        each = each / (1 - xp.minimum(leverage, MOST_LEVERAGE))[:, None]
    covariance = gram(each.reshape(-1, rows.size), rows.weight)
    last_term = for_each_row(scores, beyond) @ rows.weight
    return Equations(value, xp.concatenate(columns, -1), covariance, last_term), None
