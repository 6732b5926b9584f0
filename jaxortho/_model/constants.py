"""A data set's own numbers."""

from typing import Any, NamedTuple

from jaxortho._data.frame import Frame
from jaxortho._runtime.array_types import Floats, ParameterTable


class Constants(NamedTuple):
    """A data set's own numbers. They are arguments of compiled code, never part of it."""

    parameter_table: ParameterTable
    frame: Frame
    count: Floats  # type: ignore[assignment]
    extra: dict[str, Any]  # arrays, or records of them
    groups: Floats | None = None  # how many, where the rows come in such
