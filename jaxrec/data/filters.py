"""Keeping the rows that meet a condition. Each filter adds what it removed to `notes`."""

import numbers

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset, RuledOut
from jaxrec.data.keys import context_codes, latest, pair_keys, row_keys
from jaxrec.data.repeats import latest_rows, merged
from jaxrec.errors import UserError


def k_core(data: Dataset, k: int = 5, *, item_k: int | None = None) -> Dataset:
    """The largest set of rows in which every user has `k` rows and every item `item_k` (by default, `k` too).

    Repeats count once. Trust links and item attributes stay.

    Example:
        >>> int(jaxrec.k_core(jaxrec.datasets.load("demo"), 20).to_frame().user.value_counts().min())
        20
    """
    item_k = k if item_k is None else item_k
    if not all(isinstance(least, numbers.Integral) and least >= 1 for least in (k, item_k)):
        raise UserError(f"The k of a k-core must be a whole number from 1 up, not {k!r} and {item_k!r}.")
    distinct = latest_rows(data)
    user, item = (data.user, data.item) if distinct is None else (data.user[distinct], data.item[distinct])
    while not (keep := (np.bincount(user) >= k)[user] & (np.bincount(item) >= item_k)[item]).all():
        user, item = user[keep], item[keep]
    kept = data.rows(np.isin(data.user, user, kind="table") & np.isin(data.item, item, kind="table"))
    if data.ruled_out is not None:
        kept = kept.replace(ruled_out=data.ruled_out.rows(kept.user_counts[data.ruled_out.user] > 0))
    return _reported(data, kept, f"The {k}-core" if k == item_k else f"The ({k}, {item_k})-core")


def threshold(data: Dataset, at_least: float, *, keep_ratings: bool = False) -> Dataset:
    """The rows rated `at_least` or higher, as unrated feedback for ranking unless `keep_ratings` is set.

    The other rows move to `ruled_out`, so that no list holds an item that its user has rated.

    Example:
        >>> data = jaxrec.load({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]})
        >>> jaxrec.threshold(data, 4).ruled_out_frame().to_numpy().tolist()
        [['ann', 'jam']]
    """
    if data.rating is None:
        raise UserError(f"A threshold needs ratings, and {data.name} has none.")
    if not isinstance(at_least, numbers.Real):
        raise UserError(f"The threshold must be a number, not {at_least!r}.")
    strictest = float(at_least) if data.threshold is None else max(float(at_least), data.threshold)
    kept = rule_out(data, data.rating < at_least).replace(threshold=strictest)
    return _reported(data, kept if keep_ratings else kept.replace(rating=None), f"The threshold of {at_least:g}")


def dislikes(labels: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    """Marks what cannot be a like: 0 or less, where the `scale` (lowest, highest) is signed or is that of clicks."""
    return (labels < 0) | ((labels == 0) & (scale[0] < 0 or scale == (0, 1)))


def relevant_rows(rows: Dataset, relevant: float | None, threshold: float | None = None) -> np.ndarray:
    """The rows rated `relevant` or more; by default, those that meet the training `threshold` and are not negative."""
    counts = np.ones(len(rows), bool) if rows.weight is None else rows.weight > 0
    if relevant is not None:
        return counts & (rows.labels >= relevant)
    if rows.rating is None:
        return counts
    scale = (0, 1) if np.isin(rows.rating, (0, 1)).all() else rows.scale
    return counts & ~dislikes(rows.rating, scale) & (rows.rating >= (-np.inf if threshold is None else threshold))


def with_positive_weights(data: Dataset) -> Dataset:
    """Merged `data` with each pair that has a negative weight ruled out, and without the rows of weight 0."""
    rows = data.unmerged or data
    if rows.weight is None or not data.total(np.count_nonzero(rows.weight <= 0)):
        return data
    pairs = pair_keys(rows.user, rows.item)
    disliked = np.isin(pairs, data.team.gather(pairs[rows.weight < 0]))
    counts = disliked | (rows.weight > 0)
    return merged(rule_out(rows.rows(counts), disliked[counts]) if data.total(disliked.sum()) else rows.rows(counts))


def rule_out(data: Dataset, low: np.ndarray) -> Dataset:
    """Moves the `low` rows to `ruled_out`, which every process of a team holds whole."""
    times = np.zeros(len(data)) if data.timestamp is None else data.timestamp
    # No split parts rows with one pair, context and time, so the last of them can speak for all straight away.
    codes = [(data.user, len(data.user_ids)), (data.item, len(data.item_ids)), *context_codes(data.context)]
    keys = row_keys(codes if data.timestamp is None else [*codes, (pd.factorize(times)[0], len(data))])
    if (last := latest(keys)) is not None:
        low = low | np.isin(keys, keys[last & low])
    columns = [data.team.gather(column[low]) for column in (data.user, data.item, times)]
    if data.ruled_out is not None:
        columns = [np.append(old, new) for old, new in zip(data.ruled_out, columns, strict=True)]
    return data.rows(~low).replace(ruled_out=RuledOut(*columns))


def _reported(data: Dataset, kept: Dataset, what: str) -> Dataset:
    if not len(kept):
        raise UserError(f"{what} leaves none of the {len(data):,} rows. Choose a lower value.")
    users = np.count_nonzero(data.user_counts) - np.count_nonzero(kept.user_counts)
    items = np.count_nonzero(data.item_counts) - np.count_nonzero(kept.item_counts)
    lost = f"{len(data) - len(kept):,} of {len(data):,} rows"
    note = f"{what} removed {lost}, leaving none for {users:,} users and {items:,} items."
    return kept.compact().replace(notes=(*data.notes, note))
