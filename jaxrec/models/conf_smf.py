"""Conf-SMF: matrix factorisation that weighs each rating by a confidence, and ties each user to their friends.

Hao, Zhang and Cheng, socialized matrix factorisation with user rating preference confidence. The text that we had has
lost its equations, so these follow its prose, under its section numbers. There are M users, N items and k factors.

    params = {"users": {"factors": P (M, k), "bias": (M,)}, "items": {"factors": Q (N, k), "bias": (N,)}}

The default standardises the ratings, adds biases, and minimises `loss` by ridge solves; `preset="paper"` takes `step`.
`common.friends` finds the friends (§1.2), and `social.conf_smf_stages` makes a `Model` of these functions.

Example:
    >>> from jaxrec.models import conf_smf
    >>> config, key = conf_smf.Config(rank=4, friends_by="correlation"), jax.random.key(0)
    >>> sizes, batch = conf_smf.prepare(config, jaxrec.datasets.load("demo"))
    >>> params = conf_smf.init(key, config, sizes)
    >>> gradients = jax.jit(lambda params: jax.grad(conf_smf.loss)(params, config, batch, key))(params)
    >>> gradients["users"]["factors"].shape == (sizes.users, 4)
    True
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy import optax

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models.common import factors
from jaxrec.models.common.friends import find_friends
from jaxrec.models.config import bounded
from jaxrec.models.contract import Params
from jaxrec.ops import layouts, noise
lazy from jaxrec.ops import descent

PIECE = 8  # how many of one user's ratings make a row of a batch
_OF_A_PIECE = ("user", "item", "rating", "confidence", "mask", "share")


@dataclasses.dataclass(frozen=True)
class FactorConfig:
    """The settings that Conf-SMF shares with its rivals.

    Attributes:
        reg: the paper's λ.
        reg_per_rating: added to `reg` once for each of a user's or item's ratings.
        standardise: whether ratings are centred and divided by their deviation first.
        solver: "ridge" sweeps over users and items with the row solver, in `solver_steps` conjugate-gradient steps or,
            with 0, exactly. The others take gradient steps on `batch_size` pieces at a time, and alone read
            `learning_rate` (η), `momentum` (β) and `patience`.
    """

    rank: int = 16
    epochs: int = 10
    reg: float = 11.0
    reg_per_rating: float = 0.02
    biases: bool = True
    standardise: bool = True
    solver: Literal["ridge", "momentum", "adam"] = "ridge"
    solver_steps: int = bounded(2, high=32)
    learning_rate: float = 0.01
    momentum: float = bounded(0.9, high=0.9999)
    batch_size: int = 256
    patience: int = 5


@dataclasses.dataclass(frozen=True)
class Config(FactorConfig):
    """
    Attributes:
        confidence: the paper's a; 0 switches it off.
        relative: whether a rating's confidence is relative to its user's mean.
        unit_confidence: whether confidences are scaled to a mean of 1, so that they leave the penalties' meaning alone.
        refit_biases: whether the biases are fitted again, unweighted, at the end.
        friend_weight: the paper's α; 0 switches friends off, and finds none.
        bias_tie: the share of `friend_weight` that also ties friends' biases.
        friends_by: nearest on random walks, or by the correlation of their ratings.
        walk_epochs: walks from each user.
        walk_rank: the length of a user's skip-gram vector.
        link_share: the probability that a step follows a trust link, in either direction, where the user has one.
    """

    reg: float = 8.5
    confidence: float = 0.3
    relative: bool = True
    unit_confidence: bool = True
    refit_biases: bool = True
    friends: int = bounded(10, 1, 256)
    friend_weight: float = 0.1
    bias_tie: float = 0.5
    friends_by: Literal["walks", "correlation"] = "walks"
    walk_epochs: int = bounded(10, 1, 10_000)
    walk_length: int = bounded(20, 2, 256)
    walk_rank: int = bounded(20, 1, 1024)
    window: int = bounded(5, 1, 256)
    link_share: float = bounded(0.5, high=1)


class Sizes(NamedTuple):
    """The rows of P and of Q, and the mean standardised rating that their product must supply."""

    users: int
    items: int
    level: float = 0.0


class Batch(NamedTuple):
    """n pieces, each up to 8 ratings of one user.

    To score other pairs, replace `user` and `item` with flat arrays of their positions in the training data's
    `user_ids` and `item_ids`, or −1 for an unknown id.

    Attributes:
        user: (n,).
        item, rating, confidence, mask: (n, 8). `confidence` and `mask` are 0 in padding.
        share: (n,): 1 over the user's number of pieces, so that their own penalties count once. 0 in padding.
        count: how many pieces come before the padding.
        friends: (M, friends): H(u) for each user, with −1 for none.
        item_counts: (N,), each item's number of ratings.
        mean, scale: a rating is mean + scale·z.
        bias_penalties: (2,), the users' and the items'.
    """

    user: Any
    item: Any
    rating: Any
    confidence: Any
    mask: Any
    share: Any
    count: Any
    friends: Any
    item_counts: Any
    mean: Any
    scale: Any
    bias_penalties: Any


def confidence(config: Config, rating: Any, user_mean: Any) -> Any:
    """§1.1: c = 1 + a·r / r̄ᵤ. Without `relative` it is the rival CFI's equation 2, c = 1 + a·r.

    `rating` and `user_mean` are NumPy arrays with one value a rating, on a scale moved to lie above 0.
    """
    return 1 + config.confidence * rating / (user_mean if config.relative else 1)


def positive(rating: np.ndarray, scale: Any) -> np.ndarray:
    """Ratings for `confidence`. A `scale` (lowest, highest) that reaches 0 is moved to start at a fifth of its top."""
    low, high = scale
    return np.maximum(rating, low) + (0 if low > 0 else (high - low or 1) / 4 - low)


def weigh(config: Config, data: Dataset, confidence: Callable[..., Any] = confidence) -> tuple[np.ndarray, float]:
    """Each rating's confidence, and what they were all divided by: their mean with `unit_confidence`, or else 1."""
    rating = positive(data.labels, data.scale)
    user_mean = data.sum_by(data.user, rating, data.user_slots)[data.user] / data.user_counts[data.user]
    weights = np.zeros(len(data)) + np.asarray(confidence(config, rating, user_mean))
    mean, negative = data.mean(weights), data.mean(weights < 0)
    if negative or not 0 < mean < np.inf:
        raise UserError("The confidence function must give finite weights, none below 0 and some above.")
    unit = mean if config.unit_confidence else 1.0
    return weights / unit, unit


