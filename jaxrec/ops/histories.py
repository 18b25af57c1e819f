"""Each user's items (or each item's users) in flat arrays, read under `jit` as dense blocks or as capped lists.

Example:
    >>> user, item, rating = np.array([0, 1, 0]), np.array([2, 0, 1]), np.array([5.0, 3.0, 4.0])
    >>> rated = jax.device_put(Histories.of(user, item, n_rows=2, values=rating))
    >>> dense(rated, rows=jnp.array([0, 1]), width=3).tolist()
    [[0.0, 4.0, 5.0], [3.0, 0.0, 0.0]]
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.data.team import ALONE, Team
from jaxrec.ops import cores, noise
from jaxrec.ops.search import partition_point
from jaxrec.ops.spread import spread

_TILE = 16
_UNROLLED = 4
_ENTRIES_AT_ONCE = 1024


class Histories(NamedTuple):
    """A sparse matrix. Row r's entries lie at `start[r]` to `start[r] + length[r]`, in order of column.

    Attributes:
        start: int32 (rows,).
        length: int32 (rows,).
        columns: int32 (entries,), padded with 0 to a rounded size. In a team it is a `Spread`.
        values: float32 (entries,), padded likewise.
    """

    start: Any
    length: Any
    columns: Any
    values: Any

    @classmethod
    def of(
        cls, row: np.ndarray, column: np.ndarray, n_rows: int, values: np.ndarray | None = None, team: Team = ALONE
    ) -> Self:
        """Lays out entries on the host. Values default to 1, and a repeated (row, column) gets their mean."""
        regroup = team.regrouper(row, n_rows)
        row, column = regroup(row), regroup(column)
        shape = (n_rows, int(column.max(initial=0)) + 1)
        matrix = sparse.csr_array((np.ones(len(row), np.float32), (row, column)), shape)
        sums = matrix.data if values is None else sparse.csr_array((regroup(values), (row, column)), shape).data
        matrix.data = sums / matrix.data
        return cls.of_sparse(matrix, team)

    @classmethod
    def by_user(cls, data: Dataset, values: np.ndarray | None = None) -> Self:
        """Each user's items in `data`, with one of `values` for each row."""
        return cls.of(data.user, data.item, data.user_slots, values, data.team)

    @classmethod
    def of_sparse(cls, matrix: sparse.csr_array, team: Team = ALONE) -> Self:
        """In a team, each process's `matrix` has the entries of a run of the rows."""
        bounds = team.total(matrix.indptr.astype(np.int32))
        columns, values = np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, np.float32)
        return cls(bounds[:-1], np.diff(bounds), spread(team, columns, spare=1), spread(team, values, spare=1))


def as_sparse(histories: Histories, width: int) -> sparse.csr_array:
    """The matrix that `Histories.of` laid out, on the host."""
    bounds = np.append(histories.start, histories.length.sum()).astype(np.int32)
    entries = (histories.values[: bounds[-1]], histories.columns[: bounds[-1]], bounds)
    return sparse.csr_array(entries, shape=(len(histories.start), width))


def appended(old: Histories, new: Histories) -> Histories:
    """On the host: `new`, with its entries placed after those of `old`, so that `old`'s starts remain valid in it.

    The arrays grow in rounded steps, so that few calls compile.
    """
    used, added = int((old.start + old.length).max()), int(new.length.sum())
    spare = max(len(old.columns), round_up(used + added + 1)) - used - added
    columns, values = (
        np.concatenate([first[:used], second[:added], np.zeros(spare, first.dtype)])
        for first, second in ((old.columns, new.columns), (old.values, new.values))
    )
    return Histories(used + new.start, new.length, columns, values)


