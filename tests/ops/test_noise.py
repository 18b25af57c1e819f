import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrec.ops import noise

KEY, SIZE = jax.random.key(0), 100_000
FOUR_ERRORS = 4 / np.sqrt(SIZE)


@pytest.mark.parametrize("draw, law", [(noise.uniform, stats.uniform), (noise.normal, stats.norm)])
def test_samples_follow_their_law(draw, law):
    values = np.asarray(draw(KEY, (SIZE,)), np.float64)
    assert values.mean() == pytest.approx(law.mean(), abs=FOUR_ERRORS * law.std())
    assert values.var() == pytest.approx(law.var(), rel=2 * FOUR_ERRORS)
    assert stats.kstest(values, law.cdf).pvalue > 1e-3


def test_neighbouring_entries_and_related_keys_are_uncorrelated():
    keys = [KEY, jax.random.key(1), noise.fold(KEY, 0), noise.fold(KEY, 1), *noise.split(KEY, 3)]
    streams = [np.asarray(noise.uniform(key, (SIZE,))) for key in keys]
    correlation = np.corrcoef(streams + [np.roll(streams[0], lag) for lag in (1, 2, 64)])
    assert np.abs(correlation - np.eye(len(correlation))).max() < FOUR_ERRORS


def test_integers_are_even_below_each_bound():
    values = np.asarray(noise.integers(KEY, (SIZE, 3), jnp.array([0, 1, 7])))
    assert not values[:, :2].any()
    assert len(np.bincount(values[:, 2])) == 7
    assert stats.chisquare(np.bincount(values[:, 2])).pvalue > 1e-3


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_dropout_zeroes_its_share_and_keeps_the_mean(rate):
    values = np.asarray(noise.dropout(KEY, jnp.ones(SIZE), rate))
    assert np.mean(values == 0) == pytest.approx(rate, abs=2 * FOUR_ERRORS * rate)
    np.testing.assert_allclose(values[values != 0], 1 / (1 - rate), rtol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 16, 17, 1000, 4096, 4097])
def test_shuffled_is_a_permutation_that_repeats_past_its_end(count):
    order = np.asarray(jax.jit(noise.shuffled)(KEY, jnp.arange(5000), count))
    np.testing.assert_array_equal(np.sort(order[:count]), np.arange(count))
    np.testing.assert_array_equal(order[count:], order[:-count])


def test_shuffled_sends_a_position_anywhere_and_parts_neighbours():
    orders = np.asarray(jax.vmap(lambda n: noise.shuffled(noise.fold(KEY, n), jnp.arange(2), 50))(jnp.arange(5000)))
    assert stats.chisquare(np.bincount(orders[:, 0])).pvalue > 1e-3
    assert abs(np.corrcoef(orders.T)[0, 1]) < 0.08
