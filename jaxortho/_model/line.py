"""The likelihood of a line or plane, with the true points integrated out in closed form.

With the normal n = (-slopes, 1), a row z has the vertical distance d = n'z - height, of variance n'T n. For a flat
population that is all. For a Gaussian one, (mean, P), the likelihood is the density of the measured x times that of d
given x (Kelly 2007). With M = P + T_xx and l = (T n)_x:

    L = N(x - mean; M) N(d - l' inv(M) (x - mean);  n'T n - l' inv(M) l)

Mixtures of noise or of the population are sums of such terms. Arrays are (columns, rows) or (components, rows).
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows, covariance_matrices
from jaxortho._model.apparent_line import COMMON, true_line
from jaxortho._model.constants import Constants
from jaxortho._model.gaussian_sums import Term, log_sum, shares
from jaxortho._model.joint import Joint, with_errors
from jaxortho._model.likelihood import Surface
from jaxortho._model.noise import response_term
from jaxortho._model.population import Gaussians
from jaxortho._model.readings import shared_moves
from jaxortho._model.row_matrices import LOG_TWO_PI, UNROLLED, Factor, combine, dot, error_matrix
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.parameter_map import ParameterMap
from jaxortho._parameters.shapes import Shapes, Values
from jaxortho._runtime.array_types import Array, Floats, Numbers, OverRows, PerRow
from jaxortho._runtime.arrays import namespace

CHART = ("direction", "tilt", "offset")


def unit_normal(direction: Floats) -> Floats:
    """By stereographic projection about the last axis, which is the start's normal."""
    square = jnp.sum(jnp.square(direction))
    return jnp.append(2 * direction, 1 - square) / (1 + square)


class LineFoot(NamedTuple):
    shift: OverRows


