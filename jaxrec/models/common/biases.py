"""User and item biases whose two penalties are estimated from the data, as the ratio of error to bias variance.

On sparse data these penalties decide more of the error than any factor does, and the best ones differ severalfold
between users and items and between data sets. They are found by MacKay's (1992) fixed point for the evidence.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset

_SWEEPS = 20
_USUAL_PENALTY, _USUAL_WORTH = 4.0, 4.0  # where the estimates start, and how many ids' evidence that counts as
_PENALTY_BOUNDS = (0.05, 1000.0)


class Biases(NamedTuple):
    """A value is about `centre + users[u] + items[i]`. `penalties` are the users' and the items'."""

    centre: Any
    users: Any
    items: Any
    penalties: Any


def fit_biases(data: Dataset, values: np.ndarray, penalties: Any = None, ties: sparse.sparray | None = None) -> Biases:
    """Minimises the squared error on `values`, one a row, plus each side's penalty × b², plus bᵀ·ties·b for users.

    Args:
        penalties: the users' and the items', or None to estimate them.
        ties: a graph Laplacian over users.
    """
    total, rows = data.total, data.size
    rated = sparse.coo_array((np.ones(len(data)), (data.user, data.item)), shape=(data.user_slots, data.item_slots))
    matrices, counts = (rated, rated.T), (data.user_counts.astype(float), data.item_counts.astype(float))
    sums = [data.sum_by(data.user, values, data.user_slots), data.sum_by(data.item, values, data.item_slots)]
    tied = (0.0 if ties is None else ties.diagonal(), 0.0)
    found = np.full(2, _USUAL_PENALTY) if penalties is None else np.array(penalties, float)
    centre, biases, squares = data.mean(values), [np.zeros(len(count)) for count in counts], total(np.sum(values**2))
    active = [(count + tie > 0).astype(float) for count, tie in zip(counts, tied, strict=True)]
    lengths = [np.unique_counts(count) for count in counts]
    for _ in range(_SWEEPS):
        for side in (1, 0):
            pull = 0 if ties is None or side else tied[0] * biases[0] - ties @ biases[0]
            left = sums[side] - centre * counts[side] - total(matrices[side] @ biases[1 - side])
            biases[side] = (left + pull) / (counts[side] + found[side] + tied[side])
            # Moving a side's mean into the centre changes no prediction and lowers the penalty.
            shift = biases[side].sum() / active[side].sum()
            biases[side] -= shift * active[side]
            centre += shift
        if penalties is None:
            sizes = np.array([np.einsum("i,i", bias, bias) for bias in biases])
            fitted = np.array([np.sum(ids * n / (n + reg)) for (n, ids), reg in zip(lengths, found, strict=True)])
            explained = centre * sums[0].sum() + sum(np.einsum("i,i", *pair) for pair in zip(biases, sums, strict=True))
            variance = max(squares - explained - found @ sizes, 1e-9) / max(rows - fitted.sum(), 1)
            estimate = (fitted + _USUAL_WORTH) / (sizes / variance + _USUAL_WORTH / _USUAL_PENALTY)
            found = np.clip(estimate, *_PENALTY_BOUNDS)
    return Biases(np.float32(centre), *(each.astype(np.float32) for each in (*biases, found)))
