"""The rows to predict for: their values in the fit's units, and errors like those of the fitted rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxortho._data.arguments import Arguments
from jaxortho._data.categories import contrasts_of, is_single
from jaxortho._data.columns import Columns, is_table, labelled, magnitudes, misplaced, require_one_index
from jaxortho._data.dataset import Dataset, Layout
from jaxortho._data.frame import Frame
from jaxortho._data.reader import blocks
from jaxortho._data.rows import Rows
from jaxortho._data.units import converted, quantity, step_factor, unit_of
from jaxortho._readings.axes import LN_10, Axes, Axis, axis_of
from jaxortho._readings.logarithms import summary_within
from jaxortho._readings.options import map_entries
from jaxortho._readings.pieces import Column
from jaxortho._results.drawn_noise import noise_components
from jaxortho._results.draws import DEFAULT_PAIRS, MAX_PAIRS, fitted_of
from jaxortho._results.fit import Fit, Fitted
from jaxortho._results.given_x import standard_deviations, stratified_normal
from jaxortho._runtime.array_types import Array, Floats, ParameterDraws
from jaxortho._runtime.arrays import outer
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import NO_PLATEAU


def new_rows(values: Any, errors: Any, layout: Layout, table: Any, argument: str) -> Rows:
    """New values of the x or the y columns, with their errors, in the fit's units. Blank rows get weight 0.

    Their `detail` holds the plus bars of asymmetric columns.
    """
    columns = slice(layout.p) if argument == "x" else slice(layout.p, None)
    names, units = layout.names[columns], layout.units[columns]
    if argument == "x" and layout.categories:
        return _with_categories(values, errors, layout, table)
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
    minus, plus = reader.bars(errors, f"{argument}_err", found, size)
    data = Dataset(own_layout, tuple(found.parts), plus=plus, missing="refuse").with_errors(minus)
    read = [rows for _, rows in blocks(data, max(size, 1))]
    require(read, f"{argument} has no rows.")
    require_one_index(reader.read)
    rows, pairs = read[0], list(zip(given_units, units))
    z = np.stack([converted(own, *pair, argument) for own, pair in zip(rows.z[0], pairs)])[None]
    factors = [1.0 if errors is None else step_factor(*pair, f"{argument}_err") for pair in pairs]
    plus = {column: own * factors[column] for column, own in rows.detail.plus.items()} if plus else {}
    return rows._replace(z=z, var=rows.var * np.square(factors)[:, None], detail=plus)


def _with_categories(values: Any, errors: Any, layout: Layout, table: Any) -> Rows:
    """From the columns as the user has them. Bare numbers are taken as the contrasts themselves."""
    table, plain = values if isinstance(values, Mapping) or is_table(values) else table, layout._replace(categories=())
    if table is None or set(layout.names[: layout.p]) <= set(Columns(table).names):
        return new_rows(values, errors, plain, table, "x")
    source = Columns(table)
    columns = {
        name: source.column(name, "x") for j, name in enumerate(layout.names[: layout.p]) if j not in layout.contrasts
    }
    for category in layout.categories:
        contrasts = contrasts_of(category, source.column(category.name, "x"))
        columns |= {layout.names[column]: own for column, own in zip(category.columns, contrasts.T)}
    numeric = [name for column, name in enumerate(layout.names[: layout.p]) if column not in layout.contrasts]
    if errors is not None and not isinstance(errors, Mapping):
        require(is_single(errors) or len(numeric) == 1, "With categories, x_err is one number or a dict by column.")
        errors = dict.fromkeys(numeric, errors)
    errors = errors and map_entries(
        lambda own: source.column(own, "x_err") if isinstance(own, str) else own, dict(errors)
    )
    return new_rows(columns, errors, plain, None, "x")


def summarised(rows: Rows, axes: Axes, argument: str, frame: Frame | None = None) -> Rows:
    """New rows as one Gaussian for each column, along the model's `axes` for those columns.

    No one Gaussian stands for a faint reading everywhere. With the fitted rows' `frame`, it does so where they lie.
    """
    if not (axes or rows.detail):
        return rows
    found = []
    for index, (reading, variance) in enumerate(zip(rows.z[0], rows.var[0] + 0 * rows.z[0])):
        column = Column(
            reading, np.sqrt(variance), rows.detail[index][0] if index in rows.detail else None, axis_of(axes, index)
        )
        usable = (reading > 0) | (column.moments[1] > 0) | (rows.weight[0] == 0) | (not column.axis.logged)
        require(usable.all(), f"{argument} is 0 or negative. In logarithms, only a reading with an error bar may be.")
        own = np.array(column.summary())
        if frame is not None and column.axis.logged:
            _place_faint(own, column, float(frame.centre[index]), float(frame.spread[index]))
        found.append(own)
    z, var = np.moveaxis(np.array(found), 1, 0)[:, None]
    return rows._replace(z=z, var=var)


def _place_faint(summary: np.ndarray, column: Column, centre: float, spread: float) -> None:
    reading, bar, origin = column.moments[0], np.sqrt(column.moments[1]), column.axis.origin
    faint = np.flatnonzero((reading < NO_PLATEAU * bar) & (bar > 0))
    for own in np.array_split(faint, len(faint) // 4096 + 1):
        value, variance = summary_within(reading[own], bar[own], LN_10 * (centre + origin), LN_10 * spread)
        summary[:, own] = value / LN_10 - origin, variance / LN_10**2


def offsets_like_fitted(fitted: Fitted, first_x: Floats) -> Floats:
    """(rows, columns): the true value less its reading, on average, under bars like those of the fitted rows."""
    if fitted.offsets is None:
        return np.zeros((1, len(fitted.frame.centre)))
    return fitted.offsets.mean(1)[np.searchsorted(fitted.edges, first_x)]


def out_of_logarithms(axis: Axis, means: Floats, sds: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Gaussians in the model's units, one for each draw, as Gaussians in the units given.

    Most of each one's variance is drawn and goes through the power itself, and the rest through its tangent.
    """
    if not axis.logged:
        return axis.restore(means), sds
    values = axis.restore(means + np.sqrt(0.9) * sds * stratified_normal(rng, means.shape))
    return values, np.sqrt(0.1) * LN_10 * values * sds


