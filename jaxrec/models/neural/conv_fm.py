"""The convolutional factorisation machine (Xin et al. 2019), which rescores an autoencoder's shortlists.

As published: bᵢ + a CNN over the outer products of each pair of the user's, the item's and its attributes' vectors.
By default: the score of `trust-dae`, plus that CNN.
It is trained as DRAAT is. An unknown user is served by popularity.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrec.models.config import bounded
from jaxrec.models.contract import Params, Parts, Sizes
from jaxrec.models.neural import rescoring
from jaxrec.models.neural.examples import Batch
from jaxrec.models.neural.layers import dense
from jaxrec.ops import noise


@dataclasses.dataclass(frozen=True)
class Config(rescoring.Config):
    map_size: Literal["8", "16", "32", "64"] = "16"
    channels: int = bounded(16, low=1, high=256)
    dropout: float = bounded(0.2, high=0.95)
    convolution_share: float | None = None


class Convolutions(nn.Module):
    """Each field is projected to `map_size`. 2×2 convolutions of stride 2 then halve the maps down to one cell."""

    config: Any
    features: int

    @nn.compact
    def __call__(self, p: Array, q: Array, index: Array, value: Array, key: Array | None = None) -> Array:
        """(b, c), for p (b, d), q (b, c, d) and the candidates' attributes, each (b, c, F)."""
        config, size = self.config, int(self.config.map_size)
        table = self.param("attributes", lambda key: 0.3 * noise.normal(key, (self.features, size)))
        fields = (
            dense(size, "user", gain=1.0)(p)[:, None],
            dense(size, "item", gain=1.0)(q),
            jnp.sum(table[index] * value[..., None], axis=2),
        )
        maps = jnp.stack([a[..., None] * b[..., None, :] for a, b in itertools.combinations(fields, 2)], axis=-1)
        for layer in range(size.bit_length() - 1):
            half = maps.shape[2] // 2
            patches = maps.reshape(*q.shape[:2], half, 2, half, -1).swapaxes(3, 4)
            maps = nn.relu(dense(config.channels, f"layer_{layer}")(patches.reshape(*patches.shape[:4], -1)))
        summary = maps[:, :, 0, 0] if key is None else noise.dropout(key, maps[:, :, 0, 0], config.dropout)
        return dense(1, "output", gain=0.0 if config.residual else 1.0)(summary)[..., 0]


def init_network(key: Array, config: Any, sizes: Sizes) -> Params:
    q, index = jnp.zeros((1, 1, config.rank)), jnp.zeros((1, 1, 1), jnp.int32)
    return dict(Convolutions(config, sizes.attributes).init(key, q[0], q, index, index))


def _convolved(net: Params, config: Any, batch: Batch, p: Array, q: Array, key: Array | None) -> Any:
    index, value = batch.attributes.index[batch.candidates], batch.attributes.value[batch.candidates]
    return Convolutions(config, len(net["params"]["attributes"])).apply(net, p, q, index, value, key)


def score(params: Params, config: Any, batch: Batch, key: Array | None = None) -> Array:
    users, items, net = params["users"], params["items"], params["net"]
    bias = items["bias"][batch.candidates]
    if not config.residual:
        return bias + _convolved(net, config, batch, users["user"][batch.user], items["item"][batch.candidates], key)
    p, q = users["code"][batch.user] if batch.code is None else batch.code, items["factors"][batch.candidates]
    change = rescoring.share(config, "convolution_share") * _convolved(net, config, batch, p, q, key)
    return bias + jnp.sum(p[:, None] * q, axis=-1) + change


def loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    read = {("users", "user"): batch.user, ("items", "item"): batch.candidates}
    return rescoring.loss_of(params, config, batch, score(params, config, batch, key), read)


def _embeddings(earlier: Mapping[str, Any]) -> Params:
    learnt = earlier["user encoder"]
    return {"users": {"user": learnt["codes"]}, "items": {"item": learnt["decoder"]}}


_PARTS = Parts(loss=loss, optimizer=rescoring.optimizer)
_NETWORK = rescoring.Network(init_network, score, _PARTS, ("convolution_share",), _embeddings)
_SUMMARY = "Convolutions over outer products of user, item and attribute vectors"
MODELS = (rescoring.model("conv-fm", _SUMMARY, Config(), _NETWORK),)
