"""DRAAT: attention over a user's past items, their attributes and trusted users (Zhang, Niu, Yao and Zhang).

The text has lost its equations and their numbers, so each is rebuilt from the prose of the section named beside it.
Two networks are made of the same three attentions and tower. `published` is the paper's. `residual`, the default, adds
them to the score of the autoencoder `trust-dae`. In `jaxrec.models.neural`, `embeddings` pretrains the vectors,
`combined_trust` finds the links, and `rescoring` trains the network and runs it on each user's shortlist.

Shapes: b examples, c candidates r each, h history items j, n friends v, x attributes (the item itself first), d = rank.

Example:
    >>> from jaxrec.models import draat
    >>> config, key = draat.Config(residual=False, rank=8, hidden=(8,)), jax.random.key(0)
    >>> sizes, batch = draat.prepare(config, jaxrec.datasets.demo(users=30, items=40, rows=300))
    >>> scores = jax.jit(lambda batch: draat.score(draat.init(key, config, sizes), config, batch))
    >>> jax.eval_shape(scores, batch.rows(np.arange(5))).shape  # 8 positives and 32 negatives an example
    (5, 40)
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models.config import Range, bounded
from jaxrec.models.contract import Params, Parts, Sizes, Stage, by_name, chosen
from jaxrec.models.neural import combined_trust, embeddings, examples, item_attributes, rescoring, trust_dae
from jaxrec.models.neural.examples import Batch, mean_loss, softmax_errors, squared_norm
from jaxrec.models.neural.layers import init_linear, linear, scaled_normal, smoothed_softmax
from jaxrec.models.neural.rescoring import optimizer, share
from jaxrec.ops import noise


@dataclasses.dataclass(frozen=True)
class Config(rescoring.Config):
    """These, and the settings of training in `rescoring.Config`, such as `residual`, `rank` and `network_reg`."""

    trust_weight: float = bounded(0.25, high=1)  # 1 − α
    friends: int = bounded(16, low=1, high=256)
    implicit_trust: bool = False
    trust_threshold: float = bounded(0.0, high=1)
    history_weight: float = bounded(0.4, high=1)  # 1 − φ
    attribute_attention: bool = True
    item_attention: bool = True
    trust_attention: bool = True
    attention_width: int = bounded(16, low=1, high=512)
    smoothing: float = bounded(0.7, high=1)  # λ
    hidden: tuple[int, ...] = bounded((128, 64, 32, 5), high=4096)
    dropout: float = bounded(0.2, high=0.95)
    # How much of each residual part stays.
    trust_share: float | None = None
    history_share: float | None = None
    tower_share: float | None = None


class Attention(NamedTuple):
    """The weights μ (b, x, c, h), η (b, c, h), and those of the friends (b, c or 1, n)."""

    attributes: Array
    history: Array
    friends: Array


def _energy(weights: Params, activation: Callable[[Array], Array], query: Array, projected: Array) -> Array:
    """v·f(W[query; key] + b), (..., c, h), where `projected` (..., c or 1, h, width) is the keys' half of W[...]."""
    return (activation(linear(weights["query"], query)[..., None, :] + projected) @ weights["output"])[..., 0]


def attribute_vectors(net: Params, batch: Batch, item: Array, q: Array) -> Array:
    """§2.1: qᵢₓ (b, x, m, d), for items (b, m): their own q (b, m, d), then a vector for each attribute."""
    index, value, fields = batch.attributes
    vectors = jnp.einsum("bmfd,fx->bxmd", net["attributes"][index[item]] * value[item][..., None], fields)
    return jnp.concatenate([q[:, None], vectors], axis=1)


def attribute_attention(net: Params, config: Any, candidates: Array, past: Array) -> Array:
    """§2.1: μ = exp e / (Σₓ exp e)^λ with e = v₁·tanh(W₁[qᵣₓ; qⱼₓ]), for qᵣₓ (b, x, c, d) and qⱼₓ (b, x, h, d)."""
    energy = jnp.zeros((*candidates.shape[:3], past.shape[2]))
    if config.attribute_attention:
        weights = net["attribute_attention"]
        energy = _energy(weights, jnp.tanh, candidates, linear(weights["key"], past)[:, :, None])
    return smoothed_softmax(energy, True, config.smoothing, axis=1)