def draw_count(draws: int | None, rows: int) -> int:
    draws = int(np.clip(DEFAULT_PAIRS // 2 // rows, 20, 1000)) if draws is None else draws
    require(
        draws * rows <= MAX_PAIRS // 4, f"draws x rows is past the limit of {MAX_PAIRS // 4:.1e}. Predict in pieces."
    )
    return draws


def errors_like_fitted(fitted: Fitted, first_x: Floats, examples: Array | None) -> Floats:
    """(draws, rows, columns, columns): one example of the fitted rows' errors for each draw, or their mean."""
    if not len(fitted.edges):
        return fitted.errors
    # Between the middles of two bins, the examples pass from one to the other, so that no band has a step.
    (bins, count), knots = fitted.errors.shape[:2], np.r_[fitted.extent[0, 0], fitted.edges, fitted.extent[1, 0]]
    place = np.clip(np.interp(np.nan_to_num(first_x), knots, np.arange(bins + 1) - 0.5), 0, bins - 1)
    if examples is not None:
        return fitted.errors[(place + (examples * 7 % count + 0.5) / count).astype(int), examples]
    means, below = fitted.errors.mean(1), np.minimum(place.astype(int), bins - 2)
    return (means[below] + (place - below)[:, None, None] * (means[below + 1] - means[below]))[None]


def resized(errors: Floats, variances: dict[int, Array]) -> Floats:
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


def given_variances(rows: Rows, spread: Array, first: int, part: slice | Array) -> dict[int, Array]:
    own = rows.var[0] if rows.var.shape[-1] == 1 else rows.var[0][:, part]
    return {first + j: (var / spread[first + j] ** 2)[None] for j, var in enumerate(own)}


def notes_on(fit: Fit, group: Any) -> tuple[str, ...]:
    """Where the fitted rows differ from what a prediction is of."""
    readings = fitted_of(fit).likelihood.readings
    selected = ("This is for a new row from the whole population, which need not pass the cut.",) * bool(readings.cuts)
    shared = ("New values are taken to be free of the errors that the fitted rows share.",) * bool(readings.shared)
    is_new = group is None and readings.grouped and bool(fit.model.varying_names)
    new = ("This is for a new group, so band() takes in how groups differ. For a fitted one, pass group=.",) * is_new
    return _scatter_notes(fit) + selected + shared + new


def _scatter_notes(fit: Fit) -> tuple[str, ...]:
    if not fit.figures.calibrated.uneven:
        return ()
    band = "band() allows for that, but interval()" if fit.figures.calibrated.method else "band() and interval()"
    return (
        f"The scatter is not even. {band} use{'s' * bool(fit.figures.calibrated.method)} one scatter throughout: "
        "too narrow where it is large, and too wide where it is small.",
    )


def draw_row_noise(
    fitted: Fitted, parameters: ParameterDraws, rows: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For each draw and row: which example of the error bars it takes, and which component of the noise."""
    count = len(parameters)

    def order() -> Array:
        return rng.permuted(np.broadcast_to(np.arange(count)[:, None], (count, rows)), axis=0)

    examples = order() % fitted.errors.shape[1] if len(fitted.edges) else np.zeros((1, 1), int)
    if fitted.likelihood.noise.component_count == 1:
        return examples, np.zeros((1, 1), int)
    return examples, noise_components(fitted, parameters, (order() + 0.5) / count)