def make_batch(data: Dataset, start: factors.Start, weights: np.ndarray, friends: np.ndarray, linked: Any) -> Batch:
    """All of `data`, on the host. `linked` (M,) marks the users who need a piece even if they have no rating."""
    rating = data.labels.astype(np.float32)
    pieces = layouts.in_pieces(data, PIECE, linked, item=data.item, rating=rating, confidence=weights)
    fixed = {"mean": start.mean, "scale": start.scale, "bias_penalties": start.biases.penalties}
    return Batch(**pieces, **fixed, friends=friends, item_counts=np.float32(data.item_counts))


def prepare(
    config: Config, data: Dataset, seed: int = 0, friends: Any = None, confidence: Callable[..., Any] = confidence
) -> tuple[Sizes, Batch]:
    """All of `data` as one batch. This fixes the confidences, and finds the `friends` unless they are given."""
    friends = find_friends(config, data, seed) if friends is None else np.asarray(friends, np.int32)
    start = factors.start(data, biases=config.biases, standardise=config.standardise)
    batch = make_batch(data, start, weigh(config, data, confidence)[0], friends, (friends >= 0).any(axis=1))
    return Sizes(data.user_slots, data.item_slots, float(start.level)), jax.device_put(batch)


def init(key: Array, config: FactorConfig, sizes: Sizes) -> Params:
    """Random factors about the point where pᵤ·qᵢ is the mean rating, and zero biases."""
    level, (user_key, item_key) = jnp.sqrt(jnp.abs(sizes.level) / config.rank), noise.split(key)
    p = level + 0.1 * noise.normal(user_key, (sizes.users, config.rank))
    q = jnp.sign(sizes.level) * level + 0.1 * noise.normal(item_key, (sizes.items, config.rank))
    return {"users": {"factors": p, "bias": jnp.zeros(len(p))}, "items": {"factors": q, "bias": jnp.zeros(len(q))}}


def rows(side: Params, index: Array) -> Params:
    """The factors and biases of some users, or of some items."""
    return {name: table[index] for name, table in side.items()}


