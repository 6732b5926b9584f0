"""From rows as they were given to rows as the model reads them: a Gaussian summary of each reading, and its detail."""

from typing import NamedTuple

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.detail import FAINT, Detail, Stated
from jaxortho._data.rows import Rows, full
from jaxortho._readings.axes import axis_of
from jaxortho._readings.bar_trend import BarTrend
from jaxortho._readings.pieces import Column, with_safe_absences
from jaxortho._readings.pool import Pool
from jaxortho._runtime.array_types import Array, Floats, SetVectors
from jaxortho._thresholds import BLANK_BAR, FAINT_READING


class Survey(NamedTuple):
    """What one row's reading needs of the others'. Dicts are by column, and arrays lead with the data sets."""

    pools: dict[int, Pool] = {}
    trends: dict[int, BarTrend] = {}
    places: dict[int, SetVectors] = {}  # the mean and the spread in the model's units, which a blank is given


def column_of(rows: Rows, data: Dataset, column: int, pools: dict[int, Pool]) -> Column:
    """Of `full` rows as they were given. Bars that were estimated are drawn towards their pool."""
    stated = rows.detail
    own = Column(rows.z[:, column], np.sqrt(rows.var[:, column]), stated.plus.get(column), axis_of(data.axes, column))
    if column not in pools:
        return own
    dof, given = stated.dof[column], own.moments[1]
    if column in data.repeated:
        return own._replace(minus=np.sqrt(pools[column].expected(own.reading) / (dof + 1)))
    bar = np.sqrt(np.where(dof > 0, pools[column].shrunk(own.reading, given, dof), given))
    minus, plus = (
        np.where(given > 0, half * bar / np.sqrt(given), bar) for half in (own.minus, stated.plus.get(column, 0))
    )
    return own._replace(minus=minus, plus=None if own.plus is None else plus)


def interpreted(rows: Rows, data: Dataset) -> Rows:
    if data.survey is None:
        return rows
    given, found = full(rows), Detail(*({} for _ in Detail._fields))
    z, var = np.array(given.z), np.array(given.var)
    for column in range(z.shape[1]):
        z[:, column], var[:, column] = _interpret(given, data, column, found)
    stretch = np.sqrt(np.where(given.var > 0, var / given.var, 0.0))
    for column, blank in given.detail.blank.items():
        stretch[:, column] *= 1 - blank
    cross = {(i, j): entry * stretch[:, i] * stretch[:, j] for (i, j), entry in given.cross.items()}
    if given.limit is not None and (found.pieces or found.cuts) and data.layout.p not in found.pieces:
        y = column_of(given, data, data.layout.p, data.survey.pools)
        found.pieces[data.layout.p] = y.pieces(given.limit, None, True)
    found = found._replace(shared=given.detail.shared, groups=given.detail.groups)
    if not (data.has_errors or given.detail.blank):
        var = np.asarray(rows.var)  # one number for each column, which lets the moments stand for the rows
    return rows._replace(z=z, var=var, cross=cross, detail=found if any(found) else None)


def _interpret(rows: Rows, data: Dataset, index: int, found: Detail) -> tuple[Floats, Floats]:
    """One column's summary. The rest goes into `found`."""
    stated: Stated = rows.detail
    survey, is_x = data.survey, index < data.layout.p
    column, trend = column_of(rows, data, index, survey.pools), survey.trends.get(index)
    limit: Array | None = (rows.x_limit or {}).get(index) if is_x else rows.limit
    (value, variance), blank = column.summary(), stated.blank[index] > 0 if index in stated.blank else None
    rough, faint, steepness = np.zeros(value.shape, bool), np.zeros(value.shape, bool), 0.0
    correlated = bool(data.row_cov) or any(index in pair for pair in rows.cross)
    if in_logs := column.axis.logged and trend is not None:
        mean, own_variance = column.moments
        bar, measured = np.sqrt(own_variance), True if limit is None else limit == 0
        faint |= (mean < FAINT_READING * bar) & measured
        found.edges[index, 1] = column.axis.apply(
            FAINT_READING * np.where(trend.found[:, None], trend.unit[:, None], bar) + 1e-100
        )
        found.modelled[index] = np.broadcast_to(1.0 * trend.is_whole_story[:, None], value.shape)
        steepness = trend.steepness(column.reading)
    if is_x and limit is not None:
        rough |= limit != 0
        found.edges.update(_edges_of_limits(index, value, limit, rows.weight, found.edges.get((index, 1))))
    if blank is not None:
        (middle, spread), rough = survey.places[index].T[..., None], rough | blank
        value, variance = np.where(blank, middle, value), np.where(blank, np.square(BLANK_BAR * spread), variance)
    if in_logs or blank is not None or (is_x and limit is not None):
        found.rough[index] = np.where(faint, FAINT, 1.0 * rough)
    if in_logs or column.plus is not None or (is_x and limit is not None):
        found.pieces[index] = column.pieces(limit, blank, correlated, steepness)
    if column.plus is not None:
        symmetric = column._replace(minus=np.sqrt(column.moments[1]), plus=None)
        found.offsets[index] = column.summary()[0] - symmetric.summary()[0]
    if index in survey.pools:
        found.estimated[index] = _evidence_on_bars(rows, data, index, column)
    for (own, side), cut in stated.cuts.items():
        if own == index:
            at_cut, width = _at_cut(column, trend, cut[:, 0]), cut[:, 1]
            found.cuts[index] = with_safe_absences(
                at_cut.as_limit(side + 0 * value, correlated, width), *at_cut.summary()
            )
            found.edges[index, side] = at_cut._replace(reading=at_cut.reading + 2 * side * width).summary()[0]
    if not column.axis.logged and any(key.relative and key.column == index for key in stated.shared):
        found.zeros[index] = np.full(value.shape, -column.axis.origin)
    return value, variance


def _at_cut(column: Column, trend: BarTrend | None, value: Floats) -> Column:
    """The rows with the bars that they would have had at the cut."""
    factor = np.exp((trend.log_variance(value) - trend.log_variance(column.reading)) / 2) if trend else 1.0
    found = Column(value, column.minus * factor, None if column.plus is None else column.plus * factor, column.axis)
    return (
        found._replace(reading=value + found.lean(trend.steepness(value)) / 2)
        if trend and column.axis.logged
        else found
    )


def _edges_of_limits(
    index: int, value: Floats, limit: Floats, weight: Floats, lower: Floats | None
) -> dict[tuple[int, int], Array]:
    """Beyond the furthest limit of each kind in this block, and beyond any `lower` edge, every row has a reading."""
    edges = {}
    for side in (-1, 1):
        furthest = np.where((limit == -side) & (weight > 0), side * value, -1e100).max(1, keepdims=True)
        edges[index, side] = side * np.maximum(
            furthest, lower if side > 0 and lower is not None else furthest + 0 * value
        )
    return edges


def _evidence_on_bars(rows: Rows, data: Dataset, index: int, column: Column) -> Floats:
    """As in `Detail.estimated`. The variances are relative to the pool's, and those of one repeat."""
    pool, dof, used = data.survey.pools[index], rows.detail.dof[index], column.moments[1]
    given = column_of(rows, data, index, {}).moments[1]
    worth = dof * (dof + 1 if index in data.repeated else 1) / (pool.expected(column.reading) + 1e-300)
    worth = worth * np.exp(-pool.spread)[:, None]  # bars that really differ say less of their mean
    return np.stack([worth * used, worth * given, pool.typical[:, None] + 0 * used], 1)
