"""Predicting x from a new y, through the inverse of the fitted curve."""

from typing import Any

import numpy as np

from jaxortho._data.columns import value_in
from jaxortho._readings.axes import axis_of
from jaxortho._results.drawn_noise import with_noise
from jaxortho._results.draws import central, parameter_draws, surface_at, surface_of
from jaxortho._results.fit import Fit, Fitted
from jaxortho._results.given_x import stratified_normal
from jaxortho._results.groups import draws_in_group, rows_by_group
from jaxortho._results.new_rows import (
    draw_count,
    draw_row_noise,
    errors_like_fitted,
    given_variances,
    new_rows,
    notes_on,
    offsets_like_fitted,
    out_of_logarithms,
    resized,
    summarised,
)
from jaxortho._results.prediction import Prediction
from jaxortho._runtime.array_types import Floats, Numbers, ParameterDraws
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require, require_choice


def predict_x(
    fit: Fit,
    y: Any,
    *,
    x_is: str = "exact",
    y_err: Any = None,
    within: tuple[float, float] | None = None,
    table: Any = None,
    group: Any = None,
    draws: int | None = None,
    seed: int = 0,
) -> Prediction:
    """The x behind a newly measured y, as for a calibration curve. It assumes nothing of where x lies.

    Args:
        x_is: `"exact"` for the true x, or `"measured"` for what a measurement of it would read.
        y_err: the new values' errors. By default they are like those of the fitted rows nearby.
        within: for a curve, the range of x to search, on which it must rise or fall throughout.
            By default the data's range and as much again on each side. Beyond it, answers are infinite.
        group: with `groups=`, a fitted group's key. None is a new group.
    """
    fitted = surface_of(fit, "predict_x", explicit=True)
    require(len(fit.layout.names) == 2, "predict_x needs one predictor and one response.")
    require_choice("x_is", x_is, ("measured", "exact"))
    straight, (centre, spread, _) = not fitted.likelihood.curved, fitted.frame
    require(within is None or not straight, "A line has one x for each y, and takes no within.")
    ends = None if within is None else [value_in(end, fit.layout.units[0], "within") for end in within]
    with numerics():
        rows = summarised(new_rows(y, y_err, fit.layout, table, "y"), fit.axes[1:], "y")
        rng, of_x = np.random.default_rng(seed), axis_of(fit.axes, 0)
        (number, _), *others = rows_by_group(fit, group, table, rows.size)
        require(not others, "predict_x takes one group at a time.")
        parameters = draws_in_group(fitted, parameter_draws(fit, draw_count(draws, rows.size), seed), number, seed)
        inverse = _Inverse(fitted, parameters, ends)
        result = np.empty((4, len(parameters), rows.size))
        # On a curve most of the noise goes through the inverse itself, and the rest through its tangent.
        bent, step = 0.0 if straight else 0.9, max(2**21 // len(parameters), 1)
        for part in (slice(start, start + step) for start in range(0, rows.size, step)):
            values = np.tile((rows.z[0, 0, part] - centre[1]) / spread[1], (len(parameters), 1))
            examples, component = draw_row_noise(fitted, parameters, values.shape[1], rng)
            offsets = offsets_like_fitted(fitted, centre[0] + spread[0] * inverse(values)[0].mean(0))
            values += offsets[:, 1] * (y_err is None)
            guess = centre[0] + spread[0] * inverse(values)[0]
            given = {} if y_err is None else given_variances(rows, spread, 1, part)
            errors = resized(errors_like_fitted(fitted, guess.mean(0), examples), given)
            noise = with_noise(fitted, parameters, errors, component)
            xx, xy, yy = noise[..., 0, 0], noise[..., 0, 1], noise[..., 1, 1]
            moved = 0 * yy if straight else np.sqrt(bent * yy) * stratified_normal(rng, values.shape)
            mean, slope = inverse(values - moved)
            variance = (1 - bent) * yy * slope**2
            if x_is == "measured":
                leak = np.nan_to_num(xy / yy)
                mean, variance = (
                    mean + leak * moved - offsets[:, 0],
                    (1 - bent) * yy * (slope - leak) ** 2 + xx - leak * xy,
                )
            mean, sd = centre[0] + spread[0] * mean, spread[0] * np.sqrt(np.maximum(variance, 0)) + 0 * mean
            mean, sd = out_of_logarithms(of_x, mean, sd, rng)
            result[:, :, part] = of_x.restore(guess), mean + sd * rng.standard_normal(sd.shape), mean, sd
    result[:, :, np.broadcast_to(rows.weight[0] == 0, rows.size)] = np.nan
    low, high = centre[0] + spread[0] * inverse.reach
    guesses, new, means, sds = result
    about = notes_on(fit, group), fit.layout.units[:1], x_is, fit.layout.names[0]
    return Prediction(guesses, new, means, sds, (low, high), *about)


class _Inverse:
    """Standardised x from y for each draw, with the slope dx/dy."""

    def __init__(self, fitted: Fitted, parameters: ParameterDraws, within: list[Numbers] | None) -> None:
        self.straight, self.reach = not fitted.likelihood.curved, np.array([-np.inf, np.inf])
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

    def __call__(self, y: Floats) -> tuple[Floats, Floats]:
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
