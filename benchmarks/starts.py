"""How often least squares ends at the best optimum: lines against a fine scan, and curves from rough starts.

python -m benchmarks.starts [lines curves] [--share 0.2] [--only TEXT]
"""

import re
import warnings

import jax.numpy as jnp
import numpy as np
from odrpack import odr_fit
from scipy.optimize import least_squares

import jaxortho as jo
from benchmarks.coverage import parser_of_studies, percent

CURVES = {  # name: function, true parameters. x runs from 0.5 to 10
    "decay": (lambda x, b, xp=jnp: b[0] * xp.exp(-b[1] * x) + b[2], (5, 0.4, 1)),
    "two decays": (lambda x, b, xp=jnp: b[0] * xp.exp(-b[1] * x) + b[2] * xp.exp(-b[3] * x), (20, 1.5, 4, 0.15)),
    "peak": (lambda x, b, xp=jnp: b[0] * xp.exp(-0.5 * ((x - b[1]) / b[2]) ** 2) + b[3], (4, 5, 1.2, 1)),
    "logistic": (lambda x, b, xp=jnp: b[0] / (1 + xp.exp(-b[1] * (x - b[2]))), (6, 1.3, 4)),
    "saturation": (lambda x, b, xp=jnp: b[0] * x / (b[1] + x), (8, 2)),
    "power law": (lambda x, b, xp=jnp: b[0] * x ** b[1] + b[2], (0.3, 1.6, 2)),
    "wave": (lambda x, b, xp=jnp: b[0] * xp.sin(b[1] * x + b[2]), (3, 0.7, 0.5)),
    "line": (lambda x, b, xp=jnp: b[0] + b[1] * x, (5.5, -0.5)),
}


def least_on_a_scan(x, y, x_err, y_err, through_zero):
    slopes = np.tan(np.linspace(-np.pi / 2, np.pi / 2, 4001)[1:-1])[:, None]
    weights, left = 1 / (y_err**2 + slopes**2 * x_err**2), y - slopes * x
    intercepts = 0 if through_zero else np.average(left, axis=1, weights=weights)[:, None]
    return (weights * (left - intercepts) ** 2).sum(1).min()


def lines_at_the_least(rng, sets, rows, through_zero):
    """For random lines with very uneven bars: whether each fit is as low as the scan, and whether it is ok."""
    true = rng.normal(size=(sets, rows))
    x_err, y_err = 10 ** rng.uniform(-1, 0, (2, sets, 1)) * rng.lognormal(0, 1, (2, sets, rows))
    x, y = rng.normal(true, x_err), rng.normal(rng.normal(size=(sets, 1)) * true + (not through_zero), y_err)
    model = jo.Linear(fixed={"intercept": 0.0} if through_zero else None)
    fits = jo.fit_many(x, y, x_err=x_err, y_err=y_err, model=model, rule=jo.ODR())
    least = np.array([least_on_a_scan(*own, through_zero) for own in zip(x, y, x_err, y_err)])
    return fits.diagnostics["chi2"] <= least * (1 + 1e-6) + 1e-9, fits.ok


def lines(options):
    rng = np.random.default_rng(options.seed)
    print("\n| intercept | fits | at the least, % | ok, % |")
    for through_zero in (False, True):
        found = [lines_at_the_least(rng, int(500 * options.share), rows, through_zero) for rows in (3, 5, 8, 16, 30)]
        reached, ok = np.concatenate(found, 1)
        name = "fixed" if through_zero else "free"
        print(f"| {name} | {len(ok):,} | {percent(reached.mean())} | {percent(ok.mean())} |")


def by_odrpack(function, x, y, x_err, y_err, start):
    weights = {"weight_x": x_err**-2, "weight_y": y_err**-2}
    return odr_fit(lambda x, b: function(x, b, np), x, y, start, maxit=300, **weights).sum_square


def by_scipy(function, x, y, y_err, start, method):
    try:
        return 2 * least_squares(lambda b: (function(x, b, np) - y) / y_err, start, method=method).cost
    except ValueError:  # not finite at the start
        return np.inf


def curves_at_the_best(rng, sets, name):
    """Whether each search ends at the best optimum: ODR, odrpack, OLS, then SciPy's "lm" and "trf".

    Starts are the truth times a lognormal factor of e, and one entry in ten has the wrong sign.
    """
    function, truth = CURVES[name]
    truth, true = np.array(truth, float), np.linspace(0.5, 10, 30) + np.zeros((sets, 1))
    x_err, y_err = 0.1 * rng.lognormal(0, 0.5, (2, *true.shape))
    x, y = rng.normal(true, x_err).clip(0.05), rng.normal(function(true, truth, np), y_err)
    starts = truth * rng.lognormal(0, 1, (sets, len(truth))) * rng.choice([1, -1], (sets, len(truth)), p=[0.9, 0.1])

    def ours(x, starts, **options):
        return jo.fit_many(x, y, y_err=y_err, model=jo.Curve(function, starts), **options).diagnostics["chi2"]

    def at_the_best(from_the_truth, *found):
        return np.array(found) <= 1.001 * np.fmin.reduce([from_the_truth, *found])

    odr, exact = {"x_err": x_err, "rule": jo.ODR()}, {"rule": jo.OLS()}
    with np.errstate(all="ignore"):
        odrpack = [by_odrpack(function, *own) for own in zip(x, y, x_err, y_err, starts)]
        scipy = [[by_scipy(function, *own, method) for own in zip(true, y, y_err, starts)] for method in ("lm", "trf")]
    with_x_errors = at_the_best(ours(x, truth, **odr), ours(x, starts, **odr), odrpack)
    return np.vstack([with_x_errors, at_the_best(ours(true, truth, **exact), ours(true, starts, **exact), *scipy)])


def curves(options):
    print("\n| at the best optimum, % | ODR | odrpack | OLS | SciPy, lm | SciPy, trf |")
    shares = {}
    for index, name in enumerate(CURVES):
        if re.search(options.only, name):
            rng = np.random.default_rng([options.seed, index])
            shares[name] = curves_at_the_best(rng, int(125 * options.share), name).mean(1)
    for name, own in (shares | {"all": np.mean([*shares.values()], 0)}).items():
        print(f"| {name} | {' | '.join(map(percent, own))} |")


def main():
    studies = {study.__name__: study for study in (lines, curves)}
    options = parser_of_studies(__doc__, list(studies)).parse_args()
    warnings.simplefilter("ignore", jo.FitWarning)
    for name in options.studies:
        studies[name](options)


if __name__ == "__main__":
    main()
