"""Patterns in the residuals that the model does not allow, measured on a few thousand rows at most.

If the model holds, a residual e is independent of the row's nearest point and of its error bars. So each pattern is a
correlation that should be 0. Axes: f features of the nearest point, c columns, N rows.
"""

from typing import NamedTuple

import numpy as np

from jaxortho._arrays import Array, namespace
from jaxortho._calibration.residuals import Residuals, standard_scores
from jaxortho._calibration.thresholds import MOST_LEVERAGE
from jaxortho._form import Form
from jaxortho._rows import Rows

_MOST_PREDICTORS = 8  # that are tried one by one; the fitted y stands for the others


class Pattern(NamedTuple):
    """One entry for each thing that was tried."""

    size: Array
    z: Array


class Patterns(NamedTuple):
    rows: Array  # how many were looked at
    misfit: Array  # the mean of e**2
    uneven: Pattern  # (2 f,): the relative change of |e| with each feature, then with its square
    bend: Pattern  # (f,) on a line and (2 f,) on a curve: the part of e that goes with a feature's square, or cube
    uneven_at_limits: Pattern | None  # (f,): as `uneven`, with the rows near the limits too. It is only a hint
    edges: Array  # (2,): rows that crowd against the least and the greatest y
    spread_of_outliers: Array  # the variance of x, over that of the inliers
    bars_follow: Pattern | None  # (c, 2 f): each bar's correlation with the features, and with their distance from the middle
    bars_hold_noise: Pattern | None  # (c,): how far a bar follows its reading, and not its true value
    bars_differ: Pattern | None  # the correlation with |e| of what the values leave of the bars


def feature_columns(form: Form) -> list[int]:
    predictors = list(range(min(form.p, _MOST_PREDICTORS)))
    return predictors + [form.p] * bool(form.q and form.p > 1)


def patterns_of(form: Form, rows: Rows, found: Residuals, solved: Array, leverage: Array) -> Patterns:
    """`solved` and `leverage` are from `leverage_of`. Of several responses, the first is looked at for a bend."""
    xp = namespace(rows.z)
    weight = found.weight * (found.information > 0.5 if form.outliers else 1.0) * _clear_of_limits(form, rows, found)
    count = weight.sum()
    share = weight / (count + 1e-300)
    features = standard_scores(found.place[np.array(feature_columns(form))], share)
    both = xp.concatenate([features, standard_scores(features * features, share)])
    size = xp.sqrt((found.pull * found.pull).mean(0) / (1 - xp.minimum(leverage, MOST_LEVERAGE)))
    size_scores = standard_scores(size, share)
    uneven = both @ (share * size_scores)
    relative = (size_scores * size) @ share / (size @ share + 1e-300)
    noisy = np.array(form.noisy or (0,))
    return Patterns(
        count,
        (found.pull * found.pull).mean(0) @ share,
        Pattern(uneven * relative, uneven * xp.sqrt(count)),
        _bend(form, found, solved[:, 0], leverage, weight),
        None if rows.limit is None else _uneven_at_limits(form, found),
        _edges(rows, found, weight) if form.q == 1 and rows.limit is None else xp.zeros(2),
        (1 / _variance(rows.z[noisy], share)).max() if form.outliers else xp.ones(()),
        *(_bars(form, rows, found, size_scores, weight) if rows.var.shape[-1] > 1 else [None] * 3),
    )


def _variance(values: Array, share: Array) -> Array:
    centred = values - (values @ share)[..., None]
    return (centred * centred) @ share + 1e-20


def _clear_of_limits(form: Form, rows: Rows, found: Residuals) -> Array:
    """Rows so far from the limits that they would have been measured whatever their noise."""
    if rows.limit is None:
        return 1.0
    xp, clear = namespace(rows.z), rows.limit == 0
    noise = xp.sqrt((found.scattered.var[-1] * found.weight).sum() / found.weight.sum())
    for side in (-1, 1):
        own = found.weight * (rows.limit == side)
        share = own / (own.sum() + 1e-300)
        reach = -side * (rows.z[-1] @ share) + 1.5 * xp.sqrt(_variance(rows.z[-1], share))
        clear &= (own.sum() == 0) | (-side * found.place[-1] > reach + 1.5 * noise)
    return clear


def _regression(values: Array, shapes: Array, weight: Array, leverage: Array = 0.0) -> Pattern:
    """Slopes through the origin. The error is the larger of the classical one and the jackknife's."""
    xp = namespace(shapes)
    squares = shapes * shapes
    length = squares @ weight + 1e-30
    slope = (shapes * values) @ weight / length
    leverage = xp.minimum(leverage + squares / length[:, None], MOST_LEVERAGE)
    left = xp.square((values - slope[:, None] * shapes) / (1 - leverage))
    variance = xp.maximum(left @ weight / (weight.sum() + 1e-300), (left * squares) @ weight / length) / length
    return Pattern(slope, slope / xp.sqrt(variance + 1e-300))


