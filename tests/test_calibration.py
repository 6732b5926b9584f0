"""Intervals hold the truth as often as they claim. The long studies are in benchmarks/coverage.py."""

import numpy as np
import pytest
from scipy.stats import binomtest, chisquare

import jaxortho as jo
from benchmarks.designs import fit_many
from tests.support import simulate

pytestmark = pytest.mark.filterwarnings("ignore::jaxortho.FitWarning")
PRIORS = {"beta": jo.Normal(0, 1), "intercept": jo.Normal(0, 1), "sigma": jo.LogNormal(-1, 0.3)}
PRIORS |= {"x_mean": jo.Normal(0, 1), "x_sd": jo.LogNormal(0, 0.2)}


def rank_p_values(sets, stated_x_err):
    rng = np.random.default_rng(0)
    beta, intercept, log_sigma, mean, log_sd = rng.normal([0, 0, -1, 0, 0], [1, 1, 0.3, 1, 0.2], (sets, 5)).T[..., None]
    true, ex, ey = rng.normal(size=(3, sets, 40))
    true = mean + np.exp(log_sd) * true
    x, y = true + 0.5 * ex, beta * true + intercept + np.hypot(np.exp(log_sigma), 0.2) * ey
    rule = jo.NUTS(chains=1, draws=495, calibrate=False)
    fits = jo.fit_many(x, y, x_err=stated_x_err, y_err=0.2, model=jo.Linear(priors=PRIORS), rule=rule, keep_draws=True)
    ranks = (fits.figures.draws[:, 0, ::5] < np.stack([beta, intercept, np.exp(log_sigma)], -1)).sum(1)
    return [chisquare(np.bincount(own // 10, minlength=10)).pvalue for own in ranks.T]


def test_ranks_are_uniform():
    assert min(rank_p_values(2000, 0.5)) > 0.001


def test_ranks_expose_a_wrong_likelihood():
    assert min(rank_p_values(500, 0.4)) < 1e-6


def covered(fits, truth):
    low, high = fits.interval(0.95)["beta"]
    return ((low <= truth) & (truth <= high)).mean(0)


def test_default_covers_where_the_plain_model_and_scaled_errors_do_not():
    data, truth = simulate("standard", 1000, 1000), [2, -5, 1]
    for rule in (jo.Laplace(), jo.ODR()):
        assert (abs(covered(fit_many(data, rule=rule), truth) - 0.95) < 0.025).all()
    assert covered(fit_many(data, rule=jo.ODR("scaled")), truth)[0] < 0.8


@pytest.mark.parametrize("rule, outliers", [(jo.Laplace(), False), (jo.MAP(), True)])
def test_bars_that_follow_the_values_leave_no_bias(rule, outliers):
    data, rng = simulate("fading", 50_000), np.random.default_rng(1)
    data["y"] += outliers * (rng.random(50_000) < 0.1) * rng.normal(0, 8, 50_000)
    fit, gaussian = (
        jo.fit(**data, rule=rule, model=jo.Linear(outliers=outliers, population=own)) for own in ("auto", "gaussian")
    )
    errors = [abs(own.figures.estimate[:2] - [2, 0]) / own.figures.stderr[:2] for own in (fit, gaussian)]
    assert fit.ok and errors[0].max() < 3
    assert "bias" in gaussian.status and errors[1].max() > 6


@pytest.mark.parametrize("rule", [jo.MLE(), jo.NUTS()])
@pytest.mark.parametrize("overstated", [1.0, 1.4, 2.0])
def test_the_correction_holds_with_no_scatter(rule, overstated):
    data, rng = simulate("fading", 16, 100), np.random.default_rng(1)
    true, bars = np.log(data["x_err"] / 0.3) / -0.6, overstated * data["x_err"]
    fits = jo.fit_many(data["x"], rng.normal(2 * true, data["y_err"]), x_err=bars, y_err=bars, rule=rule)
    assert fits.ok.all() and (abs(fits.calibration.shift["beta"]) < 2 * fits.calibration.widening["beta"]).all()
    assert (abs(fits.estimate["beta"] - 2) < 3.5 * fits.stderr["beta"]).all()
    assert (fits.interval(0.99)["sigma"][0] < 0.05 * np.sqrt(fits.calibration.widening["sigma"])).all()


def test_with_limits_or_on_a_curve_that_bias_is_removed_or_else_flagged():
    for design, biased in (("fading", True), ("uneven", False)):
        data = simulate(design, 4000)
        limits = {"y": np.maximum(data["y"], -1), "y_limit": -1.0 * (data["y"] < -1)}
        for options in (limits, {"model": jo.Curve(lambda x, b: b[0] * x + b[1], [1, 1])}):
            fit, plain = (jo.fit(**data | options, rule=jo.MAP(calibrate=own)) for own in ("auto", False))
            assert fit.ok and (abs(fit.figures.estimate[:2] - [2, 0]) < 3.5 * fit.figures.stderr[:2]).all()
            assert ("leaves a bias" in plain.status) == biased


def test_bars_computed_from_measured_values_are_as_good_as_their_function():
    rng = np.random.default_rng(0)
    true = rng.uniform(1, 10, 1000)
    x, y = rng.normal(true, 0.1), rng.normal(2 * true, 0.3 * true)
    fit, by_function = (jo.fit(x, y, x_err=0.1, y_err=own) for own in (0.15 * y, lambda v: 0.15 * v))
    assert fit.ok and by_function.ok and abs(by_function.estimate["beta"] - 2) < 3 * by_function.stderr["beta"]
    assert abs(fit.estimate["beta"] - by_function.estimate["beta"]) < 0.5 * by_function.stderr["beta"]
    assert fit.stderr["beta"] < 1.1 * by_function.stderr["beta"]
    assert "leaves a bias" in jo.fit(x, y, x_err=0.1, y_err=0.15 * y, rule=jo.NUTS(calibrate=False)).status
    curve = jo.fit(true, y, y_err=0.15 * y, model=jo.Curve(lambda x, b: b[0] * x ** b[1], [1, 1]), rule=jo.MAP())
    assert curve.ok and (abs(curve.estimate["beta"] - [2, 1]) < 3 * curve.stderr["beta"]).all()


@pytest.mark.parametrize("design", ["uneven", "isotropic"])
def test_predictions_hold_new_rows(design):
    """One new row for each of many small fits, so that the parameters' doubt counts too."""
    rng, held = np.random.default_rng(0), []
    sx, sy, scatter = (
        (*rng.uniform(0.1, 0.7, (2, 300, 33)), 0.5) if design == "uneven" else (*np.full((2, 300, 33), 0.4), 0)
    )
    true, ex, ey = rng.normal(size=(3, 300, 33))
    x, y = true + sx * ex, 2 * true + np.hypot(sy, scatter) * ey
    for i in range(300):
        errors = {"x_err": sx[i, 1:], "y_err": sy[i, 1:]} if design == "uneven" else {}
        fit = jo.fit(x[i, 1:], y[i, 1:], **errors, rule=jo.NUTS(chains=1, draws=495))
        pairs = [
            (jo.predict(fit, x[i, 0], draws=200), y),
            (jo.predict(fit, true[i, 0], x_is="exact", draws=200), y),
            (jo.predict_x(fit, y[i, 0], draws=200), true),
            (jo.predict_x(fit, y[i, 0], x_is="measured", draws=200), x),
        ]
        held.append([np.searchsorted(np.ravel(found.interval()), new[i, 0]) == 1 for found, new in pairs])
    assert min(binomtest(count, 300, 0.95).pvalue for count in np.sum(held, 0)) > 0.001
