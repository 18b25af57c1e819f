"""The objective by minibatch gradient steps, vmapped across users.

An example is a piece of one user: up to eight of their rows, and their share of the user's own penalties, so that an
epoch's losses add up to the objective. "momentum" is V ← βV + (1 − β)g, θ ← θ − ηV, with g the batch's summed gradient.

In the ranking task each row has the label 1 and brings `negatives` unseen items with the label 0.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.models.social import objective
from jaxrec.models.social.objective import FindTerms, Start
from jaxrec.ops import descent, histories, negatives, noise
from jaxrec.ops.histories import Histories
from jaxrec.ops.spread import pieces, spread

_SAMPLE = 256
_ROWS_IN_A_PIECE = 8
_TIES_IN_A_PIECE = 10  # a user with more sees a random few of them, weighted up


class Inputs(NamedTuple):
    """`weights` lie as `rows.values` do. `pieces` is (n, 2), a user and the piece's first row; `count` are real."""

    rows: Histories
    weights: Any
    pieces: Any
    count: Any
    items: Any
    item_counts: Any
    start: Start
    pairs: Histories | None
    averages: Histories | None
    tie_shares: Any
    kept: Params | None


class Piece(NamedTuple):
    """`share` is 1 over the user's number of pieces. `weight` is 0 in padding."""

    target: Array
    weight: Array
    has_bias: Array
    item_penalty: Array
    user_penalty: Array
    tie_weight: Array
    share: Array


