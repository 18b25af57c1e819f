"""Each row's nearest other rows by cosine, found in blocks, in time that grows with the data and not its square.

Example:
    >>> vectors = jnp.array([[1.0, 0.0], [0.0, 1.0], [0.9, 0.1], [0.1, 0.9]])
    >>> jax.jit(nearest, static_argnames="count")(vectors, jnp.ones(4, bool), count=1, key=jax.random.key(0)).tolist()
    [[2], [3], [0], [1]]
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxrec.ops import cores, noise
from jaxrec.ops.rows import order_by
from jaxrec.ops.topk import top_k

_TREES = 8
_QUERIES_AT_ONCE = 128
_NEW_ROWS_AT_ONCE = 64
_CELLS_AT_ONCE = 1 << 21
LONGEST_COLUMN = 4096


def nearest(vectors: Array, present: Array, count: int, key: Array, leaf_size: int = 2048) -> Array:
    """int32 (rows, count): the nearest of the `present` rows, nearest first, and −1 for none.

    Exact up to 8 × `leaf_size` rows. Beyond that, rows are halved along random directions into leaves of at most
    `leaf_size`, eight times over, and a row is compared with those that share one of its leaves.
    """
    total = len(vectors)
    depth = 0 if total <= _TREES * leaf_size else ((total - 1) // leaf_size).bit_length()
    spare = -total % (_QUERIES_AT_ONCE << depth)
    unit = jnp.pad(vectors * lax.rsqrt(jnp.sum(vectors**2, axis=1, keepdims=True) + 1e-30), ((0, spare), (0, 0)))
    present = jnp.pad(present, (0, spare))

    def within(leaf: Array) -> tuple[Array, Array]:
        table, absent = unit[leaf].T, jnp.where(present[leaf], 0, -jnp.inf)

        def search(queries: Array) -> tuple[Array, Array]:
            cosine, place = top_k(unit[queries] @ table + absent, count + 1)
            return cosine, leaf[place]

        return lax.map(search, leaf.reshape(-1, _QUERIES_AT_ONCE))

    def add_tree(tree: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        leaves = _leaves(unit, depth, noise.fold(key, tree))
        back = jnp.argsort(leaves.ravel())
        cosine, row = (each.reshape(len(unit), -1)[back] for each in lax.map(within, leaves))
        known = jnp.any(row[:, :, None] == best[1][:, None], axis=2) | (row == jnp.arange(len(unit))[:, None])
        cosine, place = lax.top_k(jnp.hstack([best[0], jnp.where(known, -jnp.inf, cosine)]), count)
        return cosine, jnp.where(cosine > -jnp.inf, jnp.take_along_axis(jnp.hstack([best[1], row]), place, axis=1), -1)

    none = jnp.full((len(unit), count), -jnp.inf, jnp.float32), jnp.full((len(unit), count), -1, jnp.int32)
    _, rows = lax.fori_loop(0, _TREES if depth else 1, add_tree, none)
    return jnp.where(present[:, None], rows, -1)[:total]


def _leaves(unit: Array, depth: int, key: Array) -> Array:
    """(2^depth, size) row numbers. Each cut is at the median, along the line through two of the part's own rows."""
    parts = jnp.arange(len(unit), dtype=jnp.int32)[None]
    for level in range(depth):
        picks = noise.integers(noise.fold(key, level), (len(parts), 2), parts.shape[1])
        ends = unit[jnp.take_along_axis(parts, picks, axis=1)]
        along = jnp.einsum("pnk,pk->pn", unit[parts], ends[:, 0] - ends[:, 1])
        parts = lax.sort_key_val(along, parts)[1].reshape(2 * len(parts), -1)
    return parts


def norms(matrix: sparse.csr_array, shrink: float) -> np.ndarray:
    return np.sqrt(matrix.power(2).sum(axis=1) + shrink + 1e-30)


def _unit(matrix: sparse.csr_array, shrink: float) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(1 / norms(matrix, shrink)) @ matrix, dtype=np.float32)


