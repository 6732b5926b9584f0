"""From what the rows show to the change in a rule's answer.

The data's share of the posterior is a Gaussian near the fit. Calibration gives that Gaussian another centre and a
larger covariance, and multiplies it by the prior again. The draws, or the optimum, then take the affine map from the
old product to the new one.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxortho._calibration.by_groups import GroupEvidence
from jaxortho._calibration.by_scores import observed_covariance
from jaxortho._calibration.case import Case
from jaxortho._calibration.coordinates import Coordinates, LocalPrior
from jaxortho._calibration.corrected import Corrected
from jaxortho._calibration.findings import Signs
from jaxortho._calibration.sandwich import covariances, few_rows_factor, student_factor
from jaxortho._inference.problem import Problem
from jaxortho._runtime.array_types import Array, Numbers, PerSet, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import matrix_function, matvec, outer
from jaxortho._thresholds import LEAST_FLOOR, POSTERIOR_EXCESS, TILT_CURED


class Adjustment(NamedTuple):
    """The surface's coordinates t become `move + stretch @ t`. Sigma**2 moves and widens likewise."""

    move: SetVectors
    stretch: SetMatrices
    sigma_move: SetVectors  # (1,)
    sigma_widening: SetVectors  # (1,)


class _Evidence(NamedTuple):
    """What the rows say of the surface's coordinates, in which the model's own covariance is the identity."""

    centre: SetVectors
    cov: SetMatrices
    alone: SetMask  # whether that is without the prior. If not, the centre is the fit's own


class _Trust(NamedTuple):
    """How the variances along the evidence's axes are taken. Each field has an entry for each data set."""

    floor: Numbers = 1.0  # one below 1 rises towards it by this share
    allowed: Numbers = 0.0  # one above 1 falls by this, which the rule has allowed for already
    caution: Numbers = 1.0  # one far above 1 rises by this factor

    def __call__(self, variances: SetVectors) -> SetVectors:
        floor, allowed, caution = (np.reshape(own, (-1, 1)) for own in self)
        variances = np.maximum(variances, 0.0)
        variances = variances + floor * np.maximum(1 - variances, 0.0) - np.clip(variances - 1, 0.0, allowed)
        return variances * caution ** np.maximum(1 - 1 / variances, 0.0)


def for_surface(case: Case, signs: Signs, corrected: Corrected | None) -> Adjustment:
    sums, size = case.examined.sums, case.at.root.shape[-1]
    spare = np.fmax(1 - size / sums.information, 0.1)  # the jackknife errs wide by its inverse
    # The pulls of limits and outliers are only near the model's own, so their pattern counts and not their size.
    level = np.where(
        case.surface.noise.has_outliers | case.posed.overview.has_limits, sums.information / sums.squares, 1.0
    )
    cov, unseen = covariances(sums, case.prior.precision, spare * level)
    evidence = _evidence(cov + unseen, case.sound)
    if corrected:
        step, cov, solved = corrected.step, corrected.cov * spare[:, None, None] + unseen, corrected.solved
        if case.least_squares:
            # The estimate is least squares by definition, so its errors must reach to where the truth may be.
            step, cov = 0 * step, cov + outer(step, step)
        evidence.centre[solved], evidence.cov[solved], evidence.alone[solved] = step[solved], cov[solved], True
    if case.least_squares and case.surface.curved:
        bias = curvature_bias(case)[case.sound]
        evidence.cov[case.sound] += outer(bias, bias)
    trust = _Trust()
    if case.options.needs.unbounded:
        # A posterior is Student's t, and so wider than its curvature says by about this.
        trust = trust._replace(allowed=np.nan_to_num(1 / spare - 1 + POSTERIOR_EXCESS / sums.information))
    if signs.uneven.found.any():
        trust = trust._replace(floor=np.where(signs.uneven.found, _least_floor(case, evidence.cov), 1.0))
    if signs.bend.suspected.any():
        trust = trust._replace(caution=np.where(signs.bend.suspected, few_rows_factor(sums), 1.0))
    return Adjustment(*_with_prior(evidence, trust, case.prior), *_for_sigma(case, corrected))


def curvature_bias(case: Case) -> SetVectors:
    """How far a bend pulls least squares off. It set the scores' sum to 0, but without the distances' mean."""
    sums = case.examined.sums
    bias = matvec(matrix_function(sums.bread, lambda sizes: np.maximum(sizes, 1e-12) ** -0.5), sums.gradient)
    return np.where(case.posed.problem.at_bound(case.at.position)[:, None], 0.0, bias)


def for_any_likelihood(problem: Problem, at: Coordinates, prior: LocalPrior, sound: Array, rows: PerSet) -> Adjustment:
    """Without residuals to read, the plain sandwich is all."""
    observed, of_sigma = observed_covariance(problem, at, rows)
    trust = _Trust(allowed=POSTERIOR_EXCESS / rows if problem.posterior.parameter_map.sampled else 0.0)
    move, stretch = _with_prior(_evidence(observed + prior.precision, sound), trust, prior)
    widening = np.sqrt(np.fmax(np.where(sound, of_sigma, 1.0)[:, None] + prior.sigma_share, 1.0))
    return Adjustment(move, stretch, np.zeros((len(sound), 1)), widening)


