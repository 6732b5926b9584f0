"""From patterns to what they call for, and to sentences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from jaxortho._calibration.by_groups import GroupEvidence
from jaxortho._calibration.patterns import Pattern, Patterns, feature_columns
from jaxortho._data.dataset import Dataset
from jaxortho._model.likelihood import Surface
from jaxortho._model.readings import Readings
from jaxortho._parameters.shapes import Values
from jaxortho._results.figures import no_sentences
from jaxortho._runtime.array_types import Numbers, PerSet, SetMask
from jaxortho._thresholds import (
    BARS_DIFFER,
    BARS_FOLLOW,
    BARS_HOLD_NOISE,
    BEND,
    CURE_Z,
    DOUBT_AT_LIMITS,
    DOUBT_OF_A_BEND,
    FINDING_Z,
    GROUPS_DIFFER_BY,
    GROUPS_STRAY,
    MISFIT,
    ROWS_AT_AN_EDGE,
    SHARED_TOO_LARGE,
    UNEVEN_SCATTER,
)


class Sign(NamedTuple):
    """One pattern, judged for each data set."""

    suspected: SetMask  # enough to apply its cure
    found: SetMask  # enough to report
    where: PerSet  # the entry with the most evidence
    size: PerSet  # of that entry


class Signs(NamedTuple):
    uneven: Sign
    uneven_at_limits: Sign
    bend: Sign
    bars_follow: Sign
    bars_hold_noise: Sign
    bars_noisy: Sign
    bars_too_alike: Sign
    too_far: Sign  # the rows scatter more than their errors say, where the model takes those as the whole noise
    too_near: Sign


def signs_of(patterns: Patterns, excess: PerSet, enough_rows: SetMask) -> Signs:
    """`excess` is the mean square of the residuals, in units of the noise that the user stated."""
    members = np.arange(len(enough_rows))

    def judge(pattern: Pattern | None, least_size: float, side: int = 0, doubt: Numbers = 1.0) -> Sign:
        if pattern is None:
            return Sign(members < 0, members < 0, 0 * members, 0.0 * members)
        size, z = (array.reshape(len(members), -1) for array in pattern)
        evidence = np.where(np.abs(size) > least_size, side * z if side else np.abs(z), 0.0)
        where = evidence.argmax(1)
        # The largest of n normal scores has the tail of one, at a square that is 2 log(n) greater.
        strength = np.square(np.maximum(evidence[members, where], 0) / doubt) * enough_rows - 2 * np.log(size.shape[1])
        return Sign(strength > CURE_Z**2, strength > FINDING_Z**2, where, size[members, where])

    uneven = judge(patterns.uneven, UNEVEN_SCATTER)
    # Where the scatter grows to one side, a few rows at that end can pass for a bend.
    one_sided = uneven.suspected & (uneven.where < patterns.uneven.z.shape[1] // 2)
    return Signs(
        uneven,
        judge(patterns.uneven_at_limits, UNEVEN_SCATTER, doubt=DOUBT_AT_LIMITS),
        judge(patterns.bend, BEND, doubt=1 + DOUBT_OF_A_BEND * one_sided),
        judge(patterns.bars_follow, BARS_FOLLOW),
        judge(patterns.bars_hold_noise, BARS_HOLD_NOISE, 1),
        judge(patterns.bars_differ, BARS_DIFFER, -1),
        judge(patterns.bars_differ, 2 * BARS_DIFFER, 1),
        judge(_scatter_ratio(excess, patterns.rows), np.log(MISFIT), 1),
        judge(_scatter_ratio(patterns.misfit, patterns.rows), np.log(MISFIT), -1),
    )


def _scatter_ratio(mean_square: PerSet, rows: PerSet) -> Pattern:
    """Its logarithm, with Wilson and Hilferty's normal score for a chi-square."""
    return Pattern(0.5 * np.log(mean_square), (np.cbrt(mean_square) - 1) * np.sqrt(4.5 * rows))


