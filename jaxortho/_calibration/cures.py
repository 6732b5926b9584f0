"""Which data sets need the corrected equations, and the verdict where a bias stays."""

import numpy as np

from jaxortho._calibration.case import Case
from jaxortho._calibration.coordinates import Coordinates
from jaxortho._calibration.corrected import Corrected, Plan, corrected_root
from jaxortho._calibration.findings import Signs
from jaxortho._calibration.runner import KernelRunner
from jaxortho._calibration.sandwich import drift_of
from jaxortho._runtime.array_types import Array, PerSet, SetMask
from jaxortho._runtime.arrays import matvec
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import (
    BARS_COMPUTED,
    CURE_Z,
    DRIFT,
    DRIFT_Z,
    MAX_POPULATION_PREDICTORS,
    OUTLIERS_IN_X,
    TOLERATED_BIAS,
)

_CAUSE = "The error bars go with the values"


def correct(case: Case, signs: Signs, eligible: SetMask, status: Status) -> Corrected | None:
    """The equations' root where it is to replace the rule's. It flags `status` where a bias is known and stays."""
    surface, problem = case.surface, case.posed.problem
    spoilt_bars = signs.bars_hold_noise.suspected | signs.bars_noisy.suspected
    evident = signs.bars_hold_noise.found & (signs.bars_hold_noise.size > BARS_COMPUTED)
    evident &= ~signs.too_far.found
    evident |= signs.bars_follow.found & bool(surface.population.components)
    needed = (spoilt_bars | _model_may_mislead(case, signs) if case.options.wanted else evident) & eligible & status.ok
    if len(surface.noisy) > MAX_POPULATION_PREDICTORS or not needed.any():
        return None
    # Where a line is only the best one through a bend, weights that go with x would pick another.
    level = signs.bend.found & signs.bars_follow.suspected & ~case.posed.overview.has_limits & (not surface.curved)
    patterns = case.examined.patterns
    factor: PerSet = np.where(patterns.misfit * (1 + 2 * np.sqrt(2 / patterns.rows)) < 1, patterns.misfit, 1.0)
    size, z = patterns.bars_hold_noise or (0 * case.at.point.frame.spread,) * 2
    from_readings = np.where(z > CURE_Z, np.clip(size, 0.0, 1.0), 0.0) * signs.bars_hold_noise.suspected[:, None]
    runner, at, factor = _for_least_squares(case) if case.least_squares else (case.runner, case.at, factor)
    # The stencil is for Gaussian noise. Under a skewed one it stays exact only while the weights do not go with x.
    skewed = bool(case.options.data.plus) & ~signs.bars_follow.suspected
    plan = Plan(
        spoilt_bars | level | bool(surface.readings.estimated),
        level | skewed,
        factor,
        from_readings,
        case.prior.pressed,
    )
    found = corrected_root(problem, runner, at, needed, plan)
    if case.options.wanted:
        remedy = "Leave out the rows with the largest bars."
        status.flag(
            Code.BIASED, needed & evident & ~found.solved, f"{_CAUSE}, and their correction did not converge. {remedy}"
        )
        return found
    bias = _bias(case, found)
    remedy = "Use NUTS or MLE." if case.least_squares else "Give the rule calibrate=True."
    message = _CAUSE + ", which leaves a bias of about {:.0f} standard errors. " + remedy
    status.flag(Code.BIASED, found.solved & (bias > TOLERATED_BIAS), lambda member: message.format(bias[member]))
    return None


def _for_least_squares(case: Case) -> tuple[KernelRunner, Coordinates, PerSet]:
    """Its bias is only to be sized, for which the sample will do. Also where the bars' factor starts.

    Bars that seem noisy to least squares are as often sound ones beside intrinsic scatter, so that is allowed for.
    """
    sigma = case.at.sigma[:, 0]
    if not case.rescales_bars:
        return case.runner.alone(), case.at, np.ones_like(sigma)
    runner, at = case.with_intrinsic_scatter()
    return runner.alone(), at, np.minimum(sigma * sigma, 1.0)


def _model_may_mislead(case: Case, signs: Signs) -> SetMask:
    """Whether the rule's estimate leans on a population, or on even scatter, that the rows belie."""
    surface, overview = case.surface, case.posed.overview
    # Scatter that the model lacks is shared out to x, and so corrected for as if it were x's noise.
    lacks_scatter = signs.too_far.suspected & bool(surface.noisy and surface.q)
    if case.least_squares or not surface.q:
        return lacks_scatter
    at_limits = overview.has_limits & (signs.uneven.suspected | signs.uneven_at_limits.suspected)
    if not surface.noisy:
        return at_limits | signs.bend.found & signs.bars_follow.suspected
    if not (surface.population.components or surface.population.integrated):
        return case.sound  # a flat population is never right
    # One Gaussian under a line only matches moments, which holds for any population and any scatter.
    by_shape = overview.has_limits | (surface.population.components > 1 or surface.curved)
    misfit = by_shape & (signs.uneven.suspected | signs.bend.suspected)
    drift, trend = drift_of(case.examined.sums)
    plain_line = ~overview.equal_errors & ~overview.has_limits & (not surface.curved)
    drifts = plain_line & ((drift > DRIFT) | (trend > DRIFT_Z))
    distorted = case.examined.patterns.spread_of_outliers > OUTLIERS_IN_X
    return signs.bars_follow.suspected | at_limits | misfit | drifts | distorted | lacks_scatter


def _bias(case: Case, found: Corrected) -> Array:
    """The largest in the model's standard errors, where it is beyond what chance gives between the two estimates."""
    moves, model = abs(matvec(case.reported, found.step)), np.square(case.reported).sum(-1)
    chance = np.sqrt(np.maximum(((case.reported @ found.cov) * case.reported).sum(-1) - model, 0.0))
    return np.nan_to_num(moves / np.sqrt(model) * (moves > 2 * chance)).max(1)
