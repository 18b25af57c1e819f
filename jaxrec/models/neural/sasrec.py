"""SASRec: self-attentive sequential recommendation (Kang and McAuley 2018).

A user's items, in order of time, pass through causal self-attention blocks. The output F at the newest item scores
every item i as F·Mᵢ + bᵢ, where M is also the table that embeds the input. Training predicts each row from those
before it. docs/logs.md lists the departures from the paper, of which the largest is a softmax for its binary loss.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models.common import emphasis, factors, trend
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Parts, Query, Sizes, Stage, by_name, chosen
from jaxrec.ops import descent, noise, windows
from jaxrec.ops.sharding import by_batch

_NEVER = -1e9  # a logit that a softmax gives no weight
_MATRICES = ("qkv", "out", "w1", "w2")
_MUON_RATE = 3.0  # times Adam's
_WARM_UP_STEPS = 100
_FEWEST_STEPS = 32  # in an epoch: a small log gets smaller batches
_AVERAGES_AN_EPOCH = 8
_FEW_REPEATS = 0.01


@dataclasses.dataclass(frozen=True)
class Config:
    """docs/logs.md describes each setting."""

    rank: int = 64
    blocks: int = bounded(2, 1, 32)
    heads: int = bounded(1, 1, 64)
    length: int = bounded(64, 1, 4096)
    dropout: float | None = bounded(None, 0, 0.95)
    negatives: int = 512
    skip_seen: bool = True
    epochs: int = 60
    patience: int = 5
    batch_size: int = 32
    learning_rate: float = 0.003
    reg: float = 0.05
    averaging: float = bounded(0.7, 0, 0.999)
    trend: float | None = bounded(None, high=10)


class Batch(NamedTuple):
    """n windows of `length` rows. `score` reads the first three fields.

    Attributes:
        item: int32 (n, length), oldest first. A window may hold several users, one after another.
        place: int32 (n, length): how many of the same user's rows come before each.
        candidates: int32 (c,): the items to score, the same at every position.
        log_draws: float32 (c,): the log of how often each candidate is expected to be drawn.
        target: int32 (n, length): the next row's item.
        counted: bool (n, length): whether the next row is the same user's.
        skipped: bool (n, length, c), or False: the candidates that are left out of the softmax.
    """

    item: Array
    place: Array
    candidates: Array
    log_draws: Any = 0.0
    target: Any = None
    counted: Any = True
    skipped: Any = False


def init(key: Array, config: Any, sizes: Sizes) -> Params:
    d = config.rank

    def matrix(key: Array, rows: int, columns: int, scale: float = 1.0) -> Array:
        return noise.normal(key, (rows, columns)) * scale / rows**0.5

    def block(key: Array) -> Params:
        keys = noise.split(key, 4)
        return {
            "qkv": matrix(keys[0], d, 3 * d),
            "out": matrix(keys[1], d, d, 0.3),
            "w1": matrix(keys[2], d, 2 * d),
            "w2": matrix(keys[3], 2 * d, d, 0.3),
            "by_lag": jnp.tile(-jnp.log1p(jnp.arange(config.length)), (config.heads, 1)),  # attention starts as 1/lag
            "gains": jnp.ones((2, d)),
        }

    for_items, *for_blocks = noise.split(key, 1 + config.blocks)
    return {
        "items": {"factors": matrix(for_items, d, sizes.items, 0.3).T, "bias": jnp.zeros(sizes.items)},
        "blocks": {str(n): block(key) for n, key in enumerate(for_blocks)},
        "gain": jnp.full(d, 0.3),  # so that the first scores are near popularity
    }


def normalise(x: Array, gain: Array) -> Array:
    return gain * x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def attention(block: Params, config: Any, x: Array, visible: Array) -> Array:
    """softmax(QKᵀ/√d + a learnt term for each lag)·V, where a row sees only its own user's rows up to itself."""
    n, length, _ = x.shape
    q, k, v = (each.reshape(n, length, config.heads, -1) for each in jnp.split(x @ block["qkv"], 3, axis=-1))
    lag = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    logits = jnp.einsum("nihd,njhd->nhij", q, k) / q.shape[-1] ** 0.5 + block["by_lag"][:, lag]
    weights = jax.nn.softmax(jnp.where(visible[:, None], logits, _NEVER))
    return jnp.einsum("nhij,njhd->nihd", weights, v).reshape(x.shape) @ block["out"]


def feed_forward(block: Params, config: Any, x: Array) -> Array:
    return jax.nn.relu(x @ block["w1"]) @ block["w2"]


