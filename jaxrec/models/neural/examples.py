"""What a rescoring network reads and learns from. An example is one user, some of their history and some candidates.

As published, the candidates are some of the user's items and sampled negatives. For a residual network, part of the
history is hidden, and the candidates are the core's own best guesses from the rest.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.contract import Params, Sizes
from jaxrec.models.neural import item_attributes, trust_dae
from jaxrec.models.neural.combined_trust import Trust
from jaxrec.models.neural.item_attributes import Attributes
from jaxrec.ops import histories, negatives, noise
from jaxrec.ops.histories import Histories
from jaxrec.ops.topk import top_k

_POSITIVES = 8
_GUESSES = 32
_GUESS_AMONG = 4096
_LONG_TABLE = 16  # times the rows that a batch reads


class Batch(NamedTuple):
    """b examples. An index of −1 is padding. `batch._replace(candidates=...)` gives other items to score.

    Attributes:
        user: int32 (b,).
        history: int32 (b, h): some of the user's items.
        length: int32 (b,): how many items the user has in all.
        friends: int32 (b, n): the users whom they trust most.
        strength: (b, n, 1 + categories): each link's combined trust, over all items and then within each category.
        candidates: int32 (b, c).
        label: bool (b, c): which candidates the user has.
        mask: bool (b,): which examples count in a loss.
        code: None, or (b, d): what stands in for the user's code while part of their history is hidden.
        attributes: those of every item.
        category: int32 (items,): each item's position in `strength`.
        examples: how many the whole data has. They share the penalty.
    """

    user: Any
    history: Any
    length: Any
    friends: Any
    strength: Any
    candidates: Any
    label: Any
    mask: Any
    code: Any
    attributes: Attributes
    category: Any
    examples: Any

    def rows(self, keep: Any) -> Batch:
        """A minibatch: the examples at `keep`."""
        own = {name: getattr(self, name) for name in self._fields[: self._fields.index("attributes")]}
        return self._replace(**jax.tree.map(lambda field: field[keep], own))

    def in_history(self) -> Array:
        """bool (b, c, h): the past items that each candidate may attend to, which are all but itself."""
        return (self.history[:, None] >= 0) & (self.history[:, None] != self.candidates[..., None])


class Source(NamedTuple):
    """What examples are drawn from.

    Attributes:
        rows: each user's items, named by their place in `by_popularity`, where the first `rated` have rows.
        active: the users with rows first; `count` says how many there are.
    """

    rows: Histories
    by_popularity: Any
    rated: Any
    active: Any
    count: Any

    @classmethod
    def of(cls, data: Dataset) -> Source:
        order = np.argsort(-data.item_counts, kind="stable").astype(np.int32)
        return cls(
            rows=Histories.of(data.user, np.argsort(order)[data.item], data.user_slots),
            by_popularity=order,
            rated=np.int32(np.count_nonzero(data.item_counts)),
            active=np.argsort(data.user_counts == 0, kind="stable").astype(np.int32),
            count=np.int32(np.count_nonzero(data.user_counts)),
        )


def facts(config: Any, data: Dataset, links: Trust) -> Params:
    """The part of a fitted model's params that is not learnt, from which `for_users` makes batches."""
    rows, (index, value, fields) = Histories.by_user(data), item_attributes.of(data)
    history = histories.capped(rows, config.attention_history)
    return {
        "users": {"friends": links.friends, "strength": links.strength, "length": rows.length, "history": history},
        "items": {"index": index, "value": value, "category": links.category},
        "fields": fields,
        "features": np.zeros(item_attributes.count(data), bool),
    }


def sizes_of(params: Params) -> Sizes:
    return Sizes(len(params["users"]["length"]), len(params["items"]["index"]), len(params["features"]))


def for_users(params: Params, user: Any, candidates: Any) -> Batch:
    """A batch with no positive label, to score `candidates` (b, c) for `user` (b,)."""
    items = params["items"]
    return Batch(
        user=user,
        **{name: params["users"][name][user] for name in ("history", "length", "friends", "strength")},
        candidates=candidates,
        label=jnp.zeros(candidates.shape, bool),
        mask=user >= 0,
        code=None,
        attributes=Attributes(items["index"], items["value"], params["fields"]),
        category=items["category"],
        examples=len(user),
    )


