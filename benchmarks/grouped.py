"""Simulated rows in groups. The common line has the slope 1 and the intercept 0.5."""

from typing import NamedTuple

import numpy as np

import jaxortho as jo
from benchmarks.designs import POPULATIONS

LINE, SCATTER = np.array([1.0, 0.5]), 0.4
BOTH = jo.Linear(vary=("intercept", "beta"))


class InGroups(NamedTuple):
    data: dict
    slopes: np.ndarray  # each group's own
    intercepts: np.ndarray


def in_groups(rng, sizes, tau=0.7, tau_beta=0.0, x_err=(0.2, 0.5), population="normal", x_spread=0.0, tilt=0.0):
    """Each group has its own mean of x. Its spread of x may differ by `x_spread`, and its intercept `tilt` with x."""
    group, (mean, own, turn, width) = np.repeat(np.arange(len(sizes)), sizes), rng.normal(size=(4, len(sizes)))
    slopes, intercepts = LINE[0] + tau_beta * turn, LINE[1] + tau * own + tilt * mean
    true = mean[group] + np.exp(x_spread * width)[group] * POPULATIONS[population](rng, len(group))
    sx, sy = rng.uniform(*x_err, len(group)), rng.uniform(0.1, 0.4, len(group))
    y = rng.normal(intercepts[group] + slopes[group] * true, np.hypot(sy, SCATTER))
    return InGroups({"x": rng.normal(true, sx), "y": y, "x_err": sx, "y_err": sy, "groups": group}, slopes, intercepts)
