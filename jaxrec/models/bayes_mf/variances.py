"""Draws of variances: plain ones, and the error variance of each user and item."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.ops import noise

_FREEDOMS = np.array([6, 8, 12, 16, 24, 40, 80, 200], np.float32)
_ROWS_FOR_FREEDOM = 2048
INFORMATION = 0.75  # about the share of a latent number's precision that is left when only its level is seen


class ErrorScales(NamedTuple):
    """The size of each user's, or each item's, errors relative to a typical one's.

    Attributes:
        precision: (slots,): a draw of λ, which is 1 / σᵤ² or 1 / σᵢ².
        deviation: (slots,): the conditional mean of λ^-½.
        freedom: ν, the degrees of freedom of λ's prior. The higher it is, the more alike the rows are.
    """

    precision: Any
    deviation: Any
    freedom: Any


def chi_squared(key: Array, freedom: Array) -> Array:
    """Wilson and Hilferty's cube of a normal: within 1% of the true mean and variance from 4 degrees of freedom up."""
    variance = 2 / (9 * freedom)
    return freedom * jnp.maximum(1 - variance + jnp.sqrt(variance) * noise.normal(key, jnp.shape(freedom)), 0.2) ** 3


def draw_error_scales(key: Array, counts: Array, squares: Array) -> ErrorScales:
    """Precisions λ ~ Gamma(ν/2, ν/2), given each row's count and sum of squared standardised errors.

    ν is drawn first, with λ integrated out, from an even sample of the rows.
    """
    for_freedom, for_rows = noise.split(key)
    stride, half = max(1, len(counts) // _ROWS_FOR_FREEDOM), _FREEDOMS[:, None] / 2
    shape, rate = half + counts[::stride] / 2, half + squares[::stride] / 2
    evidence = half * jnp.log(half) - lax.lgamma(half) + lax.lgamma(shape) - shape * jnp.log(rate)
    gumbel = -jnp.log(-jnp.log(noise.uniform(for_freedom, _FREEDOMS.shape)))
    freedom = jnp.asarray(_FREEDOMS)[jnp.argmax(jnp.sum(evidence - evidence[0], axis=1) + gumbel)]
    precision = chi_squared(for_rows, freedom + counts) / (freedom + squares)
    return ErrorScales(precision, error_deviation(freedom, counts, squares), freedom)


def error_deviation(freedom: Any, counts: Any, squares: Any) -> Any:
    """The mean of λ^-½, to second order."""
    return ((freedom + squares) / (freedom + counts - 1.5)) ** 0.5


def score_variance(by_coordinate: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """(rows,): the posterior variance that each row's vector adds to a score.

    Args:
        by_coordinate: (k,): the variance that each coordinate adds before any rating.
        precision: (rows,): the sum of the error precisions of each row's ratings.
    """
    return np.sum(by_coordinate / (1 + by_coordinate * INFORMATION * precision[:, None].astype(np.float32)), axis=1)
