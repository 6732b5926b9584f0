"""The columns in which a line is straight: perhaps logarithms, and perhaps measured from a pivot."""

import math
from typing import NamedTuple

import numpy as np

from jaxortho._runtime.array_types import Floats

LN_10 = math.log(10)


class Axis(NamedTuple):
    logged: bool = False
    pivot: float | None = None  # in the units given

    @property
    def origin(self) -> float:
        return 0.0 if self.pivot is None else math.log10(self.pivot) if self.logged else self.pivot

    def apply(self, values: Floats) -> Floats:
        """From the units given to the model's."""
        return (np.log10(values) if self.logged else values) - self.origin

    def restore(self, values: Floats) -> Floats:
        return 10 ** (values + self.origin) if self.logged else values + self.origin

    def label(self, name: str) -> str:
        if self.pivot is None:
            return f"log10({name})" if self.logged else name
        return f"log10({name} / {self.pivot:g})" if self.logged else f"({name} - {self.pivot:g})".replace("- -", "+ ")


Axes = tuple[Axis, ...]  # one for each column, or none where all are as given


def axis_of(axes: Axes, column: int) -> Axis:
    return axes[column] if axes else Axis()


def restored(axes: Axes, values: Floats, along: int = -1) -> Floats:
    """In the units given. The first of the columns lie `along` that axis of `values`."""
    if not axes:
        return values
    return np.stack([axis.restore(own) for axis, own in zip(axes, np.moveaxis(np.asarray(values), along, 0))], along)


def applied(axes: Axes, values: Floats) -> Floats:
    """In the model's units, with columns last."""
    return np.stack([axis.apply(values[..., column]) for column, axis in enumerate(axes)], -1) if axes else values
