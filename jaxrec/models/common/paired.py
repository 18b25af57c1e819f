"""Biased alternating least squares, on tables that are each other's design, so that a sweep copies neither.

A user's row is (factors, bias, 1) and an item's is (factors, 1, bias), so their product is the standardised score.
Zeros may follow. The config has `rank`, `reg`, `reg_per_rating` and `solver_steps`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrec.models.common import factors
from jaxrec.models.contract import Info, Params
from jaxrec.ops import noise
from jaxrec.ops.solve import BlockSolver, ridge, solve_rows, widened

USERS, ITEMS = 0, 1  # also where a side's bias lies after its factors
_HALF_WIDTH = 0.1 * 3**0.5  # of a uniform draw with a deviation of 0.1


def pack(config: Any, side: int, vectors: Any, bias: Any, one: Any = 1.0, rest: Any = 0.0) -> Array:
    """A row or a table of one side, from factors that broadcast to (..., rank), and biases (...)."""
    column = jnp.arange(widened(config.rank + 2) if config.solver_steps else config.rank + 2)
    if jnp.ndim(vectors):
        vectors = jnp.pad(vectors, [(0, 0)] * (jnp.ndim(vectors) - 1) + [(0, len(column) - config.rank)])
    others = jnp.where(column == config.rank + 1 - side, jnp.expand_dims(one, -1), rest)
    others = jnp.where(column == config.rank + side, jnp.expand_dims(bias, -1), others)
    return jnp.where(column < config.rank, vectors, others).astype(jnp.float32)


def pack_penalty(config: Any, side: int, penalty: Array) -> Array:
    """From (..., rank + 1), for the factors and then the bias. The constant columns are pinned."""
    return pack(config, side, penalty[..., :-1], penalty[..., -1], factors.PINNED, factors.PINNED)


def random_table(config: Any, side: int, counts: Array, key: Array) -> Array:
    """Small random factors for each row with data. Drawing whole rows is ten times as fast as padding."""
    table = pack(config, side, 0.0, jnp.zeros(len(counts)))
    drawn = _HALF_WIDTH * (2 * noise.uniform(key, table.shape) - 1) * (counts[:, None] > 0)
    return jnp.where(jnp.arange(table.shape[1]) < config.rank, drawn, table)


@factors.compiled
def to_tables(config: Any, sides: Params, offset: Any = 0.0) -> tuple[Array, Array]:
    """The tables of `{"users": {"factors", "bias"}, "items": ...}`, with `offset` added to the users' factors."""
    users, items = sides["users"], sides["items"]
    return (
        pack(config, USERS, users["factors"] + offset, users["bias"]),
        pack(config, ITEMS, items["factors"], items["bias"]),
    )


@factors.compiled
def to_sides(config: Any, users: Array, items: Array, offset: Any = 0.0) -> Params:
    """The reverse of `to_tables`."""
    return {
        "users": {"factors": users[:, : config.rank] - offset, "bias": users[:, config.rank + USERS]},
        "items": {"factors": items[:, : config.rank], "bias": items[:, config.rank + ITEMS]},
    }


def usual_bias(bias: Array, counts: Array) -> Array:
    """The mean over ids with data. It is far from 0 where a few ids have most of the ratings."""
    return jnp.sum(jnp.where(counts > 0, bias, 0)) / jnp.sum(counts > 0)


@functools.partial(factors.compiled, static_argnums=1)
def _terms(config: Any, side: int, counts: Array, own: Array, bias_penalties: Any, centres: Any) -> dict[str, Array]:
    terms = factors.penalties(config, bias_penalties[side])
    return {
        "penalty": pack_penalty(config, side, terms["penalty"]),
        "per_entry": pack(config, side, config.reg_per_rating, 0.0, one=0.0),
        "prior": pack(config, side, centres, usual_bias(own[:, config.rank + side], counts)),
    }


def solve_side(
    config: Any,
    ratings: factors.Ratings,
    side: int,
    own: Array,
    other: Array,
    bias_penalties: Any = None,
    *,
    centres: Any = 0.0,
    terms: dict[str, Array] | None = None,
    solver: BlockSolver = ridge.solve_block,
) -> Array:
    """One side's table given the other's. A second array of `values` in `ratings` weighs them.

    Args:
        bias_penalties: the users' and the items'. Biases shrink towards `usual_bias`, which a row with no data gets.
        centres: (rows, rank): what the factors shrink towards.
        terms: a packed `penalty` and `prior` for `solve_rows`, in place of those two.
    """
    rows = (ratings.by_user, ratings.by_item)[side]
    terms = terms or _terms(config, side, rows.counts, own, bias_penalties, centres)
    target, weight = (*rows.values, 1.0)[:2]
    return solve_rows(rows, other, target, weight=weight, start=own, steps=config.solver_steps, solver=solver, **terms)


@jax.jit
def training_error(ratings: factors.Ratings, users: Array, items: Array) -> Info:
    user, item, target = ratings.sample
    errors = target - jnp.sum(users[user] * items[item], axis=1)
    return {"train_rmse": ratings.scale * jnp.sqrt(jnp.mean(errors**2))}
