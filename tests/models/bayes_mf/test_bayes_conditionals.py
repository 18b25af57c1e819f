"""Each Gibbs draw against its closed form, written naively."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxrec.models.bayes_mf import effects, ordinal, priors, sampler, variances
from jaxrec.models.bayes_mf.features import Covariates
from jaxrec.ops.rows import group_rows

KEY = jax.random.key(0)
DRAWS = 20_000


@pytest.mark.parametrize("low, high", [(-0.5, 0.4), (1.0, 1e4), (-1e4, -1.5)])
def test_latent_numbers_are_truncated_normal(low, high):
    mean, deviation = 0.3, 0.7
    truth = stats.truncnorm((low - mean) / deviation, (high - mean) / deviation, mean, deviation)
    drawn = ordinal.draw_latent(KEY, low, high, jnp.full(DRAWS, mean), deviation**-2)
    assert stats.kstest(np.asarray(drawn), truth.cdf).statistic < 0.015
    shift, removed = ordinal.latent_moments(*np.array([[low], [high], [mean], [deviation**2]]))
    np.testing.assert_allclose([mean + shift[0], deviation**2 * (1 - removed[0])], truth.stats(), rtol=1e-6)


def test_an_interval_far_in_a_tail_gives_its_nearer_end():
    drawn = ordinal.draw_latent(KEY, jnp.array([3.0, -4.0]), jnp.array([4.0, -3.0]), jnp.zeros(2), 100.0)
    np.testing.assert_allclose(drawn, [3, -3])


@pytest.mark.parametrize("freedom", [4.0, 30.0])
def test_chi_squared_has_the_right_distribution(freedom):
    drawn = variances.chi_squared(KEY, jnp.full(DRAWS, freedom))
    assert stats.kstest(np.asarray(drawn), stats.chi2(freedom).cdf).statistic < 0.015


def test_error_scales_recover_how_alike_the_rows_are():
    random, counts = np.random.default_rng(0), np.full(2000, 30.0, np.float32)
    squares = random.chisquare(counts) / random.gamma(6, 1 / 6, len(counts))
    drawn = variances.draw_error_scales(KEY, counts, squares)
    assert drawn.freedom == 12
    shape, rate = (12 + 30) / 2, (12 + squares) / 2
    assert stats.kstest(np.asarray(drawn.precision) * rate, stats.gamma(shape).cdf).statistic < 0.04
    np.testing.assert_allclose(drawn.deviation, np.sqrt(rate) * special.poch(shape, -0.5), rtol=1e-3)
    assert variances.draw_error_scales(KEY, counts, random.chisquare(counts)).freedom == 200


def test_regression_coefficients_have_the_ridge_posterior():
    random = np.random.default_rng(0)
    x, y, prior = random.normal(size=(12, 3)), random.normal(size=12), np.array([0.1, 1.0, 3.0])
    repeated = (np.repeat(each[:, None], DRAWS, axis=1) for each in (x.T @ y, prior))
    drawn = priors.draw_coefficients(KEY, x.T @ x, next(repeated), jnp.full(DRAWS, 0.5), next(repeated))
    covariance = np.linalg.inv(x.T @ x / 0.5 + np.diag(1 / prior))
    white = np.linalg.solve(np.linalg.cholesky(covariance), drawn - (covariance @ x.T @ y / 0.5)[:, None])
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=3.5 * np.sqrt(1 / DRAWS))
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=3.5 * np.sqrt(2 / DRAWS))


@pytest.mark.parametrize("steps", [0, 3])
def test_over_relaxed_row_draws_settle_to_the_conditional(steps):
    """Many users with the same ratings are as many chains."""
    random, users, length = np.random.default_rng(0), 4000, 6
    items, target, weight = random.normal(size=(length, 3)), random.normal(size=length), random.uniform(1, 3, length)
    rows = group_rows(*np.divmod(np.arange(users * length), length), users, np.arange(users * length))
    covariates = Covariates(jnp.ones((users, 1)), jnp.full((1, 1), float(users)), jnp.ones((1, 1)))
    prior = priors.Prior.start(covariates, rank=1, bias_at=0)._replace(variance=jnp.array([0.5, 0.2, 1.0]))
    side = sampler.Side(*jnp.zeros((3, users, 3)), prior)
    terms = (jnp.asarray(items), jnp.ones(length)), jnp.tile(target, users), jnp.tile(weight, users)
    for number in range(20):
        side = sampler.draw_side(jax.random.key(number), rows, covariates, side._replace(prior=prior), *terms, steps)
    covariance = np.linalg.inv(items.T * weight @ items + np.diag(1 / prior.variance))
    mean = covariance @ (items.T * weight @ target + prior.centre / prior.variance)
    np.testing.assert_allclose(side.draw.mean(axis=0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(side.draw.T), covariance, atol=0.08 * covariance.max())
    assert np.all(side.solved.var(axis=0) < 0.25 * np.diag(covariance))


def test_a_group_of_effects_finds_its_variance_and_means():
    random, cells = np.random.default_rng(0), 4096
    of_row = np.repeat(np.arange(cells), 2)
    target = np.float32(random.normal(0, 0.5, cells)[of_row] + random.normal(0, 0.5, len(of_row)))
    effect, error, weight = effects.start(effects.Group(np.zeros(cells), None, None)), target, jnp.full(2 * cells, 4.0)
    for number in range(30):
        before, (effect, error) = effect, effects.draw(KEY, number, of_row, effect, error, weight)
    assert effect.variance == pytest.approx(0.25, rel=0.12)
    np.testing.assert_allclose(effect.mean, 4 * np.bincount(of_row, target) / (8 + 1 / before.variance), atol=1e-4)
    np.testing.assert_allclose(error, target - effect.draw[of_row], atol=1e-4)
