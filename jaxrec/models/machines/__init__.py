"""CFM, a factorisation machine with cross layers, and its baselines FM and NFM.

A row's features are its user, its item, the item's attributes and the context, with values xᵢ and vectors vᵢ:

    x₀ = ½[(Σ xᵢvᵢ)² − Σ (xᵢvᵢ)²]        ŷ = w₀ + Σ wᵢxᵢ + head(x₀)

CFM's head is h·x_L, after layers x_{l+1} = x₀ (x_l·w_l) + b_l + x_l. NFM's is an MLP, and FM's the plain sum. An
unknown user, item or context value gets the mean vector of its kind.

References: Wu and Li (2020), DOI 10.11907/rjdk.191717; He and Chua (2017), "Neural Factorization Machines for Sparse
Predictive Analytics"; Rendle (2010), "Factorization Machines".
"""

import dataclasses
from typing import Literal

from jaxrec.data.dataset import Dataset
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Model, always
from jaxrec.models.machines import folding, network, training


@dataclasses.dataclass(frozen=True)
class Config:
    """The defaults are those for clicks; `task_defaults` has the changes for ratings and ranking.

    Attributes:
        batch_size: None gives an epoch 200 to 400 steps, with 64 to 4,096 rows in each.
        loss: for clicks and ranking; ratings always use "squared". For clicks, "softmax" is "logistic".
        reg: the L2 penalty on a feature's vector, against the loss summed over rows. `bias_reg` is on its weight.
        head_reg: the L2 penalty on the head, against the mean loss.
        dropout: on x₀, except in ranking.
        feature_dropout: the chance that a row loses a context value or an attribute.
        averaging: the model is a mean of the weights after each epoch, an older one counting this much less.
        negatives: items set against each row in ranking. The softmax shares them among rows.
    """

    rank: int = 64
    epochs: int = 40
    patience: int = 5
    batch_size: int | None = None
    learning_rate: float = 0.015
    loss: Literal["squared", "logistic", "softmax"] = "logistic"
    reg: float | None = None
    bias_reg: float = 2.0
    head_reg: float = 0.0
    dropout: float = bounded(0.3, high=0.95)
    feature_dropout: float = bounded(0.15, high=0.95)
    averaging: float = bounded(0.75, high=0.99)
    negatives: int = bounded(64, 1, 4096)


@dataclasses.dataclass(frozen=True)
class CrossConfig(Config):
    """`layers` is L, and 0 gives FM. `squash` bounds each layer's x_l·w_l."""

    layers: int = bounded(4, 0, 32)
    squash: bool = True


@dataclasses.dataclass(frozen=True)
class NeuralConfig(Config):
    """`hidden` has the MLP's widths. With `shortcut` the MLP starts at zero and adds to FM's score."""

    hidden: tuple[int, ...] = bounded((64,), 1, 4096)
    shortcut: bool = True


def _settle(config: Settings, data: Dataset) -> dict[str, int]:
    return {"batch_size": config.batch_size or min(max(1 << (data.size // 400).bit_length(), 64), 4096)}


_PAPER = {"rank": 64, "loss": "squared", "negatives": 2, "learning_rate": 0.001, "averaging": 0}
_PAPER |= dict.fromkeys(("reg", "bias_reg", "head_reg", "dropout", "feature_dropout"), 0)

FM = Model(
    name="fm",
    summary="Factorisation machine over the user, the item, its attributes and the context",
    config=Config(),
    tasks=("click", "rating", "ranking"),
    stages=(training.NETWORK,),
    score_pairs=network.score_pairs,
    score_items=network.score_items,
    fold_in=folding.fold_in,
    uses=("items", "context"),
    shares_rows=always,
    presets={"paper": _PAPER},
    task_defaults={
        "rating": {
            "loss": "squared",
            "reg": 12.0,
            "bias_reg": 4.0,
            "dropout": 0.0,
            "feature_dropout": 0.0,
            "head_reg": 0.003,
            "learning_rate": 0.005,
        },
        "ranking": {"loss": "softmax", "reg": 6.0, "head_reg": 0.1, "learning_rate": 0.004},
    },
    settle=_settle,
    choices={"reg": Unimodal((1.5, 6.0, 24.0))},
    space={
        "learning_rate": Range(0.002, 0.03, log=True),
        "reg": Range(0.3, 50.0, log=True),
        "bias_reg": Range(0.3, 30.0, log=True),
        "dropout": Range(0.0, 0.6),
        "feature_dropout": Range(0.0, 0.4),
    },
)
NFM = dataclasses.replace(
    FM,
    name="nfm",
    summary="Neural factorisation machine: an MLP over the pooled pairs of features",
    config=NeuralConfig(dropout=0.15, head_reg=0.001),  # dropout ahead of a ReLU skews the predicted chances
    presets={"paper": _PAPER | {"shortcut": False, "hidden": (64,)}},
    # A list takes a product with every item for each hidden unit.
    task_defaults={**FM.task_defaults, "ranking": {**FM.task_defaults["ranking"], "hidden": (8,), "head_reg": 0.02}},
    space={**FM.space, "head_reg": Range(1e-6, 1.0, log=True)},
)
CFM = dataclasses.replace(
    NFM,
    name="cfm",
    summary="Factorisation machine with cross layers, over the user, the item, its attributes and the context",
    config=CrossConfig(),
    presets={"paper": _PAPER | {"squash": False}},
    task_defaults=FM.task_defaults,
)
MODELS = (CFM, FM, NFM)
