"""What rows hold beyond one Gaussian for each column. Dicts are by column, and arrays end in the axis of rows."""

from typing import NamedTuple

from jaxortho._readings.pieces import Pieces
from jaxortho._runtime.array_types import OverRows

FAINT = 2.0  # in `Detail.rough`: a reading in logarithms that is near 0


class Effect(NamedTuple):
    """Of one shared error on one column."""

    name: str
    column: int
    relative: bool


class Stated(NamedTuple):
    """As the user gave it, once checked."""

    plus: dict[int, OverRows]  # `Rows.var` then has the square of the minus bar
    blank: dict[int, OverRows]
    dof: dict[int, OverRows]
    cuts: dict[tuple[int, int], OverRows]  # by column and side: (2, rows), the value and the width
    shared: dict[Effect, OverRows]
    groups: dict[str, OverRows]  # by name: each row's place among that shared error's keys


class Detail(NamedTuple):
    """As the likelihoods read it, in the model's units. The rows' own `z` and `var` are then a Gaussian summary."""

    pieces: dict[int, Pieces]
    cuts: dict[int, Pieces]  # the chance of being kept
    estimated: dict[int, OverRows]  # (3, rows): the bars' dof times their variance as used and as given, and its unit
    shared: dict[Effect, OverRows]
    groups: dict[str, OverRows]
    zeros: dict[int, OverRows]  # the value that a relative error leaves in place. In logarithms there is none
    rough: dict[int, OverRows]  # where the summary is no fair stand-in: 1 for a limit on x or a blank, or FAINT
    edges: dict[tuple[int, int], OverRows]  # by column and side: rows well to that side are seen whatever their noise
    offsets: dict[int, OverRows]  # how far asymmetric bars move the summary from the reading
    modelled: dict[int, OverRows]  # 1 where a logged column's pieces allow for all that its bars tell of true values
