"""A first look at readings that can only be interpreted together: their bars' pools and trends, and their place."""

from dataclasses import replace

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.interpretation import Survey, column_of
from jaxortho._data.overview import overview_of
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, full
from jaxortho._readings.axes import Axes
from jaxortho._readings.bar_trend import bar_trend
from jaxortho._readings.pool import pool_of
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.status import Status


def surveyed(
    data: Dataset, axes: Axes, engine: Engine, status: Status | None = None, distributed: bool = False
) -> Dataset:
    """The data, ready to be read along these `axes`."""
    data = replace(data, axes=axes, survey=None) if axes or data.survey else data
    if data.is_plain:
        return data
    columns = range(len(data.layout.names))
    with_bars = (
        columns if data.cov is not None else {*data.sd, *data.sd_functions, *(i for i, j in data.row_cov if i == j)}
    )
    chosen = {column for column, _ in data.cuts} | {column for column, axis in enumerate(axes) if axis.logged}
    trending = sorted(chosen.intersection(with_bars))
    if not (data.dof or trending or data.missing == "model"):
        return replace(data, survey=Survey())
    sample = full(overview_of(RowSource.reading(data, engine, status, None, distributed), False).sample)
    survey = Survey({}, {}, {})
    for index, dof in sample.detail.dof.items():
        column, repeated = column_of(sample, data, index, {}), index in data.repeated
        variance = column.moments[1] * (dof + 1 if repeated else 1)
        survey.pools[index] = pool_of(column.reading, variance, dof, sample.weight * (dof > 0), repeated)
    for index in trending:
        column = column_of(sample, data, index, survey.pools)
        variance = column.moments[1]
        weight = _of_readings(sample, data, index) * (variance > 0)
        survey.trends[index] = bar_trend(column.reading, np.log(variance + (variance == 0)), weight, column.axis.logged)
    for index, blank in sample.detail.blank.items():
        value, weight = column_of(sample, data, index, survey.pools).summary()[0], sample.weight * (1 - blank) + 1e-300
        middle = np.average(value, 1, weight)
        spread = np.sqrt(np.average(np.square(value - middle[:, None]), 1, weight))
        survey.places[index] = np.stack([middle, np.where(spread > 1e-14 * abs(middle), spread, 0.0)], 1)
    return replace(data, survey=survey)


def _of_readings(sample: Rows, data: Dataset, column: int) -> Floats:
    """The rows' weights, less limits and blanks."""
    limit = (sample.x_limit or {}).get(column) if column < data.layout.p else sample.limit
    return sample.weight * (1 - sample.detail.blank.get(column, 0.0)) * (1.0 if limit is None else limit == 0)
