"""The priors of a fit as they were used, for its summary and its checks."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from jaxortho._parameters.parameter_map import LOWER, PRIOR, UPPER, ParameterMap
from jaxortho._parameters.priors import Foreign, Prior
from jaxortho._runtime.array_types import ParameterTable
from jaxortho._runtime.exceptions import DataError


class StatedPrior(NamedTuple):
    """The prior of one element (or, with no element, a whole parameter), as it was used."""

    name: str
    shape: tuple[int, ...]
    element: int | None
    prior: Any  # None on the sphere
    lower: float
    upper: float


def stated_priors(parameter_map: ParameterMap, parameter_table: ParameterTable) -> tuple[StatedPrior, ...]:
    """The priors of one data set's fit, read back from what was compiled."""
    stated, start = [], 0
    for slot in parameter_map.slots:
        whole = slot.kinds[0] == "sphere" or (len(set(slot.families)) == 1 and isinstance(slot.families[0], Foreign))
        for index in range(1 if whole else slot.size):
            family, own = slot.families[index], parameter_table[:, start + index]
            if family is None and slot.kinds[index] != "sphere":
                continue
            if isinstance(family, type) and issubclass(family, Prior):
                try:
                    family = family(*own[PRIOR][: len(fields(family))].tolist())
                except DataError:  # data too degenerate to scale a default by
                    continue
            upper = np.inf if slot.kinds[index] == "folded" else float(own[UPPER])
            stated.append(
                StatedPrior(slot.target, slot.shape, None if whole else index, family, float(own[LOWER]), upper)
            )
        start += slot.size
    return tuple(stated)
