"""A data set's own numbers."""

from typing import NamedTuple

from jaxortho._data.frame import Frame
from jaxortho._runtime.array_types import Array, Floats, ParameterTable


class Constants(NamedTuple):
    """A data set's own numbers. They are arguments of compiled code, never part of it."""

    parameter_table: ParameterTable
    frame: Frame
    count: Floats  # type: ignore[assignment]
    extra: dict[str, Array]
