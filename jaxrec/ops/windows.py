"""Users' histories end to end, read in windows of one length, so that no work is spent on padding.

A window may hold several users. Each row has its `place`, the number of its user's rows before it, which is all that
is needed to keep them apart.

Example:
    >>> log = Log.of(np.array([0, 0, 0, 1]), np.array([7, 8, 9, 5]), None, None)
    >>> packed = newest(log, users=2, length=2)
    >>> packed.item[:2].tolist(), packed.place[:2].tolist(), packed.last.tolist()
    ([[8, 9], [5, 0]], [[0, 1], [0, 0]], [1, 2])
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import round_up
from jaxrec.data.log import Log
from jaxrec.ops.search import partition_point

_WINDOWS_AT_ONCE = 16


class Stream(NamedTuple):
    """A log under `jit`. The arrays are int32, padded to a rounded size.

    Attributes:
        rows: how many are real.
        item: by user and then by time.
        place: how many of the user's rows come before each.
        count: how many rows each row's user has.
        by_item: the rows' positions, by user, then by item, and then by time.
    """

    rows: Any
    item: Any
    place: Any
    count: Any
    by_item: Any

    @classmethod
    def of(cls, log: Log) -> Self:
        rows, count = len(log.user), np.bincount(log.user)[log.user]
        arrays = (log.item, count - log.lag, count, np.lexsort((log.item, log.user)))
        return cls(np.int32(rows), *(np.pad(each.astype(np.int32), (0, round_up(rows) - rows)) for each in arrays))


class Packed(NamedTuple):
    """Windows that hold each user's newest rows.

    Attributes:
        item: int32 (windows, length).
        place: int32 (windows, length), counted from the first row kept.
        last: int32 (users,): where each user's newest row is in the flattened windows, or −1.
    """

    item: Any
    place: Any
    last: Any


def visible(place: Array) -> Array:
    """bool (windows, length, length): whether position j holds the same user as position i, and is not after it."""
    lag = jnp.arange(place.shape[1])[:, None] - jnp.arange(place.shape[1])
    return (lag >= 0) & (lag <= place[:, :, None])


def seen(stream: Stream, at: Array, candidates: Array) -> Array:
    """bool (windows, length, candidates): whether the user of each row in `at` had the candidate by that row."""
    # Only a window's first user can have rows before it, so one search a window finds them.
    first, place = at[:, :1], stream.place[at]
    start = first - place[:, :1]
    end, low = start + stream.count[first], jnp.broadcast_to(start, (len(at), len(candidates)))
    found = partition_point(lambda n: stream.item[stream.by_item[n]] < candidates, low, end)
    row = stream.by_item[found]
    before = (found < end) & (stream.item[row] == candidates) & (row < first)
    matches = (stream.item[at][:, :, None] == candidates).at[:, 0].max(before)
    return visible(place).astype(jnp.float32) @ matches.astype(jnp.float32) > 0


def newest(log: Log, users: int, length: int) -> Packed:
    """On the host. Users with few rows share a window, and the count of windows is rounded so that few compile."""
    kept = np.minimum(np.bincount(log.user, minlength=users), length)
    sharing, last, used = np.where(kept, length // np.maximum(kept, 1), 0), np.full(users, -1, np.int32), 0
    for each in np.unique(sharing[kept > 0]):
        group = np.flatnonzero(sharing == each)
        window, nth = np.divmod(np.arange(len(group)), each)
        last[group] = (used + window) * length + nth * (length // each) + kept[group] - 1
        used += int(window[-1]) + 1
    size = 1 if used <= 1 else _WINDOWS_AT_ONCE * round_up(-(-used // _WINDOWS_AT_ONCE), steps=2)
    (item, place), lag = np.zeros((2, size, length), np.int32), log.lag
    user, recent, lag = log.user[lag <= length], log.item[lag <= length], lag[lag <= length]
    item.flat[last[user] + 1 - lag], place.flat[last[user] + 1 - lag] = recent, kept[user] - lag
    return Packed(item, place, last)


def at_newest(encode: Callable[[Array, Array], Array], packed: Packed) -> Array:
    """(users, k): `encode(item, place) -> (windows, length, k)` at each user's newest row, or 0 with no rows."""
    windows, length = packed.item.shape
    size, users = min(windows, _WINDOWS_AT_ONCE), len(packed.last)
    # Written block by block, since the outputs at every position would take `length` times the memory.
    owner = jnp.full(windows * length, users).at[jnp.where(packed.last < 0, windows * length, packed.last)]
    blocks = (packed.item, packed.place, owner.set(jnp.arange(users), mode="drop"))
    item, place, owners = (each.reshape(-1, size, length) for each in blocks)

    def write(vectors: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
        return vectors.at[block[2]].set(encode(*block[:2]), mode="drop"), None

    width = jax.eval_shape(encode, item[0], place[0]).shape[-1]
    return lax.scan(write, jnp.zeros((users, width)), (item, place, owners))[0]
