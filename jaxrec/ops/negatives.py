"""Items to set against a user's own, drawn under `jit` with no rejection loop."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrec.ops import noise
from jaxrec.ops.histories import Histories


def sample(key: Array, histories: Histories, users: Array, count: int, items: ArrayLike) -> tuple[Array, Array]:
    """`count` draws, with replacement, from range(items) less each user's own. `items` may be traced.

    Returns:
        int32 (len(users), count), and bool (len(users), 1), which is False for a user who has every item. Such a
        user's draws are item 0, and the caller gives them no weight.
    """
    start, length = histories.start[users, None], histories.length[users, None]
    missing = jnp.asarray(items) - length
    nth = noise.integers(key, (len(users), count), missing)
    halvings = 32 - lax.clz(jnp.max(length))

    # Below a user's j-th item lie `columns[j] - j` that they lack, so a binary search counts their items below the nth.
    def halve(turn: Array, below: Array) -> Array:
        probe = below + (1 << (halvings - 1 - turn))
        passed = (probe <= length) & (histories.columns[start + probe - 1] - (probe - 1) <= nth)
        return jnp.where(passed, probe, below)

    below = lax.fori_loop(0, halvings, halve, jnp.zeros_like(nth))
    return jnp.where(missing > 0, nth + below, 0), missing > 0


def catalogue(key: Array, items: ArrayLike, size: int, length: int) -> tuple[Array, Array]:
    """`length` places in order of popularity, and how many items each stands for, which is 0 past the last item.

    They are the first `size` / 2, then an even sample of the rest that fits in as many again.
    """
    half, place = size // 2, jnp.arange(length)
    stride = jnp.maximum(-((half - jnp.asarray(items)) // half), 1)
    place = jnp.where(place < half, place, half + (place - half) * stride + noise.integers(key, (), stride))
    return place, jnp.where(place < half, 1, stride) * (place < items)
