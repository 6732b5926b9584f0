"""Pictures that hold a fit against its rows."""

from typing import Any

import numpy as np
import scipy.special

from jaxortho._data.dataset import Dataset
from jaxortho._readings.axes import applied, axis_of
from jaxortho._results import checks as _checks
from jaxortho._results import prior_predictive as _priors
from jaxortho._results.draws import parameter_draws, surface_of
from jaxortho._results.fit import Fit
from jaxortho._results.predict_y import predict
from jaxortho._results.prediction import tails
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import NOT_NORMAL_DISTANCES
from jaxortho.plot._canvas import ALERT, FAINT, FIT, POINTS, Drawn, axes_for, cloud, legend, set_labels
from jaxortho.plot._rows import draw_limits, fitted_y, points_of


def residuals(result: Fit, ax: Any = None, *, data: Dataset | None = None, rows: Any = None) -> Drawn:
    """The first response's vertical residuals beside the orthogonal ones, each against its own fitted value.

    Noise in x tilts the vertical residuals even when the model is right. The orthogonal ones should be level.
    Rows in groups are measured from their group's own surface.
    """
    surface_of(result, "plot.residuals", explicit=True)
    ax, p = axes_for(ax, 1, 2, figsize=(9, 3.8)), result.layout.p
    require(np.size(ax) == 2, "plot.residuals draws on a pair of axes.")
    with numerics():
        points, of_y, name = points_of(result, data, rows), axis_of(result.axes, p), result.axis_labels[p]
        has_x = (points.limit[:, :p] == 0).all(1) & np.isfinite(applied(result.axes, points.z)).all(1)
        z, side, index = points.z[has_x], points.limit[has_x, p], points.index[has_x]
        fitted = of_y.apply(_fitted_in_groups(result, z[:, :p], None if points.group is None else points.group[has_x]))
    vertical, plain = np.column_stack([fitted, of_y.apply(z[:, p]) - fitted]), side == 0
    index = index[plain]
    true_y = np.reshape(_checks.true_points(result, data=data, rows=index).y, (len(index), -1))[:, 0]  # type: ignore[arg-type]
    orthogonal = np.median(_checks.distances(result, data=data, rows=index, draws=10).raw, 0)
    artists = {
        "vertical": cloud(ax[0], *vertical[plain].T),
        "orthogonal": cloud(ax[1], of_y.apply(true_y), orthogonal),
    } | draw_limits(ax[0], vertical, np.column_stack([0 * side, side]))
    if not plain.all():
        legend(ax[0])
    set_labels(ax[0], f"fitted {name} at the measured x", "vertical residual")
    set_labels(ax[1], f"estimated true {name}", "orthogonal distance")
    for own in ax:
        own.axhline(0, color=FIT, zorder=4)
    return Drawn(ax, artists)


def _fitted_in_groups(result: Fit, x: Array, keys: Array | None) -> Array:
    if keys is None or not result.groups:
        return fitted_y(result, x)[0, :, 0]
    return predict(result, x, x_is="exact", group=keys, draws=40).estimate.reshape(len(x), -1)[:, 0]


def bland_altman(
    result: Fit,
    ax: Any = None,
    *,
    data: Dataset | None = None,
    rows: Any = None,
    relative: bool = False,
    level: float = 0.95,
) -> Drawn:
    """Two methods' difference y - x against their mean, with its mean, its limits of agreement and the fitted bias.

    `relative` gives the differences in percent of the mean, as suits errors that grow with the value.
    """
    surface_of(result, "plot.bland_altman", explicit=True)
    require(len(result.layout.names) == 2, "plot.bland_altman compares one x with one y.")
    require(len(set(result.layout.units) - {""}) < 2, "plot.bland_altman needs x and y in the same unit.")

    def view(x: Array, y: Array) -> tuple[Array, Array]:
        return (x + y) / 2, 200 * (y - x) / (x + y) if relative else y - x

    with numerics():
        points, ax = points_of(result, data, rows), axes_for(ax)
        z = points.z[(points.limit == 0).all(1) & np.isfinite(points.z).all(1)]
        require(len(z) > 2, "plot.bland_altman needs three rows that are no limits.")
        require(not relative or (z.sum(1) > 0).all(), "relative=True needs values above 0.")
        grid = np.linspace(z[:, 0].min(), z[:, 0].max(), 128)
        fitted = fitted_y(result, grid[:, None], parameter_draws(result, 1000))[..., 0]
        (middle, difference), (along, bias) = view(*z.T), view(grid, np.median(fitted, 0))
        band = np.quantile(view(grid, fitted)[1], tails(level), axis=0)
    # Where a new difference falls, if they are Gaussian.
    reach = scipy.special.stdtrit(len(z) - 1, tails(level)[1]) * difference.std(ddof=1) * np.sqrt(1 + 1 / len(z))
    artists = {"points": cloud(ax, middle, difference), "zero": ax.axhline(0, color=FAINT, linewidth=0.8)}
    artists["mean"] = ax.axhline(difference.mean(), color=ALERT, label=f"mean difference, {difference.mean():.3g}")
    artists["limits"] = [ax.axhline(difference.mean() + own, color=ALERT, linestyle="--") for own in (-reach, reach)]
    artists["limits"][0].set_label(f"{level:.0%} limits of agreement")
    (artists["bias"],) = ax.plot(along, bias, color=FIT, label=f"fitted bias, with its {level:.0%} band")
    artists["band"] = ax.fill_between(along, *band, color=FIT, alpha=0.25, linewidth=0)
    x, y = result.layout.names
    set_labels(ax, f"mean of {x} and {y}", f"{y} - {x}" + ", % of their mean" * relative)
    legend(ax)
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
