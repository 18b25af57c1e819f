"""NN-MF-TR: matrix factorisation with a trust offset, trained in layers with no gradient descent.

"A Recommendation Model Integrating User Trust Relationship and Neural Network". Equations have the paper's numbers.
There are M users, N items and k factors. Λ is the known ratings, and T the 0/1 matrix of who trusts whom.

    params = {"users": {"factors": U (M, k), "bias": (M,)}, "items": {"factors": V (N, k), "bias": (N,)}}

The default standardises the ratings and adds biases; with `biases=False` the equations are as printed. A user with no
ratings has uᵤ = 0 and is served by their offset. `social.nn_mf_tr_stages` makes a `Model` of these functions.

Example:
    >>> from jaxrec.models import nn_mf_tr
    >>> config, key = nn_mf_tr.Config(rank=4, trust_weight=0.0), jax.random.key(0)
    >>> sizes, batch = nn_mf_tr.prepare(config, jaxrec.datasets.load("demo"))
    >>> params = nn_mf_tr.init(key, config, sizes)
    >>> gradients = jax.jit(lambda params: jax.grad(nn_mf_tr.loss)(params, config, batch, key))(params)
    >>> gradients["items"]["factors"].shape == (sizes.items, 4)
    True
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy import optax

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors, paired
from jaxrec.models.common.paired import ITEMS, USERS
from jaxrec.models.config import bounded
from jaxrec.models.contract import Params, Sizes, chosen
from jaxrec.ops import laplacian, noise
from jaxrec.ops.laplacian import Graph
from jaxrec.ops.solve import ridge, sum_rows


@dataclasses.dataclass(frozen=True)
class Config:
    """
    Attributes:
        rank: the paper's k.
        epochs: its number of layers.
        reg: a constant ridge penalty, added to λ·|Λ(u)|.
        reg_per_rating: its λ.
        bias_reg: the penalty on biases, or None to estimate one for each side.
        exact_step: whether the users' solve allows for the offset, which equation 10 leaves out.
        random_layers: whether each layer after the first passes U through equation 11.
        solver_steps: conjugate-gradient steps in place of each exact solve, or 0.
        trust_weight: multiplies the offset.
        scaled_offset: whether offsets are first scaled to a mean square length of 1.
        trust_reg: its λ_T.
        trust_ridge: a ridge penalty on Z and W, since a Laplacian is singular.
    """

    rank: int = 30
    epochs: int = 8
    reg: float = 11.0
    reg_per_rating: float = 0.02
    biases: bool = True
    bias_reg: float | None = None
    exact_step: bool = True
    random_layers: bool = False
    solver_steps: int = bounded(2, high=32)
    trust_weight: float = 0.2
    scaled_offset: bool = True
    trust_reg: float = 0.047
    trust_ridge: float = bounded(0.1, low=1e-6)
    trust_epochs: int = bounded(4, low=1)


class Batch(NamedTuple):
    """n ratings, and what training holds fixed.

    To score other pairs, replace `user` and `item` with their positions in the training data's `user_ids` and
    `item_ids`, or −1 for an unknown id.

    Attributes:
        user, item, rating, mask: (n,). `mask` is 0 in padding.
        offset: (M, k): S, times `trust_weight`.
        ratings: all of Λ grouped by user and by item for `step`, with its `mean` and `scale`.
        bias_penalties: (2,), the users' and the items'.
    """

    user: Any
    item: Any
    rating: Any
    mask: Any
    offset: Any
    ratings: factors.Ratings
    bias_penalties: Any


def trust_init(key: Array, config: Config, graph: Graph) -> tuple[Array, Array]:
    """Z = 0 and a random W, both (M, k)."""
    w = 0.1 * noise.normal(key, (len(graph.in_degree), config.rank)) * (graph.in_degree[:, None] > 0)
    return jnp.zeros_like(w), w


def trust_step(z: Array, w: Array, config: Config, graph: Graph) -> tuple[Array, Array]:
    """Equation 3: lowers ½‖T − ZWᵀ‖² + ½λ_T·(tr ZᵀLZ + tr WᵀLW) over Z and then W, where L is the graph's Laplacian."""
    return laplacian.sweep(graph, z, w, config.trust_reg, config.trust_ridge)


