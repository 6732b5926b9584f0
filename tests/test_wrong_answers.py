"""Fits that could look sound while they are not: each is held against a value that is known otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxortho as jo
from jaxortho._runtime import engine as _engine

pytestmark = pytest.mark.filterwarnings("ignore::jaxortho.FitWarning")


def line(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    true, (x_err, y_err) = rng.normal(size=rows), rng.uniform(0.1, 0.5, (2, rows))
    return {"x": rng.normal(true, x_err), "y": rng.normal(2 * true + 1, y_err + 0.2), "x_err": x_err, "y_err": y_err}


def proportional(function, rows=30):
    """The factor by which `function(x)` must be multiplied to give 6 x."""
    x = np.linspace(1, 3, rows)
    y = np.random.default_rng(0).normal(6 * x, 0.01)
    return jo.fit(x, y, y_err=0.01, model=jo.Curve(lambda x, b: b[0] * function(x), [1.0]), rule=jo.OLS())


@pytest.mark.parametrize("rule", [jo.MAP(), jo.ODR()], ids=["MAP", "ODR"])
@pytest.mark.parametrize(("column", "value", "bar"), [("x", -9999, 9999), ("y", 1e9, 1e10), ("x", 0, 1e6)])
def test_a_row_with_a_huge_bar_changes_nothing(rule, column, value, bar):
    data = line()
    without = jo.fit(**{name: own[1:] for name, own in data.items()}, rule=rule)
    data[column][0], data[f"{column}_err"][0] = value, bar
    fit = jo.fit(**data, rule=rule)
    assert fit.ok
    for name in ("beta", "intercept"):
        assert abs(fit.estimate[name] - without.estimate[name]) < 0.2 * without.stderr[name]
        assert fit.stderr[name] == pytest.approx(without.stderr[name], rel=0.15)


def test_honest_bars_over_eight_decades():
    rng = np.random.default_rng(5)
    true, x_err = rng.normal(size=(64, 60)), 10 ** rng.uniform(-4, 4, (64, 60))
    fits = jo.fit_many(rng.normal(true, x_err), rng.normal(2 * true + 1, 0.42), x_err=x_err, y_err=0.3, rule=jo.MAP())
    low, high = fits.interval(0.95)["beta"]
    assert fits.ok.mean() > 0.9 and ((low < 2) & (high > 2)).mean() > 0.85 and np.median(high - low) < 0.5


def test_a_prior_is_used_as_it_is_now():
    class Prior:
        def log_prob(self, value):
            return -0.5 * ((value - self.mean) / 0.001) ** 2

    prior = Prior()
    for prior.mean in (1.9, 2.1):
        fit = jo.fit(**line(), model=jo.Linear(priors={"beta[0]": prior}), rule=jo.MAP())
        assert fit.estimate["beta"][0] == pytest.approx(prior.mean, abs=0.001)


def test_an_array_that_changes_later_reaches_no_fit():
    def closing_over(weights, rows):
        return proportional(lambda x: jnp.sum(weights * x), rows)

    reused = np.array([1.0, 0.0])
    first = closing_over(reused, 30)
    reused[0] = 2
    assert closing_over(np.array([1.0, 0.0]), 300).estimate["beta"] == pytest.approx(6, abs=0.01)
    assert closing_over(reused, 30).estimate["beta"] == pytest.approx(3, abs=0.01)
    assert jo.predict(first, 2.0, x_is="exact").estimate == pytest.approx(12, abs=0.02)


def test_functions_that_call_back_share_no_code():
    def times(factor):
        def call(x):
            result = jax.ShapeDtypeStruct((), x.dtype)
            return jax.pure_callback(lambda own: np.asarray(factor * own), result, x, vmap_method="expand_dims")

        function = jax.custom_jvp(call)
        function.defjvp(lambda at, along: (function(*at), factor * along[0]))
        return function

    for factor in (1.0, 2.0):
        assert proportional(times(factor)).estimate["beta"] == pytest.approx(6 / factor, abs=0.01)


@pytest.mark.parametrize("compiled_first", [False, True])
def test_a_function_works_in_the_users_precision_beside_a_fit(compiled_first):
    knots = np.linspace(-9, 9, 5 + compiled_first)

    def identity(x):
        return jnp.interp(x, knots, knots)

    if compiled_first:
        assert jax.jit(identity)(1.0) == pytest.approx(1, rel=1e-5)
    assert proportional(identity).estimate["beta"] == pytest.approx(6, abs=0.01)
    assert identity(1.0) == pytest.approx(1, rel=1e-5)
    assert jax.jit(identity)(1.0) == pytest.approx(1, rel=1e-5)


def test_a_member_is_what_its_batch_fitted():
    x, factor = np.linspace(1, 3, 30), [1.0]
    y = np.random.default_rng(0).normal(6 * x, 0.01, (3, 30))
    fits = jo.fit_many(x[None], y, y_err=0.01, model=jo.Curve(lambda x, b: b[0] * factor[0] * x, [1.0]), rule=jo.OLS())
    factor[0] = 2.0
    assert fits[0].estimate["beta"] == pytest.approx(fits.estimate["beta"][0])
    y[1] *= 2
    with pytest.warns(jo.FitWarning, match="have changed"):
        assert fits[1].estimate["beta"] == pytest.approx(6, abs=0.01)


def test_a_file_that_is_saved_again_still_knows_its_function(tmp_path):
    jo.save(proportional(lambda x: x), path := tmp_path / "fit.npz")
    jo.save(jo.load(path), path)
    with pytest.raises(jo.DataError, match="not the function"):
        jo.load(path, lambda x, b: b[0] * x**3)
    assert jo.predict(jo.load(path, lambda x, b: b[0] * x), 2.0, x_is="exact").estimate == pytest.approx(12, abs=0.02)


def test_a_member_that_raises_does_not_end_its_batch():
    data = {name: np.stack([line(seed=seed)[name] for seed in range(3)]) for name in line()}
    data["x_err"][1] = 0
    model = jo.Linear(priors={"x_mean": jo.Normal(0, 1)})
    fits = jo.fit_many(data.pop("x"), data.pop("y"), **data, model=model, rule=jo.MAP())
    assert fits.ok.tolist() == [True, False, True] and "x_mean" in fits.status[1]


def test_a_line_with_nothing_to_fit_is_refused():
    model, data = jo.Linear(fixed={"beta": 2, "intercept": 1, "sigma": 0.1}), line()
    with pytest.raises(jo.DataError, match="fixed"):
        jo.fit(data["x"], data["y"], x_err=0.02, y_err=0.05, model=model)


def test_exact_rows_do_not_overrule_a_prior():
    x = np.arange(10.0)
    fit = jo.fit(x, 2 * x + 1, model=jo.Linear(priors={"sigma": jo.Uniform(1, 3)}))
    assert 1 <= fit.estimate["sigma"] <= 3 and fit.stderr["beta"] > 0.05


def test_a_tiny_circle_has_the_errors_of_a_large_one():
    def circle(point, b):
        return (point[0] - b[0]) ** 2 + (point[1] - b[1]) ** 2 - b[2] ** 2

    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    points = np.random.default_rng(0).normal(np.column_stack([np.cos(angles) + 2, np.sin(angles) + 1]), 0.05)
    large, tiny = (
        jo.fit(points * unit, model=jo.Implicit(circle, unit * np.array([2, 1, 1])), rule=jo.MAP()).stderr["beta"]
        / unit
        for unit in (1, 1e-8)
    )
    assert tiny == pytest.approx(large, rel=1e-3)


def test_errors_that_trust_bars_which_are_too_small_are_not_ok():
    x, noise = np.linspace(1, 10, 10), np.random.default_rng(0).normal(size=10)
    right, wrong = (
        jo.fit(x, 2 * x + size * noise, x_err=0.01, y_err=0.1, rule=jo.ODR(stderr="absolute")) for size in (0.1, 0.5)
    )
    assert right.ok and not wrong.ok and "MSWD" in wrong.status


def test_the_summary_names_a_column_that_was_taken_as_exact():
    data = line()
    assert "Taken as exact: y" in str(jo.fit(data["x"], data["y"], x_err=0.3, rule=jo.ODR()))


def test_a_decay_time_needs_a_signal():
    echoes, rng = np.linspace(10, 120, 12), np.random.default_rng(0)
    signal = np.repeat([0.0, 300.0], 32)[:, None] * np.exp(-echoes / 60)
    model = jo.Curve(lambda x, p: p["height"] * jnp.exp(-x / p["time"]), {"height": 1000.0, "time": 60.0})
    fits = jo.fit_many(echoes[None], rng.normal(signal, 20), y_err=20, model=model, rule=jo.OLS())
    assert not fits.ok[:32].any() and fits.ok[32:].all()


@pytest.mark.parametrize("rows", [501, 4 * _engine.Engine.on(None).block_rows + 1])
def test_the_robust_scale_is_that_of_all_rows(rows):
    rng = np.random.default_rng(0)
    true = np.sort(rng.normal(size=rows))
    x, y = rng.normal(true, 0.7), rng.normal(2 * true, 1.4)
    stated = jo.Linear(scale=scipy.stats.median_abs_deviation([x, y], axis=1))
    expected, found = (jo.fit(x, y, model=model, rule=jo.ODR()) for model in (stated, jo.Linear(scale="robust")))
    assert abs(found.estimate["beta"] - expected.estimate["beta"]) < 0.05 * expected.stderr["beta"]


@pytest.mark.parametrize("rows", [5, 12])
def test_laplace_is_as_wide_as_nuts_on_few_rows(rows):
    rng = np.random.default_rng(rows)
    true = rng.uniform(0, 10, (16, rows))
    data = {"xs": rng.normal(true, 0.05), "ys": rng.normal(1 + 2 * true, 0.5), "x_err": 0.05, "y_err": 0.1}
    laplace, nuts = (jo.fit_many(**data, rule=rule) for rule in (jo.Laplace(), jo.NUTS(draws=250)))
    ratios = np.subtract(*laplace.flat_interval(0.95)) / np.subtract(*nuts.flat_interval(0.95))
    assert laplace.ok.mean() > 0.8 and (abs(np.median(ratios, 0) - 1) < 0.1).all()


def test_laplace_reaches_the_tails_of_a_cauchy_posterior():
    model = jo.Custom(lambda x, y, b: -0.5 * jnp.log1p((y - b[0]) ** 2), [0.1], priors={"beta": jo.Normal(0, 1e4)})
    fits = [jo.fit([1.0, 2.0], [0.0, 0.0], model=model, rule=jo.Laplace(), seed=seed) for seed in range(10)]
    held = [np.diff(scipy.stats.cauchy.cdf(np.ravel(fit.interval(0.95)["beta"]))) for fit in fits if fit.ok]
    assert len(held) >= 5 and np.mean(held) > 0.93


def test_being_far_along_the_line_makes_no_outlier():
    rng = np.random.default_rng(1)
    true = rng.lognormal(4, 1, 160)
    fit = jo.fit(rng.normal(true, 3), rng.normal(true, 3), model=jo.Linear(outliers=True), rule=jo.MAP())
    assert jo.true_points(fit).outlier_probability.max() < 0.5
    assert abs(fit.estimate["beta"] - 1) < 3 * fit.stderr["beta"] < 0.03


def exported(fit):
    return np.asarray(jo.to_arviz(fit, log_likelihood=True, draws=5).log_likelihood["y"])


def test_exported_terms_are_densities_of_y_on_the_same_rows():
    rng = np.random.default_rng(0)
    true = rng.normal(size=3000)
    x, y = rng.normal([true, 3 * true], 0.05)
    noise = np.std(y - np.polyval(np.polyfit(x, y, 1), x))
    for model, rule in ((jo.Linear(), jo.NUTS(draws=2000)), (jo.Linear(population="flat"), jo.Laplace())):
        terms = exported(jo.fit(x, y, model=model, rule=rule))
        assert terms.shape[-1] == 3000
        assert terms.mean() == pytest.approx(-scipy.stats.norm(0, noise).entropy(), abs=0.01)


def test_new_rows_have_their_own_noise():
    data, model = line(), jo.Curve(lambda x, b: b[0] * x + b[1], [2, 1])
    draws = jo.predict_x(jo.fit(**data, model=model, rule=jo.ODR()), [2.0, 2.0]).draws
    assert abs(np.corrcoef(np.reshape(draws, (-1, 2)).T)[0, 1]) < 0.2


def test_a_band_says_that_least_squares_has_no_population():
    assert any("population" in note for note in jo.predict(jo.fit(**line(), rule=jo.ODR()), 1.0).notes)


def test_a_point_rules_draws_keep_within_bounds():
    data, model = line(), jo.Curve(lambda x, b: b[0] * x + b[1], [2, 2], bounds={"beta[1]": (1.5, None)})
    assert np.min(jo.predict(jo.fit(**data, model=model, rule=jo.ODR()), 0.0, x_is="exact").band()) >= 1.5 - 1e-9


def test_a_mixtures_population_has_its_own_uncertainty():
    rng = np.random.default_rng(0)
    true = np.repeat([-2.0, 2.0], [120, 280]) + 0.5 * rng.normal(size=400)
    data = {"x": rng.normal(true, 0.2), "y": rng.normal(2 * true, 0.5), "x_err": 0.2, "y_err": 0.3}
    population = jo.fit(**data, model=jo.Linear(population=2), rule=jo.Laplace()).population
    # The clumps lie far apart, so each is known as a Gaussian sample is. A true x is known to about 0.16.
    errors = np.hypot(0.5, 0.16) / np.sqrt([120, 280])
    assert population["x_mean"].std((0, 1)).ravel() == pytest.approx(errors, rel=0.25)
    assert population["x_sd"].std((0, 1)).ravel() == pytest.approx(errors / 2**0.5, rel=0.4)
    assert population["x_weight"].std() == pytest.approx(np.sqrt(1 / 120 + 1 / 280), rel=0.15)