def encode(params: Params, config: Any, item: Array, place: Array, key: Array | None = None) -> Array:
    """F (n, length, rank). Each layer g is applied as x + Dropout(g(Norm(x))), with no dropout if there is no `key`."""

    def dropout(number: int, x: Array) -> Array:
        return x if key is None else noise.dropout(noise.fold(key, number), x, config.dropout)

    x, visible = dropout(0, params["items"]["factors"][item] * config.rank**0.5), windows.visible(place)
    for n in range(config.blocks):
        block = params["blocks"][str(n)]
        x += dropout(2 * n + 1, chosen(config, attention)(block, config, normalise(x, block["gains"][0]), visible))
        x += dropout(2 * n + 2, chosen(config, feed_forward)(block, config, normalise(x, block["gains"][1])))
    return normalise(x, params["gain"])


def score(params: Params, config: Any, batch: Batch, key: Array | None = None) -> tuple[Array, Array]:
    """F·Mᵢ + bᵢ for the target (n, length) and for the candidates (n, length, c)."""
    f, items = chosen(config, encode)(params, config, batch.item, batch.place, key), params["items"]
    target = jnp.sum(f * items["factors"][batch.target], axis=-1) + items["bias"][batch.target]
    return target, f @ items["factors"][batch.candidates].T + items["bias"][batch.candidates]


def loss(params: Params, config: Any, batch: Batch, key: Array | None) -> Array:
    """The mean of −log softmax at the target. Less `log_draws`, a sample's sum estimates the whole catalogue's."""
    target, others = (config.parts.score if hasattr(config, "parts") else score)(params, config, batch, key)
    others = jnp.where(batch.skipped | (batch.candidates == batch.target[..., None]), _NEVER, others - batch.log_draws)
    losses = jax.nn.softplus(jax.nn.logsumexp(others, axis=-1) - target)
    return jnp.sum(losses * batch.counted) / jnp.maximum(jnp.sum(batch.counted), 1)


def optimizer(config: Any) -> optax.GradientTransformation:
    """Muon for the blocks' matrices, which then need about two thirds of the epochs, and Adam for the rest."""

    def rate(scale: float) -> optax.Schedule:
        return lambda step: scale * config.learning_rate * jnp.minimum(1, (step + 1) / _WARM_UP_STEPS)

    def kind(path: Any, leaf: Array) -> str:
        return "matrix" if path[-1].key in _MATRICES else "table" if path[-1].key == "factors" else "other"

    by_kind = {
        "matrix": optax.contrib.muon(rate(_MUON_RATE), weight_decay=config.reg / _MUON_RATE),
        "table": optax.adamw(rate(1), b2=0.99, weight_decay=config.reg),
        "other": optax.adam(rate(1), b2=0.99),
    }
    return optax.multi_transform(by_kind, functools.partial(jax.tree.map_with_path, kind))


class _Inputs(NamedTuple):
    stream: windows.Stream
    newest: windows.Packed
    counts: Any
    log_gain: Any
    trial: Params | None


