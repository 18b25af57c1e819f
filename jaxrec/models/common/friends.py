"""Who is tied to whom: Conf-SMF's semantic friends (its §1.2), the most similar raters, and trust links.

A user's semantic friends are the nearest by cosine, once skip-gram has embedded random walks over shared items.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common.matrices import owner_means, rating_matrix, trust_matrix
from jaxrec.models.contract import Info, Stage
from jaxrec.ops import layouts, neighbours, noise, skipgram, walks

_LINKS_AT_ONCE = 1 << 14
_RATINGS_COMPARED = 256


def _centred(data: Dataset) -> sparse.csr_array:
    """The cosine of two rows is then Pearson's correlation, with a missing rating at the user's mean."""
    return rating_matrix(data, (data.labels - owner_means(data.user, data.labels)) / (data.labels.std() or 1))


def agreement(data: Dataset, links: sparse.csr_array) -> sparse.csr_array:
    """Each link's weight times (1 + the correlation of its two users) / 2."""
    centred, links = neighbours.strongest(_centred(data), _RATINGS_COMPARED), links.tocoo()
    unit = sparse.csr_array(sparse.diags_array((centred.power(2).sum(axis=1) + 1e-9) ** -0.5) @ centred)
    unit.sort_indices()
    blocks = (slice(first, first + _LINKS_AT_ONCE) for first in range(0, links.nnz, _LINKS_AT_ONCE))
    cosines = [(unit[links.row[block]] * unit[links.col[block]]).sum(axis=1) for block in blocks]
    return sparse.csr_array((links.data * (1 + np.concatenate([[], *cosines])) / 2, links.coords), shape=links.shape)


def ties_to(friends: np.ndarray, weight: float) -> sparse.csr_array:
    user, place = np.nonzero(friends >= 0)
    return sparse.csr_array((np.full(len(user), weight), (user, friends[user, place])), shape=(len(friends),) * 2)


def _similar_raters(config: Any, data: Dataset, earlier: Any) -> np.ndarray:
    found = neighbours.similar_rows(_centred(data), config.friends, shrink=1.0).tocoo()
    friends = np.full((data.user_slots, config.friends), -1, np.int32)
    order = np.lexsort((-found.data, found.row))
    friends[found.row, np.arange(found.nnz) - np.searchsorted(found.row, found.row)] = found.col[order]
    return friends


def _lay_out_walks(config: Any, data: Dataset, earlier: Any) -> Any:
    links = trust_matrix(data)
    return layouts.for_walks(data, links + links.T, config.link_share)


def _init_vectors(config: Any, graph: Any, key: Array) -> skipgram.State:
    return skipgram.init(key, len(graph.bounds) - 1, config.walk_rank)


def _walk_and_learn(config: Any, graph: Any, state: skipgram.State, key: Array) -> tuple[Any, Info]:
    """One walk from each user, so that the whole corpus is never held."""
    walk_key, order_key = noise.split(key)
    paths = walks.walk(graph, walk_key, jnp.arange(len(state.vectors)), config.walk_length)
    state, loss = skipgram.epoch(state, paths, order_key, window=config.window)
    return state, {"loss": loss}


def _export_vectors(config: Any, graph: Any, state: skipgram.State) -> dict[str, Array]:
    return {"vectors": state.vectors, "walked": jnp.diff(graph.bounds) > 0}


_nearest = jax.jit(neighbours.nearest, static_argnames="count")


def _semantic_friends(config: Any, data: Dataset, earlier: Mapping[str, Any]) -> np.ndarray:
    learnt = earlier["walks"]
    return np.asarray(_nearest(learnt["vectors"], learnt["walked"], config.friends, jax.random.key(0)))


WALKS = Stage(
    "walks",
    _lay_out_walks,
    _init_vectors,
    _walk_and_learn,
    _export_vectors,
    epochs="walk_epochs",
    reads=("walk_epochs", "walk_length", "walk_rank", "window", "link_share"),
)
SEMANTIC_FRIENDS = Stage("friends", _semantic_friends, reads=("friends",))
SIMILAR_RATERS = Stage("friends", _similar_raters, reads=("friends",))


def find_friends(config: Any, data: Dataset, seed: int = 0) -> np.ndarray:
    """What the stages above find, with no `fit`: int32 (user_slots, friends), nearest first and −1 for none."""
    if not config.friend_weight:
        return np.zeros((data.user_slots, 0), np.int32)
    if config.friends_by == "correlation":
        return _similar_raters(config, data, {})
    graph, key = jax.device_put(_lay_out_walks(config, data, {})), jax.random.key(seed)
    state, learn = _init_vectors(config, graph, key), jax.jit(functools.partial(_walk_and_learn, config))
    for epoch in range(config.walk_epochs):
        state, _ = learn(graph, state, noise.fold(key, epoch))
    return _semantic_friends(config, data, {"walks": _export_vectors(config, graph, state)})
