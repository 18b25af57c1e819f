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
from jaxrec.models.common import factors, paired
from jaxrec.models.common.factors import Ratings, Start
from jaxrec.models.common.paired import ITEMS, USERS
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.models.social import objective
from jaxrec.models.social.objective import FindTerms, Terms
from jaxrec.ops import layouts
from jaxrec.ops.linalg import ConjugateGradients
from jaxrec.ops.rows import Rows, group_both, group_rows
from jaxrec.ops.solve import sum_rows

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
    """The `values` of `ratings` are z and then, where needed, the weight."""

    ratings: Ratings
    start: Start
    ties: Ties | None
    sets: tuple[Rows, Rows] | None
    kept: Params | None


class State(NamedTuple):
    """Paired tables. For a model with sets, `members` is Y and `centres` is FY, as factors and then a bias."""

    users: Array
    items: Array
    members: Array | None
    centres: Array | None


def laplacian(ties: sparse.csr_array) -> sparse.csr_array:
    both = ties + ties.T
    return sparse.diags_array(both.sum(axis=1)) - both


def _times(matrix: Rows, table: Array) -> Array:
    return sum_rows(matrix, table, matrix.values[0])


def _ties(terms: Terms, rank: int) -> Ties | None:
    if terms.ties is None or not terms.ties.count_nonzero():
        return None
    shares = factors.tie_shares(rank, terms.bias_tie)
    if not terms.averaged:
        matrix = laplacian(terms.ties).tocoo()
        rows = group_rows(matrix.row, matrix.col, matrix.shape[0], matrix.data)
        return Ties((rows,), np.float32(matrix.diagonal()), shares)
    total = terms.ties.sum(axis=1)
    gaps = sparse.diags_array(np.where(total > 0, total, 1) ** -0.5) @ (sparse.diags_array(total) - terms.ties)
    gaps = gaps.tocoo()
    return Ties(
        group_both(gaps.row, gaps.col, gaps.shape, gaps.data), np.float32(total + terms.ties.sum(axis=0)), shares
    )