def item_attention(net: Params, config: Any, batch: Batch, profile: Array, past: Array, mu: Array) -> Array:
    """§2.1: η = exp e / (Σⱼ exp e)^λ with e = v₂·tanh(W₂[lᵣ; q̂ⱼ]) and q̂ⱼ = Σₓ μ qⱼₓ, for lᵣ in `profile` (b, c, d)."""
    energy = jnp.zeros_like(mu[:, 0])
    if config.item_attention:
        weights = net["item_attention"]
        # W₂q̂ⱼ = Σₓ μ W₂qⱼₓ, which saves forming q̂ for each pair of items.
        projected = linear(weights["key"], past)
        mixed = sum(mu[:, x, :, :, None] * projected[:, x, None] for x in range(past.shape[1]))
        energy = _energy(weights, jnp.tanh, profile, jnp.asarray(mixed))
    return smoothed_softmax(energy, batch.in_history(), config.smoothing)


def history_summary(
    net: Params, config: Any, batch: Batch, q: Array, q_past: Array, profile: Array
) -> tuple[Array, Array, Array]:
    """§2.1: Σⱼ η q̂ⱼ (b, c, d), then μ and η, for qᵣ and lᵣ (b, c, d) and qⱼ (b, h, d)."""
    past = attribute_vectors(net, batch, batch.history, q_past)
    mu = chosen(config, attribute_attention)(net, config, attribute_vectors(net, batch, batch.candidates, q), past)
    eta = chosen(config, item_attention)(net, config, batch, profile, past, mu)
    return jnp.einsum("bxch,bxhd->bcd", mu * eta[:, None], past), mu, eta


def trust_attention(net: Params, config: Any, batch: Batch, p: Array, t: Array) -> tuple[Array, Array]:
    """§2.2: p̃ = αp + (1 − α) Σᵥ wᵥtᵥ (b, c or 1, d), then w = softmax(h·ReLU(W[p; tᵥ] + b)), for t (b, n, d).

    A link counts if its combined trust in the candidate's category reaches the threshold. A user with none keeps p.
    """
    p, trusted = p[:, None], batch.friends[:, None] >= 0
    if batch.strength.shape[-1] > 1:
        example = jnp.arange(len(p))[:, None]
        trusted &= batch.strength[example, :, batch.category[batch.candidates]] >= config.trust_threshold
    energy = jnp.zeros(trusted.shape)
    if config.trust_attention:
        weights = net["trust_attention"]
        energy = share(config, "trust_share") * _energy(weights, jax.nn.relu, p, linear(weights["key"], t)[:, None])
    w = smoothed_softmax(energy, trusted, 1.0)
    return p + config.trust_weight * trusted.any(axis=-1, keepdims=True) * (w @ t - p), w


def tower(net: Params, config: Any, product: Array, p: Array, q: Array, key: Array | None) -> Array:
    """§2.3: ReLU layers over [p̃ ⊙ q̃; ReLU(W[p; q] + b)], then one linear unit, (b, c). A `key` turns dropout on."""
    plain = jax.nn.relu(linear(net["of_user"], p)[:, None] + linear(net["of_item"], q))
    values = jnp.concatenate([product, plain], axis=-1)
    for layer in range(len(config.hidden)):
        values = values if key is None else noise.dropout(noise.fold(key, layer), values, config.dropout)
        values = jax.nn.relu(linear(net[f"layer_{layer}"], values))
    return linear(net["output"], values)[..., 0]


def published(params: Params, config: Any, batch: Batch, key: Array | None = None) -> tuple[Array, Attention]:
    """The paper's network, before its sigmoid: the tower of p̃ ⊙ q̃, with q̃ = φq + (1 − φ) Σⱼ η q̂ⱼ."""
    users, items, net = params["users"], params["items"], params["net"]["params"]
    p, t = users["user"][batch.user], users["friend"][batch.friends]
    q, q_past, profile = (
        items["item"][batch.candidates],
        items["item"][batch.history],
        items["profile"][batch.candidates],
    )

    summary, mu, eta = history_summary(net, config, batch, q, q_past, profile)
    q_tilde = (1 - config.history_weight) * q + config.history_weight * summary
    p_tilde, w = chosen(config, trust_attention)(net, config, batch, p, t)
    product = p_tilde * q_tilde
    return chosen(config, tower)(net, config, product, p, q, key) if config.hidden else product.sum(axis=-1), Attention(
        mu, eta, w
    )


