"""DRAAT's forward pass: attribute, item and trust attention, then the tower.

Shapes: b users, c candidates each, h history items, n friends, x attributes (the item itself first), d = rank.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrec.models.config import Settings
from jaxrec.models.neural.layers import Additive, dense, smoothed_softmax
from jaxrec.ops import noise


class Items(NamedTuple):
    """Some items: q (..., d), and the (index, value) of their features, each (..., F)."""

    vector: Any
    index: Array  # type: ignore[assignment]
    value: Array


class Batch(NamedTuple):
    """What a network reads. A table that it does not use is None.

    Attributes:
        user: p (b, d).
        length: (b,): how many items each user has in all.
        friends: t (b, n, d).
        trusted: bool (b, c or 1, n): the links kept for each candidate.
        in_history: bool (b, c, h): the history items that each candidate may attend to.
        profile: l (b, c, d), the candidates' vectors from their attributes.
        bias: (b, c).
        fields: (F, x − 1), as `Attributes` has it.
    """

    user: Any
    length: Array
    friends: Any
    trusted: Array
    history: Items
    in_history: Array
    candidates: Items
    profile: Any
    bias: Array
    fields: Array


class Weights(NamedTuple):
    """μ (b, x, c, h), η (b, c, h), and the friends' weights (b, c or 1, n)."""

    attributes: Array
    history: Array
    friends: Array


class Draat(nn.Module):
    """The score of each candidate, before any sigmoid.

    With `residual`, the score starts as the core's p̃·q + bias with friends weighted equally, and each share scales
    what one part adds to that. Without it, the tower alone gives the score.
    """

    config: Settings
    features: int

    @nn.compact
    def __call__(self, batch: Batch, shares: Mapping[str, Any], key: Array | None = None) -> tuple[Array, Weights]:
        config, vector = self.config, batch.candidates.vector
        recalled, by_attribute, by_item = self._recall(batch)
        user, by_friend = self._consult(batch, shares["trust_share"])
        if config.residual:
            gain = self.param("gain", nn.initializers.zeros, vector.shape[-1:])
            item = vector + config.history_weight * shares["history_share"] * gain * recalled
        else:
            item = (1 - config.history_weight) * vector + config.history_weight * recalled
        score = jnp.sum(user * item, axis=-1) + batch.bias * config.residual
        if config.hidden:
            tower = self._tower(user * item, batch.user, vector, key)
            score = score + shares["tower_share"] * tower if config.residual else tower
        return score, Weights(by_attribute, by_item, by_friend)

    def _attention(self, name: str, activation: Any, query: Array, keys: Array) -> Array:
        if not getattr(self.config, name):
            return jnp.zeros((*query.shape[:-1], keys.shape[-2]))
        return Additive(self.config.attention_width, activation, self.config.residual, name=name)(query, keys)

    def _recall(self, batch: Batch) -> tuple[Array, Array, Array]:
        """Σ ηⱼ q̂ⱼ (b, c, d), where q̂ⱼ = Σ μₓ qⱼₓ. q̂ is never formed: what reads it is linear in it."""
        config, rank = self.config, batch.user.shape[-1]
        table = self.param("attributes", lambda key: 0.1 * noise.normal(key, (self.features, rank)))

        def by_field(items: Items) -> Array:
            fields = jnp.einsum("bnfd,fx->bxnd", table[items.index] * items.value[..., None], batch.fields)
            return jnp.concatenate([items.vector[:, None], fields], axis=1)

        past = by_field(batch.history)
        energy = self._attention("attribute_attention", nn.tanh, by_field(batch.candidates), past)
        by_attribute, energy = smoothed_softmax(energy, True, config.smoothing, axis=1), jnp.zeros_like(energy[:, 0])
        if config.item_attention:
            attention = Additive(config.attention_width, nn.tanh, config.residual, name="item_attention")
            energy = attention(batch.profile, past, by_attribute)
        by_item = smoothed_softmax(energy, batch.in_history, config.smoothing)
        return jnp.einsum("bxch,bxhd->bcd", by_attribute * by_item[:, None], past), by_attribute, by_item

    def _consult(self, batch: Batch, share: Any) -> tuple[Array, Array]:
        """p̃ (b, c or 1, d). A user with no kept link keeps p."""
        own = batch.user[:, None]
        energy = self._attention("trust_attention", nn.relu, own, batch.friends)
        weights = smoothed_softmax(share * energy, batch.trusted, 1.0)
        mixed = self.config.trust_weight * batch.trusted.any(axis=-1, keepdims=True)
        return own + mixed * (weights @ batch.friends - own), weights

    def _tower(self, product: Array, user: Array, item: Array, key: Array | None) -> Array:
        config = self.config
        plain = dense(config.hidden[0], "of_user")(user)[:, None] + dense(config.hidden[0], "of_item", bias=False)(item)
        values = jnp.concatenate([product, nn.relu(plain)], axis=-1)
        for number, width in enumerate(config.hidden):
            values = values if key is None else noise.dropout(noise.fold(key, number), values, config.dropout)
            values = nn.relu(dense(width, f"layer_{number}")(values))
        return dense(1, "output", gain=0.0 if config.residual else 1.0)(values)[..., 0]
