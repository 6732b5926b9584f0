"""Parameters of a curve that nothing determines, as a decay time where there is no signal to decay.

The curvature at the optimum does not show that, since noise leaves a small signal of its own.
"""

import numpy as np
import scipy.special

from jaxortho._data.rows import Rows
from jaxortho._inference.newton import Optimum
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import expand_squares
from jaxortho._runtime.array_types import PerSet, SetMatrices
from jaxortho._runtime.arrays import diagonal, take
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import NO_BETTER_THAN_A_CONSTANT, UNSTEADY_EFFECT


def squares_about_a_constant(rows: Rows) -> PerSet:
    """Of the last column, in its errors."""
    weight = rows.weight / rows.var[:, -1]
    y = rows.z[:, -1] - (np.vecdot(rows.z[:, -1], weight) / weight.sum(-1))[:, None]
    return np.vecdot(y * y, weight)


def flag_without_signal(status: Status, problem: Problem, optimum: Optimum, root: SetMatrices) -> None:
    """`root` is that of the optimum's covariance."""
    posterior, sample, count = problem.posterior, problem.sample, problem.constants.count
    surface, size = posterior.surface, posterior.parameter_map.size
    if not surface.curved or surface.q != 1 or size < 2:
        return
    whole, left = squares_about_a_constant(sample), 2 * optimum.local.value
    ratio = np.maximum(whole / left - 1, 0.0) * (count - size) / (size - 1)
    explains = (scipy.special.fdtrc(size - 1, count - size, np.nan_to_num(ratio)) < NO_BETTER_THAN_A_CONSTANT) & (
        whole > 0
    )
    if not len(members := np.flatnonzero(~explains & np.isfinite(whole) & status.ok)):
        return
    own, (position, local, root) = problem.take(members), take((optimum.position, optimum.local, root), members)
    changes = np.zeros((problem.member_count, size))
    for step in np.moveaxis(root @ root.mT / np.linalg.norm(root, axis=-1)[:, None], -1, 0):
        for side in (1, -1):
            there = expand_squares(posterior, position + side * step, own.constants, own.source).guide
            change = np.nan_to_num(abs(np.log(diagonal(there) / diagonal(local.guide))) / 2, nan=np.inf)
            changes[members] = np.maximum(changes[members], change)
    names = posterior.parameter_map.labels
    loose = changes > np.log(UNSTEADY_EFFECT)
    cause = "The curve fits no better than a constant, so the data do not determine that."
    status.flag(
        Code.NOT_IDENTIFIED, loose.any(1), lambda member: f"Not identified: {', '.join(names[loose[member]])}. {cause}"
    )
