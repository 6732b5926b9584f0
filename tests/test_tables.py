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
