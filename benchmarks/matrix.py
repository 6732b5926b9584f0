"""Times every model under every rule that it takes, through each way to pass data. Linux only.

    python -m benchmarks.matrix [--only TEXT]

Compiled code is thrown away before each cell, so its first call compiles everything but imports nothing.
"""

import argparse
import re
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxortho as jo
from benchmarks import designs as d
from benchmarks.jobs import arrays, simulate
from benchmarks.speed import duration


def wide(p):
    return partial(d.isotropic, beta=np.linspace(2, -2, p))


def student(x, y, b):
    return jax.scipy.stats.t.logpdf(y, 4, b[0] * x + b[1], jax.numpy.exp(b[2]))


def custom(rng, shape):
    data, truth = d.uneven(rng, shape)
    return d.Simulated({"x": data["x"], "y": data["y"], "model": jo.Custom(student, [1.0, 0.0, 0.0])}, truth)


def circle(rng, shape):
    turn = rng.uniform(0, 5, shape)
    points = 2 * np.stack([np.cos(turn), np.sin(turn)], -1) + rng.normal(0, 0.1, (*shape, 2))
    model = jo.Implicit(lambda z, b: (z[0] - b[0]) ** 2 + (z[1] - b[1]) ** 2 - b[2] ** 2, [0.2, 0.1, 1.5])
    return d.Simulated({"x": points, "y": None, "model": model}, {})


POPULATION = {"x_mean": 0.3, "x_sd": 1.0}
# Each model's design, and for a grid its fixed parameters and the middles of its axes.
MODELS = {
    "line, no errors": (wide(1), {}, {"beta": 2, "intercept": 0, "sigma": 0.5}),
    "line with errors": (d.uneven, POPULATION, {"beta": 2, "intercept": 0, "sigma": 0.5}),
    "Curve": (d.curve, POPULATION | {"sigma": 0}, {"beta[0]": 1, "beta[1]": 0.8, "beta[2]": 0}),
    "Implicit": (circle, {"sigma": 0.1}, {"beta[0]": 0, "beta[1]": 0, "beta[2]": 2}),
    "Custom": (custom, {}, {"beta[0]": 1.5, "beta[1]": 0, "beta[2]": 0.2}),
}
RULES = ("NUTS", "Laplace", "Grid", "MAP", "MLE", "ODR", "OLS")
NOT_TAKEN = {("Implicit", "OLS"), ("Custom", "ODR"), ("Custom", "OLS")}


def as_table(data, **options):
    columns = {name: own for name, own in data.items() if own.ndim == 1}
    columns |= {f"x{j}": own for j, own in enumerate(data["x"].T)} if data["x"].ndim == 2 else {}
    names = {name: name for name in data if name in columns}
    return jo.fit(**data | {"x": [n for n in columns if n not in data]} | names, table=pd.DataFrame(columns), **options)


def in_chunks(data, **options):
    halves = (slice(0, len(data["x"]) // 2), slice(len(data["x"]) // 2, None))
    chunks = [{name: own[half] if own.ndim else own for name, own in data.items()} for half in halves]
    return jo.fit(jo.from_chunks(lambda: chunks), **options)


# Each way in: the shape of its data, and the call. A table shares the code that `fit` compiled.
INTERFACES = {
    "fit": ((700,), lambda data, **options: jo.fit(**data, **options)),
    "table=": ((700,), as_table),
    "fit_many": ((8, 90), lambda data, **options: d.fit_many({"y": None} | data, **options)),
    "from_chunks": ((12_000,), in_chunks),
}


def prepared(name, rule, shape):
    design, fixed, middles = MODELS[name]
    given = simulate(design, shape, seed=7)
    model, data = given.get("model", jo.Linear()), arrays(given)
    if rule == "OLS":
        data.pop("x_err", None)
    if rule != "Grid":
        return data, {"model": model, "rule": getattr(jo, rule)()}
    arguments = () if isinstance(model, jo.Linear) else (model.function, model.start)
    grid = jo.Grid({key: middle + np.array([-0.1, -0.05, 0, 0.05, 0.1]) for key, middle in middles.items()})
    return data, {"model": type(model)(*arguments, fixed=fixed), "rule": grid}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def with_peak_memory(call):
    Path("/proc/self/clear_refs").write_text("5")
    before, began = megabytes("VmRSS"), time.perf_counter()
    result = call()
    return time.perf_counter() - began, result, megabytes("VmHWM") - before


def cell(name, rule, interface):
    shape, call = INTERFACES[interface]
    data, options = prepared(name, rule, shape)
    if interface != "table=":
        jax.clear_caches()
    (first, result, memory), *later = (with_peak_memory(partial(call, data, **options)) for _ in range(3))
    verdict = "" if np.all(result.ok) else f", {np.mean(result.ok):.0%} ok"
    return f"{duration(min(run[0] for run in later))}; {duration(first)}; {memory:.0f} MB{verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="models and rules whose names match this pattern")
    only = parser.parse_args().only
    warnings.simplefilter("ignore", jo.FitWarning)
    jo.fit(*jo.standard_example(30))  # the imports
    print(f"JAX {jax.__version__}: later call; first call; peak memory\n\n| model | rule | {' | '.join(INTERFACES)} |")
    for name in MODELS:
        for rule in RULES:
            if (name, rule) not in NOT_TAKEN and re.search(only, f"{name} {rule}"):
                print(f"| {name} | {rule} | {' | '.join(cell(name, rule, way) for way in INTERFACES)} |", flush=True)


if __name__ == "__main__":
    main()
