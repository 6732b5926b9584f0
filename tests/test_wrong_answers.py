"""Fits that could look sound while they are not: each is held against a value that is known otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxortho as jo
from jaxortho import _engine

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


def least_on_a_scan(x, y, x_err, y_err, through_zero):
    slopes = np.tan(np.linspace(-np.pi / 2, np.pi / 2, 4001)[1:-1])[:, None]
    weights, left = 1 / (y_err**2 + slopes**2 * x_err**2), y - slopes * x
    intercepts = 0 if through_zero else np.average(left, axis=1, weights=weights)[:, None]
    return (weights * (left - intercepts) ** 2).sum(1).min()


@pytest.mark.parametrize("through_zero", [False, True])
def test_a_line_ends_at_the_least_of_its_minima(through_zero):
    rng = np.random.default_rng(1)
    true, (x_err, y_err) = rng.normal(size=(200, 6)), 0.4 * rng.lognormal(0, 1, (2, 200, 6))
    x, y = rng.normal(true, x_err), rng.normal(rng.normal(size=(200, 1)) * true, y_err)
    model = jo.Linear(fixed={"intercept": 0.0} if through_zero else None)
    fits = jo.fit_many(x, y, x_err=x_err, y_err=y_err, model=model, rule=jo.ODR(calibrate=False))
    least = np.array([least_on_a_scan(*own, through_zero) for own in zip(x, y, x_err, y_err)])
    assert fits.ok.mean() > 0.8
    assert (fits.diagnostics["chi2"] <= least * (1 + 1e-6))[fits.ok].all()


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
