"""A row's whole likelihood, from that of a surface with plain bars and limits.

    L = (sum over the columns' pieces of  weight * plain L) / P(kept)

P(kept) is that of the parent population, and not given the row's own x (Kelly 2007, section 5). It is the likelihood
of a row whose selected columns are limits at the cuts, and whose other readings tell nothing. Arrays end in the rows.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.gaussian_sums import log_sum, shares
from jaxortho._model.joint import Joint, with_errors
from jaxortho._model.likelihood import Likelihood, Surface
from jaxortho._model.readings import (
    Move,
    Slots,
    shared_moves,
    telling_nothing,
    with_column,
    with_fitted_bars,
    without_move,
)
from jaxortho._parameters.shapes import Values
from jaxortho._readings.pieces import ABSENT, Pieces
from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerRow
from jaxortho._runtime.arrays import namespace


def corrected(surface: Surface, values: Values, rows: Rows, frame: Frame) -> tuple[Rows, Numbers]:
    """The rows with their fitted bars and without their shared errors, and what that adds to each log-likelihood."""
    readings = surface.readings
    added: Numbers = 0.0
    if not (readings.shared or readings.estimated):
        return rows, added
    for column, factor in readings.bar_factors(values, rows.detail).items():
        rows, of_bars = with_fitted_bars(rows, column, factor)
        added += of_bars
    moves, measured = shared_moves(values, rows.detail, frame) if readings.shared else {}, rows.z
    of_x = {column: moves.pop(column) for column in range(surface.p) if column in moves and readings.through_y}
    for column, move in moves.items():
        has_density = column >= surface.p or (column in surface.noisy and bool(surface.population.components))
        rows, log_jacobian = without_move(rows, column, move, has_density, readings)
        added += log_jacobian
    if of_x:
        true = [of_x[column].undone(own) if column in of_x else own for column, own in enumerate(measured[: surface.p])]
        at_true, at_measured = (
            surface.response(values, x, frame) for x in (namespace(*true).stack(true), measured[: surface.p])
        )
        for column, (there, here) in enumerate(zip(at_true, at_measured), surface.p):
            rows, _ = without_move(rows, column, Move(there - here), False, readings)
    return rows, added


def _branches(rows: Rows, pieces: dict[int, Pieces], slots: tuple[Slots, ...], p: int) -> Iterator[tuple[Array, Rows]]:
    """For each choice of the columns that are limits: log weights (choices, rows), and rows with that leading axis."""
    kinds = [[indices for indices in (own.gaussians, own.steps) if indices] for own in slots]
    for kind in itertools.product(*kinds):
        z: list[Array] = []
        var: list[Array] = []
        log_weight = []
        for choice in itertools.product(*kind):
            chosen = {own.column: [part[slot] for part in pieces[own.column][:3]] for own, slot in zip(slots, choice)}
            log_weight.append(sum(weight for weight, _, _ in chosen.values()) + jnp.zeros(rows.size))
            for found, given, part in ((z, rows.z, 1), (var, rows.var + 0 * rows.z, 2)):
                for column, own in chosen.items():
                    given = with_column(given, column, own[part])
                found.append(given)
        sides = {own.column: pieces[own.column].side[0] for own, indices in zip(slots, kind) if indices == own.steps}
        limit = sides.pop(p, None) if any(own.column == p for own in slots) else rows.limit
        yield jnp.stack(log_weight), Rows(jnp.stack(z), jnp.stack(var), rows.cross, rows.weight, limit, sides or None)


def _for_each_choice(function: Callable[[Rows], Any], rows: Rows) -> Any:
    if len(rows.z) == 1:
        return jax.tree.map(lambda own: own[None], function(rows._replace(z=rows.z[0], var=rows.var[0])))
    return jax.vmap(lambda z, var: function(rows._replace(z=z, var=var)))(rows.z, rows.var)


def _over_pieces(
    plain: Callable[[Rows], PerRow], rows: Rows, pieces: dict[int, Pieces], slots: tuple[Slots, ...], p: int
) -> PerRow:
    def where_needed(weight: OverRows, own: Rows) -> OverRows:
        """Passes come in tiles of rows that are alike, and most tiles have no limits."""
        if not any(each.steps and each.gaussians for each in slots):
            return _for_each_choice(plain, own)
        return jax.lax.cond((weight > ABSENT / 2).any(), partial(_for_each_choice, plain), lambda _: 0 * weight, own)

    terms = [weight + where_needed(weight, own) for weight, own in _branches(rows, pieces, slots, p)]
    return terms[0][0] if len(terms) == len(terms[0]) == 1 else log_sum([(1.0, 1.0, own) for own in terms])


def _log_chance_kept(surface: Surface, values: Values, rows: Rows, frame: Frame) -> PerRow:
    slots = surface.readings.cuts
    selected = [own.column for own in slots]

    def of_x_alone(own: Rows) -> PerRow:
        population = surface.gaussians(values, own.z, frame)
        true = Joint.of_x(population, surface.noisy).only(selected)
        parts = surface.scattered(values, own, frame)
        return log_sum([with_errors(true, noisy).term(share * population.share, noisy) for share, noisy in parts])

    if surface.p not in selected:
        return _over_pieces(of_x_alone, rows._replace(limit=None), rows.detail.cuts, slots, surface.p)
    others, factor = telling_nothing(rows, [column for column in surface.noisy if column not in selected])
    plain = partial(surface.log_likelihood, values, frame=frame)
    return factor + _over_pieces(plain, others, rows.detail.cuts, slots, surface.p)


def row_log_likelihood(likelihood: Likelihood, values: Values, rows: Rows, frame: Frame) -> PerRow:
    if likelihood.readings.plain or not likelihood.has_surface:
        return likelihood.log_likelihood(values, rows, frame)
    surface = cast(Surface, likelihood)
    rows, added = corrected(surface, values, rows, frame)
    total = added + _of_readings(surface, values, rows, frame, surface.readings.pieces)
    return total - _log_chance_kept(surface, values, rows, frame) if surface.readings.cuts else total


def _of_readings(surface: Surface, values: Values, rows: Rows, frame: Frame, slots: tuple[Slots, ...]) -> PerRow:
    plain = partial(surface.log_likelihood, values, frame=frame)
    return (
        _over_pieces(plain, rows, rows.detail.pieces, slots, surface.p) if slots else plain(rows._replace(x_limit=None))
    )


def log_likelihood_given_x(surface: Surface, values: Values, rows: Rows, frame: Frame) -> PerRow:
    """Of y, for a row that was kept and has this x."""
    (rows, added), readings, p = corrected(surface, values, rows, frame), surface.readings, surface.p
    added -= sum(with_fitted_bars(rows, *own)[1] for own in readings.bar_factors(values, rows.detail).items())
    slots, kept = tuple(own for own in readings.pieces if own.column < p), [c for c in readings.cuts if c.column == p]
    if kept:
        detail = rows.detail._replace(pieces=rows.detail.pieces | {p: rows.detail.cuts[p]})
        of_x = _of_readings(surface, values, rows._replace(detail=detail), frame, (*slots, *kept))
    else:
        others, factor = telling_nothing(rows, list(range(p, p + surface.q)))
        of_x = factor + _of_readings(surface, values, others, frame, slots)
    return added + _of_readings(surface, values, rows, frame, readings.pieces) - of_x


def locate_true_points(surface: Surface, values: Values, rows: Rows, frame: Frame) -> tuple[OverRows, PerRow]:
    """As `Surface.locate`, averaged over the pieces."""
    moved, slots = corrected(surface, values, rows, frame)[0], surface.readings.pieces
    if slots:
        branches = list(_branches(moved, moved.detail.pieces, slots, surface.p))
        plain, place = (partial(own, values, frame=frame) for own in (surface.log_likelihood, surface.locate))
        weights = shares([(1.0, 1.0, weight + _for_each_choice(plain, own)) for weight, own in branches])
        points, outliers = zip(*(_for_each_choice(place, own) for _, own in branches))
        x = sum((weight[:, None] * jnp.nan_to_num(own)).sum(0) for weight, own in zip(weights, points))[: surface.p]  # type: ignore[index]
        outlier: Numbers = sum((weight * own).sum(0) for weight, own in zip(weights, outliers))
    else:
        x, outlier = surface.locate(values, moved._replace(x_limit=None), frame)
    if not surface.q:
        return x, outlier
    moves = shared_moves(values, rows.detail, frame) if surface.readings.through_y else {}
    true = [moves[column].undone(own) if column in moves else own for column, own in enumerate(x[: surface.p])]
    return jnp.stack([*true, *surface.response(values, jnp.stack(true), frame)]), outlier
