"""Alternating least squares on tables that are each other's design, so that a sweep copies neither.

A user's row is (factors, bias, 1) and an item's is (factors, 1, bias), so their product is the standardised score.
Zeros may follow. The config has `rank`, `reg`, `reg_per_rating` and `solver_steps`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params
from jaxrec.ops import noise
from jaxrec.ops.solve import solve_rows, widened

USERS, ITEMS = 0, 1  # also where a side's bias lies after its factors
_SPREAD = 0.1 * 3**0.5  # of uniform noise with a deviation of 0.1


def blank(config: Settings, side: int) -> np.ndarray:
    """A side's row with no factors and no bias."""
    width = widened(config.rank + 2) if config.solver_steps else config.rank + 2
    return (np.arange(width) == config.rank + 1 - side).astype(np.float32)


def blank_table(config: Settings, side: int, counts: Array) -> Array:
    return jnp.tile(blank(config, side), (len(counts), 1))


def random_table(config: Settings, side: int, counts: Array, key: Array) -> Array:
    """Small random factors for each row with data. Drawing whole rows is ten times as fast as padding."""
    table = blank_table(config, side, counts)
    drawn = _SPREAD * (2 * noise.uniform(key, table.shape) - 1) * (counts[:, None] > 0)
    return jnp.where(jnp.arange(table.shape[1]) < config.rank, drawn, table)


@functools.partial(jax.jit, static_argnums=1)
def _terms(config: Settings, side: int, counts: Array, own: Array, bias_penalty: Any, centres: Any) -> dict[str, Array]:
    column, bias = jnp.arange(own.shape[1]), config.rank + side
    usual_bias = jnp.sum(jnp.where(counts > 0, own[:, bias], 0)) / jnp.sum(counts > 0)
    centres = blank(config, side) if centres is None else centres
    terms = {name: term[:-1] for name, term in factors.penalties(config, 0).items()}
    others = jnp.where(column[config.rank :] == bias, bias_penalty, factors.PINNED).clip(factors.SMALLEST_PENALTY)
    return {
        "penalty": jnp.append(terms["penalty"], others),
        "per_entry": jnp.append(terms["per_entry"], jnp.zeros_like(others)),
        "prior": jnp.where(column == bias, usual_bias, centres),
    }


def solve_side(
    config: Settings,
    ratings: factors.Ratings,
    side: int,
    own: Array,
    other: Array,
    bias_penalty: Any,
    centres: Any = None,
) -> Array:
    """One side's table given the other's. Factors shrink towards those of the table `centres`, or towards zero.

    Biases shrink towards their own mean, which a row with no data also gets: the typical user or item is far from
    the mean of all ratings where a few have most of them.
    """
    rows = (ratings.by_user, ratings.by_item)[side]
    terms = _terms(config, side, rows.counts, own, bias_penalty, centres)
    return solve_rows(rows, other, rows.values[0], start=own, steps=config.solver_steps, **terms)


@jax.jit
def training_error(ratings: factors.Ratings, users: Array, items: Array) -> Info:
    user, item, _ = ratings.sample
    return factors.sample_error(ratings, jnp.sum(users[user] * items[item], axis=1))


def to_params(config: Settings, ratings: factors.Ratings, users: Array, items: Array) -> Params:
    plain = (jnp.column_stack([t[:, : config.rank], t[:, config.rank + side]]) for side, t in enumerate((users, items)))
    return factors.to_params(ratings, *plain)
