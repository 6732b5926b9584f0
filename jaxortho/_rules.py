"""The fitting rules, as users state them. These hold options and check them; nothing more."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxortho._columns import numbers
from jaxortho._errors import MAX_GRID_POINTS, require, require_choice, require_count


@dataclass(frozen=True, kw_only=True)
class _Calibrated:
    calibrate: bool | str = "auto"

    def __post_init__(self) -> None:
        require_choice("calibrate", self.calibrate, ("auto", True, False))


@dataclass(frozen=True)
class NUTS(_Calibrated):
    """Bayes' rule, sampled by the No-U-Turn sampler from the mode.

    Args:
        chains: how many chains.
        draws: kept draws in each chain.
        chain_method: `"vectorised"` (one vmap), `"parallel"` (a thread for each chain), or `"auto"`,
            which is vectorised on an accelerator and parallel on a CPU.
        exact: sample the density of all rows, however many, and not a checked stand-in for it.
        calibrate: widen and move the answer where the rows stray from the model. `"auto"` does so wherever the
            model's population is `"auto"` too. `False` gives the posterior of `log_density`, untouched.
    """

    chains: int = 4
    draws: int = 1000
    chain_method: str = "auto"
    exact: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("chains", self.chains)
        require_count("draws", self.draws, 20)
        require_choice("chain_method", self.chain_method, ("auto", "vectorised", "vectorized", "parallel"))
        require_choice("exact", self.exact, (False, True))


@dataclass(frozen=True)
class Laplace(_Calibrated):
    """Bayes' rule, by Pareto-smoothed importance sampling around the mode, or by NUTS where that cannot reach.

    `exact` and `calibrate` are as for `NUTS`.
    """

    draws: int = 1000
    exact: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("draws", self.draws, 100)
        require_choice("exact", self.exact, (False, True))


@dataclass(frozen=True, eq=False)
class Grid:
    """Bayes' rule over every combination of `values`, such as `{"beta": [...], "intercept": [...]}`."""

    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        require(isinstance(self.values, Mapping) and self.values, "Grid takes a dict of values by name.")
        axes = {name: np.array(numbers(axis, f"Grid {name!r}"), float, ndmin=1) for name, axis in self.values.items()}
        for name, axis in axes.items():
            valid = axis.ndim == 1 and axis.size and np.isfinite(axis).all()
            require(valid, f"Grid: {name!r} needs a flat list of finite values. Name elements as 'beta[0]'.")
        size = math.prod(map(len, axes.values()))
        require(size <= MAX_GRID_POINTS, f"The grid has {size:,} points; the limit is {MAX_GRID_POINTS:,}.")
        object.__setattr__(self, "values", axes)


@dataclass(frozen=True)
class MAP(_Calibrated):
    """The mode of the posterior, with standard errors from its curvature. `calibrate` is as for `NUTS`."""


@dataclass(frozen=True)
class MLE(_Calibrated):
    """Maximum likelihood, with the true points integrated out. `calibrate` is as for `NUTS`."""


@dataclass(frozen=True)
class ODR(_Calibrated):
    """Least squares of the orthogonal distances, weighted by the errors.

    Args:
        stderr: `"calibrated"` (scaled, with the second-order term that ODRPACK drops), `"scaled"`
            (ODRPACK's `sd_beta`) or `"absolute"` (York's and ISO's, which trust the error bars).
        calibrate: `False` keeps `"calibrated"` errors from widening where the rows stray from the model.
    """

    stderr: str = "calibrated"

    def __post_init__(self) -> None:
        require_choice("stderr", self.stderr, ("calibrated", "scaled", "absolute"))
        super().__post_init__()
        defined = self.stderr == "calibrated" or self.calibrate in ("auto", False)
        require(defined, f"stderr={self.stderr!r} is another tool's convention, which calibrate=True would break.")


@dataclass(frozen=True)
class OLS:
    """Least squares in y alone, weighted by `y_err`, with the classical standard errors."""


Rule = NUTS | Laplace | Grid | MAP | MLE | ODR | OLS
Sampling = NUTS | Laplace
LeastSquares = ODR | OLS