def prepare(find_terms: FindTerms, config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    terms, start = find_terms(config, data, earlier), earlier["biases"]
    rows, weight = objective.rows_to_fit(data, start, terms)
    lay_out = functools.partial(Histories.of, rows.user, rows.item, rows.user_slots, team=data.team)
    laid = lay_out(None if config.task == "ranking" else rows.labels)
    pairs = None if terms.ties is None else terms.ties.tocoo()
    ties = None if pairs is None else Histories.of(pairs.row, pairs.col, rows.user_slots, pairs.data)
    counts = np.maximum(-(-laid.length // _ROWS_IN_A_PIECE), 0 if ties is None else ties.length > 0)
    user, number = pieces(data.team, counts)
    return Inputs(
        laid,
        lay_out(weight).values,
        spread(data.team, np.column_stack([user, laid.start[user] + _ROWS_IN_A_PIECE * number])),
        np.int32(counts.sum()),
        np.int32(len(data.item_ids)),
        np.float32(rows.item_counts),
        start,
        None if terms.averaged else ties,
        ties if terms.averaged else None,
        objective.tie_shares(config.rank, terms.bias_tie),
        terms.kept,
    )


def _optimiser(config: Settings) -> optax.GradientTransformation:
    if config.solver == "adam":
        return optax.adam(config.learning_rate, b1=config.momentum)
    return optax.chain(optax.ema(config.momentum, debias=False), optax.scale(-config.learning_rate * config.batch_size))


def _popularity_bias(config: Settings, inputs: Inputs) -> Array:
    """Each item's best score on its own. From zero, small data stops early before it has learnt even popularity."""
    drawn = config.negatives * inputs.item_counts.sum() / inputs.items
    share = (inputs.item_counts + 0.5) / (inputs.item_counts + drawn + 1)
    return jax.scipy.special.logit(share) if config.loss == "logistic" else share


def init(config: Settings, inputs: Inputs, key: Array) -> descent.State:
    """Factors start where their product is the mean z, which is then the prediction for an id with no rating."""
    start, (user_key, item_key) = inputs.start, noise.split(key)
    level = jnp.append(jnp.full(config.rank, jnp.sqrt(jnp.abs(start.level) / config.rank)), 0)
    users = factors.random_table(user_key, inputs.rows.length, config.rank) + level
    items = factors.random_table(item_key, inputs.item_counts, config.rank) + jnp.sign(start.level) * level
    users, items = (
        users.at[:, -1].set(start.biases.users),
        items.at[: len(start.biases.items), -1].set(start.biases.items),
    )
    if config.task == "ranking" and config.biases:
        shrink = 1.0 if config.loss == "logistic" else 0.2  # squared loss scores on a narrower scale than logits
        users, items = shrink * users, (shrink * items).at[:, -1].set(_popularity_bias(config, inputs))
    return descent.init(_optimiser(config), {"tables": {"users": users, "items": items}, "net": {}})


def draw(config: Settings, inputs: Inputs, picks: Array, key: Array) -> tuple[descent.Lookups, Piece]:
    """Looks up each piece's user, followed by those they are tied to, and its items."""
    rows, (user, first), (tie_key, negative_key) = inputs.rows, inputs.pieces[picks].T, noise.split(key)
    entry, count = first[:, None] + jnp.arange(_ROWS_IN_A_PIECE), rows.length[user]
    real, item = entry < (rows.start[user] + count)[:, None], rows.columns[entry]
    target, weight = rows.values[entry], jnp.where(real, inputs.weights[entry], 0)
    user_bias, item_bias = jnp.where(config.biases, inputs.start.biases.penalties, 0)
    item_penalty = objective.item_penalties(config, inputs.start, item.ravel(), inputs.item_counts, item_bias)
    item_penalty = item_penalty.reshape(*item.shape, -1) * (real / jnp.maximum(inputs.item_counts[item], 1))[..., None]
    if config.task == "ranking":
        drawn, unseen = negatives.sample(negative_key, rows, user, _ROWS_IN_A_PIECE * config.negatives, inputs.items)
        weight = jnp.hstack([weight, jnp.tile(weight, config.negatives) * unseen])
        item, target = jnp.hstack([item, drawn]), jnp.hstack([target, jnp.zeros(drawn.shape)])

    users, tie_weight = user[:, None], jnp.zeros((len(user), 0))
    if (ties := inputs.pairs or inputs.averages) is not None:
        others, tie_weight, _ = histories.padded(ties, user, _TIES_IN_A_PIECE, tie_key)
        users = jnp.hstack([users, others])
        tie_weight *= jnp.maximum(ties.length[user, None] / _TIES_IN_A_PIECE, 1)
    has_bias = (item < len(inputs.start.biases.items)) & config.biases
    share = 1 / jnp.maximum(-(-count // _ROWS_IN_A_PIECE), 1)
    piece = Piece(
        target, weight, has_bias, item_penalty, objective.penalties(config, count, user_bias), tie_weight, share
    )
    return {"users": users, "items": item}, piece


def piece_loss(config: Settings, inputs: Inputs, vectors: descent.Lookups, piece: Piece) -> Array:
    own, others, items = vectors["users"][0], vectors["users"][1:], vectors["items"]
    score = items[:, :-1] @ own[:-1] + piece.has_bias * (own[-1] + items[:, -1])
    if config.task == "ranking" and config.loss == "logistic":
        errors = 2 * optax.sigmoid_binary_cross_entropy(score, piece.target)
    else:
        errors = (score - piece.target) ** 2
    if inputs.averages is None:
        tension = piece.tie_weight @ (own - others) ** 2
    else:
        tension = (piece.tie_weight @ (own - others)) ** 2 / jnp.maximum(piece.tie_weight.sum(), 1e-12)
    on_user = piece.user_penalty @ own**2 + inputs.tie_shares @ tension
    on_items = jnp.sum(piece.item_penalty * items[:_ROWS_IN_A_PIECE] ** 2)
    return (piece.weight @ errors + piece.share * on_user + on_items) / 2


def step(config: Settings, inputs: Inputs, state: descent.State, key: Array) -> tuple[descent.State, Info]:
    each_user = jax.vmap(functools.partial(piece_loss, config, inputs))
    state, loss = descent.epoch(
        _optimiser(config),
        state,
        key,
        examples=inputs.count,
        batch_size=config.batch_size,
        draw=functools.partial(draw, config, inputs),
        loss=lambda net, vectors, pieces, key: each_user(vectors, pieces),
    )
    return state, {"loss": loss * inputs.count}


def _export(config: Settings, inputs: Inputs, state: descent.State) -> Params:
    params = objective.to_params(inputs.start, inputs.kept, **state.weights["tables"])
    if config.task == "ranking":
        # Fold-in takes its negatives from this even sample of the training items.
        params["sample"] = ((jnp.arange(_SAMPLE) + 0.5) * inputs.items / _SAMPLE).astype(jnp.int32)
    return params


def stage(find_terms: FindTerms) -> Stage:
    return Stage("factors", functools.partial(prepare, find_terms), init, step, _export, stops_early=True)
