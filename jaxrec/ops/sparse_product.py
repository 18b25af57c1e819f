"""Chosen entries and rows of a product of two sparse matrices, under `jit`, with work in proportion to the entries met.

`term(left value, right value)` gives a tuple of arrays to sum; a plain product has one.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxrec.ops.histories import Histories, each_tile

Sums = tuple[Array, ...]
Term = Callable[[Array, Array], Sums]


def _zeros(term: Term, shape: tuple[int, ...]) -> Sums:
    return tuple(jnp.zeros(shape, jnp.float32) for _ in term(jnp.zeros(()), jnp.zeros(())))


def at(left: Histories, right: Histories, term: Term, rows: Array, columns: Array) -> Sums:
    """Arrays (n,): `(left @ right)[rows, columns]`, by a binary search in `right` for each entry of the rows."""
    halvings = 32 - lax.clz(jnp.max(right.length))

    def visit(sums: Sums, owner: Array, entry: Array, real: Array) -> Sums:
        middle, column = left.columns[entry], columns[owner, None]
        start = right.start[middle]
        stop = start + right.length[middle]

        def halve(turn: Array, low: Array) -> Array:
            probe = low + (1 << (halvings - 1 - turn))
            return jnp.where((probe < stop) & (right.columns[probe] <= column), probe, low)

        found = lax.fori_loop(0, halvings, halve, start)
        real &= (found < stop) & (right.columns[found] == column)
        terms = term(left.values[entry], right.values[found])
        return tuple(s.at[owner].add(jnp.where(real, t, 0).sum(axis=1)) for s, t in zip(sums, terms, strict=True))

    return each_tile(left, rows, visit, _zeros(term, rows.shape))


def whole_rows(left: Histories, right: Histories, term: Term, rows: Array, width: int) -> Sums:
    """Arrays (n, width): `(left @ right)[rows]`."""

    def visit_left(sums: Sums, owner: Array, entry: Array, real: Array) -> Sums:
        owner, entry = jnp.repeat(owner, entry.shape[1]), entry.ravel()
        middle, value = left.columns[entry], left.values[entry]
        met = right._replace(start=right.start[middle], length=jnp.where(real.ravel(), right.length[middle], 0))

        def visit_right(sums: Sums, source: Array, entry: Array, real: Array) -> Sums:
            terms = term(value[source, None], right.values[entry])
            cell = owner[source, None] * width + right.columns[entry]
            return tuple(s.at[cell].add(jnp.where(real, t, 0)) for s, t in zip(sums, terms, strict=True))

        return each_tile(met, jnp.arange(len(entry)), visit_right, sums)

    sums = each_tile(left, rows, visit_left, _zeros(term, (len(rows) * width,)))
    return tuple(flat.reshape(len(rows), width) for flat in sums)
