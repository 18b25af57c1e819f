"""Top-k lists in blocks of users, so that memory never grows with users × items."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import round_up
from jaxrec.models.contract import Query
from jaxrec.ops import cores, topk
from jaxrec.ops.ridge import product
from jaxrec.training.history import History

_BLOCKS_IN_A_PAGE = 8
_FIRST_WIDTH = 1024


class Lists(NamedTuple):
    """Both (users, k), best first. Where a user has fewer than k eligible items, the rest are item -1."""

    items: np.ndarray
    scores: np.ndarray


def _best_of_page(
    score: Callable[..., Array], k: int, inputs: Any, page: Query, allowed: Array, seen: tuple[Array, ...], blocks: int
) -> tuple[Array, Array]:
    rows, columns, bounds = seen

    def one_block(number: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        scores = score(*inputs, jax.tree.map(lambda field: field[number], page))
        scores = jnp.where(allowed & ~jnp.isnan(scores), scores, -jnp.inf)
        best = topk.top_k(topk.strike_out(scores, rows, columns, bounds[number], bounds[number + 1]), k)
        return found[0].at[number].set(best[0]), found[1].at[number].set(best[1])

    shape = (*page.user.shape, k)
    return lax.fori_loop(0, blocks, one_block, (jnp.zeros(shape), jnp.zeros(shape, jnp.int32)))


_on_one_core = cores.jit_for_one_core(_best_of_page, static_argnums=(0, 1))
_on_accelerator = jax.jit(_best_of_page, static_argnums=(0, 1))


def best_items(
    score: Callable[..., Array],
    inputs: Any,
    query: Query,
    k: int,
    allowed: np.ndarray,
    history: History | None,
    column_of: np.ndarray | None = None,
) -> Lists:
    """For each user of `query`, the best k `allowed` columns of `score(*inputs, query)` outside their `history`.

    `column_of` gives each item's column where those are not the items themselves.
    """
    count = len(query.user)
    most_rows, most_scores = (128, 1 << 24) if cores.on_cpu() else (2048, 1 << 28)
    height = 1 if count <= 8 else int(np.clip(round_up(most_scores // len(allowed), steps=1), 1, most_rows))
    size, compiled = height * _BLOCKS_IN_A_PAGE, _on_one_core if cores.on_cpu() else _on_accelerator

    def one_page(first: int) -> tuple[np.ndarray, np.ndarray]:
        users = query.user[first : first + size]
        picks = np.minimum(np.arange(first, first + size), count - 1).reshape(-1, height)
        lengths = np.zeros(size, np.int32)
        items = np.zeros(0, np.int32)
        if history is not None:
            lengths[: len(users)], items = history.length[users], history.items(users)
        rows, columns = np.zeros((2, topk.pair_capacity(len(items), size)), np.int32)
        rows[: len(items)] = np.repeat(np.arange(size, dtype=np.int32) % height, lengths)
        columns[: len(items)] = items if column_of is None else column_of[items]
        bounds = np.append(0, np.cumsum(lengths))[::height].astype(np.int32)
        page, blocks = Query(*(field[picks] for field in query)), -(-len(users) // height)
        found = compiled(score, k, inputs, page, allowed, (rows, columns, bounds), blocks)
        scores, best = (np.asarray(part).reshape(size, k)[: len(users)] for part in found)
        return np.where(scores > -np.inf, best, -1), scores

    items, scores = zip(*cores.each(one_page, range(0, count, size)), strict=True)
    return Lists(np.concatenate(items), np.concatenate(scores))


def dot_scores(users: Array, items: Array, query: Query) -> Array:
    return product("uk,ik->ui", users[query.user], items)


class ItemsByLength:
    """Exact top-k of dot products that skips items whose vectors are too short to reach a user's list.

    A first pass over the longest vectors gives a floor for a user's k-th score. By Cauchy-Schwarz, only an item with
    ‖user‖·‖item‖ above that floor can do better, so a second pass need go no further down.
    """

    def __init__(self, users: Array, items: Array, allowed: np.ndarray) -> None:
        self._users, self._items = users, np.asarray(items)
        self._user_lengths, lengths = (np.sqrt(np.einsum("nk,nk->n", v, v)) for v in (np.asarray(users), self._items))
        self._order = np.argsort(np.where(allowed, -lengths, np.inf), kind="stable").astype(np.int32)
        self._lengths = lengths[self._order[: np.count_nonzero(allowed)]]
        self._column_of = np.empty_like(self._order)
        self._column_of[self._order] = np.arange(len(self._order))
        self._longest = functools.cache(lambda width: jnp.asarray(self._items[self._order[:width]]))

    def best(self, query: Query, k: int, history: History | None) -> Lists:
        items, scores = np.empty((len(query.user), k), np.int32), np.empty((len(query.user), k), np.float32)
        needed, done, width = np.ones(len(query.user), np.int64), 0, _FIRST_WIDTH
        while done < len(self._order):
            width = len(self._order) if 2 * width > len(self._order) else width
            if (pending := np.flatnonzero((needed > done) & (needed <= width))).size:
                part, allowed = Query(*(field[pending] for field in query)), np.arange(width) < len(self._lengths)
                inputs = (self._users, self._longest(width))
                found = best_items(dot_scores, inputs, part, k, allowed, history, self._column_of)
                items[pending], scores[pending] = np.where(found.items < 0, -1, self._order[found.items]), found.scores
                # The margin covers rounding in the lengths and the products.
                shortest = found.scores[:, -1] / (1.0001 * self._user_lengths[part.user].astype(np.float64) + 1e-30)
                needed[pending] = np.searchsorted(-self._lengths, -shortest, side="right")
            done, width = width, 4 * width
        return Lists(items, scores)
