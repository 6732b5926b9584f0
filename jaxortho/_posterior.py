"""What every function of a fit starts from: draws of its parameters, and its rows."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxortho._arrays import Array, diagonal
from jaxortho._dataset import Dataset
from jaxortho._engine import Engine
from jaxortho._errors import DataError, require, require_count
from jaxortho._fit import Fit, Fitted
from jaxortho._form import Frame, Shapes, places, unflatten
from jaxortho._locate import Structure, locate
from jaxortho._rows import Rows, blocks, padded
from jaxortho._rules import LeastSquares
from jaxortho._space import Values

# Results of size draws x rows: the default bound, and the limit on what may be asked for.
DEFAULT_PAIRS = 2 * 10**7
MAX_PAIRS = 10**9


def fitted_of(fit: Fit) -> Fitted:
    require(isinstance(fit, Fit), "This takes one Fit. For a member of a batch, pass fits[i].")
    if fit.fitted is None:
        cause = "Its batch was saved without rows=True, or its data have changed since." if fit.ok else fit.status
        raise DataError(f"This member has only its summary. {cause}")
    require(np.isfinite(fit.figures.estimate).all(), f"This fit has no answer. {fit.status}")
    return fit.fitted


def surface_of(fit: Fit, purpose: str, explicit: bool = False) -> Fitted:
    fitted = fitted_of(fit)
    require(hasattr(fit.model, "scatter"), f"{purpose} needs a surface, which a Custom model does not have.")
    require(fit.layout.q or not explicit, f"{purpose} needs a y, which an implicit model does not have.")
    return fitted


def require_scatter(fit: Fit, purpose: str) -> None:
    require(not fit.diagnostics.get("exact"), f"{purpose} needs scatter, and these points lie exactly on the surface.")


def central(fitted: Fitted) -> Array:
    """One set of parameters that stands for the fit."""
    return fitted.values if fitted.values.ndim == 1 else np.median(fitted.values, (0, 1))


def parameter_draws(fit: Fit, count: int, seed: int = 0) -> Array:
    """(draws, parameters): evenly from the posterior's, or from a point rule's error distribution."""
    require_count("draws", count)
    fitted = fitted_of(fit)
    if fitted.value_cov is None:
        flat = fitted.values.reshape(-1, fitted.values.shape[-1])
        return flat[np.arange(count) * len(flat) // count]
    rng, size = np.random.default_rng(seed), np.sqrt(diagonal(fitted.value_cov))
    variances, axes = np.linalg.eigh(np.nan_to_num(fitted.value_cov / np.outer(size, size)))
    variances[variances < 1e-14] = 0.0  # rounding, where one value follows from others
    half = rng.standard_normal(((count + 1) // 2, len(size))) @ (axes * np.sqrt(variances)).T * size
    freedom = float(fit.figures.freedom)
    stretch = np.sqrt(freedom / rng.chisquare(freedom, (len(half), 1))) if np.isfinite(freedom) else 1.0
    draws = fitted.values + np.concatenate([half * stretch, -half * stretch])
    where = places(fitted.shapes)
    if np.isfinite(freedom):
        draws[:, where["sigma"]] = fitted.values[where["sigma"]] * np.tile(stretch, (2, 1))
    if fitted.form.outliers:
        draws[:, where["outlier_fraction"]] = np.clip(draws[:, where["outlier_fraction"]], 1e-9, 1 - 1e-9)
    if fit.figures.bounds is not None:  # mirrored at a bound
        (low, high), reported = fit.figures.bounds, draws[:, : len(fit.figures.estimate)]
        inside = np.where(reported < low, 2 * low - reported, np.where(reported > high, 2 * high - reported, reported))
        change = np.clip(inside, low, high) - reported
        reported += change
        if "height" in fitted.form.hidden:
            draws[:, where["height"]] += (
                change[:, where["intercept"]] + change[:, where["beta"]] @ fitted.frame.centre[:-1, None]
            )
    return draws[:count]


def _with_axis(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[None], tree)


def locate_rows(fit: Fit, draws: Array, rows: Rows) -> tuple[Array, Array]:
    fitted = fitted_of(fit)
    structure = Structure(fitted.form, fitted.shapes, isinstance(fit.rule, LeastSquares))
    return locate(structure, draws[None], _with_axis(fitted.frame), rows, Engine.for_small_work())


class Selection:
    """Some of a fit's rows. `rows` is how many (evenly spaced), or which; None for all, up to `most`."""

    def __init__(self, fit: Fit, data: Dataset | None, rows: Any, most: float) -> None:
        self.fit, self.fitted, data = fit, fitted_of(fit), data or fit.data
        if data is None:
            raise DataError("This needs the rows, which were not saved. Pass data=jo.dataset(...).")
        require(isinstance(data, Dataset), "data must be a Dataset: jo.dataset(x, y, ...).")
        require(data.layout.matches(fit.layout), f"data has other columns or units than the fit's, {fit.layout.names}.")
        require(data.has_errors or not self.fitted.errors.any(), "The fit had error bars, so data needs them too.")
        self.data = data
        size = sum(chunk.size for chunk in data.chunks()) if data.chunks else data.size
        if rows is None or isinstance(rows, int | np.integer):
            require_count("rows", 1 if rows is None else rows)
            count = int(min(size, most if rows is None else rows))
            self.index = np.arange(count) * size // count
            return
        try:
            self.index = np.arange(*rows.indices(size)) if isinstance(rows, slice) else np.arange(size)[rows].ravel()
        except (IndexError, TypeError) as error:
            raise DataError(f"rows must be a count, a slice, a mask or row numbers below {size}: {error}") from None
        require(len(self.index), "rows selects nothing.")

    def __iter__(self) -> Iterator[tuple[Array, Rows]]:
        """Blocks in the user's units, each with its places in `index`."""
        middle, start = central(self.fitted)[None], 0
        for chunk in self.data.chunks() if self.data.chunks else [self.data]:
            inside = np.flatnonzero((self.index >= start) & (self.index < start + chunk.size))
            for first in range(0, len(inside), 2**15):
                own = inside[first : first + 2**15]
                piece = chunk.pick_rows(self.index[own] - start)
                for _, rows in blocks(piece, 2**15, None, lambda rows: locate_rows(self.fit, middle, rows)[0]):
                    yield own, jax.tree.map(np.asarray, rows)
            start += chunk.size

    def collect(self, compute: Callable[[Rows], Array]) -> Array:
        """`compute` gives (..., rows) for a block. Rows that do not count get NaN."""
        result = None
        for own, rows, found in Engine.for_small_work().each(lambda item: (*item, compute(item[1])), self):
            result = np.full((*found.shape[:-1], len(self.index)), np.nan) if result is None else result
            result[..., own] = np.where(rows.weight[0] > 0, found, np.nan)
        require(result is not None, "None of the selected rows counts.")
        return result

    def for_draws(self, function: Callable[..., Array], draws: Array) -> Array:
        """`function(form, values, rows, frame)`, which gives (..., rows), for each draw."""
        require(len(draws) * len(self.index) <= MAX_PAIRS, f"draws x rows is past the limit of {MAX_PAIRS:.0e}.")
        form, frame = self.fitted.form, self.fitted.frame

        def compute(rows: Rows) -> Array:
            block = padded(frame.standardise(rows))
            return for_each_draw(function, form, self.fitted.shapes, draws, frame, block)[..., : rows.size]

        return self.collect(compute)


