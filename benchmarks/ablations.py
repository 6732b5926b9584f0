"""What each solver and change of coordinates earns: a job with it, and with it taken out.

python -m benchmarks.ablations [--only TEXT]
"""

import argparse
import re
import time
import warnings
from contextlib import nullcontext
from functools import cache
from unittest import mock

import jax
import numpy as np
import scipy.special
from scipy.optimize.elementwise import find_root

import jaxortho as jo
from benchmarks import designs
from jaxortho._inference import mode, squares, stand_ins
from jaxortho._inference.learnt_map import identity
from jaxortho._model.quadrature import Quadrature
from jaxortho._planning import curve_search, function_start, quadrature_plan
from jaxortho._results import prediction
from jaxortho._rules import nuts_chains
from jaxortho._runtime.engine import compiled


def job(design, *shape, rule=jo.NUTS(), **options):
    data = design(np.random.default_rng(0), shape, **options).data
    return lambda: designs.fit_many(data, rule=rule) if len(shape) > 1 else jo.fit(**data, rule=rule)


def without_scatter(rng, shape, population=1):
    true = rng.exponential(size=shape)
    data, truth = designs.measured(rng, true, *rng.uniform(0.1, 0.5, (2, *shape)), 0.0)
    return designs.Simulated(data | {"model": jo.Linear(population=population)}, truth)


def slow_decay(rng, shape):
    x, truth = np.linspace(0.5, 6, shape[1])[None], [5, 0.2, 1]
    y = rng.normal(truth[0] * np.exp(-truth[1] * x) + truth[2], 0.1, shape)
    model = jo.Curve(lambda x, b: b[0] * jax.numpy.exp(-b[1] * x) + b[2], truth, scatter=None)
    return designs.Simulated({"x": x, "y": y, "y_err": 0.1, "model": model}, {"beta": truth})


def at_the_start(posterior, *_):
    return jax.numpy.zeros(posterior.parameter_map.size)


def no_map(draws, quadratic):
    return identity(1, draws.shape[1], quadratic)[0]


def only_grids(*_):
    return [(Quadrature(0, 64), Quadrature(0, 96))]


@cache
def predicted():
    fit = jo.fit(**designs.uneven(np.random.default_rng(0), (300,)).data)
    return fit, jo.predict(fit, np.linspace(-2, 2, 100_000))


def intervals():
    fit, found = predicted()
    found.interval()
    return fit


def by_scipy(means, sds, shares):
    """On the scale of normal scores, where the function is nearly straight."""
    scores = scipy.special.ndtri(shares)

    def excess(guess, score, row):
        row = row.astype(int)
        return scipy.special.ndtri(scipy.special.ndtr((guess - means[:, 0, row]) / sds[:, 0, row]).mean(0)) - score

    own, arguments = means + scores * sds, (scores, np.arange(means.shape[-1]))
    return find_root(excess, (own.min(0), own.max(0)), args=arguments, tolerances={"fatol": 1e-3}).x


PARTS = {  # name: the job, and the module, name and replacement that take the part out
    "Gauss-Newton approach, lines": (
        job(designs.uneven, 4096, 100, rule=jo.ODR("scaled")),
        (squares, "approach", lambda problem, start: start),
    ),
    "Gauss-Newton approach, curves": (
        job(designs.curve, 4096, 100, rule=jo.ODR("scaled")),
        (curve_search, "approach", lambda problem, start: start),
    ),
    "L-BFGS before Newton": (job(designs.proportional, 100_000, rule=jo.MAP()), (mode, "_descend", at_the_start)),
    "search for quadrature peaks": (job(designs.curve, 300, rule=jo.MAP()), (quadrature_plan, "ladder", only_grids)),
    "skews": (
        job(designs.curve, 8, 30, name="power law"),
        (function_start, "skews", lambda local_at, centre, root: 0 * centre),
    ),
    "learnt map": (job(slow_decay, 16, 16), (nuts_chains, "learn_map", no_map)),
    "curl": (job(without_scatter, 16, 500, population=3), (stand_ins, "curl_of", lambda *_: None)),
    "bend of the polynomial": (
        job(without_scatter, 16, 1000),
        (stand_ins, "bend_at", lambda posterior, table, centre: 0 * centre + 1e-9),
    ),
    "SplitMix": (job(designs.standard, 128, 1000), (nuts_chains, "SPLITMIX", "threefry2x32")),
    "Newton for intervals, against SciPy's find_root": (intervals, (prediction, "_mixture_quantiles", by_scipy)),
}


def measure(task):
    """The first and the best later call's seconds, the share that is ok, and the least effective draws."""
    compiled.cache_clear()
    jax.clear_caches()
    seconds = []
    while len(seconds) < 2 or sum(seconds[1:]) < 1:
        began, fit = time.perf_counter(), task()
        seconds.append(time.perf_counter() - began)
    effective = np.min([fit.diagnostics.get(name, np.nan) for name in ("ess_bulk", "ess_tail")])
    return f"{seconds[0]:.1f} s, {min(seconds[1:]):.3g} s, {np.mean(fit.ok):.0%}, {effective:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    only = parser.parse_args().only
    warnings.simplefilter("ignore", jo.FitWarning)
    jo.fit(*jo.standard_example(30))  # imports, which no row should pay for
    print("| part | with it: first call, later call, ok, least ESS | without it |")
    for name, (task, replacement) in PARTS.items():
        if re.search(only, name):
            cells = []
            for context in (nullcontext(), mock.patch.object(*replacement)):
                with context:
                    cells.append(measure(task))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
