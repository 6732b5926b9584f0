"""Predicting y from a new x."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxortho._data.columns import is_table
from jaxortho._readings.axes import LN_10, axis_of
from jaxortho._results.drawn_noise import with_noise
from jaxortho._results.draws import central, is_batch, parameter_draws, surface_at, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.given_x import DrawnPopulation, GivenX, matrix_root, population_of, standard_deviations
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
from jaxortho._results.prediction import Prediction, for_batch
from jaxortho._runtime.array_types import Floats, Indices
from jaxortho._runtime.arrays import next_power_of_two
from jaxortho._runtime.engine import Engine, numerics
from jaxortho._runtime.exceptions import require, require_choice


def predict(
    fit: Any,
    x: Any,
    *,
    x_is: str = "measured",
    x_err: Any = None,
    y_err: Any = None,
    table: Any = None,
    group: Any = None,
    draws: int | None = None,
    seed: int = 0,
) -> Prediction:
    """The best guess for y at new x, and the distribution of a new y.

    Args:
        fit: a `Fit`; or a batch, whose members are then fitted again, and whose results have an axis over them.
        x: new values, or a table with the fitted columns.
        x_is: `"measured"`, like the fitted rows: x is noisy, so the best guess leans towards the middle
            of the data. Or `"exact"`: x is the true value, and the best guess is the fitted surface.
        x_err: the new rows' errors. By default they are like those of the fitted rows nearby.
        y_err: the same for y; 0 predicts y without measurement error.
        group: with `groups=`, a fitted group's key, or one for each row. None is a new group.
        draws: how many draws of the parameters; by default up to 1,000, fewer for very many rows.
    """
    if is_batch(fit):
        options = {"x_is": x_is, "x_err": x_err, "y_err": y_err, "table": table, "group": group, "seed": seed}
        draws = draw_count(draws, len(fit) * new_rows(x, None, fit.layout, table, "x").size)
        return for_batch(fit, lambda member: predict(member, x, draws=draws, **options))
    fitted = surface_of(fit, "predict", explicit=True)
    require_choice("x_is", x_is, ("measured", "exact"))
    require(x_is == "measured" or x_err is None, 'x_is="exact" takes no x_err.')
    likelihood, (centre, spread, _), p = fitted.likelihood, fitted.frame, fit.layout.p
    table = x if table is None and (is_table(x) or isinstance(x, Mapping)) else table
    with numerics():
        axes, of_y = fit.axes, axis_of(fit.axes, p)
        rows = summarised(new_rows(x, x_err, fit.layout, table, "x"), axes[:p], "x", fitted.frame)
        require(
            not rows.var[0, list(likelihood.noiseless)].any(),
            "x_err is given for a predictor that the fit took as exact.",
        )
        points, given_y = (rows.z[0].T - centre[:p]) / spread[:p], None
        offsets = offsets_like_fitted(fitted, rows.z[0, 0]) + np.zeros((rows.size, 1))
        points = points + offsets[:, :p] * (x_is == "measured" and x_err is None)
        common = parameter_draws(fit, draw_count(draws, rows.size), seed)
        if y_err is not None:
            on_surface = centre[p:] + spread[p:] * surface_at(fitted, central(fitted)[None], points[None])[0]
            readings = new_rows(np.nan_to_num(of_y.restore(on_surface), nan=1.0), y_err, fit.layout, table, "y")
            given_y = summarised(readings, (), "y")
            offsets[:, p:] = ((given_y.z - readings.z)[0].T / spread[p:]) / (
                LN_10 * readings.z[0].T if of_y.logged else 1
            )
        blurred = x_is == "measured" and likelihood.noisy
        per_row = (
            len(common)
            * max(likelihood.population.components, 1)
            * (p + likelihood.q) ** (2 if len(fitted.edges) else 1)
        )
        step = next_power_of_two(2**18 // per_row)
        result = np.empty((4, len(common), rows.size, likelihood.q))

        def parts() -> Iterator[tuple[Floats, DrawnPopulation | None, Indices]]:
            for number, index in rows_by_group(fit, group, table, rows.size):
                parameters = draws_in_group(fitted, common, number, seed)
                population = population_of(fitted, parameters) if blurred else None
                yield from (
                    (parameters, population, index[start : start + step]) for start in range(0, len(index), step)
                )

        def fill(task: tuple[Floats, DrawnPopulation | None, Indices]) -> None:
            (parameters, population, part), rng = task, np.random.default_rng([seed, int(task[2][0])])
            examples, component = draw_row_noise(fitted, parameters, len(points[part]), rng)
            given = {} if x_err is None else given_variances(rows, spread, 0, part)
            given |= {} if given_y is None else given_variances(given_y, spread, p, part)
            if of_y.logged:  # y's error is added afterwards, in the units given
                like_fitted = errors_like_fitted(fitted, rows.z[0, 0, part], examples)[..., p, p]
                bar, given[p] = spread[p] * np.sqrt(given.get(p, like_fitted))[..., None], np.zeros((1, 1))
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
            white, mean = rng.standard_normal(mean.shape), mean - offsets[part, p:] * (not of_y.logged)
            new = mean + (matrix_root(cov) * white[..., None, :]).sum(-1)
            guess, new, mean = (centre[p:] + spread[p:] * own for own in (guess, new, mean))
            sd = spread[p:] * standard_deviations(cov) + 0 * mean
            if of_y.logged:
                guess, (mean, sd) = of_y.restore(guess), out_of_logarithms(of_y, mean, sd, rng)
                # Bars like the fitted ones are kept as shares of the value.
                per_dex = LN_10 * np.median(guess, 0)
                mean, sd = (
                    mean - offsets[part, p:] * spread[p:] * per_dex,
                    np.hypot(sd, bar * (per_dex if given_y is None else 1)),
                )
                new = mean + sd * white
            result[:, :, part] = guess, new, mean, sd

        list(Engine.for_small_work().each(fill, parts()))
    result[:, :, np.broadcast_to(rows.weight[0] == 0, rows.size)] = np.nan
    guesses, new, means, sds = result[..., 0] if likelihood.q == 1 else result
    return Prediction(
        guesses,
        new,
        means,
        sds,
        notes=notes_on(fit, group) + _population_note(fit) * bool(blurred),
        units=fit.layout.units[p:],
        x_is=x_is,
        of=" and ".join(fit.layout.names[p:]),
    )


def _population_note(fit: Fit) -> tuple[str, ...]:
    if not fit.rule.needs.distances and fit.model.population != "flat":
        return ()
    return (
        "This fit has no population of true x, so one Gaussian was assumed. Where x is skewed, the best guess at a "
        'measured x is then off by more than band() allows. Fit by NUTS or MAP with population="auto".',
    )
