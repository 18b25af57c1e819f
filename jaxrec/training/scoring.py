"""Scores and lists by index, for any model. Validation and the fitted model both go through this."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import ContextCoder
from jaxrec.models.config import Settings
from jaxrec.models.contract import NO_DAY, Model, Params, Query
from jaxrec.models.item_scores import item_scorer
from jaxrec.ops import cores
from jaxrec.training import listing
from jaxrec.training.history import History
from jaxrec.training.listing import Lists

_PAIR_PAGES = ((1, 64), (1, 2048), (8, 2048))  # (blocks, pairs in each): few shapes, so few compiles
_WORTH_SORTING_ITEMS = 4_000_000  # users × items


@functools.partial(jax.jit, static_argnums=0)
def _score_page(score: Callable[..., Array], config: Settings, params: Params, page: Query) -> Array:
    return lax.map(lambda block: score(config, params, block), page)


@functools.partial(jax.jit, static_argnums=0)
def _vectors(vectors: Callable[..., Any], config: Settings, params: Params) -> tuple[Array, Array, Array]:
    return vectors(config, params)


def _same_for_all(scores: Array, query: Query) -> Array:
    return jnp.broadcast_to(scores, (len(query.user), len(scores)))


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """A model's params, with what scoring needs from the training rows.

    Attributes:
        scale: the lowest and highest training rating.
        popularity: float32 (item_slots,): each item's share of the training rows. Items above 0 are candidates.
            In the ranking task it is also an unknown user's score.
    """

    model: Model
    config: Settings
    params: Params
    scale: tuple[float, float]
    popularity: np.ndarray
    history: History
    coder: ContextCoder

    @classmethod
    def of(cls, model: Model, config: Settings, params: Params, data: Dataset, *, for_fold_in: bool = False) -> Self:
        coder, columns = ContextCoder.fit(data), {"item": data.item}
        if for_fold_in:
            rows = Query.of(data, coder)
            columns["rating"] = data.labels.astype(np.float32)
            columns |= {} if data.timestamp is None else {"day": rows.day}
            columns |= {name: getattr(rows, name) for name in ("context_index", "context_value") if coder.fields}
        history = History.of(data.user, data.user_counts, columns, data.team)
        popularity = (data.item_counts / data.size).astype(np.float32)
        return cls(model, config, jax.device_put(params), data.scale, popularity, history, coder)

    @property
    def unknown_user(self) -> int:
        return len(self.history.length) - 1

    @property
    def unknown_item(self) -> int:
        return len(self.popularity) - 1

    def clip(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.astype(np.float64)
        return scores if self.config.task == "ranking" else np.clip(scores, *self.scale)

    def each_pair(self, function: Callable[..., Array], query: Query) -> np.ndarray:
        """`function(config, params, query)` over any number of pairs."""
        count = len(query.user)
        shape = next((shape for shape in _PAIR_PAGES if shape[0] * shape[1] >= count), _PAIR_PAGES[-1])
        size = shape[0] * shape[1]

        def one_page(first: int) -> np.ndarray:
            picks = np.minimum(np.arange(first, first + size), count - 1).reshape(shape)
            scores = np.asarray(_score_page(function, self.config, self.params, Query(*(f[picks] for f in query))))
            return scores.reshape(size, *scores.shape[2:])

        return np.concatenate(cores.each(one_page, range(0, count, size)) or [np.zeros(0)])[:count]

    def pairs(self, query: Query) -> np.ndarray:
        """Predictions, clipped to the training scale unless the task is ranking."""
        scores = self.each_pair(self.model.score_pairs, query)
        if self.config.task == "ranking":
            scores = np.where(query.user == self.unknown_user, self.popularity[query.item], scores)
        return self.clip(scores)

    def ask_for(self, users: np.ndarray, context: Any = None) -> Query:
        """A query for lists. `context` is a frame with one row, or one for each user."""
        users = users.astype(np.int32)
        day = np.full(len(users), NO_DAY, np.int32)
        return Query(users, np.zeros_like(users), day, *self.coder.encode(context, len(users)))

    def lists(self, query: Query, k: int, allowed: np.ndarray | None = None, *, repeats: bool = False) -> Lists:
        """Each user's best k `allowed` items, by default the training items, less their own unless `repeats`."""
        allowed = self.popularity > 0 if allowed is None else allowed
        history = None if repeats else self.history
        result = Lists(np.full((len(query.user), k), -1, np.int32), np.zeros((len(query.user), k), np.float32))
        by_popularity = (query.user == self.unknown_user) & (self.config.task == "ranking")
        for who, find in ((~by_popularity, self._by_model), (by_popularity, self._by_popularity)):
            if who.any():
                result.items[who], result.scores[who] = find(Query(*(f[who] for f in query)), k, allowed, history)
        return result

    def _by_popularity(self, query: Query, k: int, allowed: np.ndarray, history: History | None) -> Lists:
        return listing.best_items(_same_for_all, (self.popularity,), query, k, allowed, history)

    def _by_model(self, query: Query, k: int, allowed: np.ndarray, history: History | None) -> Lists:
        if self.model.vectors is None or len(query.user) * len(allowed) < _WORTH_SORTING_ITEMS or not cores.on_cpu():
            score = item_scorer(self.model, len(allowed))
            return listing.best_items(score, (self.config, self.params), query, k, allowed, history)
        base, users, items = _vectors(self.model.vectors, self.config, self.params)
        found = listing.ItemsByLength(users, items, allowed).best(query, k, history)
        return Lists(found.items, found.scores + np.asarray(base)[query.user, None])
