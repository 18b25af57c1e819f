"""The Gibbs sampler. A sweep draws the latent ratings, the effects, the error scales, then each side and its prior.

A side's vectors are drawn by the row solver: a ridge solution with noise added to its targets and prior mean is a draw
from the conditional (Papandreou and Yuille 2010). The draw is over-relaxed (Adler 1981), which speeds the chain and
calls for much less added noise, so the solutions are close to the conditional means. They are what is averaged.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.data.features import ContextCoder
from jaxrec.models.bayes_mf import average, effects, features, ordinal, priors, variances
from jaxrec.models.bayes_mf.features import Covariates
from jaxrec.models.bayes_mf.priors import Prior
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Query
from jaxrec.ops import cores, noise
from jaxrec.ops.linalg import einsum
from jaxrec.ops.rows import Rows, group_both
from jaxrec.ops.solve import solve_rows

SWEEPS_IN_AN_EPOCH = 10
_OVER_RELAXATION = 0.7
_PERTURBATION = ((1 - _OVER_RELAXATION) / (1 + _OVER_RELAXATION)) ** 0.5
_WARM_UP_EPOCHS = 4
_SPARE_RANK = 10
_BLOCK = 2048

Scales = tuple[variances.ErrorScales, variances.ErrorScales]
Other = tuple[Array, Array]  # the other side's vectors and counts


class Observations(NamedTuple):
    """The rows, padded, with the interval of each one's latent number. `mask` is 0 in the padding."""

    ids: tuple[Any, Any]
    counts: tuple[Any, Any]
    low: Any
    high: Any
    mask: Any


class Inputs(NamedTuple):
    """Here and throughout, a pair is (users, items)."""

    ratings: Observations
    layouts: tuple[Rows, Rows]
    covariates: tuple[Covariates, Covariates]
    groups: dict[str, effects.Group]
    coding: Params
    scale: Params


class Side(NamedTuple):
    """`draw` is the chain's state, `solved` the last row solutions and `total` their sum over this epoch."""

    draw: Any
    solved: Any
    total: Any
    prior: Prior


class Chain(NamedTuple):
    """One draw of everything.

    Attributes:
        precision: 1 / σ², the errors' precision for a typical user and item.
        offset: (ratings,): each one's sum of effects.
        weight: (ratings,): each one's own error precision, and 0 in the padding.
    """

    sides: tuple[Side, Side]
    scales: Scales
    precision: Any
    effects: dict[str, effects.Effect]
    offset: Any
    weight: Any


class State(NamedTuple):
    """The chain, and the posterior means so far.

    Attributes:
        scores: the mean of users @ items.T.
        means: of all that `_tracked` lists.
        total_weight: the sum of the weights that the epochs have in those means.
    """

    chain: Chain
    scores: average.Average
    means: Params
    epochs: Any
    total_weight: Any