def published_loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    """Σ −y log σ(s) − (1 − y) log(1 − σ(s)) + ½·network_reg·‖params‖², over the number of examples."""
    users, items = params["users"], params["items"]
    squares = (
        squared_norm(users["user"], batch.user)
        + squared_norm(users["friend"], batch.friends)
        + squared_norm(items["item"], jnp.hstack([batch.history, batch.candidates]))
        + squared_norm(items["profile"], batch.candidates)
        + optax.tree.norm(params["net"], squared=True)
    )
    errors = optax.sigmoid_binary_cross_entropy(published(params, config, batch, key)[0], batch.label)
    return mean_loss(batch, errors, config.network_reg * squares)


def residual(params: Params, config: Any, batch: Batch, key: Array | None = None) -> tuple[Array, Attention]:
    """The default: p̃·q̃ + bᵣ + the tower, with q̃ = q + (1 − φ)·g ⊙ Σⱼ η q̂ⱼ. The core's codes are p and t, its q is l.

    It starts as the core's own score, since g, the tower's output and the attentions' energies start at 0.
    """
    codes, items, net = params["users"]["code"], params["items"], params["net"]["params"]
    p, t = codes[batch.user] if batch.code is None else batch.code, codes[batch.friends]
    q, q_past = items["factors"][batch.candidates], items["factors"][batch.history]

    summary, mu, eta = history_summary(net, config, batch, q, q_past, q)
    q_tilde = q + config.history_weight * share(config, "history_share") * net["gain"] * summary
    p_tilde, w = chosen(config, trust_attention)(net, config, batch, p, t)
    scores = jnp.sum(p_tilde * q_tilde, axis=-1) + items["bias"][batch.candidates]
    if config.hidden:
        scores += share(config, "tower_share") * chosen(config, tower)(net, config, p_tilde * q_tilde, p, q, key)
    return scores, Attention(mu, eta, w)


def residual_loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    """Σ −y log softmax(s) + ½·network_reg·‖net‖² + ½·reg·(‖p‖² + ‖q‖²), over the number of examples.

    `fit` holds p, q and b as the core learnt them, and trains only `params["net"]`.
    """
    reg = trust_dae.PENALTIES[0] if config.reg is None else config.reg
    core = squared_norm(params["users"]["code"], batch.user) + squared_norm(
        params["items"]["factors"], batch.candidates
    )
    penalty = config.network_reg * optax.tree.norm(params["net"], squared=True) + reg * core
    return mean_loss(batch, softmax_errors(residual(params, config, batch, key)[0], batch), penalty)


def score(params: Params, config: Any, batch: Batch, key: Array | None = None) -> Array:
    """Each candidate's score s (b, c), by `published` or `residual`. The paper predicts σ(s)."""
    return (residual if config.residual else published)(params, config, batch, key)[0]


def loss(params: Params, config: Any, batch: Batch, key: Array) -> Array:
    """The whole objective: `published_loss` or `residual_loss`. `key` is for dropout."""
    return (residual_loss if config.residual else published_loss)(params, config, batch, key)


def _links(config: Any, data: Dataset, earlier: Any = None) -> combined_trust.Trust:
    return combined_trust.of(config, data, implicit=config.implicit_trust)


def prepare(config: Any, data: Dataset) -> tuple[Sizes, Batch]:
    """Every row as a positive, beside one sample of negatives. `batch.rows(indices)` gives a minibatch."""
    facts = examples.facts(config, data, _links(config, data))
    return examples.sizes_of(facts), examples.every_row(config, facts, examples.Source.of(data))


def init(key: Array, config: Any, sizes: Sizes) -> Params:
    """The network's weights, and random embeddings where `fit` would start from the autoencoders'."""
    keys = noise.split(key, 5)
    p, t = (0.1 * noise.normal(each, (sizes.users, config.rank)) for each in keys[:2])
    q, profile = (0.1 * noise.normal(each, (sizes.items, config.rank)) for each in keys[2:4])
    net = init_network(keys[4], config, sizes)
    if config.residual:
        return {"users": {"code": p}, "items": {"factors": q, "bias": jnp.zeros(sizes.items)}, "net": net}
    return {"users": {"user": p, "friend": t}, "items": {"item": q, "profile": profile}, "net": net}


