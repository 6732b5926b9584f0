"""How a true point becomes a row: measurement errors, intrinsic scatter, outliers and limits.

The noise is a mixture of Gaussians. For a row with the error covariance C, (columns, columns), component k has

    T_k = error_factor_k C + scatter_variance_k D,

where D is diagonal, with the frame's squared metric. The likelihoods, prediction and the checks all read `components`.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.rows import Rows
from jaxortho._model.normal_tail import log_tail
from jaxortho._model.shortcuts import Shortcut
from jaxortho._parameters.building import Parameter
from jaxortho._parameters.priors import LogNormal, Uniform
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Floats, Numbers, OverRows, PerRow
from jaxortho._runtime.arrays import namespace
from jaxortho._thresholds import FIRST_OUTLIER_SHARE, MOST_OUTLIERS, PRIOR_LOG_SPREAD


class Component(NamedTuple):
    """Numbers, or arrays of the shape of the parameters that they come from."""

    share: Any
    error_factor: Any
    scatter_variance: Any


@dataclass(frozen=True)
class Noise:
    """One Gaussian, and no shortcuts. A new noise extends `components`, `parameters` and `sentences`."""

    scatter: str | None = None  # "vertical", "orthogonal", "errors" (sigma multiplies them) or None

    component_count: ClassVar[int] = 1
    has_outliers: ClassVar[bool] = False  # the last component holds them
    shortcuts: ClassVar[Shortcut] = Shortcut.NONE
    ranges: ClassVar[dict[str, tuple[float, float]]] = {}  # that draws about an optimum are clipped to

    def components(self, values: Values) -> list[Component]:
        """The first is that of a typical row. `values` may be NumPy's or JAX's, and may have an axis of draws."""
        variance = self.sigma(values) ** 2
        if self.scatter == "errors":
            return [Component(1.0, variance, 0.0)]
        return [Component(1.0, 1.0, variance if self.scatter else 0.0)]

    def parameters(self, reach: Floats) -> list[Parameter]:
        """Those besides sigma. `reach`, of sigma's shape for each data set, is a scatter as wide as the data."""
        return []

    def sentences(self) -> list[str]:
        """What it assumes besides the scatter's direction, for the summary."""
        return []

    @property
    def heavy_tails(self) -> bool:
        """Whether far rows are expected, which a start must then pass over."""
        return self.component_count > 1

    def sigma(self, values: Values) -> Numbers:
        return values["sigma"]

    def with_sigma(self, values: Values, sigma: Numbers) -> Values:
        return values | {"sigma": sigma}

    def applied(self, values: Values, rows: Rows, frame: Frame) -> list[tuple[Any, Rows]]:
        """Each component's share, and the rows with its T for their errors."""
        found = []
        for share, factor, variance in self.components(values):
            var, cross = rows.var, rows.cross
            if not _is_number(factor, 1.0):
                var, cross = factor * var, {pair: factor * entry for pair, entry in cross.items()}
            if not _is_number(variance, 0.0):
                if np.ndim(variance):  # one for each response
                    variance = namespace(variance).pad(variance, (len(frame.metric) - len(variance), 0))
                var = var + (variance * frame.metric**2)[:, None]
            found.append((share, rows._replace(var=var, cross=cross)))
        return found


def _is_number(value: Any, number: float) -> bool:
    """Known before any parameter is, so that its arithmetic can be left out of the kernel."""
    return type(value) is float and value == number


@dataclass(frozen=True)
class GaussianNoise(Noise):
    shortcuts: ClassVar[Shortcut] = Shortcut.ALL


@dataclass(frozen=True)
class NoiseWithOutliers(Noise):
    component_count: ClassVar[int] = 2
    has_outliers: ClassVar[bool] = True
    shortcuts: ClassVar[Shortcut] = Shortcut.STAND_INS | Shortcut.CALIBRATION | Shortcut.GIVEN_X
    ranges: ClassVar[dict[str, tuple[float, float]]] = {"outlier_fraction": (1e-9, 1 - 1e-9)}

    def components(self, values: Values) -> list[Component]:
        (typical,), share = super().components(values), values["outlier_fraction"]
        wider = typical.scatter_variance + values["outlier_sigma"] ** 2
        return [typical._replace(share=1 - share), Component(share, typical.error_factor, wider)]

    def parameters(self, reach: Floats) -> list[Parameter]:
        share = np.full(len(reach), FIRST_OUTLIER_SHARE)
        return [
            Parameter("outlier_fraction", share, 3 * share, (Uniform, 0.0, MOST_OUTLIERS), "fraction"),
            Parameter("outlier_sigma", reach, reach, (LogNormal, np.log(reach), PRIOR_LOG_SPREAD), "positive"),
        ]

    def sentences(self) -> list[str]:
        return ["A share of the rows are outliers, with the further scatter outlier_sigma."]


def built_in_noise(scatter: str | None, outliers: bool) -> Noise:
    return (NoiseWithOutliers if outliers else GaussianNoise)(scatter)


def response_term(residual: OverRows, variance: OverRows, limit: PerRow | None) -> tuple[OverRows, OverRows]:
    """A Gaussian response's (determinant, exponent): a density, or a tail probability for a limit."""
    determinant, exponent = 2 * math.pi * variance, -0.5 * residual * residual / variance
    if limit is None:
        return determinant, exponent
    tail = log_tail(-limit * residual * jax.lax.rsqrt(variance))
    return jnp.where(limit == 0, determinant, 1.0), jnp.where(limit == 0, exponent, tail)