def prepare(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    coder, scale = ContextCoder.fit(data), ordinal.Scale.of(data.labels)
    coding = effects.coding(data, coder)
    spare = (0, round_up(-(-len(data) // _BLOCK), steps=16) * _BLOCK - len(data))
    groups = effects.find_groups(coding, Query.of(data, coder))
    groups |= effects.withheld_groups(data, features.withheld_rows(len(data)))
    groups = {name: group._replace(of_row=np.pad(group.of_row, spare)) for name, group in groups.items()}
    shape = (data.user_slots, data.item_slots)
    layouts = group_both(data.user, data.item, shape, np.arange(len(data), dtype=np.int32))
    columns = data.user, data.item, *scale.intervals(data.labels), np.ones(len(data), np.float32)
    user, item, low, high, mask = (np.pad(column, spare) for column in columns)
    ratings = Observations((user, item), (layouts[0].counts, layouts[1].counts), low, high, mask)
    return Inputs(ratings, layouts, features.of_both_sides(data), groups, coding, scale._asdict())


def init(config: Settings, inputs: Inputs, key: Array) -> State:
    def start(side: int) -> tuple[Side, variances.ErrorScales]:
        prior, ones = Prior.start(inputs.covariates[side], config.rank, side), jnp.ones_like(counts[side])
        table = prior.centre + 0.3 * jnp.sqrt(prior.guess) * noise.normal(keys[side], (len(ones), config.rank + 2))
        return Side(table, table, jnp.zeros_like(table), prior), variances.ErrorScales(ones, ones, jnp.float32(0))

    keys, counts = noise.split(key), inputs.ratings.counts
    (users, user_scales), (items, item_scales) = start(0), start(1)
    chain = Chain(
        (users, items),
        (user_scales, item_scales),
        jnp.float32(1.5),
        {name: effects.start(group) for name, group in inputs.groups.items()},
        jnp.zeros_like(inputs.ratings.mask),
        1.5 * inputs.ratings.mask,
    )
    empty = average.Average.empty(len(counts[0]), len(counts[1]), config.rank + _SPARE_RANK)
    return State(chain, empty, jax.tree.map(jnp.zeros_like, _tracked(chain)), jnp.float32(0), jnp.float32(0))


def _tracked(chain: Chain) -> Params:
    return {
        "relative_deviation": [each.deviation for each in chain.scales],
        "freedom": chain.scales[0].freedom,
        "error_deviation": lax.rsqrt(chain.precision),
        "variance": [side.prior.variance for side in chain.sides],
        "coefficients": [side.prior.coefficients for side in chain.sides],
        "effects": {name: effect._replace(draw=None) for name, effect in chain.effects.items()},
    }


def _weight(ratings: Observations, scales: Scales, precision: Array) -> Array:
    return ratings.mask * precision * scales[0].precision[ratings.ids[0]] * scales[1].precision[ratings.ids[1]]


@jax.jit
def _draw_latent(key: Array, ratings: Observations, users: Array, items: Array, offset: Array, weight: Array) -> Any:
    """Each rating's dot product, latent number and error."""

    def of_block(ids: tuple[Array, Array]) -> Array:
        # On CPU a product with ones is three times as fast as a sum or a batched dot.
        return einsum("nk,k->n", users[ids[0]] * items[ids[1]], jnp.ones(users.shape[1]))

    dots = lax.map(of_block, tuple(ids.reshape(-1, _BLOCK) for ids in ratings.ids)).ravel()
    precision = jnp.where(weight > 0, weight, 1)
    latent = ordinal.draw_latent(noise.fold(key, -1), ratings.low, ratings.high, dots + offset, precision)
    return dots, latent, latent - dots - offset


@jax.jit
def _draw_error_scales(key: Array, ratings: Observations, scales: Scales, precision: Array, error: Array) -> Any:
    """The users' and items' error scales, the typical precision, and each rating's weight."""
    keys, drawn, squares = noise.split(noise.fold(key, -2), 3), list(scales), ratings.mask * error**2
    for side, counts in enumerate(ratings.counts):
        others = drawn[1 - side].precision[ratings.ids[1 - side]]
        sums = jax.ops.segment_sum(squares * others, ratings.ids[side], len(counts))
        drawn[side] = variances.draw_error_scales(keys[side], counts, precision * sums)
    scales, rows = (drawn[0], drawn[1]), jnp.sum(ratings.counts[0])
    precision = variances.chi_squared(keys[2], 4 + rows) / (2 + jnp.vdot(sums, scales[1].precision))
    return scales, precision, _weight(ratings, scales, precision)


@jax.jit
def _separate(dots: Array, latent: Array, error: Array) -> tuple[Array, Array]:
    """What the effects explain of each latent number, and what is left for the vectors."""
    return latent - error - dots, dots + error


@jax.jit
def _perturb(
    key: Array, covariates: Covariates, own: Side, other: Other, order: Array, target: Array, weight: Array
) -> Any:
    """The row solver's arguments with noise added, and the axes they are given in. `order` lays the ratings out.

    Along these axes the prior's covariance is I and the other side's vectors are uncorrelated, so a few
    conjugate-gradient steps solve a row.
    """
    for_target, for_prior = noise.split(noise.fold(key, -1))
    (table, counts), deviation = other, jnp.sqrt(own.prior.variance)
    # Drawn for each rating, not each place in the layout, which depends on the number of cores or devices.
    target += _PERTURBATION * lax.rsqrt(weight) * noise.normal(for_target, target.shape)
    _, rotation = jnp.linalg.eigh(einsum("nk,nl->kl", table * counts[:, None], table) * deviation * deviation[:, None])
    axes, inverse = rotation * deviation[:, None], rotation / deviation[:, None]
    # Noise is added before rotating, since a rounding error can flip an eigenvector's sign.
    mean = own.prior.mean(covariates)
    centre = mean + _PERTURBATION * deviation * noise.normal(for_prior, mean.shape)
    return axes, {
        "table": einsum("nk,kl->nl", table, axes),
        "target": target[order],
        "weight": weight[order],
        "prior": einsum("nk,kl->nl", centre, inverse),
        "start": einsum("nk,kl->nl", own.solved, inverse),
    }


@jax.jit
def _over_relax(key: Array, covariates: Covariates, counts: Array, old: Side, axes: Array, solved: Array) -> Side:
    """The over-relaxed draw, which lies beyond the solution as seen from the last draw, and then the prior."""
    solved = einsum("nl,kl->nk", solved, axes)
    draw = solved + _OVER_RELAXATION * (solved - old.draw)
    return Side(draw, solved, old.total + solved, priors.draw_prior(key, covariates, old.prior, draw, counts))


_fold = jax.jit(noise.fold)


def draw_side(
    key: Array, rows: Rows, covariates: Covariates, own: Side, other: Other, target: Array, weight: Array, steps: int
) -> Side:
    """One side's vectors given the `other` side's, then its prior given them."""
    axes, terms = _perturb(key, covariates, own, other, rows.values[0], target, weight)
    return _over_relax(key, covariates, rows.counts, own, axes, solve_rows(rows, penalty=1.0, steps=steps, **terms))


def sweep(config: Settings, inputs: Inputs, chain: Chain, key: Array) -> Chain:
    ratings, sides, drawn = inputs.ratings, list(chain.sides), {}
    dots, latent, error = _draw_latent(key, ratings, sides[0].draw, sides[1].draw, chain.offset, chain.weight)
    for number, (name, group) in enumerate(sorted(inputs.groups.items())):
        drawn[name], error = effects.draw(key, number, group.of_row, chain.effects[name], error, chain.weight)
    scales, precision, weight = _draw_error_scales(key, ratings, chain.scales, chain.precision, error)
    offset, target = _separate(dots, latent, error)
    for side, (rows, covariates) in enumerate(zip(inputs.layouts, inputs.covariates, strict=True)):
        terms = sides[side], (sides[1 - side].draw, ratings.counts[1 - side]), target, weight, config.solver_steps
        sides[side] = draw_side(_fold(key, -3 - side), rows, covariates, *terms)
    return Chain((sides[0], sides[1]), scales, precision, drawn, offset, weight)


@jax.jit
def _accumulate(chain: Chain, sums: Params) -> Params:
    return jax.tree.map(lambda total, new: total + new / SWEEPS_IN_AN_EPOCH, sums, _tracked(chain))


@jax.jit
def _close_epoch(inputs: Inputs, state: State, chain: Chain, recent: Params) -> tuple[State, Info]:
    """Adds an epoch's means to the run's. Early epochs count for little, so the chain can stop at any of them."""
    weight = jnp.minimum(state.epochs / _WARM_UP_EPOCHS, 1) ** 2 + 1e-3
    share, counts = weight / (state.total_weight + weight), inputs.ratings.counts
    tables, by_coordinate = [], []
    for side, each in enumerate(chain.sides):
        expected = each.prior._replace(coefficients=recent["coefficients"][side]).mean(inputs.covariates[side])
        tables.append(jnp.where(counts[side][:, None] > 0, each.total / SWEEPS_IN_AN_EPOCH, expected))
        mean_square = einsum("n,nk->k", counts[1 - side], chain.sides[1 - side].draw ** 2) / jnp.sum(counts[side])
        by_coordinate.append(recent["variance"][side] * mean_square)
    # A coordinate's own variance drifts against the other side's scale, so what it adds to a score is averaged.
    recent = recent | {"variance": by_coordinate}
    means = jax.tree.map(lambda old, new: old + share * (new - old), state.means, recent)
    users, items = (each._replace(total=jnp.zeros_like(each.total)) for each in chain.sides)
    scores = average.add(state.scores, share, tables[0], tables[1], counts)
    after = State(chain._replace(sides=(users, items)), scores, means, state.epochs + 1, state.total_weight + weight)
    return after, {"noise": recent["error_deviation"]}


def step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    def advance(number: Any, carry: tuple[Chain, Params]) -> tuple[Chain, Params]:
        chain = sweep(config, inputs, carry[0], _fold(key, number))
        return chain, _accumulate(chain, carry[1])

    carry = state.chain, jax.tree.map(jnp.zeros_like, state.means)
    return _close_epoch(inputs, state, *cores.repeat(SWEEPS_IN_AN_EPOCH, advance, carry))


def export(config: Settings, inputs: Inputs, state: State) -> dict[str, Any]:
    kept = {"groups": inputs.groups, "coding": inputs.coding, "scale": inputs.scale}
    return kept | {"scores": state.scores, "means": state.means}