def findings_of(surface: Surface, data: Dataset, patterns: Patterns, signs: Signs, enough_rows: SetMask) -> PerSet:
    """Each data set's findings, as a tuple."""
    text, names = no_sentences(len(enough_rows)), data.layout.names
    features = [
        names[column] if column < surface.p else f"the fitted {names[column]}" for column in feature_columns(surface)
    ]
    uneven, _, bend, follow, hold_noise, noisy, too_alike, too_far, too_near = signs

    if any(axis.logged for axis in data.axes):  # there even the plainest bars follow the readings
        follow, hold_noise, noisy, too_alike = (own._replace(found=own.found & False) for own in signs[3:7])

    def say(where: SetMask, sentence: Callable[[int], str]) -> None:
        for member in np.flatnonzero(where).tolist():
            text[member] = (*text[member], sentence(member))

    def feature(sign: Sign, member: int) -> str:
        return features[sign.where[member] % len(features)]

    def scatter(member: int) -> str:
        verb = "grows" if uneven.size[member] > 0 else "shrinks"
        how = "with" if uneven.where[member] < len(features) else "towards both ends of"
        return f"The scatter {verb} {how} {feature(uneven, member)}."

    # A bend leaves its largest residuals at the ends.
    say(uneven.found & ~(bend.found & (uneven.where >= len(features))), scatter)
    meaning = "away from the fitted surface" if surface.curved else "so the fit is only the best line through it"
    say(bend.found, lambda m: f"The relation bends along {feature(bend, m)}, {meaning}.")
    computed = "The error bars go with the rows' own noise, as if they were computed from the readings"
    # Scatter that the model lacks misplaces the nearest points, and that looks the same.
    hold_noise = hold_noise._replace(found=hold_noise.found & ~too_far.found)
    say(hold_noise.found, lambda m: f"{computed}: most clearly those of {names[hold_noise.where[m]]}.")
    say(follow.found & ~hold_noise.found, lambda m: f"The error bars follow the values of {feature(follow, m)}.")
    cause = "The error bars are noisy, as if from a few repeats"
    if surface.noise.scatter in ("errors", None):
        cause = "There is intrinsic scatter, or the error bars are noisy"
    say(
        noisy.found & ~hold_noise.found & ~too_far.found,
        lambda _: f"{cause}: they differ more than the rows' residuals do.",
    )
    say(
        too_alike.found & ~hold_noise.found,
        lambda _: "Rows with larger error bars scatter more than those bars explain, as if all bars were too small.",
    )
    scatter_ratio = "The rows scatter {:.2g} times as far as their errors say"
    say(
        too_far.found, lambda m: scatter_ratio.format(np.exp(too_far.size[m])) + ", as if there were intrinsic scatter."
    )
    say(
        too_near.found & (not surface.noise.has_outliers),
        lambda m: scatter_ratio.format(np.exp(too_near.size[m])) + ".",
    )
    for end, crowd in zip(("lower", "upper"), patterns.edges.T):
        say(
            enough_rows & (crowd >= ROWS_AT_AN_EDGE),
            lambda _, end=end: (  # type: ignore[misc]
                f"{names[-1]} ends at a sharp {end} edge, as if rows beyond it were cut. "
                "That would flatten the fit: state the cut as selection=."
            ),
        )
    return text


def add_findings_on_shared(findings: PerSet, values: Values, readings: Readings) -> None:
    """Of shared errors that the rows need to be larger than they were said to be."""
    for name, _ in readings.shared:
        normals = np.reshape(values[name], (len(findings), -1))
        squares = np.square(normals).sum(1)
        for member in np.flatnonzero(scipy.special.chdtrc(normals.shape[1], squares) < SHARED_TOO_LARGE).tolist():
            size = np.sqrt(squares[member] / normals.shape[1])
            findings[member] = (
                *findings[member],
                f"The shared error {name} is {size:.1f} times as large as was stated.",
            )


def findings_on_groups(evidence: GroupEvidence, cured: bool) -> tuple[str, ...]:
    found = []
    if evidence.tilt_p < GROUPS_STRAY:
        outcome = "The slopes are those within groups." if cured else "The slopes mix the two."
        found.append(f"The groups' intercepts go with their mean x, so the trend between groups is another. {outcome}")
    still = np.eye(len(evidence.cov)) - evidence.varying
    ratio = np.linalg.eigvalsh(still @ evidence.cov @ still)[-1]
    chance = len(still) * scipy.special.chdtrc(evidence.freedom, ratio * evidence.freedom)
    if evidence.varying.any() and ratio > GROUPS_DIFFER_BY and chance < GROUPS_STRAY:
        found.append("The groups also differ in a parameter that is held common. Name it in vary=.")
    return tuple(found)
