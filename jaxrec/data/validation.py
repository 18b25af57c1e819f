"""Which training rows are held out to make a fit's choices, so that they mirror the rows that it will be asked for."""

import dataclasses
import functools
from typing import Self

import numpy as np

from jaxrec.data import splits
from jaxrec.data.dataset import Dataset
from jaxrec.data.keys import pair_keys
from jaxrec.errors import UnsuitableData, UserError

WAYS = ("random", "time", "last")
FEWEST_ROWS = 30
_SHARE, _MOST_ROWS = 0.1, 200_000
_NEARLY_ALL = 0.95


def usual_way(data: Dataset) -> str:
    """How rows are held out for lists: as they were for the test set if that is known, and else as the times allow."""
    if data.timestamp is None:
        return "random"
    return data.split_by or ("time" if data.has_dates else "last")


def way_of(train: Dataset, test: Dataset) -> str | None:
    """How `test` was evidently split from `train`, or None if their times do not tell."""
    user = np.append(train.user_ids.get_indexer(test.user_ids), -1).take(test.user, mode="clip")
    if train.timestamp is None or test.timestamp is None or not (known := user >= 0).any():
        return None
    newest = np.full(len(train.user_ids), -np.inf)
    np.maximum.at(newest, train.user, train.timestamp)
    newest = train.team.gather(newest).reshape(train.team.size, -1).max(axis=0)
    if np.mean(test.timestamp >= newest.max()) >= _NEARLY_ALL:
        return "time"
    return "last" if np.mean(test.timestamp[known] >= newest[user[known]]) >= _NEARLY_ALL else "random"


def held_out_rows(data: Dataset, way: str, share: float, seed: int = 0, task: str | None = None) -> np.ndarray:
    """A mask. It marks nothing where the times allow no such split."""
    if way == "random":
        return splits.holdout_mask(data, share, seed, task)
    if way == "last":
        return data.across_team(lambda rows: splits.last_of_each_user(rows, seed, task))
    return data.across_team(lambda rows: splits.newest(rows, share))


def seen_in(train: Dataset, rows: Dataset) -> np.ndarray:
    """Marks the `rows` whose user and item have a row in `train`. The two share their indices."""
    theirs = np.flatnonzero(rows.user_counts[train.user])
    found = np.isin(pair_keys(rows.user, rows.item), pair_keys(train.user[theirs], train.item[theirs]))
    return train.total(found.astype(np.int32)) > 0


@dataclasses.dataclass(frozen=True, eq=False)
class Validation:
    """How one fit is validated.

    Attributes:
        rows: the rows to hold some out of, with their repeats and times whether or not the model uses those.
        asked: the way that the user named, or None.
        table: the user's own validation rows, in the indices of `rows`, or None.
    """

    rows: Dataset
    task: str
    seed: int
    repeats: bool = False
    asked: str | None = None
    table: Dataset | None = None

    def __post_init__(self) -> None:
        if self.asked not in (None, *WAYS):
            raise UserError(f"validation must be random, time, last or a table, not {self.asked!r}.")
        if self.asked not in (None, "random") and self.rows.timestamp is None:
            raise UnsuitableData(f"Validation by {self.asked!r} needs times, and {self.rows.name} has none.")

    @property
    def is_given(self) -> bool:
        return self.asked is not None or self.table is not None

    def for_lists(self, rows: Dataset) -> Self:
        return dataclasses.replace(self, rows=rows.unmerged or rows, task="ranking")

    @functools.cached_property
    def way(self) -> str:
        """Where nobody has said, the newest rows serve only if enough of them are by users who were seen before."""
        if self.table is not None:
            return way_of(self.rows, self.table) or usual_way(self.rows)
        if self.asked is not None or self.task != "ranking":
            return self.asked or "random"
        if (way := usual_way(self.rows)) == "time":
            held = self._mask(way)
            returning = self.rows.rows(~held).user_counts[self.rows.user[held]] > 0
            return way if self.rows.total(np.count_nonzero(returning)) >= FEWEST_ROWS else "last"
        return way

    @property
    def words(self) -> str:
        named = {"random": "random rows", "time": "the newest rows", "last": "each user's last row"}
        return named[self.way] if self.table is None else "the table given"

    def mask(self) -> np.ndarray:
        return self._mask(self.way) if self.table is None else np.zeros(len(self.rows), bool)

    def _mask(self, way: str) -> np.ndarray:
        share = min(_SHARE, _MOST_ROWS / self.rows.size)
        if way == "random" and self.repeats:  # the usual draw keeps a pair's rows together, so none would be a repeat
            return self.rows.across_team(lambda rows: np.random.RandomState(self.seed % 2**32).rand(len(rows)) < share)
        return held_out_rows(self.rows, way, share, self.seed, self.task)
