"""A denoising autoencoder over each user's items, with trust where there is any. It is DRAAT's core.

Code: pᵤ = Σ eⱼ / √n over the user's n items, and p̃ᵤ = (1 − w)·pᵤ + w·the mean code of the users whom u trusts.
Prediction: p̃ᵤ·qᵢ + bᵢ, where bᵢ starts at log-popularity.
Objective: each step hides part of a user's items, and predicts them by a softmax over the items not shown.
Update: Adam with weight decay, at a rate that falls along a cosine.
Rare items have no vectors of their own, and are never predicted. An unknown user is served by popularity.

`autoencoder` trains on any sparse matrix, so the code says rows and columns for users and items.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset, slots
from jaxrec.models.common import factors
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Query, Stage
from jaxrec.models.neural import combined_trust
from jaxrec.ops import descent, histories, negatives, noise
from jaxrec.ops.histories import Histories

PENALTIES = Unimodal((2.0, 0.4, 0.8, 1.4, 2.8, 4.0, 6.0, 12.0, 24.0))
SPACE = {"reg": Range(1.0, 12.0, log=True), "rank": (32, 64, 128), "noise": Range(0.3, 0.7)}
_CATALOGUE_IN_A_STEP = 2048
_FEWEST_STEPS = 8
_NEVER = -1e9


@dataclasses.dataclass(frozen=True)
class Config:
    rank: int = 64
    epochs: int = 25
    learning_rate: float = 0.025
    batch_size: int = 128
    reg: float | None = None
    noise: float = bounded(0.4, low=0.01, high=0.99)
    max_history: int = bounded(64, low=2, high=4096)
    min_count: int = bounded(2, low=1)
    trust_weight: float = bounded(0.25, high=1)
    friends: int = bounded(16, low=1, high=256)
    trust_threshold: float = bounded(0.0, high=1)


class Schedule(NamedTuple):
    """The config fields that pace the autoencoder. A model that also trains a network names them otherwise."""

    epochs: str = "epochs"
    learning_rate: str = "learning_rate"
    batch_size: str = "batch_size"


class Inputs(NamedTuple):
    """A sparse matrix to encode.

    Attributes:
        active: the rows with entries first; `count` says how many there are.
        prior: each column's log-popularity.
        by_popularity: the columns, most entries first.
        place: each column's row in the tables. Rare columns share the last, which stays 0.
        kept: one for each row of the tables: 1, or 0 for the last.
        attributes: None, or (index, value, features). The first two are (columns, F), into a table as long as the last.
        friends: (rows, n), −1 for none.
    """

    rows: Histories
    active: Any
    count: Any
    prior: Any
    by_popularity: Any
    place: Any
    kept: Any
    attributes: Any
    friends: Any


def inputs_of(rows: Histories, width: int, min_count: int = 1, attributes: Any = None, friends: Any = None) -> Inputs:
    """`attributes` is (index, value), whose vectors are added to each column's own."""
    counts = np.bincount(rows.columns[: rows.length.sum()], minlength=width)
    order, common = np.argsort(-counts, kind="stable").astype(np.int32), int(np.sum(counts >= min_count))
    place = np.full(width, slots(common) - 1, np.int32)
    place[order[:common]] = np.arange(common)
    return Inputs(
        rows=rows,
        active=np.argsort(rows.length == 0, kind="stable").astype(np.int32),
        count=np.int32(np.count_nonzero(rows.length)),
        prior=np.log(np.float32(counts) + 0.1),
        by_popularity=order,
        place=place,
        kept=np.float32(np.arange(slots(common)) < common),
        attributes=attributes and (*attributes, np.zeros(slots(int(attributes[0].max(initial=0)) + 1), bool)),
        friends=np.zeros((len(rows.length), 0), np.int32) if friends is None else friends,
    )


def code_of(sums: Any, length: Any) -> Any:
    """p (rows, k), from the sums of `length` vectors. It takes NumPy or JAX arrays."""
    return sums / length.clip(1)[:, None] ** 0.5


def shown_code(vectors: Array, shown: Array, length: Array) -> Array:
    """An unbiased estimate of the codes of rows of `length` entries, from the `shown` ones of `vectors`."""
    return (jnp.sqrt(length) / shown.sum(axis=1).clip(1))[:, None] * jnp.sum(shown[..., None] * vectors, axis=1)


def with_friends(config: Any, own: Any, codes: Any, friends: Any) -> Any:
    """p̃, for `friends` (rows, n) that index `codes`. A row with none keeps its `own`. It takes NumPy or JAX arrays."""
    if not friends.shape[1]:
        return own
    mask = friends >= 0
    count = mask.sum(axis=1, keepdims=True)
    mean = (codes[friends] * mask[..., None]).sum(axis=1) / count.clip(1)
    return own + config.trust_weight * (count > 0) * (mean - own)