def _bend(form: Form, found: Residuals, solved: Array, leverage: Array, weight: Array) -> Pattern:
    """The regression of e on each shape, less what the surface's own parameters can do of it."""
    xp, e, design = namespace(weight), found.pull[0], found.design[:, 0]
    columns, share = np.array(feature_columns(form)), weight / (weight.sum() + 1e-300)
    sd, spread = xp.sqrt(found.variance[0] + 1e-300), xp.sqrt(_variance(found.place[columns], share))[:, None]
    features, powers = standard_scores(found.place[columns], share), (2, 3) if form.curved else (2,)
    shapes = xp.concatenate([features**power for power in powers]) / sd
    # Where the scatter is not the model's, the nearest point moves with e, which looks like a bend. By Stein's identity:
    lean = (found.normal[0] * found.scattered.var)[columns] / (spread * sd * sd)
    seeming = xp.concatenate([power * features ** (power - 1) * lean for power in powers]) * (1 - e * e)
    whole = (shapes * shapes) @ weight
    if found.scattered.limit is not None:  # only some rows count, so `solved` is not theirs
        solved = xp.linalg.inv((design * weight) @ design.T + 1e-9 * xp.eye(len(design))) @ design
    shapes = shapes - ((shapes * weight) @ design.T) @ solved
    length = (shapes * shapes) @ weight
    slope, z = _regression(e, shapes * (length > 1e-9 * whole)[:, None], weight, leverage)
    real = 1 - (seeming @ weight) / xp.where(slope == 0, 1.0, slope * length)
    slope, z = slope * xp.clip(real, 0.0, 1.0), z * xp.clip(real, 0.0, 1.0)
    explained = slope * slope * length
    return Pattern(xp.sqrt(explained / (abs((e * e) @ weight - explained) + 1e-300)), z)


def _uneven_at_limits(form: Form, found: Residuals) -> Pattern:
    """From the mean of e**2 - 1 given what was observed. That takes the measured x for the true one."""
    xp, worth = namespace(found.pull), found.weight * found.information
    features = standard_scores(found.place[np.array(feature_columns(form))], worth / (worth.sum() + 1e-300))
    terms = features * (found.pull[0] * found.pull[0] - found.information)
    total = terms @ found.weight
    return Pattern(0.5 * total / (worth.sum() + 1e-300), total / xp.sqrt((terms * terms) @ found.weight + 1e-300))


def _edges(rows: Rows, found: Residuals, weight: Array) -> Array:
    xp, y, e = namespace(rows.z), rows.z[-1], found.pull[0]
    depth = xp.stack([y - y.min(), y.max() - y]) / xp.sqrt(found.scattered.var[-1] + 1e-300)
    # The noise may be smaller at this end than the model has it.
    near = weight * (depth < 1)
    near = near / (near.sum(1, keepdims=True) + 1e-300)
    local = xp.sqrt(xp.clip(near @ (e * e) - xp.square(near @ e), 0.0, 1.0))
    return (depth < 0.25 * local[:, None]) @ weight


def _bars(form: Form, rows: Rows, found: Residuals, size: Array, weight: Array) -> tuple[Pattern, Pattern, Pattern]:
    """`size` has the scores of |e|."""
    xp, count = namespace(rows.z), weight.sum()
    share, normal, scattered = weight / (count + 1e-300), found.normal[0], found.scattered.var
    logs = xp.log(rows.var + 1e-3 * (rows.var @ share)[:, None] + 1e-300)
    middle, spread = (found.place @ share)[:, None], _variance(found.place, share)[:, None]

    # A larger error throws a row's nearest point further out, which is no news of its true value.
    parts = normal * normal * scattered
    doubt = scattered * (1 - parts / (parts.sum(0) + 1e-300))
    reach = xp.maximum(spread - (doubt @ share)[:, None], 0.05 * spread) + doubt
    chosen, away = np.array(feature_columns(form)), found.place - middle
    features = standard_scores(xp.concatenate([away[chosen], (abs(away) / xp.sqrt(reach))[chosen]]), share)
    follow = (standard_scores(logs, share) * share) @ features.T

    # A cubic in the column's own value, tamed for long tails, gives each bar at the nearest point and either side.
    noise = rows.z - found.place
    tamed = xp.arcsinh(xp.stack([away, away + noise, away - noise]) / xp.sqrt(spread))
    at_place, at_reading, opposite = xp.stack([xp.ones_like(tamed), tamed, tamed * tamed, tamed * tamed * tamed], 2)
    weighted = at_place * share
    cubic = xp.linalg.solve(weighted @ at_place.mT + 1e-9 * xp.eye(4), weighted @ logs[..., None])
    left, from_noise = logs - (at_place * cubic).sum(1), ((at_reading - opposite) * cubic).sum(1) / 2
    left = left * ((left * left) @ share > 1e-12)[:, None]

    smoothed = (parts + normal * normal * rows.var * xp.expm1(-left)).sum(0)
    differ = standard_scores(xp.log((parts.sum(0) + 1e-300) / (smoothed + 1e-300)), share) @ (share * size)
    fisher = xp.arctanh(xp.clip(differ, -0.99, 0.99)) * xp.sqrt(xp.maximum(count - 7, 0))
    return Pattern(follow, follow * xp.sqrt(count)), _regression(left, from_noise, weight), Pattern(differ, fisher)
