"""Rows that repeat a user and item. A `Dataset` keeps them all, and each side of a split is merged on its own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset

_PRIME = 1_000_003  # spreads keys evenly, whatever the number of items


def row_keys(columns: Sequence[tuple[np.ndarray, int]]) -> np.ndarray:
    """One integer a row, equal only for equal rows. Each column is (codes, how many codes there are)."""
    keys, size = columns[0]
    for codes, count in columns[1:]:
        if size * count >= 2**63:
            keys, distinct = pd.factorize(keys)
            size = len(distinct)
        size *= count
        keys = keys.astype(np.int32 if size < 2**31 else np.int64)
        keys *= count
        keys += codes
    return keys


def pair_keys(user: np.ndarray, item: np.ndarray) -> np.ndarray:
    """One int64 a row, in order of user and then item."""
    return user.astype(np.int64) << 32 | item


def context_codes(context: pd.DataFrame | None) -> list[tuple[np.ndarray, int]]:
    """Each context column in the form that `row_keys` takes."""
    columns = () if context is None else (pd.factorize(column, use_na_sentinel=False) for _, column in context.items())
    return [(codes, len(distinct)) for codes, distinct in columns]


def latest(keys: np.ndarray, timestamp: np.ndarray | None = None) -> np.ndarray | None:
    """A mask of the latest row for each key (by time, then by position), or None if no key repeats."""
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    del ordered
    if not len(repeated):
        return None
    # A sieve on the low bits finds every repeated row and few others, several times as fast as a hash set.
    sieve = np.zeros(1 << min(28, (32 * len(repeated)).bit_length()), bool)
    sieve[repeated & (len(sieve) - 1)] = True
    rows = np.flatnonzero(sieve[keys & (len(sieve) - 1)])
    group, distinct = pd.factorize(keys[rows])
    keep = np.ones(len(keys), bool)
    keep[rows] = False
    if timestamp is not None:
        times, newest = timestamp[rows], np.full(len(distinct), -np.inf)
        np.maximum.at(newest, group, times)
        rows, group = (array[times == newest[group]] for array in (rows, group))
    last = np.zeros(len(distinct), np.int64)
    np.maximum.at(last, group, rows)
    keep[last] = True
    return keep


def latest_rows(data: Dataset) -> np.ndarray | None:
    """`latest` for each user, item and context. A team's rows of one pair meet in one process, which judges them."""
    team, pair = data.team, [(data.user, len(data.user_ids)), (data.item, len(data.item_ids))]
    if team.size == 1:
        return latest(row_keys(pair + context_codes(data.context)), data.timestamp)
    judge = (row_keys(pair) % _PRIME % team.size).astype(np.uint16)
    to_judge = team.dealer(judge)
    verdicts = latest_rows(data.replace(rating=None).moved(to_judge))
    if not team.total(int(verdicts is not None)):
        return None
    home, keep = to_judge(np.full(len(data), team.index, np.uint16)), np.empty(len(data), bool)
    verdicts = np.ones(len(home), bool) if verdicts is None else verdicts
    keep[np.argsort(judge, kind="stable")] = team.dealer(home)(verdicts)
    return keep


def merged(data: Dataset) -> Dataset:
    """The latest row of each user, item and context, unless the pair has a later row that is ruled out."""
    if (keep := latest_rows(data)) is not None:
        data = data.rows(keep)
    return without_overruled(data)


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
    return [f"{data.team.total(np.count_nonzero(~keep)):,} rows repeat a {same}; a model learns the latest of each."]
