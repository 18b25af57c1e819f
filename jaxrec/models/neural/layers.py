"""Flax pieces that the networks share."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxrec.ops import noise


def scaled_normal(gain: float = 2.0) -> Callable[..., Array]:
    """An initialiser with variance `gain` over the number of inputs. It compiles far faster than flax's own."""
    return lambda key, shape, dtype=None: noise.normal(key, shape) * (gain / math.prod(shape[:-1])) ** 0.5


def dense(width: int, name: str, *, gain: float = 2.0, bias: bool = True) -> nn.Dense:
    return nn.Dense(width, use_bias=bias, kernel_init=scaled_normal(gain), name=name)


def smoothed_softmax(energy: Array, real: Any, power: Any, axis: int = -1) -> Array:
    """exp(e) / (Σ exp e)^power over the `real` entries, and 0 for the others (He et al. 2018)."""
    energy = jnp.where(real, energy, -1e9)
    top = lax.stop_gradient(energy.max(axis=axis, keepdims=True))
    shifted = jnp.exp(energy - top)
    return jnp.where(real, shifted * jnp.exp((1 - power) * top - power * jnp.log(shifted.sum(axis, keepdims=True))), 0)


class Additive(nn.Module):
    """Attention energies v·f(W[query; key] + b), (..., c, h), for queries (..., c, d) and keys (..., h, d).

    With `mixture` (..., x, c, h), keys are (..., x, h, d), and each query sees its own weighted sum over x of them.
    """

    width: int
    activation: Callable[[Array], Array]
    starts_flat: bool

    @nn.compact
    def __call__(self, query: Array, keys: Array, mixture: Array | None = None) -> Array:
        of_query = dense(self.width, "query", gain=1.0)(query)[..., None, :]
        of_keys = dense(self.width, "key", gain=1.0, bias=False)(keys)[..., None, :, :]
        if mixture is not None:
            of_keys = sum(mixture[..., x, :, :, None] * of_keys[..., x, :, :, :] for x in range(keys.shape[-3]))
        output = self.param("output", scaled_normal(0.0 if self.starts_flat else 1.0), (self.width, 1))
        return (self.activation(of_query + of_keys) @ output)[..., 0]
