"""A wide Gaussian population from the measured x alone.

The noisy x of a row is N(B e, P + T_xx). With W and h as in `_model/line_given_x.py`, the score of P is
sum (h h' - W) / 2 and that of B is sum h e'. Fisher's scoring needs the sum of W (x) W over the rows. Each W is taken
as a multiple w of their mean A, which leaves a step that costs no more than one row's inverse:

    dP = inv(A) [sum (h h' - W)] inv(A) / sum w**2,        dB = inv(A) [sum h e'] inv(sum w e e').

Arrays are (data sets, rows, ...), in standardised units.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, covariance_matrices
from jaxortho._model.line import LineSurface
from jaxortho._model.population import detrended, without_noise
from jaxortho._planning.line_start import Cloud
from jaxortho._runtime.array_types import Array, Floats, PerSet, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import matvec, namespace, outer, to_host
from jaxortho._thresholds import POPULATION_NEAR_ENOUGH, POPULATION_NOT_FOUND, POPULATION_PRIOR_ROWS

_MOST_STEPS = 100


class Deconvolved(NamedTuple):
    trend: SetMatrices  # B, (noisy, 1 + exact)
    cov: SetMatrices  # P
    root: SetMatrices  # of inv(A)
    doubt: PerSet  # of an entry of P off the diagonal, in units of that root
    mean_doubt: SetMatrices  # a root of inv(sum w e e')
    found: SetMask


class _Sums(NamedTuple):
    inverses: SetMatrices
    pulls: SetMatrices  # h h'
    across: SetMatrices  # h e'
    design: SetMatrices  # w e e'
    squares: PerSet  # w**2


class RowsUnder:
    """A block of rows under a population."""

    def __init__(self, surface: LineSurface, trend: SetMatrices, cov: SetMatrices, rows: Rows) -> None:
        xp, z = namespace(rows.z), rows.z.mT
        self.rows, self.noisy = rows, np.array(surface.noisy)
        self.design = xp.concatenate([xp.ones_like(z[..., :1]), z[..., np.array(surface.noiseless, int)]], -1)
        self.errors = covariance_matrices(rows, (*surface.noisy, surface.p))
        self.inverse = xp.linalg.inv(cov[:, None] + self.errors[..., :-1, :-1])
        self.mean = self.design @ trend.mT
        self.pull = matvec(self.inverse, z[..., self.noisy] - self.mean)

    def total(self, matrices: Floats, weight: Array) -> SetMatrices:
        """Over the rows, which may share one matrix."""
        weight = weight + 0 * self.pull[..., 0]
        weight = weight.sum(1, keepdims=True) if matrices.shape[1] == 1 else weight
        return (weight[:, None] @ matrices.reshape(*matrices.shape[:2], -1)).reshape(len(weight), *matrices.shape[2:])

    def sums(self, root: SetMatrices) -> _Sums:
        weight = self.rows.weight + 0 * self.pull[..., 0]
        multiple = matvec(self.inverse.reshape(*self.inverse.shape[:2], -1), (root @ root.mT).reshape(len(root), -1))
        multiple, weighed = multiple / len(self.noisy), (weight[..., None] * self.pull).mT
        design = (weight * multiple)[:, None] * self.design.mT @ self.design
        squares = (weight * multiple**2).sum(1)
        found = self.total(self.inverse, weight), weighed @ self.pull, weighed @ self.design, design, squares
        return _Sums(*to_host(found))

    def gain_and_errors(self, cov: SetMatrices) -> tuple[Floats, Floats]:
        """W T_x', and the true point's errors. Those are T_x W P, in which a huge bar cancels no digits."""
        xp, gain = namespace(self.inverse), self.inverse @ self.errors[..., :-1, :]
        with_x = gain.mT @ cov[:, None]
        of_y = self.errors[..., -1:, -1:] - self.errors[..., -1:, :-1] @ gain[..., -1:]
        return gain, xp.concatenate([with_x, xp.concatenate([with_x[..., -1:, :].mT, of_y], -2)], -1)


class _Step(NamedTuple):
    """A step of Fisher's scoring, along axes in which A is the identity and P is diagonal."""

    root: SetMatrices  # those axes: a root of inv(A)
    shares: SetVectors  # P's diagonal: the shares of x's variance that are not noise
    of_cov: SetMatrices
    of_trend: SetMatrices
    length: PerSet  # in standard errors, for one predictor
    doubt: PerSet
    mean_doubt: SetMatrices


