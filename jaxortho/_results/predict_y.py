"""Predicting y from a new x."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxortho._data.columns import is_table
from jaxortho._results.drawn_noise import with_noise
from jaxortho._results.draws import central, parameter_draws, surface_at, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.given_x import GivenX, matrix_root, population_of, standard_deviations
from jaxortho._results.new_rows import (
    draw_count,
    draw_row_noise,
    errors_like_fitted,
    given_variances,
    new_rows,
    resized,
    scatter_notes,
)
from jaxortho._results.prediction import Prediction
from jaxortho._runtime.arrays import next_power_of_two
from jaxortho._runtime.engine import Engine, numerics
from jaxortho._runtime.exceptions import require, require_choice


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
    likelihood, (centre, spread, _), p = fitted.likelihood, fitted.frame, fit.layout.p
    table = x if table is None and (is_table(x) or isinstance(x, Mapping)) else table
    with numerics():
        rows = new_rows(x, x_err, fit.layout, table, "x")
        require(
            not rows.var[0, list(likelihood.noiseless)].any(),
            "x_err is given for a predictor that the fit took as exact.",
        )
        points, given_y = (rows.z[0].T - centre[:p]) / spread[:p], None
        parameters = parameter_draws(fit, draw_count(draws, rows.size), seed)
        if y_err is not None:
            on_surface = centre[p:] + spread[p:] * surface_at(fitted, central(fitted)[None], points[None])[0]
            given_y = new_rows(np.nan_to_num(on_surface), y_err, fit.layout, table, "y")
        blurred = x_is == "measured" and likelihood.noisy
        population = population_of(fitted, parameters) if blurred else None
        per_row = (
            len(parameters)
            * max(likelihood.population.components, 1)
            * (p + likelihood.q) ** (2 if len(fitted.edges) else 1)
        )
        step = next_power_of_two(2**18 // per_row)
        result = np.empty((4, len(parameters), rows.size, likelihood.q))

        def fill(start: int) -> None:
            part, rng = slice(start, start + step), np.random.default_rng([seed, start])
            examples, component = draw_row_noise(fitted, parameters, len(points[part]), rng)
            given = {} if x_err is None else given_variances(rows, spread, 0, part)
            given |= {} if given_y is None else given_variances(given_y, spread, p, part)
            typical, drawn = (
                resized(errors_like_fitted(fitted, rows.z[0, 0, part], own), given) for own in (None, examples)
            )
            noise = with_noise(fitted, parameters, drawn, component)
            if population:
                usual = GivenX(fitted, parameters, population, points[part], with_noise(fitted, parameters, typical))
                own = (
                    usual
                    if drawn is typical and not component.any()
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
    guesses, new, means, sds = result[..., 0] if likelihood.q == 1 else result
    return Prediction(
        guesses,
        new,
        means,
        sds,
        notes=scatter_notes(fit) + _population_note(fit) * bool(blurred),
        units=fit.layout.units[p:],
    )


def _population_note(fit: Fit) -> tuple[str, ...]:
    if not fit.rule.needs.distances and fit.model.population != "flat":
        return ()
    return (
        "This fit has no population of true x, so one Gaussian was assumed. Where x is skewed, the best guess at a "
        'measured x is then off by more than band() allows. Fit by NUTS or MAP with population="auto".',
    )
