"""Calibration, on data that stray from the model. The long studies are in benchmarks/calibration.py."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest

import jaxortho as jo
from benchmarks import untidy
from benchmarks.calibration import fit_all, held
from benchmarks.designs import fit_many
from tests.support import assert_same, failed_fit, simulate

MAP, PLAIN = jo.MAP(), jo.MAP(calibrate=False)
quiet = pytest.mark.filterwarnings("ignore::jaxortho.FitWarning")


def drawn(design, rows, seed=0):
    return design(np.random.default_rng(seed), rows)


def errors(fit, truth=untidy.LINE):
    """How many standard errors the worst parameter is off."""
    return (abs(fit.figures.estimate[: len(truth)] - truth) / fit.figures.stderr[: len(truth)]).max()


def chance_of_95(covered):
    return min(binomtest(int(count), len(covered), 0.95).pvalue for count in covered.sum(0))


@quiet
@pytest.mark.parametrize("design", untidy.DESIGNS, ids=lambda design: design.__name__)
def test_intervals_hold_where_the_model_does_not(design):
    rng = np.random.default_rng(0)
    samples = [design(rng, 250) for _ in range(256)]
    fits = fit_all(samples, MAP)
    assert chance_of_95(held(fits, untidy.LINE)) > 0.001 and fits.ok.mean() > 0.95
    if design not in (untidy.clean, untidy.root_of_the_counts):
        assert chance_of_95(held(fit_all(samples, PLAIN), untidy.LINE)) < 0.001


def test_clean_data_cost_little_and_have_few_findings():
    rng = np.random.default_rng(1)
    fits = fit_all([untidy.clean(rng, 250) for _ in range(256)], MAP)
    assert fits.calibration.widening["beta"].mean() < 1.05 and sum(map(bool, fits.findings)) <= 7


FINDINGS = {
    untidy.scatter_grows: "The scatter grows with x.",
    untidy.noise_grows_without_bars: "The scatter grows with x.",
    untidy.bent: "The relation bends along x",
    untidy.bars_from_triplicates: "The error bars are noisy",
    untidy.bars_a_share_of_the_reading: "computed from the readings",
    untidy.root_of_the_counts: "computed from the readings",
    untidy.limits_with_fading_bars: "follow the values of x",
}


@pytest.mark.parametrize("design", FINDINGS, ids=lambda design: design.__name__)
def test_each_flaw_is_named_alone_and_cured_on_many_rows(design):
    fit = jo.fit(**drawn(design, 20_000), rule=MAP)
    (finding,) = fit.findings
    assert FINDINGS[design] in finding and errors(fit) < 3.5
    for text in (" ".join(repr(fit).split()), jo.spec(fit).text):
        assert finding in text and "calibrate=False" in text


def test_a_cut_in_y_and_bars_of_the_wrong_size_are_named():
    data = drawn(untidy.clean, 2000)
    kept = {name: own[data["y"] > 0] for name, own in data.items()}
    assert any("sharp lower edge" in finding for finding in jo.fit(**kept, rule=MAP).findings)
    y = np.random.default_rng(1).normal(2 * data["x"], 0.9)
    assert not jo.fit(data["x"], np.round(data["y"] / 3), y_err=0.1, rule=MAP).findings
    for bar, ratio in ((0.3, "3"), (3.0, "0.3")):
        fit = jo.fit(data["x"], y, y_err=bar, model=jo.Linear(scatter=None), rule=MAP)
        assert len(fit.findings) == 1 and f"The rows scatter {ratio} times as far" in fit.findings[0]
        assert_allclose(fit.stderr["beta"], max(bar, 0.9) / data["x"].std() / 2000**0.5, rtol=0.06)


def test_the_sandwich_is_the_jackknife():
    data = drawn(untidy.scatter_grows, 400)
    x, y = data["x"], data["y"]
    without_each = np.array([np.polyfit(np.delete(x, row), np.delete(y, row), 1)[0] for row in range(400)])
    fit = jo.fit(x, y, model=jo.Linear(scatter="vertical"), rule=jo.MLE())
    assert_allclose(fit.stderr["beta"], without_each.std() * 399**0.5, rtol=0.03)
    assert fit.calibration.widening["beta"] > 1.3


def test_shift_and_widening_describe_the_draws():
    data = drawn(untidy.bars_from_triplicates, 1000)
    fit, plain = jo.fit(**data), jo.fit(**data, rule=jo.NUTS(calibrate=False))
    assert fit.calibration.shift["beta"] > 2 and not plain.calibration.shift["beta"].any()
    for name in ("beta", "intercept"):
        moved = (fit.estimate[name] - plain.estimate[name]) / plain.stderr[name]
        assert_allclose(fit.calibration.shift[name], moved, rtol=0.1, atol=0.05)
        assert_allclose(fit.calibration.widening[name], fit.stderr[name] / plain.stderr[name], rtol=0.05)
    assert plain.findings == fit.findings and "nothing was done" in repr(plain)
    assert_array_equal(fit.fitted.uncalibrated, plain.fitted.values)


def test_numbers_that_the_user_defined_stay_and_have_findings():
    data = drawn(untidy.scatter_grows, 250)
    named = jo.Linear(population="gaussian")
    assert_same(jo.fit(**data, model=named, rule=MAP), jo.fit(**data, rule=PLAIN), 1e-12)
    assert_same(jo.fit(**data, model=named, rule=jo.MAP(calibrate=True)), jo.fit(**data, rule=MAP), 1e-12)
    bare = drawn(untidy.noise_grows_without_bars, 250)
    for options in (data | {"model": named, "rule": MAP}, bare | {"rule": jo.ODR("scaled")}, bare | {"rule": jo.OLS()}):
        fit = jo.fit(**options)
        assert "The scatter grows with x." in fit.findings and fit.calibration.widening["beta"] == 1
    for make in (lambda: jo.NUTS(calibrate="yes"), lambda: jo.ODR("absolute", calibrate=True)):
        with pytest.raises(jo.DataError, match="calibrate"):
            make()


@quiet
@pytest.mark.parametrize("design", [untidy.noise_grows_without_bars, untidy.bars_a_share_of_the_reading])
def test_odr_keeps_its_estimate_and_its_errors_reach_the_truth(design):
    rng = np.random.default_rng(0)
    samples = [design(rng, 1000) for _ in range(64)]
    fits, plain = fit_all(samples, jo.ODR()), fit_all(samples, jo.ODR(calibrate=False))
    assert_array_equal(fits.figures.estimate, plain.figures.estimate)
    assert held(fits, untidy.LINE).mean(0).min() > 0.87 and held(plain, untidy.LINE).mean(0).min() < 0.7


def test_odr_on_a_curve_reaches_past_the_bias_from_its_bend():
    data, truth = simulate("curve", 64, 1000, name="parabola"), [1, 0.2, 0.5]
    fits, plain = (fit_many(data, rule=jo.ODR(calibrate=own)) for own in ("auto", False))
    assert held(fits, truth).mean(0).min() > 0.87 and held(plain, truth).mean(0).min() < 0.3
    assert sum(map(bool, fits.findings)) <= 3 and "past that bias" in " ".join(repr(fits[0]).split())


def test_a_weak_prior_changes_nothing_and_a_strong_one_keeps_its_weight():
    data = drawn(untidy.bars_from_triplicates, 2000)
    fit = jo.fit(**data, rule=MAP)
    (slope,), (error,) = fit.estimate["beta"], fit.stderr["beta"]
    weak = jo.fit(**data, model=jo.Linear(priors={"beta": jo.Normal(0, 100)}), rule=MAP)
    assert_allclose([weak.estimate["beta"][0] - slope, weak.stderr["beta"][0] - error], 0, atol=0.02 * error)
    strong = jo.fit(**data, model=jo.Linear(priors={"beta": jo.Normal(slope + error, error)}), rule=MAP)
    found = [strong.estimate["beta"][0], strong.stderr["beta"][0]]
    assert_allclose(found, [slope + error / 2, error / 2**0.5], atol=0.1 * error)


@pytest.mark.parametrize("rule", [jo.NUTS(), MAP])
def test_bounds_hold(rule):
    data = drawn(untidy.scatter_in_proportion, 250)
    fit = jo.fit(**data, rule=rule)
    slope, error = fit.estimate["beta"][0], fit.stderr["beta"][0]
    priors = {"beta": jo.Uniform(slope - 9 * error, slope + error), "sigma": jo.Uniform(0, 1.1 * fit.estimate["sigma"])}
    bounded = jo.fit(**data, model=jo.Linear(priors=priors), rule=rule)
    assert bounded.calibration.widening["beta"] > 1.5
    for name, prior in priors.items():
        assert np.max((bounded.draws or bounded.estimate)[name]) <= prior.high


def growth(x, b):
    return b[0] * jnp.exp(b[1] * x)


@pytest.mark.parametrize("bars", ["following x", "from the readings", "from repeats"])
def test_a_curve_is_cured(bars):
    rng = np.random.default_rng(0)
    true = rng.normal(size=4000)
    points, size = np.column_stack([true, 3 * np.exp(0.2 * true)]), np.array([0.3, 0.2])
    z, sizes = untidy.measure(rng, points, size, bars, true)
    if bars == "following x":
        sizes = size * np.exp(-0.6 * true[:, None])
        z = rng.normal(points, np.hypot(sizes, [0, 0.2]))
    data = {"x": z[:, 0], "y": z[:, 1], "x_err": sizes[:, 0], "y_err": sizes[:, 1], "model": jo.Curve(growth, [2, 1])}
    fit = jo.fit(**data, rule=MAP)
    assert errors(fit, [3, 0.2]) < 3.5 and abs(fit.calibration.shift["beta"]).max() > 1


def circle(point, b):
    return jnp.sum((point - b[:2]) ** 2) - b[2] ** 2


@quiet
def test_an_implicit_surface_with_uneven_noise():
    rng = np.random.default_rng(0)
    turn = rng.uniform(0, 2 * np.pi, (256, 120, 1))
    points = rng.normal(np.concatenate([np.cos(turn), np.sin(turn)], -1), 0.004 + 0.05 * np.cos(turn) ** 4)
    model = jo.Implicit(circle, [0.1, 0.1, 1.1])
    fits, plain = (jo.fit_many(points, model=model, rule=rule) for rule in (MAP, PLAIN))
    assert chance_of_95(held(fits, [0, 0, 1])[:, :1]) > 0.001 > chance_of_95(held(plain, [0, 0, 1])[:, :1])
    points[0, 7] *= 9
    failed_fit("row 7 ", points[0], model=model, rule=MAP)


def test_a_custom_likelihood_is_widened_on_request():
    data = drawn(untidy.scatter_grows, 400)
    model = jo.Custom(lambda x, y, b: jax.scipy.stats.norm.logpdf(y, b[0] * x + b[1], jnp.exp(b[2])), [1, 1, 0.1])
    plain, fit = (jo.fit(data["x"], data["y"], model=model, rule=jo.MLE(calibrate=own)) for own in ("auto", True))
    line = jo.fit(data["x"], data["y"], model=jo.Linear(scatter="vertical"), rule=jo.MLE())
    assert (plain.calibration.widening["beta"] == 1).all()
    assert_allclose(fit.stderr["beta"][0], line.stderr["beta"], rtol=0.06)


@pytest.mark.parametrize("rule", [jo.NUTS(), MAP, jo.ODR()])
@pytest.mark.parametrize("design", untidy.TYPOS, ids=lambda design: design.__name__)
def test_a_mistyped_row_is_named(design, rule):
    data = drawn(design, 250)
    fit = failed_fit(rf"row {untidy.TYPOS[design](data)} \(.*decides the.*outliers=True", **data, rule=rule)
    assert fit.findings == (fit.status,)


@pytest.mark.parametrize("design", untidy.TYPOS, ids=lambda design: design.__name__)
def test_outliers_are_the_remedy(design):
    assert errors(jo.fit(**drawn(design, 2000), model=jo.Linear(outliers=True), rule=MAP)) < 3.5


@quiet
def test_a_typo_that_turns_the_line_and_inflates_the_bars_is_named():
    rng = np.random.default_rng(0)
    fits = jo.fit_many([jo.dataset(**untidy.one_mistyped_x(rng, 30)) for _ in range(64)], rule=jo.ODR())
    assert all(re.search(r"rows? 0\b", status) for status in fits.status)


def test_a_typo_is_named_though_its_nearest_point_is_central():
    data = drawn(untidy.clean, 25_000)
    for name, value in {"x": 4.0, "y": -300.0, "x_err": 0.2, "y_err": 0.2}.items():
        data[name][7] = value
    failed_fit("row 7 .*decides the slope", **data, rule=MAP)
    data["x"][7] = 0.0
    failed_fit("row 7 .*decides the scatter", **data, rule=MAP)


def test_typos_that_hide_one_another_and_a_far_row_that_is_right():
    data = drawn(untidy.clean, 250)
    data["x"][[5, 17, 40]] = 99
    failed_fit(r"rows 5, 17, 40 \(x = 99\) decide the slope", **data, rule=MAP)
    failed_fit("rows 5, 17, 40.* decide the slope", data["x"], data["y"], rule=jo.ODR())
    data["y"][[5, 17, 40]] += 2 * 99
    assert jo.fit(**data, rule=MAP).ok


@pytest.mark.parametrize("rows", [250, 50_000])
def test_many_placeholders(rows):
    data = drawn(untidy.clean, rows)
    data["x"][::20] = -999
    failed_fit(r"rows 0, 20, 40, 60, 80 and more \(x = -999\)", **data, rule=MAP)


def test_typos_among_few_rows_and_beside_a_sound_far_row():
    rng, true = np.random.default_rng(0), np.arange(1.0, 16)
    x, y = rng.normal(true, 0.05), rng.normal(2 * true + 1, 0.1)
    failed_fit("rows 1, 2 decide", x * np.isin(true, (2, 3)) * 99 + x, y, x_err=0.05, y_err=0.1, rule=MAP)
    x[0], y[0], y[9] = 1000, 2001, 4000
    failed_fit("Alone, row 9 ", x, y, x_err=0.05, y_err=0.1, rule=MAP)


@quiet
@pytest.mark.parametrize("rule", [MAP, jo.NUTS(draws=400)])
def test_a_bound_on_one_parameter_leaves_the_cure_of_the_others(rule):
    rng = np.random.default_rng(0)
    x = np.stack([rng.uniform(1, 10, (64, 120)), rng.normal(size=(64, 120))], -1)
    y = rng.normal(2 * x[..., 0] + 1, 0.2 * (2 * x[..., 0] + 1))
    fits = jo.fit_many(x, y, y_err=0.2 * abs(y), model=jo.Linear(priors={"beta[1]": jo.Uniform(0, 5)}), rule=rule)
    assert chance_of_95(held(fits, [2])) > 0.001 and fits.ok.mean() > 0.9 and (fits.estimate["beta"][:, 1] >= 0).all()


@pytest.mark.parametrize("options", [{"rule": jo.ODR()}, {"rule": MAP, "model": jo.Linear(scatter=None)}])
def test_intrinsic_scatter_that_the_model_lacks(options):
    true, x_noise, y_noise = np.random.default_rng(0).normal(size=(3, 64, 120))
    fits = jo.fit_many(true + 0.5 * x_noise, 2 * true + 1 + 1.5 * y_noise, x_err=0.5, y_err=0.2, **options)
    assert held(fits, untidy.LINE).mean(0).min() > 0.87 and "intrinsic scatter" in fits.findings[0][-1]


def test_a_row_is_named_by_its_number_in_chunks_and_in_batches():
    data = drawn(untidy.clean, 50_000)
    data["x"][43_210], data["y"][:9000], data["x"][:9000] = 300, np.nan, np.nan
    chunks = [{name: own[start : start + 9000] for name, own in data.items()} for start in range(0, 50_000, 9000)]
    failed_fit(r"row 43210 \(x = 300", jo.from_chunks(chunks), rule=MAP)
    members = [drawn(untidy.clean, 250), drawn(untidy.one_mistyped_x, 240), drawn(untidy.bent, 250)]
    with pytest.warns(jo.FitWarning, match="1 of 3"):
        fits = fit_all(members, MAP)
    assert "row 0 " in fits.status[1] and not fits.findings[0] and "bends" in fits.to_pandas().findings[2]
    assert "Found in 1: The relation bends" in repr(fits)


@pytest.mark.parametrize("design", [untidy.noise_grows_without_bars, untidy.bars_from_triplicates])
def test_chunks_equal_one_block(design):
    data = drawn(design, 20_000)
    chunks = [{name: own[start : start + 7000] for name, own in data.items()} for start in range(0, 20_000, 7000)]
    whole, pieces = jo.fit(**data, rule=MAP), jo.fit(jo.from_chunks(chunks), rule=MAP)
    assert_allclose(pieces.figures.estimate, whole.figures.estimate, rtol=1e-5)
    # The two draw other samples of the rows, which set the scale of the leverages: they are of the order 1 / rows.
    assert_allclose(pieces.figures.stderr, whole.figures.stderr, rtol=20 / 20_000)
    assert pieces.findings == whole.findings != ()


def test_a_batch_of_large_members():
    members = [drawn(untidy.bars_from_triplicates, 5000, seed) for seed in range(5)]
    assert_allclose(fit_all(members, MAP).figures.stderr[4], jo.fit(**members[4], rule=MAP).figures.stderr, rtol=1e-4)


@given(st.integers(0, 2**32 - 1), st.sampled_from(untidy.DESIGNS[:-1]), st.integers(130, 250))
@quiet
def test_alone_in_a_batch_or_shuffled(seed, design, rows):
    data = drawn(design, rows, seed)
    fit, order = jo.fit(**data, rule=MAP), np.random.default_rng(seed).permutation(rows)
    assert_same(jo.fit(**{name: own[order] for name, own in data.items()}, rule=MAP), fit, 1e-4)
    batch = fit_all([drawn(design, 250), data], MAP)
    assert_allclose(batch.figures.stderr[1], fit.figures.stderr, rtol=1e-4)
    assert batch.findings[1] == fit.findings


def test_predictions_follow_the_calibrated_draws_and_say_where_scatter_is_uneven():
    data = drawn(untidy.scatter_in_proportion, 250)
    found, plain = (jo.predict(jo.fit(**data, rule=rule), 6.0, x_is="exact") for rule in (MAP, PLAIN))
    assert np.ptp(found.band()) > 1.7 * np.ptp(plain.band()) and "not even" in repr(found)
    assert not jo.predict(jo.fit(**simulate("uneven", 250), rule=MAP), 1.0).notes


def test_a_corrected_curve_is_as_wide_as_its_correction_says():
    """Here the draws are narrower than the mode's curvature along the axis that calibration stretches most."""
    rng = np.random.default_rng(4)
    true = 10 ** rng.uniform(0, 2, 60)
    x, y = true * rng.normal(1, 0.15, 60), 3 * true**1.4 * rng.normal(1, 0.2, 60)
    fit = jo.fit(x, y, model=jo.Curve(lambda x, b: b[0] * x ** b[1], [1, 1]))
    assert fit.stderr["beta"][1] > 0.75 * fit.calibration.widening["beta"][1] * fit.fitted.uncalibrated[..., 1].std()
