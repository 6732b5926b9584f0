"""The rows and constants that `LineGivenX` reads, from the population that x alone gives.

Arrays are (data sets, rows, ...), in standardised units.
"""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.row_source import KEPT_NUMBERS, RowSource
from jaxortho._data.rows import Rows
from jaxortho._inference.problem import Problem
from jaxortho._model.line import LineSurface
from jaxortho._model.line_given_x import LineGivenX
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.shapes import places
from jaxortho._planning.deconvolution import Deconvolved, RowsUnder, deconvolved
from jaxortho._planning.line_start import Cloud
from jaxortho._planning.population_choice import as_parameters
from jaxortho._runtime.array_types import Array, Floats, PerSet, SetMatrices, SetVectors
from jaxortho._runtime.arrays import matvec, namespace
from jaxortho._runtime.status import Code

_DOUBT_POINTS = 256


def may_integrate(surface: LineSurface) -> bool:
    """Whether x alone can fix the population."""
    return Shortcut.GIVEN_X in surface.shortcuts and surface.noise.scatter in ("vertical", None)


def given_x(problem: Problem, cloud: Cloud, normal: SetVectors, scatter: PerSet) -> Problem:
    """A problem of `LineGivenX`, with its rows and constants prepared. The start has this `normal` and `scatter`."""
    surface, constants, source = cast(LineGivenX, problem.posterior.likelihood), problem.constants, problem.source
    population, status = deconvolved(surface, cloud, source, constants.count), problem.status.copy()
    status.flag(Code.NOT_CONVERGED, ~population.found, "The search for the population of true x did not converge.")
    prepare = partial(_rows_given_x, surface, population)
    sample = prepare(problem.sample)
    if problem.row_count.max() <= sample.size and not (source.streamed or source.distributed):
        source = RowSource.of(sample, source.engine)
    elif problem.row_count.sum() * (sample.z.shape[1] + sample.var.shape[1]) <= KEPT_NUMBERS:
        source = source.transformed(prepare).kept()
    else:
        source = source.transformed(prepare)
    constants = constants._replace(
        extra=_constants(surface, population, constants.frame, problem.sample, normal, scatter)
    )
    problem = replace(problem, constants=constants, source=source, sample=sample, status=status)
    if source.engine.batch:  # it keeps no population
        return problem
    doubt, before = _population_doubt(surface, population, constants.frame), places(problem.posterior.shapes)["x_mean"]
    return replace(problem, unsampled=np.pad(doubt, ((0, 0), (before.start, 0), (0, 0))))


def _rows_given_x(surface: LineSurface, population: Deconvolved, rows: Rows) -> Rows:
    given, xp = RowsUnder(surface, population.trend, population.cov, rows), namespace(rows.z)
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
    given, normal = RowsUnder(surface, population.trend, population.cov, sample), normal[:, [*surface.noisy, surface.p]]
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
