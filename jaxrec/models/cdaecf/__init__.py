"""CDAECF, a denoising autoencoder whose input for each user starts from their reviews, and its baseline DAE.

    Uᵤ starts at text_weight · CNN(word vectors of u's text)
    hidden = f(W x̃ᵤ + Uᵤ + b)        output = W′ hidden + b′

x̃ᵤ is the user's row with entries hidden at random. The loss is the squared error on the known entries and, for
ranking, on the rest as zeros. DAE has no U. An unknown user has an empty row and the mean text vector.

References: Ma, Wu and Lu, "基于混合神经网络的协同过滤推荐模型"; Wu, DuBois, Zheng and Ester (2016), "Collaborative
Denoising Auto-Encoders for Top-N Recommender Systems".
"""

import dataclasses
import warnings
from typing import Any, Literal

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_text
from jaxrec.errors import UnsuitableData
from jaxrec.models.cdaecf import autoencoder, reading
from jaxrec.models.common import factors
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Model, Stage


@dataclasses.dataclass(frozen=True)
class AutoencoderConfig:
    """The defaults are those for ranking; `task_defaults` has the changes for ratings.

    Attributes:
        rank: the width of the hidden layer.
        batch_size: users in a step, on average. An epoch has at least 8 steps.
        reg: the L2 penalty on W and W′, against the loss summed over entries. `bias_reg` is on b′, `user_reg` on U's
            distance from its start.
        noise: the chance that an entry is hidden from the input.
        shown_weight: the weight in the loss of an entry that was not hidden.
        zero_weight: the weight of an unknown entry, with `binary`.
        normalise_input: whether a row of n entries is divided by √n.
        biases: whether ratings are standardised, and user and item biases taken off, first.
        binary: whether ranking learns who has what. Otherwise it ranks by predicted rating.
        user_input: whether U is trained.
        averaging: the model is a mean of the weights after each epoch, an older one counting this much less.
    """

    rank: int = 64
    epochs: int = 100
    patience: int = 8
    batch_size: int = 128
    learning_rate: float = 0.005
    reg: float | None = None
    bias_reg: float = 0.0
    user_reg: float = 30.0
    noise: float = bounded(0.5, high=0.95)
    shown_weight: float | None = bounded(None, 1e-3, 1)
    zero_weight: float = bounded(0.3, high=1)
    activation: Literal["tanh", "sigmoid"] = "tanh"
    normalise_input: bool = True
    biases: bool = True
    binary: bool = True
    user_input: bool = False
    averaging: float = bounded(0.7, high=0.99)


@dataclasses.dataclass(frozen=True)
class Config(AutoencoderConfig):
    """Adds the text.

    Attributes:
        text: where a user's document comes from. "any" is reviews, or else item text, or else none.
        text_weight: the size of U's start; 0 skips the text.
        document: what the CNN reads: the mean word vector repeated, or the first words in order.
        standardise_text: whether the CNN's input and output are centred and scaled over users.
        shuffle_text: a control that deals the vectors to the wrong users.
    """

    user_input: bool = True
    text: Literal["any", "reviews", "items"] = "any"
    text_weight: float | None = None
    document: Literal["mean", "sequence"] = "mean"
    standardise_text: bool = True
    shuffle_text: bool = False
    word_rank: int = bounded(32, 1, 1024)
    word_epochs: int = bounded(3, 1, 1000)
    kernels: int = bounded(40, 1, 4096)
    reader_epochs: int = bounded(5, 1, 1000)


def _find_text(config: Settings, data: Dataset) -> dict[str, Any]:
    if config.text_weight == 0:
        return {}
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
    return {"text_weight": 0.0}


def _stages(config: Settings) -> tuple[Stage, ...]:
    return (*(reading.STAGES if config.text_weight else ()), autoencoder.STAGE)


_PAPER = {"rank": 60, "epochs": 50, "patience": 0, "noise": 0.3, "shown_weight": 1, "activation": "sigmoid"}
_PAPER |= dict.fromkeys(("normalise_input", "biases", "binary"), False) | {"learning_rate": 0.001}
_PAPER |= dict.fromkeys(("reg", "bias_reg", "user_reg", "averaging"), 0)

DAE = Model(
    name="dae",
    summary="Denoising autoencoder over each user's ratings",
    config=AutoencoderConfig(),
    tasks=("rating", "ranking"),
    stages=(autoencoder.STAGE,),
    score_pairs=factors.score_pairs,
    vectors=factors.vectors,
    fold_in=autoencoder.fold_in,
    presets={"paper": _PAPER},
    task_defaults={"rating": {"reg": 12.0, "bias_reg": 10.0, "shown_weight": 0.3, "averaging": 0.9}},
    choices={"reg": Unimodal((6.0, 2.0, 18.0)), "shown_weight": (1.0, 0.1)},
    space={
        "learning_rate": Range(0.001, 0.02, log=True),
        "reg": Range(0.5, 60.0, log=True),
        "noise": Range(0.1, 0.8),
        "shown_weight": Range(0.01, 1.0, log=True),
        "zero_weight": Range(0.03, 1.0, log=True),
    },
)
CDAECF = dataclasses.replace(
    DAE,
    name="cdaecf",
    summary="Denoising autoencoder whose input for each user starts from a CNN over their reviews",
    config=Config(),
    stages=_stages,
    uses=("reviews", "items"),
    presets={"paper": _PAPER | {"text_weight": 1, "standardise_text": False}},
    settle=_find_text,
    choices={**DAE.choices, "text_weight": Unimodal((0.0, 0.03, 0.1, 0.3))},
)
MODELS = (CDAECF, DAE)
