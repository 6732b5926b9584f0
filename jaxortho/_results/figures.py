"""The numbers that a fit reports, before they are given their names."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from jaxortho._parameters.shapes import Shapes
from jaxortho._runtime.array_types import Floats, Numbers, PerSet
from jaxortho._runtime.status import Status


class Method(StrEnum):
    """What calibration did. Saved files hold these values."""

    NONE = ""
    SANDWICH = "sandwich"
    OWN_BARS = "own bars"
    SMOOTHED_BARS = "smoothed bars"
    BIAS_INCLUDED = "bias included"
    BY_GROUPS = "by groups"
    WITHIN_GROUPS = "within groups"
    EARLIER = "earlier release"


class Calibrated(NamedTuple):
    """What calibration found in each data set, and what it did."""

    shift: Floats  # of each value, in the model's standard errors
    widening: Floats
    method: PerSet  # the values of `Method`
    findings: PerSet  # a tuple of sentences
    uneven: Numbers  # the scatter is not the same everywhere

    @staticmethod
    def blank(members: int, values: int) -> "Calibrated":
        shape, methods = (members, values), np.full(members, "", object)
        return Calibrated(np.zeros(shape), np.ones(shape), methods, no_sentences(members), np.zeros(members, bool))


def no_sentences(members: int) -> PerSet:
    """An empty tuple for each data set."""
    sentences = np.empty(members, object)
    sentences.fill(())
    return sentences


ONE_SIGMA = float(scipy.special.erf(0.5**0.5))


# A batch that keeps no draws keeps these central intervals, and interpolates between them.
LEVELS = np.array([0.2, 0.4, 0.5, 0.6, 0.68, ONE_SIGMA, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999])


SHARES = np.concatenate([0.5 - LEVELS[::-1] / 2, [0.5], 0.5 + LEVELS / 2])


class Figures(NamedTuple):
    """Arrays over data sets. Parameters are flattened, in the order of `Catalogue.shapes`."""

    estimate: Floats
    stderr: Floats
    cov: Floats
    freedom: Numbers
    status: Status
    quantiles: Floats | None = None  # (data sets, parameters, SHARES)
    draws: Floats | None = None
    calibrated: Any = None  # a `Calibrated`
    bounds: Floats | None = None  # (data sets, 2, parameters)
    mean: Floats | None = None  # of the draws, in the order of `cov`. Unlike medians, means lie on a narrow ridge


class Catalogue(NamedTuple):
    """The reported parameters, and where the estimated ones are among their elements."""

    shapes: Shapes
    estimated: tuple[int, ...]
