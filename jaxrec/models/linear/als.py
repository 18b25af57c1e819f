"""Biased matrix factorisation by alternating least squares (Zhou et al. 2008; Koren, Bell and Volinsky 2009).

Prediction: μ + σ·(bᵤ + bᵢ + pᵤ·qᵢ), with μ and σ the ratings' mean and deviation.
Objective: the squared error in units of σ, plus (reg + reg_per_rating × count)·‖p‖² for each user and item, plus
bias_reg·(b − the side's mean bias)² for each bias. By default each side's bias_reg is estimated from the data.
Update: every user's factors and bias together given the items, then the reverse.
An unknown user or item has zero factors and the mean bias.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors, newcomers, paired
from jaxrec.models.common.paired import ITEMS, USERS
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Info, Model, Params, Stage, always

Tables = tuple[Array, Array]


@dataclasses.dataclass(frozen=True)
class Config:
    rank: int = 32
    epochs: int = 10
    reg: float = 11.0
    reg_per_rating: float = 0.02
    bias_reg: float | None = None
    solver_steps: int = bounded(1, high=32)


class Inputs(NamedTuple):
    ratings: factors.Ratings
    bias_penalties: Any


def _prepare(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    return Inputs(factors.group_ratings(data), factors.bias_penalties(config, data))


def _init(config: Settings, inputs: Inputs, key: Array) -> Tables:
    users = paired.pack(config, USERS, 0.0, jnp.zeros_like(inputs.ratings.by_user.counts))
    return users, paired.random_table(config, ITEMS, inputs.ratings.by_item.counts, key)


def _step(config: Settings, inputs: Inputs, tables: Tables, key: Array) -> tuple[Tables, Info]:
    users = paired.solve_side(config, inputs.ratings, USERS, *tables, inputs.bias_penalties)
    items = paired.solve_side(config, inputs.ratings, ITEMS, tables[ITEMS], users, inputs.bias_penalties)
    return (users, items), paired.training_error(inputs.ratings, users, items)


def _export(config: Settings, inputs: Inputs, tables: Tables) -> Params:
    return paired.to_sides(config, *tables) | factors.units(inputs.ratings, inputs.bias_penalties)


ALS = Model(
    name="als",
    summary="Biased matrix factorisation by alternating least squares",
    config=Config(),
    tasks=("rating", "click"),
    stages=(Stage("factors", _prepare, _init, _step, _export, threaded=True),),
    score_pairs=factors.score_pairs,
    vectors=factors.vectors,
    fold_in=newcomers.solve,
    shares_rows=always,
    space={
        "reg": Range(2.0, 60.0, log=True),
        "reg_per_rating": Range(0.0, 0.12),
    },
)
MODELS = (ALS,)
