"""An ensemble: a weighted sum of other models' scores, which scores, saves and folds users in like any of them.

Prediction: Σ wₘ·(1 + n)^γₘ·scoreₘ, with n the user's number of rows. For ratings and clicks γ is 0 and the weights
add up to 1. For lists, γ keeps members in proportion where one's scores grow with a user's history and another's do
not, and ties go to the more popular item. Each member treats an unknown id in its own way.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models.common.item_scores import item_scorer
from jaxrec.models.config import Settings, bounded
from jaxrec.models.contract import TASKS, Model, Newcomers, Params, Query, Refit, Trained, normal_half_width

_TIE_BREAK = 1e-5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Members:
    """What the ensemble's functions get as `config`: each member's model and settings."""

    models: tuple[Model, ...] = dataclasses.field(metadata={"static": True})
    settings: tuple[Settings, ...]

    @property
    def task(self) -> str:
        return self.settings[0].task


def assemble(members: Sequence[Trained], weights: Any, powers: Any, data: Dataset, error: float) -> Trained:
    """The ensemble of `members`, with each one's w and γ. `error` is its deviation where no member has one."""
    config = Members(tuple(member.model for member in members), tuple(member.config for member in members))
    own = {str(n): dict(member.params) for n, member in enumerate(members)}
    params = {
        "users": {key: params.pop("users", {}) for key, params in own.items()} | {"rows": np.float32(data.user_counts)},
        "members": own,
        "weights": np.float32(weights),
        "powers": np.float32(powers),
        "tie_break": np.float32(_TIE_BREAK * (config.task == "ranking") * data.item_counts / data.item_counts.max()),
        "error": np.float32(error),
    }
    return Trained(ENSEMBLE, config, params)


def for_repeats(params: Params) -> Params:
    """With the w and γ for lists that may repeat a user's items, where those are not the usual ones."""
    return params | params.get("for_repeats", {})


def members_of(config: Members, params: Params) -> list[Trained]:
    return [
        Trained(model, settings, params["members"][str(n)] | {"users": params["users"][str(n)]})
        for n, (model, settings) in enumerate(zip(config.models, config.settings, strict=True))
    ]


def _weighted(config: Members, params: Params, query: Query, scorer: Callable[[Model], Any]) -> Array:
    weights = params["weights"][:, None] * (1 + params["users"]["rows"][query.user]) ** params["powers"][:, None]
    scores = [scorer(model)(settings, own, query) for model, settings, own in members_of(config, params)]
    return sum((weight * score.T).T for weight, score in zip(weights, scores, strict=True))  # type: ignore[return-value]


def _score_pairs(config: Any, params: Params, query: Query) -> Array:
    return _weighted(config, params, query, lambda model: model.score_pairs) + params["tie_break"][query.item]


def _score_items(config: Any, params: Params, query: Query) -> Array:
    item_slots = len(params["tie_break"])
    return _weighted(config, params, query, lambda model: item_scorer(model, item_slots)) + params["tie_break"]


def _deviation(config: Any, params: Params, query: Query) -> Array:
    for model, settings, own in members_of(config, params):
        if model.deviation is not None:
            return model.deviation(settings, own, query)
    return jnp.full(len(query.user), params["error"])


def _half_width(config: Any, params: Params, share: float) -> float:
    for model, settings, own in members_of(config, params):
        if model.deviation is not None:
            return (model.half_width or normal_half_width)(settings, own, share)
    return normal_half_width(config, params, share)


def _fold_in(config: Any, params: Params, newcomers: Newcomers) -> Refit:
    rows: dict[str, Any] = {"rows": np.bincount(newcomers.owner, minlength=len(newcomers.users))}
    shared = {}
    for n, (model, settings, own) in enumerate(members_of(config, params)):
        if model.fold_in is None:
            raise UserError(f"auto chose {model.name}, which cannot fold users in. Train it again with their rows.")
        rows[str(n)], shared[str(n)] = Refit.of(model.fold_in(settings, own, newcomers))
    return Refit(rows, {"members": shared})


@dataclasses.dataclass(frozen=True)
class Config:
    """`budget` is in seconds. `models` replaces the candidates, as "ease,ials:rank=32"."""

    budget: float = bounded(180.0, low=1e-3)
    models: str = ""


ENSEMBLE = Model(
    name="auto",
    summary="Tries the models that suit the data within a time budget, and blends the best",
    config=Config(),
    tasks=TASKS,
    stages=(),
    score_pairs=_score_pairs,
    score_items=_score_items,
    fold_in=_fold_in,
    deviation=_deviation,
    half_width=_half_width,
    uses=("trust", "reviews", "items", "context", "timestamps", "weights"),
)
MODELS = (ENSEMBLE,)
