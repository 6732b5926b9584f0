"""Checks of a fit against its own rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.likelihood import Surface
from jaxortho._model.readings import clear_of_edges
from jaxortho._model.row_likelihood import corrected
from jaxortho._parameters.shapes import Values
from jaxortho._readings.axes import restored
from jaxortho._results.draws import DEFAULT_PAIRS, central, parameter_draws, require_scatter, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.linked_rows import LinkedRows
from jaxortho._results.selection import Selection, locate_rows
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import NOT_NORMAL_DISTANCES


class TruePoints(NamedTuple):
    x: np.ndarray
    y: np.ndarray | None
    outlier_probability: np.ndarray
    rows: np.ndarray  # which rows of the data these are


def true_points(fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int | None = None) -> TruePoints:
    """Each row's estimated true position on the surface, and its probability of being an outlier.

    Least squares gives the adjusted points. A Bayesian fit averages over `draws` of its parameters.
    """
    fitted, layout = surface_of(fit, "true_points"), fit.layout
    with numerics():
        selection = Selection(fit, data, rows, DEFAULT_PAIRS)
        count = (
            int(np.clip(DEFAULT_PAIRS // (len(selection.index) * fitted.surface.width), 1, 200))
            if draws is None
            else draws
        )
        point = fitted.value_cov is not None
        require(draws is None or not point, "A point rule has no draws to average over.")
        parameters = central(fitted)[None] if point or count == 1 else parameter_draws(fit, count)

        def compute(block: Rows) -> Floats:
            if fit.diagnostics.get("exact") and data is None:
                return np.pad(block.z[0], ((0, 1), (0, 0)))
            points, outlier = locate_rows(fit, parameters, selection.with_own_sites(block))
            return np.concatenate([points[0], outlier])

        if selection.data.row_cov:
            found = np.array(LinkedRows(selection).true_points(np.mean(parameters, 0), fit.rule.needs.distances))
        else:
            found = selection.collect(compute)
        found[:-1] = restored(fit.axes, found[:-1], 0)
    x, y = found[: layout.p].T, found[layout.p : -1].T
    response = None if not layout.q else y[:, 0] if layout.scalar_y else y
    return TruePoints(x[:, 0] if layout.scalar_x else x, response, found[-1], selection.index)


class Distances(NamedTuple):
    """Arrays of shape (draws, rows), positive above the surface. Limits, blanks and faint readings have NaN."""

    raw: np.ndarray  # orthogonal, in the units of the model's `scale`
    standardised: np.ndarray  # in units of the row's errors and scatter: standard normal if the model holds
    rows: np.ndarray


def _distances(surface: Surface, values: Values, rows: Rows, frame: Frame) -> Floats:
    def signed(surface: Surface, rows: Rows) -> Floats:
        residuals, squares = surface.residuals(values, rows, frame, surface.foot(values, rows, frame))
        return jnp.sign(residuals[0]) * jnp.sqrt(squares)

    rows = corrected(surface, values, rows, frame)[0]
    metric = frame.metric if surface.noise.scatter == "orthogonal" else 1 / frame.spread
    euclidean = rows._replace(var=jnp.square(metric / metric.max())[:, None], cross={})
    raw = signed(replace(surface, noisy=tuple(range(surface.p))), euclidean) / metric.max()
    both = jnp.stack([raw, signed(surface, surface.scattered(values, rows, frame)[0][1])])
    without = [own for own in (rows.limit, *(rows.detail.rough.values() if rows.detail else ())) if own is not None]
    return jnp.where(sum((own * own for own in without), jnp.zeros(rows.size)) == 0, both, jnp.nan)


def distances(fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int | None = None) -> Distances:
    """The rows' signed distances from the surface, for each of `draws` draws (100 by default).

    A point rule gives one row of distances, at its optimum, unless `draws` asks for more.
    """
    fitted = surface_of(fit, "distances")
    with numerics():
        at_optimum = draws is None and fitted.value_cov is not None
        parameters = central(fitted)[None] if at_optimum else parameter_draws(fit, 100 if draws is None else draws)
        selection = Selection(fit, data, rows, DEFAULT_PAIRS // 2 // len(parameters))
        found = selection.for_draws(_distances, parameters)
        if selection.data.row_cov:
            found[:, 1] = LinkedRows(selection).whitened_distances(parameters)
    return Distances(found[:, 0], found[:, 1], selection.index)


class Normality(NamedTuple):
    p_values: np.ndarray  # one for each draw
    passed: bool
    verdict: str

    def __repr__(self) -> str:
        return self.verdict


def _clear_of_edges(surface: Surface, values: Values, rows: Rows, frame: Frame) -> Floats:
    noisy = surface.scattered(values, corrected(surface, values, rows, frame)[0], frame)[0][1]
    return clear_of_edges(rows.detail, noisy.z + surface.foot(values, noisy, frame).shift, noisy.var)


def normality(fit: Fit, *, data: Dataset | None = None, rows: Any = None, draws: int = 100) -> Normality:
    """`scipy.stats.normaltest` on each draw's standardised distances. It passes if the median p exceeds 0.01.

    Limits, rows near a cut, and rows that a robust fit takes for outliers, are left out.
    """
    import scipy.stats

    require(surface_of(fit, "normality").surface.q <= 1, "With several responses a distance has no sign to test.")
    require_scatter(fit, "normality")
    _, standardised, index = distances(fit, data=data, rows=rows, draws=draws)
    usable = np.isfinite(standardised).all(0)
    if fit.fitted and fit.fitted.likelihood.readings.rough:
        with numerics():
            usable &= Selection(fit, data, index, np.inf).for_draws(_clear_of_edges, central(fit.fitted)[None])[0] == 1
    if fit.model.outliers:
        usable &= true_points(fit, data=data, rows=index).outlier_probability < 0.5
    require(usable.sum() >= 8, f"The test needs 8 rows with a distance; there are {usable.sum()}.")
    standardised = standardised[:, usable]
    p_values = scipy.stats.normaltest(standardised, axis=1).pvalue
    median = float(np.median(p_values))
    heavy = scipy.stats.kurtosis(standardised[0]) > 0 and not fit.model.outliers
    advice = "Their tails are heavy: try outliers=True." if heavy else "Check the model's shape and the errors."
    found = f"(median p = {median:.2g} over {len(p_values)} draws of {usable.sum():,} rows)."
    verdict = (
        f"The distances look normal {found}"
        if median > NOT_NORMAL_DISTANCES
        else f"The distances are not normal {found} {advice}"
    )
    return Normality(p_values, median > NOT_NORMAL_DISTANCES, verdict)
