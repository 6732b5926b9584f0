"""The likelihood of y = f(x), with each row's true x integrated out by quadrature.

    L = integral of  P(t) N(x - t, y - f(t); T) dt  ~  sum over nodes of weight * integrand

The Gaussian is factored as x's noise, then y's given x's, so that a limit is a tail of that last factor. Arrays are
(nodes, searches, the population's components, rows), less the axes that are not needed.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.function_surface import FunctionSurface
from jaxortho._model.gaussian_sums import Term, log_sum, shares
from jaxortho._model.noise import response_term
from jaxortho._model.projection import Constraint, partials
from jaxortho._model.quadrature import Quadrature, nodes
from jaxortho._model.row_matrices import LOG_TWO_PI, Factor, Vector, dot, error_matrix
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerRow

# A row with no x error in a column that has some is given this variance, in units of the column's own.
_NEARLY_EXACT = 1e-20


@dataclass(frozen=True, kw_only=True)
class CurveSurface(FunctionSurface):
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

    def _integrate(self, values: Values, share: Numbers, rows: Rows, frame: Frame) -> tuple[Term, Vector]:
        """A term for `log_sum`, and the shifts of x at its nodes."""
        if not self.noisy:
            return _Joint(self, values, rows, frame).term(share, [], 1.0, 0.0), []
        rows = rows._replace(var=rows.var + _NEARLY_EXACT)
        # The nodes only locate the mass; an integral does not depend on them, so neither does its gradient.
        still = _Joint(self, *jax.lax.stop_gradient((values, rows)), frame)
        zero = jnp.zeros((self.population.components, rows.size) if self.population.components > 1 else rows.size)
        shifts, determinant, log_weight = nodes(self.quadrature, still.from_x, still.from_y, [zero] * len(self.noisy))
        # Nodes outside the model's domain carry no weight. They move inside it, to keep gradients finite.
        valid = jnp.isfinite(sum(still.noise(shifts)[len(shifts) :]))
        safe = [jnp.where(valid, shift, -rows.z[column]) for shift, column in zip(shifts, self.noisy)]
        log_weight = jnp.where(valid, log_weight, -jnp.inf)
        return _Joint(self, values, rows, frame).term(share, safe, determinant, log_weight), safe

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        return log_sum([self._integrate(values, *part, frame)[0] for part in self.scattered(values, rows, frame)])

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
        terms, shifts = zip(*(self._integrate(values, *part, frame) for part in self.scattered(values, rows, frame)))
        weights = shares(list(terms))

        def total(array: OverRows) -> PerRow:
            return array.reshape(-1, rows.size).sum(0)

        x = self.shifted(rows, [sum(total(w * s) for w, s in zip(weights, own)) for own in zip(*shifts)])[: self.p]
        return jnp.stack([*x, *self.response(values, x, frame)]), total(weights[-1]) * self.noise.has_outliers


class _Joint:
    """The joint density of a row and its true x, as a function of the shift from the observed x."""

    def __init__(self, surface: CurveSurface, values: Values, rows: Rows, frame: Frame) -> None:
        self.surface, self.values, self.rows, self.frame = surface, values, rows, frame
        self.errors = Factor(error_matrix(rows, surface.movable))
        self.population = surface.gaussians(values, rows.z, frame) if surface.population.components else None
        self.spread = Factor(self.population.cov) if self.population else None

    def noise(self, shift: Vector) -> list[Array]:
        """Each movable column's noise, less what the earlier columns' noise predicts of it."""
        z = self.surface.shifted(self.rows, shift)
        gaps = [y - fitted for y, fitted in zip(z[self.surface.p :], self.surface.response(self.values, z, self.frame))]
        return self.errors.reduce([*(-entry for entry in shift), *gaps])

    def from_x(self, shift: Vector) -> list[Array]:
        residuals = self.errors.whiten([-entry for entry in shift])
        if self.population and self.spread:
            away = zip(self.surface.noisy, shift, self.population.mean)
            residuals += self.spread.whiten([self.rows.z[column] - mean + own for column, own, mean in away])
        return residuals

    def from_y(self, shift: Vector) -> list[Array]:
        pairs = list(zip(self.noise(shift), self.errors.inverse))[len(shift) :]
        white, limit = [noise * jnp.sqrt(inverse) for noise, inverse in pairs], self.rows.limit
        return white if limit is None else [jnp.where(limit == 0, white[0], jax.nn.softplus(limit * white[0]))]

    def term(self, share: Numbers, shift: Vector, determinant: Numbers, exponent: Numbers) -> Term:
        surface, count = self.surface, len(shift)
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
        if surface.noise.scatter == "orthogonal":
            # True points are uniform along the surface, not in x.
            _, slopes = partials(
                lambda at: surface.response(self.values, surface.shifted(self.rows, at), self.frame)[0], shift
            )
            tilts = [slope * self.frame.metric[j] / self.frame.metric[-1] for slope, j in zip(slopes, surface.noisy)]
            exponent += 0.5 * jnp.log1p(dot(tilts, tilts))
        return share, determinant, exponent
