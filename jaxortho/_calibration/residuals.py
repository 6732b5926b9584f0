"""Rows as a linear regression sees them, near the fit. Everything that calibration learns starts here.

For the surface's equation F(z; theta) = 0, a row has the residual and the design

    e = F / sd,    g = -dF/dtheta / sd,    sd**2 = n' T n,

all at the row's nearest point of the surface, with n = dF/dz and T its errors plus the scatter. If the model
holds, e is standard normal and independent of that point. Axes: k parameters, q responses, c columns, N rows.

The code runs in NumPy or JAX alike, so that a small fit of a line compiles nothing for it.
"""

import math
from typing import NamedTuple, cast

import jax
import numpy as np
import scipy.special

from jaxortho._calibration.weighted import Bag
from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.normal_tail import log_tail
from jaxortho._model.readings import clear_of_edges
from jaxortho._model.row_likelihood import corrected
from jaxortho._model.row_matrices import Factor
from jaxortho._parameters.shapes import Shapes, Values, unflatten
from jaxortho._runtime.array_types import UNUSED, Floats, Numbers, OverRows, PerRow
from jaxortho._runtime.arrays import namespace


class ResidualStructure(NamedTuple):
    """The static half of calibration's kernels."""

    likelihood: Likelihood
    shapes: Shapes
    free_sigma: bool
    all_rows: bool  # the kernel sees every row at once
    by_group: bool = False  # `rows.group` has how far each row's own surface lies above the common one

    @property
    def surface(self) -> Surface:
        return cast(Surface, self.likelihood)


class Point(NamedTuple):
    """Where the rows are examined."""

    flat: Floats  # all parameters, in the order of `ResidualStructure.shapes`
    directions: Floats  # (k, parameters): their change along each of the surface's coordinates
    frame: Frame

    def named(self, structure: ResidualStructure) -> tuple[Values, Values]:
        return unflatten(structure.shapes, self.flat), unflatten(structure.shapes, self.directions)


class Residuals(NamedTuple):
    pull: OverRows  # (q, N): e, or what stands for it in a limit or a likely outlier
    information: OverRows  # (N,): the share of a whole row that such a row is worth
    design: OverRows  # (k, q, N)
    tilt: OverRows | None  # (k, q, N) or None: the part of the score that goes with e**2 - 1
    place: OverRows  # (c, N): the nearest point
    normal: OverRows  # (q, c, N)
    variance: OverRows  # (q, N): sd**2
    scatter_share: OverRows  # (q, N): the part of that which sigma makes; 0 where sigma is to stay as the model has it
    noise: OverRows  # (c, N): T's diagonal
    bars: OverRows  # (c, N): the same without the scatter
    z: OverRows
    limit: OverRows | None
    weight: OverRows  # (N,): the counts, and 0 where the surface is not defined or a reading is rough
    clear: OverRows | None = None  # (N,): 1 where the row would have been seen as it is, whatever its noise
    among_others: OverRows = UNUSED  # `pull` in units of its own spread about its own mean, where rows were cut

    @property
    def oddness(self) -> OverRows:
        """The squared distance by which a row stands out."""
        own = self.pull if self.among_others is None else self.among_others
        return (own * own).sum(0)


def covariance_along(first: OverRows, second: OverRows, rows: Rows) -> OverRows:
    """first' T second, for vectors of shape (..., c, N)."""
    total = (first * second * rows.var).sum(-2)
    for (i, j), entry in rows.cross.items():
        total = total + (first[..., i, :] * second[..., j, :] + first[..., j, :] * second[..., i, :]) * entry
    return total


class TailMoments(NamedTuple):
    """E[e] and E[e**2] - 1 given what was observed, with their derivatives in e."""

    first: OverRows
    first_slope: OverRows
    second: OverRows
    second_slope: OverRows
    log_chance: OverRows = UNUSED  # of the observation, without the factor 1 / sd of a density


def censored_moments(e: OverRows, limit: Numbers) -> TailMoments:
    """For a limit, e is that of the value given, and the true residual is a normal cut off there."""
    xp = namespace(e)
    inside = -limit * e
    tail = scipy.special.log_ndtr(inside) if xp is np else log_tail(inside)
    mills = xp.exp(-0.5 * (inside * inside + math.log(2 * math.pi)) - tail)
    slope = mills * (inside + mills)
    measured = (e, 1.0, e * e - 1, 2 * e, -0.5 * e * e)
    beyond = (limit * mills, slope, -inside * mills, limit * (mills - inside * slope), tail)
    return TailMoments(*(xp.where(limit == 0, *pair) for pair in zip(measured, beyond)))


