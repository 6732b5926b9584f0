"""Closed-form starts for a line, and what the moments say about whether it is identified.

With the columns' covariance S and a typical row's noise N, both (data sets, columns, columns), the start's normal n
solves (S - k N) n = 0. The largest such k gives orthogonal regression, and k = 1 the corrected moments (Fuller 1987).
"""

from typing import NamedTuple

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.overview import moments_of
from jaxortho._data.rows import Rows, covariance_matrices, pick
from jaxortho._runtime.array_types import (
    UNUSED,
    Floats,
    Mask,
    Numbers,
    OverRows,
    PerSet,
    SetMask,
    SetMatrices,
    SetRows,
    SetVectors,
)
from jaxortho._runtime.arrays import diagonal, matvec, upper_factor, weighted_quantile
from jaxortho._thresholds import COLLINEAR, FAR_ROW, LOST_IN_NOISE_Z, NO_THINNEST, ROUND


class Cloud(NamedTuple):
    """The standardised data in brief."""

    mean: SetVectors
    root: SetMatrices  # triangular; root.T @ root is the covariance
    noise: SetMatrices  # a typical row's error covariance

    @property
    def cov(self) -> SetMatrices:
        return self.root.mT @ self.root


def cloud_of(rows: Rows, weight: SetRows) -> Cloud:
    count, mean, factor = moments_of(rows.z, weight)

    def average(entry: SetRows) -> Floats:
        if entry.shape[-1] == 1:
            return entry
        return (entry @ weight[..., None] if entry.ndim == 3 else (entry * weight).sum(-1)[:, None]) / count.reshape(
            -1, *[1] * (entry.ndim - 1)
        )

    typical = Rows(UNUSED, average(rows.var), {pair: average(entry) for pair, entry in rows.cross.items()}, UNUSED)
    return Cloud(mean, factor / np.sqrt(count)[:, None, None], covariance_matrices(typical)[:, 0])


def precision_weights(rows: Rows) -> SetRows:
    """Weights under which a few rows with huge errors cannot swamp the moments."""
    total = rows.var.sum(1)
    if total.shape[-1] == 1:
        return rows.weight
    typical = np.exp((np.log(total + 1e-12) * rows.weight).sum(-1, keepdims=True) / rows.weight.sum(-1, keepdims=True))
    return rows.weight / (1 + total / (10 * typical))


def best_plane(
    cloud: Cloud, noise: SetMatrices, limit: PerSet, frame: Frame, beta: Floats, intercept: Numbers
) -> SetVectors:
    """`plane` with `plane @ (z, 1)` the vertical distance, from the moments less a multiple of `noise`.

    The multiple is the largest that the moments allow (orthogonal regression), or `limit` if that is less
    (corrected moments). `beta` and `intercept` hold fixed values, and NaN where they are free.
    """
    members, width = cloud.mean.shape
    root = np.zeros((members, width + 1, width + 1))
    root[:, :-1, :-1], root[:, -1, :-1], root[:, -1, -1] = cloud.root, cloud.mean, 1.0
    # The planes that respect the fixed values are `span @ a`, with a's last entry 1.
    free = np.flatnonzero(np.isnan(beta))
    span = np.zeros((members, width + 1, len(free) + 2))
    span[:, free, np.arange(len(free))] = span[:, -1, -2] = span[:, -2, -1] = 1.0
    span[:, :-2, -1] = -np.nan_to_num(beta) * frame.spread[:, :-1] / frame.spread[:, -1:]
    if not np.isnan(intercept):
        span[:, -1] = ((frame.centre / frame.spread)[:, None] @ span[:, :-1])[:, 0]
        span[:, -1, -1] -= intercept / frame.spread[:, -1]
        span = np.delete(span, -2, axis=2)
    upper = upper_factor(root @ span)
    index = np.arange(upper.shape[-1])
    upper[:, index, index] = np.where(np.abs(diagonal(upper)) < 1e-17, 1e-17, diagonal(upper))
    inverse = np.linalg.inv(upper)
    whitened = span @ inverse
    shares, axes = np.linalg.eigh(whitened[:, :-1].mT @ noise @ whitened[:, :-1])
    removed = np.minimum(shares * limit[:, None], (1 - 1e-13) * shares / np.maximum(shares[:, -1:], 1e-300))
    plane = matvec(whitened, matvec(axes, (axes[:, -1] + 1e-15) / (1 - removed)))
    return plane / plane[:, -2:-1]


