"""One side's prior: each vector is normal about a regression on its features (Simm et al. 2015, "Macau").

A user's vector is (bias, 1 + slope, factors) and an item's (1 + slope, bias, factors). Their dot product then holds
both biases, and lets each user stretch the items' biases and each item the users'. Each coordinate has its own
variance, so coordinates that the data does not need shrink away.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrec.models.bayes_mf.features import Covariates
from jaxrec.models.bayes_mf.variances import chi_squared
from jaxrec.ops import cores, noise
from jaxrec.ops.linalg import einsum

_GUESS_WEIGHT = 2.0  # how many observations a guessed variance counts for
_GROUP_RATIO = 0.1


class Prior(NamedTuple):
    """For vectors of k coordinates, and F features in G groups.

    Attributes:
        centre: (k,): 1 at the slope, else 0.
        guess: (k,): where `variance` starts, and the centre of its weak prior.
        coefficients: (F, k), the regression.
        group_ratios: (G, k): the variance of each group's coefficients, as a multiple of `guess`.
        variance: (k,), about the regression.
    """

    centre: Any
    guess: Any
    coefficients: Any
    group_ratios: Any
    variance: Any

    @classmethod
    def start(cls, covariates: Covariates, rank: int, bias_at: int) -> Prior:
        # A factor with a large variance is learnt sooner, so the first few start large, whatever the rank.
        guess = jnp.pad(0.1 / (1 + jnp.arange(rank) / 3), (2, 0)).at[bias_at].set(0.15).at[1 - bias_at].set(0.03)
        centre = jnp.zeros(rank + 2).at[1 - bias_at].set(1)
        groups, features = covariates.groups.shape
        # Group 0 is the constant. Its ratios stay fixed: the mean bias is nearly free, and the mean slope is held at 0.
        ratios = jnp.full((groups, rank + 2), _GROUP_RATIO).at[0, bias_at].set(5).at[0, 1 - bias_at].set(1e-6)
        return cls(centre, guess, jnp.zeros((features, rank + 2)), ratios, guess)

    def mean(self, covariates: Covariates) -> Array:
        return self.centre + einsum("nf,fk->nk", covariates.columns, self.coefficients)


def draw_coefficients(key: Array, gram: Array, moment: Array, variance: Array, prior_variance: Array) -> Array:
    """(F, k): a Bayesian ridge regression for each coordinate, given XᵀX, Xᵀy (F, k) and the priors' variances."""

    def one(moment: Array, variance: Array, deviation: Array, normal: Array) -> Array:
        # In units of the prior's deviation every eigenvalue is at least 1, which float32 needs.
        scaled = gram * deviation * deviation[:, None] / variance
        factor = lax.linalg.cholesky(scaled + jnp.diag(1 + 1e-5 * jnp.diag(scaled)), symmetrize_input=False)
        half = jax.scipy.linalg.solve_triangular(factor, deviation * moment / variance, lower=True)
        return deviation * jax.scipy.linalg.solve_triangular(factor, half + normal, lower=True, trans=1)

    terms = moment, variance, jnp.sqrt(prior_variance), noise.normal(key, moment.shape)
    return jax.vmap(cores.unbatched_on_cpu(one), in_axes=(1, 0, 1, 1), out_axes=1)(*terms)


def draw_prior(key: Array, covariates: Covariates, prior: Prior, table: Array, counts: Array) -> Prior:
    """The regression and every variance, given the vectors of the rows that have ratings."""
    for_coefficients, for_ratios, for_variance = noise.split(key, 3)
    centred = jnp.where(counts[:, None] > 0, table - prior.centre, 0)
    moment = einsum("nf,nk->fk", covariates.columns, centred)
    prior_variance = einsum("gf,gk->fk", covariates.groups, prior.group_ratios) * prior.guess
    coefficients = draw_coefficients(for_coefficients, covariates.gram, moment, prior.variance, prior_variance)

    # A group has three ratios: one for the bias, one for the slope, and one for all the factors.
    kinds = jax.nn.one_hot(jnp.minimum(jnp.arange(len(prior.guess)), 2), 3)
    squares = einsum("gf,fk,kc->gc", covariates.groups, coefficients**2 / prior.guess, kinds)
    freedom = _GUESS_WEIGHT + covariates.groups.sum(axis=1)[:, None] * kinds.sum(axis=0)
    ratios = einsum("gc,kc->gk", (_GUESS_WEIGHT * _GROUP_RATIO + squares) / chi_squared(for_ratios, freedom), kinds)

    explained = jnp.sum(coefficients * (2 * moment - einsum("fe,ek->fk", covariates.gram, coefficients)), axis=0)
    unexplained = jnp.maximum(einsum("nk,nk->k", centred, centred) - explained, 0) + _GUESS_WEIGHT * prior.guess
    variance = unexplained / chi_squared(for_variance, jnp.full_like(unexplained, _GUESS_WEIGHT + jnp.sum(counts > 0)))
    return Prior(prior.centre, prior.guess, coefficients, ratios.at[0].set(prior.group_ratios[0]), variance)
