"""Conf-SMF (Hao, Zhang and Cheng), and the three baselines that are parts of it.

Prediction: μ + σ·(bᵤ + bᵢ + pᵤ·qᵢ); with `preset="paper"`, pᵤ·qᵢ alone.
Objective: that of `objective`, with the confidence c = 1 + confidence × r / r̄ᵤ and with friend_weight·‖pᵤ − p_f‖² for
each of a user's friends f. Friends are the nearest users once skip-gram has embedded random walks over shared items.
Update: ridge sweeps, or minibatch momentum as published. Weighting high ratings more pushes every prediction up, so
the default then fits the biases again without weights.
An id with no data is predicted from the mean and the other id's bias.

`cune-mf` has c = 1. `imf` also takes the most similar raters as friends. `cfi` has none, and c = 1 + a·r.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import jax
import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.team import ALONE, Team
from jaxrec.models.common import factors
from jaxrec.models.common.biases import fit_biases
from jaxrec.models.common.matrices import owner_means
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Newcomers, Params, Stage
from jaxrec.models.social import family, friends, newcomers, objective, sweeps
from jaxrec.models.social.objective import Terms

_ROWS_AT_ONCE = 1 << 16


@dataclasses.dataclass(frozen=True)
class Config(objective.Config):
    """
    Attributes:
        confidence: the paper's a; 0 switches it off.
        relative: whether a rating's confidence is relative to its user's mean.
        unit_confidence: whether confidences are scaled to a mean of 1, so that they leave the penalties' meaning alone.
        refit_biases: whether the biases are fitted again, unweighted, at the end.
        friend_weight: the paper's α; 0 switches friends off, and finds none.
        bias_tie: the share of `friend_weight` that also ties friends' biases.
        friends_by: nearest on random walks, or by the correlation of their ratings.
        walk_epochs: walks from each user.
        walk_rank: the length of a user's skip-gram vector.
        link_share: the probability that a step follows a trust link, in either direction, where the user has one.
    """

    reg: float = 8.5
    confidence: float = 0.3
    relative: bool = True
    unit_confidence: bool = True
    refit_biases: bool = True
    friends: int = bounded(10, 1, 256)
    friend_weight: float = 0.1
    bias_tie: float = 0.5
    friends_by: Literal["walks", "correlation"] = "walks"
    walk_epochs: int = bounded(10, 1, 10_000)
    walk_length: int = bounded(20, 2, 256)
    walk_rank: int = bounded(20, 1, 1024)
    window: int = bounded(5, 1, 256)
    link_share: float = bounded(0.5, high=1)


def confidences(config: Settings, user: np.ndarray, rating: np.ndarray, scale: Any, team: Team = ALONE) -> np.ndarray:
    """c for each row. A `scale` (lowest, highest) that reaches 0 is first moved to start at a fifth of its top."""
    low, high = scale
    positive = np.maximum(rating, low) + (0 if low > 0 else (high - low or 1) / 4 - low)
    return 1 + config.confidence * positive / (owner_means(user, positive, team) if config.relative else 1)


def _weights(config: Settings, data: Dataset) -> tuple[np.ndarray, dict[str, Any]]:
    """Each row's confidence, and what fold-in needs to weigh new rows alike."""
    scale = np.array(data.scale, np.float32)
    weights = confidences(config, data.user, data.labels, scale, data.team)
    unit = np.float32(data.mean(weights) if config.unit_confidence else 1)
    return weights / unit, {"scale": scale, "unit": unit}


