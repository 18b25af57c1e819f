"""NAIS's attention energies, which take most of its time.

Shapes: b users, c candidates each, h history items, d = rank, w = the attention's width. W goes into the history's side
first, so that no (candidate, history item) pair has a whole vector. The gradient is written out because one matrix
product serves for all but the candidates', where autodiff takes several passes over the (b, w, h, c) hidden layer.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# Stops XLA from folding a transpose into a product, or computing a value twice, which are both slower on CPU.
_kept_whole = lax.optimization_barrier
_WRITTEN_OUT = 32


def _total(term: Callable[[Any], Array], count: int) -> Array:
    """Σ term(i). Written out it is one pass with no reduction, but a long sum compiles and runs faster as a loop."""
    if count <= _WRITTEN_OUT:
        return jnp.asarray(sum(map(term, range(count))))
    return lax.fori_loop(1, count, lambda i, total: total + term(i), term(0), unroll=8)


def _scaled(past: Array, kernel: Array) -> Array:
    """(b, w·h, d)."""
    return (kernel.T[:, None] * past[:, None]).reshape(len(past), -1, len(kernel))


def _forward(target: Array, past: Array, kernel: Array, offset: Array, output: Array) -> tuple[Array, tuple]:
    hidden = (_scaled(past, kernel) @ target.mT).reshape(len(past), len(offset), past.shape[1], -1)
    energy = _total(lambda unit: jax.nn.relu(hidden[:, unit] + offset[unit]) * output[unit], len(offset))
    return energy.mT, (target, past, kernel, offset, output, hidden)


def _backward(kept: tuple, gradient: Array) -> tuple[Array, ...]:
    target, past, kernel, offset, output, hidden = kept
    users, width, _, candidates = hidden.shape
    passed = jnp.where(hidden + offset[:, None, None] > 0, _kept_whole(gradient.mT)[:, None], 0)
    passed = _kept_whole(passed.reshape(users, -1, candidates))
    pulled = (passed @ target).reshape(*hidden.shape[:3], -1)
    by_kernel = _kept_whole(_total(lambda user: pulled[user] * past[user], users)).sum(axis=1).T
    by_offset = passed.reshape(users, width, -1).sum(axis=(0, 2))
    spread = (_kept_whole(past.mT)[:, :, None] * (kernel * output)[..., None]).reshape(users, len(kernel), -1)
    return (
        _kept_whole(spread @ passed).mT,
        _total(lambda unit: pulled[:, unit] * kernel[:, unit] * output[unit], width),
        by_kernel * output,
        by_offset * output,
        jnp.sum(by_kernel * kernel, axis=0) + by_offset * offset,
    )


@jax.custom_vjp
def product_energy(target: Array, past: Array, kernel: Array, offset: Array, output: Array) -> Array:
    """output·ReLU(kernelᵀ(q ⊙ e) + offset), (b, c, h), for q in `target` (b, c, d) and e in `past` (b, h, d)."""
    return _forward(target, past, kernel, offset, output)[0]


product_energy.defvjp(_forward, _backward)
