"""The Gibbs sampler. A sweep draws the latent ratings, the effects, the noise levels, then each side and its prior.

A side's vectors are drawn by the row solver: a ridge solution with noise added to its targets and prior mean is a draw
from the conditional (Papandreou and Yuille 2010). The draw is over-relaxed (Adler 1981), which speeds the chain and
calls for much less added noise, so the solutions are close to the conditional means. They are what is averaged.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.data.features import ContextCoder
from jaxrec.models.bayes_mf import average, effects, features, ordinal, priors, variances
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Query
from jaxrec.ops import noise
from jaxrec.ops.ridge import product
from jaxrec.ops.rows import Rows, group_both
from jaxrec.ops.solve import solve_rows

SWEEPS_IN_AN_EPOCH = 10
_REFLECTION = 0.7
_JITTER = ((1 - _REFLECTION) / (1 + _REFLECTION)) ** 0.5
_WARM_UP_EPOCHS = 4
_SPARE_RANK = 10
_BLOCK = 2048


class Inputs(NamedTuple):
    """Pairs are (users, items). Arrays over ratings are padded, and `real` is 0 in the padding."""

    layouts: tuple[Rows, Rows]
    designs: tuple[features.Design, features.Design]
    ids: tuple[Any, Any]
    low: Any
    high: Any
    real: Any
    cells: dict[str, effects.Cells]
    coding: Params
    scale: Params


class Side(NamedTuple):
    """`draw` is the chain's state, `solved` the last row solutions and `total` their sum over this epoch."""

    draw: Any
    solved: Any
    total: Any
    prior: priors.Prior


class Chain(NamedTuple):
    """`offset` is each rating's sum of effects, and `precision` the noise's for a typical user and item."""

    sides: tuple[Side, Side]
    noises: tuple[variances.Noise, variances.Noise]
    precision: Any
    effects: dict[str, effects.Effect]
    offset: Any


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
    cells = effects.find_cells(coding, Query.of(data, coder))
    cells = {name: group._replace(of_row=np.pad(group.of_row, spare)) for name, group in cells.items()}
    shape = (data.user_slots, data.item_slots)
    layouts = group_both(data.user, data.item, shape, np.arange(len(data), dtype=np.int32))
    columns = data.user, data.item, *scale.intervals(data.labels), np.ones(len(data), np.float32)
    user, item, low, high, real = (np.pad(column, spare) for column in columns)
    return Inputs(layouts, features.designs(data), (user, item), low, high, real, cells, coding, scale._asdict())


def init(config: Settings, inputs: Inputs, key: Array) -> State:
    def start(side: int) -> tuple[Side, variances.Noise]:
        prior, ones = priors.Prior.start(inputs.designs[side], config.rank, side), jnp.ones_like(counts[side])
        table = prior.centre + 0.3 * jnp.sqrt(prior.guess) * noise.normal(keys[side], (len(ones), config.rank + 2))
        return Side(table, table, jnp.zeros_like(table), prior), variances.Noise(ones, ones, jnp.float32(0))

    keys, counts = noise.split(key), [rows.counts for rows in inputs.layouts]
    (users, user_noise), (items, item_noise) = start(0), start(1)
    groups = {name: effects.start(cells) for name, cells in inputs.cells.items()}
    chain = Chain((users, items), (user_noise, item_noise), jnp.float32(1.5), groups, jnp.zeros_like(inputs.real))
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


def _weight(inputs: Inputs, noises: tuple[variances.Noise, ...], precision: Array) -> Array:
    return inputs.real * precision * noises[0].precision[inputs.ids[0]] * noises[1].precision[inputs.ids[1]]


@jax.jit
def _draw_latent(inputs: Inputs, chain: Chain, key: Array) -> tuple[Array, Array, Array, Array]:
    """Each rating's product of vectors, latent number, error and weight."""
    users, items = (side.draw for side in chain.sides)
    blocks = tuple(ids.reshape(-1, _BLOCK) for ids in inputs.ids)
    dots = lax.map(lambda ids: product("nk,nk->n", users[ids[0]], items[ids[1]]), blocks).ravel()
    weight, mean = _weight(inputs, chain.noises, chain.precision), dots + chain.offset
    latent = ordinal.draw_latent(noise.fold(key, -1), inputs.low, inputs.high, mean, weight + 1 - inputs.real)
    return dots, latent, latent - mean, weight


@jax.jit
def _draw_noise(inputs: Inputs, chain: Chain, key: Array, dots: Array, latent: Array, error: Array) -> tuple[Any, ...]:
    """The noise levels, and each rating's sum of effects, target for the vectors and weight."""
    keys, noises, squares = noise.split(noise.fold(key, -2), 3), list(chain.noises), inputs.real * error**2
    for side in (0, 1):
        counts, others = inputs.layouts[side].counts, noises[1 - side].precision[inputs.ids[1 - side]]
        sums = jax.ops.segment_sum(squares * others, inputs.ids[side], len(counts))
        noises[side] = variances.draw_noise(keys[side], counts, chain.precision * sums)
    precision = variances.chi_squared(keys[2], 4 + jnp.sum(inputs.real)) / (2 + jnp.vdot(sums, noises[1].precision))
    return tuple(noises), precision, latent - error - dots, dots + error, _weight(inputs, tuple(noises), precision)


