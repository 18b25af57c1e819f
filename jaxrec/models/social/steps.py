"""The objective by Conf-SMF's minibatch gradient steps, and the loss that the baselines take them on.

In the ranking task each row has the label 1 and brings `negatives` unseen items with the label 0.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models import conf_smf
from jaxrec.models.common.factors import Start
from jaxrec.models.conf_smf import PIECE, Batch, rows
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.models.social import objective
from jaxrec.models.social.objective import FindTerms
from jaxrec.ops import histories, negatives, noise
from jaxrec.ops.histories import Histories

_SAMPLE = 256
_TIES_IN_A_PIECE = 10  # a user with more sees a random few of them, weighted up
State = tuple[Params, Any]


class Inputs(NamedTuple):
    """`seen` is each user's items, for ranking. `Terms.ties` are in `pairs`, or in `averages` if they are averaged."""

    batch: Batch
    start: Start
    user_counts: Any
    items: Any
    seen: Histories | None
    pairs: Histories | None
    averages: Histories | None
    kept: Params | None


def _prepare(find_terms: FindTerms, config: Any, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    terms, start, ranking = find_terms(config, data, earlier), earlier["biases"], config.task == "ranking"
    fitted, weights = objective.rows_to_fit(data.replace(rating=None) if ranking else data, start, terms)
    friends = np.zeros((data.user_slots, 0), np.int32) if terms.friends is None else terms.friends
    ties, linked = None, (friends >= 0).any(axis=1)
    if terms.ties is not None and terms.friends is None:
        ties = Histories.of_sparse(terms.ties.sorted_indices())
        linked = ties.length > 0
    return Inputs(
        conf_smf.make_batch(fitted, start, weights, friends, linked),
        start,
        np.float32(fitted.user_counts),
        np.int32(len(data.item_ids)),
        Histories.by_user(data) if ranking else None,
        None if terms.averaged else ties,
        ties if terms.averaged else None,
        terms.kept,
    )


def _popularity_bias(config: Any, inputs: Inputs) -> Array:
    """Each item's best score on its own. From zero, small data stops early before it has learnt even popularity."""
    counts = inputs.batch.item_counts
    share = (counts + 0.5) / (counts + config.negatives * counts.sum() / inputs.items + 1)
    return jax.scipy.special.logit(share) if config.loss == "logistic" else share


def _init(config: Any, inputs: Inputs, key: Array) -> State:
    """Starts from the fitted biases. An id with no rating gets no random part, so it is predicted the mean."""
    start, user_counts, item_counts = inputs.start, inputs.user_counts, inputs.batch.item_counts
    params = conf_smf.init(key, config, conf_smf.Sizes(len(user_counts), len(item_counts), start.level))
    level = jnp.sqrt(jnp.abs(start.level) / config.rank)
    users, items = params["users"], params["items"]
    users["factors"] = jnp.where(user_counts[:, None] > 0, users["factors"], level)
    items["factors"] = jnp.where(item_counts[:, None] > 0, items["factors"], jnp.sign(start.level) * level)
    users["bias"] = start.biases.users
    items["bias"] = items["bias"].at[: len(start.biases.items)].set(start.biases.items)
    if config.task == "ranking" and config.biases:
        shrink = 1.0 if config.loss == "logistic" else 0.2  # squared loss scores on a narrower scale than logits
        params = jax.tree.map(lambda table: shrink * table, params)
        params["items"]["bias"] = _popularity_bias(config, inputs)
    return params, (config.parts.optimizer or conf_smf.optimizer)(config).init(params)


def _piece_loss(config: Any, inputs: Inputs, user: Params, items: Params, tied: Any, piece: Batch) -> Array:
    """`conf_smf.user_loss` with the baselines' terms. A piece's own entries come first, and then its negatives."""
    is_link = piece.item >= len(inputs.start.biases.items)
    predicted = items["factors"] @ user["factors"] + (config.biases & ~is_link) * (user["bias"] + items["bias"])
    target = (piece.rating - piece.mean) / piece.scale
    logistic = config.task == "ranking" and config.loss == "logistic"
    errors = 2 * (jax.nn.softplus(predicted) - target * predicted) if logistic else (predicted - target) ** 2
    own, items = piece._replace(item=piece.item[:PIECE]), jax.tree.map(lambda table: table[:PIECE], items)
    total = piece.confidence @ errors
    if len(piece.item_counts) > len(inputs.start.biases.items):  # a link's vector has a penalty of its own
        shares = is_link * piece.mask / jnp.maximum(piece.item_counts[piece.item], 1)
        total += config.trust_weight * shares @ jnp.sum(items["factors"] ** 2, axis=1)
        items = items | {"factors": items["factors"] * ~is_link[:, None]}
    if tied is not None:
        others, weight = tied
        for name, strength in (("factors", 1), ("bias", config.bias_tie * config.biases)):
            gaps = user[name] - others[name]
            tension = weight @ gaps**2 if inputs.averages is None else (weight @ gaps) ** 2 / weight.sum().clip(1e-12)
            total += piece.share * strength * jnp.sum(tension)
    return (total + conf_smf.size_penalty(config, user, items, own)) / 2


def _baseline_loss(inputs: Inputs, params: Params, config: Any, batch: Batch, key: Array) -> Array:
    (tie_key, negative_key), tied = noise.split(key), None
    if inputs.seen is not None:
        drawn, unseen = negatives.sample(negative_key, inputs.seen, batch.user, PIECE * config.negatives, inputs.items)
        batch = batch._replace(
            item=jnp.hstack([batch.item, drawn]),
            rating=jnp.hstack([batch.rating, jnp.zeros(drawn.shape)]),
            confidence=jnp.hstack([batch.confidence, jnp.tile(batch.confidence, config.negatives) * unseen]),
        )
    if (ties := inputs.pairs or inputs.averages) is not None:
        others, weight, _ = histories.padded(ties, batch.user, _TIES_IN_A_PIECE, tie_key)
        tied = rows(params["users"], others), weight * jnp.maximum(ties.length[batch.user, None] / _TIES_IN_A_PIECE, 1)
    each_user = jax.vmap(functools.partial(_piece_loss, config, inputs), in_axes=(0, 0, 0, conf_smf.EACH_PIECE))
    return jnp.sum(each_user(rows(params["users"], batch.user), rows(params["items"], batch.item), tied, batch))


def _step(config: Any, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    loss = config.parts.loss or functools.partial(_baseline_loss, inputs)
    state, total = conf_smf.step(state, config, inputs.batch, key, loss, config.parts.optimizer or conf_smf.optimizer)
    return state, {"loss": total}


def _export(config: Any, inputs: Inputs, state: State) -> Params:
    params = objective.to_params(inputs.start, inputs.kept, state[0])
    if config.task == "ranking":
        # Fold-in takes its negatives from this even sample of the training items.
        params["sample"] = ((jnp.arange(_SAMPLE) + 0.5) * inputs.items / _SAMPLE).astype(jnp.int32)
    return params


def stage(find_terms: FindTerms) -> Stage:
    return Stage("factors", functools.partial(_prepare, find_terms), _init, _step, _export, stops_early=True)
