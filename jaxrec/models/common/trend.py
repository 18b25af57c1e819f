"""What is popular now: counts in which a row loses half its worth with each half-life of age."""

import weakref

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.validation import held_out_rows, usual_way

DAY = 86_400
_SHARES_OF_THE_SPAN = 2.0 ** -np.arange(0, 11)
_ROWS_TO_CHOOSE_ON = 300_000
_LIST_LENGTH = 100
_ERRORS_TO_BEAT = 2.0  # standard errors of the gain over no decay
_PRIOR_ROWS = 1.0  # keeps a trend near 1 where it rests on few rows

_chosen: weakref.WeakKeyDictionary[Dataset, float] = weakref.WeakKeyDictionary()


def matters(data: Dataset) -> bool:
    """Whether rows have dates, and recent popularity finds the validation rows better than all-time popularity."""
    return data.has_dates and best_half_life(data) > 0


def decayed_counts(data: Dataset, half_life: float) -> np.ndarray:
    """(item_slots,). `half_life` is in the units of `data.timestamp`; 0 means no decay."""
    if not half_life or data.timestamp is None:
        return data.item_counts.astype(np.float64)
    age = data.largest(data.timestamp) - data.timestamp
    return data.sum_by(data.item, np.exp2(-np.minimum(age / half_life, 60)), data.item_slots)


def best_half_life(data: Dataset) -> float:
    """The one under which a single list for everyone best finds the validation rows; or 0, for no decay."""
    if data not in _chosen:
        _chosen[data] = 0.0 if data.timestamp is None or usual_way(data) == "random" else _search(data)
    return _chosen[data]


def _search(data: Dataset) -> float:
    # Every held-out row counts, a new user's too, which is far steadier than ranking for the few who return.
    stride = -(-data.size // _ROWS_TO_CHOOSE_ON)
    sample = data.picked(np.arange(0, data.size, stride))
    held = held_out_rows(sample, usual_way(data), share=0.1)
    past, future = sample.rows(~held), sample.rows(held)
    if not held.any() or past.timestamp is None:
        return 0.0

    def found(half_life: float) -> np.ndarray:
        """Each user's DCG."""
        place = np.argsort(np.argsort(-decayed_counts(past, half_life), kind="stable"))[future.item]
        return np.bincount(future.user, (place < _LIST_LENGTH) / np.log2(place + 2))

    # A few rows with absurd dates must not stretch the span.
    span = past.timestamp.max() - np.quantile(past.timestamp, 0.01)
    best = max(span * _SHARES_OF_THE_SPAN, key=lambda half_life: found(half_life).sum())
    gains = found(best) - found(0)
    return float(best) if gains.sum() > _ERRORS_TO_BEAT * np.linalg.norm(gains) else 0.0


def shares(data: Dataset, half_life: float | None = None) -> np.ndarray:
    """float32 (item_slots,): each item's share of the decayed counts, by default with the best half-life."""
    counts = decayed_counts(data, best_half_life(data) if half_life is None else half_life)
    return (counts / counts.sum()).astype(np.float32)


def log_gain(data: Dataset) -> np.ndarray:
    """float32 (item_slots,): the log of an item's decayed count over what an item of its size has on average."""
    if not matters(data):
        return np.zeros(data.item_slots, np.float32)
    recent = decayed_counts(data, best_half_life(data))
    expected = data.item_counts * recent.sum() / data.size
    return np.log((recent + _PRIOR_ROWS) / (expected + _PRIOR_ROWS)).astype(np.float32)
