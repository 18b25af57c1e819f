"""Deep matrix factorisation (Xue et al. 2017): one network reads a user's row, another an item's column.

Prediction: the cosine of the two outputs; by default times `sharpness`, plus the item's log-popularity.
Objective, as published: cross-entropy between the cosine and the rating over the top rating, with sampled negatives.
By default: a softmax over the batch's items, with each target hidden from both inputs and inputs divided by √n.
Update: Adam. A step reads a sample of at most `max_history` entries of each row and column, scaled to stand for all.
An unknown user is served by popularity.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Query, Stage, always
from jaxrec.models.neural.layers import dense
from jaxrec.ops import descent, histories, negatives, noise
from jaxrec.ops.histories import Histories

_POSITIVES = 8
_SIDES = ("users", "items")


@dataclasses.dataclass(frozen=True)
class Config:
    rank: int = 64
    width: int = bounded(64, low=1, high=4096)
    loss: Literal["softmax", "cross-entropy"] = "softmax"
    sharpness: float = 4.0
    use_ratings: bool = False
    normalise_input: bool = True
    max_history: int = bounded(32, low=2, high=4096)
    negatives: int = bounded(4, low=1, high=64)
    reg: float = 0.3
    epochs: int = 100
    patience: int = 4
    learning_rate: float = 0.003
    batch_size: int = 64


class Inputs(NamedTuple):
    """A user has one example for every few rows, and `ends` counts the examples up to and including theirs."""

    users: Histories
    items: Histories
    ends: Any
    item_count: Any
    scale: Any


class Tower(nn.Module):
    """From the first layer's sums to a unit vector."""

    rank: int

    @nn.compact
    def __call__(self, sums: Array) -> Array:
        hidden = nn.relu(sums + self.param("bias", nn.initializers.constant(0.1), sums.shape[-1:]))
        output = dense(self.rank, "output", gain=1.0)(hidden)
        return output * jax.lax.rsqrt(jnp.sum(output**2, axis=-1, keepdims=True) + 1e-8)


def _values(config: Settings, ratings: np.ndarray, scale: Any) -> np.ndarray:
    return (ratings - scale[0]) / scale[1] if config.use_ratings else np.ones(len(ratings))