@functools.partial(jax.jit, static_argnums=0)
def _perturb(side: int, inputs: Inputs, prior: priors.Prior, key: Array, target: Array, weight: Array) -> Any:
    """The row solver's target, penalty, weight and prior, with their noise."""
    for_target, for_prior = noise.split(noise.fold(key, -3 - side))
    mean, order = prior.mean(inputs.designs[side]), inputs.layouts[side].values[0]
    mean += _JITTER * jnp.sqrt(prior.variance) * noise.normal(for_prior, mean.shape)
    target += _JITTER * lax.rsqrt(weight + 1 - inputs.real) * noise.normal(for_target, target.shape)
    return target[order], 1 / prior.variance, weight[order], mean


@functools.partial(jax.jit, static_argnums=0)
def _accept(side: int, inputs: Inputs, old: Side, key: Array, solved: Array) -> Side:
    draw, counts = solved + _REFLECTION * (solved - old.draw), inputs.layouts[side].counts
    prior = priors.draw_prior(noise.fold(key, -5 - side), inputs.designs[side], old.prior, draw, counts)
    return Side(draw, solved, old.total + solved, prior)


def sweep(config: Settings, inputs: Inputs, chain: Chain, key: Array) -> Chain:
    dots, latent, error, weight = _draw_latent(inputs, chain, key)
    groups = {}
    for number, name in enumerate(sorted(inputs.cells)):
        groups[name], error = effects.draw(key, number, inputs.cells[name].of_row, chain.effects[name], error, weight)
    noises, precision, offset, target, weight = _draw_noise(inputs, chain, key, dots, latent, error)
    sides = list(chain.sides)
    for side, rows in enumerate(inputs.layouts):
        targets, penalty, weights, prior = _perturb(side, inputs, sides[side].prior, key, target, weight)
        terms = {"weight": weights, "prior": prior, "start": sides[side].solved, "steps": config.solver_steps}
        solved = solve_rows(rows, sides[1 - side].draw, targets, penalty, **terms)
        sides[side] = _accept(side, inputs, sides[side], key, solved)
    return Chain((sides[0], sides[1]), noises, precision, groups, offset)


@jax.jit
def _count(chain: Chain, sums: Params) -> Params:
    return jax.tree.map(lambda total, new: total + new / SWEEPS_IN_AN_EPOCH, sums, _tracked(chain))


@jax.jit
def _close_epoch(inputs: Inputs, state: State, chain: Chain, recent: Params) -> tuple[State, Info]:
    """Adds an epoch's means to the run's. Early epochs count for little, so the chain can stop at any of them."""
    weight = jnp.minimum(state.epochs / _WARM_UP_EPOCHS, 1) ** 2 + 1e-3
    share, counts = weight / (state.weight + weight), (inputs.layouts[0].counts, inputs.layouts[1].counts)
    tables, strengths = [], []
    for side, each in enumerate(chain.sides):
        expected = each.prior._replace(weights=recent["weights"][side]).mean(inputs.designs[side])
        tables.append(jnp.where(counts[side][:, None] > 0, each.total / SWEEPS_IN_AN_EPOCH, expected))
        power = product("n,nk->k", counts[1 - side], chain.sides[1 - side].draw ** 2) / jnp.sum(counts[side])
        strengths.append(recent["variance"][side] * power)
    recent = recent | {"variance": strengths}
    means = jax.tree.map(lambda old, new: old + share * (new - old), state.means, recent)
    users, items = (each._replace(total=jnp.zeros_like(each.total)) for each in chain.sides)
    together = average.add(state.product, share, tables[0], tables[1], counts)
    after = State(chain._replace(sides=(users, items)), together, means, state.epochs + 1, state.weight + weight)
    return after, {"noise": recent["scale"]}


_fold = jax.jit(noise.fold)


def step(config: Settings, inputs: Inputs, state: State, key: Array) -> tuple[State, Info]:
    def advance(number: Any, carry: tuple[Chain, Params]) -> tuple[Chain, Params]:
        chain = sweep(config, inputs, carry[0], _fold(key, number))
        return chain, _count(chain, carry[1])

    carry = state.chain, jax.tree.map(jnp.zeros_like, state.means)
    if isinstance(key, jax.core.Tracer):
        carry = lax.fori_loop(0, SWEEPS_IN_AN_EPOCH, advance, carry)
    else:
        for number in range(SWEEPS_IN_AN_EPOCH):
            carry = advance(number, carry)
    return _close_epoch(inputs, state, *carry)


def export(config: Settings, inputs: Inputs, state: State) -> dict[str, Any]:
    kept = {"cells": inputs.cells, "coding": inputs.coding, "scale": inputs.scale}
    return kept | {"product": state.product, "means": state.means}
