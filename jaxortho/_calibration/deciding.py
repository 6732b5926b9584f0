"""Rows that alone decide the answer, such as a mistyped value.

Leaving out a set of rows moves a regression by  step = -inv(G - sum g g') sum g e  (Cook and Weisberg 1982). The set
decides the answer if that is several of the other rows' standard errors, and each of its rows lies far from their fit.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._calibration.case import Case
from jaxortho._calibration.coordinates import LocalPrior
from jaxortho._calibration.examine import examine
from jaxortho._calibration.sandwich import Sums
from jaxortho._calibration.suspects import Suspects
from jaxortho._data.dataset import Dataset
from jaxortho._data.reader import blocks
from jaxortho._data.row_source import RowSource
from jaxortho._parameters.shapes import element_names
from jaxortho._runtime.array_types import Floats, Mask, PerSet, SetMask, SetMatrices, SetVectors
from jaxortho._runtime.arrays import matvec, put, take
from jaxortho._runtime.exceptions import name_rows
from jaxortho._runtime.status import Status
from jaxortho._thresholds import (
    DECIDING_DISTANCE,
    DECIDING_MOVE,
    DECIDING_SCATTER,
    DECIDING_SCATTER_MOVE,
    DOMINANT_INFLUENCE,
    FAR_OUT,
    FAR_OUT_DISTANCE,
    FURTHER_GROWTH,
    INFLATED_BARS,
)


class Deciding(NamedTuple):
    chosen: Mask  # (suspects,): those that decide, if any do
    parameter: PerSet  # the one that they move most
    move: PerSet  # in the other rows' standard errors


def deciding_sentences(case: Case) -> PerSet:
    """For each data set: the rows, the parameter and the remedy, or nothing."""
    text, suspects = _sentences(case), case.examined.suspects
    if suspects is None or not case.rescales_bars:
        return text
    # A far row that turns the surface also inflates every bar. The nearest points then stray so far along x that
    # the others' own trend is lost. With the misfit put down to y alone, it shows.
    masked = (
        (text == "")
        & case.sound
        & (case.at.sigma[:, 0] > INFLATED_BARS)
        & (suspects.influence[:, 0] > DOMINANT_INFLUENCE)
    )
    if not masked.any():
        return text
    runner, at = case.with_intrinsic_scatter()
    examined = examine(runner, at.point, case.prior.precision)
    return text + _sentences(case._replace(runner=runner, at=at, examined=examined, sound=masked))


def _sentences(case: Case) -> PerSet:
    (*_, suspects, sums), text = case.examined, np.full(len(case.sound), "", object)
    if suspects is None:
        return text
    members, data = np.flatnonzero((sums.suspects > 0) & case.sound), case.options.data
    if len(members):
        members = members[_any_stands_out(*take((suspects, sums, case.prior), members))]
    if not len(members):
        return text
    own = take((suspects, sums, case.prior, case.reported), members)
    found = put(None, members, deciding_rows(case.runner.structure.free_sigma, *own), len(text))
    remedy = (
        ""
        if case.surface.noise.has_outliers or data.row_cov
        else ", or fit with outliers=True" + " under NUTS" * case.least_squares
    )
    for member in np.flatnonzero(found.chosen.any(1)):
        its_data = data if data.chunks else data.pick_members(case.posed.members[member : member + 1])
        rows, count = name_the_rows(suspects.z[member][:, found.chosen[member]], its_data, case.runner.source)
        start, verb, them = ("Together", "decide", "them") if count > 1 else ("Alone", "decides", "it")
        text[member] = (
            f"{start}, {rows} {verb} {_parameter_names(case)[found.parameter[member]]}, moving it by about "
            f"{found.move[member]:,.0f} of the other rows' standard errors. Check {them} for a mistake{remedy}."
        )
    return text


def _parameter_names(case: Case) -> list[str]:
    """Of those in `case.reported`, and then the scatter."""
    posterior, layout = case.posed.problem.posterior, case.options.data.layout
    names = [element for name, shape in posterior.shapes for element in element_names(name, shape)]
    if not case.surface.curved:
        slopes = ["the slope"] if layout.p == 1 else [f"the slope of {name}" for name in layout.names[:-1]]
        names[: layout.p + 1] = [*slopes, "the intercept"]
    return [*(names[index] for index in posterior.estimated), "the scatter"]


class _Others(NamedTuple):
    """The regression without each set of suspects. Arrays have an axis over those sets, after that of the data sets."""

    inverse: Floats  # of its bread
    step: SetMatrices  # from the fit to its optimum
    rows: SetVectors
    before: SetVectors  # its sum of squares at the fit
    after: SetVectors  # and at its optimum


def _without(total: SetMatrices, vectors: SetMatrices, weight: SetMatrices) -> Floats:
    return total[:, None] - (vectors[:, None] * weight[:, :, None]) @ vectors.mT[:, None]


def _firm(prior: LocalPrior) -> SetMatrices:
    return prior.precision + 1e-9 * np.eye(prior.precision.shape[-1])


def _leave_out(count: SetMatrices, suspects: Suspects, sums: Sums, prior: LocalPrior) -> _Others:
    """`count` (data sets, sets, suspects) is how often each is left out."""
    information, pull = count * suspects.information[:, None], suspects.pull[:, None]
    bread = _without(sums.bread, suspects.design, information)
    inverse = np.linalg.inv(np.nan_to_num(bread) + _firm(prior)[:, None])
    gradient = sums.gradient[:, None] - (count * pull) @ suspects.design.mT
    step = matvec(inverse, gradient + prior.slope[:, None])
    before = sums.squares[:, None] - (count * pull * pull).sum(-1)
    after = before + (step * (matvec(bread, step) - 2 * gradient)).sum(-1)
    rows = sums.information[:, None] - information.sum(-1)
    return _Others(inverse, step, rows, before, np.maximum(after, 1e-12 * sums.squares[:, None]))


def _any_stands_out(suspects: Suspects, sums: Sums, prior: LocalPrior) -> SetMask:
    """A lenient test with all suspects left out at once, which spares most data sets the trial of every set."""
    others, design = _leave_out(suspects.count[:, None], suspects, sums, prior), suspects.design
    extrapolation = (others.inverse[:, 0] @ design * design).sum(1)
    noise = others.after / (others.rows - design.shape[1])
    distance = abs(suspects.pull - (others.step @ design)[:, 0]) / np.sqrt(noise)
    near = (distance < 0.8 * DECIDING_DISTANCE) & (extrapolation < FAR_OUT / 2)
    return ~(near & (others.rows >= 10 * design.shape[1])).all(1)  # few others cannot vouch for the suspects


def deciding_rows(
    has_sigma: bool, suspects: Suspects, sums: Sums, prior: LocalPrior, reported: SetMatrices
) -> Deciding:
    """Tries every set of the suspects, largest first. `reported` (data sets, parameters, k) maps a step to those."""
    design = suspects.design.mT
    chosen = np.array(sorted(product([True, False], repeat=design.shape[1]), key=sum, reverse=True)[:-1])
    count, pull = chosen * suspects.count[:, None], suspects.pull[:, None]
    inverse, step, others, before, after = _leave_out(count, suspects, sums, prior)
    observed, spare = _without(sums.observed, suspects.score, count), others - reported.shape[-1]
    noise = after / spare
    # The fit is not quite this regression's own optimum, from which the move is measured.
    with_all = matvec(np.linalg.inv(np.nan_to_num(sums.bread) + _firm(prior)), sums.gradient + prior.slope)
    # Uneven scatter widens the others' errors, but not the part of it that is only the suspects' drag on the fit.
    real = np.minimum(after / before, 1.0)[..., None, None]
    cov = (1 - real) * inverse + real * inverse @ observed @ inverse * (spare / before)[..., None, None]

    def variances(along: SetMatrices) -> tuple[SetMatrices, SetMatrices]:
        """As even scatter would have them, and the factor by which the others' scatter raises that."""
        even, uneven = (((along[:, None] @ own) * along[:, None]).sum(-1) for own in (inverse, cov))
        return even, np.maximum(uneven / even, 1.0)

    def beyond(score: float) -> SetMatrices:
        """Few rows measure the noise poorly, so a distance is Student's t."""
        return scipy.special.stdtrit(spare, scipy.special.ndtr(score))[..., None]

    even, raised = variances(reported)
    # With sigma free, a far row pulls from its measured x, which may be far from its nearest point.
    change = step - with_all[:, None] - matvec(inverse, count @ suspects.tilted.mT)
    move = np.nan_to_num(abs(change @ reported.mT) / np.sqrt(even * raised * noise[..., None]))
    growth = sums.squares[:, None] / after
    of_sigma = (np.sqrt(growth) - 1) * np.sqrt(2 * others) * (growth > DECIDING_SCATTER) * has_sigma
    only_sigma = (of_sigma > DECIDING_SCATTER_MOVE) & (move.max(-1) <= DECIDING_MOVE)
    move = np.concatenate([move, np.where(only_sigma, of_sigma, 0.0)[..., None]], -1)

    extrapolation, raised = variances(design)
    distance = abs(pull - step @ design.mT) / np.sqrt((1 + extrapolation) * raised**FURTHER_GROWTH * noise[..., None])
    far = (distance > beyond(DECIDING_DISTANCE)) | (extrapolation > FAR_OUT * chosen.sum(1, keepdims=True) ** 2) & (
        distance > beyond(FAR_OUT_DISTANCE)
    )
    few = (chosen.sum(1) == 1) | (3 * count.sum(-1) <= others)
    decides = (far & (count > 0) | ~chosen).all(-1) & (move.max(-1) > DECIDING_MOVE) & few
    best = decides.argmax(1)
    move = move[np.arange(len(best)), best]
    return Deciding(chosen[best] & decides.any(1)[:, None], move.argmax(-1), move.max(-1))


def name_the_rows(points: Floats, data: Dataset, source: RowSource) -> tuple[str, int]:
    """The rows that hold `points` (columns, suspects), and how many. Other hosts' rows count on from the first's."""
    numbers, size = [np.zeros(0, int)], 0
    for start, rows in blocks(data, source.engine.block_rows, Status.all_ok(1)):
        same = ((np.asarray(rows.z[0])[..., None] == points[:, None]) | np.isnan(points[:, None])).all(0).any(-1)
        numbers.append(start + np.flatnonzero(same & np.asarray(rows.weight[0] > 0)))
        size = start + rows.size
    found, sizes = zip(*source.from_all_hosts((np.concatenate(numbers), size)))
    everywhere = np.concatenate([own + start for own, start in zip(found, np.cumsum([0, *sizes]))])
    named = name_rows(everywhere)
    if points.shape[1] > 1 or len(points) > 4 or not data.is_plain:
        return named, len(everywhere)
    values = [f"{name} = {value:.6g}" for name, value in zip(data.layout.names, points[:, 0]) if not np.isnan(value)]
    return f"{named} ({', '.join(values)})", len(everywhere)
