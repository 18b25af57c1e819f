"""Ids as text, and as positions in a sorted list of that text."""

import concurrent.futures
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data.dataset import Dataset
from jaxrec.data.io import limits
from jaxrec.data.io.notes import Caution, warn_of
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.io.roles import ID_LISTS, ITEMS_BY_USER, RATINGS, Wanted
from jaxrec.data.io.sources import is_table, open_table
from jaxrec.data.io.table import Column, Table, as_cells, first_true, longest, shown
from jaxrec.data.io.values import as_index, as_labels
from jaxrec.data.team import ALONE, Team
from jaxrec.errors import UserError

_WHOLE_FLOAT = r"^(0|-?[1-9]\d*)\.0$"  # how pandas writes a whole number, in a column that has ever had a gap


class Coded(NamedTuple):
    """A column of ids: row r holds `labels[codes[r]]`. Labels are unsorted and may repeat."""

    codes: np.ndarray
    labels: pa.Array


def code_ids(column: Column) -> Coded:
    """Checks a column of ids and finds its distinct ones."""
    cells = column.cells
    if pa.types.is_signed_integer(cells.type) and len(cells) and not cells.null_count:
        numbers = cells.to_numpy()
        if numbers.min() >= 0 and (top := int(numbers.max())) < 2 * len(numbers) + 10_000:
            return _code_small_integers(numbers, top)
    codes, distinct = column.distinct()
    distinct.limit_length(limits.ID_BYTES, "an id")
    if pa.types.is_floating(distinct.cells.type):
        numbers = distinct.cells.to_numpy(zero_copy_only=False)
        if (rounded := np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)).any():
            problem = f"the id {shown(numbers[rounded][0])} is a float too large to hold every digit. Give ids as text."
            raise distinct.error(rounded.argmax(), problem)
    labels = as_labels(distinct.cells)
    if (blank := pc.binary_length(labels).to_numpy() == 0).any():
        raise distinct.error(blank.argmax(), "the id is missing. Fill it in or remove the row.")
    return Coded(codes, labels)


def _code_small_integers(numbers: np.ndarray, top: int) -> Coded:
    """A lookup table is several times as fast as hashing."""
    seen = np.zeros(top + 1, bool)
    seen[numbers] = True
    codes = (np.cumsum(seen, dtype=np.int32) - 1).take(numbers)
    return Coded(codes, pa.array(np.flatnonzero(seen)).cast(pa.large_string()))


