"""Solving the corrected equations, by Newton steps from the fit. On a line one step mostly does."""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._arrays import Array, diagonal, matvec, outer, put, take
from jaxortho._calibration.coordinates import Coordinates
from jaxortho._calibration.equations import Equations, Scatter, equations_of, scatter_unknowns
from jaxortho._calibration.examine import Source
from jaxortho._calibration.smooth_bars import smooth_bars
from jaxortho._calibration.thresholds import DISAGREEMENT, LAST_STEP, MOST_STEPS, STENCIL_ERROR
from jaxortho._problem import Problem


class Corrected(NamedTuple):
    """The root of the equations. The surface's part is in the coordinates that were given."""

    step: Array
    cov: Array
    sigma_squared: Array  # NaN where it is no unknown
    sigma_squared_variance: Array
    smoothed: Array  # whether it is that of the second weighting
    solved: Array


def solve(problem: Problem, source: Source, at: Coordinates, smoothed: Array, level: Array) -> Corrected:
    """Bars are `smoothed` where asked, and where the two weightings disagree. Smoothed bars may be made `level`."""
    structure, count, size = source.structure, problem.constants.count, at.root.shape[-1]
    form, members = structure.form, np.arange(problem.members)
    bars = smooth_bars(at.point.frame.standardise(source.sample), level)
    unknowns = scatter_unknowns(structure, source.sample.limit is not None)
    unit = np.square(at.sigma[:, 0]) + np.square(at.sigma_error[:, 0])
    found = np.zeros((len(count), size + unknowns))
    found[:, size : size + 1] = (np.square(at.sigma[:, 0]) / unit)[:, None]
    linear = not form.curved and form.scatter in ("vertical", None) and source.sample.limit is None
    point, going, cov = at.point, np.ones(len(count), bool), np.zeros((*found.shape, found.shape[1]))
    for number in range(MOST_STEPS):
        scatter = Scatter(found[:, size:], unit)
        equations = source.total(equations_of, point, scatter, bars, width=1 + 4 * len(form.noisy))
        steps, joint = _newton_steps(equations, found[:, size:])
        if number == 0:
            smoothed = smoothed | _disagree(steps[..., :size], joint[:, :, :, :size, :size])
        which = smoothed.astype(int)
        step, own_cov = steps[members, which], joint[members, which, which]
        # No further than one row could tell, nor than the scatter's trend can be trusted to be linear.
        length = np.maximum(abs(matvec(at.root, step[:, :size])).max(1), 2 * abs(step[:, size + 1 :]).sum(1))
        found[going] += (step / np.maximum(length, 1.0)[:, None])[going]
        cov[going] = own_cov[going]
        in_errors = np.square(step) / diagonal(own_cov)
        left = (in_errors[:, :size] / 10 if linear else in_errors).max(1) / np.sqrt(count)
        going &= np.isfinite(left) & ((left > LAST_STEP) | (length > 1))
        if not going.any():
            break
        point = at.moved(problem, np.nan_to_num(found[:, :size]))
    solved = ~going & np.isfinite(found.sum(1) + cov.sum((1, 2)))
    sigma = (found[:, size] * unit, cov[:, size, size] * unit**2) if unknowns else (np.nan * unit,) * 2
    return Corrected(found[:, :size], cov[:, :size, :size], *sigma, smoothed, solved)


def solve_some(problem: Problem, source: Source, at: Coordinates, which: Array, *choices: Array) -> Corrected:
    """`solve` for the data sets in the mask `which`. The others are not `solved`."""
    members = np.flatnonzero(which)
    found = solve(problem.take(members), source.take(members), at.take(members), *take(choices, members))
    return put(None, members, found, len(which))  # type: ignore[no-any-return]


def _newton_steps(equations: Equations, scatter: Array) -> tuple[Array, Array]:
    """Both weightings' steps (data sets, 2, u), and the covariances of and between them (data sets, 2, 2, u, u)."""
    value, derivative = np.array(equations.value), np.array(equations.derivative)
    count, _, size = value.shape
    meat = equations.covariance.reshape(count, 2, size, 2, size).swapaxes(2, 3)
    variances = diagonal(meat[:, [0, 1], [0, 1]])
    sigma = size - scatter.shape[1]
    if scatter.shape[1] == 2:
        # A standard normal prior on the trend, which means nothing where there is no scatter.
        stiffness = variances[..., -1] / (abs(derivative[..., -1, -1]) + 1e-6 * variances[..., -1] ** 0.5)
        value[..., -1] -= stiffness * scatter[:, 1:]
        derivative[..., -1, -1] -= stiffness
    scale = variances**-0.5
    scaled = derivative * scale[..., None]
    usable = np.isfinite(scaled.sum((-1, -2), keepdims=True))
    usable &= np.linalg.slogdet(np.where(usable, scaled, 0.0)).sign[..., None, None] != 0
    inverse = np.where(usable, np.linalg.inv(np.where(usable, scaled, np.eye(size))), np.nan) * scale[..., None, :]
    steps = -matvec(inverse, value)
    if scatter.shape[1]:
        # Where sigma**2 would fall below 0, its own equation gives way.
        short = np.minimum(scatter[:, :1] + steps[..., sigma], 0.0)
        steps -= inverse[..., sigma] * (short / inverse[..., sigma, sigma])[..., None]
    joint = inverse[:, :, None] @ meat @ inverse.mT[:, None]
    error = STENCIL_ERROR * matvec(inverse, equations.last_term)
    return steps, joint + outer(error[:, :, None], error[:, None])


def _disagree(steps: Array, joint: Array) -> Array:
    """Hausman's test. A difference of a seventh of a standard error counts as none."""
    gap, size = np.nan_to_num(steps[:, 0] - steps[:, 1]), steps.shape[-1]
    cov = 1.02 * joint[:, 0, 0] + joint[:, 1, 1] - joint[:, 0, 1] - joint[:, 1, 0]
    squares = (gap * np.linalg.solve(np.nan_to_num(cov) + 1e-9 * np.eye(size), gap[..., None])[..., 0]).sum(1)
    return squares > scipy.special.chdtri(size, DISAGREEMENT)
