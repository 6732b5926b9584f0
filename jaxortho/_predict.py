"""Predictions from a fit: y from x, and x from y."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxortho._arrays import Array, next_power_of_two, outer
from jaxortho._columns import Columns, is_table, labelled, magnitudes, misplaced, require_one_index, value_in
from jaxortho._dataset import Arguments, Dataset, Layout
from jaxortho._engine import Engine, numerics
from jaxortho._errors import require, require_choice
from jaxortho._fit import Fit, Fitted
from jaxortho._line import Line
from jaxortho._posterior import DEFAULT_PAIRS, MAX_PAIRS, by_name, central, parameter_draws, surface_at, surface_of
from jaxortho._prediction import Prediction
from jaxortho._predictive import (
    GivenX,
    matrix_root,
    population_of,
    standard_deviations,
    stratified_normal,
    with_scatter,
)
from jaxortho._rows import Rows, blocks
from jaxortho._rules import LeastSquares
from jaxortho._units import converted, quantity, step_factor, unit_of


def _new_rows(values: Any, errors: Any, layout: Layout, table: Any, argument: str) -> Rows:
    """New values of the x or the y columns, with their errors, in the fit's units. Blank rows get weight 0."""
    columns = slice(layout.p) if argument == "x" else slice(layout.p, None)
    names, units = layout.names[columns], layout.units[columns]
    if len(names) > 1 and (entries := labelled(values)):
        values = {name: np.atleast_1d(entry) for name, entry in entries.items()}
    if isinstance(values, Mapping) or (is_table(values) and (layout.named or len(Columns(values).names) > len(names))):
        values, table = list(names), values
    elif not (is_table(values) or isinstance(values, str) or (table is not None and isinstance(values, list | tuple))):
        array, unit = magnitudes(values, argument), unit_of(values)
        if array.ndim == 0 or (array.ndim == 1 and len(names) > 1):
            values = array.reshape(1, -1) if unit is None else quantity(array.reshape(1, -1), unit)
    reader = Arguments(table)
    found = reader.values(values, argument)
    require(len(found.names) == len(names), f"{argument} has {len(found.names)} columns; the fit has {list(names)}.")
    require(not misplaced(found.names, names), f"{argument} has the columns {found.names}; the fit has {list(names)}.")
    given_units = found.units
    found = found._replace(names=list(names), units=[own or unit or None for own, unit in zip(found.units, units)])
    size = found.parts[0].shape[1]
    own_layout = Layout(names, len(names), found.scalar, False, True, units)
    data = Dataset(own_layout, tuple(found.parts)).with_errors(reader.errors(errors, f"{argument}_err", found, size))
    read = [rows for _, rows in blocks(data, max(size, 1))]
    require(read, f"{argument} has no rows.")
    require_one_index(reader.read)
    rows, pairs = read[0], list(zip(given_units, units))
    z = np.stack([converted(own, *pair, argument) for own, pair in zip(rows.z[0], pairs)])[None]
    factors = [1.0 if errors is None else step_factor(*pair, f"{argument}_err") for pair in pairs]
    return rows._replace(z=z, var=rows.var * np.square(factors)[:, None])