def trust_offset(z_sums: Any, w_sums: Any, trusted: Any, trusting: Any) -> Any:
    """From equation 4: sᵤ = |T(u)|^−½·Σ z_v over T(u), whom u trusts, + |T⁺(u)|^−½·Σ w_v over T⁺(u), who trust u.

    It takes the two sums, (n, k), and the sizes of the two sets, (n,), as NumPy or JAX arrays.
    """
    return z_sums * trusted.clip(1)[:, None] ** -0.5 + w_sums * trusting.clip(1)[:, None] ** -0.5


def trust_tables(z: Array, w: Array, config: Config, graph: Graph) -> dict[str, Array]:
    """Z, W and every user's offset S. With `scaled_offset`, one `trust_weight` suits any graph."""
    sums = graph.follow(z), graph.follow(w, backwards=True)
    offset = chosen(config, trust_offset)(*sums, graph.out_degree, graph.in_degree)
    mean_square = jnp.sum(offset**2) / jnp.sum(graph.neighbours.counts > 0)
    scale = jax.lax.rsqrt(mean_square + 1e-12) if config.scaled_offset else 1
    return {"z": scale * z, "w": scale * w, "offset": scale * offset}


def prepare(config: Config, data: Dataset, seed: int = 0) -> tuple[Sizes, Batch]:
    """All of `data` as one batch. This fits Z and W, which then stay fixed. With no links, every offset is 0."""
    offset = None
    if config.trust_weight and data.trust is not None and len(data.trust.truster):
        graph = jax.device_put(laplacian.make_graph(data.trust.truster, data.trust.trustee, data.user_slots))
        z, w = trust_init(jax.random.key(seed), config, graph)
        for _ in range(config.trust_epochs):
            z, w = trust_step(z, w, config, graph)
        offset = trust_tables(z, w, config, graph)["offset"]
    rows: dict[str, Any] = {"user": data.user, "item": data.item, "rating": np.float32(data.labels)}
    batch = empty_batch(config, data, offset)._replace(**rows, mask=np.ones(len(data), np.float32))
    return Sizes(data.user_slots, data.item_slots), jax.device_put(batch)


def empty_batch(config: Config, data: Dataset, offset: Any) -> Batch:
    """The fields that training holds fixed, which are all that `step` reads, for an unweighted S or None."""
    offset = np.zeros((data.user_slots, config.rank), np.float32) if offset is None else np.asarray(offset)
    ratings = factors.group_ratings(data, standardise=config.biases)
    bias_penalties = factors.bias_penalties(config, data) if config.biases else np.full(2, factors.PINNED, np.float32)
    return Batch(None, None, None, None, config.trust_weight * offset, ratings, bias_penalties)


def init(key: Array, config: Config, sizes: Sizes) -> Params:
    """A small random U, and zeros. For the paper's own start, pass these to `first_layer`."""
    return {
        "users": {"factors": 0.1 * noise.normal(key, (sizes.users, config.rank)), "bias": jnp.zeros(sizes.users)},
        "items": {"factors": jnp.zeros((sizes.items, config.rank)), "bias": jnp.zeros(sizes.items)},
    }


def score(params: Params, config: Config, batch: Batch) -> Array:
    """(n,): r̂ = (uᵤ + sᵤ)·vᵢ, from equation 4. With `biases` it is mean + scale·(that + bᵤ + bᵢ)."""
    users, items = params["users"], params["items"]
    predicted = jnp.sum((users["factors"][batch.user] + batch.offset[batch.user]) * items["factors"][batch.item], -1)
    if config.biases:
        predicted += users["bias"][batch.user] + items["bias"][batch.item]
    return batch.ratings.mean + batch.ratings.scale * predicted


def loss(params: Params, config: Config, batch: Batch, key: Array | None = None) -> Array:
    """Equation 4: J = Σ over Λ of (r − r̂)² + λ‖uᵤ‖² + λ‖vᵢ‖², with errors in units of `scale`.

    The default adds reg·‖u‖² and bias_reg·(b − the mean bias)² for each user and item. Each rating bears an equal
    share of those, so the losses of minibatches add up to J.
    """

    def penalty(side: Params, index: Array, counts: Array, bias_reg: Array) -> Array:
        share = 1 / jnp.maximum(counts[index], 1)
        total = (config.reg_per_rating + share * config.reg) * jnp.sum(side["factors"][index] ** 2, axis=-1)
        if config.biases:
            total += share * bias_reg * (side["bias"][index] - paired.usual_bias(side["bias"], counts)) ** 2
        return total

    errors = (batch.rating - score(params, config, batch)) / batch.ratings.scale
    on_users = penalty(params["users"], batch.user, batch.ratings.by_user.counts, batch.bias_penalties[USERS])
    on_items = penalty(params["items"], batch.item, batch.ratings.by_item.counts, batch.bias_penalties[ITEMS])
    return jnp.sum(batch.mask * (errors**2 + on_users + on_items))


