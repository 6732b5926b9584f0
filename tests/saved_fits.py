"""A fit for every model, rule, prior and option, and what a user can read from it.

`python -m tests.saved_fits` writes them to tests/saved/format-N for the current format, with their figures. Run it once
for each new format. The older folders are what users hold, and are never written again.
"""

import json
import warnings
from dataclasses import fields

import jax
import jax.numpy as jnp
import numpy as np

import jaxortho as jo
from benchmarks import grouped
from jaxortho._storage.names import FORMAT_VERSION
from tests.support import ROOT, simulate


def growth(x, params):
    return params["a"] * jnp.exp(params["b"] * x)


def two_responses(x, b):
    return jnp.array([b[0] * x[0] + x[1], b[1] * x[0] * x[1]])


def circle(point, params):
    return jnp.sum((point - params["centre"]) ** 2) - params["r"] ** 2


def gaussian_row(x, y, b):
    return jax.scipy.stats.norm.logpdf(y, b[0] * x, b[1])


FUNCTIONS = {function.__name__: function for function in (growth, two_responses, circle, gaussian_row)}


def fits():
    """Name: a function that makes the fit. Those whose name ends in "no-rows" are saved without them."""
    import astropy.units as u
    import numpyro.distributions as dist

    rng, short = np.random.default_rng(0), jo.NUTS(chains=2, draws=100)
    line, plane, many = simulate("uneven", 30), simulate("plane", 30, p=2), simulate("uneven", 3, 30)
    bare, bent = {"x": line["x"], "y": line["y"]}, simulate("curve", 30)
    table = {"mass": plane["x"][:, 0] * u.kg, "age": plane["x"][:, 1], "light": plane["y"], "site": ["n", "s"] * 15}
    turn = rng.uniform(0, 6.3, 30)
    ring = np.column_stack([np.cos(turn), np.sin(turn)]) + rng.normal(0, 0.05, (30, 2))
    pair = np.asarray(two_responses(plane["x"].T, [2, 1])).T + rng.normal(0, 0.2, (30, 2))
    priors = {"beta": jo.StudentT(4, 2, 3), "intercept": jo.Flat(), "sigma": jo.Exponential(0.5)}
    priors |= {"x_mean": jo.Normal(0, 3), "x_sd": jo.LogNormal(0, 1)}
    robust = {"beta": jo.Uniform(0, 5), "outlier_sigma": jo.HalfNormal(9)}
    axes = {"beta": np.linspace(1, 3, 5), "intercept": np.linspace(-1, 1, 5), "sigma": np.linspace(0.3, 1, 5)}
    start, ring_start = {"a": 1.0, "b": 0.5}, {"centre": [0.1, 0.1], "r": 1.2}
    custom = jo.Custom(gaussian_row, [1, 1], bounds={"beta[1]": (0, None)}, priors={"beta[0]": jo.Normal(0, 9)})
    curve = jo.Curve(growth, start, bounds={"b": (0, 2)}, priors={"a": jo.LogNormal(0, 1)})

    bright = {"x": np.exp(line["x"]), "y": np.exp(line["y"] / 2), "x_err": 0.02, "y_err": jo.Asymmetric(0.01, 0.02)}
    shared = {"gain": jo.Shared(y=0.1, relative=True), "site": jo.Shared(x=0.1, by=table["site"])}
    gaps = {"x": np.append(np.nan, line["x"][1:]), "missing": "model", "x_limit": [0, 0, -1] * 10}
    repeats = [rng.normal(line[axis][:, None], 0.3, (30, 3)) for axis in "xy"]

    in_groups = grouped.in_groups(rng, [5] * 8, tau_beta=0.3).data
    varying = jo.Linear(vary=("intercept", "beta"), priors={"tau_beta": jo.SinhNormal(1, 2)})

    def one(data, model=None, rule=short, **options):
        return lambda: jo.fit(**data | {"model": model or jo.Linear(), "rule": rule} | options)

    def batch(data, **options):
        rest = {name: value for name, value in data.items() if name not in "xy"}
        return lambda: jo.fit_many(data["x"], data["y"], **rest | options)

    return {
        "line-nuts": one(bare, rule=jo.NUTS(chains=2, draws=100, chain_method="parallel", exact=True), seed=3),
        "line-priors": one(line, jo.Linear(priors=priors)),
        "line-mixture": one(line, jo.Linear(population=2), jo.Laplace(draws=100, exact=True)),
        "line-outliers-limits": one(line, jo.Linear(outliers=True, priors=robust), jo.MAP(), y_limit=[-1, 0, 1] * 10),
        "line-foreign-prior": one(line, jo.Linear(priors={"beta": dist.Normal(2.0, 1.0)}), jo.MAP()),
        "line-bars-follow-values": one(simulate("fading", 120), rule=jo.MLE()),
        "line-grid": one(bare, rule=jo.Grid(axes)),
        "line-flat-scale": one(bare, jo.Linear(scatter="orthogonal", population="flat", scale=[1, 2]), jo.MLE()),
        "line-robust-scale": one(bare, jo.Linear(scale="robust", population="gaussian"), jo.MLE()),
        "line-factor-corr": one(line, jo.Linear(scatter="errors"), jo.MLE(), corr=0.3),
        "line-cov-counts": one(bare, jo.Linear(scatter=None), jo.MLE(), cov=np.diag([0.3, 0.8]), counts=[1, 2, 0] * 10),
        "line-odr": one(line, rule=jo.ODR()),
        "line-odr-scaled": one(bare | {"y": np.append(line["y"][1:], np.nan)}, rule=jo.ODR("scaled"), missing="drop"),
        "line-odr-absolute": one(line, jo.Linear(fixed={"intercept": 0}), jo.ODR("absolute")),
        "line-ols": one(bare, rule=jo.OLS()),
        "line-exact": one({"x": np.arange(9.0), "y": 2 * np.arange(9.0)}, rule=jo.MAP()),
        "line-not-ok": one({"x": np.column_stack([line["x"]] * 2), "y": line["y"]}, rule=jo.ODR()),
        "line-error-function-no-rows": one(bare | {"x_err": 0.3, "y_err": lambda v: 1 + 0 * v}, rule=jo.ODR()),
        "line-chunks-no-rows": one({"x": jo.from_chunks([line, line])}, rule=jo.ODR()),
        "line-logs-asymmetric": one(bright, jo.Linear(log=True, pivot=2.0), jo.MAP()),
        "line-shared-estimated": one(line, rule=jo.MAP(), shared=shared, err_dof=3),
        "line-row-cov": one(line, rule=jo.ODR(), row_cov={"y": 0.1 * np.eye(30) + 0.2}),
        "line-replicates": one({"x": jo.replicates(*repeats)}, rule=jo.MAP()),
        "line-blank-x-limit": one(line | gaps, rule=jo.MAP()),
        "line-selection": one(line, rule=jo.MAP(), selection=jo.Above(line["y"].min(), 0.2)),
        "line-groups": one(in_groups, varying, jo.MAP()),
        "plane-category": one({"x": ["site", "age"], "y": "light"}, rule=jo.ODR(), table=table),
        "plane-table-units": one(
            {"x": ["mass", "age"], "y": "light"}, rule=jo.MAP(), table=table, x_err={"mass": 300 * u.g}, y_err=0.4
        ),
        "curve-nuts": one(bent, curve),
        "curve-odr-fixed": one(bent, jo.Curve(growth, start, fixed={"a": 1}), jo.ODR()),
        "curve-responses": one({"x": plane["x"], "y": pair}, jo.Curve(two_responses, [1, 1]), jo.MLE(), y_err=0.1),
        "implicit-map": one({"x": ring}, jo.Implicit(circle, ring_start, scale="standard"), jo.MAP()),
        "custom-laplace": one(bare, custom, jo.Laplace(100)),
        "batch-draws": batch(many, rule=short, keep_draws=True),
        "batch-quantiles-no-rows": batch(many, rule=jo.Laplace(100)),
        "batch-bars-follow-values": batch(simulate("fading", 2, 120), rule=jo.MLE()),
        "batch-bad-member": batch({name: [own, own[:9], []] for name, own in bare.items()}, rule=jo.ODR()),
        "batch-keys": batch({"x": "age", "y": "light"}, table=table, by="site", rule=jo.OLS()),
        "batch-curves": batch(simulate("curve", 2, 30), model=jo.Curve(growth, start), rule=jo.ODR()),
    }  # fmt: skip


