"""A cheap fit of a curve, by rounds of least squares that each take in the scatter that the last one showed."""

from dataclasses import replace
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from jaxortho._data.dataset import Pair
from jaxortho._data.rows import Rows, full
from jaxortho._inference.newton import Optimum
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import levenberg_marquardt
from jaxortho._model.constants import Constants
from jaxortho._model.function_surface import FunctionSurface
from jaxortho._model.posterior import Posterior
from jaxortho._model.row_matrices import FEW_VARIABLES, dot, error_matrix
from jaxortho._parameters.building import Parameter
from jaxortho._planning.curve_search import searched, with_exact_x
from jaxortho._planning.request import weigh_for_least_squares
from jaxortho._planning.scatter_start import scatter_parameters
from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerSet, Position, SetMask, SetMatrices, SetRows
from jaxortho._runtime.arrays import inverse_root, weighted_quantile
from jaxortho._thresholds import FAR_ROW, FIRST_LEAST_SQUARES, MAY_WIGGLE


class FirstFit(NamedTuple):
    problem: Problem  # on the rows as the last round weighed them
    optimum: Optimum
    root: SetMatrices  # of its covariance
    scatter: list[Parameter]
    added: SetMatrices  # the scatter's variance in each column
    perfect: SetMask
    deviance: PerSet  # minus twice a rough log-likelihood
    from_x: PerSet  # the variance that x's errors give to y, on average
    sharpness: PerSet  # the same, over the least that the rest of y's variance may be


def first_fit(problem: Problem, surface: FunctionSurface, telling: SetRows) -> FirstFit:
    """`problem` is one of least squares, `surface` the whole model's, and `telling` the rows' weights for planning."""
    if surface.q and len(surface.noisy) > FEW_VARIABLES:
        # Nearest points in so many dimensions would take longer to compile than all the rest.
        upright = replace(problem.posterior, likelihood=replace(problem.posterior.likelihood, noisy=()))
        return _in_rounds(replace(problem, posterior=upright), surface, telling, np.ones(problem.member_count, bool))
    found = _in_rounds(problem, surface, telling, np.zeros(problem.member_count, bool))
    if not (
        surface.noise.scatter in ("vertical", "orthogonal")
        and surface.q
        and surface.noisy
        and (found.from_x > MAY_WIGGLE).any()
    ):
        return found
    # Distances reward a flexible curve for steep wiggles, which pass near every point. A likelihood does not.
    calm = _in_rounds(problem, surface, telling, np.ones(problem.member_count, bool))
    wiggles = (found.from_x > MAY_WIGGLE) & (calm.deviance < found.deviance - problem.posterior.parameter_map.size)
    if not wiggles.any():
        return found
    return calm if wiggles.all() else _in_rounds(problem, surface, telling, wiggles)


def _misfit(posterior: Posterior, position: Position, constants: Constants, rows: Rows, weighed: Rows) -> OverRows:
    """Each response's squared distance, its variance from the errors, and what a unit sigma would add."""
    surface, frame, values = (
        cast(FunctionSurface, posterior.surface),
        constants.frame,
        posterior.values(position, constants),
    )

    tangent = surface.tangent(values, weighed, frame, surface.foot(values, weighed, frame))
    errors, found = error_matrix(rows, surface.movable), []
    for distance, gradient in zip(tangent.distances, tangent.gradients):
        known = dot(gradient, [dot(row, gradient) for row in errors])
        gain = sum(jnp.square(slope * frame.metric[column]) for slope, column in zip(gradient, surface.movable))
        found.append(jnp.stack([distance * distance, known, gain]))
    return jnp.stack(found, 1)


