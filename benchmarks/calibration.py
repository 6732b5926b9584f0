"""How often 95% intervals hold the truth on data that stray from the model, with default settings.

python -m benchmarks.calibration [designs typos lines curves cost] [--rule MAP] [--share 0.2] [--only TEXT]
"""

import re
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
from odrpack import odr_fit

import jaxortho as jo
from benchmarks import designs as tidy
from benchmarks import untidy
from benchmarks.coverage import parser_of_studies, percent

SIZES = {30: 300, 250: 300, 2500: 300, 25_000: 100}  # rows: samples
# For each number of predictors: the sizes, and the fits for each kind of bars at each size.
LINES = {1: ((30, 120, 500, 4000), 90), 2: ((30, 120, 1000), 64), 3: ((60, 500), 52), 4: ((120,), 48), 5: ((120,), 40)}
CURVES = {60: 20, 250: 20, 1000: 10}  # rows: fits for each curve and kind of bars
TIMED = {  # name: design, (data sets, rows) or (rows,), rule
    "no errors, N = 1,000, NUTS": (tidy.standard, (1000,), jo.NUTS()),
    "per-row errors, N = 25, NUTS": (tidy.uneven, (25,), jo.NUTS()),
    "per-row errors, N = 1,000, NUTS": (tidy.uneven, (1000,), jo.NUTS()),
    "per-row errors, N = 1,000, Laplace": (tidy.uneven, (1000,), jo.Laplace()),
    "per-row errors, N = 1,000, MAP": (tidy.uneven, (1000,), jo.MAP()),
    "per-row errors, N = 300, ODR": (tidy.uneven, (300,), jo.ODR()),
    "curve, N = 300, NUTS": (tidy.curve, (300,), jo.NUTS()),
    "128 standard examples, NUTS": (tidy.standard, (128, 1000), jo.NUTS()),
    "128 lines of 100 rows with errors, NUTS": (tidy.uneven, (128, 100), jo.NUTS()),
    "1,000 standard examples, Laplace": (tidy.standard, (1000, 1000), jo.Laplace()),
    "8,192 lines of 100 rows, ODR": (tidy.uneven, (8192, 100), jo.ODR()),
    "4,096 curves of 100 rows, ODR": (tidy.curve, (4096, 100), jo.ODR()),
    "no errors, N = 10 million, NUTS": (tidy.standard, (10**7,), jo.NUTS()),
    "per-row errors, N = 1 million, NUTS": (tidy.uneven, (10**6,), jo.NUTS()),
    "per-row errors, N = 1 million, ODR": (tidy.uneven, (10**6,), jo.ODR()),
}


def held(fits, truth):
    """(fits, parameters)"""
    low, high = (end[:, : np.shape(truth)[-1]] for end in fits.flat_interval(0.95))
    return (low <= truth) & (truth <= high)


def odrpack_held(data):
    weights = {f"weight_{axis}": np.maximum(data[f"{axis}_err"], 1e-6) ** -2.0 for axis in "xy" if "x_err" in data}
    x, y = (np.asarray(data[axis], float) for axis in "xy")
    found = odr_fit(lambda x, b: b[0] * x + b[1], x, y, untidy.LINE.copy(), **weights)
    return abs(found.beta - untidy.LINE) <= 1.96 * found.sd_beta


def samples(designs, options):
    for (rows, sets), (index, design) in product(SIZES.items(), enumerate(designs)):
        if re.search(options.only, f"{design.__name__} {rows}"):
            rng = np.random.default_rng([options.seed, index, rows])
            yield design, rows, [design(rng, rows) for _ in range(int(sets * options.share))]


def fit_all(samples, rule, **options):
    return jo.fit_many([jo.dataset(**data) for data in samples], rule=rule, **options)


def designs(options):
    print("\n| design | N | covered, % | ok, % | stated / true error | any finding, % | odrpack, % | s |")
    for design, rows, data in samples(untidy.DESIGNS, options):
        began, fits = time.perf_counter(), fit_all(data, options.rule)
        estimate, stderr = fits.figures.estimate[:, :2], fits.figures.stderr[:, :2]
        ratios = np.sqrt(np.nanmean(stderr**2, 0)) / np.nanstd(estimate, 0, ddof=1)
        cells = [percent(held(fits, untidy.LINE).mean(0)), percent(fits.ok.mean()), "{:.2f}, {:.2f}".format(*ratios)]
        cells.append(percent(np.mean([bool(own) for own in fits.findings])))
        cells.append("takes no limits" if "y_limit" in data[0] else percent(np.mean([*map(odrpack_held, data)], 0)))
        print(f"| {design.__name__} | {rows:,} | {' | '.join(cells)} | {time.perf_counter() - began:.0f} |", flush=True)
        if design is untidy.clean:
            plain = fit_all(data, replace(options.rule, calibrate=False))
            widths = [np.subtract(*own.flat_interval(0.95))[:, :2].mean(0) for own in (fits, plain)]
            print("| width against calibrate=False | {:,} | {:.3f}, {:.3f} |".format(rows, *np.divide(*widths)))


