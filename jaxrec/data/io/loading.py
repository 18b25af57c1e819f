"""Files and frames to a `Dataset`."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrec.data.dataset import Dataset
from jaxrec.data.io.attributes import align, read_items
from jaxrec.data.io.events import Events
from jaxrec.data.io.ids import Coded, code_pair, twin_notes, unite
from jaxrec.data.io.notes import Caution, warn_of
from jaxrec.data.io.options import Columns, ReadOptions, as_names
from jaxrec.data.io.ratings import stray_notes, unread_rating_notes
from jaxrec.data.io.roles import ITEMS, RATINGS, WEIGHING, Wanted, plain_name
from jaxrec.data.io.sources import open_table
from jaxrec.data.io.table import Table, listed, shown
from jaxrec.data.io.times import Times, read_times
from jaxrec.data.io.trust import clean_links, read_trust
from jaxrec.data.io.values import as_categories, as_numbers, as_text, is_blank
from jaxrec.data.io.weights import RawWeights, are_counts, counts_note, read_ratings_or_counts, read_weights
from jaxrec.data.repeats import repeat_notes
from jaxrec.data.summary import Summary, summarise
from jaxrec.data.team import ALONE, Team
from jaxrec.errors import UserError

Names = str | Iterable[str]


class _IfCounts(NamedTuple):
    """For ratings that may prove to be counts: the notes if they do, and any reason to refuse them if they do not."""

    notes: list[str]
    problem: str | None


class _Rows(NamedTuple):
    user: Coded
    item: Coded
    fields: dict[str, Any]
    notes: list[str]
    item_name: str
    times: Times | None
    rating_place: Callable[[int], str] | None
    weights: RawWeights | None
    if_counts: _IfCounts | None


def load(
    ratings: Any,
    trust: Any = None,
    items: Any = None,
    context: Names = (),
    *,
    columns: Columns = None,
    events: Events = None,
    numeric: Names = (),
    encoding: str = "utf-8",
    **options: Any,
) -> Dataset:
    """Reads ratings, and optionally trust links and item attributes, from files or DataFrames.

    Every row is kept, repeats included. `notes` on the result says what was left out. Notes that point to a
    wrong result are also issued as warnings, and kept in `warnings`.

    Args:
        ratings: a table of `user, item` and optionally `rating, timestamp, review, weight, event`. A `Dataset` is
            returned as it is.
        trust: a table of `truster, trustee` and optionally `weight`, or a networkx graph.
        items: a table of `item` and any attributes.
        context: columns of `ratings` to use as context.
        columns: `{"user": "buyer"}` where a name is unusual, or a name for every column in order ("_" skips one).
        events: how much each kind of row in the `event` column counts, as `{"view": 1, "purchase": 10, "return": -5}`.
            0 ignores it, and less is a dislike. A `weight` column, such as a quantity, multiplies it.
        numeric: context and attribute columns that hold quantities, not labels.
        encoding: of text files.
        **options: `trust_columns` and `item_columns` (as `columns`, for those tables), `separator`, `header` (whether
            there is one), `quotes` (False if `"` is an ordinary character), `decimal` ("." or ","), `date_order`
            ("dmy", "mdy" or "ymd"), `time_unit` (what numbers in the time column are: "s", "ms", "us", "ns", "days",
            "yyyymmdd" or "count"), `keep_outliers` and `sheet`. Each is needed only where a message asks for it.

    Example:
        >>> jaxrec.load({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]})
        <Dataset 'data': 3 rows, 2 users, 2 items, ratings>
    """
    if isinstance(ratings, Dataset):
        if trust is not None or items is not None:
            raise UserError("A Dataset cannot take more trust or items. Pass `data.to_frame()` as the ratings instead.")
        return ratings
    options |= {"columns": columns, "events": events, "encoding": encoding}
    return load_between(ALONE, ratings, trust, items, context, numeric, **options)


def inspect(data: Any, *args: Any, **options: Any) -> Summary:
    """Counts, scale, degrees and what loading left out, for a `Dataset` or for the arguments of `load`.

    Example:
        >>> jaxrec.inspect(jaxrec.datasets.load("demo"))["rows"]
        12000
    """
    return summarise(load(data, *args, **options))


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
    items_table = None if items is None else open_table(items, Wanted.of(ITEMS, settings))
    if items_table is not None:
        wanted = dataclasses.replace(wanted, shared=Wanted.of(ITEMS, settings).item_names(items_table))
    links = None if trust is None else read_trust(trust, settings)
    if links and links.claims_weight:
        wanted = wanted.unmapped("weight")
    rows = team.agreed(
        lambda: _read_rows(ratings, wanted, numeric, skip=() if team.size == 1 else ("review",)),
        lambda rows: [sorted(rows.fields), rows.times and [rows.times.are_dates, rows.times.clock is None]],
        f"{ratings}: some of the times are blank. Fill them in, or leave them out with --columns=timestamp=_",
    )
    rows = _settled(rows, wanted)
    catalogue = None if items_table is None else read_items(items_table, rows.item_name, numeric, settings)
    _check_numeric(numeric, [*as_names(context), *(catalogue.attributes if catalogue else ())])

    user_ids, (user, *ends) = unite(rows.user, *(links[:2] if links else ()), team=team)
    item_ids, (item, *described) = unite(rows.item, *(catalogue[:1] if catalogue else ()), team=team)
    data, notes = Dataset(user_ids, item_ids, user, item, team=team, **rows.fields), rows.notes
    del rows, user, item, items_table
    if team.size > 1 and data.context is not None:
        data = data.replace(context=data.context.apply(_with_all_labels, team=team))
    if data.weight is not None and not team.total(np.count_nonzero(data.weight > 0)):
        notes.append(Caution("No row has a weight above 0, so there is nothing to recommend from."))
    if len(data) > 4_000_000:  # Arrow would keep the memory of the columns it read, where NumPy cannot use it
        pa.default_memory_pool().release_unused()
    notes += twin_notes(user_ids, "user") + twin_notes(item_ids, "item") + repeat_notes(data)
    if links:
        kept, dropped = clean_links(ends[0], ends[1], links.weight, len(user_ids))
        notes += links.notes + dropped
        if not len(kept.weight):
            notes.append(Caution("The trust table has no links that count as trust."))
        elif not (data.user_counts[kept.truster].any() or data.user_counts[kept.trustee].any()):
            notes.append(Caution("No trust link has a user with ratings: check that both tables use the same ids."))
        data = data.replace(trust=kept)
    if catalogue:
        attributes, merged = align(catalogue.attributes, described[0], len(item_ids))
        notes += catalogue.notes + merged
        if not data.item_counts[described[0]].any():
            notes.append(Caution("No item in the items table has ratings: check that both tables use the same ids."))
        elif missing := np.count_nonzero(np.delete(data.item_counts, described[0])):
            notes.append(f"{missing:,} items with ratings are not in the items table.")
        data = data.replace(items=attributes)
    return _with_notes(data, notes)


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

    Context columns that the table lacks are left out, as are the roles in `skip`, where "weight" covers events too.
    Other arguments are as for `load`, except that `events` needs no event column, and `time_unit` is the model's:
    numbers that are evidently dates in another unit are read in that one, unless the model's is "count".
    """
    if isinstance(source, Dataset):
        data, name, notes = source, source.name, None
    else:
        wanted = Wanted.of(RATINGS, ReadOptions.of(**options), as_names(context))
        rows = _settled(_read_rows(source, wanted, as_names(numeric), as_names(skip)), wanted)
        (user_ids, (user,)), (item_ids, (item,)) = unite(rows.user), unite(rows.item)
        data = Dataset(user_ids, item_ids, user, item, **rows.fields)
        notes = rows.notes + twin_notes(user_ids, "user") + twin_notes(item_ids, "item")
        name = str(source) if isinstance(source, str | os.PathLike) else "The table"
    if need_rating and data.rating is None:
        raise UserError(f"{name} has no ratings. If its rating column has an unusual name, use --columns=rating=NAME.")
    return data if notes is None else _with_notes(data, notes)


