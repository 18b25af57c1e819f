"""Matrix factorisation for implicit feedback (Hu, Koren and Volinsky 2008).

Prediction: pᵤ·qᵢ.
Objective: over every user and item, c·(x − pᵤ·qᵢ)², where x = 1 and c = 1 + confidence for a training row, and
x = 0 and c = 1 otherwise; plus (reg + reg_per_rating × count)·‖p‖² for each user and item.
Update: alternating least squares. The sum over all items is pᵀQᵀQp, which is diagonal once both sides are turned
to the eigenvectors of QᵀQ. What remains is a ridge problem over the user's own rows, for the shared solver.
An unknown user is served by popularity, and an unknown item scores 0.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models import factors
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Info, Model, Newcomers, Params, Query, Stage
from jaxrec.ops import noise
from jaxrec.ops.ridge import product
from jaxrec.ops.rows import Rows, group_both
from jaxrec.ops.solve import solve_rows

Tables = tuple[Array, Array]


@dataclasses.dataclass(frozen=True)
class Config:
    rank: int = 64
    epochs: int = 15
    reg: float = 30.0
    reg_per_rating: float = 0.0
    confidence: float = bounded(2.0, low=1e-3)
    solver_steps: int = bounded(2, high=32)


def _prepare(config: Settings, data: Dataset, earlier: Any) -> tuple[Rows, Rows]:
    return group_both(data.user, data.item, (data.user_slots, data.item_slots))


def _init(config: Settings, sides: tuple[Rows, Rows], key: Array) -> Tables:
    users, items = (side.counts for side in sides)
    return jnp.zeros((len(users), config.rank)), 0.1 * noise.normal(key, (len(items), config.rank)) * (
        items[:, None] > 0
    )


def _penalty(config: Settings, spectrum: Any, counts: Any) -> Any:
    return spectrum.clip(0) + config.reg + config.reg_per_rating * counts[:, None] + factors.SMALLEST_PENALTY


def _target(config: Settings) -> Any:
    """(1 + a)(1 − s)² − s² is a·((1 + a)/a − s)² plus a constant."""
    return 1 + 1 / config.confidence


@jax.jit
def _turn(config: Settings, counts: Array, own: Array, other: Array) -> tuple[Array, Array, Array]:
    spectrum, basis = jnp.linalg.eigh(product("nk,nl->kl", other, other))
    return product("nk,kl->nl", own, basis), product("nk,kl->nl", other, basis), _penalty(config, spectrum, counts)


def _solve_side(config: Settings, rows: Rows, own: Array, other: Array) -> Tables:
    own, other, penalty = _turn(config, rows.counts, own, other)
    terms = {"weight": config.confidence, "start": own, "steps": config.solver_steps}
    return solve_rows(rows, other, _target(config), penalty, **terms), other


def _step(config: Settings, sides: tuple[Rows, Rows], tables: Tables, key: Array) -> tuple[Tables, Info]:
    users, items = _solve_side(config, sides[0], *tables)
    items, users = _solve_side(config, sides[1], items, users)
    return (users, items), {}


def _export(config: Settings, sides: tuple[Rows, Rows], tables: Tables) -> Params:
    users, items, _ = _turn(config, sides[0].counts, *tables)
    return {"users": {"factors": users}, "items": {"factors": items}, "spectrum": jnp.sum(items**2, axis=0)}


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    return jnp.sum(params["users"]["factors"][query.user] * params["items"]["factors"][query.item], axis=-1)


def _vectors(config: Settings, params: Params) -> tuple[Array, Array, Array]:
    users = params["users"]["factors"]
    return jnp.zeros(len(users)), users, params["items"]["factors"]


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    owner, design = newcomers.owner, params["items"]["factors"][newcomers.rows.item]
    penalty = _penalty(config, params["spectrum"], np.bincount(owner, minlength=len(newcomers.users)))
    target = np.full(len(owner), _target(config))
    return {"factors": factors.solve_on_host(owner, design, target, penalty, weight=config.confidence)}


IALS = Model(
    name="ials",
    summary="Matrix factorisation for implicit feedback",
    config=Config(),
    tasks=("ranking",),
    stages=(Stage("factors", _prepare, _init, _step, _export, threaded=True),),
    score_pairs=_score_pairs,
    vectors=_vectors,
    fold_in=_fold_in,
    space={"reg": Range(1.0, 300.0, log=True), "confidence": Range(0.3, 40.0, log=True), "rank": (16, 64, 128)},
)
MODELS = (IALS,)
