"""Named parameters, and their places in one flat vector."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from jaxortho._runtime.array_types import Array, Floats

Values = dict[str, Array]
Shapes = tuple[tuple[str, tuple[int, ...]], ...]


@lru_cache(maxsize=256)
def places(shapes: Shapes) -> dict[str, slice]:
    ends = np.cumsum([0, *(math.prod(shape) for _, shape in shapes)]).tolist()
    return {name: slice(start, stop) for (name, _), start, stop in zip(shapes, ends, ends[1:])}


def unflatten(shapes: Shapes, flat: Floats) -> Values:
    where = places(shapes)
    return {name: flat[..., where[name]].reshape((*flat.shape[:-1], *shape)) for name, shape in shapes}


def element_names(name: str, shape: tuple[int, ...], labels: Sequence[str] | None = None) -> list[str]:
    if labels is not None:
        return [f"{name}[{label}]" for label in labels]
    return [f"{name}[{','.join(map(str, index))}]" if shape else name for index in np.ndindex(shape)]
