"""Refusing input that cannot be fitted."""

from typing import Any

import numpy as np


class DataError(ValueError):
    """The data or the options cannot be fitted. The message names the cause."""


class FitWarning(UserWarning):
    """A fit finished but should not be trusted. The message says why and what to try."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise DataError(message)


def require_count(name: str, value: Any, least: int = 1) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    require(whole and value >= least, f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    known = isinstance(value, str | bool | np.bool_ | None) and value in choices
    require(known, f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def name_rows(rows: np.ndarray) -> str:
    shown = ", ".join(map(str, rows[:5]))
    return f"row {shown}" if len(rows) == 1 else f"rows {shown}{' and more' if len(rows) > 5 else ''}"
