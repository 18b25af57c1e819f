"""CFM, a factorisation machine with cross layers: Wu and Li (2020), DOI 10.11907/rjdk.191717.

A row's features are its user, its item, the item's attributes and the context. Feature i has a value xᵢ, a vector vᵢ
(k,) and a weight wᵢ. Our text has lost its equations, so they go by the paper's sections:

    §2.2  `embed`       xᵢ, vᵢ, wᵢ
    §2.3  `Part`        x₀ = ½[(Σ xᵢvᵢ)² − Σ (xᵢvᵢ)²]
    §2.4  `Cross`       x_{l+1} = x₀ (x_l·w_l) + b_l + x_l
    §2.5  `row_scores`  ŷ = w₀ + Σ wᵢxᵢ + h·x_L

`neural.machines` makes the model `cfm` of these, and `fm` and `nfm` by swapping `head` for another.

Example:
    >>> from jaxrec.models import cfm
    >>> config, key = cfm.Config(rank=8), jax.random.key(0)
    >>> sizes, batch = cfm.prepare(config, jaxrec.datasets.demo(users=100, items=90, rows=2400))
    >>> first_loss = jax.jit(lambda key: cfm.loss(cfm.init(key, config, sizes), config, batch, key))
    >>> round(float(first_loss(key)), 1)  # half the variance of standardised ratings
    0.5
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import ContextCoder
from jaxrec.models.common.catalogue import Catalogue, in_groups
from jaxrec.models.config import bounded
from jaxrec.models.contract import Params, Sizes, chosen
from jaxrec.ops import noise

Project = Callable[[Array], Array]  # from a kernel (k, m) to x₀ @ kernel (..., m)

USUAL_REG = 1.5  # stands for `reg=None` where no validation rows choose


@dataclasses.dataclass(frozen=True)
class MachineConfig:
    """What CFM, FM and NFM share. The defaults are those for clicks.

    Attributes:
        batch_size: None gives an epoch 200 to 400 steps, with 64 to 4,096 rows in each.
        loss: for clicks and ranking; ratings always use "squared". For clicks, "softmax" is "logistic".
        reg: the L2 penalty on a feature's vector, against the loss summed over rows. `bias_reg` is on its weight.
        head_reg: the L2 penalty on the head, against the mean loss.
        dropout: on x₀, except in ranking.
        feature_dropout: the chance that a row loses a context value or an attribute.
        averaging: the model is a mean of the weights after each epoch, an older one counting this much less.
        negatives: items set against each row in ranking. The softmax shares them among rows.
    """

    rank: int = 64
    epochs: int = 40
    patience: int = 5
    batch_size: int | None = None
    learning_rate: float = 0.015
    loss: Literal["squared", "logistic", "softmax"] = "logistic"
    reg: float | None = None
    bias_reg: float = 2.0
    head_reg: float = 0.0
    dropout: float = bounded(0.3, high=0.95)
    feature_dropout: float = bounded(0.15, high=0.95)
    averaging: float = bounded(0.75, high=0.99)
    negatives: int = bounded(64, 1, 4096)


@dataclasses.dataclass(frozen=True)
class Config(MachineConfig):
    """`layers` is L, and 0 gives FM. `squash` bounds each layer's x_l·w_l."""

    layers: int = bounded(4, 0, 32)
    squash: bool = True


class Batch(NamedTuple):
    """n rows. The task shows in which of `rating` and `click` is not None; for ranking, neither."""

    user: Any  # (n,)
    item: Any  # (n,)
    context_index: Any  # (n, fields)
    context_value: Any  # (n, fields)
    rating: Any  # (n,), standardised
    click: Any  # (n,), 0 or 1
    mask: Any  # (n,), false for padding
    catalogue: Any  # a `Catalogue`, about all the training rows

    def rows(self, picks: Any) -> Batch:
        """A minibatch."""
        return Batch._make([*(None if column is None else column[picks] for column in self[:-1]), self.catalogue])


def prepare(config: Any, data: Dataset, *, task: str | None = None, rows: Dataset | None = None) -> tuple[Sizes, Batch]:
    """The tables' sizes, and all of `data` as one batch.

    Args:
        task: by default the data's own, or ranking if the config's loss is the softmax.
        rows: other rows for the batch, such as a split's test part. They are numbered and scaled as `data`'s are.
    """
    task = task or ("ranking" if config.loss == "softmax" and data.task != "click" else data.task)
    coder = ContextCoder.fit(data)
    context = coder.encode(data.context, len(data))
    catalogue = Catalogue.of(data, coder.size, context, task, shared_negatives=config.loss == "softmax")
    user, item = data.user, data.item
    if rows is not None:
        user = data.user_ids.get_indexer(rows.user_ids)[rows.user] % data.user_slots  # the last slot if unknown
        item = data.item_ids.get_indexer(rows.item_ids)[rows.item] % data.item_slots
        data, context = rows, coder.encode(rows.context, len(rows))
    labels = np.float32((data.labels - catalogue.mean) / catalogue.scale)
    rating, click = (labels if task == kind else None for kind in ("rating", "click"))
    return catalogue.sizes(), Batch(user, item, *context, rating, click, np.ones(len(data), bool), catalogue)


