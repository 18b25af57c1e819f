"""Binary search in many ranges at once, for keys that `searchsorted` cannot take: computed ones, or pairs."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax


def partition_point(is_before: Callable[[Any], Any], low: Any, high: Any, xp: Any = jnp) -> Any:
    """The first position in each range [low, high) where `is_before(position)` is False, or `high` if there is none.

    Args:
        is_before: elementwise; within a range, True up to some position and False from there on.
        low: int32, with the shape of the result.
        high: broadcasts against `low`.
        xp: NumPy to search on the host, with no compile.

    Example:
        >>> roots = partition_point(lambda n: n * n < jnp.array([9, 50, 200]), jnp.zeros(3, jnp.int32), 10)
        >>> roots.tolist()
        [3, 8, 10]
    """

    def advance(bit: Any, low: Any) -> Any:
        probe = xp.minimum(low + (1 << bit), high)
        return xp.where(is_before(probe - 1), probe, low)

    longest = xp.max(high - low, initial=0)
    if xp is np:
        for bit in reversed(range(int(longest).bit_length())):
            low = advance(bit, low)
        return low
    bits = 32 - lax.clz(jnp.int32(longest))
    return lax.fori_loop(0, bits, lambda done, low: advance(bits - 1 - done, low), low)
