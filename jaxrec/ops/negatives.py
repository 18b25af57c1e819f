"""Negative sampling: items that a user lacks, drawn under `jit` with no rejection loop.

Example:
    >>> own = jax.device_put(Histories.of(np.array([0, 0, 0]), np.array([0, 1, 3]), n_rows=1))
    >>> drawn, usable = sample(jax.random.key(0), own, users=jnp.array([0]), count=20, items=5)
    >>> np.unique(drawn).tolist()
    [2, 4]
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrec.ops import noise
from jaxrec.ops.histories import Histories
from jaxrec.ops.search import partition_point


def sample(key: Array, histories: Histories, users: Array, count: int, items: ArrayLike) -> tuple[Array, Array]:
    """`count` draws, with replacement, from range(items) less each user's own. `items` may be traced.

    Returns:
        int32 (len(users), count), and bool (len(users), 1), which is False for a user who has every item. Such a
        user's draws are item 0, and the caller gives them no weight.
    """
    start, length = histories.start[users, None], histories.length[users, None]
    missing = jnp.asarray(items) - length
    nth = noise.integers(key, (len(users), count), missing)
    # The nth missing item is n plus the number of the user's own items below it. Below their j-th own item,
    # `columns[j] - j` are missing.
    below = partition_point(lambda j: histories.columns[start + j] - j <= nth, jnp.zeros_like(nth), length)
    return jnp.where(missing > 0, nth + below, 0), missing > 0


def catalogue(key: Array, items: ArrayLike, size: int, length: int) -> tuple[Array, Array]:
    """A weighted sample of about `size` items, for a sum over all of them. Items are numbered most popular first.

    The first `size` / 2 are always taken. The rest are taken at a fixed stride from a random start.

    Returns:
        The items (length,), and their weights (length,): 1, then the stride, then 0 past the last item.
    """
    half, place = size // 2, jnp.arange(length)
    stride = jnp.maximum(-((half - jnp.asarray(items)) // half), 1)
    place = jnp.where(place < half, place, half + (place - half) * stride + noise.integers(key, (), stride))
    return place, jnp.where(place < half, 1, stride) * (place < items)
