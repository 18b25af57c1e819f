"""One weighted ridge problem, solved three ways. The row solver maps these over a block of rows.

Each minimises `Σⱼ weightⱼ (targetⱼ − x·yⱼ)² + Σₖ penaltyₖ (xₖ − priorₖ)²`, where the yⱼ are the n rows of `design`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrec.ops import cores
from jaxrec.ops.linalg import einsum

_ELIMINATE_UP_TO = 8


class Problem(NamedTuple):
    design: Array  # (n, k)
    target: Array  # (n,)
    weight: Array  # (n,), 0 in padding
    penalty: Array  # (k,), positive
    prior: Array  # (k,)


def _by_cholesky(matrix: Array, right: Array) -> Array:
    return jax.scipy.linalg.cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)


def solve_positive_definite(matrix: Array, right: Array) -> Array:
    size = len(right)
    if size > _ELIMINATE_UP_TO:
        return cores.unbatched_on_cpu(_by_cholesky)(matrix, right)

    # For a tiny system a library call costs more than the arithmetic. Positive definiteness makes pivoting needless.
    def eliminate(pivot: Array, system: Array) -> Array:
        row = system[pivot] / system[pivot, pivot]
        return jnp.where(jnp.arange(size)[:, None] == pivot, row, system - system[:, pivot, None] * row)

    return lax.fori_loop(0, size, eliminate, jnp.column_stack([matrix, right]))[:, -1]


def normal_equations(design: Array, target: Array, weight: Array) -> tuple[Array, Array]:
    weighted = design * weight[:, None]
    return einsum("nk,nl->kl", weighted, design), einsum("nk,n->k", weighted, target)


def from_normal_equations(gram: Array, moment: Array, penalty: Array, prior: Array) -> Array:
    return solve_positive_definite(gram + jnp.diag(penalty), moment + penalty * prior)


def primal(problem: Problem) -> Array:
    """Exact, by a k×k system."""
    design, target, weight, penalty, prior = problem
    return from_normal_equations(*normal_equations(design, target, weight), penalty, prior)


def dual(problem: Problem) -> Array:
    """Exact, by an n×n system: cheaper when a row has fewer entries than unknowns."""
    design, target, weight, penalty, prior = problem
    root, scaled = jnp.sqrt(weight), design / penalty
    if len(target) == 2:  # on CPU, a batch of 2×2 products takes twice as long as a batch of their rows
        gram = jnp.stack([einsum("nk,k->n", design, row) for row in scaled])
    else:
        gram = einsum("nk,mk->nm", scaled, design)
    kernel = gram * root * root[:, None] + jnp.eye(len(target))
    multipliers = root * solve_positive_definite(kernel, root * (target - einsum("nk,k->n", design, prior)))
    return prior + einsum("nk,n->k", scaled, multipliers)


def conjugate_gradients(problem: Problem, start: Array, column_power: Array, steps: int) -> Array:
    """`steps` steps from `start`, none of which raises the objective.

    The preconditioner is the diagonal that a typical row of this weight would have, given `column_power` (k,), the
    mean square of the columns that rows of `design` are drawn from.
    """
    design, target, weight, penalty, prior = problem
    # As products these sums are one operation on CPU; as reductions they are three.
    inner = functools.partial(einsum, "n,n->")
    diagonal = penalty + inner(weight, jnp.ones_like(weight)) * column_power
    x = start
    residual = einsum("nk,n->k", design, weight * (target - einsum("nk,k->n", design, x))) + penalty * (prior - x)
    direction = residual / diagonal
    size = inner(residual, direction)
    for step in range(steps):
        along = einsum("nk,k->n", design, direction)
        length = size / (inner(along, weight * along) + inner(direction, penalty * direction) + 1e-30)
        x = x + length * direction
        if step + 1 < steps:
            residual = residual - length * (einsum("nk,n->k", design, weight * along) + penalty * direction)
            previous, size = size, inner(residual, residual / diagonal)
            direction = residual / diagonal + size / (previous + 1e-30) * direction
    return x
