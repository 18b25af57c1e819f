import jax
import numpy as np
import pytest
from scipy import sparse

from jaxrec.ops import walks

USERS, REPEATS = 8, 20_000
walk = jax.jit(walks.walk, static_argnames="length")


def tables():
    """User 5 shares no item and has a link, user 6 has only an item of their own, and user 7 has nothing."""
    rated = np.zeros((USERS, 9))
    rated[:5, :7] = np.random.default_rng(0).random((5, 7)) < 0.6
    rated[5, 7] = rated[6, 8] = 1
    links = np.zeros((USERS, USERS))
    links[0, 5], links[0, 1], links[5, 2] = 3, 1, 1
    return rated, links


def normalised(weights):
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_step_frequencies_match_the_exact_probabilities(share):
    rated, links = tables()
    shared = normalised(rated @ rated.T * (1 - np.eye(USERS)))
    follows = share * links.any(axis=1, keepdims=True)
    exact = normalised((1 - follows) * shared + follows * normalised(links))

    graph = walks.graph(sparse.coo_array(rated), sparse.coo_array(links), share)
    paths = np.asarray(walk(graph, jax.random.key(0), np.repeat(np.arange(USERS), REPEATS), length=3))

    for column, expected in ((1, exact), (2, exact @ exact)):
        ends = paths[:, column].reshape(USERS, REPEATS)
        seen = (ends[:, :, None] == np.arange(USERS)).mean(axis=1)
        np.testing.assert_allclose(seen, expected, atol=4 * 0.5 / np.sqrt(REPEATS))
        assert not seen[expected == 0].any()
    assert (paths[6 * REPEATS :] == -1).all()


def test_a_repeated_row_counts_once():
    once = sparse.coo_array(([1, 1], ([0, 1], [0, 0])))
    twice = sparse.coo_array(([1, 1, 1], ([0, 0, 1], [0, 0, 0])))
    jax.tree.map(np.testing.assert_array_equal, walks.graph(once), walks.graph(twice))


def test_with_no_shared_item_there_are_no_walks():
    graph = walks.graph(sparse.eye_array(3))
    assert (walk(graph, jax.random.key(0), np.arange(3), length=3) == -1).all()