class Embedded(NamedTuple):
    """Features of one kind: `index`, `x` and `w` are (..., features), and `v` (..., features, k).

    A row has one user and one item, so these lack the features' axis, and their `x` is None for 1.
    """

    index: Any
    x: Any
    v: Any
    w: Any


def embed(params: Params, **features: tuple[Any, Any]) -> dict[str, Embedded]:
    """§2.2: vᵢ and wᵢ for the (index, x) of each kind of feature that the model has."""
    return {
        kind: Embedded(index, x, params[kind]["factors"][index], params[kind]["bias"][index])
        for kind, (index, x) in features.items()
        if kind in params
    }


class Part(NamedTuple):
    """§2.3, for some of a row's features. Parts join exactly, so an item is pooled once for all users."""

    factors: Any  # (..., k): Σ xᵢvᵢ
    pooled: Any  # (..., k): x₀, the sum over pairs of xᵢvᵢ ⊙ xⱼvⱼ
    bias: Any  # (...,): Σ wᵢxᵢ

    @classmethod
    def of(cls, factors: Array, bias: Array, x: Array | None = None) -> Part:
        """Pools features as `Embedded` holds them."""
        if x is None:
            return cls(factors, jnp.zeros_like(factors), bias)
        scaled = factors * x[..., None]
        total = scaled.sum(axis=-2)
        return cls(total, (total**2 - jnp.sum(scaled**2, axis=-2)) / 2, jnp.sum(bias * x, axis=-1))

    def join(self, other: Part) -> Part:
        pooled = self.pooled + other.pooled + self.factors * other.factors
        return Part(self.factors + other.factors, pooled, self.bias + other.bias)

    def at(self, rows: Any) -> Part:
        return Part(*(field[rows] for field in self))


def pool(features: dict[str, Embedded], key: Array | None = None, dropout: Any = 0.0) -> Part:
    """§2.3: one `Part` of all `features`. With a `key`, each context value and attribute may be dropped."""
    parts = [
        Part.of(v, w, x if x is None or key is None else noise.dropout(key, x, dropout))
        for _, x, v, w in features.values()
    ]
    return functools.reduce(Part.join, parts)


class Cross(nn.Module):
    """§2.4: h·x_L after `layers` of x_{l+1} = x₀ (x_l·w_l) + b_l + x_l. It starts as FM's sum, with h = 1 + `output`.

    Each x_l is s_l x₀ + c_l, where s_l is a scalar and c_l the sum of the earlier b. So the layers carry only s_l, and
    need only x₀·w_l and x₀·h, which `project` can give for every user and item without forming x₀.

    As published the score is a polynomial of degree L + 1 in x₀, which a large x₀ sends out of range. `squash` puts
    tanh(x_l·w_l / √k) in place of x_l·w_l.
    """

    rank: int
    layers: int = 0
    squash: bool = False

    @nn.compact
    def __call__(self, project: Project) -> Array:
        if not self.layers:
            return project(jnp.ones((self.rank, 1)))[..., 0]
        w, b = (self.param(name, nn.initializers.zeros, (self.layers, self.rank)) for name in "wb")
        h = 1 + self.param("output", nn.initializers.zeros, (self.rank,))
        kernel, c = jnp.vstack([w, h]), jnp.tri(self.layers + 1, self.layers, -1) @ b
        of_x0, of_c, s = project(kernel.T), jnp.sum(c * kernel, axis=1), jnp.ones(())
        for layer in range(self.layers):
            gate = s * of_x0[..., layer] + of_c[layer]  # x_l·w_l
            s += nn.tanh(gate / self.rank**0.5) if self.squash else gate
        return s * of_x0[..., -1] + of_c[-1]


def head(config: Any) -> nn.Module:
    """The module that gives h·x_L from a `Project`: the cross layers. One of your own gets x₀ as `project(eye(k))`."""
    return Cross(config.rank, config.layers, config.squash)


def applied(net: Params, config: Any) -> Params:
    """`net` with each b_l divided by k under `squash`: all k entries shift the score, so they would learn too fast."""
    if chosen(config, head) is not head or not (config.layers and config.squash):
        return net
    weights = net["head"]["params"]
    return net | {"head": {"params": weights | {"b": weights["b"] / config.rank}}}


def row_scores(net: Params, head: nn.Module, part: Part) -> Array:
    """§2.5: ŷ = w₀ + Σ wᵢxᵢ + h·x_L (...,), from the `Part` of all a row's features. `net` is as `applied` gives it."""
    return net["offset"] + part.bias + head.apply(net.get("head", {}), lambda kernel: part.pooled @ kernel)


