"""What a fit and a batch of fits both report, by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import scipy.special

from jaxortho._data.dataset import Layout
from jaxortho._parameters.shapes import element_names, places, unflatten
from jaxortho._readings.axes import Axes, axis_of
from jaxortho._results.figures import SHARES, Catalogue, Figures
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.exceptions import require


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


def read_only(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view if view.ndim else view[()]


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

    def _by_name(self, flat: Floats) -> Frozen:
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
        """Every reported element: a line's slopes under their columns' names, and shared errors under their keys."""
        keys: dict[str, Any] = dict(self.layout.shared_keys)
        keys |= (
            dict.fromkeys(("beta", "tau_beta"), self.layout.names[:-1])
            if self.model.has_slopes and self.layout.named
            else {}
        )
        return tuple(
            element for name, shape in self.catalogue.shapes for element in element_names(name, shape, keys.get(name))
        )

    @property
    def axes(self) -> Axes:
        """For each column, whether the model takes its logarithm and from which pivot. Empty if it does neither."""
        return self.model.axes(self.layout)  # type: ignore[no-any-return]

    @property
    def axis_labels(self) -> tuple[str, ...]:
        """The columns as the model has them, such as `log10(x / 200)`."""
        axes = self.axes
        return tuple(axis_of(axes, column).label(name) for column, name in enumerate(self.layout.names))

    def interval(self, level: float = 0.95) -> Frozen:
        """The central interval for each parameter, as `(low, high)`."""
        low, high = map(self._by_name, self.flat_interval(level))
        return Frozen({name: (low[name], high[name]) for name in low})

    def flat_interval(self, level: float) -> tuple[Floats, Floats]:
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
        if sigma and self.model.has_surface:
            # Sigma and all that follows it are never negative, but for the groups' correlations, which come last.
            corr = places(self.catalogue.shapes).get("tau_corr", slice(low.shape[-1], None))
            low[..., sigma.start : corr.start] = np.maximum(low[..., sigma.start : corr.start], 0.0)
            low[..., corr], high[..., corr] = np.maximum(low[..., corr], -1.0), np.minimum(high[..., corr], 1.0)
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
