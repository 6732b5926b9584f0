"""A surface that a user's function defines, and the rows' distances from it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.likelihood import FunctionLikelihood, Surface
from jaxortho._model.projection import Constraint, Foot, Tangent, partials, project
from jaxortho._model.row_matrices import Factor, Matrix, Vector, dot, error_matrix
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import UNUSED, Array, Numbers, OverRows, PerRow


@dataclass(frozen=True, kw_only=True)
class FunctionSurface(FunctionLikelihood, Surface):
    """What explicit and implicit surfaces share: distances by projection."""

    @property
    def movable(self) -> list[int]:
        return [*self.noisy, *range(self.p, self.p + self.q)]

    def evaluate(self, values: Values, x: Vector, frame: Frame) -> list[Array]:
        """The user's function at standardised points of any shape: one array for each output."""
        raw = jnp.broadcast_arrays(
            *(centre + spread * own for centre, spread, own in zip(frame.centre, frame.spread, x))
        )
        params = self.function.params(values)

        def call(point: Array) -> Array:
            return self.function.call(point, params).reshape(-1)

        # One vmap for each axis: flattening them would keep XLA from vectorising the derivatives.
        for _ in raw[0].shape:
            call = jax.vmap(call, in_axes=-1, out_axes=-1)
        return list(call(raw[0] if self.function.scalar_x else jnp.stack(raw)))

    def shifted(self, rows: Rows, shift: Vector) -> list[Array]:
        moves = dict(zip(self.movable, shift))
        return [own + moves[column] if column in moves else own for column, own in enumerate(rows.z)]

    def constraint(self, values: Values, rows: Rows, frame: Frame) -> Constraint:
        return lambda shift: self.evaluate(values, self.shifted(rows, shift), frame)

    def _equation_at(self, values: Values, z: OverRows, frame: Frame) -> tuple[Constraint, Vector]:
        """F as a function of a shift from z, and a shift of 0."""
        return self.constraint(values, Rows(z, UNUSED, {}, UNUSED), frame), [jnp.zeros_like(z[0])] * len(self.movable)

    def equation(self, values: Values, z: OverRows, frame: Frame) -> tuple[OverRows, OverRows]:
        gap, slopes = partials(*self._equation_at(values, z, frame))
        by_column = dict(zip(self.movable, map(jnp.stack, slopes)))
        return jnp.stack(gap), jnp.stack([by_column.get(j, jnp.zeros_like(jnp.stack(gap))) for j in range(len(z))], 1)

    def design(self, values: Values, directions: Values, z: OverRows, frame: Frame) -> OverRows:
        def gap(at: Values) -> OverRows:
            constraint, shift = self._equation_at(at, z, frame)
            return jnp.stack(constraint(shift))

        return -jax.vmap(lambda direction: jax.jvp(gap, (values,), (direction,))[1])(directions)

    def mean_distance(self, values: Values, rows: Rows, frame: Frame, shift: OverRows) -> Numbers:
        if self.q > 1 or not self.noisy:
            return 0.0
        constraint, at = self.constraint(values, rows, frame), [shift[column] for column in self.movable]
        return outward_offset(constraint, at, error_matrix(rows, self.movable))

    def foot(self, values: Values, rows: Rows, frame: Frame) -> Foot:
        shift: Vector = [jnp.zeros(rows.size)] * len(self.movable)
        stuck: PerRow = jnp.zeros(rows.size, bool)
        if self.noisy:
            values, rows = jax.lax.stop_gradient((values, rows))
            # The middle of the data is taken to lie in the model's domain.
            refuge = [jnp.where(rows.var[column] > 0, -rows.z[column], 0.0) for column in self.movable]
            shift, stuck = project(self.constraint(values, rows, frame), error_matrix(rows, self.movable), refuge)
        return self._foot_at(rows, shift, stuck)

    def nearer(self, values: Values, rows: Rows, frame: Frame, foot: Foot) -> Foot:
        return self._foot_at(rows, self.tangent(values, rows, frame, foot).nearest(), foot.stuck)

    def _foot_at(self, rows: Rows, shift: Vector, stuck: PerRow) -> Foot:
        return Foot(jnp.stack(self.shifted(rows._replace(z=jnp.zeros_like(rows.z)), shift)), stuck)

    def tangent(self, values: Values, rows: Rows, frame: Frame, foot: Foot) -> Tangent:
        shift = [foot.shift[column] for column in self.movable]
        pinned = [bool(self.q) & (column < self.p) & (foot.stuck | (rows.var[column] == 0)) for column in self.movable]
        return Tangent(self.constraint(values, rows, frame), shift, error_matrix(rows, self.movable), pinned)

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: Foot) -> tuple[OverRows, PerRow]:
        tangent = self.tangent(values, rows, frame, foot)
        white = Factor(tangent.cov).whiten(tangent.distances)
        squares = dot(white, white)
        if self.q:
            # A row that is stuck keeps its x where it stopped, and pays for the way there.
            for column in self.noisy:
                moved = foot.stuck & (rows.var[column] > 0)
                squares += jnp.where(moved, jnp.square(foot.shift[column]) / rows.var[column], 0.0)
        if self.q > 1:
            # The Gauss-Newton matrix holds the adjusted points and their weights still.
            at_foot = self.constraint(values, rows, frame)([foot.shift[column] for column in self.movable])
            white = Factor(jax.lax.stop_gradient(tangent.cov)).whiten(at_foot)
        return jnp.stack(white), squares


def outward_offset(constraint: Constraint, shift: Vector, errors: Matrix) -> Numbers:
    """Noise carries more points to a bend's outer side: by half the curvature times the variance along the surface."""
    tangent = Tangent(constraint, shift, errors)
    (lean,), ((variance,),) = tangent.leans, tangent.cov
    _, hessian = partials(lambda at: [slope[0] for slope in partials(constraint, at)[1]], shift)
    along = [[entry - a * b / variance for entry, b in zip(row, lean)] for row, a in zip(errors, lean)]
    return 0.5 * sum(dot(a, b) for a, b in zip(hessian, along))
