"""Simulated data that the default model does not describe, with known truth."""

from typing import NamedTuple

import numpy as np
from scipy.stats import skew

import jaxortho as jo
from benchmarks.designs import CURVES, POPULATIONS

LINE = np.array([2.0, 1.0])  # the slope and intercept of the named designs


def on_line(true):
    return LINE[0] * true + LINE[1]


def with_bars(rng, true, scatter, size=1.0):
    x_err, y_err = size * rng.uniform(0.1, 0.5, (2, len(true)))
    return {
        "x": rng.normal(true, x_err),
        "y": rng.normal(on_line(true) + scatter, y_err),
        "x_err": x_err,
        "y_err": y_err,
    }


def clean(rng, rows):
    return with_bars(rng, rng.normal(size=rows), rng.normal(0, 0.8, rows))


def scatter_grows(rng, rows):
    true = rng.normal(size=rows)
    return with_bars(rng, true, 0.8 * np.exp(0.6 * true) * rng.normal(size=rows))


def scatter_in_proportion(rng, rows):
    true = rng.lognormal(0, 0.7, rows)
    return with_bars(rng, true, 0.4 * true * rng.normal(size=rows), size=0.3)


def constant_cv_without_bars(rng, rows):
    true = rng.lognormal(2, 0.9, rows)
    return {"x": rng.normal(true, 0.05 * true), "y": rng.normal(on_line(true), 0.05 * on_line(true))}


def noise_grows_without_bars(rng, rows):
    true = rng.lognormal(0, 0.7, rows)
    x, y = rng.normal([true, on_line(true)], 0.15 * true)
    return {"x": x, "y": y}


def bent(rng, rows):
    """The truth is the best line."""
    true = rng.normal(size=rows)
    return with_bars(rng, true, 0.8 * (true * true - 1) + rng.normal(0, 0.5, rows))


def from_repeats(rng, true, sd, repeats):
    """The mean of some repeats, and its estimated standard error."""
    readings = rng.normal(true, sd, (repeats, *np.shape(true)))
    return readings.mean(0), readings.std(0, ddof=1) / np.sqrt(repeats)


def bars_from_triplicates(rng, rows):
    true = rng.normal(size=rows)
    (x, x_err), (y, y_err) = from_repeats(rng, true, 0.5, 3), from_repeats(rng, rng.normal(on_line(true), 0.3), 0.8, 3)
    return {"x": x, "y": y, "x_err": x_err, "y_err": y_err}


def bars_a_share_of_the_reading(rng, rows):
    true = rng.uniform(5, 100, rows)
    x, y = rng.normal(true, 0.08 * true), rng.normal(on_line(true), 0.12 * on_line(true))
    return {"x": x, "y": y, "x_err": 0.08 * x, "y_err": 0.12 * y}


def root_of_the_counts(rng, rows):
    true = rng.uniform(10, 100, rows)
    x, y = rng.poisson([true, on_line(true)])
    return {"x": x, "y": y, "x_err": np.sqrt(x.clip(1)), "y_err": np.sqrt(y.clip(1))}


def below(data, threshold):
    """With upper limits in place of the low readings."""
    return data | {"y": np.maximum(data["y"], threshold), "y_limit": -1 * (data["y"] < threshold)}


def limits_with_fading_bars(rng, rows):
    true = rng.normal(size=rows)
    bars = 0.3 * np.exp(-0.6 * true)
    y = rng.normal(on_line(true), np.hypot(bars, 0.4))
    return below({"x": rng.normal(true, bars), "y": y, "x_err": bars, "y_err": bars}, 0.0)


def one_mistyped_x(rng, rows):
    data = clean(rng, rows)
    data["x"][0] = 30
    return data


def one_mistyped_y(rng, rows):
    data = clean(rng, rows)
    data["y"][np.argmax(data["x"])] = -300
    return data


DESIGNS = [
    *(clean, scatter_grows, scatter_in_proportion, constant_cv_without_bars, noise_grows_without_bars, bent),
    *(bars_from_triplicates, bars_a_share_of_the_reading, root_of_the_counts, limits_with_fading_bars),
]
TYPOS = {one_mistyped_x: lambda data: 0, one_mistyped_y: lambda data: np.argmin(data["y"])}  # with the mistyped row