def _in_rounds(problem: Problem, surface: FunctionSurface, telling: SetRows, x_still: SetMask) -> FirstFit:
    """Outliers are left out as they show. The data sets in the mask `x_still` have x's errors put down to y."""
    frame, count, rows = problem.constants.frame, problem.constants.count, problem.sample
    engine, tolerance = problem.source.engine.for_work(len(count) * rows.size), np.full(len(count), FIRST_LEAST_SQUARES)
    several = surface.sigma_per_response
    added = 0.01 * (
        (frame.metric > 0)[..., None] if several else weigh_for_least_squares(surface.noise.scatter, frame)[0]
    )
    weighed = _held_still(rows._replace(var=rows.var + added), surface.p, x_still, 0.0)
    problem = searched(problem.on_sample(weighed), tolerance)
    optimum = problem.optimum
    assert optimum is not None
    for number in range(4 if surface.noise.heavy_tails else 2):
        if number:
            problem = problem.on_sample(weighed)
            optimum = levenberg_marquardt(problem, tolerance, optimum.position)
        with_noise = replace(problem.posterior, likelihood=replace(problem.posterior.likelihood, noisy=surface.noisy))
        misfit = engine.map(_misfit, with_noise, (optimum.position, problem.constants, rows, weighed), rows.size)
        squares, known, gain = np.moveaxis(np.nan_to_num(misfit, nan=1.0), 1, 0)
        weight = telling
        if surface.noise.heavy_tails:
            size = (squares / (known + gain * np.median(squares / gain, -1, keepdims=True))).sum(1)
            weight = weight * (size <= FAR_ROW**2 * weighted_quantile(size, weight, 0.5)[:, None])
        if several:
            scatter = scatter_parameters(surface, frame, count, squares, known, gain, weight[:, None])
        else:
            flat = [array.reshape(len(array), -1) for array in (squares, known, gain)]
            flat.append(np.tile(weight, squares.shape[1]))
            scatter = scatter_parameters(surface, frame, count, *flat)
        sigma = scatter[0].start.reshape(len(weight), -1)
        of_columns = np.concatenate([np.zeros((len(sigma), surface.p)), sigma], 1) if several else sigma
        added = np.square(of_columns * frame.metric)[..., None] * (surface.noise.scatter != "errors")
        var = rows.var + added + 1e-30 * (frame.metric > 0)[..., None]
        variance, in_y = known + gain * np.square(sigma)[..., None], var[:, -known.shape[1] :]
        from_x = np.maximum(variance - in_y, 0.0)
        weighed = _held_still(rows._replace(var=var, weight=rows.weight * (weight > 0)), surface.p, x_still, from_x)

    typical = 2 * optimum.local.value / count / squares.shape[1]
    root = inverse_root(optimum.local.guide) * (
        np.sqrt(typical)[:, None, None] if surface.noise.scatter == "errors" else 1.0
    )
    deviance = np.vecdot((squares / variance + np.log(variance)).sum(1), telling * (weight > 0))
    rounding = 1e-14 * (1 + np.abs(frame.centre / frame.spread).max(1))
    if not surface.q:  # g has any unit, so its values become distances
        squares = squares / known if known.all() else squares / gain * np.square(frame.metric.max(1))[:, None, None]
    perfect = (squares.max((1, 2)) < rounding**2) & (surface.noise.scatter == "errors" or not known.any())
    optimum = optimum._replace(converged=optimum.converged | perfect)  # rounding leaves nothing to converge on
    # The scatter's variance may be two standard errors lower.
    least_in_y = np.maximum(
        in_y - np.sqrt(8 / count)[:, None, None] * variance, rows.var[:, -known.shape[1] :] + 1e-300
    )
    averages = (np.vecdot(own, telling) / count for own in (from_x.max(1), np.minimum(from_x / least_in_y, 1e6).sum(1)))
    return FirstFit(problem, optimum, root, scatter, added, perfect, deviance, *averages)


def _held_still(rows: Rows, predictors: int, members: SetMask, from_x: Numbers) -> Rows:
    """For the `members` in that mask, x is exact, and y's variances grow by `from_x`."""
    if not members.any():
        return rows
    rows = full(rows)
    still = with_exact_x(rows, predictors)
    still.var[:, predictors:] += from_x
    cross: dict[Pair, Array] = {
        pair: np.where(members[:, None], still.cross[pair], entry) for pair, entry in rows.cross.items()
    }
    return rows._replace(var=np.where(members[:, None, None], still.var, rows.var), cross=cross)
