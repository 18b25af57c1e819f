"""CDAECF."""

import dataclasses
import warnings
from typing import Any, Literal

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_text
from jaxrec.errors import UnsuitableData
from jaxrec.models import factors
from jaxrec.models.cdaecf import autoencoder, reading
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Model, Stage


@dataclasses.dataclass(frozen=True)
class AutoencoderConfig:
    rank: int = 64
    epochs: int = 100
    patience: int = 8
    batch_size: int = 128
    learning_rate: float = 0.005
    reg: float = 6.0
    bias_reg: float = 0.0
    noise: float = bounded(0.5, high=0.95)
    shown_weight: float = bounded(1.0, 1e-3, 1)
    zero_weight: float = bounded(0.3, high=1)
    activation: Literal["tanh", "sigmoid"] = "tanh"
    normalise_input: bool = True
    biases: bool = True
    binary: bool = True
    user_input: bool = False
    user_reg: float = 30.0
    averaging: float = bounded(0.7, high=0.99)


@dataclasses.dataclass(frozen=True)
class Config(AutoencoderConfig):
    user_input: bool = True
    text: Literal["any", "reviews", "items", "no"] = "any"
    text_weight: float = 0.05
    document: Literal["mean", "sequence"] = "mean"
    standardise_text: bool = True
    shuffle_text: bool = False
    word_rank: int = bounded(32, 1, 1024)
    word_epochs: int = bounded(3, 1, 1000)
    kernels: int = bounded(40, 1, 4096)
    reader_epochs: int = bounded(5, 1, 1000)


def _settle(config: Settings, data: Dataset) -> dict[str, Any]:
    if config.text_weight == 0 or config.text == "no":
        return {"text": "no", "text_weight": 0.0}
    for source in ("reviews", "items") if config.text == "any" else (config.text,):
        texts = data.review if source == "reviews" else item_text(data)
        if texts is not None and texts.str.strip().str.len().any():
            return {"text": source}
    if config.text != "any":
        raise UnsuitableData(f"text={config.text} was asked for, and {data.name} has no such text. Leave text unset.")
    warnings.warn(
        "cdaecf found neither reviews nor item text, so it trains its autoencoder alone. "
        "Give reviews in a column named review, or item text with items= or --items.",
        stacklevel=4,
    )
    return {"text": "no", "text_weight": 0.0}


def _stages(config: Settings) -> tuple[Stage, ...]:
    return (*(reading.STAGES if config.text_weight else ()), autoencoder.STAGE)


DAE = Model(
    name="dae",
    summary="Denoising autoencoder over each user's ratings",
    config=AutoencoderConfig(),
    tasks=("rating", "ranking"),
    stages=(autoencoder.STAGE,),
    score_pairs=factors.score_pairs,
    vectors=factors.vectors,
    fold_in=autoencoder.fold_in,
)
CDAECF = dataclasses.replace(
    DAE, name="cdaecf", config=Config(), stages=_stages, settle=_settle, uses=("reviews", "items")
)
MODELS = (CDAECF, DAE)
