"""The log density of values whose covariance is M = links + blocks, up to a constant.

`links` (k N, k N) joins different rows, and is fixed. `blocks` (k, k, N) are each row's own, and depend on the
parameters. The value takes one Cholesky factor. With W = inv(M) held still, a change D in the blocks gives

    -2 log density = const + trace(W D) - trace(W D W D) / 2 + r'W r - (W r)' D (W r) + (D W r)' W (D W r) + O(D**3),

so that the first two derivatives in all parameters take one inverse, and nothing else of order N**3.
"""

import jax
import jax.numpy as jnp

from jaxortho._runtime.array_types import Array, Floats


def cholesky(matrix: Floats) -> Floats:
    return jax.lax.linalg.cholesky(jnp.asarray(matrix), symmetrize_input=False)


def _root(links: Floats, blocks: Floats) -> Floats:
    return cholesky(links + jnp.block([[jnp.diag(own) for own in row] for row in blocks]))


@jax.custom_jvp
def linked_log_density(links: Floats, blocks: Floats, away: Floats) -> Floats:
    """`away` (k, N) is r, the values less their mean."""
    root = _root(links, blocks)
    white = jax.scipy.linalg.solve_triangular(root, away.ravel(), lower=True)
    return -0.5 * white @ white - jnp.log(jnp.diagonal(root)).sum()


def _expanded(links: Floats, blocks: Floats, away: Floats) -> Floats:
    still = jax.lax.stop_gradient(blocks)
    (k, size), root, change = away.shape, _root(links, still), blocks - still
    inverse = jax.scipy.linalg.cho_solve((root, True), jnp.eye(k * size))
    part = [[inverse[a * size : (a + 1) * size, b * size : (b + 1) * size] for b in range(k)] for a in range(k)]
    pull = (inverse @ away.ravel()).reshape(k, size)
    moved = (change * pull).sum(1).ravel()
    total = (away * pull).sum() - pull.ravel() @ moved + moved @ (inverse @ moved)
    for a in range(k):
        for b in range(k):
            others = jnp.stack([part[a][d] * part[b][c] for c in range(k) for d in range(k)])
            second = jnp.einsum("mij,mj->i", others, change.reshape(k * k, size))
            total += change[a, b] @ (jnp.diagonal(part[a][b]) - 0.5 * second)
    return -0.5 * total - jnp.log(jnp.diagonal(root)).sum()


@linked_log_density.defjvp
def _derivative(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Floats, Floats]:
    links = jax.lax.stop_gradient(primals[0])
    return jax.jvp(lambda *own: _expanded(links, *own), primals[1:], tangents[1:])
