"""Matrix factorisation for implicit feedback (Hu, Koren and Volinsky 2008).

Prediction: (pᵤ + trust_weight·Σ p_v / (count + 3))·qᵢ, over the users v whom u trusts, if there are links.
Objective: over every user and item, c·(x − pᵤ·qᵢ)², where x = 1 and c = 1 + confidence for a training row, and
x = 0 and c = 1 otherwise; plus (reg + reg_per_rating × count)·‖p‖² for each user and item.
Update: alternating least squares. The sum over all items is pᵀQᵀQp, which is diagonal once both sides are rotated
to the eigenvectors of QᵀQ. What remains is a ridge problem over the user's own rows, for the shared solver.
Emphasis: a row that counts s, by `common.emphasis`, has c = 1 + s·confidence and c·x = s·(1 + confidence). Weights
shape both sides. Recency shapes only the users, who are solved once more with it, and a trend scales an item's factors.
An unknown item scores 0.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import emphasis, factors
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
    """Validation rows choose each setting that is None."""

    rank: int = 64
    epochs: int = 15
    reg: float | None = 15.0
    reg_per_rating: float = 0.2
    confidence: float | None = bounded(6.0, low=1e-3)
    solver_steps: int = bounded(1, high=32)
    trust_weight: float | None = 0.3
    weight_power: float | None = bounded(None, high=2)
    recency: float | None = bounded(None, high=10)
    trend: float | None = bounded(None, high=10)


def _prepare(config: Settings, data: Dataset, earlier: Any) -> tuple[Rows, Rows]:
    weighted = config.weight_power and data.weight is not None
    return layouts.for_solver(data, *([emphasis.of_rows(config, data, recency=False)] if weighted else []))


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
    weight = config.confidence * rows.values[0] if rows.values else config.confidence
    terms = {"weight": weight, "start": own, "steps": config.solver_steps}
    return solve_rows(rows, other, _target(config), penalty, per_entry=config.reg_per_rating, **terms), other


def _step(config: Settings, sides: tuple[Rows, Rows], tables: Tables, key: Array) -> tuple[Tables, Info]:
    users, items = _solve_side(config, sides[0], *tables)
    items, users = _solve_side(config, sides[1], items, users)
    return (users, items), {}


def _export(config: Settings, sides: tuple[Rows, Rows], tables: Tables) -> Params:
    users, items, penalty = _rotated(config, *tables)
    return {"users": {"factors": users}, "items": {"factors": items}, "penalty": penalty}


def _with_scale(config: Settings, data: Dataset, earlier: Any) -> Params:
    return earlier["factors"] | {"weight_scale": emphasis.weight_scale(config, data)}


def _prepare_recent(config: Settings, data: Dataset, earlier: Any) -> tuple[Rows, Params]:
    return layouts.for_solver(data, emphasis.of_rows(config, data))[0], _with_scale(config, data, earlier)


def _init_recent(config: Settings, inputs: tuple[Rows, Params], key: Array) -> Params:
    return inputs[1]


def _step_recent(config: Settings, inputs: tuple[Rows, Params], params: Params, key: Array) -> tuple[Params, Info]:
    terms = {"per_entry": config.reg_per_rating, "weight": config.confidence * inputs[0].values[0]}
    terms |= {"start": params["users"]["factors"], "steps": config.solver_steps}
    users = solve_rows(inputs[0], params["items"]["factors"], _target(config), params["penalty"], **terms)
    return params | {"users": {"factors": users}}, {}


def _add_trend(config: Settings, data: Dataset, earlier: Any) -> Params:
    params, gain = earlier.get("friends", earlier["users"]), emphasis.of_items(config, data)
    return params | {"items": {"factors": params["items"]["factors"] * gain[:, None], "gain": gain}}


def _from_friends(config: Settings, owner: np.ndarray, friend: np.ndarray, rows: int, own: np.ndarray) -> np.ndarray:
    shares = config.trust_weight / (np.bincount(owner)[owner] + _FEW_FRIENDS)
    return sparse.csr_array((shares.astype(np.float32), (owner, friend)), shape=(rows, len(own))) @ own


def _add_friends(config: Settings, data: Dataset, earlier: Any) -> Params:
    assert data.trust is not None
    own = np.asarray(earlier["users"]["users"]["factors"])
    blended = own + _from_friends(config, data.trust.truster, data.trust.trustee, len(own), own)
    return earlier["users"] | {"users": {"factors": blended, "own": own}}


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    owner, design = newcomers.owner, params["items"]["factors"][newcomers.rows.item]
    if config.trend:
        design = design / params["items"]["gain"][newcomers.rows.item, None]
    weight = config.confidence * emphasis.of_newcomers(config, newcomers, params["weight_scale"])
    penalty = params["penalty"] + config.reg_per_rating * np.bincount(owner, minlength=len(newcomers.users))[:, None]
    target = np.full(len(owner), _target(config))
    solved = factors.solve_on_host(owner, design, target, penalty, weight=weight)
    if not config.trust_weight:
        return {"factors": solved}
    users, own = newcomers.users, params["users"]["own"]
    own[users] = solved
    borrowed = _from_friends(config, *newcomers.links.touching(users)[:2], len(users), own)
    return {"factors": solved + borrowed, "own": solved}


_READS = ("rank", "epochs", "reg", "reg_per_rating", "confidence", "solver_steps", "weight_power")
_FACTORS = Stage("factors", _prepare, _init, _step, _export, reads=_READS, threaded=True)
_USERS = Stage("users", _with_scale, reads=("weight_power",))
_RECENT_USERS = Stage("users", _prepare_recent, _init_recent, _step_recent, reads=(*_READS, "recency"), threaded=True)
_FRIENDS = Stage("friends", _add_friends, reads=("trust_weight",))
_TREND = Stage("trend", _add_trend, reads=("trend",))


def _stages(config: Settings) -> list[Stage]:
    later = ((_FRIENDS, config.trust_weight), (_TREND, config.trend))
    return [_FACTORS, _RECENT_USERS if config.recency else _USERS, *(stage for stage, wanted in later if wanted)]


def _settle(config: Settings, data: Dataset) -> dict[str, Any]:
    return emphasis.settle(config, data) | ({"trust_weight": 0.0} if data.trust is None else {})


IALS = Model(
    name="ials",
    summary="Matrix factorisation for implicit feedback",
    config=Config(),
    tasks=("ranking",),
    stages=_stages,
    score_pairs=factors.dot_pairs,
    vectors=factors.dot_vectors,
    fold_in=_fold_in,
    uses=("trust", "timestamps", "weights"),
    shares_rows=always,
    settle=_settle,
    choices={
        **emphasis.CHOICES,
        "confidence": Unimodal((6.0, 15.0, 40.0, 2.0, 0.7)),
        "reg": Unimodal((15.0, 35.0, 80.0, 200.0, 6.0, 2.0)),
        "trust_weight": (0.3, 0.0, 0.7),
    },
    space={"reg": Range(1.0, 300.0, log=True), "confidence": Range(0.3, 40.0, log=True), "rank": (16, 64, 128)},
)
MODELS = (IALS,)
