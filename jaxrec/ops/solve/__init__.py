"""The row solver: one small ridge regression for every row of a sparse matrix."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrec.ops import cores
from jaxrec.ops.linalg import einsum
from jaxrec.ops.rows import Rows
from jaxrec.ops.solve import ridge
from jaxrec.ops.solve.lanes import Block, map_rows, take

_DUAL_BEATS_STEPS_UP_TO = 4


class _Shared(NamedTuple):
    table: Array
    penalty: Any = None
    per_entry: Any = None
    counts: Any = None
    offset: Array | None = None
    prior: Any = None
    start: Array | None = None
    column_power: Array | None = None


def solve_rows(
    rows: Rows,
    table: Array,
    target: ArrayLike,
    penalty: ArrayLike,
    *,
    per_entry: ArrayLike = 0.0,
    weight: ArrayLike = 1.0,
    offset: Array | None = None,
    prior: Array | None = None,
    start: Array | None = None,
    steps: int = 0,
) -> Array:
    """For each row u, the x that minimises, over the row's entries j,

        Σⱼ weightᵤⱼ (targetᵤⱼ − offsetⱼ − x·tableⱼ)² + Σₖ penaltyᵤₖ (xₖ − priorᵤₖ)².

    A row with no entries gets its prior. Under a mesh each device solves its own rows. Called outside `jit` on CPU,
    each core does; see `Stage.threaded`.

    Args:
        rows: from `group_rows`.
        table: (columns, k).
        target: a scalar, or one value an entry laid out like `rows.columns`, such as `rows.values[0]`.
        penalty: positive; a scalar, (k,), (rows, 1) or (rows, k).
        per_entry: a scalar or (k,), added to a row's penalty once for each of its entries.
        weight: not negative; shaped as `target` may be.
        offset: (columns,), or None for 0.
        prior: (rows, k) or (k,), or None for 0.
        start: (rows, k), where `steps` begin.
        steps: 0 solves exactly. More takes that many conjugate-gradient steps on all but the shortest rows, which is
            several times faster, and enough when `start` is the last sweep's solution.

    Returns:
        (rows, k).
    """
    wide = _widen(table) if steps else table
    shared = _Shared(
        wide, penalty, per_entry, rows.counts, offset, prior, start, _column_power(wide) if steps else None
    )
    return map_rows(_Ridge(table.shape[1], steps), rows, (target, weight), shared, 0.0 if prior is None else prior)


def sum_rows(rows: Rows, table: Array, weight: ArrayLike = 1.0) -> Array:
    """The sparse matrix times `table`: Σⱼ weightᵤⱼ·tableⱼ for each row u. Arguments are as for `solve_rows`."""
    return map_rows(_Sum(table.shape[1]), rows, (weight,), _Shared(_widen(table)), 0.0)


def widened(columns: int) -> int:
    """The width to pad a table of this many columns to."""
    return columns + -columns % cores.suited().column_multiple


def _widen(table: Array) -> Array:
    missing = widened(table.shape[1]) - table.shape[1]
    return jnp.pad(table, ((0, 0), (0, missing))) if missing else table


@jax.jit
def _column_power(table: Array) -> Array:
    return jnp.mean(table[:: max(1, len(table) // 1024) | 1] ** 2, axis=0)


def _entry_terms(shared: _Shared, block: Block) -> tuple[Array, Array, Array]:
    """The design, target and weight of a block."""
    target, weight = block.values
    shift = 0 if shared.offset is None else take(shared.offset, block.columns)
    return take(shared.table, block.columns), target - shift, jnp.where(block.mask, weight, 0)


@dataclasses.dataclass(frozen=True)
class _Ridge:
    k: int
    steps: int

    def whole(self, shared: _Shared, row: Array, block: Block) -> Array:
        problem = ridge.Problem(*_entry_terms(shared, block), *self._penalty_and_prior(shared, row))
        width = block.columns.shape[1]
        if not self.steps or width <= _DUAL_BEATS_STEPS_UP_TO:
            return jax.vmap(ridge.dual if width < self.k else ridge.primal)(problem)[:, : self.k]
        assert shared.column_power is not None
        solver = functools.partial(ridge.conjugate_gradients, column_power=shared.column_power, steps=self.steps)
        start = problem.prior if shared.start is None else self._of_rows(shared, shared.start, row)
        return jax.vmap(solver)(problem, start)[:, : self.k]

    def pieces(self, shared: _Shared, block: Block) -> tuple[Array, Array]:
        return jax.vmap(ridge.normal_equations)(*_entry_terms(shared, block))

    def joined(self, shared: _Shared, row: Array, sums: tuple[Array, Array]) -> Array:
        return jax.vmap(ridge.from_normal_equations)(*sums, *self._penalty_and_prior(shared, row))[:, : self.k]

    def _penalty_and_prior(self, shared: _Shared, row: Array) -> tuple[Array, Array]:
        prior = 0.0 if shared.prior is None else shared.prior
        growth = take(shared.counts, row)[:, None] * self._of_rows(shared, shared.per_entry, row)
        return self._of_rows(shared, shared.penalty, row, padding=1) + growth, self._of_rows(shared, prior, row)

    def _of_rows(self, shared: _Shared, term: Any, row: Array, padding: float = 0) -> Array:
        """A term's values for some rows, as wide as the table."""
        values = jnp.broadcast_to(take(term, row) if jnp.ndim(term) == 2 else term, (len(row), self.k))
        return jnp.pad(values, ((0, 0), (0, shared.table.shape[1] - self.k)), constant_values=padding)


@dataclasses.dataclass(frozen=True)
class _Sum:
    k: int

    def whole(self, shared: _Shared, row: Array, block: Block) -> Array:
        return self.pieces(shared, block)

    def pieces(self, shared: _Shared, block: Block) -> Array:
        weight = jnp.where(block.mask, block.values[0], 0)
        return einsum("bnk,bn->bk", take(shared.table, block.columns), weight)[:, : self.k]

    def joined(self, shared: _Shared, row: Array, sums: Array) -> Array:
        return sums
