"""One integer for each row, so that equal rows can be found by sorting."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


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
