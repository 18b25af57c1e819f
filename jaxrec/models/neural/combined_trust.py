"""DRAAT's combined trust (§2.2): T̃ = (TI + TE) / 2, from the trust file and from agreement in ratings, on the host.

TE = t·√(d⁻ / (d⁺ + d⁻)) with the degrees of the trusted user v, and TI = β_v·max(SU, 0), where β is the deviation of a
user's ratings over the largest one. SU is Pearson's correlation over the items both rated, each weighted by its mean
positive correlation SI with the items of its category. It is found over all items and again within each category, since
the trust that counts for a candidate is that in the candidate's category. Constant ratings use β = 1 and the cosine.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_features
from jaxrec.models.common.matrices import owner_means, rating_matrix
from jaxrec.models.contract import Newcomers, Params
from jaxrec.ops import neighbours

_MOST_CATEGORIES = 31
_LONGEST_LIST = 128  # of one user's ratings in one category, for correlations between items
_WORK_AT_ONCE = 1 << 21


class Trust(NamedTuple):
    """Each user's kept links, strongest first.

    Attributes:
        friends: int32 (users, n), −1 for none.
        strength: (users, n, 1 + categories): T̃ over all items, then within each category.
        category: int32 (items,): each item's position in `strength`; 0 where it has no category.
    """

    friends: Any
    strength: Any
    category: Any


def categories(data: Dataset) -> np.ndarray:
    """From 1, by an item's first label in the first column of labels. Only the commonest categories are kept."""
    found = np.zeros(data.item_slots, np.int32)
    features = item_features(data)
    for position, field in enumerate(features.field):
        if data.items is not None and isinstance(data.items[field].dtype, pd.CategoricalDtype):
            label, has = features.index[:, position], features.value[:, position] > 0
            rank = np.argsort(np.argsort(-np.bincount(label, has * data.item_counts), kind="stable"))[label]
            return np.where(has & (rank < _MOST_CATEGORIES), rank + 1, found).astype(np.int32)
    return found


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    return np.where(bottom > 1e-9, top / np.maximum(bottom, 1e-9), 0)


