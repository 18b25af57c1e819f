"""The settings and the `Model` fields that DRAAT shares with `nais` and `conv-fm`."""

import dataclasses
import functools
from typing import Any

from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.draat import scoring

SPACE = {"reg": Range(1.0, 12.0, log=True), "rank": (32, 64, 128), "noise": Range(0.3, 0.7)}
FINE_TUNED = {
    "residual": False,
    "reg": 3.0,
    "noise": 0.5,
    "encoder_epochs": 10,
    "encoder_learning_rate": 0.03,
    "epochs": 30,
    "patience": 4,
    "rescored": 200,
}
_PENALTIES = Unimodal((2.0, 0.4, 0.8, 1.4, 2.8, 4.0, 6.0, 12.0, 24.0))
_SHARES = Unimodal((0.25, 0.05, 0.5, 1.0))


@dataclasses.dataclass(frozen=True)
class Shared:
    residual: bool = True
    rank: int = 64
    # The autoencoders.
    encoder_epochs: int = bounded(25, low=1)
    encoder_learning_rate: float = 0.025
    encoder_batch_size: int = bounded(128, low=1)
    reg: float | None = None
    noise: float = bounded(0.4, low=0.01, high=0.99)
    max_history: int = bounded(64, low=2, high=4096)
    min_count: int = bounded(2, low=1)
    core_attributes: bool = False
    # The network.
    attention_history: int = bounded(32, low=2, high=1024)
    negatives: int = bounded(4, low=1, high=64)
    epochs: int = 4
    patience: int = 2
    learning_rate: float = 0.003
    batch_size: int = 32
    network_reg: float = 1.0
    rescored: int = bounded(48, high=4096)  # 0 keeps the autoencoder's lists, and trains no network


def _settle(config: Settings, data: Any) -> dict[str, float]:
    return {} if config.rescored else dict.fromkeys(scoring.shares(config), 0.0)


def model_fields(design: scoring.Design, config: Shared, paper: dict[str, Any]) -> dict[str, Any]:
    shares = [field.name for field in dataclasses.fields(config) if field.name.endswith("_share")]
    return {
        "config": config,
        "tasks": ("ranking",),
        "score_pairs": functools.partial(scoring.score_pairs, design),
        "score_items": functools.partial(scoring.score_items, design),
        "fold_in": scoring.fold_in,
        "describe": scoring.describe,
        "settle": _settle,
        "presets": {"paper": FINE_TUNED | dict.fromkeys(shares, 1.0) | paper},
        # The shares come first, while the stages that they reuse are still kept.
        "choices": dict.fromkeys(shares, _SHARES) | {"reg": _PENALTIES},
    }
