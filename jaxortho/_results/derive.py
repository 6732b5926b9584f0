"""Quantities that follow from a fit's parameters, with their uncertainty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from jaxortho._parameters.shapes import Shapes, Values, element_names, places, unflatten
from jaxortho._results.draws import DEFAULT_PAIRS
from jaxortho._results.figures import ONE_SIGMA, SHARES, Figures
from jaxortho._results.given_x import stratified_normal
from jaxortho._results.prediction import tails
from jaxortho._results.summary import Frozen, Summary
from jaxortho._results.tables import aligned, as_latex, as_pandas, by_key, rounded, rounded_table
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.arrays import diagonal, lower_root, outer
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._thresholds import MOST_UNDEFINED_DRAWS

Function = Callable[[Values], Mapping[str, Any]]


@dataclass(frozen=True, eq=False, repr=False)
class Derived:
    """By name, as in a fit. For a batch, each array has a leading axis over the data sets."""

    shapes: Shapes
    centre: Floats  # (..., elements)
    flat_draws: np.ndarray  # (..., draws, elements)
    keys: np.ndarray | None  # of a batch

    @property
    def estimate(self) -> Frozen:
        """The median over the draws, or the value at a point rule's optimum."""
        return Frozen(unflatten(self.shapes, self.centre))

    @property
    def stderr(self) -> Frozen:
        """Half the central 68.3% interval."""
        return Frozen(unflatten(self.shapes, self._figures(0.95)[1]))

    @property
    def draws(self) -> Frozen:
        """Arrays of shape (draws, ...), after any axis of data sets."""
        return Frozen(unflatten(self.shapes, self.flat_draws))

    def interval(self, level: float = 0.95) -> Frozen:
        """The central interval for each quantity, as `(low, high)`."""
        low, high = (unflatten(self.shapes, own) for own in _quantiles(self.flat_draws, tails(level)))
        return Frozen({name: (low[name], high[name]) for name in low})

    @property
    def labels(self) -> list[str]:
        return [own for name, shape in self.shapes for own in element_names(name, shape)]

    def _figures(self, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        below, above, low, high = _quantiles(self.flat_draws, np.append(tails(ONE_SIGMA), tails(level)))
        return self.centre, (above - below) / 2, low, high

    def to_pandas(self, level: float = 0.95) -> Any:
        """One row for each quantity or, for a batch, for each data set."""
        import pandas as pd

        if self.keys is None:
            return as_pandas(self.labels, *self._figures(level))
        return pd.DataFrame({"key": self.keys} | by_key(self.labels, *self._figures(level)))

    def to_latex(self, level: float = 0.95) -> str:
        require(self.keys is None, "to_latex is for one fit. For a batch, use to_pandas().")
        return as_latex(self.labels, *self._figures(level), level)

    def __repr__(self) -> str:
        if self.keys is not None:
            return rounded_table({"key": self.keys} | by_key(self.labels, *self._figures(0.95)), self.labels)
        rows = [
            [label, *(rounded(each, own[1]) for each in own)] for label, *own in zip(self.labels, *self._figures(0.95))
        ]
        return aligned([["", "estimate", "stderr", "2.5%", "97.5%"], *rows])


def _quantiles(draws: Floats, shares: Floats) -> Floats:
    """Over the last axis but one. Draws that are undefined are left out, if they are few."""
    ordered, defined = np.sort(draws, -2), (~np.isnan(draws)).sum(-2, keepdims=True)
    found = []
    for share in shares:
        place = np.clip(share * (defined + 1) - 1, 0, np.maximum(defined - 1, 0))
        below, above = (np.take_along_axis(ordered, step(place).astype(int), -2) for step in (np.floor, np.ceil))
        with np.errstate(invalid="ignore"):
            found.append(np.where(above == below, below, below + (above - below) * (place % 1)))
    return np.where(defined >= (1 - MOST_UNDEFINED_DRAWS) * draws.shape[-2], found, np.nan)[..., 0, :]


def derive(fit: Summary, fn: Function, *, seed: int = 0) -> Derived:
    """Quantities such as an age from a slope, for a fit or a batch under any rule.

    Args:
        fn: takes the parameters by name, as in `fit.estimate`, and returns a dict of numbers or arrays. It may use
            NumPy or JAX. A quantity that is NaN in over 1% of the draws has no interval.
    """
    require(isinstance(fit, Summary) and callable(fn), "derive takes a fit or a batch first, then a function.")
    figures, shapes = fit.figures, fit.catalogue.shapes
    lead, size = figures.estimate.shape[:-1], figures.estimate.shape[-1]
    with numerics():
        draws = _draws_from_summary(fit, seed) if figures.draws is None else figures.draws.reshape(*lead, -1, size)
        usable = np.isfinite(draws).all((-1, -2))
        require(usable.any(), "This fit has no answer.")
        points = np.concatenate([figures.estimate[..., None, :], draws], -2)[usable]
        named, found = _evaluated(fn, shapes, points.reshape(-1, size))
        values = np.full((*lead, points.shape[1], found.shape[1]), np.nan)
        values[usable] = found.reshape(*points.shape[:2], -1)
        centre = _quantiles(values[..., 1:, :], np.array([0.5]))[0] if fit.rule.draw_shape else values[..., 0, :]
    return Derived(named, centre, values[..., 1:, :], getattr(fit, "keys", None))


def _evaluated(fn: Function, shapes: Shapes, points: Floats) -> tuple[Shapes, Floats]:
    """At each of the `points`: in one call with the draws on the last axis, if that gives what single calls do."""

    def one(point: Floats) -> dict[str, Floats]:
        try:
            found = fn({name: own[()] for name, own in unflatten(shapes, point).items()})
        except KeyError as error:
            raise DataError(f"fn asks for {error}, but the parameters are {list(dict(shapes))}.") from error
        require(isinstance(found, Mapping) and found, 'fn must return a dict, such as {"age": ...}.')
        return {str(name): np.asarray(own, float) for name, own in found.items()}

    def one_by_one(chosen: Floats) -> Floats:
        return np.array([np.concatenate([own.ravel() for own in one(point).values()]) for point in chosen])

    named = tuple((name, own.shape) for name, own in one(points[0]).items())
    probes = np.linspace(0, len(points) - 1, 7).astype(int)
    try:
        found = fn({name: np.moveaxis(np.asarray(own), 0, -1) for name, own in unflatten(shapes, points).items()})
        whole = [np.broadcast_to(own, (*shape, len(points))) for own, (_, shape) in zip(found.values(), named)]
        together = np.concatenate([own.reshape(-1, len(points)) for own in whole], dtype=float).T
    except Exception:  # it is written for one draw at a time, as it may be
        return named, one_by_one(points)
    same = np.allclose(together[probes], one_by_one(points[probes]), rtol=1e-9, atol=0, equal_nan=True)
    return named, together if same else one_by_one(points)


def _draws_from_summary(fit: Summary, seed: int) -> Floats:
    """(..., draws, elements), with the fit's covariance. Each step has the shape of a parameter's own distribution."""
    figures, estimated = fit.figures, list(fit.catalogue.estimated)
    lead, rng = figures.estimate.shape[:-1], np.random.default_rng(seed)
    count = int(np.clip(DEFAULT_PAIRS // figures.estimate.size, 200, 4000))
    sd = np.sqrt(diagonal(figures.cov))
    corr = np.nan_to_num(figures.cov / outer(sd, sd)) * (1 - np.eye(len(estimated))) + np.eye(len(estimated))
    sizes, axes = np.linalg.eigh(corr)
    lower = lower_root(axes * np.sqrt(np.maximum(sizes, 0))[..., None, :])
    scores = _shaped(figures, estimated, sd, stratified_normal(rng, (count, len(estimated) + 1)))
    draws = np.zeros((*lead, count, 1)) + figures.estimate[..., None, :]
    if figures.mean is not None:
        draws[..., estimated], scores = figures.mean[..., None, :], scores - scores.mean(-2, keepdims=True)
    draws[..., estimated] += scores @ lower.mT * sd[..., None, :]
    if sigma := fit.model.has_surface and places(fit.catalogue.shapes).get("sigma"):
        draws[..., sigma] = abs(draws[..., sigma])
    return draws if figures.bounds is None else np.clip(draws, figures.bounds[..., :1, :], figures.bounds[..., 1:, :])


def _shaped(figures: Figures, estimated: list[int], sd: Floats, scores: Floats) -> Floats:
    """From standard normals, with one column to spare: by a batch's kept quantiles, or else to Student's t."""
    if figures.quantiles is None:
        freedom = np.minimum(figures.freedom, 1e9)
        distinct, which = np.unique(np.nan_to_num(freedom, nan=1.0), return_inverse=True)
        squares = scipy.special.chdtri(distinct[:, None], scipy.special.ndtr(scores[:, -1])) / distinct[:, None]
        return scores[:, :-1] / np.sqrt(squares)[which.reshape(np.shape(freedom))][..., None]
    away = (figures.quantiles - figures.estimate[..., None])[..., estimated, :] / sd[..., None]
    knots, own = scipy.special.ndtri(SHARES), scores[:, :-1]
    above = np.clip(np.searchsorted(knots, own), 1, len(knots) - 1)
    along, columns = (own - knots[above - 1]) / (knots[above] - knots[above - 1]), np.arange(len(estimated))
    return np.nan_to_num(away[..., columns, above - 1] * (1 - along) + away[..., columns, above] * along)
