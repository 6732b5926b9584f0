"""Each column's median absolute deviation, over all rows and so whatever their order."""

from collections.abc import Callable

import numpy as np

from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._runtime.array_types import Array, Floats, Numbers
from jaxortho._runtime.arrays import to_host, weighted_quantile

_BINS = 2**12


def median_deviation(overview: Overview, source: RowSource) -> Floats:
    """(data sets, columns)"""
    if (overview.rows <= overview.sample.size).all() or not source.streamed:
        rows = to_host(next(iter(source.read()))) if not source.streamed else overview.sample
        z, weight = rows.z, rows.weight[:, None]
        return weighted_quantile(abs(z - weighted_quantile(z, weight, 0.5)[..., None]), weight, 0.5)
    low, high, half = overview.low.z[0, :, 0], overview.high.z[0, :, 0], overview.moments.count[0] / 2
    middle = _median(source, lambda z: z, low, high, half)
    return _median(source, lambda z: np.abs(z - middle[:, None]), 0 * low, high - low, half)[None]


def _median(source: RowSource, values_of: Callable[[Array], Array], low: Array, high: Array, half: Numbers) -> Array:
    """Each pass narrows a histogram to the median's bin, until that bin holds one value or next to no rows."""

    def histogram(z: Array, weight: Array) -> Array:
        place = np.floor((values_of(z) - low[:, None]) / width[:, None])
        index = np.clip(np.nan_to_num(place), -1, _BINS - 1 + (values_of(z) > high[:, None])).astype(int) + 1
        return np.stack([np.bincount(own, np.broadcast_to(weight, own.shape), _BINS + 2) for own in index])

    while True:
        width = (high - low) / _BINS
        counts = source.add(histogram(*to_host((rows.z[0], rows.weight[0]))) for rows in source.read())
        chosen = np.argmax(np.cumsum(counts, -1) >= half, -1)
        low, high = low + (chosen - 1) * width, low + chosen * width
        few = counts[np.arange(len(low)), chosen] <= 1e-5 * half + 1
        if (few | (width <= 1e-13 * abs(high)) | (width < 1e-200)).all():
            return (low + high) / 2