@dataclass(frozen=True, kw_only=True)
class LineSurface(Surface):
    """`height` is the intercept measured at the data's centre, where rounding cannot hurt it."""

    defined_everywhere: ClassVar[bool] = True
    in_numpy: ClassVar[bool] = True

    allows: ClassVar[Shortcut] = Shortcut.ALL

    @property
    def plain_arithmetic(self) -> bool:
        return self._unrolls and self.readings.plain_arithmetic

    @property
    def _unrolls(self) -> bool:
        return not self.population.components or len(self.noisy) <= UNROLLED

    @property
    def curved(self) -> bool:
        return False

    @property
    def width(self) -> int:
        return super().width * (1 if self._unrolls else len(self.noisy) ** 2)

    @property
    def cost(self) -> float:
        noisy = len(self.noisy) * bool(self.population.components)
        return super().width * (3 + 3 * noisy**2) + 0.4 * self.p

    @property
    def hidden(self) -> tuple[str, ...]:
        return ("height", *super().hidden)

    def shapes(self, parameter_map: ParameterMap) -> Shapes:
        own = (("beta", (self.p,)), ("intercept", ()), ("height", ()))
        replaced = {*CHART, *dict(own)} - dict(self.readings.shared).keys()
        return own + tuple(item for item in super().shapes(parameter_map) if item[0] not in replaced)

    def resolve(self, values: Values, constants: Constants) -> Values:
        centre, spread, metric = constants.frame
        if "direction" in values:
            normal = constants.extra["basis"] @ unit_normal(values["direction"])  # in the units of `scale`
            if self.noiseless:
                entries = dict(zip((*self.noisy, self.p), normal)) | dict(zip(self.noiseless, values["tilt"]))
                normal = jnp.stack([entries[column] for column in range(self.p + 1)])
            normal = normal / jnp.where(metric > 0, metric, 1.0)
            per_unit = spread[-1] / normal[-1]
            values = values | {"beta": -normal[:-1] / spread[:-1] * per_unit, "height": values["offset"] * per_unit}
        at_centre = centre[-1] - jnp.sum(values["beta"] * centre[:-1])
        if "height" in values:
            return values | {"intercept": values["height"] + at_centre}
        return values | {"height": values["intercept"] - at_centre}

    def after_priors(self, values: Values, constants: Constants) -> Values:
        if COMMON not in constants.extra:
            return values
        moves, noisy = shared_moves(values, constants.extra[COMMON], constants.frame), self.noisy
        return true_line(
            values, moves, constants.frame, noisy * (not self.readings.through_y), self.noise.scatter == "vertical"
        )

    def normal(self, values: Values, frame: Frame) -> Floats:
        slopes = values["beta"] * (frame.spread[:-1] / frame.spread[-1])
        return namespace(slopes).append(-slopes, 1.0)

    def equation(self, values: Values, z: OverRows, frame: Frame) -> tuple[OverRows, Floats]:
        normal = self.normal(values, frame)
        return (combine(normal, z) - values["height"] / frame.spread[-1])[None], normal[None, :, None]

    def design(self, values: Values, directions: Values, z: OverRows, frame: Frame) -> OverRows:
        slopes = directions["beta"] * (frame.spread[:-1] / frame.spread[-1])
        return (slopes @ z[:-1] + directions["height"][:, None] / frame.spread[-1])[:, None]

    def response(self, values: Values, x: Any, frame: Frame) -> list[Array]:
        return [values["height"] / frame.spread[-1] - combine(self.normal(values, frame)[:-1], x)]

    def vertical(self, values: Values, rows: Rows, frame: Frame) -> tuple[PerRow, PerRow]:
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

    def _term_with_x_limits(self, values: Values, share: Numbers, rows: Rows, frame: Frame, tilt: Any = None) -> Term:
        """With a `tilt` (noisy, rows), the integrand is multiplied by exp(tilt . true x), to first order."""
        population, normal = self.gaussians(values, rows.z, frame), self.normal(values, frame)
        true, log_factor = Joint.of_x(population, self.noisy), 0.0
        if tilt is not None:
            moved = [own + dot(row, list(tilt)) for own, row in zip(true.mean, true.cov)]
            true, log_factor = true._replace(mean=moved), dot(true.mean, list(tilt))
        height = values["height"] / frame.spread[-1] - dot(
            *([own[j] for j in self.noiseless] for own in (normal, rows.z))
        )
        joint = with_errors(true.with_y(self.p, height, [-normal[column] for column in self.noisy]), rows)
        share, determinant, exponent = joint.term(share * population.share, rows)
        return share, determinant, exponent + log_factor

    def _term(self, values: Values, share: Numbers, rows: Rows, frame: Frame) -> Term:
        if rows.x_limit:
            return self._term_with_x_limits(values, share, rows, frame)
        distance, variance = self.vertical(values, rows, frame)
        if not self.population.components:
            return share, *response_term(distance, variance, rows.limit)
        # The density of the observed x, times that of the distance given x.
        population, lean = self.gaussians(values, rows.z, frame), self.lean(values, rows, frame)
        away = [rows.z[column] - mean for column, mean in zip(self.noisy, population.mean)]
        # The distance's variance given x is `variance - lean' inv(M) lean`, but a huge x bar cancels all digits of
        # that. With n the normal, c the covariance of x's and y's errors and P the population's, it is also
        # `var y + n'c - (c - P n)' inv(M) lean`.
        normal, with_y = self.normal(values, frame), [rows.cross.get((column, self.p), 0.0) for column in self.noisy]
        of_x = [normal[column] for column in self.noisy]
        rest = [own - dot(list(row), of_x) for own, row in zip(with_y, population.cov)]
        solve = _unrolled if len(self.noisy) <= UNROLLED else _by_lapack
        sides = away, [lean[column] for column in self.noisy], rest
        x_determinant, x_squares, expected, explained = solve(population, rows, self.noisy, *sides)
        variance = rows.var[-1] + dot(of_x, with_y) - explained
        determinant, exponent = response_term(distance - expected, variance, rows.limit)
        exponent -= 0.5 * (x_squares + len(self.noisy) * LOG_TWO_PI)
        return share * population.share, determinant * x_determinant, exponent

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        total = log_sum([self._term(values, *part, frame) for part in self.scattered(values, rows, frame)])
        if self.noise.scatter == "orthogonal" and not self.population.components:
            # True points are uniform along the surface, not in x.
            total += 0.5 * jnp.log(jnp.sum(jnp.square(self.normal(values, frame) * frame.metric / frame.metric[-1])))
        return total

    def shared_term(self, values: Values, constants: Constants) -> Numbers:
        if not self.population.integrated:
            return 0.0
        along, sigma = self.along_axes(values, constants), self.noise.sigma(values)
        return self.population.log_integral(along, sigma, constants, len(self.noiseless))

    def along_axes(self, values: Values, constants: Constants) -> Floats:
        """The unit normal's squared entries along the cloud's axes, from the thinnest to the widest."""
        along = jnp.square(constants.extra["axes"] @ (self.normal(values, constants.frame) * constants.frame.metric))
        return along / along.sum()

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
        parts = self.scattered(values, rows, frame)
        weights = [
            w.reshape(-1, rows.size).sum(0) for w in shares([self._term(values, *part, frame) for part in parts])
        ]
        x = rows.z[:-1]
        if rows.x_limit:

            def tilted(tilt: OverRows) -> Floats:
                return log_sum([self._term_with_x_limits(values, *part, frame, tilt) for part in parts]).sum()

            x = jnp.asarray(x).at[np.array(self.noisy)].set(jax.grad(tilted)(jnp.zeros((len(self.noisy), rows.size))))
        for weight, (_, noisy_rows) in zip(weights, [] if rows.x_limit else parts):
            # Tweedie's formula: the expected noise is minus its covariance times the density's slope.
            def log_density(z: OverRows, own: Rows = noisy_rows) -> Floats:
                return log_sum([self._term(values, 1.0, own._replace(z=z), frame)]).sum()

            slope = jax.grad(log_density)(rows.z)
            shift = list(noisy_rows.var * slope)
            for (i, j), entry in noisy_rows.cross.items():
                shift[i], shift[j] = shift[i] + entry * slope[j], shift[j] + entry * slope[i]
            x = x + weight * jnp.stack(shift[:-1])
        return jnp.concatenate([x, self.response(values, x, frame)[0][None]]), weights[-1] * self.noise.has_outliers

    def foot(self, values: Values, rows: Rows, frame: Frame) -> LineFoot:
        distance, variance = self.vertical(values, rows, frame)
        pull = distance / variance
        return LineFoot(namespace(pull).stack([-lean * pull for lean in self.lean(values, rows, frame)]))

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: LineFoot) -> tuple[OverRows, PerRow]:
        distance, variance = self.vertical(values, rows, frame)
        return (distance * jax.lax.rsqrt(variance))[None], distance * distance / variance


