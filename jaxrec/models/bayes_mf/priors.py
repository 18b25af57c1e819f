"""One side's prior: each vector is normal about a regression on its features (Simm et al. 2015, "Macau").

A user's vector is (bias, 1 + slope, factors) and an item's (1 + slope, bias, factors). Their dot product then holds
both biases, and lets each user stretch the items' biases and each item the users'. Each coordinate has its own
variance, so coordinates that the data does not need shrink away.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrec.models.bayes_mf.features import Design
from jaxrec.models.bayes_mf.variances import chi_squared
from jaxrec.ops import cores, noise
from jaxrec.ops.linalg import einsum

_GUESS_WEIGHT = 2.0  # how many observations a guessed variance counts for
_GROUP_SHARE = 0.1


class Prior(NamedTuple):
    """For vectors of k coordinates, and F features in G groups.

    Attributes:
        centre: (k,): 1 at the slope, else 0.
        guess: (k,): where `variance` starts, and its weak prior.
        weights: (F, k), the regression.
        shares: (G, k): the variance of each group's weights, as a multiple of `guess`.
        variance: (k,), about the regression.
    """

    centre: Any
    guess: Any
    weights: Any
    shares: Any
    variance: Any

    @classmethod
    def start(cls, design: Design, rank: int, bias_at: int) -> "Prior":
        # Factors that start wide find their pattern soonest, so a few do, whatever the rank.
        guess = jnp.pad(0.1 / (1 + jnp.arange(rank) / 3), (2, 0)).at[bias_at].set(0.15).at[1 - bias_at].set(0.03)
        centre = jnp.zeros(rank + 2).at[1 - bias_at].set(1)
        groups, features = design.groups.shape
        shares = jnp.full((groups, rank + 2), _GROUP_SHARE).at[0, bias_at].set(5).at[0, 1 - bias_at].set(1e-6)
        return cls(centre, guess, jnp.zeros((features, rank + 2)), shares, guess)

    def mean(self, design: Design) -> Array:
        return self.centre + einsum("nf,fk->nk", design.columns, self.weights)


def draw_weights(key: Array, gram: Array, moment: Array, variance: Array, weight_variance: Array) -> Array:
    """(F, k): a Bayesian ridge regression for each coordinate, given XᵀX, Xᵀy (F, k) and the priors' variances."""

    def one(moment: Array, variance: Array, deviation: Array, normal: Array) -> Array:
        # In units of the prior's deviation every eigenvalue is at least 1, which float32 needs.
        scaled = gram * deviation * deviation[:, None] / variance
        factor = lax.linalg.cholesky(scaled + jnp.diag(1 + 1e-5 * jnp.diag(scaled)), symmetrize_input=False)
        half = jax.scipy.linalg.solve_triangular(factor, deviation * moment / variance, lower=True)
        return deviation * jax.scipy.linalg.solve_triangular(factor, half + normal, lower=True, trans=1)

    terms = moment, variance, jnp.sqrt(weight_variance), noise.normal(key, moment.shape)
    return jax.vmap(cores.unbatched_on_cpu(one), in_axes=(1, 0, 1, 1), out_axes=1)(*terms)


def draw_prior(key: Array, design: Design, prior: Prior, table: Array, counts: Array) -> Prior:
    """The regression and every variance, given the vectors of the rows that have ratings."""
    for_weights, for_shares, for_variance = noise.split(key, 3)
    gaps = jnp.where(counts[:, None] > 0, table - prior.centre, 0)
    moment = einsum("nf,nk->fk", design.columns, gaps)
    weight_variance = einsum("gf,gk->fk", design.groups, prior.shares) * prior.guess
    weights = draw_weights(for_weights, design.gram, moment, prior.variance, weight_variance)

    # The bias and the slope each have their own share of a group; the factors have one between them.
    kinds = jax.nn.one_hot(jnp.minimum(jnp.arange(len(prior.guess)), 2), 3)
    squares = einsum("gf,fk,kc->gc", design.groups, weights**2 / prior.guess, kinds)
    freedom = _GUESS_WEIGHT + design.groups.sum(axis=1)[:, None] * kinds.sum(axis=0)
    shares = einsum("gc,kc->gk", (_GUESS_WEIGHT * _GROUP_SHARE + squares) / chi_squared(for_shares, freedom), kinds)

    explained = jnp.sum(weights * (2 * moment - einsum("fe,ek->fk", design.gram, weights)), axis=0)
    left = jnp.maximum(einsum("nk,nk->k", gaps, gaps) - explained, 0) + _GUESS_WEIGHT * prior.guess
    variance = left / chi_squared(for_variance, jnp.full_like(left, _GUESS_WEIGHT + jnp.sum(counts > 0)))
    return prior._replace(weights=weights, shares=shares.at[0].set(prior.shares[0]), variance=variance)
