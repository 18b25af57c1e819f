"""An item's attributes: its columns in the items file, and buckets of its popularity and mean rating."""

from typing import Any, NamedTuple

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_features

BUCKETS = 8
BUCKET_NAMES = tuple(f"{kind} {n + 1} of {BUCKETS}" for kind in ("popularity", "mean rating") for n in range(BUCKETS))


class Attributes(NamedTuple):
    """Features in F positions, which make up X fields. The buckets are the first features, then `item_features`.

    Attributes:
        index: int32 (items, F).
        value: (items, F). The labels of one field share a weight of 1.
        fields: (F, X): 1 where a position belongs to a field.
    """

    index: Any
    value: Any
    fields: Any


def _bucket(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each bucket holds about the same share of the rows."""
    edges = np.quantile(values, np.arange(1, BUCKETS) / BUCKETS, weights=weights, method="inverted_cdf")
    return np.searchsorted(edges, values)


def count(data: Dataset) -> int:
    """How many features `of` indexes."""
    return len(BUCKET_NAMES) + len(item_features(data).names)


def of(data: Dataset) -> Attributes:
    given, counts = item_features(data), data.item_counts
    means = np.bincount(data.item, data.labels, data.item_slots) / counts.clip(1)
    index = [_bucket(counts, counts), BUCKETS + _bucket(means, counts), len(BUCKET_NAMES) + given.index]
    value = np.column_stack([counts > 0, (counts > 0) & (data.task != "ranking"), given.value])
    field = np.append([0, 1], 2 + np.unique(given.field, return_inverse=True)[1]).astype(int)
    fields = np.eye(field.max() + 1, dtype=np.float32)[field]
    value = value / ((value != 0) @ fields).clip(1)[:, field]
    return Attributes(np.column_stack(index).astype(np.int32), value.astype(np.float32), fields)
