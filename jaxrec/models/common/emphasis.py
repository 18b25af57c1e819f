"""How much a row or an item counts in a model of lists, from weights, recency and trends.

A row counts weight^weight_power, scaled to a mean of 1 over the training rows, times lag^−recency, scaled to a mean
of 1 over its user's rows. An item's scores are multiplied by its trend to the power `trend`.
"""

from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.log import lags
from jaxrec.data.validation import usual_way
from jaxrec.models.common import trend
from jaxrec.models.config import Settings, Unimodal
from jaxrec.models.contract import Newcomers

CHOICES = {
    "weight_power": Unimodal((0.5, 0.75, 1.0, 0.25, 0.0)),
    "trend": Unimodal((0.5, 1.0, 1.5, 2.0, 3.0, 0.25, 0.0)),
    "recency": Unimodal((0.0, 0.3, 0.6, 1.0)),
}


def settle(config: Settings, data: Dataset) -> dict[str, Any]:
    """0 for each of the model's settings that is left open, where the data gives it nothing to work on."""
    idle = {
        "weight_power": lambda: data.weight is None,
        "trend": lambda: not trend.matters(data),
        "recency": lambda: usual_way(data) == "random",
    }
    return {name: 0.0 for name, value in config.to_dict().items() if value is None and name in idle and idle[name]()}


def weight_scale(config: Settings, data: Dataset) -> np.float32:
    return np.float32(1 if data.weight is None else data.mean(data.weight**config.weight_power))


def by_weight(config: Settings, weight: np.ndarray, scale: Any) -> np.ndarray:
    return (weight**config.weight_power / scale).astype(np.float32)


def by_recency(config: Settings, user: np.ndarray, lag: np.ndarray) -> np.ndarray:
    faded = lag**-config.recency
    return (faded * np.bincount(user)[user] / np.bincount(user, faded)[user]).astype(np.float32)


def of_rows(config: Settings, data: Dataset, *, recency: bool = True) -> np.ndarray:
    """float32 (rows,): how much each training row counts."""
    values = np.ones(len(data), np.float32)
    if data.weight is not None:
        values *= by_weight(config, data.weight, weight_scale(config, data))
    if recency and config.recency:
        values *= data.across_team(lambda rows: by_recency(config, rows.user, lags(rows.user, rows.timestamp)))
    return values


def of_newcomers(config: Settings, newcomers: Newcomers, scale: Any) -> np.ndarray:
    """As `of_rows`. `scale` is the training rows' `weight_scale`."""
    return by_weight(config, newcomers.weight, scale) * by_recency(config, newcomers.owner, newcomers.lag)


def of_items(config: Settings, data: Dataset) -> np.ndarray:
    """float32 (item_slots,): what each item's scores are multiplied by."""
    return np.exp(np.float32(config.trend) * trend.log_gain(data)) if config.trend else np.ones(data.item_slots, "f")
