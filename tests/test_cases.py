"""Published answers. The data lie beside the repository, and the tests are skipped without them, except in CI."""

import json
import os
import re
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from tests.support import ROOT

CASES = ROOT.parent / "shared" / "cases"
HYPERFIT = jo.Linear(scatter="orthogonal", population="flat")
pytestmark = pytest.mark.skipif(
    not (CASES.exists() or os.environ.get("JAXORTHO_REQUIRE_CASES")), reason="the reference cases are absent"
)


def case(name):
    found = json.loads((CASES / name / "case.json").read_text())
    return pd.read_csv(CASES / name / "data.csv"), found["expected"], found["start"]


def line(values):
    return [values["intercept"], *values["beta"]]


def pair(expected, prefix=""):
    return [expected[f"{prefix}intercept"], expected[f"{prefix}slope"]]


@pytest.mark.parametrize("name", ["nist_norris", "nist_longley"])
def test_nist_lines_to_nine_digits(name):
    table, expected, _ = case(name)
    fit = jo.fit([column for column in table if column != "y"], "y", table=table, rule=jo.OLS())
    assert_allclose(line(fit.estimate), expected["beta"], rtol=1e-9)
    assert_allclose(line(fit.stderr), expected["sd_beta"], rtol=1e-9)
    assert_allclose(fit.estimate["sigma"], expected["residual_sd"], rtol=1e-9)


def test_pearson_unweighted():
    table, expected, _ = case("pearson_york")
    expected, fit = expected["unweighted"], jo.fit(table.x, table.y, rule=jo.ODR("scaled"))
    assert_allclose(line(fit.estimate), pair(expected), atol=5e-11, rtol=0)
    errors = [fit.stderr["intercept"], fit.stderr["beta"][0] / (1 + expected["slope"] ** 2)]
    assert_allclose(errors, list(expected["se_scaled"].values()), atol=1e-8, rtol=0)


def test_york():
    table, expected, _ = case("pearson_york")
    data, york = {"x": table.x, "y": table.y, "x_err": table.wx**-0.5, "y_err": table.wy**-0.5}, expected["york"]
    scaled, absolute = (jo.fit(**data, rule=jo.ODR(kind)) for kind in ("scaled", "absolute"))
    assert_allclose(line(scaled.estimate), pair(york), rtol=1e-10)
    assert_allclose(line(scaled.stderr), pair(york["se_scaled"]), rtol=1e-7)
    assert_allclose(line(absolute.stderr), pair(york["se_unscaled"]), rtol=1e-7)
    assert_allclose(absolute.diagnostics["mswd"], york["se_unscaled"]["mswd"], rtol=1e-9)
    correlated = jo.fit(**data, corr=0.8, rule=jo.ODR())
    assert_allclose(line(correlated.estimate), pair(expected["york_rho_0p8"]), rtol=1e-8)
    assert_allclose(correlated.diagnostics["mswd"], expected["york_rho_0p8"]["mswd"], rtol=1e-8)


def test_iso28037():
    table, expected, _ = case("iso28037_gdr")
    fit = jo.fit("x", "y", table=table, x_err="sx", y_err="sy", rule=jo.ODR("absolute"))
    found = [*line(fit.estimate), *line(fit.stderr), fit.cov[0, 1]]
    assert_allclose(found, [*pair(expected), *pair(expected, "se_"), expected["cov_intercept_slope"]], atol=5e-5)
    assert_allclose(fit.diagnostics["chi2"], expected["chi2"], atol=5e-4)


def test_deming_and_its_constant_cv_form():
    table, expected, _ = case("mcr_creatinine")
    plain = jo.fit("serum_crea", "plasma_crea", table=table, rule=jo.ODR())
    assert_allclose(line(plain.estimate), pair(expected["deming"]), rtol=5e-7)
    errors = dict.fromkeys(("x_err", "y_err"), lambda x, y: (x + y) / 2)
    weighted = jo.fit("serum_crea", "plasma_crea", table=table, rule=jo.ODR(), **errors)
    assert_allclose(line(weighted.estimate), pair(expected["weighted_deming"]), rtol=1e-7)


