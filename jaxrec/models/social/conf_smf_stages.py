"""The functions of `jaxrec.models.conf_smf` as a `Model`, and the three baselines that are parts of it.

Weighting high ratings more pushes every prediction up, so the default ends by fitting the biases again without weights.
An id with no data is predicted from the mean and the other id's bias.

`cune-mf` has c = 1. `imf` also takes the most similar raters as friends. `cfi` has none, and c = 1 + a·r.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.models import conf_smf
from jaxrec.models.common import factors, friends, newcomers
from jaxrec.models.common.biases import fit_biases
from jaxrec.models.common.matrices import owner_means
from jaxrec.models.conf_smf import Config
from jaxrec.models.config import Range
from jaxrec.models.contract import Newcomers, Params, Parts, Stage, warn_unless_loss_is
from jaxrec.models.social import family, sweeps
from jaxrec.models.social.objective import Terms

_ROWS_AT_ONCE = 1 << 16


def _weighs(config: Any) -> bool:
    return bool(config.confidence) or config.parts.confidence is not conf_smf.confidence


def terms(config: Any, data: Dataset, earlier: Mapping[str, Any]) -> Terms:
    found = earlier.get("friends")
    weights, unit = conf_smf.weigh(config, data, config.parts.confidence)
    weighing = {"scale": np.array(data.scale, np.float32), "unit": np.float32(unit)}
    return Terms(
        confidence=weights if _weighs(config) else None,
        ties=None if found is None else friends.ties_to(found, config.friend_weight),
        bias_tie=config.bias_tie * config.biases,
        friends=found,
        kept={"users": {} if found is None else {"friends": found}, "confidence": weighing},
    )


def _refit(config: Any, data: Dataset, earlier: Mapping[str, Any]) -> Params:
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


def _refits(config: Any) -> bool:
    return bool(config.refit_biases and config.biases and _weighs(config))


def _before(config: Any) -> tuple[Stage, ...]:
    if not config.friend_weight:
        return ()
    return (friends.WALKS, friends.SEMANTIC_FRIENDS) if config.friends_by == "walks" else (friends.SIMILAR_RATERS,)


def _stages(config: Any) -> list[Stage]:
    return [*_before(config), *family.stages(terms, config), *([_REFIT] if _refits(config) else [])]


def _friends_of(params: Params, arrivals: Newcomers) -> np.ndarray:
    """A known user's friends. Finding them takes walks, so a newcomer's are the users they are linked with."""
    found = params["users"]["friends"][arrivals.users]
    owner, other, _ = newcomers.links_both_ways(arrivals)
    owner, other = np.divmod(np.unique(owner.astype(np.int64) << 32 | other), 1 << 32)
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    keep = (place < found.shape[1]) & (found[owner, 0] < 0)
    found[owner[keep], place[keep]] = other[keep]
    return found


def _fold_in(config: Any, params: Params, arrivals: Newcomers) -> dict[str, np.ndarray]:
    warn_unless_loss_is(config, conf_smf.loss)
    weighing, owner = params["confidence"], arrivals.owner
    rating = conf_smf.positive(arrivals.rating, weighing["scale"])
    weight = np.asarray(config.parts.confidence(config, rating, owner_means(owner, rating))) / weighing["unit"]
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
        name=name,
        summary=summary,
        config=config,
        stages=_stages,
        presets={"paper": paper},
        fold_in=_fold_in,
        parts=Parts(loss=conf_smf.loss, optimizer=conf_smf.optimizer, confidence=conf_smf.confidence),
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
