"""Likelihoods built on a user's function: explicit curves, implicit surfaces and custom rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxortho._arrays import Array
from jaxortho._form import Form, Frame, UserFunction, log_sum, response_term, shares
from jaxortho._linalg import LOG_TWO_PI, Factor, Matrix, Vector, dot, error_matrix
from jaxortho._population import mixture
from jaxortho._projection import Constraint, Foot, Tangent, partials, project
from jaxortho._quadrature import Quadrature, nodes
from jaxortho._rows import Rows
from jaxortho._space import Values

# A row with no x error in a column that has some is given this variance, in units of the column's own.
_NEARLY_EXACT = 1e-20


@dataclass(frozen=True, kw_only=True)
class Bent(Form):
    """What explicit and implicit surfaces share: distances by projection."""

    function: UserFunction

    @property
    def elementary(self) -> bool:
        return self.function.elementary

    @property
    def movable(self) -> list[int]:
        return [*self.noisy, *range(self.p, self.p + self.q)]

    def evaluate(self, values: Values, x: Vector, frame: Frame) -> list[Array]:
        """The user's function at standardised points of any shape: one array for each output."""
        raw = jnp.broadcast_arrays(
            *(centre + spread * own for centre, spread, own in zip(frame.centre, frame.spread, x))
        )
        flat, params = [entry.ravel() for entry in raw], self.function.params(values)
        points = flat[0] if self.function.scalar_x else jnp.stack(flat)
        result = jax.vmap(lambda point: self.function.call(point, params), in_axes=-1, out_axes=-1)(points)
        return list(result.reshape(-1, *raw[0].shape))

    def shifted(self, rows: Rows, shift: Vector) -> list[Array]:
        moves = dict(zip(self.movable, shift))
        return [own + moves[column] if column in moves else own for column, own in enumerate(rows.z)]

    def constraint(self, values: Values, rows: Rows, frame: Frame) -> Constraint:
        return lambda shift: self.evaluate(values, self.shifted(rows, shift), frame)

    def _equation_at(self, values: Values, z: Array, frame: Frame) -> tuple[Constraint, Vector]:
        """F as a function of a shift from z, and a shift of 0."""
        return self.constraint(values, Rows(z, None, {}, None), frame), [jnp.zeros_like(z[0])] * len(self.movable)

    def equation(self, values: Values, z: Array, frame: Frame) -> tuple[Array, Array]:
        gap, slopes = partials(*self._equation_at(values, z, frame))
        by_column = dict(zip(self.movable, map(jnp.stack, slopes)))
        return jnp.stack(gap), jnp.stack([by_column.get(j, jnp.zeros_like(jnp.stack(gap))) for j in range(len(z))], 1)

    def design(self, values: Values, directions: Values, z: Array, frame: Frame) -> Array:
        def gap(at: Values) -> Array:
            constraint, shift = self._equation_at(at, z, frame)
            return jnp.stack(constraint(shift))

        return -jax.vmap(lambda direction: jax.jvp(gap, (values,), (direction,))[1])(directions)

    def mean_distance(self, values: Values, rows: Rows, frame: Frame, shift: Array) -> Array:
        if self.q > 1 or not self.noisy:
            return 0.0
        constraint, at = self.constraint(values, rows, frame), [shift[column] for column in self.movable]
        return _outward_offset(constraint, at, error_matrix(rows, self.movable))

    def foot(self, values: Values, rows: Rows, frame: Frame) -> Foot:
        shift, stuck = [jnp.zeros(rows.size)] * len(self.movable), jnp.zeros(rows.size, bool)
        if self.noisy:
            values, rows = jax.lax.stop_gradient((values, rows))
            # The middle of the data is taken to lie in the model's domain.
            refuge = [jnp.where(rows.var[column] > 0, -rows.z[column], 0.0) for column in self.movable]
            shift, stuck = project(self.constraint(values, rows, frame), error_matrix(rows, self.movable), refuge)
        return self._foot_at(rows, shift, stuck)

    def nearer(self, values: Values, rows: Rows, frame: Frame, foot: Foot) -> Foot:
        return self._foot_at(rows, self.tangent(values, rows, frame, foot).nearest(), foot.stuck)

    def _foot_at(self, rows: Rows, shift: Vector, stuck: Array) -> Foot:
        return Foot(jnp.stack(self.shifted(rows._replace(z=jnp.zeros_like(rows.z)), shift)), stuck)

    def tangent(self, values: Values, rows: Rows, frame: Frame, foot: Foot) -> Tangent:
        shift = [foot.shift[column] for column in self.movable]
        pinned = [bool(self.q) & (column < self.p) & (foot.stuck | (rows.var[column] == 0)) for column in self.movable]
        return Tangent(self.constraint(values, rows, frame), shift, error_matrix(rows, self.movable), pinned)

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: Foot) -> tuple[Array, Array]:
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