def _prepare(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    low, high = data.scale
    shift = 0 if low > 0 else low - 1
    scale = np.array([shift, high - shift], np.float32)
    values = _values(config, data.labels, scale)
    transposed = data.replace(user_ids=data.item_ids, item_ids=data.user_ids, user=data.item, item=data.user)
    return Inputs(
        users=Histories.by_user(data, values),
        items=Histories.by_user(transposed, values),
        ends=np.cumsum(-(-data.user_counts // _POSITIVES), dtype=np.int32),
        item_count=np.int32(len(data.item_ids)),
        scale=scale,
    )


def _optimizer(config: Settings, inputs: Inputs) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(config.reg / inputs.ends[-1]), optax.adam(config.learning_rate))


def _init(config: Settings, inputs: Inputs, key: Array) -> descent.State:
    tables, net, keys = {}, {}, noise.split(key, 4)
    for number, (side, other) in enumerate(zip(_SIDES, (inputs.items, inputs.users), strict=True)):
        tables[side] = (
            0.03 * noise.normal(keys[number], (len(other.length), config.width)) * (other.length[:, None] > 0)
        )
        net[side] = Tower(config.rank).init(keys[2 + number], tables[side][:1])
    return descent.init(_optimizer(config, inputs), {"tables": tables, "net": net})


def _input_scale(config: Settings, length: Any) -> Any:
    return length.clip(1) ** (-0.5 if config.normalise_input else 0.0)


def _step(config: Settings, inputs: Inputs, state: descent.State, key: Array) -> tuple[descent.State, Info]:
    softmax, examples = config.loss == "softmax", inputs.ends[-1]
    size = min(config.batch_size, len(inputs.users.columns) // _POSITIVES + len(inputs.ends))  # enough for them all

    def sampled(matrix: Histories, rows: Array, hide: Array, key: Array) -> tuple[Array, Array]:
        columns, values, mask = histories.padded(matrix, rows, config.max_history, key)
        mask &= ~(softmax & (columns[..., None] == hide[:, None]).any(axis=-1))
        length = matrix.length[rows, None]
        return columns, mask * values * length / mask.sum(axis=1, keepdims=True).clip(1) * _input_scale(config, length)

    def draw(picks: Array, wanted: Array, key: Array) -> Any:
        keys, user = noise.split(key, 4), jnp.searchsorted(inputs.ends, picks, side="right")
        item, label, mask = histories.padded(inputs.users, user, _POSITIVES, keys[0])
        mask &= wanted[:, None]
        if softmax:
            # A short history keeps about half its items as input.
            length = inputs.users.length[user, None].clip(_POSITIVES)
            mask &= noise.uniform(keys[1], mask.shape) * 2 * _POSITIVES < length
        else:
            others, usable = negatives.sample(
                keys[1], inputs.users, user, _POSITIVES * config.negatives, inputs.item_count
            )
            item, label = jnp.hstack([item, others]), jnp.hstack([label, jnp.zeros(others.shape)])
            mask = jnp.hstack([mask, jnp.repeat(mask & usable, config.negatives, axis=1)])
        of_users = sampled(inputs.users, user, jnp.where(mask, item, -1), keys[2])
        of_items = sampled(inputs.items, item.ravel(), jnp.repeat(user, item.shape[1])[:, None], keys[3])
        return (of_users, of_items), label, mask

    def loss(weights: Params, batch: Any, key: Array) -> Array:
        entries, label, mask = batch
        users, items = (
            _tower(
                config.rank, weights["net"][side], jnp.einsum("nh,nhk->nk", values, weights["tables"][side][columns])
            )
            for side, (columns, values) in zip(_SIDES, entries, strict=True)
        )
        cosine = jnp.sum(users[:, None] * items.reshape(*mask.shape, -1), axis=-1)
        if softmax:
            # The batch's items come in proportion to popularity, which is why the score adds its logarithm.
            total = nn.logsumexp(jnp.where(mask.ravel(), config.sharpness * users @ items.T, -1e9), axis=1)
            return jnp.sum(mask * (total[:, None] - config.sharpness * cosine)) / size
        cosine = cosine.clip(1e-6, 1 - 1e-6)
        return -jnp.sum(mask * (label * jnp.log(cosine) + (1 - label) * jnp.log1p(-cosine))) / size

    optimizer = _optimizer(config, inputs)
    state, total = descent.minimise(optimizer, state, key, examples=examples, batch_size=size, draw=draw, loss=loss)
    # A cosine stays finite however large the weights grow, so divergence shows only in their size.
    return state, {"loss": total * size / examples, "squared_weights": jnp.sum(state.weights["tables"]["users"] ** 2)}


@functools.partial(jax.jit, static_argnums=0)
def _tower(rank: int, net: Any, sums: Array) -> Any:
    return Tower(rank).apply(net, sums)


def _export(config: Settings, inputs: Inputs, state: descent.State) -> Params:
    tables, net = state.weights["tables"], state.weights["net"]
    params: Params = {"net": net, "first_layer": tables["users"], "scale": inputs.scale}
    for side, matrix in zip(_SIDES, (inputs.users, inputs.items), strict=True):
        sums = histories.times(matrix, jnp.arange(len(matrix.length)), tables[side])
        params[side] = {"factors": _tower(config.rank, net[side], sums * _input_scale(config, matrix.length)[:, None])}
    params["items"]["bias"] = jnp.log(inputs.items.length + 0.1) * (config.loss == "softmax")
    return params


def _vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users = params["users"]["factors"] * (config.sharpness if config.loss == "softmax" else 1)
    return jnp.zeros(len(users)), *factors.with_item_bias(users, params["items"])


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    cosine = factors.dot_pairs(config, params, query)
    return cosine * (config.sharpness if config.loss == "softmax" else 1) + params["items"]["bias"][query.item]


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    values = _values(config, newcomers.rating, params["scale"])
    rows = Histories.of(newcomers.owner, newcomers.rows.item, len(newcomers.users), values)
    sums = histories.as_sparse(rows, len(params["first_layer"])) @ params["first_layer"]
    sums = np.float32(sums * _input_scale(config, rows.length)[:, None])
    return {"factors": np.asarray(_tower(config.rank, params["net"]["users"], sums))}


_PUBLISHED = {"loss": "cross-entropy", "use_ratings": True, "normalise_input": False, "reg": 0.0}

DEEP_MF = Model(
    name="deep-mf",
    summary="The cosine of two networks, which read the user's row and the item's column",
    config=Config(),
    tasks=("ranking",),
    stages=(Stage("towers", _prepare, _init, _step, _export, stops_early=True),),
    score_pairs=_score_pairs,
    vectors=_vectors,
    fold_in=_fold_in,
    shares_rows=always,
    presets={"paper": _PUBLISHED | {"learning_rate": 0.001}},
    space={
        "reg": Range(0.01, 10.0, log=True),
        "sharpness": Range(2.0, 12.0),
        "learning_rate": Range(0.002, 0.03, log=True),
    },
)
MODELS = (DEEP_MF,)
