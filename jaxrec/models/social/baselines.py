"""Plain matrix factorisation, and four published ways of adding trust links to it.

Prediction: μ + σ·(bᵤ + bᵢ + pᵤ·qᵢ). Objective: that of `objective`, plus, with T(u) the users whom u trusts:

- `svd`, `pmf`, `lfm`: nothing. They differ in how the penalty grows with a row's count, and in the ranking loss.
- `soreg` (Ma et al. 2011): trust_weight·Σ_{v∈T(u)} agreement(u, v)·‖pᵤ − pᵥ‖².
- `social-mf` (Jamali and Ester 2010): trust_weight·‖pᵤ − the mean of pᵥ over T(u)‖².
- `trust-mf` (Yang et al. 2013): trust_weight·(Σ (1 − pᵤ·xᵥ)² + ‖x‖²), over each link as seen from both of its ends.
- `trust-svd` (Guo, Zhang and Yorke-Smith 2015): pᵤ is the user's own part plus a sum of learnt vectors over the items
  they rated, another over T(u) and another over those who trust them, each divided by the root of its size.

Update: ridge sweeps, or Adam on sampled negatives for ranking.
An id with no data is predicted from the mean and the other id's bias; a user with only links, from the links too.
"""

import dataclasses
from typing import Any, Literal

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import friends, newcomers
from jaxrec.models.common.matrices import trust_matrix
from jaxrec.models.conf_smf import FactorConfig
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Newcomers, Params
from jaxrec.models.social import family
from jaxrec.models.social.objective import Terms


@dataclasses.dataclass(frozen=True)
class RankingConfig(FactorConfig):
    """`negatives`, drawn afresh for each row, and `loss` apply to the ranking task."""

    negatives: int = bounded(4, 1, 256)
    loss: Literal["logistic", "squared"] = "logistic"


@dataclasses.dataclass(frozen=True)
class SoRegConfig(FactorConfig):
    trust_weight: float = 0.1
    bias_tie: float = 0.1


@dataclasses.dataclass(frozen=True)
class SocialMFConfig(RankingConfig):
    trust_weight: float = 1.0
    bias_tie: float = 0.1


@dataclasses.dataclass(frozen=True)
class TrustMFConfig(FactorConfig):
    trust_weight: float = 0.3


@dataclasses.dataclass(frozen=True)
class TrustSVDConfig(FactorConfig):
    """`set_reg` and `set_bias_reg` are the penalties on the summed vectors; `trust_weight` scales the trust sums."""

    solver: Literal["ridge"] = "ridge"
    trust_weight: float = 0.3
    set_reg: float = 70.0
    set_bias_reg: float = 50.0


def _plain(config: Settings, data: Dataset, earlier: Any) -> Terms:
    return Terms()


def _mean_weight(data: Dataset) -> dict[str, Any]:
    """Lets fold-in scale new links' weights as `trust_matrix` does."""
    return {"link_unit": np.float32(data.trust.weight.mean() if data.trust and len(data.trust.weight) else 1)}


def _soreg(config: Settings, data: Dataset, earlier: Any) -> Terms:
    ties = config.trust_weight * friends.agreement(data, trust_matrix(data))
    return Terms(ties=ties, bias_tie=config.bias_tie * config.biases, kept=_mean_weight(data))


def _fold_in_soreg(config: Settings, params: Params, arrivals: Newcomers) -> Params:
    """The others' ratings are not at hand, so each link has the agreement of uncorrelated users, ½."""
    owner, other, weight = newcomers.links_both_ways(arrivals)
    ties = owner, other, config.trust_weight * weight / params["link_unit"] / 2
    return newcomers.solve(config, params, arrivals, **newcomers.tied(params, arrivals, ties, config.bias_tie))


def _by_size(matrix: sparse.csr_array, power: float) -> sparse.csr_array:
    """Each row over a power of its sum."""
    total = matrix.sum(axis=1)
    return sparse.csr_array(sparse.diags_array(np.where(total > 0, total, 1) ** -power) @ matrix)


def _social_mf(config: Settings, data: Dataset, earlier: Any) -> Terms:
    ties = config.trust_weight * _by_size(trust_matrix(data), 1.0)
    return Terms(ties=ties, averaged=True, bias_tie=config.bias_tie * config.biases)


def _fold_in_social_mf(config: Settings, params: Params, arrivals: Newcomers) -> Params:
    owner, other, weight = arrivals.links.touching(arrivals.users)
    ties = owner, other, config.trust_weight * weight / newcomers.totals(arrivals, owner, weight)[owner]
    return newcomers.solve(config, params, arrivals, **newcomers.tied(params, arrivals, ties, config.bias_tie))


def _trust_mf(config: Settings, data: Dataset, earlier: Any) -> Terms:
    if not config.trust_weight:
        return Terms()
    links = config.trust_weight * trust_matrix(data)
    return Terms(links=sparse.hstack([links, links.T], format="coo"), kept=_mean_weight(data))


