"""Which items a request for lists allows: the same for everyone, or user by user."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxrec.data.io.ids import read_items_by_user
from jaxrec.data.io.table import listed
from jaxrec.data.keys import pair_keys
from jaxrec.serving import lookup
from jaxrec.serving.history import Exclusions, History
from jaxrec.serving.listing import Lists, best_of_pairs
from jaxrec.serving.scoring import Scorer


class NamedItems(NamedTuple):
    """The known items in an `exclude` or `candidates` argument, and each one's user if it names users."""

    users: pd.Index | None
    item: np.ndarray

    @classmethod
    def read(cls, source: Any, item_ids: pd.Index, purpose: str, **options: Any) -> Self:
        users, ids = read_items_by_user(source, **options)
        item = lookup.positions(item_ids, ids)
        if len(ids) and (item < 0).all():
            warnings.warn(f"The model knows none of the items in {purpose}, such as {ids[0]!r}.", stacklevel=5)
        elif purpose == "candidates" and len(unknown := ids[item < 0].unique()):
            warnings.warn(f"Candidates that the model does not know cannot be listed: {listed(unknown)}.", stacklevel=5)
        return cls(None if users is None else users[item >= 0], item[item >= 0])

    def mask(self, item_slots: int) -> np.ndarray:
        return np.bincount(self.item, minlength=item_slots) > 0

    def by_user(self, user_ids: pd.Index, purpose: str) -> History:
        """Each of `user_ids`' distinct items. The model need not know these users."""
        assert self.users is not None
        user = lookup.positions(user_ids, self.users)
        if len(user) and len(user_ids) > 1 and (user < 0).all():
            warnings.warn(f"No user in {purpose}, such as {self.users[0]!r}, is being given a list.", stacklevel=5)
        keys = np.unique(pair_keys(user[user >= 0], self.item[user >= 0]))
        return History.of_pairs(keys >> 32, keys.astype(np.int32), len(user_ids))


def among(
    scorer: Scorer, query: Any, pairs: tuple[Any, Any], k: int, allowed: np.ndarray, excluded: Exclusions, order: str
) -> Lists:
    """`Scorer.lists`, where each row of `query` has its own candidates: those of the `pairs` (row, item)."""
    row, item = pairs
    eligible = np.flatnonzero(allowed[item] & ~excluded.holds(row, item))
    eligible = eligible[np.argsort(scorer.columns.place[item[eligible]], kind="stable")]
    row, item = row[eligible], item[eligible]
    scores = scorer.list_scores(query.rows(row)._replace(item=item), order)
    best = best_of_pairs(row, scores, len(query.user), k)
    return Lists(np.pad(item, (0, 1), constant_values=-1)[best], np.pad(scores, (0, 1))[best])