SHAPES = POPULATIONS | {"lognormal": lambda rng, shape: (rng.lognormal(0, 0.5, shape) - 1.1331) / 0.6039}
SKEWS = {name: skew(draw(np.random.default_rng(0), 10**6)) for name, draw in SHAPES.items()}
SKEWS |= {"normal": 0.0, "uniform": 0.0, "heavy": 0.0, "two clumps": 0.0, "exponential": 2.0, "skewed": -2 / 3**0.5}
SCATTERS = {
    "even": lambda rng, along: rng.normal(size=len(along)),
    "growing": lambda rng, along: np.exp(0.5 * np.clip(along, -3, 3)) * rng.normal(size=len(along)),
    "at both ends": lambda rng, along: np.hypot(0.5, 0.8 * along) * rng.normal(size=len(along)),
    "heavy-tailed": lambda rng, along: 0.7 * rng.standard_t(4, len(along)),
}
BARS = ("equal", "uneven", "following x", "from repeats", "from the readings")


class Random(NamedTuple):
    data: dict
    truth: np.ndarray
    groups: tuple[str, ...]


def measure(rng, true, size, bars, along):
    """Readings of true points (rows, columns) with errors of about `size`, and the bars that come with them."""
    if bars == "from the readings":
        lowest = true.mean(0) - 3.5 * true.std(0)
        floor = 0.5 * true.std(0)

        def rule(values):
            return size * np.hypot(values - lowest, floor) / (3.5 * true.std(0))

        readings = rng.normal(true, rule(true))
        return readings, rule(readings)
    if bars == "from repeats":
        repeats = rng.choice([2, 3, 5, 10])
        return from_repeats(rng, true, size * np.sqrt(repeats) * np.exp(rng.choice([0, 0.3]) * along[:, None]), repeats)
    trend = np.exp(rng.choice([-0.5, 0.4]) * np.clip(along, -3, 3))[:, None]
    factor = {"equal": 1.0, "uneven": rng.uniform(0.3, 1.5, true.shape), "following x": trend}[bars]
    errors = size * factor * (rng.uniform(0.7, 1.0, true.shape) if bars == "following x" else np.ones(true.shape))
    return rng.normal(true, errors), errors


def random_line(rng, rows, p, bars, limits):
    """All is drawn at random but the shape of the data, the kind of bars and whether there are limits."""
    shape, scatter = rng.choice(list(SHAPES)), rng.choice(list(SCATTERS))
    latent = SHAPES[shape](rng, (rows, p))
    along, x = latent[:, 0], latent @ (np.eye(p) + np.tril(rng.uniform(-0.5, 0.5, (p, p)), -1)).T + rng.normal(size=p)
    truth = np.append(rng.normal(size=p) * 10 ** rng.uniform(-0.3, 0.5), rng.normal())
    true, noise = np.column_stack([x, x @ truth[:p] + truth[p]]), 10 ** rng.uniform(-1.2, -0.45)
    groups = (f"x {shape}", f"scatter {scatter}", f"bars {bars}", "with limits" if limits else "without limits")
    if bars == "not given":
        z = true + noise * np.column_stack([SCATTERS[scatter](rng, along) for _ in range(p + 1)])
        return Random({"x": z[:, :p], "y": z[:, p]}, truth, groups)
    y_unit, bends = np.linalg.norm(truth[:p]), not limits and rng.random() < 0.25
    true[:, p] += rng.choice([0.5, 2]) * noise * y_unit * SCATTERS[scatter](rng, along)
    # The bend is uncorrelated with x, so the best line is still the truth.
    true[:, p] += bends * noise * y_unit * (np.square(along) - 1 - SKEWS[shape] * along)
    z, errors = measure(rng, true, noise * np.append(np.ones(p), y_unit), bars, along)
    data = {"x": z[:, :p], "y": z[:, p], "x_err": errors[:, :p], "y_err": errors[:, p]}
    data = below(data, np.quantile(z[:, p], rng.uniform(0.1, 0.4))) if limits else data
    return Random(data, truth, (*groups, "bent" if bends else "straight"))


def curve_model(name):
    function, beta, _ = CURVES[name]
    return jo.Curve(function, 0.8 * np.array(beta) + 0.05)


def random_curve(rng, rows, name, bars):
    function, beta, (centre, spread, x_err, y_err) = CURVES[name]
    shape, scatter = rng.choice(["normal", "uniform", "skewed", "two clumps"]), rng.choice(list(SCATTERS))
    along = SHAPES[shape](rng, rows)
    x = np.maximum(centre + spread * along, 0.5 if centre > 1 else -np.inf)
    y = function(x, beta, np) + rng.choice([0.5, 1.5]) * y_err * SCATTERS[scatter](rng, along)
    z, errors = measure(rng, np.column_stack([x, y]), rng.uniform(0.4, 0.9) * np.array([x_err, y_err]), bars, along)
    data = {"x": z[:, 0], "y": z[:, 1], "x_err": errors[:, 0], "y_err": errors[:, 1]}
    return Random(data, np.array(beta), (name, f"x {shape}", f"scatter {scatter}", f"bars {bars}"))
