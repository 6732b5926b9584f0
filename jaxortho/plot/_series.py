"""A line for each group, and for each level of the categories."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxortho._data.categories import codes_of
from jaxortho._data.keys import key_as_text
from jaxortho._readings.axes import axis_of
from jaxortho._results.draws import fitted_of, parameter_draws
from jaxortho._results.fit import Fit
from jaxortho._results.groups import draws_in_group
from jaxortho._results.prediction import tails
from jaxortho._runtime.array_types import Array
from jaxortho.plot._canvas import PALETTE
from jaxortho.plot._rows import Points, fitted_y

_MOST_LINES = 100


class Series(NamedTuple):
    member: Array  # of each row
    groups: Array  # each one's number in the fit
    labels: list[str]

    @property
    def colours(self) -> Array:
        return np.array(PALETTE)[self.member % len(PALETTE)]


def series_of(result: Fit, points: Points) -> Series | None:
    groups, categories = fitted_of(result).groups, result.layout.categories
    varies = groups is not None and points.group is not None and bool(groups.varying.of_surface)
    if not (varies or categories):
        return None
    numbers = groups.numbers_of(points.group) if groups and varies else np.full(len(points.z), -1)
    traits = np.column_stack([numbers, *(codes_of(own, points.z) for own in categories)]).astype(int)
    distinct, member = np.unique(traits, axis=0, return_inverse=True)
    labels = []
    for number, *codes in distinct:
        key = [key_as_text(groups.keys[number]) if number >= 0 else "a new group"] if groups and varies else []
        labels.append(", ".join([*key, *(f"{own.name}={own.levels[code]}" for own, code in zip(categories, codes))]))
    return Series(member.ravel(), distinct[:, 0], labels)


def following_the_curve(result: Fit, grid: Array, as_x: Callable[[Array], Array], response: int) -> Array:
    """The even `grid`, with as many points again where a curve is steep, so that a narrow peak comes out smooth."""
    if not fitted_of(result).likelihood.curved:
        return grid
    fine = np.linspace(grid[0], grid[-1], 2**14)
    rise = np.cumsum(np.nan_to_num(np.sqrt(abs(np.diff(fitted_y(result, as_x(fine))[0, :, response], 2)))) + 1e-300)
    return np.union1d(grid, np.interp(np.linspace(0, rise[-1], len(grid)), rise, fine[1:-1]))


def draw_series(
    ax: Any, result: Fit, series: Series, z: Array, across: int, level: float, response: int
) -> dict[str, Any]:
    """Each over its own rows' range. A few also get their bands and their names."""
    fitted, axis, few = fitted_of(result), axis_of(result.axes, across), len(series.labels) <= len(PALETTE)
    common, along, lines, bands = parameter_draws(result, 512 if few else 64), axis.apply(z[:, across]), [], []
    least_width = 0.04 * np.ptp(along[np.isfinite(along)])

    def as_x(row: Array, grid: Array) -> Array:
        return np.where(np.arange(result.layout.p) == across, axis.restore(grid)[:, None], row[: result.layout.p])

    for index in np.unique(np.linspace(0, len(series.labels) - 1, _MOST_LINES).astype(int)):
        if not len(own := np.flatnonzero((series.member == index) & np.isfinite(along))):
            continue
        margin, to_x = max(least_width - np.ptp(along[own]), 0.0) / 2, partial(as_x, z[own[0]])
        grid: Array = np.linspace(along[own].min() - margin, along[own].max() + margin, 64)
        grid, colour = following_the_curve(result, grid, to_x, response), PALETTE[index % len(PALETTE)]
        number = int(series.groups[index])
        y = fitted_y(result, to_x(grid), common if number < 0 else draws_in_group(fitted, common, number))[
            ..., response
        ]
        style = {"label": series.labels[index]} if few else {"linewidth": 0.8, "alpha": 0.7}
        lines += ax.plot(axis.restore(grid), np.mean(y, 0), color=colour, zorder=4, **style)
        if few:
            band = np.quantile(y, tails(level), axis=0)
            bands.append(ax.fill_between(axis.restore(grid), *band, color=colour, alpha=0.2, linewidth=0, zorder=2))
    return {"lines": lines, "bands": bands}
