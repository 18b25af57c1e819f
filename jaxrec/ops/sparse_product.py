"""Chosen entries and rows of a product of two sparse matrices, under `jit`, in time proportional to the terms summed.

`term(left value, right value)` gives a tuple of arrays to sum; a plain product has one.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrec.ops.histories import Histories, each_tile
from jaxrec.ops.search import partition_point

Sums = tuple[Array, ...]
Term = Callable[[Array, Array], Sums]


def _zeros(term: Term, shape: tuple[int, ...]) -> Sums:
    return tuple(jnp.zeros(shape, jnp.float32) for _ in term(jnp.zeros(()), jnp.zeros(())))


def at(left: Histories, right: Histories, term: Term, rows: Array, columns: Array) -> Sums:
    """Arrays (n,): `(left @ right)[rows, columns]`, by a binary search in `right` for each entry of the rows."""

    def visit(sums: Sums, owner: Array, entry: Array, mask: Array) -> Sums:
        middle, column = left.columns[entry], columns[owner, None]
        start = right.start[middle]
        stop = start + right.length[middle]
        found = partition_point(lambda entry: right.columns[entry] < column, start, stop)
        mask &= (found < stop) & (right.columns[found] == column)
        terms = term(left.values[entry], right.values[found])
        return tuple(s.at[owner].add(jnp.where(mask, t, 0).sum(axis=1)) for s, t in zip(sums, terms, strict=True))

    return each_tile(left, rows, visit, _zeros(term, rows.shape))


def whole_rows(left: Histories, right: Histories, term: Term, rows: Array, width: int) -> Sums:
    """Arrays (n, width): `(left @ right)[rows]`."""

    def visit_left(sums: Sums, owner: Array, entry: Array, mask: Array) -> Sums:
        owner, entry = jnp.repeat(owner, entry.shape[1]), entry.ravel()
        middle, value = left.columns[entry], left.values[entry]
        needed = right._replace(start=right.start[middle], length=jnp.where(mask.ravel(), right.length[middle], 0))

        def visit_right(sums: Sums, source: Array, entry: Array, mask: Array) -> Sums:
            terms = term(value[source, None], right.values[entry])
            cell = owner[source, None] * width + right.columns[entry]
            return tuple(s.at[cell].add(jnp.where(mask, t, 0)) for s, t in zip(sums, terms, strict=True))

        return each_tile(needed, jnp.arange(len(entry)), visit_right, sums)

    sums = each_tile(left, rows, visit_left, _zeros(term, (len(rows) * width,)))
    return tuple(flat.reshape(len(rows), width) for flat in sums)
