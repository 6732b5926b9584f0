"""Sums of Gaussian terms that neither overflow nor take a logarithm for each.

A term is (share, determinant, exponent), and stands for share * exp(exponent) / sqrt(determinant). Its arrays end in
the axis of rows, and any axes before that, of quadrature nodes or of the population's components, are summed too.
"""

from functools import reduce

import jax
import jax.numpy as jnp

from jaxortho._runtime.array_types import Array, Numbers, OverRows, PerRow

Term = tuple[Numbers, Numbers, OverRows]


def log_sum(terms: list[Term]) -> PerRow:
    """`log(sum(share * exp(exponent) / sqrt(determinant)))` over the terms and their leading axes."""
    if len(terms) == 1 and jnp.ndim(terms[0][2]) == 1:
        _, determinant, exponent = terms[0]
        return exponent - 0.5 * jnp.log(determinant)
    peak, parts = _scaled(terms)
    return peak + jnp.log(sum(map(_over_leading, parts)))


def shares(terms: list[Term]) -> list[Array]:
    """What each entry of the terms contributes to `log_sum`'s sum, as a fraction of it."""
    _, parts = _scaled(terms)
    total = sum(map(_over_leading, parts))
    return [part / total for part in parts]


def _scaled(terms: list[Term]) -> tuple[PerRow, list[Array]]:
    peaks = [exponent.max(tuple(range(exponent.ndim - 1))) for _, _, exponent in terms]
    peak = jax.lax.stop_gradient(reduce(jnp.maximum, peaks))
    return peak, [share * jax.lax.rsqrt(det) * jnp.exp(exponent - peak) for share, det, exponent in terms]


def _over_leading(array: OverRows) -> PerRow:
    """As a product: XLA would fuse what leads to a sum into it, and then not vectorise the exponentials."""
    flat = array.reshape(-1, array.shape[-1])
    return flat[0] if len(flat) == 1 else jnp.ones(len(flat), flat.dtype) @ flat
