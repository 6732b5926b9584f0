"""The model families, as users state them. These hold options and check them; nothing more."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from jaxortho._columns import numbers
from jaxortho._errors import MAX_COMPONENTS, require, require_choice, require_count

POPULATION_NAMES = ("x_mean", "x_sd", "x_mixing", "x_trend", "x_weight")
RESERVED_NAMES = ("sigma", "outlier_fraction", "outlier_sigma", *POPULATION_NAMES)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Options:
    priors: Mapping[str, Any] | None = None
    fixed: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("priors", "fixed", "bounds"):
            option = getattr(self, name, None)
            require(option is None or isinstance(option, Mapping), f"{name} must be a dict, by parameter name.")
            if option is not None:
                object.__setattr__(self, name, dict(option))


@dataclass(frozen=True, eq=False, kw_only=True)
class Surface(_Options):
    scatter: str | None = "auto"
    population: str | int = "auto"
    scale: Any = None
    outliers: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("scatter", self.scatter, ("auto", "orthogonal", "vertical", "errors", None))
        require_choice("outliers", self.outliers, (False, True))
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Surface):
    """The surface `y = beta @ x + intercept`.

    Args:
        scatter: how true points leave the surface: `"orthogonal"`, `"vertical"`, `"errors"` (not at all,
            but the errors are known only up to the factor `sigma`) or `None`. `"auto"` is orthogonal
            where no errors are given and vertical otherwise.
        population: where true x comes from: `"gaussian"`, a number of mixture components, `"flat"`, or
            `"auto"`, which picks what keeps the intervals right on these data.
        scale: the units in which "orthogonal" is meant: `None` (as given), `"standard"`, `"robust"`,
            `"range"`, or one number for each column, y last, with 0 for an exact one.
        outliers: add a wider component of scatter.
        priors: by name, such as `{"beta": Normal(0, 1)}`, `{"beta[0]": ...}` or a list with `None` gaps.
        fixed: values to hold, named in the same way.
    """


@dataclass(frozen=True, eq=False)
class _Parametric(_Options):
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
            taken = name in RESERVED_NAMES and isinstance(self, Surface)
            require(not taken, f"start: the library uses the name {name!r} itself. Choose another.")
            require(value.size, f"start: {name!r} is empty.")

    @property
    def starts(self) -> dict[str, np.ndarray]:
        start = self.start if isinstance(self.start, Mapping) else {"beta": self.start}
        return {name: np.asarray(numbers(value, f"start {name!r}"), float) for name, value in start.items()}


@dataclass(frozen=True, eq=False, init=False)
class Curve(_Parametric, Surface):
    """The surface `y = f(x, params)`, for any JAX function `f` of one row.

    `params` has the structure of `start`: a dict keeps its names, and an array is reported as `beta`.
    `bounds` maps names to `(low, high)`, with `None` for an open end. The rest is as for `Linear`.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        start: Any,
        *,
        bounds: Mapping[str, Any] | None = None,
        scatter: str | None = "auto",
        population: str | int = "auto",
        scale: Any = None,
        outliers: bool = False,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        options = {"scatter": scatter, "population": population, "scale": scale, "outliers": outliers}
        vars(self).update(options, function=f, start=start, bounds=bounds, priors=priors, fixed=fixed)
        self.__post_init__()


class Implicit(Curve):
    """The surface `g(point, params) = 0`, such as a circle. It takes no y. Options are as for `Curve`.

    True points are uniform along the surface, and scatter is orthogonal.
    """

    def __init__(self, g: Callable[..., Any], start: Any, **options: Any) -> None:
        super().__init__(g, start, **options)
        require(self.scatter != "vertical", "An implicit model has no y, so its scatter cannot be vertical.")
        require(self.population in ("auto", "flat"), "An implicit model's points are uniform along its surface.")


class Custom(_Parametric):
    """Your own likelihood: `log_prob(x, y, params)` for one row. Parameters are as for `Curve`."""

    def __init__(
        self,
        log_prob: Callable[..., Any],
        start: Any,
        *,
        bounds: Mapping[str, Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(log_prob, start, bounds=bounds, priors=priors, fixed=fixed)


Model = Linear | Curve | Custom
