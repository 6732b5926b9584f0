"""A user's function, as the likelihoods hold it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from jaxortho._parameters.shapes import Values


@dataclass(frozen=True)
class UserFunction:
    """The user's function of one row, with how to pass it its arguments."""

    call: Callable[..., Any] = field(compare=False)
    names: tuple[str, ...]
    as_dict: bool
    scalar_x: bool
    scalar_y: bool
    identity: Any  # what compiled code is kept by
    label: str
    plain_arithmetic: bool = False  # it is plain arithmetic
    may_have_edge: bool = True  # where its domain ends, as a root's does
    width: int = 1  # about how many numbers it holds at once for one row
    cost: float = 1.0  # about how many nanoseconds it takes for one row

    @property
    def wide(self) -> bool:
        """As a sum over a basis is."""
        return self.width > 4

    def params(self, values: Values) -> Any:
        return {name: values[name] for name in self.names} if self.as_dict else values["beta"]
