"""What a model family is: its options, what it refuses, and how it is posed on data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from jaxortho._data.columns import numbers
from jaxortho._data.dataset import Layout
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._families.combinations import refuse_combinations, refuse_with_groups
from jaxortho._inference.problem import Problem
from jaxortho._model.noise import Noise, built_in_noise
from jaxortho._model.population import POPULATION_NAMES
from jaxortho._parameters.choices import Choices
from jaxortho._planning.request import Request, noise_of, resolve_scatter
from jaxortho._readings.axes import Axes
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.exceptions import require, require_choice, require_count
from jaxortho._runtime.status import Status
from jaxortho._thresholds import MAX_COMPONENTS


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A new family gives `check` and `plan`. It knows the rule only by its `Needs`."""

    has_surface: ClassVar[bool] = False
    has_slopes: ClassVar[bool] = False  # `beta` has one for each predictor

    priors: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("priors", "fixed", "bounds"):
            option = getattr(self, name, None)
            require(option is None or isinstance(option, Mapping), f"{name} must be a dict, by parameter name.")
            if option is not None:
                object.__setattr__(self, name, dict(option))

    def refuse_unusable(self, request: Request) -> None:
        """Options that cannot be honoured on these columns or under this rule, before any row is read."""
        needs = request.needs
        require(needs.priors or not self.priors, f"{needs.name} takes no priors. Use MAP or NUTS.")
        if not self.has_surface:
            name, plain = type(self).__name__, not request.data.has_errors and request.data.y_limit is None
            require(not needs.distances, f"{needs.name} needs a surface, which a {name} model lacks. Use MLE.")
            require(plain, f"{name} takes no errors or limits. Pass them as columns of x.")
            require(request.data.groups is None, f"{name} takes no groups.")
            require(request.data.is_plain, f'{name} takes no x_limit, selection or missing="model".')

    def check(self, request: Request, overview: Overview, faults: Status) -> None:
        """Flags the data sets that cannot be fitted."""
        raise NotImplementedError

    def plan(self, request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
        """The data sets in groups of one structure, each with its problem."""
        raise NotImplementedError

    def moments_may_suffice(self, request: Request) -> bool:
        """If so, the first pass spends less on its sample of rows."""
        return False

    def in_units_of(self, layout: Layout) -> Self:
        """With any quantities among its options made bare numbers."""
        return self

    def axes(self, layout: Layout) -> Axes:
        """In which its parameters are meant."""
        return ()

    @property
    def starts(self) -> dict[str, np.ndarray]:
        """Of the parameters of a user's function, if it has one."""
        return {}

    @property
    def calibrated_by_default(self) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class SurfaceModel(Model):
    has_surface: ClassVar[bool] = True

    scatter: str | None = "auto"
    population: str | int = "auto"
    scale: Any = None
    outliers: bool = False
    vary: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("scatter", self.scatter, ("auto", "orthogonal", "vertical", "errors", None))
        require_choice("outliers", self.outliers, (False, True))
        if self.vary is not None:
            names = self.vary if isinstance(self.vary, list | tuple) else [self.vary]
            require(all(isinstance(name, str) for name in names), f"vary takes parameters' names, not {self.vary!r}.")
            object.__setattr__(self, "vary", tuple(names))
        if isinstance(self.population, str):
            require_choice("population", self.population, ("auto", "gaussian", "flat"))
        else:
            require_count("population", self.population)
            require(self.population <= MAX_COMPONENTS, f"population is limited to {MAX_COMPONENTS} components.")
        if self.scale is None or isinstance(self.scale, str):
            require_choice("scale", self.scale, (None, "standard", "robust", "range"))
        else:
            scale = numbers(self.scale, "scale").astype(float)
            valid = scale.ndim == 1 and np.isfinite(scale).all() and (scale >= 0).all() and scale.any()
            require(valid, "scale must be one number for each column, none negative and not all 0.")
            object.__setattr__(self, "scale", tuple(scale.tolist()))

    def noise(self, scatter: str | None) -> Noise:
        """Once "auto" has been settled. A family with another noise overrides this."""
        return built_in_noise(scatter, bool(self.outliers))

    @property
    def calibrated_by_default(self) -> bool:
        """Numbers that the user has defined, by naming a population, stay as they are."""
        return self.population == "auto" or self.vary == ()

    @property
    def varying_names(self) -> Sequence[str]:
        """Where the rows come in groups."""
        return ("intercept",) if self.vary is None else self.vary

    def refuse_unusable_columns(self, request: Request) -> None:
        require(request.data.layout.q, "y is missing.")

    def refuse_unusable(self, request: Request) -> None:
        super().refuse_unusable(request)
        self.refuse_unusable_columns(request)
        data, needs, scatter = request.data, request.needs, resolve_scatter(request)
        refuse_combinations(request, noise_of(request))
        refuse_with_groups(request)
        if needs.distances:
            self._refuse_for_least_squares(request)
        require(data.has_errors or scatter not in ("errors", None), f"scatter={scatter!r} needs errors to be given.")
        require(self.scale is None or scatter == "orthogonal", f"scale needs orthogonal scatter, not {scatter!r}.")
        if isinstance(self.scale, tuple):
            width = len(data.layout.names)
            require(len(self.scale) == width, f"scale has {len(self.scale)} entries; it needs {width}, y last.")
            usable = needs.distances or all(self.scale[data.layout.p :])
            require(usable, "scale is 0 for y. Fit an exact y by ODR, or swap the axes.")
        sigma = Choices(self).mentions("sigma")
        require(scatter or not sigma, "With scatter=None there is no sigma to fix or give a prior.")

    def _refuse_for_least_squares(self, request: Request) -> None:
        data, name = request.data, request.needs.name
        require(self.population == "auto", f"{name} takes no population. Use MLE or NUTS.")
        require(not noise_of(request).heavy_tails, f"{name} takes no outliers. Use MLE or NUTS.")
        require(data.y_limit is None, f"{name} takes no limits. Use MLE or NUTS.")
        own = self.scatter in ("auto", "errors", None) or not data.has_errors
        require(own, f"{name} cannot add intrinsic scatter to known errors. Use MLE or NUTS.")
        if request.needs.exact_x:
            x_errors = any(column < data.layout.p for column in (*data.sd, *data.sd_functions))
            require(not x_errors, f"{name} refuses x_err, which it would ignore. Use ODR or NUTS.")
            require(self.scatter != "orthogonal", f"{name} is vertical. Use ODR for orthogonal distances.")


_RESERVED_NAMES = ("sigma", "outlier_fraction", "outlier_sigma", *POPULATION_NAMES)


@dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    function: Callable[..., Any]
    start: Any
    _: KW_ONLY
    bounds: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(callable(self.function), f"{type(self).__name__} takes a function first, then its start.")
        require(self.starts, "start must hold at least one parameter.")
        for name, value in self.starts.items():
            require(isinstance(name, str) and "[" not in name, f"start: {name!r} is not a usable name.")
            of_groups = getattr(self, "vary", None) and (name.startswith("tau_") or name == "corr")
            taken = (name in _RESERVED_NAMES or of_groups) and self.has_surface
            require(not taken, f"start: the library uses the name {name!r} itself. Choose another.")
            require(value.size, f"start: {name!r} is empty.")

    @property
    def starts(self) -> dict[str, np.ndarray]:
        start = self.start if isinstance(self.start, Mapping) else {"beta": self.start}
        return {name: np.asarray(numbers(value, f"start {name!r}"), float) for name, value in start.items()}