def inlier_chance(e: OverRows, widening: OverRows, share: Floats, limit: Numbers) -> tuple[PerRow, OverRows]:
    """Each row's probability of being no outlier, and the derivative in e of that times e.

    An outlier's variance is `widening` times the inlier's, and `share` of the rows are outliers.
    """
    xp, limit = namespace(e), 0.0 if limit is None else limit
    narrow, wide = (censored_moments(own, limit).log_chance for own in (e, e / xp.sqrt(widening)))
    log_odds = (wide - narrow - 0.5 * xp.log(widening) * (limit == 0)).sum(0) + xp.log(share / (1 - share))
    chance = xp.exp(-xp.logaddexp(0.0, log_odds))
    return chance, chance * (1 - (1 - chance) * e * e * (1 - 1 / widening) * (limit == 0))


def residuals_of(structure: ResidualStructure, point: Point, rows: Rows) -> Residuals:
    """Of rows in the user's units."""
    surface, frame, xp = structure.surface, point.frame, namespace(rows.z)
    (values, directions), rows = point.named(structure), frame.standardise(rows)
    rows = corrected(surface, values, rows, frame)[0]
    if structure.by_group:
        rows = rows._replace(z=xp.concatenate([rows.z[: surface.p], rows.z[surface.p :] - rows.group]))
    (_, scattered), *wider = surface.scattered(values, rows, frame)
    shift = surface.foot(values, scattered, frame).shift
    place = rows.z + shift
    gap, normal = surface.equation(values, place, frame)
    gap = gap - (normal * shift).sum(1)
    variance = covariance_along(normal, normal, scattered)
    precision = 1 / xp.sqrt(variance)

    def white(design: OverRows) -> OverRows:
        if len(gap) == 1:
            return design * precision
        factor = Factor(covariance_along(normal[:, None], normal, scattered))  # x's noise joins the responses
        return xp.stack(factor.whiten(list(design.swapaxes(0, 1))), 1)

    if surface.curved:  # the mean is a second-order term, and holds only while it is small
        gap = gap - xp.clip(
            xp.nan_to_num(surface.mean_distance(values, scattered, frame, shift)), -1 / precision, 1 / precision
        )
    pull, design = white(gap[None])[0], white(surface.design(values, directions, place, frame))
    tilt, information = None, xp.ones(rows.size)
    if structure.free_sigma and surface.noise.scatter == "vertical" and surface.noisy and surface.q == 1:
        # With sigma free, the slope's score has g at the measured x: that is g + tilt * e, less its mean.
        one_sd_away = place + normal[0] * scattered.var * precision
        tilt = white(surface.design(values, directions, one_sd_away, frame)) - design
    e = pull
    if rows.limit is not None:
        pull, (information,), *_ = censored_moments(e, rows.limit)
        tilt = None
    for share, outlying in wider:
        chance, _ = inlier_chance(e, covariance_along(normal, normal, outlying) / variance, share, rows.limit)
        pull, information, tilt = pull * chance, information * chance, None
    scatter_share = xp.zeros_like(variance)
    if not wider and rows.limit is None:
        doubled = surface.scattered(
            surface.noise.with_sigma(values, surface.noise.sigma(values) * 2**0.5), rows, frame
        )[0][1]
        scatter_share = covariance_along(normal, normal, doubled) / variance - 1
    of_rows = scattered.var, rows.var, rows.z, rows.limit, rows.weight
    found = Residuals(pull, information, design, tilt, place, normal, variance, scatter_share, *of_rows)
    if surface.readings.rough:
        plain = sum(rows.detail.rough.values()) == 0
        found = found._replace(weight=found.weight * plain, clear=clear_of_edges(rows.detail, place, scattered.var))
    found = found if surface.defined_everywhere else _where_defined(found)
    # A wild row sends a selected fit far beyond the cut, from where all rows lie far off.
    return found._replace(among_others=Bag(found.weight).scores(found.pull)) if surface.readings.cuts else found


def _where_defined(found: Residuals) -> Residuals:
    xp = namespace(found.pull)
    defined = xp.isfinite(found.pull.sum(0) + found.design.sum((0, 1)))
    tidy = jax.tree.map(lambda array: xp.where(xp.isfinite(array), array, 0.0), found)
    return tidy._replace(weight=found.weight * defined)
