"""The denoising autoencoder behind every DRAAT embedding, and the core of the default model.

A row's code is the sum of its entries' vectors over √n, mixed with the mean code of its friends if it has any. Each
step hides part of a row and predicts it by a softmax over the columns not shown, with logits code·qⱼ + bⱼ, where bⱼ
starts at log-popularity. A column's vectors are its own plus those of its attributes. Rare columns have none of their
own, and are never predicted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import slots
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.ops import descent, histories, negatives, noise
from jaxrec.ops.histories import Histories

_CATALOGUE_IN_A_STEP = 2048
_FEWEST_STEPS = 8
_NEVER = -1e9


class Inputs(NamedTuple):
    """A sparse matrix to encode.

    Attributes:
        active: the rows with entries first; `count` says how many there are.
        by_popularity: the columns, most entries first.
        place: each column's row in the tables. Rare columns share the last, which stays 0.
        kept: one for each row of the tables: 1, or 0 for the last.
        attributes: (index, value), each (columns, F), into a table as long as `features`.
        friends: (rows, n), −1 for none.
    """

    rows: Histories
    active: Any
    count: Any
    column_counts: Any
    by_popularity: Any
    place: Any
    kept: Any
    attributes: tuple[Any, Any]
    features: Any
    friends: Any


def inputs_of(rows: Histories, width: int, min_count: int = 1, attributes: Any = None, friends: Any = None) -> Inputs:
    counts = np.bincount(rows.columns[: rows.length.sum()], minlength=width)
    order, common = np.argsort(-counts, kind="stable").astype(np.int32), int(np.sum(counts >= min_count))
    place = np.full(width, slots(common) - 1, np.int32)
    place[order[:common]] = np.arange(common)
    index, value = attributes or (np.zeros((width, 0), np.int32), np.zeros((width, 0), np.float32))
    return Inputs(
        rows=rows,
        active=np.argsort(rows.length == 0, kind="stable").astype(np.int32),
        count=np.int32(np.count_nonzero(rows.length)),
        column_counts=np.float32(counts),
        by_popularity=order,
        place=place,
        kept=np.float32(np.arange(slots(common)) < common),
        attributes=(index, value),
        features=np.zeros(slots(int(index.max(initial=0)) + 1), bool),
        friends=np.zeros((len(rows.length), 0), np.int32) if friends is None else friends,
    )


class Columns(nn.Module):
    """Columns' vectors, from their own table rows and their attributes."""

    features: int

    @nn.compact
    def __call__(self, own: Array, index: Array, value: Array) -> Array:
        table = self.param("attributes", nn.initializers.zeros, (self.features, own.shape[-1]))
        return own + sum(value[..., n, None] * table[index[..., n]] for n in range(index.shape[-1]))


def _columns(inputs: Inputs, net: Any, own: Array, column: Any) -> Array:
    index, value = (each[column] for each in inputs.attributes)
    own *= inputs.kept[inputs.place[column], None]
    return Columns(len(inputs.features)).apply(net, own, index, value)  # type: ignore[return-value]


def _prior(inputs: Inputs) -> Array:
    return jnp.log(inputs.column_counts + 0.1)


def with_friends(share: Any, own: Any, theirs: Any, real: Any) -> Any:
    """(1 − share)·own + share·the mean of `theirs` (rows, n, k) where `real`. A row with no friends keeps its own."""
    count = real.sum(axis=1, keepdims=True)
    return own + share * (count > 0) * ((theirs * real[..., None]).sum(axis=1) / count.clip(1) - own)


