"""Simulated data that are measured in the ways that `dataset` can be told of. Each design gives one data set.

The true line has the slope 1 and the intercept 0.5. Populations are skewed unless a design says otherwise.
"""

import numpy as np

import jaxortho as jo
from benchmarks.designs import POPULATIONS

LINE = np.array([1.0, 0.5])
LOGS = jo.Linear(log=True, pivot=10.0)


def _true(rng, rows, population="skewed", scatter=0.5, spread=1.0):
    x = spread * POPULATIONS[population](rng, rows)
    return x, LINE[0] * x + LINE[1] + scatter * rng.normal(size=rows)


def _plain(rng, rows, **options):
    (x, y), (sx, sy) = _true(rng, rows, **options), rng.uniform(0.15, 0.45, (2, rows))
    return {"x": rng.normal(x, sx), "y": rng.normal(y, sy), "x_err": sx, "y_err": sy}


def lopsided(rng, true, minus, plus):
    """Readings whose true values lie a half-normal of `minus` below them, or one of `plus` above."""
    score = rng.normal(size=np.shape(true))
    return true - score * np.where(score < 0, minus, plus)


def _first(data, kept, rows):
    """So many of the rows that were kept."""
    index = np.flatnonzero(kept)[:rows]
    assert len(index) == rows

    def pick(value):
        if isinstance(value, jo.Asymmetric):
            return jo.Asymmetric(pick(value.minus), pick(value.plus))
        return value[index] if np.ndim(value) else value

    return {name: pick(value) for name, value in data.items()}


def _limited(data, axis, limit):
    return data | {axis: np.maximum(data[axis], limit), f"{axis}_limit": -1.0 * (data[axis] < limit)}


def asymmetric(rng, rows, **options):
    """One bar is three times the other: upwards in y, and downwards in x."""
    (x, y), (sx, sy) = _true(rng, rows, scatter=0.3, **options), rng.uniform(0.1, 0.3, (2, rows))
    readings = {"x": lopsided(rng, x, 3 * sx, sx), "y": lopsided(rng, y, sy, 3 * sy)}
    return readings | {"x_err": jo.Asymmetric(3 * sx, sx), "y_err": jo.Asymmetric(sy, 3 * sy)}


def _fluxes(rng, rows, **options):
    x, y = _true(rng, rows, scatter=0.2, spread=0.4, **options)
    return 10 * 10**x, 10**y


def logs(rng, rows, **options):
    """A fifth of each column's readings are within three bars of 0, and a few in a hundred are negative."""
    (x, y), (sx, sy) = _fluxes(rng, rows, **options), rng.uniform(0.7, 1.3, (2, rows)) * [[1.5], [0.5]]
    return {"x": rng.normal(x, sx), "y": rng.normal(y, sy), "x_err": sx, "y_err": sy, "model": LOGS}


def logs_with_relative_bars(rng, rows):
    """The bars are 10% and 20% of the readings, as the errors are of the true values."""
    x, y = (true * (1 + share * rng.normal(size=rows)) for true, share in zip(_fluxes(rng, rows), (0.1, 0.2)))
    return {"x": x, "y": y, "x_err": 0.1 * abs(x), "y_err": 0.2 * abs(y), "model": LOGS}


def shared(rng, rows, **options):
    """A gain of y for all rows, and an offset of x in each of four groups."""
    (x, y), (sx, sy), group = _true(rng, rows, **options), rng.uniform(0.15, 0.45, (2, rows)), np.arange(rows) % 4
    x, y = x + 0.1 * rng.normal(size=4)[group], y * (1 + 0.05 * rng.normal())
    terms = {"gain": jo.Shared(y=0.05, relative=True), "offset": jo.Shared(x=0.1, by=group)}
    return {"x": rng.normal(x, sx), "y": rng.normal(y, sy), "x_err": sx, "y_err": sy, "shared": terms}


def row_cov(rng, rows, **options):
    """Each column's errors are correlated along the rows, over a tenth of them."""
    (x, y), place = _true(rng, rows, **options), np.arange(rows) / rows
    kernel = np.exp(-10 * abs(place[:, None] - place))
    ex, ey = (np.linalg.cholesky(kernel) @ rng.normal(size=(rows, 2))).T
    sx, sy = rng.uniform(0.1, 0.3, (2, rows))
    readings = {"x": rng.normal(x + 0.3 * ex, sx), "y": rng.normal(y + 0.4 * ey, sy), "x_err": sx, "y_err": sy}
    return readings | {"row_cov": {"x": 0.09 * kernel, "y": 0.16 * kernel}}


def _repeats(rng, rows, count, spread=0.0, **options):
    sizes = 0.7 * rng.lognormal(0, spread, (2, rows, 1))
    return [
        rng.normal(true[:, None], size, (rows, count))
        for true, size in zip(_true(rng, rows, scatter=0.3, **options), sizes)
    ]


