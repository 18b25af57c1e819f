"""Keeping the rows that meet a condition. Each filter adds what it removed to `notes`."""

import numbers

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError


def k_core(data: Dataset, k: int = 5, *, item_k: int | None = None) -> Dataset:
    """The largest set of rows in which every user has `k` rows and every item `item_k` (by default, `k` too).

    Trust links and item attributes stay.
    """
    item_k = k if item_k is None else item_k
    if not all(isinstance(least, numbers.Integral) and least >= 1 for least in (k, item_k)):
        raise UserError(f"The k of a k-core must be a whole number from 1 up, not {k!r} and {item_k!r}.")
    rows, user, item = np.arange(len(data)), data.user, data.item
    while not (keep := (np.bincount(user) >= k)[user] & (np.bincount(item) >= item_k)[item]).all():
        rows, user, item = rows[keep], user[keep], item[keep]
    return _reported(data, data.rows(rows), f"The {k}-core" if k == item_k else f"The ({k}, {item_k})-core")


def threshold(data: Dataset, at_least: float, *, keep_ratings: bool = False) -> Dataset:
    """The rows rated `at_least` or higher, as unrated feedback for ranking unless `keep_ratings` is set."""
    if data.rating is None:
        raise UserError(f"A threshold needs ratings, and {data.name} has none.")
    if not isinstance(at_least, numbers.Real):
        raise UserError(f"The threshold must be a number, not {at_least!r}.")
    kept = data.rows(data.rating >= at_least)
    return _reported(data, kept if keep_ratings else kept.replace(rating=None), f"The threshold of {at_least:g}")


def _reported(data: Dataset, kept: Dataset, what: str) -> Dataset:
    if not len(kept):
        raise UserError(f"{what} leaves none of the {len(data):,} rows. Choose a lower value.")
    users = np.count_nonzero(data.user_counts) - np.count_nonzero(kept.user_counts)
    items = np.count_nonzero(data.item_counts) - np.count_nonzero(kept.item_counts)
    lost = f"{len(data) - len(kept):,} of {len(data):,} rows"
    note = f"{what} removed {lost}, leaving none for {users:,} users and {items:,} items."
    return kept.compact().replace(notes=(*data.notes, note))
