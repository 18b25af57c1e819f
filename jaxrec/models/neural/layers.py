"""Pieces that the networks share."""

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


def dense(width: int, name: str, *, gain: float = 2.0) -> nn.Dense:
    return nn.Dense(width, kernel_init=scaled_normal(gain), name=name)


def init_linear(key: Array, inputs: int, outputs: int, *, gain: float = 2.0, bias: bool = True) -> dict[str, Array]:
    """The weights that `dense` would make, for `linear`."""
    kernel = {"kernel": scaled_normal(gain)(key, (inputs, outputs))}
    return kernel | {"bias": jnp.zeros(outputs)} if bias else kernel


def linear(weights: dict[str, Array], values: Array) -> Array:
    return values @ weights["kernel"] + weights.get("bias", 0)


def smoothed_softmax(energy: Array, mask: Any, power: Any, axis: int = -1) -> Array:
    """exp(e) / (Σ exp e)^power over the entries in `mask`, and 0 for the others (He et al. 2018)."""
    energy = jnp.where(mask, energy, -1e9)
    top = lax.stop_gradient(energy.max(axis=axis, keepdims=True))
    shifted = jnp.exp(energy - top)
    return jnp.where(mask, shifted * jnp.exp((1 - power) * top - power * jnp.log(shifted.sum(axis, keepdims=True))), 0)
