"""How often the default 95% intervals hold the truth, for each way of measuring.

python -m benchmarks.measurements [features combinations] [--share 0.2] [--only PATTERN]
"""

import re
import time
import warnings

import numpy as np

import jaxortho as jo
from benchmarks import measured
from benchmarks.coverage import parser_of_studies, percent

SIZES, SAMPLES = (50, 1000, 30_000), 300
STUDIES = {"features": measured.FEATURES, "combinations": measured.COMBINATIONS}


def cells(design, rows, samples, seed):
    """Fits that are not ok count too."""
    held, scores, ok, found = [], [], [], []
    for sample in range(samples):
        fit = jo.fit(**design(np.random.default_rng([seed, rows, sample]), rows), seed=sample)
        truth = np.append(measured.LINE, measured.SCATTER.get(design, 0.5))
        index = [fit.labels.index(label) for label in ("beta[0]", "intercept", "sigma")]
        low, high = (end[index] for end in fit.flat_interval(0.95))
        held.append((low <= truth) & (truth <= high))
        scores.append((fit.figures.estimate[index] - truth) / fit.figures.stderr[index])
        ok.append(fit.ok)
        found.append(bool(fit.findings))
    bias = ", ".join(f"{own:+.2f}" for own in np.nanmean(scores, 0))
    return percent(np.mean(held, 0)), percent(np.mean(ok)), percent(np.mean(found)), bias


def main():
    options = parser_of_studies(__doc__, list(STUDIES)).parse_args()
    warnings.simplefilter("ignore", jo.FitWarning)
    print(
        "| design | N | slope, intercept, sigma covered, % | ok, % | any finding, % | their mean error, in errors | s |"
    )
    for rows in SIZES:
        for design in (own for name in options.studies for own in STUDIES[name]):
            if re.search(options.only, f"{design.__name__} {rows}") and (design is not measured.row_cov or rows < 5000):
                began = time.perf_counter()
                own = cells(design, rows, int(SAMPLES * options.share), options.seed)
                print(
                    f"| {design.__name__} | {rows:,} | {' | '.join(own)} | {time.perf_counter() - began:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
