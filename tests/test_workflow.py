"""Predicting from, checking and stating a fit."""

import re

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import jaxortho as jo
from tests.support import assert_same, simulate

X, Y = jo.standard_example()
LINE = simulate("uneven", 30)
ODD = ["<b>a</b>", "$b_1$", "5% & c"]


def held(prediction, values):
    low, high = prediction.interval()
    return np.mean((low < values) & (values < high))


def test_measured_x_leans_inwards_and_exact_x_does_not():
    fit, (x, y) = jo.fit(X, Y), jo.standard_example(5000, seed=1)
    measured, exact = jo.predict(fit, x), jo.predict(fit, x, x_is="exact")
    assert 0.93 < held(measured, y) < 0.97 and held(exact, y) < 0.5
    assert_allclose(exact.estimate, x @ fit.estimate["beta"] + fit.estimate["intercept"], atol=0.2)
    assert np.std(y - measured.estimate) < 0.8 * np.std(y - exact.estimate)


def test_a_prediction_agrees_with_itself():
    found = jo.predict(jo.fit(**LINE), [0.0, 3.0], draws=4000)
    (low, high), band = found.interval(0.8), found.band(0.8)
    grid = np.linspace(low, high, 400)
    assert_allclose(np.trapezoid(found.density(grid), grid, axis=0), 0.8, atol=2e-3)
    assert_allclose(((low < found.draws) & (found.draws < high)).mean(0), 0.8, atol=0.03)
    assert (low < band[0]).all() and (band[0] < found.estimate).all() and (band[1] < high).all()


def test_least_squares_prediction_is_the_textbook_one():
    from scipy.stats import t

    x, y = LINE["x"], LINE["y"]
    fit = jo.fit(x, y, rule=jo.OLS())
    width = t.ppf(0.975, 28) * fit.estimate["sigma"] * np.sqrt(1 + 1 / 30 + (3 - x.mean()) ** 2 / (30 * x.var()))
    assert_allclose(np.diff(np.ravel(jo.predict(fit, 3.0, draws=20_000).interval())) / 2, width, rtol=0.01)


def test_predictions_on_a_curve():
    fit, rng = jo.fit(**simulate("curve", 1000), rule=jo.Laplace()), np.random.default_rng(1)
    true = 0.46 + rng.normal(size=4000)
    x, y = true + 0.25 * rng.normal(size=4000), np.exp(0.8 * true) + 0.3 * rng.normal(size=4000)
    shares = held(jo.predict(fit, x), y), held(jo.predict(fit, true, x_is="exact"), y), held(jo.predict_x(fit, y), true)
    assert_allclose(shares, 0.95, atol=0.02)


def test_true_points_lie_nearer_the_truth():
    true, ex, ey = np.random.default_rng(0).normal(size=(3, 500))
    fit = jo.fit(true + 0.5 * ex, 2 * true + 0.5 * ey)
    assert_allclose(np.std(jo.true_points(fit).x - true), 0.5 / 5**0.5, rtol=0.1)


def test_distances_are_orthogonal():
    fit = jo.fit(X, Y, rule=jo.ODR())
    beta, found = fit.estimate["beta"], jo.distances(fit)
    assert_allclose(found.raw[0], (Y - X @ beta - fit.estimate["intercept"]) / np.sqrt(1 + beta @ beta), atol=1e-10)
    assert_allclose(found.standardised, found.raw / fit.estimate["sigma"], atol=1e-10)
    assert jo.distances(jo.fit(X, Y), draws=7, rows=slice(10, 20)).raw.shape == (7, 10)


def test_normality():
    found = jo.normality(jo.fit(X, Y))
    assert found.passed and found.p_values.shape == (100,)
    heavy = jo.normality(
        jo.fit(*(column + 0.5 * np.random.default_rng(0).standard_t(3, column.shape) for column in (X, Y)))
    )
    assert not heavy.passed and "outliers=True" in heavy.verdict


