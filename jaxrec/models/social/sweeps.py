"""The objective by alternating ridge solves. Ties and sets reach the row solver as each user's prior and penalty."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.data.team import ALONE, Team
from jaxrec.models.common import factors
from jaxrec.models.common.factors import Ratings
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.models.social import objective
from jaxrec.models.social.objective import FindTerms, Start, Terms
from jaxrec.ops.rows import Rows, group_both, group_rows
from jaxrec.ops.solve import solve_rows, sum_rows

_SET_STEPS = 3


class Ties(NamedTuple):
    """The ties' penalty is tr(PᵀLP) where L is the product of `matrices`, last first.

    All users move at once. That cannot raise the penalty if each is held by a `stiffness` h with 2·diag(h) − L
    positive semi-definite. `shares` scales it for each factor and the bias.
    """

    matrices: tuple[Rows, ...]
    stiffness: Any
    shares: Any


class Inputs(NamedTuple):
    """The `values` of `ratings` are z; then, where needed, the weight, and 0 for a link or 1 for a rating."""

    ratings: Ratings
    start: Start
    ties: Ties | None
    sets: tuple[Rows, Rows] | None
    kept: Params | None


class State(NamedTuple):
    """Tables of factors, then bias. `members` is Y and `centres` is FY, for a model with sets."""

    users: Array
    items: Array
    members: Array | None
    centres: Array | None


def laplacian(ties: sparse.csr_array) -> sparse.csr_array:
    both = ties + ties.T
    return sparse.diags_array(both.sum(axis=1)) - both


def _with_transpose(matrix: sparse.sparray, team: Team = ALONE) -> tuple[Rows, Rows]:
    matrix = sparse.coo_array(matrix)
    return group_both(matrix.row, matrix.col, matrix.shape, matrix.data, team=team)


def _times(matrix: Rows, table: Array) -> Array:
    return sum_rows(matrix, table, matrix.values[0])


def _ties(terms: Terms, rank: int) -> Ties | None:
    if terms.ties is None or not terms.ties.count_nonzero():
        return None
    shares = objective.tie_shares(rank, terms.bias_tie)
    if not terms.averaged:
        matrix = laplacian(terms.ties).tocoo()
        rows = group_rows(matrix.row, matrix.col, matrix.shape[0], matrix.data)
        return Ties((rows,), np.float32(matrix.diagonal()), shares)
    total = terms.ties.sum(axis=1)
    gaps = sparse.diags_array(np.where(total > 0, total, 1) ** -0.5) @ (sparse.diags_array(total) - terms.ties)
    return Ties(_with_transpose(gaps), np.float32(total + terms.ties.sum(axis=0)), shares)


def _prepare(find_terms: FindTerms, config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    terms, start = find_terms(config, data, earlier), earlier["biases"]
    rows, weight = objective.rows_to_fit(data, start, terms)
    also: tuple[np.ndarray, ...] = () if terms.confidence is None else (weight,)
    also = also if terms.links is None else (weight, rows.item < data.item_slots)
    ratings = factors.group_ratings(rows, standardise=False, also=also)
    sets = None if terms.sets is None else _with_transpose(terms.sets, data.team)
    return Inputs(ratings._replace(scale=start.scale), start, _ties(terms, config.rank), sets, terms.kept)


def _init(config: Settings, inputs: Inputs, key: Array) -> State:
    biases = inputs.start.biases
    users = jnp.zeros((len(biases.users), config.rank + 1)).at[:, -1].set(biases.users)
    items = factors.random_table(key, inputs.ratings.by_item.counts, config.rank)
    items = items.at[: len(biases.items), -1].set(biases.items)
    if inputs.sets is None:
        return State(users, items, None, None)
    members = jnp.zeros((len(inputs.sets[1].counts), config.rank + 1))
    return State(users, items, members, jnp.zeros_like(users))


def _user_penalties(config: Settings, inputs: Inputs) -> Array:
    return objective.penalties(config, inputs.ratings.by_user.counts, inputs.start.biases.penalties[0])


@jax.jit
def _user_problem(config: Settings, inputs: Inputs, state: State) -> dict[str, Any]:
    penalty, prior = _user_penalties(config, inputs), state.centres
    if (ties := inputs.ties) is not None:
        gradient = state.users
        for matrix in ties.matrices:
            gradient = _times(matrix, gradient)
        penalty += ties.stiffness[:, None] * ties.shares
        prior = (ties.stiffness[:, None] * state.users - gradient) * ties.shares / penalty
    # The columns that stand for links involve no bias.
    table = state.items.at[:, -1].set(0).at[: len(inputs.start.biases.items), -1].set(1)
    return {"table": table, "offset": state.items[:, -1], "penalty": penalty, "prior": prior}


@jax.jit
def _item_problem(config: Settings, inputs: Inputs, users: Array) -> dict[str, Any]:
    rows, start = inputs.ratings.by_item, inputs.start
    penalty = objective.item_penalties(
        config, start, jnp.arange(len(rows.counts)), rows.counts, start.biases.penalties[1]
    )
    problem = {
        "table": users.at[:, -1].set(1),
        "penalty": penalty.at[len(start.biases.items) :, -1].set(factors.PINNED),
    }
    if len(rows.counts) == len(start.biases.items):
        return problem | {"offset": users[:, -1]}
    return problem | {"target": rows.values[0] - rows.values[2] * users[rows.columns, -1]}


@jax.jit
def _fit_sets(config: Settings, inputs: Inputs, state: State) -> State:
    """A Newton step on Y, by conjugate gradients, that allows for each user's own part giving way."""
    assert inputs.sets is not None and state.members is not None and state.centres is not None
    (sets, back), counts = inputs.sets, inputs.ratings.by_user.counts
    penalty, item_counts = _user_penalties(config, inputs), inputs.ratings.by_item.counts
    # Twice a typical item's square, since too low a curvature would overshoot. For the bias it is exactly 1.
    power = (2 * item_counts @ state.items**2 / item_counts.sum()).at[-1].set(1)
    curvature = penalty * counts[:, None] * power / (penalty + counts[:, None] * power)
    ridge = jnp.where(jnp.arange(config.rank + 1) < config.rank, config.set_reg, config.set_bias_reg)
    ridge = jnp.maximum(ridge, factors.SMALLEST_PENALTY).at[-1].add(0 if config.biases else factors.PINNED)
    diagonal = sum_rows(back, curvature, back.values[0] ** 2) + ridge
    residual = _times(back, penalty * (state.users - state.centres)) - ridge * state.members

    def improve(turn: Array, carry: Any) -> Any:
        members, centres, residual, direction, previous = carry
        size = jnp.sum(residual**2 / diagonal, axis=0)
        direction = residual / diagonal + size / (previous + 1e-30) * direction
        moved = _times(sets, direction)
        bent = _times(back, curvature * moved) + ridge * direction
        length = size / (jnp.sum(direction * bent, axis=0) + 1e-30)
        return members + length * direction, centres + length * moved, residual - length * bent, direction, size

    carry = (state.members, state.centres, residual, jnp.zeros_like(residual), jnp.ones_like(ridge))
    members, centres = lax.fori_loop(0, _SET_STEPS, improve, carry)[:2]
    users = state.users + (1 - curvature / penalty) * (centres - state.centres)
    return State(users, state.items, members, centres)