def inlier_weights(rows: Rows, noise: Floats) -> OverRows:
    """The rows' weights, less those far from the plane with the least median distance."""
    rng = np.random.default_rng(0)
    width, present = rows.z.shape[1], rows.weight > 0
    order = np.argsort(np.where(present, (np.arange(rows.size) * 0.618034) % 1, 2.0), -1)
    available = np.minimum(present.sum(-1), 256)[:, None]
    few = pick(rows, np.take_along_axis(order, np.arange(min(256, rows.size)) % available, -1)).z
    chosen = (rng.random(100 * width) * available).astype(int)
    corners = np.take_along_axis(few, chosen[:, None], -1).reshape(len(few), width, 100, width).transpose(0, 2, 3, 1)
    normals = np.linalg.svd(corners - corners[:, :, :1])[2][:, :, -1]
    offsets = (normals * corners[:, :, 0]).sum(-1, keepdims=True)
    size = np.sqrt(((normals @ noise) * normals).sum(-1)) + 1e-300
    best = np.argmin(np.median(abs(normals @ few - offsets), -1) / size, -1)[:, None, None]
    distance = abs(np.take_along_axis(normals, best, 1) @ rows.z - np.take_along_axis(offsets, best, 1))[:, 0]
    return rows.weight * (distance <= FAR_ROW * weighted_quantile(distance, rows.weight, 0.5)[:, None] + 1e-12)


def collinear(cloud: Cloud, free: Mask) -> Mask:
    """Which predictors with a free slope are, to rounding, a combination of the others."""
    found = np.zeros((len(cloud.root), len(free)), bool)
    if free.sum() > 1:
        _, singular, axes = np.linalg.svd(cloud.root[:, :, np.flatnonzero(free)], full_matrices=False)
        found[:, free] = ((abs(axes) > 1e-3) & (singular < COLLINEAR)[..., None]).any(1)
    return found


def principal_axes(cloud: Cloud, frame: Frame, noisy: list[int], exact: list[int]) -> tuple[SetVectors, SetMatrices]:
    """Of the noisy columns given the exact ones, in the units of `scale`: rising variances, and axes as rows."""
    root = upper_factor(cloud.root[:, :, exact + noisy])[:, len(exact) :, len(exact) :] if exact else cloud.root
    _, singular, axes = np.linalg.svd(root / frame.metric[:, None, noisy])
    return np.square(singular[:, ::-1]), axes[:, ::-1]


def too_round(variances: SetVectors, count: PerSet) -> SetMask:
    """Whether the data show no thinnest direction: a likelihood-ratio test at 1%."""
    ratio = variances[:, 1] / variances[:, 0]
    no_gap = count * np.log((1 + ratio) ** 2 / (4 * ratio)) < NO_THINNEST
    # A gap that few rows cannot prove is left to widen the intervals, unless the whole cloud is round.
    whole = variances[:, -1] / variances[:, 0]
    return no_gap & ((ratio < ROUND) | (count * np.log((1 + whole) ** 2 / (4 * whole)) < NO_THINNEST))


def lost_in_noise(rows: Rows, noisy: list[int], count: PerSet) -> Mask:
    """Which noisy predictors vary no more than their errors alone would make them."""
    precision = rows.weight[:, None] / np.maximum(rows.var[:, noisy], 1e-30)
    x = rows.z[:, noisy]
    centred = x - (precision * x).sum(-1, keepdims=True) / precision.sum(-1, keepdims=True)
    per_row = (precision * centred * centred).sum(-1) / np.maximum(count - 1, 1)[:, None]
    return per_row < 1 + LOST_IN_NOISE_Z * np.sqrt(2 / count)[:, None]
