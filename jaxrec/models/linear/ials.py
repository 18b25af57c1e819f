"""Matrix factorisation for implicit feedback (Hu, Koren and Volinsky 2008).

Prediction: (pᵤ + trust_weight·Σ p_v / (count + 3))·qᵢ, over the users v whom u trusts, if there are links.
Objective: over every user and item, c·(x − pᵤ·qᵢ)², where x = 1 and c = 1 + confidence for a training row, and
x = 0 and c = 1 otherwise; plus (reg + reg_per_rating × count)·‖p‖² for each user and item.
Update: alternating least squares. The sum over all items is pᵀQᵀQp, which is diagonal once both sides are rotated
to the eigenvectors of QᵀQ. What remains is a ridge problem over the user's own rows, for the shared solver.
An unknown user is served by popularity, and an unknown item scores 0.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Stage, always
from jaxrec.ops import layouts, noise
from jaxrec.ops.linalg import to_eigenbasis
from jaxrec.ops.rows import Rows
from jaxrec.ops.solve import solve_rows

Tables = tuple[Array, Array]
_FEW_FRIENDS = 3  # shrinks the mean of fewer friends than about this


@dataclasses.dataclass(frozen=True)
class Config:
    """Set `reg`, `confidence` or `trust_weight` to None for validation rows to choose it."""

    rank: int = 64
    epochs: int = 15
    reg: float | None = 15.0
    reg_per_rating: float = 0.2
    confidence: float | None = bounded(6.0, low=1e-3)
    solver_steps: int = bounded(1, high=32)
    trust_weight: float | None = 0.3


def _prepare(config: Settings, data: Dataset, earlier: Any) -> tuple[Rows, Rows]:
    return layouts.for_solver(data)


def _init(config: Settings, sides: tuple[Rows, Rows], key: Array) -> Tables:
    users, items = (side.counts for side in sides)
    drawn = 0.1 * noise.normal(key, (len(items), config.rank)) * (items[:, None] > 0)
    return jnp.zeros((len(users), config.rank)), drawn


def _target(config: Settings) -> Any:
    """(1 + a)(1 − s)² − s² is a·((1 + a)/a − s)² plus a constant."""
    return 1 + 1 / config.confidence


@jax.jit
def _rotated(config: Settings, own: Array, other: Array) -> tuple[Array, Array, Array]:
    """Both tables in the eigenbasis of the other's Gram matrix, and the penalty on each factor there."""
    own, other, spectrum = to_eigenbasis(own, other)
    return own, other, spectrum + config.reg + factors.SMALLEST_PENALTY


def _solve_side(config: Settings, rows: Rows, own: Array, other: Array) -> Tables:
    own, other, penalty = _rotated(config, own, other)
    terms = {"weight": config.confidence, "start": own, "steps": config.solver_steps}
    return solve_rows(rows, other, _target(config), penalty, per_entry=config.reg_per_rating, **terms), other


def _step(config: Settings, sides: tuple[Rows, Rows], tables: Tables, key: Array) -> tuple[Tables, Info]:
    users, items = _solve_side(config, sides[0], *tables)
    items, users = _solve_side(config, sides[1], items, users)
    return (users, items), {}


def _export(config: Settings, sides: tuple[Rows, Rows], tables: Tables) -> Params:
    users, items, penalty = _rotated(config, *tables)
    return {"users": {"factors": users}, "items": {"factors": items}, "penalty": penalty}


def _from_friends(config: Settings, owner: np.ndarray, friend: np.ndarray, rows: int, own: np.ndarray) -> np.ndarray:
    shares = config.trust_weight / (np.bincount(owner)[owner] + _FEW_FRIENDS)
    return sparse.csr_array((shares.astype(np.float32), (owner, friend)), shape=(rows, len(own))) @ own


def _add_friends(config: Settings, data: Dataset, earlier: Any) -> Params:
    assert data.trust is not None
    own = np.asarray(earlier["factors"]["users"]["factors"])
    blended = own + _from_friends(config, data.trust.truster, data.trust.trustee, len(own), own)
    return earlier["factors"] | {"users": {"factors": blended, "own": own}}


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    owner, design = newcomers.owner, params["items"]["factors"][newcomers.rows.item]
    penalty = params["penalty"] + config.reg_per_rating * np.bincount(owner, minlength=len(newcomers.users))[:, None]
    target = np.full(len(owner), _target(config))
    solved = factors.solve_on_host(owner, design, target, penalty, weight=config.confidence)
    if not config.trust_weight:
        return {"factors": solved}
    users, own = newcomers.users, params["users"]["own"]
    own[users] = solved
    borrowed = _from_friends(config, *newcomers.links.touching(users)[:2], len(users), own)
    return {"factors": solved + borrowed, "own": solved}


_READS = ("rank", "epochs", "reg", "reg_per_rating", "confidence", "solver_steps")
_FACTORS = Stage("factors", _prepare, _init, _step, _export, reads=_READS, threaded=True)
_FRIENDS = Stage("friends", _add_friends, reads=("trust_weight",))


IALS = Model(
    name="ials",
    summary="Matrix factorisation for implicit feedback",
    config=Config(),
    tasks=("ranking",),
    stages=lambda config: (_FACTORS, _FRIENDS) if config.trust_weight else (_FACTORS,),
    score_pairs=factors.dot_pairs,
    vectors=factors.dot_vectors,
    fold_in=_fold_in,
    uses=("trust",),
    shares_rows=always,
    settle=lambda config, data: {"trust_weight": 0.0} if data.trust is None else {},
    choices={
        "confidence": Unimodal((6.0, 15.0, 40.0, 2.0, 0.7)),
        "reg": Unimodal((15.0, 35.0, 80.0, 200.0, 6.0, 2.0)),
        "trust_weight": (0.3, 0.0, 0.7),
    },
    space={"reg": Range(1.0, 300.0, log=True), "confidence": Range(0.3, 40.0, log=True), "rank": (16, 64, 128)},
)
MODELS = (IALS,)
