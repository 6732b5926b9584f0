import io

import astropy.table
import astropy.units as u
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxortho as jo
from tests.support import assert_same, simulate

DATA = simulate("uneven", 30)
NAMES, FRAME, ODR = {name: name for name in DATA}, pd.DataFrame(DATA), jo.ODR()


def fit(table, **options):
    return jo.fit(**NAMES | options, table=table, rule=ODR)


@pytest.mark.parametrize(
    "table",
    [
        DATA,
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype(str),
        FRAME.to_records(),
        pl.DataFrame(DATA),
        pa.table(DATA),
        astropy.table.Table(DATA),
    ],
)
def test_every_kind_of_table(table):
    assert_same(fit(table), jo.fit(**DATA, rule=ODR))


def test_names_reach_the_summary():
    found = jo.fit(["x", "x_err"], "y", table=FRAME, rule=ODR)
    assert "beta[x_err]" in repr(found) and "y on x, x_err" in repr(found)


def test_blank_rows_change_nothing():
    assert_same(fit(pd.read_csv(io.StringIO(FRAME.to_csv(index=False) + ",,,\n,,,\n"))), fit(FRAME))


@pytest.mark.parametrize(
    "convert", [lambda f: f.convert_dtypes(), pl.from_pandas, pa.table, astropy.table.Table.from_pandas]
)
def test_missing_entries(convert):
    table = convert(FRAME.assign(y=FRAME.y.where(FRAME.index != 5)))
    with pytest.raises(jo.DataError, match="y is missing in row 5"):
        fit(table)
    assert_same(fit(table, missing="drop"), fit(FRAME.drop(5)))


def test_messages_name_the_column():
    with pytest.raises(jo.DataError, match="no column 'yerr'. Did you mean 'y_err'"):
        fit(FRAME, y_err="yerr")
    with pytest.raises(jo.DataError, match="column 'y'.*'1,5' in row 0.*decimal"):
        fit(FRAME.assign(y="1,5"))


@pytest.mark.parametrize("kind", [astropy.table.Table, astropy.table.QTable])
def test_errors_in_other_units(kind):
    columns = DATA | {"x": DATA["x"] * u.km, "x_err": 1000 * DATA["x_err"] * u.m}
    assert_same(fit(kind(columns)), fit(DATA))
    with pytest.raises(jo.DataError, match="does not convert"):
        fit(kind(columns | {"x_err": DATA["x_err"] * u.s}))


def test_cov_equals_errors_with_corr():
    sx, sy = DATA["x_err"], DATA["y_err"]
    cov = np.array([[sx**2, 0.5 * sx * sy], [0.5 * sx * sy, sy**2]]).T
    assert_same(jo.fit(DATA["x"], DATA["y"], cov=cov, rule=ODR), fit(DATA, corr=0.5))


TWO = FRAME.assign(z=np.arange(30) % 2, z_err=0.0)


def test_labelled_errors_go_by_name():
    columns, expected = TWO[["x", "z"]], jo.fit(TWO[["x", "z"]], TWO.y, x_err=[0.2, 0], y_err=1, rule=ODR)
    for x_err in (pd.DataFrame({"z": TWO.z_err, "x": 0.2}), pd.Series({"z": 0, "x": 0.2})):
        assert_same(jo.fit(columns, TWO.y, x_err=x_err, y_err=1, rule=ODR), expected)
    assert_same(
        jo.fit(columns, TWO.y, cov=pd.DataFrame(np.diag([1, 0.04, 0]), columns=list("yxz")), rule=ODR), expected
    )


def test_swapped_columns_are_never_read_by_position():
    first, swapped = (TWO[list("xz")], TWO.y), (TWO[list("zx")], TWO.y)
    found = jo.fit(*first, rule=jo.OLS())
    for new in (swapped[0][:1], swapped[0].iloc[0], swapped[0][:1].to_dict("list"), TWO[:1]):
        assert jo.predict(found, new).estimate == jo.predict(found, first[0].to_numpy()[0]).estimate
    for call in (
        lambda: jo.predict(found, TWO[list("yx")]),
        lambda: jo.predict(found, ["z", "x"], table=TWO),
        lambda: jo.true_points(found, data=jo.dataset(*swapped)),
        lambda: jo.fit(jo.from_chunks([first, swapped])),
    ):
        with pytest.raises(jo.DataError, match="column"):
            call()
    with pytest.warns(jo.FitWarning, match="other columns"):
        jo.fit_many(*zip(first, swapped), rule=jo.OLS())


def test_whole_numbers_as_labels():
    table = TWO[["x", "z", "y"]].set_axis([1, 0, 2], axis=1)
    for call in (
        lambda: jo.dataset(table[[1, 0]], table[2], x_err={1: 0.2}),
        lambda: jo.dataset("1", "0", table=table, y_err=2),
    ):
        with pytest.raises(jo.DataError, match="label"):
            call()


def test_predictions_convert_units():
    found = fit({name: values * (u.m if name[0] == "x" else u.s) for name, values in DATA.items()})
    plain = jo.predict(found, 2.0, x_err=0.1, y_err=0.2).interval()
    np.testing.assert_allclose(jo.predict(found, 200 * u.cm, x_err=100 * u.mm, y_err=200 * u.ms).interval(), plain)
    np.testing.assert_allclose(jo.predict_x(found, [5000] * u.ms).estimate, jo.predict_x(found, 5).estimate)
    assert jo.predict(found, FRAME, y_err="y_err").estimate.shape == (30,)
