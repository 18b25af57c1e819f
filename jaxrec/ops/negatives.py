"""Items that a user does not have, drawn uniformly under `jit`, with no rejection loop."""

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
