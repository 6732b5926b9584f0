"""Solving the corrected equations, by Newton steps from the fit. On a line one step mostly does."""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._calibration.coordinates import Coordinates
from jaxortho._calibration.equations import FACTOR, SIGMA, TREND, Equations, NoiseUnknowns, equations_of, free_noise
from jaxortho._calibration.runner import KernelRunner
from jaxortho._calibration.smooth_bars import smooth_bars
from jaxortho._inference.problem import Problem
from jaxortho._runtime.array_types import Array, Floats, Mask, PerSet, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import diagonal, matvec, outer, put, take
from jaxortho._thresholds import DISAGREEMENT, LAST_STEP, MOST_STEPS, STENCIL_ERROR


class Corrected(NamedTuple):
    """The root of the equations. The surface's part is in the coordinates that were given."""

    step: SetVectors
    cov: SetMatrices
    sigma_squared: PerSet  # NaN where it is no unknown
    sigma_squared_variance: PerSet
    smoothed: SetMask  # whether it is that of the second weighting
    solved: SetMask


class Plan(NamedTuple):
    """For each data set."""

    smoothed: SetMask  # take the second weighting. It is also taken where the two disagree
    level: SetMask  # make its bars the same for every row
    factor: PerSet  # where the search for the bars' factor starts
    from_readings: SetVectors  # as in `NoiseUnknowns`
    straight: SetMask  # step in the parameters themselves, since the root may lie beyond a bound


def _solve(problem: Problem, runner: KernelRunner, at: Coordinates, plan: Plan) -> Corrected:
    structure, count, size = runner.structure, problem.constants.count, at.root.shape[-1]
    surface = structure.surface
    bars = smooth_bars(at.point.frame.standardise(runner.sample), surface.noisy, plan.level)
    free = free_noise(structure, runner.sample.limit is not None)
    unit = np.square(at.sigma[:, 0]) + np.square(at.sigma_error[:, 0]) + 1e-300
    found = np.zeros((len(count), size + 3))
    noise = found[:, size:]  # a view
    noise[:, FACTOR], noise[:, SIGMA] = plan.factor if FACTOR in free else 1.0, np.square(at.sigma[:, 0]) / unit
    linear = not surface.curved and surface.noise.scatter != "orthogonal" and runner.sample.limit is None
    point, going, cov = at.point, np.arange(len(count)), np.zeros((*found.shape, found.shape[1]))
    smoothed, in_errors = plan.smoothed.copy(), np.zeros_like(found)
    for number in range(MOST_STEPS):
        own_noise, own_bars = take((NoiseUnknowns(noise.copy(), unit, plan.from_readings), bars), going)
        equations = runner.take(going).total(equations_of, point, own_noise, own_bars, width=1 + 4 * len(surface.noisy))
        steps, joint = _newton_steps(equations, own_noise.unknowns, free)
        # With limits the smoothed weighting has too much stencil error to judge the other by.
        if number == 0 and runner.sample.limit is None:
            smoothed |= _disagree(steps[..., :size], joint[..., :size, :size], runner.rows)
        each, which = np.arange(len(going)), smoothed[going].astype(int)
        step, cov[going] = steps[each, which], joint[each, which, which]
        # No further than one row could tell, than the trend is linear, or than leaves the bars a twentieth.
        in_position = np.abs(matvec(at.root[going], step[:, :size])).max(1) * ~plan.straight[going]
        lengths = in_position, 2 * abs(step[:, size + TREND])
        length = np.max([*lengths, -step[:, size + FACTOR] / noise[going, FACTOR] / 0.95], 0)
        found[going] += step / np.maximum(length, 1.0)[:, None]
        noise[:, SIGMA], variances = np.maximum(noise[:, SIGMA], 0.0), diagonal(cov[going])
        in_errors[going] = np.where(variances == 0, 0.0, np.square(step) / variances)
        left = (in_errors[going, :size] / 10 if linear else in_errors[going]).max(1) / np.sqrt(count[going])
        going = going[np.isfinite(left) & ((left > LAST_STEP) | (length > 1) | (abs(step[:, size + FACTOR]) > 0.2))]
        if not len(going):
            break
        point = at.take(going).moved(problem.take(going), found[going, :size], plan.straight[going])
    # Steps can go to and fro at a scatter of 0, which matters little if the surface keeps still.
    solved = np.isfinite(found.sum(1) + cov.sum((1, 2)))
    solved[going] &= in_errors[going, :size].max(1) < 1
    unit = unit if SIGMA in free else np.nan * unit
    sigma = noise[:, SIGMA] * unit, cov[:, size + SIGMA, size + SIGMA] * unit**2
    return Corrected(found[:, :size], cov[:, :size, :size], *sigma, smoothed, solved)


