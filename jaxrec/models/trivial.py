"""The baselines that any model must beat: the mean, biases alone, and popularity."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models import factors
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Model, Newcomers, Params, Query, Stage

_FIRST_PENALTY = 4.0
_PRIOR_IDS = 5  # the first penalty counts as evidence from this many ids, which steadies tiny data


@dataclasses.dataclass(frozen=True)
class NoConfig:
    pass


@dataclasses.dataclass(frozen=True)
class BiasConfig:
    """With `reg` at None, each side's penalty is estimated from the training rows."""

    reg: float | None = bounded(None, low=1e-6)
    epochs: int = bounded(12, 1, 1000)


class Biases(NamedTuple):
    """In units of the ratings' deviation, around their mean. An id with no rows has its side's mean bias."""

    users: np.ndarray
    items: np.ndarray
    user_penalty: float
    item_penalty: float


def fit_biases(data: Dataset, reg: float | None = None, sweeps: int = 12) -> Biases:
    """Minimises the squared error plus a penalty on each bias's distance from its side's mean.

    Without `reg`, a side's penalty is the noise variance over that side's variance, both by MacKay's fixed-point rule.
    Two sums a sweep are quicker in NumPy than a compile would be.
    """
    mean, scale = factors.mean_and_scale(data)
    errors = (data.labels - mean) / scale
    sides = ((data.item, data.item_counts), (data.user, data.user_counts))
    biases, penalties = [np.zeros(len(counts)) for _, counts in sides], [reg or _FIRST_PENALTY] * 2
    freedom = [0.0, 0.0]
    for sweep in range(sweeps):
        for side, (index, counts) in enumerate(sides):
            sums, shrunk = np.bincount(index, errors, len(counts)) + counts * biases[side], counts + penalties[side]
            freedom[side] = np.sum(counts / shrunk)
            centre = np.sum(sums / shrunk) / freedom[side]
            solved = (sums + penalties[side] * centre) / shrunk
            errors -= (solved - biases[side])[index]
            biases[side] = solved
            if reg is None and 0 < sweep < sweeps - 1:
                noise = (errors @ errors + 1e-6) / max(len(data) - sum(freedom), 1)
                spread = np.sum((solved - centre) ** 2) + _PRIOR_IDS * noise / _FIRST_PENALTY
                penalties[side] = noise * (freedom[side] + _PRIOR_IDS) / spread
    return Biases(biases[1].astype(np.float32), biases[0].astype(np.float32), penalties[1], penalties[0])


def _fit_bias(config: Settings, data: Dataset, earlier: Any) -> Params:
    (mean, scale), fit = factors.mean_and_scale(data), fit_biases(data, config.reg, config.epochs)
    sides = {"users": {"bias": fit.users}, "items": {"bias": fit.items}}
    return {"mean": mean, "scale": scale, "user_penalty": np.float32(fit.user_penalty), **sides}


def _score_bias(config: Settings, params: Params, query: Query) -> Array:
    return params["mean"] + params["scale"] * (
        params["users"]["bias"][query.user] + params["items"]["bias"][query.item]
    )


def _fold_in_bias(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    errors = (newcomers.rating - params["mean"]) / params["scale"] - params["items"]["bias"][newcomers.rows.item]
    sums, counts = (np.bincount(newcomers.owner, each, len(newcomers.users)) for each in (errors, None))
    return {"bias": (sums + params["user_penalty"] * params["users"]["bias"][-1]) / (counts + params["user_penalty"])}


def _fit_mean(config: Settings, data: Dataset, earlier: Any) -> Params:
    return {"users": {}, "scores": np.full(data.item_slots, data.labels.mean(), np.float32)}


def _fit_popular(config: Settings, data: Dataset, earlier: Any) -> Params:
    return {"users": {}, "scores": np.float32(data.item_counts / len(data))}


def _score_item(config: Settings, params: Params, query: Query) -> Array:
    return params["scores"][query.item]


def _score_all_items(config: Settings, params: Params, query: Query) -> Array:
    return jnp.broadcast_to(params["scores"], (len(query.user), len(params["scores"])))


def _nothing_to_learn(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    return {}


MEAN = Model(
    name="mean",
    summary="The mean training rating, for everyone",
    config=NoConfig(),
    tasks=("rating", "click"),
    stages=(Stage("mean", _fit_mean),),
    score_pairs=_score_item,
    score_items=_score_all_items,
    fold_in=_nothing_to_learn,
)
POPULAR = dataclasses.replace(
    MEAN,
    name="popular",
    summary="The items with the most training rows, for everyone",
    tasks=("ranking",),
    stages=(Stage("counts", _fit_popular),),
)
BIAS = Model(
    name="bias",
    summary="The mean plus a shrunken bias for the user and one for the item",
    config=BiasConfig(),
    tasks=("rating", "click"),
    stages=(Stage("biases", _fit_bias),),
    score_pairs=_score_bias,
    fold_in=_fold_in_bias,
    space={"reg": Range(0.5, 50.0, log=True)},
)
MODELS = (MEAN, BIAS, POPULAR)