def _draw_count(draws: int | None, rows: int) -> int:
    draws = int(np.clip(DEFAULT_PAIRS // 2 // rows, 20, 1000)) if draws is None else draws
    require(
        draws * rows <= MAX_PAIRS // 4, f"draws x rows is past the limit of {MAX_PAIRS // 4:.1e}. Predict in pieces."
    )
    return draws


def _errors_like_fitted(fitted: Fitted, first_x: Array, examples: Array | None) -> Array:
    """(draws, rows, columns, columns): one example of the fitted rows' errors for each draw, or their mean."""
    if not len(fitted.edges):
        return fitted.errors
    bins = np.searchsorted(fitted.edges, first_x)
    return fitted.errors.mean(1)[None, bins] if examples is None else fitted.errors[bins, examples]


def _resized(errors: Array, variances: dict[int, Array]) -> Array:
    """The same correlations, with other variances for some columns."""
    if not variances:
        return errors
    old = standard_deviations(errors)
    new = np.stack(
        np.broadcast_arrays(*(np.sqrt(variances.get(j, old[..., j] ** 2)) for j in range(old.shape[-1])), old[..., 0])[
            :-1
        ],
        -1,
    )
    corr = np.where(np.eye(old.shape[-1], dtype=bool), 1.0, np.nan_to_num(errors / outer(old, old)))
    return corr * outer(new, new)


def _variances(rows: Rows, spread: Array, first: int, part: slice) -> dict[int, Array]:
    own = rows.var[0] if rows.var.shape[-1] == 1 else rows.var[0, :, part]
    return {first + j: (var / spread[first + j] ** 2)[None] for j, var in enumerate(own)}


def predict(
    fit: Fit,
    x: Any,
    *,
    x_is: str = "measured",
    x_err: Any = None,
    y_err: Any = None,
    table: Any = None,
    draws: int | None = None,
    seed: int = 0,
) -> Prediction:
    """The best guess for y at new x, and the distribution of a new y.

    Args:
        x: new values, or a table with the fitted columns.
        x_is: `"measured"`, like the fitted rows: x is noisy, so the best guess leans towards the middle
            of the data. Or `"exact"`: x is the true value, and the best guess is the fitted surface.
        x_err: the new rows' errors. By default they are like those of the fitted rows nearby.
        y_err: the same for y; 0 predicts y without measurement error.
        draws: how many draws of the parameters; by default up to 1,000, fewer for very many rows.
    """
    fitted = surface_of(fit, "predict", explicit=True)
    require_choice("x_is", x_is, ("measured", "exact"))
    require(x_is == "measured" or x_err is None, 'x_is="exact" takes no x_err.')
    form, (centre, spread, _), p = fitted.form, fitted.frame, fit.layout.p
    table = x if table is None and (is_table(x) or isinstance(x, Mapping)) else table
    with numerics():
        rows = _new_rows(x, x_err, fit.layout, table, "x")
        require(not rows.var[0, list(form.exact)].any(), "x_err is given for a predictor that the fit took as exact.")
        points, given_y = (rows.z[0].T - centre[:p]) / spread[:p], None
        parameters = parameter_draws(fit, _draw_count(draws, rows.size), seed)
        if y_err is not None:
            on_surface = centre[p:] + spread[p:] * surface_at(fitted, central(fitted)[None], points[None])[0]
            given_y = _new_rows(np.nan_to_num(on_surface), y_err, fit.layout, table, "y")
        blurred = x_is == "measured" and form.noisy
        population = population_of(fitted, parameters) if blurred else None
        per_row = len(parameters) * max(form.components, 1) * (p + form.q) ** (2 if len(fitted.edges) else 1)
        step = next_power_of_two(2**18 // per_row)
        result = np.empty((4, len(parameters), rows.size, form.q))

        def fill(start: int) -> None:
            part, rng = slice(start, start + step), np.random.default_rng([seed, start])
            examples, outlier = _kinds_of_row(fitted, parameters, len(points[part]), rng)
            given = {} if x_err is None else _variances(rows, spread, 0, part)
            given |= {} if given_y is None else _variances(given_y, spread, p, part)
            typical, drawn = (
                _resized(_errors_like_fitted(fitted, rows.z[0, 0, part], own), given) for own in (None, examples)
            )
            noise = with_scatter(fitted, parameters, drawn, outlier)
            if population:
                usual = GivenX(fitted, parameters, population, points[part], with_scatter(fitted, parameters, typical))
                own = (
                    usual
                    if drawn is typical and not outlier.any()
                    else GivenX(fitted, parameters, population, points[part], noise)
                )
                guess, (mean, cov) = usual.best_guess(), own.one_gaussian(rng)
            else:
                guess = mean = surface_at(fitted, parameters, points[None, part])
                cov = noise[..., p:, p:]
            white = rng.standard_normal(mean.shape)
            new = mean + (matrix_root(cov) * white[..., None, :]).sum(-1)
            for target, values in zip(result, (guess, new, mean)):
                target[:, part] = centre[p:] + spread[p:] * values
            result[3, :, part] = spread[p:] * standard_deviations(cov)

        list(Engine.for_small_work().each(fill, range(0, rows.size, step)))
    result[:, :, np.broadcast_to(rows.weight[0] == 0, rows.size)] = np.nan
    guesses, new, means, sds = result[..., 0] if form.q == 1 else result
    return Prediction(
        guesses, new, means, sds, notes=_notes(fit) + _population_note(fit) * bool(blurred), units=fit.layout.units[p:]
    )


def _notes(fit: Fit) -> tuple[str, ...]:
    if not fit.figures.calibrated.uneven:
        return ()
    band = "band() allows for that, but interval()" if fit.figures.calibrated.method else "band() and interval()"
    return (
        f"The scatter is not even. {band} use{'s' * bool(fit.figures.calibrated.method)} one scatter throughout: "
        "too narrow where it is large, and too wide where it is small.",
    )


def _population_note(fit: Fit) -> tuple[str, ...]:
    if not isinstance(fit.rule, LeastSquares) and fit.model.population != "flat":
        return ()
    return (
        "This fit has no population of true x, so one Gaussian was assumed. Where x is skewed, the best guess at a "
        'measured x is then off by more than band() allows. Fit by NUTS or MAP with population="auto".',
    )


def _kinds_of_row(fitted: Fitted, parameters: Array, rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """For each draw and row: which example of the error bars it takes, and whether it is an outlier."""
    count = len(parameters)

    def order() -> Array:
        return rng.permuted(np.broadcast_to(np.arange(count)[:, None], (count, rows)), axis=0)

    examples = order() % fitted.errors.shape[1] if len(fitted.edges) else np.zeros((1, 1), int)
    if not fitted.form.outliers:
        return examples, np.zeros((1, 1), bool)
    return examples, (order() + 0.5) / count < by_name(fitted, parameters)["outlier_fraction"][:, None]


def predict_x(
    fit: Fit,
    y: Any,
    *,
    x_is: str = "exact",
    y_err: Any = None,
    within: tuple[float, float] | None = None,
    table: Any = None,
    draws: int | None = None,
    seed: int = 0,
) -> Prediction:
    """The x behind a newly measured y, as for a calibration curve. It assumes nothing of where x lies.

    Args:
        x_is: `"exact"` for the true x, or `"measured"` for what a measurement of it would read.
        y_err: the new values' errors. By default they are like those of the fitted rows nearby.
        within: for a curve, the range of x to search, on which it must rise or fall throughout.
            By default the data's range and as much again on each side. Beyond it, answers are infinite.
    """
    fitted = surface_of(fit, "predict_x", explicit=True)
    require(len(fit.layout.names) == 2, "predict_x needs one predictor and one response.")
    require_choice("x_is", x_is, ("measured", "exact"))
    straight, (centre, spread, _) = isinstance(fitted.form, Line), fitted.frame
    require(within is None or not straight, "A line has one x for each y, and takes no within.")
    ends = None if within is None else [value_in(end, fit.layout.units[0], "within") for end in within]
    with numerics():
        rows, rng = _new_rows(y, y_err, fit.layout, table, "y"), np.random.default_rng(seed)
        parameters = parameter_draws(fit, _draw_count(draws, rows.size), seed)
        inverse = _Inverse(fitted, parameters, ends)
        result = np.empty((4, len(parameters), rows.size))
        # On a curve most of the noise goes through the inverse itself, and the rest through its tangent.
        bent, step = 0.0 if straight else 0.9, max(2**21 // len(parameters), 1)
        for part in (slice(start, start + step) for start in range(0, rows.size, step)):
            values = np.tile((rows.z[0, 0, part] - centre[1]) / spread[1], (len(parameters), 1))
            examples, outlier = _kinds_of_row(fitted, parameters, values.shape[1], rng)
            guess = centre[0] + spread[0] * inverse(values)[0]
            given = {} if y_err is None else _variances(rows, spread, 1, part)
            errors = _resized(_errors_like_fitted(fitted, guess.mean(0), examples), given)
            noise = with_scatter(fitted, parameters, errors, outlier)
            xx, xy, yy = noise[..., 0, 0], noise[..., 0, 1], noise[..., 1, 1]
            moved = 0 * yy if straight else np.sqrt(bent * yy) * stratified_normal(rng, values.shape)
            mean, slope = inverse(values - moved)
            variance = (1 - bent) * yy * slope**2
            if x_is == "measured":
                leak = np.nan_to_num(xy / yy)
                mean, variance = mean + leak * moved, (1 - bent) * yy * (slope - leak) ** 2 + xx - leak * xy
            mean, sd = centre[0] + spread[0] * mean, spread[0] * np.sqrt(np.maximum(variance, 0)) + 0 * mean
            result[:, :, part] = guess, mean + sd * rng.standard_normal(sd.shape), mean, sd
    result[:, :, np.broadcast_to(rows.weight[0] == 0, rows.size)] = np.nan
    low, high = centre[0] + spread[0] * inverse.reach
    return Prediction(result[0], result[1], result[2], result[3], (low, high), _notes(fit), fit.layout.units[:1])


class _Inverse:
    """Standardised x from y for each draw, with the slope dx/dy."""

    def __init__(self, fitted: Fitted, parameters: Array, within: list[float] | None) -> None:
        self.straight, self.reach = isinstance(fitted.form, Line), np.array([-np.inf, np.inf])
        low, high = (np.asarray(within or fitted.extent[:, 0], float) - fitted.frame.centre[0]) / fitted.frame.spread[0]
        require(low < high, "within must be (low, high).")
        self.grid = np.linspace(low, high, 2 if self.straight else 1025)
        if not self.straight:
            margin = 0 if within else high - low
            self.grid = np.linspace(low - margin, high + margin, 3073)
            middle = surface_at(fitted, central(fitted)[None], self.grid[None, :, None])[0, :, 0]
            rises, inside = np.diff(middle), (self.grid[1:] > low) & (self.grid[1:] <= high)
            self.sign = np.sign(np.nansum(rises[inside]))
            turns = self.sign * rises < 0
            require(
                self.sign and not turns[inside].any(),
                "The curve turns, so y has several x. Choose a branch with within=(low, high).",
            )
            # Keep the stretch around the data on which the curve is defined and goes one way.
            stretch = np.cumsum(turns | np.isnan(rises))
            self.grid = self.grid[1:][stretch == np.median(stretch[inside]).round()]
            self.reach = self.grid[[1, -2]]
        self.curves = surface_at(fitted, parameters, self.grid[None, :, None])[..., 0]

    def __call__(self, y: Array) -> tuple[Array, Array]:
        if self.straight:
            slope = np.diff(self.grid) / np.diff(self.curves)
            return self.grid[0] + (y - self.curves[:, :1]) * slope, slope
        x, slope = np.empty((2, *y.shape))
        for draw, curve in enumerate(self.sign * self.curves):
            usable = np.isfinite(curve) & (curve >= np.fmax.accumulate(curve))
            x[draw] = np.interp(self.sign * y[draw], curve[usable], self.grid[usable], self.grid[0], self.grid[-1])
            steepness = np.gradient(curve, self.grid)[usable]
            slope[draw] = np.interp(
                self.sign * y[draw], curve[usable], self.sign / np.nan_to_num(steepness, nan=np.inf), 0, 0
            )
        return x, slope
