"""Pictures of a fit, in Matplotlib. Traces, densities and corner plots come from `to_arviz`.

Each function takes `ax=` and returns what it drew: the axes, and the artists by name.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.rows import Rows, covariance_matrices
from jaxortho._pipeline.fits import Fits
from jaxortho._results import checks as _checks
from jaxortho._results import prior_predictive as _priors
from jaxortho._results.draws import central, parameter_draws, surface_at, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.predict_y import predict
from jaxortho._results.selection import Selection
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import NOT_NORMAL_DISTANCES

__all__ = ["Drawn", "batch", "distances", "fit", "normality", "pairs", "prior_predictive", "residuals"]

_POINTS, _FIT, _ALERT, _FAINT = "#30475e", "#0072b2", "#d55e00", "#8a97a3"
_MOST_MARKERS = 3000  # more rows are drawn as a density
_MOST_ROWS = 200_000


class Drawn(NamedTuple):
    ax: Any
    artists: dict[str, Any]

    def _ipython_display_(self) -> None:
        """In a notebook the picture is the output."""


def _axes(ax: Any, *grid: int, **options: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(*grid, layout="constrained", **options)[1] if ax is None else ax


def _label(ax: Any, x: str = "", y: str = "") -> None:
    """Column names are text, whatever they hold."""
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def _cloud(ax: Any, x: Array, y: Array, label: str | None = None) -> Any:
    if len(x) > _MOST_MARKERS:
        return ax.hexbin(x, y, gridsize=70, bins="log", cmap="Greys", mincnt=1, linewidths=0, zorder=1)
    return ax.scatter(x, y, s=np.clip(3000 / max(len(x), 1), 4, 20), color=_POINTS, linewidths=0, label=label, zorder=3)


class _Points(NamedTuple):
    z: Array  # (rows, columns)
    cov: Any  # (rows, columns, columns), or None where the rows are too many
    limit: Array
    index: Array  # type: ignore[assignment]


def _points(result: Fit, data: Dataset | None, rows: Any) -> _Points:
    selection, width = Selection(result, data, rows, _MOST_ROWS), len(result.layout.names)
    few = len(selection.index) <= _MOST_MARKERS

    def read(block: Rows) -> Array:
        limit = np.zeros((1, 1)) if block.limit is None else block.limit
        parts = [block.z[0], limit, *([covariance_matrices(block)[0].reshape(-1, width**2).T] if few else [])]
        return np.concatenate([np.broadcast_to(part, (len(part), block.size)) for part in parts])

    found = selection.collect(read).T
    counted = np.isfinite(found[:, 0])
    found = found[counted]
    cov = found[:, width + 1 :].reshape(-1, width, width) if few else None
    return _Points(found[:, :width], cov, found[:, width], selection.index[counted])


def _fitted_y(result: Fit, x: Array, draws: Array | None = None) -> Array:
    """(draws, rows, responses) in the user's units; for an implicit model, g itself."""
    fitted, p = surface_of(result, "This plot"), result.layout.p
    centre, spread, _ = fitted.frame
    found = surface_at(fitted, central(fitted)[None] if draws is None else draws, ((x - centre[:p]) / spread[:p])[None])
    return centre[p:] + spread[p:] * found if result.layout.q else found


def _ellipses(ax: Any, x: Array, y: Array, cov: Array) -> Any:
    """One standard deviation. Drawn as outlines, so that a bar in one column alone still shows."""
    from matplotlib.collections import LineCollection

    sd = np.sqrt(np.maximum(cov.diagonal(axis1=1, axis2=2), 0))
    lag = np.arccos(np.clip(np.nan_to_num(cov[:, 0, 1] / sd.prod(1)), -1, 1))[:, None]
    turn = np.linspace(0, 2 * np.pi, 33)
    outlines = np.stack([x[:, None] + sd[:, :1] * np.cos(turn), y[:, None] + sd[:, 1:] * np.cos(turn - lag)], -1)
    faintness = float(np.clip(8 / np.sqrt(len(x)), 0.15, 0.8))
    return ax.add_collection(LineCollection(list(outlines), colors=_FAINT, linewidths=0.7, alpha=faintness, zorder=2))


