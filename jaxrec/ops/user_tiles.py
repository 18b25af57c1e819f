"""Users' rows cut into tiles of a few entries, so that a batch of long and short rows has one shape and little padding.

A tile holds entries of one user, and a user's tiles are next to each other. The last tile is always empty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.ops import noise
from jaxrec.ops.rows import cut, order_by
from jaxrec.ops.sharding import by_batch

_TILES_AT_ONCE = 512


def lay_out(data: Dataset, *columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each tile's user (tiles,), then each of `columns` as (tiles, width), with zeros in the padding.

    A user's entries are in random order, so that any of their tiles is a fair sample of their row.
    """
    width = 8 if len(data) < 48 * np.count_nonzero(data.user_counts) else 16
    shuffle = np.random.RandomState(0).permutation(len(data))
    order = shuffle[order_by(data.user[shuffle])]
    row = cut(order, data.user[order], width, lambda tiles: round_up(tiles + 1))
    user = np.where(row[:, 0] >= 0, data.user[row[:, 0]], data.user_slots - 1)  # empty tiles go to the unknown user
    return user, *(np.pad(column, (0, 1))[row] for column in columns)


def sum_by_user(user: Array, values: Array) -> Array:
    """For each tile, the sum of `values` (tiles, ...) over the run of tiles that have its user."""
    run = jnp.cumsum(user != jnp.roll(user, 1)) % len(user)
    return jax.ops.segment_sum(values, run, len(user))[run]


def times(user: Array, item: Array, value: Array, table: Array, users: int) -> Array:
    """(users, k): the matrix that the tiles hold, times `table` (items, k), a few tiles at a time."""
    size = np.gcd(len(user), _TILES_AT_ONCE)

    def add(sums: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
        user, item, value = block
        return sums.at[user].add(jnp.sum(value[..., None] * table[item], axis=1)), None

    blocks = tuple(each.reshape(-1, size, *each.shape[1:]) for each in (user, item, value))
    return lax.scan(add, jnp.zeros((users, table.shape[1])), blocks)[0]


class Batches(NamedTuple):
    """An epoch as batches of one number of tiles. A user's tiles may fall in two batches."""

    first: Any  # (users,): each user's first tile
    tiles: Any  # (users,): how many they have
    places: Any  # the range of a batch's length, which `jit` then knows as a shape

    @classmethod
    def of(cls, user: np.ndarray, mask: np.ndarray, users: int, steps: float) -> Self:
        tiles = np.bincount(user[mask[:, 0]], minlength=users).astype(np.int32)
        size = max(8, round_up(int(tiles.sum() / steps)))
        return cls(np.cumsum(tiles, dtype=np.int32) - tiles, tiles, np.arange(size, dtype=np.int32))

    def shuffled(self, key: Array) -> Callable[[Array], Array]:
        """A function from a step's number to its tiles, with users in random order, and −1 after the last."""
        order = noise.shuffled(key, jnp.arange(len(self.tiles)), len(self.tiles))
        ends = jnp.cumsum(self.tiles[order])

        def tiles_of(number: Array) -> Array:
            place = by_batch(number * len(self.places) + self.places)
            nth = jnp.minimum(jnp.searchsorted(ends, place, side="right", method="scan_unrolled"), len(ends) - 1)
            return jnp.where(place < ends[-1], self.first[order[nth]] + ends[nth] - 1 - place, -1)

        return tiles_of
