"""Rows that repeat a user and item. A `Dataset` keeps them all, and each side of a split is merged on its own."""

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset
from jaxrec.data.keys import context_codes, latest, pair_keys, row_keys

_PRIME = 1_000_003  # spreads keys evenly, whatever the number of items


def latest_rows(data: Dataset) -> np.ndarray | None:
    """`latest` for each user, item and context. A team's rows of one pair meet in one process, which compares them."""
    team, pair = data.team, [(data.user, len(data.user_ids)), (data.item, len(data.item_ids))]
    if team.size == 1:
        return latest(row_keys(pair + context_codes(data.context)), data.timestamp)
    owner = (row_keys(pair) % _PRIME % team.size).astype(np.uint16)
    to_owner = team.dealer(owner)
    verdicts = latest_rows(data.replace(rating=None).moved(to_owner))
    if not team.total(int(verdicts is not None)):
        return None
    home, keep = to_owner(np.full(len(data), team.index, np.uint16)), np.empty(len(data), bool)
    verdicts = np.ones(len(home), bool) if verdicts is None else verdicts
    keep[np.argsort(owner, kind="stable")] = team.dealer(home)(verdicts)
    return keep


def merged(data: Dataset) -> Dataset:
    """The latest row of each user, item and context, unless the pair has a later row that is ruled out.

    Where rows are events and not ratings, it has the weight of them all, and `unmerged` keeps them.
    """
    if (keep := latest_rows(data)) is None:
        return without_overruled(data)
    if not _adds_up(data):
        return without_overruled(data.rows(keep))
    summed = data.replace(weight=data.across_team(_totals)).rows(keep)
    return without_overruled(summed).replace(unmerged=without_overruled(data))


def _adds_up(data: Dataset) -> bool:
    return data.weight is not None or data.task == "ranking"


def _totals(data: Dataset) -> np.ndarray:
    """For each row, the sum of the weights of its repeats. No number of views outweighs a dislike."""
    pair = [(data.user, len(data.user_ids)), (data.item, len(data.item_ids))]
    group = pd.factorize(row_keys(pair + context_codes(data.context)))[0]
    weight = np.ones(len(data)) if data.weight is None else data.weight
    against = np.bincount(group, np.minimum(weight, 0))
    return np.where(against < 0, against, np.bincount(group, weight))[group]


def without_overruled(data: Dataset) -> Dataset:
    """Drops each row whose user and item have a later row that is ruled out. Context makes that another event."""
    if data.ruled_out is None or data.timestamp is None or data.context is not None:
        return data
    user, item, timestamp = data.ruled_out
    last = pd.Series(timestamp).groupby(pair_keys(user, item)).max()
    return data.rows(~(last.reindex(pair_keys(data.user, data.item)).to_numpy() > data.timestamp))


def repeat_notes(data: Dataset) -> list[str]:
    if (keep := latest_rows(data)) is None:
        return []
    same = "user and item" if data.context is None else "user, item and context"
    effect = "they add up" if _adds_up(data) else "a model learns the latest of each"
    return [f"{data.team.total(np.count_nonzero(~keep)):,} rows repeat a {same}; {effect}."]
