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


def observed_covariance(problem: Problem, at: Coordinates, rows: PerSet) -> tuple[SetMatrices, PerSet]:
    """Of the surface's coordinates, and of sigma over the model's own. The rows count at their mean leverage."""
    posterior, size = problem.posterior, at.root.shape[-1]
    surface, of_sigma = posterior.of_surface, posterior.parameter_map.entries_of(Role.SCATTER)
    steps = at.whole_root @ (np.linalg.pinv(at.root[:, surface]) @ at.whole_root[:, surface]).mT
    if of_sigma.sum() == 1:
        along = at.whole_root[:, of_sigma][:, 0]
        steps = np.concatenate(
            [steps, matvec(at.whole_root, along / np.linalg.norm(along, axis=1)[:, None])[..., None]], -1
        )
    observed = products_of_scores(problem, at.position, np.nan_to_num(np.asarray(steps).mT))
    observed = np.nan_to_num(observed) / np.maximum(1 - size / rows, 0.1)[:, None, None]
    return observed[:, :size, :size], observed[:, -1, -1] if of_sigma.sum() == 1 else np.ones(len(rows))