def hyperfit_draws(fit):
    beta = fit.draws["beta"].reshape(-1, 2)
    scatter = fit.draws["sigma"].ravel() * np.sqrt(1 + np.square(beta).sum(1))
    return np.column_stack([beta, fit.draws["intercept"].ravel(), scatter])


def test_hyperfit_mass_spin_bulge():
    table, expected, _ = case("hyperfit_mass_spin_bulge")
    errors = {"x_err": ["logM_err", "logj_err"], "y_err": "BT_err", "corr": {("logM", "logj"): "corMJ"}}
    draws = hyperfit_draws(jo.fit(["logM", "logj"], "BT", table=table, model=HYPERFIT, **errors))
    # Sixteen rows leave the priors a say, and hyperfit's differ from ours.
    spread = np.array([*expected["sd_slopes"], expected["sd_intercept"], expected["sd_scatter"]])
    assert (abs(draws.mean(0) - [*expected["slopes"], expected["intercept"], expected["scatter"]]) < 0.8 * spread).all()


def test_hyperfit_fundamental_plane():
    table, expected, _ = case("hyperfit_6dfgs_plane")
    x, y = ["logIe_J", "logsigma"], "logRe_J"
    errors = {"x_err": [f"{name}_err" for name in x], "y_err": f"{y}_err", "corr": {(x[0], y): "rho_Ie_Re"}}
    draws = hyperfit_draws(jo.fit(x, y, table=table, counts="weights", model=HYPERFIT, **errors))
    published = [*np.multiply(expected["slopes_as_printed"], (-1, 1)), expected["intercept"], expected["scatter"]]
    last_digit = np.array([1e-3, 1e-3, 1e-2, 1e-3])
    assert (abs(draws.mean(0) - published) < 1.5 * last_digit).all()
    assert (
        abs(draws.std(0) - [*expected["sd_slopes"], expected["sd_intercept"], expected["sd_scatter"]]) < last_digit
    ).all()


def test_hogg():
    table, expected, _ = case("hogg2010")
    clean, errors = table[table.outlier == 0], {"x_err": "sx", "y_err": "sy", "corr": "rho"}
    flat = {"model": jo.Linear(scatter=None, population="flat"), "rule": jo.MLE(), **errors}
    fits = {
        "wls_ids_5_20": jo.fit("x", "y", table=clean, y_err="sy", rule=jo.OLS()),
        "wls_all": jo.fit("x", "y", table=table, y_err="sy", rule=jo.OLS()),
        "xy_errors_ids_5_20": jo.fit("x", "y", table=clean, **flat),
        "xy_errors_all": jo.fit("x", "y", table=table, **flat),
        "pca_ids_5_20": jo.fit("x", "y", table=clean, rule=jo.ODR()),
    }
    for name, fit in fits.items():
        assert [round(fit.estimate["intercept"]), round(fit.estimate["beta"][0], 2)] == pair(expected[name]), name


def test_hogg_robustly():
    table, expected, _ = case("hogg2010")
    fit = jo.fit("x", "y", table=table, x_err="sx", y_err="sy", corr="rho", model=jo.Linear(outliers=True))
    assert abs(fit.estimate["beta"][0] - expected["xy_errors_ids_5_20"]["slope"]) < fit.stderr["beta"][0] < 0.3
    assert table.id[jo.true_points(fit).outlier_probability > 0.5].tolist() == [2, 3, 4]


NIST = {
    "nist_misra1a": lambda x, b: b[0] * (1 - jnp.exp(-b[1] * x)),
    "nist_mgh09": lambda x, b: b[0] * (x**2 + b[1] * x) / (x**2 + b[2] * x + b[3]),
}


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("name", NIST)
def test_nist_curves_to_six_digits(name, start):
    table, expected, starts = case(name)
    fit = jo.fit(table.x, table.y, model=jo.Curve(NIST[name], starts[start]), rule=jo.OLS())
    assert_allclose(fit.estimate["beta"], expected["beta"], rtol=1e-6)
    assert_allclose(fit.stderr["beta"], expected["sd_beta"], rtol=1e-6)


