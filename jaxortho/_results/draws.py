"""What every function of a fit starts from: draws of its parameters, and kernels that run for each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.sites import given_groups
from jaxortho._parameters.shapes import Shapes, Values, places, unflatten
from jaxortho._results.fit import Fit, Fitted
from jaxortho._results.summary import Summary
from jaxortho._runtime.array_types import Array, Floats, ParameterDraws
from jaxortho._runtime.arrays import diagonal
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.exceptions import DataError, require, require_count

# Results of size draws x rows: the default bound, and the limit on what may be asked for.
DEFAULT_PAIRS = 2 * 10**7
MAX_PAIRS = 10**9


def is_batch(fit: Any) -> bool:
    return isinstance(fit, Summary) and fit.figures.estimate.ndim == 2


def fitted_of(fit: Fit) -> Fitted:
    require(isinstance(fit, Fit), "This takes one Fit. For a member of a batch, pass fits[i].")
    if fit.fitted is None:
        cause = "Its batch was saved without rows=True, or its data have changed since." if fit.ok else fit.status
        raise DataError(f"This member has only its summary. {cause}")
    require(np.isfinite(fit.figures.estimate).all(), f"This fit has no answer. {fit.status}")
    return fit.fitted


def surface_of(fit: Fit, purpose: str, explicit: bool = False) -> Fitted:
    fitted = fitted_of(fit)
    require(
        fit.model.has_surface, f"{purpose} needs a surface, which a {type(fit.model).__name__} model does not have."
    )
    require(fit.layout.q or not explicit, f"{purpose} needs a y, which an implicit model does not have.")
    return fitted


def require_scatter(fit: Fit, purpose: str) -> None:
    require(not fit.diagnostics.get("exact"), f"{purpose} needs scatter, and these points lie exactly on the surface.")


def central(fitted: Fitted) -> Floats:
    """One set of parameters that stands for the fit."""
    return fitted.values if fitted.values.ndim == 1 else np.median(fitted.values, (0, 1))


def parameter_draws(fit: Fit, count: int, seed: int = 0) -> Floats:
    """(draws, parameters): evenly from the posterior's, or from a point rule's error distribution."""
    require_count("draws", count)
    fitted = fitted_of(fit)
    if fitted.value_cov is None:
        flat = fitted.values.reshape(-1, fitted.values.shape[-1])
        return flat[np.arange(count) * len(flat) // count]
    rng, size = np.random.default_rng(seed), np.sqrt(diagonal(fitted.value_cov))
    variances, axes = np.linalg.eigh(np.nan_to_num(fitted.value_cov / np.outer(*[np.where(size > 0, size, 1.0)] * 2)))
    variances[variances < 1e-14] = 0.0  # rounding, where one value follows from others
    half = rng.standard_normal(((count + 1) // 2, len(size))) @ (axes * np.sqrt(variances)).T * size
    freedom = float(fit.figures.freedom)
    stretch = np.sqrt(freedom / rng.chisquare(freedom, (len(half), 1))) if np.isfinite(freedom) else 1.0
    draws = fitted.values + np.concatenate([half * stretch, -half * stretch])
    where = places(fitted.shapes)
    if np.isfinite(freedom):
        draws[:, where["sigma"]] = fitted.values[where["sigma"]] * np.tile(stretch, (2, 1))

    for name, (least, most) in fitted.likelihood.noise.ranges.items():
        draws[:, where[name]] = np.clip(draws[:, where[name]], least, most)
    if fit.figures.bounds is not None:  # mirrored at a bound
        (low, high), reported = fit.figures.bounds, draws[:, : len(fit.figures.estimate)]
        inside = np.where(reported < low, 2 * low - reported, np.where(reported > high, 2 * high - reported, reported))
        change = np.clip(inside, low, high) - reported
        reported += change
        if "height" in fitted.likelihood.hidden:
            draws[:, where["height"]] += (
                change[:, where["intercept"]] + change[:, where["beta"]] @ fitted.frame.centre[:-1, None]
            )
    return draws[:count]


def with_axis(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[None], tree)


def _each_draw(static: tuple[Any, Any, Shapes], draws: ParameterDraws, frame: Frame, inputs: Any) -> Floats:
    function, likelihood, shapes = static

    def at(values: Values, own: Any) -> Floats:
        return function(likelihood, values, own, frame)  # type: ignore[no-any-return]

    each = partial(given_groups, at, frame=frame) if isinstance(inputs, Rows) else at
    return jax.lax.map(lambda flat: each(unflatten(shapes, flat), inputs), draws)


def for_each_draw(
    function: Callable[..., Array], likelihood: Any, shapes: Shapes, draws: ParameterDraws, frame: Frame, inputs: Any
) -> Floats:
    """`inputs` has a leading axis of length 1."""
    arguments = (draws[None], with_axis(frame), inputs)
    return Engine.for_small_work().map(_each_draw, (function, likelihood, shapes), arguments, 1)[0]


def _surface(static: tuple[Any, Shapes], draws: ParameterDraws, frame: Frame, x: Floats) -> Floats:
    likelihood, shapes = static
    evaluate = likelihood.response if likelihood.q else likelihood.evaluate

    def one(flat: Floats, own: Floats) -> Floats:
        return jax.numpy.stack(evaluate(unflatten(shapes, flat), own.T, frame), -1)

    return jax.vmap(one, (0, 0 if len(x) > 1 else None))(draws, x if len(x) > 1 else x[0])


def surface_at(fitted: Fitted, draws: ParameterDraws, x: Floats) -> Floats:
    """The standardised surface (draws, ..., q) at standardised x of shape (draws or 1, ..., p)."""
    flat = x.reshape(len(x), -1, x.shape[-1])
    count = flat.shape[1]
    flat = flat[:, np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)]
    found = Engine.for_small_work().map(
        _surface, (fitted.likelihood, fitted.shapes), with_axis((draws, fitted.frame, flat)), 1
    )
    return found[0, :, :count].reshape(len(draws), *x.shape[1:-1], -1)


def by_name(fitted: Fitted, draws: Floats) -> Values:
    return unflatten(fitted.shapes, draws)
