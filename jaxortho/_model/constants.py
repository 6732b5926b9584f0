"""A data set's own numbers."""

from typing import NamedTuple

from jaxortho._data.frame import Frame
from jaxortho._runtime.arrays import Array


class Constants(NamedTuple):
    """A data set's own numbers. They are arguments of compiled code, never part of it."""

    parameter_table: Array
    frame: Frame
    count: Array
    extra: dict[str, Array]
