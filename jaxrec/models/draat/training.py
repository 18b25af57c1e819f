"""Training the network. An example is one user, with a sample of their history and some candidates.

As published, the candidates are some of the user's items and sampled negatives, the loss is cross-entropy, and the
four embeddings are fine-tuned. With `residual` the core stays fixed: part of the history is hidden, the candidates
are the core's own best guesses from the rest, and a softmax over them predicts the hidden items.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.models.draat import autoencoder, scoring
from jaxrec.models.draat.scoring import Design
from jaxrec.ops import descent, histories, negatives, noise
from jaxrec.ops.histories import Histories
from jaxrec.ops.topk import top_k

_POSITIVES = 8
_GUESSES = 32
_USERS_IN_A_RESIDUAL_EPOCH = 2048  # the residuals have few weights, and need no more
_GUESS_AMONG = 4096
_WHOLE = collections.defaultdict[str, float](lambda: 1.0)


class Inputs(NamedTuple):
    """`rows` names items by their place in `by_popularity`, where the first `rated` have rows."""

    params: Params
    starts: dict[str, Any]
    rows: Histories
    by_popularity: Any
    rated: Any
    active: Any
    count: Any


class Example(NamedTuple):
    """Items are −1 for none. `code` replaces the user's vector where part of their history is hidden."""

    history: Array
    candidates: Array
    label: Array
    code: Array | None