def test_prior_predictive_follows_the_priors():
    priors = {"beta": jo.Normal(3, 0.1), "intercept": jo.Normal(10, 1), "sigma": jo.LogNormal(-3, 0.1)}
    found = jo.prior_predictive(
        jo.fit(LINE["x"], LINE["y"], model=jo.Linear(scatter="vertical", priors=priors)), draws=2000
    )
    assert_allclose(found.observed, LINE["y"])
    assert_allclose(found.y.mean(0), 3 * LINE["x"] + 10, atol=0.1)
    assert_allclose(found.y.std(0), np.hypot(1, 0.1 * LINE["x"]), rtol=0.07)
    by_default = jo.prior_predictive(jo.fit(X, Y)).y
    assert np.quantile(by_default, 0.1) < Y.min() and Y.max() < np.quantile(by_default, 0.9)


GRID = jo.Grid({"beta": np.linspace(1, 3, 21), "intercept": np.linspace(-1, 1, 21), "sigma": np.linspace(0.1, 1, 21)})


@pytest.mark.parametrize("rule", [jo.NUTS(), jo.Laplace(), GRID, jo.MAP(), jo.MLE(), jo.ODR(), jo.OLS()])
def test_a_count_of_three_is_three_copies(rule):
    counts = np.resize([3, 1, 0], 30)
    copies = jo.fit(np.repeat(LINE["x"], counts), np.repeat(LINE["y"], counts), rule=rule)
    assert_same(jo.fit(LINE["x"], LINE["y"], counts=counts, rule=rule), copies, 1e-6)
    assert jo.spec(copies).latex and np.isfinite(jo.predict(copies, 0.0).interval()).all()


def test_spec_keeps_the_parts_apart():
    stated = jo.spec(jo.fit(X, Y))
    assert list(stated.parts) == [
        "Model family",
        "Assumptions about the data",
        "Training set",
        "Priors",
        "Fitting rule",
    ]
    for typed in ("beta : R^3", "m : R^3 -> R", "M : R^3 -> (R -> R)"):
        assert typed in stated.text
    assert "\\" not in stated.text and "argmin" in jo.spec(jo.fit(X, Y, rule=jo.ODR())).text


def test_column_names_stay_text():
    fit = jo.fit(ODD, "y", table=dict(zip(ODD, X.T)) | {"y": Y})
    assert all(name in repr(fit) and name in jo.spec(fit).text for name in ODD)
    for page in (fit._repr_html_(), jo.spec(fit)._repr_html_()):
        assert "<b>" not in page and "&lt;b&gt;a&lt;/b&gt;" in page and not re.search(r"\$[^<]*\$", page)
    assert r"\textless{}b\textgreater{}a\textless{}/b\textgreater{}, \$b\_1\$, 5\% \& c" in jo.spec(fit).latex


def test_arviz():
    fit = jo.fit(list("abc"), "y", table=dict(zip("abc", X[:200].T)) | {"y": Y[:200]})
    data = jo.to_arviz(fit, log_likelihood=True)
    assert list(az.summary(data).index[:3]) == ["beta[a]", "beta[b]", "beta[c]"]
    assert data.sample_stats["diverging"].dtype == bool
    flat = jo.to_arviz(
        jo.fit(X[:200], Y[:200], model=jo.Linear(fixed={"beta[1]": 0}, scatter="vertical")), log_likelihood=True
    )
    assert az.compare({"worse": flat, "better": data}).index[0] == "better"


def test_pointwise_likelihood_is_that_of_y_given_x_under_the_pure_posterior():
    fit = jo.fit(**LINE, rule=jo.NUTS(calibrate=False))
    beta, intercept, sigma = fit.figures.draws[0, 0]
    mean, sd, sx = fit.population["x_mean"][0, 0], fit.population["x_sd"][0, 0], LINE["x_err"]
    kept = sd**2 / (sd**2 + sx**2)
    spread = np.sqrt(beta**2 * kept * sx**2 + sigma**2 + LINE["y_err"] ** 2)
    expected = norm.logpdf(LINE["y"], intercept + beta * (mean + kept * (LINE["x"] - mean)), spread)
    for own in (fit, jo.fit(**LINE)):
        assert_allclose(jo.to_arviz(own, log_likelihood=True).log_likelihood["y"][0, 0], expected, rtol=1e-8)


def test_a_fit_is_immutable():
    fit = jo.fit(X, Y)
    for change in (lambda: fit.estimate["beta"].fill(0), lambda: fit.estimate.clear(), lambda: setattr(fit, "seed", 1)):
        with pytest.raises((ValueError, TypeError, AttributeError)):
            change()