def fit(
    result: Fit,
    ax: Any = None,
    *,
    data: Dataset | None = None,
    rows: Any = None,
    level: float = 0.95,
    response: int = 0,
) -> Drawn:
    """The rows with their error ellipses, limits and outliers, and the fitted surface with its bands.

    Several predictors are seen edge-on: y against the fitted value. `response` picks one of several.
    """
    surface_of(result, "plot.fit")
    names, p, q = result.layout.names, result.layout.p, result.layout.q
    require(q or p == 2, "An implicit surface can be drawn in two dimensions only. Use plot.distances.")
    require(0 <= response < max(q, 1), f"response must be below {max(q, 1)}.")
    ax, column, edge_on = _axes(ax), p + response if q else 1, bool(q) and p > 1
    with numerics():
        z, cov, limit, index = _points(result, data, rows)
        x, y, view = z[:, 0], z[:, column], np.zeros((len(z), 2, p + q))
        view[:, 0, 0] = view[:, 1, column] = 1.0
        if edge_on:
            x = _fitted_y(result, z[:, :p])[0, :, response]
            for j, step in enumerate(1e-4 * z[:, :p].std(0) if cov is not None else ()):
                view[:, 0, j] = np.nan_to_num(
                    (_fitted_y(result, z[:, :p] + step * np.eye(p)[j])[0, :, response] - x) / step
                )
        artists = {"points": _cloud(ax, x[limit == 0], y[limit == 0], "rows")}
        if cov is not None and cov.any():
            artists["ellipses"] = _ellipses(ax, x, y, view @ cov @ view.mT)
        for side, marker, name in ((-1, "v", "upper limits"), (1, "^", "lower limits")):
            if (own := np.flatnonzero(limit == side)[:_MOST_MARKERS]).size:
                artists[name] = ax.scatter(
                    x[own], y[own], s=22, marker=marker, facecolors="none", edgecolors=_POINTS, label=name, zorder=3
                )
        if result.model.outliers:
            own = np.flatnonzero(_checks.true_points(result, data=data, rows=index).outlier_probability > 0.5)[
                :_MOST_MARKERS
            ]
            artists["outliers"] = ax.scatter(
                x[own], y[own], s=60, facecolors="none", edgecolors=_ALERT, label="probable outliers", zorder=4
            )
        artists |= _surface(ax, result, z, x, level, response) if q else _contours(ax, result, z)
    _label(ax, f"fitted {names[column]}, from {p} predictors" if edge_on else names[0], names[column])
    ax.legend(loc="upper left" if len(z) > _MOST_MARKERS else "best", fontsize="small", framealpha=0.8)
    return Drawn(ax, artists)


def _surface(ax: Any, result: Fit, z: Array, along: Array, level: float, response: int) -> dict[str, Any]:
    p, grid = result.layout.p, np.linspace(np.nanmin(along), np.nanmax(along), 128)
    if p == 1:
        x = grid[:, None]
    else:
        # The path through the cloud along which the fitted value changes.
        usable = np.isfinite(along)
        x = np.polynomial.polynomial.polyval(
            grid - grid.mean(), np.polynomial.polynomial.polyfit(along[usable] - grid.mean(), z[usable, :p], 1)
        ).T
        grid = np.asarray(_fitted_y(result, x))[0, :, response]
    found = predict(result, x, x_is="exact")

    def own(array: Array) -> Array:
        return array.reshape(len(grid), -1)[:, response]

    caveat = ", were the scatter even" if found.notes else ""
    shade, artists = {"color": _FIT, "linewidth": 0, "zorder": 2}, {}
    if p > 1 and surface_of(result, "plot.fit").likelihood.noisy:
        # Seen edge-on, all the noise in x runs across the page, and the cloud looks flatter than the surface.
        guess = own(predict(result, x, draws=100).estimate)
        (artists["guess"],) = ax.plot(grid, guess, "--", color=_ALERT, label="best guess at a measured x", zorder=5)
    return artists | {
        "line": ax.plot(grid, own(found.estimate), color=_FIT, label="fit", zorder=5)[0],
        "band": ax.fill_between(
            grid, *map(own, found.band(level)), alpha=0.4, label=f"{level:.0%} band of the fit", **shade
        ),
        "interval": ax.fill_between(
            grid, *map(own, found.interval(level)), alpha=0.12, label=f"{level:.0%} of y at a true x{caveat}", **shade
        ),
    }


