"""Limits, keys, labels and units as users hold them: the same result as clean input, or a message with the cause."""

import datetime
import decimal
import io
import sys

import astropy.units as u
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxortho as jo
from tests.support import assert_same, simulate

DATA, ODR, MLE, UNITS = simulate("uneven", 30), jo.ODR(), jo.MLE(), pint.UnitRegistry()
X, Y = DATA["x"], DATA["y"]
UPPER, LOWER = Y < -1.5, Y > 2.5
SIDES, MARKS = 1 * LOWER - 1 * UPPER, np.where(UPPER, "<", np.where(LOWER, " >", ""))


@pytest.mark.parametrize(
    "flags", [UPPER, UPPER.tolist(), pd.Series(UPPER, dtype="boolean"), pa.array(UPPER), UPPER.astype(str), True]
)
def test_a_boolean_limit_is_refused_with_both_spellings(flags):
    with pytest.raises(jo.DataError, match=r"upper limits pass -1 \* is_limit, and for lower limits \+1"):
        jo.dataset(X, Y, y_limit=flags)


@pytest.mark.parametrize(
    "marks",
    [
        MARKS,
        MARKS.astype(bytes),
        pd.Series(MARKS).replace("", None),
        pd.Categorical(MARKS),
        pl.Series(MARKS),
        pd.Series(SIDES),
    ],
)
def test_limits_as_marks(marks):
    assert_array_equal(jo.dataset(X, Y, y_limit=marks).y_limit[0], SIDES)


def test_a_limit_needs_no_bar_and_the_summary_counts_them():
    expected = jo.fit(**DATA | {"y_err": DATA["y_err"] * (SIDES == 0)}, y_limit=SIDES, rule=MLE)
    blank = DATA | {"y_err": np.where(SIDES == 0, DATA["y_err"], np.nan)}
    for missing in ("raise", "drop"):
        assert_same(jo.fit(**blank, y_limit=SIDES, rule=MLE, missing=missing), expected)
    assert f"30 rows, with {UPPER.sum()} upper limits and {LOWER.sum()} lower limits\n" in repr(expected)
    assert "27 rows; 3 more dropped" in repr(jo.fit(X, np.append(Y[:27], [np.nan] * 3), rule=ODR, missing="drop"))


BIG = 4295806720123456789
KEYS = [BIG] * 10 + [BIG + 1] * 10 + [None] * 10
WORDS = [key and "ab"[key - BIG] for key in KEYS]


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        *((own, [BIG, BIG + 1]) for own in (KEYS, pd.array(KEYS, "Int64"), pl.Series(KEYS), pa.chunked_array([KEYS]))),
        *((own, ["a", "b"]) for own in (pa.array(WORDS).dictionary_encode(), pd.Series(WORDS, dtype="category"))),
        (np.array(["nan"] * 10 + ["x"] * 10 + [None] * 10, object), ["nan", "x"]),
    ],
)
def test_null_keys_join_no_group_and_the_others_keep_every_digit(column, keys):
    fits = jo.fit_many(X, Y, by=column, missing="drop", rule=jo.OLS())
    assert fits.keys.tolist() == keys
    assert_allclose(fits.estimate["beta"][1], np.polyfit(X[10:20], Y[10:20], 1)[0])
    with pytest.raises(jo.DataError, match="by is missing in row 20"):
        jo.fit_many(X, Y, by=column, rule=jo.OLS())


