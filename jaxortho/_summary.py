"""What a fit and a batch of fits both report, and how it follows from a rule's outcome."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
import scipy.special

from jaxortho._arrays import Array, diagonal, namespace, to_host
from jaxortho._dataset import Layout
from jaxortho._errors import flag, require
from jaxortho._form import Shapes, places, unflatten
from jaxortho._models import Linear
from jaxortho._parameters import element_names
from jaxortho._problem import Calibrated, Outcome, Problem

ONE_SIGMA = float(scipy.special.erf(0.5**0.5))
# A batch that keeps no draws keeps these central intervals, and interpolates between them.
LEVELS = np.array([0.2, 0.4, 0.5, 0.6, 0.68, ONE_SIGMA, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999])
SHARES = np.concatenate([0.5 - LEVELS[::-1] / 2, [0.5], 0.5 + LEVELS / 2])


class Frozen(dict[str, Any]):
    """A dict of read-only arrays that cannot be changed."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        super().__init__({name: read_only(value) for name, value in entries.items()})

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A fit cannot be changed. Take a copy with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class Calibration(Frozen):
    """What calibration did to each parameter, by name."""

    @property
    def shift(self) -> Frozen:
        """How far it moved the estimate, in the model's own standard errors."""
        return self["shift"]  # type: ignore[no-any-return]

    @property
    def widening(self) -> Frozen:
        """The standard error, over the model's own."""
        return self["widening"]  # type: ignore[no-any-return]


def sentences_in(findings: str) -> tuple[str, ...]:
    return tuple(findings.split("\n")) if findings else ()


