"""Adding users to a fitted model, or updating them, without retraining."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset, Links, slots
from jaxrec.data.repeats import latest, row_keys
from jaxrec.errors import UserError
from jaxrec.models.contract import Newcomers, Query
from jaxrec.training import lookup
from jaxrec.training.scoring import Scorer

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
) -> Folded:
    """Refits the users in `rows` and the newcomers in `trust`. A link between two other users refits its truster."""
    assert scorer.model.fold_in is not None
    known_before, new_links = len(user_ids), _NO_LINKS
    user, columns = np.zeros(0, np.int32), {name: old[:0] for name, old in scorer.history.columns.items()}
    if rows is not None:
        rows, columns = _usable_rows(scorer, item_ids, rows)
        user_ids, index = _add_ids(user_ids, rows.user_ids)
        user = index[rows.user]
    users = user
    if trust is not None:
        codes, ends = pd.factorize(pd.concat([trust["truster"], trust["trustee"]]))
        user_ids, index = _add_ids(user_ids, ends)
        truster, trustee = index[codes].reshape(2, -1)
        new_links = Links(truster, trustee, trust["weight"].to_numpy(np.float32))
        users = np.append(user, np.arange(known_before, len(user_ids), dtype=np.int32))
        users = np.append(users, truster[~np.isin(trustee, users)])
        links = _merge_links(links or _NO_LINKS, new_links)
    users = np.unique(users)
    if not len(users):
        raise UserError(f"There is nothing to fold in: no row names an item that {scorer.model.name} knows.")

    user_slots = slots(len(user_ids))
    owner, columns = _with_old_rows(scorer, users[users < known_before], users, user, columns)
    blank = scorer.ask_for(users[owner])
    query = blank._replace(**{name: column for name, column in columns.items() if name in Query._fields})
    newcomers = Newcomers(users, owner, query, columns["rating"], _touching(links, users) if links else _NO_LINKS)
    params = jax.tree.map(np.asarray, scorer.params)
    params["users"] = jax.tree.map(lambda table: _grow(table, known_before, len(user_ids)), params["users"])
    found = dict(scorer.model.fold_in(scorer.config, params, newcomers))
    shared = found.pop("shared", {})
    _write_rows(params["users"], users, found)
    scorer = dataclasses.replace(
        scorer,
        params=scorer.params | jax.device_put(shared | {"users": params["users"]}),
        history=scorer.history.replacing(users, np.bincount(owner, minlength=len(users)), columns, user_slots),
    )
    return Folded(scorer, user_ids, links, users)


def _usable_rows(scorer: Scorer, item_ids: pd.Index, rows: Dataset) -> tuple[Dataset, dict[str, np.ndarray]]:
    """The rows that training would have kept, and their columns in the model's indices."""
    if scorer.config.task != "ranking" and rows.rating is None:
        raise UserError(f"{scorer.model.name} was fitted to ratings, so the users to fold in need ratings too.")
    item = lookup.positions(item_ids, rows.item_ids)[rows.item]
    keep, (low, high) = item >= 0, scorer.scale
    if not keep.all():
        warnings.warn(f"{np.count_nonzero(~keep):,} rows name items that the model does not know.", stacklevel=4)
    if scorer.config.task == "ranking":
        keep &= (rows.labels > 0) | (low < high)
    elif len(rows) and (rows.labels.min() < low or rows.labels.max() > high):
        warnings.warn(f"Some ratings lie outside the training scale, {low:g} to {high:g}.", stacklevel=4)
    if not keep.all():
        rows, item = rows.rows(keep).compact(), item[keep]
    query = Query.of(rows, scorer.coder)._replace(item=item)
    given = query._asdict() | {"rating": rows.labels if low < high else np.full(len(rows), low)}
    return rows, {name: given[name] for name in scorer.history.columns}


def _add_ids(known: pd.Index, ids: pd.Index) -> tuple[pd.Index, np.ndarray]:
    index = lookup.positions(known, ids).copy()
    new = index < 0
    index[new] = len(known) + np.arange(np.count_nonzero(new))
    return known.append(ids if new.all() else ids[new]) if new.any() else known, index


def _with_old_rows(
    scorer: Scorer, returning: np.ndarray, users: np.ndarray, user: np.ndarray, columns: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Old and new rows in order of user, a new row replacing an old one of the same item and context."""
    old = scorer.history.rows(returning)
    owner = np.searchsorted(users, np.append(np.repeat(returning, scorer.history.length[returning]), user))
    merged = {name: np.concatenate([old[name], columns[name]], dtype=old[name].dtype) for name in old}
    keys = [(owner, len(users)), (merged["item"], len(scorer.popularity))]
    for name in ("context_index", "context_value") if scorer.coder.fields else ():
        keys += [(np.unique(field, return_inverse=True)[1], len(owner)) for field in merged[name].T]
    keep = latest(row_keys(keys)) if len(owner) else None
    order = np.argsort(owner, kind="stable")
    order = order if keep is None else order[keep[order]]
    return owner[order].astype(np.int32), {name: column[order] for name, column in merged.items()}


def _merge_links(old: Links, new: Links) -> Links:
    near = np.flatnonzero(np.isin(old.truster, new.truster, kind="table"))
    old_keys, new_keys = (t.astype(np.int64) << 32 | v for t, v in ((old.truster[near], old.trustee[near]), new[:2]))
    replaced = near[np.isin(old_keys, new_keys)]
    return Links(*(np.concatenate([np.delete(a, replaced), b], dtype=a.dtype) for a, b in zip(old, new, strict=True)))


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
