"""A cheap fit of a curve, by rounds of least squares that each take in the scatter that the last one showed."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, inverse_root, weighted_quantile
from jaxortho._curve import Bent
from jaxortho._curve_search import searched, with_exact_x
from jaxortho._form import Constants, Density
from jaxortho._linalg import dot, error_matrix
from jaxortho._newton import Optimum
from jaxortho._parameters import Parameter
from jaxortho._problem import Problem, scatter_parameters, weigh_for_least_squares
from jaxortho._rows import Rows, full
from jaxortho._squares import levenberg_marquardt

# Wiggles are looked for once x's errors, through the curve's slopes, explain this share of y's variance.
_STEEP = 0.1


class FirstFit(NamedTuple):
    problem: Problem  # on the rows as the last round weighed them
    optimum: Optimum
    root: Array  # of its covariance
    scatter: list[Parameter]
    added: Array  # the scatter's variance in each column
    perfect: Array
    deviance: Array  # minus twice a rough log-likelihood
    from_x: Array  # the variance that x's errors give to y, on average


def first_fit(problem: Problem, form: Bent, telling: Array) -> FirstFit:
    """`problem` is one of least squares, `form` the whole model's, and `telling` the rows' weights for planning."""
    found = _in_rounds(problem, form, telling, np.zeros(problem.members, bool))
    if not (form.scatter == "vertical" and form.noisy and (found.from_x > _STEEP).any()):
        return found
    # Distances reward a flexible curve for steep wiggles, which pass near every point. A likelihood does not.
    calm = _in_rounds(problem, form, telling, np.ones(problem.members, bool))
    wiggles = (found.from_x > _STEEP) & (calm.deviance < found.deviance - problem.density.space.size)
    if not wiggles.any():
        return found
    return calm if wiggles.all() else _in_rounds(problem, form, telling, wiggles)


def _misfit(density: Density, position: Array, constants: Constants, rows: Rows, weighed: Rows) -> Array:
    """Each response's squared distance, its variance from the errors, and what a unit sigma would add."""
    form, frame, values = density.form, constants.frame, density.values(position, constants)
    assert isinstance(form, Bent)
    tangent = form.tangent(values, weighed, frame, form.foot(values, weighed, frame))
    errors, found = error_matrix(rows, form.movable), []
    for distance, gradient in zip(tangent.distances, tangent.gradients):
        known = dot(gradient, [dot(row, gradient) for row in errors])
        gain = sum(jnp.square(slope * frame.metric[column]) for slope, column in zip(gradient, form.movable))
        found.append(jnp.stack([distance * distance, known, gain]))
    return jnp.stack(found, 1)


def _in_rounds(problem: Problem, form: Bent, telling: Array, x_still: Array) -> FirstFit:
    """Outliers are left out as they show. The data sets in the mask `x_still` have x's errors put down to y."""
    frame, count, rows = problem.constants.frame, problem.constants.count, problem.sample
    engine, tolerance = problem.table.engine.for_work(len(count) * rows.size), np.full(len(count), 1e-3)
    several = form.q > 1 and form.scatter == "vertical"
    added = 0.01 * ((frame.metric > 0)[..., None] if several else weigh_for_least_squares(form.scatter, frame)[0])
    weighed = _held_still(rows._replace(var=rows.var + added), form.p, x_still, 0.0)
    problem = searched(problem.on_sample(weighed), tolerance)
    optimum = problem.optimum
    assert optimum is not None
    for number in range(4 if form.outliers else 2):
        if number:
            problem = problem.on_sample(weighed)
            optimum = levenberg_marquardt(problem, tolerance, optimum.position)
        misfit = engine.map(_misfit, problem.density, (optimum.position, problem.constants, rows, weighed), rows.size)
        squares, known, gain = np.moveaxis(np.nan_to_num(misfit, nan=1.0), 1, 0)
        weight = telling
        if form.outliers:
            size = (squares / (known + gain * np.median(squares / gain, -1, keepdims=True))).sum(1)
            weight = weight * (size <= 25 * weighted_quantile(size, weight, 0.5)[:, None])
        if several:
            scatter = scatter_parameters(form, frame, count, squares, known, gain, weight[:, None])
        else:
            flat = [array.reshape(len(array), -1) for array in (squares, known, gain)]
            flat.append(np.tile(weight, squares.shape[1]))
            scatter = scatter_parameters(form, frame, count, *flat)
        sigma = scatter[0].start.reshape(len(weight), -1)
        of_columns = np.concatenate([np.zeros((len(sigma), form.p)), sigma], 1) if several else sigma
        added = np.square(of_columns * frame.metric)[..., None] * (form.scatter != "errors")
        from_x = np.maximum(known - rows.var[:, -known.shape[1] :], 0.0)
        var = rows.var + added + 1e-30 * (frame.metric > 0)[..., None]
        weighed = _held_still(rows._replace(var=var, weight=rows.weight * (weight > 0)), form.p, x_still, from_x)

    typical = 2 * optimum.local.value / count / squares.shape[1]
    root = inverse_root(optimum.local.squares) * (np.sqrt(typical)[:, None, None] if form.scatter == "errors" else 1.0)
    variance = known + gain * np.square(sigma)[..., None]
    deviance = np.vecdot((squares / variance + np.log(variance)).sum(1), telling * (weight > 0))
    rounding = 1e-14 * (1 + abs(frame.centre / frame.spread).max(1))
    if not form.q:  # g has any unit, so its values become distances
        squares = squares / known if known.all() else squares / gain * np.square(frame.metric.max(1))[:, None, None]
    perfect = (squares.max((1, 2)) < rounding**2) & (form.scatter == "errors" or not known.any())
    optimum = optimum._replace(converged=optimum.converged | perfect)  # rounding leaves nothing to converge on
    return FirstFit(
        problem, optimum, root, scatter, added, perfect, deviance, np.vecdot(from_x.max(1), telling) / count
    )


def _held_still(rows: Rows, predictors: int, members: Array, from_x: Array) -> Rows:
    """For the `members` in that mask, x is exact, and y's variances grow by `from_x`."""
    if not members.any():
        return rows
    rows = full(rows)
    still = with_exact_x(rows, predictors)
    still.var[:, predictors:] += from_x
    cross = {pair: np.where(members[:, None], still.cross[pair], entry) for pair, entry in rows.cross.items()}
    return rows._replace(var=np.where(members[:, None, None], still.var, rows.var), cross=cross)