def _with_negatives(config: Any, params: Params, source: Source, user: Any, own: Any, mask: Any, key: Array) -> Batch:
    """The candidates are `own` (b, 8) where `mask`, then `negatives` sampled items for each."""
    others, usable = negatives.sample(key, source.rows, user, _POSITIVES * config.negatives, source.rated)
    mask = jnp.hstack([mask, jnp.repeat(mask & usable, config.negatives, axis=1)])
    candidates = jnp.where(mask, source.by_popularity[jnp.hstack([own, others])], -1)
    return for_users(params, user, candidates)._replace(label=mask & (jnp.arange(mask.shape[1]) < _POSITIVES))


def against_negatives(config: Any, params: Params, source: Source, user: Array, key: Array) -> Batch:
    keys = noise.split(key, 3)
    history, _, in_history = histories.padded(source.rows, user, config.attention_history, keys[0])
    own, _, is_own = histories.padded(source.rows, user, _POSITIVES, keys[1])
    batch = _with_negatives(config, params, source, user, own, is_own, keys[2])
    return batch._replace(history=jnp.where(in_history, source.by_popularity[history], -1))


def against_guesses(config: Any, params: Params, source: Source, user: Array, key: Array) -> Batch:
    list_key, hiding_key = noise.split(key)
    users, items, pool = params["users"], params["items"], source.by_popularity[:_GUESS_AMONG]
    place, _, mask = histories.padded(source.rows, user, config.attention_history, list_key)
    shown, history = mask & (noise.uniform(hiding_key, mask.shape) >= config.noise), source.by_popularity[place]
    code = trust_dae.shown_code(items["encoder"][history], shown, source.rows.length[user])
    mixed = trust_dae.with_friends(config, code, users["code"], users["friends"][user])
    # 0 for an item that the user lacks, 2 for a hidden one, and 1 for the rest of theirs.
    hidden = jnp.arange(len(user))[:, None], jnp.where(mask & ~shown, place, len(pool))
    held = histories.dense(source.rows, user, len(pool)).at[hidden].set(2, mode="drop")
    eligible = (held != 1) & (jnp.arange(len(pool)) < source.rated)
    scores = jnp.where(eligible, mixed @ items["factors"][pool].T + items["bias"][pool], -jnp.inf)
    scores, best = top_k(scores, _GUESSES)
    batch = for_users(params, user, jnp.where(scores > -jnp.inf, pool[best], -1))
    label = jnp.take_along_axis(held, best, axis=1) == 2
    return batch._replace(history=jnp.where(shown, history, -1), label=label, code=code)


def every_row(config: Any, params: Params, source: Source) -> Batch:
    """Examples in which each of a user's items is a positive once, and is then left out of the history."""
    length = source.rows.length
    counts = np.maximum(-(-length // _POSITIVES), length.clip(max=2))  # two or more, so that some history is left
    user = np.repeat(np.arange(len(length), dtype=np.int32), counts)
    nth = np.arange(len(user)) - np.searchsorted(user, user)
    place = nth[:, None] + counts[user, None] * np.arange(_POSITIVES)
    mask = place < length[user, None]
    own = source.rows.columns[mask * (source.rows.start[user, None] + place)]
    batch = jax.jit(lambda *given: _with_negatives(config, *given))(params, source, user, own, mask, jax.random.key(0))
    history, positives = params["users"]["history"][user], np.where(mask, source.by_popularity[own], -1)
    is_positive = (history[..., None] == positives[:, None]).any(axis=-1)
    return batch._replace(history=jnp.asarray(np.where(is_positive, -1, history)))


def softmax_errors(scores: Array, batch: Batch) -> Array:
    """(b, c): −log of each positive's probability, by a softmax over its example's candidates."""
    return -jnp.where(batch.label, jax.nn.log_softmax(jnp.where(batch.candidates >= 0, scores, -1e9)), 0)


def squared_norm(table: Array, rows: Array) -> Array:
    """‖table‖². Of a table far longer than the batch only the `rows` read count, so that a step skips the rest."""
    if len(table) > _LONG_TABLE * rows.size:
        return jnp.sum((rows >= 0)[..., None] * table[rows] ** 2)
    return jnp.sum(table**2)


def mean_loss(batch: Batch, errors: Array, penalty: Array) -> Array:
    """The mean over examples of the sum of their candidates' `errors` (b, c), plus one example's part of ½·penalty."""
    counted = batch.mask[:, None] & (batch.candidates >= 0)
    return jnp.where(counted, errors, 0).sum() / batch.mask.sum().clip(1) + penalty / (2 * batch.examples)
