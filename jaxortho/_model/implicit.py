"""The likelihood of an implicit surface, g(z) = 0, with true points uniform along it.

At a row's nearest point, with the gradient n of g, the distance d = g - n' shift has

    L = N(d - offset; n'T n) |n|,      offset = trace(g'' (T - T n n'T / n'T n)) / 2.

Noise carries more points to a bend's outer side, and the offset is that bias to second order. Arrays are (rows,).
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.function_surface import FunctionSurface, outward_offset
from jaxortho._model.gaussian_sums import log_sum, shares
from jaxortho._model.noise import response_term
from jaxortho._model.projection import Foot, Tangent
from jaxortho._model.row_matrices import dot, error_matrix
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import OverRows, PerRow


@dataclass(frozen=True, kw_only=True)
class ImplicitSurface(FunctionSurface):
    @property
    def cost(self) -> float:
        return 100 + 20 * self.p**2 * self.function.cost

    def _terms(self, values: Values, rows: Rows, frame: Frame) -> tuple[list[Any], Foot]:
        parts = self.scattered(values, rows, frame)
        inlier, constraint = parts[0][1], self.constraint(values, rows, frame)
        foot, errors = self.foot(values, inlier, frame), error_matrix(inlier, self.movable)
        # One more step, so that the foot moves with the parameters.
        shift = self.tangent(values, inlier, frame, foot).nearest()
        tangent = Tangent(constraint, shift, errors)
        (gradient,), offset = tangent.gradients, outward_offset(constraint, shift, errors)
        steepness = sum(jnp.square(slope * frame.metric[column]) for slope, column in zip(gradient, self.movable))
        terms = []
        for index, (share, own) in enumerate(parts):
            mean = 0.0 if index else offset  # the expansion holds only for the narrow noise of typical rows
            spread = dot(gradient, [dot(row, gradient) for row in error_matrix(own, self.movable)])
            determinant, exponent = response_term(tangent.distances[0] - mean, spread, None)
            terms.append((share, determinant / steepness, exponent))
        return terms, foot

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        return log_sum(self._terms(values, rows, frame)[0])

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
        terms, foot = self._terms(values, rows, frame)
        return rows.z + foot.shift, shares(terms)[-1] * self.noise.has_outliers
