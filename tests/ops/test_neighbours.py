import jax
import numpy as np
from scipy import sparse

from jaxrec.ops import neighbours

nearest = jax.jit(neighbours.nearest, static_argnames=("count", "leaf_size"))


def by_cosine(vectors, present, count):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosine = np.where(present & ~np.eye(len(unit), dtype=bool), unit @ unit.T, -np.inf)
    order = np.argsort(-cosine, axis=1)[:, :count]
    return np.where(present[:, None] & np.isfinite(np.take_along_axis(cosine, order, axis=1)), order, -1)


def test_small_tables_are_searched_exactly_and_short_lists_are_padded():
    vectors = np.random.default_rng(0).normal(size=(150, 6)).astype(np.float32)
    for present in (np.arange(150) % 7 > 0, np.arange(150) < 3):
        found = nearest(vectors, present, count=4, key=jax.random.key(0))
        np.testing.assert_array_equal(found, by_cosine(vectors, present, 4))


def test_the_forest_finds_nearly_all_neighbours_and_none_twice():
    vectors, present = np.random.default_rng(0).normal(size=(1500, 6)).astype(np.float32), np.ones(1500, bool)
    found = np.asarray(nearest(vectors, present, count=4, key=jax.random.key(0), leaf_size=128))
    assert np.mean((by_cosine(vectors, present, 4)[:, :, None] == found[:, None]).any(axis=2)) > 0.95
    assert (np.diff(np.sort(np.column_stack([found, np.arange(1500)]), axis=1), axis=1) > 0).all()


def test_similar_rows_match_the_dense_formula():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(60, 30)) * (rng.random((60, 30)) < np.linspace(0, 0.4, 60)[:, None])
    counts, norms = rng.integers(0, 9, size=60), np.sqrt(np.sum(dense**2, axis=1) + 2)
    cosine = np.maximum(dense @ dense.T / np.outer(norms, norms), 0) * (1 - np.eye(60))
    place = np.argsort(np.argsort(-cosine, axis=1), axis=1)
    found = neighbours.similar_rows(sparse.csr_array(dense), counts, shrink=2.0)
    np.testing.assert_allclose(found.toarray(), np.where(place < counts[:, None], cosine, 0), atol=1e-6)
    matrix, own = sparse.csr_array(dense), np.arange(120) % 60
    again = neighbours.similar_to(matrix[own], own, matrix, norms, counts[own], shrink=2.0)
    np.testing.assert_allclose(again.toarray(), found.toarray()[own], atol=1e-6)


def test_strongest_cuts_only_long_rows():
    cut = neighbours.strongest(sparse.csr_array(np.array([[1, -5, 2, 3], [0, 1, 0, 0]])), 2)
    assert cut.toarray().tolist() == [[0, -5, 0, 3], [0, 1, 0, 0]]
