"""The likelihood of a line or plane, with the true points integrated out in closed form."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._arrays import Array, namespace
from jaxortho._form import Constants, Form, Frame, Shapes, log_sum, response_term, shares
from jaxortho._linalg import LOG_TWO_PI, UNROLLED, Factor, combine, dot, error_matrix
from jaxortho._population import Mixture, mixture
from jaxortho._rows import Rows
from jaxortho._space import Space, Values

CHART = ("direction", "tilt", "offset")


class LineFoot(NamedTuple):
    shift: Array


@dataclass(frozen=True, kw_only=True)
class Line(Form):
    """`height` is the intercept measured at the data's centre, where rounding cannot hurt it."""

    defined_everywhere: ClassVar[bool] = True
    in_numpy: ClassVar[bool] = True

    # With no errors given, a Gaussian population integrates out: "marginal" for a posterior,
    # "profile" for maximum likelihood.
    integrated: str | None = None

    @property
    def elementary(self) -> bool:
        return not self.components or len(self.noisy) <= UNROLLED

    @property
    def curved(self) -> bool:
        return False

    @property
    def width(self) -> int:
        return super().width * (1 if self.elementary else len(self.noisy) ** 2)

    @property
    def hidden(self) -> tuple[str, ...]:
        return ("height", *super().hidden)

    def shapes(self, space: Space) -> Shapes:
        own = (("beta", (self.p,)), ("intercept", ()), ("height", ()))
        return own + tuple(item for item in super().shapes(space) if item[0] not in (*CHART, *dict(own)))

    def resolve(self, values: Values, constants: Constants) -> Values:
        centre, spread, metric = constants.frame
        if "direction" in values:
            # A unit normal in the units of `scale`, by stereographic projection about the start.
            along, square = values["direction"], jnp.sum(jnp.square(values["direction"]))
            normal = constants.extra["basis"] @ jnp.append(2 * along, 1 - square) / (1 + square)
            if self.exact:
                entries = dict(zip((*self.noisy, self.p), normal)) | dict(zip(self.exact, values["tilt"]))
                normal = jnp.stack([entries[column] for column in range(self.p + 1)])
            normal = normal / jnp.where(metric > 0, metric, 1.0)
            per_unit = spread[-1] / normal[-1]
            values = values | {"beta": -normal[:-1] / spread[:-1] * per_unit, "height": values["offset"] * per_unit}
        at_centre = centre[-1] - jnp.sum(values["beta"] * centre[:-1])
        if "height" in values:
            return values | {"intercept": values["height"] + at_centre}
        return values | {"height": values["intercept"] - at_centre}

    def normal(self, values: Values, frame: Frame) -> Array:
        slopes = values["beta"] * (frame.spread[:-1] / frame.spread[-1])
        return namespace(slopes).append(-slopes, 1.0)

    def equation(self, values: Values, z: Array, frame: Frame) -> tuple[Array, Array]:
        normal = self.normal(values, frame)
        return (combine(normal, z) - values["height"] / frame.spread[-1])[None], normal[None, :, None]

    def design(self, values: Values, directions: Values, z: Array, frame: Frame) -> Array:
        slopes = directions["beta"] * (frame.spread[:-1] / frame.spread[-1])
        return (slopes @ z[:-1] + directions["height"][:, None] / frame.spread[-1])[:, None]

    def response(self, values: Values, x: Any, frame: Frame) -> list[Array]:
        return [values["height"] / frame.spread[-1] - combine(self.normal(values, frame)[:-1], x)]

    def vertical(self, values: Values, rows: Rows, frame: Frame) -> tuple[Array, Array]:
        """Each row's vertical distance from the surface, and that distance's variance."""
        normal = self.normal(values, frame)
        variance = combine(normal * normal, rows.var)
        for (i, j), entry in rows.cross.items():
            variance = variance + 2 * normal[i] * normal[j] * entry
        return combine(normal, rows.z) - values["height"] / frame.spread[-1], variance

    def lean(self, values: Values, rows: Rows, frame: Frame) -> list[Array]:
        """The covariance of each column's error with the vertical distance."""
        normal = self.normal(values, frame)
        lean = [entry * var for entry, var in zip(normal, rows.var)]
        for (i, j), entry in rows.cross.items():
            lean[i], lean[j] = lean[i] + normal[j] * entry, lean[j] + normal[i] * entry
        return lean

    def _term(self, values: Values, share: Array, rows: Rows, frame: Frame) -> tuple[Array, Array, Array]:
        distance, variance = self.vertical(values, rows, frame)
        if not self.components:
            return share, *response_term(distance, variance, rows.limit)
        # The density of the observed x, times that of the distance given x.
        population, lean = mixture(self, values, rows.z, frame), self.lean(values, rows, frame)
        away = [rows.z[column] - mean for column, mean in zip(self.noisy, population.mean)]
        # The distance's variance given x is `variance - lean' inv(M) lean`, but a huge x bar cancels all digits of
        # that. With n the normal, c the covariance of x's and y's errors and P the population's, it is also
        # `var y + n'c - (c - P n)' inv(M) lean`.
        normal, with_y = self.normal(values, frame), [rows.cross.get((column, self.p), 0.0) for column in self.noisy]
        of_x = [normal[column] for column in self.noisy]
        rest = [own - dot(list(row), of_x) for own, row in zip(with_y, population.cov)]
        solve = _unrolled if len(self.noisy) <= UNROLLED else _blockwise
        sides = away, [lean[column] for column in self.noisy], rest
        x_determinant, x_squares, expected, explained = solve(population, rows, self.noisy, *sides)
        variance = rows.var[-1] + dot(of_x, with_y) - explained
        determinant, exponent = response_term(distance - expected, variance, rows.limit)
        exponent -= 0.5 * (x_squares + len(self.noisy) * LOG_TWO_PI)
        return share * population.share, determinant * x_determinant, exponent

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> Array:
        total = log_sum([self._term(values, *part, frame) for part in self.scattered(values, rows, frame)])
        if self.scatter == "orthogonal" and not self.components:
            # True points are uniform along the surface, not in x.
            total += 0.5 * jnp.log(jnp.sum(jnp.square(self.normal(values, frame) * frame.metric / frame.metric[-1])))
        return total

    def shared_term(self, values: Values, constants: Constants) -> Array:
        """The Gaussian population's integral. `variances` rise, and `axes` are their directions."""
        if not self.integrated:
            return 0.0
        variances = constants.extra["variances"]
        along = jnp.square(constants.extra["axes"] @ (self.normal(values, constants.frame) * constants.frame.metric))
        along /= along.sum()
        log_volume = jnp.log(jnp.sum(along * (variances[0] / variances)))
        if self.integrated == "profile":
            return -0.5 * constants.count * log_volume
        # The variance along the surface must exceed sigma**2, or every principal axis would be a mode.
        # `least` is the smallest such variance: exactly for one predictor, and closely for more.
        gaps = jnp.maximum(variances[1:] - variances[0], 1e-12 * variances[0])
        least = variances[0] + along[0] / (along[0] / gaps[0] + jnp.sum(along[1:] / gaps))
        freedom = jnp.maximum(constants.count - 1 - len(self.exact), 1.0)
        # Wilson and Hilferty's form of the chi-square distribution function.
        ratio = jnp.exp(jnp.log(constants.count * least / (freedom * jnp.square(values["sigma"]))) / 3)
        score = (ratio - 1 + 2 / (9 * freedom)) * jnp.sqrt(4.5 * freedom)
        return -0.5 * freedom * log_volume + _log_normal_cdf(score)

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[Array, Array]:
        parts = self.scattered(values, rows, frame)
        weights = [
            w.reshape(-1, rows.size).sum(0) for w in shares([self._term(values, *part, frame) for part in parts])
        ]
        x = rows.z[:-1]
        for weight, (_, noisy_rows) in zip(weights, parts):
            # Tweedie's formula: the expected noise is minus its covariance times the density's slope.
            def log_density(z: Array, own: Rows = noisy_rows) -> Array:
                return log_sum([self._term(values, 1.0, own._replace(z=z), frame)]).sum()

            slope = jax.grad(log_density)(rows.z)
            shift = list(noisy_rows.var * slope)
            for (i, j), entry in noisy_rows.cross.items():
                shift[i], shift[j] = shift[i] + entry * slope[j], shift[j] + entry * slope[i]
            x = x + weight * jnp.stack(shift[:-1])
        return jnp.concatenate([x, self.response(values, x, frame)[0][None]]), weights[-1] * self.outliers

    def foot(self, values: Values, rows: Rows, frame: Frame) -> LineFoot:
        distance, variance = self.vertical(values, rows, frame)
        pull = distance / variance
        return LineFoot(namespace(pull).stack([-lean * pull for lean in self.lean(values, rows, frame)]))

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: LineFoot) -> tuple[Array, Array]:
        distance, variance = self.vertical(values, rows, frame)
        return (distance * jax.lax.rsqrt(variance))[None], distance * distance / variance


