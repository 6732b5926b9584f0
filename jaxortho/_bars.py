"""Error bars that were computed from the measured values hold those values' noise.

Rows that fell one way then weigh more than those that fell the other, which biases any fit that takes them as given.
"""

import numpy as np

from jaxortho._arrays import Array
from jaxortho._errors import flag
from jaxortho._form import Form, Frame
from jaxortho._rows import Rows


def flag_computed_bars(trouble: Array, form: Form, frame: Frame, rows: Rows, sigma: Array, normals: Array) -> None:
    """`normals` are the surface's at each row, (data sets, columns, rows), and `sigma` is the scatter."""
    scale = np.square(sigma)[:, None, None]
    if form.scatter == "errors":
        rows, scale = rows._replace(var=rows.var * scale), 0.0
    bias = _bias(rows, normals, scale * np.square(frame.metric)[..., None])
    flag(
        trouble,
        bias > 1,
        lambda m: (
            f"Error bars that were computed from the measured values bias this fit by about {bias[m]:.0f} "
            "standard errors. Pass the rule itself, such as y_err=lambda v: 0.05 * v."
        ),
    )


def _bias(rows: Rows, normals: Array, scatter: Array) -> Array:
    """In standard errors, where a column's bars only rise or only fall with its measured value."""
    bias = np.zeros(len(normals))
    if rows.var.shape[-1] == 1:
        return bias
    order = np.argsort(rows.z, -1)
    z, var = (np.take_along_axis(array, order, -1) for array in (rows.z, rows.var))
    rises = np.diff(var) * (np.diff(z) > 0)
    for member, column in np.argwhere((rises > 0).any(-1) != (rises < 0).any(-1)):
        own, weight, sd = rows.z[member, column], rows.weight[member], np.sqrt(rows.var[member, column])
        above, below = (np.interp(own + side * sd, z[member, column], var[member, column]) for side in (1, -1))
        total = (np.square(normals[member]) * (rows.var[member] + scatter[member])).sum(0)
        pull = weight * normals[member, column] ** 3 * sd * (above - below) / (2 * total**2)
        bias[member] += np.nansum(pull) / np.sqrt(np.nansum(weight / total))
    return abs(bias)