@dataclass(frozen=True, kw_only=True)
class PreparedLine(LineSurface):
    """A quicker form of the same likelihood, which holds only for the rows and constants that its planner made."""

    @property
    def on_plain_rows(self) -> LineSurface:
        return LineSurface(**vars(self))


def _unrolled(
    population: Gaussians, rows: Rows, noisy: tuple[int, ...], away: list[Array], lean: list[Array], rest: list[Array]
) -> tuple[OverRows, OverRows, OverRows, OverRows]:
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


def _by_lapack(
    population: Gaussians, rows: Rows, noisy: tuple[int, ...], away: list[Array], lean: list[Array], rest: list[Array]
) -> tuple[Numbers, PerRow, PerRow, PerRow]:
    """As `_unrolled`, by LAPACK. The determinant joins the squares, where it cannot overflow."""
    matrix = jnp.moveaxis(population.cov, (0, 1), (-2, -1)) + covariance_matrices(rows, noisy)
    inverse = jnp.linalg.inv(matrix)
    of_away, of_lean, of_rest = (jnp.stack(jnp.broadcast_arrays(*side), -1) for side in (away, lean, rest))
    pull, gain = (jnp.einsum("...ij,...j->...i", inverse, side) for side in (of_away, of_lean))
    squares = (pull * of_away).sum(-1) + jnp.linalg.slogdet(matrix)[1]
    return 1.0, squares, (pull * of_lean).sum(-1), (gain * of_rest).sum(-1)
