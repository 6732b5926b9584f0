"""The logarithm of a standard normal's distribution function, several times as quick as JAX's `log_ndtr`.

    Phi(-s) = exp(-s**2 / 2) t R(t),      t = 1 / (1 + s / 4),      s >= 0

R is smooth on [0, 1], so a polynomial through SciPy's values gives it to 1e-13.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxortho._runtime.array_types import Numbers, OverRows


def _coefficients(degree: int) -> list[float]:
    """Of R, in powers of 2 t - 1."""
    t = (np.polynomial.chebyshev.chebpts1(degree + 1) + 1) / 2
    smooth = scipy.special.erfcx(4 * (1 / t - 1) / math.sqrt(2)) / (2 * t)
    return [*map(float, np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebfit(2 * t - 1, smooth, degree)))]


_COEFFICIENTS = _coefficients(20)


def _log_tail_and_slope(score: OverRows) -> tuple[OverRows, OverRows]:
    size, exponent = jnp.where(score < 0, -score, score), -0.5 * score * score
    total: Numbers = _COEFFICIENTS[-1]
    t = 1 / (1 + size / 4)
    for coefficient in _COEFFICIENTS[-2::-1]:
        total = total * (2 * t - 1) + coefficient
    # Below 0 the exponential is left out of both, so that nothing underflows.
    density = jnp.exp(jnp.where(score < 0, 0.0, exponent))
    chance = jnp.where(score < 0, t * total, 1 - t * total * density)
    return jnp.log(chance) + jnp.where(score < 0, exponent, 0.0), density / (math.sqrt(2 * math.pi) * chance)


@jax.custom_jvp
def log_tail(score: OverRows) -> OverRows:
    """log Phi(score)."""
    return _log_tail_and_slope(score)[0]


@log_tail.defjvp
def _derivative(primals: tuple[OverRows], tangents: tuple[OverRows]) -> tuple[OverRows, OverRows]:
    value, slope = _log_tail_and_slope(*primals)
    return value, slope * tangents[0]