def for_params(matrix: Histories) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays with a row for each user, which go in `params["users"]`, and the rest.

    `Histories(**rows, **entries)` joins them again.
    """
    return {"start": matrix.start, "length": matrix.length}, {"columns": matrix.columns, "values": matrix.values}


def capped(histories: Histories, cap: int) -> np.ndarray:
    """int32 (rows, cap), on the host: the columns that `padded` gives with no key, and −1 in the padding."""
    length, slot = histories.length[:, None].astype(np.int64), np.arange(cap)
    entry = np.where(slot < length, histories.start[:, None] + slot * np.maximum(length, cap) // cap, 0)
    return np.where(slot < length, histories.columns[entry], -1).astype(np.int32)


def each_tile[Carry](histories: Histories, rows: Array, visit: Callable[..., Carry], carry: Carry) -> Carry:
    """Folds `visit(carry, owner (t,), entry (t, w), mask (t, w))` over the entries of `rows`, t tiles of w at a time.

    `owner` is a position in `rows`, and `entry` indexes `columns` and `values`. The time is proportional to the number
    of entries, so the loop's length is traced and it cannot be differentiated.
    """
    start, length = histories.start[rows], histories.length[rows]
    tiles, at_once = (length + _TILE - 1) // _TILE, min(max(len(rows), 8), 512)
    ends, method = jnp.cumsum(tiles), "compare_all" if len(rows) <= 256 else "scan"

    def step(number: Array, carry: Carry) -> Carry:
        tile = number * at_once + jnp.arange(at_once)
        owner = jnp.minimum(jnp.searchsorted(ends, tile, side="right", method=method), len(rows) - 1)
        place = ((tile - ends[owner] + tiles[owner]) * _TILE)[:, None] + jnp.arange(_TILE)
        mask = place < length[owner, None]
        return visit(carry, owner, jnp.where(mask, start[owner, None] + place, 0), mask)

    return lax.fori_loop(0, (ends[-1] + at_once - 1) // at_once, step, carry)


def dense(histories: Histories, rows: Array, width: int, fill: float = 0.0) -> Array:
    """(len(rows), width): the values of some rows, and `fill` where they have no entry."""

    def write(block: Array, owner: Array, entry: Array, mask: Array) -> Array:
        column = jnp.where(mask, histories.columns[entry], width)
        return block.at[owner[:, None], column].set(histories.values[entry], mode="drop")

    return each_tile(histories, rows, write, jnp.full((len(rows), width), fill, jnp.float32))


def times(histories: Histories, rows: Array, table: Array) -> Array:
    """(len(rows), k): some rows of the matrix times `table` (columns, k)."""

    def add(sums: Array, owner: Array, entry: Array, mask: Array) -> Array:
        weight = jnp.where(mask, histories.values[entry], 0)
        return sums.at[owner].add(jnp.einsum("tw,twk->tk", weight, table[histories.columns[entry]]))

    return each_tile(histories, rows, add, jnp.zeros((len(rows), table.shape[1])))


def dots(histories: Histories, rows: Array, other: Callable[[Array, Array], Array]) -> Array:
    """(len(rows),): each row's dot product with a vector of its own, given as `other(position in rows, column)`."""

    def add(sums: Array, owner: Array, entry: Array, mask: Array) -> Array:
        terms = histories.values[entry] * other(owner[:, None], histories.columns[entry])
        return sums.at[owner].add(jnp.where(mask, terms, 0).sum(axis=1))

    return each_tile(histories, rows, add, jnp.zeros(len(rows)))


def entries_at(histories: Histories, rows: Array, columns: Array) -> Array:
    """The matrix at (rows, columns), which broadcast, by a binary search of each row."""
    rows, columns = jnp.broadcast_arrays(rows, columns)
    start, end = histories.start[rows], histories.start[rows] + histories.length[rows]
    entry = partition_point(lambda entry: histories.columns[entry] < columns, start, end)
    return jnp.where((entry < end) & (histories.columns[entry] == columns), histories.values[entry], 0)


def weighted_sums(histories: Histories, rows: Array, weights: Array, width: int) -> Array:
    """(n, width): for `rows` (n, m) and `weights` (m,), the weighted sum of each m rows of the matrix."""

    def add(sums: Array, owner: Array, entry: Array, mask: Array) -> Array:
        group, place = jnp.divmod(owner, rows.shape[1])
        terms = jnp.where(mask, histories.values[entry], 0) * weights[place, None]
        return sums.at[group[:, None], histories.columns[entry]].add(terms)

    return each_tile(histories, rows.ravel(), add, jnp.zeros((len(rows), width)))


def whole_times(histories: Histories, table: Array) -> Array:
    """`times` for every row of a matrix from `Histories.of`. It pads no row to a tile, which suits short rows."""
    total, size = jnp.sum(histories.length), min(_ENTRIES_AT_ONCE, len(histories.columns))
    rows = jnp.cumsum(jnp.zeros(len(histories.columns), jnp.int32).at[histories.start].add(1)) - 1

    def add(number: Array, sums: Array) -> Array:
        entry = number * size + jnp.arange(size)
        value = jnp.where(entry < total, histories.values[entry], 0)
        return sums.at[rows[entry]].add(value[:, None] * table[histories.columns[entry]])

    return lax.fori_loop(0, (total + size - 1) // size, add, jnp.zeros((len(histories.start), table.shape[1])))


def wide_times(histories: Histories, rows: Array, table: Array) -> Array:
    """`times` for a table thousands wide: a row's sum stays in the cache, and no gathered copy is made."""

    def one_row(row: Array) -> Array:
        start, length = histories.start[row], histories.length[row]

        def add(number: Array, total: Array) -> Array:
            for place in (number * _UNROLLED + offset for offset in range(_UNROLLED)):
                weight = jnp.where(place < length, histories.values[start + place], 0)
                total += weight * table[histories.columns[start + jnp.minimum(place, length - 1)]]
            return total

        return lax.fori_loop(0, (length + _UNROLLED - 1) // _UNROLLED, add, jnp.zeros(table.shape[1]))

    return jax.vmap(cores.unbatched_on_cpu(one_row))(rows)


def padded(histories: Histories, rows: Array, cap: int, key: Array | None = None) -> tuple[Array, Array, Array]:
    """Columns, values and a mask, each (len(rows), cap), with zeros in the padding.

    A longer row gives `cap` evenly spaced entries. With a `key` they start at random, so that each has the same chance.
    """
    length, slot = histories.length[rows, None], jnp.arange(cap)
    span = jnp.maximum(length, cap)
    phase = 0 if key is None else noise.integers(key, length.shape, span)
    place, mask = slot * (span // cap) + (slot * (span % cap) + phase) // cap, slot < length
    entry = jnp.where(mask, histories.start[rows, None] + place, 0)
    return jnp.where(mask, histories.columns[entry], 0), jnp.where(mask, histories.values[entry], 0), mask
