"""The baselines that any model must beat: the mean, biases alone, and popularity over all time or lately."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors, trend
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Model, Newcomers, Params, Query, Stage, always


@dataclasses.dataclass(frozen=True)
class NoConfig:
    pass


@dataclasses.dataclass(frozen=True)
class BiasConfig:
    """With `reg` at None, each side's penalty is estimated from the training rows."""

    reg: float | None = bounded(None, low=1e-6)


@dataclasses.dataclass(frozen=True)
class TrendingConfig:
    """`half_life` is in days, or in the file's own numbers where they are no dates. 0 means no decay."""

    half_life: float | None = None


def bias_params(data: Dataset, **options: Any) -> Params:
    """Those of the model `bias`. `options` are for `factors.start`."""
    start = factors.start(data, **options)
    sides = {"users": {"bias": start.biases.users}, "items": {"bias": start.biases.items}}
    return factors.units(start, start.biases.penalties) | sides


def _fit_bias(config: Settings, data: Dataset, earlier: Any) -> Params:
    return bias_params(data, penalties=None if config.reg is None else (config.reg, config.reg))


def _score_bias(config: Settings, params: Params, query: Query) -> Array:
    biases = params["users"]["bias"][query.user] + params["items"]["bias"][query.item]
    return params["mean"] + params["scale"] * biases


def _bias_vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    levels = params["mean"] + params["scale"] * params["users"]["bias"]
    return levels, jnp.ones((len(levels), 1)), params["scale"] * params["items"]["bias"][:, None]


def fold_in_bias(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    errors = factors.residuals(params, newcomers)
    sums, counts = (np.bincount(newcomers.owner, each, len(newcomers.users)) for each in (errors, None))
    return {"bias": sums / (counts + params["bias_penalty"])}


def _fit_mean(config: Settings, data: Dataset, earlier: Any) -> Params:
    return {"users": {}, "scores": np.full(data.item_slots, data.mean(data.labels), np.float32)}


def _fit_popular(config: Settings, data: Dataset, earlier: Any) -> Params:
    return {"users": {}, "scores": np.float32(data.item_counts / data.size)}


def _fit_trending(config: Settings, data: Dataset, earlier: Any) -> Params:
    unit = trend.DAY if data.has_dates else 1
    half_life = trend.best_half_life(data) if config.half_life is None else config.half_life * unit
    return {"users": {}, "scores": trend.shares(data, half_life), "half_life": np.float32(half_life / unit)}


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
    shares_rows=always,
)
POPULAR = dataclasses.replace(
    MEAN,
    name="popular",
    summary="The items with the most training rows, for everyone",
    tasks=("ranking",),
    stages=(Stage("counts", _fit_popular),),
)
TRENDING = dataclasses.replace(
    POPULAR,
    name="trending",
    summary="Popularity in which old rows count less, for everyone",
    config=TrendingConfig(),
    stages=(Stage("counts", _fit_trending),),
    describe=lambda config, params: {"half_life": float(params["half_life"])},
    uses=("timestamps",),
    needs=("timestamps",),
)
BIAS = Model(
    name="bias",
    summary="The mean plus a shrunken bias for the user and one for the item",
    config=BiasConfig(),
    tasks=("rating", "click"),
    stages=(Stage("biases", _fit_bias),),
    score_pairs=_score_bias,
    vectors=_bias_vectors,
    fold_in=fold_in_bias,
    shares_rows=always,
    space={"reg": Range(0.5, 50.0, log=True)},
)
MODELS = (MEAN, BIAS, POPULAR, TRENDING)
