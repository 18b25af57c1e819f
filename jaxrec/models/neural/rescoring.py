"""Retrieve, then rescore: how DRAAT, `nais` and `conv-fm` become models.

Their networks are too costly to run on every item. So an autoencoder draws up each user's shortlist, and only that goes
through the network. Any other item keeps the autoencoder's score, in `predict` as in `recommend`.

As published, the network gives the score alone, through a sigmoid, and its embeddings are fine-tuned. Items off the
shortlist are put below those on it. With `residual`, the autoencoder is `trust-dae` and stays fixed, and the network
learns what to add to its score.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models.config import Settings, Unimodal, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Parts, Query, Stage
from jaxrec.models.neural import combined_trust, embeddings, examples, trust_dae
from jaxrec.ops import cores, descent, histories, noise
from jaxrec.ops.histories import Histories
from jaxrec.ops.rows import spans

_POOL = 8192
_SCORES_AT_ONCE = 1 << 22
_USERS_IN_A_RESIDUAL_EPOCH = 2048  # the residuals have few weights, and need no more
_SHARES = Unimodal((0.25, 0.05, 0.5, 1.0))
_PUBLISHED = {
    "residual": False,
    "rank": 32,
    "reg": 3.0,
    "noise": 0.5,
    "encoder_epochs": 10,
    "encoder_learning_rate": 0.03,
    "epochs": 30,
    "patience": 4,
    "learning_rate": 0.01,
    "rescored": 200,
}
_NO_TRUST = Stage("trust", lambda config, data, earlier: combined_trust.none(data), reads=())


@dataclasses.dataclass(frozen=True)
class Config:
    residual: bool = True
    rank: int = 64
    # The autoencoders.
    encoder_epochs: int = bounded(25, low=1)
    encoder_learning_rate: float = 0.025
    encoder_batch_size: int = bounded(128, low=1)
    reg: float | None = None
    noise: float = bounded(0.4, low=0.01, high=0.99)
    max_history: int = bounded(64, low=2, high=4096)
    min_count: int = bounded(2, low=1)
    core_attributes: bool = False
    # The network.
    attention_history: int = bounded(32, low=2, high=1024)
    negatives: int = bounded(4, low=1, high=64)
    epochs: int = 4
    patience: int = 2
    learning_rate: float = 0.003
    batch_size: int = 32
    network_reg: float = 1.0
    rescored: int = bounded(48, high=4096)  # 0 keeps the autoencoder's lists, and trains no network


class Network(NamedTuple):
    """A network that rescores shortlists.

    Attributes:
        init: `(key, config, sizes) -> params["net"]`.
        score: `(params, config, batch) -> (b, c)`, before any sigmoid.
        parts: its loss and optimizer.
        shares: the settings that scale its parts. Only scoring sees them, so choosing them takes no further training.
        embeddings: `(earlier) -> {"users": {...}, "items": {...}}`: the tables that it fine-tunes as published.
        encoders: the stages that those come from, besides "user encoder".
        trust: the stage that finds its links, if it reads any.
    """

    init: Callable[..., Params]
    score: Callable[..., Array]
    parts: Parts
    shares: tuple[str, ...]
    embeddings: Callable[[Mapping[str, Any]], Params]
    encoders: tuple[Stage, ...] = ()
    trust: Stage | None = None


def share(config: Any, name: str) -> Any:
    """How much of a part stays. It is 1 in training, which does not see the shares, and until one is chosen."""
    value = getattr(config, name, None)
    return 1.0 if value is None else value


def _joined(params: Params, more: Params) -> Params:
    return params | more | {side: params[side] | more.get(side, {}) for side in ("users", "items")}


# Retrieving.


def _retriever(config: Settings, params: Params) -> Params:
    """The params of `trust-dae`. The published autoencoder is trained without friends, so it is given none."""
    return params if config.residual else _joined(params, {"users": {"friends": params["users"]["friends"][:, :0]}})


def _shortlists(config: Settings, params: Params, vectors: np.ndarray, rows: Histories) -> np.ndarray:
    """For each of `rows`, its best `rescored` unseen items of the pool by the autoencoder's score, or −1."""
    items, pool = params["items"], params["pool"]
    table, bias = items["factors"][pool].T, np.where(pool >= 0, items["bias"][pool], -np.inf).astype(np.float32)
    position = np.full(len(items["bias"]), -1)
    position[pool[pool >= 0]] = np.flatnonzero(pool >= 0)
    found, height = np.empty((len(vectors), min(config.rescored, len(pool))), np.int32), _SCORES_AT_ONCE // len(pool)
    for first in range(0, len(vectors) if config.rescored else 0, height):
        block = slice(first, first + height)
        scores = vectors[block] @ table + bias
        seen = position[rows.columns[spans(rows.start[block], rows.length[block])]]
        scores[np.repeat(np.arange(len(scores)), rows.length[block])[seen >= 0], seen[seen >= 0]] = -np.inf
        best = np.argpartition(scores, -found.shape[1], axis=1)[:, -found.shape[1] :]
        found[block] = np.where(np.take_along_axis(scores, best, axis=1) > -np.inf, pool[best], -1)
    return found


