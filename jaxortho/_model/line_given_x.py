"""A plane's likelihood with a wide Gaussian population integrated out.

The density of a row is that of its measured x times that of y given x. The first factor alone fixes the population,
with the mean B e and the covariance P, where e is 1 and the exact predictors. Given those, with W = inv(P + T_xx) and
the pull h = W (x - B e), the row's true point has the mean z - T_x h and the errors T - T_x W T_x'. So the second
factor is the likelihood of a flat population, on rows that `_planning/given_x_plan.py` has prepared.

What x leaves unknown of the population moves each row's distance, and that distance's variance, by

    g' (dP h + dB e)    and    g' dP g,        g = W T_x' n,

for the normal n. With g that of a typical row, only dP g and g' dB matter, which are about as many numbers as there are
predictors. They are sampled, as the standard normals `x_doubt`, in place of all of P and B.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.constants import Constants
from jaxortho._model.gaussian_sums import log_sum
from jaxortho._model.line import PreparedLine
from jaxortho._model.noise import response_term
from jaxortho._model.population import POPULATION_NAMES, entries
from jaxortho._parameters.parameter_map import ParameterMap
from jaxortho._parameters.shapes import Shapes, Values
from jaxortho._runtime.array_types import Numbers, PerRow

DOUBT = "x_doubt"


@dataclass(frozen=True, kw_only=True)
class LineGivenX(PreparedLine):
    """In its rows, `z` holds the means of the true noisy x and y, the exact x and the pulls. `var` holds the upper
    triangle of those means' errors.

    The constants hold the population's parameters and, in units where the pulls are white, a typical row's `gain`
    (noisy, noisy + 1) and `x_errors`, the `doubt` of P's entries, and a root of that of B's rows, `mean_doubt`.
    """

    @property
    def plain_arithmetic(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return self.noise.component_count * (1 + (len(self.noisy) ** 2 + 2 * self.p) // 32)

    @property
    def cost(self) -> float:
        return 5 * self.noise.component_count + 0.25 * len(self.noisy) ** 2 + 0.4 * self.p

    @property
    def doubts(self) -> int:
        """For dP g, for its part along g, and for g' dB."""
        return len(self.noisy) + 1 + (1 + len(self.noiseless))

    def shapes(self, parameter_map: ParameterMap) -> Shapes:
        noisy, exact = len(self.noisy), len(self.noiseless)
        sizes = (noisy,), (noisy,), (noisy * (noisy - 1) // 2,), (noisy, exact)
        own = [(name, shape) for name, shape in zip(POPULATION_NAMES, sizes) if all(shape)]
        return (*(item for item in super().shapes(parameter_map) if item[0] != DOUBT), *own)

    def resolve(self, values: Values, constants: Constants) -> Values:
        """Adds the distance's `coefficients` and `constant` on a row's z, and the `weights` of its errors."""
        values, extra, size = super().resolve(values, constants), constants.extra, len(self.noisy)
        normal = self.normal(values, constants.frame)
        own, of_exact = entries(normal, (*self.noisy, self.p)), entries(normal, self.noiseless)
        gain, (across, along, of_mean) = extra["gain"] @ own, jnp.split(values[DOUBT], (size, size + 1))
        length = jnp.sqrt(gain @ gain + 1e-30)
        on_pulls = extra["doubt"] * (length * across + gain * along)
        on_exact = length * (of_mean @ extra["mean_doubt"])
        first, second = np.eye(size + 1)[np.array(np.triu_indices(size + 1))]  # a gather would not fuse
        # The variance changes through x's part of it, and by a factor, so that it stays positive.
        from_x = own[:-1] @ extra["x_errors"] @ own[:-1] + jnp.square(extra["gain"][:, -1]).sum() + 1e-30
        stretched = jnp.append(own[:-1] * jnp.exp(0.5 * gain @ on_pulls / from_x), 1.0)
        return (values | {name: extra[name] for name in POPULATION_NAMES if name in extra}) | {
            "coefficients": jnp.concatenate([own, of_exact + on_exact[1:], on_pulls]),
            "constant": on_exact[0] - values["height"] / constants.frame.spread[-1],
            "weights": (2 - np.vecdot(first, second)) * (first @ stretched) * (second @ stretched),
        }

    def shared_term(self, values: Values, constants: Constants) -> Numbers:
        return -0.5 * values[DOUBT] @ values[DOUBT]

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        distance, variance = values["coefficients"] @ rows.z + values["constant"], values["weights"] @ rows.var
        return log_sum(
            [
                (share, *response_term(distance, variance + scatter * frame.metric[-1] ** 2, rows.limit))
                for share, _, scatter in self.noise.components(values)
            ]
        )
