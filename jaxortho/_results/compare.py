"""Fits side by side, by how well each predicts the y of a unit that is left out (Vehtari, Gelman and Gabry 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.special

from jaxortho._data.dataset import Dataset
from jaxortho._results.draws import DEFAULT_PAIRS, fitted_of
from jaxortho._results.fit import Fit
from jaxortho._results.pointwise import Pointwise, own_draws, pointwise
from jaxortho._results.selection import Selection
from jaxortho._results.tables import aligned
from jaxortho._runtime.array_types import Floats
from jaxortho._runtime.engine import Engine, numerics
from jaxortho._runtime.exceptions import require
from jaxortho._thresholds import CLEARLY_BETTER, CLEARLY_BETTER_ERRORS, UNRELIABLE_PARETO_K


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Arrays have an entry for each fit, from the one that predicts best."""

    names: tuple[str, ...]
    elpd: np.ndarray  # the expected log density of a left-out unit's y, summed over the units
    difference: np.ndarray  # from the first
    stderr: np.ndarray  # of that difference
    parameters: np.ndarray  # how many were estimated
    unreliable: np.ndarray  # how many units move the fit too far for its draws to tell
    units: str

    @property
    def worse(self) -> np.ndarray:
        """Which fits predict clearly worse than the first."""
        return -self.difference > np.maximum(CLEARLY_BETTER, CLEARLY_BETTER_ERRORS * self.stderr)

    @property
    def best(self) -> str | None:
        """The simplest of the fits that are not clearly worse, or None if several are as simple."""
        sizes = np.where(self.worse, np.inf, self.parameters)
        return self.names[sizes.argmin()] if (sizes == sizes.min()).sum() == 1 else None

    def to_pandas(self) -> Any:
        import pandas as pd

        fields = "elpd", "difference", "stderr", "worse", "parameters", "unreliable"
        return pd.DataFrame({name: getattr(self, name) for name in fields}, pd.Index(self.names, name="fit"))

    def __repr__(self) -> str:
        rows = [["", "elpd", "difference", "stderr", "parameters"]]
        for name, *own, size in zip(self.names, self.elpd, self.difference, self.stderr, self.parameters):
            rows.append([name, *(f"{number:.1f}" for number in own), str(size)])
        alike = [name for name, worse in zip(self.names, self.worse) if not worse]
        verdict = f"{alike[0]} predicts clearly best."
        if len(alike) > 1:
            verdict = f"The data prefer none of {', '.join(alike)}." + f" The simplest is {self.best}." * bool(
                self.best
            )
        if self.unreliable.any():
            verdict += f" Up to {self.unreliable.max()} of the units weigh so much that the figures flatter some fits."
        return f"Leaving out each of {self.units}\n\n{aligned(rows)}\n\n{verdict}"


def compare(fits: Mapping[str, Fit], *, data: Dataset | None = None, rows: Any = None) -> Comparison:
    """Rank fits of the same rows by leave-one-out prediction of y. If any has groups, whole groups are left out.

    Args:
        fits: by name. They need draws, and the same columns: to do without a predictor, fix its slope at 0.
        rows: which rows, or how many; by default at most 5,000, evenly spaced. With groups, all rows.
    """
    require(isinstance(fits, Mapping) and len(fits) > 1, "compare takes a dict of two or more fits, by name.")
    for name, fit in fits.items():
        fitted_of(fit)
        require(
            fit.draws is not None, f"{name} was fitted by {fit.rule.name}, which has no draws. Use NUTS or Laplace."
        )
        require(fit.layout.q, f"{name} has no y to predict.")
    _require_the_same_columns(fits)
    grouped = [name for name, fit in fits.items() if fitted_of(fit).groups]
    require(rows is None or not grouped, "With groups, all rows are compared. Leave out rows.")
    found: dict[str, Pointwise] = {}
    with numerics():
        for name, fit in fits.items():
            count = np.clip(DEFAULT_PAIRS // fitted_of(fit).rows, 200, 1000) if grouped else 2000
            selection = Selection(fit, data, rows, np.inf) if grouped else Selection(fit, data, rows, 5000)
            found[name] = pointwise(selection, own_draws(fit, int(count)))
        first = found[grouped[0] if grouped else next(iter(fits))]
        for name, own in found.items():
            same = np.array_equal(own.rows, first.rows) and np.allclose(own.observed, first.observed, 1e-9, 0, True)
            require(same, f"{name} was fitted to other rows than the rest, so its predictions are of other values.")
            require(own.group is None or np.all(own.group == first.group), f"{name} has other groups.")
        scores, shapes = map(np.array, zip(*(_left_out(own.by(first.group)) for own in found.values())))
    order = np.argsort(-scores.sum(1), kind="stable")
    gaps, count = scores[order] - scores[order[0]], scores.shape[1]
    return Comparison(
        tuple(str(list(fits)[index]) for index in order),
        scores[order].sum(1),
        gaps.sum(1),
        np.sqrt(count * gaps.var(1, ddof=1)),
        np.array([len(fit.names) for fit in fits.values()])[order],
        (shapes > UNRELIABLE_PARETO_K).sum(1)[order],
        f"{count:,} {'groups' if grouped else 'rows'}",
    )


def _require_the_same_columns(fits: Mapping[str, Fit]) -> None:
    """A further predictor also tells of the true x, and so would seem to help even with a slope of 0."""
    name = max(fits, key=lambda name: fits[name].layout.p)
    layout = fits[name].layout
    for own_name, fit in fits.items():
        named = layout.named and fit.layout.named
        own, columns = (each.names[: each.p] for each in (fit.layout, layout))
        lacking = [key for key in columns if key not in own] if named else list(range(len(own), len(columns)))
        fixed = {f"beta[{key}]": 0 for key in lacking}
        remedy = f"Fit {own_name} to the columns of {name} too" + (
            f", with fixed={fixed}." if fit.model.has_slopes else ", and let its function ignore those it lacks."
        )
        require(not lacking, f"{own_name} and {name} have different columns, so they cannot be compared. {remedy}")


def _smoothed(_: None, log_ratios: Floats) -> tuple[Floats, Floats]:
    from blackjax.diagnostics import psis_weights

    return psis_weights(log_ratios)  # type: ignore[no-any-return]


def _left_out(terms: Floats) -> tuple[Floats, Floats]:
    """From log densities (draws, units): each unit's, under the fit to the others, and its weights' Pareto shape."""
    import blackjax  # noqa: F401  (late, as it starts JAX's backend; and here, outside any trace)

    engine = replace(Engine.for_small_work(), batch=64)
    log_weights, shape = engine.map(_smoothed, None, (-terms.T,), 1)
    log_weights = log_weights - scipy.special.logsumexp(log_weights, 1, keepdims=True)
    return scipy.special.logsumexp(log_weights + terms.T, 1), shape
