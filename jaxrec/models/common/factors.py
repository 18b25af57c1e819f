"""What the factor models share: standardised ratings, biases, the score μ + σ·(bᵤ + bᵢ + pᵤ·qᵢ), and fold-in.

Ratings are standardised by their mean μ and deviation σ, so that a penalty means the same on any rating scale.
A side's table here is (slots, k + 1): its factors, then its bias.
"""

import weakref
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common.biases import fit_biases
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params, Query
from jaxrec.ops import noise
from jaxrec.ops.rows import Rows, group_both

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


def mean_and_scale(data: Dataset) -> tuple[np.float32, np.float32]:
    mean = data.mean(data.labels)
    return np.float32(mean), np.float32(data.mean((data.labels - mean) ** 2) ** 0.5 or 1)


_grouped: weakref.WeakKeyDictionary[Dataset, dict[bool, Ratings]] = weakref.WeakKeyDictionary()


def group_ratings(data: Dataset, *, standardise: bool = True, also: tuple[np.ndarray, ...] = ()) -> Ratings:
    """Lays the ratings out for the row solver, with any per-row arrays in `also` as further `values`.

    Without `also`, stages and trials on the same data share one layout.
    """
    kept = {} if also else _grouped.setdefault(data, {})
    if standardise not in kept:
        mean, scale = mean_and_scale(data) if standardise else (np.float32(0), np.float32(1))
        values = (data.labels.astype(np.float32) - mean) / scale
        sides = group_both(data.user, data.item, (data.user_slots, data.item_slots), values, *also, team=data.team)
        few = data.picked(np.linspace(0, data.size - 1, _SAMPLE).astype(np.int64))
        kept[standardise] = Ratings(*sides, mean, scale, (few.user, few.item, (np.float32(few.labels) - mean) / scale))
    return kept[standardise]


def bias_penalties(config: Settings, data: Dataset) -> np.ndarray:
    """The users' and the items': `bias_reg`, or if that is None, estimates from a sample of the rows."""
    if config.bias_reg is not None:
        return np.full(2, config.bias_reg, np.float32)
    # A multiplicative hash, since every n-th row of a sorted file would sample each user unevenly.
    count = min(data.size, _ROWS_FOR_BIAS_PENALTIES)
    sample = data.picked(np.sort(np.arange(count) * 2_654_435_761 % data.size)).compact()
    mean, scale = mean_and_scale(sample)
    return fit_biases(sample, (sample.labels - mean) / scale).penalties


def random_table(key: Array, counts: Array, rank: int, size: float = 0.1) -> Array:
    """Small random factors and a zero bias for each row with data; zeros for the rest."""
    return jnp.pad(size * noise.normal(key, (len(counts), rank)) * (counts[:, None] > 0), ((0, 0), (0, 1)))


def penalties(config: Settings, bias_penalty: Any, xp: Any = jnp) -> dict[str, Any]:
    """`solve_rows`'s terms for `reg + reg_per_rating × count` on each factor, and `bias_penalty` on the bias."""
    is_factor = xp.arange(config.rank + 1) < config.rank
    penalty = xp.maximum(xp.where(is_factor, config.reg, bias_penalty), SMALLEST_PENALTY)
    return {"penalty": penalty, "per_entry": is_factor * config.reg_per_rating}


def to_params(ratings: Ratings, users: Array, items: Array) -> Params:
    sides = {name: {"factors": t[:, :-1], "bias": t[:, -1]} for name, t in (("users", users), ("items", items))}
    return {**sides, "mean": ratings.mean, "scale": ratings.scale}


def sample_error(ratings: Ratings, predicted: Array) -> dict[str, Array]:
    """The error of standardised predictions for `ratings.sample`."""
    return {"train_rmse": ratings.scale * jnp.sqrt(jnp.mean((ratings.sample[2] - predicted) ** 2))}


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    users, items = params["users"], params["items"]
    taste = jnp.sum(users["factors"][query.user] * items["factors"][query.item], axis=-1)
    return params["mean"] + params["scale"] * (users["bias"][query.user] + items["bias"][query.item] + taste)


def vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users, items, scale = params["users"], params["items"], params["scale"]
    left = scale * jnp.pad(users["factors"], ((0, 0), (0, 1)), constant_values=1)
    return params["mean"] + scale * users["bias"], left, jnp.column_stack([items["factors"], items["bias"]])


def _solve_padded(terms: np.ndarray, penalty: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """`terms` (rows, entries, k + 1) has the weighted design, then the weighted target."""
    sums = terms[..., :-1].transpose(0, 2, 1).astype(np.float64) @ terms
    gram, moment = sums[..., :-1] + penalty[..., None] * np.eye(penalty.shape[1]), sums[..., -1] + penalty * prior
    return np.linalg.solve(gram, moment[..., None])[..., 0]


def solve_on_host(
    owner: np.ndarray, design: np.ndarray, target: np.ndarray, penalty: np.ndarray, prior: Any = 0.0, weight: Any = 1.0
) -> np.ndarray:
    """`solve_rows` for fold-in, in NumPy so that no history length needs a compile.

    Args:
        owner: (entries,), sorted: each entry's row.
        design: (entries, k).
        target: (entries,).
        penalty: (rows, k).
        prior: broadcasts to (rows, k).
        weight: broadcasts to (entries,).
    """
    rows, k = penalty.shape
    terms = np.column_stack([design, target]) * np.sqrt(weight)[..., None]
    solved = np.zeros((rows, k)) + prior
    if rows == 1:  # serving one user, where grouping would take longer than solving
        return _solve_padded(terms[None], penalty, solved).astype(np.float32)
    counts = np.bincount(owner, minlength=rows)
    starts = np.cumsum(counts) - counts
    widths = np.where(counts, 2 ** np.ceil(np.log2(np.maximum(counts, 1))), 0).astype(int)
    for width in np.unique(widths[widths > 0]):
        same = np.flatnonzero(widths == width)
        for block in np.array_split(same, -(-len(same) * k * max(k, width) // 2**24)):
            real = np.arange(width) < counts[block, None]
            padded = terms[np.where(real, starts[block, None] + np.arange(width), 0)] * real[..., None]
            solved[block] = _solve_padded(padded, penalty[block], solved[block])
    return solved.astype(np.float32)


def residuals(params: Params, newcomers: Newcomers) -> np.ndarray:
    """Standardised ratings less their items' biases."""
    return (newcomers.rating - params["mean"]) / params["scale"] - params["items"]["bias"][newcomers.rows.item]


def fold_in(
    config: Settings, params: Params, newcomers: Newcomers, prior: Any = 0.0, *, biases: bool = True
) -> dict[str, np.ndarray]:
    """The users' own step of training, against the fitted items. `prior` broadcasts to (users, k + 1)."""
    items, item = params["items"], newcomers.rows.item
    design = np.column_stack([items["factors"][item], np.full(len(item), biases)])
    terms = penalties(config, params["bias_penalty"], np)
    counts = np.bincount(newcomers.owner, minlength=len(newcomers.users))
    penalty = terms["penalty"] + terms["per_entry"] * counts[:, None]
    prior = prior + np.append(np.zeros(design.shape[1] - 1), params["users"]["bias"][-1])
    solved = solve_on_host(newcomers.owner, design, residuals(params, newcomers), penalty, prior)
    return {"factors": solved[:, :-1], "bias": solved[:, -1]}
