"""The models `cdaecf` and `dae`: training, export and fold-in through the functions of `models.cdaecf`.

An unknown user has an empty row and the mean text vector.
"""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_text
from jaxrec.errors import UnsuitableData
from jaxrec.models import cdaecf
from jaxrec.models.common import factors
from jaxrec.models.config import Range, Settings, Unimodal
from jaxrec.models.contract import Info, Model, Newcomers, Params, Parts, Sizes, Stage, by_name, chosen
from jaxrec.models.linear import trivial
from jaxrec.models.neural import text_reader
from jaxrec.ops import descent, noise, user_tiles

Inputs = tuple[cdaecf.Batch, user_tiles.Batches]

_FEWEST_STEPS = 8


def _prepare(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    start = config.text_weight * text_reader.user_vectors(config, earlier["reader"]) if "reader" in earlier else None
    sizes, batch = cdaecf.prepare(config, data, task=config.task, start=start)
    steps = max(np.count_nonzero(data.user_counts) / config.batch_size, _FEWEST_STEPS)
    return batch, user_tiles.Batches.of(batch.user, batch.mask, sizes.users, steps)


def _sizes(batch: cdaecf.Batch) -> Sizes:
    return Sizes(len(batch.user_counts), len(batch.item_counts))


def _init(config: Settings, inputs: Inputs, key: Array) -> descent.Averaging:
    """The model's own start, with b′ moved to the mean target and no weights for an item that no row has."""
    batch = inputs[0]
    params = config.parts.init(key, config, _sizes(batch))
    for name in ("encoder", "decoder"):
        params[name] *= batch.item_counts[:, None] > 0
    if batch.baseline is None:
        lacking = jnp.count_nonzero(batch.user_counts) - batch.item_counts
        params["output_bias"] += batch.item_counts / jnp.maximum(batch.item_counts + config.zero_weight * lacking, 1)
    elif not config.biases:
        params["output_bias"] += batch.value.sum() / batch.mask.sum()
    return descent.Averaging.of(descent.init(config.parts.optimizer(config), params))


def _step(config: Settings, inputs: Inputs, state: descent.Averaging, key: Array) -> tuple[descent.Averaging, Info]:
    (everything, batches), (order_key, steps_key) = inputs, noise.split(key)
    tiles_of, size = batches.shuffled(order_key), len(batches.places)
    latest, total = descent.take_steps(
        config.parts.optimizer(config),
        state.latest,
        steps=descent.batches(batches.tiles.sum(), size),
        batch_size=size,
        draw=lambda number: (everything.rows(tiles_of(number)), noise.fold(steps_key, number)),
        # The loss is a mean, and batches differ in their number of entries.
        loss=lambda params, batch, key: config.parts.loss(params, config, batch, key) * batch.mask.sum(),
    )
    return state.after(latest, config.averaging), {"loss": total / everything.user_counts.sum()}


def _export(config: Settings, inputs: Inputs, state: descent.Averaging) -> Params:
    """In the form of the factor models: the hidden layer is the user's factors, and W′ the items'."""
    batch, learnt = inputs[0], state.average
    baseline = batch.baseline or cdaecf.plain_baseline(_sizes(batch))
    users = {"factors": cdaecf.encode(learnt, config, batch), "own": cdaecf.user_inputs(learnt, batch)}
    items = {"factors": learnt["decoder"], "bias": baseline["items"]["bias"] + learnt["output_bias"]}
    items |= {"encoder": learnt["encoder"], "baseline": baseline["items"]["bias"]}
    net = {"params": {"bias": learnt["hidden_bias"]}}
    return baseline | {"users": baseline["users"] | users, "items": items, "net": net}


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    """Encodes the user's row, in NumPy so that no history length needs a compile. Their U stays as it is."""
    owner, item, count = newcomers.owner, newcomers.rows.item, len(newcomers.users)
    baseline = params | {"items": {"bias": params["items"]["baseline"]}}
    users = trivial.fold_in_bias(config, baseline, newcomers)
    values = cdaecf.residuals(baseline | {"users": users}, owner, item, newcomers.rating)
    if config.task == "ranking" and config.binary:
        values = np.ones(len(item))
    encoder, own = params["items"]["encoder"], params["users"]["own"][newcomers.users]
    encoded = sparse.csr_array((values, (owner, item)), (count, len(encoder))) @ encoder
    counts = np.bincount(owner, minlength=count)
    hidden = chosen(config, cdaecf.hidden_layer)(config, encoded, counts, own, params["net"]["params"]["bias"], np)
    return users | {"factors": hidden}


AUTOENCODER = Stage("autoencoder", _prepare, _init, _step, _export, stops_early=True)


def _find_text(config: Settings, data: Dataset) -> dict[str, Any]:
    if config.text_weight == 0:
        return {}
    for source in ("reviews", "items") if config.text == "any" else (config.text,):
        texts = data.review if source == "reviews" else item_text(data)
        if texts is not None and texts.str.strip().str.len().any():
            return {"text": source}
    if config.text != "any":
        raise UnsuitableData(f"text={config.text} was asked for, and {data.name} has no such text. Leave text unset.")
    warnings.warn(
        "cdaecf found neither reviews nor item text, so it trains its autoencoder alone. "
        "Give reviews in a column named review, or item text with items= or --items.",
        stacklevel=4,
    )
    return {"text_weight": 0.0}


def _stages(config: Settings) -> tuple[Stage, ...]:
    return (*(text_reader.STAGES if config.text_weight else ()), AUTOENCODER)


_PAPER = {"rank": 60, "epochs": 50, "patience": 0, "noise": 0.3, "shown_weight": 1, "activation": "sigmoid"}
_PAPER |= dict.fromkeys(("normalise_input", "biases", "binary"), False) | {"learning_rate": 0.001}
_PAPER |= dict.fromkeys(("reg", "bias_reg", "user_reg", "averaging"), 0)

DAE = Model(
    name="dae",
    summary="Denoising autoencoder over each user's ratings",
    config=cdaecf.AutoencoderConfig(),
    tasks=("rating", "ranking"),
    stages=(AUTOENCODER,),
    score_pairs=factors.score_pairs,
    vectors=factors.vectors,
    fold_in=_fold_in,
    parts=Parts(init=cdaecf.init, loss=cdaecf.loss, optimizer=cdaecf.optimizer, equations=by_name(cdaecf.hidden_layer)),
    presets={"paper": _PAPER},
    task_defaults={"rating": {"reg": 12.0, "bias_reg": 10.0, "shown_weight": 0.3, "averaging": 0.9}},
    choices={"reg": Unimodal((cdaecf.USUAL_REG, 2.0, 18.0)), "shown_weight": (cdaecf.USUAL_SHOWN_WEIGHT, 0.1)},
    space={
        "learning_rate": Range(0.001, 0.02, log=True),
        "reg": Range(0.5, 60.0, log=True),
        "noise": Range(0.1, 0.8),
        "shown_weight": Range(0.01, 1.0, log=True),
        "zero_weight": Range(0.03, 1.0, log=True),
    },
)
CDAECF = dataclasses.replace(
    DAE,
    name="cdaecf",
    summary="Denoising autoencoder whose input for each user starts from a CNN over their reviews",
    config=cdaecf.Config(),
    stages=_stages,
    uses=("reviews", "items"),
    presets={"paper": _PAPER | {"text_weight": 1, "standardise_text": False}},
    settle=_find_text,
    choices={**DAE.choices, "text_weight": Unimodal((0.0, 0.03, 0.1, 0.3))},
)
MODELS = (CDAECF, DAE)
