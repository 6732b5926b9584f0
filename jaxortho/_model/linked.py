"""Surfaces on rows whose errors are linked by a covariance. All rows are then one block, and one unit.

Least squares is r' inv(D) r, for the distances r at the nearest points and D = n'T n over all rows (ISO/TS 28037,
clause 10). T is singular if the user's matrices are, and only D is ever factorised.

The likelihood is one Gaussian over all readings. A curve is replaced, row by row, by the line that has its mean and
its covariance with x where that row's true x may lie. Arrays are (columns, rows), in standardised units.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.constants import Constants
from jaxortho._model.curve import CurveSurface
from jaxortho._model.implicit import ImplicitSurface
from jaxortho._model.joint import Joint, with_errors
from jaxortho._model.likelihood import Surface
from jaxortho._model.line import LineSurface
from jaxortho._model.linked_gaussian import cholesky, linked_log_density
from jaxortho._model.readings import with_column
from jaxortho._model.row_matrices import dot, error_matrix
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Floats, Numbers, OverRows, PerRow
from jaxortho._thresholds import MOST_PROJECTION_STEPS

LINKS, TURN = "[links]", "[turn]"  # in the constants
_FLAT_POPULATION = 1e6  # a variance of true x, in units of the measured one's


class LinkedFoot(NamedTuple):
    shift: OverRows
    root: Floats  # of D


@dataclass(frozen=True, kw_only=True)
class Linked(Surface):
    """The constants hold the `links` of the `linked` columns, (k N, k N), and may hold a `turn` of the rows."""

    linked: tuple[int, ...] = ()

    in_numpy: ClassVar[bool] = False

    @property
    def plain_arithmetic(self) -> bool:
        return False

    @property
    def unit_steps_known(self) -> bool:
        return False  # differences would take an inverse for each step

    @property
    def on_plain_rows(self) -> Surface:
        """It takes the rows as independent."""
        kind = next(plain for plain, own in _KINDS.items() if own is type(self))
        return kind(**{name: own for name, own in vars(self).items() if name != "linked"})  # type: ignore[no-any-return]

    def resolve(self, values: Values, constants: Constants) -> Values:
        return super().resolve(values, constants) | {
            name: constants.extra[name] for name in (LINKS, TURN) if name in constants.extra
        }

    def times_errors(self, values: Values, rows: Rows, vectors: OverRows) -> OverRows:
        """T @ vectors."""
        own = jnp.stack([dot(row, list(vectors)) + 0 * vectors[0] for row in error_matrix(rows, range(len(vectors)))])
        across = (values[LINKS] @ vectors[np.array(self.linked)].ravel()).reshape(len(self.linked), -1)
        return own.at[np.array(self.linked)].add(across)

    def _tangent(self, values: Values, rows: Rows, frame: Frame, shift: OverRows) -> tuple[PerRow, OverRows]:
        """F and its normal at `shift`. Both are 0 for padding."""
        (gap,), (normal,) = self.equation(values, rows.z + shift, frame)
        return gap * rows.weight, normal * rows.weight

    def foot(self, values: Values, rows: Rows, frame: Frame) -> Any:
        values, rows = jax.lax.stop_gradient((values, rows))
        links = values[LINKS].reshape(len(self.linked), rows.size, len(self.linked), rows.size)

        def step(carry: Any) -> Any:
            count, (shift, _), _ = carry
            gap, normal = self._tangent(values, rows, frame, shift)
            own = dot(list(normal), [dot(row, list(normal)) for row in error_matrix(rows, range(len(normal)))])
            pairs = list(enumerate(normal[np.array(self.linked)]))
            across = sum(left[:, None] * links[a, :, b] * right for a, left in pairs for b, right in pairs)
            root = cholesky(across + jnp.diag(own + 1 - rows.weight))
            pull = jax.scipy.linalg.cho_solve((root, True), gap - (normal * shift).sum(0))
            moved = -self.times_errors(values, rows, normal * pull)
            return count + 1, LinkedFoot(moved, root), (jnp.square(moved - shift) / (rows.var + 1e-300)).max()

        start = 0, LinkedFoot(jnp.zeros_like(rows.z), jnp.zeros((rows.size, rows.size))), jnp.array(jnp.inf)
        if not (self.curved and self.noisy):
            return step(start)[1]
        return jax.lax.while_loop(lambda own: (own[0] < MOST_PROJECTION_STEPS) & (own[2] > 1e-14), step, start)[1]

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: Any) -> tuple[OverRows, PerRow]:
        gap, normal = self._tangent(values, rows, frame, foot.shift)
        along = (normal * foot.shift).sum(0)

        def times_d(pull: PerRow) -> PerRow:
            return (normal * self.times_errors(values, rows, normal * pull)).sum(0) + (1 - rows.weight) * pull

        def solve(_: Any, own: PerRow) -> PerRow:
            return jax.scipy.linalg.cho_solve((foot.root, True), own)

        pull = jax.lax.custom_linear_solve(times_d, gap - along, solve, symmetric=True)
        white = jax.scipy.linalg.solve_triangular(foot.root, gap - jax.lax.stop_gradient(along), lower=True)
        return white[None], (gap - along) * pull

    def straightened(self, values: Values, rows: Rows, frame: Frame) -> tuple[Joint, Numbers]:
        """The true points of scattered `rows`, and the part of y's variance that the surface's bend makes."""
        size = len(self.noisy)
        true = Joint(list(self.noisy), [0.0] * size, (_FLAT_POPULATION * np.eye(size)).tolist())
        true = Joint.of_x(self.gaussians(values, rows.z, frame), self.noisy) if self.population.components else true
        x, reaches = rows.z[: self.p], []
        for index, column in enumerate(self.noisy):
            share = rows.var[column] / (rows.var[column] + true.cov[index][index])
            x = with_column(x, column, x[column] + share * (true.mean[index] - x[column]))
            reaches.append(jnp.sqrt(3 * share * true.cov[index][index] + 1e-8))  # Gauss and Hermite's three nodes
        (middle,), slopes, bends = self.response(values, x, frame), [], []
        for column, reach in zip(self.noisy, reaches):
            (up,), (down,) = (
                self.response(values, with_column(x, column, x[column] + own), frame) for own in (reach, -reach)
            )
            slopes.append((up - down) / (2 * reach))
            bends.append((up + down - 2 * middle) / 6)
        height = middle + sum(bends) - dot(slopes, [x[column] for column in self.noisy])
        return true.with_y(self.p, height, slopes), 2 * dot(bends, bends)

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        """Each row has its own terms, and an equal share of the linked columns'."""
        ((_, factor, _),), ((_, rows),) = self.noise.components(values), self.scattered(values, rows, frame)
        true, of_bend = self.straightened(values, rows, frame)
        joint, z = (
            with_errors(true, rows._replace(var=with_column(rows.var, self.p, rows.var[self.p] + of_bend))),
            rows.z,
        )
        if TURN in values:
            away = jnp.stack([z[column] - mean for column, mean in zip(joint.columns, joint.mean)]) * rows.weight
            turned = dict(zip(joint.columns, away @ values[TURN]))
            joint, z = (
                joint._replace(mean=[0.0] * len(away)),
                jnp.stack([turned.get(j, own) for j, own in enumerate(z)]),
            )
        determinant, exponent, (columns, mean, cov) = joint.given_all_but(self.linked, z)
        away = jnp.stack([z[column] - own for column, own in zip(columns, mean)]) * rows.weight
        blocks = jnp.stack([jnp.stack([own + 0 * rows.weight for own in row]) for row in cov]) / factor
        blocks = jnp.where(rows.weight > 0, blocks, np.eye(len(columns))[..., None])
        linked = linked_log_density(values[LINKS], blocks, away / jnp.sqrt(factor)) / rows.weight.sum()
        return (
            linked
            + exponent
            - 0.5 * (jnp.log(determinant) + len(columns) * jnp.log(2 * np.pi * factor))
            + 0 * rows.weight
        )

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
        """By Tweedie's formula: the expected errors are minus their covariance times the density's slope."""
        slope = jax.grad(lambda z: self.log_likelihood(values, rows._replace(z=z), frame) @ rows.weight)(rows.z)
        ((_, factor, _),), ((_, noisy),) = self.noise.components(values), self.scattered(values, rows, frame)
        x = (rows.z + self.times_errors(values | {LINKS: factor * values[LINKS]}, noisy, slope))[: self.p]
        return jnp.concatenate([x, self.response(values, x, frame)[0][None]]), jnp.zeros(rows.size)


@dataclass(frozen=True, kw_only=True)
class LinkedLine(Linked, LineSurface):
    pass


@dataclass(frozen=True, kw_only=True)
class LinkedCurve(Linked, CurveSurface):
    pass


@dataclass(frozen=True, kw_only=True)
class LinkedImplicit(Linked, ImplicitSurface):
    pass


_KINDS: dict[type, type] = {LineSurface: LinkedLine, CurveSurface: LinkedCurve, ImplicitSurface: LinkedImplicit}


def with_links(surface: Surface, columns: tuple[int, ...]) -> Linked:
    return _KINDS[type(surface)](**vars(surface), linked=columns)  # type: ignore[no-any-return]
