"""The one stage of FM, NFM and CFM.

The objective is the loss summed over rows, plus ½·reg·‖v‖² and ½·bias_reg·w² for each feature, plus ½·head_reg·‖θ‖² a
row for the head. A feature's penalty is shared out among its rows, so a step touches only the features it uses.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset, slots
from jaxrec.data.features import ContextCoder, item_features
from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.models.machines import network
from jaxrec.models.machines.network import Part
from jaxrec.ops import descent, negatives, noise
from jaxrec.ops.histories import Histories
from jaxrec.ops.spread import spread

_ROWS_SHARING_NEGATIVES = 64
_ROWS_TO_TRUST_UNKNOWN = 20


class Inputs(NamedTuple):
    """The training rows, as `spread` pads them.

    Attributes:
        context: (index, value), each (rows, fields).
        attributes: (index, value), each (item slots, positions).
        uses: for each kind of feature, how many rows have each one.
        usual: (fields, context slots): each value's mean in its field.
        unknown: (fields,): each field's slot for an unknown value.
    """

    rows: Any
    n_items: Any
    user: Any
    item: Any
    target: Any
    context: tuple[Any, Any]
    attributes: tuple[Any, Any]
    uses: dict[str, Any]
    usual: Any
    unknown: Any
    mean: Any
    scale: Any
    offset: Any
    histories: Histories | None


class State(NamedTuple):
    descending: descent.State
    average: descent.Weights
    epochs: Array


def _label_scale(config: Settings, data: Dataset) -> tuple[np.float32, np.float32]:
    if config.task == "rating":
        return factors.mean_and_scale(data)
    low = data.scale[0] if config.task == "click" else 0
    return np.float32(low), np.float32(1 - low)


def prepare(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    coder, features, rows, team = ContextCoder.fit(data), item_features(data), data.size, data.team
    index, value = coder.encode(data.context, len(data))
    item_uses = data.item_counts[:, None] * (features.value != 0)
    uses = {
        "users": data.user_counts,
        "items": data.item_counts,
        "context": team.total(np.bincount(index.ravel(), minlength=slots(coder.size))),
        "attributes": np.bincount(features.index.ravel(), item_uses.ravel(), slots(len(features.names))),
    }
    usual = [team.total(np.bincount(i, x, slots(coder.size)) / rows) for i, x in zip(index.T, value.T, strict=True)]
    mean, scale = _label_scale(config, data)
    target = np.ones(len(data)) if config.task == "ranking" else (data.labels - mean) / scale
    offset = data.mean(target) * (config.task != "ranking")
    if config.task == "click" and config.loss != "squared":
        offset = np.log(offset / (1 - offset + 1e-6) + 1e-6)
    one_by_one = config.task == "ranking" and config.loss != "softmax"
    return Inputs(
        rows=np.int32(rows),
        n_items=np.int32(len(data.item_ids)),
        user=spread(team, data.user),
        item=spread(team, data.item),
        target=spread(team, target.astype(np.float32)),
        context=(spread(team, index), spread(team, value)),
        attributes=(features.index, features.value),
        uses={kind: counts.astype(np.float32) for kind, counts in uses.items()},
        usual=np.array(usual, np.float32).reshape(-1, slots(coder.size)),
        unknown=coder.encode(None, 1)[0][0],
        mean=mean,
        scale=scale,
        offset=np.float32(offset),
        histories=Histories.of(data.user, data.item, data.user_slots, team=team) if one_by_one else None,
    )


def _kinds(inputs: Inputs) -> list[str]:
    given = {"context": inputs.context, "attributes": inputs.attributes}
    return ["users", "items", *(kind for kind, (index, _) in given.items() if index.shape[1])]


def _optimiser(config: Settings) -> optax.GradientTransformation:
    return optax.adam(config.learning_rate)


def init(config: Settings, inputs: Inputs, key: Array) -> State:
    tables = {}
    for number, kind in enumerate(_kinds(inputs)):
        used = inputs.uses[kind] > 0
        tables[kind] = 0.02 * noise.normal(noise.fold(key, number), (len(used), config.rank)) * used[:, None]
        tables[f"{kind} bias"] = jnp.zeros(len(used))
    head = network.head(config).init(key, lambda kernel: kernel[:1])
    weights = {"tables": tables, "net": {"offset": inputs.offset, **({"head": head} if head else {})}}
    return State(descent.init(_optimiser(config), weights), weights, jnp.zeros(()))


def _as_used(config: Settings, net: Any) -> Any:
    """The cross layers' biases all shift the score, so at Adam's full rate they would shake it `rank` times as hard."""
    if not (getattr(config, "layers", 0) and config.squash):
        return net
    weights = net["head"]["params"]
    return net | {"head": {"params": weights | {"b": weights["b"] / config.rank}}}


def chance_as_negative(inputs: Inputs) -> Array:
    """Half of the softmax's negatives are drawn by popularity and half evenly."""
    known = jnp.arange(len(inputs.uses["items"])) < inputs.n_items
    return (inputs.uses["items"] / inputs.rows + known / inputs.n_items) / 2


