"""The likelihood of rows in groups, with each group's effects integrated out.

    L(group) = integral of  N(w; 0, I)  product over its rows of L(row; common values + root @ w)  dw

The first `by_nodes` entries of w take Gauss-Hermite nodes, about the group's own Gaussian from `sites`. Any others
have the closed form of `grouped_line`. The rows that it is given are `Packed` units. Results are (slots, units).
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.packing import Packed
from jaxortho._data.rows import Rows
from jaxortho._model.constants import Constants
from jaxortho._model.grouped_line import in_closed_form
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.quadrature import Quadrature, standard_nodes
from jaxortho._model.row_likelihood import log_likelihood_given_x, row_log_likelihood
from jaxortho._model.row_matrices import LOG_TWO_PI, Vector, dot
from jaxortho._model.shortcuts import Shortcut
from jaxortho._model.sites import REFERENCE, GroupGaussian
from jaxortho._model.user_function import UserFunction
from jaxortho._model.varying import AT_THE_MIDDLE, ROOT, Varying
from jaxortho._parameters.parameter_map import ParameterMap
from jaxortho._parameters.shapes import Shapes, Values
from jaxortho._runtime.array_types import UNUSED, Floats, Numbers, OverRows, PerRow

# Where a spread is 0 its correlations mean nothing. This pull towards 0, too weak to count, leaves them an optimum.
_PULL_ON_CORRELATIONS = 1e-4


@dataclass(frozen=True, kw_only=True)
class Grouped(Likelihood):
    surface: Surface
    varying: Varying
    gaussian_line: bool  # given its slopes, all of a group is one Gaussian
    nodes: Quadrature = Quadrature(1, 3)
    places: int = 1  # in a unit
    shares_units: bool = False
    of_x_alone: bool = False

    allows: ClassVar[Shortcut] = Shortcut.STAND_INS | Shortcut.CALIBRATION

    @classmethod
    def around(cls, surface: Surface, varying: Varying, units: Rows) -> Self:
        readings, inside = surface.readings, units.group
        gaussian = surface.noise.component_count == 1 and inside.rows.limit is None
        gaussian &= not (readings.pieces or readings.cuts) and surface.population.components == bool(surface.noisy)
        return cls(
            **{name: getattr(surface, name) for name in Likelihood.__dataclass_fields__ if name in vars(surface)},
            surface=surface,
            varying=varying,
            gaussian_line=gaussian and varying.is_line,
            places=inside.slot.shape[1],
            shares_units=inside.number.shape[1] > 1,
        )

    @property
    def by_nodes(self) -> int:
        if not self.gaussian_line:
            return len(self.varying.effects)
        bent = [name == "beta" and index in self.noisy for name, index in self.varying.effects]
        return max((place + 1 for place, own in enumerate(bent) if own), default=0)

    @property
    def on_plain_rows(self) -> Surface:
        return self.surface

    def changed(self, **changes: Any) -> Self:
        return replace(self, surface=replace(self.surface, **changes))

    @property
    def user_function(self) -> UserFunction | None:
        return self.surface.user_function

    @property
    def plain_arithmetic(self) -> bool:
        return self.surface.plain_arithmetic and not self.shares_units

    @property
    def curved(self) -> bool:
        return self.surface.curved

    @property
    def width(self) -> int:
        return self.surface.width * self.places

    @property
    def cost(self) -> float:
        nodes = self.nodes.size(self.by_nodes) if self.by_nodes else 1
        return (2 + 4 * self.shares_units) * self.surface.cost * self.places * nodes

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.surface.hidden

    def shapes(self, parameter_map: ParameterMap) -> Shapes:
        own, size = dict(self.surface.shapes(parameter_map)), len(self.varying.effects)
        if self.varying.turns_about_the_middle:
            own |= {name: own[stand_in] for name, stand_in in AT_THE_MIDDLE.items()}
        return (*own.items(), *[(ROOT, (size, size))] * bool(size))

    def resolve(self, values: Values, constants: Constants) -> Values:
        values = self.surface.resolve(values, constants)
        if not self.varying.effects:
            return values
        return values | {ROOT: self.varying.root(values), REFERENCE: constants.extra.get(REFERENCE, UNUSED)}

    def after_priors(self, values: Values, constants: Constants) -> Values:
        return self.surface.after_priors(values, constants) | self.varying.reported(values, constants.frame)

    def shared_term(self, values: Values, constants: Constants) -> Numbers:
        squares = sum(jnp.square(values[name]).sum() for name in self.varying.correlation_names if name in values)
        return -0.5 * _PULL_ON_CORRELATIONS * squares

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        """Each unit weighs as much as its rows, so this is their mean."""
        return self.of_groups(values, rows.group, frame).sum(0) / jnp.maximum(rows.group.rows.weight.sum(0), 1e-30)

    def of_groups(self, values: Values, packed: Packed, frame: Frame) -> OverRows:
        if not (size := self.by_nodes):
            return self._given(values, [], packed, frame)
        gaussian = GroupGaussian(self.varying, packed.sites, values[REFERENCE], values)  # type: ignore[arg-type]
        scores, log_weights = standard_nodes(self.nodes, size)

        @jax.checkpoint
        def at_node(own: Floats) -> OverRows:
            w = gaussian.at(list(own))
            return self._given(values, w, packed, frame) - 0.5 * dot(w, w)

        total = jax.nn.logsumexp(jax.lax.map(at_node, scores.T) + log_weights[:, None, None], 0)
        return total - 0.5 * sum(jnp.log(own) + LOG_TWO_PI for own in gaussian.precisions(size))

    def _given(self, values: Values, w: Vector, packed: Packed, frame: Frame) -> OverRows:
        """Given the first entries of w."""
        size = len(self.varying.effects)
        root = (
            [
                [own if j <= i else 0.0 for j, own in enumerate(row)]
                for i, row in enumerate(values[ROOT][-size:, -size:])
            ]
            if size
            else []
        )
        effects = [packed.by_row(dot(row, w)) for row in root] if len(w) else []
        if self.gaussian_line:
            rest = [row[len(w) :] for row in root]
            return in_closed_form(self.surface, self.varying, values, effects, rest, packed, frame, self.of_x_alone)
        return packed.by_group(self.of_rows(values, jnp.array(effects), packed.flat, frame))

    def of_rows(self, values: Values, effects: OverRows, rows: Rows, frame: Frame) -> PerRow:
        """Given each row's `effects`."""

        def plain(values: Values, rows: Rows) -> PerRow:
            total = row_log_likelihood(self.surface, values, rows, frame)
            return total - log_likelihood_given_x(self.surface, values, rows, frame) if self.of_x_alone else total

        return self.varying.row_by_row(plain, values, effects, rows, frame) if len(effects) else plain(values, rows)  # type: ignore[no-any-return]
