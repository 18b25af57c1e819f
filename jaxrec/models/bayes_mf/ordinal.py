"""The ordered-probit likelihood: a rating is the level whose interval holds a latent normal number.

The cut points are the normal quantiles of the levels' training shares, so the latent numbers have mean 0 and variance
about 1 on any rating scale, and one set of priors serves all data.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from jaxrec.ops import noise

MOST_LEVELS = 32
SHARES = np.append(np.arange(99) / 100, 1 - np.geomspace(1e-2, 1e-4, 9))
_INFINITY = 1e4  # finite, so that arithmetic on it gives no NaN


class Scale(NamedTuple):
    """The rating levels. Past `MOST_LEVELS` distinct ratings, a level is a band of neighbouring ones.

    Attributes:
        values: (levels,): each level's mean rating.
        within: (levels,): the variance of its ratings.
        borders: (levels - 1,): where one level ends and the next begins, as ratings.
        cuts: (levels - 1,): the same, as latent numbers.
    """

    values: Any
    within: Any
    borders: Any
    cuts: Any

    @classmethod
    def of(cls, ratings: np.ndarray) -> Scale:
        distinct, counts = np.unique(ratings, return_counts=True)
        level = np.arange(len(distinct))
        if len(distinct) > MOST_LEVELS:
            # Bands near either end hold fewer of the ratings, which lie further apart there.
            middle = (np.cumsum(counts) - counts / 2) / len(ratings)
            level = np.unique((np.arccos(1 - 2 * middle) / np.pi * MOST_LEVELS).astype(int), return_inverse=True)[1]
        sizes = np.bincount(level, counts)
        values = np.bincount(level, counts * distinct) / sizes
        within = np.bincount(level, counts * (distinct - values[level]) ** 2) / sizes
        last = np.flatnonzero(np.diff(level))
        borders, cuts = (distinct[last] + distinct[last + 1]) / 2, special.ndtri(np.cumsum(sizes)[:-1] / len(ratings))
        return cls(*(np.asarray(each, np.float32) for each in (values, within, borders, cuts)))

    def intervals(self, ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each rating's latent number must lie."""
        edges, level = np.array([-_INFINITY, *self.cuts, _INFINITY], np.float32), np.searchsorted(self.borders, ratings)
        return edges[level], edges[level + 1]


def _normal_cdf(z: Array) -> Array:
    return (1 + lax.erf(z * 0.5**0.5)) / 2


def draw_latent(key: Array, low: Array, high: Array, mean: Array, precision: Array) -> Array:
    """Normal draws confined to (low, high). An interval too far out for float32 gives its nearer end."""
    root = jnp.sqrt(precision / 2)
    first, last = lax.erf((low - mean) * root), lax.erf((high - mean) * root)
    chosen = jnp.clip(first + (last - first) * noise.uniform(key, mean.shape), -1 + 2e-7, 1 - 2e-7)
    return jnp.clip(mean + lax.erf_inv(chosen) / root, low, high)


def latent_moments(low: np.ndarray, high: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple[Any, Any]:
    """On the host: how far confining a normal to (low, high) moves its mean, and the share of variance it removes."""
    deviation = np.sqrt(variance)
    sign = np.where(low + high > 2 * mean, -1.0, 1.0)  # reflect into the lower tail, where `log_ndtr` is accurate
    ends = sign * (np.stack([low, high]) - mean) / deviation
    first, last = ends.min(axis=0), ends.max(axis=0)
    log_last = special.log_ndtr(last)
    log_probability = log_last + np.log(np.maximum(-np.expm1(special.log_ndtr(first) - log_last), 1e-300))
    at_first, at_last = (np.exp(-(end**2) / 2 - log_probability) / np.sqrt(2 * np.pi) for end in (first, last))
    shift = at_first - at_last
    return sign * shift * deviation, np.clip(shift**2 + last * at_last - first * at_first, 1e-6, 1)


def expectation(scale: Scale, of_level: Array, mean: Array, variance: Array) -> Array:
    """The mean of `of_level` (levels,) over the ratings that a latent normal gives."""
    root, total = lax.rsqrt(variance), jnp.full_like(mean, of_level[0])
    for level in range(len(scale.cuts)):
        total += (of_level[level + 1] - of_level[level]) * _normal_cdf((mean - scale.cuts[level]) * root)
    return total


def deviation(scale: Scale, mean: Array, variance: Array) -> Array:
    """The standard deviation of the rating that a latent normal gives."""
    shares = jnp.diff(_normal_cdf((scale.cuts - mean[:, None]) * lax.rsqrt(variance)[:, None]), prepend=0, append=1)
    gaps = scale.values - expectation(scale, scale.values, mean, variance)[:, None]
    return jnp.sqrt(jnp.sum(jnp.maximum(shares, 0) * (gaps**2 + scale.within), axis=1) + 1e-12)


def half_widths(scale: Scale, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """On the host: for each of `SHARES`, how many deviations from its mean hold that share of the ratings.

    With few levels, one pair's interval can hold only a few different shares, so the share is over all the given pairs.
    """
    shares = np.diff(special.ndtr((scale.cuts - mean[:, None]) / np.sqrt(variance)[:, None]), prepend=0, append=1)
    squares = (scale.values - (shares @ scale.values)[:, None]) ** 2 + scale.within
    distance = np.sqrt(squares / (np.sum(shares * squares, axis=1, keepdims=True) + 1e-12)).ravel()
    order = np.argsort(distance)
    return np.interp(SHARES, np.cumsum(shares.ravel()[order]) / len(mean), distance[order]).astype(np.float32)
