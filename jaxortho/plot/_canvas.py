"""What all pictures share: colours, axes and labels."""

import re
from typing import Any, NamedTuple

import numpy as np

from jaxortho._runtime.array_types import Array

POINTS, FIT, ALERT, FAINT = "#30475e", "#0072b2", "#d55e00", "#8a97a3"
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#999933", "#332288", "#666666")
MOST_MARKERS = 3000  # more rows are drawn as a density


class Drawn(NamedTuple):
    ax: Any
    artists: dict[str, Any]

    def _ipython_display_(self) -> None:
        """In a notebook the picture is the output."""


def axes_for(ax: Any, *grid: int, **options: Any) -> Any:
    import matplotlib.pyplot as plt

    return plt.subplots(*grid, layout="constrained", **options)[1] if ax is None else ax


def set_labels(ax: Any, x: str = "", y: str = "") -> None:
    """Column names are text, whatever they hold."""
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def legend(ax: Any, place: str = "best") -> None:
    """Its entries are text too, even those that start with an underscore."""
    shown = [
        own for own in (*ax.collections, *ax.lines) if not re.fullmatch(r"_child\d+|_nolegend_|", own.get_label() or "")
    ]
    found = ax.legend(
        shown, [" "] * len(shown), loc=place, fontsize="small", framealpha=0.8, ncols=1 + (len(shown) > 8)
    )
    for text, own in zip(found.get_texts(), shown):
        text.set(text=own.get_label(), parse_math=False, usetex=False)


def cloud(ax: Any, x: Array, y: Array, label: str | None = None, colours: Array | None = None) -> Any:
    if len(x) > MOST_MARKERS:
        scales = {"xscale": ax.get_xscale(), "yscale": ax.get_yscale()}
        return ax.hexbin(x, y, **scales, gridsize=70, bins="log", cmap="Greys", mincnt=1, linewidths=0, zorder=1)
    colour = POINTS if colours is None else colours
    return ax.scatter(x, y, s=np.clip(3000 / max(len(x), 1), 4, 20), color=colour, linewidths=0, label=label, zorder=3)
