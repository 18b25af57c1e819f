"""Running a kernel over every row of a `Rows`: block by block within a lane, and one lane on each core or device."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxrec.ops import cores
from jaxrec.ops.rows import LANE_FIELDS, Rows
from jaxrec.ops.sharding import AXIS, device_count


class Block(NamedTuple):
    """Some slots of one width: (height, width) arrays, with `mask` False in the padding."""

    columns: Array
    mask: Array
    values: tuple[Array, ...]


class Kernel(Protocol):
    """Gives each row a vector. It is hashable, and `shared` is whatever pytree it needs."""

    @property
    def k(self) -> int:
        """The vector's length."""

    def whole(self, shared: Any, row: Array, block: Block) -> Array:
        """(height, k) for a block of whole rows."""

    def pieces(self, shared: Any, block: Block) -> Any:
        """For a block of pieces of long rows, a pytree with leading axis `height`, to be summed by row."""

    def joined(self, shared: Any, row: Array, sums: Any) -> Array:
        """(long rows, k) from those sums."""


def take(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def map_rows(kernel: Kernel, rows: Rows, values: tuple[Any, ...], shared: Any, empty: Any) -> Array:
    """(rows, k), with `empty` for rows that have no entries. Each of `values` is a scalar or like `rows.columns`."""
    if not cores.use_threads(rows, values, shared, empty):
        return _map_together(kernel, rows, values, shared, empty)
    parts = cores.each(lambda lane: _map_on_one_core(kernel, lane, rows, values, shared), range(len(rows.plan)))
    return _in_row_order(rows, parts, empty)


@jax.jit
def _in_row_order(rows: Rows, parts: list[Array], empty: Any) -> Array:
    return jnp.where(rows.counts[:, None] > 0, take(jnp.concatenate(parts), rows.position), empty)


@functools.partial(jax.jit, static_argnums=0)
def _map_together(kernel: Kernel, rows: Rows, values: tuple[Any, ...], shared: Any, empty: Any) -> Array:
    sharded = device_count() > 1 and len(rows.plan) % device_count() == 0

    def map_lanes(rows: Rows, values: tuple[Any, ...], shared: Any) -> Array:
        results = lax.map(lambda lane: _map_lane(kernel, lane, rows, values, shared), jnp.arange(len(rows.plan)))
        return lax.all_gather(results, AXIS, tiled=True) if sharded else results

    if sharded:
        split, whole = PartitionSpec(AXIS), PartitionSpec()
        by_lane: dict[str, Any] = {name: jax.tree.map(lambda _: split, getattr(rows, name)) for name in LANE_FIELDS}
        of_rows = dataclasses.replace(rows, position=whole, counts=whole, **by_lane)
        specs = (of_rows, tuple(split if jnp.ndim(each) else whole for each in values), whole)
        map_lanes = jax.shard_map(map_lanes, in_specs=specs, out_specs=whole, check_vma=False)
    results = map_lanes(rows, values, shared)
    return _in_row_order(rows, [results.reshape(-1, results.shape[-1])], empty)


def _map_lane(kernel: Kernel, lane: Any, rows: Rows, values: tuple[Any, ...], shared: Any) -> Array:
    """One lane's results: its slots, then its long rows."""
    n_long = rows.long_row.shape[1]

    def read(group: int, number: Any) -> tuple[Array, Array, Block]:
        height, width = rows.shapes[group]
        first_entry = rows.plan[lane, group, 0] + number * (height * width)
        first_slot = rows.plan[lane, group, 1] + number * height

        def part(flat: Array, first: Array, size: int) -> Array:
            return lax.dynamic_slice(
                flat, (jnp.int32(lane), jnp.int32(first)), (1, size), allow_negative_indices=False
            )[0]

        def entries(flat: Any) -> Array:
            if jnp.ndim(flat) == 0:
                return jnp.full((height, width), flat, jnp.float32)
            return part(flat, first_entry, height * width).reshape(height, width)

        mask = jnp.arange(width) < part(rows.slot_length, first_slot, height)[:, None]
        block = Block(entries(rows.columns), mask, tuple(map(entries, values)))
        return first_slot, part(rows.slot_row, first_slot, height), block

    def write_block(group: int, number: Array, results: Array) -> Array:
        first_slot, row, block = read(group, number)
        found = kernel.whole(shared, row, block)
        return lax.dynamic_update_slice_in_dim(
            results, found.astype(results.dtype), first_slot, 0, allow_negative_indices=False
        )

    def add_pieces(number: Array, sums: Any) -> Any:
        _, owner, block = read(-1, number)
        return jax.tree.map(lambda total, new: total.at[owner].add(new), sums, kernel.pieces(shared, block))

    results = jnp.zeros((rows.slot_row.shape[1] + n_long, kernel.k), jnp.float32)
    for group in range(len(rows.shapes) - bool(n_long)):
        results = lax.fori_loop(0, rows.plan[lane, group, 2], functools.partial(write_block, group), results)
    if n_long:
        shapes = jax.eval_shape(lambda: kernel.pieces(shared, read(-1, 0)[2]))
        zeros = jax.tree.map(lambda leaf: jnp.zeros((n_long, *leaf.shape[1:]), leaf.dtype), shapes)
        sums = lax.fori_loop(0, rows.plan[lane, -1, 2], add_pieces, zeros)
        results = results.at[-n_long:].set(kernel.joined(shared, rows.long_row[lane], sums))
    return results


_map_on_one_core = cores.jit_for_one_core(_map_lane, gathers=True, static_argnums=0)
