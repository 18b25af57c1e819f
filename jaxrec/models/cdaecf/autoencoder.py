"""The denoising autoencoder over a user's row: hidden = f(W x̃ + Uᵤ + b), output = W′ hidden + b′.

No row is ever made dense. Users' rows are cut into tiles of a few entries, and a batch is a fixed number of tiles from
the users in random order; a user whom the cut divides counts as two smaller ones. The loss on a user's unknown entries
is that on all entries less that on the known, and the first is a quadratic form in `hidden` that the batch shares.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.models.cdaecf import reading
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Newcomers, Params, Stage
from jaxrec.models.linear import trivial
from jaxrec.ops import descent, negatives, noise
from jaxrec.ops.rows import order_by
from jaxrec.ops.sharding import by_batch

_CATALOGUE_IN_A_STEP = 4096
_FEWEST_STEPS = 8


class Inputs(NamedTuple):
    """The rows as tiles.

    Attributes:
        item: (tiles, width), a user's entries in random order. The last tile is empty.
        value: (tiles, width): the input, which is also the target.
        real: (tiles, width): false in the padding.
        first: (users,): each user's first tile; `tiles` counts them.
        batch: as long as a batch has tiles.
        by_popularity: the items, most rows first.
        start: (users, rank): U before training, from the user's text.
        baseline: what was taken off the ratings, as `params` has it.
    """

    item: Any
    value: Any
    real: Any
    first: Any
    tiles: Any
    batch: Any
    user_counts: Any
    item_counts: Any
    by_popularity: Any
    start: Any
    baseline: dict[str, Any]


class State(NamedTuple):
    descending: descent.State
    average: descent.Weights
    epochs: Array


class Autoencoder(nn.Module):
    """The hidden layer, from W x̃ and Uᵤ. W, W′, b′ and U are tables, of which a step sees only the rows it uses."""

    activation: str

    @nn.compact
    def __call__(self, encoded: Array, own: Array) -> Array:
        total = encoded + own + self.param("bias", nn.initializers.zeros, encoded.shape[-1:])
        return nn.tanh(total) if self.activation == "tanh" else nn.sigmoid(total)


def _is_binary(config: Settings) -> bool:
    return config.task == "ranking" and config.binary


def _baseline(config: Settings, data: Dataset) -> Params:
    """The `bias` model's params or, with no biases, the same entries such that ratings are only brought within ±1."""
    if config.biases and not _is_binary(config):
        return trivial.bias_params(data)
    scale = 1 if _is_binary(config) else np.abs(data.labels).max() or 1
    sides = {"users": {"bias": np.zeros(data.user_slots)}, "items": {"bias": np.zeros(data.item_slots)}}
    return jax.tree.map(np.float32, {"mean": 0, "scale": scale, "bias_penalty": 1e30, **sides})


def _values(config: Settings, baseline: Mapping[str, Any], user_bias: Any, item: Any, rating: Any) -> np.ndarray:
    if _is_binary(config):
        return np.ones(len(item))
    return (rating - baseline["mean"]) / baseline["scale"] - user_bias - baseline["items"]["bias"][item]


def _input_scale(config: Settings, counts: Any, xp: Any = jnp) -> Any:
    return xp.maximum(counts, 1) ** (-0.5 if config.normalise_input else 0.0)