def predict(config: FactorConfig, user: Params, items: Params) -> Array:
    """ẑ = pᵤ·qᵢ, plus bᵤ + bᵢ with `biases`, for one user and one or more items."""
    taste = items["factors"] @ user["factors"]
    return taste + user["bias"] + items["bias"] if config.biases else taste


def score(params: Params, config: FactorConfig, batch: Batch) -> Array:
    """r̂ = mean + scale·ẑ, shaped as `batch.item` is."""
    users, items = rows(params["users"], batch.user), rows(params["items"], batch.item)
    return batch.mean + batch.scale * jax.vmap(functools.partial(predict, config))(users, items)


def size_penalty(config: FactorConfig, user: Params, items: Params, piece: Batch) -> Array:
    """One piece's share of λ(‖P‖² + ‖Q‖²), of `reg_per_rating` and of the penalties on the biases."""
    item_shares = piece.mask / jnp.maximum(piece.item_counts[piece.item], 1)
    p_square, q_squares = jnp.sum(user["factors"] ** 2), jnp.sum(items["factors"] ** 2, axis=1)
    total = config.reg * (piece.share * p_square + item_shares @ q_squares)
    total += config.reg_per_rating * piece.mask @ (p_square + q_squares)
    if config.biases:
        on_users, on_items = piece.bias_penalties
        total += on_users * piece.share * user["bias"] ** 2 + on_items * item_shares @ items["bias"] ** 2
    return total


def user_loss(config: Config, user: Params, items: Params, friends: Params, piece: Batch) -> Array:
    """§1.3, for one piece of one user: ½Σᵢ c·(z − ẑ)² + ½λ(‖pᵤ‖² + Σᵢ‖qᵢ‖²) + ½α·Σ over f in H(u) of ‖pᵤ − p_f‖²."""
    errors = (piece.rating - piece.mean) / piece.scale - predict(config, user, items)
    distances = jnp.sum((user["factors"] - friends["factors"]) ** 2, axis=1)
    if config.biases:
        distances += config.bias_tie * (user["bias"] - friends["bias"]) ** 2
    tie = config.friend_weight * piece.share * jnp.sum(distances, where=piece.friends[piece.user] >= 0)
    return (piece.confidence @ errors**2 + size_penalty(config, user, items, piece) + tie) / 2


# For `vmap` over a batch's pieces. The other fields are the same for all of them.
EACH_PIECE = Batch(*(0 if name in _OF_A_PIECE else None for name in Batch._fields))


def loss(params: Params, config: Config, batch: Batch, key: Array | None = None) -> Array:
    """§1.3: `user_loss`, vmapped across users and summed. The losses of minibatches add up to the whole objective."""
    users, items = rows(params["users"], batch.user), rows(params["items"], batch.item)
    friends = rows(params["users"], batch.friends[batch.user])
    each_user = jax.vmap(functools.partial(user_loss, config), in_axes=(0, 0, 0, EACH_PIECE))
    return jnp.sum(each_user(users, items, friends, batch))


def optimizer(config: FactorConfig) -> Any:
    """§1.3 with `solver="momentum"`: V ← βV + (1 − β)g, then θ ← θ − ηV. Otherwise Adam."""
    if config.solver == "momentum":
        return optax.chain(optax.ema(config.momentum, debias=False), optax.scale(-config.learning_rate))
    return optax.adam(config.learning_rate, b1=config.momentum)


def step(
    state: tuple[Params, Any],
    config: FactorConfig,
    batch: Batch,
    key: Array,
    loss: Callable[..., Array] = loss,
    optimizer: Callable[..., Any] = optimizer,
) -> tuple[tuple[Params, Any], Array]:
    """One epoch of the paper's update: for each minibatch of pieces, g = ∇`loss` and then a step of `optimizer`.

    `state` starts as `(params, optimizer(config).init(params))`. It returns the next state and the epoch's loss.
    """

    def minibatch(picks: Array, mask: Array, key: Array) -> Batch:
        picked = batch._replace(**{name: getattr(batch, name)[picks] for name in _OF_A_PIECE})
        weights = {"confidence": picked.confidence * mask[:, None], "mask": picked.mask * mask[:, None]}
        return picked._replace(**weights, share=picked.share * mask)

    (params, moments, _), total = descent.minimise(
        optimizer(config),
        descent.State(*state, jnp.int32(0)),
        key,
        examples=batch.count,
        batch_size=config.batch_size,
        draw=minibatch,
        loss=lambda params, pieces, key: loss(params, config, pieces, key),
    )
    return (params, moments), total
