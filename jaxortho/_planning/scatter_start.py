"""The noise's parameters, with their starts and default priors.

A row's squared distance d**2 has the mean known + gain * sigma**2. Sigma starts at the weighted mean of
(d**2 - known) / gain, with each row weighted by its information on sigma.
"""

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._model.likelihood import Surface
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.priors import HalfNormal
from jaxortho._runtime.array_types import Floats, PerSet, SetRows
from jaxortho._thresholds import PRIOR_REACH, PRIOR_SCATTER


def scatter_parameters(
    surface: Surface, frame: Frame, count: PerSet, squares: SetRows, known: SetRows, gain: SetRows, weight: SetRows
) -> list[Parameter]:
    """Sigma and the noise's other parameters, from rows' squared distances at the start.

    A distance has variance `known + gain * sigma**2`. Arrays are (data sets, ..., rows).
    """
    several = squares.ndim == 3
    reach = np.sqrt(np.sum(np.where(frame.metric > 0, 1 / np.square(frame.metric), 0), 1))
    reach = frame.spread[:, surface.p :] if several else reach
    count = count[:, None] if several else count

    def average(values: SetRows, by: SetRows) -> Floats:
        return (values * by).sum(-1) / by.sum(-1)

    weight = weight + 0 * squares

    if surface.noise.scatter == "errors":
        sigma = np.sqrt(average(squares / known, weight)) + 1e-100
        scale = Parameter("sigma", sigma, sigma, (HalfNormal, PRIOR_REACH * sigma), "positive")
    elif surface.noise.scatter:
        variance = average(squares / gain, weight) + 1e-32 * reach**2
        for _ in range(3):
            information = weight * np.square(gain * variance[..., None] / (known + gain * variance[..., None]))
            resolution = variance * np.sqrt(2 / (information.sum(-1) / weight.sum(-1) * count))
            variance = np.maximum(average((squares - known) / gain, information), resolution * (known > 0).any(-1))
            variance = variance + 1e-32 * reach**2
        sigma, spread = np.sqrt(variance), np.sqrt(resolution * np.sqrt(count / 2))
        fold = np.sqrt(resolution) if (known > 0).any() else None
        prior = (HalfNormal, PRIOR_SCATTER * np.maximum(reach, spread))
        scale = Parameter("sigma", sigma, spread if fold is not None else sigma, prior, "positive", fold)
    else:
        scale = Parameter("sigma", np.zeros(len(squares)), np.ones(len(squares)), kind="fixed")

    further = [own._replace(role=Role.NOISE) for own in surface.noise.parameters(reach)]
    return [scale._replace(role=Role.SCATTER), *further]


def least_squares_sigma(scatter: str | None, members: int) -> Parameter:
    kind = "estimated" if scatter else "fixed"
    return Parameter("sigma", np.zeros(members), np.ones(members), kind=kind, role=Role.SCATTER)
