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
import optax
from jax import Array

from jaxrec.models.config import bounded
from jaxrec.models.contract import Params, Parts, Sizes
from jaxrec.models.neural import rescoring
from jaxrec.models.neural.examples import Batch, mean_loss, softmax_errors, squared_norm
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
    return jax.nn.relu((q[:, :, None] * past[:, None]) @ net["kernel"] + net["offset"]) @ net["output"]


def _similarity(config: Any, batch: Batch, q: Array, past: Array, energies: Array) -> Array:
    """Σⱼ aᵢⱼ qᵢ·eⱼ (b, c). Each item of a capped history stands for several."""
    in_history = batch.in_history()
    scale = (batch.length[:, None] / in_history.sum(axis=-1).clip(1)) ** (1 - config.smoothing)
    return scale * jnp.sum(smoothed_softmax(energies, in_history, config.smoothing) * (q @ past.mT), axis=-1)


def score(params: Params, config: Any, batch: Batch) -> Array:
    items, net = params["items"], params["net"]["params"]
    bias = items["bias"][batch.candidates]
    if not config.residual:
        q, past = items["profile"][batch.candidates], items["item"][batch.history]
        return bias + _similarity(config, batch, q, past, energy(net, q, past))
    p = params["users"]["code"][batch.user] if batch.code is None else batch.code
    q, past = items["factors"][batch.candidates], items["encoder"][batch.history]
    energies = energy(net, q, past)
    attended, even = (_similarity(config, batch, q, past, each) for each in (energies, jnp.zeros_like(energies)))
    return bias + jnp.sum(p[:, None] * q, axis=-1) + rescoring.share(config, "attention_share") * (attended - even)


def loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    items, squares = params["items"], optax.tree.norm(params["net"], squared=True)
    if config.residual:
        return mean_loss(batch, softmax_errors(score(params, config, batch), batch), config.network_reg * squares)
    squares += squared_norm(items["item"], batch.history) + squared_norm(items["profile"], batch.candidates)
    errors = optax.sigmoid_binary_cross_entropy(score(params, config, batch), batch.label)
    return mean_loss(batch, errors, config.network_reg * squares)


def _embeddings(earlier: Mapping[str, Any]) -> Params:
    return {"items": {"item": earlier["user encoder"]["encoder"], "profile": earlier["user encoder"]["decoder"]}}


_PARTS = Parts(loss=loss, optimizer=rescoring.optimizer)
_NETWORK = rescoring.Network(init_network, score, _PARTS, ("attention_share",), _embeddings)
MODELS = (rescoring.model("nais", "Item similarity with attention over the user's history", Config(), _NETWORK),)
