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

from jaxortho._arrays import Array, matrix_function, namespace
from jaxortho._calibration.residuals import Point, Residuals, Structure, covariance_along, standard_scores
from jaxortho._calibration.thresholds import LEAST_FREEDOM, MOST_LEVERAGE, TREND_ROWS, TREND_SHARE
from jaxortho._rows import Rows


class Sums(NamedTuple):
    """Over all rows."""

    bread: Array
    expected: Array
    observed: Array
    unseen: Array  # see `_unseen`
    score_fourths: Array  # sum |s|**4
    gradient: Array  # sum g e
    squares: Array  # of the pulls
    information: Array  # how many whole responses the rows are worth
    sigma_expected: Array  # as `expected` and `observed`, for the score of sigma**2
    sigma_observed: Array


def gram(vectors: Array, weight: Array) -> Array:
    """sum of weight * v v', for vectors of shape (k, ..., N)."""
    return (vectors * weight).reshape(len(vectors), -1) @ vectors.reshape(len(vectors), -1).T


def leverage_of(design: Array, weight: Array, prior: Array) -> tuple[Array, Array]:
    """inv(G + prior) g, and the leverage of one count of each row."""
    xp, size = namespace(design), len(design)
    inverse = xp.linalg.inv(gram(design, weight) + prior + 1e-9 * xp.eye(size))
    solved = (inverse @ design.reshape(size, -1)).reshape(design.shape)
    return solved, (solved * design).sum((0, 1))


def sums_of(structure: Structure, point: Point, rows: Rows, found: Residuals, leverage: Array) -> tuple[Sums, Array]:
    """Also, for each row: how far to suspect that it decides the answer, its information, pull, design and score."""
    xp, weight, pull = namespace(rows.z), found.weight, found.pull
    leverage = xp.minimum(leverage * found.information, MOST_LEVERAGE)
    excess = pull * pull - 1
    expected = bread = gram(found.design, weight * found.information)
    scores = found.design * pull
    if found.tilt is not None:
        scores, expected = scores + found.tilt * excess, bread + 2 * gram(found.tilt, weight)
    scores = scores.sum(1) / (1 - leverage)
    for_sigma = weight * xp.square(_scatter_share(structure, point, rows, found))
    sums = Sums(
        bread,
        expected,
        gram(scores, weight),
        gram(found.design, weight * _unseen(found, leverage)) if structure.all_rows else 0 * bread,
        xp.square((scores * scores).sum(0)) @ weight,
        (found.design * pull).sum(1) @ weight,
        (weight * pull * pull).sum(),
        (weight * found.information).sum() * len(pull),
        2 * for_sigma.sum(),
        (for_sigma * excess * excess).sum(),
    )
    pull, design = pull[0], found.design[:, 0]
    for own_pull, own_design in zip(found.pull[1:], found.design.swapaxes(0, 1)[1:]):
        further = abs(own_pull) > abs(pull)  # of several responses, a typo is in the one that is furthest off
        pull, design = xp.where(further, own_pull, pull), xp.where(further, own_design, design)
    suspicion = weight * leverage * (1 + pull * pull) / xp.square(1 - leverage)
    return sums, xp.concatenate([xp.stack([suspicion, found.information, pull]), design, scores])


def _scatter_share(structure: Structure, point: Point, rows: Rows, found: Residuals) -> Array:
    """The part of each residual's variance that sigma makes. Limits and outliers leave sigma as the model has it."""
    form, (values, _) = structure.form, point.named(structure)
    if form.outliers or rows.limit is not None:
        return 0 * found.pull
    doubled = form.scattered(values | {"sigma": values["sigma"] * 2**0.5}, rows, point.frame)[0][1]
    return covariance_along(found.normal, found.normal, doubled) / (found.variance + 1e-300) - 1 + 0 * found.pull


def _unseen(found: Residuals, leverage: Array) -> Array:
    """Each row's variance that its own residual may have hidden by chance.

    A few far rows can carry a slope, and if their residuals happen to be small, so is the sandwich. So the more
    leverage a row has, the more it is taken to scatter at least as a straight trend of |e| along the surface says.
    """
    xp, share = namespace(leverage), found.weight / found.weight.sum()
    own = (found.pull * found.pull).mean(0) / (1 - leverage)
    size, along = xp.sqrt(own), standard_scores(found.place[-1], share)
    usual = size @ share
    trend = xp.square(xp.maximum(usual + along * ((along * size) @ share), 0.2 * usual)) + 1e-300
    trend = trend * xp.minimum((own / trend) @ share, 2.0)  # from a squared mean to a mean square
    of_trend = xp.minimum((TREND_SHARE + TREND_ROWS / found.weight.sum()) * leverage, 1.0)
    return xp.maximum(own + of_trend * (trend - own) - own / (1 - leverage), 0.0)


def few_rows_factor(sums: Sums) -> Array:
    """A variance that rests on a few rows, times this, gives the 95% interval of Student's t on so few."""
    freedom = np.fmax(2 * np.square(np.trace(sums.observed, axis1=1, axis2=2)) / sums.score_fourths, LEAST_FREEDOM)
    return np.square(scipy.special.stdtrit(freedom, 0.975) / scipy.special.ndtri(0.975))


def covariances(sums: Sums, prior: Array, scale: Array) -> tuple[Array, Array]:
    """In the model's whitened coordinates: the jackknife's, and what it may have missed.

    `scale` multiplies M. A prior counts as rows that the model describes.
    """
    root = matrix_function(sums.expected + prior, lambda sizes: np.maximum(sizes, 1e-12) ** -0.5)
    scale = scale[:, None, None]
    return root @ (sums.observed * scale + prior) @ root, root @ (sums.unseen * scale) @ root
