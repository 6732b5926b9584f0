"""SplitMix64 (Steele, Lea and Flood 2014) as a JAX generator.

A sampler's step splits keys many times, and with JAX's own generator a batch takes a third longer. See
benchmarks/ablations.py. Saved batches also draw their members again from this one.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(state: jax.Array) -> jax.Array:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def _stream(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape) * _GOLDEN
    return _mix(jax.lax.bitcast_convert_type(key, np.uint64) + steps)


def _as_key(state: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(state, np.uint32)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key(_mix(jnp.uint64(seed))),
    split=lambda key, shape: _as_key(_stream(key, shape)),
    random_bits=lambda key, width, shape: _stream(~key, shape).astype(f"uint{width}"),
    fold_in=lambda key, number: _as_key(_mix(_stream(key, ()) + jnp.uint64(number) * _GOLDEN)),
    name="jaxortho_splitmix64",
    tag="sm64",
)
