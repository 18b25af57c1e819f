"""The autoencoders that DRAAT, `nais` and `conv-fm` start from. Each is `trust-dae`'s, on another matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset, slots
from jaxrec.data.features import item_features
from jaxrec.models.config import Settings
from jaxrec.models.contract import Stage
from jaxrec.models.neural import item_attributes
from jaxrec.models.neural.trust_dae import Inputs, Schedule, autoencoder, inputs_of
from jaxrec.ops.histories import Histories

_SCHEDULE = Schedule("encoder_epochs", "encoder_learning_rate", "encoder_batch_size")


def _core(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    attributes = item_features(data)[:2] if config.core_attributes else None
    return inputs_of(Histories.by_user(data), data.item_slots, config.min_count, attributes, earlier["trust"].friends)


def _ratings(data: Dataset) -> np.ndarray | None:
    """Each row's rating, put in (0, 1]."""
    low, high = data.labels.min(), data.labels.max()
    return None if low == high else 0.2 + 0.8 * (data.labels - low) / (high - low)


def _users(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    return inputs_of(Histories.by_user(data, _ratings(data)), data.item_slots, config.min_count)


def _items(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    return inputs_of(Histories.of(data.item, data.user, data.item_slots, _ratings(data)), data.user_slots)


def _trusted(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    friends, strength, _ = earlier["trust"]
    kept = friends >= 0
    rows = Histories.of(np.nonzero(kept)[0], friends[kept], data.user_slots, strength[kept].max(axis=1))
    return inputs_of(rows, data.user_slots)


def _profiles(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    index, value, _ = item_attributes.of(data)
    rows = Histories.of(np.nonzero(value)[0], index[value != 0], data.item_slots, value[value != 0])
    return inputs_of(rows, slots(int(index.max()) + 1))


def core(*also_reads: str) -> Stage:
    """The default's one autoencoder, over which items a user has."""
    return autoencoder("user encoder", _core, _SCHEDULE, "min_count", "core_attributes", *also_reads)


# As published: p from a user's ratings, q from an item's, t from a user's combined trust, l from an item's attributes.
USERS = autoencoder("user encoder", _users, _SCHEDULE, "min_count")
ITEMS = autoencoder("item encoder", _items, _SCHEDULE)
TRUST = autoencoder("trust encoder", _trusted, _SCHEDULE)
ATTRIBUTES = autoencoder("attribute encoder", _profiles, _SCHEDULE)