def prepare(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    baseline, counts = _baseline(config, data), data.user_counts
    raters = np.count_nonzero(counts)
    width = 8 if len(data) < 48 * raters else 16
    tiles = -(-counts // width)
    first, shuffle = np.cumsum(tiles) - tiles, np.random.RandomState(0).permutation(len(data))
    order = shuffle[order_by(data.user[shuffle])]
    user, item = data.user[order], data.item[order]
    place = np.arange(len(data)) + (first * width - np.cumsum(counts) + counts)[user]

    def tiled(values: Any, dtype: type) -> np.ndarray:
        table: np.ndarray = np.zeros(round_up(int(tiles.sum()) + 1) * width, dtype)
        table[place] = values
        return table.reshape(-1, width)

    steps = max(raters / config.batch_size, _FEWEST_STEPS)
    start = config.text_weight * reading.user_vectors(config, earlier["reader"]) if "reader" in earlier else None
    return Inputs(
        item=tiled(item, np.int32),
        value=tiled(_values(config, baseline, baseline["users"]["bias"][user], item, data.labels[order]), np.float32),
        real=tiled(True, bool),
        first=first.astype(np.int32),
        tiles=tiles.astype(np.int32),
        batch=np.arange(max(8, round_up(int(tiles.sum() / steps))), dtype=np.int32),
        user_counts=counts.astype(np.float32),
        item_counts=data.item_counts.astype(np.float32),
        by_popularity=np.argsort(-data.item_counts, kind="stable").astype(np.int32),
        start=np.zeros((data.user_slots, config.rank), np.float32) if start is None else start,
        baseline=baseline,
    )


def _optimiser(config: Settings) -> optax.GradientTransformation:
    return optax.adam(config.learning_rate)


def init(config: Settings, inputs: Inputs, key: Array) -> State:
    rated = inputs.item_counts[:, None] > 0
    encoder, decoder = (0.02 * noise.normal(each, (len(rated), config.rank)) * rated for each in noise.split(key))
    bias = jnp.zeros(len(rated))
    if _is_binary(config):
        lacking = jnp.count_nonzero(inputs.user_counts) - inputs.item_counts
        bias = inputs.item_counts / jnp.maximum(inputs.item_counts + config.zero_weight * lacking, 1)
    elif not config.biases:
        bias += inputs.value.sum() / inputs.real.sum()
    tables = {"encoder": encoder, "decoder": decoder, "bias": bias}
    if config.user_input:
        tables["users"] = jnp.zeros_like(inputs.start)
    weights = {"tables": tables, "net": Autoencoder(config.activation).init(key, encoder[:1], encoder[:1])}
    return State(descent.init(_optimiser(config), weights), weights, jnp.zeros(()))


def _catalogue(inputs: Inputs, key: Array) -> tuple[Array, Array]:
    """Items, and weights with which they stand for all: the most popular, then an even sample of the rest."""
    if len(inputs.by_popularity) <= _CATALOGUE_IN_A_STEP:
        return jnp.arange(len(inputs.item_counts)), inputs.item_counts > 0
    places, weights = negatives.catalogue(key, len(inputs.by_popularity), _CATALOGUE_IN_A_STEP, _CATALOGUE_IN_A_STEP)
    items = inputs.by_popularity[places]
    return items, weights * (inputs.item_counts[items] > 0)


def _loss(config: Settings, inputs: Inputs, net: Any, vectors: descent.Lookups, batch: Any, key: Array) -> Array:
    """Summed over the batch. Each row's penalty is shared out among its entries."""
    user, tile, catalogue = batch
    item, value, real = inputs.item[tile], inputs.value[tile], inputs.real[tile]
    part = real / jnp.maximum(inputs.item_counts[item], 1)
    encoder = descent.penalised(vectors["encoder"], config.reg * part[..., None])
    decoder = descent.penalised(vectors["decoder"][0], config.reg * part[..., None])
    owner = jnp.cumsum(user != jnp.roll(user, 1)) % len(user)

    def of_owner(values: Array) -> Array:
        return jax.ops.segment_sum(values, owner, len(user))[owner]

    counts = jnp.maximum(inputs.user_counts[user], 1)
    share, shown = real.sum(axis=1) / counts, real & (noise.uniform(key, real.shape) >= config.noise)
    own = inputs.start[user]
    if config.user_input:
        own += descent.penalised(vectors["users"], config.user_reg * share[:, None])
    size = _input_scale(config, counts) / ((1 - config.noise) * jnp.maximum(of_owner(share), 1e-6))
    encoded = size[:, None] * of_owner(jnp.einsum("tw,twk->tk", shown * value, encoder))
    hidden: Any = Autoencoder(config.activation).apply(net, encoded, own)
    output = jnp.einsum("twk,tk->tw", decoder, hidden) + descent.penalised(vectors["bias"][0], config.bias_reg * part)
    weight = real * jnp.where(shown, config.shown_weight, 1) / (config.noise + (1 - config.noise) * config.shown_weight)
    errors = jnp.sum(weight * (output - value) ** 2)
    if _is_binary(config):
        every = jnp.column_stack([vectors["decoder"][1], vectors["bias"][1]])
        hidden = jnp.pad(hidden, ((0, 0), (0, 1)), constant_values=1)
        on_all = jnp.vdot((every.T * catalogue) @ every, (hidden.T * share) @ hidden)
        errors += config.zero_weight * (on_all - jnp.sum(real * output**2))
    return errors[None] / 2


def step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    order_key, key = noise.split(key)
    order = noise.shuffled(order_key, jnp.arange(len(inputs.tiles)), len(inputs.tiles))
    ends = jnp.cumsum(inputs.tiles[order])

    def draw(picks: Array, key: Array) -> tuple[descent.Lookups, Any]:
        place = by_batch(picks[0] * len(inputs.batch) + inputs.batch)
        turn = jnp.minimum(jnp.searchsorted(ends, place, side="right", method="scan_unrolled"), len(ends) - 1)
        user = order[turn]
        tile = jnp.where(place < ends[-1], inputs.first[user] + ends[turn] - 1 - place, len(inputs.item) - 1)
        item, (catalogue, weights) = inputs.item[tile], _catalogue(inputs, key)
        decoded = (item, catalogue) if _is_binary(config) else (item,)
        return {"users": user, "encoder": item, "decoder": decoded, "bias": decoded}, (user, tile, weights)

    steps = descent.batches(ends[-1], len(inputs.batch))
    descending, loss = descent.epoch(
        _optimiser(config),
        state.descending,
        key,
        examples=steps,
        batch_size=1,
        draw=draw,
        loss=lambda *given: _loss(config, inputs, *given),
    )
    average = descent.averaged(state.average, descending.weights, state.epochs + 1, config.averaging)
    return State(descending, average, state.epochs + 1), {"loss": loss * steps / inputs.user_counts.sum()}


def _encode_all(inputs: Inputs, encoder: Array) -> Array:
    """(users, rank): W x."""
    owner = jnp.repeat(jnp.arange(len(inputs.tiles)), inputs.tiles, total_repeat_length=len(inputs.item))

    def add(number: Array, sums: Array) -> Array:
        tile = jnp.minimum(number * len(inputs.batch) + inputs.batch, len(owner) - 1)
        return sums.at[owner[tile]].add(jnp.sum(inputs.value[tile, :, None] * encoder[inputs.item[tile]], axis=1))

    return jax.lax.fori_loop(
        0, descent.batches(inputs.tiles.sum(), len(inputs.batch)), add, jnp.zeros_like(inputs.start)
    )


def export(config: Settings, inputs: Inputs, state: State) -> Params:
    """In the form of the factor models: the hidden layer is the user's factors, and W′ the items'."""
    tables, net, baseline = state.average["tables"], state.average["net"], inputs.baseline
    own = inputs.start + tables.get("users", 0)
    encoded = _input_scale(config, inputs.user_counts)[:, None] * _encode_all(inputs, tables["encoder"])
    users = {"factors": Autoencoder(config.activation).apply(net, encoded, own), "own": own}
    items = {"factors": tables["decoder"], "bias": baseline["items"]["bias"] + tables["bias"]}
    items |= {"encoder": tables["encoder"], "baseline": baseline["items"]["bias"]}
    return baseline | {"users": baseline["users"] | users, "items": items, "net": net}


def fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    """Encodes the user's row, in NumPy so that no history length needs a compile. Their U stays as it is."""
    baseline = params | {"items": {"bias": params["items"]["baseline"]}}
    bias = trivial.fold_in_bias(config, baseline, newcomers)["bias"]
    owner, item, count = newcomers.owner, newcomers.rows.item, len(newcomers.users)
    values = _values(config, baseline, bias[owner], item, newcomers.rating)
    values = values * _input_scale(config, np.bincount(owner, minlength=count), np)[owner]
    encoder = params["items"]["encoder"]
    encoded = sparse.csr_array((values, (owner, item)), (count, len(encoder))) @ encoder
    total = encoded + params["users"]["own"][newcomers.users] + params["net"]["params"]["bias"]
    return {"bias": bias, "factors": np.tanh(total) if config.activation == "tanh" else (1 + np.tanh(total / 2)) / 2}


STAGE = Stage("autoencoder", prepare, init, step, export, stops_early=True)
