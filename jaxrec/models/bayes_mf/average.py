"""The running mean of many matrices users @ items.T, kept as biases and one low-rank product.

Factors cannot be averaged over a long run, since a chain rotates and reorders them. Their products can, and the mean
product is nearly of low rank, so each new term is appended and the sum cut back to its leading directions.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrec.ops.linalg import einsum


class Average(NamedTuple):
    """The matrix `user_bias[:, None] + item_bias + users @ items.T`."""

    user_bias: Any
    item_bias: Any
    users: Any
    items: Any

    @classmethod
    def empty(cls, users: int, items: int, rank: int) -> Average:
        return cls(jnp.zeros(users), jnp.zeros(items), jnp.zeros((users, rank)), jnp.zeros((items, rank)))


def _root(table: Array, weight: Array) -> tuple[Array, Array]:
    """R with RRᵀ the weighted Gram matrix, and the inverse of Rᵀ, both 0 where an eigenvalue is about 0."""
    eigenvalues, eigenvectors = jnp.linalg.eigh(einsum("nk,nl->kl", table * weight[:, None], table))
    mask, lengths = eigenvalues > 1e-6 * eigenvalues[-1] + 1e-20, jnp.sqrt(jnp.maximum(eigenvalues, 1e-20))
    return eigenvectors * lengths * mask, eigenvectors / lengths * mask


def add(average: Average, share: Array, users: Array, items: Array, counts: tuple[Array, Array]) -> Average:
    """`(1 - share) × average + share × users @ items.T`, with the least error over pairs weighted by both counts."""
    user_weight, item_weight = (each / jnp.sum(each) for each in counts)
    # Each side's mean vector goes into the other side's biases, where it takes up no rank.
    mean_user, mean_item = einsum("n,nk->k", user_weight, users), einsum("n,nk->k", item_weight, items)
    users = users - mean_user
    user_bias = (1 - share) * average.user_bias + share * einsum("nk,k->n", users, mean_item)
    item_bias = (1 - share) * average.item_bias + share * einsum("nk,k->n", items, mean_user)
    left = jnp.hstack([average.users * jnp.sqrt(1 - share), users * jnp.sqrt(share)])
    right = jnp.hstack([average.items * jnp.sqrt(1 - share), (items - mean_item) * jnp.sqrt(share)])

    # A truncated SVD of left @ right.T, from the two small Gram matrices.
    (left_root, left_inverse), (right_root, right_inverse) = _root(left, user_weight), _root(right, item_weight)
    left_rotation, singular_values, right_rotation = jnp.linalg.svd(einsum("ka,kb->ab", left_root, right_root))
    rank = average.users.shape[1]
    roots = jnp.sqrt(singular_values[:rank])
    to_users = einsum("ka,ar->kr", left_inverse, left_rotation[:, :rank] * roots)
    to_items = einsum("ka,ar->kr", right_inverse, right_rotation[:rank].T * roots)
    return Average(user_bias, item_bias, einsum("nk,kr->nr", left, to_users), einsum("nk,kr->nr", right, to_items))
