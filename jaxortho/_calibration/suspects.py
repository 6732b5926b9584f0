"""The few rows with most influence, kept while the blocks go by."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxortho._arrays import Array, namespace, to_host
from jaxortho._calibration.thresholds import MOST_DECIDING_ROWS
from jaxortho._rows import Rows

# Below this suspicion, a row moves no parameter by half a standard error.
_HARMLESS = 0.25


class Suspects(NamedTuple):
    """Each array is (data sets, ..., suspects), the most suspect first."""

    suspicion: Array
    information: Array
    pull: Array
    count: Array
    design: Array
    score: Array
    z: Array  # in the user's units


def suspects_in(rows: Rows, each: Array) -> Suspects | None:
    """`each` is from `sums_of`."""
    xp = namespace(each)
    if not (each[:, 0] > _HARMLESS).any():
        return None
    index = xp.argsort(-xp.nan_to_num(each[:, :1]), -1)[..., :MOST_DECIDING_ROWS]
    count = xp.broadcast_to(rows.weight[:, None], each[:, :1].shape)
    each, count, z = to_host([xp.take_along_axis(array, index, -1) for array in (each, count, rows.z)])
    return Suspects(*each[:, :3].swapaxes(0, 1), count[:, 0], *np.split(each[:, 3:], 2, 1), z)


def most_suspect(found: Iterable[Suspects | None]) -> Suspects | None:
    """Of several blocks."""
    if not (present := [own for own in found if own]):
        return None
    joined = [np.concatenate(arrays, -1) for arrays in zip(*present)]
    index = np.argsort(-joined[0], -1)[:, :MOST_DECIDING_ROWS]
    return Suspects(*(np.take_along_axis(own, index[:, None] if own.ndim == 3 else index, -1) for own in joined))
