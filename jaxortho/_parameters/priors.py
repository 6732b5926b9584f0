"""Prior distributions. Their parameters may be arrays, one entry for each element."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxortho._data.columns import numbers
from jaxortho._runtime.array_types import Array, Floats, Numbers
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.snapshot import Snapshot

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    lower: ClassVar[float] = -np.inf

    def __post_init__(self) -> None:
        for name in self.__dataclass_fields__.keys() - {"lower"}:
            label = f"{type(self).__name__}'s {name}"
            value = numbers(getattr(self, name), label)
            require(np.isfinite(value).all(), f"{label} must be finite.")
            require(name not in ("scale", "rate", "df", "knee") or (value > 0).all(), f"{label} must be positive.")

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def support(self) -> tuple[Any, Any]:
        return self.lower, np.inf

    @staticmethod
    def inside(value: Array, a: Array, b: Array, c: Array) -> Array:
        """The log density within the support; a, b and c are the parameters in order."""
        raise NotImplementedError

    def log_prob(self, value: Array) -> Array:
        value = jnp.asarray(value)
        parameters = [jnp.asarray(parameter, float) for parameter in (*self.parameters, 0, 0, 0)[:3]]
        low, high = map(jnp.asarray, self.support)
        return jnp.where((value >= low) & (value <= high), self.inside(value, *parameters), -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Floats:
        parameters = [jnp.asarray(parameter, float) for parameter in self.parameters]
        shape = (*sample_shape, *jnp.broadcast_shapes(*(parameter.shape for parameter in parameters)))
        return self._draw(key, shape, *parameters)

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Array:
        raise DataError(f"{self} is improper, so nothing can be drawn from it.")

    def __repr__(self) -> str:
        shown = [
            f"{value:.4g}" if np.ndim(value) == 0 else str(np.asarray(value).tolist()) for value in self.parameters
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class Normal(Prior):
    loc: Any = 0.0
    scale: Any = 1.0

    @staticmethod
    def inside(value: Floats, loc: Numbers, scale: Floats, _: Floats | None) -> Floats:
        return -0.5 * jnp.square((value - loc) / scale) - jnp.log(scale) - _LOG_ROOT_TWO_PI

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Floats:
        return parameters[0] + parameters[1] * jax.random.normal(key, shape)


@dataclass(frozen=True, eq=False, repr=False)
class HalfNormal(Prior):
    scale: Any = 1.0
    lower: ClassVar[float] = 0.0

    @staticmethod
    def inside(value: Floats, scale: Floats, _: Floats, __: Floats) -> Floats:
        return Normal.inside(value, 0.0, scale, None) + math.log(2)

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Floats:
        return parameters[0] * jnp.abs(jax.random.normal(key, shape))


@dataclass(frozen=True, eq=False, repr=False)
class StudentT(Prior):
    df: Any
    loc: Any = 0.0
    scale: Any = 1.0

    @staticmethod
    def inside(value: Floats, df: Floats, loc: Floats, scale: Floats) -> Floats:
        return -0.5 * (df + 1) * jnp.log1p(jnp.square((value - loc) / scale) / df) - jnp.log(scale)

    def log_prob(self, value: Array) -> Array:
        # Fits leave this constant out: it would only slow their compilation.
        half = jnp.asarray(self.df, float) / 2
        constant = jax.lax.lgamma(half + 0.5) - jax.lax.lgamma(half) - 0.5 * jnp.log(2 * math.pi * half)
        return super().log_prob(value) + constant

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Floats:
        return parameters[1] + parameters[2] * jax.random.t(key, parameters[0], shape)


@dataclass(frozen=True, eq=False, repr=False)
class LogNormal(Prior):
    """The logarithm is `Normal(loc, scale)`."""

    loc: Any = 0.0
    scale: Any = 1.0
    lower: ClassVar[float] = 0.0

    @staticmethod
    def inside(value: Floats, loc: Floats, scale: Floats, _: Floats) -> Floats:
        return Normal.inside(jnp.log(value), loc, scale, None) - jnp.log(value)

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Floats:
        return jnp.exp(parameters[0] + parameters[1] * jax.random.normal(key, shape))


@dataclass(frozen=True, eq=False, repr=False)
class SinhNormal(Prior):
    """For a spread: `asinh(value / knee)` is `HalfNormal(scale)`. Flat below the knee, like 1 / value above."""

    knee: Any = 1.0
    scale: Any = 1.0
    lower: ClassVar[float] = 0.0

    @staticmethod
    def inside(value: Floats, knee: Floats, scale: Floats, _: Floats) -> Floats:
        return HalfNormal.inside(jnp.arcsinh(value / knee), scale, _, _) - 0.5 * jnp.log(knee * knee + value * value)

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Floats:
        return parameters[0] * jnp.sinh(parameters[1] * jnp.abs(jax.random.normal(key, shape)))


@dataclass(frozen=True, eq=False, repr=False)
class Exponential(Prior):
    rate: Any = 1.0
    lower: ClassVar[float] = 0.0

    @staticmethod
    def inside(value: Floats, rate: Floats, _: Floats, __: Floats) -> Floats:
        return jnp.log(rate) - rate * value

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Array:
        return jax.random.exponential(key, shape) / parameters[0]


@dataclass(frozen=True, eq=False, repr=False)
class Uniform(Prior):
    low: Any = 0.0
    high: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(np.less(self.low, self.high).all(), "Uniform's low must lie below its high.")

    @property
    def support(self) -> tuple[Any, Any]:
        return self.low, self.high

    @staticmethod
    def inside(value: Floats, low: Floats, high: Floats, _: Floats) -> Floats:
        return jnp.zeros_like(value) - jnp.log(high - low)

    def _draw(self, key: Array, shape: tuple[int, ...], *parameters: Array) -> Array:
        return jax.random.uniform(key, shape, minval=parameters[0], maxval=parameters[1])


@dataclass(frozen=True, eq=False, repr=False)
class Flat(Prior):
    """Improper: the same density everywhere."""

    @staticmethod
    def inside(value: Floats, _: Floats, __: Floats, ___: Floats) -> Floats:
        return jnp.zeros_like(value, float)


FAMILIES = {
    kind.__name__: kind for kind in (Normal, HalfNormal, StudentT, LogNormal, SinhNormal, Exponential, Uniform, Flat)
}


class Foreign:
    """A prior from another library. It is part of the compiled code, through a snapshot of its `log_prob`."""

    def __init__(self, prior: Any, snapshot: Snapshot | None = None) -> None:
        self.prior, self.snapshot = prior, snapshot
        self._identity = snapshot.identity if snapshot else id(prior)

    @property
    def support(self) -> tuple[Any, Any]:
        support = getattr(self.prior, "support", None)
        support = getattr(support, "base_constraint", support)
        return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)

    def log_prob(self, value: Floats) -> Floats:
        if self.snapshot and value.dtype == np.float64 and self.snapshot.blanks[0].shape in ((), value.shape):
            return self.snapshot(value) if self.snapshot.blanks[0].shape else jax.vmap(self.snapshot)(value.ravel())
        return self.prior.log_prob(value)  # in the caller's own precision

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Foreign) and other._identity == self._identity

    def __repr__(self) -> str:
        return self.prior if isinstance(self.prior, str) else type(self.prior).__name__
