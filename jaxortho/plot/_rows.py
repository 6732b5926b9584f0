"""A fit's rows as they were given, with their errors, limits and cuts."""

from typing import Any, NamedTuple

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.rows import Rows, covariance_matrices, full
from jaxortho._readings.axes import applied, restored
from jaxortho._results.draws import central, fitted_of, surface_at, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.selection import Selection
from jaxortho._runtime.array_types import Array
from jaxortho.plot._canvas import ALERT, FAINT, MOST_MARKERS, POINTS, cloud

_MOST_ROWS = 200_000
_ARROWS = {(0, -1): "<", (0, 1): ">", (1, -1): "v", (1, 1): "^"}  # by the picture's axis and the side


class Points(NamedTuple):
    """In the units given. Arrays lead with the rows."""

    z: Array  # (rows, columns), with NaN for a blank
    cov: Any  # (rows, columns, columns), or None where the rows are too many. It has the minus of asymmetric bars
    plus: Array  # (rows, columns): the plus bars, and NaN in symmetric columns
    limit: Array  # (rows, columns)
    cuts: dict[int, Array]  # by column
    index: Array  # type: ignore[assignment]
    group: Array | None = None  # each row's key


def points_of(result: Fit, data: Dataset | None, rows: Any) -> Points:
    selection, width = Selection(result, data, rows, _MOST_ROWS, as_given=True), len(result.layout.names)
    few, cuts = len(selection.index) <= MOST_MARKERS, sorted(selection.data.cuts)

    def read(block: Rows) -> Array:
        block, stated = full(block), block.detail and full(block).detail
        z, plus, limit = np.array(block.z[0]), np.full(block.z.shape[1:], np.nan), np.zeros(block.z.shape[1:])
        for column, sides in (
            (block.x_limit or {}) | ({} if block.limit is None else {width - 1: block.limit})
        ).items():
            limit[column] = sides[0]
        for column, own in stated.plus.items() if stated else ():
            plus[column] = own[0]
        for column, own in stated.blank.items() if stated else ():
            z[column, own[0] > 0] = np.nan
        cov = [covariance_matrices(block)[0].reshape(-1, width**2).T] if few else []
        return np.concatenate([z, plus, limit, *(stated.cuts[key][:, 0] for key in cuts), *cov])

    found = selection.collect(read).T
    counted = np.isfinite(found[:, width - 1])
    z, plus, limit, at_cuts, cov = np.split(found[counted], np.cumsum([width, width, width, len(cuts)]), 1)
    by_column = {column: own for (column, _), own in zip(cuts, at_cuts.T)}
    index, given, factor = selection.index[counted], selection.data, _factor_of_bars(result)
    group = None if given.groups is None else given.group_keys[given.groups[0, index].astype(int)]  # type: ignore[index]
    matrices = cov.reshape(-1, width, width) * factor**2 if few else None
    return Points(z, matrices, plus * factor, limit, by_column, index, group)


def _factor_of_bars(result: Fit) -> float:
    """Bars that are known only up to a factor are drawn at their fitted size."""
    scaled = fitted_of(result).likelihood.noise.scatter == "errors" and not result.rule.trusts_bars
    return float(result.estimate["sigma"]) if scaled else 1.0


def fitted_y(result: Fit, x: Array, draws: Array | None = None) -> Array:
    """(draws, rows, responses) in the units given; for an implicit model, g itself."""
    fitted, p, axes = surface_of(result, "This plot"), result.layout.p, result.axes
    (centre, spread, _), x = fitted.frame, applied(axes[:p], x)
    found = surface_at(fitted, central(fitted)[None] if draws is None else draws, ((x - centre[:p]) / spread[:p])[None])
    return restored(axes[p:], centre[p:] + spread[p:] * found) if result.layout.q else found


def _faint_lines(ax: Any, lines: Array, rows: int) -> Any:
    from matplotlib.collections import LineCollection

    style = {"colors": FAINT, "linewidths": 0.7, "alpha": float(np.clip(8 / np.sqrt(max(rows, 1)), 0.15, 0.8))}
    return ax.add_collection(
        LineCollection(list(lines), zorder=2, **style), autolim="log" not in (ax.get_xscale(), ax.get_yscale())
    )


