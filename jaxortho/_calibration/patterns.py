"""Patterns in the residuals that the model does not allow, measured on a few thousand rows at most.

If the model holds, a residual e is independent of the row's nearest point and of its error bars. So each pattern is a
correlation that should be 0. Axes: f features of the nearest point and c columns, then any data sets, then N rows.
"""

from typing import NamedTuple

import numpy as np

from jaxortho._calibration.residuals import Residuals
from jaxortho._calibration.weighted import TINY, Bag, Projection
from jaxortho._model.likelihood import Surface
from jaxortho._runtime.array_types import Array, Floats, Numbers, OverRows, PerSet, SetRows
from jaxortho._runtime.arrays import namespace
from jaxortho._thresholds import MOST_LEVERAGE, PLACELESS

_MOST_PREDICTORS = 8  # that are tried one by one; the fitted y stands for the others


class Pattern(NamedTuple):
    """One entry for each thing that was tried."""

    size: Floats
    z: Floats


class Patterns(NamedTuple):
    rows: PerSet  # how many were looked at
    misfit: PerSet  # the mean of e**2
    uneven: Pattern  # (2 f,): the relative change of |e| with each feature, then with its square
    bend: Pattern  # (f,) on a line and (2 f,) on a curve: the part of e that goes with a feature's square, or cube
    uneven_at_limits: Pattern | None  # (f,): as `uneven`, with the rows near the limits too. It is only a hint
    edges: Floats  # (2,): rows that crowd against the least and the greatest y
    spread_of_outliers: PerSet  # the variance of x, over that of the inliers
    bars_follow: Pattern | None = None  # (c, 2 f): a bar's correlation with each feature, then with its size
    bars_hold_noise: Pattern | None = None  # (c,): how far a bar follows its reading, and not its true value
    bars_differ: Pattern | None = None  # the correlation with |e| of what the values leave of the bars


def feature_columns(surface: Surface) -> list[int]:
    predictors = list(range(min(surface.p, _MOST_PREDICTORS)))
    return predictors + [surface.p] * bool(surface.q and surface.p > 1)


class _Places(NamedTuple):
    """The rows' nearest points, (c, N), about their mean."""

    away: OverRows
    spread: Floats
    chosen: Array  # the columns that are features
    features: OverRows  # (f, N), with mean 0 and variance 1


def patterns_of(surface: Surface, found: Residuals, regression: Projection, leverage: SetRows) -> Patterns:
    """`regression` is on the design. Of several responses, the first is looked at for a bend."""
    xp, weight = namespace(found.pull), found.weight
    if xp is not np or found.bars.max() > PLACELESS:
        weight = weight * xp.minimum(xp.square(PLACELESS / (found.bars.max(0) + 1e-9)), 1.0)
    if surface.noise.has_outliers:
        weight = weight * (found.information > 0.5)
    if found.limit is not None:
        weight = weight * _clear_of_limits(found)
    if found.clear is not None:
        weight = weight * found.clear
    bag, chosen = Bag(weight), np.array(feature_columns(surface))
    if weight is not found.weight:
        regression = Projection(found.design, weight)
    away = bag.centred(found.place)
    spread = xp.sqrt(bag.mean(away * away) + 1e-18)[..., None]
    places = _Places(away, spread, chosen, away[chosen] / spread[chosen])

    squares = (found.pull * found.pull).mean(0)
    size = xp.sqrt(squares / (1 - leverage))
    size_scores = bag.scores(size)
    uneven = bag.mean(xp.concatenate([places.features, bag.scores(xp.square(places.features))]) * size_scores)
    noisy = np.array(surface.noisy or (0,))
    return Patterns(
        bag.count,
        bag.mean(squares),
        Pattern(uneven * bag.mean(size_scores * size) / (bag.mean(size) + TINY), uneven * xp.sqrt(bag.count)),
        _bend(surface, found, places, bag, regression, leverage),
        None if found.limit is None else _uneven_at_limits(found, chosen),
        _edges(found, bag)
        if surface.q == 1 and found.limit is None and found.clear is None
        else xp.stack([0 * bag.count] * 2),
        (1 / bag.variance(found.z[noisy])).max(0) if surface.noise.has_outliers else 1 + 0 * bag.count,
        *(_bars(found, places, bag, size_scores) if found.bars.shape[-1] > 1 and found.clear is None else ()),
    )


def _clear_of_limits(found: Residuals) -> OverRows:
    """Rows so far from the limits that they would have been measured whatever their noise."""
    xp = namespace(found.pull)
    clear = xp.equal(found.limit, 0)
    noise = xp.sqrt(Bag(found.weight).mean(found.noise[-1]))
    for side in (-1, 1):
        limits = Bag(found.weight * (found.limit == side))
        reach = -side * limits.mean(found.z[-1]) + 1.5 * (xp.sqrt(limits.variance(found.z[-1])) + noise)
        clear &= (limits.count == 0)[..., None] | (-side * found.place[-1] > reach[..., None])
    return clear


def _slopes(values: OverRows, shapes: OverRows, bag: Bag, leverage: Numbers = 0.0) -> tuple[Pattern, Floats]:
    """Through the origin, and the shapes' sums of squares. Errors are classical, or the jackknife's if larger."""
    xp, squares = namespace(shapes), shapes * shapes
    length = bag.total(squares) + 1e-30
    slope = bag.total(shapes * values) / length
    leverage = xp.minimum(leverage + squares / length[..., None], MOST_LEVERAGE)
    left = xp.square((values - slope[..., None] * shapes) / (1 - leverage))
    variance = xp.maximum(bag.mean(left), bag.total(left * squares) / length) / length
    return Pattern(slope, slope / xp.sqrt(variance + TINY)), length


