"""Rows in groups, against plain calculations with every group's parameters written out."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks.grouped import BOTH, in_groups
from jaxortho._data.packing import in_group_order, packed
from jaxortho._data.rows import Rows
from jaxortho._parameters.shapes import unflatten
from tests.support import LIMIT, assert_same, errors_between, failed_fit

EXACT = jo.MLE(calibrate=False)
RAGGED = [1, 1, 1, 2, 3, 3, 5, 8, 8, 12, 60]


def simulate(sizes, seed=0, **design):
    return in_groups(np.random.default_rng(seed), sizes, **design)


@pytest.fixture(scope="module")
def fifty():
    truth = simulate([20] * 50)
    return truth, jo.fit(**truth.data)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=30))
def test_packing_keeps_every_row_with_its_group(sizes):
    group = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))[None]
    values = np.arange(1.0, group.size + 1)[None, None]
    units, _ = packed(Rows(values, values, {}, np.ones(group.shape), group=3.0 * group))
    inside, sums = units.group, np.zeros(units.group.number.shape[1:])
    np.add.at(sums, (inside.slot[0].astype(int), np.arange(units.size)), (inside.rows.z[0, 0] * inside.rows.weight[0]))
    assert_allclose(in_group_order(units, sums), np.bincount(group[0], values[0, 0]))
    assert inside.slot.size <= 3.2 * group.size


def by_grid(data, fit, row_density):
    """The log-likelihood, by an even grid over each group's intercept and mean of x."""
    values, grid = {**fit.estimate, **fit.population}, np.linspace(-6, 6, 241)
    a, m = (
        values["intercept"] + values["tau_intercept"] * grid[:, None, None],
        values["x_mean"] + values["x_tau"] * grid[:, None],
    )
    (beta,), (sd,) = values["beta"], values["x_sd"]
    xx = sd**2 + data["x_err"] ** 2
    away = data["y"] - a - beta * (m + sd**2 / xx * (data["x"] - m))
    variance = beta**2 * sd**2 * data["x_err"] ** 2 / xx + data["y_err"] ** 2 + values["sigma"] ** 2
    rows = scipy.stats.norm.logpdf(data["x"], m, np.sqrt(xx)) + row_density(away, variance, values)
    prior = scipy.stats.norm.logpdf(grid) + np.log(grid[1] - grid[0])
    each = (rows[..., data["groups"] == key].sum(-1) + prior + prior[:, None] for key in set(data["groups"]))
    return sum(map(scipy.special.logsumexp, each))


def gaussian(away, variance, _=None):
    return scipy.stats.norm.logpdf(away, 0, np.sqrt(variance))


def test_ragged_groups_have_the_likelihood_of_a_grid():
    data = simulate(RAGGED).data
    fit = jo.fit(**data, rule=EXACT)
    assert_allclose(fit.diagnostics["log_density"], by_grid(data, fit, gaussian), atol=1e-5)
    assert abs(fit.diagnostics["log_density"] - by_grid(data, fit, lambda a, v, _: gaussian(a, 1.2 * v))) > 0.1
    assert list(fit.groups.counts) == RAGGED


def test_limits_and_outliers_in_groups_have_the_likelihood_of_a_grid():
    data = simulate([10] * 12).data
    data["y"][::17] += 6
    data |= {"y": np.maximum(data["y"], -0.5), "y_limit": -1.0 * (data["y"] < -0.5)}

    def density(away, variance, values):
        share, parts = values["outlier_fraction"], []
        for own in (variance, variance + values["outlier_sigma"] ** 2):
            parts.append(
                np.where(data["y_limit"] < 0, scipy.special.log_ndtr(away / np.sqrt(own)), gaussian(away, own))
            )
        return np.logaddexp(np.log1p(-share) + parts[0], np.log(share) + parts[1])

    fit = jo.fit(**data, model=jo.Linear(outliers=True, population="gaussian"), rule=EXACT)
    of_units = (data["y_limit"] < 0).sum() * np.log(data["y"].std())  # it is up to this constant
    assert_allclose(fit.diagnostics["log_density"] + of_units, by_grid(data, fit, density), atol=0.15)
    assert (jo.true_points(fit).outlier_probability[::17] > 0.9).all()