def read_links(source: Any, **options: Any) -> pd.DataFrame:
    """Distinct links as `truster, trustee, weight` with ids as text, less self-links. Distrust has the weight 0."""
    raw = read_trust(source, ReadOptions.of(**options))
    ids, (truster, trustee) = unite(raw.truster, raw.trustee)
    warn_of(raw.notes + twin_notes(ids, "user"))
    return clean_links(truster, trustee, raw.weight, len(ids), keep_distrust=True)[0].to_frame(ids)


def _with_notes(data: Dataset, notes: list[str]) -> Dataset:
    return data.replace(notes=tuple(map(str, notes)), warnings=warn_of(notes))


def _settled(rows: _Rows, wanted: Wanted) -> _Rows:
    """Settles what depends on a whole column, and so on every process: weights, the unit of time, stray ratings."""
    if rows.if_counts and are_counts(rows.fields["rating"], wanted.team):
        counts = np.nan_to_num(rows.fields.pop("rating"), nan=1.0)
        rows.fields["weight"] = None if wanted.is_left_out("weight") else counts
        rows = rows._replace(notes=rows.if_counts.notes, rating_place=None)
    elif rows.if_counts and (problems := wanted.team.distinct(filter(None, [rows.if_counts.problem]))):
        raise UserError(problems[0])
    elif rows.weights:
        weight, notes = rows.weights.settled(wanted.team)
        rows.fields.update(weight=weight, events=wanted.options.events)
        rows.notes.extend(notes)
    if rows.rating_place and not wanted.options.keep_outliers:
        rows.notes.extend(stray_notes(rows.fields["rating"], rows.rating_place, wanted.team))
    if rows.times is not None:
        seconds, unit, notes = rows.times.in_seconds(wanted.options.time_unit, wanted.team, forced=wanted.strict)
        rows.fields.update(timestamp=seconds, time_unit=unit)
        rows.notes.extend(notes)
    return rows._replace(times=None, rating_place=None, weights=None)  # which would keep the file's text in memory