def _outward_offset(constraint: Constraint, shift: Vector, errors: Matrix) -> Array:
    """Noise carries more points to a bend's outer side: by half the curvature times the variance along the surface."""
    tangent = Tangent(constraint, shift, errors)
    (lean,), ((variance,),) = tangent.leans, tangent.cov
    _, hessian = partials(lambda at: [slope[0] for slope in partials(constraint, at)[1]], shift)
    along = [[entry - a * b / variance for entry, b in zip(row, lean)] for row, a in zip(errors, lean)]
    return 0.5 * sum(dot(a, b) for a, b in zip(hessian, along))


@dataclass(frozen=True, kw_only=True)
class Explicit(Bent):
    quadrature: Quadrature = Quadrature(1, 1)

    @property
    def width(self) -> int:
        return super().width * (self.quadrature.size(len(self.noisy)) if self.noisy else 1)

    def response(self, values: Values, x: Vector, frame: Frame) -> list[Array]:
        outputs = zip(self.evaluate(values, x[: self.p], frame), frame.centre[self.p :], frame.spread[self.p :])
        return [(output - centre) * (1 / spread) for output, centre, spread in outputs]

    def constraint(self, values: Values, rows: Rows, frame: Frame) -> Constraint:
        def gap(shift: Vector) -> list[Array]:
            z = self.shifted(rows, shift)
            return [y - fitted for y, fitted in zip(z[self.p :], self.response(values, z, frame))]

        return gap

    def _integrate(
        self, values: Values, share: Array, rows: Rows, frame: Frame
    ) -> tuple[tuple[Array, ...], list[Array]]:
        """A term for `log_sum`, and the shifts of x at its nodes."""
        if not self.noisy:
            return _Joint(self, values, rows, frame).term(share, [], 1.0, 0.0), []
        rows = rows._replace(var=rows.var + _NEARLY_EXACT)
        # The nodes only locate the mass; an integral does not depend on them, so neither does its gradient.
        still = _Joint(self, *jax.lax.stop_gradient((values, rows)), frame)
        zero = jnp.zeros((self.components, rows.size) if self.components > 1 else rows.size)
        shifts, determinant, log_weight = nodes(self.quadrature, still.from_x, still.from_y, [zero] * len(self.noisy))
        # Nodes outside the model's domain carry no weight. They move inside it, to keep gradients finite.
        valid = jnp.isfinite(sum(still.noise(shifts)[len(shifts) :]))
        safe = [jnp.where(valid, shift, -rows.z[column]) for shift, column in zip(shifts, self.noisy)]
        log_weight = jnp.where(valid, log_weight, -jnp.inf)
        return _Joint(self, values, rows, frame).term(share, safe, determinant, log_weight), safe

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> Array:
        return log_sum([self._integrate(values, *part, frame)[0] for part in self.scattered(values, rows, frame)])

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[Array, Array]:
        terms, shifts = zip(*(self._integrate(values, *part, frame) for part in self.scattered(values, rows, frame)))
        weights = shares(list(terms))

        def total(array: Array) -> Array:
            return array.reshape(-1, rows.size).sum(0)

        x = self.shifted(rows, [sum(total(w * s) for w, s in zip(weights, own)) for own in zip(*shifts)])[: self.p]
        return jnp.stack([*x, *self.response(values, x, frame)]), total(weights[-1]) * self.outliers