def grid_scores(net: Params, head: nn.Module, left: Part, right: Part) -> Array:
    """ŷ (..., a, b) for each of `left` (..., a) joined with each of `right` (..., b), by matrix products."""

    def project(kernel: Array) -> Array:
        # Outputs lead, since the CPU vectorises the last axis and a head may have only one.
        across = jnp.einsum("...mak,...bk->...mab", left.factors[..., None, :, :] * kernel.T[:, None], right.factors)
        of_left, of_right = (jnp.einsum("...nk,km->...mn", part.pooled, kernel) for part in (left, right))
        return jnp.moveaxis(across + of_left[..., None] + of_right[..., None, :], -3, -1)

    linear = net["offset"] + left.bias[..., None] + right.bias[..., None, :]
    return linear + head.apply(net.get("head", {}), project)


def init(key: Array, config: Any, sizes: Sizes) -> Params:
    """For each kind of feature, small random vᵢ as "factors" and zero wᵢ as "bias". "net" has w₀ and the head."""
    params: Params = {
        kind: {"factors": 0.02 * noise.normal(noise.fold(key, number), (size, config.rank)), "bias": jnp.zeros(size)}
        for number, (kind, size) in enumerate(sizes._asdict().items())
        if size
    }
    weights = chosen(config, head)(config).init(key, lambda kernel: kernel[:1])
    return params | {"net": {"offset": jnp.zeros(()), **({"head": weights} if weights else {})}}


def _embed_rows(params: Params, batch: Batch) -> tuple[dict[str, Embedded], dict[str, Embedded]]:
    of_user = embed(params, users=(batch.user, None), context=(batch.context_index, batch.context_value))
    return of_user, embed(params, **batch.catalogue.features(batch.item))


def score(params: Params, config: Any, batch: Batch) -> Array:
    """ŷ (n,), on the labels' own scale. For clicks with a logistic loss, that of the chance σ(ŷ)."""
    of_user, of_item = _embed_rows(params, batch)
    scores = row_scores(applied(params["net"], config), chosen(config, head)(config), pool(of_user | of_item))
    is_odds = batch.click is not None and config.loss != "squared"
    return batch.catalogue.mean + batch.catalogue.scale * (nn.sigmoid(scores) if is_odds else scores)


def error(scores: Array, target: Any, squared: bool) -> Array:
    """½(ŷ − y)², which is the paper's, or else the cross-entropy of σ(ŷ) and y."""
    return (scores - target) ** 2 / 2 if squared else optax.sigmoid_binary_cross_entropy(scores, target)


def penalty(config: Any, features: dict[str, Embedded], uses: dict[str, Array]) -> Array:
    """(n,): ½(reg·‖vᵢ‖² + bias_reg·wᵢ²) over a row's features, each divided among the training rows that use it."""
    reg, total = USUAL_REG if config.reg is None else config.reg, jnp.zeros(())
    for kind, (index, x, v, w) in features.items():
        squares = reg * jnp.sum(v**2, axis=-1) + config.bias_reg * w**2
        shares = squares / jnp.maximum(uses[kind], 1)[index]
        total += shares if x is None else jnp.sum(shares * (x != 0), axis=-1)
    return total / 2


def loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    """The mean over rows of `error` and `penalty`, plus ½·head_reg·‖θ‖² for the head. `key` drops and draws.

    For ranking, a row has y = 1 and is set against sampled items: one by one with y = 0, or all in a softmax.
    """
    keys, catalogue, squared = noise.split(key, 5), batch.catalogue, config.loss == "squared"
    net, module = applied(params["net"], config), chosen(config, head)(config)
    of_user, of_item = _embed_rows(params, batch)
    user = pool(of_user, keys[0], config.feature_dropout)
    row = user.join(pool(of_item, keys[1], config.feature_dropout))

    if batch.rating is not None or batch.click is not None:
        scores = row_scores(net, module, row._replace(pooled=noise.dropout(keys[2], row.pooled, config.dropout)))
        errors = error(scores, batch.rating, True) if batch.click is None else error(scores, batch.click, squared)
    else:
        drawn, usable = catalogue.negatives(keys[3], batch.user, batch.item, config.negatives)
        own = row_scores(net, module, row)
        others = pool(embed(params, **catalogue.features(drawn)), keys[4], config.feature_dropout)
        if config.loss == "softmax":
            against = grid_scores(net, module, jax.tree.map(in_groups, user), others)
            against -= jnp.log(config.negatives * catalogue.chance()[drawn])[:, None]
            against = jnp.where(usable, against.reshape(-1, config.negatives)[: len(own)], -jnp.inf)
            errors = nn.logsumexp(jnp.column_stack([own, against]), axis=1) - own
        else:
            against = row_scores(net, module, user.at((slice(None), None)).join(others))
            errors = error(own, 1.0, squared) + jnp.sum(usable * error(against, 0.0, squared), axis=1)

    of_rows = jnp.where(batch.mask, errors + penalty(config, of_user | of_item, catalogue.uses), 0)
    of_head = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params["net"].get("head", {})))
    return of_rows.sum() / jnp.maximum(batch.mask.sum(), 1) + config.head_reg * of_head / 2


def optimizer(config: Any) -> optax.GradientTransformation:
    """Adam. The paper says only gradient descent."""
    return optax.adam(config.learning_rate)
