"""EASE, a linear autoencoder with a closed form (Steck 2019), which can also read who a user trusts.

Prediction: zᵤ·Bⱼ. The features zᵤ are 1 for each of the user's items, and trust_weight / √n for each of the n users
that they trust, themselves included. With weights or times, an item's feature is how much its row counts, by
`common.emphasis`, and its scores follow its trend.
Objective: ‖X − ZB‖² + Σ penalty·B², with no item predicting itself. An item's penalty is reg times its relative
popularity to the power `popularity_power`; 0 is the published model.
Solution: with each feature scaled to have penalty reg, P = (ZᵀZ + reg·I)⁻¹ and the score is zⱼ − (zP)ⱼ / Pⱼⱼ. Where
users are fewer than features, A = (ZZᵀ + reg·I)⁻¹ gives the same scores, since reg·P = I − ZᵀAZ.
Windows: with `window`, B is learnt from runs of that many items in each user's order of time, not from whole
histories. That finds which items are taken up together, and adds to the usual model in a blend.
Limit: the inverse has at most `max_size` rows. If users and features both exceed that, only the commonest features
stay, and the other items are not scored. Ties go to the more popular item.

In `params`, `inverse` is P or A, and `own` is Z. The dual also has `holders`, which is Zᵀ, and `peers`, each user's
weights over the training users: 1 on themselves, or −Zz / reg for a newcomer. An item's `gain` undoes its scaling,
and holds its trend.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
lazy from scipy.linalg import lapack

from jaxrec.data.dataset import Dataset, Links, round_up, slots
from jaxrec.data.splits import row_hashes
from jaxrec.errors import Diverged, UnsuitableData
from jaxrec.host import memory
from jaxrec.models.common import emphasis
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Model, Newcomers, Params, Query, Refit, Stage
from jaxrec.ops import cores, histories
from jaxrec.ops.histories import Histories

_CELLS_AT_ONCE = 1 << 22
_TIE_BREAK = 1e-6
_WINDOWS_OF_A_ROW = 4
_Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # row, feature and value


@dataclasses.dataclass(frozen=True)
class Config:
    reg: float | None = bounded(None, low=1e-3)
    popularity_power: float = bounded(0.3, high=1)
    trust_weight: float = 3.0
    max_size: int = bounded(8192, low=1, high=40_000)
    window: int = bounded(0, high=1000)
    weight_power: float | None = bounded(None, high=2)
    recency: float | None = bounded(None, high=10)
    trend: float | None = bounded(None, high=10)


class _Problem(NamedTuple):
    """Features are the item slots, then the user slots. `column` is each one's place in Z, or −1."""

    z: sparse.csr_array
    gram: np.ndarray
    column: np.ndarray
    scale: np.ndarray
    dual: bool


def _features(config: Settings, rows: _Entries, links: Links | None, users: np.ndarray, item_slots: int) -> _Entries:
    """The unscaled features of the sorted `users`: their `rows`, which name them by position, and their links."""
    if links is None or not config.trust_weight:
        return rows
    user, item, value = rows
    owner, other, _ = links.touching(users)
    truster, trustee = np.append(owner, np.arange(len(users))), np.append(other, users)
    weight = config.trust_weight / np.sqrt(np.bincount(truster))
    return (
        np.append(user, truster),
        np.append(item, item_slots + trustee),
        np.append(value, weight[truster]),
    )


def _matrix(row: np.ndarray, feature: np.ndarray, value: np.ndarray, n_rows: int, column: Any, scale: Any) -> Histories:
    """Rows of Z: the features that have a `column`, scaled."""
    keep = np.flatnonzero(feature < len(column))
    keep = keep[column[feature[keep]] >= 0]
    return Histories.of(row[keep], column[feature[keep]], n_rows, value[keep] * scale[feature[keep]])


