"""The forward pass of FM, NFM and CFM, which differ only in the head that reads the pooled vector x₀.

Features are pooled in parts: the user, the item with its attributes, and the context. Parts join exactly, so an item
is pooled once for all users. Every head starts with a linear map of x₀, so scoring all items takes matrix products
and never forms x₀.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrec.models.config import Settings
from jaxrec.models.contract import Params, Query
from jaxrec.models.neural.layers import scaled_normal

Project = Callable[[Array], Array]

_PROJECTIONS_AT_ONCE = 1 << 21


class Part(NamedTuple):
    """Features with values x, vectors v and weights w: Σ xv, the sum over pairs of xᵢvᵢ ⊙ xⱼvⱼ, and Σ xw."""

    factors: Any
    pooled: Any
    bias: Any

    @classmethod
    def single(cls, factors: Array, bias: Array) -> "Part":
        return cls(factors, jnp.zeros_like(factors), bias)

    @classmethod
    def of(cls, factors: Array, bias: Array, values: Array) -> "Part":
        """Pools the second axis of `factors` (n, features, k), `bias` and `values`."""
        scaled = factors * values[..., None]
        total = scaled.sum(axis=1)
        return cls(total, (total**2 - jnp.sum(scaled**2, axis=1)) / 2, jnp.sum(bias * values, axis=1))

    def join(self, other: "Part") -> "Part":
        pooled = self.pooled + other.pooled + self.factors * other.factors
        return Part(self.factors + other.factors, pooled, self.bias + other.bias)

    def at(self, rows: Any) -> "Part":
        return Part(*(field[rows] for field in self))


class Cross(nn.Module):
    """h·x_L after `layers` of x_{l+1} = x₀ (x_l·w_l) + b_l + x_l. It starts as the plain sum, with h = 1 + `output`.

    Each x_l is a scalar times x₀ plus the sum of the earlier b, so only that scalar is carried through the layers.
    As published the score is a polynomial of degree L + 1 in x₀, which a large x₀ sends out of range. `squash` puts
    tanh(x_l·w_l / √k) in place of x_l·w_l.
    """

    rank: int
    layers: int
    squash: bool

    @nn.compact
    def __call__(self, project: Project) -> Array:
        weights, biases = (self.param(name, nn.initializers.zeros, (self.layers, self.rank)) for name in "wb")
        kernel = jnp.vstack([weights, 1 + self.param("output", nn.initializers.zeros, (self.rank,))])
        offsets = jnp.sum((jnp.tri(self.layers + 1, self.layers, -1) @ biases) * kernel, axis=1)
        projected, scalar = project(kernel.T), jnp.ones(())
        for layer in range(self.layers):
            gate = scalar * projected[..., layer] + offsets[layer]
            scalar += nn.tanh(gate / self.rank**0.5) if self.squash else gate
        return scalar * projected[..., -1] + offsets[-1]


class Perceptron(nn.Module):
    """ReLU layers of the widths in `hidden`, then a linear unit. With `shortcut` it adds to the plain sum."""

    rank: int
    hidden: tuple[int, ...]
    shortcut: bool

    @nn.compact
    def __call__(self, project: Project) -> Array:
        values = project(self.param("kernel", scaled_normal(), (self.rank, self.hidden[0])))
        values = nn.relu(values + self.param("bias", nn.initializers.zeros, self.hidden[:1]))
        for width in self.hidden[1:]:
            values = nn.relu(nn.Dense(width, kernel_init=scaled_normal())(values))
        start = scaled_normal(0.0 if self.shortcut else 1 / self.hidden[-1])
        score = values @ self.param("output", start, self.hidden[-1:])
        return score + project(jnp.ones((self.rank, 1)))[..., 0] if self.shortcut else score


class Sum(nn.Module):
    rank: int

    def __call__(self, project: Project) -> Array:
        return project(jnp.ones((self.rank, 1)))[..., 0]


def head(config: Settings) -> nn.Module:
    if getattr(config, "hidden", ()):
        return Perceptron(config.rank, config.hidden, config.shortcut)
    return Cross(config.rank, config.layers, config.squash) if getattr(config, "layers", 0) else Sum(config.rank)


def row_scores(config: Settings, net: Any, part: Part) -> Array:
    """(n,): the score of each row, from all its features."""
    return net["offset"] + part.bias + head(config).apply(net.get("head", {}), lambda kernel: part.pooled @ kernel)


def grid_scores(config: Settings, net: Any, left: Part, right: Part) -> Array:
    """(..., a, b): the score of each of `left` (..., a) joined with each of `right` (..., b)."""

    def project(kernel: Array) -> Array:
        # Outputs lead, since the CPU vectorises the last axis and a head may have only one.
        across = jnp.einsum("...mak,...bk->...mab", left.factors[..., None, :, :] * kernel.T[:, None], right.factors)
        of_left, of_right = (jnp.einsum("...nk,km->...mn", part.pooled, kernel) for part in (left, right))
        return jnp.moveaxis(across + of_left[..., None] + of_right[..., None, :], -3, -1)

    linear = net["offset"] + left.bias[..., None] + right.bias[..., None, :]
    return linear + head(config).apply(net.get("head", {}), project)


def with_context(params: Params, user: Part, query: Query) -> Part:
    if not query.context_index.shape[1]:
        return user
    factors, bias = (params["context"][name][query.context_index] for name in ("factors", "bias"))
    return user.join(Part.of(factors, bias, query.context_value))


def _asking(params: Params, query: Query) -> Part:
    return with_context(params, Part.single(**params["users"]).at(query.user), query)


def on_scale(config: Settings, params: Params, scores: Array) -> Array:
    """From the network's output to the labels' scale. A logistic loss on clicks makes that output a log-odds."""
    is_odds = config.task == "click" and config.loss != "squared"
    return params["mean"] + params["scale"] * (nn.sigmoid(scores) if is_odds else scores)


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    part = _asking(params, query).join(Part(**params["items"]).at(query.item))
    return on_scale(config, params, row_scores(config, params["net"], part))


def score_items(config: Settings, params: Params, query: Query) -> Array:
    items, count = Part(**params["items"]), len(query.user)
    width = max(getattr(config, "hidden", ()) or [getattr(config, "layers", 0) + 1])
    most = max(1, _PROJECTIONS_AT_ONCE // (width * len(items.bias)))
    together = next(size for size in range(min(most, count), 0, -1) if count % size == 0)
    blocks = jax.tree.map(lambda field: field.reshape(-1, together, *field.shape[1:]), _asking(params, query))
    scores = jax.lax.map(lambda users: grid_scores(config, params["net"], users, items), blocks)
    return on_scale(config, params, scores.reshape(count, -1))
