"""How often 95% intervals hold the truth, with default settings.

python -m benchmarks.coverage [plain errors large curves planes random predictions few] [--rule Laplace] [--share 0.2]
"""

import argparse
import re
import time
import warnings
from collections import defaultdict
from functools import partial

import numpy as np

import jaxortho as jo
from benchmarks import designs as d

RULES = {"NUTS": jo.NUTS(), "Laplace": jo.Laplace(), "ODR": jo.ODR()}
LINES = {
    "x exponential, errors U(0.1, 1)": partial(d.uneven, population="exponential"),
    "x lognormal, errors 15% of the true values": d.proportional,
    "x normal, errors 0.3 exp(-0.6 x)": d.fading,
    "correlated errors": partial(d.uneven, correlated=True),
    "30% upper limits": d.with_limits,
    "10% outliers": d.with_outliers,
}
# name, design, rows, samples
STUDIES = {
    "plain": [
        ("standard example", d.standard, 1000, 1000),
        ("standard example", d.standard, 30, 1000),
        ("standard example", d.standard, 10, 1000),
        ("one predictor", partial(d.isotropic, beta=2), 10, 1000),
        ("p = 20", partial(d.isotropic, beta=np.linspace(-2, 2, 20)), 1000, 500),
        ("slope 50", partial(d.isotropic, beta=50), 1000, 1000),
        ("x exponential", partial(d.isotropic, beta=(2, -1), population="exponential"), 1000, 1000),
        ("x in two clumps", partial(d.isotropic, beta=(2, -1), population="two clumps"), 1000, 1000),
    ],
    "errors": [
        *((name, design, 1000, 500) for name, design in LINES.items()),
        ("errors U(0.1, 1)", d.uneven, 15, 500),
        ("errors 0.3 exp(-0.6 x), 10% outliers", partial(d.with_outliers, design=d.fading), 4000, 300),
    ],
    "large": [
        (name, design, rows, sets) for rows, sets in ((10**4, 300), (10**5, 200)) for name, design in LINES.items()
    ],
    "curves": [
        (f"{name}, x {population}", partial(d.curve, name=name, population=population), 1000, 300)
        for name in d.CURVES
        for population in ("normal", "uniform", "skewed")
    ],
}
# noisy predictors, exact ones, their correlation, rows, samples
PLANES = [
    (3, 0, 0.0, 200, 400),
    (3, 0, 0.0, 5000, 200),
    (7, 0, 0.5, 200, 300),
    (12, 0, 0.0, 40, 200),
    (16, 0, 0.8, 200, 200),
    (32, 0, 0.0, 200, 100),
    (1, 50, 0.0, 200, 200),
]
PREDICTIONS = [
    ("no errors given, p = 3", partial(d.isotropic, beta=(2, -5, 1), noise=1), 1000, 40),
    ("no errors given, p = 1", partial(d.isotropic, beta=2), 30, 150),
    ("errors U(0.1, 1)", d.uneven, 30, 150),
    ("correlated errors", partial(d.uneven, correlated=True), 1000, 40),
    ("errors 0.3 exp(-0.6 x)", d.fading, 1000, 40),
    ("exponential curve", d.curve, 1000, 25),
]


def held(fits, truth):
    low, high = fits.interval(0.95)["beta"]
    return (low <= truth["beta"]) & (truth["beta"] <= high)


def odrpack_held(data, truth, name):
    from odrpack import odr_fit

    f, results = d.CURVES[name.split(",")[0]][0], []
    for x, y in zip(data["x"], data["y"]):
        weights = {"weight_x": data["x_err"] ** -2.0, "weight_y": data["y_err"] ** -2.0}
        found = odr_fit(lambda x, b: f(x, b, np), x, y, data["model"].start, **weights)
        results.append(abs(found.beta - truth["beta"]) <= 1.96 * found.sd_beta)
    return np.array(results)


def percent(shares):
    shares = 100 * np.atleast_1d(shares)
    return (
        ", ".join(f"{share:.1f}" for share in shares)
        if len(shares) <= 3
        else f"{shares.min():.1f} to {shares.max():.1f}"
    )