def _windows(data: Dataset, length: int, column: np.ndarray, scale: np.ndarray) -> Histories:
    """Overlapping runs of each user's items, as rows of Z. A hash breaks ties in time."""
    if data.timestamp is None:
        raise UnsuitableData("ease needs times for its window. Give them in a column named timestamp.")
    order, stride = np.lexsort((row_hashes(data, "window"), data.timestamp, data.user)), -(-length // _WINDOWS_OF_A_ROW)
    first = np.arange(len(data)) // stride + _WINDOWS_OF_A_ROW * data.user[order].astype(np.int64)
    row, item = (first[:, None] + np.arange(_WINDOWS_OF_A_ROW)).ravel(), data.item[order].repeat(_WINDOWS_OF_A_ROW)
    return _matrix(row, item, np.full(len(row), _WINDOWS_OF_A_ROW**-0.5), row[-1] + 1, column, scale)


def _prepare_gram(config: Settings, data: Dataset, earlier: Any) -> _Problem:
    users, counts = len(data.user_ids), data.item_counts
    rows = data.user, data.item, np.float64(emphasis.of_rows(config, data))
    row, feature, value = _features(config, rows, data.trust, np.arange(users), data.item_slots)
    uses = np.bincount(feature, minlength=data.item_slots + data.user_slots).astype(np.float64)
    # When features are ranked for `max_size`, a trusted user counts a quarter as much as an item, less their own row.
    uses[data.item_slots :] = (uses[data.item_slots :] - 1).clip(0) / 4
    dual = not config.window and users <= min(config.max_size, np.count_nonzero(uses))
    kept = np.argsort(-uses, kind="stable")[: min(np.count_nonzero(uses), len(uses) if dual else config.max_size)]
    column, scale = np.full(len(uses), -1, np.int32), np.ones(len(uses), np.float32)
    column[kept] = np.arange(len(kept))
    scale[: data.item_slots] = (np.maximum(counts, 1) / counts[data.item].mean()) ** (-config.popularity_power / 2)

    z = histories.as_sparse(_matrix(row, feature, value, data.user_slots, column, scale), len(kept))
    runs = config.window and histories.as_sparse(_windows(data, config.window, column, scale), len(kept))
    left = z[:users] if dual else (runs if config.window else z).T.tocsr()
    size, right = left.shape[0], left.T.tocsr()
    memory.require(3 * 4 * size**2, f"ease with max_size={config.max_size}")
    gram, height = np.zeros((size, size), np.float32), max(1, _CELLS_AT_ONCE // 4 // size)
    cores.each(lambda at: (left[at : at + height] @ right).toarray(out=gram[at : at + height]), range(0, size, height))
    return _Problem(z, gram, column, scale, bool(dual))


def _inverse(gram: np.ndarray, reg: float) -> np.ndarray:
    """(gram + reg·I)⁻¹, padded to a rounded size with spare rows of the identity over reg."""
    size = round_up(len(gram) + 1, steps=32)
    matrix = np.pad(gram, (0, size - len(gram)))
    matrix.flat[:: size + 1] += reg
    factor, failed = lapack.spotrf(matrix.T, overwrite_a=True)
    if failed:
        raise Diverged(f"ease cannot be solved with reg={reg:g}. Try a larger reg.")
    lower = lapack.spotri(factor, overwrite_c=True)[0].T
    # LAPACK fills one triangle. Mirroring it in bands needs no second copy of the matrix.
    for first in range(0, size, 256):
        band = slice(first, first + 256)
        lower[band, first:] += np.triu(lower[first:, band].T, 1)
    return lower


def _leverage(by_feature: sparse.csr_array, inverse: np.ndarray) -> np.ndarray:
    """zᵀAz for each row z, from only the cells of A that it touches."""
    lengths, found = np.diff(by_feature.indptr), np.zeros(by_feature.shape[0])
    for length in np.unique(lengths[lengths > 0]).tolist():
        same = np.flatnonzero(lengths == length)
        for block in np.array_split(same, min(len(same), -(-len(same) * length**2 // _CELLS_AT_ONCE))):
            entry = by_feature.indptr[block, None] + np.arange(length)
            user, value = by_feature.indices[entry], by_feature.data[entry]
            found[block] = (value[:, None] @ inverse[user[:, :, None], user[:, None]] @ value[..., None]).ravel()
    return found


def _solve(config: Settings, data: Dataset, earlier: Any) -> Params:
    z, gram, column, scale, dual = earlier["gram"]
    inverse, entries, place = _inverse(gram, config.reg), z.tocoo(), column[: data.item_slots]
    own = Histories.of(entries.row, entries.col, data.user_slots, entries.data)
    if dual:
        everyone = np.arange(len(data.user_ids))
        diagonal = np.maximum(1 - _leverage(z.T.tocsr(), inverse), 1e-7) / config.reg
        params = _stored(own=own, peers=Histories.of(everyone, everyone, data.user_slots))
        params["holders"] = Histories.of(entries.col, entries.row, slots(z.shape[1]), entries.data)._asdict()
        params["trained"] = np.int32(len(everyone))
    else:
        diagonal, params = inverse.diagonal(), _stored(own=own)
    items = {
        "column": np.where(place < 0, z.shape[1], place).astype(np.int32),
        "gain": np.float32(np.where(place < 0, 0, 1 / scale[: data.item_slots])),
        "diagonal": np.float32(diagonal[place]),
        "tie_break": np.float32(_TIE_BREAK * data.item_counts / data.item_counts.max()),
    }
    return params | {"items": items, "inverse": inverse, "column": column, "scale": scale}


def _emphasise(config: Settings, data: Dataset, earlier: Any) -> Params:
    params = earlier["inverse"]
    items = params["items"] | {"gain": params["items"]["gain"] * emphasis.of_items(config, data)}
    return params | {"items": items, "weight_scale": emphasis.weight_scale(config, data)}


def _stored(**matrices: Histories) -> Params:
    params: Params = {"users": {}, "entries": {}}
    for name, matrix in matrices.items():
        params["users"][name], params["entries"][name] = histories.for_params(matrix)
    return params


def _read(params: Params, name: str) -> Histories:
    return Histories(**params["users"][name], **params["entries"][name])


def _is_dual(params: Params) -> bool:
    return "holders" in params


def _score(config: Settings, params: Params, user: Array, item: Any, z: Array, zp: Array) -> Array:
    """zⱼ − (zP)ⱼ / Pⱼⱼ. In the dual, `zp` is given as (peers·AZ)ⱼ."""
    items = params["items"]
    if _is_dual(params):
        # A training user's zP is their row of AZ. A newcomer's is (z − (Zz)ᵀAZ) / reg, which has one more term.
        is_newcomer = _read(params, "peers").start[user] >= params["trained"]
        zp += jnp.where(is_newcomer, z / config.reg, 0)
    return items["gain"][item] * (z - zp / items["diagonal"][item]) + items["tie_break"][item]


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    own, inverse, column = _read(params, "own"), params["inverse"], params["items"]["column"][query.item]
    if _is_dual(params):
        peers_a = histories.wide_times(_read(params, "peers"), query.user, inverse)
        zp = histories.dots(Histories(**params["holders"]), column, lambda pair, user: peers_a[pair, user])
    else:
        zp = histories.dots(own, query.user, lambda pair, feature: inverse[column[pair], feature])
    z = histories.dots(own, query.user, lambda pair, feature: feature == column[pair])
    return _score(config, params, query.user, query.item, z, zp)


def _score_items(config: Settings, params: Params, query: Query) -> Array:
    own, inverse, column = _read(params, "own"), params["inverse"], params["items"]["column"]
    if _is_dual(params):
        peers_a = histories.wide_times(_read(params, "peers"), query.user, inverse)
        zp = histories.whole_times(Histories(**params["holders"]), peers_a.T).T
    else:
        zp = histories.wide_times(own, query.user, inverse)
    z = histories.dense(own, query.user, zp.shape[1])
    return _score(config, params, query.user[:, None], slice(None), z[:, column], zp[:, column])


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> Refit:
    """Nothing is solved: a newcomer is a new row z, made as in training."""
    users, item_slots = newcomers.users, len(params["items"]["column"])
    rows = newcomers.owner, newcomers.rows.item, emphasis.of_newcomers(config, newcomers, params["weight_scale"])
    features = _features(config, rows, newcomers.links, users, item_slots)
    new = {"own": _matrix(*features, len(users), params["column"], params["scale"])}
    if _is_dual(params):
        by_feature = histories.as_sparse(Histories(**params["holders"]), len(params["inverse"]))
        overlaps = (histories.as_sparse(new["own"], by_feature.shape[0]) @ by_feature).tocoo()
        new["peers"] = Histories.of(overlaps.row, overlaps.col, len(users), -overlaps.data / config.reg)
    stored = _stored(**{name: histories.appended(_read(params, name), rows) for name, rows in new.items()})
    return Refit(stored.pop("users"), stored)


def _describe(config: Settings, params: Params) -> dict[str, Any]:
    left_out = np.count_nonzero((params["items"]["gain"] == 0) & (params["items"]["tie_break"] > 0))
    return {"solved over": "users" if _is_dual(params) else "features", "items left out by max_size": int(left_out)}


_BY_ROW = ("weight_power", "recency")
EASE = Model(
    name="ease",
    summary="A closed-form linear autoencoder; exact up to 8,192 users or items, then on the commonest items",
    config=Config(),
    tasks=("ranking",),
    stages=(
        Stage("gram", _prepare_gram, reads=("popularity_power", "trust_weight", "max_size", "window", *_BY_ROW)),
        Stage("inverse", _solve, reads=("reg",)),
        Stage("trend", _emphasise, reads=("trend", "weight_power")),
    ),
    score_pairs=_score_pairs,
    score_items=_score_items,
    fold_in=_fold_in,
    describe=_describe,
    uses=("trust", "timestamps", "weights"),
    settle=emphasis.settle,
    choices={**emphasis.CHOICES, "reg": Unimodal((200.0, 5.0, 12.0, 32.0, 80.0, 500.0, 1250.0, 3000.0, 8000.0))},
    space={"reg": Range(5.0, 5000.0, log=True), "popularity_power": (0.0, 0.3, 0.6), "trust_weight": (0.0, 3.0, 6.0)},
)
MODELS = (EASE,)