HARD_NIST = {
    "Eckerle4": lambda x, b: b[0] / b[1] * jnp.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "MGH10": lambda x, b: b[0] * jnp.exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * jnp.exp(-x * b[3]) + b[2] * jnp.exp(-x * b[4]),
}


@pytest.mark.parametrize("name", HARD_NIST)
def test_hard_nist_curves_from_both_starts(name):
    path = CASES.parent / "faults" / "nist" / f"{name}.dat"
    *starts, beta, errors = np.array([own.split() for own in re.findall(r"b\d =(.*)", path.read_text())], float).T
    y, x = np.loadtxt(path, skiprows=60).T
    for start in starts:
        fit = jo.fit(x, y, model=jo.Curve(HARD_NIST[name], start), rule=jo.OLS())
        assert_allclose(fit.estimate["beta"], beta, rtol=1e-6)
        assert_allclose(fit.stderr["beta"], errors, rtol=1e-4)


def test_york_as_a_curve_from_a_start_of_the_wrong_sign():
    table, expected, _ = case("pearson_york")
    model = jo.Curve(lambda x, b: b[0] + b[1] * x, [1, 1])
    fit = jo.fit(table.x, table.y, x_err=table.wx**-0.5, y_err=table.wy**-0.5, model=model, rule=jo.ODR())
    assert_allclose(fit.estimate["beta"], pair(expected["york"]), rtol=1e-7)


def assert_as_odrpack(fit, expected):
    assert_allclose(fit.estimate["beta"], expected["scipy"]["beta"], rtol=1e-5)
    assert_allclose(fit.stderr["beta"], expected["scipy"]["sd_beta"], rtol=1e-4)


def test_odrpack_explicit():
    table, expected, start = case("odrpack_explicit")
    model = jo.Curve(lambda x, b: b[0] + b[1] * (jnp.exp(b[2] * x) - 1) ** 2, start["beta"])
    fit = jo.fit(table.x, table.y, x_err=1 - table.x_exact, y_err=1, model=model, rule=jo.ODR("scaled"))
    assert_as_odrpack(fit, expected)
    assert_allclose(jo.true_points(fit).x - table.x, expected["odrpack95"]["delta"], atol=1e-4)


def test_odrpack_ellipse():
    table, expected, start = case("odrpack_implicit_ellipse")

    def ellipse(point, b):
        u, v = point - b[:2]
        return b[2] * u * u + 2 * b[3] * u * v + b[4] * v * v - 1

    assert_as_odrpack(
        jo.fit(table[["x1", "x2"]], model=jo.Implicit(ellipse, start["beta"]), rule=jo.ODR("scaled")), expected
    )


def test_odrpack_several_responses():
    table, expected, start = case("odrpack_multiresponse")

    def relaxation(x, b):
        z = b[1] + (b[0] - b[1]) / (1 + (2j * jnp.pi * x * jnp.exp(-b[2])) ** b[3]) ** b[4]
        return jnp.array([z.real, -z.imag])

    counts, cov = table.we11 > 0, np.zeros((len(table), 3, 3))
    cov[:, 0, 0] = (1 - table.x_exact) / table.wd
    cov[counts, 1:, 1:] = np.linalg.inv(table[counts][["we11", "we12", "we12", "we22"]].to_numpy().reshape(-1, 2, 2))
    model = jo.Curve(relaxation, start["beta"])
    fit = jo.fit(table.x, table[["y1", "y2"]], cov=cov, counts=counts, model=model, rule=jo.ODR("scaled"))
    assert_as_odrpack(fit, expected)


def test_bounded_fit_reaches_the_true_minimum():
    table, _, start = case("odrpack95_bounded")
    model = jo.Curve(lambda x, b: b[0] * jnp.exp(b[1] * x), start["beta"], bounds={"beta": [(0, 10), (0, 0.9)]})
    fit = jo.fit(table.x, table.y, model=model, rule=jo.ODR("scaled"))
    assert_allclose([*fit.estimate["beta"], fit.diagnostics["chi2"]], [1.4399815, 0.9, 0.1918681], rtol=1e-6)
    assert "bound active on beta[1]" in fit.status


