"""First calls, each as a whole process with nothing cached, in units of the standard example's. Linux only.

    python -m benchmarks.first_calls [--jobs 200] [--seed 0] [--only NUMBER ...]

Jobs are drawn at random within the limits in docs/api.md, with up to 5,000 rows. Each has one core to itself.
"""

import argparse
import os
import queue
import resource
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxortho as jo
from benchmarks import designs as d
from jaxortho._thresholds import MAX_POPULATION_PREDICTORS

RULES = {jo.NUTS: 0.7, jo.Laplace: 0.1, jo.MAP: 0.05, jo.MLE: 0.05, jo.ODR: 0.1}
_LONGEST = 60  # in units of the standard example


def _log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def _rows(rng, parameters):
    return _log_uniform(rng, max(2 * parameters, 10), 5000)


def _true_x(rng, rows, columns, traits):
    shape, tie = rng.choice(list(d.POPULATIONS)), rng.choice([0, 0.5, 0.8]) * (columns > 1)
    traits += [f"{shape} x"] + [f"correlation {tie}"] * bool(tie)
    own, shared = d.POPULATIONS[shape](rng, (rows, columns)), rng.normal(size=(rows, 1))
    return np.sqrt(1 - tie) * own + np.sqrt(tie) * shared


def _measured(rng, true, y, bars, size, noisy=None):
    """`size` is that of a typical error."""
    sx, sy = (size * rng.uniform(0.3, 1.7, own.shape) if bars == "uneven" else size + 0 * own for own in (true, y))
    sx[..., true.shape[-1] if noisy is None else noisy :] = 0
    scatter = 0.0 if bars == "no" else size * rng.choice([0, 0.5, 2])
    data = {"x": rng.normal(true, sx), "y": rng.normal(y, np.hypot(sy, scatter))}
    return data if bars == "no" else data | {"x_err": sx, "y_err": sy}


def line(rng, bars, traits):
    noisy = _log_uniform(rng, 1, 1000 if bars == "no" else 32) if rng.random() < 0.7 else 1
    exact = _log_uniform(rng, 1, 200) if bars != "no" and rng.random() < 0.2 else 0
    true = _true_x(rng, _rows(rng, noisy + exact + 2), noisy + exact, traits)
    traits.insert(0, f"line, {noisy} noisy" + f" and {exact} exact" * bool(exact))
    y = true @ rng.normal(size=noisy + exact) + 1
    return _measured(rng, true, y, bars, rng.choice([0.05, 0.15, 0.3]), noisy), jo.Linear


def _sum_of_waves(x, b, xp=jnp):
    return xp.sin(0.7 * x) @ b[1:] + b[0] * x[..., 0] * x[..., -1]


def curve(rng, bars, traits):
    known = {
        name: (own.function, own.beta, own.span, own.predictors, own.bounds) for name, own in d.TIMED_CURVES.items()
    }
    known |= {name: (f, beta, (at[0] - 2, at[0] + 2), (), None) for name, (f, beta, at) in d.CURVES.items()}
    columns = int(rng.integers(2, 9))  # this curve is entered twice, as it stands for several
    known |= {
        f"waves in {columns}{copy}": (_sum_of_waves, (0.3, *np.linspace(1, 2, columns)), (-2, 2), (columns,), None)
        for copy in ("", " ")
    }
    name = rng.choice(list(known))
    f, beta, (low, high), predictors, bounds = known[name]
    true = (low + high) / 2 + (high - low) / 4 * _true_x(rng, _rows(rng, len(beta) + 2), (*predictors, 1)[0], traits)
    true = np.maximum(true, 0.1) if low > 0 else true
    traits.insert(0, name.strip().removesuffix(" without bars"))
    y = f(true if predictors else true[:, 0], np.array(beta, float), np)
    data = _measured(rng, true, y, bars, (high - low) * rng.choice([0.005, 0.02, 0.05]))
    data |= {key: data[key][:, 0] for key in ("x", "x_err") if key in data and not predictors}
    start, bounds = 0.9 * np.array(beta) + 0.02, bounds and {"beta": list(bounds)}
    return data, partial(jo.Curve, partial(f, xp=jnp), start, bounds=bounds)


def circle(rng, bars, traits):
    turn = rng.uniform(0, rng.choice([2, 6.28]), _rows(rng, 4))
    data = _measured(rng, 2 * np.column_stack([np.cos(turn), np.sin(turn)]), turn, bars, rng.choice([0.03, 0.15]))
    traits.insert(0, "circle")
    model = partial(jo.Implicit, lambda z, b: (z[0] - b[0]) ** 2 + (z[1] - b[1]) ** 2 - b[2] ** 2, [0.2, 0.1, 1.5])
    return {key: own for key, own in data.items() if key.startswith("x")}, model


