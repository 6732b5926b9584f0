"""The likelihood of y = f(x), with each row's true x integrated out by quadrature.

    L = integral of  P(t) N(x - t, y - f(t); T) dt  ~  sum over nodes of weight * integrand

The Gaussian is factored as x's noise, then y's given x's, so that a limit is a tail of that last factor. Arrays are
(nodes, searches, rows). A mixture's components share the nodes, and add an axis before the last only in the final sum.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.function_surface import FunctionSurface
from jaxortho._model.gaussian_sums import Term, log_sum, shares
from jaxortho._model.noise import response_term
from jaxortho._model.normal_tail import log_tail
from jaxortho._model.population import Gaussians
from jaxortho._model.projection import Constraint, partials
from jaxortho._model.quadrature import Quadrature, Residuals, nodes
from jaxortho._model.readings import telling_nothing
from jaxortho._model.row_matrices import FEW_VARIABLES, LOG_TWO_PI, Factor, Vector, dot, error_matrix, factorised
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerRow

# A row with no x error in a column that has some is given this variance, in units of the column's own.
_NEARLY_EXACT = 1e-20


@dataclass(frozen=True, kw_only=True)
class CurveSurface(FunctionSurface):
    quadrature: Quadrature = Quadrature(1, 1)
    moving_nodes: bool = False  # the gradient follows them where it can, which costs more to compile

    @property
    def width(self) -> int:
        return super().width * self.function.width * (self.quadrature.size(len(self.noisy)) if self.noisy else 1)

    @property
    def plain_arithmetic(self) -> bool:
        return super().plain_arithmetic and len(self.noisy) <= FEW_VARIABLES

    @property
    def cost(self) -> float:
        if not self.noisy:
            return super().cost
        return (
            self.quadrature.cost(len(self.noisy), self.function, self.population.components)
            * self.noise.component_count
            * self.readings.terms
        )

    def response(self, values: Values, x: Vector, frame: Frame) -> list[Array]:
        outputs = zip(self.evaluate(values, x[: self.p], frame), frame.centre[self.p :], frame.spread[self.p :])
        return [(output - centre) * (1 / spread) for output, centre, spread in outputs]

    def constraint(self, values: Values, rows: Rows, frame: Frame) -> Constraint:
        def gap(shift: Vector) -> list[Array]:
            z = self.shifted(rows, shift)
            return [y - fitted for y, fitted in zip(z[self.p :], self.response(values, z, frame))]

        return gap

    def _integrals(self, values: Values, rows: Rows, frame: Frame) -> list[tuple[Term, Vector]]:
        return [self._integrate(values, *part, rows, frame) for part in self.scattered(values, rows, frame)]

    def _integrate(
        self, values: Values, share: Numbers, rows: Rows, measured: Rows, frame: Frame
    ) -> tuple[Term, Vector]:
        """A term for `log_sum`, and the shifts of x at its nodes. `rows` are the `measured` ones with their scatter."""
        if not self.noisy:
            return _Joint(self, values, rows, frame).term(share, [], 1.0, 0.0), []
        limited = rows = rows._replace(var=rows.var + _NEARLY_EXACT)
        if rows.x_limit:  # the nodes then follow the population, and are true x themselves
            rows, log_flat = telling_nothing(rows, list(rows.x_limit))
        zero, has_edge = [jnp.zeros(rows.size)] * len(self.noisy), self.function.may_have_edge
        # The nodes only locate the mass, so the gradient may hold them still. With very few, it is then a little off.
        moving = self.moving_nodes and not has_edge and self.quadrature.steps <= 1
        at, seen, measured = (values, rows, measured) if moving else jax.lax.stop_gradient((values, rows, measured))
        placing = _Joint(self, at, seen, frame)
        from_x: Residuals = placing.from_x
        if self.quadrature.still:
            own = measured if self.noise.scatter in ("vertical", None) else seen
            from_x = Factor([[own.var[self.noisy[0]] + _NEARLY_EXACT]]).whiten
        shifts, determinant, log_weight = nodes(self.quadrature, from_x, placing.from_y, zero, has_edge)
        if limited.x_limit and placing.population:
            shifts, log_chance = _beyond_limits(self.noisy, shifts, limited, placing.population.as_one())
            log_weight = log_weight + log_chance + log_flat
        if has_edge:
            # Nodes outside the model's domain carry no weight. They move inside it, to keep gradients finite.
            valid = jnp.isfinite(sum(placing.noise(shifts)[len(shifts) :]))
            shifts = [jnp.where(valid, shift, -rows.z[column]) for shift, column in zip(shifts, self.noisy)]
            log_weight = jnp.where(valid, log_weight, -jnp.inf)
        joint = _Joint(self, values, rows, frame)
        from_readings = [
            own + (rows.z[j] - limited.z[j] if limited.x_limit else 0.0) for own, j in zip(shifts, self.noisy)
        ]
        return joint.term(share, shifts, determinant, log_weight), list(map(joint.for_each_component, from_readings))

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        return log_sum([term for term, _ in self._integrals(values, rows, frame)])

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
        terms, shifts = zip(*self._integrals(values, rows, frame))
        weights = shares(list(terms))

        def total(array: OverRows) -> PerRow:
            return array.reshape(-1, rows.size).sum(0)

        x = self.shifted(rows, [sum(total(w * s) for w, s in zip(weights, own)) for own in zip(*shifts)])[: self.p]
        return jnp.stack([*x, *self.response(values, x, frame)]), total(weights[-1]) * self.noise.has_outliers


def _beyond_limits(
    noisy: tuple[int, ...], true: Vector, rows: Rows, population: Gaussians
) -> tuple[list[Array], OverRows]:
    """Nodes bent smoothly to end where a limit rules the rest out, and the logarithm of each one's chance and width."""
    true = list(true)
    total: Numbers = 0.0
    for column, side in (rows.x_limit or {}).items():
        index, sd = noisy.index(column), jnp.sqrt(rows.var[column])
        end, bend = rows.z[column] - 5 * side * sd, 0.3 * jnp.sqrt(population.cov[index, index])
        inside = side * (true[index] - end) / bend
        beyond_end = bend * jax.nn.softplus(inside)
        true[index] = end + side * beyond_end
        total += jax.nn.log_sigmoid(inside) + log_tail(jnp.minimum(beyond_end / sd - 5, 30.0))
    return true, total


