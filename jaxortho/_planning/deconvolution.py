"""A wide Gaussian population from the measured x alone, and the rows that `LineGivenX` reads.

The noisy x of a row is N(B e, P + T_xx). With W and h as in `_model/line_given_x.py`, the score of P is
sum (h h' - W) / 2 and that of B is sum h e'. Fisher's scoring needs the sum of W (x) W over the rows. Each W is taken
as a multiple w of their mean A, which leaves a step that costs no more than one row's inverse:

    dP = inv(A) [sum (h h' - W)] inv(A) / sum w**2,        dB = inv(A) [sum h e'] inv(sum w e e').

Arrays are (data sets, rows, ...), in standardised units.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, covariance_matrices
from jaxortho._inference.problem import Problem
from jaxortho._model.line import LineSurface
from jaxortho._model.line_given_x import LineGivenX
from jaxortho._model.population import detrended, without_noise
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.shapes import places
from jaxortho._planning.line_start import Cloud
from jaxortho._planning.population_choice import as_parameters
from jaxortho._runtime.array_types import Array, Floats, PerSet, SetMatrices, SetVectors
from jaxortho._runtime.arrays import matvec, namespace, outer, to_host
from jaxortho._thresholds import POPULATION_NEAR_ENOUGH, POPULATION_PRIOR_ROWS

_MOST_STEPS, _DOUBT_POINTS = 60, 256
_KEPT = 2**25  # numbers of prepared rows. More are prepared again in each pass


class Deconvolved(NamedTuple):
    trend: SetMatrices  # B, (noisy, 1 + exact)
    cov: SetMatrices  # P
    root: SetMatrices  # of inv(A)
    doubt: PerSet  # of an entry of P off the diagonal, in units of that root
    mean_doubt: SetMatrices  # a root of inv(sum w e e')


class _Sums(NamedTuple):
    inverses: SetMatrices
    pulls: SetMatrices  # h h'
    across: SetMatrices  # h e'
    design: SetMatrices  # w e e'
    squares: PerSet  # w**2


def may_integrate(surface: LineSurface) -> bool:
    """Whether x alone can fix the population."""
    return Shortcut.GIVEN_X in surface.shortcuts and surface.noise.scatter in ("vertical", None)


def given_x(problem: Problem, cloud: Cloud, normal: SetVectors, scatter: PerSet) -> Problem:
    """A problem of `LineGivenX`, with its rows and constants prepared. The start has this `normal` and `scatter`."""
    surface, constants, source = cast(LineGivenX, problem.posterior.likelihood), problem.constants, problem.source
    population = _deconvolved(surface, cloud, source, constants.count)
    prepare = partial(_rows_given_x, surface, population)
    sample, extra = (
        prepare(problem.sample),
        _constants(surface, population, constants.frame, problem.sample, normal, scatter),
    )
    if problem.row_count.max() <= sample.size and not (source.streamed or source.distributed):
        source = RowSource.of(sample, source.engine)
    else:
        source = source.transformed(prepare)
        source = (
            source.kept() if problem.row_count.sum() * (sample.z.shape[1] + sample.var.shape[1]) <= _KEPT else source
        )
    doubt, values = _population_doubt(surface, population, constants.frame), places(problem.posterior.shapes)
    unsampled = np.pad(doubt, ((0, 0), (values["x_mean"].start, 0), (0, 0)))
    return replace(
        problem, constants=constants._replace(extra=extra), source=source, sample=sample, unsampled=unsampled
    )


class _GivenX:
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
        return to_host(
            _Sums(self.total(self.inverse, weight), weighed @ self.pull, weighed @ self.design, design, squares)
        )  # type: ignore[no-any-return]

    def gain_and_errors(self, cov: SetMatrices) -> tuple[Floats, Floats]:
        """W T_x', and the true point's errors. Those are T_x W P, in which a huge bar cancels no digits."""
        xp, gain = namespace(self.inverse), self.inverse @ self.errors[..., :-1, :]
        with_x = gain.mT @ cov[:, None]
        of_y = self.errors[..., -1:, -1:] - self.errors[..., -1:, :-1] @ gain[..., -1:]
        return gain, xp.concatenate([with_x, xp.concatenate([with_x[..., -1:, :].mT, of_y], -2)], -1)


def _deconvolved(surface: LineSurface, cloud: Cloud, source: RowSource, count: PerSet) -> Deconvolved:
    """Each data set stops by itself, so that it gives the same alone as in a batch."""
    noisy, size = list(surface.noisy), len(surface.noisy)
    slopes, observed = detrended(surface, cloud.cov)
    cov = without_noise(observed, cloud.noise[:, noisy][:, :, noisy])
    centre = cloud.mean[:, noisy] - matvec(slopes, cloud.mean[:, list(surface.noiseless)])
    trend, root = (
        np.concatenate([centre[..., None], slopes], -1),
        np.linalg.cholesky(cov + cloud.noise[:, noisy][:, :, noisy]),
    )
    length, before = np.ones((len(count), 1, 1)), np.full(len(count), np.inf)
    # The mean takes its rows' worth of freedom from the covariance.
    spare = np.maximum(1 - trend.shape[-1] / count, 0.5)[:, None, None]
    for _ in range(_MOST_STEPS):
        sums = source.add(source.engine.each(partial(_sums, surface, trend, cov, root), source.read()))
        level = (sums.inverses * (root @ root.mT)).sum((1, 2)) / (size * count)  # the mean of w, which is to be 1
        information, design = sums.squares / level**2, sums.design / level[:, None, None]
        # Axes in which A is the identity, and P is diagonal with the `shares` of x's variance that are not noise.
        white = np.linalg.cholesky(sums.inverses / count[:, None, None])
        shares, axes = np.linalg.eigh(white.mT @ cov @ white)
        root, shares = np.linalg.solve(white.mT, axes), np.maximum(shares, 1e-12)
        score = root.mT @ (sums.pulls - spare * sums.inverses) @ root
        score += POPULATION_PRIOR_ROWS * np.eye(size) * (1 / shares - 1)[:, None]
        step = score / (information[:, None, None] + POPULATION_PRIOR_ROWS / outer(shares, shares))
        mean_doubt = np.linalg.inv(np.linalg.cholesky(design + 1e-12 * count[:, None, None] * np.eye(design.shape[-1])))
        mean_step = root.mT @ sums.across @ mean_doubt.mT
        to_go = (0.5 * (score * step).sum((1, 2)) + np.square(mean_step).sum((1, 2))) / size
        moving = (to_go > POPULATION_NEAR_ENOUGH**2)[:, None, None]
        if not moving.any():
            break
        length, before = np.where((to_go > before)[:, None, None], length / 2, length), to_go
        grown, turn = np.linalg.eigh(np.eye(size) + length * step / np.sqrt(outer(shares, shares)))
        moved = root * np.sqrt(shares)[:, None] @ turn * np.sqrt(np.maximum(grown, 0.25))[:, None]
        cov = np.where(moving, moved @ moved.mT, cov)
        trend = trend + moving * length * root @ mean_step @ mean_doubt
    # The symmetric root does not depend on the order or the signs of the axes.
    symmetric = np.linalg.svd(root)
    root = symmetric.U * symmetric.S[:, None] @ symmetric.U.mT
    return Deconvolved(trend, cov, root, 1 / np.sqrt(information * spare[:, 0, 0]), mean_doubt)


def _sums(surface: LineSurface, trend: SetMatrices, cov: SetMatrices, root: SetMatrices, rows: Rows) -> _Sums:
    return _GivenX(surface, trend, cov, rows).sums(root)


def _rows_given_x(surface: LineSurface, population: Deconvolved, rows: Rows) -> Rows:
    given, xp = _GivenX(surface, population.trend, population.cov, rows), namespace(rows.z)
    true_x = (given.mean + given.pull @ population.cov).mT
    true_y = rows.z[:, -1:] - (given.errors[..., -1, :-1] * given.pull).sum(-1)[:, None]
    errors = given.gain_and_errors(population.cov)[1][..., *np.triu_indices(len(surface.noisy) + 1)]
    return rows._replace(
        z=xp.concatenate([true_x, true_y, given.design.mT[:, 1:], (given.pull @ population.root).mT], 1),
        var=errors.mT,
        cross={},
    )


def _constants(
    surface: LineGivenX, population: Deconvolved, frame: Frame, sample: Rows, normal: SetVectors, scatter: PerSet
) -> dict[str, Array]:
    """The typical row is a mean by the weight that each has in a fit with this `normal` and variance of `scatter`."""
    given, normal = _GivenX(surface, population.trend, population.cov, sample), normal[:, [*surface.noisy, surface.p]]
    gain, errors = given.gain_and_errors(population.cov)
    variance = np.vecdot(matvec(errors, normal[:, None]), normal[:, None]) + scatter[:, None]
    weight = sample.weight / np.maximum(variance, 1e-300 + 1e-12 * variance.max(1, keepdims=True))
    weight = weight / weight.sum(1, keepdims=True)
    typical = {
        "gain": population.root.mT @ given.total(gain, weight),
        "x_errors": given.total(errors[..., :-1, :-1], weight),
    }
    doubts = {"doubt": population.doubt, "mean_doubt": population.mean_doubt}
    return typical | doubts | _parameters(surface, frame, population.trend, population.cov)


def _parameters(surface: LineSurface, frame: Frame, trend: Floats, cov: Floats) -> dict[str, Array]:
    return {
        name: own for name, own in as_parameters(surface, frame, trend[..., 0], trend[..., 1:], cov).items() if own.size
    }


def _population_doubt(surface: LineGivenX, population: Deconvolved, frame: Frame) -> SetMatrices:
    """A root of the covariance of the population's parameters, (data sets, parameters, random steps)."""
    rng, size, small = np.random.default_rng(0), len(surface.noisy), 1e-6
    square, wide = (
        rng.standard_normal((_DOUBT_POINTS, 1, size, width)) for width in (size, population.trend.shape[-1])
    )
    change = population.root @ (square + square.mT) @ population.root * (0.5**0.5 * population.doubt[:, None, None])
    moved = population.trend + small * population.root @ wide @ population.mean_doubt, population.cov + small * change
    here, there = _parameters(surface, frame, population.trend, population.cov), _parameters(surface, frame, *moved)
    steps = [(there[name] - here[name]).reshape(_DOUBT_POINTS, len(population.cov), -1) for name in here]
    return np.moveaxis(np.concatenate(steps, -1), 0, -1) / (small * _DOUBT_POINTS**0.5)
