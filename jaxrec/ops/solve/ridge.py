"""One weighted ridge problem, solved three ways. The row solver maps these over a block of rows.

Each minimises `Σⱼ weightⱼ (targetⱼ − x·yⱼ)² + Σₖ penaltyₖ (xₖ − priorₖ)²`, where the yⱼ are the n rows of `design`.
The two exact ways also take NumPy arrays, so that fold-in compiles nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.ops import cores
from jaxrec.ops.linalg import ConjugateGradients, inner

_ELIMINATE_UP_TO = 8
_DUAL_BEATS_STEPS_UP_TO = 4


class Problem(NamedTuple):
    design: Any  # (n, k)
    target: Any  # (n,)
    weight: Any  # (n,), 0 in padding
    penalty: Any  # (k,), positive
    prior: Any  # (k,)
    start: Any = None  # (k,), where conjugate gradients begin
    diagonal: Any = None  # (k,), their preconditioner


def _by_cholesky(matrix: Array, right: Array) -> Array:
    return jax.scipy.linalg.cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)


def solve_positive_definite(matrix: Any, right: Any) -> Any:
    if isinstance(matrix, np.ndarray):
        return np.linalg.solve(matrix, right)
    size = len(right)
    if size > _ELIMINATE_UP_TO:
        return cores.unbatched_on_cpu(_by_cholesky)(matrix, right)

    # For a tiny system a library call costs more than the arithmetic. Positive definiteness makes pivoting needless.
    def eliminate(pivot: Array, system: Array) -> Array:
        row = system[pivot] / system[pivot, pivot]
        return jnp.where(jnp.arange(size)[:, None] == pivot, row, system - system[:, pivot, None] * row)

    return lax.fori_loop(0, size, eliminate, jnp.column_stack([matrix, right]))[:, -1]


def normal_equations(design: Any, target: Any, weight: Any) -> tuple[Any, Any]:
    weighted = design * weight[:, None]
    return weighted.T @ design, target @ weighted


def condensed(gram: Array, moment: Array, penalty: Array, prior: Array) -> Problem:
    """A problem of k entries with the same solution as one of any length that has these normal equations."""
    half = penalty / 2  # moved into the design, so that it has full rank
    lower = lax.linalg.cholesky(gram + jnp.diag(half), symmetrize_input=False)
    target = jax.scipy.linalg.solve_triangular(lower, moment + half * prior, lower=True)
    return Problem(lower.T, target, jnp.ones_like(target), half, prior)


def primal(problem: Problem) -> Any:
    """Exact, by a k×k system."""
    design, target, weight, penalty, prior = problem[:5]
    gram, moment = normal_equations(design, target, weight)
    return solve_positive_definite(gram + penalty * np.eye(len(penalty), dtype=gram.dtype), moment + penalty * prior)


def dual(problem: Problem) -> Any:
    """Exact, by an n×n system: cheaper when a row has fewer entries than unknowns."""
    design, target, weight, penalty, prior = problem[:5]
    xp = np if isinstance(design, np.ndarray) else jnp
    root, scaled = xp.sqrt(weight), design / penalty
    # On CPU, a batch of 2×2 products takes twice as long as a batch of their rows.
    gram = xp.stack([design @ row for row in scaled]) if len(target) == 2 else xp.inner(scaled, design)
    kernel = gram * root * root[:, None] + xp.eye(len(target))
    multipliers = root * solve_positive_definite(kernel, root * (target - design @ prior))
    return prior + multipliers @ scaled


def iterative(problem: Problem, steps: int) -> Array:
    """`steps` conjugate-gradient steps from `start`, none of which raises the objective."""
    design, target, weight, penalty, prior, start, diagonal = problem
    residual = (weight * (target - design @ start)) @ design + penalty * (prior - start)
    search = ConjugateGradients.start(start, residual, diagonal)
    for _ in range(steps):
        direction, along = search.direction, design @ search.direction
        curvature = inner(along, weight * along) + inner(direction, penalty * direction)
        search = search.step((weight * along) @ design + penalty * direction, diagonal, curvature)
    return search.x


def solve(problem: Problem, steps: int = 0) -> Any:
    """By `steps` conjugate-gradient steps, or by the cheaper exact way if that is 0 or the row is very short."""
    entries, unknowns = problem.design.shape
    if steps and entries > _DUAL_BEATS_STEPS_UP_TO:
        return iterative(problem, steps)
    return dual(problem) if entries < unknowns else primal(problem)


solve_block = jax.vmap(solve, in_axes=(0, None))
