"""Linear algebra that several solvers share."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

# Accelerators multiply in reduced precision unless told otherwise, which ruins ill-conditioned solves.
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def to_eigenbasis(own: Array, other: Array) -> tuple[Array, Array, Array]:
    """Both (rows, k) tables rotated so that `other`'s Gram matrix is diagonal, and that diagonal."""
    spectrum, rotation = jnp.linalg.eigh(einsum("nk,nl->kl", other, other))
    return einsum("nk,kl->nl", own, rotation), einsum("nk,kl->nl", other, rotation), spectrum.clip(0)


def inner(a: Array, b: Array) -> Array:
    """Of two vectors, or of each pair of columns. On CPU a product is one operation, and a reduction three."""
    return einsum("n,n->", a, b) if a.ndim == 1 else jnp.sum(a * b, axis=0)


class ConjugateGradients(NamedTuple):
    """The state of a search for the x with A·x = b, for a positive definite A, preconditioned by a diagonal.

    x is a vector, or a matrix whose columns are separate systems. The caller multiplies by A, so that a sparse
    product can run outside `jit`, on every core.

    Attributes:
        size: the residual's squared length under the preconditioner.
        length: how far the last step went along its direction.
    """

    x: Array
    residual: Array
    direction: Array
    size: Array
    length: Array

    @classmethod
    def start(cls, x: Array, residual: Array, diagonal: Any) -> Self:
        """`residual` is b − A·x."""
        size = inner(residual, residual / diagonal)
        return cls(x, residual, residual / diagonal, size, jnp.zeros_like(size))

    def step(self, product: Array, diagonal: Any, curvature: Array | None = None) -> Self:
        """`product` is A·direction. Given `curvature`, which is direction·product, a last step needs no product."""
        length = self.size / ((inner(self.direction, product) if curvature is None else curvature) + 1e-30)
        residual = self.residual - length * product
        size = inner(residual, residual / diagonal)
        direction = residual / diagonal + size / (self.size + 1e-30) * self.direction
        return type(self)(self.x + length * self.direction, residual, direction, size, length)
