"""The one optax step behind every gradient model, run for a whole epoch inside one compiled loop.

Weights are `{"tables": {name: (rows, ...)}, "net": pytree}`. The loss sees `net` whole but only the table rows that
the batch looks up, so the gradient of a large table is never formed and only its used rows are updated.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrec.ops import noise
from jaxrec.ops.sharding import by_batch, everywhere

Weights = dict[str, Any]
Lookups = dict[str, Any]

# A pass over a table is cheaper than gathering and scattering its optimiser state until the table is this much larger.
_SPARSE_ABOVE = 8


class State(NamedTuple):
    weights: Weights
    moments: Any
    steps: Array


def init(optimiser: optax.GradientTransformation, weights: Weights) -> State:
    moments = {
        "net": optimiser.init(weights["net"]),
        "tables": {name: optimiser.init(table) for name, table in weights["tables"].items()},
    }
    return State(weights, moments, jnp.zeros((), jnp.int32))


def batches(examples: ArrayLike, batch_size: int) -> Array:
    """Steps in an epoch, for a learning-rate schedule."""
    return (jnp.asarray(examples) + batch_size - 1) // batch_size


@jax.custom_vjp
def penalised(vectors: Array, strength: ArrayLike) -> Array:
    """`vectors`, whose gradient gains that of ½·strength·vectors², at no cost of a pass to sum the penalty itself.

    The step minimises a mean, so a penalty meant for each example's loss is divided by the batch's size.
    """
    return vectors


penalised.defvjp(lambda *given: (given[0], given), lambda given, gradient: (gradient + given[1] * given[0], None))


def averaged(average: Weights, weights: Weights, epochs: ArrayLike, decay: ArrayLike) -> Weights:
    """The running mean of the weights after `epochs` epochs, in which each older epoch counts `decay` times as much."""
    return optax.incremental_update(weights, average, (1 - decay) / (1 - decay ** jnp.asarray(epochs)))


def epoch(
    optimiser: optax.GradientTransformation,
    state: State,
    key: Array,
    *,
    examples: ArrayLike,
    batch_size: int,
    draw: Callable[[Array, Array], tuple[Lookups, Any]],
    loss: Callable[[Any, Lookups, Any, Array], Array],
) -> tuple[State, Array]:
    """Visits each of `examples` once in random order, and returns the new state and the mean loss.

    Args:
        optimiser: an elementwise optax transformation. It may be built from traced values inside the caller's `jit`.
            On a large table its decay and momentum reach only the rows used.
        examples: how many there are; may be traced.
        draw: `(picks (batch_size,), key) -> (lookups, batch)`. `lookups[name]` indexes a table, in any shape, or
            is a pytree of such indices, for which the loss gets a like tree of vectors.
        loss: `(net, vectors, batch, key) -> (batch_size,)`, where `vectors[name]` is `tables[name][lookups[name]]`.
            The step minimises its mean.
    """
    order_key, steps_key = noise.split(key)

    def step(number: Array, carry: tuple[State, Lookups, Array]) -> tuple[State, Lookups, Array]:
        state, scratch, total = carry
        draw_key, loss_key = noise.split(noise.fold(steps_key, number))
        positions = number * batch_size + jnp.arange(batch_size)
        picks = everywhere(noise.shuffled(order_key, everywhere(positions), examples))  # a loop, too short to split
        lookups, batch = draw(by_batch(picks), draw_key)
        tables = state.weights["tables"]

        def objective(net: Any, vectors: Lookups) -> Array:
            return jnp.where(positions < examples, loss(net, vectors, batch, loss_key), 0).sum() / batch_size

        vectors = {name: jax.tree.map(table.__getitem__, lookups[name]) for name, table in tables.items()}
        value, (net_gradient, gradients) = jax.value_and_grad(objective, (0, 1))(state.weights["net"], vectors)
        net, net_moments = _apply(optimiser, state.weights["net"], state.moments["net"], net_gradient)
        new_tables, moments, scratch = {}, {}, dict(scratch)
        for name, table in tables.items():
            rows, old = lookups[name], state.moments["tables"][name]
            if name in scratch:
                # Devices swap the batch's rows. Left to itself, the compiler would have them swap the whole scratch.
                scratch[name], rows, gradient = _merged(scratch[name], *everywhere((rows, gradients[name])))
                new_tables[name], moments[name] = _apply_to_rows(optimiser, table, old, rows, gradient)
            else:
                gradient = _add_rows(jnp.zeros_like(table), rows, gradients[name])
                new_tables[name], moments[name] = _apply(optimiser, table, old, gradient)
        state = State({"net": net, "tables": new_tables}, {"net": net_moments, "tables": moments}, state.steps + 1)
        return state, scratch, total + value

    used, _ = jax.eval_shape(draw, jnp.zeros(batch_size, jnp.int32), key)
    sizes = {name: sum(each.size for each in jax.tree.leaves(rows)) for name, rows in used.items()}
    lengths = {name: len(table) for name, table in state.weights["tables"].items()}
    scratch = {name: jnp.zeros(n, jnp.int32) for name, n in lengths.items() if n > _SPARSE_ABOVE * sizes[name]}
    state, _, total = lax.fori_loop(0, batches(examples, batch_size), step, (state, scratch, jnp.zeros(())))
    return state, total * batch_size / jnp.maximum(examples, 1)


def _add_rows(table: Array, rows: Any, values: Any) -> Array:
    for index, part in zip(jax.tree.leaves(rows), jax.tree.leaves(values), strict=True):
        table = table.at[index].add(part)
    return table


def _merged(scratch: Array, rows: Any, values: Any) -> tuple[Array, Array, Array]:
    """`scratch`, flat rows and their values, with a repeated row's summed in one place and the others out of bounds.

    `scratch` has an int for each row of the table, so that finding repeats takes no sort.
    """
    flat = jnp.concatenate([each.ravel() for each in jax.tree.leaves(rows)])
    places = jnp.arange(len(flat), dtype=jnp.int32)
    scratch = scratch.at[flat].set(0).at[flat].max(places)  # with `set` alone, two GPUs could keep different places
    shape = jax.tree.leaves(values)[0].shape[jax.tree.leaves(rows)[0].ndim :]
    sums = _add_rows(jnp.zeros((len(flat), *shape), jnp.float32), jax.tree.map(scratch.__getitem__, rows), values)
    return scratch, jnp.where(scratch[flat] == places, flat, len(scratch)), sums


def _apply(optimiser: optax.GradientTransformation, weights: Any, moments: Any, gradient: Any) -> tuple[Any, Any]:
    updates, moments = optimiser.update(gradient, moments, weights)
    return optax.apply_updates(weights, updates), moments


def _apply_to_rows(
    optimiser: optax.GradientTransformation, table: Array, moments: Any, rows: Array, gradient: Array
) -> tuple[Array, Any]:
    """`rows` are distinct, but for those out of bounds, which change nothing."""
    taken, own = jax.tree.map(lambda whole: whole[rows] if whole.shape == table.shape else whole, (table, moments))
    updated = lax.optimization_barrier(_apply(optimiser, taken, own, gradient))
    return jax.tree.map(
        lambda whole, part: whole.at[rows].set(part, mode="drop") if whole.shape == table.shape else part,
        (table, moments),
        updated,
    )
