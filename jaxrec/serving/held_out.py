"""How a scorer did on held-out rows, row by row or user by user. Validation and evaluation share this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrec.data.keys import pair_keys
from jaxrec.models.contract import Query
from jaxrec.ops import metrics
from jaxrec.serving.scoring import Scorer


class Predictions(NamedTuple):
    """One entry for each held-out row. `activity` is the number of training rows of the row's user."""

    truth: np.ndarray
    prediction: np.ndarray
    activity: np.ndarray
    click_labels: tuple[float, float] | None

    def metrics(self) -> dict[str, float]:
        if self.click_labels is None:
            return metrics.rating_metrics(self.truth, self.prediction)
        return metrics.click_metrics(self.truth, self.prediction, *self.click_labels)


class Rankings(NamedTuple):
    """One entry for each of `users`: their list, which of its items are relevant, and how many relevant they have."""

    users: np.ndarray
    items: np.ndarray
    hits: np.ndarray
    relevant: np.ndarray
    activity: np.ndarray
    catalogue: int

    def metrics(self, cutoffs: Sequence[int] = (10,)) -> dict[str, float]:
        values: dict[str, float] = {}
        for cutoff in cutoffs:
            listed = int(np.count_nonzero(np.bincount(self.items[:, :cutoff].ravel() + 1)[1:]))
            values |= metrics.ranking_metrics(self.hits, self.relevant, cutoff)
            values[f"coverage@{cutoff}"] = listed / self.catalogue
        return values


def predictions(scorer: Scorer, query: Query, truth: np.ndarray) -> Predictions:
    labels = scorer.scale if scorer.config.task == "click" else None
    return Predictions(truth, scorer.pairs(query), scorer.history.length[query.user], labels)


def rankings(scorer: Scorer, user: np.ndarray, item: np.ndarray, k: int, order: str = "choice") -> Rankings:
    """Full rankings against the relevant pairs (user, item). An item index past the model's is a certain miss."""
    pairs = np.unique(pair_keys(user, item), return_counts=True)[0]
    users, relevant = np.unique(pairs >> 32, return_counts=True)
    items = scorer.lists(scorer.ask_for(users), k, order=order).items
    listed = users[:, None] << 32 | items
    hits = (items >= 0) & (pairs[np.minimum(np.searchsorted(pairs, listed), len(pairs) - 1)] == listed)
    return Rankings(
        users, items, hits, relevant, scorer.history.length[users], int(np.count_nonzero(scorer.popularity))
    )
