"""A batch's estimates side by side."""

from typing import Any

import numpy as np

from jaxortho._data.keys import key_as_text
from jaxortho._pipeline.fits import Fits
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.exceptions import require
from jaxortho.plot._canvas import ALERT, FIT, MOST_MARKERS, POINTS, Drawn, axes_for, set_labels

_WILD = 5  # times the range that the middle half of the intervals cover


def batch(fits: Fits, ax: Any = None, *, parameter: str | None = None, level: float = 0.95) -> Drawn:
    """One parameter's estimate and interval in each data set; for over 60, in order of the estimate."""
    require(isinstance(fits, Fits), "plot.batch takes the result of fit_many.")
    spellings = {name: index for index, name in zip(fits.catalogue.estimated, fits.names)}
    spellings |= {label: index for index, label in enumerate(fits.labels)}
    require(parameter is None or parameter in spellings, f"parameter must be one of {list(fits.labels)}.")
    index, ax = spellings[parameter or fits.names[0]], axes_for(ax)
    estimate, low, high = (array[:, index] for array in (fits.figures.estimate, *fits.flat_interval(level)))
    few = len(fits) <= 60
    order = np.arange(len(fits)) if few else np.argsort(estimate)
    place = np.unique(np.linspace(0, len(fits) - 1, MOST_MARKERS).astype(int))
    shown, artists = order[place], {}
    blank = np.isnan(estimate[shown])
    for name, own, colour in (("ok", fits.ok[shown], FIT), ("not ok", ~fits.ok[shown] & ~blank, ALERT)):
        if own.any():
            artists[f"intervals, {name}"] = ax.vlines(
                place[own], low[shown][own], high[shown][own], color=colour, alpha=0.7 if few else 0.2
            )
            (artists[name],) = ax.plot(
                place[own], estimate[shown][own], ".", color=POINTS if name == "ok" else colour, label=name
            )
    if blank.any():
        along_the_bottom = {"transform": ax.get_xaxis_transform(), "color": ALERT, "label": "no answer"}
        (artists["no answer"],) = ax.plot(place[blank], np.full(blank.sum(), 0.02), "x", **along_the_bottom)
    artists |= _within_reason(ax, place, estimate[shown], low[shown], high[shown])
    if few:
        ax.set_xticks(
            place, map(key_as_text, fits.keys), rotation=90 * (len(fits) > 12), parse_math=False, usetex=False
        )
    if not fits.ok.all() or any("scale" in name for name in artists):
        ax.legend(fontsize="small")
    set_labels(
        ax,
        "data set" if few else "data sets, in order of the estimate",
        f"{fits.labels[index]}, with its {level:.0%} interval",
    )
    return Drawn(ax, artists)


def _within_reason(ax: Any, place: Array, estimate: Array, low: Array, high: Array) -> dict[str, Any]:
    """Limits the axis to the members that are not wild, and points to the others."""
    if np.isfinite(low + high).sum() < 3:
        return {}
    (bottom, top), artists = (
        (np.nanquantile(low, 0.25, method="higher"), np.nanquantile(high, 0.75, method="lower")),
        {},
    )
    ends = np.concatenate([low, estimate, high])
    tame = ends[abs(ends - (bottom + top) / 2) <= _WILD * (top - bottom)]
    if not top > bottom or len(tame) == np.isfinite(ends).sum():
        return {}
    bottom, top = tame.min() - 0.08 * np.ptp(tame), tame.max() + 0.08 * np.ptp(tame)
    ax.set_ylim(bottom, top)
    for name, own, height, marker in (("above", estimate > top, 0.98, "^"), ("below", estimate < bottom, 0.02, "v")):
        if own.any():
            style = {"transform": ax.get_xaxis_transform(), "color": ALERT, "label": f"{name} the scale"}
            (artists[f"{name} the scale"],) = ax.plot(place[own], np.full(own.sum(), height), marker, **style)
    return artists