def _prepare(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> _Inputs:
    if config.rank % config.heads:
        raise UserError(f"The rank of sasrec ({config.rank}) must be a multiple of its heads ({config.heads}).")
    log, counts = data.log, np.float32(np.bincount(data.log.item, minlength=data.item_slots))
    newest = windows.newest(log, data.user_slots, config.length)
    return _Inputs(windows.Stream.of(log), newest, counts, trend.log_gain(data), earlier.get("trial"))


def _log_popularity(counts: Array) -> Array:
    return jnp.log((counts + 1) / jnp.sum(counts + 1))


def _init(config: Settings, inputs: _Inputs, key: Array) -> descent.Averaging:
    params = config.parts.init(key, config, Sizes(len(inputs.newest.last), len(inputs.counts)))
    bias = params["items"]["bias"]
    if inputs.trial is not None:  # which knew nothing of how popular the newest items are
        params = {name: inputs.trial[name] for name in params}
        bias = params["items"]["bias"] - inputs.trial["log_popularity"]
    params["items"] = params["items"] | {"bias": bias + _log_popularity(inputs.counts)}
    return descent.Averaging.of(descent.init(config.parts.optimizer(config), params))


def _candidates(config: Settings, counts: Array, cumulative: Array, key: Array) -> tuple[Array, Array]:
    """Every item, or one draw from each of `negatives` equal slices of a distribution ∝ √count."""
    if not 0 < config.negatives < len(counts):
        return jnp.arange(len(counts)), jnp.where(counts > 0, 0, -_NEVER)
    slices = (jnp.arange(config.negatives) + noise.uniform(key, (config.negatives,))) / config.negatives
    drawn = jnp.searchsorted(cumulative, slices * cumulative[-1])
    return drawn, jnp.log(config.negatives * jnp.sqrt(jnp.maximum(counts[drawn], 1)) / cumulative[-1])


def _step(config: Settings, inputs: _Inputs, state: descent.Averaging, key: Array) -> tuple[descent.Averaging, Info]:
    stream, length, cumulative = inputs.stream, config.length, jnp.cumsum(jnp.sqrt(inputs.counts))
    size = int(np.clip(len(stream.item) // (length * _FEWEST_STEPS), 1, config.batch_size))
    count = descent.batches(stream.rows, length)
    steps = descent.batches(count, size)
    for_order, for_shift, for_steps = noise.split(key, 3)
    shift = noise.integers(for_shift, (), length)  # so that no row is always first in its window

    def draw(number: Array) -> tuple[Batch, Array]:
        for_candidates, for_dropout = noise.split(noise.fold(for_steps, number))
        picks = by_batch(noise.shuffled(for_order, number * size + jnp.arange(size), count))
        at = (picks[:, None] * length + shift + jnp.arange(length)) % stream.rows
        following = (at + 1) % stream.rows
        candidates, log_draws = _candidates(config, inputs.counts, cumulative, for_candidates)
        skipped = config.skip_seen and windows.seen(stream, at, candidates)
        targets = stream.item[following], stream.place[following] > 0
        return Batch(stream.item[at], stream.place[at], candidates, log_draws, *targets, skipped), for_dropout

    def objective(params: Params, batch: Batch, key: Array) -> Array:
        return config.parts.loss(params, config, batch, key)

    def part(number: Array, carry: tuple[descent.Averaging, Array]) -> tuple[descent.Averaging, Array]:
        state, total = carry
        first, end = number * steps // _AVERAGES_AN_EPOCH, (number + 1) * steps // _AVERAGES_AN_EPOCH
        latest, found = descent.take_steps(
            config.parts.optimizer(config), state.latest, end - first, size, lambda n: draw(first + n), objective
        )
        # Early weights improve too fast to be worth remembering.
        decay = jnp.minimum(config.averaging ** (1 / _AVERAGES_AN_EPOCH), state.epochs / (state.epochs + 8))
        return state.after(latest, decay), total + found

    state, total = lax.fori_loop(0, _AVERAGES_AN_EPOCH, part, (state, jnp.zeros(())))
    return state, {"loss": total / steps}


@jax.jit
def _users(config: Settings, params: Params, newest: windows.Packed) -> dict[str, Array]:
    vectors = windows.at_newest(functools.partial(chosen(config, encode), params, config), newest)
    return {"factors": vectors}


def _export(config: Settings, inputs: _Inputs, state: descent.Averaging) -> Params:
    counted = {"log_gain": inputs.log_gain, "log_popularity": _log_popularity(inputs.counts)}
    return state.average | counted | {"users": _users(config, state.average, inputs.newest)}


def _item_terms(config: Settings, params: Params) -> Params:
    return params["items"] | {"bias": params["items"]["bias"] + config.trend * params["log_gain"]}


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    """A user with no rows has F = 0, which leaves the biases. They start as log popularity and stay near it."""
    return factors.dot_pairs(config, params, query) + _item_terms(config, params)["bias"][query.item]


def _vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users, items = factors.with_item_bias(params["users"]["factors"], _item_terms(config, params))
    return jnp.zeros(len(users)), users, items


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    count, network = len(newcomers.users), {name: part for name, part in params.items() if name != "users"}
    newest = windows.newest(newcomers.log, 1 << (count - 1).bit_length(), config.length)
    return {name: np.asarray(table)[:count] for name, table in _users(config, network, newest).items()}


def _settle(config: Settings, data: Dataset) -> dict[str, Any]:
    changes, rows = emphasis.settle(config, data), len(data.unmerged or data)
    if len(data) < (1 - _FEW_REPEATS) * rows:  # where people come back to items, a seen one is a real rival
        changes["skip_seen"] = False
    if config.dropout is None:  # the fewer rows that an item's vector or the blocks learn from, the sooner they overfit
        for_items, for_blocks = min(2 * (rows / len(data.item_ids)) ** -0.5, 0.5), min(30 * rows**-0.5, 0.6)
        changes["dropout"] = round(max(for_items, for_blocks, 0.1), 2)
    return changes


_CHOICES = {"trend": emphasis.CHOICES["trend"]}
_READS = tuple(field.name for field in dataclasses.fields(Config) if field.name not in _CHOICES)
_NETWORK = Stage("network", _prepare, _init, _step, _export, reads=_READS, stops_early=True, refit_share=0.4)
SASREC = Model(
    name="sasrec",
    summary="Self-attention over each user's newest items, for what comes next",
    config=Config(),
    tasks=("ranking",),
    stages=(_NETWORK,),
    score_pairs=_score_pairs,
    vectors=_vectors,
    fold_in=_fold_in,
    uses=("timestamps",),
    needs=("timestamps",),
    settle=_settle,
    choices=_CHOICES,
    space={"dropout": Range(0.0, 0.6), "reg": Range(0.01, 1.0, log=True), "rank": (32, 64, 128)},
    parts=Parts(init, score, loss, optimizer, equations=by_name(encode, attention, feed_forward)),
)
MODELS = (SASREC,)
