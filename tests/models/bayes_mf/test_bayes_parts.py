"""The deterministic parts against dense or looped versions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from jaxrec.models.bayes_mf import average, effects, features, ordinal


def test_the_running_average_is_the_mean_product_when_its_rank_suffices():
    random, add = np.random.default_rng(0), jax.jit(average.add)
    counts = random.integers(1, 9, 30).astype(np.float32), random.integers(1, 9, 20).astype(np.float32)
    terms = [(random.normal(1, 1, (30, 2)), random.normal(1, 1, (20, 2))) for _ in range(3)]
    running = average.Average.empty(30, 20, rank=6)
    for number, (users, items) in enumerate(terms, 1):
        running = add(running, 1 / number, users, items, counts)
    found = running.user_bias[:, None] + running.item_bias + running.users @ running.items.T
    np.testing.assert_allclose(found, np.mean([users @ items.T for users, items in terms], axis=0), atol=1e-3)


def test_a_lower_rank_keeps_the_leading_directions():
    random = np.random.default_rng(0)
    users, items = (table - table.mean(axis=0) for table in random.normal(size=(2, 30, 5)))
    kept = jax.jit(average.add)(average.Average.empty(30, 30, rank=2), 1.0, users, items, (jnp.ones(30),) * 2)
    left, strengths, right = np.linalg.svd(users @ items.T)
    np.testing.assert_allclose(kept.users @ kept.items.T, left[:, :2] * strengths[:2] @ right[:2], atol=1e-3)


def test_spectral_features_match_a_dense_decomposition():
    random = np.random.default_rng(0)
    matrix = np.float32(random.random((60, 40)) < 0.03 + 0.8 * (np.arange(60)[:, None] % 3 == np.arange(40) % 3))
    by_row, by_column = matrix.sum(axis=1, keepdims=True) ** -0.25, matrix.sum(axis=0)[:, None] ** -0.25
    left, strengths, right = np.linalg.svd(by_row * matrix * by_column.T)
    truths = left[:, :3] * strengths[:3] * by_row, right[:3].T * strengths[:3] * by_column
    for found, truth in zip(features.embed(sparse.csr_array(matrix), 3), truths, strict=True):
        np.testing.assert_allclose(found @ found.T, truth @ truth.T, atol=0.01)


@pytest.mark.parametrize("look_up", [jax.jit(effects.look_up), functools.partial(effects.look_up, xp=np)])
def test_looking_up_cells_agrees_with_a_dict(look_up):
    random = np.random.default_rng(0)
    values = np.array([effects.UNKNOWN, -3, 0, 1, 20_000], np.int32)
    packed = np.unique(effects.pack(random.integers(0, 9, 25), random.choice(values, 25)))
    effect = np.float32(random.normal(size=len(packed)))
    truth = dict(zip(zip(*effects.unpack(packed), strict=True), effect, strict=True))
    found = look_up(effects.to_table(packed, effect), np.arange(10)[:, None], values)
    np.testing.assert_array_equal(found, [[truth.get((owner, value), 0) for value in values] for owner in range(10)])


def test_predictive_moments_and_half_widths_match_simulated_ratings():
    random = np.random.default_rng(0)
    scale = ordinal.Scale.of(random.choice([0.5, 1, 3, 4, 10], 500, p=[0.1, 0.1, 0.2, 0.4, 0.2]))
    mean, variance = np.float32(random.normal(0, 0.6, 200)), np.float32(random.uniform(0.3, 1, 200))
    ratings = scale.values[np.searchsorted(scale.cuts, random.normal(mean, np.sqrt(variance), (20_000, 200)))]
    expected = jax.jit(ordinal.expectation)(scale, scale.values, mean, variance)
    deviation = jax.jit(ordinal.deviation)(scale, mean, variance)
    np.testing.assert_allclose(expected, ratings.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(deviation, ratings.std(axis=0), atol=0.1)
    for share in (0.5, 0.9):
        half_width = np.interp(share, ordinal.SHARES, ordinal.half_widths(scale, mean, variance))
        assert np.mean(np.abs(ratings - expected) <= half_width * deviation) == pytest.approx(share, abs=0.01)


def test_many_distinct_ratings_fall_in_bands_that_keep_their_mean_and_variance():
    ratings = np.random.default_rng(0).lognormal(size=5000)
    scale = ordinal.Scale.of(ratings)
    assert len(scale.values) == ordinal.MOST_LEVELS
    standard = jnp.zeros(1), jnp.ones(1)
    assert jax.jit(ordinal.expectation)(scale, scale.values, *standard)[0] == pytest.approx(ratings.mean(), rel=1e-3)
    assert jax.jit(ordinal.deviation)(scale, *standard)[0] == pytest.approx(ratings.std(), rel=1e-3)
