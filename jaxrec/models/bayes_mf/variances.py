"""Draws of variances: plain ones, and the noise level of each user and item."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.ops import noise

_FREEDOMS = np.array([6, 8, 12, 16, 24, 40, 80, 200], np.float32)
_ROWS_JUDGED = 2048
INFORMATION = 0.75  # a level says about this much of what its latent number would


class Noise(NamedTuple):
    """For each row, a draw of its noise precision, and the conditional mean of its noise deviation."""

    precision: Any
    deviation: Any
    freedom: Any


def chi_squared(key: Array, freedom: Array) -> Array:
    """Wilson and Hilferty's cube of a normal: within 1% of the true mean and variance from 4 degrees of freedom up."""
    spread = 2 / (9 * freedom)
    return freedom * jnp.maximum(1 - spread + jnp.sqrt(spread) * noise.normal(key, jnp.shape(freedom)), 0.2) ** 3


def draw_noise(key: Array, counts: Array, squares: Array) -> Noise:
    """Precisions λ ~ Gamma(ν/2, ν/2), given each row's count and sum of squared standardised errors.

    ν, which says how alike the rows are, is drawn first with λ integrated out, from an even sample of the rows.
    """
    for_freedom, for_rows = noise.split(key)
    stride, half = max(1, len(counts) // _ROWS_JUDGED), _FREEDOMS[:, None] / 2
    shape, rate = half + counts[::stride] / 2, half + squares[::stride] / 2
    evidence = half * jnp.log(half) - lax.lgamma(half) + lax.lgamma(shape) - shape * jnp.log(rate)
    gumbel = -jnp.log(-jnp.log(noise.uniform(for_freedom, _FREEDOMS.shape)))
    freedom = jnp.asarray(_FREEDOMS)[jnp.argmax(jnp.sum(evidence - evidence[0], axis=1) + gumbel)]
    precision = chi_squared(for_rows, freedom + counts) / (freedom + squares)
    return Noise(precision, noise_deviation(freedom, counts, squares), freedom)


def noise_deviation(freedom: Any, counts: Any, squares: Any) -> Any:
    """The mean of λ^-½, to second order."""
    return ((freedom + squares) / (freedom + counts - 1.5)) ** 0.5


def doubt(strengths: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """The variance that each row's uncertain vector adds to a score.

    `strengths` (k,) is what each coordinate adds before any rating, and `mass` a row's summed noise precisions.
    """
    return np.sum(strengths / (1 + strengths * INFORMATION * mass[:, None].astype(np.float32)), axis=1)
