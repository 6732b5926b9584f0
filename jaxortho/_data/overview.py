"""The first pass over the data: moments, ranges and a sample.

Moments are the count n, the mean m and a triangular R with R'R = sum w (z - m)(z - m)', each (data sets, columns...).
Two blocks merge by a QR factorisation of [R_a; R_b; sqrt(n_a n_b / n) (m_b - m_a)], which loses no digits to an offset
(Chan, Golub and LeVeque 1983).
"""

from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg

from jaxortho._data.packing import counted_rows, group_means
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, full, padded, pick
from jaxortho._data.sampling import GOLDEN, RowSampler
from jaxortho._runtime.array_types import UNUSED, OverRows, PerSet, SetMask, SetMatrices, SetRows, SetVectors
from jaxortho._runtime.arrays import diagonal, namespace, outer, put, take, to_host, upper_factor, weighted_quantile
from jaxortho._runtime.exceptions import DataError
from jaxortho._thresholds import HUGE_BAR, SAMPLE_ROWS


class Moments(NamedTuple):
    count: PerSet  # type: ignore[assignment]
    mean: SetVectors
    factor: SetMatrices  # triangular; factor.T @ factor is the scatter matrix about the mean


class Overview(NamedTuple):
    moments: Moments
    rows: PerSet  # how many rows count at all
    low: Rows  # the least of each entry, as one row
    high: Rows
    sample: Rows  # all rows where there are few
    tally: SetVectors  # (3,): rows that are upper limits, that are lower limits, and that do not count
    telling: SetRows = UNUSED  # the sample's weights for planning: less for a row whose bars are huge
    within: tuple[SetRows, SetRows] | None = None  # the sample about its groups' means, and where a group has several

    @property
    def spread(self) -> SetVectors:
        return np.sqrt(np.square(self.moments.factor).sum(-2) / self.moments.count[:, None])

    @property
    def equal_errors(self) -> SetMask:
        same = [self.low.cross[pair] == entry for pair, entry in self.high.cross.items()]
        return np.all([(self.low.var == self.high.var).all(1), *same], 0)[:, 0]

    @property
    def has_limits(self) -> SetMask:
        if self.low.limit is None:
            return np.zeros(len(self.rows), bool)
        return ((self.low.limit != 0) | (self.high.limit != 0))[:, 0]


def moments_of(z: SetRows, weight: SetRows) -> Moments:
    xp = namespace(z)
    even = weight.shape[-1] == 1
    count = weight[:, 0] * z.shape[-1] if even else weight.sum(-1)

    def average(values: SetRows) -> SetVectors:
        return values.mean(-1) if even else (values @ weight[..., None])[..., 0] / xp.maximum(count, 1e-300)[:, None]

    # Subtracting a real row is exact where the offset is large, which a mean would not be.
    centred = z - z[..., :1]
    shift = average(centred)
    centred -= shift[..., None]
    if not even:
        centred *= xp.sqrt(weight)[:, None]
    factor = _triangular_factor(centred)
    if even:
        factor = factor * np.sqrt(np.asarray(weight))[..., None]
    return Moments(np.asarray(count), np.asarray(z[..., 0] + shift), factor)


def _triangular_factor(centred: SetRows) -> np.ndarray:
    """From the Gram matrix where that keeps enough digits, and from QR where it does not."""
    width = centred.shape[1]
    if len(centred) == 1 and centred.size < 2048 and isinstance(centred, np.ndarray):
        return _qr(centred)
    gram = np.asarray(centred @ centred.mT)
    size = np.sqrt(diagonal(gram))
    corr = np.nan_to_num(gram / outer(size, size), posinf=0.0, neginf=0.0)
    delicate = np.linalg.eigvalsh(corr)[:, 0] < 1e-4
    corr[delicate] = np.eye(width)
    factor = np.linalg.cholesky(corr).mT * size[:, None]
    if delicate.any():
        factor[delicate] = _qr(centred if delicate.all() else centred[np.flatnonzero(delicate)])
    return factor


def _qr(centred: OverRows) -> np.ndarray:
    upper = np.asarray(upper_factor(centred.mT))
    missing = centred.shape[1] - upper.shape[1]
    return np.pad(upper, ((0, 0), (0, missing), (0, 0))) if missing else upper


def _merge(a: Overview, b: Overview) -> Overview:
    count = a.moments.count + b.moments.count
    gap, share = b.moments.mean - a.moments.mean, (b.moments.count / count)[:, None]
    between = (gap * np.sqrt(a.moments.count[:, None] * share))[:, None]
    factor = upper_factor(np.concatenate([a.moments.factor, b.moments.factor, between], 1))
    low, high = _combine(np.minimum, a.low, b.low), _combine(np.maximum, a.high, b.high)
    return Overview(
        Moments(count, a.moments.mean + share * gap, factor), a.rows + b.rows, low, high, a.sample, a.tally + b.tally
    )


def _combine(function: np.ufunc, a: Rows, b: Rows) -> Rows:
    return jax.tree.map(function, a, b)


def _extreme(rows: Rows, which: str) -> Rows:
    return jax.tree.map(lambda own: np.asarray(getattr(own, which)(-1, keepdims=True)), rows._replace(weight=UNUSED))