class _Joint:
    """The joint density of a row and its true x, as a function of the shift from the observed x."""

    def __init__(self, form: Explicit, values: Values, rows: Rows, frame: Frame) -> None:
        self.form, self.values, self.rows, self.frame = form, values, rows, frame
        self.errors = Factor(error_matrix(rows, form.movable))
        self.population = mixture(form, values, rows.z, frame) if form.components else None
        self.spread = Factor(self.population.cov) if self.population else None

    def noise(self, shift: Vector) -> list[Array]:
        """Each movable column's noise, less what the earlier columns' noise predicts of it."""
        z = self.form.shifted(self.rows, shift)
        gaps = [y - fitted for y, fitted in zip(z[self.form.p :], self.form.response(self.values, z, self.frame))]
        return self.errors.reduce([*(-entry for entry in shift), *gaps])

    def from_x(self, shift: Vector) -> list[Array]:
        residuals = self.errors.whiten([-entry for entry in shift])
        if self.population and self.spread:
            away = zip(self.form.noisy, shift, self.population.mean)
            residuals += self.spread.whiten([self.rows.z[column] - mean + own for column, own, mean in away])
        return residuals

    def from_y(self, shift: Vector) -> list[Array]:
        pairs = list(zip(self.noise(shift), self.errors.inverse))[len(shift) :]
        white, limit = [noise * jnp.sqrt(inverse) for noise, inverse in pairs], self.rows.limit
        return white if limit is None else [jnp.where(limit == 0, white[0], jax.nn.softplus(limit * white[0]))]

    def term(self, share: Array, shift: Vector, determinant: Array, exponent: Array) -> tuple[Array, Array, Array]:
        form, count = self.form, len(shift)
        for noise, variance in list(zip(self.noise(shift), self.errors.pivots))[count:]:
            own_determinant, own_exponent = response_term(noise, variance, self.rows.limit)
            determinant, exponent = determinant * own_determinant, exponent + own_exponent
        if not count:
            return share, determinant, exponent
        residuals = self.from_x(shift)
        exponent -= 0.5 * (dot(residuals, residuals) + len(residuals) * LOG_TWO_PI)
        for pivot in self.errors.pivots[:count]:
            determinant *= pivot
        if self.population and self.spread:
            return share * self.population.share, determinant * self.spread.determinant, exponent
        if form.scatter == "orthogonal":
            # True points are uniform along the surface, not in x.
            _, slopes = partials(
                lambda at: form.response(self.values, form.shifted(self.rows, at), self.frame)[0], shift
            )
            tilts = [slope * self.frame.metric[j] / self.frame.metric[-1] for slope, j in zip(slopes, form.noisy)]
            exponent += 0.5 * jnp.log1p(dot(tilts, tilts))
        return share, determinant, exponent


@dataclass(frozen=True, kw_only=True)
class Level(Bent):
    """An implicit surface. A row's likelihood is the density of its distance, given the nearest point.

    With true points uniform along a bent surface, noise carries more of them to its outer side. To second
    order that shifts the mean distance by half the curvature times the variance along the surface.
    """

    def _terms(self, values: Values, rows: Rows, frame: Frame) -> tuple[list[Any], Foot]:
        parts = self.scattered(values, rows, frame)
        inlier, constraint = parts[0][1], self.constraint(values, rows, frame)
        foot, errors = self.foot(values, inlier, frame), error_matrix(inlier, self.movable)
        # One more step, so that the foot moves with the parameters.
        shift = self.tangent(values, inlier, frame, foot).nearest()
        tangent = Tangent(constraint, shift, errors)
        (gradient,), offset = tangent.gradients, _outward_offset(constraint, shift, errors)
        steepness = sum(jnp.square(slope * frame.metric[column]) for slope, column in zip(gradient, self.movable))
        terms = []
        for (share, own), mean in zip(parts, (offset, 0.0)):
            spread = dot(gradient, [dot(row, gradient) for row in error_matrix(own, self.movable)])
            determinant, exponent = response_term(tangent.distances[0] - mean, spread, None)
            terms.append((share, determinant / steepness, exponent))
        return terms, foot

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> Array:
        return log_sum(self._terms(values, rows, frame)[0])

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[Array, Array]:
        terms, foot = self._terms(values, rows, frame)
        return rows.z + foot.shift, shares(terms)[-1] * self.outliers


@dataclass(frozen=True, kw_only=True)
class Free(Form):
    """The user's own log-likelihood. Its frame is the identity."""

    has_surface: ClassVar[bool] = False

    function: UserFunction

    @property
    def elementary(self) -> bool:
        return self.function.elementary

    @property
    def scaled(self) -> bool:
        return False

    @property
    def hidden(self) -> tuple[str, ...]:
        return ()

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> Array:
        function, x, y = self.function, rows.z[: self.p], rows.z[self.p :]
        x, y = x[0] if function.scalar_x else x, None if not self.q else y[0] if function.scalar_y else y
        return jax.vmap(lambda *row: function.call(*row, function.params(values)).reshape(()), -1)(x, y)
