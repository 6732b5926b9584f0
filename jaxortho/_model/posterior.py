"""A likelihood and its parameters together, as a log density of the position.

    log p(position) = log prior(values) + log |d values / d position| + shared term + sum of count * log L(row)

It is hashable and holds no data, so it is the static half of every kernel. The Jacobian is there only for a sampler.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import jax.numpy as jnp
import numpy as np

from jaxortho._data.rows import Rows
from jaxortho._model.constants import Constants
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.row_likelihood import row_log_likelihood
from jaxortho._parameters.parameter_map import ParameterMap, Role
from jaxortho._parameters.shapes import Shapes, Values, places
from jaxortho._runtime.array_types import Floats, Numbers, PerRow, Position


@dataclass(frozen=True)
class Posterior:
    likelihood: Likelihood
    parameter_map: ParameterMap

    @property
    def surface(self) -> Surface:
        """The likelihood, for callers that have made sure that it has a surface."""
        return cast(Surface, self.likelihood)

    @cached_property
    def _hash(self) -> int:
        return hash((self.likelihood, self.parameter_map))

    def __hash__(self) -> int:
        return self._hash

    @property
    def plain_arithmetic(self) -> bool:
        return self.likelihood.plain_arithmetic and self.parameter_map.plain_arithmetic

    @cached_property
    def shapes(self) -> Shapes:
        """The parameters in the order of `flat_values`: the reported ones, then the hidden ones."""
        return tuple(
            sorted(self.likelihood.shapes(self.parameter_map), key=lambda item: item[0] in self.likelihood.hidden)
        )

    @cached_property
    def estimated(self) -> np.ndarray:
        """Where in `flat_values` the reported parameters are that are not fixed."""
        kinds = {slot.name: slot.kinds for slot in self.parameter_map.slots}
        shown = [(name, math.prod(shape)) for name, shape in self.shapes if name not in self.likelihood.hidden]
        return np.flatnonzero([kind != "fixed" for name, size in shown for kind in kinds.get(name, ("",) * size)])

    @cached_property
    def of_surface(self) -> np.ndarray:
        """Which entries of the position shape the surface, and not the scatter or the population."""
        return self.parameter_map.entries_of(Role.SURFACE)

    @property
    def scatter_place(self) -> slice:
        """Where in `flat_values` the scale of the scatter is. It is empty if there is none."""
        return places(self.shapes)[self.parameter_map.scatter.name] if self.parameter_map.scatter else slice(0)

    def values(self, position: Position, constants: Constants) -> Values:
        decoded, _ = self.parameter_map.decode(position, constants.parameter_table)
        return self.likelihood.after_priors(self.likelihood.resolve(decoded, constants), constants)

    def flat_values(self, position: Position, constants: Constants) -> Floats:
        values = self.values(position, constants)
        return jnp.concatenate([values[name].ravel() for name, _ in self.shapes])

    def prior(self, position: Position, constants: Constants) -> tuple[Values, Numbers]:
        """The parameters, and the part of the log density that is not a sum over rows."""
        decoded, log_jacobian = self.parameter_map.decode(position, constants.parameter_table)
        values = self.likelihood.resolve(decoded, constants)
        shared = self.likelihood.shared_term(values, constants)
        if self.likelihood.readings.shared:  # they are part of the model, so even a rule without priors has this
            shared -= 0.5 * jnp.square(self.likelihood.readings.shared_values(values)).sum()
        total = log_jacobian + self.parameter_map.log_prior(values, constants.parameter_table) + shared
        return self.likelihood.after_priors(values, constants), total

    def terms(self, position: Position, constants: Constants, rows: Rows) -> tuple[Floats, PerRow]:
        """These rows' part of the log density, and each one's weighted log-likelihood.

        The prior is shared out by weight, so the parts of any split of the rows add up to the whole.
        """
        values, once = self.prior(position, constants)
        each = rows.weight * row_log_likelihood(self.likelihood, values, rows, constants.frame)
        return each.sum() + once * (rows.weight.sum() / constants.count), each

    def log_density(self, position: Position, constants: Constants, rows: Rows | None) -> Floats:
        return self.prior(position, constants)[1] if rows is None else self.terms(position, constants, rows)[0]