def study(name, options):
    print("\n| design | N | samples | covered, % | ok, % | " + "odrpack, % | " * (name == "curves") + "bias | s |")
    for index, (label, design, rows, sets) in enumerate(STUDIES[name]):
        if not re.search(options.only, f"{label} {rows}"):
            continue
        rng, sets, began = (
            np.random.default_rng([options.seed, index]),
            int(sets * options.share),
            time.perf_counter(),
        )
        covered, ok, peer, scores = [], [], [], []
        for start in range(0, sets, step := max(10**7 // rows, 1)):
            data, truth = design(rng, (min(step, sets - start), rows))
            fits = d.fit_many(data, rule=RULES[options.rule])
            covered.append(held(fits, truth))
            ok.append(fits.ok)
            scores.append((fits.estimate["beta"] - truth["beta"]) / fits.stderr["beta"])
            peer += [odrpack_held(data, truth, label)] if name == "curves" else []
        shares = [percent(np.concatenate(found).mean(0)) for found in (covered, ok, peer) if found]
        bias = max(np.nanmean(np.concatenate(scores), 0), key=abs)  # in standard errors, of the worst parameter
        shares.append(f"{bias:+.2f}")
        print(f"| {label} | {rows:,} | {sets} | {' | '.join(shares)} | {time.perf_counter() - began:.0f} |", flush=True)


def random_design(rng, rows, p, pattern):
    """One data set, with everything but its shape and its kind of errors drawn at random."""
    population = rng.choice(list(d.POPULATIONS))
    mixing = np.eye(p) + np.tril(rng.uniform(-0.5, 0.5, (p, p)), -1)
    true = d.POPULATIONS[population](rng, (rows, p)) @ mixing.T
    beta, noise = rng.normal(size=p) * 10 ** rng.uniform(-0.7, 0.7), 10 ** rng.uniform(-1.3, -0.3)
    sizes = {
        "none given": np.ones((rows, p + 1)),
        "equal": np.ones((rows, 1)) * rng.uniform(0.5, 1.2, p + 1),
        "uneven": rng.uniform(0.3, 1.5, (rows, p + 1)),
        "following x": np.exp(0.4 * np.clip(true[:, :1], -3, 3)) * rng.uniform(0.6, 1.0, (rows, p + 1)),
    }[pattern] * noise
    scatter = 0.0 if pattern == "none given" else rng.choice([0.0, 0.5, 2.0]) * noise
    z = np.column_stack([true, true @ beta + rng.normal() + scatter * rng.normal(size=rows)])
    z += sizes * rng.normal(size=z.shape)
    errors = {} if pattern == "none given" else {"x_err": sizes[:, :p], "y_err": sizes[:, p]}
    size = np.linalg.norm(beta)
    groups = (
        f"x {population}",
        f"noise {'under' if noise < 0.16 else 'over'} 0.16",
        f"slopes {'under' if size < 1 else 'over'} 1",
    )
    return jo.dataset(z[:, :p], z[:, p], **errors), beta, groups


def random_study(options):
    rng, tally = np.random.default_rng(options.seed), defaultdict(list)
    for p, sets in ((1, 800), (2, 320), (3, 160)):
        for pattern in ("none given", "equal", "uneven", "following x"):
            sizes = rng.choice([15, 30, 100, 500, 3000], int(sets * options.share), p=[0.25, 0.25, 0.3, 0.12, 0.08])
            data, betas, groups = zip(*(random_design(rng, rows, p, pattern) for rows in sizes))
            fits = jo.fit_many(list(data), rule=RULES[options.rule])
            covered = held(fits, {"beta": np.array(betas)}).mean(1)
            for rows, own, share, ok in zip(sizes, groups, covered, fits.ok):
                for group in ("all", f"p = {p}", f"N = {rows:5,}", f"errors {pattern}", *own):
                    tally[group].append((share, ok))
    print("\n| group | fits | ok, % | covered among those, % |")
    for group, results in sorted(tally.items()):
        share, ok = np.array(results).T
        print(f"| {group} | {len(ok):,} | {percent(ok.mean())} | {percent(share[ok == 1].mean())} |")


def prediction_study(options):
    """Each fit predicts 200 new rows, without being told their error bars."""
    print("\n| design | N | fits | y at a measured x | y at a true x | true x from y | measured x from y |")
    for label, design, rows, sets in PREDICTIONS:
        rng, shares = np.random.default_rng(options.seed), []
        for _ in range(sets := int(sets * options.share)):
            data, truth = design(rng, (rows + 200,))
            fit = jo.fit(**{name: own[:rows] if np.ndim(own) else own for name, own in data.items()})
            x, y, true = data["x"][rows:], data["y"][rows:], truth["x"][rows:]
            pairs = [(jo.predict(fit, x), y), (jo.predict(fit, true, x_is="exact"), y)]
            if fit.layout.p == 1:
                pairs += [(jo.predict_x(fit, y), true.ravel()), (jo.predict_x(fit, y, x_is="measured"), x.ravel())]
            ends = [(*found.interval(), new) for found, new in pairs]
            shares.append([np.mean((low < new) & (new < high)) for low, high, new in ends])
        cells = [*map(percent, np.mean(shares, 0)), "", ""][:4]
        print(f"| {label} | {rows:,} | {sets} | {' | '.join(cells)} |", flush=True)


def few_rows(options):
    """Laplace on a line with an unknown scatter."""
    print("\n| N | fits | ok, % | covered among those: slope, intercept, sigma, % | handed to NUTS, % |")
    truth = np.array([2, 1, 0.5])
    for rows in (5, 8, 12, 20, 40):
        rng = np.random.default_rng([options.seed, rows])
        true = rng.uniform(0, 10, (int(2000 * options.share), rows))
        x, y = rng.normal(true, 0.05), rng.normal(2 * true + 1, np.hypot(0.1, 0.5))
        fits = jo.fit_many(x, y, x_err=0.05, y_err=0.1, rule=jo.Laplace())
        low, high = fits.flat_interval(0.95)
        covered = ((low < truth) & (truth < high))[fits.ok].mean(0)
        cells = map(percent, (fits.ok.mean(), covered, fits.diagnostics["by_nuts"].mean()))
        print(f"| {rows} | {len(fits):,} | {' | '.join(cells)} |", flush=True)


def planes(options):
    print("\n| noisy, exact predictors | correlation | N | samples | slopes, intercept, sigma covered, % | ok, % | s |")
    for index, (noisy, exact, correlation, rows, sets) in enumerate(PLANES):
        if not re.search(options.only, f"{noisy} {exact} {rows}"):
            continue
        rng, sets, began = np.random.default_rng([options.seed, index]), int(sets * options.share), time.perf_counter()
        data, truth = d.plane(rng, (sets, rows), noisy + exact, exact, correlation)
        fits = d.fit_many(data, rule=RULES[options.rule])
        covered = [
            ((low <= truth[name]) & (truth[name] <= high)).mean() for name, (low, high) in fits.interval().items()
        ]
        cells = f"{noisy}, {exact}", correlation, f"{rows:,}", sets, percent(covered), percent(fits.ok.mean())
        print(f"| {' | '.join(map(str, cells))} | {time.perf_counter() - began:.0f} |", flush=True)


def parser_of_studies(description, studies):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("studies", nargs="*", default=studies)
    parser.add_argument("--share", type=float, default=1.0, help="of the full number of samples")
    parser.add_argument("--only", default="", help="designs whose description matches this pattern")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def main():
    others = {"planes": planes, "random": random_study, "predictions": prediction_study, "few": few_rows}
    parser = parser_of_studies(__doc__, [*STUDIES, *others])
    parser.add_argument("--rule", default="NUTS", choices=RULES)
    options = parser.parse_args()
    warnings.simplefilter("ignore", jo.FitWarning)
    for name in options.studies:
        others[name](options) if name in others else study(name, options)


if __name__ == "__main__":
    main()