def _batch_size(config: Settings, inputs: Inputs) -> int:
    return min(config.encoder_batch_size, len(inputs.active) // _FEWEST_STEPS)


def _optimiser(config: Settings, inputs: Inputs) -> optax.GradientTransformation:
    steps = config.encoder_epochs * descent.batches(inputs.count, _batch_size(config, inputs))
    decay = optax.add_decayed_weights(config.reg / jnp.maximum(inputs.count, 1))
    return optax.chain(decay, optax.adam(_cosine(config.encoder_learning_rate, steps)))


def _cosine(peak: Any, steps: Any) -> Callable[[Any], Any]:
    """optax's own schedule cannot take a traced length."""
    return lambda step: peak * (1 + jnp.cos(jnp.pi * step / jnp.maximum(steps, 1))) / 2


def _init(config: Settings, inputs: Inputs, key: Array) -> descent.State:
    widths = {"encoder": config.rank, "decoder": config.rank + 1}
    tables, net = {}, {}
    for (name, width), each in zip(widths.items(), noise.split(key), strict=True):
        tables[name] = 0.01 * noise.normal(each, (len(inputs.kept), width))
        net[name] = Columns(len(inputs.features)).init(key, tables[name][:1], *(a[:1] for a in inputs.attributes))
    return descent.init(_optimiser(config, inputs), {"tables": tables, "net": net})


def _catalogue(inputs: Inputs, key: Array) -> tuple[Array, Array]:
    """Columns, and the logarithms of how many each stands for: the most popular, then an even sample of the rest."""
    total, length = jnp.sum(inputs.kept).astype(jnp.int32), min(len(inputs.place), _CATALOGUE_IN_A_STEP)
    place, stands_for = negatives.catalogue(key, total, _CATALOGUE_IN_A_STEP, length)
    return inputs.by_popularity[place], jnp.where(stands_for > 0, jnp.log(stands_for), _NEVER)


def _step(config: Settings, inputs: Inputs, state: descent.State, key: Array) -> tuple[descent.State, Info]:
    codes = _encode(config, inputs, state.weights)[0] if inputs.friends.shape[1] else None

    def draw(picks: Array, key: Array) -> tuple[descent.Lookups, Any]:
        list_key, catalogue_key = noise.split(key)
        row = inputs.active[picks]
        column, value, real = histories.padded(inputs.rows, row, config.max_history, list_key)
        catalogue, stands_for = _catalogue(inputs, catalogue_key)
        position = jnp.full(len(inputs.place), len(catalogue)).at[catalogue].set(jnp.arange(len(catalogue)))

        def strike(offsets: Array, owner: Array, entry: Array, real: Array) -> Array:
            where = jnp.where(real, position[inputs.rows.columns[entry]], len(catalogue))
            return offsets.at[owner[:, None], where].set(_NEVER, mode="drop")

        offsets = jnp.broadcast_to(stands_for + _prior(inputs)[catalogue], (len(row), len(catalogue)))
        offsets = histories.each_tile(inputs.rows, row, strike, offsets)
        own, others = inputs.place[column], inputs.place[catalogue]
        return {"encoder": own, "decoder": (own, others)}, (row, column, value, real, catalogue, offsets)

    def loss(net: Any, vectors: descent.Lookups, batch: Any, key: Array) -> Array:
        row, column, value, real, catalogue, offsets = batch
        shown = real & (noise.uniform(key, real.shape) >= config.noise)
        hidden = real & ~shown & (inputs.kept[inputs.place[column]] > 0)
        encoder = _columns(inputs, net["encoder"], vectors["encoder"], column)
        code = shown_code(value[..., None] * encoder, shown, inputs.rows.length[row])
        if codes is not None:
            code = with_friends(config.trust_weight, code, codes[inputs.friends[row]], inputs.friends[row] >= 0)
        code = jnp.pad(code, ((0, 0), (0, 1)), constant_values=1)
        targets = _columns(inputs, net["decoder"], vectors["decoder"][0], column)
        logits = jnp.sum(code[:, None] * targets, axis=-1) + _prior(inputs)[column]
        rest = nn.logsumexp(code @ _columns(inputs, net["decoder"], vectors["decoder"][1], catalogue).T + offsets, 1)
        total = jnp.logaddexp(rest, nn.logsumexp(jnp.where(hidden, logits, _NEVER), axis=1))[:, None]
        return jnp.sum(hidden * (total - logits), axis=1)

    batches = {"examples": inputs.count, "batch_size": _batch_size(config, inputs)}
    state, value = descent.epoch(_optimiser(config, inputs), state, key, **batches, draw=draw, loss=loss)
    return state, {"loss": value}


def shown_code(vectors: Array, shown: Array, length: Array) -> Array:
    """An unbiased estimate of the codes of rows of `length` entries, from the `shown` ones of `vectors`."""
    return (jnp.sqrt(length) / shown.sum(axis=1).clip(1))[:, None] * jnp.sum(shown[..., None] * vectors, axis=1)


def _encode(config: Settings, inputs: Inputs, weights: descent.Weights) -> tuple[Array, Array]:
    encoder = _columns(inputs, weights["net"]["encoder"], weights["tables"]["encoder"][inputs.place], slice(None))
    sums = histories.times(inputs.rows, jnp.arange(len(inputs.active)), encoder)
    return sums * jax.lax.rsqrt(jnp.maximum(inputs.rows.length, 1.0))[:, None], encoder


def _export(config: Settings, inputs: Inputs, state: descent.State) -> Params:
    (codes, encoder), weights = _encode(config, inputs, state.weights), state.weights
    decoder = _columns(inputs, weights["net"]["decoder"], weights["tables"]["decoder"][inputs.place], slice(None))
    return {"codes": codes, "encoder": encoder, "decoder": decoder[:, :-1], "bias": decoder[:, -1] + _prior(inputs)}


def stage(name: str, prepare: Callable[..., Inputs], *also_reads: str) -> Stage:
    reads = (
        "rank",
        "encoder_epochs",
        "encoder_learning_rate",
        "reg",
        "encoder_batch_size",
        "noise",
        "max_history",
        *also_reads,
    )
    return Stage(name, prepare, _init, _step, _export, epochs="encoder_epochs", reads=reads)
