"""Surfaces that a user's function defines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._families.model import FunctionModel, SurfaceModel
from jaxortho._inference.problem import Problem
from jaxortho._planning.curve_plan import check_curve, plan_curve
from jaxortho._planning.request import Request
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.status import Status


@dataclass(frozen=True, eq=False, init=False)
class Curve(FunctionModel, SurfaceModel):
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
        vary: str | Sequence[str] | None = None,
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        options = {"scatter": scatter, "population": population, "scale": scale, "outliers": outliers, "vary": vary}
        vars(self).update(options, function=f, start=start, bounds=bounds, priors=priors, fixed=fixed)
        self.__post_init__()

    def check(self, request: Request, overview: Overview, faults: Status) -> None:
        check_curve(request, overview, faults)

    def plan(self, request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
        return plan_curve(request, overview, source)


class Implicit(Curve):
    """The surface `g(point, params) = 0`, such as a circle. It takes no y. Options are as for `Curve`.

    True points are uniform along the surface, and scatter is orthogonal.
    """

    def __init__(self, g: Callable[..., Any], start: Any, **options: Any) -> None:
        super().__init__(g, start, **options)
        require(self.scatter != "vertical", "An implicit model has no y, so its scatter cannot be vertical.")
        require(self.population in ("auto", "flat"), "An implicit model's points are uniform along its surface.")

    def refuse_unusable_columns(self, request: Request) -> None:
        require(not request.data.layout.q, "An implicit model takes no y. Pass all coordinates as columns of x.")
        require(not request.needs.exact_x, f"{request.needs.name} needs a y. Fit an implicit model by ODR.")
