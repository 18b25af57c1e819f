"""Weights for a blend of models, from their scores on validation rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize, nnls
lazy from scipy.special import log_softmax

from jaxrec.data.dataset import Dataset
from jaxrec.data.keys import pair_keys
from jaxrec.models.contract import Query
from jaxrec.ops import metrics
from jaxrec.serving.scoring import Scorer

_SMALLEST_SHARE = 0.05  # a member with less is not worth training again
_ERRORS_TO_BEAT = 2.0  # standard errors of the gain over the first model
_SHORT_LIST = 30
_MOST_MOVES = 8
_MOST_USERS, _USERS_TO_SCALE_BY = 4000, 500
_MERIT_SCALE = 0.1  # a member this far behind the best, relatively, has 1/e of its merit


class Blend(NamedTuple):
    """Each member's w and γ, as `jaxrec.models.ensemble` uses them, and its share of the blend.

    `value` is the blend's metric and `alone` each member's, all on the same rows.
    """

    weights: np.ndarray
    powers: np.ndarray
    shares: np.ndarray
    value: float
    alone: np.ndarray
    why: str


def of_predictions(scorers: Sequence[Scorer], rows: Dataset) -> Blend:
    """The mixture with the least squared error, if it clearly beats the first model, and otherwise that model."""
    errors = np.stack([scorer.pairs(Query.of(rows, scorer.coder)) - rows.labels for scorer in scorers], axis=1)
    # Least squares with a row of ones appended gives the best weights that add up to 1, times a constant.
    scaled = errors / (np.linalg.norm(errors[:, 0]) or 1)
    weights = _shares(nnls(np.vstack([scaled, np.ones(len(scorers))]), np.append(np.zeros(len(rows)), 1))[0])
    gains = np.bincount(rows.user, errors[:, 0] ** 2 - (errors @ weights) ** 2)[np.unique(rows.user)]
    why = "these weights had the lowest error on the validation rows, by more than chance would explain"
    if not _beyond_chance(gains):
        weights, why = np.eye(len(scorers))[0], "no other model or blend was clearly better on the validation rows"
    value, alone = float(np.sqrt(np.mean((errors @ weights) ** 2))), np.sqrt(np.mean(errors**2, axis=0))
    return Blend(weights, np.zeros(len(scorers)), weights, value, alone, why)


def of_lists(scorers: Sequence[Scorer], rows: Dataset) -> Blend:
    """Half of each share is fitted, by a softmax over the members' pooled short lists, and half goes by merit alone.

    The fit finds members that complement each other, but a few thousand hits estimate it roughly.
    """
    users = np.unique(rows.user)
    users = users[:: -(-len(users) // _MOST_USERS)]
    lists = [scorer.lists(scorer.ask_for(users), _SHORT_LIST) for scorer in scorers]
    pool = np.sort(np.concatenate([each.items for each in lists], axis=1), axis=1)
    listed = (pool >= 0) & (np.diff(pool, axis=1, prepend=-1) > 0)
    owner, item = users[np.nonzero(listed)[0]], pool[listed]
    liked, hits = np.unique(pair_keys(rows.user, rows.item)), np.zeros(pool.shape, bool)
    hits[listed], relevant = np.isin(pair_keys(owner, item), liked), np.bincount(liked >> 32)[users]

    # Each member's scores, in units of their spread at the top of a list of a user with as many rows.
    activity = np.log1p(scorers[0].history.length[users])
    powers, offsets = -np.transpose([_spread_by_activity(*each, activity) for each in lists])
    scores = np.zeros((*pool.shape, len(scorers)))
    scores[listed] = np.transpose([scorer.pairs(scorer.ask_for(owner)._replace(item=item)) for scorer in scorers])
    scores *= np.exp(offsets + powers * activity[:, None, None])

    def by_user(shares: np.ndarray) -> np.ndarray:
        order = np.argsort(-np.where(listed, scores @ shares, -np.inf), axis=1, kind="stable")
        return metrics.user_ranking_metrics(np.take_along_axis(hits, order, axis=1), relevant, 10)["ndcg@10"]

    alone = np.array([by_user(only).mean() for only in np.eye(len(scorers))])
    merit = np.exp(alone / (alone.max() or 1) / _MERIT_SCALE)
    serious = alone >= alone.max() / 2  # with few hits, even noise can seem to help
    fitted = serious * _softmax_weights(scores * serious, listed, hits / np.minimum(relevant, 10)[:, None])
    shares = _shares(_shares(fitted) + merit / merit.sum())
    if scorers[0].repeats:  # a user's own items score far above the rest, which a softmax fits badly
        shares = _climbed(shares, by_user)
    why = "shares follow how well each model found the validation rows, alone and beside the others"
    return Blend(shares * np.exp(offsets), powers, shares, float(by_user(shares).mean()), alone, why)


def to_unit_spread(scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
    """The w and γ that put a lone member's scores on the scale that `of_lists` gives a blend's."""
    users = np.flatnonzero(scorer.history.length)
    users = users[:: -(-len(users) // _USERS_TO_SCALE_BY)]
    lists = scorer.lists(scorer.ask_for(users), _SHORT_LIST)
    slope, intercept = _spread_by_activity(*lists, np.log1p(scorer.history.length[users]))
    return np.exp([-intercept]), np.array([-slope])


def _beyond_chance(gains: np.ndarray) -> bool:
    return bool(gains.sum() > _ERRORS_TO_BEAT * gains.std() * np.sqrt(len(gains)))


def _climbed(shares: np.ndarray, by_user: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`shares`, moved halfway to one member or rid of one, for as long as that clearly raises the metric."""
    for _ in range(_MOST_MOVES):
        members = np.eye(len(shares))
        moves = [_shares(moved) for moved in (*(shares + members), *(shares * (1 - members)))]
        best = max(moves, key=lambda moved: by_user(moved).mean())
        if not _beyond_chance(by_user(best) - by_user(shares)):
            break
        shares = best
    return shares


def _shares(weights: np.ndarray) -> np.ndarray:
    kept = weights * (weights >= min(_SMALLEST_SHARE * weights.sum(), weights.max()))
    return kept / kept.sum() if kept.any() else np.eye(len(weights))[0]


def _spread_by_activity(items: np.ndarray, scores: np.ndarray, activity: np.ndarray) -> tuple[float, float]:
    """The slope and intercept of the log of a list's spread against `activity`."""
    spread = np.ma.masked_array(scores, items < 0, np.float64).std(axis=1).filled(0)
    usable = spread > 0.01 * spread.mean()  # the rest are lists of ties
    if not usable.any():
        return 0.0, 0.0
    x, y = activity[usable], np.log(spread[usable])
    slope = np.mean((x - x.mean()) * y) / (x.var() + 0.01)
    return slope, y.mean() - slope * x.mean()


def _softmax_weights(scores: np.ndarray, listed: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For scores (users, pool, members), the weights, none negative, with the least cross-entropy against `gains`."""
    scores, listed, gains = (each[gains.any(axis=1)] for each in (scores, listed, gains))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.where(listed, scores @ weights, -1e30), axis=1)
        excess = gains.sum(axis=1, keepdims=True) * np.exp(logs) - gains
        return -np.sum(gains * logs), np.einsum("up,upm->m", excess, scores)

    start = np.full(scores.shape[2], 0.1)
    return minimize(loss, start, jac=True, bounds=[(0, 10)] * len(start)).x if len(scores) else start
