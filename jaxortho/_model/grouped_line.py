"""A group's likelihood on a line with Gaussian rows, given the slopes of its noisy predictors.

A row is then Gaussian, with a covariance C and a mean that is linear in the remaining w, by a design D. With the row's
residual r at w = 0, and the sums over the group  A = sum D' inv(C) D  and  b = sum D' inv(C) r:

    log L = sum log N(r; C) + b' inv(I + A) b / 2 - log det(I + A) / 2
"""

import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.packing import Packed
from jaxortho._data.rows import Rows
from jaxortho._model.joint import Joint, with_errors
from jaxortho._model.likelihood import Surface
from jaxortho._model.row_likelihood import corrected
from jaxortho._model.row_matrices import LOG_TWO_PI, Factor, Matrix, Vector, dot
from jaxortho._model.varying import Varying
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Numbers, OverRows


def in_closed_form(
    surface: Surface,
    varying: Varying,
    values: Values,
    given: Vector,
    rest: Matrix,
    packed: Packed,
    frame: Frame,
    of_x_alone: bool,
) -> OverRows:
    """Each row's effects are those `given`, if any, plus `rest` @ w."""
    rows, added = corrected(surface, values, packed.flat, frame)
    ((_, rows),) = surface.scattered(values, rows, frame)
    joint, designs = _row_gaussians(surface, varying, values, given, rows, frame)
    joint = joint.only(surface.noisy) if of_x_alone else joint
    factor, free = Factor(joint.cov), len(rest[0]) if len(rest) else 0
    away = factor.reduce([rows.z[column] - mean for column, mean in zip(joint.columns, joint.mean)])
    own = added - 0.5 * (factor.inner(away, away) + jnp.log(factor.determinant) + len(away) * LOG_TWO_PI)
    # The sums are taken for the effects themselves, whose designs are mostly zeros, and then turned into those for w.
    designs, rest = [factor.reduce(own) for own in designs[len(designs) - free :]], rest[len(rest) - free :]
    pairs = [(i, j) for i in range(free) for j in range(i + 1)]
    products = [factor.inner(away, own) for own in designs] + [factor.inner(designs[i], designs[j]) for i, j in pairs]
    total, *sums = map(packed.by_group, (own, *products))
    if not free:
        return total
    lower = dict(zip(pairs, sums[free:]))
    columns, information = list(zip(*rest)), [[lower[max(i, j), min(i, j)] for j in range(free)] for i in range(free)]
    pressed = [[dot(row, column) for row in information] for column in columns]
    posterior = Factor([[dot(a, b) + (i == j) for j, b in enumerate(columns)] for i, a in enumerate(pressed)])
    pull = posterior.reduce([dot(column, sums[:free]) for column in columns])
    return total + 0.5 * (posterior.inner(pull, pull) - jnp.log(posterior.determinant))


def _row_gaussians(
    surface: Surface, varying: Varying, values: Values, given: Vector, rows: Rows, frame: Frame
) -> tuple[Joint, list[list[Numbers]]]:
    """Of the noisy x and y, under the `given` effects. Also how a unit of each effect moves those columns' means."""
    (centre, spread, _), noisy = frame, surface.noisy
    per_unit = 1 / spread[-1]
    origin = 0 * centre if "height" in dict(varying.located) else centre  # about which the slopes turn
    slopes = {column: own * spread[column] * per_unit for column, own in enumerate(values["beta"])}
    height = values["height"] * per_unit + dot(*([own[j] for j in surface.noiseless] for own in (slopes, rows.z)))
    for (name, column), effect in zip(varying.effects, given):
        if name == "beta" and column in noisy:
            slopes[column] = slopes[column] + effect * spread[column] * per_unit

    def design(name: str, index: int) -> list[Numbers]:
        if name == "x_mean":
            along = 1 / spread[noisy[index]]
            return [*(along if j == index else 0.0 for j in range(len(noisy))), along * slopes[noisy[index]]]
        if name != "beta":
            return [*[0.0] * len(noisy), per_unit]
        x = 0.0 if index in noisy else spread[index] * rows.z[index]
        return [*[0.0] * len(noisy), (origin[index] + x) * per_unit]

    true = Joint.of_x(surface.gaussians(values, rows.z, frame), noisy) if noisy else Joint([], [], [])
    true, designs = (
        true.with_y(surface.p, height, [slopes[j] for j in noisy]),
        [design(*own) for own in varying.effects],
    )
    mean = [own + dot([each[index] for each in designs], given) for index, own in enumerate(true.mean)]
    return with_errors(true._replace(mean=mean), rows), designs
