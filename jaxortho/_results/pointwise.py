"""Each unit's log density of y given its measured x, for leaving it out. A unit is a row, or a whole group."""

import math
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.packing import for_each_group, packed
from jaxortho._data.rows import Rows, concatenate, covariance_matrices, full, pick
from jaxortho._model.grouped import Grouped
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.quadrature import Quadrature
from jaxortho._model.row_likelihood import log_likelihood_given_x
from jaxortho._model.site_search import SiteSearch, with_sites
from jaxortho._model.sites import REFERENCE, Reference
from jaxortho._model.slots import with_slots_for
from jaxortho._model.varying import ROOT
from jaxortho._parameters.shapes import Values
from jaxortho._readings.axes import LN_10, axis_of
from jaxortho._results.drawn_noise import noise_shares, with_noise
from jaxortho._results.draws import by_name, central, fitted_of, require_scatter, with_axis
from jaxortho._results.fit import Fit
from jaxortho._results.given_x import GivenX, population_of
from jaxortho._results.selection import Selection
from jaxortho._runtime.array_types import Array, Floats, Indices, OverRows, ParameterDraws
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.xla import loops

_BLURRED = 1e8  # a variance of y, in its own, that leaves a likelihood nothing of y


class Pointwise(NamedTuple):
    terms: Floats  # (draws, units)
    rows: Indices  # the numbers of those that count
    observed: Floats  # their y
    group: Indices | None  # their units, where those are groups

    def by(self, group: Indices | None) -> Floats:
        """The terms for these units. Independent rows add up."""
        if group is None or self.group is not None:
            return self.terms
        return np.array([np.bincount(group, own) for own in self.terms])