def _prepare(find_terms: FindTerms, config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    terms, start = find_terms(config, data, earlier), earlier["biases"]
    rows, weight = objective.rows_to_fit(data, start, terms)
    weighted = terms.confidence is not None or terms.links is not None
    standardised = rows.replace(rating=(rows.labels - start.mean) / start.scale)
    ratings = factors.group_ratings(standardised, standardise=False, also=(weight,) if weighted else ())
    sets = None
    if terms.sets is not None:
        members = objective.with_links(data, terms.sets, data.user_counts[data.user] ** -0.5, terms.sets.data)
        sets = layouts.for_solver(members, members.labels)
    return Inputs(ratings._replace(scale=start.scale), start, _ties(terms, config.rank), sets, terms.kept)


def _init(config: Settings, inputs: Inputs, key: Array) -> State:
    biases, rank = inputs.start.biases, config.rank
    users = paired.pack(config, USERS, 0.0, biases.users)
    items = paired.random_table(config, ITEMS, inputs.ratings.by_item.counts, key)
    items = items.at[: len(biases.items), rank + ITEMS].set(biases.items).at[len(biases.items) :, rank].set(0)
    if inputs.sets is None:
        return State(users, items, None, None)
    return State(users, items, jnp.zeros((len(inputs.sets[1].counts), rank + 1)), jnp.zeros((len(users), rank + 1)))


def _user_penalties(config: Settings, inputs: Inputs) -> Array:
    return factors.row_penalties(config, inputs.ratings.by_user.counts, inputs.start.biases.penalties[USERS])


@jax.jit
def _user_terms(config: Settings, inputs: Inputs, state: State) -> dict[str, Array]:
    penalty = _user_penalties(config, inputs)
    prior = jnp.zeros(config.rank + 1) if state.centres is None else state.centres
    if (ties := inputs.ties) is not None:
        users = gradient = state.users[:, : config.rank + 1]
        for matrix in ties.matrices:
            gradient = _times(matrix, gradient)
        penalty += ties.stiffness[:, None] * ties.shares
        prior = (ties.stiffness[:, None] * users - gradient) * ties.shares / penalty
    prior = paired.pack(config, USERS, prior[..., :-1], prior[..., -1])
    return {"penalty": paired.pack_penalty(config, USERS, penalty), "prior": prior}


@jax.jit
def _item_terms(config: Settings, inputs: Inputs) -> dict[str, Array]:
    counts, biases = inputs.ratings.by_item.counts, inputs.start.biases
    penalty, is_item = factors.row_penalties(config, counts, biases.penalties[ITEMS]), jnp.ones(())
    if len(counts) > len(biases.items):
        # A link's vector meets no bias, and under an item's penalty it would shrink to nothing.
        is_item = jnp.arange(len(counts)) < len(biases.items)
        penalty = jnp.where(
            is_item[:, None], penalty, jnp.append(jnp.full(config.rank, config.trust_weight), factors.PINNED)
        )
    prior = paired.pack(config, ITEMS, 0.0, 0.0, one=is_item)
    return {"penalty": paired.pack_penalty(config, ITEMS, penalty), "prior": prior}


@jax.jit
def _fit_sets(config: Settings, inputs: Inputs, state: State) -> State:
    """A Newton step on Y, by conjugate gradients, that allows for each user's own part giving way."""
    assert inputs.sets is not None and state.members is not None and state.centres is not None
    (sets, back), counts = inputs.sets, inputs.ratings.by_user.counts
    penalty, item_counts = _user_penalties(config, inputs), inputs.ratings.by_item.counts
    # Twice a typical item's square, since too low a curvature would overshoot. For the bias it is exactly 1.
    power = (2 * item_counts @ state.items[:, : config.rank + 1] ** 2 / item_counts.sum()).at[-1].set(1)
    curvature = penalty * counts[:, None] * power / (penalty + counts[:, None] * power)
    ridge = jnp.where(jnp.arange(config.rank + 1) < config.rank, config.set_reg, config.set_bias_reg)
    ridge = jnp.maximum(ridge, factors.SMALLEST_PENALTY).at[-1].add(0 if config.biases else factors.PINNED)
    diagonal = sum_rows(back, curvature, back.values[0] ** 2) + ridge
    residual = _times(back, penalty * (state.users[:, : config.rank + 1] - state.centres)) - ridge * state.members

    def improve(number: Array, carry: tuple[ConjugateGradients, Array]) -> tuple[ConjugateGradients, Array]:
        search, centres = carry
        moved = _times(sets, search.direction)
        search = search.step(_times(back, curvature * moved) + ridge * search.direction, diagonal)
        return search, centres + search.length * moved

    first = ConjugateGradients.start(state.members, residual, diagonal), state.centres
    search, centres = lax.fori_loop(0, _SET_STEPS, improve, first)
    users = state.users.at[:, : config.rank + 1].add((1 - curvature / penalty) * (centres - state.centres))
    return State(users, state.items, search.x, centres)


def _step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    solve = functools.partial(paired.solve_side, config, inputs.ratings)
    state = state._replace(users=solve(USERS, state.users, state.items, terms=_user_terms(config, inputs, state)))
    if inputs.sets is not None:
        state = _fit_sets(config, inputs, state)
    state = state._replace(items=solve(ITEMS, state.items, state.users, terms=_item_terms(config, inputs)))
    return state, paired.training_error(inputs.ratings, state.users, state.items)


def _export(config: Settings, inputs: Inputs, state: State) -> Params:
    params = objective.to_params(inputs.start, inputs.kept, paired.to_sides(config, state.users, state.items))
    if state.members is not None:
        count = len(inputs.start.biases.items)
        params["items"]["as_rated"] = state.members[:count]
        params["users"] |= objective.by_role(state.members, count, len(state.users))
    return params


def stage(find_terms: FindTerms) -> Stage:
    return Stage("factors", functools.partial(_prepare, find_terms), _init, _step, _export, threaded=True)
