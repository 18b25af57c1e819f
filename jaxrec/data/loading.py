"""Files and frames to a `Dataset`."""

import dataclasses
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrec.data.attributes import align, read_items
from jaxrec.data.dataset import Dataset
from jaxrec.data.ids import Coded, code_pair, unite
from jaxrec.data.options import Columns, ReadOptions, as_names
from jaxrec.data.repeats import repeat_notes
from jaxrec.data.roles import RATINGS, Wanted, plain_name
from jaxrec.data.sources import open_table
from jaxrec.data.table import listed, shown
from jaxrec.data.team import ALONE, Team
from jaxrec.data.times import as_seconds
from jaxrec.data.trust import clean_links, read_trust
from jaxrec.data.values import as_categories, as_numbers, as_text, is_blank
from jaxrec.errors import UserError

Names = str | Iterable[str]


class _Rows(NamedTuple):
    user: Coded
    item: Coded
    fields: dict[str, Any]
    notes: list[str]


def load(
    ratings: Any,
    trust: Any = None,
    items: Any = None,
    context: Names = (),
    *,
    columns: Columns = None,
    numeric: Names = (),
    encoding: str = "utf-8",
    **options: Any,
) -> Dataset:
    """Reads ratings, and optionally trust links and item attributes, from files or DataFrames.

    Every row is kept, repeats included. `notes` on the result says what was left out.

    Args:
        ratings: a table of `user, item` and optionally `rating, timestamp, review`. A `Dataset` is returned as it is.
        trust: a table of `truster, trustee` and optionally `weight`, or a networkx graph.
        items: a table of `item` and any attributes.
        context: columns of `ratings` to use as context.
        columns: `{"user": "buyer"}` where a name is unusual, or a name for every column in order ("_" skips one).
        numeric: context and attribute columns that hold quantities, not labels.
        encoding: of text files.
        **options: `trust_columns` and `item_columns` (as `columns`, for those tables), `separator`, `header` (whether
            there is one), `quotes` (False if `"` is an ordinary character), `decimal` ("." or ","), `date_order`
            ("dmy", "mdy" or "ymd") and `sheet`. Each is needed only where a message asks for it.
    """
    if isinstance(ratings, Dataset):
        if trust is not None or items is not None:
            raise UserError("A Dataset cannot take more trust or items. Pass `data.to_frame()` as the ratings instead.")
        return ratings
    return load_between(ALONE, ratings, trust, items, context, numeric, columns=columns, encoding=encoding, **options)


def load_between(
    team: Team,
    ratings: Any,
    trust: Any = None,
    items: Any = None,
    context: Names = (),
    numeric: Names = (),
    **options: Any,
) -> Dataset:
    """`load`, with the rows shared out. For a team of several, `ratings` is Parquet."""
    settings, numeric = ReadOptions.of(**options), as_names(numeric)
    wanted = dataclasses.replace(Wanted.of(RATINGS, settings, as_names(context), strict=True), team=team)
    rows = team.agreed(
        lambda: _read_rows(ratings, wanted, numeric, skip=() if team.size == 1 else ("review",)),
        lambda rows: sorted(rows.fields),
        f"{ratings}: some of the times are blank. Fill them in, or leave them out with --columns=timestamp=_",
    )
    links = None if trust is None else read_trust(trust, settings)
    catalogue = None if items is None else read_items(items, numeric, settings)
    _check_numeric(numeric, [*as_names(context), *(catalogue.attributes if catalogue else ())])

    user_ids, (user, *ends) = unite(rows.user, *(links[:2] if links else ()), team=team)
    item_ids, (item, *described) = unite(rows.item, *(catalogue[:1] if catalogue else ()), team=team)
    data, notes = Dataset(user_ids, item_ids, user, item, team=team, **rows.fields), rows.notes
    del rows, user, item
    if team.size > 1 and data.context is not None:
        data = data.replace(context=data.context.apply(_with_all_labels, team=team))
    if len(data) > 4_000_000:  # Arrow would keep the memory of the columns it read, where NumPy cannot use it
        pa.default_memory_pool().release_unused()
    notes += repeat_notes(data)
    if links:
        kept, dropped = clean_links(ends[0], ends[1], links.weight, len(user_ids))
        notes += links.notes + dropped
        if not (data.user_counts[kept.truster].any() or data.user_counts[kept.trustee].any()):
            notes.append("No trust link has a user with ratings: check that both tables use the same ids.")
        data = data.replace(trust=kept)
    if catalogue:
        attributes, merged = align(catalogue.attributes, described[0], len(item_ids))
        notes += catalogue.notes + merged
        if not data.item_counts[described[0]].any():
            notes.append("No item in the items table has ratings: check that both tables use the same ids.")
        data = data.replace(items=attributes)
    return data.replace(notes=tuple(notes))


