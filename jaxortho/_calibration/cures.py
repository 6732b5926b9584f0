"""Which data sets need the corrected equations, and the verdict where a bias stays."""

import numpy as np

from jaxortho._arrays import Array, matvec
from jaxortho._calibration import thresholds
from jaxortho._calibration.case import Case
from jaxortho._calibration.coordinates import Coordinates
from jaxortho._calibration.corrected import Corrected, Plan, solve_some
from jaxortho._calibration.findings import Signs
from jaxortho._calibration.sandwich import drift_of
from jaxortho._calibration.source import Source
from jaxortho._errors import MAX_POPULATION_PREDICTORS, flag

_CAUSE = "The error bars go with the values"


def correct(case: Case, signs: Signs, eligible: Array, trouble: Array) -> Corrected | None:
    """The equations' root where it is to replace the rule's. It flags `trouble` where a bias is known and stays."""
    form, problem = case.form, case.posed.problem
    spoilt_bars = signs.bars_hold_noise.suspected | signs.bars_noisy.suspected
    evident = signs.bars_hold_noise.found & (signs.bars_hold_noise.size > thresholds.BARS_COMPUTED)
    evident &= ~signs.too_far.found
    evident |= signs.bars_follow.found & bool(form.components)
    needed = (spoilt_bars | _model_may_mislead(case, signs) if case.wanted else evident) & eligible & (trouble == "")
    if len(form.noisy) > MAX_POPULATION_PREDICTORS or not needed.any():
        return None
    # Where a line is only the best one through a bend, weights that go with x would pick another.
    level = signs.bend.found & signs.bars_follow.suspected & ~case.posed.survey.has_limits & (not form.curved)
    patterns = case.examined.patterns
    factor = np.where(patterns.misfit * (1 + 2 * np.sqrt(2 / patterns.rows)) < 1, patterns.misfit, 1.0)
    size, z = patterns.bars_hold_noise or (0 * case.at.point.frame.spread,) * 2
    from_readings = (
        np.where(z > thresholds.CURE_Z, np.clip(size, 0.0, 1.0), 0.0) * signs.bars_hold_noise.suspected[:, None]
    )
    source, at, factor = _for_least_squares(case) if case.least_squares else (case.source, case.at, factor)
    plan = Plan(spoilt_bars | level, level, factor, from_readings, case.prior.pressed)
    found = solve_some(problem, source, at, needed, plan)
    if case.wanted:
        remedy = "Leave out the rows with the largest bars."
        flag(trouble, needed & evident & ~found.solved, f"{_CAUSE}, and their correction did not converge. {remedy}")
        return found
    bias = _bias(case, found)
    remedy = "Use NUTS or MLE." if case.least_squares else "Give the rule calibrate=True."
    message = _CAUSE + ", which leaves a bias of about {:.0f} standard errors. " + remedy
    flag(trouble, found.solved & (bias > thresholds.TOLERATED_BIAS), lambda member: message.format(bias[member]))
    return None


def _for_least_squares(case: Case) -> tuple[Source, Coordinates, Array]:
    """Its bias is only to be sized, for which the sample will do. Also where the bars' factor starts.

    Bars that seem noisy to least squares are as often sound ones beside intrinsic scatter, so that is allowed for.
    """
    sigma = case.at.sigma[:, 0]
    if not case.rescales_bars:
        return case.source.alone(), case.at, np.ones_like(sigma)
    source, at = case.with_intrinsic_scatter()
    return source.alone(), at, np.minimum(sigma * sigma, 1.0)


def _model_may_mislead(case: Case, signs: Signs) -> Array:
    """Whether the rule's estimate leans on a population, or on even scatter, that the rows belie."""
    form, survey = case.form, case.posed.survey
    # Scatter that the model lacks is shared out to x, and so corrected for as if it were x's noise.
    lacks_scatter = signs.too_far.suspected & bool(form.noisy and form.q)
    if case.least_squares or not form.q:
        return lacks_scatter
    at_limits = survey.has_limits & (signs.uneven.suspected | signs.uneven_at_limits.suspected)
    if not form.noisy:
        return at_limits | signs.bend.found & signs.bars_follow.suspected
    if not (form.components or getattr(form, "integrated", None)):
        return case.sound  # a flat population is never right
    # One Gaussian under a line only matches moments, which holds for any population and any scatter.
    by_shape = survey.has_limits | (form.components > 1 or form.curved)
    misfit = by_shape & (signs.uneven.suspected | signs.bend.suspected)
    drift, trend = drift_of(case.examined.sums)
    plain_line = ~survey.equal_errors & ~survey.has_limits & (not form.curved)
    drifts = plain_line & ((drift > thresholds.DRIFT) | (trend > thresholds.DRIFT_Z))
    distorted = case.examined.patterns.spread_of_outliers > thresholds.OUTLIERS_IN_X
    return signs.bars_follow.suspected | at_limits | misfit | drifts | distorted | lacks_scatter


def _bias(case: Case, found: Corrected) -> Array:
    """The largest in the model's standard errors, where it is beyond what chance gives between the two estimates."""
    moves, model = abs(matvec(case.reported, found.step)), np.square(case.reported).sum(-1)
    chance = np.sqrt(np.maximum(((case.reported @ found.cov) * case.reported).sum(-1) - model, 0.0))
    return np.nan_to_num(moves / np.sqrt(model) * (moves > 2 * chance)).max(1)