def _far_ends(params: Params, arrivals: Newcomers) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For links from the newcomers, then to them: (owner, the other user's vector in that role, weight)."""
    roles = {"as_trustee": True, "as_truster": False}
    found = {role: arrivals.links.touching(arrivals.users, outgoing=outgoing) for role, outgoing in roles.items()}
    return [
        (owner, params["users"][role][other], weight / params["link_unit"])
        for role, (owner, other, weight) in found.items()
    ]


def _fold_in_trust_mf(config: Settings, params: Params, arrivals: Newcomers) -> Params:
    if not config.trust_weight:
        return newcomers.solve(config, params, arrivals)
    owner, vectors, weight = map(np.concatenate, zip(*_far_ends(params, arrivals), strict=True))
    return newcomers.solve(config, params, arrivals, links=(owner, vectors, config.trust_weight * weight))


def _trust_svd(config: Settings, data: Dataset, earlier: Any) -> Terms:
    links = trust_matrix(data)
    sets = [config.trust_weight * _by_size(way, 0.5) for way in (links, links.T.tocsr())]
    return Terms(sets=sparse.hstack(sets, format="coo"), kept=_mean_weight(data))


def _fold_in_trust_svd(config: Settings, params: Params, arrivals: Newcomers) -> Params:
    def summed(owner: np.ndarray, vectors: np.ndarray, weight: np.ndarray) -> np.ndarray:
        share = weight / np.sqrt(newcomers.totals(arrivals, owner, weight)[owner])
        return newcomers.totals(arrivals, owner, share[:, None] * vectors)

    centre = summed(arrivals.owner, params["items"]["as_rated"][arrivals.rows.item], np.ones(len(arrivals.owner)))
    centre += config.trust_weight * sum(summed(*way) for way in _far_ends(params, arrivals))
    return newcomers.solve(config, params, arrivals, centre=centre)


_RANKING: dict[str, Any] = {
    "solver": "adam",
    "rank": 32,
    "epochs": 100,
    "patience": 8,
    "reg": 3.0,
    "reg_per_rating": 0.0,
}
_RANKS: dict[str, Any] = {"tasks": ("rating", "click", "ranking"), "task_defaults": {"ranking": _RANKING}}
_TRUSTS: dict[str, Any] = {"uses": ("trust",), "needs": ("trust",), "switches": {"trust": "trust_weight"}}
_ANY_TASK_SPACE = {"reg": Range(0.1, 60.0, log=True)}
_TIES_SPACE = {"trust_weight": Range(0.01, 30.0, log=True), "bias_tie": Range(0.0, 1.0)}

MODELS = (
    family.model(
        _plain,
        name="svd",
        summary="Biased matrix factorisation, with the biases' penalties estimated from the data",
        config=FactorConfig(),
    ),
    family.model(
        _plain,
        name="pmf",
        summary="Probabilistic matrix factorisation: one Gaussian prior for every row",
        config=RankingConfig(reg=15.0, reg_per_rating=0.0, loss="squared"),
        space=_ANY_TASK_SPACE | {"reg_per_rating": (0.0,)},
        tasks=_RANKS["tasks"],
        task_defaults={"ranking": _RANKING | {"reg": 2.0, "learning_rate": 0.003}},
    ),
    family.model(
        _plain,
        name="lfm",
        summary="The latent factor model, whose penalty grows with each rating",
        config=RankingConfig(reg=8.0, reg_per_rating=0.06),
        space=_ANY_TASK_SPACE,
        **_RANKS,
    ),
    family.model(
        _soreg,
        name="soreg",
        summary="Matrix factorisation that ties each user to each user they trust",
        config=SoRegConfig(),
        fold_in=_fold_in_soreg,
        shares_rows=None,
        presets={"paper": family.PAPER | {"trust_weight": 0.001}},
        space=_TIES_SPACE,
        **_TRUSTS,
    ),
    family.model(
        _social_mf,
        name="social-mf",
        summary="Matrix factorisation that ties each user to the mean of those they trust",
        config=SocialMFConfig(),
        fold_in=_fold_in_social_mf,
        space=_ANY_TASK_SPACE | _TIES_SPACE,
        **_RANKS | _TRUSTS,
    ),
    family.model(
        _trust_mf,
        name="trust-mf",
        summary="Ratings and trust links factorised with shared user factors",
        config=TrustMFConfig(),
        fold_in=_fold_in_trust_mf,
        presets={"paper": family.PAPER | {"trust_weight": 0.01}},
        space={"trust_weight": Range(0.01, 10.0, log=True)},
        **_TRUSTS,
    ),
    family.model(
        _trust_svd,
        name="trust-svd",
        summary="SVD++ with the users whom one trusts, and is trusted by, as further sets",
        config=TrustSVDConfig(),
        fold_in=_fold_in_trust_svd,
        space={name: Range(3.0, 300.0, log=True) for name in ("set_reg", "set_bias_reg")}
        | {"trust_weight": Range(0.0, 2.0)},
        **_TRUSTS,
    ),
)