def init_network(key: Array, config: Any, sizes: Sizes) -> Params:
    """`params["net"]`, nested as flax nests weights. The outputs of a residual network start at 0."""
    rank, width, hidden = config.rank, config.attention_width, config.hidden
    keys = iter(noise.split(key, 13 + len(hidden)))
    net: Params = {"gain": jnp.zeros(rank)} if config.residual else {}
    output_gain = 0.0 if config.residual else 1.0
    net["attributes"] = 0.1 * noise.normal(next(keys), (sizes.attributes, rank))
    for name in ("attribute_attention", "item_attention", "trust_attention"):
        if getattr(config, name):
            net[name] = {
                "query": init_linear(next(keys), rank, width, gain=1.0),
                "key": init_linear(next(keys), rank, width, gain=1.0, bias=False),
                "output": scaled_normal(output_gain)(next(keys), (width, 1)),
            }
    if hidden:
        net["of_user"] = init_linear(next(keys), rank, hidden[0])
        net["of_item"] = init_linear(next(keys), rank, hidden[0], bias=False)
        for layer, shape in enumerate(zip((rank + hidden[0], *hidden), hidden, strict=False)):
            net[f"layer_{layer}"] = init_linear(next(keys), *shape)
        net["output"] = init_linear(next(keys), hidden[-1], 1, gain=output_gain)
    return {"params": net}


def _pretrained(earlier: Mapping[str, Any]) -> Params:
    p, t, q, profile = (earlier[f"{name} encoder"]["codes"] for name in ("user", "trust", "item", "attribute"))
    return {"users": {"user": p, "friend": t}, "items": {"item": q, "profile": profile}}


@jax.jit
def _attention(config: Any, params: Params, user: Array, candidates: Array) -> Attention:
    return (residual if config.residual else published)(params, config, examples.for_users(params, user, candidates))[1]


def _explain(config: Any, params: Params, user: int, item: int) -> dict[str, tuple[Any, Any, Any]]:
    """Each part's weights, scaled to sum to 1. An attribute's is Σⱼ ηⱼ μⱼₓ, under the candidate's own label."""
    if not config.rescored:
        raise UserError("With rescored=0, draat trains no attention to explain a score with.")
    mu, eta, w = jax.device_get(_attention(config, params, np.array([user]), np.array([[item]])))
    by_field = mu[0, :, 0] @ eta[0, 0]
    index, value = (np.asarray(params["items"][name][item]) for name in ("index", "value"))
    holds = np.asarray(params["fields"]) * (value != 0)[:, None]
    by_feature = np.append(by_field[0], holds / holds.sum(axis=0).clip(1) @ by_field[1:])
    parts = {
        "history": ("item", params["users"]["history"][user], eta[0, 0]),
        "attribute": (("the item itself", *item_attributes.BUCKET_NAMES), np.pad(1 + index, (1, 0)), by_feature),
        "trust": ("user", params["users"]["friends"][user], w[0, 0]),
    }
    return {
        part: (kind, np.asarray(ids)[weight > 0], weight[weight > 0] / weight.sum())
        for part, (kind, ids, weight) in parts.items()
    }


_NETWORK = rescoring.Network(
    init=init_network,
    score=score,
    parts=Parts(
        loss=loss, optimizer=optimizer, equations=by_name(attribute_attention, item_attention, trust_attention, tower)
    ),
    shares=("trust_share", "history_share", "tower_share"),
    embeddings=_pretrained,
    encoders=(embeddings.ITEMS, embeddings.TRUST, embeddings.ATTRIBUTES),
    trust=Stage("trust", _links, reads=("friends", "implicit_trust", "trust_threshold")),
)
_PAPER = {"attention_width": 32, "trust_weight": 0.3, "implicit_trust": True, "trust_threshold": 0.1}
DRAAT = dataclasses.replace(
    rescoring.model(
        "draat", "Attention over past items, their attributes and trusted users", Config(), _NETWORK, **_PAPER
    ),
    explain=_explain,
    uses=("trust", "items"),
    needs=("trust",),
    switches={"trust": "trust_weight"},
    space=trust_dae.SPACE | {"trust_weight": Range(0.05, 0.6)},
)
MODELS = (DRAAT,)