@jax.jit
def _training_error(ratings: Ratings, users: Array, items: Array) -> Info:
    p, q = users[ratings.sample[0]], items[ratings.sample[1]]
    return factors.sample_error(ratings, jnp.sum(p[:, :-1] * q[:, :-1], axis=1) + p[:, -1] + q[:, -1])


def _step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    ratings = inputs.ratings

    def solve(rows: Any, start: Array, problem: dict[str, Any]) -> Array:
        weight = rows.values[1] if len(rows.values) > 1 else 1.0
        problem = {"target": rows.values[0]} | problem
        return solve_rows(rows, **problem, weight=weight, start=start, steps=config.solver_steps)

    state = state._replace(users=solve(ratings.by_user, state.users, _user_problem(config, inputs, state)))
    if inputs.sets is not None:
        state = _fit_sets(config, inputs, state)
    state = state._replace(items=solve(ratings.by_item, state.items, _item_problem(config, inputs, state.users)))
    return state, _training_error(ratings, state.users, state.items)


def _export(config: Settings, inputs: Inputs, state: State) -> Params:
    params = objective.to_params(inputs.start, inputs.kept, state.users, state.items)
    if state.members is not None:
        count = len(inputs.start.biases.items)
        params["items"]["as_rated"] = state.members[:count]
        trusted, trusting = jnp.split(state.members[count:], 2)
        params["users"] |= {"as_trustee": trusted, "as_truster": trusting}
    return params


def stage(find_terms: FindTerms) -> Stage:
    return Stage("factors", functools.partial(_prepare, find_terms), _init, _step, _export, threaded=True)
