"""Each row's true point under fitted parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array
from jaxortho._engine import Engine
from jaxortho._form import Form, Frame, Shapes, unflatten
from jaxortho._rows import Rows, padded
from jaxortho._table import Table


class Structure(NamedTuple):
    form: Form
    shapes: Shapes
    nearest: bool  # least squares takes the nearest point; the other rules, the expected one


def _kernel(static: Structure, draws: Array, frame: Frame, rows: Rows) -> tuple[None, Array]:
    form, shapes, nearest = static

    def add(total: Array, flat: Array) -> tuple[Array, None]:
        values = unflatten(shapes, flat)
        if nearest:
            weighed = form.scattered(values | {"sigma": 1 / frame.metric.max()}, rows, frame)[0][1]
            point, outlier = rows.z + form.foot(values, weighed, frame).shift, jnp.zeros(rows.size)
        else:
            point, outlier = form.locate(values, rows, frame)
        return total + jnp.concatenate([point, outlier[None]]), None

    return None, jax.lax.scan(add, jnp.zeros((len(rows.z) + 1, rows.size)), draws)[0] / len(draws)


def locate(structure: Structure, draws: Array, frame: Frame, rows: Rows, engine: Engine) -> tuple[Array, Array]:
    """True points in the user's units and outlier probabilities, averaged over (data sets, draws, parameters)."""
    table = Table.of(padded(frame.standardise(rows)), engine)
    ((_, _, found),) = table.scan(_kernel, structure, draws, frame, width=4 * structure.form.width)
    found = np.asarray(found)[..., : rows.size]
    return frame.restore(found[:, :-1]), found[:, -1]
