"""The loss that every model in this folder minimises, and the terms by which they differ.

With z the standardised rating and ẑ = bᵤ + bᵢ + pᵤ·qᵢ, it is half of

    Σ cᵤᵢ (z − ẑ)² + Σ (reg + reg_per_rating × count)·‖p‖² + the same for q + penalties on the biases + `Terms`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors
from jaxrec.models.common.biases import Biases, fit_biases
from jaxrec.models.config import Settings, bounded
from jaxrec.models.contract import Params, Stage


@dataclasses.dataclass(frozen=True)
class Config:
    """
    Attributes:
        standardise: whether ratings are centred and divided by their deviation first.
        solver: "ridge" sweeps over users and items with the row solver, in `solver_steps` conjugate-gradient steps or,
            with 0, exactly. The others take gradient steps on `batch_size` users' ratings at a time, and alone read
            `learning_rate`, `momentum` and `patience`.
    """

    rank: int = 16
    epochs: int = 10
    reg: float = 11.0
    reg_per_rating: float = 0.02
    biases: bool = True
    standardise: bool = True
    solver: Literal["ridge", "momentum", "adam"] = "ridge"
    solver_steps: int = bounded(2, high=32)
    learning_rate: float = 0.01
    momentum: float = bounded(0.9, high=0.9999)
    batch_size: int = 256
    patience: int = 5


class Terms(NamedTuple):
    """What a model adds to plain factorisation. Matrices are on the host.

    Attributes:
        confidence: c, one a row; None for 1.
        ties: (users, users) weights w. Adds Σ wᵤᵥ‖pᵤ − pᵥ‖².
        averaged: adds Σᵤ Wᵤ‖pᵤ − Σᵥ wᵤᵥpᵥ / Wᵤ‖² in its place, where Wᵤ = Σᵥ wᵤᵥ.
        bias_tie: the ties' strength on users' biases, as a share of that on their factors.
        links: (users, n) weights w. Adds Σ wᵤᵥ(1 − pᵤ·xᵥ)² + trust_weight·‖x‖², with x learnt.
        sets: this process's part of a (users, n) matrix F. The penalty on pᵤ and bᵤ is centred on FᵤY, with Y learnt
            under `set_reg`.
        kept: what to add to `params`, for `model.friends` and fold-in.
    """

    confidence: np.ndarray | None = None
    ties: sparse.csr_array | None = None
    averaged: bool = False
    bias_tie: float = 0.0
    links: sparse.coo_array | None = None
    sets: sparse.coo_array | None = None
    kept: Params | None = None


FindTerms = Callable[[Settings, Dataset, Mapping[str, Any]], Terms]


class Start(NamedTuple):
    """What both solvers start from. A rating is `mean + scale × z`; `level` is the mean z that factors must supply."""

    mean: Any
    scale: Any
    level: Any
    biases: Biases


def _start(config: Settings, data: Dataset, earlier: Any) -> Start:
    mean, scale = factors.mean_and_scale(data) if config.standardise else (np.float32(0), np.float32(1))
    if config.task == "ranking":
        mean, scale = np.float32(0), np.float32(1)
    values = (data.labels - mean) / scale
    if config.biases and config.task != "ranking":
        biases = fit_biases(data, values)
        return Start(mean + scale * biases.centre, scale, np.float32(0), biases)
    users, items = (np.zeros(slots, np.float32) for slots in (data.user_slots, data.item_slots))
    biases = Biases(np.float32(0), users, items, np.full(2, 1 if config.biases else factors.PINNED, np.float32))
    return Start(mean, scale, np.float32(0 if config.task == "ranking" else data.mean(values)), biases)


START = Stage("biases", _start, reads=("biases", "standardise"))


def rows_to_fit(data: Dataset, start: Start, terms: Terms) -> tuple[Dataset, np.ndarray]:
    """Rows whose rating is z, and their weights. Each link is one more row, on an item past the real ones."""
    user, item, target = data.user, data.item, (data.labels - start.mean) / start.scale
    weight = np.ones(len(data)) if terms.confidence is None else terms.confidence
    items = len(data.item_ids) if terms.links is None else data.item_slots + terms.links.shape[1]
    if terms.links is not None and data.team.is_last:
        user, item = np.append(user, terms.links.row), np.append(item, data.item_slots + terms.links.col)
        target, weight = np.append(target, np.ones(terms.links.nnz)), np.append(weight, terms.links.data)
    rows = Dataset(data.user_ids, pd.RangeIndex(items), user.astype(np.int32), item.astype(np.int32), target)
    return rows.replace(team=data.team), weight.astype(np.float32)


def penalties(config: Settings, counts: Any, bias_penalty: Any, xp: Any = jnp) -> Any:
    """(rows, rank + 1), for factors and then bias."""
    on_factors = xp.maximum(config.reg + config.reg_per_rating * counts[:, None], factors.SMALLEST_PENALTY)
    return xp.where(xp.arange(config.rank + 1) < config.rank, on_factors, bias_penalty)


def item_penalties(config: Settings, start: Start, item: Array, counts: Array, bias_penalty: Any) -> Array:
    """(n, rank + 1) for the n items `item`. Under an item's penalty, a link's vector would shrink to nothing."""
    found = penalties(config, counts[item], bias_penalty)
    if len(counts) == len(start.biases.items):
        return found
    return jnp.where(item[:, None] < len(start.biases.items), found, config.trust_weight)


def tie_shares(rank: int, bias_tie: float) -> np.ndarray:
    return np.append(np.ones(rank), bias_tie).astype(np.float32)


def to_params(start: Start, kept: Params | None, users: Array, items: Array) -> Params:
    """`items` may run past the real ones, with a vector for each column of `Terms.links`."""
    count, ratings = len(start.biases.items), cast(factors.Ratings, start)  # only its mean and scale are read
    params = factors.to_params(ratings, users, items[:count]) | {"bias_penalty": start.biases.penalties[0]}
    params = params | (kept or {}) | {"users": params["users"] | (kept or {}).get("users", {})}
    if len(items) > count:
        trusted, trusting = jnp.split(items[count : count + 2 * len(users), :-1], 2)
        params["users"] |= {"as_trustee": trusted, "as_truster": trusting}
    return params
