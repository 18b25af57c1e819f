"""Dense linear algebra."""

import functools

import jax.numpy as jnp
from jax import lax

# Accelerators multiply in reduced precision unless told otherwise, which ruins ill-conditioned solves.
einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)
