"""The result of a prediction: a best guess, and a mixture of Gaussians for a new value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from jaxortho._data.columns import value_in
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

    @property
    def estimate(self) -> np.ndarray:
        """The best guess: the median over the draws of the parameters."""
        return self._beyond(np.median(self.guesses, 0))

    def band(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """How uncertain the best guess itself is, as `(low, high)`."""
        low, high = np.quantile(self.guesses, _tails(level), axis=0, method="weibull")
        return self._beyond(low), self._beyond(high)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Where a new value falls with this probability, as `(low, high)`."""
        means, sds = (array.reshape(len(array), -1) for array in (self.means, self.sds))
        shares, step = _tails(level)[:, None], max(2**17 // len(means), 1)
        pieces = Engine.for_small_work().each(
            lambda start: _mixture_quantiles(
                means[:, None, start : start + step], sds[:, None, start : start + step], shares
            ),
            range(0, means.shape[1], step),
        )
        with numerics():
            low, high = np.concatenate(list(pieces), 1).reshape(2, *self.means.shape[1:])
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
        return "\n".join([f"<Prediction: {len(self.draws)} draws of shape {self.draws.shape[1:]}>", *self.notes])


def _tails(level: float) -> np.ndarray:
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
