"""Quantities from Astropy or Pint. Values convert by their own library, and errors as differences of values."""

from typing import Any

import numpy as np

from jaxortho._runtime.array_types import Floats, Numbers
from jaxortho._runtime.exceptions import DataError, require


def unit_of(value: Any) -> Any:
    """The Astropy or Pint unit, if there is one."""
    unit = getattr(value, "unit", None) or getattr(value, "units", None)
    return unit if type(unit).__module__.startswith(("astropy", "pint")) else None


def _is_pint(unit: Any) -> bool:
    return type(unit).__module__.startswith("pint")


def quantity(values: Numbers, unit: Any, like: Any = None) -> Any:
    """`unit` may be text, which the library of the unit `like` reads."""
    like = unit if like is None else like
    if _is_pint(like):
        return type(1 * like)(values, unit)  # a product is refused for a temperature scale
    import astropy.units

    return values * astropy.units.Unit(unit)


def _in(values: Any, unit: Any) -> Floats:
    if _is_pint(unit_of(values)):
        return values.to(unit).magnitude
    import astropy.units

    return values.to(unit, astropy.units.temperature()).value


def converted(values: Floats, own: Any, unit: Any, label: str) -> Floats:
    """Bare `values` that are in the unit `own`, in `unit`. With no unit of their own they are in that already."""
    if own is None or (unit and own == unit):
        return values
    require(unit, f"{label} is in {own}, but the data have no unit there. Give units to both or neither.")
    try:
        return _in(quantity(np.asarray(values, float), own), unit)
    except (TypeError, ValueError, AttributeError):
        raise DataError(f"{label} is in {own}, which does not convert to {unit}.") from None


def step_factor(own: Any, unit: Any, label: str) -> float:
    """A difference of 1 in the unit `own`, as a difference in `unit`: 1 from degrees Celsius to kelvins."""
    if own is None or (unit and own == unit):
        return 1.0
    require(unit, f"{label} is in {own}, but its value has no unit. Give units to both or neither.")
    refusal = DataError(f"{label} is in {own}, which does not convert to a difference in its value's {unit}.")
    try:
        steps, goal = (quantity(np.arange(3.0), each, own) - quantity(0.0, each, own) for each in (own, unit))
        with np.errstate(all="ignore"):
            first, second = np.diff(_in(_plain(steps), unit_of(_plain(goal))))
    except (TypeError, ValueError, AttributeError):
        raise refusal from None
    if not abs(first - second) <= 1e-9 * abs(second):  # as between a mass and its logarithm
        raise refusal
    return float(abs(second))


def _plain(difference: Any) -> Any:
    """Astropy keeps a difference of magnitudes apart from plain mag, in which errors come."""
    unit = unit_of(difference)
    return difference.value * unit.function_unit if hasattr(unit, "function_unit") else difference


def slope_unit(y_unit: str, x_unit: str, like: Any) -> Any:
    """That of a difference in y over one in x."""
    rise, run = (_plain(quantity(1.0, unit, like) - quantity(0.0, unit, like)) for unit in (y_unit, x_unit))
    return unit_of(rise / run)