def _bend(
    surface: Surface, found: Residuals, places: _Places, bag: Bag, regression: Projection, leverage: SetRows
) -> Pattern:
    """The regression of e on each shape, less what the surface's own parameters can do of it."""
    xp, e, features = namespace(leverage), found.pull[0], places.features
    precision = 1 / (found.variance[0] + TINY)
    shapes, slopes = features * features, 2 * features
    if surface.curved:
        shapes, slopes = xp.concatenate([shapes, shapes * features]), xp.concatenate([slopes, 3 * shapes])
    shapes = shapes * xp.sqrt(precision)
    whole, shapes = bag.total(shapes * shapes), regression.remainder(shapes)
    (slope, z), length = _slopes(e, shapes, bag, leverage)
    # Where the scatter is not the model's, the nearest point moves with e, which by Stein's identity seems a bend.
    lean = (found.normal[0] * found.noise / places.spread)[places.chosen]
    seeming = bag.total(slopes * xp.concatenate([lean] * (1 + surface.curved)) * (precision * (1 - e * e)))
    real = xp.clip(1 - seeming / xp.where(slope == 0, 1.0, slope * length), 0.0, 1.0) * (length > 1e-9 * whole)
    explained = xp.square(real * slope) * length
    return Pattern(xp.sqrt(explained / (abs(bag.total(e * e) - explained) + TINY)), real * z)


def _uneven_at_limits(found: Residuals, chosen: Array) -> Pattern:
    """From the mean of e**2 - 1 given what was observed. That takes the measured x for the true one."""
    xp, bag, worth = namespace(found.pull), Bag(found.weight), Bag(found.weight * found.information)
    terms = worth.scores(found.place[chosen]) * (found.pull[0] * found.pull[0] - found.information)
    total = bag.total(terms)
    return Pattern(0.5 * total / (worth.count + TINY), total / xp.sqrt(bag.total(terms * terms) + TINY))


def _edges(found: Residuals, bag: Bag) -> Floats:
    xp, y, e = namespace(found.pull), found.z[-1], found.pull[0]
    depth = xp.stack([y - y.min(-1, keepdims=True), y.max(-1, keepdims=True) - y]) / xp.sqrt(found.noise[-1] + TINY)
    near = Bag(bag.weight * (depth < 1))  # the noise may be smaller at this end than the model has it
    local = xp.sqrt(xp.clip(near.mean(e * e) - xp.square(near.mean(e)), 0.0, 1.0))
    # Neither ties nor counts are a crowd: a y that is rounded has them at any end.
    return ((depth > 0) & (depth < 0.25 * local[..., None]) & (bag.weight > 0)).sum(-1) * 1.0


def _bars(found: Residuals, places: _Places, bag: Bag, size: SetRows) -> tuple[Pattern, Pattern, Pattern]:
    """`size` has the scores of |e|."""
    xp, (away, spread, chosen, features) = namespace(size), places
    logs = bag.centred(xp.log(found.bars + 1e-3 * bag.mean(found.bars)[..., None] + TINY))
    squared_normal = xp.square(found.normal[0])
    parts = squared_normal * found.noise
    whole = parts.sum(0) + TINY

    # A larger error throws a row's nearest point further out, which is no news of its true value.
    doubt = (found.noise * (1 - parts / whole))[chosen] / xp.square(spread[chosen])
    reach = xp.maximum(1 - bag.mean(doubt), 0.05)[..., None] + doubt
    features = xp.concatenate([features, bag.scores(abs(features) / xp.sqrt(reach))])
    follow = bag.mean(logs[:, None] * features) / xp.sqrt(bag.mean(logs * logs) + 1e-18)[:, None]

    # A cubic in the column's own value, tamed for long tails, gives each bar at the nearest point, and its slope.
    scaled = away / spread
    taming = 1 / xp.sqrt(1 + scaled * scaled)
    tamed = xp.log(abs(scaled) + 1 / taming) * xp.sign(scaled)  # arcsinh, whose derivative is `taming`
    left, slope = _cubic(logs, bag.centred(tamed), bag)
    left = left * (bag.mean(left * left) > 1e-12)[..., None]
    hold_noise, _ = _slopes(left, slope * taming * (found.z - found.place) / spread, bag)

    smoothed = whole + (squared_normal * found.bars * (xp.exp(-left) - 1)).sum(0)
    differ = bag.mean(bag.scores(xp.log(whole / (abs(smoothed) + TINY))) * size)
    fisher = xp.arctanh(xp.clip(differ, -0.99, 0.99)) * xp.sqrt(xp.maximum(bag.count - 7, 0))
    return Pattern(follow, follow * xp.sqrt(bag.count)), hold_noise, Pattern(differ, fisher)


def _cubic(values: OverRows, along: OverRows, bag: Bag) -> tuple[OverRows, OverRows]:
    """What the best cubic leaves of centred `values`, and its slope. It is built from orthogonal polynomials."""
    zero: Numbers = 0.0
    before, before_slope, before_size = zero + 1, zero, zero + 1
    term, term_slope, slope = along, zero + 1, zero
    for degree in (1, 2, 3):
        squares = term * term
        size = bag.mean(squares)[..., None] + 1e-12
        coefficient = bag.mean(values * term)[..., None] / size
        values, slope = values - coefficient * term, slope + coefficient * term_slope
        if degree < 3:  # the three-term recurrence
            centred, ratio = along - bag.mean(along * squares)[..., None] / size, size / before_size
            onward = centred * term - ratio * before, term + centred * term_slope - ratio * before_slope
            (before, before_slope, before_size), (term, term_slope) = (term, term_slope, size), onward
    return values, slope