@pytest.mark.parametrize(
    "keys",
    [
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        list(pd.date_range("2020-03-28", periods=2, tz="Europe/Paris")),
        list(pd.period_range("2020-01", periods=2, freq="M")),
        list(pd.interval_range(0, 2)),
        [("a", 1), ("b", 2)],
        [decimal.Decimal("1.10"), decimal.Decimal("2")],
        np.array(["a", "b"], np.dtypes.StringDType()),
    ],
)
def test_keys_come_back_from_a_file_as_they_were(keys, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    by = np.repeat(keys, 15) if isinstance(keys, np.ndarray) else [keys[row % 2] for row in range(30)]
    jo.save(jo.fit_many(X, Y, by=by, rule=jo.OLS()), "~/fits")
    assert list(map(repr, jo.load("~/fits").keys)) == list(map(repr, keys))


def test_series_with_other_indexes_are_refused():
    frame = pd.DataFrame(DATA)
    shuffled = frame.sort_values("y")
    for call in (
        lambda: jo.dataset(frame.x, shuffled.y),
        lambda: jo.dataset("x", "y", table=frame, y_err=shuffled.y_err),
        lambda: jo.fit_many(frame.x, frame.y, by=shuffled.y > 0),
    ):
        with pytest.raises(jo.DataError, match="different indexes"):
            call()


CODES = np.arange(30) % 3


@pytest.mark.parametrize(
    "column", [pd.Categorical(CODES), pa.array(CODES).dictionary_encode(), np.array(list("abc"))[CODES]]
)
def test_a_category_is_never_one_slope(column):
    layout = jo.dataset(["x", "region"], "y", table=DATA | {"region": column}).layout
    assert layout.p == 3 and layout.names[1] in ("region=1", "region=b")


def test_a_list_of_masked_arrays_keeps_its_masks():
    rows = np.ma.masked_array(np.column_stack([X, DATA["x_err"]]), np.arange(60).reshape(30, 2) == 7)
    with pytest.raises(jo.DataError, match="missing in row 3"):
        jo.fit(list(rows), Y, rule=ODR)


@pytest.mark.parametrize(
    ("value", "bar", "expected"),
    [
        (UNITS.Quantity(X, "K"), UNITS.Quantity(0.2, "degC"), 0.2),
        (UNITS.Quantity(X, "degC"), UNITS.Quantity(0.2, "delta_degC"), 0.2),
        (UNITS.Quantity(X, "degC"), UNITS.Quantity(0.9, "degF"), 0.5),
        (X * u.K, 0.2 * u.deg_C, 0.2),
        (X * u.ABmag, 0.2 * u.mag, 0.2),
        (X * u.dex(u.Msun), 0.2 * u.dex, 0.2),
        (X * u.dex(u.Msun), 0.2 * u.Msun, None),
        (X * u.Msun, 0.2 * u.dex(u.Msun), None),
        (X * u.m, UNITS.Quantity(0.2, "s"), None),
    ],
)
def test_errors_convert_as_differences(value, bar, expected):
    if expected:
        assert_allclose(jo.dataset(value, Y, x_err=bar).sd[0], expected)
    else:
        with pytest.raises(jo.DataError, match="x_err is in .* does not convert"):
            jo.dataset(value, Y, x_err=bar)


def test_other_quantities_convert_or_are_refused():
    x, y = X * u.s, Y * u.m
    for fixed in ({"intercept": 100 * u.cm}, {"beta": 3.6 * u.km / u.h}):
        (name,) = fixed
        assert_allclose(jo.fit(x, y, model=jo.Linear(fixed=fixed), rule=jo.OLS()).estimate[name], 1)
    fit = jo.fit(x, y, y_err=lambda v: 50 * u.cm, rule=ODR)
    assert_same(fit, jo.fit(X, Y, y_err=0.5, rule=ODR))
    found = jo.predict(fit, 1.0)
    assert_allclose(found.density(200 * u.cm), found.density(2.0))
    warm = jo.fit(UNITS.Quantity(X + 273.15, "K"), Y, rule=jo.OLS())
    assert_allclose(jo.predict(warm, UNITS.Quantity(1.0, "degC")).estimate, jo.predict(warm, 274.15).estimate)
    for make in (
        lambda: jo.Curve(lambda x, b: b[0] * x, [1] * u.cm),
        lambda: jo.Linear(scale=[1 * u.cm, 1 * u.m]),
        lambda: jo.Normal(1 * u.cm, 1),
        lambda: jo.fit(X, Y, model=jo.Linear(fixed={"intercept": 1 * u.cm})),
    ):
        with pytest.raises(jo.DataError, match="unit|quantities"):
            make()


def test_messages_in_place_of_raw_errors(tmp_path, monkeypatch):
    with pytest.raises(jo.DataError, match="'x' has no value above 1e-100"):
        jo.fit(**{name: own * 1e-160 for name, own in DATA.items()})
    with pytest.raises(jo.DataError, match=r"'x_err': 3, 'counts': 50.*\(1, columns\)"):
        jo.fit_many(np.ones((1, 30, 3)), Y[None], x_err=np.array([0.2, 0, 0]), counts=np.ones((50, 30)))
    monkeypatch.setattr(sys, "stderr", type("Log", (), {"write": io.StringIO().write})())
    fit = jo.fit(X, Y, rule=ODR)
    jo.save(fit, tmp_path / "fit")
    whole = (tmp_path / "fit").read_bytes()
    for place in np.random.default_rng(0).integers(whole.index(b"PK\x01\x02"), len(whole), 60):
        (tmp_path / "bad").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert repr(jo.load(tmp_path / "bad")) == repr(fit)
        except jo.DataError as error:
            assert "damaged" in str(error)
