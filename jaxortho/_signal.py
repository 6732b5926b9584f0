"""Parameters of a curve that nothing determines, as a decay time where there is no signal to decay.

The curvature at the optimum does not show that, since noise leaves a small signal of its own.
"""

import numpy as np
import scipy.special

from jaxortho._arrays import Array, diagonal, take
from jaxortho._errors import flag
from jaxortho._newton import Optimum
from jaxortho._parameters import element_names
from jaxortho._problem import Problem
from jaxortho._rows import Rows
from jaxortho._squares import expand_squares

# A curve explains nothing if a constant does as well, to this p-value.
_NO_BETTER = 0.001
# A parameter is then not determined if its effect on the fit changes by this factor within a standard error.
_CHANGE = 1.4


def squares_about_a_constant(rows: Rows) -> Array:
    """Of the last column, in its errors."""
    weight = rows.weight / rows.var[:, -1]
    y = rows.z[:, -1] - (np.vecdot(rows.z[:, -1], weight) / weight.sum(-1))[:, None]
    return np.vecdot(y * y, weight)


def flag_without_signal(trouble: Array, problem: Problem, optimum: Optimum, root: Array) -> None:
    """`root` is that of the optimum's covariance."""
    density, sample, count = problem.density, problem.sample, problem.constants.count
    form, size = density.form, density.space.size
    if not form.curved or form.q != 1 or size < 2:
        return
    whole, left = squares_about_a_constant(sample), 2 * optimum.local.value
    ratio = np.maximum(whole / left - 1, 0.0) * (count - size) / (size - 1)
    explains = (scipy.special.fdtrc(size - 1, count - size, np.nan_to_num(ratio)) < _NO_BETTER) & (whole > 0)
    if not len(members := np.flatnonzero(~explains & np.isfinite(whole) & (trouble == ""))):
        return
    own, (position, local, root) = problem.take(members), take((optimum.position, optimum.local, root), members)
    changes = np.zeros((problem.members, size))
    for step in np.moveaxis(root @ root.mT / np.linalg.norm(root, axis=-1)[:, None], -1, 0):
        for side in (1, -1):
            there = expand_squares(density, position + side * step, own.constants, own.table).squares
            change = np.nan_to_num(abs(np.log(diagonal(there) / diagonal(local.squares))) / 2, nan=np.inf)
            changes[members] = np.maximum(changes[members], change)
    names = density.space.per_position(lambda slot, index: element_names(slot.name, slot.shape)[index])
    loose = changes > np.log(_CHANGE)
    cause = "The curve fits no better than a constant, so the data do not determine that."
    flag(trouble, loose.any(1), lambda member: f"Not identified: {', '.join(names[loose[member]])}. {cause}")
