"""A plane with many predictors and no error bars, whose density costs no product with a matrix.

Its direction is sampled about the cloud's own axes. So for the unit normal's squared entries a along those, and the
variances v, the rows' mean squared distance is  a . v + offset**2.  The slopes are needed only for the results.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.constants import Constants
from jaxortho._model.line import PreparedLine, unit_normal
from jaxortho._model.row_matrices import LOG_TWO_PI
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Floats, PerRow


@dataclass(frozen=True, kw_only=True)
class LineInOwnAxes(PreparedLine):
    uncorrelated: ClassVar[bool] = True

    @property
    def cost(self) -> float:
        return 5.0

    def along_axes(self, values: Values, constants: Constants) -> Floats:
        return jnp.square(unit_normal(values["direction"]))[::-1]  # the chart starts with the widest axis

    def resolve(self, values: Values, constants: Constants) -> Values:
        squares = self.along_axes(values, constants) @ constants.extra["variances"] + jnp.square(values["offset"])
        return super().resolve(values, constants) | {"mean_square": squares}

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        """Each row gets the mean of all."""
        variance = jnp.square(self.noise.sigma(values))
        mean = -0.5 * (LOG_TWO_PI + jnp.log(variance * frame.metric[-1] ** 2) + values["mean_square"] / variance)
        return jnp.broadcast_to(mean, rows.size)
