"""Each user's training rows, kept to leave seen items out of lists and to update a user later."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from jaxrec.ops.rows import order_by, spans


@dataclasses.dataclass(frozen=True)
class History:
    """User u's rows are `columns[name][start[u] : start[u] + length[u]]`. There is always an "item" column."""

    start: np.ndarray
    length: np.ndarray
    columns: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, user: np.ndarray, counts: np.ndarray, columns: Mapping[str, np.ndarray]) -> Self:
        order = order_by(user)
        return cls.packed(counts, {name: column.take(order, axis=0) for name, column in columns.items()})

    @classmethod
    def packed(cls, length: np.ndarray, columns: Mapping[str, np.ndarray]) -> Self:
        """From columns that are already in order of user."""
        return cls(np.cumsum(length, dtype=np.int64) - length, length.astype(np.int32), columns)

    def items(self, users: np.ndarray) -> np.ndarray:
        """The items of each of `users`, end to end."""
        return self.columns["item"][spans(self.start[users], self.length[users])]

    def rows(self, users: np.ndarray) -> dict[str, np.ndarray]:
        """Every column for each of `users`, end to end."""
        positions = spans(self.start[users], self.length[users])
        return {name: column[positions] for name, column in self.columns.items()}

    def replacing(self, users: np.ndarray, length: np.ndarray, columns: Mapping[str, np.ndarray], slots: int) -> Self:
        """A history of `slots` users in which `users` have these rows. Appending spares a reordering of the rest."""
        starts, lengths = (np.pad(old, (0, slots - len(old))) for old in (self.start, self.length))
        starts[users], lengths[users] = len(self.columns["item"]) + np.cumsum(length) - length, length
        joined = {name: np.concatenate([old, columns[name]], dtype=old.dtype) for name, old in self.columns.items()}
        return type(self)(starts, lengths, joined)
