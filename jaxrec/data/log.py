"""Rows as a log: each user's in order of time, repeats included."""

from typing import NamedTuple, Self

import numpy as np


class Log(NamedTuple):
    """Sorted by user and then by time. Rows with one time keep the order that they were given in.

    Attributes:
        user: int32 (rows,).
        item: int32 (rows,).
        weight: float64 (rows,), or 1 for each row where the data has no weights.
    """

    user: np.ndarray
    item: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, user: np.ndarray, item: np.ndarray, time: np.ndarray | None, weight: np.ndarray | None) -> Self:
        order = in_order(user, time)
        return cls(user[order], item[order], np.ones(len(user)) if weight is None else weight[order])

    @property
    def lag(self) -> np.ndarray:
        """1 for each user's newest row, 2 for the one before it, and so on."""
        return np.cumsum(np.bincount(self.user))[self.user] - np.arange(len(self.user))

    def newest(self, users: int, length: int) -> np.ndarray:
        """int32 (users, length): each user's last items, ending with the newest, and −1 before their first."""
        lag, table = self.lag, np.full((users, length), -1, np.int32)
        recent = lag <= length
        table[self.user[recent], length - lag[recent]] = self.item[recent]
        return table


def in_order(user: np.ndarray, time: np.ndarray | None) -> np.ndarray:
    """The positions of the rows, by user and then by time."""
    return np.lexsort((user,) if time is None else (time, user))


def lags(user: np.ndarray, time: np.ndarray | None) -> np.ndarray:
    """For rows in any order, 1 plus the number of the user's rows that are newer. Rows with one time share the mean."""
    if time is None or not len(user):
        return np.ones(len(user))
    order = in_order(user, time)
    user, time = user[order], time[order]
    first = np.flatnonzero(np.append(True, (user[1:] != user[:-1]) | (time[1:] != time[:-1])))
    tied, found = np.diff(first, append=len(user)), np.empty(len(user))
    found[order] = np.repeat(np.cumsum(np.bincount(user))[user[first]] - first - (tied - 1) / 2, tied)
    return found
