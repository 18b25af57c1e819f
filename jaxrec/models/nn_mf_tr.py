"""NN-MF-TR: matrix factorisation with a trust offset, trained in layers with no gradient descent.

Trust factors: Z and W from the Laplacian-regularised factorisation of the trust matrix.
Offset: sᵤ = trust_weight·(Σ z_v over those u trusts / √count + Σ w_v over those who trust u / √count).
Prediction: (uᵤ + sᵤ)·vᵢ, on standardised ratings with biases unless `biases` is off.
Update: each layer makes U by a random layer tanh((X Aᵀ + b)/2), from the ratings at first and from the last U after
that; then solves every vᵢ, and every uᵤ, by ridge regression.
A user with no ratings has uᵤ = 0 and is served by sᵤ. An unknown user or item has zero factors.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors, paired
from jaxrec.models.common.paired import ITEMS, USERS
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Stage, always
from jaxrec.ops import laplacian, noise
from jaxrec.ops.laplacian import Graph
from jaxrec.ops.solve import sum_rows


@dataclasses.dataclass(frozen=True)
class Config:
    """`epochs` is the paper's L, `reg_per_rating` its λ and `trust_reg` its λ_T."""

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


def _prepare_trust(config: Settings, data: Dataset, earlier: Any) -> Graph:
    assert data.trust is not None
    return laplacian.make_graph(data.trust.truster, data.trust.trustee, data.user_slots)


def _init_trust(config: Settings, graph: Graph, key: Array) -> tuple[Array, Array]:
    w = 0.1 * noise.normal(key, (len(graph.in_degree), config.rank)) * (graph.in_degree[:, None] > 0)
    return jnp.zeros_like(w), w


def _step_trust(config: Settings, graph: Graph, state: tuple[Array, Array], key: Array) -> tuple[Any, Info]:
    return laplacian.sweep(graph, *state, config.trust_reg, config.trust_ridge), {}


def _export_trust(config: Settings, graph: Graph, state: tuple[Array, Array]) -> dict[str, Array]:
    z, w = state
    outward = graph.follow(z) * jax.lax.rsqrt(jnp.maximum(graph.out_degree, 1))[:, None]
    inward = graph.follow(w, backwards=True) * jax.lax.rsqrt(jnp.maximum(graph.in_degree, 1))[:, None]
    offset, scale = outward + inward, jnp.ones(())
    if config.scaled_offset:  # to a mean square length of 1 over linked users, so that one weight suits any graph
        scale = jax.lax.rsqrt(jnp.sum(offset**2) / jnp.sum(graph.neighbours.counts > 0) + 1e-12)
    return {"z": scale * z, "w": scale * w, "offset": scale * offset}


class Inputs(NamedTuple):
    ratings: factors.Ratings
    offset: Any  # a table of users, with no bias
    trust: dict[str, Any]
    user_bias_penalty: Any
    item_bias_penalty: Any


class State(NamedTuple):
    """Paired tables. `users` includes the offset, and `entering` is what the next layer starts from."""

    entering: Array
    users: Array
    items: Array


