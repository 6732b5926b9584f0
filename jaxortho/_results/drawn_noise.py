"""The noise of new rows, under draws of the parameters."""

from typing import Any

import numpy as np

from jaxortho._results.draws import by_name
from jaxortho._results.fit import Fitted
from jaxortho._runtime.array_types import Array, Floats, ParameterDraws


def with_noise(fitted: Fitted, draws: ParameterDraws, errors: Floats, component: Any = 0) -> Floats:
    """From error covariances (draws, rows, columns, columns) to T, in the noise's `component` (draws, rows)."""
    likelihood, found = fitted.likelihood, errors
    for index, (_, factor, variance) in enumerate(likelihood.noise.components(by_name(fitted, draws))):
        if index and not np.any(component == index):
            continue
        variance = (
            np.pad(variance, ((0, 0), (likelihood.p, 0))) if np.ndim(variance) == 2 else np.reshape(variance, (-1, 1))
        )
        scatter = (variance * np.square(fitted.frame.metric))[..., None] * np.eye(likelihood.p + likelihood.q)
        own = errors * np.reshape(factor, (-1, 1, 1, 1)) + scatter[:, None]
        found = np.where(np.expand_dims(component == index, (-1, -2)), own, found) if index else own
    return np.broadcast_to(found, (len(draws), *found.shape[1:]))


def noise_shares(fitted: Fitted, draws: ParameterDraws) -> Floats:
    """(components, draws)"""
    return np.stack(
        [own.share + np.zeros(len(draws)) for own in fitted.likelihood.noise.components(by_name(fitted, draws))]
    )


def noise_components(fitted: Fitted, draws: ParameterDraws, uniform: Floats) -> Array:
    """The component of the noise that each of the `uniform` numbers (draws, rows) picks. The last takes the least."""
    return (uniform < np.cumsum(noise_shares(fitted, draws)[:0:-1], 0)[..., None]).sum(0)
