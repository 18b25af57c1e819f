"""Random arrays from a hash of a JAX key and a counter.

On CPU these run and compile several times faster than `jax.random`'s samplers, which matters for dropout, walks and
Gibbs noise. Their streams are also the same in every JAX version.

Example:
    >>> for_table, for_order = split(jax.random.key(0))
    >>> normal(for_table, (100, 8)).shape
    (100, 8)
    >>> sorted(shuffled(for_order, jnp.arange(5), count=5).tolist())
    [0, 1, 2, 3, 4]
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Shape = tuple[int, ...]


def _mix(x: Array) -> Array:
    """A bijection on uint32 in which each input bit affects every output bit (Wellons's lowbias32 constants)."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def _hash(key: Array, counter: Array) -> Array:
    words = jax.random.key_data(key)
    return _mix(_mix(counter ^ words[0]) + words[1])


def key_of(words: Any) -> Array:
    """A key from two uint32, whatever generator the user has made JAX's default."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def fold(key: Array, number: ArrayLike) -> Array:
    """A new key for each number, like `jax.random.fold_in`."""
    words, salt = jax.random.key_data(key), _mix(jnp.asarray(number).astype(jnp.uint32) + np.uint32(0x9E3779B9))
    first = _mix(_mix(words[0] + salt) ^ words[1])
    return key_of(jnp.stack([first, _mix(first + words[0]) ^ _mix(words[1] - salt)]))


def split(key: Array, count: int = 2) -> list[Array]:
    return [fold(key, np.uint32(0xFFFFFFFF - number)) for number in range(count)]


def bits(key: Array, shape: Shape) -> Array:
    return _hash(key, lax.iota(np.uint32, math.prod(shape)).reshape(shape))


def uniform(key: Array, shape: Shape) -> Array:
    """Floats strictly between 0 and 1."""
    return ((bits(key, shape) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def normal(key: Array, shape: Shape) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * uniform(key, shape) - 1)


def integers(key: Array, shape: Shape, high: ArrayLike) -> Array:
    """int32 in [0, high), or 0 where `high` is 0. `high` broadcasts against `shape`."""
    return (bits(key, shape) % jnp.maximum(high, 1).astype(jnp.uint32)).astype(jnp.int32)


def dropout(key: Array, values: Array, rate: ArrayLike) -> Array:
    """Zeroes each value with probability `rate`, which may be traced, and scales the rest to keep the mean."""
    return jnp.where(uniform(key, values.shape) >= rate, values / (1 - rate), 0)


def shuffled(key: Array, positions: Array, count: ArrayLike) -> Array:
    """Where a random permutation of range(count) sends `positions`, with no sort and no array of length `count`.

    A Feistel network permutes the next power of four, and is applied again to whatever lands outside the range.
    """
    size = jnp.maximum(count, 1).astype(jnp.uint32)
    half = (33 - lax.clz(jnp.maximum(size, 2) - 1)) // 2
    mask = (np.uint32(1) << half) - 1

    def permute(x: Array) -> Array:
        left, right = x >> half, x & mask
        for number in range(4):
            left, right = right, left ^ (_hash(key, right + np.uint32(number << 16)) & mask)
        return (left << half) | right

    start = permute(positions.astype(jnp.uint32) % size)
    inside = lax.while_loop(lambda x: jnp.any(x >= size), lambda x: jnp.where(x >= size, permute(x), x), start)
    return inside.astype(jnp.int32)