def plain(value):
    """As JSON holds it."""
    if isinstance(value, dict):
        return {str(name): plain(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return [plain(own) for own in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _options(record):
    """A model's or rule's options. Another library's prior is known only by its name."""

    def text(value):
        if isinstance(value, dict):
            return {name: text(own) for name, own in value.items()}
        return repr(plain(value)) if "object at" not in repr(value) else "foreign"

    return {field.name: text(getattr(record, field.name)) for field in fields(record) if field.name != "function"}


def figures(fit):
    """What was stored."""
    found = {name: getattr(fit, name) for name in ("estimate", "stderr", "cov", "names", "ok", "status", "seed")}
    found |= {"interval": fit.interval(0.9), "diagnostics": fit.diagnostics, "labels": fit.labels}
    found |= {"model": _options(fit.model), "rule": _options(fit.rule)}
    found |= {"kinds": [type(own).__name__ for own in (fit, fit.model, fit.rule)]}
    found |= {"draws": {name: [own.shape, own.sum(), own.flat[-1]] for name, own in (fit.draws or {}).items()}}
    if isinstance(fit, jo.Fits):
        return plain(found | {"keys": fit.keys})
    return plain(found | {"population": {name: own.sum() for name, own in fit.population.items()}})


def derived(fit):
    """What is computed from it."""
    if isinstance(fit, jo.Fits):
        member = fit[1]
        return plain({"estimate": member.estimate, "stderr": member.stderr, "whole": member.fitted is not None})
    if isinstance(fit.model, jo.Custom) or not np.isfinite(fit.figures.estimate).all():
        return {}
    found = {"priors": [line.text for line in jo.spec(fit).parts["Priors"]]}
    if fit.layout.q:
        new = np.array([[0.2], [1.0]]) * np.ones(fit.layout.p)
        exact = jo.predict(fit, new, x_is="exact", draws=200)
        found |= {"surface": exact.estimate, "band": exact.band(), "guess": jo.predict(fit, new, draws=200).estimate}
    found |= {"groups": fit.groups.estimate, "keys": fit.groups.keys} if fit.groups else {}
    if fit.data is not None:
        found |= {"true x": jo.true_points(fit, rows=4).x}
        found |= {} if fit.diagnostics.get("exact") else {"distances": jo.distances(fit, rows=4).raw[0]}
    return plain(found)


def main():
    warnings.simplefilter("ignore", jo.FitWarning)
    folder, expected = ROOT / "tests" / "saved" / f"format-{FORMAT_VERSION}", {}
    folder.mkdir()
    for name, make in fits().items():
        fit, path = make(), folder / f"{name}.npz"
        function = getattr(fit.model, "function", None)
        jo.save(fit, path, rows=not name.endswith("no-rows"))
        expected[name] = {"function": function and function.__name__, "figures": figures(fit)}
        expected[name]["derived"] = derived(jo.load(path, function))
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