def _of_block(rows: Rows) -> tuple[Rows, Overview]:
    present = np.asarray((rows.weight > 0).sum(-1)) * (rows.size // rows.weight.shape[-1])
    moments = moments_of(rows.z, rows.weight)
    limits = [0 * present] * 2
    if rows.limit is not None:
        marks = namespace(rows.z).broadcast_to(rows.limit * (rows.weight > 0), (len(present), rows.size))
        limits = [np.asarray((marks == side).sum(-1)) for side in (-1, 1)]
    tally = np.stack([*limits, rows.size - present], 1)
    return rows, Overview(moments, present, _extreme(rows, "min"), _extreme(rows, "max"), UNUSED, tally)


def _thinned(rows: Rows, seen: int) -> Rows:
    """One row from each run of a few, to stand for it. A pass for moments alone is too quick to offer them all."""
    run = seen // (2 * SAMPLE_ROWS)
    if run < 2 or rows.size < 16 * run or rows.weight.shape[-1] > 1:
        return rows
    starts = np.arange(rows.size // run)
    index = starts * run + (starts * GOLDEN % 1 * run).astype(int)
    return pick(rows, index[None])._replace(weight=rows.weight * rows.size / len(index))


def _of_this_host(source: RowSource, moments_may_suffice: bool, row_sampler: RowSampler) -> Overview:
    """Of this host's rows. The sample is in the `row_sampler`, unless the rows are few and in one block."""
    found, sample = None, None
    for rows, part in source.engine.each(_of_block, source.read()):
        found = part if found is None else _merge(found, part)
        varies = any(errors.shape[-1] > 1 for errors in (rows.var, *rows.cross.values()))
        if source.block_rows is None and rows.size <= SAMPLE_ROWS:
            sample = padded(to_host(rows))
            continue
        if moments_may_suffice and not varies and rows.limit is None:
            rows = _thinned(rows, int(found.rows.max()))
        row_sampler.add(rows, rows.weight)
    if found is None:
        raise DataError("There are no rows.")
    return found._replace(sample=sample)  # type: ignore[arg-type]


def overview_of(source: RowSource, moments_may_suffice: bool) -> Overview:
    row_sampler = RowSampler(SAMPLE_ROWS)
    found, *others = source.agreed(lambda: _of_this_host(source, moments_may_suffice, row_sampler))
    sample = found.sample
    for other in others:
        found = _merge(found, other)
    if row_sampler.held:
        row_sampler.close(source)
        sample = padded(row_sampler.sample(SAMPLE_ROWS, found.moments.count))
    within = None if sample.group is None else _within_groups(sample, counted_rows(source))
    return _by_what_rows_tell(found._replace(sample=sample, telling=sample.weight, within=within))


def _within_groups(sample: Rows, rows: Rows) -> tuple[SetRows, SetRows]:
    """Of one data set. A deviation is widened by what its group's mean has taken from it."""
    (means, counts), group = group_means(rows, rows.z[0]), sample.group[0].astype(int)
    own = counts[group]
    return (sample.z - means[:, group]) * np.sqrt(own / np.maximum(own - 1, 0.5)), own[None] > 1


def _by_what_rows_tell(found: Overview) -> Overview:
    """A row with a huge bar says nothing of where the points lie, and must not set the scale of anything.

    Beyond HUGE_BAR of its column's weighted spread, a bar makes its row count less, by its fourth power.
    """
    uneven = (found.high.var > 4 * found.low.var) & (found.high.var > 0.5 * found.spread[..., None] ** 2)
    if not len(members := np.flatnonzero(uneven.any((1, 2)))):
        return found
    z, var, _, weight, *_ = take(full(found.sample), members)
    weights = weight[:, None]
    # Mostly the rows with the smaller bars are spread widely enough to show, without sorting, that no bar is huge.
    smaller = weights * (var <= (np.vecdot(var, weights) / weights.sum(-1))[..., None])
    in_doubt = (found.high.var[members, :, 0] > 3 * _variance(z, smaller)).any(1)
    members, z, var, weight, weights = (array[in_doubt] for array in (members, z, var, weight, weights))
    if not len(members):
        return found
    middle = weighted_quantile(z, weights, 0.5)[..., None]
    variance = weighted_quantile(var, weights, 0.5) + weighted_quantile(np.square(z - middle), weights, 0.5)
    for _ in range(8):
        shares = np.nan_to_num(np.minimum(np.square(HUGE_BAR**2 * variance[..., None] / var), 1.0), nan=1.0)
        variance = np.fmax(_variance(z, weights * shares), variance)
    changed = (found.high.var[members, :, 0] > HUGE_BAR**2 * variance).any(1)
    if not changed.any():
        return found
    members, count, telling = members[changed], found.moments.count, (weight * shares.min(1))[changed]
    telling *= (count[members] / telling.sum(-1))[:, None]
    _, mean, factor = moments_of(z[changed], telling)
    whole = jax.tree.map(np.array, (found.moments.mean, found.moments.factor, found.telling))
    mean, factor, telling = put(whole, members, (mean, factor, telling), len(count))
    return found._replace(moments=Moments(count, mean, factor), telling=telling)


def _variance(z: SetRows, weights: SetRows) -> SetVectors:
    centred = z - (np.vecdot(z, weights) / weights.sum(-1))[..., None]
    return np.vecdot(centred * centred, weights) / weights.sum(-1)


def equivalent_rows(count: PerSet, factor: SetMatrices) -> tuple[SetMatrices, SetVectors]:
    """The fewest centred points, with weights, that have this count and scatter matrix.

    A likelihood that is quadratic in the row cannot tell them from the data, whatever N is.
    """
    points = factor.shape[-1] + 1
    z = factor.mT @ scipy.linalg.helmert(points) * np.sqrt(points / count)[:, None, None]
    return z, np.repeat(count[:, None] / points, points, 1)