def optimizer(config: Config) -> Any:
    """Adam. The paper takes no gradient steps, so this serves only a variant whose loss `step` does not minimise."""
    return optax.adam(0.003)


def _uniform(key: Array, *shape: int) -> Array:
    return 2 * noise.uniform(key, shape) - 1


def activation(x: Array) -> Array:
    """The layers' f(x) = (1 − e⁻ˣ)/(1 + e⁻ˣ), which is tanh(x/2)."""
    return jnp.tanh(x / 2)


def _activated(config: Config, batch: Batch, projected: Array, key: Array) -> Array:
    """f(projected + b) for a random b, and 0 for a user with no ratings."""
    size = 0.1 if config.biases else 1  # standardised ratings and their penalties suit small factors
    activated = chosen(config, activation)(projected + _uniform(key, config.rank))
    return size * activated * (batch.ratings.by_user.counts[:, None] > 0)


def first_layer(params: Params, config: Config, batch: Batch, key: Array) -> Params:
    """Equation 5: U = f(R Aᵀ + b), where R is the (M, N) rating matrix, and A (k, N) and b (k,) are random."""
    (weights_key, bias_key), by_user = noise.split(key), batch.ratings.by_user
    projected = sum_rows(by_user, _uniform(weights_key, *params["items"]["factors"].shape), by_user.values[0])
    return params | {"users": params["users"] | {"factors": _activated(config, batch, projected, bias_key)}}


@factors.compiled
def later_layer(params: Params, config: Config, batch: Batch, key: Array, skip: Any = False) -> Params:
    """Equation 11: U = f(U Cᵀ + d), where C (k, k) and d (k,) are random. With `skip`, which may be traced, U stays."""
    (weights_key, bias_key), u = noise.split(key), params["users"]["factors"]
    passed = _activated(config, batch, u @ _uniform(weights_key, config.rank, config.rank), bias_key)
    return params | {"users": params["users"] | {"factors": jnp.where(skip, u, passed)}}


def solve_row(row: ridge.Problem, steps: int = 0) -> Any:
    """Equations 8, 10, 12 and 13: one item's or user's vector, (XᵀX + λ|Λ|·E)⁻¹ Xᵀr, by a k×k solve.

    X (n, k) holds the other side's vectors for the row's n ratings r. `penalty` (k,) is reg + λ|Λ|, and pulls towards
    `prior`. Training passes JAX arrays with further columns for the biases, and fold-in passes NumPy arrays.
    """
    x, r, mask, penalty, prior = row[:5]
    if steps or len(r) < len(penalty):  # conjugate gradients, or an n×n system, reach the same vector sooner
        return ridge.solve(row, steps)
    x = x * mask[:, None]
    gram = x.T @ x + penalty * np.eye(len(penalty), dtype=x.dtype)
    return ridge.solve_positive_definite(gram, r @ x + penalty * prior)


@functools.lru_cache(maxsize=32)
def solve_block(solve_row: Any) -> Any:
    """The solver for a block of rows of similar length, all at once."""
    return jax.vmap(solve_row, in_axes=(0, None))


def step(params: Params, config: Config, batch: Batch, key: Array, first: Any = False) -> Params:
    """One layer: U by equation 11 if `random_layers`, then every vᵢ by equation 12, then every uᵤ by equation 13.

    Set `first` where U has just come from `first_layer`. The two solves are then equations 8 and 10.
    """
    if config.random_layers:
        params = later_layer(params, config, batch, key, first)
    solve = functools.partial(paired.solve_side, config, batch.ratings, solver=solve_block(chosen(config, solve_row)))
    users, items = paired.to_tables(config, params, batch.offset)  # U + S and V, with their biases
    items = solve(ITEMS, items, users, batch.bias_penalties)
    if config.exact_step:  # the zero of equation 9: u + s fits the ratings, and shrinks towards s
        users = solve(USERS, users, items, batch.bias_penalties, centres=batch.offset)
        return paired.to_sides(config, users, items, batch.offset)
    users, _ = paired.to_tables(config, params)  # as printed: u fits the ratings as if there were no offset
    return paired.to_sides(config, solve(USERS, users, items, batch.bias_penalties), items)
