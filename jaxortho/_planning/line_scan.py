"""The best direction of a line whose rows have uneven errors. Its sum of squares can have several minima.

For a normal n, the offset is found in closed form, which leaves

    chi2(n) = sum w (n'z - offset)**2,    w = count / (n' C n).

Many directions are tried at once, as two matrix products, and the best few are narrowed down. For one predictor
that finds the least of all. For more it is a search. Arrays are (data sets, directions, ...).
"""

import numpy as np

from jaxortho._data.rows import Rows
from jaxortho._model.row_matrices import error_matrix
from jaxortho._runtime.array_types import Array, Floats, Indices, PerSet, SetMask, SetMatrices, SetRows, SetVectors
from jaxortho._runtime.arrays import matvec
from jaxortho._thresholds import RIVAL_DIRECTION, RIVAL_VALLEY, VALLEYS

_NUMBERS_IN_CACHE = 2**16


class _Profile:
    def __init__(self, rows: Rows, origin: Floats | None) -> None:
        """The line goes through `origin` (data sets, columns), or anywhere if that is None."""
        self.free, self.origin = origin is None, 0 * rows.z[..., 0] if origin is None else origin
        z, self.upper = (rows.z - self.origin[..., None]).swapaxes(0, 1), np.triu_indices(rows.z.shape[1])
        self.doubled, pairs = np.where(np.equal(*self.upper), 1.0, 2.0), list(zip(*self.upper))
        errors = error_matrix(rows._replace(var=rows.var.swapaxes(0, 1)), range(len(z)))
        self.errors = np.stack([np.broadcast_to(errors[i][j], z[0].shape) for i, j in pairs], 1)
        weighed = z * rows.weight
        self.terms = np.stack([*(weighed[i] * z[j] for i, j in pairs), *weighed, rows.weight], 1).mT

    def __call__(self, normals: SetMatrices, members: Indices | slice = slice(None)) -> tuple[SetVectors, SetVectors]:
        """chi2, and the offset of the plane n'z + offset = 0."""
        pairs = normals[..., self.upper[0]] * normals[..., self.upper[1]] * self.doubled
        sums = _weighted_sums(pairs, self.errors[members], self.terms[members])
        squares = np.einsum("bdk,bdk->bd", sums[..., : pairs.shape[-1]], pairs)
        first = np.einsum("bdk,bdk->bd", sums[..., pairs.shape[-1] : -1], normals)
        mean = first / sums[..., -1] * self.free
        chi2 = squares - mean * first
        return np.where(np.isnan(chi2), np.inf, chi2), -mean - matvec(normals, self.origin[members])