def _contours(ax: Any, result: Fit, z: Array) -> dict[str, Any]:
    margin = 0.15 * np.ptp(z, axis=0)
    mesh = np.meshgrid(*np.linspace(z.min(0) - margin, z.max(0) + margin, 128).T)
    points = np.stack(mesh, -1).reshape(-1, 2)
    draws = _fitted_y(result, points, parameter_draws(result, 30)).reshape(-1, 128, 128)
    band = [ax.contour(*mesh, g, [0], colors=_FIT, alpha=0.15, linewidths=0.7) for g in draws]
    ax.plot([], [], color=_FIT, label="fit, and 30 draws")
    return {"line": ax.contour(*mesh, _fitted_y(result, points).reshape(128, 128), [0], colors=_FIT), "band": band}


def residuals(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None) -> Drawn:
    """The first response's vertical residuals beside the orthogonal ones, each against its own fitted value.

    Noise in x tilts the vertical residuals even when the model is right. The orthogonal ones should be level.
    """
    surface_of(result, "plot.residuals", explicit=True)
    ax, p, name = _axes(ax, 1, 2, figsize=(9, 3.8)), result.layout.p, result.layout.names[result.layout.p]
    require(np.size(ax) == 2, "plot.residuals draws on a pair of axes.")
    with numerics():
        z, _, limit, index = _points(result, data, rows)
        z, index = z[limit == 0], index[limit == 0]
        fitted = _fitted_y(result, z[:, :p])[0, :, 0]
    true_y = np.reshape(_checks.true_points(result, data=data, rows=index).y, (len(z), -1))[:, 0]  # type: ignore[arg-type]
    orthogonal = np.median(_checks.distances(result, data=data, rows=index, draws=10).raw, 0)
    artists = {"vertical": _cloud(ax[0], fitted, z[:, p] - fitted), "orthogonal": _cloud(ax[1], true_y, orthogonal)}
    _label(ax[0], f"fitted {name} at the measured x", "vertical residual")
    _label(ax[1], f"estimated true {name}", "orthogonal distance")
    for own in ax:
        own.axhline(0, color=_FIT, zorder=4)
    return Drawn(ax, artists)


def pairs(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, columns: Any = None) -> Drawn:
    """Each pair of data columns, with histograms on the diagonal. By default the last eight columns."""
    names = result.layout.names
    require(all(name in names for name in columns or ()), f"columns must be among {list(names)}.")
    chosen = [names.index(name) for name in columns] if columns else list(range(len(names)))[-8:]
    size = len(chosen)
    ax = _axes(ax, size, size, figsize=(1.5 * size + 1.5,) * 2, sharex="col", squeeze=False)
    require(np.shape(ax) == (size, size), f"plot.pairs draws on a {size} by {size} grid of axes.")
    with numerics():
        z = _points(result, data, rows).z
    artists = {}
    for (row, column), own in np.ndenumerate(ax):
        across, up = chosen[column], chosen[row]
        if column > row:
            own.set_visible(False)
            continue
        if column == row:
            artists[names[up]] = own.hist(z[:, up], bins=30, color=_FAINT)[2]
            own.set_yticks([])
        else:
            artists[f"{names[up]} against {names[across]}"] = _cloud(own, z[:, across], z[:, up])
        _label(own, names[across] if row == size - 1 else "", names[up] if column == 0 and row else "")
    return Drawn(ax, artists)


def distances(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, draws: int = 30) -> Drawn:
    """Histograms of the standardised distances, one for each draw, against the standard normal."""
    found, ax = _checks.distances(result, data=data, rows=rows, draws=draws).standardised, _axes(ax)
    found = found[:, np.isfinite(found).all(0)]
    require(found.size, "No row has a distance to draw.")
    reach = max(4.0, float(np.quantile(abs(found[0]), 0.995)))
    edges, grid = (
        np.linspace(-reach, reach, int(np.clip(2 * found.shape[1] ** 0.4, 9, 61))),
        np.linspace(-reach, reach, 200),
    )
    heights = [np.histogram(own, edges)[0] / (len(own) * np.diff(edges)) for own in found]
    steps = [ax.stairs(own, edges, color=_POINTS, alpha=max(0.15, 1 / len(found))) for own in heights]
    (normal,) = ax.plot(grid, np.exp(-0.5 * grid**2) / np.sqrt(2 * np.pi), color=_ALERT, label="standard normal")
    _label(ax, "standardised distance", "density")
    ax.legend(fontsize="small")
    return Drawn(ax, {"distances": steps, "normal": normal})


