"""The row solver: one small ridge regression for every row of a sparse matrix."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrec.ops import ridge
from jaxrec.ops.lanes import Block, map_rows, take
from jaxrec.ops.rows import Rows

_DUAL_BEATS_STEPS_UP_TO = 4


class _Shared(NamedTuple):
    table: Array
    penalty: Any = None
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
        weight: not negative; shaped as `target` may be.
        offset: (columns,), or None for 0.
        prior: (rows, k) or (k,), or None for 0.
        start: (rows, k), where `steps` begin.
        steps: 0 solves exactly. More takes that many conjugate-gradient steps on all but the shortest rows, which is
            several times faster, and enough when `start` is the last sweep's solution.

    Returns:
        (rows, k).
    """
    shared = _Shared(table, penalty, offset, prior, start, _column_power(table) if steps else None)
    return map_rows(_Ridge(steps), rows, (target, weight), shared, 0.0 if prior is None else prior)


def sum_rows(rows: Rows, table: Array, weight: ArrayLike = 1.0) -> Array:
    """The sparse matrix times `table`: Σⱼ weightᵤⱼ·tableⱼ for each row u. Arguments are as for `solve_rows`."""
    return map_rows(_Sum(), rows, (weight,), _Shared(table), 0.0)


@jax.jit
def _column_power(table: Array) -> Array:
    sample = table[:: max(1, len(table) // 1024) | 1]
    return jnp.mean(sample**2, axis=0)


def _entry_terms(shared: _Shared, block: Block) -> tuple[Array, Array, Array]:
    """The design, target and weight of a block."""
    target, weight = block.values
    shift = 0 if shared.offset is None else take(shared.offset, block.columns)
    return take(shared.table, block.columns), target - shift, jnp.where(block.real, weight, 0)


def _row_terms(shared: _Shared, row: Array) -> list[Array]:
    """The penalty and prior of some rows, both (rows, k)."""
    terms = (shared.penalty, 0.0 if shared.prior is None else shared.prior)
    shape = (len(row), shared.table.shape[1])
    return [jnp.broadcast_to(take(term, row) if jnp.ndim(term) == 2 else term, shape) for term in terms]


@dataclasses.dataclass(frozen=True)
class _Ridge:
    steps: int

    def whole(self, shared: _Shared, row: Array, block: Block) -> Array:
        problem = ridge.Problem(*_entry_terms(shared, block), *_row_terms(shared, row))
        _, width, k = problem.design.shape
        if not self.steps or width <= _DUAL_BEATS_STEPS_UP_TO:
            return jax.vmap(ridge.dual if width < k else ridge.primal)(problem)
        assert shared.column_power is not None
        solver = functools.partial(ridge.conjugate_gradients, column_power=shared.column_power, steps=self.steps)
        return jax.vmap(solver)(problem, problem.prior if shared.start is None else take(shared.start, row))

    def pieces(self, shared: _Shared, block: Block) -> tuple[Array, Array]:
        return jax.vmap(ridge.normal_equations)(*_entry_terms(shared, block))

    def joined(self, shared: _Shared, row: Array, sums: tuple[Array, Array]) -> Array:
        return jax.vmap(ridge.from_normal_equations)(*sums, *_row_terms(shared, row))


@dataclasses.dataclass(frozen=True)
class _Sum:
    def whole(self, shared: _Shared, row: Array, block: Block) -> Array:
        return self.pieces(shared, block)

    def pieces(self, shared: _Shared, block: Block) -> Array:
        weight = jnp.where(block.real, block.values[0], 0)
        return ridge.product("bnk,bn->bk", take(shared.table, block.columns), weight)

    def joined(self, shared: _Shared, row: Array, sums: Array) -> Array:
        return sums
