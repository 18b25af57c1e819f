"""A data set's ratings and links as sparse matrices, on the host."""

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset


def rating_matrix(data: Dataset, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, (data.user, data.item)), shape=(data.user_slots, data.item_slots))


def trust_matrix(data: Dataset) -> sparse.csr_array:
    """(truster, trustee), with weights scaled to a mean of 1; empty where there are no links."""
    shape = (data.user_slots, data.user_slots)
    if data.trust is None or not len(data.trust.weight):
        return sparse.csr_array(shape)
    return sparse.csr_array((data.trust.weight / data.trust.weight.mean(), data.trust[:2]), shape=shape)


def owner_means(owner: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the mean of its user's or item's values."""
    return np.bincount(owner, values)[owner] / np.bincount(owner)[owner]