def _column_vectors(inputs: Inputs, by_attribute: Array | None, own: Array, column: Any) -> Array:
    own *= inputs.kept[inputs.place[column], None]
    if by_attribute is None:
        return own
    index, value = (each[column] for each in inputs.attributes[:2])
    return own + sum(value[..., n, None] * by_attribute[index[..., n]] for n in range(index.shape[-1]))


def _batch_size(schedule: Schedule, config: Settings, inputs: Inputs) -> int:
    return min(getattr(config, schedule.batch_size), len(inputs.active) // _FEWEST_STEPS)


def _optimizer(schedule: Schedule, config: Settings, inputs: Inputs) -> optax.GradientTransformation:
    steps = getattr(config, schedule.epochs) * descent.batches(inputs.count, _batch_size(schedule, config, inputs))

    def rate(step: Any) -> Array:  # optax's own cosine cannot take a traced length
        return getattr(config, schedule.learning_rate) * (1 + jnp.cos(jnp.pi * step / jnp.maximum(steps, 1))) / 2

    return optax.chain(optax.add_decayed_weights(config.reg / jnp.maximum(inputs.count, 1)), optax.adam(rate))


def _init(schedule: Schedule, config: Settings, inputs: Inputs, key: Array) -> descent.State:
    """The decoder's last column is the bias."""
    widths = {"encoder": config.rank, "decoder": config.rank + 1}
    tables, net = {}, {}
    for (name, width), each in zip(widths.items(), noise.split(key), strict=True):
        tables[name] = 0.01 * noise.normal(each, (len(inputs.kept), width))
        net[name] = inputs.attributes and jnp.zeros((len(inputs.attributes[2]), width))
    return descent.init(_optimizer(schedule, config, inputs), {"tables": tables, "net": net})


def _catalogue(inputs: Inputs, row: Array, key: Array) -> tuple[Array, Array]:
    """The columns that stand for all in the softmax, and what each row adds to their logits.

    They are the most popular, then an even sample of the rest. A row's own columns are left out.
    """
    total, length = jnp.sum(inputs.kept).astype(jnp.int32), min(len(inputs.place), _CATALOGUE_IN_A_STEP)
    place, stands_for = negatives.catalogue(key, total, _CATALOGUE_IN_A_STEP, length)
    catalogue = inputs.by_popularity[place]
    position = jnp.full(len(inputs.place), length).at[catalogue].set(jnp.arange(length))

    def leave_out(offsets: Array, owner: Array, entry: Array, mask: Array) -> Array:
        where = jnp.where(mask, position[inputs.rows.columns[entry]], length)
        return offsets.at[owner[:, None], where].set(_NEVER, mode="drop")

    offsets = jnp.where(stands_for > 0, jnp.log(stands_for), _NEVER) + inputs.prior[catalogue]
    return catalogue, histories.each_tile(inputs.rows, row, leave_out, jnp.broadcast_to(offsets, (len(row), length)))


def _step(
    schedule: Schedule, config: Settings, inputs: Inputs, state: descent.State, key: Array
) -> tuple[descent.State, Info]:
    # Friends' codes are found once an epoch, and pass no gradient.
    codes = _export(config, inputs, state)["codes"] if inputs.friends.shape[1] else None

    def draw(picks: Array, key: Array) -> tuple[descent.Lookups, Any]:
        row, (list_key, catalogue_key) = inputs.active[picks], noise.split(key)
        column, value, mask = histories.padded(inputs.rows, row, config.max_history, list_key)
        catalogue, offsets = _catalogue(inputs, row, catalogue_key)
        own, others = inputs.place[column], inputs.place[catalogue]
        return {"encoder": own, "decoder": (own, others)}, (row, column, value, mask, catalogue, offsets)

    def loss(net: Any, vectors: descent.Lookups, batch: Any, key: Array) -> Array:
        row, column, value, mask, catalogue, offsets = batch
        shown = mask & (noise.uniform(key, mask.shape) >= config.noise)
        hidden = mask & ~shown & (inputs.kept[inputs.place[column]] > 0)
        encoder = _column_vectors(inputs, net["encoder"], vectors["encoder"], column)
        targets = _column_vectors(inputs, net["decoder"], vectors["decoder"][0], column)
        others = _column_vectors(inputs, net["decoder"], vectors["decoder"][1], catalogue)

        code = shown_code(value[..., None] * encoder, shown, inputs.rows.length[row])
        code = jnp.pad(with_friends(config, code, codes, inputs.friends[row]), ((0, 0), (0, 1)), constant_values=1)
        logits = jnp.sum(code[:, None] * targets, axis=-1) + inputs.prior[column]
        rest = jax.nn.logsumexp(code @ others.T + offsets, axis=1)
        total = jnp.logaddexp(rest, jax.nn.logsumexp(jnp.where(hidden, logits, _NEVER), axis=1))[:, None]
        return jnp.sum(hidden * (total - logits), axis=1)

    batches = {"examples": inputs.count, "batch_size": _batch_size(schedule, config, inputs)}
    state, value = descent.epoch(_optimizer(schedule, config, inputs), state, key, **batches, draw=draw, loss=loss)
    return state, {"loss": value}


def _export(config: Settings, inputs: Inputs, state: descent.State) -> Params:
    encoder, decoder = (
        _column_vectors(inputs, state.weights["net"][name], state.weights["tables"][name][inputs.place], slice(None))
        for name in ("encoder", "decoder")
    )
    codes = code_of(histories.times(inputs.rows, jnp.arange(len(inputs.active)), encoder), inputs.rows.length)
    return {"codes": codes, "encoder": encoder, "decoder": decoder[:, :-1], "bias": decoder[:, -1] + inputs.prior}


@functools.cache  # the same functions for every stage, which then share compiled code
def _training(schedule: Schedule) -> tuple[Any, Any]:
    return functools.partial(_init, schedule), functools.partial(_step, schedule)


def autoencoder(name: str, prepare: Callable[..., Inputs], schedule: Schedule, *also_reads: str) -> Stage:
    """A stage that encodes the matrix from `prepare`. It exports `codes`, `encoder`, `decoder` and `bias`."""
    reads = ("rank", *schedule, "reg", "noise", "max_history", *also_reads)
    return Stage(name, prepare, *_training(schedule), _export, epochs=schedule.epochs, reads=reads)


def _links(config: Settings, data: Dataset, earlier: Any) -> combined_trust.Trust:
    return combined_trust.none(data) if data.trust is None else combined_trust.of(config, data, implicit=False)


def _histories(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    return inputs_of(Histories.by_user(data), data.item_slots, config.min_count, friends=earlier["trust"].friends)


def tables(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Params:
    """`params`, from the stages "trust" and "user encoder"."""
    learnt, links = jax.device_get(earlier["user encoder"]), earlier["trust"]
    trust = {"friends": links.friends, "strength": links.strength, "degrees": combined_trust.degrees(data)}
    return {
        "users": {"code": learnt["codes"], **trust},
        "items": {"factors": learnt["decoder"], "bias": learnt["bias"], "encoder": learnt["encoder"]},
        "heaviest_link": np.float32(1 if data.trust is None else data.trust.weight.max(initial=1e-30)),
    }


def user_vectors(config: Settings, users: Mapping[str, Any], user: Any) -> Any:
    """p̃ of some users, from `params["users"]`."""
    return with_friends(config, users["code"][user], users["code"], users["friends"][user])


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    users, items = user_vectors(config, params["users"], query.user), params["items"]
    return jnp.sum(users * items["factors"][query.item], axis=-1) + items["bias"][query.item]


def score_items(config: Settings, params: Params, query: Query) -> Array:
    return user_vectors(config, params["users"], query.user) @ params["items"]["factors"].T + params["items"]["bias"]


def _vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users = user_vectors(config, params["users"], slice(None))
    return jnp.zeros(len(users)), *factors.with_item_bias(users, params["items"])


def fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    rows, encoder = Histories.of(newcomers.owner, newcomers.rows.item, len(newcomers.users)), params["items"]["encoder"]
    code = code_of(histories.as_sparse(rows, len(encoder)) @ encoder, rows.length).astype(np.float32)
    if not params["users"]["friends"].shape[1]:
        return {"code": code}
    has_code = params["users"]["code"].any(axis=1)
    has_code[newcomers.users] = code.any(axis=1)
    return {"code": code} | combined_trust.fold_in(config, params, newcomers, has_code)


TRUST_DAE = Model(
    name="trust-dae",
    summary="A denoising autoencoder over each user's items, mixed with those of trusted users",
    config=Config(),
    tasks=("ranking",),
    stages=(
        Stage("trust", _links, reads=("friends", "trust_threshold")),
        autoencoder("user encoder", _histories, Schedule(), "min_count", "trust_weight"),
        Stage("tables", tables, reads=()),
    ),
    score_pairs=score_pairs,
    score_items=score_items,
    vectors=_vectors,
    fold_in=fold_in,
    uses=("trust",),
    settle=lambda config, data: {"trust_weight": 0.0} if data.trust is None else {},
    choices={"reg": PENALTIES},
    space=SPACE | {"trust_weight": Range(0.05, 0.6)},
)
MODELS = (TRUST_DAE,)