def _pieces(work: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(work)), np.flatnonzero(np.diff(np.cumsum(work) // _WORK_AT_ONCE)) + 1)


def _deviations(owner: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    return ratings - owner_means(owner, ratings)


def item_weights(data: Dataset, category: np.ndarray) -> np.ndarray:
    """Each item's mean positive correlation with the other items of its category, over their common raters."""
    group = np.unique(data.user.astype(np.int64) * (_MOST_CATEGORIES + 1) + category[data.item], return_inverse=True)[1]
    keep = np.random.RandomState(0).rand(len(data)) * np.bincount(group)[group] < _LONGEST_LIST
    entries, shape = (data.item[keep], group[keep]), (data.item_slots, group.max() + 1)
    deviation = _deviations(data.item, data.labels)[keep]
    signed, squared, rated = (
        sparse.csr_array((v, entries), shape) for v in (deviation, deviation**2, keep[keep] * 1.0)
    )
    others, weights = [matrix.T.tocsr() for matrix in (signed, squared, rated)], np.zeros(data.item_slots)
    for items in _pieces(rated @ np.diff(others[2].indptr)):
        scale = (squared[items] @ others[2]).multiply(rated[items] @ others[1])
        scale.data = _ratio(1, np.sqrt(scale.data))
        pearson = (signed[items] @ others[0]).multiply(scale).tocoo()
        alike = (pearson.data > 1e-6) & (items[pearson.row] != pearson.col)
        row = pearson.row[alike]
        weights[items] = _ratio(*(np.bincount(row, v, len(items)) for v in (pearson.data[alike], None)))
    return weights


def implicit_trust(data: Dataset, category: np.ndarray, truster: np.ndarray, trustee: np.ndarray) -> np.ndarray:
    """TI (links, 1 + categories)."""
    width, constant = int(category.max()) + 1, data.task == "ranking"
    value = np.ones(len(data)) if constant else _deviations(data.user, data.labels)
    weight = np.ones(data.item_slots) if constant else item_weights(data, category)
    first = np.unique(data.user.astype(np.int64) << 32 | data.item, return_index=True)[1]
    numbered = sparse.csr_array((first + 1, (data.user[first], data.item[first])), (data.user_slots, data.item_slots))

    def totals(owner: np.ndarray, item: np.ndarray, terms: np.ndarray, count: int) -> np.ndarray:
        sums = np.bincount(owner.astype(np.int64) * width + category[item], terms, count * width).reshape(count, width)
        return np.column_stack([sums.sum(axis=1), sums[:, 1:]])

    counts = totals(data.user[first], data.item[first], value[first], data.user_slots) if constant else None
    agreement = np.zeros((len(truster), width), np.float32)
    for links in _pieces(data.user_counts[truster] + data.user_counts[trustee]):
        own, other = numbered[truster[links]], numbered[trustee[links]]
        own, other = own.multiply(other.sign()).tocoo(), other.multiply(own.sign()).tocoo()
        a, b = value[own.data - 1], value[other.data - 1]
        ab, aa, bb = (totals(own.row, own.col, weight[own.col] * v, len(links)) for v in (a * b, a * a, b * b))
        squares = aa * bb if counts is None else counts[truster[links]] * counts[trustee[links]]
        agreement[links] = _ratio(ab, np.sqrt(squares))
    deviation = np.sqrt(_ratio(np.bincount(data.user, value**2, data.user_slots), data.user_counts))
    return _ratio(deviation, deviation.max())[trustee, None] * agreement.clip(0)


def explicit_trust(weight: np.ndarray, trusted_by: np.ndarray, trusts: np.ndarray) -> np.ndarray:
    """TE, from each link's weight in (0, 1] and its trustee's in-degree and out-degree."""
    return weight * np.sqrt(_ratio(trusted_by, trusted_by + trusts))


def degrees(data: Dataset) -> np.ndarray:
    """(users, 2): in-degree and out-degree."""
    ends = [np.zeros(0, int)] * 2 if data.trust is None else [data.trust.trustee, data.trust.truster]
    return np.column_stack([np.bincount(end, minlength=data.user_slots) for end in ends]).astype(np.float32)


def strongest(
    config: Any, owner: np.ndarray, trustee: np.ndarray, strength: np.ndarray, users: int
) -> tuple[np.ndarray, np.ndarray]:
    """`Trust.friends` and `Trust.strength` from links with their T̃."""
    best = strength.max(axis=1)
    order = np.lexsort((-best, owner))
    place = np.arange(len(order)) - np.searchsorted(owner[order], owner[order])
    kept = (place < config.friends) & (best[order] >= config.trust_threshold)
    friends = np.full((users, config.friends), -1, np.int32)
    table = np.zeros((*friends.shape, strength.shape[1]), np.float32)
    order, place = order[kept], place[kept]
    friends[owner[order], place], table[owner[order], place] = trustee[order], strength[order]
    return friends, table


def of(config: Any, data: Dataset, *, implicit: bool) -> Trust:
    """Each user's `friends` strongest links with T̃ of at least `trust_threshold`. TI is 0 unless `implicit`."""
    category = categories(data) if implicit else np.zeros(data.item_slots, np.int32)
    size = data.user_slots
    explicit = sparse.csr_array((size, size))
    if data.trust is not None and len(data.trust.weight):
        truster, trustee, weight = data.trust
        values = explicit_trust(weight / weight.max(), *degrees(data)[trustee].T) * (data.user_counts[trustee] > 0)
        explicit = sparse.csr_array((values, (truster, trustee)), explicit.shape)
    candidates = explicit
    if implicit:
        rated = rating_matrix(data, np.ones(len(data), np.float32))
        candidates = explicit + neighbours.similar_rows(rated, config.friends, 0)
    truster, trustee = candidates.nonzero()
    strength = (explicit[truster, trustee] if len(truster) else np.zeros(0))[:, None]
    if implicit:
        strength = strength + implicit_trust(data, category, truster, trustee)
    return Trust(*strongest(config, truster, trustee, strength / 2, size), category)


def fold_in(config: Any, params: Params, newcomers: Newcomers, has_rows: np.ndarray) -> dict[str, np.ndarray]:
    """The users' strongest links, by explicit trust alone."""
    users, links, known = newcomers.users, newcomers.links, params["users"]["degrees"].copy()
    for place, end in enumerate((links.trustee, links.truster)):
        known[users, place] = np.bincount(end, minlength=len(known))[users]
    theirs = links.touching(users)
    owner, trustee, weight = (column[has_rows[theirs[1]]] for column in theirs)
    explicit = explicit_trust(weight / params["heaviest_link"], known[trustee, 0].clip(1), known[trustee, 1])
    friends, strength = strongest(config, owner, trustee, explicit[:, None] / 2, len(users))
    return {"friends": friends, "strength": strength, "degrees": known[users]}


def none(data: Dataset) -> Trust:
    """No links, and no room for any, so that nothing about friends is compiled."""
    return Trust(
        np.zeros((data.user_slots, 0), np.int32),
        np.zeros((data.user_slots, 0, 1), np.float32),
        np.zeros(data.item_slots, np.int32),
    )
