"""Sums over pairs of rows that lie near each other in a user's log, as sparse matrices of items by items."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from jaxrec.data.log import Log
from jaxrec.ops import cores
from jaxrec.ops.rows import order_by

_ROWS_AT_ONCE = 1 << 17


def pair_sums(
    log: Log, items: int, worth: np.ndarray, thin: Callable[[sparse.csr_array, int], sparse.csr_array], *, ahead: bool
) -> sparse.csr_array:
    """(item, other item): the sum of `worth[n, d]` over pairs of a user's rows that are d apart.

    The other item is the later one if `ahead`, and else the earlier. n is the number of the user's rows after the
    item's own, or the last row of `worth` if there are more. The matrix is made in blocks of items, and only what
    `thin(block, its first item)` leaves of each is kept, since all the pairs of a large log would not fit in memory.
    """
    after, distances = log.lag - 1, np.arange(worth.shape[1], dtype=np.int32)
    room = after if ahead else np.arange(len(log.user)) - np.searchsorted(log.user, log.user)
    by_item, starts = order_by(log.item), np.append(0, np.cumsum(np.bincount(log.item, minlength=items)))
    edges = np.unique([0, *np.searchsorted(starts, range(0, len(by_item), _ROWS_AT_ONCE)), items]).tolist()

    def block(span: tuple[int, int]) -> sparse.csr_array:
        own = starts[span[0] : span[1] + 1]
        rows = by_item[own[0] : own[-1]]
        within, other = distances <= room[rows, None], rows[:, None] + (distances if ahead else -distances)
        bounds = np.append(0, np.cumsum(within.sum(axis=1))).astype(np.int32)
        entries = worth[np.minimum(after[rows], len(worth) - 1)][within], log.item[other[within]], bounds
        ones = np.ones(len(rows), np.float32), np.arange(len(rows), dtype=np.int32), (own - own[0]).astype(np.int32)
        sums = sparse.csr_array(ones, (len(own) - 1, len(rows))) @ sparse.csr_array(entries, (len(rows), items))
        return thin(sums, span[0])

    return sparse.vstack(cores.each(block, list(itertools.pairwise(edges))), "csr")


def strongest(matrix: sparse.csr_array, keep: Any) -> sparse.csr_array:
    """The `keep` entries of each row that are largest in size, and any that tie with the last of them.

    `keep` is one number, or one for each row.
    """
    lengths = np.diff(matrix.indptr)
    if not len(long := np.flatnonzero(lengths > keep)):
        return matrix
    # The bits of a positive float sort as the number does, so one sort of integers orders every row.
    sizes = np.abs(matrix.data).view(np.int32)
    ordered = np.sort(np.repeat(np.arange(len(lengths), dtype=np.int64) << 32, lengths) | sizes)
    floor = np.zeros(len(lengths), np.int32)
    floor[long] = ordered[(matrix.indptr[1:] - keep)[long]].astype(np.int32)
    kept = matrix.copy()
    kept.data[sizes < np.repeat(floor, lengths)] = 0
    kept.eliminate_zeros()
    return kept.copy()  # which gives back the memory of the entries dropped


def strongest_of_dense(matrix: np.ndarray, keep: int) -> sparse.csr_array:
    """As `strongest`."""
    sizes, place = np.abs(matrix), max(0, matrix.shape[1] - keep)
    kept = (sizes >= np.partition(sizes, place, axis=1)[:, place, None]) & (sizes > 0)
    flat, bounds = np.flatnonzero(kept), np.append(0, np.cumsum(kept.sum(axis=1)))
    return sparse.csr_array((matrix.ravel()[flat], np.int32(flat % matrix.shape[1]), np.int32(bounds)), matrix.shape)
