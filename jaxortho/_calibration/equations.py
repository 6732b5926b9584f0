"""Corrected scores: equations for the surface that need no population, and no model of the scatter.

At a row's true x, weighted least squares has the score  s(x) = w(x) g(x) F(x),  whose mean is 0 whatever the scatter.
The measured x has Gaussian noise of variance v, which blurs any function by the operator exp(v/2 d**2/dx**2). The
inverse of that operator, applied to s at the measured x, therefore has mean 0 too (Stefanski 1989; Nakamura 1990).
A stencil of five nodes along each axis of the noise gives it to order v**2. On a line with fixed weights that is
exact, and is the method of corrected moments. For a limit, F is replaced by its mean beyond the value given.

The equations come in two weightings: by each row's own bars, and by `SmoothBars` at the nodes. The first is the more
precise. The second stays unbiased where the bars are noisy or hold the row's own noise, since the correction is
linear in v.

Axes: 2 weightings, e equations (for the surface's k coordinates, then for the noise's free unknowns),
q responses, c columns, M nodes and N rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxortho._calibration.residuals import (
    Point,
    ResidualStructure,
    TailMoments,
    censored_moments,
    covariance_along,
    inlier_chance,
)
from jaxortho._calibration.smooth_bars import SmoothBars
from jaxortho._calibration.weighted import Projection, gram
from jaxortho._data.rows import Rows, full
from jaxortho._model.readings import with_variance_times
from jaxortho._model.row_likelihood import corrected
from jaxortho._model.row_matrices import Factor, error_matrix
from jaxortho._runtime.array_types import Array, Floats, Numbers, OverRows
from jaxortho._runtime.arrays import namespace
from jaxortho._thresholds import MOST_LEVERAGE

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


class NoiseUnknowns(NamedTuple):
    unknowns: Floats  # (3,)
    unit: Floats
    from_readings: Floats  # (c,): how far each column's bars follow its readings, from 0 to 1


class Equations(NamedTuple):
    """Sums over all rows."""

    value: Floats  # (2, e)
    derivative: Floats  # (2, e, k + 3), and 0 in the noise's unknowns that are not free
    covariance: Floats  # (2 e, 2 e)
    last_term: Floats  # (2, e): the part of `value` that is beyond the second order


def free_noise(structure: ResidualStructure, limits: bool) -> list[int]:
    """What a limit hides depends on the scatter near it, so there its trend is free too."""
    surface = structure.surface
    sigma = structure.free_sigma and not surface.noise.has_outliers and not surface.sigma_per_response
    factor = not (sigma and surface.noise.scatter == "errors")
    return [FACTOR] * factor + [SIGMA] * sigma + [TREND] * (sigma and limits and surface.noise.scatter == "vertical")


def _noisy_rows(structure: ResidualStructure, point: Point, noise: NoiseUnknowns, rows: Rows) -> Rows:
    """With their whole noise, as the unknowns have it, for their errors."""
    xp, factor, values = namespace(rows.z), noise.unknowns[FACTOR], point.named(structure)[0]
    if SIGMA in free_noise(structure, False):
        values = structure.surface.noise.with_sigma(values, xp.sqrt(noise.unit * noise.unknowns[SIGMA]))
    scaled = rows._replace(var=factor * rows.var, cross={pair: factor * entry for pair, entry in rows.cross.items()})
    return structure.surface.scattered(values, scaled, point.frame)[0][1]


def _axes(structure: ResidualStructure, noisy: Rows) -> tuple[OverRows, OverRows]:
    """One standard deviation along each independent axis of x's noise, (c, axes, N), and y's variance beyond those."""
    surface, xp = structure.surface, namespace(noisy.z)
    movable, zero = [*surface.noisy, *range(surface.p, surface.p + surface.q)], xp.zeros(noisy.size)
    factor, axes = Factor(error_matrix(noisy._replace(var=noisy.var + 1e-30), movable)), []
    for index, column in enumerate(surface.noisy):
        loadings = {column: 1.0} | {own: row[index] for own, row in zip(movable, factor.lower) if len(row) > index}
        sd = xp.sqrt(abs(factor.pivots[index]))
        axes.append(xp.stack([loadings.get(own, 0.0) * sd + zero for own in range(len(noisy.z))]))
    stacked = xp.stack(axes, 1) if axes else xp.zeros((len(noisy.z), 0, noisy.size))
    return stacked, noisy.var[surface.p :] - xp.square(stacked[surface.p :]).sum(1) if surface.q else zero[None]


class _Nodes:
    """The rows at their nodes. Arrays end in (q, M, N), and the first node is the measured point."""

    def __init__(
        self, structure: ResidualStructure, point: Point, noise: NoiseUnknowns, bars: SmoothBars, rows: Rows
    ) -> None:
        self.structure, self.point, self.rows, self.xp = structure, point, rows, namespace(rows.z)
        surface, frame, xp, (values, directions) = structure.surface, point.frame, self.xp, point.named(structure)
        self.noisy = _noisy_rows(structure, point, noise, rows)
        axes, _ = _axes(structure, self.noisy)
        steps = (axes[:, :, None] * _NODES[:, None]).reshape(len(axes), -1, rows.size)
        z = rows.z[:, None] + xp.concatenate([xp.zeros_like(rows.z)[:, None], steps], 1)
        flat = z.reshape(len(z), -1)
        gap, normal = surface.equation(values, flat, frame)
        design = surface.design(values, directions, flat, frame)
        self.gap, self.design = (own.reshape(*own.shape[:-1], *z.shape[1:]) for own in (gap, design))
        self.normal = normal.reshape(*normal.shape[:2], *(z.shape[1:] if normal.shape[-1] > 1 else (1, 1)))
        on_surface = xp.concatenate([z[: surface.p], z[surface.p :] - self.gap[: surface.q]])
        self.y, self.smooth = xp.clip(on_surface[-1], -3.0, 3.0), bars.at(on_surface.reshape(flat.shape))
        own, smooth = map(self._weight, self._bars_for_weights())
        self.weights = xp.stack(xp.broadcast_arrays(own, smooth**bars.power))
        self.smooth = self.smooth.reshape(z.shape)
        self.inlier = self._inlier_chance() if surface.noise.has_outliers else None

    def _variance(self, rows: Rows) -> OverRows:
        """F's, from rows whose arrays end in (M or 1, N)."""
        normal = self.xp.moveaxis(self.normal, 1, -2)
        return covariance_along(normal, normal, rows._replace(var=rows.var.swapaxes(0, 1)))

    def _scattered(self, rows: Rows) -> list[tuple[Array, Rows]]:
        """At the fit's own sigma. Any value would leave the equations unbiased."""
        found = self.structure.surface.scattered(self.point.named(self.structure)[0], rows, self.point.frame)
        return [(share, own._replace(var=own.var.reshape(len(own.var), -1, self.rows.size))) for share, own in found]

    def _bars_for_weights(self) -> tuple[Rows, Rows]:
        own, smooth = (
            self._scattered(each)[0][1] for each in (self.rows, self.rows._replace(var=self.smooth, cross={}))
        )
        if self.rows.limit is not None:  # a limit's bar is often of another kind, and must not set its weight
            of_x = self.xp.broadcast_to(own.var[:-1], smooth.var[:-1].shape)
            own = smooth._replace(var=self.xp.concatenate([of_x, smooth.var[-1:]]))
        return own, smooth

    def _weight(self, rows: Rows) -> OverRows:
        """The inverse variance, and less where x's noise nears x's spread: such a row adds mostly stencil error."""
        surface = self.structure.surface
        blur = 1 + 2 * rows.var[np.array(surface.noisy)].mean(0) if surface.noisy else 1.0
        exact_stencil = not surface.curved and rows.limit is None
        return 1 / (self._variance(rows) * (blur if exact_stencil else blur * blur))

    def _inlier_chance(self) -> list[Array]:
        (_, inlying), (share, outlying) = self._scattered(self.rows)
        narrow, wide = self._variance(inlying)[:, 0], self._variance(outlying)[:, 0]
        chance, change = inlier_chance(self.gap[:, 0] / self.xp.sqrt(narrow), wide / narrow, share, self.rows.limit)
        return [chance, change[:, None]]

    def stencil(self, noise: NoiseUnknowns) -> tuple[OverRows, OverRows]:
        """The nodes' weights (M, N) under this noise, and the part of them that is beyond the second order."""
        xp, noisy, size = self.xp, np.array(self.structure.surface.noisy, int), self.rows.size
        # The nodes stay where they are, so a change in the noise is one in their weights.
        now = _noisy_rows(self.structure, self.point, noise, self.rows)
        ratio = ((now.var + 1e-30) / (self.noisy.var + 1e-30))[noisy, None]
        ahead, behind = (self.smooth[noisy, 1 + 4 * np.arange(len(noisy)) + node] for node in (0, 1))
        steepness = xp.log(ahead / behind) / (2 * _SPACING)  # of log v, for each sd
        third = (_FROM_THE_READING * noise.from_readings[noisy, None] * steepness)[:, None] * _THIRD_DERIVATIVE[:, None]
        beyond = ratio * ratio * ((_FOURTH_ORDER - _SECOND_ORDER)[:, None] + third)

        def with_middle(around: OverRows, total: float) -> OverRows:
            around = around.reshape(4 * len(noisy), size)
            return xp.concatenate([total - around.sum(0, keepdims=True), around])

        return with_middle(ratio * _SECOND_ORDER[:, None] + beyond, 1.0), with_middle(beyond, 0.0)

    def moments(self, noise: NoiseUnknowns) -> TailMoments:
        """What stands for F, and for its square less its variance, under this noise."""
        xp, limit, gap = self.xp, self.rows.limit, self.gap
        free, now = (
            free_noise(self.structure, limit is not None),
            _noisy_rows(self.structure, self.point, noise, self.rows),
        )
        variance = _axes(self.structure, now)[1][:, None]
        if TREND in free:
            scatter = noise.unit * noise.unknowns[SIGMA] * xp.square(self.point.frame.metric[-1])
            variance = variance + scatter * xp.expm1(noise.unknowns[TREND] * self.y)
        first, second, second_slope = gap, gap * gap - variance, 2 * gap
        first_slope: Numbers = 1.0
        if limit is not None:
            sd = xp.sqrt(xp.maximum(variance, 1e-4 * self._variance(now._replace(var=now.var[:, None]))))
            found = censored_moments(gap / sd, limit)
            first, second, second_slope = found.first * sd, found.second * sd * sd, found.second_slope * sd
            first_slope = found.first_slope
        if self.inlier:
            # The chance of being no outlier is too sharp for a stencil, so its product is taken to first order.
            (chance, change), measured = self.inlier, first[:, :1]
            first, first_slope = chance * measured + change * (first - measured), change * first_slope
            second, second_slope = change * second + (chance - change) * measured * measured, chance * second_slope
        return TailMoments(*(self.where_defined(own + 0 * gap) for own in (first, first_slope, second, second_slope)))

    def instruments(self) -> tuple[OverRows, OverRows]:
        """What multiplies F in the surface's equations, and its square in the noise's: (2, e, q, M, N).

        Each unknown of the noise has an equation, which weighs a row by how much that unknown adds to its variance.
        """
        weights, free = self.weights, free_noise(self.structure, self.rows.limit is not None)
        of_sigma = weights if self.structure.surface.noise.scatter == "errors" else weights * weights
        for_noise = [[weights, of_sigma, of_sigma * self.y][own] + 0 * self.gap for own in free]
        return self.where_defined(weights[:, None] * self.design), self.where_defined(self.xp.stack(for_noise, 1))

    def where_defined(self, array: OverRows) -> OverRows:
        """A weight of 0 outside the function's domain is a function of x like any other."""
        if self.structure.surface.defined_everywhere:
            return array
        return self.xp.where(self.xp.isfinite(self.gap + self.design.sum(0) + self.weights.sum(0)), array, 0.0)


