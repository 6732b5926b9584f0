"""The few rows with most influence, kept while the blocks go by."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxortho._arrays import Array, namespace
from jaxortho._calibration.residuals import Residuals
from jaxortho._calibration.sandwich import scores_of
from jaxortho._calibration.thresholds import MOST_DECIDING_ROWS

# Below this influence, a row moves no parameter by half a standard error.
_HARMLESS = 0.25


class Suspects(NamedTuple):
    """Each array is (data sets, ..., suspects), the most suspect first."""

    influence: Array
    information: Array
    count: Array
    pull: Array
    design: Array
    score: Array
    z: Array  # in the user's units


def influence_of(found: Residuals, leverage: Array) -> Array:
    """Cook's distance, and some for leverage alone: a few rows that drag the fit to them have small residuals."""
    return found.weight * leverage * (1 + (found.pull * found.pull).sum(0)) / (1 - leverage) ** 2


def deserve_a_look(found: Residuals, leverage: Array, count: Array) -> Array:
    """Rows with influence that lie far from the fit or far out, among `count` in all. Most data sets have none."""
    xp, count = namespace(leverage), count[..., None]
    far = (found.pull * found.pull).sum(0) > xp.minimum(9.0, count / 3) * (1 - leverage)
    far_out = leverage * found.weight > xp.clip(4.5 * len(found.design) / count, 0.15, 0.75)
    return (far | far_out) & (influence_of(found, leverage) > _HARMLESS)


def suspects_in(found: Residuals, leverage: Array, z: Array) -> Suspects:
    """Of rows whose arrays end in (data sets, N). `z` (columns, ...) are their values as given."""
    influence = np.nan_to_num(influence_of(found, leverage))
    members, index = np.arange(len(influence))[:, None], np.argsort(-influence, -1)[:, :MOST_DECIDING_ROWS]
    pull, design = found.pull[..., members, index], found.design[..., members, index]
    furthest = abs(pull).argmax(0)[None]  # of several responses, a typo is in that one
    pull, design = np.take_along_axis(pull, furthest, 0)[0], np.take_along_axis(design, furthest[None], 1)[:, 0]
    influence, information, count = (own[members, index] for own in (influence, found.information, found.weight))
    scores, z = (own[:, members, index].swapaxes(0, 1) for own in (scores_of(found, leverage), z))
    return Suspects(influence, information, count, pull, design.swapaxes(0, 1), scores, z)


def most_suspect(found: Iterable[Suspects | None]) -> Suspects | None:
    """Of several blocks."""
    if not (present := [own for own in found if own]):
        return None
    joined = [np.concatenate(arrays, -1) for arrays in zip(*present)]
    index = np.argsort(-np.nan_to_num(joined[0]), -1)[:, :MOST_DECIDING_ROWS]
    return Suspects(*(np.take_along_axis(own, index[:, None] if own.ndim == 3 else index, -1) for own in joined))
