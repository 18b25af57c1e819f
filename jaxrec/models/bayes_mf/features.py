"""What is known of a user or item besides its ratings' values, as dense columns for the prior mean to regress on."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_features
from jaxrec.models.common.matrices import trust_matrix
from jaxrec.ops import cores

_BANDS = (0, 4, 16, 32)  # leading components tend to matter more, so each band of them has its own variance
_TRUST_BANDS = (0, 16)
_MOST_ATTRIBUTES = 48
_EXTRA_COMPONENTS = 8
_POWER_STEPS = 3
_WITHHELD_SHARE = 0.1


class Covariates(NamedTuple):
    """One side's features.

    Attributes:
        columns: (slots, F). The first is constant; each other group is centred and has a total variance of 1.
        gram: (F, F), over the rows that have ratings.
        groups: (G, F): 1 where a column belongs to a group.
    """

    columns: Any
    gram: Any
    groups: Any


def embed(matrix: sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Vectors for the rows and the columns, each the sum of its neighbours' singular vectors over √degree.

    The matrix is first scaled by degree^-¼ on both sides, so that neither hubs nor isolated pairs take every component.
    """
    left, right = (np.maximum(matrix.sum(axis=axis), 1, dtype=np.float32) ** -0.25 for axis in (1, 0))
    scaled = sparse.csr_array(sparse.diags_array(left) @ matrix @ sparse.diags_array(right), dtype=np.float32)

    def principal(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rotation to the principal axes, longest first, with 0 for an axis that is only rounding error."""
        eigenvalues, axes = np.linalg.eigh(np.float64(vectors.T @ vectors))
        axes *= eigenvalues > 1e-6 * eigenvalues[-1]
        return axes[:, ::-1].astype(np.float32), np.sqrt(np.maximum(eigenvalues[::-1], 1e-20), dtype=np.float32)

    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], rank + _EXTRA_COMPONENTS), np.float32)
    for _ in range(_POWER_STEPS):
        basis = scaled.T @ (scaled @ basis)
        axes, lengths = principal(basis)
        basis = basis @ (axes / lengths)
    rows = scaled @ basis
    axes, lengths = principal(rows)
    return rows @ axes[:, :rank] * left[:, None], basis @ (axes * lengths)[:, :rank] * right[:, None]


def _bands(vectors: np.ndarray, edges: tuple[int, ...]) -> list[np.ndarray]:
    return [vectors[:, start:stop] for start, stop in itertools.pairwise(edges)]


def _activity(vectors: np.ndarray, ids: np.ndarray) -> list[np.ndarray]:
    """A side's degree and spectral groups. An id with no rows gets the mean of the least active fifth."""
    counts = np.bincount(ids, minlength=len(vectors))
    degree = np.log(np.maximum(counts, 1), dtype=np.float32)
    degree -= np.average(degree, weights=counts)
    columns = np.column_stack([degree, 0.3 * degree**2, vectors])
    columns[counts == 0] = columns[(counts > 0) & (counts <= np.quantile(counts[counts > 0], 0.2))].mean(axis=0)
    return [columns[:, :2], *_bands(columns[:, 2:], _BANDS)]


def _attributes(data: Dataset) -> list[np.ndarray]:
    """The numeric attributes and the commonest labels."""
    features = item_features(data)
    if not features.names:
        return []
    item, position = np.nonzero(features.value)
    entries = features.value[item, position], (item, features.index[item, position])
    matrix = sparse.csc_array(entries, shape=(data.item_slots, len(features.names)))
    return [matrix[:, np.argsort(-np.diff(matrix.indptr), kind="stable")[:_MOST_ATTRIBUTES]].toarray()]


def _standardised(groups: list[np.ndarray], counts: np.ndarray) -> Covariates:
    membership = np.repeat(np.eye(len(groups) + 1, dtype=np.float32), [1, *(g.shape[1] for g in groups)], axis=1)
    columns = np.column_stack([np.ones(len(counts), np.float32), *groups])
    rated = columns[counts > 0]
    centre = np.append(0, rated[:, 1:].mean(axis=0, dtype=np.float64)).astype(np.float32)
    rated -= centre
    gram = rated.T @ rated
    variance = membership @ np.diag(gram) / len(rated)
    factor = np.where(variance > 1e-8, np.maximum(variance, 1e-8) ** -0.5, 0) @ membership
    columns -= centre
    columns *= factor
    return Covariates(columns, gram * factor * factor[:, None], membership)


def withheld_rows(count: int) -> np.ndarray:
    """A mask of the rows to leave out of the features, though not out of the likelihood.

    A training row is part of its own user's and item's features, and a row to predict is not, so a fit to training
    rows alone is biased for new ones. These rows are like new ones, and `effects.withheld_groups` measures the bias.
    """
    return np.random.default_rng(0).random(count) < _WITHHELD_SHARE * (count >= 1 / _WITHHELD_SHARE**2)


def of_both_sides(data: Dataset) -> tuple[Covariates, Covariates]:
    """For users: degree, what they rated and both directions of trust. For items: degree, raters and attributes."""
    shape, used = (data.user_slots, data.item_slots), ~withheld_rows(len(data))
    rated = sparse.csr_array((np.ones(used.sum(), np.float32), (data.user[used], data.item[used])), shape)
    trust = trust_matrix(data).astype(np.float32)
    rated.data[:] = 1
    jobs = [(rated, _BANDS[-1])] + ([(trust, _TRUST_BANDS[-1])] if trust.nnz else [])
    (users, items), *links = cores.each(lambda job: embed(*job), jobs)
    social = [band for pair in links for direction in pair for band in _bands(direction, _TRUST_BANDS)]
    return (
        _standardised(_activity(users, data.user[used]) + social, data.user_counts),
        _standardised(_activity(items, data.item[used]) + _attributes(data), data.item_counts),
    )