def _prepare(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    trust = {name: config.trust_weight * np.asarray(table) for name, table in earlier.get("trust", {}).items()}
    offset = np.tile(paired.blank(config, USERS), (data.user_slots, 1))
    offset[:, : config.rank] = trust.pop("offset", 0)
    ratings = factors.group_ratings(data, standardise=config.biases)
    bias_penalties = factors.bias_penalties(config, data) if config.biases else np.full(2, factors.PINNED, np.float32)
    return Inputs(ratings, offset, trust, *bias_penalties)


def _layer(config: Settings, inputs: Inputs, projected: Array, key: Array) -> Array:
    """U + S for U = f(projected + b). The default keeps U small, to match its penalties."""
    u = jnp.tanh((projected + 2 * noise.uniform(key, (config.rank,)) - 1) / 2) * (0.1 if config.biases else 1)
    return inputs.offset.at[:, : config.rank].add(u * (inputs.ratings.by_user.counts[:, None] > 0))


def _init(config: Settings, inputs: Inputs, key: Array) -> State:
    weights_key, bias_key = noise.split(key)
    by_user, items = inputs.ratings.by_user, paired.blank_table(config, ITEMS, inputs.ratings.by_item.counts)
    weights = 2 * noise.uniform(weights_key, (len(items), config.rank)) - 1
    entering = _layer(config, inputs, sum_rows(by_user, weights, by_user.values[0]), bias_key)
    return State(entering, entering, items)


@jax.jit
def _next_layer(config: Settings, inputs: Inputs, users: Array, key: Array) -> Array:
    weights_key, bias_key = noise.split(key)
    rank, weights = config.rank, 2 * noise.uniform(weights_key, (config.rank, config.rank)) - 1
    return _layer(config, inputs, (users - inputs.offset)[:, :rank] @ weights, bias_key).at[:, rank].set(users[:, rank])


def _step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    solve = functools.partial(paired.solve_side, config, inputs.ratings)
    items = solve(ITEMS, state.items, state.entering, inputs.item_bias_penalty)
    if config.exact_step:
        users = solve(USERS, state.entering, items, inputs.user_bias_penalty, inputs.offset)
    else:  # as printed, the users' step ignores the offset that is then added to it
        offset = inputs.offset.at[:, config.rank :].set(0)
        users = solve(USERS, state.entering - offset, items, inputs.user_bias_penalty) + offset
    entering = _next_layer(config, inputs, users, key) if config.random_layers else users
    return State(entering, users, items), paired.training_error(inputs.ratings, users, items)


def _export(config: Settings, inputs: Inputs, state: State) -> Params:
    params = paired.to_params(config, inputs.ratings, state.users, state.items)
    return params | {"users": params["users"] | inputs.trust, "bias_penalty": inputs.user_bias_penalty}


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    offset = np.zeros((len(newcomers.users), config.rank + 1), np.float32)
    for name in ("z", "w") if "z" in params["users"] else ():
        owner, other, _ = newcomers.links.touching(newcomers.users, outgoing=name == "z")
        shares = np.bincount(owner)[owner, None] ** -0.5
        np.add.at(offset[:, :-1], owner, shares * params["users"][name][other])
    rows = factors.fold_in(config, params, newcomers, offset * config.exact_step, biases=config.biases)
    return rows if config.exact_step else rows | {"factors": rows["factors"] + offset[:, :-1]}


_TRUST = Stage(
    "trust",
    _prepare_trust,
    _init_trust,
    _step_trust,
    _export_trust,
    epochs="trust_epochs",
    reads=("rank", "scaled_offset", "trust_reg", "trust_ridge", "trust_epochs"),
    threaded=True,
)
_LAYERS = Stage("layers", _prepare, _init, _step, _export, threaded=True)

NN_MF_TR = Model(
    name="nn-mf-tr",
    summary="Matrix factorisation in layers, with an offset from a factorised trust graph",
    config=Config(),
    tasks=("rating", "click"),
    stages=lambda config: (_TRUST, _LAYERS) if config.trust_weight else (_LAYERS,),
    score_pairs=factors.score_pairs,
    vectors=factors.vectors,
    fold_in=_fold_in,
    uses=("trust",),
    needs=("trust",),
    switches={"trust": "trust_weight"},
    shares_rows=always,
    presets={
        "paper": {
            "epochs": 5,
            "reg": 0.0,
            "reg_per_rating": 0.001,
            "biases": False,
            "exact_step": False,
            "random_layers": True,
            "solver_steps": 0,
            "trust_weight": 1.0,
            "scaled_offset": False,
        }
    },
    space={
        "reg": Range(2.0, 60.0, log=True),
        "reg_per_rating": Range(0.0, 0.12),
        "trust_weight": Range(0.02, 1.0, log=True),
    },
)
MODELS = (NN_MF_TR,)
