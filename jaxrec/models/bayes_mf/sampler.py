"""The Gibbs sampler. A sweep draws the latent ratings, the effects, the noise levels, then each side and its prior.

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
from jaxrec.models.bayes_mf.features import Design
from jaxrec.models.bayes_mf.priors import Prior
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Query
from jaxrec.ops import cores, noise
from jaxrec.ops.linalg import einsum
from jaxrec.ops.rows import Rows, group_both
from jaxrec.ops.solve import solve_rows

SWEEPS_IN_AN_EPOCH = 10
_REFLECTION = 0.7
_JITTER = ((1 - _REFLECTION) / (1 + _REFLECTION)) ** 0.5
_WARM_UP_EPOCHS = 4
_SPARE_RANK = 10
_BLOCK = 2048

Noises = tuple[variances.Noise, variances.Noise]
Other = tuple[Array, Array]  # the other side's vectors and counts


class Ratings(NamedTuple):
    """The rows, padded, with the interval of each one's latent number. `real` is 0 in the padding."""

    ids: tuple[Any, Any]
    counts: tuple[Any, Any]
    low: Any
    high: Any
    real: Any


class Inputs(NamedTuple):
    """Here and throughout, a pair is (users, items)."""

    ratings: Ratings
    layouts: tuple[Rows, Rows]
    designs: tuple[Design, Design]
    cells: dict[str, effects.Cells]
    coding: Params
    scale: Params


class Side(NamedTuple):
    """`draw` is the chain's state, `solved` the last row solutions and `total` their sum over this epoch."""

    draw: Any
    solved: Any
    total: Any
    prior: Prior


class Chain(NamedTuple):
    """`precision` is the noise's for a typical pair and `weight` for each rating; `offset` is its sum of effects."""

    sides: tuple[Side, Side]
    noises: Noises
    precision: Any
    effects: dict[str, effects.Effect]
    offset: Any
    weight: Any


class State(NamedTuple):
    """The chain, and the posterior means so far: of the vectors' product, and of the rest as `_tracked` lists it."""

    chain: Chain
    product: average.Average
    means: Params
    epochs: Any
    weight: Any


