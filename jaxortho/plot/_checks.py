"""Pictures that hold a fit against its rows."""

from typing import Any

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._readings.axes import applied, axis_of
from jaxortho._results import checks as _checks
from jaxortho._results import prior_predictive as _priors
from jaxortho._results.draws import surface_of
from jaxortho._results.fit import Fit
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import NOT_NORMAL_DISTANCES
from jaxortho.plot._canvas import ALERT, FAINT, FIT, POINTS, Drawn, axes_for, cloud, set_labels
from jaxortho.plot._rows import fitted_y, points_of


def residuals(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None) -> Drawn:
    """The first response's vertical residuals beside the orthogonal ones, each against its own fitted value.

    Noise in x tilts the vertical residuals even when the model is right. The orthogonal ones should be level.
    """
    surface_of(result, "plot.residuals", explicit=True)
    ax, p = axes_for(ax, 1, 2, figsize=(9, 3.8)), result.layout.p
    require(np.size(ax) == 2, "plot.residuals draws on a pair of axes.")
    with numerics():
        points, of_y, name = points_of(result, data, rows), axis_of(result.axes, p), result.axis_labels[p]
        plain = (points.limit == 0).all(1) & np.isfinite(applied(result.axes, points.z)).all(1)
        z, index = points.z[plain], points.index[plain]
        fitted = of_y.apply(fitted_y(result, z[:, :p])[0, :, 0])
    true_y = np.reshape(_checks.true_points(result, data=data, rows=index).y, (len(z), -1))[:, 0]  # type: ignore[arg-type]
    orthogonal = np.median(_checks.distances(result, data=data, rows=index, draws=10).raw, 0)
    artists = {
        "vertical": cloud(ax[0], fitted, of_y.apply(z[:, p]) - fitted),
        "orthogonal": cloud(ax[1], of_y.apply(true_y), orthogonal),
    }
    set_labels(ax[0], f"fitted {name} at the measured x", "vertical residual")
    set_labels(ax[1], f"estimated true {name}", "orthogonal distance")
    for own in ax:
        own.axhline(0, color=FIT, zorder=4)
    return Drawn(ax, artists)


def pairs(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, columns: Any = None) -> Drawn:
    """Each pair of data columns, with histograms on the diagonal. By default the last eight columns."""
    names = result.layout.names
    require(all(name in names for name in columns or ()), f"columns must be among {list(names)}.")
    chosen = [names.index(name) for name in columns] if columns else list(range(len(names)))[-8:]
    size = len(chosen)
    ax = axes_for(ax, size, size, figsize=(1.5 * size + 1.5,) * 2, sharex="col", squeeze=False)
    require(np.shape(ax) == (size, size), f"plot.pairs draws on a {size} by {size} grid of axes.")
    with numerics():
        z, names = applied(result.axes, points_of(result, data, rows).z), result.axis_labels
        z[~np.isfinite(z)] = np.nan
    artists = {}
    for (row, column), own in np.ndenumerate(ax):
        across, up = chosen[column], chosen[row]
        if column > row:
            own.set_visible(False)
            continue
        if column == row:
            artists[names[up]] = own.hist(z[:, up], bins=30, color=FAINT)[2]
            own.set_yticks([])
        else:
            artists[f"{names[up]} against {names[across]}"] = cloud(own, z[:, across], z[:, up])
        set_labels(own, names[across] if row == size - 1 else "", names[up] if column == 0 and row else "")
    return Drawn(ax, artists)


def distances(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, draws: int = 30) -> Drawn:
    """Histograms of the standardised distances, one for each draw, against the standard normal."""
    found, ax = _checks.distances(result, data=data, rows=rows, draws=draws).standardised, axes_for(ax)
    found = found[:, np.isfinite(found).all(0)]
    require(found.size, "No row has a distance to draw.")
    reach = max(4.0, float(np.quantile(abs(found[0]), 0.995)))
    edges, grid = (
        np.linspace(-reach, reach, int(np.clip(2 * found.shape[1] ** 0.4, 9, 61))),
        np.linspace(-reach, reach, 200),
    )
    heights = [np.histogram(own, edges)[0] / (len(own) * np.diff(edges)) for own in found]
    steps = [ax.stairs(own, edges, color=POINTS, alpha=max(0.15, 1 / len(found))) for own in heights]
    (normal,) = ax.plot(grid, np.exp(-0.5 * grid**2) / np.sqrt(2 * np.pi), color=ALERT, label="standard normal")
    set_labels(ax, "standardised distance", "density")
    ax.legend(fontsize="small")
    return Drawn(ax, {"distances": steps, "normal": normal})


def normality(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, draws: int = 100) -> Drawn:
    """The p-values of `normality`, on a log scale, with its threshold."""
    found, ax = _checks.normality(result, data=data, rows=rows, draws=draws), axes_for(ax)
    p_values = np.maximum(found.p_values, 1e-30)
    bars = ax.hist(p_values, np.geomspace(min(p_values.min() / 2, 1e-3), 1, 40), color=FAINT)[2]
    threshold = ax.axvline(NOT_NORMAL_DISTANCES, color=ALERT, label="threshold for the median")
    ax.set_xscale("log")
    set_labels(ax, "p-value of the normality test", "draws")
    ax.legend(fontsize="small")
    return Drawn(ax, {"p-values": bars, "threshold": threshold})


def prior_predictive(
    result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None, draws: int = 100, seed: int = 0
) -> Drawn:
    """The distribution of (the first) y under each draw from the priors, against the observed one."""
    found, ax = _priors.prior_predictive(result, data=data, rows=rows, draws=draws, seed=seed), axes_for(ax)
    shares, count = np.linspace(0, 1, 201), len(found.observed)
    implied = np.nanquantile(found.y.reshape(draws, count, -1)[..., 0], shares, axis=1)
    observed = np.nanquantile(found.observed.reshape(count, -1)[:, 0], shares)
    lines = ax.plot(implied, shares, color=FIT, alpha=0.2, linewidth=0.8)
    lines[0].set_label("draws from the priors")
    (line,) = ax.plot(observed, shares, color=ALERT, linewidth=2, label="observed")
    # Weak priors reach very far. Show their bulk, but never so widely that the data vanish.
    width, (low, high) = np.ptp(observed), np.nanquantile(implied, [0.05, 0.95])
    ax.set_xlim(
        np.clip(low, observed[0] - 5 * width, observed[0]), np.clip(high, observed[-1], observed[-1] + 5 * width)
    )
    set_labels(ax, result.layout.names[result.layout.p], "share of rows below")
    ax.legend(fontsize="small")
    return Drawn(ax, {"priors": lines, "observed": line})
