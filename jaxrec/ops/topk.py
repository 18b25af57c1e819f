"""The best k columns of each row of a block of scores."""

import jax.numpy as jnp
from jax import Array, lax

_GROUP = 32
_PAIRS_AT_ONCE = 512


def top_k(scores: Array, k: int) -> tuple[Array, Array]:
    """The k highest scores of each row, best first, and their columns. Ties go to the lower column.

    Unlike `lax.top_k`, k may exceed the width: the result is padded with -inf. Scores must not be NaN.
    """
    height, width = scores.shape
    if width < k:
        scores = jnp.pad(scores, ((0, 0), (0, k - width)), constant_values=-jnp.inf)
    if width % _GROUP or width < 4 * k * _GROUP:
        return lax.top_k(scores, k)
    # The best k scores lie in the k groups with the highest maxima, and a maximum is far cheaper than a selection.
    groups = scores.reshape(height, -1, _GROUP)
    chosen = jnp.sort(lax.top_k(groups.max(axis=2), k)[1], axis=1)
    best, place = lax.top_k(groups[jnp.arange(height)[:, None], chosen].reshape(height, -1), k)
    return best, jnp.take_along_axis(chosen, place // _GROUP, axis=1) * _GROUP + place % _GROUP


def pair_capacity(count: int, users: int) -> int:
    """The length to pad `strike_out`'s pairs to: few sizes, so that few programs are compiled."""
    capacity = max(16 * _PAIRS_AT_ONCE, 256 * users)
    while capacity < count + _PAIRS_AT_ONCE:
        capacity *= 4
    return capacity


def strike_out(scores: Array, rows: Array, columns: Array, first: Array, last: Array) -> Array:
    """Sets to -inf the scores at (rows[i], columns[i]) for i in [first, last). Columns past the width are ignored."""

    def strike(number: Array, scores: Array) -> Array:
        start = first + number * _PAIRS_AT_ONCE
        row, column = (lax.dynamic_slice(each, (start,), (_PAIRS_AT_ONCE,)) for each in (rows, columns))
        row = jnp.where(start + jnp.arange(_PAIRS_AT_ONCE) < last, row, len(scores))
        return scores.at[row, column].set(-jnp.inf, mode="drop")

    return lax.fori_loop(0, (last - first + _PAIRS_AT_ONCE - 1) // _PAIRS_AT_ONCE, strike, scores)