def _log_normal_cdf(score: Array) -> Array:
    """Within 0.01 of the true cdf, with the same quadratic tail, and far cheaper to compile."""
    return -jnp.logaddexp(0.0, -score * jnp.sqrt(8 / math.pi + 0.25 * score * score))


def _unrolled(
    population: Mixture, rows: Rows, noisy: tuple[int, ...], away: list[Array], lean: list[Array], rest: list[Array]
) -> tuple[Array, Array, Array, Array]:
    """For M, the covariance of observed x: its determinant, then away . away, lean . away and lean . rest in inv(M)."""
    errors = error_matrix(rows, noisy)
    factor = Factor([[cov + error for cov, error in zip(*pair)] for pair in zip(population.cov, errors)])
    away, lean = factor.reduce(away), factor.reduce(lean)
    return (
        factor.determinant,
        factor.inner(away, away),
        factor.inner(lean, away),
        factor.inner(lean, factor.reduce(rest)),
    )


def _blockwise(
    population: Mixture, rows: Rows, noisy: tuple[int, ...], away: list[Array], lean: list[Array], rest: list[Array]
) -> tuple[Array, Array, Array, Array]:
    """As `_unrolled`, a column at a time. The determinant joins the squares, where it cannot overflow."""
    size, place = len(noisy), {column: index for index, column in enumerate(noisy)}
    errors = rows.var[np.array(noisy)] * np.eye(size)[..., None]
    pairs = [(place[i], place[j], entry) for (i, j), entry in rows.cross.items() if i in place and j in place]
    if pairs:
        first, second, entries = zip(*pairs)
        stacked = jnp.stack(jnp.broadcast_arrays(*entries, rows.var[0])[:-1])
        upper = jnp.zeros((size, size, stacked.shape[-1])).at[first, second].set(stacked)
        errors = errors + upper + upper.swapaxes(0, 1)
    matrix = population.cov + errors.reshape(size, size, *[1] * (population.cov.ndim - 3), -1)
    sides = jnp.stack(jnp.broadcast_arrays(*away, *lean, *rest)).reshape(3, size, *away[0].shape)
    squares = expected = explained = 0.0
    for _ in range(size):
        pivot, own_away, own_lean = matrix[0, 0], sides[0, 0], sides[1, 0]
        squares += own_away * own_away / pivot + jnp.log(pivot)
        expected += own_lean * own_away / pivot
        explained += own_lean * sides[2, 0] / pivot
        column = matrix[1:, 0] / pivot
        matrix, sides = matrix[1:, 1:] - column[:, None] * matrix[0, 1:], sides[:, 1:] - column * sides[:, :1]
    return 1.0, squares, expected, explained
