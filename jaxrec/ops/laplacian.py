"""Factorising a directed graph, with factors that vary smoothly along its links.

For the 0/1 adjacency matrix T, zeros included, and the Laplacian L of the symmetrised graph, minimises

    ½‖T − Z Wᵀ‖² + ½·smoothing·(tr ZᵀLZ + tr WᵀLW) + ½·ridge·(‖Z‖² + ‖W‖²)

alternately. The best Z solves the Sylvester equation Z·WᵀW + (smoothing·L + ridge)·Z = T W. In the eigenbasis of WᵀW
that is k separate sparse systems, which conjugate gradients solve side by side. Nothing is nodes × nodes.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrec.ops.linalg import ConjugateGradients, to_eigenbasis
from jaxrec.ops.rows import Rows, group_rows
from jaxrec.ops.solve import sum_rows

_Terms = tuple[Array, float, float]


class Graph(NamedTuple):
    """Each node's neighbours in either direction, with 0/1 `values` for "links to" and "is linked from"."""

    neighbours: Rows
    out_degree: Array | np.ndarray
    in_degree: Array | np.ndarray

    def follow(self, table: Array, *, backwards: bool = False) -> Array:
        """T·table, or Tᵀ·table."""
        return sum_rows(self.neighbours, table, self.neighbours.values[backwards])


def make_graph(source: np.ndarray, target: np.ndarray, nodes: int) -> Graph:
    forward, backward = (a.astype(np.int64) << 32 | b for a, b in ((source, target), (target, source)))
    tagged = np.sort(np.concatenate([forward << 1, backward << 1 | 1]))
    pair, first = tagged >> 1, np.ones(len(tagged), bool)
    first[1:] = pair[1:] != pair[:-1]
    # A mutual link appears twice in a row: forward, then backward.
    is_out, is_in = tagged[first] & 1 == 0, tagged[np.roll(first, -1)] & 1 == 1
    rows = group_rows((pair[first] >> 32).astype(np.int32), pair[first].astype(np.int32), nodes, is_out, is_in)
    return Graph(rows, *(np.bincount(end, minlength=nodes).astype(np.float32) for end in (source, target)))


# Each is compiled on its own, so that the sparse products between them can use every core.
_to_eigenbasis = jax.jit(to_eigenbasis)


@jax.jit
def _start(x: Array, right: Array, around: Array, degree: Array, terms: _Terms) -> ConjugateGradients:
    spectrum, smoothing, ridge = terms
    diagonal = spectrum + ridge + smoothing * degree[:, None]
    return ConjugateGradients.start(x, right - diagonal * x + smoothing * around, diagonal)


@jax.jit
def _step(search: ConjugateGradients, around: Array, degree: Array, terms: _Terms) -> ConjugateGradients:
    spectrum, smoothing, ridge = terms
    diagonal = spectrum + ridge + smoothing * degree[:, None]
    return search.step(diagonal * search.direction - smoothing * around, diagonal)


def _solve_side(
    graph: Graph, own: Array, other: Array, backwards: bool, smoothing: float, ridge: float, steps: int
) -> tuple[Array, Array]:
    own, other, spectrum = _to_eigenbasis(own, other)
    terms, degree = (spectrum, smoothing, ridge), graph.neighbours.counts
    search = _start(own, graph.follow(other, backwards=backwards), sum_rows(graph.neighbours, own), degree, terms)
    for _ in range(steps):
        search = _step(search, sum_rows(graph.neighbours, search.direction), degree, terms)
    return search.x, other


def sweep(graph: Graph, z: Array, w: Array, smoothing: float, ridge: float, steps: int = 2) -> tuple[Array, Array]:
    """Updates Z, then W, by `steps` steps each. Both come back under one rotation, which the objective ignores."""
    z, w = _solve_side(graph, z, w, False, smoothing, ridge, steps)
    w, z = _solve_side(graph, w, z, True, smoothing, ridge, steps)
    return z, w
