"""The log of users who are being folded in: their old rows and their new ones, in order of time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxrec.data.keys import pair_keys, row_keys
from jaxrec.data.log import Log, in_order, lags
from jaxrec.serving.history import History
from jaxrec.serving.scoring import Scorer, reads_log


class Sessions(NamedTuple):
    """Rows by `owner`, a position among the users, and then by time."""

    owner: np.ndarray
    item: np.ndarray
    time: np.ndarray
    weight: np.ndarray

    def for_model(self, owner: np.ndarray, item: np.ndarray) -> tuple[Log, np.ndarray, np.ndarray]:
        """For merged rows (owner, item): their log, and the weight and lag of each."""
        pairs, merged, rows = np.unique(pair_keys(owner, item), return_inverse=True, return_counts=True)
        theirs = np.isin(pair_keys(self.owner, self.item), pairs)
        own = Sessions(*(column[theirs] for column in self))
        pair, latest = np.searchsorted(pairs, pair_keys(own.owner, own.item)), np.full(len(pairs), -np.inf)
        np.maximum.at(latest, pair, own.time)
        weight = np.bincount(pair, own.weight, len(pairs)) / rows  # a pair has a row for each context
        return Log(own.owner, own.item, own.weight), weight[merged], lags(owner, latest[merged])

    def kept_in(self, scorer: Scorer, users: np.ndarray, user_slots: int) -> History | None:
        """The scorer's log with these rows as those of `users`, or None if the model has no use for one."""
        if not reads_log(scorer.trained):
            return None
        old, columns = scorer.log or scorer.history, {"item": self.item, "time": self.time, "weight": self.weight}
        old = History(old.start, old.length, _filled(old.columns), _filled(old.added))
        return old.replacing(users, np.bincount(self.owner, minlength=len(users)), columns, user_slots)


def _filled(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of a log. One that training lacked is a constant that takes no memory."""
    usual = {"item": 0, "time": 0.0, "weight": 1.0}
    return {name: columns.get(name, np.broadcast_to(value, len(columns["item"]))) for name, value in usual.items()}


def joined(
    old: History,
    returning: np.ndarray,
    users: np.ndarray,
    added: Mapping[str, np.ndarray],
    liked: tuple[np.ndarray, np.ndarray],
) -> Sessions:
    """The `old` rows of those `users` who are `returning`, and the `added` ones, for the `liked` (owner, item) alone.

    An added row with the item and time of an old one is that row sent again. Those with no time follow all the others.
    """
    before = _filled(old.rows(returning))
    before["user"] = np.repeat(returning, old.length[returning])
    rows = {name: np.concatenate([before[name], added[name]]) for name in before}
    owner, time = np.searchsorted(users, rows["user"]), rows["time"]
    is_old = np.arange(len(owner)) < len(before["user"])
    keep = np.isin(pairs := pair_keys(owner, rows["item"]), pair_keys(*liked))
    if (untimed := np.isnan(time)).any():
        newest, waiting = np.zeros(len(users)), owner[untimed]
        np.maximum.at(newest, owner[~untimed], time[~untimed])
        time[untimed] = newest[waiting] + lags(waiting, -np.arange(len(waiting)))
    elif is_old.any():
        events = row_keys([(np.unique(column, return_inverse=True)[1], len(time)) for column in (pairs, time)])
        keep &= ~(is_old & np.isin(events, events[~is_old]))
    order = in_order(owner, time)
    order = order[keep[order]]
    return Sessions(owner[order].astype(np.int32), rows["item"][order], time[order], rows["weight"][order])
