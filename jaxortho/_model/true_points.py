"""Each row's true point under fitted parameters."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, padded
from jaxortho._model.likelihood import Surface
from jaxortho._model.row_likelihood import corrected, locate_true_points
from jaxortho._model.sites import given_groups
from jaxortho._model.slots import with_slots_for
from jaxortho._parameters.shapes import Shapes, Values, unflatten
from jaxortho._runtime.array_types import Floats, OverRows, PerRow
from jaxortho._runtime.engine import Engine


class Locating(NamedTuple):
    surface: Surface
    shapes: Shapes
    nearest: bool  # least squares takes the nearest point; the other rules, the expected one


def locating_kernel(static: Locating, draws: Floats, frame: Frame, links: Values, rows: Rows) -> tuple[None, OverRows]:
    surface, shapes, nearest = static

    def add(total: OverRows, flat: Floats) -> tuple[OverRows, None]:
        values = unflatten(shapes, flat) | links
        point: OverRows
        outlier: PerRow
        if nearest:
            moved = corrected(surface, values, rows, frame)[0]
            weighed = moved  # the errors' common factor moves no nearest point
            if surface.noise.scatter != "errors":
                weighed = surface.scattered(surface.noise.with_sigma(values, 1 / frame.metric.max()), moved, frame)[0][
                    1
                ]
            point, outlier = moved.z + surface.foot(values, weighed, frame).shift, jnp.zeros(rows.size)
        else:
            point, outlier = given_groups(partial(locate_true_points, surface, frame=frame), values, rows, frame)
        return total + jnp.concatenate([point, outlier[None]]), None

    return None, jax.lax.scan(add, jnp.zeros((len(rows.z) + 1, rows.size)), draws)[0] / len(draws)  # type: ignore[arg-type]


def locate(structure: Locating, draws: Floats, frame: Frame, rows: Rows, engine: Engine) -> tuple[Floats, Floats]:
    """True points in the user's units and outlier probabilities, averaged over (data sets, draws, parameters)."""
    counted = rows._replace(weight=np.ones((len(rows.z), 1)))  # a row that does not count has a true point too
    structure = structure._replace(surface=with_slots_for(structure.surface, rows))
    source = RowSource.of(padded(frame.standardise(counted)), engine)
    ((_, _, found),) = source.scan(locating_kernel, structure, draws, frame, {}, width=4 * structure.surface.width)
    found = np.asarray(found)[..., : rows.size]
    return frame.restore(found[:, :-1]), found[:, -1]
