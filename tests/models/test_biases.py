import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common.biases import fit_biases


def planted(users, items, rows):
    """Noise has variance 1, users' biases 1/2 and items' 1/10."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(users, size=rows), rng.integers(items, size=rows)
    values = 3 + rng.normal(0, 2**-0.5, users)[user] + rng.normal(0, 10**-0.5, items)[item] + rng.normal(size=rows)
    return Dataset(pd.RangeIndex(users), pd.RangeIndex(items), user, item, values)


def test_the_penalties_are_the_planted_variance_ratios():
    data = planted(5000, 3000, 30_000)
    assert fit_biases(data, data.rating).penalties == pytest.approx([2, 10], rel=0.15)


def test_given_penalties_and_ties_it_matches_a_dense_solve():
    data = planted(20, 10, 100)
    gaps = np.eye(data.user_slots)[:20] - np.eye(data.user_slots)[1:21]
    design = np.column_stack([np.eye(data.user_slots)[data.user], np.eye(data.item_slots)[data.item], np.ones(100)])
    penalty = sparse.block_diag(
        [2 * np.eye(data.user_slots) + gaps.T @ gaps, 5 * np.eye(data.item_slots), sparse.csr_array((1, 1))]
    )
    expected = np.linalg.solve(design.T @ design + penalty.toarray(), design.T @ data.rating)
    found = fit_biases(data, data.rating, (2, 5), sparse.csr_array(gaps.T @ gaps))
    np.testing.assert_allclose(np.hstack([found.users, found.items, found.centre]), expected, atol=1e-4)