def _ellipses(ax: Any, z: Array, cov: Array) -> Any:
    """One standard deviation. Drawn as outlines, so that a bar in one column alone still shows."""
    sd = np.sqrt(np.maximum(cov.diagonal(axis1=1, axis2=2), 0))
    lag = np.arccos(np.clip(np.nan_to_num(cov[:, 0, 1] / sd.prod(1)), -1, 1))[:, None]
    turn = np.linspace(0, 2 * np.pi, 33)
    return _faint_lines(
        ax, z[:, None] + sd[:, None] * np.stack([np.cos(turn + 0 * lag), np.cos(turn - lag)], -1), len(z)
    )


def _bars(ax: Any, z: Array, minus: Array, plus: Array) -> Any:
    ends = [np.stack([z - minus * along, z + plus * along], 1) for along in np.eye(2)]
    return _faint_lines(ax, np.concatenate(ends), len(z))


def draw_limits(ax: Any, z: Array, limit: Array) -> dict[str, Any]:
    """Both are (rows, 2), along the picture's axes."""
    artists = {}
    for (along, side), marker in _ARROWS.items():
        if (own := np.flatnonzero(limit[:, along] == side)[:MOST_MARKERS]).size:
            name = f"{'upper' if side < 0 else 'lower'} limits" + " on x" * (along == 0)
            artists[name] = ax.scatter(
                *z[own].T, s=22, marker=marker, facecolors="none", edgecolors=POINTS, label=name, zorder=3
            )
    return artists


def draw_rows(ax: Any, points: Points, logged: tuple[bool, bool], colours: Array | None = None) -> dict[str, Any]:
    """Of two columns. On a log axis, a reading within a bar of 0 or below is drawn as a limit two bars higher."""
    z, cov, plus, limit, cuts, *_ = points
    z, limit, artists = np.array(z), np.array(limit), {}
    minus = np.zeros(z.shape) if cov is None else np.sqrt(np.maximum(cov.diagonal(axis1=1, axis2=2), 0))
    two_sided, plus = any(logged) or not np.isnan(plus).all(), np.where(np.isnan(plus), minus, plus)
    ax.set(**{name: "log" for name, own in zip(("xscale", "yscale"), logged) if own})
    faint = (z <= minus) & logged & (limit == 0)
    z[faint], limit[faint] = np.where(plus > 0, np.maximum(z, 0) + 2 * plus, np.nan)[faint], -1
    plain = (limit == 0).all(1) & ~np.isnan(z[:, 0])
    artists["points"] = cloud(
        ax, z[plain, 0], z[plain, 1], "rows" if colours is None else None, None if colours is None else colours[plain]
    )
    if cov is not None and cov.any():
        sizes = (own * (limit == 0) for own in (minus, plus))
        artists |= {"bars": _bars(ax, z, *sizes)} if two_sided else {"ellipses": _ellipses(ax, z, cov)}
    artists |= draw_limits(ax, z, limit)
    if (own := np.flatnonzero(np.isnan(z[:, 0]) & ~faint[:, 0])[:MOST_MARKERS]).size:
        at_the_edge = {"transform": ax.get_yaxis_transform(), "color": FAINT, "label": "x is blank"}
        (artists["blanks"],) = ax.plot(np.full(len(own), 0.01), z[own, 1], "_", **at_the_edge)
    for along, values in cuts.items():
        style, name = {"color": ALERT, "label": "the cut", "zorder": 4}, "cut" + " in x" * (along == 0)
        if np.ptp(values) == 0:
            artists[name] = (ax.axhline if along else ax.axvline)(values[0], linestyle=":", **style)
        else:
            own = np.where(np.arange(2) == along, values[:, None], z)[:MOST_MARKERS]
            (artists[name],) = ax.plot(*own.T, "_" if along else "|", markersize=4, **style)
    return artists