def _sorted_distinct(labels: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct labels in order, and the place of each label among them."""
    if len(labels) > 1000 and longest(labels) <= 8 and first_true(pc.match_substring(labels, "\0")) < 0:
        # Eight bytes sort as one integer, which is ten times as fast.
        keys = np.frombuffer(pc.ascii_rpad(labels, 8, "\0").buffers()[2], ">u8", len(labels))
        order = np.argsort(keys.astype(np.uint64))
    else:
        order = pc.array_sort_indices(labels).to_numpy()
    ordered, is_new, place = labels.take(order), np.ones(len(labels), bool), np.empty(len(labels), np.int32)
    is_new[1:] = pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False)
    place[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return ordered if is_new.all() else ordered.filter(is_new), place


def _has_point_zero(labels: pa.Array) -> bool:
    return first_true(pc.ends_with(labels, ".0")) >= 0


def _without_point_zero(labels: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(labels, _WHOLE_FLOAT, r"\1")


def _respelled(labels: pa.Array, among: pa.Array) -> pa.Array:
    """`50.0` as `50`, unless `among` has both, and so tells them apart."""
    if not _has_point_zero(labels):
        return labels
    short = _without_point_zero(labels)
    return pc.if_else(pc.and_(pc.is_in(labels, among), pc.is_in(short, among)), labels, short)


def respelled(known: pd.Index) -> pd.Index:
    """Saved ids as the readers spell them, in the same order, which may no longer be sorted. None collide."""
    labels = pa.array(known, pa.large_string())
    return as_index(_respelled(labels, labels)) if _has_point_zero(labels) else known


def twin_notes(ids: pd.Index, role: str) -> list[str]:
    """A caution if the ids that `unite` gave include a pair such as `7` and `7.0`."""
    if not _has_point_zero(pa.array(ids.array, pa.large_string())):
        return []
    ending = ids[ids.str.endswith(".0")]
    if not len(twins := ending[ending.str.fullmatch(_WHOLE_FLOAT)]):
        return []
    long, short = shown(twins[0]), shown(twins[0][:-2])
    problem = f"The {role} column has both {short} and {long}, which were kept as two {role}s."
    return [Caution(f"{problem} If they are one, spell them alike. If not, rename one: alone, {long} means {short}.")]


def unite(*columns: Coded, team: Team = ALONE) -> tuple[pd.Index, list[np.ndarray]]:
    """The sorted ids of all the columns in all of `team`, and each column as int32 positions in them.

    `50.0` is the id `50`, unless the first column has both.
    """
    labels = pa.concat_arrays([column.labels for column in columns])
    ids, places = _sorted_distinct(labels)
    if team.size > 1:
        ids, places = _sorted_distinct(pa.concat_arrays([labels, team.labels(ids)]))
    if _has_point_zero(ids):
        ids, moved = _sorted_distinct(_respelled(ids, team.labels(columns[0].labels)))
        places = moved[places]
    start, positions = 0, []
    for codes, labels in columns:
        positions.append(places[start : start + len(labels)].take(codes))
        start += len(labels)
    return as_index(ids), positions


def code_pair(table: Table, first: int, second: int) -> list[Coded]:
    """Two columns of ids. Arrow and NumPy release the GIL, so a long table takes a thread for each."""

    def code(position: int) -> Coded:
        return code_ids(table.column(position))

    if table.length < 100_000:
        return [code(first), code(second)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(code, (first, second)))


def id_column(column: Column) -> pd.Index:
    """A column of ids as text, in order."""
    codes, labels = code_ids(column)
    return as_index(_respelled(labels, labels).take(codes))


def as_ids(values: Any) -> pd.Index:
    """Ids as text, in order: 7, 7.0, "7.0" and " 7" all give "7", while "007", "1.10" and "NA" stay as they are."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    elif hasattr(values, "__array__") and not isinstance(values, pd.Series | pd.Index):
        if (array := np.asarray(values)).squeeze().ndim > 1:
            raise UserError(f"Ids must be one column, not an array of shape {array.shape}. Pass one, or a DataFrame.")
        values = array.reshape(-1)
    elif isinstance(values, Mapping) and any(map(pd.api.types.is_list_like, values.values())):
        raise UserError("Ids cannot be a dict of lists. Pass one list, or a DataFrame with user and item columns.")
    elif not isinstance(values, pd.Series | pd.Index):
        values = list(values)
    return id_column(Column(as_cells(values), lambda row: f"Id number {row + 1} of those given"))


def read_ids(source: Any, role: str = "user", **options: Any) -> pd.Index:
    """User or item ids, in order, from one id, a list, an array, a frame or a `Path`. A `str` is one id."""
    if role not in ID_LISTS:
        raise UserError(f"role must be 'user' or 'item', not {shown(role)}.")
    if not is_table(source):
        return as_ids(source)
    wanted = Wanted.of(ID_LISTS[role], ReadOptions.of(**options))
    table = open_table(source, wanted)
    if table.header is None and table.length == 1 and table.width > 1:
        raise UserError(f"{table.source} has several values on its only line. Put one id on each line.")
    found = wanted.locate(table)
    warn_of(wanted.rival_notes(table, found))
    return id_column(table.column(found[role]))


def read_items_by_user(source: Any, **options: Any) -> tuple[pd.Index | None, pd.Index]:
    """The users and items of a table that has both, row by row; otherwise None, and what `read_ids` gives.

    A table with no header and several columns is read by position, as ratings are.
    """
    if isinstance(source, Dataset):
        return source.user_ids[source.user], source.item_ids[source.item]
    if not is_table(source):
        return None, as_ids(source)
    settings = ReadOptions.of(**options)
    wanted, as_ratings = Wanted.of(ITEMS_BY_USER, settings), Wanted.of(RATINGS, settings)
    table = open_table(source, wanted)
    is_named_in_order = len(as_ratings.names or ()) == table.width and wanted.recognised(table.header or ()) < 2
    if table.width > 1 and (table.header is None or is_named_in_order):
        wanted = as_ratings
    found = {"item": 0} if table.header is None and table.width == 1 else wanted.locate(table)
    items, notes = id_column(table.column(found["item"])), wanted.rival_notes(table, found)
    if table.header is None and table.length == 1 and table.width > 2:
        notes.append(Caution(f"{table.source} was read as one user and one item. For a list, put one id on each line."))
    if "user" not in found and table.width > 1 and "user" not in wanted.mapped and items.has_duplicates:
        problem = f"{table.source} repeats items but has no user column, so its rows apply to everyone."
        notes.append(Caution(f"{problem} If it has one, name it with --columns=user=NAME."))
    warn_of(notes)
    return id_column(table.column(found["user"])) if "user" in found else None, items
