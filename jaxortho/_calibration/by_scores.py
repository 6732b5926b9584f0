"""The sandwich for rows that have no residuals to read: those of a `Custom` model, and rough or selected readings.

A step along one of the surface's coordinates takes all other parameters to their best values. The rows' scores along
such steps have the identity for their covariance if the model holds, so their summed outer products are the answer's.
"""

import numpy as np

from jaxortho._calibration.coordinates import Coordinates
from jaxortho._inference.passes import products_of_scores
from jaxortho._inference.problem import Problem
from jaxortho._parameters.parameter_map import Role
from jaxortho._runtime.array_types import PerSet, SetMatrices
from jaxortho._runtime.arrays import matvec


def steps_of(problem: Problem, at: Coordinates) -> SetMatrices:
    """(data sets, steps, position): one error along each of the surface's coordinates, then along a single sigma."""
    posterior = problem.posterior
    surface, of_sigma = posterior.of_surface, posterior.parameter_map.entries_of(Role.SCATTER)
    steps = at.whole_root @ (np.linalg.pinv(at.root[:, surface]) @ at.whole_root[:, surface]).mT
    if of_sigma.sum() == 1:
        along = at.whole_root[:, of_sigma][:, 0]
        along = matvec(at.whole_root, along / np.linalg.norm(along, axis=1)[:, None])
        steps = np.concatenate([steps, along[..., None]], -1)
    return np.nan_to_num(np.asarray(steps).mT)


def observed_covariance(problem: Problem, at: Coordinates, rows: PerSet) -> tuple[SetMatrices, PerSet]:
    """Of the surface's coordinates, and of sigma over the model's own. The rows count at their mean leverage."""
    size, observed = at.root.shape[-1], products_of_scores(problem, at.position, steps_of(problem, at))
    observed = np.nan_to_num(observed) / np.maximum(1 - size / rows, 0.1)[:, None, None]
    return observed[:, :size, :size], observed[:, -1, -1] if observed.shape[1] > size else np.ones(len(rows))