def _prepare(design: Design, config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    order = np.argsort(-data.item_counts, kind="stable").astype(np.int32)
    params, starts = earlier["shortlists"], {}
    if not config.residual:
        starts = {name: params[scoring.side(name)][core] for name, core in design.sources.items()}
        starts |= {name: earlier[stage]["codes"] for name, stage in design.encoders.items()}
    return Inputs(
        params=params,
        starts=starts,
        rows=Histories.of(data.user, np.argsort(order)[data.item], data.user_slots),
        by_popularity=order,
        rated=np.int32(np.count_nonzero(data.item_counts)),
        active=np.argsort(data.user_counts == 0, kind="stable").astype(np.int32),
        count=np.int32(np.count_nonzero(data.user_counts)),
    )


def _optimiser(config: Settings, inputs: Inputs) -> optax.GradientTransformation:
    adam = optax.chain(optax.add_decayed_weights(config.network_reg / inputs.count), optax.adam(config.learning_rate))
    # One flat vector compiles faster than many small ones, but a table's moments must keep its rows.
    return adam if inputs.starts else optax.flatten(adam)


def _with_tables(params: Params, tables: Mapping[str, Array]) -> Params:
    sides = {side: {n: table for n, table in tables.items() if scoring.side(n) == side} for side in ("users", "items")}
    return params | {side: params[side] | added for side, added in sides.items()}


def _init(design: Design, config: Settings, inputs: Inputs, key: Array) -> descent.State:
    params, nothing = _with_tables(inputs.params, inputs.starts), jnp.zeros((1, 1), jnp.int32)
    rows = scoring.lookups(params, nothing[0], nothing, nothing)
    batch = scoring.assemble(config, params, rows, scoring.look_up(design, params, rows))
    net = design.network(config, len(params["features"])).init(key, batch, _WHOLE)
    return descent.init(_optimiser(config, inputs), {"tables": inputs.starts, "net": net})


def _against_negatives(config: Settings, inputs: Inputs, user: Array, key: Array) -> Example:
    keys = noise.split(key, 3)
    history, _, real = histories.padded(inputs.rows, user, config.attention_history, keys[0])
    own, _, is_own = histories.padded(inputs.rows, user, _POSITIVES, keys[1])
    others, usable = negatives.sample(keys[2], inputs.rows, user, _POSITIVES * config.negatives, inputs.rated)
    counts = jnp.hstack([is_own, jnp.repeat(is_own & usable, config.negatives, axis=1)])
    candidates = jnp.where(counts, inputs.by_popularity[jnp.hstack([own, others])], -1)
    label = jnp.broadcast_to(jnp.arange(candidates.shape[1]) < _POSITIVES, candidates.shape)
    return Example(jnp.where(real, inputs.by_popularity[history], -1), candidates, label, None)


def _against_guesses(config: Settings, inputs: Inputs, user: Array, key: Array) -> Example:
    list_key, noise_key = noise.split(key)
    users, items, pool = inputs.params["users"], inputs.params["items"], inputs.by_popularity[:_GUESS_AMONG]
    place, _, real = histories.padded(inputs.rows, user, config.attention_history, list_key)
    shown, history = real & (noise.uniform(noise_key, real.shape) >= config.noise), inputs.by_popularity[place]
    code = autoencoder.shown_code(items["encoder"][history], shown, inputs.rows.length[user])
    friends, share = users["friends"][user], getattr(config, "trust_weight", 0)
    mixed = autoencoder.with_friends(share, code, users["code"][friends], friends >= 0)
    # 0 for an item that the user lacks, 2 for a hidden one, and 1 for the rest of theirs.
    hidden = jnp.arange(len(user))[:, None], jnp.where(real & ~shown, place, len(pool))
    held = histories.dense(inputs.rows, user, len(pool)).at[hidden].set(2, mode="drop")
    eligible = (held != 1) & (jnp.arange(len(pool)) < inputs.rated)
    scores, best = top_k(
        jnp.where(eligible, mixed @ items["factors"][pool].T + items["bias"][pool], -jnp.inf), _GUESSES
    )
    label = jnp.take_along_axis(held, best, axis=1) == 2
    return Example(jnp.where(shown, history, -1), jnp.where(scores > -jnp.inf, pool[best], -1), label, code)


def _step(
    design: Design, config: Settings, inputs: Inputs, state: descent.State, key: Array
) -> tuple[descent.State, Info]:
    params, (order_key, key) = inputs.params, noise.split(key)
    examples = jnp.minimum(inputs.count, _USERS_IN_A_RESIDUAL_EPOCH) if config.residual else inputs.count

    def draw(picks: Array, key: Array) -> tuple[descent.Lookups, Any]:
        user = inputs.active[noise.shuffled(order_key, picks, inputs.count)]
        example = (_against_guesses if config.residual else _against_negatives)(config, inputs, user, key)
        rows = scoring.lookups(params, user, example.history, example.candidates)
        return scoring.read_by(design, rows) if inputs.starts else {}, (rows, example)

    def loss(net: Any, vectors: descent.Lookups, batch: Any, key: Array) -> Array:
        rows, example = batch
        if config.residual:
            vectors = scoring.look_up(design, params, rows) | {"user": example.code}
        read, real = scoring.assemble(config, params, rows, vectors), example.candidates >= 0
        scores = design.network(config, len(params["features"])).apply(net, read, _WHOLE, key)[0]
        if config.residual:
            return -jnp.sum(example.label * nn.log_softmax(jnp.where(real, scores, -1e9)), axis=1)
        return jnp.sum(real * optax.sigmoid_binary_cross_entropy(scores, example.label), axis=1)

    batches = {"examples": examples, "batch_size": min(config.batch_size, len(inputs.active))}
    state, value = descent.epoch(_optimiser(config, inputs), state, key, **batches, draw=draw, loss=loss)
    return state, {"loss": value}


def _export(config: Settings, inputs: Inputs, state: descent.State) -> Params:
    return _with_tables(inputs.params, state.weights["tables"]) | {"net": state.weights["net"]}


def stage(design: Design, config: Any) -> Stage:
    """The shares scale the parts only when scoring, so validation rows choose them with no further training."""
    reads = tuple(field.name for field in dataclasses.fields(config) if not field.name.endswith("_share"))
    prepare, init = functools.partial(_prepare, design), functools.partial(_init, design)
    return Stage("network", prepare, init, functools.partial(_step, design), _export, reads=reads, stops_early=True)