def read_only(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view if view.ndim else view[()]


class Figures(NamedTuple):
    """Arrays over data sets. Parameters are flattened, in the order of `Catalogue.shapes`."""

    estimate: Array
    stderr: Array
    cov: Array
    freedom: Array
    trouble: Array
    quantiles: Array = None  # (data sets, parameters, SHARES)
    draws: Array = None
    calibrated: Any = None  # a `Calibrated`
    bounds: Array = None  # (data sets, 2, parameters)


class Catalogue(NamedTuple):
    """The reported parameters, and where the estimated ones are among their elements."""

    shapes: Shapes
    estimated: tuple[int, ...]


def catalogue_of(problem: Problem) -> Catalogue:
    density = problem.density
    shapes = tuple(item for item in density.shapes if item[0] not in density.form.hidden)
    return Catalogue(shapes, tuple(density.estimated.tolist()))


def _quantiles_and_cov(draws: Array, estimated: Array) -> tuple[Array, Array]:
    """For draws of shape (data sets, parameters, draws)."""
    xp, size = namespace(draws), draws.shape[-1]
    ordered, place = xp.sort(draws, -1), SHARES * (size - 1)
    below = np.minimum(place.astype(int), size - 2)
    quantiles = ordered[..., below] + (ordered[..., below + 1] - ordered[..., below]) * (place - below)
    centred = draws[:, estimated] - quantiles[:, estimated, len(LEVELS), None]
    mean = centred.mean(-1, keepdims=True)
    return quantiles, (centred @ centred.mT - size * mean * mean.mT) / (size - 1)


_on_device = jax.jit(_quantiles_and_cov)


def summarise(problem: Problem, outcome: Outcome, keep_draws: bool) -> tuple[Figures, dict[str, Array]]:
    catalogue = catalogue_of(problem)
    size, estimated = list(places(catalogue.shapes).values())[-1].stop, problem.density.estimated
    values, trouble, bounds = outcome.values[..., :size], outcome.trouble, _bounds(problem, size)
    if outcome.cov is not None:
        values = np.clip(values, bounds[:, 0], bounds[:, 1])  # rounding can leave an optimum just outside
        stderr = np.sqrt(diagonal(outcome.cov)[:, :size])
        figures = Figures(values, stderr, outcome.cov[:, estimated[:, None], estimated], outcome.freedom, trouble)
        low = high = values
    else:
        flat = namespace(values).moveaxis(values, -1, 1).reshape(len(values), size, -1)
        quantiles, cov = to_host((_quantiles_and_cov if isinstance(flat, np.ndarray) else _on_device)(flat, estimated))
        low, high = (quantiles[..., np.argmin(abs(SHARES - (0.5 + side * ONE_SIGMA / 2)))] for side in (-1, 1))
        stderr, draws = (high - low) / 2, np.asarray(values) if keep_draws else None
        figures = Figures(
            quantiles[..., len(LEVELS)], stderr, cov, np.full(len(cov), np.inf), trouble, quantiles, draws
        )
        low, high = quantiles[..., 3], quantiles[..., -4]
    flag(trouble, ~np.isfinite(figures.estimate + stderr).all(1), "The fit gave numbers that are not finite.")
    at_bound = _at_bound(problem, bounds, low, high, stderr * (1e-3 if outcome.cov is not None else 0.15))
    done = outcome.calibrated or Calibrated.blank(len(trouble), size)
    figures = figures._replace(
        bounds=bounds, calibrated=done._replace(shift=done.shift[:, :size], widening=done.widening[:, :size])
    )
    return figures, outcome.diagnostics | {"at_bound": at_bound[:, estimated]}


def _bounds(problem: Problem, size: int) -> Array:
    """(data sets, 2, reported elements): the least and the greatest value that each may take."""
    space, where = problem.density.space, places(problem.density.shapes)
    bounds = np.tile([[-np.inf], [np.inf]], (problem.members, 1, size))
    for slot in space.slots:
        if slot.name in where and where[slot.name].stop <= size:
            bounds[..., where[slot.name]] = np.stack(space.range_of(slot.name, problem.constants.table), 1)
    return bounds


def _at_bound(problem: Problem, bounds: Array, low: Array, high: Array, margin: Array) -> Array:
    """Which reported elements press against a bound. Sigma at 0 is an answer, not a bound."""
    lower, upper = bounds[:, 0].copy(), bounds[:, 1]
    if problem.density.form.has_surface:
        sigma = lower[:, places(problem.density.shapes)["sigma"]]
        sigma[sigma == 0] = -np.inf
    return (low - lower <= margin) | (upper - high <= margin)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The fields of a `Fit`. In a batch each has a leading axis over the data sets."""

    figures: Figures
    catalogue: Catalogue
    diagnostics: Frozen
    layout: Layout
    model: Any
    rule: Any
    seed: int

    def _by_name(self, flat: Array) -> Frozen:
        return Frozen(unflatten(self.catalogue.shapes, flat))

    @property
    def estimate(self) -> Frozen:
        """The posterior median, or the optimum."""
        return self._by_name(self.figures.estimate)

    @property
    def stderr(self) -> Frozen:
        """Half the central 68.3% interval, or the rule's standard error."""
        return self._by_name(self.figures.stderr)

    @property
    def draws(self) -> Frozen | None:
        """Arrays of shape (chains, draws, ...). A point rule has none."""
        return None if self.figures.draws is None else self._by_name(self.figures.draws)

    @property
    def calibration(self) -> Calibration:
        """Each parameter's `shift` and `widening`: 0 and 1 where the rule's answer stands."""
        done = self.figures.calibrated
        return Calibration({"shift": self._by_name(done.shift), "widening": self._by_name(done.widening)})

    @property
    def cov(self) -> np.ndarray:
        """The covariance of the parameters in `names`."""
        return read_only(self.figures.cov)

    @property
    def names(self) -> tuple[str, ...]:
        """The elements that were estimated, in the order of `cov` and of the diagnostics."""
        names = [element for name, shape in self.catalogue.shapes for element in element_names(name, shape)]
        return tuple(names[index] for index in self.catalogue.estimated)

    @property
    def labels(self) -> tuple[str, ...]:
        """Every reported element, with a line's slopes under their columns' names."""
        named = isinstance(self.model, Linear) and self.layout.named
        return tuple(
            element
            for name, shape in self.catalogue.shapes
            for element in element_names(name, shape, self.layout.names[:-1] if named and name == "beta" else None)
        )

    def interval(self, level: float = 0.95) -> Frozen:
        """The central interval for each parameter, as `(low, high)`."""
        low, high = map(self._by_name, self.flat_interval(level))
        return Frozen({name: (low[name], high[name]) for name in low})

    def flat_interval(self, level: float) -> tuple[Array, Array]:
        require(0 < level < 1, f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        figures, shares = self.figures, np.array([0.5 - level / 2, 0.5 + level / 2])
        if figures.draws is not None:
            low, high = np.quantile(figures.draws, shares, axis=(-3, -2))
            return low, high
        if figures.quantiles is not None:
            scores = scipy.special.ndtri(SHARES)
            above = np.clip(np.searchsorted(SHARES, shares), 1, len(SHARES) - 1)
            along = (scipy.special.ndtri(shares) - scores[above - 1]) / (scores[above] - scores[above - 1])
            ends = figures.quantiles[..., above - 1] * (1 - along) + figures.quantiles[..., above] * along
            return ends[..., 0], ends[..., 1]
        freedom = np.asarray(figures.freedom)[..., None]
        finite = np.minimum(freedom, 1e12)
        width = scipy.special.stdtrit(finite, shares[1]) * figures.stderr
        low, high = figures.estimate - width, figures.estimate + width
        sigma = places(self.catalogue.shapes).get("sigma")
        if sigma and hasattr(self.model, "scatter"):
            # Sigma and the outliers' parameters, which come last, are never negative.
            low[..., sigma.start :] = np.maximum(low[..., sigma.start :], 0.0)
            # Least squares estimates sigma from a chi-square, which few rows make lopsided.
            exact = np.isfinite(freedom) & (figures.stderr[..., sigma] > 0)
            widening = np.nan_to_num(figures.calibrated.widening[..., sigma], nan=1.0)
            of_sigma = np.maximum(finite / widening**2, np.minimum(finite, 2.0))
            for end, share in zip((low, high), shares):
                ratio = np.sqrt(of_sigma / scipy.special.chdtri(of_sigma, share))
                end[..., sigma] = np.where(exact, figures.estimate[..., sigma] * ratio, end[..., sigma])
        if figures.bounds is None:
            return low, high
        return np.maximum(low, figures.bounds[..., 0, :]), np.minimum(high, figures.bounds[..., 1, :])
