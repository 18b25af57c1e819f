"""Whether one model's lead over another is more than luck.

Luck enters twice: in who was tested, and in the seed of each fit. A metric is close to a sum over test users, so each
user has an *influence* on it, and the squares of two models' differences in influence add up to the first variance.
The spread of a model's values over seeds gives the second. Their sum is judged against Student's t, with
Satterthwaite's degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr, stdtrit

LEVEL = 0.05


class Pairs(NamedTuple):
    """Each is (models, models), for the row's model less the column's.

    Attributes:
        margin: half the width of the difference's 95% interval.
        p_holm: `p` corrected over every pair, since the best model is only known once all have been looked at.
    """

    difference: np.ndarray
    margin: np.ndarray
    p: np.ndarray
    p_holm: np.ndarray


def paired_tests(values: np.ndarray, influence: np.ndarray) -> Pairs:
    """Two-sided tests between all models.

    Args:
        values: (models, seeds): the metric. With one seed, the tests speak only of those very fits.
        influence: (models, seeds, users): each test user's share of the metric's deviation from its mean.
    """
    models, seeds, users = influence.shape
    typical = influence.mean(axis=1, dtype=np.float64)
    from_users = np.stack([np.sum((typical - own) ** 2, axis=1) for own in typical]) * users / max(users - 1, 1)
    from_seeds = np.zeros(models)
    if seeds > 1:
        spread = values.var(axis=1, ddof=1) / seeds
        # Noise that differs from user to user is in both terms, and is counted once.
        shared = np.array([own.var(axis=0, ddof=1, dtype=np.float64).sum() for own in influence]) / seeds
        from_seeds = np.maximum(spread - shared, 0)
    variance = from_users + from_seeds + from_seeds[:, None]
    unsure = from_users**2 / max(users - 1, 1) + (from_seeds**2 + from_seeds[:, None] ** 2) / max(seeds - 1, 1)
    known = (unsure > 0) & (users > 1)
    freedom = np.divide(variance**2, unsure, out=np.ones_like(variance), where=known)
    difference, error = values.mean(axis=1)[:, None] - values.mean(axis=1), np.sqrt(variance)
    p = 2 * stdtr(freedom, -np.divide(np.abs(difference), error, out=np.zeros_like(error), where=known))
    corrected, upper = np.ones_like(p), np.triu_indices(models, 1)
    corrected[upper] = corrected.T[upper] = holm(p[upper])
    return Pairs(difference, stdtrit(freedom, 1 - LEVEL / 2) * error, p, corrected)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction: the chance of any false finding among them all stays below the level."""
    order, corrected = np.argsort(p), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)