def own_draws(fit: Fit, most: int) -> Floats:
    """Leaving one out reweights the posterior itself, which calibration has changed."""
    fitted = fitted_of(fit)
    flat = (fitted.values if fitted.uncalibrated is None else fitted.uncalibrated).reshape(-1, fitted.values.shape[-1])
    return flat if len(flat) <= most else flat[np.arange(most) * len(flat) // most]


def pointwise(selection: Selection, draws: ParameterDraws) -> Pointwise:
    fit, given = selection.fit, selection.data
    require_scatter(fit, "A log-likelihood")
    require(not given.row_cov, "With row_cov the rows are not independent, so none can be left out.")
    observed = Selection(fit, given, selection.index, np.inf, as_given=True).collect(lambda block: block.z[0, -1])
    counted = np.isfinite(observed)
    rows, of_logarithm = selection.index[counted], (_of_logarithm(selection) + 0 * observed)[counted]
    if not selection.fitted.groups:
        return Pointwise(_of_rows(selection, draws)[:, counted] + of_logarithm, rows, observed[counted], None)
    terms, group = _of_groups(selection, draws)
    return Pointwise(terms + np.bincount(group, of_logarithm), rows, observed[counted], group)


@loops
def _group_terms(
    grouped: Grouped, draws: Values, reference: Reference | None, frame: Frame, units: Rows
) -> tuple[None, OverRows]:
    return None, jax.lax.map(lambda own: grouped.of_groups(own | {REFERENCE: reference}, units.group, frame), draws)


def _of_groups(selection: Selection, draws: ParameterDraws) -> tuple[Floats, Indices]:
    """The density of each group's rows over that of their x, each with its own integral. Also each row's group."""
    fitted, engine = selection.fitted, Engine.for_small_work()
    assert fitted.groups
    rows = full(concatenate([block for _, block in selection.blocks()]))
    rows = pick(rows, np.flatnonzero(rows.weight[0])[None])
    rows = fitted.frame.standardise(rows)
    (units, present), varying, surface = packed(rows), fitted.groups.varying, with_slots_for(fitted.surface, rows)
    values, middle = by_name(fitted, draws), by_name(fitted, central(fitted))

    def integrated(grouped: Grouped) -> Floats:
        own, reference = units, None
        if size := grouped.by_nodes:
            root = values[ROOT][:, -len(grouped.varying.effects) :]
            reach = np.quantile(np.linalg.norm(root, axis=-1), 0.9, axis=0) + 1e-100
            search = SiteSearch(grouped, units, engine, fitted.frame, middle, reach)
            sites, reference = search.sites({name: each.std(0) + 1e-30 for name, each in values.items()})
            own, grouped = with_sites(units, sites), replace(grouped, nodes=Quadrature(1, 7 if size == 1 else 4))
        arguments = with_axis(jax.tree.map(np.asarray, (values, reference, fitted.frame)))
        return for_each_group(own, engine, _group_terms, grouped, *arguments, width=4 * grouped.width)

    terms = integrated(Grouped.around(surface, varying, units))
    cut_in_y = any(own.column == surface.p for own in surface.readings.cuts)
    if surface.population.components or surface.readings.cuts:
        of_x = varying if cut_in_y else replace(varying, effects=varying.effects[len(varying.of_surface) :])
        terms = terms - integrated(replace(Grouped.around(surface, of_x, units), of_x_alone=True))
    in_pieces = any(own.column == surface.p for own in surface.readings.pieces)
    measured = rows.weight[0] * (1.0 if rows.limit is None or in_pieces else rows.limit[0] == 0)
    group = np.searchsorted(present, rows.group[0])
    return terms - np.bincount(group, measured) * np.log(fitted.frame.spread[surface.p :]).sum(), group


def _joint(likelihood: Likelihood, values: Values, rows: Rows, frame: Frame) -> Floats:
    measured = 1.0 if rows.limit is None else rows.limit == 0
    units = jnp.log(frame.spread[likelihood.p :]).sum()
    return rows.weight * (likelihood.log_likelihood(values, rows, frame) - measured * units)


def _given_x(likelihood: Likelihood, values: Values, rows: Rows, frame: Frame) -> Array:
    """Divides out the density of x, which depends on the slope where true points are uniform along the surface."""
    blurred = rows._replace(var=jnp.asarray(rows.var).at[likelihood.p :].add(_BLURRED), limit=None)
    of_x = likelihood.log_likelihood(values, blurred, frame) + 0.5 * likelihood.q * math.log(2 * math.pi * _BLURRED)
    return _joint(likelihood, values, rows, frame) - rows.weight * of_x


def _of_readings(surface: Surface, values: Values, rows: Rows, frame: Frame) -> Array:
    in_pieces = any(own.column == surface.p for own in surface.readings.pieces)
    measured = 1.0 if rows.limit is None or in_pieces else rows.limit == 0
    units = jnp.log(frame.spread[surface.p :]).sum()
    return rows.weight * (log_likelihood_given_x(surface, values, rows, frame) - measured * units)


def _of_logarithm(selection: Selection) -> Floats:
    """What makes a density of log10(y) one of y, so that fits with and without logarithms can be compared."""
    axis, surface = axis_of(selection.fit.axes, -1), selection.fitted.surface

    def of_block(rows: Rows) -> Floats:
        as_given = surface.p in [own.column for own in with_slots_for(surface, rows).readings.pieces]
        exact = as_given and not any(surface.p in pair for pair in rows.cross) and surface.p in rows.detail.modelled
        measured = 1.0 if rows.limit is None else rows.limit[0] == 0
        return -rows.weight[0] * measured * np.log(LN_10 * axis.restore(rows.z[0, -1])) * (not exact)

    return selection.collect(of_block) if axis.logged else np.zeros(1)


def _of_rows(selection: Selection, draws: ParameterDraws) -> Floats:
    """Conditional on the measured x, so that fits with different populations can be compared."""
    fitted = selection.fitted
    likelihood, integrated = fitted.likelihood, fitted.likelihood.population.integrated
    if not likelihood.readings.plain:
        return selection.for_draws(_of_readings, draws)
    if not (likelihood.population.components or integrated):
        along_surface = likelihood.noise.scatter == "orthogonal" and likelihood.noisy and likelihood.q
        return selection.for_draws(_given_x if along_surface else _joint, draws)
    population, log_shares = population_of(fitted, draws), np.log(noise_shares(fitted, draws))

    def of_few(rows: Rows) -> Floats:
        def given(component: int) -> GivenX:
            noise = with_noise(fitted, draws, covariance_matrices(rows), np.array([[component]]))
            return GivenX(fitted, draws, population, rows.z[0, : likelihood.p].T, noise)

        if integrated:
            mean, cov = given(0).one_gaussian(np.random.default_rng(0))
            variance = cov[..., 0, 0]
            squares = np.square(rows.z[0, -1] - mean[..., 0]) / variance
            return rows.weight * (-0.5 * (squares + np.log(2 * math.pi * variance)) - np.log(fitted.frame.spread[-1]))
        of_x = reduce(
            np.logaddexp, (own[:, None] + given(component).log_density for component, own in enumerate(log_shares))
        )
        return rows.weight * (0.5 * len(likelihood.noisy) * math.log(2 * math.pi) - of_x)

    def of_block(block: Rows) -> Floats:
        block, pieces = (fitted.frame.standardise(block), np.array_split(np.arange(block.size), -(-block.size // 128)))
        return np.concatenate([of_few(pick(block, piece[None])) for piece in pieces], -1)

    return selection.collect(of_block) + (0.0 if integrated else selection.for_draws(_joint, draws))