def read_rows(
    source: Any,
    *,
    context: Names = (),
    numeric: Names = (),
    need_rating: bool = False,
    skip: Names = (),
    **options: Any,
) -> Dataset:
    """Reads every row in order, repeats included: pairs to score, or test rows. The table may be empty.

    Context columns that the table lacks are left out, as are the roles in `skip`. Other arguments are as for `load`.
    """
    if isinstance(source, Dataset):
        data, name = source, source.name
    else:
        wanted = Wanted.of(RATINGS, ReadOptions.of(**options), as_names(context))
        rows = _read_rows(source, wanted, as_names(numeric), as_names(skip))
        (user_ids, (user,)), (item_ids, (item,)) = unite(rows.user), unite(rows.item)
        data = Dataset(user_ids, item_ids, user, item, notes=tuple(rows.notes), **rows.fields)
        name = str(source) if isinstance(source, str | os.PathLike) else "The table"
    if need_rating and data.rating is None:
        raise UserError(f"{name} has no ratings. If its rating column has an unusual name, use --columns=rating=NAME.")
    return data


def read_links(source: Any, **options: Any) -> pd.DataFrame:
    """Distinct links as `truster, trustee, weight` with ids as text, less self-links and distrust."""
    raw = read_trust(source, ReadOptions.of(**options))
    ids, (truster, trustee) = unite(raw.truster, raw.trustee)
    return clean_links(truster, trustee, raw.weight, len(ids))[0].to_frame(ids)


def _read_rows(source: Any, wanted: Wanted, numeric: tuple[str, ...], skip: tuple[str, ...] = ()) -> _Rows:
    if taken := [name for name in wanted.extra if name.casefold() in RATINGS.roles]:
        raise UserError(f"{shown(taken[0])} cannot be context: jaxrec uses that column already.")
    table, options = open_table(source, wanted), wanted.options
    if wanted.strict and not table.length:
        raise UserError(f"{table.source} has no rows.")
    if table.context and wanted.strict and not wanted.extra:
        wanted = dataclasses.replace(wanted, extra=table.context)
    found = wanted.locate(table)
    notes = wanted.notes(table, found)
    user, item = code_pair(table, found["user"], found["item"])
    fields: dict[str, Any] = {}
    for role, parse in (
        ("rating", lambda column: as_numbers(column, options.decimal)),
        ("timestamp", lambda column: as_seconds(column, options, whole=wanted.team.size == 1)),
        ("review", as_text),
    ):
        if role in found and role not in skip:
            column = table.column(found[role])
            if role == "review" or (role == "rating" and wanted.strict) or not table.length or not is_blank(column):
                fields[role] = parse(column)
    declared, context = {plain_name(name) for name in (*numeric, *table.numeric)}, {}
    for name in wanted.extra:
        if name not in found:
            notes.append(f"{table.source} has no column {shown(name)}, so that context is unknown.")
            if len(found) < table.width:  # it may be there under another name
                warnings.warn(notes[-1], stacklevel=2)
        elif plain_name(name) in declared:
            context[name] = as_numbers(table.column(found[name]), options.decimal, allow_gaps=True)
        else:
            context[name] = as_categories(table.column(found[name]))
    if context:
        fields["context"] = pd.DataFrame(context)
    if isinstance(source, str | os.PathLike):
        fields["name"] = Path(source).name
    return _Rows(user, item, fields, notes)


def _with_all_labels(column: pd.Series, team: Team) -> pd.Series:
    """A context column whose codes mean the same in every process."""
    if pd.api.types.is_float_dtype(column):
        return column
    return column.cat.set_categories(team.distinct(column.cat.categories))


def _check_numeric(numeric: tuple[str, ...], available: list[str]) -> None:
    known = {plain_name(name) for name in available}
    if unknown := [name for name in numeric if plain_name(name) not in known]:
        choices = f"Those are {listed(available)}." if available else "Name it in --context too."
        raise UserError(f"--numeric names {shown(unknown[0])}, which is no context or item attribute. {choices}")