class _Joint:
    """The joint density of a row and its true x, as a function of the shift from the observed x."""

    def __init__(self, surface: CurveSurface, values: Values, rows: Rows, frame: Frame) -> None:
        self.surface, self.values, self.rows, self.frame = surface, values, rows, frame
        self.errors = Factor(error_matrix(rows, surface.movable))
        self.population = surface.gaussians(values, rows.z, frame) if surface.population.components else None

    def for_each_component(self, array: Numbers) -> Numbers:
        return array[..., None, :] if self.surface.population.components > 1 and jnp.ndim(array) else array

    def from_population(self, population: Gaussians, true: Vector) -> tuple[list[Array], OverRows]:
        """The true x's white residuals, and the determinant that goes with them."""
        spread = factorised(population.cov)
        return spread.whiten([own - mean for own, mean in zip(true, population.mean)]), spread.determinant

    def true_x(self, shift: Vector) -> list[Array]:
        return [self.rows.z[column] + own for column, own in zip(self.surface.noisy, shift)]

    def noise(self, shift: Vector) -> list[Array]:
        """Each movable column's noise, less what the earlier columns' noise predicts of it."""
        z = self.surface.shifted(self.rows, shift)
        gaps = [y - fitted for y, fitted in zip(z[self.surface.p :], self.surface.response(self.values, z, self.frame))]
        return self.errors.reduce([*(-entry for entry in shift), *gaps])

    def from_x(self, shift: Vector) -> list[Array]:
        residuals = self.errors.whiten([-entry for entry in shift])
        if self.population:
            residuals += self.from_population(self.population.as_one(), self.true_x(shift))[0]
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
        residuals = self.errors.whiten([-entry for entry in shift])
        exponent -= 0.5 * (dot(residuals, residuals) + len(residuals) * LOG_TWO_PI)
        for pivot in self.errors.pivots[:count]:
            determinant *= pivot
        if self.population:
            residuals, spread = self.from_population(
                self.population, [*map(self.for_each_component, self.true_x(shift))]
            )
            exponent = self.for_each_component(exponent) - 0.5 * (dot(residuals, residuals) + count * LOG_TWO_PI)
            return share * self.population.share, self.for_each_component(determinant) * spread, exponent
        if surface.noise.scatter == "orthogonal":
            # True points are uniform along the surface, not in x.
            _, slopes = partials(
                lambda at: surface.response(self.values, surface.shifted(self.rows, at), self.frame)[0], shift
            )
            tilts = [slope * self.frame.metric[j] / self.frame.metric[-1] for slope, j in zip(slopes, surface.noisy)]
            exponent += 0.5 * jnp.log1p(dot(tilts, tilts))
        return share, determinant, exponent