def _step(sums: _Sums, cov: SetMatrices, last_root: SetMatrices, count: PerSet) -> _Step:
    """The `sums` have w relative to the `last_root`."""
    size, design_size = sums.across.shape[1:]
    mean_multiple = (sums.inverses * (last_root @ last_root.mT)).sum((1, 2)) / (size * count)
    information, design = sums.squares / mean_multiple**2, sums.design / mean_multiple[:, None, None]
    white = np.linalg.cholesky(sums.inverses / count[:, None, None])
    shares, axes = np.linalg.eigh(white.mT @ cov @ white)
    root, shares = np.linalg.solve(white.mT, axes), np.maximum(shares, 1e-12)

    spare = np.maximum(1 - design_size / count, 0.5)  # the share of the rows' freedom that the mean leaves
    score = root.mT @ (sums.pulls - spare[:, None, None] * sums.inverses) @ root
    score += POPULATION_PRIOR_ROWS * np.eye(size) * (1 / shares - 1)[:, None]
    of_cov = score / (information[:, None, None] + POPULATION_PRIOR_ROWS / outer(shares, shares))

    mean_doubt = np.linalg.inv(np.linalg.cholesky(design + 1e-12 * count[:, None, None] * np.eye(design_size)))
    white_step = root.mT @ sums.across @ mean_doubt.mT
    length = np.sqrt((0.5 * (score * of_cov).sum((1, 2)) + np.square(white_step).sum((1, 2))) / size)
    return _Step(
        root, shares, of_cov, root @ white_step @ mean_doubt, length, (information * spare) ** -0.5, mean_doubt
    )


def _moved_cov(step: _Step, share: SetMatrices) -> SetMatrices:
    """After that `share` of the step. No variance falls below a quarter of what it was."""
    relative = share * step.of_cov / np.sqrt(outer(step.shares, step.shares))
    factors, turn = np.linalg.eigh(np.eye(relative.shape[-1]) + relative)
    root = step.root * np.sqrt(step.shares)[:, None] @ turn * np.sqrt(np.maximum(factors, 0.25))[:, None]
    return root @ root.mT


def deconvolved(surface: LineSurface, cloud: Cloud, source: RowSource, count: PerSet) -> Deconvolved:
    """From the moments on. Each data set stops by itself, so that it gives the same alone as in a batch."""
    noisy, (slopes, observed) = list(surface.noisy), detrended(surface, cloud.cov)
    noise = cloud.noise[:, noisy][:, :, noisy]
    centre = cloud.mean[:, noisy] - matvec(slopes, cloud.mean[:, list(surface.noiseless)])
    trend, cov = np.concatenate([centre[..., None], slopes], -1), without_noise(observed, noise)
    root: SetMatrices = np.linalg.cholesky(cov + noise)
    before: PerSet = np.full(len(count), np.inf)
    share = np.ones((len(count), 1, 1))
    for _ in range(_MOST_STEPS):
        sums = source.add(source.engine.each(partial(_sums, surface, trend, cov, root), source.read()))
        step = _step(sums, cov, root, count)
        root, moving = step.root, (step.length > POPULATION_NEAR_ENOUGH)[:, None, None]
        if not moving.any():
            break
        # Where one column's bars are far more uneven than the others', a whole step overshoots.
        share, before = np.where((step.length > 1.01 * before)[:, None, None], share / 2, share), step.length
        trend, cov = trend + moving * share * step.of_trend, np.where(moving, _moved_cov(step, share), cov)
    # The symmetric root does not depend on the order or the signs of the axes.
    axes, sizes, _ = np.linalg.svd(root)
    return Deconvolved(
        trend, cov, axes * sizes[:, None] @ axes.mT, step.doubt, step.mean_doubt, step.length < POPULATION_NOT_FOUND
    )


def _sums(surface: LineSurface, trend: SetMatrices, cov: SetMatrices, root: SetMatrices, rows: Rows) -> _Sums:
    return RowsUnder(surface, trend, cov, rows).sums(root)
