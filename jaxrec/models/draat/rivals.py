"""NAIS (He et al. 2018) and the convolutional factorisation machine (Xin et al. 2019).

Both start from pretrained embeddings and are too costly to run on every item, so they are built as DRAAT is: the
autoencoder gives the embeddings and each user's shortlist, and the network rescores that. By default the network adds
to the autoencoder's score; with the `paper` preset it gives the score alone, and the embeddings are fine-tuned.

NAIS: bᵢ + Σⱼ aᵢⱼ qᵢ·eⱼ over the history, with aᵢⱼ = exp fᵢⱼ / (Σ exp f)^β and fᵢⱼ = h·ReLU(W(qᵢ ⊙ eⱼ) + b).
conv-fm: bᵢ + a CNN over the outer products of each pair of the user's, the item's and its attributes' vectors.
An unknown user is served by popularity.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrec.models.config import Settings, bounded
from jaxrec.models.contract import Model, Stage
from jaxrec.models.draat import embeddings, scoring, settings, training
from jaxrec.models.draat.network import Batch
from jaxrec.models.draat.product_attention import product_energy
from jaxrec.models.neural.layers import dense, scaled_normal, smoothed_softmax
from jaxrec.ops import noise


@dataclasses.dataclass(frozen=True)
class NaisConfig(settings.Shared):
    attention_width: int = bounded(16, low=1, high=512)
    smoothing: float = bounded(0.5, high=1)
    attention_share: float | None = None


@dataclasses.dataclass(frozen=True)
class ConvConfig(settings.Shared):
    map_size: Literal["8", "16", "32", "64"] = "16"
    channels: int = bounded(16, low=1, high=256)
    dropout: float = bounded(0.2, high=0.95)
    convolution_share: float | None = None


class Nais(nn.Module):
    """The batch's history holds the vectors e, and its profile the candidates' q."""

    config: Settings
    features: int

    @nn.compact
    def __call__(self, batch: Batch, shares: Mapping[str, Any], key: Array | None = None) -> tuple[Array, Array]:
        config, target, past = self.config, batch.profile, batch.history.vector
        kernel = self.param("kernel", scaled_normal(), (past.shape[-1], config.attention_width))
        offset = self.param("offset", nn.initializers.zeros, kernel.shape[1:])
        output = self.param("output", nn.initializers.zeros, kernel.shape[1:])
        energy = product_energy(target, past, kernel, offset, output)
        weights, similarity = smoothed_softmax(energy, batch.in_history, config.smoothing), target @ past.mT
        # Each item of a capped history stands for several.
        count = batch.in_history.sum(axis=-1, keepdims=True).clip(1)
        scale = (batch.length[:, None, None] / count) ** (1 - config.smoothing)
        if not config.residual:
            return batch.bias + jnp.sum(scale * weights * similarity, axis=-1), weights
        change = jnp.sum(scale * (weights - batch.in_history * count**-config.smoothing) * similarity, axis=-1)
        return batch.bias + jnp.sum(batch.user[:, None] * target, axis=-1) + shares["attention_share"] * change, weights


class ConvFm(nn.Module):
    """Each field is projected to `map_size`. 2×2 convolutions of stride 2 then halve the maps down to one cell."""

    config: Settings
    features: int

    @nn.compact
    def __call__(self, batch: Batch, shares: Mapping[str, Any], key: Array | None = None) -> tuple[Array, None]:
        config, (item, index, value), size = self.config, batch.candidates, int(self.config.map_size)
        table = self.param("attributes", lambda key: 0.3 * noise.normal(key, (self.features, size)))
        fields = (
            dense(size, "user", gain=1.0)(batch.user)[:, None],
            dense(size, "item", gain=1.0)(item),
            jnp.sum(table[index] * value[..., None], axis=2),
        )
        maps = jnp.stack([a[..., None] * b[..., None, :] for a, b in itertools.combinations(fields, 2)], axis=-1)
        for layer in range(size.bit_length() - 1):
            half = maps.shape[2] // 2
            patches = maps.reshape(*item.shape[:2], half, 2, half, -1).swapaxes(3, 4)
            maps = nn.relu(dense(config.channels, f"layer_{layer}")(patches.reshape(*patches.shape[:4], -1)))
        summary = maps[:, :, 0, 0] if key is None else noise.dropout(key, maps[:, :, 0, 0], config.dropout)
        score = dense(1, "output", gain=0.0 if config.residual else 1.0)(summary)[..., 0]
        if config.residual:
            score = jnp.sum(batch.user[:, None] * item, axis=-1) + shares["convolution_share"] * score
        return batch.bias + score, None


def _model(name: str, summary: str, design: scoring.Design, config: settings.Shared) -> Model:
    fields = settings.model_fields(design, config, {"rank": 32, "learning_rate": 0.01})
    core, network = embeddings.stages(), training.stage(design, config)

    def stages(config: Settings) -> tuple[Stage, ...]:
        return (*core, network) if config.rescored else core

    return Model(name, summary, stages=stages, uses=("items",), space=settings.SPACE, **fields)


NAIS = scoring.Design(Nais, {"user": "code", "item": "encoder", "profile": "factors"}, {}, ("history",))
CONV_FM = scoring.Design(ConvFm, {"user": "code", "item": "factors"}, {}, ("candidates",))
MODELS = (
    _model("nais", "Item similarity with attention over the user's history", NAIS, NaisConfig()),
    _model("conv-fm", "Convolutions over outer products of user, item and attribute vectors", CONV_FM, ConvConfig()),
)
