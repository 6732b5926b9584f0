"""What a broad set of fits answers, to hold a change of the inside against.

python -m tests.answers record FILE     before the change
python -m tests.answers compare FILE    after it
"""

import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np

import jaxortho as jo
from benchmarks import untidy
from benchmarks.designs import fit_many
from tests import saved_fits
from tests.support import simulate


def _further_fits():
    """Beside those of the saved files: the paths for many rows, and each cure of calibration."""

    def one(data, rule, **options):
        return lambda: jo.fit(**data | options, rule=rule)

    def untidily(design, rows, rule):
        return one(design(np.random.default_rng(0), rows), rule)

    years = simulate("uneven", 30)
    years["x"] += 1e9
    return {
        "standard": one(simulate("standard", 1000), jo.NUTS()),
        "standard-large": one(simulate("standard", 70_000), jo.MLE()),
        "polynomial": one(simulate("uneven", 2000), jo.NUTS()),
        "subsample": one(simulate("uneven", 40_000), jo.NUTS()),
        "odr-large": one(simulate("uneven", 40_000), jo.ODR()),
        "outliers": one(simulate("with_outliers", 120), jo.Laplace()),
        "wide": one(simulate("plane", 120, p=6), jo.MAP()),
        "curve-mixture": one(simulate("curve", 120, population="skewed"), jo.MAP()),
        "curve-far-from-0": one(years, jo.ODR(), model=jo.Curve(lambda x, b: b[0] + b[1] * x, [1, 1])),
        "few-rows": one(simulate("uneven", 8), jo.Laplace()),
        "batch-odr": lambda: fit_many(simulate("uneven", 64, 30), rule=jo.ODR()),
        **{design.__name__: untidily(design, 120, jo.MAP()) for design in [*untidy.DESIGNS, *untidy.TYPOS]},
    }


def answers(only=""):
    for name, make in (saved_fits.fits() | _further_fits()).items():
        if re.search(only, name):
            fit = make()
            found = {"estimate": fit.figures.estimate, "stderr": fit.figures.stderr, "ok": fit.ok}
            found["draws"] = getattr(fit.rule, "chains", 1) * getattr(fit.rule, "draws", 0)
            words = repr(fit) + (jo.spec(fit).text if isinstance(fit, jo.Fit) else "")
            found |= {"words": words, "derived": saved_fits.derived(fit)}
            yield name, saved_fits.plain(found)


def _numbers(tree):
    if isinstance(tree, dict | list):
        return [number for own in (tree.values() if isinstance(tree, dict) else tree) for number in _numbers(own)]
    return [tree] if isinstance(tree, float) else []


def differences(found, expected):
    """Optima must agree to 1e-8, and medians within 4.5 Monte Carlo errors if a quarter of the draws are effective."""
    estimate, stderr = (np.array(expected[name]) for name in ("estimate", "stderr"))
    allowed = np.nan_to_num(stderr) * (4.5 * 1.25 * np.sqrt(8 / expected["draws"]) if expected["draws"] else 1e-8)
    agree = {
        "estimate": np.allclose(found["estimate"], estimate, 1e-12, allowed, equal_nan=True),
        "stderr": np.allclose(found["stderr"], stderr, 1e-5, allowed, equal_nan=True),  # from a Hessian by differences
        "ok": found["ok"] == expected["ok"],
    }
    if not expected["draws"]:
        drawn = ("surface", "band", "guess")
        agree["words"] = found["words"] == expected["words"]
        for name, own in expected["derived"].items():
            # Predictions rest on 200 draws, which rounding can turn about their axes.
            allowed = 0.25 * np.ptp(expected["derived"]["band"], axis=0).max() if name in drawn else 1e-9
            agree[name] = np.allclose(_numbers(found["derived"][name]), _numbers(own), 1e-6, allowed, equal_nan=True)
    worst = np.nanmax(np.append(abs(np.array(found["estimate"]) - estimate) / np.where(stderr > 0, stderr, np.inf), 0))
    return [name for name, same in agree.items() if not same], worst


def main(task, file, only=""):
    warnings.simplefilter("ignore", jo.FitWarning)
    if task == "record":
        Path(file).write_text(json.dumps(dict(answers(only))))
        return
    expected, changed = json.loads(Path(file).read_text()), False
    for name, found in answers(only):
        other, worst = differences(found, expected[name])
        changed |= bool(other)
        print(f"{name}: moved by {worst:.1e} standard errors.", f"DIFFERS in {other}" * bool(other), flush=True)
    sys.exit(changed)


if __name__ == "__main__":
    main(*sys.argv[1:])
