"""The user's own log-likelihood of a row."""

from dataclasses import dataclass

import jax

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.likelihood import FunctionLikelihood
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import PerRow


@dataclass(frozen=True, kw_only=True)
class CustomLikelihood(FunctionLikelihood):
    """Its frame is the identity."""

    @property
    def unit_steps_known(self) -> bool:
        return False

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        function, x, y = self.function, rows.z[: self.p], rows.z[self.p :]
        x = x[0] if function.scalar_x else x
        response = None if not self.q else y[0] if function.scalar_y else y
        return jax.vmap(lambda *row: function.call(*row, function.params(values)).reshape(()), -1)(x, response)