def normality(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, draws: int = 100) -> Drawn:
    """The p-values of `normality`, on a log scale, with its threshold."""
    found, ax = _checks.normality(result, data=data, rows=rows, draws=draws), _axes(ax)
    p_values = np.maximum(found.p_values, 1e-30)
    bars = ax.hist(p_values, np.geomspace(min(p_values.min() / 2, 1e-3), 1, 40), color=_FAINT)[2]
    threshold = ax.axvline(NOT_NORMAL_DISTANCES, color=_ALERT, label="threshold for the median")
    ax.set_xscale("log")
    _label(ax, "p-value of the normality test", "draws")
    ax.legend(fontsize="small")
    return Drawn(ax, {"p-values": bars, "threshold": threshold})


def prior_predictive(
    result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, draws: int = 100, seed: int = 0
) -> Drawn:
    """The distribution of (the first) y under each draw from the priors, against the observed one."""
    found, ax = _priors.prior_predictive(result, data=data, rows=rows, draws=draws, seed=seed), _axes(ax)
    shares, count = np.linspace(0, 1, 201), len(found.observed)
    implied = np.nanquantile(found.y.reshape(draws, count, -1)[..., 0], shares, axis=1)
    observed = np.nanquantile(found.observed.reshape(count, -1)[:, 0], shares)
    lines = ax.plot(implied, shares, color=_FIT, alpha=0.2, linewidth=0.8)
    lines[0].set_label("draws from the priors")
    (line,) = ax.plot(observed, shares, color=_ALERT, linewidth=2, label="observed")
    # Weak priors reach very far. Show their bulk, but never so widely that the data vanish.
    width, (low, high) = np.ptp(observed), np.nanquantile(implied, [0.05, 0.95])
    ax.set_xlim(
        np.clip(low, observed[0] - 5 * width, observed[0]), np.clip(high, observed[-1], observed[-1] + 5 * width)
    )
    _label(ax, result.layout.names[result.layout.p], "share of rows below")
    ax.legend(fontsize="small")
    return Drawn(ax, {"priors": lines, "observed": line})


def batch(fits: Fits, ax: Any = None, *, parameter: str | None = None, level: float = 0.95) -> Drawn:
    """One parameter's estimate and interval in each data set; for over 60, in order of the estimate."""
    require(isinstance(fits, Fits), "plot.batch takes the result of fit_many.")
    spellings = {name: index for index, name in zip(fits.catalogue.estimated, fits.names)}
    spellings |= {label: index for index, label in enumerate(fits.labels)}
    require(parameter is None or parameter in spellings, f"parameter must be one of {list(fits.labels)}.")
    index, ax = spellings[parameter or fits.names[0]], _axes(ax)
    estimate, low, high = (array[:, index] for array in (fits.figures.estimate, *fits.flat_interval(level)))
    few = len(fits) <= 60
    order = np.arange(len(fits)) if few else np.argsort(estimate)
    place = np.unique(np.linspace(0, len(fits) - 1, _MOST_MARKERS).astype(int))
    shown, artists = order[place], {}
    blank = np.isnan(estimate[shown])
    for name, own, colour in (("ok", fits.ok[shown], _FIT), ("not ok", ~fits.ok[shown] & ~blank, _ALERT)):
        if own.any():
            artists[f"intervals, {name}"] = ax.vlines(
                place[own], low[shown][own], high[shown][own], color=colour, alpha=0.7 if few else 0.2
            )
            (artists[name],) = ax.plot(
                place[own], estimate[shown][own], ".", color=_POINTS if name == "ok" else colour, label=name
            )
    if blank.any():
        along_the_bottom = {"transform": ax.get_xaxis_transform(), "color": _ALERT, "label": "no answer"}
        (artists["no answer"],) = ax.plot(place[blank], np.full(blank.sum(), 0.02), "x", **along_the_bottom)
    if few:
        ax.set_xticks(place, map(str, fits.keys), rotation=90 * (len(fits) > 12), parse_math=False, usetex=False)
    if not fits.ok.all():
        ax.legend(fontsize="small")
    _label(
        ax,
        "data set" if few else "data sets, in order of the estimate",
        f"{fits.labels[index]}, with its {level:.0%} interval",
    )
    return Drawn(ax, artists)