def _best_others(cosines: sparse.csr_array, own: np.ndarray, counts: np.ndarray) -> sparse.csr_array:
    cosines.data[cosines.indices == np.repeat(own, np.diff(cosines.indptr))] = 0
    return largest(cosines, counts)


def similar_rows(matrix: sparse.csr_array, counts: np.ndarray | int, shrink: float) -> sparse.csr_array:
    """For each row x, up to `counts` other rows y with the highest positive x·y / √((‖x‖² + shrink)(‖y‖² + shrink)).

    Runs on the host. For speed, a column leads only to the rows y with its `LONGEST_COLUMN` largest entries.
    """
    total = matrix.shape[0]
    unit = _unit(matrix, shrink)
    columns, counts = strongest(unit.T.tocsr(), LONGEST_COLUMN), np.broadcast_to(counts, total)
    overlaps = np.minimum((unit != 0) @ np.diff(columns.indptr), total).astype(np.int32)
    # Rows that overlap a similar number of others share a block, so little of it is padding.
    order = order_by(overlaps)
    cuts = np.flatnonzero(
        np.diff(np.cumsum(overlaps[order], dtype=np.int64) // _CELLS_AT_ONCE + np.frexp(overlaps[order])[1])
    )

    def search(rows: np.ndarray) -> sparse.csr_array:
        return _best_others(unit[rows] @ columns, rows, counts[rows])

    found = sparse.vstack(cores.each(search, np.split(order, cuts + 1)), format="csr")[np.argsort(order)]
    found.sort_indices()
    return found


def similar_to(
    new: sparse.csr_array,
    own: np.ndarray,
    matrix: sparse.csr_array,
    lengths: np.ndarray,
    counts: np.ndarray,
    shrink: float,
) -> sparse.csr_array:
    """`similar_rows` for a few `new` rows. It does not transpose `matrix`, which would take longer than the search.

    Args:
        own: each new row's number, so that it is not its own neighbour if `matrix` has that row.
        lengths: `norms(matrix, shrink)`.
    """
    unit, blocks = _unit(new, shrink), []
    for first in range(0, len(own), _NEW_ROWS_AT_ONCE):
        rows = slice(first, first + _NEW_ROWS_AT_ONCE)
        cosines = sparse.csr_array((matrix @ unit[rows].toarray().T).T / lengths)
        blocks.append(_best_others(cosines, own[rows], counts[rows]))
    return sparse.vstack(blocks, format="csr").sorted_indices()


def strongest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """`matrix` with each row cut to its `count` entries of largest magnitude."""
    keep = np.ones(matrix.nnz, bool)
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        span = slice(*matrix.indptr[row : row + 2])
        keep[span][np.argpartition(-np.abs(matrix.data[span]), count)[count:]] = False
    bounds = np.concatenate([[0], np.cumsum(np.minimum(np.diff(matrix.indptr), count))]).astype(matrix.indptr.dtype)
    return sparse.csr_array((matrix.data[keep], matrix.indices[keep], bounds), shape=matrix.shape)


def largest(block: sparse.csr_array, counts: np.ndarray) -> sparse.csr_array:
    """The `counts` largest positive entries of each row of a block whose rows have similar lengths."""
    lengths = np.diff(block.indptr)
    padded = np.zeros((len(lengths), max(lengths.max(), 1)), np.float32)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = -block.data
    most = int(np.clip(counts.max(), 1, padded.shape[1]))
    place = np.argpartition(padded, most - 1, axis=1)[:, :most]
    place = np.take_along_axis(place, np.argsort(np.take_along_axis(padded, place, axis=1), axis=1), axis=1)
    keep = (np.take_along_axis(padded, place, axis=1) < 0) & (np.arange(most) < counts[:, None])
    entries = (block.indptr[:-1, None] + place)[keep]
    bounds = np.concatenate([[0], np.cumsum(keep.sum(axis=1))]).astype(block.indptr.dtype)
    return sparse.csr_array((block.data[entries], block.indices[entries], bounds), shape=block.shape)
