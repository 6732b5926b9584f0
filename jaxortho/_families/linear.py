"""Lines and planes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from jaxortho._data.columns import value_in
from jaxortho._data.dataset import Layout
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._data.units import slope_unit, unit_of
from jaxortho._families.model import SurfaceModel
from jaxortho._inference.problem import Problem
from jaxortho._parameters.choices import Choices
from jaxortho._planning.line_plan import check_line, line_moments_may_suffice, plan_line
from jaxortho._planning.request import Request
from jaxortho._runtime.array_types import Array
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
        priors: by name, such as `{"beta": Normal(0, 1)}`, `{"beta[0]": ...}` or a list with `None` gaps.
        fixed: values to hold, named in the same way.
    """

    has_slopes: ClassVar[bool] = True

    def check(self, request: Request, overview: Overview, faults: Status) -> None:
        check_line(request, overview, faults)

    def plan(self, request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
        return plan_line(request, overview, source)

    def moments_may_suffice(self, request: Request) -> bool:
        return line_moments_may_suffice(request)

    def in_units_of(self, layout: Layout) -> Self:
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