def logistic(rng, bars, traits):
    columns = _log_uniform(rng, 1, 50)
    x = _true_x(rng, _rows(rng, 5 * columns), columns, traits)
    y = 1.0 * (rng.logistic(size=len(x)) < x @ rng.normal(size=columns) / np.sqrt(columns))
    traits.insert(0, f"Custom, {columns} predictors")
    return {"x": x, "y": y}, partial(
        jo.Custom, lambda x, y, b: jax.nn.log_sigmoid((2 * y - 1) * (x @ b)), np.zeros(columns)
    )


def job(seed, number):
    """The arguments of `fit`, and the job in words."""
    if number < 0:
        return dict(zip("xy", jo.standard_example())), "the standard example"
    rng, traits, options = np.random.default_rng([seed, number]), [], {}
    family = rng.choice([line, curve, circle, logistic], p=[0.5, 0.4, 0.05, 0.05])
    bars = "no" if family is logistic else rng.choice(["no", "equal", "uneven"], p=[0.3, 0.15, 0.55])
    rule, (data, model) = rng.choice(list(RULES), p=list(RULES.values())), family(rng, bars, traits)
    rule = jo.NUTS if family is logistic and rule is jo.ODR else rule
    may_stray = rule is not jo.ODR and family in (line, curve) and data["y"].ndim == 1
    may_stray = may_stray and (bars != "no" or data["x"][0].size <= MAX_POPULATION_PREDICTORS)
    if may_stray and rng.random() < 0.15:
        data["y"] = data["y"] + (rng.random(len(data["y"])) < 0.05) * rng.normal(0, 3 * data["y"].std(), len(data["y"]))
        options, traits = {"outliers": True}, [*traits, "outliers"]
    if may_stray and rng.random() < 0.15:
        cut = np.quantile(data["y"], 0.2)
        data, traits = (
            data | {"y": np.maximum(data["y"], cut), "y_limit": -1.0 * (data["y"] < cut)},
            [*traits, "limits"],
        )
    words = ", ".join([*traits, f"{bars} bars", f"N = {len(data['x']):,}", rule.__name__])
    return data | {"model": model(**options), "rule": rule()}, words


def run_here(seed, number):
    warnings.simplefilter("ignore", jo.FitWarning)
    try:
        status = jo.fit(**job(seed, number)[0]).status
    except jo.DataError as error:
        status = f"refused: {error}"
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, status[:70], sep="|")


def run(seed, cores, most, number):
    """Seconds, MB and the status."""
    core, began = cores.get(), time.perf_counter()
    command = [
        "taskset",
        "-c",
        str(core),
        sys.executable,
        "-m",
        __spec__.name,
        "--seed",
        str(seed),
        "--here",
        str(number),
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=most)
        memory, status = (
            done.stdout.strip().split("|") if not done.returncode else (0, f"crashed: {done.stderr[-200:]}")
        )
    except subprocess.TimeoutExpired:
        memory, status = 0, "unfinished"
    cores.put(core)
    return time.perf_counter() - began, int(memory), status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+")
    parser.add_argument("--here", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here is not None:
        return run_here(options.seed, options.here)
    cores, numbers, results = queue.Queue(), options.only or range(options.jobs), []
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        unit = np.median([own[0] for own in pool.map(partial(run, 0, cores, None), [-1] * 4)])
        print(f"The standard example takes {unit:.1f} s.")
        for number, (seconds, memory, status) in zip(
            numbers, pool.map(partial(run, options.seed, cores, _LONGEST * unit), numbers)
        ):
            row = f"| {number} | {job(options.seed, number)[1]} | {seconds / unit:.1f} | {memory} | {status} |"
            results.append((seconds / unit, memory, status.startswith("ok"), row))
            print(row, flush=True)
    times, memory, ok, _ = zip(*results)
    print(f"\nTime: median {np.median(times):.1f}, 95% within {np.quantile(times, 0.95):.1f}, most {max(times):.1f}.")
    print(
        f"MB: 95% within {np.quantile(memory, 0.95):.0f}, most {max(memory)}. {np.mean(ok):.0%} were ok. The slowest:"
    )
    print(*(row for *_, row in sorted(results, reverse=True)[:10]), sep="\n")


if __name__ == "__main__":
    main()