def checked(name):
    return json.loads((CASES / name / "case.json").read_text())["checked"]["fit"]


def matrices(name):
    return {axis: np.loadtxt(CASES / name / f"cov_{axis}.csv", delimiter=",") for axis in "xy"}


def test_iso_28037_with_covariances_between_rows():
    table, expected, _ = case("iso28037_clause10")
    fit = jo.fit(table.x, table.y, row_cov=matrices("iso28037_clause10"), rule=jo.ODR("absolute"))
    found = *line(fit.estimate), *line(fit.stderr), fit.cov[0, 1]
    assert np.round(found, 4).tolist() == [*pair(expected), *pair(expected, "se_"), expected["cov_intercept_slope"]]
    assert round(fit.diagnostics["chi2"], 3) == expected["chi2"]


def test_clumped_isotopes_with_a_singular_matrix():
    table, expected, _ = case("ogls23_d47")
    model = jo.Curve(lambda t, a: a[0] + a[1] / (t + 273.15) + a[2] / (t + 273.15) ** 2, [0.2, 1.0, 4e4])
    fit = jo.fit(table.T_celsius, table.D47, row_cov=matrices("ogls23_d47"), model=model, rule=jo.ODR("absolute"))
    errors, exact = np.sqrt(expected["variances"]), checked("ogls23_d47")["exact_profile_over_true_T"]
    assert_allclose((fit.estimate["beta"] - [expected[f"a{i}"] for i in range(3)]) / errors, 0, atol=0.002)
    assert_allclose(fit.stderr["beta"], errors, rtol=5e-4)
    assert_allclose([*fit.estimate["beta"], fit.diagnostics["chi2"]], [*exact["a"], exact["chi2"]], rtol=2e-6)


def test_truncated_regression():
    table, expected, _ = case("mroz_truncated")
    options = {"selection": jo.Above(0), "model": jo.Linear(scatter="vertical"), "rule": jo.MLE(calibrate=False)}
    fit = jo.fit(["kl6", "k618", "wa", "we"], "whrs", table=table, **options)
    assert_allclose([*line(fit.estimate), fit.estimate["sigma"]], [*expected["coef"], expected["sigma"]], atol=2e-3)
    assert_allclose(line(fit.stderr), expected["se"], rtol=2e-4)
    assert_allclose(fit.diagnostics["log_density"], expected["loglik"], atol=1e-3)


def test_black_hole_masses_from_their_raw_columns():
    table, expected, _ = case("mcconnell_ma_asymmetric")
    bars = {
        f"{axis}_err": jo.Asymmetric(table[name] - table[f"{name}_lo"], table[f"{name}_hi"] - table[name])
        for axis, name in (("x", "sigma"), ("y", "mbh"))
    }
    fit = jo.fit("sigma", "mbh", table=table, counts="count", **bars, model=jo.Linear(log=True, pivot=200))
    published, errors = np.transpose([expected["linmix_err"][name] for name in ("slope", "intercept", "scatter")])
    # The paper takes logs of the bars by hand, and makes them symmetric.
    assert_allclose((fit.figures.estimate - published) / errors, 0, atol=0.75)
    assert_allclose(fit.figures.stderr, errors, rtol=0.25)


def test_limits_on_y_and_the_same_on_x():
    table, expected, _ = case("asurv_gal3_limits")
    options = {"table": table, "model": jo.Linear(scatter="vertical"), "rule": jo.MLE(calibrate=False)}
    fit = jo.fit("optical", "infrared", y_limit="infrared_limit", **options)
    assert np.round([*line(fit.estimate), fit.estimate["sigma"]], 4).tolist() == list(expected.values())
    swapped, expected = jo.fit("infrared", "optical", x_limit="infrared_limit", **options), checked("asurv_gal3_limits")
    found = (
        *line(swapped.estimate),
        swapped.estimate["sigma"],
        *swapped.population["x_mean"],
        *swapped.population["x_sd"],
    )
    assert_allclose(found, list(expected["swapped_limits_on_x"].values())[:5], rtol=2e-5)