def corrected_root(problem: Problem, runner: KernelRunner, at: Coordinates, which: SetMask, plan: Plan) -> Corrected:
    """For the data sets in the mask `which`. The others are not `solved`."""
    members = np.flatnonzero(which)
    found = _solve(problem.take(members), runner.take(members), at.take(members), take(plan, members))
    return put(None, members, found, len(which))  # type: ignore[no-any-return]


def _newton_steps(equations: Equations, noise: SetVectors, free: list[int]) -> tuple[SetMatrices, Floats]:
    """Both weightings' steps (data sets, 2, unknowns), and the covariances of and between them (data sets, 2, 2, ...).

    The bars are taken as given, unless the rows scatter less than even they say. Then there is no scatter, and the bars
    shrink to fit, since bars that are too large would correct too much.
    """
    value, derivative = np.array(equations.value), np.array(equations.derivative)
    count, _, rows = value.shape
    size = derivative.shape[-1] - 3
    meat = equations.covariance.reshape(count, 2, rows, 2, rows).swapaxes(2, 3)
    variances = diagonal(meat[:, [0, 1], [0, 1]])
    if TREND in free:
        # A standard normal prior on the trend, which means nothing where there is no scatter.
        stiffness = variances[..., -1] / (abs(derivative[..., -1, -1]) + 1e-6 * variances[..., -1] ** 0.5)
        value[..., -1] -= stiffness * noise[:, TREND, None]
        derivative[..., -1, -1] -= stiffness

    def solved_for(*unknowns: int) -> tuple[SetMatrices, Floats]:
        """The step with these unknowns of the noise, and its derivative in the equations' values.

        Of the others, the factor goes to 1 and a free sigma to 0.
        """
        unknowns = tuple(own for own in unknowns if own in free)
        held = np.zeros((count, 1, size + 3))
        held[:, 0, size + FACTOR], held[:, 0, size + SIGMA] = 1 - noise[:, FACTOR], -noise[:, SIGMA] * (SIGMA in free)
        columns = np.array([*range(size), *(size + own for own in unknowns)])
        used = np.array([*range(size), *(size + free.index(own) for own in unknowns)])
        held[..., columns], inverse, scale = 0.0, np.zeros((count, 2, size + 3, rows)), variances[..., used] ** -0.5
        scaled = derivative[..., used[:, None], columns] * scale[..., None]
        inverse[..., columns[:, None], used] = _inverse(scaled) * scale[..., None, :]
        return held - matvec(inverse, value + matvec(derivative, held)), inverse

    def choose(where: Mask, other: tuple[Array, Array]) -> None:
        steps[where], inverse[where] = other[0][where], other[1][where]

    steps, inverse = solved_for(SIGMA, TREND)
    of_sigma = inverse[..., size + SIGMA, :].copy()
    if (negative := noise[:, None, SIGMA] + steps[..., size + SIGMA] < 0).any():
        choose(negative, solved_for())
    if FACTOR in free:
        shrunk = solved_for(FACTOR)
        factor, spread = noise[:, None, FACTOR] + shrunk[0][..., size + FACTOR], shrunk[1][..., size + FACTOR, :]
        error = np.sqrt((matvec(meat[:, [0, 1], [0, 1]], spread) * spread).sum(-1))
        # Once the bars have shrunk they stay so, or the steps could go back and forth.
        choose((factor + error < 1) | (factor < 1) & (noise[:, None, FACTOR] < 1), shrunk)
    inverse[..., size + SIGMA, :] = of_sigma  # held at 0, it is no less uncertain
    joint = inverse[:, :, None] @ meat @ inverse.mT[:, None]
    bias = STENCIL_ERROR * matvec(inverse, equations.last_term)
    return steps, joint + outer(bias[:, :, None], bias[:, None])


def _inverse(matrices: Floats) -> Floats:
    """NaN where there is none."""
    usable = np.isfinite(matrices.sum((-1, -2), keepdims=True))
    usable &= np.linalg.slogdet(np.where(usable, matrices, 0.0)).sign[..., None, None] != 0
    return np.where(usable, np.linalg.inv(np.where(usable, matrices, np.eye(matrices.shape[-1]))), np.nan)


def _disagree(steps: SetMatrices, joint: Floats, rows: PerSet) -> SetMask:
    """Hausman's test. A difference of a seventh of a standard error counts as none.

    The covariance comes from the rows, so with many parameters the statistic is Hotelling's, and no chi-square.
    """
    gap, size = np.nan_to_num(steps[:, 0] - steps[:, 1]), steps.shape[-1]
    cov = 1.02 * joint[:, 0, 0] + joint[:, 1, 1] - joint[:, 0, 1] - joint[:, 1, 0]
    squares = (gap * np.linalg.solve(np.nan_to_num(cov) + 1e-9 * np.eye(size), gap[..., None])[..., 0]).sum(1)
    spare = np.maximum(rows - size, 1)
    return squares * spare / (size * (rows - 1)) > scipy.special.fdtri(size, spare, 1 - DISAGREEMENT)
