"""The few rows with most influence, kept while the blocks go by."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxortho._calibration.residuals import Residuals
from jaxortho._calibration.sandwich import scores_of
from jaxortho._calibration.weighted import TINY, Bag
from jaxortho._runtime.array_types import Floats, OverRows, SetMatrices, SetRows, SetVectors
from jaxortho._runtime.arrays import namespace
from jaxortho._thresholds import (
    CROWD_LEVERAGE,
    HARMLESS_INFLUENCE,
    MOST_DECIDING_ROWS,
    SAME_PLACE,
    SUSPECT_LEVERAGE,
    SUSPECT_LEVERAGE_RANGE,
    SUSPECT_RESIDUAL,
)


class Suspects(NamedTuple):
    """Each array is (data sets, ..., suspects), the most suspect first."""

    influence: SetVectors
    information: SetVectors
    count: SetVectors  # type: ignore[assignment]
    pull: SetVectors
    design: SetMatrices
    score: SetMatrices
    tilted: SetMatrices  # the part of the score that does not go with the design
    z: SetMatrices  # in the user's units; NaN where a crowd's rows differ


def influence_of(found: Residuals, leverage: OverRows) -> OverRows:
    """Cook's distance, and some for leverage alone: a few rows that drag the fit to them have small residuals."""
    return found.weight * leverage * (1 + found.oddness) / (1 - leverage) ** 2


def deserve_a_look(found: Residuals, leverage: OverRows, count: Floats) -> OverRows:
    """Rows with influence that lie far from the fit or far out, among `count` in all. Most data sets have none."""
    xp, count = namespace(leverage), count[..., None]
    influential = influence_of(found, leverage) > HARMLESS_INFLUENCE
    if xp is np and not influential.any() and np.vecdot(leverage, found.weight).max() < CROWD_LEVERAGE:
        return influential  # as in most blocks of a large data set
    far = found.oddness > xp.minimum(SUSPECT_RESIDUAL, count / 3) * (1 - leverage)
    far_out = leverage * found.weight > xp.clip(SUSPECT_LEVERAGE * len(found.design) / count, *SUSPECT_LEVERAGE_RANGE)
    return (far | far_out) & influential | _crowd(found, leverage)


def _crowd(found: Residuals, leverage: OverRows) -> OverRows:
    """The rows at the furthest place, if together they fix the fit there. A placeholder such as -999 makes many."""
    reach = leverage * found.variance[0] * (found.weight > 0)  # as if all rows had one error
    furthest = found.weight * (reach >= SAME_PLACE * reach.max(-1, keepdims=True))
    count, share = furthest.sum(-1, keepdims=True), (furthest * leverage).sum(-1, keepdims=True)
    return (furthest > 0) & (share > CROWD_LEVERAGE) & (count > 1) & (4 * count < found.weight.sum(-1, keepdims=True))


def suspects_in(found: Residuals, leverage: SetRows, z: OverRows) -> Suspects:
    """Of rows whose arrays end in (data sets, N). `z` (columns, ...) are their values as given."""
    crowd, scores = Bag(found.weight * _crowd(found, leverage)), scores_of(found, leverage)
    in_crowd, members = crowd.weight > 0, np.arange(len(leverage))[:, None]
    # A crowd is one suspect: its first row stands for it, with the sum of the counts.
    first = in_crowd & (np.cumsum(in_crowd, -1) == 1)
    influence = np.where(in_crowd, np.where(first, np.inf, 0.0), np.nan_to_num(influence_of(found, leverage)))
    index = np.argsort(-influence, -1)[:, :MOST_DECIDING_ROWS]

    def pick(values: OverRows, of_crowd: Floats) -> Floats:
        return np.where(first[members, index], of_crowd[..., None], values[..., members, index])

    # Its rows' designs and scores all point one way, so one vector has their sums of squares.
    typical = np.sign(crowd.mean(found.design)) * np.sqrt(crowd.mean(np.square(found.design)))
    size = np.square(typical).sum(0) + TINY
    pull = pick(found.pull, (crowd.mean(found.design * found.pull) * typical).sum(0) / size)
    scores = pick(scores, typical[:, 0] * np.sqrt(crowd.mean(np.square(scores)).sum(0) / size[0]))
    design, information = pick(found.design, typical), pick(found.information, crowd.mean(found.information))
    tilted = 0 * scores
    if found.tilt is not None:
        tilted = pick(found.tilt[:, 0] * (np.square(found.pull[0]) - 1), 0 * typical[:, 0])
    furthest = np.abs(pull).argmax(0)[None]  # of several responses, a typo is in that one
    pull, design = np.take_along_axis(pull, furthest, 0)[0], np.take_along_axis(design, furthest[None], 1)[:, 0]
    count = pick(found.weight * ~in_crowd, crowd.count)
    shared = z[:, members[:, 0], first.argmax(-1)]
    shared = np.where(((z == shared[..., None]) | ~in_crowd).all(-1), shared, np.nan)
    z = pick(z, np.where(np.isnan(shared).all(0), z[:, members[:, 0], first.argmax(-1)], shared))
    stacked = (own.swapaxes(0, 1) for own in (design, scores, tilted, z))
    return Suspects(influence[members, index], information, count, pull, *stacked)


def most_suspect(found: Iterable[Suspects | None]) -> Suspects | None:
    """Of several blocks."""
    if not (present := [own for own in found if own]):
        return None
    joined = [np.concatenate(arrays, -1) for arrays in zip(*present)]
    index = np.argsort(-np.nan_to_num(joined[0]), -1)[:, :MOST_DECIDING_ROWS]
    return Suspects(*(np.take_along_axis(own, index[:, None] if own.ndim == 3 else index, -1) for own in joined))
