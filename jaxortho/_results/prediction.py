"""The result of a prediction: a best guess, and a mixture of Gaussians for a new value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.special

from jaxortho._data.columns import value_in
from jaxortho._results.figures import ONE_SIGMA
from jaxortho._results.tables import MOST_LINES, rounded, shortened
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.engine import Engine, numerics
from jaxortho._runtime.exceptions import require


@dataclass(frozen=True, eq=False)
class Prediction:
    """A best guess for each row, and the distribution of a new value there. Draws lead in every array."""

    guesses: np.ndarray  # the best guess under each draw of the parameters
    draws: np.ndarray  # of a new value
    means: np.ndarray  # the new value's distribution is the even mixture of these Gaussians
    sds: np.ndarray
    reach: tuple[float, float] = (-np.inf, np.inf)  # values at these ends stand for all beyond them
    notes: tuple[str, ...] = ()  # where the rows belie what the prediction assumes
    units: tuple[str, ...] = ("",)  # of each response
    x_is: str = "exact"  # or "measured"
    of: str = "y"

    @property
    def estimate(self) -> np.ndarray:
        """The best guess: the median over the draws of the parameters."""
        return self._beyond(np.median(self.guesses, 0))

    @property
    def stderr(self) -> np.ndarray:
        """Of the best guess: half its central 68.3% band."""
        low, high = self.band(ONE_SIGMA)
        with np.errstate(invalid="ignore"):
            return (high - low) / 2

    def band(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """How uncertain the best guess itself is, as `(low, high)`."""
        low, high = np.quantile(self.guesses, tails(level), axis=0, method="weibull")
        return self._beyond(low), self._beyond(high)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Where a new value falls with this probability, as `(low, high)`."""
        low, high = mixture_interval(self.means, self.sds, level)
        return self._beyond(low), self._beyond(high)

    def density(self, value: Any) -> np.ndarray:
        """The new value's density at `value`, which broadcasts against the rows."""
        require(not (self.sds == 0).any(), "With no scatter and no error, a new value has no smooth density.")
        value, total = value_in(value, self.units[0] if len(set(self.units)) == 1 else "", "value"), 0.0
        pairs = zip(value.shape[::-1], self.means.shape[:0:-1])
        fits = all(1 in pair or pair[0] == pair[1] for pair in pairs)
        require(
            fits,
            f"value has shape {value.shape}, and the rows {self.means.shape[1:]}. For a grid, pass value[:, None].",
        )
        for mean, sd in zip(self.means, self.sds):
            total = total + np.exp(-0.5 * np.square((value - mean) / sd)) / sd
        return np.asarray(total) / (len(self.means) * np.sqrt(2 * np.pi))

    def _beyond(self, values: np.ndarray) -> np.ndarray:
        return np.where(values <= self.reach[0], -np.inf, np.where(values >= self.reach[1], np.inf, values))

    def __repr__(self) -> str:
        rows, count = [["row", "estimate", "stderr", "2.5%", "97.5%", "new: 2.5%", "97.5%"]], self.draws[0].size
        first = {name: getattr(self, name).reshape(len(self.draws), -1)[:, :MOST_LINES] for name in _ARRAYS}
        shown = replace(self, **first)
        for index, *own in zip(
            np.ndindex(self.draws.shape[1:]), shown.estimate, shown.stderr, *shown.band(), *shown.interval()
        ):
            rows.append([", ".join(map(str, index)), *(rounded(number, own[1]) for number in own)])
        title = (
            f"Prediction of {self.of}, where x is {self.x_is}: the best guess with its band, and a new value's interval"
        )
        return "\n".join([title, "", shortened(rows, count), *[""] * bool(self.notes), *self.notes])


_ARRAYS = ("guesses", "draws", "means", "sds")


def for_batch(fits: Any, predict_one: Callable[[Any], Prediction]) -> Prediction:
    """With an axis of data sets after that of the draws. A member without an answer has NaN."""
    answered = np.isfinite(fits.figures.estimate).all(1)
    require(answered.any(), "No data set of this batch has an answer.")
    found = [predict_one(fits[index]) for index in np.flatnonzero(answered).tolist()]
    arrays: dict[str, Any] = {}
    for name in _ARRAYS:
        own = np.stack([getattr(each, name) for each in found], 1)
        arrays[name] = np.full((len(own), len(answered), *own.shape[2:]), np.nan)
        arrays[name][:, answered] = own
    return replace(found[0], **arrays, notes=tuple(dict.fromkeys(note for own in found for note in own.notes)))


def mixture_interval(means: Floats, sds: Floats, level: float) -> Floats:
    """The two ends, for even mixtures of Gaussians along the first axis."""
    flat = [array.reshape(len(array), 1, -1) for array in (means, sds)]
    shares, step = tails(level)[:, None], max(2**17 // len(means), 1)

    def piece(start: int) -> Floats:
        return _mixture_quantiles(flat[0][..., start : start + step], flat[1][..., start : start + step], shares)

    with numerics():
        pieces = list(Engine.for_small_work().each(piece, range(0, flat[0].shape[-1], step)))
    return np.concatenate(pieces, 1).reshape(2, *means.shape[1:])


def tails(level: float) -> np.ndarray:
    require(0 < level < 1, f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return np.array([0.5 - level / 2, 0.5 + level / 2])


def _mixture_quantiles(means: Floats, sds: Floats, shares: Floats) -> Floats:
    """Newton's method on the distribution function, kept within a bracket.

    SciPy's find_root takes no derivative or first guess, and so twice as long. See benchmarks/ablations.py.
    """
    spread = np.sqrt(means.var(0) + np.square(sds).mean(0))
    sds, score = np.maximum(sds, 1e-6 * spread + 1e-300), scipy.special.ndtri(shares)
    own = means + score * sds
    low, high = own.min(0), own.max(0)
    guess = np.clip(means.mean(0) + score * spread, low, high)
    for _ in range(40):
        scores = (guess - means) / sds
        excess = scipy.special.ndtr(scores).mean(0) - shares
        settled = ~(abs(excess) > 2e-3 * shares.min()) | (high - low <= 1e-6 * spread)
        if settled.all():
            break
        low, high = np.where(excess < 0, guess, low), np.where(excess > 0, guess, high)
        newton = guess - excess * np.sqrt(2 * np.pi) / (np.exp(-0.5 * scores * scores) / sds).mean(0)
        guess = np.where(settled, guess, np.where((newton > low) & (newton < high), newton, (low + high) / 2))
    return guess