def test_the_posterior_is_numpyros_on_explicit_groups_and_true_points():
    data = simulate([10] * 12, tau_beta=0.3).data
    wide, half = jo.Normal(0, 3), jo.HalfNormal(1)
    priors = {"beta": wide, "intercept": wide, "x_mean": wide} | dict.fromkeys(("sigma", "x_sd", "x_tau"), half)
    priors |= {"tau_beta": half, "tau_intercept": half}
    fit = jo.fit(**data, model=jo.Linear(vary=BOTH.vary, priors=priors), rule=jo.NUTS(calibrate=False))

    def model():
        v = {
            name: numpyro.sample(name, dist.Normal(0, 3) if own is wide else dist.HalfNormal(1))
            for name, own in priors.items()
        }
        corr, w = numpyro.sample("tau_corr", dist.Uniform(-1, 1)), numpyro.sample("w", dist.Normal().expand([3, 12]))
        slopes = numpyro.deterministic("slopes", v["beta"] + v["tau_beta"] * w[0])
        heights = v["intercept"] + v["tau_intercept"] * (corr * w[0] + jnp.sqrt(1 - corr**2) * w[1])
        true, group = data["x"] + data["x_err"] * numpyro.sample("shift", dist.Normal().expand([120])), data["groups"]
        numpyro.factor("x", dist.Normal((v["x_mean"] + v["x_tau"] * w[2])[group], v["x_sd"]).log_prob(true).sum())
        noise = jnp.hypot(data["y_err"], v["sigma"])
        numpyro.sample("y", dist.Normal(heights[group] + slopes[group] * true, noise), obs=data["y"])

    run = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=6000, progress_bar=False
    )
    names = ["beta", "intercept", "sigma", "tau_beta", "tau_intercept", "tau_corr"]
    ours = np.stack([fit.draws[name].reshape(4, -1) for name in names])
    with jax.enable_x64(True):
        run.run(jax.random.PRNGKey(0))
        theirs = {name: np.asarray(own) for name, own in run.get_samples().items()}
    reference = np.stack([theirs[name].reshape(4, -1) for name in names])
    assert errors_between(ours, reference) < LIMIT
    assert errors_between(ours * [[[1]], [[1]], [[1]], [[1.15]], [[1]], [[1]]], reference) > LIMIT
    slopes, sd = theirs["slopes"].mean(0), theirs["slopes"].std(0)
    assert (abs(fit.groups.estimate["beta"][:, 0] - slopes) < 0.2 * sd).all()
    assert_allclose(fit.groups.stderr["beta"][:, 0], sd, rtol=0.12)


def test_a_line_as_a_curve_gives_the_same_fit():
    data = simulate([8] * 12, x_err=(0, 0), tau_beta=0.3).data
    curve = jo.Curve(lambda x, b: b["slope"] * x + b["level"], {"slope": 1, "level": 0}, vary=("slope", "level"))
    line, bent = (jo.fit(**data, model=model, rule=EXACT) for model in (BOTH, curve))
    assert_allclose(bent.figures.estimate, line.figures.estimate, atol=2e-3)
    assert_allclose(bent.groups.estimate["level"], line.groups.estimate["intercept"], atol=2e-3)


def test_groups_far_apart_keep_the_slope_within_them():
    """The trend between the groups is -1,000 times that within."""
    data = simulate([10] * 12, tau=0.0).data
    place = np.random.default_rng(1).normal(size=12)[data["groups"]]
    fit = jo.fit(**data | {"x": data["x"] + 5 * place, "y": data["y"] - 5000 * place})
    assert abs(fit.estimate["beta"][0] - 1) < 3 * fit.stderr["beta"][0] < 0.3


def test_keys_as_people_type_them(fifty):
    data = fifty[0].data
    frame = pd.DataFrame(data).assign(lab=[f" lab {key // 7}" + " " * (i % 2) for i, key in enumerate(data["groups"])])
    frame = frame.assign(run=data["groups"] % 7).sample(frac=1, random_state=0)
    options = {"x_err": "x_err", "y_err": "y_err", "groups": ["lab", "run"], "rule": EXACT}
    fit = jo.fit("x", "y", table=frame, **options)
    assert_same(fit, jo.fit(**data, rule=EXACT), 1e-5)
    assert fit.groups.keys[8] == ("lab 1", 1)
    frame.iloc[3, frame.columns.get_loc("lab")] = ""
    with pytest.raises(jo.DataError, match="groups is missing in row 3"):
        jo.fit("x", "y", table=frame, **options)
    assert jo.fit("x", "y", table=frame, missing="drop", **options).groups.counts.sum() == 999


