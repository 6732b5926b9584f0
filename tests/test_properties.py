"""Symmetries that every data set must keep."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxortho as jo
from tests.support import assert_same, simulate

SEEDS, ROWS = st.integers(0, 2**32 - 1), st.integers(20, 30)
FACTORS = st.tuples(st.sampled_from([-1, 1]), st.floats(-12, 12)).map(lambda pair: pair[0] * 10 ** pair[1])
RULES = st.sampled_from([jo.ODR(), jo.MAP()])


def precise(rows, seed):
    data = simulate("plane", rows, p=1, seed=seed)
    return data | {"x": data["x"][:, 0], "x_err": data["x_err"][:, 0]}


def growth(x, b):
    return b[0] * jnp.exp(b[1] * x)


def circle(point, b):
    return jnp.hypot(point[0] - b[0], point[1] - b[1]) - b[2]


def on_a_line(rng, rows, unit=1.0):
    return {name: unit * own for name, own in precise(rows, rng).items()}, jo.Linear()


def without_bars(rng, rows, unit=1.0):
    return {
        name: unit * own for name, own in simulate("isotropic", rows, beta=2, noise=0.2, seed=rng).items()
    }, jo.Linear()


def with_limits(rng, rows, unit=1.0):
    data, model = on_a_line(rng, rows, unit)
    return data | {"y": np.maximum(data["y"], -unit), "y_limit": -1.0 * (data["y"] < -unit)}, model


def on_a_curve(rng, rows, unit=1.0):
    true, (x_err, y_err) = rng.normal(size=rows), rng.uniform(0.05, 0.15, (2, rows))
    x, y = rng.normal(true, x_err), rng.normal(2 * np.exp(0.5 * true), y_err + 0.1)
    data = {"x": x, "y": y, "x_err": x_err, "y_err": y_err}
    return {name: unit * own for name, own in data.items()}, jo.Curve(growth, [1.5 * unit, 0.4 / unit])


def on_a_circle(rng, rows, unit=1.0):
    angles = rng.uniform(0, 2 * np.pi, rows)
    points = rng.normal(np.column_stack([np.cos(angles) + 2, np.sin(angles) + 1]), 0.05)
    return {"x": unit * points}, jo.Implicit(circle, unit * np.array([2.1, 0.9, 1.2]))


CASES = [  # a design, a rule, and the power of the unit in each reported parameter
    (on_a_line, jo.NUTS(), [0, 1, 1]),
    (on_a_line, jo.MAP(), [0, 1, 1]),
    (on_a_line, jo.ODR(), [0, 1, 0]),
    (without_bars, jo.Laplace(4000), [0, 1, 1]),
    (with_limits, jo.MLE(), [0, 1, 1]),
    (on_a_curve, jo.MAP(), [1, -1, 1]),
    (on_a_curve, jo.ODR(), [1, -1, 0]),
    (on_a_circle, jo.ODR(), [1, 1, 1, 1]),
]


def assert_alike(figures, expected, drawn, factors=1.0):
    """Draws agree within five Monte Carlo errors of 1,000 effective ones, and optima within rounding."""
    tolerance = 0.25 if drawn else 1e-3
    assert (abs(figures[0] / factors - expected.figures.estimate) <= tolerance * expected.figures.stderr).all()
    assert_allclose(figures[1] / factors, expected.figures.stderr, tolerance)


@pytest.mark.filterwarnings("ignore::jaxortho.FitWarning")
@pytest.mark.parametrize(
    ("design", "rule", "powers"), CASES, ids=[f"{own.__name__}-{type(rule).__name__}" for own, rule, _ in CASES]
)
@settings(max_examples=6)
@given(seed=SEEDS, rows=ROWS, unit=st.floats(-9, 9).map(lambda power: 10**power))
def test_what_does_not_change_an_answer(design, rule, powers, seed, rows, unit):
    (data, model), rng = design(np.random.default_rng(seed), rows), np.random.default_rng(seed)
    data["counts"] = rng.integers(1, 3, rows) * 1.0
    expected = jo.fit(**data, model=model, rule=rule)

    def check(changed, model=model, factors=1.0):
        fit = jo.fit(**changed, model=model, rule=rule)
        assert fit.ok == expected.ok
        assert_alike((fit.figures.estimate, fit.figures.stderr), expected, fit.draws, factors)

    def with_rows(index):
        return {name: own[index] for name, own in data.items()}

    check(with_rows(rng.permutation(rows)))

    rescaled, its_model = design(np.random.default_rng(seed), rows, unit)
    check(rescaled | {"counts": data["counts"]}, its_model, unit ** np.array(powers, float))

    weightless = with_rows([0, *range(rows)])
    weightless["counts"][0], weightless["x"][0] = 0, 1e6
    check(weightless)

    split, share = with_rows([0, *range(rows)]), rng.uniform(0.1, 0.9)
    split["counts"][:2] *= [share, 1 - share]
    check(split)

    if not isinstance(rule, jo.MLE) and not (design is on_a_curve and isinstance(rule, jo.MAP)):  # slow to compile
        other = design(rng, rows + 2)[0] | {"counts": np.ones(rows + 2)}
        fits = jo.fit_many([jo.dataset(**other), jo.dataset(**data)], model=model, rule=rule)
        assert_alike((fits.figures.estimate[1], fits.figures.stderr[1]), expected, expected.draws)


@given(SEEDS, ROWS, RULES, FACTORS, FACTORS, st.floats(-1e4, 1e4))
def test_units_and_origin_carry_through(seed, rows, rule, a, b, shift):
    data = precise(rows, seed)
    moved = jo.fit(
        a * (data["x"] + shift), b * data["y"], x_err=abs(a) * data["x_err"], y_err=abs(b) * data["y_err"], rule=rule
    )
    fit = jo.fit(**data, rule=rule)
    assert_allclose(
        [moved.estimate["beta"] * a / b, moved.stderr["beta"] * abs(a / b)],
        [fit.estimate["beta"], fit.stderr["beta"]],
        1e-5,
    )


@given(SEEDS, ROWS, RULES, st.floats(0.01, 100))
def test_swapping_axes_gives_the_same_line(seed, rows, rule, slope):
    data = simulate("isotropic", rows, beta=slope, noise=0.2, seed=seed)
    fit, swapped = jo.fit(**data, rule=rule), jo.fit(data["y"], data["x"], rule=rule)
    assert_allclose(np.arctan(fit.estimate["beta"]), np.arctan(1 / swapped.estimate["beta"]), atol=1e-6)
    assert_allclose(fit.estimate["sigma"], swapped.estimate["sigma"], rtol=1e-6)


@given(SEEDS, st.lists(st.integers(0, 200), max_size=6))
def test_any_split_into_chunks_gives_the_same_fit(seed, cuts):
    x, y = jo.standard_example(200, seed)
    chunks = list(zip(np.split(x, sorted(cuts)), np.split(y, sorted(cuts))))
    assert_same(jo.fit(jo.from_chunks(chunks), rule=jo.OLS()), jo.fit(x, y, rule=jo.OLS()))