def _with_bars_as_given(structure: ResidualStructure, point: Point, rows: Rows) -> Rows:
    """Without shared errors. A variance that was drawn towards its pool is biased where it differs from the pool."""
    surface, xp = structure.surface, namespace(rows.z)
    for column in surface.readings.estimated if rows.limit is None else ():  # a limit's moments are not linear in it
        used, given, _ = rows.detail.estimated[column]
        rows = with_variance_times(rows, column, xp.where(used > 0, given / (used + 1e-300), 1.0))
    surface = replace(surface, readings=replace(surface.readings, estimated=()))
    return corrected(surface, point.named(structure)[0], rows, point.frame)[0]._replace(detail=None, x_limit=None)


def equations_of(
    structure: ResidualStructure, point: Point, noise: NoiseUnknowns, bars: SmoothBars, rows: Rows
) -> tuple[Equations, None]:
    """A kernel, for rows in the user's units."""
    rows = _with_bars_as_given(structure, point, full(point.frame.standardise(rows)))
    xp, nodes = namespace(rows.z), _Nodes(structure, point, noise, bars, rows)
    found, (stencil, beyond), design = nodes.moments(noise), nodes.stencil(noise), nodes.where_defined(nodes.design)
    for_surface, for_noise = nodes.instruments()

    def totals(of_surface: OverRows, of_noise: OverRows, stencil: OverRows) -> Floats:
        """(2, e, j): the equations' sums, with each of j arrays in place of the moments."""
        counts, parts = stencil * rows.weight, ((for_surface, of_surface), (for_noise, of_noise))
        sums = [own.reshape(*own.shape[:2], -1) @ (terms * counts).reshape(len(terms), -1).T for own, terms in parts]
        return xp.concatenate(sums, 1)

    value = totals(found.first[None], found.second[None], stencil)
    columns = [-totals(found.first_slope * design, found.second_slope * design, stencil)]
    for index, step in enumerate(_DIFFERENCE * np.eye(3)):
        moved, change = noise._replace(unknowns=noise.unknowns + step), 0 * value
        if index in free_noise(structure, rows.limit is not None):
            there = nodes.moments(moved)
            change = totals(there.first[None], there.second[None], nodes.stencil(moved)[0]) - value
        columns.append(change / _DIFFERENCE)
    parts = for_surface * (found.first * stencil), for_noise * (found.second * stencil)
    each = xp.concatenate([own.sum((2, 3)) for own in parts], 1)
    if structure.all_rows:
        roots = nodes.where_defined(xp.sqrt(nodes.weights[:, None]) * design)[..., 0, :]
        leverage = xp.stack([Projection(own, rows.weight).leverage() for own in roots])
        each = each / (1 - xp.minimum(leverage, MOST_LEVERAGE))[:, None]
    covariance = gram(each.reshape(-1, 1, rows.size), rows.weight)
    last_term = totals(found.first[None], found.second[None], beyond)
    return Equations(value[..., 0], xp.concatenate(columns, -1), covariance, last_term[..., 0]), None