def test_prediction_for_a_known_and_a_new_group(fifty):
    truth, fit = fifty
    known = jo.predict(fit, np.zeros(50), x_is="exact", group=np.arange(50))
    assert_allclose(known.estimate, fit.groups.estimate["intercept"], atol=0.02)
    assert_allclose(known.stderr, fit.groups.stderr["intercept"], rtol=0.1)
    assert np.mean(abs(known.estimate - truth.intercepts) < 2 * known.stderr) > 0.85
    new = jo.predict(fit, 0.0, x_is="exact")
    assert_allclose(new.stderr, np.hypot(fit.estimate["tau_intercept"], fit.stderr["intercept"]), rtol=0.08)
    with pytest.raises(jo.DataError, match="'99'.*not fitted"):
        jo.predict(fit, 0.0, group=99)


def test_checks_take_each_row_in_its_group(fifty):
    fit = fifty[1]
    assert 0.9 < jo.distances(fit).standardised.std() < 1.02 and jo.normality(fit).passed
    assert np.std(jo.true_points(fit).y - fifty[0].data["y"]) < 0.45
    assert np.isfinite(jo.prior_predictive(fit).y).all() and "50 groups" in jo.spec(fit).text and not fit.findings


def test_loo_leaves_out_whole_groups(fifty):
    (data, *_), fit = fifty
    terms = jo.to_arviz(fit, log_likelihood=True, draws=5).log_likelihood["y"].values
    v = {name: own[0, 0] for name, own in (unflatten(fit.fitted.shapes, fit.fitted.uncalibrated)).items()}
    own, (beta,) = data["groups"] == 7, v["beta"]
    true = v["x_sd"] ** 2 * np.eye(20) + v["x_tau"] ** 2
    xx = true + np.diag(data["x_err"][own] ** 2)
    yy = beta**2 * true + np.diag(data["y_err"][own] ** 2 + v["sigma"] ** 2) + v["tau_intercept"] ** 2
    gain = beta * true @ np.linalg.inv(xx)
    mean = v["intercept"] + beta * v["x_mean"] + gain @ (data["x"][own] - v["x_mean"])
    assert terms.shape == (4, 5, 50)
    assert_allclose(
        terms[0, 0, 7], scipy.stats.multivariate_normal(mean, yy - beta * gain @ true).logpdf(data["y"][own])
    )
    found = jo.compare({"pooled": jo.fit(**data | {"groups": None}), "groups": fit})
    assert found.best == "groups" and found.units == "50 groups"


@pytest.mark.parametrize("rule", [jo.MLE(), jo.ODR()], ids=lambda rule: rule.name)
def test_one_surface_allows_for_the_groups(rule):
    data = simulate([20] * 50, x_err=(0, 0)).data | {"y_err": 0.5}
    fit = jo.fit(**data, model=jo.Linear(vary=()), rule=rule)
    left_out = [np.polyfit(*(data[k][data["groups"] != key] for k in "xy"), 1) for key in range(50)]
    assert_allclose(fit.figures.stderr[:2], np.sqrt(49 * np.var(left_out, 0)), rtol=0.08)


def test_intercepts_that_go_with_x_do_not_tilt_the_slope():
    data = simulate([4] * 400, tau=0.3, tilt=0.7).data
    fit, plain = jo.fit(**data, rule=jo.MLE()), jo.fit(**data, rule=EXACT)
    assert abs(fit.estimate["beta"][0] - 1) < 3 * fit.stderr["beta"][0] and "go with their mean x" in fit.findings[-1]
    assert abs(plain.estimate["beta"][0] - 1) > 4 * plain.stderr["beta"][0]


def test_a_mistyped_row_is_named_among_groups(fifty):
    data = fifty[0].data
    failed_fit("row 17", **data | {"y": np.where(np.arange(1000) == 17, 60, data["y"])})


def test_groups_in_a_batch(fifty):
    data = fifty[0].data
    fits = jo.fit_many(
        data["x"], data["y"], by=data["groups"] // 25, rule=EXACT, **{k: data[k] for k in list(data)[2:]}
    )
    assert_same(fits[1], jo.fit(**{name: own[500:] for name, own in data.items()}, rule=EXACT))
    assert list(fits[1].groups.keys) == list(range(25, 50))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": jo.ODR()}, r"nothing varies.*vary=\(\)"),
        ({"groups": None, "model": BOTH}, "vary needs groups"),
        ({"groups": np.zeros(12)}, "only one key"),
        ({"groups": np.arange(12)}, "single row"),
        ({"groups": np.arange(5)}, "each of 12 rows"),
        ({"model": jo.Linear(vary="slope")}, "'slope'.*not among"),
        ({"model": jo.Linear(vary=()), "rule": EXACT}, "calibration that allows"),
        ({"model": jo.Curve(lambda x, b: b[0] * x, [1])}, "Say which"),
        ({"row_cov": {"y": np.eye(12)}}, "row_cov"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(jo.DataError, match=message):
        jo.fit(**simulate([4] * 3).data | options)
