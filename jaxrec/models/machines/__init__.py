"""CFM, and its baselines FM and NFM."""

import dataclasses
from typing import Literal

from jaxrec.data.dataset import Dataset
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Model
from jaxrec.models.machines import folding, network, training


@dataclasses.dataclass(frozen=True)
class Config:
    rank: int = 64
    epochs: int = 40
    patience: int = 4
    batch_size: int | None = None
    learning_rate: float = 0.005
    loss: Literal["squared", "logistic", "softmax"] = "logistic"
    reg: float = 0.1
    bias_reg: float = 0.1
    head_reg: float = 0.0
    dropout: float = bounded(0.2, high=0.95)
    feature_dropout: float = bounded(0.0, high=0.95)
    averaging: float = bounded(0.7, high=0.99)
    negatives: int = bounded(64, 1, 4096)
    spread: float = 0.02
    b2: float = 0.999
    jitter: float = 0.0


@dataclasses.dataclass(frozen=True)
class CrossConfig(Config):
    layers: int = bounded(4, 0, 32)
    squash: bool = True


@dataclasses.dataclass(frozen=True)
class NeuralConfig(Config):
    hidden: tuple[int, ...] = bounded((64,), 1, 4096)
    shortcut: bool = True


def _settle(config: Settings, data: Dataset) -> dict[str, int]:
    """A power of two that gives an epoch 200 to 400 steps, within bounds."""
    return {"batch_size": config.batch_size or min(max(1 << (len(data) // 400).bit_length(), 64), 4096)}


FM = Model(
    name="fm",
    summary="Factorisation machine over the user, the item, its attributes and the context",
    config=Config(),
    tasks=("click", "rating", "ranking"),
    stages=(training.NETWORK,),
    score_pairs=network.score_pairs,
    score_items=network.score_items,
    settle=_settle,
    fold_in=folding.fold_in,
    uses=("items", "context"),
    task_defaults={
        "rating": {"loss": "squared", "reg": 12.0, "bias_reg": 4.0, "dropout": 0.0, "head_reg": 0.1},
        "ranking": {"loss": "softmax", "reg": 10.0, "head_reg": 0.1},
    },
)
NFM = dataclasses.replace(FM, name="nfm", config=NeuralConfig())
CFM = dataclasses.replace(FM, name="cfm", config=CrossConfig())
MODELS = (CFM, FM, NFM)
