import jax
import numpy as np
import pytest

from jaxrec.ops import histories, negatives

ITEMS = 40


@pytest.fixture(scope="module")
def matrix():
    """Rows from empty to full."""
    rng = np.random.default_rng(0)
    return (1 + rng.random((12, ITEMS))) * (rng.random((12, ITEMS)) < np.linspace(0, 1, 12)[:, None])


@pytest.fixture(scope="module")
def laid_out(matrix):
    row, column = np.random.default_rng(1).permutation(np.argwhere(matrix)).T
    return jax.device_put(histories.Histories.of(row, column, len(matrix), matrix[row, column]))


def test_blocks_and_products_match_the_dense_matrix(matrix, laid_out):
    rows, table = np.array([11, 0, 5, 5, 9, 10, 11]), jax.random.normal(jax.random.key(0), (ITEMS, 3))
    np.testing.assert_allclose(histories.dense(laid_out, rows, ITEMS, -1), np.where(matrix, matrix, -1)[rows], 1e-6)
    np.testing.assert_allclose(histories.times(laid_out, rows, table), matrix[rows] @ table, atol=1e-4)
    np.testing.assert_allclose(histories.whole_times(laid_out, table), matrix @ table, atol=1e-4)
    dots = histories.dots(laid_out, rows, lambda position, column: table[column, position % 3])
    np.testing.assert_allclose(dots, (matrix[rows] @ table)[np.arange(7), np.arange(7) % 3], atol=1e-4)


def test_a_repeated_entry_gets_the_mean_and_a_zero_stays():
    made = histories.Histories.of(np.array([0, 0, 0]), np.array([2, 1, 2]), 1, np.array([1.0, 0.0, 4.0]))
    assert (made.length[0], *made.columns[:2], *made.values[:2]) == (2, 1, 2, 0, 2.5)


def test_capped_lists_hold_distinct_entries_with_equal_chances(matrix, laid_out):
    rows = np.tile(np.arange(len(matrix)), 2000)
    columns, values, mask = map(np.asarray, histories.padded(laid_out, rows, 16, jax.random.key(0)))
    lengths = np.count_nonzero(matrix, axis=1)
    np.testing.assert_array_equal(mask.sum(axis=1), np.minimum(lengths, 16)[rows])
    np.testing.assert_allclose(values, matrix[rows[:, None], columns] * mask, 1e-6)
    assert (np.diff(columns) > 0)[mask[:, 1:]].all()
    shares = np.zeros(matrix.shape)
    np.add.at(shares, (rows[:, None], columns), mask / 2000)
    np.testing.assert_allclose(shares, (matrix > 0) * 16 / np.maximum(lengths, 16)[:, None], atol=0.05)


def test_negatives_are_uniform_over_missing_items_and_skip_a_full_user(matrix, laid_out):
    drawn, usable = negatives.sample(jax.random.key(0), laid_out, np.arange(len(matrix)), 20_000, ITEMS)
    assert usable[:, 0].tolist() == [True] * 11 + [False]
    for row, items in zip(matrix[:-1], np.asarray(drawn), strict=False):
        shares = np.bincount(items, minlength=ITEMS) / len(items)
        np.testing.assert_allclose(shares, (row == 0) / np.sum(row == 0), rtol=0.2)
