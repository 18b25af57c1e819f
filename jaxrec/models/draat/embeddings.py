"""The stages before the network: the autoencoders, and each user's shortlist."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset, slots
from jaxrec.data.features import item_features
from jaxrec.models.config import Settings
from jaxrec.models.contract import Params, Stage
from jaxrec.models.draat import attributes, autoencoder, trust
from jaxrec.ops import histories
from jaxrec.ops.histories import Histories
from jaxrec.ops.rows import spans

POOL = 8192
_SCORES_AT_ONCE = 1 << 22


def _values(config: Settings, data: Dataset) -> np.ndarray | None:
    """The paper encodes ratings, put here in (0, 1]. The core encodes only which items a user has."""
    low, high = data.labels.min(), data.labels.max()
    return None if config.residual or low == high else 0.2 + 0.8 * (data.labels - low) / (high - low)


def _users(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> autoencoder.Inputs:
    rows = Histories.of(data.user, data.item, data.user_slots, _values(config, data))
    if not config.residual:
        return autoencoder.inputs_of(rows, data.item_slots, config.min_count)
    features = item_features(data)[:2] if config.core_attributes else None
    return autoencoder.inputs_of(
        rows, data.item_slots, config.min_count, features, earlier["trust"].friends if "trust" in earlier else None
    )


def _items(config: Settings, data: Dataset, earlier: Any) -> autoencoder.Inputs:
    rows = Histories.of(data.item, data.user, data.item_slots, _values(config, data))
    return autoencoder.inputs_of(rows, data.user_slots)


def _trusted(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> autoencoder.Inputs:
    friends, strength, _ = earlier["trust"]
    kept = friends >= 0
    rows = Histories.of(np.nonzero(kept)[0], friends[kept], data.user_slots, strength[kept].max(axis=1))
    return autoencoder.inputs_of(rows, data.user_slots)


def _profiles(config: Settings, data: Dataset, earlier: Any) -> autoencoder.Inputs:
    index, value, _ = attributes.of(data)
    rows = Histories.of(np.nonzero(value)[0], index[value != 0], data.item_slots, value[value != 0])
    return autoencoder.inputs_of(rows, slots(int(index.max()) + 1))


def shortlists(config: Settings, params: Params, vectors: np.ndarray, rows: Histories) -> np.ndarray:
    """For each of `rows`, its best `rescored` unseen items of the pool by the autoencoder's score, or −1."""
    items, pool = params["items"], params["pool"]
    table, bias = items["factors"][pool].T, np.where(pool >= 0, items["bias"][pool], -np.inf).astype(np.float32)
    position = np.full(len(items["bias"]), -1)
    position[pool[pool >= 0]] = np.flatnonzero(pool >= 0)
    found, height = np.empty((len(vectors), min(config.rescored, len(pool))), np.int32), _SCORES_AT_ONCE // len(pool)
    for first in range(0, len(vectors) if config.rescored else 0, height):
        block = slice(first, first + height)
        scores = vectors[block] @ table + bias
        seen = position[rows.columns[spans(rows.start[block], rows.length[block])]]
        scores[np.repeat(np.arange(len(scores)), rows.length[block])[seen >= 0], seen[seen >= 0]] = -np.inf
        best = np.argpartition(scores, -found.shape[1], axis=1)[:, -found.shape[1] :]
        found[block] = np.where(np.take_along_axis(scores, best, axis=1) > -np.inf, pool[best], -1)
    return found


def retrieval_vectors(config: Settings, users: Mapping[str, Any], user: Any) -> Any:
    """What the autoencoder's decoder reads for some users."""
    codes, friends = users["code"], users["friends"][user]
    share = config.trust_weight if config.residual and friends.shape[1] else 0
    return autoencoder.with_friends(share, codes[user], codes[friends], friends >= 0)


def _gather(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Params:
    """`params`, but for the network."""
    core = {name: np.asarray(table) for name, table in earlier["user encoder"].items()}
    links = earlier.get("trust") or trust.none(data)
    rows, (index, value, fields) = Histories.of(data.user, data.item, data.user_slots), attributes.of(data)
    pool = np.argsort(-data.item_counts, kind="stable")[:POOL].astype(np.int32)
    users = {
        "code": core["codes"],
        "friends": links.friends,
        "strength": links.strength,
        "degrees": trust.degrees(data),
    }
    items = {"factors": core["decoder"], "bias": core["bias"], "encoder": core["encoder"], "category": links.category}
    params = {
        "users": users | {"length": rows.length, "history": histories.capped(rows, config.attention_history)},
        "items": items | {"index": index, "value": value},
        "pool": np.where(data.item_counts[pool] > 0, pool, -1),
        "fields": fields,
        "features": np.zeros(len(attributes.BUCKET_NAMES) + len(item_features(data).names), bool),
        "heaviest_link": np.float32(1 if data.trust is None else data.trust.weight.max(initial=1e-30)),
    }
    everyone = np.array_split(np.arange(data.user_slots), -(-data.user_slots // 4096))
    vectors = np.concatenate([retrieval_vectors(config, users, some) for some in everyone], dtype=np.float32)
    params["users"]["shortlist"] = shortlists(config, params, vectors, rows)
    return params


def stages(*also_reads: str) -> tuple[Stage, Stage]:
    """The stages that encode users and that draw up their shortlists."""
    encoding = autoencoder.stage("user encoder", _users, "residual", "min_count", "core_attributes", *also_reads)
    return encoding, Stage("shortlists", _gather, reads=("rescored", "attention_history", "residual", *also_reads))


OTHERS = (
    autoencoder.stage("item encoder", _items, "residual"),
    autoencoder.stage("trust encoder", _trusted),
    autoencoder.stage("attribute encoder", _profiles),
)
