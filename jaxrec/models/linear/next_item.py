"""The next item in closed form: one ridge regression of each row's item on the items just before it.

Features: xₜ has lag^−0.7 for each of the `window` items before row t of a user's log, and yₜ is 1 for its own item.
Solution: B = (XᵀX + reg·I)⁻¹(XᵀY + reverse·YᵀX). The reversed counts say that what leads to an item also follows it.
Prediction: gainⱼ·Σ lag^−recency·B[item, j], over the user's last `max_history` items. The gain is j's trend to the
power `trend`. Ties go to the trending item.
Limit: XᵀX is exact among the `max_size` commonest items, and diagonal for the others, which rarely meet. Each row of
B keeps its `neighbours` largest entries. So nothing grows with the square of the catalogue.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
lazy from scipy import linalg

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import emphasis, trend
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Model, Newcomers, Params, Query, Stage
from jaxrec.ops import histories, transitions
from jaxrec.ops.histories import Histories

_LAG_POWER = 0.7  # chosen on validation rows of two public sets
_COLUMNS_AT_ONCE = 4096
_TIE_BREAK = 1e-6


@dataclasses.dataclass(frozen=True)
class Config:
    """Validation rows choose each setting that is None."""

    reg: float | None = bounded(None, low=1e-3)
    reverse: float | None = None
    recency: float | None = bounded(None, high=10)
    trend: float | None = bounded(None, high=10)
    window: int = bounded(20, low=1, high=200)
    max_history: int = bounded(50, low=1, high=1000)
    max_size: int = bounded(2048, low=1, high=20_000)
    neighbours: int = bounded(512, low=1)


class Moments(NamedTuple):
    """XᵀX among the `head` of the commonest items, its whole diagonal, XᵀY and YᵀX."""

    head: np.ndarray
    gram: np.ndarray
    diagonal: np.ndarray
    follows: sparse.csr_array
    precedes: sparse.csr_array


def _moments(config: Settings, data: Dataset, earlier: Any) -> Moments:
    window, items = config.window, data.item_slots
    head = np.argsort(-data.item_counts, kind="stable")[: config.max_size]
    in_head = np.isin(np.arange(items), head)

    def largest_unless_in_head(block: sparse.csr_array, first: int) -> sparse.csr_array:
        return transitions.strongest(block, np.where(in_head[first:][: block.shape[0]], items, config.neighbours))

    def head_and_diagonal(block: sparse.csr_array, first: int) -> sparse.csr_array:
        row, column = (entries := block.tocoo()).coords
        kept = (in_head[first + row] & in_head[column]) | (first + row == column)
        return sparse.csr_array((entries.data[kept], (row[kept], column[kept])), block.shape)

    x = np.arange(1, window + 1, dtype=np.float32) ** -_LAG_POWER
    follows, precedes = (
        transitions.pair_sums(data.log, items, np.pad(x, (1, 0))[None], largest_unless_in_head, ahead=ahead)
        for ahead in (True, False)
    )
    # Two rows d apart are features together, at lags l and l + d, for each row l after the later of them.
    together = x[:, None] * np.lib.stride_tricks.sliding_window_view(np.pad(x, (0, window - 1)), window)
    together[:, 0] /= 2  # since the transpose is added
    worth = np.pad(np.cumsum(together, axis=0), ((1, 0), (0, 0)))
    half = transitions.pair_sums(data.log, items, worth, head_and_diagonal, ahead=False)
    among_head = half[head][:, head].toarray()
    return Moments(head, among_head + among_head.T, 2 * half.diagonal(), follows, precedes)


def _solve(config: Settings, data: Dataset, earlier: Any) -> Histories:
    head, gram, diagonal, follows, precedes = earlier["moments"]
    targets = follows + np.float32(config.reverse) * precedes
    inverse = linalg.inv(gram + np.float32(config.reg) * np.eye(len(head), dtype=np.float32), check_finite=False)
    by_column = targets[head].tocsc()
    blocks = [
        transitions.strongest_of_dense(inverse @ by_column[:, at : at + _COLUMNS_AT_ONCE].toarray(), config.neighbours)
        for at in range(0, data.item_slots, _COLUMNS_AT_ONCE)
    ]
    tail = np.setdiff1d(np.arange(data.item_slots), head)
    targets = transitions.strongest(targets[tail], config.neighbours)
    targets.data /= np.repeat(diagonal[tail] + np.float32(config.reg), np.diff(targets.indptr))
    exact = transitions.strongest(sparse.hstack(blocks, "csr"), config.neighbours)
    matrix = sparse.vstack([exact, targets], "csr", np.float32)[np.argsort(np.append(head, tail))]
    return Histories.of_sparse(matrix.sorted_indices())


def _export(config: Settings, data: Dataset, earlier: Any) -> Params:
    shares = trend.shares(data, None if trend.matters(data) else 0)
    return {
        "users": {"recent": data.log.newest(data.user_slots, config.max_history)},
        "items": {"gain": emphasis.of_items(config, data), "tie_break": _TIE_BREAK * shares / shares.max()},
        "follows": earlier["solve"]._asdict(),
    }


def _history(config: Settings, params: Params, query: Query) -> tuple[Histories, Array, Array]:
    """B, each user's newest items, and each position's worth. Padding reads B's last row, which is empty."""
    worth = jnp.arange(config.max_history, 0, -1.0) ** -config.recency
    return Histories(**params["follows"]), params["users"]["recent"][query.user], worth


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    follows, recent, worth = _history(config, params, query)
    total = jnp.sum(histories.entries_at(follows, recent, query.item[:, None]) * worth, axis=1)
    return params["items"]["gain"][query.item] * total + params["items"]["tie_break"][query.item]


def _score_items(config: Settings, params: Params, query: Query) -> Array:
    follows, recent, worth = _history(config, params, query)
    total = histories.weighted_sums(follows, recent, worth, len(follows.start))
    return params["items"]["gain"] * total + params["items"]["tie_break"]


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    return {"recent": newcomers.log.newest(len(newcomers.users), config.max_history)}


def _similarity(config: Settings, params: Params, item: int) -> np.ndarray:
    """The item's row of B: what tends to follow it."""
    follows = Histories(**params["follows"])
    return np.asarray(histories.dense(follows, jnp.array([item]), len(follows.start))[0])


NEXT_ITEM = Model(
    name="next-item",
    summary="A closed-form regression of each item on the ones just before it",
    config=Config(),
    tasks=("ranking",),
    stages=(
        Stage("moments", _moments, reads=("window", "max_size", "neighbours")),
        Stage("solve", _solve, reads=("reg", "reverse", "neighbours")),
        Stage("export", _export, reads=("trend", "max_history")),
    ),
    score_pairs=_score_pairs,
    score_items=_score_items,
    fold_in=_fold_in,
    item_similarity=_similarity,
    uses=("timestamps",),
    needs=("timestamps",),
    settle=lambda config, data: {"trend": 0.0} if config.trend is None and not trend.matters(data) else {},
    choices={
        "trend": emphasis.CHOICES["trend"],
        "recency": Unimodal((1.0, 1.5, 0.5, 0.0)),
        "reg": Unimodal((150.0, 500.0, 2000.0, 40.0, 10.0)),
        "reverse": Unimodal((0.3, 0.6, 1.0, 0.1)),
    },
    space={"reg": Range(5.0, 5000.0, log=True), "reverse": Range(0.0, 1.0), "recency": Range(0.0, 2.0)},
)
MODELS = (NEXT_ITEM,)