def _draw(config: Settings, inputs: Inputs, picks: Array, key: Array) -> tuple[descent.Lookups, dict[str, Any]]:
    """In ranking, the items looked up are the rows' own and then the negatives."""
    user, item = inputs.user[picks], inputs.item[picks]
    batch = {"target": inputs.target[picks], "context": inputs.context[1][picks]}
    if config.task == "ranking":
        if inputs.histories is not None:
            others, batch["lacks"] = negatives.sample(key, inputs.histories, user, config.negatives, inputs.n_items)
        else:
            shape, keys = (
                (len(picks) // math.gcd(len(picks), _ROWS_SHARING_NEGATIVES), config.negatives),
                noise.split(key),
            )
            popular = inputs.item[noise.integers(keys[0], shape, inputs.rows)]
            others = jnp.where(jnp.arange(shape[1]) % 2, popular, noise.integers(keys[1], shape, inputs.n_items))
        item = jnp.concatenate([item, others.ravel()])
    batch["attributes"] = inputs.attributes[1][item]
    found = {
        "users": user,
        "items": item,
        "context": inputs.context[0][picks],
        "attributes": inputs.attributes[0][item],
    }
    batch["lookups"] = {kind: found[kind] for kind in _kinds(inputs)}
    return {name: rows for kind, rows in batch["lookups"].items() for name in (kind, f"{kind} bias")}, batch


def _parts(
    config: Settings, inputs: Inputs, vectors: descent.Lookups, batch: Any, key: Array
) -> tuple[Part, Part, Array]:
    """What asks (the user and context), what is asked about (the item and its attributes), and each row's penalty."""
    parts, size = {}, len(batch["target"])
    penalty = jnp.zeros(size)
    for number, (kind, rows) in enumerate(batch["lookups"].items()):
        vector, bias = vectors[kind], vectors[f"{kind} bias"]
        share = 1 / jnp.maximum(inputs.uses[kind], 1)[rows[:size]]
        if kind == "attributes":
            share *= batch[kind][:size] != 0
        squares = config.reg * jnp.sum(vector[:size] ** 2, axis=-1) + config.bias_reg * bias[:size] ** 2
        penalty += (share * squares).reshape(size, -1).sum(axis=1) / 2
        if kind in batch:
            values = noise.dropout(noise.fold(key, number), batch[kind], config.feature_dropout)
            parts[kind] = Part.of(vector, bias, values)
        else:
            parts[kind] = Part.single(vector, bias)
    asking = parts["users"].join(parts["context"]) if "context" in parts else parts["users"]
    return asking, parts["items"].join(parts["attributes"]) if "attributes" in parts else parts["items"], penalty


def _pointwise(config: Settings, scores: Array, target: Any) -> Array:
    if config.task == "rating" or config.loss == "squared":
        return (scores - target) ** 2 / 2
    return optax.sigmoid_binary_cross_entropy(scores, target)


def _loss(config: Settings, inputs: Inputs, net: Any, vectors: descent.Lookups, batch: Any, key: Array) -> Array:
    keys = noise.split(key)
    asking, items, penalty = _parts(config, inputs, vectors, batch, keys[0])
    penalty += config.head_reg * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(net.get("head", {}))) / 2
    return penalty + _errors(config, inputs, _as_used(config, net), asking, items, batch, keys[1])


