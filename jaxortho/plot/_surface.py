"""The rows with the fitted surface."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._readings.axes import applied, axis_of, restored
from jaxortho._results import checks as _checks
from jaxortho._results.draws import parameter_draws, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.predict_y import predict
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require
from jaxortho.plot._canvas import ALERT, FAINT, FIT, MOST_MARKERS, PALETTE, POINTS, Drawn, axes_for, legend, set_labels
from jaxortho.plot._rows import Points, draw_rows, fitted_y, points_of
from jaxortho.plot._series import draw_series, following_the_curve, series_of


def fit(
    result: Fit,
    ax: Any = None,
    *,
    data: Dataset | None = None,
    rows: Any = None,
    level: float = 0.95,
    response: int = 0,
    identity: bool = False,
) -> Drawn:
    """The rows with their errors, limits, cuts and outliers, and the fitted surface with its bands.

    Groups and categories get a line each. Several numeric predictors are seen edge-on: y against the fitted value.
    `response` picks one of several, and `identity` adds the line y = x.
    """
    surface_of(result, "plot.fit")
    names, p, q = result.layout.names, result.layout.p, result.layout.q
    require(q or p == 2, "An implicit surface can be drawn in two dimensions only. Use plot.distances.")
    require(0 <= response < max(q, 1), f"response must be below {max(q, 1)}.")
    numeric = [column for column in range(p) if column not in result.layout.contrasts]
    ax, column, edge_on = axes_for(ax), p + response if q else 1, bool(q) and len(numeric) != 1
    across = column if edge_on else numeric[0]
    with numerics():
        points = points_of(result, data, rows)
        logged = axis_of(result.axes, across).logged, axis_of(result.axes, column).logged
        seen = _edge_on(result, points, response) if edge_on else _pair(points, across, column)
        series = None if edge_on or not q else series_of(result, points)
        artists, (x, y), z, index = (
            draw_rows(ax, seen, logged, series and series.colours),
            seen.z.T,
            points.z,
            points.index,
        )
        if result.model.outliers:
            own = np.flatnonzero(_checks.true_points(result, data=data, rows=index).outlier_probability > 0.5)[
                :MOST_MARKERS
            ]
            artists["outliers"] = ax.scatter(
                x[own], y[own], s=60, facecolors="none", edgecolors=ALERT, label="probable outliers", zorder=4
            )
        if series:
            artists |= draw_series(ax, result, series, z, across, level, response)
        if not q:
            artists |= _contours(ax, result, z)
        elif edge_on or not result.layout.categories:
            artists |= _surface(ax, result, z, x, level, response)
    if identity:
        ends = ax.dataLim.intervalx  # points outside the data would stretch the axes
        artists["identity"] = ax.axline(
            *np.column_stack([ends, ends]), color=FAINT, linestyle="--", label="y = x", zorder=1
        )
    set_labels(ax, f"fitted {names[column]}, from {p} predictors" if edge_on else names[across], names[column])
    legend(ax, "upper left" if len(z) > MOST_MARKERS else "best")
    return Drawn(ax, artists)


def _pair(points: Points, *columns: int) -> Points:
    (z, cov, plus, limit, cuts, index, _), both = points, list(columns)
    cuts = {both.index(own): values for own, values in cuts.items() if own in both}
    return Points(
        z[:, both], None if cov is None else cov[:, both][..., both], plus[:, both], limit[:, both], cuts, index
    )


def _edge_on(result: Fit, points: Points, response: int) -> Points:
    """The fitted value, with the error that the predictors give it, and the response."""
    (z, cov, *_), p = points, result.layout.p
    pair, view = _pair(points, 0, p + response), np.zeros((len(z), 2, z.shape[1]))
    x, view[:, 1, p + response] = fitted_y(result, z[:, :p])[0, :, response], 1.0
    for j, step in enumerate(1e-4 * np.nanstd(z[:, :p], 0) if cov is not None else ()):
        view[:, 0, j] = np.nan_to_num((fitted_y(result, z[:, :p] + step * np.eye(p)[j])[0, :, response] - x) / step)
    sides = np.sign((view[:, 0, :p] * points.limit[:, :p]).sum(1))
    values, plus, limit = (
        np.column_stack([first, both[:, 1]])
        for first, both in ((x, pair.z), (np.nan * x, pair.plus), (sides, pair.limit))
    )
    cuts = {along: cut for along, cut in pair.cuts.items() if along}
    return Points(values, None if cov is None else view @ cov @ view.mT, plus, limit, cuts, points.index)


def _surface(ax: Any, result: Fit, z: Array, along: Array, level: float, response: int) -> dict[str, Any]:
    p, axes = result.layout.p, result.axes
    across = axis_of(axes, 0 if p == 1 else p)
    shown = np.clip(along, *ax.dataLim.intervalx) if across.logged else along
    along = across.apply(np.where(np.isfinite(across.apply(along)), shown, np.nan))
    grid: Array = np.linspace(np.nanmin(along), np.nanmax(along), 128)
    if p == 1:
        grid = across.restore(following_the_curve(result, grid, lambda own: across.restore(own)[:, None], response))
        x: Array = grid[:, None]
    else:
        # The path through the cloud along which the fitted value changes.
        usable = np.isfinite(along)
        x = np.polynomial.polynomial.polyval(
            grid - grid.mean(),
            np.polynomial.polynomial.polyfit(along[usable] - grid.mean(), applied(axes[:p], z[usable, :p]), 1),
        ).T
        x = restored(axes[:p], x)
        grid = np.asarray(fitted_y(result, x))[0, :, response]
    found, varies = predict(result, x, x_is="exact"), bool(result.groups and result.model.varying_names)
    # A prediction is for a new group, and the band is to be that of the common surface.
    common = replace(found, guesses=np.asarray(fitted_y(result, x, parameter_draws(result, 1000)))) if varies else found

    def own(array: Array) -> Array:
        return array.reshape(len(grid), -1)[:, response]

    caveat = ", were the scatter even" if result.figures.calibrated.uneven else ""
    caveat += ", in a new group" * varies
    shade, artists = {"color": FAINT if varies else FIT, "linewidth": 0, "zorder": 2}, {}
    if p > 1 and surface_of(result, "plot.fit").likelihood.noisy:
        # Seen edge-on, all the noise in x runs across the page, and the cloud looks flatter than the surface.
        guess = own(predict(result, x, draws=100).estimate)
        (artists["guess"],) = ax.plot(grid, guess, "--", color=ALERT, label="best guess at a measured x", zorder=5)
    style = {"color": POINTS, "label": "common fit"} if varies else {"color": FIT, "label": "fit"}
    artists["line"] = ax.plot(grid, own(common.estimate), zorder=5, **style)[0]
    band, interval = f"{level:.0%} band of the fit", f"{level:.0%} of y at a true x{caveat}"
    artists["band"] = ax.fill_between(
        grid, *map(own, common.band(level)), alpha=0.4 - 0.2 * varies, label=band, **shade
    )
    if not varies or len(result.groups) > len(PALETTE):  # for a few groups it would dwarf the rows
        artists["interval"] = ax.fill_between(
            grid, *map(own, found.interval(level)), alpha=0.12, label=interval, **shade
        )
    return artists


def _contours(ax: Any, result: Fit, z: Array) -> dict[str, Any]:
    margin = 0.15 * np.ptp(z, axis=0)
    mesh = np.meshgrid(*np.linspace(z.min(0) - margin, z.max(0) + margin, 128).T)
    points = np.stack(mesh, -1).reshape(-1, 2)
    draws = fitted_y(result, points, parameter_draws(result, 30)).reshape(-1, 128, 128)
    band = [ax.contour(*mesh, g, [0], colors=FIT, alpha=0.15, linewidths=0.7) for g in draws]
    ax.plot([], [], color=FIT, label="fit, and 30 draws")
    return {"line": ax.contour(*mesh, fitted_y(result, points).reshape(128, 128), [0], colors=FIT), "band": band}