def test_milk_with_a_blank_predictor():
    table, expected, _ = case("milk_missing_x")
    priors = dict.fromkeys(("beta", "intercept", "x_mean"), jo.Normal(0, 0.5)) | dict.fromkeys(
        ("sigma", "x_sd"), jo.Exponential(1)
    )
    model = jo.Linear(scatter="vertical", population="gaussian", priors=priors, fixed={"x_trend": 0.0})
    fit = jo.fit(["B", "M"], "K", table=table, missing="model", model=model, rule=jo.NUTS(draws=4000))
    draws = np.stack([*np.moveaxis(fit.draws["beta"], -1, 0), fit.draws["intercept"], fit.draws["sigma"]]).reshape(
        4, -1
    )
    # The published figures are of 2,000 draws, to two decimals.
    assert_allclose(
        np.c_[draws.mean(1), draws.std(1)],
        [expected["m15_5_mean_sd"][k] for k in ("bB", "bM", "a", "sigma")],
        atol=0.02,
    )
    with_trend = jo.fit(["B", "M"], "K", table=table, missing="model", model=replace(model, fixed=None))
    assert_allclose(with_trend.estimate["beta"], [own[0] for own in expected["m15_7_mean_sd"].values()], atol=0.06)


def test_blood_pressure_read_three_times():
    (table, _, _), expected = case("mecor_replicates"), checked("mecor_replicates")
    data = jo.replicates({"sbp": ["sbp30", "sbp60", "sbp120"], "age": "age"}, "creatinine", table=table)
    fit = jo.fit(data, rule=jo.MLE(calibrate=False))
    assert_allclose(line(fit.estimate), expected["structural_ml_three_replicates"], rtol=1e-5)
    assert_allclose(
        [fit.estimate["x_err"] ** 2, fit.estimate["sigma"]], [expected["error_variance"], expected["sigma"]], rtol=1e-5
    )


def test_bcg_trials():
    table, expected, _ = case("bcg_derived")
    fit = jo.fit("x", "y", x_err="sx", y_err="sy", table=table, rule=jo.MLE(calibrate=False))
    found = *line(fit.estimate), *fit.population["x_mean"], *fit.population["x_sd"] ** 2
    assert np.round(found, 4).tolist() == [*pair(expected), expected["means"][0], expected["variances"][0]]


def test_isochron_in_three_dimensions():
    (table, published, _), expected = case("titterington_thu"), checked("titterington_thu")
    corr = {tuple(name[1:]): name for name in ("rXY", "rXZ", "rYZ")}
    model = jo.Curve(lambda x, b: b[::2] + b[1::2] * x, [1.0, 0.1, 1.0, 0.1])
    fit = jo.fit(
        "X", ["Y", "Z"], x_err="sX", y_err=["sY", "sZ"], corr=corr, table=table, model=model, rule=jo.ODR("absolute")
    )
    assert_allclose([*fit.estimate["beta"], fit.diagnostics["mswd"]], [*expected["p"], expected["mswd"]], rtol=1e-5)
    assert_allclose(fit.stderr["beta"], expected["se"], rtol=1e-4)
    assert_allclose((fit.estimate["beta"] - published["p"]) / published["se"], 0, atol=0.04)


def test_sleepstudy_has_lme4s_maximum_likelihood():
    table, expected, _ = case("sleepstudy_groups")
    checked = json.loads((CASES / "sleepstudy_groups" / "case.json").read_text())["checked"]["fit"]["ML"]
    model, rule = jo.Linear(vary=("intercept", "beta")), jo.MLE(calibrate=False)
    fit = jo.fit("Days", "Reaction", table=table, x_err=0, groups="Subject", model=model, rule=rule)
    found = fit.estimate
    assert_allclose(-2 * fit.diagnostics["log_density"], expected["ml_deviance"], atol=5e-4)
    assert_allclose([line(found), line(fit.stderr)], [checked["fixed"], checked["se"]], rtol=1e-4)
    assert_allclose(
        [found["tau_intercept"], *found["tau_beta"], found["sigma"]], [*checked["sd"], checked["sigma"]], 1e-5
    )
    assert_allclose(found["tau_corr"], checked["corr"], atol=1e-5)