def _errors(config: Settings, inputs: Inputs, net: Any, asking: Part, items: Part, batch: Any, key: Array) -> Array:
    size = len(batch["target"])
    rows = asking.join(items.at(slice(size)))
    if config.task != "ranking":
        rows = rows._replace(pooled=noise.dropout(key, rows.pooled, config.dropout))
        return _pointwise(config, network.row_scores(config, net, rows), batch["target"])
    own = network.row_scores(config, net, rows)
    others = jax.tree.map(lambda field: field[size:].reshape(-1, config.negatives, *field.shape[1:]), items)
    if inputs.histories is not None:
        scores = network.row_scores(config, net, asking.at((slice(None), None)).join(others))
        return _pointwise(config, own, 1.0) + jnp.sum(batch["lacks"] * _pointwise(config, scores, 0.0), axis=1)
    groups = jax.tree.map(lambda field: field.reshape(len(others.bias), -1, *field.shape[1:]), asking)
    item = batch["lookups"]["items"]
    drawn = item[size:].reshape(-1, 1, config.negatives)
    correction = jnp.log(config.negatives * chance_as_negative(inputs)[drawn])
    scores = network.grid_scores(config, net, groups, others) - correction
    scores = jnp.where(drawn == item[:size].reshape(len(drawn), -1, 1), -jnp.inf, scores).reshape(size, -1)
    return jax.nn.logsumexp(jnp.column_stack([own, scores]), axis=1) - own


def step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    descending, loss = descent.epoch(
        _optimiser(config),
        state.descending,
        key,
        examples=inputs.rows,
        batch_size=config.batch_size,
        draw=lambda picks, key: _draw(config, inputs, picks, key),
        loss=lambda *given: _loss(config, inputs, *given),
    )
    average = descent.averaged(state.average, descending.weights, state.epochs + 1, config.averaging)
    return State(descending, average, state.epochs + 1), {"loss": loss}


def _fill_unseen(table: Array, uses: Array) -> Array:
    """Gives ids with no rows a mean of the rest, in which the rarest count most, being most like them."""
    weight = jnp.where(uses > 0, 1 / uses, 0)
    return jnp.where(uses > 0, table.T, (weight @ table / weight.sum())[..., None]).T


def _fill_unknown(inputs: Inputs, table: Array) -> Array:
    """An unknown context value stands for its field's mean, unless enough training rows had the field blank."""
    blanks = inputs.uses["context"][inputs.unknown]
    trust = blanks / (blanks + _ROWS_TO_TRUST_UNKNOWN)
    return table.at[inputs.unknown].set((trust * table[inputs.unknown].T + (1 - trust) * (inputs.usual @ table).T).T)


def export(config: Settings, inputs: Inputs, state: State) -> Params:
    def tables(kind: str) -> dict[str, Array]:
        return {"factors": state.average["tables"][kind], "bias": state.average["tables"][f"{kind} bias"]}

    users, items = (
        {name: _fill_unseen(table, inputs.uses[kind]) for name, table in tables(kind).items()}
        for kind in ("users", "items")
    )
    part, (index, value) = Part.single(**items), inputs.attributes
    if index.shape[1]:
        own = tables("attributes")
        part = part.join(Part.of(own["factors"][index], own["bias"][index], value))
        part = Part(*(_fill_unseen(field, inputs.uses["items"] + value.any(axis=1)) for field in part))
    params = {"users": users, "items": part._asdict(), "net": _as_used(config, state.average["net"])}
    params["context"] = {name: jnp.zeros_like(table[:1]) for name, table in users.items()}
    if "context" in _kinds(inputs):
        params["context"] = {name: _fill_unknown(inputs, table) for name, table in tables("context").items()}
    if config.task == "ranking":
        params["chance"] = chance_as_negative(inputs)
    return params | {"mean": inputs.mean, "scale": inputs.scale}


NETWORK = Stage("network", prepare, init, step, export, stops_early=True)
