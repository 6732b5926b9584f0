"""Lines and planes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from jaxortho._data.columns import column_index, value_in
from jaxortho._data.dataset import Layout
from jaxortho._data.further_arguments import columns_called
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._data.units import slope_unit, unit_of
from jaxortho._families.model import SurfaceModel
from jaxortho._inference.problem import Problem
from jaxortho._parameters.choices import Choices
from jaxortho._planning.line_plan import check_line, line_moments_may_suffice, plan_line
from jaxortho._planning.request import Request
from jaxortho._readings.axes import Axes, Axis, axis_of
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.status import Status


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(SurfaceModel):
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
        vary: with `groups=`, the parameters that each group has its own of: `"intercept"` by default, or such as
            `("intercept", "beta")`. With `()` there is one line, whose intervals allow for the groups.
        priors: by name, such as `{"beta": Normal(0, 1)}`, `{"beta[0]": ...}` or a list with `None` gaps.
        fixed: values to hold, named in the same way.
        log: the line is straight in the base-10 logarithm of all columns (`True`), or of `"x"`, `"y"` or the columns
            named. Values and errors are still given, and Gaussian, in linear units. Scatter is in dex.
        pivot: the x at which the intercept is reported, in the units given. For several predictors, a list or a dict.
    """

    has_slopes: ClassVar[bool] = True

    log: Any = False
    pivot: Any = None

    def axes(self, layout: Layout) -> Axes:
        if self.log is False and self.pivot is None:
            return ()
        named = ["x", "y"] * bool(self.log) if isinstance(self.log, bool | np.bool_) else self.log
        named = named if isinstance(named, list | tuple) else [named]
        logged = {column for name in named for column in columns_called(name, layout, "log")} - set(layout.contrasts)
        pivots = self._pivots(layout)
        for column, pivot in pivots.items():
            name = layout.names[column]
            require(pivot > 0 or column not in logged, f"The pivot of {name} is {pivot:g}, which has no logarithm.")
        axes = tuple(Axis(column in logged, pivots.get(column)) for column in range(len(layout.names)))
        return axes if logged or pivots else ()

    def _pivots(self, layout: Layout) -> dict[int, float]:
        """By column, in its unit."""
        given, names = self.pivot, layout.names[: layout.p]
        if given is not None and not isinstance(given, Mapping):
            given = list(given) if isinstance(given, list | tuple) or np.ndim(given) else [given]
            require(len(given) == layout.p, f"pivot needs an entry for each of {list(names)}, or a dict by column.")
            given = dict(enumerate(given))
        found = {}
        for key, own in (given or {}).items():
            column = 0 if key == "x" and layout.p == 1 else column_index(key, names, "pivot")
            if own is not None:
                pivot = value_in(own, layout.units[column], "pivot")
                require(
                    pivot.ndim == 0 and np.isfinite(pivot), f"The pivot of {names[column]} must be a finite number."
                )
                found[column] = float(pivot)
        return found

    def refuse_unusable_columns(self, request: Request) -> None:
        super().refuse_unusable_columns(request)
        axes = self.axes(request.data.layout)
        for name, column, relative in request.data.shared:
            cause = f"shared {name!r} moves a column in logarithms by an absolute amount, which is not supported."
            require(relative or not axis_of(axes, column).logged, f"{cause} For a zero point, pass relative=True.")

    def check(self, request: Request, overview: Overview, faults: Status) -> None:
        check_line(request, overview, faults)

    def plan(self, request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
        return plan_line(request, overview, source)

    def moments_may_suffice(self, request: Request) -> bool:
        return line_moments_may_suffice(request)

    def in_units_of(self, layout: Layout) -> Self:
        with_pivot = self if self.pivot is None else replace(self, pivot=self._pivots(layout))
        return with_pivot._with_bare_fixed(layout)

    def _with_bare_fixed(self, layout: Layout) -> Self:
        if not (self.fixed and any(unit_of(own) for own in self.fixed.values())):
            return self
        fixed, columns = dict(self.fixed), Choices(None, layout.names[:-1]).keys("beta", (layout.p,))
        columns |= {"beta": 0} if len(set(layout.units[:-1])) == 1 else {}
        for name, value in fixed.items():
            if name == "intercept":
                fixed[name] = value_in(value, layout.units[-1], "fixed['intercept']")
            elif name in columns and unit_of(value):
                unit = slope_unit(layout.units[-1], layout.units[columns[name]], unit_of(value))
                fixed[name] = value_in(value, unit, f"fixed[{name!r}]")
        return replace(self, fixed=fixed)
