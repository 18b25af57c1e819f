"""Ids as text, and as positions in a sorted list of that text."""

import concurrent.futures
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data import limits
from jaxrec.data.options import ReadOptions
from jaxrec.data.roles import ID_LISTS, Wanted
from jaxrec.data.sources import open_table
from jaxrec.data.table import Column, Table, as_cells, first_true, longest, shown
from jaxrec.data.team import ALONE, Team
from jaxrec.data.values import as_index, as_labels
from jaxrec.errors import UserError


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


def unite(*columns: Coded, team: Team = ALONE) -> tuple[pd.Index, list[np.ndarray]]:
    """The sorted ids of all the columns in all of `team`, and each column as int32 positions in them."""
    labels = pa.concat_arrays([column.labels for column in columns])
    ids, places = _sorted_distinct(labels)
    if team.size > 1:
        ids, places = _sorted_distinct(pa.concat_arrays([labels, team.labels(ids)]))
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
    return as_index(labels.take(codes))


def as_ids(values: Any) -> pd.Index:
    """Ids as text, in order: 7, 7.0 and " 7" all give "7", while "007" and "NA" stay as they are."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    elif hasattr(values, "__array__") and not isinstance(values, pd.Series | pd.Index):
        values = np.asarray(values).reshape(-1)
    elif not isinstance(values, pd.Series | pd.Index):
        values = list(values)
    return id_column(Column(as_cells(values), lambda row: f"Id number {row + 1} of those given"))


def read_ids(source: Any, role: str = "user", **options: Any) -> pd.Index:
    """User or item ids, in order, from one id, a list, an array, a DataFrame or a `Path`. A `str` is one id."""
    if role not in ID_LISTS:
        raise UserError(f"role must be 'user' or 'item', not {shown(role)}.")
    if not isinstance(source, pd.DataFrame | os.PathLike):
        return as_ids(source)
    wanted = Wanted.of(ID_LISTS[role], ReadOptions.of(**options))
    table = open_table(source, wanted)
    if table.header is None and table.length == 1 and table.width > 1:
        raise UserError(f"{table.source} has several values on its only line. Put one id on each line.")
    return id_column(table.column(wanted.locate(table)[role]))
