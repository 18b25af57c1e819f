"""Sums over pairs of rows that lie near each other in a user's log, as sparse matrices of items by items."""

import numpy as np
from scipy import sparse

from jaxrec.data.log import Log
from jaxrec.ops import cores

_ROWS_AT_ONCE = 1 << 18


def pair_sums(log: Log, items: int, worth: np.ndarray) -> sparse.csr_array:
    """(later item, earlier item): the sum of `worth[n, d]` over pairs of a user's rows that are d apart.

    n is the number of the user's rows after the later one, or the last row of `worth` if there are more.
    """
    after, distances = np.minimum(log.lag - 1, len(worth) - 1), np.arange(worth.shape[1], dtype=np.int32)
    before = np.arange(len(log.user)) - np.searchsorted(log.user, log.user)

    def of_rows(first: int) -> sparse.csr_array:
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(log.user)), dtype=np.int32)
        within = distances <= before[rows, None]
        bounds = np.append(0, np.cumsum(within.sum(axis=1))).astype(np.int32)
        entries = worth[after[rows]][within], log.item[(rows[:, None] - distances)[within]], bounds
        later = sparse.csr_array((np.ones(len(rows), np.float32), (log.item[rows], rows - first)), (items, len(rows)))
        return later @ sparse.csr_array(entries, (len(rows), items))

    total, firsts = sparse.csr_array((items, items), dtype=np.float32), range(0, len(log.user), _ROWS_AT_ONCE)
    for turn in range(0, len(firsts), cores.count()):
        total = sum(cores.each(of_rows, firsts[turn : turn + cores.count()]), total)
    return total


def strongest(matrix: sparse.csr_array, keep: int) -> sparse.csr_array:
    """The `keep` entries of each row that are largest in size, and any that tie with the last of them."""
    lengths = np.diff(matrix.indptr)
    if not len(long := np.flatnonzero(lengths > keep)):
        return matrix
    # The bits of a positive float sort as the number does, so one sort of integers orders every row.
    sizes = np.abs(matrix.data).view(np.int32)
    ordered = np.sort(np.repeat(np.arange(len(lengths), dtype=np.int64) << 32, lengths) | sizes)
    floor = np.zeros(len(lengths), np.int32)
    floor[long] = ordered[matrix.indptr[long + 1] - keep].astype(np.int32)
    kept = matrix.copy()
    kept.data[sizes < np.repeat(floor, lengths)] = 0
    kept.eliminate_zeros()
    return kept


def strongest_of_dense(matrix: np.ndarray, keep: int) -> sparse.csr_array:
    """As `strongest`."""
    sizes, place = np.abs(matrix), max(0, matrix.shape[1] - keep)
    kept = (sizes >= np.partition(sizes, place, axis=1)[:, place, None]) & (sizes > 0)
    flat, bounds = np.flatnonzero(kept), np.append(0, np.cumsum(kept.sum(axis=1)))
    return sparse.csr_array((matrix.ravel()[flat], flat % matrix.shape[1], bounds), matrix.shape)
