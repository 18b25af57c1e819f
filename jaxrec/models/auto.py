"""`auto`: a weighted sum of other models' scores. `jaxrec.evaluation.selection` picks the members and the weights.

Prediction: Σ wₘ·(1 + n)^γₘ·scoreₘ, with n the user's number of rows. For ratings and clicks γ is 0 and the weights
add up to 1. For lists, γ keeps members in proportion where one's scores grow with a user's history and another's do
not, and ties go to the more popular item. Each member treats an unknown id in its own way.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models import registry
from jaxrec.models.config import Settings, bounded, configure
from jaxrec.models.contract import TASKS, Model, Newcomers, Params, Query, normal_reach
from jaxrec.models.item_scores import item_scorer

_TIE_BREAK = 1e-5


@dataclasses.dataclass(frozen=True)
class Config:
    """`budget` is in seconds. `models` replaces the candidates, as "ease,ials:rank=32". The fit fills in `blend`."""

    budget: float = bounded(180.0, low=1e-3)
    models: str = ""
    blend: str = ""


class Member(NamedTuple):
    """A model and its settings with every choice made, and its w and γ."""

    model: Model
    config: Any
    params: Params
    weight: float
    power: float


def assemble(
    config: Config, task: str, members: Sequence[Member], data: Dataset, error: float, notes: Mapping[str, Any]
) -> tuple[Config, Params]:
    """The blend's config and params. `error` is its deviation where no member has one; `notes` are for `describe`."""
    listed = [[member.model.name, dataclasses.asdict(member.config)] for member in members]
    weights, powers = np.array([(member.weight, member.power) for member in members], np.float32).T
    own = {str(n): dict(member.params) for n, member in enumerate(members)}
    users = {key: params.pop("users", {}) for key, params in own.items()}
    # One member's item vectors move to where `similar_items` looks for them.
    with_vectors = [params for params in own.values() if "factors" in params.get("items", {})]
    params = {
        "users": users | {"rows": np.float32(data.user_counts)},
        "items": with_vectors[0].pop("items") if with_vectors else {},
        "weights": weights,
        "powers": powers,
        "tie_break": np.float32(_TIE_BREAK * (task == "ranking") * data.item_counts / data.item_counts.max()),
        "error": np.float32(error),
    }
    # At the top level, so that a member's fold-in can replace one entry and leave the rest where they are.
    params |= {f"{n}.{name}": entry for n, entries in own.items() for name, entry in entries.items()}
    return dataclasses.replace(config, blend=json.dumps({"members": listed, "notes": notes})), params


@functools.lru_cache(maxsize=32)
def _settings(blend: str, task: str) -> list[tuple[Model, Settings]]:
    members = [(registry.get(name), fields) for name, fields in json.loads(blend)["members"]]
    return [(model, Settings.of(configure(model.config, fields), task)) for model, fields in members]


def _members(config: Settings, params: Params) -> Iterator[tuple[Model, Settings, Params]]:
    for n, (model, settings) in enumerate(_settings(config.blend, config.task)):
        own = {name.removeprefix(f"{n}."): entry for name, entry in params.items() if name.startswith(f"{n}.")}
        yield model, settings, {"items": params["items"], **own, "users": params["users"][str(n)]}


def _weighted(config: Settings, params: Params, query: Query, scorer: Callable[[Model], Any]) -> Array:
    weights = params["weights"][:, None] * (1 + params["users"]["rows"][query.user]) ** params["powers"][:, None]
    scores = [scorer(model)(settings, own, query) for model, settings, own in _members(config, params)]
    return sum((weight * score.T).T for weight, score in zip(weights, scores, strict=True))  # type: ignore[return-value]


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    return _weighted(config, params, query, lambda model: model.score_pairs) + params["tie_break"][query.item]


def _score_items(config: Settings, params: Params, query: Query) -> Array:
    item_slots = len(params["tie_break"])
    return _weighted(config, params, query, lambda model: item_scorer(model, item_slots)) + params["tie_break"]


def _deviation(config: Settings, params: Params, query: Query) -> Array:
    for model, settings, own in _members(config, params):
        if model.deviation is not None:
            return model.deviation(settings, own, query)
    return jnp.full(len(query.user), params["error"])


def _reach(config: Settings, params: Params, share: float) -> float:
    for model, settings, own in _members(config, params):
        if model.deviation is not None:
            return (model.reach or normal_reach)(settings, own, share)
    return normal_reach(config, params, share)


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, Any]:
    rows: dict[str, Any] = {"rows": np.bincount(newcomers.owner, minlength=len(newcomers.users))}
    shared: Params = {}
    for n, (model, settings, own) in enumerate(_members(config, params)):
        if model.fold_in is None:
            raise UserError(f"auto chose {model.name}, which cannot fold users in. Train it again with their rows.")
        rows[str(n)] = dict(model.fold_in(settings, own, newcomers))
        shared |= {f"{n}.{name}": entry for name, entry in rows[str(n)].pop("shared", {}).items()}
    return rows | {"shared": shared}


def _describe(config: Settings, params: Params) -> dict[str, Any]:
    return json.loads(config.blend)["notes"]


def _no_stages(config: Settings) -> Any:
    raise UserError("auto chooses its own models and settings, so there is nothing to tune. Give it a larger budget.")


AUTO = Model(
    name="auto",
    summary="Tries the models that suit the data within a time budget, and blends the best",
    config=Config(),
    tasks=TASKS,
    stages=_no_stages,
    score_pairs=_score_pairs,
    score_items=_score_items,
    fold_in=_fold_in,
    deviation=_deviation,
    reach=_reach,
    describe=_describe,
    uses=("trust", "reviews", "items", "context", "timestamps"),
)
MODELS = (AUTO,)
