"""A likelihood that the user writes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._families.model import FunctionModel
from jaxortho._inference.problem import Problem
from jaxortho._planning.custom_plan import plan_custom
from jaxortho._planning.function_start import check_starts
from jaxortho._planning.request import Request, flag_too_few
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.status import Status


class Custom(FunctionModel):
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

    def check(self, request: Request, overview: Overview, faults: Status) -> None:
        flag_too_few(faults, overview, check_starts(request, faults))

    def plan(self, request: Request, overview: Overview, source: RowSource) -> Iterator[tuple[Array, Problem]]:
        yield np.arange(len(overview.rows)), plan_custom(request, overview, source)
