"""Each user's training rows, kept to leave seen items out of lists and to update a user later."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrec.data.keys import pair_keys
from jaxrec.data.team import ALONE, Team
from jaxrec.ops.rows import order_by, spans


@dataclasses.dataclass(frozen=True)
class History:
    """User u has `length[u]` rows from `start[u]`, in `columns` followed by `added`. There is always an "item" column.

    Folded-in rows go in `added`, so that serving a newcomer does not copy everyone else's. Unlike `ops.histories`,
    which is a matrix for compiled code, this keeps repeated pairs and columns of any type, and may lie on disk.
    """

    start: np.ndarray
    length: np.ndarray
    columns: Mapping[str, np.ndarray]
    added: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, user: np.ndarray, counts: np.ndarray, columns: Mapping[str, np.ndarray], team: Team = ALONE) -> Self:
        """For a team, each process sorts a run of the users, and all keep the result on disk."""
        regroup = team.regrouper(user, len(counts))
        keep: Any = team.gather_on_disk if team.size > 1 else np.asarray
        order = order_by(regroup(user))
        return cls.packed(counts, {name: keep(regroup(column).take(order, axis=0)) for name, column in columns.items()})

    @classmethod
    def of_pairs(cls, user: np.ndarray, item: np.ndarray, users: int) -> Self:
        return cls.of(user, np.bincount(user, minlength=users), {"item": item.astype(np.int32)})

    @classmethod
    def packed(cls, length: np.ndarray, columns: Mapping[str, np.ndarray]) -> Self:
        """From columns that are already in order of user."""
        added = {name: column[:0] for name, column in columns.items()}
        return cls(np.cumsum(length, dtype=np.int64) - length, length.astype(np.int32), columns, added)

    def items(self, users: np.ndarray) -> np.ndarray:
        """The items of each of `users`, end to end."""
        return self._take("item", spans(self.start[users], self.length[users]))

    def pairs(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `users`: its user's position among them, and its item."""
        return np.repeat(np.arange(len(users), dtype=np.int32), self.length[users]), self.items(users)

    def rows(self, users: np.ndarray) -> dict[str, np.ndarray]:
        """Every column for each of `users`, end to end."""
        positions = spans(self.start[users], self.length[users])
        return {name: self._take(name, positions) for name in self.columns}

    def all_rows(self) -> Mapping[str, np.ndarray]:
        """`rows` of every user, with no copy if nobody has been folded in."""
        untouched = not len(self.added["item"]) and self.length.sum() == len(self.columns["item"])
        return self.columns if untouched else self.rows(np.arange(len(self.length)))

    def replacing(self, users: np.ndarray, length: np.ndarray, columns: Mapping[str, np.ndarray], slots: int) -> Self:
        """A history of `slots` users in which `users` have these rows."""
        starts, lengths = (np.append(old, np.zeros(slots - len(old), old.dtype)) for old in (self.start, self.length))
        starts[users] = len(self.columns["item"]) + len(self.added["item"]) + np.cumsum(length) - length
        lengths[users] = length
        added = {name: np.concatenate([old, columns[name]], dtype=old.dtype) for name, old in self.added.items()}
        return type(self)(starts, lengths, self.columns, added)

    def _take(self, name: str, positions: np.ndarray) -> np.ndarray:
        first, added = self.columns[name], self.added[name]
        if not len(first):
            return added.take(positions, axis=0)
        values = first[np.minimum(positions, len(first) - 1)]  # `take` would copy a column that is a broadcast constant
        if len(added):
            late = positions >= len(first)
            values[late] = added[positions[late] - len(first)]
        return values


class Exclusions(NamedTuple):
    """The items that each row of a request may not be given: from each history, those of the row's key in it."""

    sources: tuple[tuple[History, np.ndarray], ...] = ()

    def plus(self, history: History, keys: np.ndarray) -> Exclusions:
        return Exclusions((*self.sources, (history, keys)))

    def of_rows(self, rows: np.ndarray) -> Exclusions:
        return Exclusions(tuple((history, keys[rows]) for history, keys in self.sources))

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each excluded (row, item), in order of row."""
        found = [pairs for history, keys in self.sources if len((pairs := history.pairs(keys))[0])]
        if len(found) <= 1:
            return found[0] if found else (np.zeros(0, np.int32), np.zeros(0, np.int32))
        row, item = map(np.concatenate, zip(*found, strict=True))
        order = order_by(row)
        return row[order], item[order]

    def holds(self, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Whether each (row, item) is excluded."""
        known, asked = np.sort(pair_keys(*self.pairs())), pair_keys(row, item)
        order, found = order_by(row), np.zeros(len(asked), bool)  # a search in order of row stays in the cache
        if len(known):
            found[order] = known.take(np.searchsorted(known, asked[order]), mode="clip") == asked[order]
        return found
