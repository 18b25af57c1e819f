"""What a user will have again. It is a member of `auto`, for logs in which people return to items.

Prediction: gainᵢ·Σ lag^−recency / Σ over all their rows, over the user's rows for item i; so 0 for any other item.
With `recency` at 0 that is the item's share of their rows. The gain is the share of all rows for i that repeat an
earlier one, shrunk towards the mean and raised to `habit_power`: milk is bought again, and a fridge is not.
"""

import dataclasses
from typing import Any

import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.data.log import Log
from jaxrec.models.config import Settings, Unimodal
from jaxrec.models.contract import Model, Newcomers, Params, Query, Refit, Stage
from jaxrec.ops import histories
from jaxrec.ops.histories import Histories

_PRIOR_ROWS = 5


@dataclasses.dataclass(frozen=True)
class Config:
    recency: float | None = None
    habit_power: float | None = None


def _own(config: Settings, log: Log, users: int, items: int) -> Histories:
    worth = log.lag ** -float(config.recency)
    share = np.float32(worth / np.bincount(log.user, worth)[log.user])
    return Histories.of_sparse(sparse.csr_array((share, (log.user, log.item)), (users, items)))


def _fit(config: Settings, data: Dataset, earlier: Any) -> Params:
    own = _own(config, data.log, data.user_slots, data.item_slots)
    rows = np.bincount(data.log.item, minlength=data.item_slots)
    again = rows - np.bincount(own.columns[: own.length.sum()], minlength=data.item_slots)
    habit = (again + _PRIOR_ROWS * (again.sum() + 1) / rows.sum()) / (rows + _PRIOR_ROWS)
    users, entries = histories.for_params(own)
    return {"users": users, "entries": entries, "gain": np.float32(habit**config.habit_power)}


def _read(params: Params) -> Histories:
    return Histories(**params["users"], **params["entries"])


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    return params["gain"][query.item] * histories.entries_at(_read(params), query.user, query.item)


def _score_items(config: Settings, params: Params, query: Query) -> Array:
    return params["gain"] * histories.dense(_read(params), query.user, len(params["gain"]))


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> Refit:
    new = _own(config, newcomers.log, len(newcomers.users), len(params["gain"]))
    users, entries = histories.for_params(histories.appended(_read(params), new))
    return Refit(users, {"entries": entries})


REPEAT = Model(
    name="own items",
    summary="A user's own items, by how often and how lately they had them",
    config=Config(),
    tasks=("ranking",),
    stages=(Stage("counts", _fit),),
    score_pairs=_score_pairs,
    score_items=_score_items,
    fold_in=_fold_in,
    uses=("timestamps",),
    settle=lambda config, data: {"recency": 0.0} if data.timestamp is None else {},
    choices={"recency": Unimodal((0.3, 0.6, 1.0, 1.5, 0.0)), "habit_power": Unimodal((0.5, 1.0, 2.0, 0.0))},
)
