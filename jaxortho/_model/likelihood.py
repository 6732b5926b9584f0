"""What the rules need of a model: a log-likelihood for each row.

Least squares, calibration and prediction need a `Surface` too. A likelihood is a model's structure alone, and is
hashable. Parameters, rows and their frame are arguments of its methods. Arrays end in the axis of rows, and are in
standardised units.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.constants import Constants
from jaxortho._model.noise import GaussianNoise, Noise
from jaxortho._model.population import POPULATION_NAMES, FlatPopulation, Gaussians, Population
from jaxortho._model.readings import Readings
from jaxortho._model.shortcuts import Shortcut
from jaxortho._model.user_function import UserFunction
from jaxortho._model.varying import AT_THE_MIDDLE, ROOT
from jaxortho._parameters.parameter_map import UNMIXED, ParameterMap
from jaxortho._parameters.shapes import Shapes, Values
from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerRow


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    has_surface: ClassVar[bool] = False
    allows: ClassVar[Shortcut] = Shortcut.NONE
    defined_everywhere: ClassVar[bool] = False
    uncorrelated: ClassVar[bool] = False  # the position's entries are, at the mode
    in_numpy: ClassVar[bool] = False  # `scattered`, `foot`, `equation` and `design` also run without JAX

    p: int  # predictors
    q: int  # responses
    noise: Noise = GaussianNoise()
    population: Population = FlatPopulation()
    noisy: tuple[int, ...] = ()  # the predictors whose true values are unknown
    readings: Readings = Readings()

    @property
    def shortcuts(self) -> Shortcut:
        return self.allows & self.noise.shortcuts & self.population.shortcuts & self.readings.shortcuts

    @property
    def user_function(self) -> UserFunction | None:
        return None

    @property
    def on_plain_rows(self) -> Any:
        """The same model for rows that its planner has not prepared, such as new ones."""
        return self

    def changed(self, **changes: Any) -> Self:
        """With other fields for the likelihood of its rows."""
        return replace(self, **changes)

    @property
    def sigma_per_response(self) -> bool:
        return self.q > 1 and self.noise.scatter == "vertical"

    @property
    def noiseless(self) -> tuple[int, ...]:
        """The other predictors."""
        return tuple(column for column in range(self.p) if column not in self.noisy)

    @property
    def plain_arithmetic(self) -> bool:
        """Whether the likelihood is known to be plain arithmetic."""
        return False

    @property
    def curved(self) -> bool:
        """Whether parameters may trade off along bent ridges."""
        return True

    @property
    def unit_steps_known(self) -> bool:
        """Whether a unit step in the position is known to be about what one row could detect."""
        return True

    @property
    def width(self) -> int:
        """About how many numbers one row's likelihood holds at once."""
        return max(self.population.components, 1) * self.noise.component_count * self.readings.terms

    @property
    def cost(self) -> float:
        """About how many nanoseconds one row's gradient takes on one core. It may be out by a factor of three."""
        return 6.0 * self.width

    @property
    def hidden(self) -> tuple[str, ...]:
        """The values that are not reported."""
        return ()

    def shapes(self, parameter_map: ParameterMap) -> Shapes:
        return (
            *((slot.name, slot.shape) for slot in parameter_map.slots),
            *[(UNMIXED, (parameter_map.size,))] * parameter_map.mixed,
        )

    def resolve(self, values: Values, constants: Constants) -> Values:
        """Add the parameters that follow from those in the parameter map."""
        return values

    def after_priors(self, values: Values, constants: Constants) -> Values:
        """The parameters themselves, where the position and its priors are of others that are easier to sample."""
        return values

    def log_likelihood(self, values: Values, rows: Rows, frame: Frame) -> PerRow:
        """For each row with plain bars and limits, in standardised units. `row_log_likelihood` does the rest."""
        raise NotImplementedError

    def shared_term(self, values: Values, constants: Constants) -> Numbers:
        """Any part of the log-likelihood that is not a sum over rows."""
        return 0.0


@dataclass(frozen=True, kw_only=True)
class FunctionLikelihood(Likelihood):
    """One that is built on a user's function."""

    function: UserFunction

    allows: ClassVar[Shortcut] = Shortcut.STAND_INS | Shortcut.CALIBRATION

    @property
    def user_function(self) -> UserFunction:
        return self.function

    @property
    def plain_arithmetic(self) -> bool:
        return self.function.plain_arithmetic and self.readings.plain_arithmetic

    @property
    def cost(self) -> float:
        return 3 + 3 * self.function.cost


@dataclass(frozen=True, kw_only=True)
class Surface(Likelihood):
    """True points lie where F(z) = 0, come from the `population`, and are seen through the `noise`."""

    has_surface: ClassVar[bool] = True

    @property
    def hidden(self) -> tuple[str, ...]:
        return (*POPULATION_NAMES, UNMIXED, ROOT, *AT_THE_MIDDLE.values())

    def scattered(self, values: Values, rows: Rows, frame: Frame) -> list[tuple[Any, Rows]]:
        """Each component of the noise: its share, and the rows with it for their errors."""
        return self.noise.applied(values, rows, frame)

    def gaussians(self, values: Values, z: OverRows, frame: Frame) -> Gaussians:
        """Of the population, given the exact predictors of the rows z."""
        return self.population.gaussians(values, z, frame, self.noisy, self.noiseless)

    def response(self, values: Values, x: Any, frame: Frame) -> list[Array]:
        """The surface's y at standardised x, given as one array for each column."""
        raise NotImplementedError

    def equation(self, values: Values, z: OverRows, frame: Frame) -> tuple[Array, Array]:
        """F(z), which is 0 on the surface: (equations, rows). Also its normal, dF/dz: (equations, columns, rows)."""
        raise NotImplementedError

    def design(self, values: Values, directions: Values, z: OverRows, frame: Frame) -> Array:
        """Minus F's derivative along each of `directions` in the parameters: (directions, equations, rows)."""
        raise NotImplementedError

    def mean_distance(self, values: Values, rows: Rows, frame: Frame, shift: OverRows) -> Numbers:
        """The mean of F's distance for rows whose nearest points lie at `shift`. It is 0 unless the surface bends."""
        return 0.0

    def locate(self, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
        """Each row's expected true point (columns, rows), and its probability of being an outlier."""
        raise NotImplementedError

    def foot(self, values: Values, rows: Rows, frame: Frame) -> Any:
        """The nearest point of the surface, measured in each row's errors; it has a field `shift`."""
        raise NotImplementedError

    def nearer(self, values: Values, rows: Rows, frame: Frame, foot: Any) -> Any:
        """One step from `foot` towards the nearest point, where `residuals` depends on it."""
        return foot

    def residuals(self, values: Values, rows: Rows, frame: Frame, foot: Any) -> tuple[OverRows, PerRow]:
        """Signed distances in errors (responses, rows), and each row's squared distance."""
        raise NotImplementedError
