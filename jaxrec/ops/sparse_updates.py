"""A gradient step that reads and writes only the rows of long tables that the loss indexes.

The loss is traced twice. The first time, a stand-in for each table notes the indices that it is given, and the
compiler drops the rest of that work. The second time it hands out the gathered rows, which the gradient is taken of.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxrec.ops.sharding import everywhere

Scratch = dict[int, Array]  # for each long table, by its place among the params' leaves: an int for each of its rows

# A pass over a table is cheaper than gathering and scattering its optimiser state until the table is this much larger.
_SPARSE_ABOVE = 8


class _Table:
    """Stands in for a table, and allows only `table[indices]` and a look at its shape."""

    def __init__(self, table: Array, rows: Iterator[Array] | None = None) -> None:
        self.shape, self.dtype, self.ndim = table.shape, table.dtype, table.ndim
        self.indices: list[Array] = []
        self._table, self._rows = table, rows

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        raise TypeError("the whole table is needed")

    def __getitem__(self, index: Any) -> Array:
        if not jnp.issubdtype(getattr(index, "dtype", float), jnp.integer):
            raise TypeError("the whole table is needed")
        self.indices.append(jnp.where(index < 0, index + len(self), index))
        return self._table[index] if self._rows is None else next(self._rows)


def squared_norms(table: Any, index: Array, rows: Array) -> Array:
    """‖row‖² for each of `rows`, which are `table[index]`. It is taken of the table where that has fewer rows."""
    return jnp.sum(table**2, axis=-1)[index] if len(table) < index.size else jnp.sum(rows**2, axis=-1)


def _indices(loss: Callable[[Any], Array], params: Any, tables: Any) -> dict[int, list[Array]]:
    leaves, tree = jax.tree.flatten(params)
    stand_ins = {place: _Table(leaves[place]) for place in tables}
    loss(jax.tree.unflatten(tree, [stand_ins.get(place, leaf) for place, leaf in enumerate(leaves)]))
    return {place: table.indices for place, table in stand_ins.items()}


def plan(loss: Callable[[Any], Array], params: Any, batch_size: int) -> Scratch:
    """The scratch space for `step`, which says which tables it updates by row."""
    lengths = {place: len(leaf) for place, leaf in enumerate(jax.tree.leaves(params)) if leaf.ndim}

    def rows_used(tables: list[int]) -> dict[int, int]:
        if not tables:
            return {}
        try:
            found = jax.eval_shape(lambda: _indices(loss, params, tables))
        # The loss uses one of them whole, or indexes it inside a transformation of its own.
        except TypeError, AttributeError, jax.errors.UnexpectedTracerError:
            return {} if len(tables) == 1 else {n: rows for place in tables for n, rows in rows_used([place]).items()}
        return {place: sum(index.size for index in indices) for place, indices in found.items() if indices}

    used = rows_used([place for place, length in lengths.items() if length > _SPARSE_ABOVE * batch_size])
    return {n: jnp.zeros(lengths[n], jnp.int32) for n, rows in used.items() if lengths[n] > _SPARSE_ABOVE * rows}


def step(
    optimizer: optax.GradientTransformation, loss: Callable[[Any], Array], params: Any, moments: Any, scratch: Scratch
) -> tuple[Array, Any, Any, Scratch]:
    """The loss, and the params, optimiser state and scratch after one update."""
    leaves, tree = jax.tree.flatten(params)
    indices = _indices(loss, params, scratch) if scratch else {}

    def of_rows(given: list[Any]) -> Array:
        stand_ins = {place: _Table(leaves[place], iter(given[place])) for place in indices}
        return loss(jax.tree.unflatten(tree, [stand_ins.get(place, leaf) for place, leaf in enumerate(given)]))

    given = [[leaf[each] for each in indices[n]] if n in indices else leaf for n, leaf in enumerate(leaves)]
    value, gradients = jax.value_and_grad(of_rows)(given)
    scratch, rows = dict(scratch), {}
    paths = [path for path, _ in jax.tree.leaves_with_path(params)]
    for place in indices:
        # Devices swap the batch's rows. Left to itself, the compiler would have them swap the whole scratch.
        merged = _merged(scratch[place], *everywhere((indices[place], gradients[place])))
        scratch[place], rows[paths[place], leaves[place].shape], gradients[place] = merged

    def rows_of(path: tuple[Any, ...], whole: Array) -> Array | None:
        """An optimiser keeps a table's moments in a tree shaped as the params are, so their paths end alike."""
        tails = (path[start:] for start in range(len(path) + 1))
        return next((rows[tail, whole.shape] for tail in tails if (tail, whole.shape) in rows), None)

    def take(path: tuple[Any, ...], whole: Array) -> Array:
        return whole if (used := rows_of(path, whole)) is None else whole[used]

    def put(path: tuple[Any, ...], whole: Array, part: Array) -> Array:
        return part if (used := rows_of(path, whole)) is None else whole.at[used].set(part, mode="drop")

    taken, own = jax.tree.map_with_path(take, (params, moments))
    updates, own = optimizer.update(jax.tree.unflatten(tree, gradients), own, taken)
    updated = optax.apply_updates(taken, updates), own
    params, moments = jax.tree.map_with_path(
        put, (params, moments), lax.optimization_barrier(updated) if rows else updated
    )
    return value, params, moments, scratch


def _merged(scratch: Array, indices: list[Array], values: list[Array]) -> tuple[Array, Array, Array]:
    """`scratch`, flat rows and their values, with a repeated row's summed in one place and the others out of bounds.

    `scratch` has an int for each row of the table, so that finding repeats takes no sort.
    """
    flat = jnp.concatenate([each.ravel() for each in indices])
    places = jnp.arange(len(flat), dtype=jnp.int32)
    scratch = scratch.at[flat].set(0).at[flat].max(places)  # with `set` alone, two GPUs could keep different places
    sums = jnp.zeros((len(flat), *values[0].shape[indices[0].ndim :]), values[0].dtype)
    for index, part in zip(indices, values, strict=True):
        sums = sums.at[scratch[index]].add(part)
    return scratch, jnp.where(scratch[flat] == places, flat, len(scratch)), sums
