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
from jaxrec.ops.linalg import einsum
from jaxrec.serving.history import Exclusions

_BLOCKS_IN_A_PAGE = 8
_FIRST_WIDTH = 1024


class Lists(NamedTuple):
    """Both (users, k), best first. Where a user has fewer than k eligible items, the rest are item -1."""

    items: np.ndarray
    scores: np.ndarray


class Columns(NamedTuple):
    """The items in the order that they are ranked in, which settles ties, and each item's place in that order."""

    item: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, order: np.ndarray) -> Columns:
        place = np.empty(len(order), np.int32)
        place[order] = np.arange(len(order))
        return cls(order.astype(np.int32), place)


@functools.partial(cores.jit_for_one_core, static_argnums=(0, 1))
def _best_of_page(
    score: Callable[..., Array],
    k: int,
    inputs: Any,
    page: Query,
    order: Array | None,
    allowed: Array,
    seen: tuple[Array, ...],
    blocks: int,
) -> tuple[Array, Array]:
    rows, columns, bounds = seen

    def one_block(number: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        scores = score(*inputs, jax.tree.map(lambda field: field[number], page))
        scores = scores if order is None else scores.at[:, order].get(mode="promise_in_bounds")
        scores = jnp.where(allowed & ~jnp.isnan(scores), scores, -jnp.inf)
        best = topk.top_k(topk.strike_out(scores, rows, columns, bounds[number], bounds[number + 1]), k)
        return found[0].at[number].set(best[0]), found[1].at[number].set(best[1])

    shape = (*page.user.shape, k)
    return lax.fori_loop(0, blocks, one_block, (jnp.zeros(shape), jnp.zeros(shape, jnp.int32)))


def best_items(
    score: Callable[..., Array],
    inputs: Any,
    query: Query,
    k: int,
    allowed: np.ndarray,
    excluded: Exclusions,
    columns: Columns,
    *,
    in_order: bool = False,
) -> Lists:
    """For each row of `query`, the best k items by `score(*inputs, query)`, less those `excluded` for it.

    `allowed` is a mask in the order of `columns`. With `in_order`, the scores are in that order already.
    """
    count, suited = len(query.user), cores.suited()
    height = 1 if count <= 8 else min(round_up(suited.list_scores // len(allowed), steps=1), suited.list_users)
    size = height * _BLOCKS_IN_A_PAGE

    def one_page(first: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(first, min(first + size, count))
        picks = np.minimum(np.arange(first, first + size), count - 1).reshape(-1, height)
        owner, item = excluded.of_rows(rows).pairs()
        row, column = np.zeros((2, topk.pair_capacity(len(item), size)), np.int32)
        row[: len(item)], column[: len(item)] = owner % height, columns.place[item]
        bounds = np.searchsorted(owner, np.arange(0, size + 1, height, dtype=np.int32)).astype(np.int32)
        page, order = query.rows(picks), None if in_order else columns.item
        found = _best_of_page(score, k, inputs, page, order, allowed, (row, column, bounds), -(-len(rows) // height))
        scores, best = (np.asarray(part).reshape(size, k)[: len(rows)] for part in found)
        return np.where(scores > -np.inf, columns.item.take(best, mode="clip"), -1), scores

    items, scores = zip(*cores.each(one_page, range(0, count, size)), strict=True)
    return Lists(np.concatenate(items), np.concatenate(scores))


def best_of_pairs(owner: np.ndarray, scores: np.ndarray, count: int, k: int) -> np.ndarray:
    """(count, k): the positions of each owner's best pairs, the earlier of a tie first, and -1 where they run out."""
    order = np.lexsort((-scores, owner))
    order = order[scores[order] > -np.inf]
    place = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    best = np.full((count, k), -1)
    best[owner[order][place < k], place[place < k]] = order[place < k]
    return best


def dot_scores(users: Array, items: Array, query: Query) -> Array:
    return einsum("uk,ik->ui", users[query.user], items)


class ItemsByLength:
    """Exact top-k of dot products that skips items whose vectors are too short to reach a user's list.

    A first pass over the longest vectors gives a floor for a user's k-th score. By Cauchy-Schwarz, only an item with
    ‖user‖·‖item‖ above that floor can do better, so a second pass need go no further down.
    """

    def __init__(self, users: Array, items: Array, allowed: np.ndarray, ties: np.ndarray) -> None:
        self._users, self._items = users, np.asarray(items)
        self._user_lengths, lengths = (np.sqrt(np.einsum("nk,nk->n", v, v)) for v in (np.asarray(users), self._items))
        self._order = ties[np.argsort(np.where(allowed, -lengths, np.inf)[ties], kind="stable")]
        self._lengths = lengths[self._order[: np.count_nonzero(allowed)]]
        self._columns = Columns.of(self._order)
        self._longest = functools.cache(lambda width: jnp.asarray(self._items[self._order[:width]]))

    def best(self, query: Query, k: int, excluded: Exclusions) -> Lists:
        items, scores = np.empty((len(query.user), k), np.int32), np.empty((len(query.user), k), np.float32)
        needed, done, width = np.ones(len(query.user), np.int64), 0, _FIRST_WIDTH
        while done < len(self._order):
            width = len(self._order) if 2 * width > len(self._order) else width
            if (pending := np.flatnonzero((needed > done) & (needed <= width))).size:
                part, allowed = query.rows(pending), np.arange(width) < len(self._lengths)
                inputs, theirs = (self._users, self._longest(width)), excluded.of_rows(pending)
                found = best_items(dot_scores, inputs, part, k, allowed, theirs, self._columns, in_order=True)
                items[pending], scores[pending] = found
                # The margin covers rounding in the lengths and the products.
                shortest = found.scores[:, -1] / (1.0001 * self._user_lengths[part.user].astype(np.float64) + 1e-30)
                needed[pending] = np.searchsorted(-self._lengths, -shortest, side="right")
            done, width = width, 4 * width
        return Lists(items, scores)
