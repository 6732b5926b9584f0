"""The logarithm of the chance that correlated standard normals all lie below their scores.

For two, the chance's derivative in the correlation r is their density (Plackett 1954). It is integrated upwards from
r = 0, or from -1 for a negative r, so that nothing cancels in the tails. With w = sqrt((1 - |r|) / (1 + |r|)):

    density dr = exp(-(1 + w**2) ((a -+ b)**2 / w**2 + (a +- b)**2) / 8) dw / (pi (1 + w**2))

Any further normal is taken out first, and leaves the others Gaussian with its moments (Mendell and Elston 1974).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxortho._model.normal_tail import log_tail
from jaxortho._model.row_matrices import LOG_TWO_PI
from jaxortho._runtime.array_types import Numbers, OverRows

_ROOTS, _WEIGHTS = scipy.special.roots_sh_legendre(12)


def log_orthant(scores: list[Numbers], corr: list[list[Numbers]]) -> OverRows:
    if len(scores) <= 2:
        return log_tail(scores[0]) if len(scores) == 1 else _of_two(*jnp.broadcast_arrays(*scores, corr[0][1]))
    first, leans = log_tail(scores[0]), corr[0][1:]
    mills = jnp.exp(-0.5 * (scores[0] ** 2 + LOG_TWO_PI) - first)
    cov = [
        [own - mills * (mills + scores[0]) * a * b for own, b in zip(row[1:], leans)] for row, a in zip(corr[1:], leans)
    ]
    scale = [jax.lax.rsqrt(row[index]) for index, row in enumerate(cov)]
    scores = [(own + mills * lean) * factor for own, lean, factor in zip(scores[1:], leans, scale)]
    return first + log_orthant(scores, [[own * a * b for own, b in zip(row, scale)] for row, a in zip(cov, scale)])


@jax.custom_jvp
def _of_two(a: OverRows, b: OverRows, r: OverRows) -> OverRows:
    positive, size = r >= 0, jnp.clip(jnp.abs(r), 1e-12, 1 - 1e-12)
    end = jnp.sqrt((1 - size) / (1 + size))
    low, length = jnp.where(positive, end, 0.0), jnp.where(positive, 1 - end, end)
    steep, slow = jnp.square(jnp.where(positive, a - b, a + b)) / 8, jnp.square(jnp.where(positive, a + b, a - b)) / 8
    # At r = 0 the chance is a product. At -1 it is Phi(least) - Phi(-most), or 0.
    most = jnp.maximum(a, b)
    least, other = log_tail(jnp.stack([jnp.minimum(a, b), jnp.where(positive, most, -most)]))
    share = jnp.where(positive, 1.0, 1 - jnp.exp(jnp.minimum(other - least, 0.0)))
    start = jnp.where(positive, least + other, jnp.where(a + b > 0, least, -np.inf))

    def exponent(square: OverRows) -> OverRows:
        return -(1 + square) * (steep / square + slow)

    ends = (jnp.square(low + length * own**2) for own in _ROOTS[[0, -1]])
    peak = jnp.maximum(start, exponent(jnp.clip(jnp.sqrt(steep / (slow + 1e-300)), *ends)))
    total = share * jnp.exp(start - peak)
    for root, weight in zip(_ROOTS, _WEIGHTS):
        square = jnp.square(low + length * root**2)  # of w. The nodes crowd where the integrand may be steep
        total += 2 * root * weight / math.pi * length / (1 + square) * jnp.exp(exponent(square) - peak)
    return peak + jnp.log(total + 1e-300)


@_of_two.defjvp
def _derivative(primals: tuple[OverRows, ...], tangents: tuple[OverRows, ...]) -> tuple[OverRows, OverRows]:
    """Each score's is its density times the other's chance given it, and the correlation's is the joint density."""
    (a, b, r), value = primals, _of_two(*primals)
    left, scores = jnp.maximum(1 - r * r, 1e-12), jnp.stack([a, b])
    given = (scores[::-1] - r * scores) * jax.lax.rsqrt(left)
    log_density = -0.5 * (scores * scores + LOG_TWO_PI) - value
    in_a, in_b = jnp.exp(jnp.minimum(log_density + log_tail(given), 30.0))
    in_r = jnp.exp(jnp.minimum(log_density[0] - 0.5 * (given[0] ** 2 + LOG_TWO_PI), 30.0)) * jax.lax.rsqrt(left)
    return value, in_a * tangents[0] + in_b * tangents[1] + in_r * tangents[2]