def typos(options):
    print("\n| design | N | typo moves the answer by 3 errors, % | of those: not ok, and the row named, % |")
    for design, rows, data in samples(untidy.TYPOS, options):
        typo = [untidy.TYPOS[design](own) for own in data]
        without = [{name: np.delete(own, row) for name, own in each.items()} for each, row in zip(data, typo)]
        fits, others = fit_all(data, options.rule), fit_all(without, jo.MAP())
        moved = (abs(fits.figures.estimate - others.figures.estimate) > 3 * others.figures.stderr)[:, :2].any(1)
        named = [bool(re.search(rf"rows? (\d+, )*{row}\b", text)) for row, text in zip(typo, fits.status)]
        print(f"| {design.__name__} | {rows:,} | {percent(moved.mean())} | {percent(np.mean(named, where=moved))} |")


class Tally(defaultdict):
    """For each group: every fit's share of parameters that were held, and whether it was ok."""

    def add(self, samples, groups, options, **model):
        if not (samples and re.search(options.only, " ".join([*groups, *samples[0].groups]))):
            return
        fits = fit_all([own.data for own in samples], options.rule, **model)
        for own, covered, ok in zip(samples, held(fits, [own.truth for own in samples]), fits.ok):
            for group in ("all", *groups, *own.groups):
                self[group].append((covered[:-1].mean(), covered[-1], covered.mean(), ok))

    def show(self, columns):
        print(f"\n| group | fits | ok, % | covered among those: {', '.join(columns)}, % |")
        for group, results in sorted(self.items()):
            *shares, ok = np.array(results).T
            covered = np.mean([shares[index] for index in columns.values()], 1, where=ok == 1)
            print(f"| {group} | {len(ok):,} | {percent(ok.mean())} | {percent(covered)} |")


def lines(options):
    tally = Tally(list)
    for p, (sizes, sets) in LINES.items():
        for rows, (index, bars) in product(sizes, enumerate(("not given", *untidy.BARS))):
            for limits in (False, True)[: 1 + (bars != "not given" and p <= 3)]:
                rng = np.random.default_rng([options.seed, p, rows, index, limits])
                count = int(sets * options.share * (0.25 if limits else 1))
                drawn = [untidy.random_line(rng, rows, p, bars, limits) for _ in range(count)]
                tally.add(drawn, (f"p = {p}", f"N = {rows:5,}"), options)
    tally.show({"slopes": 0, "intercept": 1})


def curves(options):
    tally = Tally(list)
    for (rows, sets), (index, (name, bars)) in product(CURVES.items(), enumerate(product(untidy.CURVES, untidy.BARS))):
        rng = np.random.default_rng([options.seed, rows, index])
        drawn = [untidy.random_curve(rng, rows, name, bars) for _ in range(int(sets * options.share))]
        tally.add(drawn, (f"N = {rows:5,}",), options, model=untidy.curve_model(name))
    tally.show({"all parameters": 2})


def seconds_of(data, rule, many):
    began = time.perf_counter()
    tidy.fit_many(data, rule=rule) if many else jo.fit(**data, rule=rule)
    return time.perf_counter() - began


def cost(options):
    """Later calls, in turn with the stage and with it taken out. calibrate=False would still look for findings."""
    print("\n| job | without the stage, ms | with it, ms | ratio |")
    for name, (design, shape, rule) in TIMED.items():
        if not re.search(options.only, name):
            continue
        job, pairs = (design(np.random.default_rng(options.seed), shape).data, rule, len(shape) > 1), []
        while len(pairs) < 3 or np.sum(pairs[1:]) < 1:
            with mock.patch("jaxortho._pipeline.solving.calibrate", lambda terms, engine, posed, outcome: outcome):
                without = seconds_of(*job)
            pairs.append((without, seconds_of(*job)))
        without, with_it = 1000 * np.median(pairs[1:], 0)
        print(f"| {name} | {without:,.1f} | {with_it:,.1f} | {with_it / without:.2f} |", flush=True)


def main():
    studies = {study.__name__: study for study in (designs, typos, lines, curves, cost)}
    parser = parser_of_studies(__doc__, list(studies))
    parser.add_argument("--rule", default=jo.NUTS(), type=lambda name: getattr(jo, name)())
    options = parser.parse_args()
    warnings.simplefilter("ignore", jo.FitWarning)
    for name in options.studies:
        studies[name](options)


if __name__ == "__main__":
    main()
