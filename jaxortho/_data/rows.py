"""Blocks of rows as kernels see them: float64, columns first."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.dataset import Pair
from jaxortho._runtime.array_types import UNUSED, Array, Floats, OverRows, SetRows
from jaxortho._runtime.arrays import namespace, next_power_of_two


class Rows(NamedTuple):
    """The last axis runs over rows, and length 1 there means shared. Outside kernels, data sets lead.

    A row that does not count has weight 0 and repeats a real row, so that it is safe to evaluate.
    """

    z: OverRows  # (columns, rows), x then y
    var: OverRows  # (columns, rows), error variances
    cross: dict[Pair, Array]  # error covariances that are not zero
    weight: OverRows
    limit: OverRows | None = None  # y's: -1, 0 or +1
    x_limit: dict[int, Array] | None = None
    detail: Any = None  # a `Detail`, or before the rows are interpreted a `Stated`
    group: Any = None  # each row's, as a number. Where the rows stand for whole groups, a `Packed`

    @property
    def size(self) -> int:
        return self.z.shape[-1]


# The true points under the current fit, for errors that are functions of them.
Locator = Callable[[Rows], Array]


def full(rows: Rows) -> Rows:
    """Nothing shared between rows."""
    return jax.tree.map(lambda a: namespace(rows.z).broadcast_to(a, (*a.shape[:-1], rows.size)), rows)


def concatenate(blocks: list[Rows]) -> Rows:
    if len(blocks) == 1:
        return blocks[0]
    xp = namespace(*(block.z for block in blocks))
    return jax.tree.map(lambda *arrays: xp.concatenate(arrays, -1), *map(full, blocks))


def pick(rows: Rows, index: SetRows) -> Rows:
    """Each data set's own choice of rows; `index` is (data sets, chosen)."""
    xp = namespace(rows.z)

    def gather(array: SetRows) -> Floats:
        if array.shape[-1] == 1 and rows.size > 1:
            return array
        return xp.take_along_axis(array, index.reshape(len(index), *[1] * (array.ndim - 2), -1), -1)

    return jax.tree.map(gather, rows)


def padded(rows: Rows, size: int | None = None) -> Rows:
    """Grow to one of a few fixed sizes, so that compiled code is used again."""
    xp = namespace(rows.z)
    extra = (size or max(next_power_of_two(rows.size), 32)) - rows.size

    def grow(array: SetRows, factor: float = 1.0) -> Floats:
        if not extra or (array.shape[-1] == 1 and rows.size > 1):
            return array
        return xp.concatenate([array, xp.repeat(array[..., :1] * factor, extra, -1)], -1)

    weight = xp.broadcast_to(rows.weight, (len(rows.z), rows.size))
    return jax.tree.map(grow, rows._replace(weight=UNUSED))._replace(weight=grow(weight, 0.0))


def covariance_matrices(rows: Rows, columns: Sequence[int] | None = None) -> Floats:
    """The error covariances of some `columns`, or of all, written out: (..., rows, columns, columns)."""
    xp, columns = namespace(rows.var), range(rows.var.shape[-2]) if columns is None else columns
    place = {column: index for index, column in enumerate(columns)}
    pairs = [(i, j) for i, j in rows.cross if i in place and j in place]
    variances = rows.var[..., np.array(columns), :].swapaxes(-1, -2)
    if not pairs:
        return variances[..., None] * np.eye(len(place))
    # Each entry of a matrix is picked from a list: 0, the variances, then the covariances.
    index = np.diag(np.arange(1, len(place) + 1))
    for number, (i, j) in enumerate(pairs, len(place) + 1):
        index[place[i], place[j]] = index[place[j], place[i]] = number
    entries = xp.broadcast_arrays(xp.zeros(()), *xp.moveaxis(variances, -1, 0), *(rows.cross[pair] for pair in pairs))
    return xp.stack(entries, -1)[..., index]
