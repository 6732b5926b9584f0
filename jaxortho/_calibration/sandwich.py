"""How far the rows really move the answer, beside how far the model expects them to.

With each row's score s = g e + tilt (e**2 - 1) and its leverage h = g' inv(G) g:

    bread     G = sum g g'
    expected  E = sum (g g' + 2 tilt tilt')     the scores' covariance, if the model holds
    observed  M = sum s s' / (1 - h)**2         their covariance by the jackknife (HC3: MacKinnon and White 1985)

In coordinates where the model's covariance is the identity, the answer's is E^-1/2 M E^-1/2. As a ratio it needs
nothing of the population, and it is near the identity wherever the model holds.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._calibration.residuals import Residuals
from jaxortho._calibration.weighted import TINY, Bag, gram
from jaxortho._runtime.array_types import Floats, Numbers, OverRows, PerSet, SetMatrices, SetRows
from jaxortho._runtime.arrays import diagonal, matrix_function, namespace
from jaxortho._thresholds import LEAST_FREEDOM, TREND_ROWS, TREND_SHARE


class Sums(NamedTuple):
    """Over all rows."""

    bread: Floats
    expected: Floats
    observed: Floats
    unseen: Floats  # see `_unseen`
    score_fourths: Numbers  # sum |s|**4
    gradient: Floats  # sum g e
    squares: Numbers  # of the pulls
    information: Numbers  # how many whole responses the rows are worth
    sigma_expected: Numbers  # as `expected` and `observed`, for the score of sigma**2
    sigma_observed: Numbers
    suspects: Numbers  # how many rows deserve a closer look
    drift: "Drift | None"  # only among many rows with uneven bars


class Drift(NamedTuple):
    """Sums that tell whether other weights would move the answer. L is the logarithm of a row's variance."""

    scores: Floats  # (3, k): sum s, sum s L and sum s**2 L
    spread: Floats  # (k,): sum s**2 L**2
    logs: Numbers  # sum L


def _drift(found: Residuals, scores: Floats, bag: Bag) -> Drift:
    xp = namespace(scores)
    logs = xp.log(found.variance[0] + TINY)
    weighed = scores * logs
    totals = [bag.total(own) for own in (scores, weighed, weighed * scores)]
    return Drift(xp.stack(totals), bag.total(weighed * weighed), bag.total(logs))


def drift_of(sums: Sums) -> tuple[PerSet, PerSet]:
    """Bars can mislead too little to show in a sample, and still matter once the rows are many.

    The first result is how far the scores' own root, which needs no population, lies from the fit, in standard errors.
    The second is the z-score of the scores' trend with L, which noisy bars cause.
    """
    if sums.drift is None:
        return (0 * sums.squares,) * 2
    (plain, weighed, squares), mean = sums.drift.scores.swapaxes(0, 1), (sums.drift.logs / sums.information)[:, None]
    variance = sums.drift.spread - 2 * mean * squares + mean * mean * diagonal(sums.observed)
    trend = (weighed - mean * plain) / np.sqrt(abs(variance) + 1e-6 * diagonal(sums.observed))
    return abs(plain / np.sqrt(diagonal(sums.expected))).max(1), abs(trend).max(1)


def scores_of(found: Residuals, leverage: OverRows) -> OverRows:
    """(k, N): s / (1 - h)."""
    scores = found.design * found.pull
    if found.tilt is not None:
        scores = scores + found.tilt * (found.pull * found.pull - 1)
    return (scores[:, 0] if len(found.pull) == 1 else scores.sum(1)) * (1 / (1 - leverage))


def sums_of(found: Residuals, leverage: OverRows, bread: Floats, suspects: OverRows, in_view: bool) -> Sums:
    """Either all rows that count are `in_view`, or these are one block of many."""
    xp, bag, pull = namespace(leverage), Bag(found.weight), found.pull
    scores, for_sigma = scores_of(found, leverage), xp.square(found.scatter_share)
    return Sums(
        bread,
        bread if found.tilt is None else bread + 2 * gram(found.tilt, bag.weight),
        gram(scores[:, None], bag.weight),
        gram(found.design, bag.weight * _unseen(found, leverage, bag)) if in_view else 0 * bread,
        bag.total(xp.square((scores * scores).sum(0))),
        bag.total((found.design * pull).sum(1)).T,
        bag.total((pull * pull).sum(0)),
        bag.total(found.information) * len(pull),
        2 * bag.total(for_sigma.sum(0)),
        bag.total((for_sigma * xp.square(pull * pull - 1)).sum(0)),
        bag.total(1.0 * suspects),
        None if in_view or found.bars.shape[-1] == 1 else _drift(found, scores, bag),
    )


def _unseen(found: Residuals, leverage: SetRows, bag: Bag) -> SetRows:
    """Each row's variance that its own residual may have hidden by chance.

    A few far rows can carry a slope, and if their residuals happen to be small, so is the sandwich. So the more
    leverage a row has, the more it is taken to scatter at least as a straight trend of |e| along the surface says.
    """
    xp = namespace(leverage)
    own = (found.pull * found.pull).mean(0) / (1 - leverage)
    size, along = xp.sqrt(own), bag.scores(found.place[-1])
    usual, slope = bag.mean(size)[..., None], bag.mean(along * size)[..., None]
    trend = xp.square(xp.maximum(usual + slope * along, 0.2 * usual)) + TINY
    trend = trend * xp.minimum(bag.mean(own / trend), 2.0)[..., None]  # from a squared mean to a mean square
    of_trend = xp.minimum((TREND_SHARE + TREND_ROWS / bag.count)[..., None] * leverage, 1.0)
    return xp.maximum(own + of_trend * (trend - own) - own / (1 - leverage), 0.0)


def few_rows_factor(sums: Sums) -> PerSet:
    """A variance that rests on a few rows, times this, gives the 95% interval of Student's t on so few."""
    freedom = np.fmax(2 * np.square(np.trace(sums.observed, axis1=1, axis2=2)) / sums.score_fourths, LEAST_FREEDOM)
    return student_factor(freedom)


def student_factor(freedom: Numbers) -> Numbers:
    """A variance times this gives the 95% interval of Student's t."""
    return np.square(scipy.special.stdtrit(freedom, 0.975) / scipy.special.ndtri(0.975))


def covariances(sums: Sums, prior: SetMatrices, scale: PerSet) -> tuple[SetMatrices, SetMatrices]:
    """In the model's whitened coordinates: the jackknife's, and what it may have missed.

    `scale` multiplies M. A prior counts as rows that the model describes.
    """
    root = matrix_function(sums.expected + prior, lambda sizes: np.maximum(sizes, 1e-12) ** -0.5)
    scale = scale[:, None, None]
    return root @ (sums.observed * scale + prior) @ root, root @ (sums.unseen * scale) @ root