def terms(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Terms:
    found = earlier.get("friends")
    weights, weighing = _weights(config, data)
    return Terms(
        confidence=weights if config.confidence else None,
        ties=None if found is None else friends.ties_to(found, config.friend_weight),
        bias_tie=config.bias_tie * config.biases,
        kept={"users": {} if found is None else {"friends": found}, "confidence": weighing},
    )


def _refit(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Params:
    params, added = jax.device_get(earlier["factors"]), terms(config, data, earlier)
    users, items, left = params["users"], params["items"], (data.labels - params["mean"]) / params["scale"]
    for first in range(0, len(data), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        left[rows] -= np.einsum("nk,nk->n", users["factors"][data.user[rows]], items["factors"][data.item[rows]])
    ties = None if added.ties is None else added.bias_tie * sweeps.laplacian(added.ties)
    biases = fit_biases(data, left, earlier["biases"].biases.penalties, ties)
    sides = {"users": users | {"bias": biases.users}, "items": items | {"bias": biases.items}}
    return params | sides | {"mean": params["mean"] + params["scale"] * biases.centre}


_REFIT = Stage("unweighted biases", _refit)


def _refits(config: Settings) -> bool:
    return bool(config.refit_biases and config.biases and config.confidence)


def _before(config: Settings) -> tuple[Stage, ...]:
    if not config.friend_weight:
        return ()
    return (friends.WALKS, friends.SEMANTIC_FRIENDS) if config.friends_by == "walks" else (friends.SIMILAR_RATERS,)


def _after(config: Settings) -> tuple[Stage, ...]:
    return (_REFIT,) if _refits(config) else ()


def _friends_of(params: Params, arrivals: Newcomers) -> np.ndarray:
    """A known user's friends. Finding them takes walks, so a newcomer's are the users they are linked with."""
    found = params["users"]["friends"][arrivals.users]
    owner, other, _ = newcomers.links_both_ways(arrivals)
    owner, other = np.divmod(np.unique(owner.astype(np.int64) << 32 | other), 1 << 32)
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    keep = (place < found.shape[1]) & (found[owner, 0] < 0)
    found[owner[keep], place[keep]] = other[keep]
    return found


def _fold_in(config: Settings, params: Params, arrivals: Newcomers) -> dict[str, np.ndarray]:
    weighing, owner = params["confidence"], arrivals.owner
    weight = confidences(config, owner, arrivals.rating, weighing["scale"]) / weighing["unit"]
    ties: dict[str, Any] = dict.fromkeys(("stiffness", "pull"), np.zeros((1, 1)))
    found = {}
    if config.friend_weight:
        # A user is on average the friend of as many as they have. The -1 of a missing one reads the unknown user.
        found["friends"] = table = _friends_of(params, arrivals)
        pairs = np.arange(table.size) // table.shape[1], table.ravel(), np.full(table.size, 2 * config.friend_weight)
        ties = newcomers.tied(params, arrivals, pairs, config.bias_tie * config.biases)
    found |= newcomers.solve(config, params, arrivals, weight=weight, **ties)
    if _refits(config):
        taste = np.sum(found["factors"][owner] * params["items"]["factors"][arrivals.rows.item], axis=1)
        left = newcomers.totals(arrivals, owner, factors.residuals(params, arrivals) - taste)
        worth = np.bincount(owner, minlength=len(left)) + params["bias_penalty"]
        found["bias"] = (left + ties["pull"][:, -1]) / (worth + ties["stiffness"][:, -1])
    return found


_PAPER = family.PAPER | {
    "confidence": 12.0,
    "unit_confidence": False,
    "refit_biases": False,
    "friend_weight": 0.01,
    "walk_epochs": 30,
    "link_share": 0.0,
    "learning_rate": 0.0004,
}
_UNWEIGHTED = _PAPER | {"confidence": 0.0, "learning_rate": family.PAPER["learning_rate"]}
_FRIENDS_SPACE = {"friend_weight": Range(0.01, 1.0, log=True), "bias_tie": Range(0.0, 2.0)}
_CONFIDENCE_SPACE = {"confidence": Range(0.05, 20.0, log=True)}


def _variant(name: str, summary: str, config: Config, paper: dict[str, Any], **fields: Any) -> Any:
    return family.model(
        terms,
        _before,
        _after,
        name=name,
        summary=summary,
        config=config,
        presets={"paper": paper},
        fold_in=_fold_in,
        shares_rows=lambda config: friends.SIMILAR_RATERS not in _before(config),
        **fields,
    )


MODELS = (
    _variant(
        "conf-smf",
        "Matrix factorisation with rating confidence and friends found by random walks",
        Config(),
        _PAPER,
        uses=("trust",),
        space=_FRIENDS_SPACE | _CONFIDENCE_SPACE,
    ),
    _variant(
        "cune-mf",
        "Matrix factorisation with friends found by random walks",
        Config(confidence=0.0),
        _UNWEIGHTED,
        uses=("trust",),
        space=_FRIENDS_SPACE,
    ),
    _variant(
        "imf",
        "Matrix factorisation that ties each user to the most similar raters",
        Config(confidence=0.0, friends_by="correlation"),
        _UNWEIGHTED | {"friend_weight": 0.001},
        space=_FRIENDS_SPACE,
    ),
    _variant(
        "cfi",
        "Matrix factorisation with more weight on higher ratings",
        Config(reg=11.0, relative=False, friend_weight=0.0),
        _PAPER | {"friend_weight": 0.0, "learning_rate": 0.00015},
        space=_CONFIDENCE_SPACE,
    ),
)