def _each_draw(static: tuple[Any, Any, Shapes], draws: Array, frame: Frame, inputs: Any) -> Array:
    function, form, shapes = static
    return jax.lax.map(lambda flat: function(form, unflatten(shapes, flat), inputs, frame), draws)


def for_each_draw(
    function: Callable[..., Array], form: Any, shapes: Shapes, draws: Array, frame: Frame, inputs: Any
) -> Array:
    """`inputs` has a leading axis of length 1."""
    arguments = (draws[None], _with_axis(frame), inputs)
    return Engine.for_small_work().map(_each_draw, (function, form, shapes), arguments, 1)[0]


def _surface(static: tuple[Any, Shapes], draws: Array, frame: Frame, x: Array) -> Array:
    form, shapes = static
    evaluate = form.response if form.q else form.evaluate

    def one(flat: Array, own: Array) -> Array:
        return jax.numpy.stack(evaluate(unflatten(shapes, flat), own.T, frame), -1)

    return jax.vmap(one, (0, 0 if len(x) > 1 else None))(draws, x if len(x) > 1 else x[0])


def surface_at(fitted: Fitted, draws: Array, x: Array) -> Array:
    """The standardised surface (draws, ..., q) at standardised x of shape (draws or 1, ..., p)."""
    flat = x.reshape(len(x), -1, x.shape[-1])
    count = flat.shape[1]
    flat = flat[:, np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)]
    found = Engine.for_small_work().map(
        _surface, (fitted.form, fitted.shapes), _with_axis((draws, fitted.frame, flat)), 1
    )
    return found[0, :, :count].reshape(len(draws), *x.shape[1:-1], -1)


def by_name(fitted: Fitted, draws: Array) -> Values:
    return unflatten(fitted.shapes, draws)