def for_groups(case: Case, found: GroupEvidence) -> Adjustment:
    """The jackknife over groups. Few of them give it the tails of Student's t."""
    of_t = student_factor(found.freedom)
    allowed = POSTERIOR_EXCESS / found.count * found.varying.any()  # one surface has allowed for nothing
    trust, prior = _Trust(allowed=allowed, caution=of_t), case.prior
    # A posterior has those tails already for what varies, but an optimum's curvature has not.
    few = 0.0 if case.options.needs.unbounded else of_t * found.count / (found.count - 1) - 1
    least = np.eye(len(found.cov)) + few * found.varying
    root, inverse = (matrix_function(least, lambda sizes, power=own: sizes**power) for own in (0.5, -0.5))  # type: ignore[misc]
    cov = root @ matrix_function(inverse @ (found.cov + prior.precision) @ inverse, lambda sizes: trust(sizes)) @ root
    evidence = _evidence(cov, case.sound)
    if found.tilt_p < TILT_CURED:
        evidence = _Evidence(found.move[None], cov + found.lost, case.sound)  # type: ignore[index,operator]
    of_sigma = trust(np.array([[found.of_sigma]]) + prior.sigma_share)
    return Adjustment(*_with_prior(evidence, _Trust(), prior), np.zeros((1, 1)), np.sqrt(of_sigma))


def _evidence(cov: SetMatrices, sound: SetMask) -> _Evidence:
    """Of a sandwich about the fit itself."""
    cov = np.where(sound[:, None, None], cov, np.eye(cov.shape[-1]))
    return _Evidence(np.zeros(cov.shape[:2]), cov, np.zeros_like(sound))


def _least_floor(case: Case, cov: SetMatrices) -> PerSet:
    """How far towards 1 the variances below 1 must rise, for no parameter's to fall below the model's.

    Uneven scatter is smaller than the model's somewhere. To ignore that would widen every parameter too far.
    """
    # A line's intercept depends on the origin of x, and its height does not.
    kept = [
        [case.surface.curved or name != "intercept"] * math.prod(shape) for name, shape in case.runner.structure.shapes
    ]
    directions = case.at.point.directions[..., np.concatenate(kept).astype(bool)]

    def variances(matrix: SetMatrices) -> SetVectors:
        return ((matrix @ directions) * directions).sum(1)

    lack = np.square(directions).sum(1) - variances(cov)
    room = variances(matrix_function(cov, lambda sizes: np.maximum(1 - sizes, 0.0)))
    return np.clip(np.nan_to_num(lack / room).max(1), LEAST_FLOOR, 1.0)


def _with_prior(evidence: _Evidence, trust: _Trust, prior: LocalPrior) -> tuple[SetVectors, SetMatrices]:
    """The move and the stretch."""
    if not prior.precision.any() and not prior.slope.any():
        return evidence.centre, matrix_function(evidence.cov, lambda sizes: np.sqrt(trust(sizes)))
    # Scale to where the model's likelihood, without the prior, is a standard normal.
    scale = matrix_function(np.eye(evidence.cov.shape[-1]) - prior.precision, np.sqrt)
    inverse, (centre, cov, alone) = np.linalg.inv(scale), evidence
    cov = np.where(alone[:, None, None], scale @ cov @ scale, inverse @ (cov - prior.precision) @ inverse)
    centre = np.where(alone[:, None], matvec(scale, centre), -matvec(inverse, prior.slope))
    weight = scale @ matrix_function(cov, lambda sizes: 1 / trust(sizes))
    stretch = matrix_function(weight @ scale + prior.precision, lambda sizes: np.maximum(sizes, 1e-12) ** -0.5)
    return matvec(stretch @ stretch, matvec(weight, centre) + prior.slope), stretch


def _for_sigma(case: Case, corrected: Corrected | None) -> tuple[SetVectors, SetVectors]:
    """The move and the widening of sigma**2: the same in one dimension."""
    sums, of_prior = case.examined.sums, case.prior.sigma_share
    move, ratio = np.zeros(len(of_prior)), np.where(case.sound, sums.sigma_observed / sums.sigma_expected, 1.0)
    if corrected and not case.least_squares:
        moved = corrected.solved & np.isfinite(corrected.sigma_squared)
        move = np.where(moved, corrected.sigma_squared - np.square(case.at.sigma[:, 0]), 0.0)
        ratio = np.where(moved, corrected.sigma_squared_variance / case.at.sigma_squared_variance[:, 0], ratio)
    of_data = (1 - of_prior) / np.fmax(ratio, 1.0)[:, None]
    variance = 1 / (of_data + of_prior)
    return move[:, None] * of_data * variance, np.sqrt(variance)
