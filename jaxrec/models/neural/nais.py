"""NAIS, the neural attentive item similarity model (He et al. 2018), which rescores an autoencoder's shortlists.

As published: bᵢ + Σⱼ aᵢⱼ qᵢ·eⱼ over the history, with aᵢⱼ = exp fᵢⱼ / (Σ exp f)^β and fᵢⱼ = h·ReLU(W(qᵢ ⊙ eⱼ) + b).
By default: the score of `trust-dae`, plus what attention changes in that sum against equal weights.
It is trained as DRAAT is. An unknown user is served by popularity.

Shapes: b users, c candidates each, h history items, d = rank, w = the attention's width.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrec.models.config import bounded
from jaxrec.models.contract import Params, Parts, Sizes
from jaxrec.models.neural import rescoring
from jaxrec.models.neural.examples import Batch
from jaxrec.models.neural.layers import scaled_normal, smoothed_softmax


@dataclasses.dataclass(frozen=True)
class Config(rescoring.Config):
    attention_width: int = bounded(16, low=1, high=512)
    smoothing: float = bounded(0.5, high=1)
    attention_share: float | None = None


def init_network(key: Array, config: Any, sizes: Sizes) -> Params:
    zeros = jnp.zeros(config.attention_width)
    return {"params": {"kernel": scaled_normal()(key, (config.rank, len(zeros))), "offset": zeros, "output": zeros}}


def energy(net: Params, q: Array, past: Array) -> Array:
    """f (b, c, h), for q (b, c, d) and e in `past` (b, h, d)."""
    # W goes into the history's side first, which is twice as fast as forming q ⊙ e for each pair.
    hidden = jnp.einsum("bcd,bhwd->bchw", q, past[:, :, None] * net["kernel"].T)
    return jax.nn.relu(hidden + net["offset"]) @ net["output"]


def score(params: Params, config: Any, batch: Batch) -> Array:
    items, in_history, beta = params["items"], batch.in_history(), config.smoothing
    target, source = ("factors", "encoder") if config.residual else ("profile", "item")
    q, past, bias = items[target][batch.candidates], items[source][batch.history], items["bias"][batch.candidates]
    weights = smoothed_softmax(energy(params["net"]["params"], q, past), in_history, beta)
    # Each item of a capped history stands for several.
    count = in_history.sum(axis=-1, keepdims=True).clip(1)
    similarity = (batch.length[:, None, None] / count) ** (1 - beta) * (q @ past.mT)
    if not config.residual:
        return bias + jnp.sum(weights * similarity, axis=-1)
    p = params["users"]["code"][batch.user] if batch.code is None else batch.code
    change = jnp.sum((weights - in_history * count**-beta) * similarity, axis=-1)
    return bias + jnp.sum(p[:, None] * q, axis=-1) + rescoring.share(config, "attention_share") * change


def loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    read = {("items", "item"): batch.history, ("items", "profile"): batch.candidates}
    return rescoring.loss_of(params, config, batch, score(params, config, batch), read)


def _embeddings(earlier: Mapping[str, Any]) -> Params:
    return {"items": {"item": earlier["user encoder"]["encoder"], "profile": earlier["user encoder"]["decoder"]}}


_PARTS = Parts(loss=loss, optimizer=rescoring.optimizer)
_NETWORK = rescoring.Network(init_network, score, _PARTS, ("attention_share",), _embeddings)
MODELS = (rescoring.model("nais", "Item similarity with attention over the user's history", Config(), _NETWORK),)