def prepare(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    coder, scale = ContextCoder.fit(data), ordinal.Scale.of(data.labels)
    coding = effects.coding(data, coder)
    spare = (0, round_up(-(-len(data) // _BLOCK), steps=16) * _BLOCK - len(data))
    cells = effects.find_cells(coding, Query.of(data, coder)) | effects.unseen_cells(
        data, features.unseen_rows(len(data))
    )
    cells = {name: group._replace(of_row=np.pad(group.of_row, spare)) for name, group in cells.items()}
    shape = (data.user_slots, data.item_slots)
    layouts = group_both(data.user, data.item, shape, np.arange(len(data), dtype=np.int32))
    columns = data.user, data.item, *scale.intervals(data.labels), np.ones(len(data), np.float32)
    user, item, low, high, real = (np.pad(column, spare) for column in columns)
    ratings = Ratings((user, item), (layouts[0].counts, layouts[1].counts), low, high, real)
    return Inputs(ratings, layouts, features.designs(data), cells, coding, scale._asdict())


def init(config: Settings, inputs: Inputs, key: Array) -> State:
    def start(side: int) -> tuple[Side, variances.Noise]:
        prior, ones = Prior.start(inputs.designs[side], config.rank, side), jnp.ones_like(counts[side])
        table = prior.centre + 0.3 * jnp.sqrt(prior.guess) * noise.normal(keys[side], (len(ones), config.rank + 2))
        return Side(table, table, jnp.zeros_like(table), prior), variances.Noise(ones, ones, jnp.float32(0))

    keys, counts = noise.split(key), inputs.ratings.counts
    (users, user_noise), (items, item_noise) = start(0), start(1)
    groups = {name: effects.start(cells) for name, cells in inputs.cells.items()}
    chain = Chain(
        (users, items),
        (user_noise, item_noise),
        jnp.float32(1.5),
        groups,
        jnp.zeros_like(inputs.ratings.real),
        1.5 * inputs.ratings.real,
    )
    empty = average.Average.empty(len(counts[0]), len(counts[1]), config.rank + _SPARE_RANK)
    return State(chain, empty, jax.tree.map(jnp.zeros_like, _tracked(chain)), jnp.float32(0), jnp.float32(0))


def _tracked(chain: Chain) -> Params:
    return {
        "noise": [each.deviation for each in chain.noises],
        "freedom": chain.noises[0].freedom,
        "scale": lax.rsqrt(chain.precision),
        "variance": [side.prior.variance for side in chain.sides],
        "weights": [side.prior.weights for side in chain.sides],
        "effects": {name: effect._replace(draw=None) for name, effect in chain.effects.items()},
    }


def _weight(ratings: Ratings, noises: Noises, precision: Array) -> Array:
    return ratings.real * precision * noises[0].precision[ratings.ids[0]] * noises[1].precision[ratings.ids[1]]


@jax.jit
def _draw_latent(key: Array, ratings: Ratings, users: Array, items: Array, offset: Array, weight: Array) -> Any:
    """Each rating's product of vectors, latent number and error."""

    def of_block(ids: tuple[Array, Array]) -> Array:
        # On CPU a product with ones is three times as fast as a sum or a batched dot.
        return einsum("nk,k->n", users[ids[0]] * items[ids[1]], jnp.ones(users.shape[1]))

    dots = lax.map(of_block, tuple(ids.reshape(-1, _BLOCK) for ids in ratings.ids)).ravel()
    precision = jnp.where(weight > 0, weight, 1)
    latent = ordinal.draw_latent(noise.fold(key, -1), ratings.low, ratings.high, dots + offset, precision)
    return dots, latent, latent - dots - offset


@jax.jit
def _draw_noise(key: Array, ratings: Ratings, noises: Noises, precision: Array, error: Array) -> Any:
    """The noise levels, and each rating's weight."""
    keys, drawn, squares = noise.split(noise.fold(key, -2), 3), list(noises), ratings.real * error**2
    for side, counts in enumerate(ratings.counts):
        others = drawn[1 - side].precision[ratings.ids[1 - side]]
        sums = jax.ops.segment_sum(squares * others, ratings.ids[side], len(counts))
        drawn[side] = variances.draw_noise(keys[side], counts, precision * sums)
    noises, rows = (drawn[0], drawn[1]), jnp.sum(ratings.counts[0])
    precision = variances.chi_squared(keys[2], 4 + rows) / (2 + jnp.vdot(sums, noises[1].precision))
    return noises, precision, _weight(ratings, noises, precision)


@jax.jit
def _share_out(dots: Array, latent: Array, error: Array) -> tuple[Array, Array]:
    """What the effects explain of each latent number, and what is left for the vectors."""
    return latent - error - dots, dots + error


@jax.jit
def _perturb(key: Array, design: Design, own: Side, other: Other, order: Array, target: Array, weight: Array) -> Any:
    """The row solver's arguments with their noise, and the axes they are given in. `order` lays the ratings out.

    Along these axes the prior is white and the other side's vectors are uncorrelated, so a few steps solve a row.
    """
    for_target, for_prior = noise.split(noise.fold(key, -1))
    (table, counts), deviation = other, jnp.sqrt(own.prior.variance)
    # Drawn for each rating, not each place in the layout, which depends on the number of cores or devices.
    target += _JITTER * lax.rsqrt(weight) * noise.normal(for_target, target.shape)
    _, turn = jnp.linalg.eigh(einsum("nk,nl->kl", table * counts[:, None], table) * deviation * deviation[:, None])
    axes, inverse = turn * deviation[:, None], turn / deviation[:, None]
    # Noise goes in before the turn, whose signs a rounding error can flip.
    mean = own.prior.mean(design)
    centre = mean + _JITTER * deviation * noise.normal(for_prior, mean.shape)
    return axes, {
        "table": einsum("nk,kl->nl", table, axes),
        "target": target[order],
        "weight": weight[order],
        "prior": einsum("nk,kl->nl", centre, inverse),
        "start": einsum("nk,kl->nl", own.solved, inverse),
    }


@jax.jit
def _accept(key: Array, design: Design, counts: Array, old: Side, axes: Array, solved: Array) -> Side:
    solved = einsum("nl,kl->nk", solved, axes)
    draw = solved + _REFLECTION * (solved - old.draw)
    return Side(draw, solved, old.total + solved, priors.draw_prior(key, design, old.prior, draw, counts))


_fold = jax.jit(noise.fold)


def draw_side(
    key: Array, rows: Rows, design: Design, own: Side, other: Other, target: Array, weight: Array, steps: int
) -> Side:
    """One side's vectors given the `other` side's, then its prior given them."""
    axes, terms = _perturb(key, design, own, other, rows.values[0], target, weight)
    return _accept(key, design, rows.counts, own, axes, solve_rows(rows, penalty=1.0, steps=steps, **terms))


def sweep(config: Settings, inputs: Inputs, chain: Chain, key: Array) -> Chain:
    ratings, sides, groups = inputs.ratings, list(chain.sides), {}
    dots, latent, error = _draw_latent(key, ratings, sides[0].draw, sides[1].draw, chain.offset, chain.weight)
    for number, (name, cells) in enumerate(sorted(inputs.cells.items())):
        groups[name], error = effects.draw(key, number, cells.of_row, chain.effects[name], error, chain.weight)
    noises, precision, weight = _draw_noise(key, ratings, chain.noises, chain.precision, error)
    offset, target = _share_out(dots, latent, error)
    for side, (rows, design) in enumerate(zip(inputs.layouts, inputs.designs, strict=True)):
        terms = sides[side], (sides[1 - side].draw, ratings.counts[1 - side]), target, weight, config.solver_steps
        sides[side] = draw_side(_fold(key, -3 - side), rows, design, *terms)
    return Chain((sides[0], sides[1]), noises, precision, groups, offset, weight)


@jax.jit
def _count(chain: Chain, sums: Params) -> Params:
    return jax.tree.map(lambda total, new: total + new / SWEEPS_IN_AN_EPOCH, sums, _tracked(chain))


@jax.jit
def _close_epoch(inputs: Inputs, state: State, chain: Chain, recent: Params) -> tuple[State, Info]:
    """Adds an epoch's means to the run's. Early epochs count for little, so the chain can stop at any of them."""
    weight = jnp.minimum(state.epochs / _WARM_UP_EPOCHS, 1) ** 2 + 1e-3
    share, counts = weight / (state.weight + weight), inputs.ratings.counts
    tables, strengths = [], []
    for side, each in enumerate(chain.sides):
        expected = each.prior._replace(weights=recent["weights"][side]).mean(inputs.designs[side])
        tables.append(jnp.where(counts[side][:, None] > 0, each.total / SWEEPS_IN_AN_EPOCH, expected))
        power = einsum("n,nk->k", counts[1 - side], chain.sides[1 - side].draw ** 2) / jnp.sum(counts[side])
        strengths.append(recent["variance"][side] * power)
    recent = recent | {"variance": strengths}
    means = jax.tree.map(lambda old, new: old + share * (new - old), state.means, recent)
    users, items = (each._replace(total=jnp.zeros_like(each.total)) for each in chain.sides)
    together = average.add(state.product, share, tables[0], tables[1], counts)
    after = State(chain._replace(sides=(users, items)), together, means, state.epochs + 1, state.weight + weight)
    return after, {"noise": recent["scale"]}


def step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    def advance(number: Any, carry: tuple[Chain, Params]) -> tuple[Chain, Params]:
        chain = sweep(config, inputs, carry[0], _fold(key, number))
        return chain, _count(chain, carry[1])

    carry = state.chain, jax.tree.map(jnp.zeros_like, state.means)
    return _close_epoch(inputs, state, *cores.repeat(SWEEPS_IN_AN_EPOCH, advance, carry))


def export(config: Settings, inputs: Inputs, state: State) -> dict[str, Any]:
    kept = {"cells": inputs.cells, "coding": inputs.coding, "scale": inputs.scale}
    return kept | {"product": state.product, "means": state.means}
