"""Scores and fold-in, for DRAAT and for the rivals that are built the same way.

Attention depends on the candidate, so only a user's shortlist goes through the network. Any other item keeps the
autoencoder's score, in `predict` as in `recommend`. Without `residual` that score is put below every shortlisted one.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrec.errors import UserError
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params, Query
from jaxrec.models.draat import autoencoder, embeddings, trust
from jaxrec.models.draat.network import Batch, Items
from jaxrec.ops import cores, histories
from jaxrec.ops.histories import Histories

_PAIRS_AT_ONCE = 256


class Design(NamedTuple):
    """A network that rescores shortlists.

    Attributes:
        network: a flax module of (config, features), called as `Draat` is.
        sources: for each of the tables "user", "friend", "item" and "profile" that it reads, the core's that fills it.
        encoders: for a table that is fine-tuned, the stage whose codes it starts from in place of the core's.
        items: whose vectors it reads from the table "item".
    """

    network: Any
    sources: Mapping[str, str]
    encoders: Mapping[str, str]
    items: tuple[str, ...] = ("history", "candidates")


def side(table: str) -> str:
    return "users" if table in ("user", "friend") else "items"


def shares(config: Settings) -> dict[str, Any]:
    return {name: value for name, value in vars(config).items() if name.endswith("_share")}


def lookups(params: Params, user: Array, history: Array, candidates: Array) -> dict[str, Any]:
    """The rows of each table that a batch reads. −1 stands for none, and reads the last, spare row."""
    return {
        "user": user,
        "friend": params["users"]["friends"][user],
        "item": {"history": history, "candidates": candidates},
        "profile": candidates,
    }


def read_by(design: Design, rows: dict[str, Any]) -> dict[str, Any]:
    """Those of `lookups` whose vectors the network needs."""
    return {name: rows[name] for name in design.sources} | {"item": {role: rows["item"][role] for role in design.items}}


def look_up(design: Design, params: Params, rows: dict[str, Any]) -> dict[str, Any]:
    """From the fine-tuned tables where `params` has them."""
    tables = {name: params[side(name)].get(name, params[side(name)][core]) for name, core in design.sources.items()}
    return {name: jax.tree.map(tables[name].__getitem__, read) for name, read in read_by(design, rows).items()}


def assemble(config: Settings, params: Params, rows: dict[str, Any], vectors: dict[str, Any]) -> Batch:
    items, strength = params["items"], params["users"]["strength"]
    history, candidates = rows["item"]["history"], rows["item"]["candidates"]
    trusted = rows["friend"][:, None] >= 0
    if strength.shape[-1] > 1:
        trusted &= strength[rows["user"][:, None], :, items["category"][candidates]] >= config.trust_threshold
    past, offered = (
        Items(vectors["item"].get(role), items["index"][item], items["value"][item])
        for role, item in (("history", history), ("candidates", candidates))
    )
    return Batch(
        user=vectors.get("user"),
        length=params["users"]["length"][rows["user"]],
        friends=vectors.get("friend"),
        trusted=trusted,
        history=past,
        in_history=(history[:, None] >= 0) & (history[:, None] != candidates[..., None]),
        candidates=offered,
        profile=vectors.get("profile"),
        bias=items["bias"][candidates],
        fields=params["fields"],
    )


def forward(design: Design, config: Settings, params: Params, user: Array, candidates: Array) -> tuple[Array, Any]:
    """The network's scores and weights for users (b,) and their candidates (b, c)."""
    rows = lookups(params, user, params["users"]["history"][user], candidates)
    batch = assemble(config, params, rows, look_up(design, params, rows))
    scores, weights = design.network(config, len(params["features"])).apply(params["net"], batch, shares(config))
    return scores if config.residual else nn.sigmoid(scores), weights


def _rescore(design: Design, config: Settings, params: Params, user: Array, candidates: Array) -> Array:
    most = max(1, _PAIRS_AT_ONCE * (1 if cores.on_cpu() else 256) // candidates.shape[1])
    together = math.gcd(len(user), 1 << most.bit_length() - 1)
    blocks = user.reshape(-1, together), candidates.reshape(-1, together, candidates.shape[1])
    return lax.map(lambda block: forward(design, config, params, *block)[0], blocks).reshape(candidates.shape)


def _unlisted(config: Settings, scores: Array) -> Array:
    return scores if config.residual else nn.log_sigmoid(scores)


def score_pairs(design: Design, config: Settings, params: Params, query: Query) -> Array:
    items, vectors = params["items"], embeddings.retrieval_vectors(config, params["users"], query.user)
    cheap = _unlisted(config, jnp.sum(vectors * items["factors"][query.item], axis=-1) + items["bias"][query.item])
    if not config.rescored:
        return cheap
    listed = jnp.any(params["users"]["shortlist"][query.user] == query.item[:, None], axis=1)
    return jnp.where(listed, _rescore(design, config, params, query.user, query.item[:, None])[:, 0], cheap)


def score_items(design: Design, config: Settings, params: Params, query: Query) -> Array:
    items, shortlist = params["items"], params["users"]["shortlist"][query.user]
    vectors = embeddings.retrieval_vectors(config, params["users"], query.user)
    cheap = _unlisted(config, vectors @ items["factors"].T + items["bias"])
    if not config.rescored:
        return cheap
    place = jnp.arange(len(shortlist))[:, None], jnp.where(shortlist >= 0, shortlist, cheap.shape[1])
    return cheap.at[place].set(_rescore(design, config, params, query.user, shortlist), mode="drop")


def describe(config: Settings, params: Params) -> dict[str, Any]:
    count, pool = params["users"]["shortlist"].shape[1], np.count_nonzero(params["pool"] >= 0)
    return {"lists": f"the network rescores each user's best {min(count, pool)} of the {pool:,} most popular items"}


def fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    """Encodes the users' items, in NumPy so that nothing compiles."""
    if not config.residual:
        raise UserError("With residual=False this model cannot fold users in. Train it again with their rows included.")
    rows = Histories.of(newcomers.owner, newcomers.rows.item, len(newcomers.users))
    sums = histories.as_sparse(rows, len(params["items"]["bias"])) @ params["items"]["encoder"]
    vectors = np.float32(sums / np.sqrt(rows.length.clip(1))[:, None])
    found = {"code": vectors, "length": rows.length, "history": histories.capped(rows, config.attention_history)}
    if params["users"]["friends"].shape[1]:
        codes = params["users"]["code"].copy()
        codes[newcomers.users] = vectors
        found |= trust.fold_in(config, params, newcomers, codes.any(axis=1))
        vectors = autoencoder.with_friends(config.trust_weight, vectors, codes[found["friends"]], found["friends"] >= 0)
    return found | {"shortlist": embeddings.shortlists(config, params, np.asarray(vectors, np.float32), rows)}
