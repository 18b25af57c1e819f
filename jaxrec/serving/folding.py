"""Adding users to a fitted model, or updating them, without retraining."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset, Links, slots
from jaxrec.data.filters import dislikes
from jaxrec.data.keys import latest, pair_keys, row_keys
from jaxrec.errors import UserError
from jaxrec.models.contract import Newcomers, Params, Query, Refit, Trained
from jaxrec.serving import lookup, sessions
from jaxrec.serving.choosing import Chooser
from jaxrec.serving.history import History
from jaxrec.serving.scoring import Scorer

_NO_LINKS = Links(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.float32))


class Folded(NamedTuple):
    scorer: Scorer
    user_ids: pd.Index
    links: Links | None
    users: np.ndarray


def fold_in(
    scorer: Scorer,
    user_ids: pd.Index,
    item_ids: pd.Index,
    links: Links | None,
    rows: Dataset | None,
    trust: pd.DataFrame | None,
    threshold: float | None,
) -> Folded:
    """Refits the users in `rows` and the newcomers in `trust`. A link between two other users refits its truster."""
    known_before = len(user_ids)
    user, columns = np.zeros(0, np.int32), {name: old[:0] for name, old in scorer.history.columns.items()}
    weight, time = np.zeros(0), np.zeros(0)
    is_low, seen = np.zeros(0, bool), None if rows is None else rows.ruled_out_frame()
    if rows is not None:
        rows, columns = _known_rows(scorer, item_ids, rows)
        user_ids, index = _add_ids(user_ids, rows.user_ids)
        user, is_low = index[rows.user], _ruled_out(scorer, rows, threshold)
        weight, time = _weights_and_times(rows)
    users = user
    if trust is not None:
        user_ids, new_links = _known_links(user_ids, trust)
        users = np.append(user, np.arange(known_before, len(user_ids), dtype=np.int32))
        users = np.append(users, new_links.truster[~np.isin(new_links.trustee, users)])
        links = _merge_links(links or _NO_LINKS, new_links)
    users = np.unique(users)
    if not len(users):
        raise UserError(f"There is nothing to fold in: no row or link names an id that {scorer.model.name} knows.")

    user_slots = slots(len(user_ids))
    ruled_out = _with_pairs(scorer.ruled_out, user[is_low], columns["item"][is_low], user_slots)
    if seen is not None:  # a Dataset that has been through `threshold`
        who, what = (lookup.positions(ids, seen[role]) for role, ids in (("user", user_ids), ("item", item_ids)))
        known = (who >= 0) & (what >= 0)
        ruled_out = _with_pairs(ruled_out, who[known], what[known], user_slots)
    returning = users[users < known_before]
    added = {"user": user, "item": columns["item"], "time": time, "weight": weight}
    owner, columns = _with_old_rows(scorer, returning, users, user, columns, is_low)
    logged = sessions.joined(scorer.log or scorer.history, returning, users, added, (owner, columns["item"]))
    blank = scorer.ask_for(users[owner])
    query = blank._replace(**{name: column for name, column in columns.items() if name in Query._fields})
    near = _touching(links, users) if links else _NO_LINKS
    newcomers = Newcomers(users, owner, query, columns["rating"], near, *logged.for_model(owner, query.item))
    chooser = scorer.chooser
    if chooser is not None:
        liked = ~dislikes(newcomers.rating + np.float64(scorer.offset), scorer.scale)
        liked &= newcomers.weight > 0
        theirs = logged.for_model(owner[liked], query.item[liked])
        choosers = Newcomers(users, owner[liked], query.rows(liked), newcomers.rating[liked], near, *theirs)
        trained = chooser.choices.trained
        trained = trained._replace(params=_refitted(trained, choosers, known_before, len(user_ids)))
        chooser = Chooser.of(chooser.choices._replace(trained=trained))
    scorer = dataclasses.replace(
        scorer,
        params=_refitted(scorer.trained, newcomers, known_before, len(user_ids)),
        history=scorer.history.replacing(users, np.bincount(owner, minlength=len(users)), columns, user_slots),
        ruled_out=ruled_out,
        chooser=chooser,
        log=logged.kept_in(scorer, users, user_slots),
    )
    return Folded(scorer, user_ids, links, users)


def _refitted(trained: Trained, newcomers: Newcomers, before: int, after: int) -> Params:
    """Params with room for `after` users, and the newcomers' rows as the model's own `fold_in` gives them."""
    assert trained.model.fold_in is not None
    params = jax.tree.map(np.asarray, trained.params)
    params["users"] = jax.tree.map(lambda table: _grow(table, before, after), params["users"])
    found, shared = Refit.of(trained.model.fold_in(trained.config, params, newcomers))
    _write_rows(params["users"], newcomers.users, found)
    return _updated(trained.params, jax.device_put(shared | {"users": params["users"]}))


def _updated(params: Params, changes: Params) -> Params:
    return params | {
        name: _updated(params.get(name, {}), new) if isinstance(new, dict) else new for name, new in changes.items()
    }


def _known_rows(scorer: Scorer, item_ids: pd.Index, rows: Dataset) -> tuple[Dataset, dict[str, np.ndarray]]:
    """The rows on items that the model knows, and their columns in its indices."""
    if scorer.config.task != "ranking" and rows.rating is None:
        raise UserError(f"{scorer.model.name} was fitted to ratings, so the users to fold in need ratings too.")
    item = lookup.positions(item_ids, rows.item_ids)[rows.item]
    if not (keep := item >= 0).all():
        warnings.warn(f"{np.count_nonzero(~keep):,} rows name items that the model does not know.", stacklevel=5)
        rows, item = rows.rows(keep).compact(), item[keep]
    if rows.weight is not None and scorer.config.task == "ranking":
        rows, item = rows.rows(rows.weight != 0).compact(), item[rows.weight != 0]
    low, high = scorer.scale
    query = Query.of(rows, scorer.coder)._replace(item=item)
    given = query._asdict() | {"rating": (rows.labels if low < high else np.full(len(rows), low)) - scorer.offset}
    given["weight"], given["time"] = _weights_and_times(rows)
    return rows, {name: given[name] for name in scorer.history.columns}


def _weights_and_times(rows: Dataset) -> tuple[np.ndarray, np.ndarray]:
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    return weight, np.full(len(rows), np.nan) if rows.timestamp is None else rows.timestamp


def _ruled_out(scorer: Scorer, rows: Dataset, threshold: float | None) -> np.ndarray:
    """Marks the rows that training would not have learnt from."""
    low, high = scorer.scale
    is_low = np.zeros(len(rows), bool)
    if rows.weight is not None and scorer.config.task == "ranking":
        pairs = pair_keys(rows.user, rows.item)
        is_low = np.isin(pairs, pairs[rows.weight < 0])
    if rows.rating is None:
        return is_low
    is_low |= rows.rating < (-np.inf if threshold is None else threshold)
    if scorer.config.task == "ranking":
        return is_low | (rows.rating < 0) | ((rows.rating == 0) & (low > 0))
    if ((rows.rating < low) | (rows.rating > high))[~is_low].any():
        warnings.warn(f"Some ratings lie outside the training scale, {low:g} to {high:g}.", stacklevel=5)
    return is_low


def _known_links(user_ids: pd.Index, trust: pd.DataFrame) -> tuple[pd.Index, Links]:
    """The ids with those that trust brings in, and the links among them. Distrust has weight 0, and brings none."""
    weight = trust["weight"].to_numpy(np.float32)
    codes, ends = pd.factorize(pd.concat([trust["truster"], trust["trustee"]]))
    user_ids, _ = _add_ids(user_ids, ends[pd.unique(codes[np.tile(weight > 0, 2)])])
    truster, trustee = lookup.positions(user_ids, ends)[codes].reshape(2, -1)
    known = (truster >= 0) & (trustee >= 0)
    return user_ids, Links(truster[known], trustee[known], weight[known])


def _with_pairs(old: History, user: np.ndarray, item: np.ndarray, user_slots: int) -> History:
    users = np.unique(user)
    returning = users[users < len(old.length)]
    owner, earlier = old.pairs(returning)
    keys = np.unique(pair_keys(np.append(returning[owner], user), np.append(earlier, item)))
    lengths = np.unique_counts(keys >> 32).counts
    return old.replacing(users, lengths, {"item": keys.astype(np.int32)}, user_slots)


def _add_ids(known: pd.Index, ids: pd.Index) -> tuple[pd.Index, np.ndarray]:
    index = lookup.positions(known, ids).copy()
    new = index < 0
    index[new] = len(known) + np.arange(np.count_nonzero(new))
    return known.append(ids if new.all() else ids[new]) if new.any() else known, index


def _with_old_rows(
    scorer: Scorer,
    returning: np.ndarray,
    users: np.ndarray,
    user: np.ndarray,
    columns: Mapping[str, np.ndarray],
    is_low: np.ndarray,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Old and new rows in order of user, a new row replacing an old one of the same item and context.

    A new row that `is_low` replaces an old one too, and is then left out.
    """
    old = scorer.history.rows(returning)
    owner = np.searchsorted(users, np.append(np.repeat(returning, scorer.history.length[returning]), user))
    merged = {name: np.concatenate([old[name], columns[name]], dtype=old[name].dtype) for name in old}
    keys = [(owner, len(users)), (merged["item"], len(scorer.popularity))]
    for name in ("context_index", "context_value") if scorer.coder.fields else ():
        keys += [(np.unique(field, return_inverse=True)[1], len(owner)) for field in merged[name].T]
    keep = np.append(np.ones(len(old["item"]), bool), ~is_low)
    if len(owner) and (last := latest(row_keys(keys))) is not None:
        keep &= last
    order = np.argsort(owner, kind="stable")
    order = order[keep[order]]
    return owner[order].astype(np.int32), {name: column[order] for name, column in merged.items()}


def _merge_links(old: Links, new: Links) -> Links:
    near = np.flatnonzero(np.isin(old.truster, new.truster, kind="table"))
    replaced = near[np.isin(pair_keys(old.truster[near], old.trustee[near]), pair_keys(*new[:2]))]
    kept = ((np.delete(a, replaced), b[new.weight > 0]) for a, b in zip(old, new, strict=True))
    return Links(*(np.concatenate(parts, dtype=parts[0].dtype) for parts in kept))


def _touching(links: Links, users: np.ndarray) -> Links:
    near = np.isin(links.truster, users) | np.isin(links.trustee, users)
    return Links(*(column[near] for column in links))


def _grow(table: np.ndarray, before: int, after: int) -> np.ndarray:
    """A copy with room for `after` users, in which each added one starts as the unknown user."""
    return np.concatenate([table[:before], np.repeat(table[-1:], slots(after) - before, axis=0)])


def _write_rows(tables: dict[str, Any], users: np.ndarray, rows: Mapping[str, Any]) -> None:
    for name, values in rows.items():
        if isinstance(values, Mapping):
            _write_rows(tables[name], users, values)
        else:
            tables[name][users] = values