def err_dof(rng, rows, **options):
    """Means and standard errors of three repeats, whose true errors differ by a third between rows."""
    x, y = _repeats(rng, rows, 3, 0.3, **options)
    bars = {f"{axis}_err": own.std(1, ddof=1) / 3**0.5 for axis, own in zip("xy", (x, y))}
    return {"x": x.mean(1), "y": y.mean(1), "err_dof": 2} | bars


def replicates(rng, rows, **options):
    """One to three repeats."""
    x, y = _repeats(rng, rows, 3, **options)
    for own in (x, y):
        own[:, 1:][rng.random((rows, 2)) < 0.4] = np.nan
    return {"x": jo.replicates(x, y)}


def x_limit(rng, rows, **options):
    """A third of x are upper limits."""
    return _limited(_plain(rng, rows, **options), "x", -0.3)


def missing(rng, rows, **options):
    """x is blank in a third of the rows, more often where y is low."""
    data = _plain(rng, rows, **options)
    blank = rng.logistic(size=rows) > data["y"] + 0.4
    return data | {"x": np.where(blank, np.nan, data["x"]), "missing": "model"}


def cut_in_y(rng, rows, **options):
    """Half of the rows are lost."""
    data = _plain(rng, 4 * rows, **options)
    return _first(data, data["y"] > 0.6, rows) | {"selection": jo.Above(0.6)}


def soft_cut_in_x(rng, rows):
    data = _plain(rng, 4 * rows)
    return _first(data, rng.normal(data["x"], 0.3) < 0.1, rows) | {"selection": jo.Below(0.1, 0.3, on="x")}


def flux_limited(rng, rows):
    """In logs: half of the rows are lost to a cut in y. x has upper limits, and y asymmetric bars and a zero point."""
    (x, y), (sx, sy) = _fluxes(rng, 4 * rows), rng.uniform(0.7, 1.3, (2, 4 * rows)) * [[1.5], [0.12]]
    y = lopsided(rng, y * (1 + 0.05 * rng.normal()), sy, 3 * sy)
    data = _first({"x": rng.normal(x, sx), "y": y, "x_err": sx, "y_err": jo.Asymmetric(sy, 3 * sy)}, y > 3.3, rows)
    options = {"selection": jo.Above(3.3), "shared": {"zero_point": jo.Shared(y=0.05, relative=True)}, "model": LOGS}
    return _limited(data, "x", 10.0) | options


def limits_on_both(rng, rows):
    """With outliers in y."""
    data = _plain(rng, rows)
    data["y"] += (rng.random(rows) < 0.05) * rng.normal(0, 4, rows)
    return _limited(_limited(data, "x", -0.6), "y", -0.2) | {"model": jo.Linear(outliers=True)}


def repeats_with_blanks(rng, rows):
    """Duplicates, a fifth of x blank, and an offset of y in each of three runs."""
    (x, y), run = _repeats(rng, rows, 2), np.arange(rows) % 3
    x[rng.random(rows) < 0.2] = np.nan
    y += 0.2 * rng.normal(size=3)[run, None]
    return {"x": jo.replicates(x, y, missing="model", shared={"run": jo.Shared(y=0.2, by=run)})}


def asymmetric_and_cut(rng, rows):
    """A third of the rows are lost to a soft cut in y."""
    data = asymmetric(rng, 3 * rows)
    return _first(data, rng.normal(data["y"], 0.3) > 0, rows) | {"selection": jo.Above(0.0, 0.3)}


def estimated_bars_with_limits(rng, rows):
    """Bars from four repeats, upper limits on y, and a gain of x."""
    x, y = _repeats(rng, rows, 4, 0.2)
    x = x * (1 + 0.03 * rng.normal())
    bars = {f"{axis}_err": own.std(1, ddof=1) / 2 for axis, own in zip("xy", (x, y))}
    data = {"x": x.mean(1), "y": y.mean(1), "err_dof": 3} | bars
    return _limited(data, "y", -0.2) | {"shared": {"gain": jo.Shared(x=0.03, relative=True)}}


FEATURES = [asymmetric, logs, logs_with_relative_bars, shared, row_cov, err_dof, replicates, x_limit, missing]
FEATURES += [cut_in_y, soft_cut_in_x]
COMBINATIONS = [flux_limited, limits_on_both, repeats_with_blanks, asymmetric_and_cut, estimated_bars_with_limits]
# The true scatter, where it is not 0.5.
SCATTER = dict.fromkeys([logs, logs_with_relative_bars, flux_limited], 0.2)
SCATTER |= dict.fromkeys([asymmetric, err_dof, replicates, repeats_with_blanks], 0.3)
SCATTER |= dict.fromkeys([asymmetric_and_cut, estimated_bars_with_limits], 0.3)
