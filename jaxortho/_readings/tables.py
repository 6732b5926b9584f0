"""Shapes that depend on one number. They are fitted once, at a few values of it, and interpolated for each row."""

from collections.abc import Callable

import numpy as np

from jaxortho._runtime.array_types import Floats

_STIFFNESS = 1e-4  # keeps a parameter that hardly matters near its last value, so that the table is smooth


def fitted_table(misfit: Callable[[float], Callable[[Floats], Floats]], places: Floats, start: Floats) -> Floats:
    """(parameters, places): least squares of `misfit(place)`, each from the last one's answer."""
    import scipy.optimize

    found = [start]
    for place in places:

        def held(moved: Floats, own: Callable[[Floats], Floats] = misfit(place)) -> Floats:  # noqa: B008
            return np.append(own(found[-1] + moved - 1), _STIFFNESS * (moved - 1))

        # From ones, since MINPACK's differences are relative to each value.
        found.append(found[-1] + scipy.optimize.leastsq(held, np.ones(len(start)), xtol=1e-4, ftol=1e-4)[0] - 1)
    return np.array(found[1:]).T


def interpolated(table: Floats, places: Floats, at: Floats) -> Floats:
    """(parameters, *at.shape), for evenly spaced `places`. Beyond them it keeps the values at their ends."""
    steps = np.clip((at - places[0]) / (places[1] - places[0]), 0, len(places) - 1 - 1e-9)
    index = np.nan_to_num(steps).astype(int)
    return table.take(index, 1) + np.diff(table).take(index, 1) * (steps - index)
