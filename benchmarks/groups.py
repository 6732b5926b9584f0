"""How often the default 95% intervals hold the truth for rows in groups, and for what is derived from a fit.

python -m benchmarks.groups [groups untidy derived choices] [--share 0.2] [--only PATTERN]
"""

import re
import time
import warnings
from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxortho as jo
from benchmarks.coverage import parser_of_studies, percent
from benchmarks.grouped import BOTH, LINE, in_groups

SAMPLES, NEW_GROUPS = 300, 20


def holds(interval, truth):
    return (interval[0] <= truth) & (truth <= interval[1])


def of_groups(rng, seed, sizes, options, **design):
    """Fits that are not ok count too."""
    data, slopes, intercepts = in_groups(rng, sizes, **design)
    fit, new = jo.fit(**data, **options, seed=seed), in_groups(rng, [1] * NEW_GROUPS, **design).data
    common, found = fit.interval(), {}
    found["slope"], found["intercept"] = holds(common["beta"], LINE[0])[0], holds(common["intercept"], LINE[1])
    if fit.groups and fit.model.varying_names:
        own = fit.groups.interval()
        found["own slopes"] = holds(own["beta"], slopes[:, None]).mean()
        found["own intercepts"] = holds(own["intercept"], intercepts).mean()
        predicted = jo.predict(fit, new["x"], x_err=new["x_err"], y_err=new["y_err"], draws=400)
        found["new group's y"] = holds(predicted.interval(), new["y"]).mean()
    return found | {"ok": fit.ok, "diverged": fit.diagnostics.get("divergences", 0) > 0, "finding": bool(fit.findings)}


def of_isochrons(rng, rule, batch, rows):
    """The age goes with the logarithm of 1 + slope, and the x-intercept is a ratio."""
    true, (sx, sy) = rng.uniform(1, 9, (SAMPLES * 4, rows)), rng.uniform(0.05, 0.2, (2, SAMPLES * 4, rows))
    scatter = 0.0 if rule.needs.distances else 0.15
    x, y = rng.normal(true, sx), rng.normal(0.7 + 0.3 * true, np.hypot(sy, scatter))

    def quantities(params):
        return {"age": np.log1p(params["beta"][0]) / 0.0142, "x-intercept": -params["intercept"] / params["beta"][0]}

    truth = quantities({"beta": [0.3], "intercept": 0.7})
    if batch:
        found = [jo.derive(jo.fit_many(x, y, x_err=sx, y_err=sy, rule=rule), quantities).interval()]
    else:
        fits = (jo.fit(*own[:2], x_err=own[2], y_err=own[3], rule=rule) for own in zip(x, y, sx, sy))
        found = [jo.derive(fit, quantities).interval() for fit in fits]
    return {name: np.mean([holds(own[name], truth[name]) for own in found]) for name in truth}


def broken(x, b):
    return b[0] + b[1] * x[0] + b[2] * jnp.maximum(x[0], 0.0)


def of_choices(rng, seed, kink, step):
    true, kind = rng.normal(size=150), rng.integers(2, size=150)
    y = rng.normal(true + kink * np.maximum(true, 0) + step * kind, 0.4)
    data = jo.dataset(np.column_stack([rng.normal(true, 0.2), kind]), y, x_err=[0.2, 0], y_err=0.2)
    models = {"line": jo.Linear(fixed={"beta[1]": 0}), "broken": jo.Curve(broken, [0, 1, 0]), "two": jo.Linear()}
    best = jo.compare({name: jo.fit(data, model=model, seed=seed) for name, model in models.items()}).best
    return {name: best == name for name in models}


def sampled(function, seed, samples, *arguments, **options):
    found = [function(np.random.default_rng([seed, own]), own, *arguments, **options) for own in range(samples)]
    return {name: np.mean([own[name] for own in found]) for name in found[0]}


def cells(seed, samples):
    """By study: each row's name, and the function that measures it."""
    groups = partial(sampled, of_groups, seed, samples)
    ragged = np.r_[np.ones(25, int), np.arange(2, 26), 150]
    slopes, one = {"model": BOTH}, {"model": jo.Linear(vary=())}
    by_count = {}
    for count, size in ((5, 20), (50, 20), (1000, 10)):
        for tau in (0.7, 0.0):
            by_count[f"{count} groups, intercepts, tau {tau}"] = partial(groups, [size] * count, {}, tau=tau)
            both = partial(groups, [size] * count, slopes, tau=tau, tau_beta=0.3 * (tau > 0))
            by_count[f"{count} groups, slopes too, tau {tau}"] = both
    untidy = {
        "2 groups": partial(groups, [20] * 2, {}),
        "3 groups": partial(groups, [20] * 3, {}),
        "50 ragged groups, half of one row": partial(groups, ragged, {}),
        "50 groups, skewed x of unlike spreads": partial(groups, [20] * 50, {}, population="skewed", x_spread=0.3),
        "50 groups whose slopes differ, unsaid": partial(groups, [20] * 50, {}, tau_beta=0.3),
        "50 groups of 5, intercepts go with x": partial(groups, [5] * 50, {}, tau=0.3, tilt=0.7),
        "10 groups, `vary=()`": partial(groups, [20] * 10, one),
        "10 groups, `MLE`": partial(groups, [20] * 10, {"rule": jo.MLE()}),
    }
    derived = {
        f"{rule.name}, {'in a batch' if batch else 'alone'}, {rows} rows": partial(
            of_isochrons, np.random.default_rng(seed), rule, batch, rows
        )
        for rule in (jo.NUTS(), jo.Laplace(), jo.ODR())
        for batch in (False, True)
        for rows in (12, 50)
    }
    truths = {"a line": (0, 0), "a broken line": (1, 0), "two intercepts": (0, 0.6)}
    choices = {name: partial(sampled, of_choices, seed, samples // 6, *own) for name, own in truths.items()}
    return {"groups": by_count, "untidy": untidy, "derived": derived, "choices": choices}


def main():
    options = parser_of_studies(__doc__, list(cells(0, 0))).parse_args()
    warnings.simplefilter("ignore", jo.FitWarning)
    studies = cells(options.seed, int(SAMPLES * options.share))
    for name, measure in (own for study in options.studies for own in studies[study].items()):
        if re.search(options.only, name):
            began, found = time.perf_counter(), measure()
            figures = ", ".join(f"{label} {percent(share)}" for label, share in found.items())
            print(f"| {name} | {figures} | {time.perf_counter() - began:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
