"""Scores for every item, from whichever scoring functions a model has."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxrec.models.config import Settings
from jaxrec.models.contract import Model, Params, Query
from jaxrec.ops.linalg import einsum

_PAIRS_IN_A_BLOCK = 1 << 13


@functools.cache
def item_scorer(model: Model, item_slots: int) -> Callable[[Settings, Params, Query], Array]:
    """The model's `score_items`, or one made from its `vectors` or its `score_pairs`."""

    def from_vectors(config: Settings, params: Params, query: Query) -> Array:
        assert model.vectors is not None
        base, users, items = model.vectors(config, params)
        return base[query.user, None] + einsum("uk,ik->ui", users[query.user], items)

    def from_pairs(config: Settings, params: Params, query: Query) -> Array:
        def one_user(row: Query) -> Array:
            pairs = Query(*(jnp.broadcast_to(field, (item_slots, *field.shape)) for field in row))
            return model.score_pairs(config, params, pairs._replace(item=jnp.arange(item_slots)))

        together = min(len(query.user), 1 << max(0, (_PAIRS_IN_A_BLOCK // item_slots).bit_length() - 1))
        return lax.map(one_user, query) if together == 1 else lax.map(one_user, query, batch_size=together)

    return model.score_items or (from_pairs if model.vectors is None else from_vectors)
