"""Symmetries that every data set must keep."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxortho as jo
from tests.support import assert_same, simulate

SEEDS, ROWS = st.integers(0, 2**32 - 1), st.integers(20, 32)
FACTORS = st.tuples(st.sampled_from([-1, 1]), st.floats(-12, 12)).map(lambda pair: pair[0] * 10 ** pair[1])
RULES = st.sampled_from([jo.ODR(), jo.MAP()])


def precise(rows, seed):
    data = simulate("plane", rows, p=1, seed=seed)
    return data | {"x": data["x"][:, 0], "x_err": data["x_err"][:, 0]}


@given(SEEDS, ROWS, RULES)
def test_order_of_rows_means_nothing(seed, rows, rule):
    data, order = precise(rows, seed), np.random.default_rng(seed).permutation(rows)
    assert_same(jo.fit(**{name: own[order] for name, own in data.items()}, rule=rule), jo.fit(**data, rule=rule), 1e-6)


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