def _retrieve(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Params:
    """`params`, but for the network."""
    pool = np.argsort(-data.item_counts, kind="stable")[:_POOL].astype(np.int32)
    params = _joined(trust_dae.tables(config, data, earlier), examples.facts(config, data, earlier["trust"]))
    params["pool"] = np.where(data.item_counts[pool] > 0, pool, -1)
    users = _retriever(config, params)["users"]
    blocks = np.array_split(np.arange(data.user_slots), -(-data.user_slots // 4096))
    vectors = np.concatenate([trust_dae.user_vectors(config, users, block) for block in blocks], dtype=np.float32)
    return _joined(params, {"users": {"shortlist": _shortlists(config, params, vectors, Histories.by_user(data))}})


# Training the network.


class Inputs(NamedTuple):
    """`fixed` params, and the `embeddings` to fine-tune."""

    fixed: Params
    embeddings: Params
    source: examples.Source


def _prepare(network: Network, config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    tuned = {} if config.residual else network.embeddings(earlier)
    return Inputs(earlier["shortlists"], tuned, examples.Source.of(data))


def loss_of(params: Params, config: Any, batch: examples.Batch, scores: Array, read: Mapping[Any, Array]) -> Array:
    """The loss of `nais` and `conv-fm`: a softmax with `residual`, or else cross-entropy, plus ½·network_reg·‖θ‖².

    As published, θ takes in the embeddings too. `read` gives the rows that the batch reads of each (side, table).
    """
    squares = optax.tree.norm(params["net"], squared=True)
    if config.residual:
        return examples.mean_loss(batch, examples.softmax_errors(scores, batch), config.network_reg * squares)
    squares += sum(examples.squared_norm(params[side][name], rows) for (side, name), rows in read.items())
    errors = optax.sigmoid_binary_cross_entropy(scores, batch.label)
    return examples.mean_loss(batch, errors, config.network_reg * squares)


def optimizer(config: Any) -> optax.GradientTransformation:
    """Adam at `learning_rate`."""
    return optax.adam(config.learning_rate)


def _init(network: Network, config: Settings, inputs: Inputs, key: Array) -> descent.State:
    net = network.init(key, config, examples.sizes_of(inputs.fixed))
    return descent.init(config.parts.optimizer(config), inputs.embeddings | {"net": net})


def _step(config: Settings, inputs: Inputs, state: descent.State, key: Array) -> tuple[descent.State, Info]:
    source, (order_key, key) = inputs.source, noise.split(key)
    make_batch = examples.against_guesses if config.residual else examples.against_negatives
    users = source.count.clip(max=_USERS_IN_A_RESIDUAL_EPOCH) if config.residual else source.count
    size = min(config.batch_size, len(source.active))

    def draw(picks: Array, mask: Array, key: Array) -> examples.Batch:
        user = jnp.where(mask, source.active[noise.shuffled(order_key, picks, source.count)], -1)
        return make_batch(config, inputs.fixed, source, user, key)._replace(examples=source.count)

    def loss(trained: Params, batch: examples.Batch, key: Array) -> Array:
        # A short last batch counts for less.
        return config.parts.loss(_joined(inputs.fixed, trained), config, batch, key) * batch.mask.mean()

    state, total = descent.minimise(
        config.parts.optimizer(config), state, key, examples=users, batch_size=size, draw=draw, loss=loss
    )
    return state, {"loss": total * size / users}


def _export(config: Settings, inputs: Inputs, state: descent.State) -> Params:
    return _joined(inputs.fixed, state.weights)


def _stages(network: Network, defaults: Config) -> Callable[[Settings], list[Stage]]:
    trust, mixing = (_NO_TRUST, ()) if network.trust is None else (network.trust, ("trust_weight",))
    retrieve = Stage("shortlists", _retrieve, reads=("rescored", "attention_history", "residual", *mixing))
    reads = tuple(field.name for field in dataclasses.fields(defaults) if field.name not in network.shares)
    prepare, init = functools.partial(_prepare, network), functools.partial(_init, network)
    train = Stage("network", prepare, init, _step, _export, reads=reads, stops_early=True)
    published = [trust, embeddings.USERS, *network.encoders, retrieve, train]
    residual = [trust, embeddings.core(*mixing), retrieve, train]

    def stages(config: Settings) -> list[Stage]:
        if not config.rescored and config.parts != network.parts:
            raise UserError("With rescored=0 no network is trained, so a swapped loss or optimizer would do nothing.")
        chosen = residual if config.residual else published
        return chosen if config.rescored else chosen[:-1]

    return stages


# Serving.


def _rescore(network: Network, config: Settings, params: Params, user: Array, candidates: Array) -> Array:
    most = max(1, cores.suited().network_pairs // candidates.shape[1])
    together = math.gcd(len(user), 1 << most.bit_length() - 1)
    blocks = user.reshape(-1, together), candidates.reshape(-1, together, candidates.shape[1])
    scores = lax.map(lambda block: network.score(params, config, examples.for_users(params, *block)), blocks)
    return (scores if config.residual else jax.nn.sigmoid(scores)).reshape(candidates.shape)


def _unlisted(score: Callable[..., Array], config: Settings, params: Params, query: Query) -> Array:
    scores = score(config, _retriever(config, params), query)
    return scores if config.residual else jax.nn.log_sigmoid(scores)


def _score_pairs(network: Network, config: Settings, params: Params, query: Query) -> Array:
    scores = _unlisted(trust_dae.score_pairs, config, params, query)
    if not config.rescored:
        return scores
    listed = jnp.any(params["users"]["shortlist"][query.user] == query.item[:, None], axis=1)
    return jnp.where(listed, _rescore(network, config, params, query.user, query.item[:, None])[:, 0], scores)


def _score_items(network: Network, config: Settings, params: Params, query: Query) -> Array:
    scores = _unlisted(trust_dae.score_items, config, params, query)
    if not config.rescored:
        return scores
    shortlist = params["users"]["shortlist"][query.user]
    place = jnp.arange(len(shortlist))[:, None], jnp.where(shortlist >= 0, shortlist, scores.shape[1])
    return scores.at[place].set(_rescore(network, config, params, query.user, shortlist), mode="drop")


def _describe(config: Settings, params: Params) -> dict[str, Any]:
    count, pool = params["users"]["shortlist"].shape[1], np.count_nonzero(params["pool"] >= 0)
    return {"lists": f"the network rescores each user's best {min(count, pool)} of the {pool:,} most popular items"}


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    if not config.residual:
        raise UserError("With residual=False this model cannot fold users in. Train it again with their rows included.")
    found, codes = trust_dae.fold_in(config, params, newcomers), params["users"]["code"].copy()
    codes[newcomers.users] = found["code"]
    friends = found.get("friends", params["users"]["friends"][newcomers.users])
    vectors = trust_dae.with_friends(config, found["code"], codes, friends).astype(np.float32)
    rows = Histories.of(newcomers.owner, newcomers.rows.item, len(newcomers.users))
    history, shortlist = histories.capped(rows, config.attention_history), _shortlists(config, params, vectors, rows)
    return found | {"length": rows.length, "history": history, "shortlist": shortlist}


def model(name: str, summary: str, defaults: Config, network: Network, **paper: Any) -> Model:
    """The model that rescores with `network`. `paper` has its own published settings."""
    return Model(
        name=name,
        summary=summary,
        config=defaults,
        tasks=("ranking",),
        stages=_stages(network, defaults),
        score_pairs=functools.partial(_score_pairs, network),
        score_items=functools.partial(_score_items, network),
        fold_in=_fold_in,
        describe=_describe,
        uses=("items",),
        presets={"paper": _PUBLISHED | dict.fromkeys(network.shares, 1.0) | paper},
        settle=lambda config, data: {} if config.rescored else dict.fromkeys(network.shares, 0.0),
        # The shares come first, while the stages that they reuse are still kept.
        choices=dict.fromkeys(network.shares, _SHARES) | {"reg": trust_dae.PENALTIES},
        space=trust_dae.SPACE,
        parts=network.parts,
    )