def _weighted_sums(pairs: SetMatrices, errors: SetRows, terms: SetMatrices) -> SetMatrices:
    """Of the `terms` over the rows, each divided by its variance along each direction."""
    sums, step = [], max(_NUMBERS_IN_CACHE // (pairs.shape[1] * errors.shape[-1]), 1)
    for start in range(0, len(pairs), step):
        variances = np.matmul(pairs[start : start + step], errors[start : start + step])
        sums.append(np.divide(1.0, variances, out=variances) @ terms[start : start + step])
    return np.concatenate(sums)


def _direction_count(rows: Rows) -> int:
    """The minima of few rows are the narrow ones."""
    return int(np.clip(2**12 // rows.size, 24, 128)) * (rows.z.shape[1] - 1) ** 2


def best_of_all_planes(plane: SetVectors, rows: Rows, origin: Floats | None) -> SetVectors:
    """`plane` (data sets, columns + 1), or one that fits the standardised `rows` better."""
    profile, own = _Profile(rows, origin), _unit(plane[:, None, :-1])
    own_chi2 = profile(own)[0][:, 0]
    search = _around_a_circle if own.shape[-1] == 2 else _over_a_sphere
    normals, radius, doubtful = search(profile, rows, own, own_chi2)
    if len(members := np.flatnonzero(doubtful)):
        normals[members] = _narrow_down(profile, members, normals[members], radius[members])
    chi2, offset = profile(normals)
    each, best = np.arange(len(plane)), chi2.argmin(1)
    found = np.column_stack([normals[each, best], offset[each, best]])
    better = chi2[each, best] < own_chi2 * (1 - 1e-6)
    return np.where(better[:, None], found / found[:, -2:-1], plane)


def _around_a_circle(
    profile: _Profile, rows: Rows, own: SetMatrices, own_chi2: PerSet
) -> tuple[SetMatrices, SetVectors, SetMask]:
    """The deepest minima on a grid, the grid's spacing there, and whether there may be more than one valley."""
    # A row's weight changes near the slope sy / sx, so slopes are spaced evenly in their logarithm across those.
    ratios = rows.var[:, 1] / rows.var[:, 0]
    low, high = (np.clip(0.5 * np.log(end.reduce(ratios, -1, initial=1.0)), -12, 12) for end in (np.fmin, np.fmax))
    low, high = low - 2, high + 2
    rising = np.arctan(np.exp(np.linspace(low, high, _direction_count(rows) // 2, axis=-1)))
    angles = np.concatenate([rising, np.pi - rising[:, ::-1]], -1)
    chi2, _ = profile(np.stack([-np.sin(angles), np.cos(angles)], -1))
    lowest = (chi2 <= np.roll(chi2, 1, -1)) & (chi2 < np.roll(chi2, -1, -1))
    gaps = (np.roll(angles, -1, -1) - angles) % np.pi
    index = np.argsort(np.where(lowest, chi2, np.inf), -1)[:, :VALLEYS]
    angles, radius = (
        np.take_along_axis(array, index, -1) for array in (angles, np.maximum(gaps, np.roll(gaps, 1, -1)))
    )
    normals = np.stack([-np.sin(angles), np.cos(angles)], -1)
    apart = np.arccos(np.minimum(abs(np.vecdot(normals[:, 0], own[:, 0])), 1.0)) > radius[:, 0]
    apart &= own_chi2 < chi2.min(-1)  # then the plane at hand lies in a valley that the grid has missed
    steep = abs(normals[:, 0, 1]) < 2 * radius[:, 0]  # a search in the slope cannot pass through the vertical
    rivals = lowest & (chi2 < np.fmin(chi2.min(-1), own_chi2)[:, None] * _reach(rows))
    return normals, radius, (rivals.sum(-1) > 1) | apart | steep


def _reach(rows: Rows) -> float:
    """By what factor a valley's floor may lie below the grid's point in it. Many rows leave no narrow valleys."""
    return np.inf if rows.size <= 32 else RIVAL_VALLEY


def _over_a_sphere(profile: _Profile, rows: Rows, own: Array, own_chi2: Array) -> tuple[Array, Array, Array]:
    """As `_around_a_circle`, from directions at random."""
    normals = _unit(np.random.default_rng(0).standard_normal((_direction_count(rows), own.shape[-1])))
    chi2, _ = profile(np.broadcast_to(normals, (len(own), *normals.shape)))
    # Where the plane at hand is far better than any other direction, its valley is the only one.
    doubtful = chi2.min(-1) < RIVAL_DIRECTION * own_chi2
    chosen = normals[np.argsort(chi2, -1)[:, :VALLEYS]]
    return chosen, np.full(chosen.shape[:2], 0.4), doubtful


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _narrow_down(profile: _Profile, members: Indices, normals: Floats, radius: Floats) -> Floats:
    """Each candidate moves to the best of a few directions around it, again and again within a smaller radius."""
    count, width = len(normals), normals.shape[-1]
    rng, radius = np.random.default_rng(0), radius[..., None, None]
    for _ in range(7 if width == 2 else 14):
        if width == 2:
            moves, shrink = np.linspace(-1, 1, 7)[:, None] * (normals[..., None, ::-1] * [1, -1]), 1 / 3
        else:
            moves, shrink = np.vstack([np.zeros(width), rng.standard_normal((8 * width, width)) / width**0.5]), 0.7
        trials = _unit(normals[:, :, None] + radius * moves)
        chi2 = profile(trials.reshape(count, -1, width), members)[0].reshape(trials.shape[:3])
        normals, radius = np.take_along_axis(trials, np.argmin(chi2, -1)[..., None, None], 2)[:, :, 0], radius * shrink
    return normals
