"""DRAAT: attention over a user's past items, their attributes and trusted users (Zhang, Niu, Yao and Zhang).

Prediction, as published: sigmoid(tower([p̃ᵤ ⊙ q̃ᵣ; MLP([pᵤ; qᵣ])])), where p̃ mixes in the trusted users and q̃ the
history. The four embeddings start from denoising autoencoders.
Prediction, by default: p̃ᵤ·q̃ᵣ + bᵣ + the tower. The first autoencoder alone gives p, q and b, and the attentions and
the tower start as no change to it. Validation rows choose how much of each stays.
Lists are retrieved by the autoencoder and rescored by the network. An unknown user is served by popularity.
"""

import dataclasses

from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Model, Stage
from jaxrec.models.draat import embeddings, explaining, settings, training, trust


@dataclasses.dataclass(frozen=True)
class Config(settings.Shared):
    # Trust. `trust_weight` is the paper's 1 − α.
    trust_weight: float = bounded(0.25, high=1)
    friends: int = bounded(16, low=1, high=256)
    implicit_trust: bool = False
    trust_threshold: float = bounded(0.0, high=1)
    # The network. `history_weight` is the paper's 1 − φ, and `smoothing` its λ.
    history_weight: float = bounded(0.4, high=1)
    attribute_attention: bool = True
    item_attention: bool = True
    trust_attention: bool = True
    attention_width: int = bounded(16, low=1, high=512)
    smoothing: float = bounded(0.7, high=1)
    hidden: tuple[int, ...] = bounded((128, 64, 32, 5), high=4096)
    dropout: float = bounded(0.2, high=0.95)
    # How much of each residual part stays.
    trust_share: float | None = None
    history_share: float | None = None
    tower_share: float | None = None


_USERS, _SHORTLISTS = embeddings.stages("trust_weight")
_NETWORK = training.stage(explaining.DESIGN, Config)
_PUBLISHED = {"rank": 32, "attention_width": 32, "learning_rate": 0.01, "trust_weight": 0.3, "implicit_trust": True}


def _stages(config: Settings) -> list[Stage]:
    stages = [trust.STAGE, _USERS, *(() if config.residual else embeddings.OTHERS), _SHORTLISTS]
    return [*stages, _NETWORK] if config.rescored else stages


DRAAT = Model(
    name="draat",
    summary="Attention over past items, their attributes and trusted users",
    stages=_stages,
    explain=explaining.explain,
    uses=("trust", "items"),
    needs=("trust",),
    switches={"trust": "trust_weight"},
    space=settings.SPACE | {"trust_weight": Range(0.05, 0.6)},
    **settings.model_fields(explaining.DESIGN, Config(), _PUBLISHED | {"trust_threshold": 0.1}),
)
MODELS = (DRAAT,)
