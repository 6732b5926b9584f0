"""The ways in which users describe their measurements, besides plain error bars."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from jaxortho._runtime.exceptions import require_choice


@dataclass(frozen=True, eq=False)
class Option:
    per_row: ClassVar[tuple[str, ...]]  # the fields that may hold a value for each row


@dataclass(frozen=True, eq=False)
class Asymmetric(Option):
    """Error bars for `x_err` or `y_err`. The true value is as likely above the reading as below it, and lies
    between `reading - minus` and `reading + plus` with a probability of 68%. Both are sizes, so neither is negative.
    """

    minus: Any
    plus: Any

    per_row: ClassVar[tuple[str, ...]] = ("minus", "plus")


@dataclass(frozen=True, eq=False)
class Shared(Option):
    """An error that rows have in common, such as a zero point: one standard normal, times these amounts.

    Args:
        x: how far it moves each row's x. It takes the forms of `x_err`, and may be negative.
        y: the same for y.
        relative: the amounts are shares of the true value, as for an uncertain gain.
        by: each row's key, or that column's name. Each key then has a standard normal of its own.
    """

    x: Any = 0
    y: Any = 0
    relative: bool = False
    by: Any = None

    per_row: ClassVar[tuple[str, ...]] = ("x", "y", "by")

    def __post_init__(self) -> None:
        require_choice("relative", self.relative, (False, True))


@dataclass(frozen=True, eq=False)
class Cut(Option):
    value: Any
    width: Any = 0
    on: Any = "y"

    side: ClassVar[int]  # on which the rows were kept
    per_row: ClassVar[tuple[str, ...]] = ("value", "width")


class Above(Cut):
    """A `selection`: rows are present only where a reading lay above `value`.

    Args:
        value: the cut, for all rows or for each.
        width: softens it. A row was kept with the probability `Phi((reading - value) / width)`.
        on: `"y"`, `"x"` or a column's name.
    """

    side = 1


class Below(Cut):
    """As `Above`, for rows that are present only where a reading lay below `value`."""

    side = -1


def map_entries(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of an argument, or of each of its entries if it is a dict or one of the options above."""
    if isinstance(value, dict):
        return {key: map_entries(function, entry) for key, entry in value.items()}
    if isinstance(value, Option):
        return replace(value, **{name: map_entries(function, getattr(value, name)) for name in value.per_row})
    return function(value)


def entries_of(value: Any) -> list[Any]:
    """All that `map_entries` visits."""
    found: list[Any] = []
    map_entries(found.append, value)
    return found


def both_bars(errors: Any) -> tuple[Any, Any]:
    """Errors in any form as their minus bars, and the plus bars of the columns that have such."""
    if isinstance(errors, Asymmetric):
        return errors.minus, errors.plus
    by_column = dict(enumerate(errors)) if isinstance(errors, list | tuple) else errors
    if not isinstance(by_column, Mapping) or not any(isinstance(own, Asymmetric) for own in by_column.values()):
        return errors, None
    minus = {key: own.minus if isinstance(own, Asymmetric) else own for key, own in by_column.items()}
    return minus, {key: own.plus for key, own in by_column.items() if isinstance(own, Asymmetric)}
