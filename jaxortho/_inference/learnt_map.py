"""A map from a sampler's coordinates to the whitened ones, learnt from draws that came out poorly.

It is triangular, so its Jacobian is constant. For a few parameters of a user's function it is quadratic, which
straightens bent ridges such as a power law's. Its array is (data sets, outputs, inputs + 1), with that last axis
twice if it is quadratic. The extra input is the constant 1.

It saves some fits of curves that their rows hardly determine. See benchmarks/ablations.py.
"""

import numpy as np

from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.arrays import namespace


def identity(members: int, size: int, quadratic: bool) -> Floats:
    learnt_map = np.eye(size, size + 1)
    learnt_map = learnt_map[..., None] * np.eye(size + 1)[-1] if quadratic else learnt_map
    return np.broadcast_to(learnt_map, (members, *learnt_map.shape))


def mapped(learnt_map: Floats | None, z: Floats) -> Floats:
    """For one data set, at one point or at each of many."""
    if learnt_map is None:
        return z
    xp = namespace(learnt_map, z)
    inputs = xp.concatenate([z, xp.ones_like(z[..., :1])], -1)
    if learnt_map.ndim == 3:
        inputs = (inputs[..., None] * inputs[..., None, :]).reshape(*z.shape[:-1], -1)
    return inputs @ learnt_map.reshape(len(learnt_map), -1).T


def _tamed(draws: Floats) -> Floats:
    return np.clip(draws, *np.quantile(draws, [0.005, 0.995], axis=0))


def learn_map(draws: Floats, quadratic: bool) -> Floats:
    """One data set's map, under which its draws (points, size) are about standard normal."""
    draws, (count, size) = np.nan_to_num(draws), draws.shape
    middle, cov = np.median(draws, 0), np.atleast_2d(np.cov(_tamed(draws).T))
    doubt = min(0.01 + 5 * size / count, 1.0)
    root = np.linalg.cholesky((1 - doubt) * cov + doubt * cov * np.eye(size) + 1e-3 * np.eye(size))
    if not quadratic:
        return np.column_stack([root, middle])
    white, inputs = np.linalg.solve(root, (draws - middle).T), np.zeros((size + 1, count))
    learnt_map, inputs[-1] = np.zeros((size, size + 1, size + 1)), 1.0
    for index, own in enumerate(white):
        known = np.append(np.arange(index), size)
        first, second = known[np.array(np.triu_indices(len(known)))]
        terms = inputs[first] * inputs[second]
        learnt_map[index, first, second] = fitted = np.linalg.solve(
            terms @ terms.T + 10 * np.eye(len(terms)), terms @ own
        )
        learnt_map[index, index, -1] = spread = max(_tamed(own - fitted @ terms).std(), 0.03)
        inputs[index] = (own - fitted @ terms) / spread
    learnt_map = np.einsum("ij,jkl->ikl", root, learnt_map)
    learnt_map[:, -1, -1] += middle
    return learnt_map