def _read_rows(source: Any, wanted: Wanted, numeric: tuple[str, ...], skip: tuple[str, ...] = ()) -> _Rows:
    if taken := [name for name in wanted.extra if name.casefold() in RATINGS.roles]:
        raise UserError(f"{shown(taken[0])} cannot be context: jaxrec uses that column already.")
    table, options = open_table(source, wanted), wanted.options
    if wanted.strict and not table.length:
        raise UserError(f"{table.source} has no rows.")
    if table.context and wanted.strict and not wanted.extra:
        wanted = dataclasses.replace(wanted, extra=table.context)
    wanted = _without_trust_weight(table, wanted)
    if taken := [role for role in WEIGHING if role in wanted.extra and wanted.named_position(table, role) is not None]:
        raise UserError(f"{shown(taken[0])} cannot be context while --columns names a column for that role.")
    found = wanted.locate(table)
    user, item = code_pair(table, found["user"], found["item"])
    fields: dict[str, Any] = {}
    notes, times, rating_place = list[str](), None, None
    weights = None if "weight" in skip else read_weights(table, found, wanted, notes)
    is_guessed = wanted.strict and wanted.header(table) is None and "rating" not in wanted.mapped
    may_be_counts, problem = is_guessed and "rating" in found and options.counts is None, None
    for role in ("rating", "timestamp", "review"):
        if role not in found or role in skip:
            continue
        column = table.column(found[role])
        if role == "review":
            fields[role] = as_text(column)
        elif not table.length:
            fields[role] = np.empty(0)
        elif role == "rating" and may_be_counts:
            (fields[role], problem), rating_place = read_ratings_or_counts(column, options.decimal), column.where
        elif role == "rating" and (wanted.strict or not is_blank(column)):
            fields[role], rating_place = as_numbers(column, options.decimal), column.where
        elif role == "timestamp" and not is_blank(column):
            times = read_times(table, column, found, wanted, notes)
        elif role == "timestamp" and wanted.strict:
            notes.append(f"{table.source}: column {shown(table.name(found[role]))} is blank, so rows have no times.")
    if_counts = _IfCounts(_count_notes(table, found, wanted) + notes, problem) if may_be_counts else None
    notes = wanted.notes(table, found) + notes
    is_weighed = options.events is not None or wanted.named_position(table, "weight") is not None
    is_unrated_by_choice = "rating" in skip or wanted.is_left_out("rating") or is_weighed
    if "rating" not in found and table.length and not is_unrated_by_choice and wanted.names is None:
        notes += unread_rating_notes(table, found)
    declared, context = {plain_name(name) for name in (*numeric, *table.numeric)}, {}
    for name in wanted.extra:
        if name not in found:
            note = f"{table.source} has no column {shown(name)}, so that context is unknown."
            notes.append(Caution(note) if len(found) < table.width else note)  # it may be there under another name
        elif plain_name(name) in declared:
            context[name] = as_numbers(table.column(found[name]), options.decimal, allow_gaps=True)
        else:
            context[name] = as_categories(table.column(found[name]))
    if context:
        fields["context"] = pd.DataFrame(context)
    if isinstance(source, str | os.PathLike):
        fields["name"] = Path(source).name
    header = wanted.header(table)
    item_name = plain_name(header[found["item"]]) if header else ""
    return _Rows(user, item, fields, notes, item_name, times, rating_place, weights, if_counts)


def _without_trust_weight(table: Table, wanted: Wanted) -> Wanted:
    """`columns` serves a trust table too. For a model with no weights, one that names a column in use is the links'."""
    if wanted.strict or wanted.options.counts is not False or "weight" not in wanted.mapped:
        return wanted
    other = wanted.unmapped("weight")
    in_use = [position for role, position in other.locate(table).items() if role != "weight"]
    return other if "weight" in wanted.extra or wanted.named_position(table, "weight") in in_use else wanted


def _count_notes(table: Table, found: dict[str, int], wanted: Wanted) -> list[str]:
    as_counts = dataclasses.replace(wanted, options=dataclasses.replace(wanted.options, counts=True))
    return [*wanted.notes(table, as_counts.locate(table)), counts_note(table, found)]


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
