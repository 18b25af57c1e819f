"""The one optax step behind every gradient model, run for a whole epoch inside one compiled loop.

A loss is written as if it had all the params. Where it only indexes a table that is much longer than the batch, the
step hands it a stand-in that holds just those rows, so the table's whole gradient is never formed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrec.ops import noise, sparse_updates
from jaxrec.ops.sharding import by_batch, everywhere

Weights = dict[str, Any]
Lookups = dict[str, Any]


class State(NamedTuple):
    weights: Any
    moments: Any
    steps: Array


def init(optimizer: optax.GradientTransformation, weights: Any) -> State:
    return State(weights, optimizer.init(weights), jnp.zeros((), jnp.int32))


def batches(examples: ArrayLike, batch_size: int) -> Array:
    """Steps in an epoch, for a learning-rate schedule."""
    return (jnp.asarray(examples) + batch_size - 1) // batch_size


class Averaging(NamedTuple):
    """A `State`, with the running mean of its weights after each epoch."""

    latest: State
    average: Any
    epochs: Array

    @classmethod
    def of(cls, state: State) -> Averaging:
        return cls(state, state.weights, jnp.zeros(()))

    def after(self, latest: State, decay: ArrayLike) -> Averaging:
        """With one more epoch. Each older epoch counts `decay` times as much as the next."""
        share = (1 - decay) / (1 - decay ** (self.epochs + 1))
        return Averaging(latest, optax.incremental_update(latest.weights, self.average, share), self.epochs + 1)


def minimise(
    optimizer: optax.GradientTransformation,
    state: State,
    key: Array,
    *,
    examples: ArrayLike,
    batch_size: int,
    draw: Callable[[Array, Array, Array], Any],
    loss: Callable[[Any, Any, Array], Array],
) -> tuple[State, Array]:
    """Visits each of `examples` once in random order, and returns the new state and the sum of the steps' losses.

    Args:
        optimizer: an optax transformation, elementwise if any table is long. It may be built from traced values
            inside the caller's `jit`. On a long table its decay and momentum reach only the rows used.
        examples: how many there are; may be traced.
        draw: `(picks (batch_size,), mask (batch_size,), key) -> batch`. The last batch is filled up with repeats,
            for which `mask` is False.
        loss: `(params, batch, key) -> scalar`.
    """
    order_key, steps_key = noise.split(key)

    def draw_step(number: Array) -> tuple[Any, Array]:
        draw_key, loss_key = noise.split(noise.fold(steps_key, number))
        positions = number * batch_size + jnp.arange(batch_size)
        picks = everywhere(noise.shuffled(order_key, everywhere(positions), examples))  # a loop, too short to split
        return draw(by_batch(picks), positions < examples, draw_key), loss_key

    return take_steps(optimizer, state, batches(examples, batch_size), batch_size, draw_step, loss)


def take_steps(
    optimizer: optax.GradientTransformation,
    state: State,
    steps: ArrayLike,
    batch_size: int,
    draw: Callable[[Array], tuple[Any, Array]],
    loss: Callable[[Any, Any, Array], Array],
) -> tuple[State, Array]:
    """`minimise` for a caller who orders the batches: `draw` goes from a step's number to its batch and its key."""

    def step(number: Array, carry: tuple[State, Any, Array]) -> tuple[State, Any, Array]:
        state, scratch, total = carry
        batch, loss_key = draw(number)
        value, weights, moments, scratch = sparse_updates.step(
            optimizer, lambda params: loss(params, batch, loss_key), state.weights, state.moments, scratch
        )
        return State(weights, moments, state.steps + 1), scratch, total + value

    scratch = sparse_updates.plan(lambda params: loss(params, *draw(jnp.int32(0))), state.weights, batch_size)
    state, _, total = lax.fori_loop(0, steps, step, (state, scratch, jnp.zeros(())))
    return state, total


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
    """`minimise` for weights `{"tables": {name: (rows, ...)}, "net": pytree}` and a loss for each example.

    It returns the new state and the mean loss.

    Args:
        draw: `(picks (batch_size,), key) -> (lookups, batch)`. `lookups[name]` indexes a table, in any shape, or
            is a pytree of such indices, for which the loss gets a like tree of vectors.
        loss: `(net, vectors, batch, key) -> (batch_size,)`, where `vectors[name]` is `tables[name][lookups[name]]`.
    """

    def mean_loss(weights: Weights, drawn: Any, key: Array) -> Array:
        (lookups, batch), mask = drawn
        vectors = {name: jax.tree.map(table.__getitem__, lookups[name]) for name, table in weights["tables"].items()}
        return jnp.where(mask, loss(weights["net"], vectors, batch, key), 0).sum() / batch_size

    sizes: dict[str, Any] = {"examples": examples, "batch_size": batch_size}
    state, total = minimise(
        optimiser, state, key, **sizes, draw=lambda picks, mask, key: (draw(picks, key), mask), loss=mean_loss
    )
    return state, total * batch_size / jnp.maximum(examples, 1)
