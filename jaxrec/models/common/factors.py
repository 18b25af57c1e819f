"""What the factor models share: standardised ratings, biases, and the score μ + σ·(bᵤ + bᵢ + pᵤ·qᵢ).

Ratings are standardised by their mean μ and deviation σ, so that a penalty means the same on any rating scale.
A side's row here is (k + 1,): its factors, then its bias.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common.biases import Biases, fit_biases
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params, Query
from jaxrec.ops import layouts
from jaxrec.ops.rows import Rows
from jaxrec.ops.solve import ridge

_SAMPLE = 4096
_ROWS_FOR_BIAS_PENALTIES = 100_000
SMALLEST_PENALTY = 1e-6
PINNED = 1e12  # a penalty that holds a value at its prior


class Ratings(NamedTuple):
    """Standardised ratings, as `values[0]` of each side, and an even sample (user, item, value) to report errors on."""

    by_user: Rows
    by_item: Rows
    mean: Any
    scale: Any
    sample: tuple[Any, Any, Any]


class Start(NamedTuple):
    """What training starts from. A rating is `mean + scale × z`; `level` is the mean z that factors must supply."""

    mean: Any
    scale: Any
    level: Any
    biases: Biases


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for calls with `Settings`. A plain config is no pytree, so calls with one are not jitted here."""
    jitted = jax.jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (jitted if any(isinstance(each, Settings) for each in arguments) else function)(*arguments)

    return call


def mean_and_scale(data: Dataset) -> tuple[np.float32, np.float32]:
    mean = data.mean(data.labels)
    return np.float32(mean), np.float32(data.mean((data.labels - mean) ** 2) ** 0.5 or 1)


def start(data: Dataset, *, biases: bool = True, standardise: bool = True, penalties: Any = None) -> Start:
    """With `biases`, those of `fit_biases` under `penalties`. Without, zeros and a penalty that keeps them so."""
    mean, scale = mean_and_scale(data) if standardise else (np.float32(0), np.float32(1))
    values = (data.labels - mean) / scale
    if biases:
        found = fit_biases(data, values, penalties)
        return Start(mean + scale * found.centre, scale, np.float32(0), found)
    users, items = (np.zeros(slots, np.float32) for slots in (data.user_slots, data.item_slots))
    pinned = Biases(np.float32(0), users, items, np.full(2, PINNED, np.float32))
    return Start(mean, scale, np.float32(data.mean(values)), pinned)


_grouped: weakref.WeakKeyDictionary[Dataset, dict[bool, Ratings]] = weakref.WeakKeyDictionary()


def group_ratings(data: Dataset, *, standardise: bool = True, also: tuple[np.ndarray, ...] = ()) -> Ratings:
    """Lays the ratings out for the row solver, with any per-row arrays in `also` as further `values`.

    Without `also`, stages and trials on the same data share one layout.
    """
    kept = {} if also else _grouped.setdefault(data, {})
    if standardise not in kept:
        mean, scale = mean_and_scale(data) if standardise else (np.float32(0), np.float32(1))
        values = (data.labels.astype(np.float32) - mean) / scale
        sides = layouts.for_solver(data, values, *also)
        few = data.picked(np.linspace(0, data.size - 1, _SAMPLE).astype(np.int64))
        kept[standardise] = Ratings(*sides, mean, scale, (few.user, few.item, (np.float32(few.labels) - mean) / scale))
    return kept[standardise]


def bias_penalties(config: Any, data: Dataset) -> np.ndarray:
    """The users' and the items': `bias_reg`, or if that is None, estimates from a sample of the rows."""
    if config.bias_reg is not None:
        return np.full(2, config.bias_reg, np.float32)
    # A multiplicative hash, since every n-th row of a sorted file would sample each user unevenly.
    count = min(data.size, _ROWS_FOR_BIAS_PENALTIES)
    sample = data.picked(np.sort(np.arange(count) * 2_654_435_761 % data.size)).compact()
    return start(sample).biases.penalties


def penalties(config: Settings, bias_penalty: Any, xp: Any = jnp) -> dict[str, Any]:
    """`solve_rows`'s terms for `reg + reg_per_rating × count` on each factor, and `bias_penalty` on the bias."""
    is_factor = xp.arange(config.rank + 1) < config.rank
    penalty = xp.maximum(xp.where(is_factor, config.reg, bias_penalty), SMALLEST_PENALTY)
    return {"penalty": penalty, "per_entry": is_factor * config.reg_per_rating}


def row_penalties(config: Settings, counts: Any, bias_penalty: Any, xp: Any = jnp) -> Any:
    """(rows, k + 1): `penalties` for rows with these counts."""
    terms = penalties(config, bias_penalty, xp)
    return terms["penalty"] + terms["per_entry"] * counts[:, None]


def tie_shares(rank: int, bias_tie: float) -> np.ndarray:
    """(k + 1,): a tie's strength on each factor, and on the bias."""
    return np.append(np.ones(rank), bias_tie).astype(np.float32)


def units(source: Ratings | Start, bias_penalties: Any) -> Params:
    """What `params` holds besides the two sides."""
    return {"mean": source.mean, "scale": source.scale, "bias_penalty": bias_penalties[0]}


def dot_pairs(config: Settings, params: Params, query: Query) -> Array:
    """pᵤ·qᵢ, which is the whole score of a model with no biases."""
    return jnp.sum(params["users"]["factors"][query.user] * params["items"]["factors"][query.item], axis=-1)


def dot_vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users = params["users"]["factors"]
    return jnp.zeros(len(users)), users, params["items"]["factors"]


def with_item_bias(users: Array, items: Params) -> tuple[Array, Array]:
    """Two tables whose rows' products are pᵤ·qᵢ + bᵢ."""
    return jnp.pad(users, ((0, 0), (0, 1)), constant_values=1), jnp.column_stack([items["factors"], items["bias"]])


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    biases = params["users"]["bias"][query.user] + params["items"]["bias"][query.item]
    return params["mean"] + params["scale"] * (biases + dot_pairs(config, params, query))


def vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users, items = with_item_bias(params["users"]["factors"], params["items"])
    return params["mean"] + params["scale"] * params["users"]["bias"], params["scale"] * users, items


def solve_on_host(
    owner: np.ndarray,
    design: np.ndarray,
    target: np.ndarray,
    penalty: np.ndarray,
    prior: Any = 0.0,
    weight: Any = 1.0,
    solver: Callable[[ridge.Problem], Any] = ridge.primal,
) -> np.ndarray:
    """`solve_rows` for fold-in, in NumPy so that no history length needs a compile.

    Args:
        owner: (entries,), sorted: each entry's row.
        design: (entries, k).
        target: (entries,).
        penalty: (rows, k).
        prior: broadcasts to (rows, k).
        weight: broadcasts to (entries,).
        solver: solves one row.
    """
    solved, weight = np.zeros(penalty.shape) + prior, np.zeros(len(owner)) + weight
    bounds = np.searchsorted(owner, np.arange(len(penalty) + 1))
    for row in np.flatnonzero(np.diff(bounds)):
        own = slice(bounds[row], bounds[row + 1])
        solved[row] = solver(
            ridge.Problem(np.float64(design[own]), target[own], weight[own], penalty[row], solved[row])
        )
    return solved.astype(np.float32)


def residuals(params: Params, newcomers: Newcomers) -> np.ndarray:
    """Standardised ratings less their items' biases."""
    return (newcomers.rating - params["mean"]) / params["scale"] - params["items"]["bias"][newcomers.rows.item]
