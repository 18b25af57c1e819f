"""Item attributes: each column becomes categories, numbers or free text."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrec.data.io.ids import Coded, code_ids
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.io.roles import ITEMS, SKIPPED, Wanted, plain_name
from jaxrec.data.io.table import Column, Table, shown
from jaxrec.data.io.values import LARGEST, TEXT, as_categories, as_numbers, as_text, parse_numbers
from jaxrec.errors import UserError

TEXT_NAMES = {"title", "name", "description", "text", "summary", "plot", "overview", "abstract", "synopsis"}


class RawItems(NamedTuple):
    """An items table as the source gave it, with each column typed."""

    item: Coded
    attributes: pd.DataFrame
    notes: list[str]


def read_items(table: Table, key: str, numeric: tuple[str, ...], options: ReadOptions) -> RawItems:
    """`key` is the plain name of the ratings' item column, which is the first choice here too."""
    wanted = dataclasses.replace(Wanted.of(ITEMS, options), shared=(key,))
    at = wanted.locate(table)["item"]
    names = wanted.header(table) or [table.name(position) for position in range(table.width)]
    declared = {plain_name(name) for name in numeric}
    columns, notes = {}, [*table.notes]
    if (named := Wanted.of(ITEMS, dataclasses.replace(options, columns=None)).mapped.get("item")) is not None:
        dataclasses.replace(wanted, mapped={"item": named}, strict=True).locate(table)  # refuses a misspelt name
    for position, name in enumerate(names):
        if position == at or name in SKIPPED or name.startswith("Unnamed: "):
            continue
        if name in columns:
            raise UserError(f"{table.source} has two columns called {shown(name)}. Rename one.")
        column = table.column(position)
        is_declared = plain_name(name) in declared
        columns[name] = (
            as_numbers(column, options.decimal, True) if is_declared else _typed(name, column, options, notes)
        )
    return RawItems(code_ids(table.column(at)), pd.DataFrame(columns, index=range(table.length)), notes)


def _typed(name: str, column: Column, options: ReadOptions, notes: list[str]) -> Any:
    codes, distinct = column.distinct()
    labels = as_text(distinct)
    if plain_name(name) not in TEXT_NAMES:
        if labels.str.fullmatch("[-+0-9.,eE '\u2019\u2212\u00a0\u202f]*|#.{3,6}|[^0-9]{1,4}").all():
            numbers, gaps = parse_numbers(distinct, options.decimal)
            if (gaps | (np.abs(numbers) < LARGEST)).all() and not gaps.all():
                if (numbers[~gaps] % 1 != 0).any():
                    return numbers[codes]
                whole = labels.str.replace(r"[.,]0{1,2}$", "", regex=True)  # 3.0 is how pandas saves a code
                return pd.Categorical(_missing_where(whole, gaps)).take(codes)
        if labels.str.fullmatch("[^0-9]{0,4}[0-9]+[.,][0-9]+[^0-9]{0,4}").mean() > 0.25:
            odd = int(np.argmin(labels.str.fullmatch("[-+0-9.,]*")))
            notes.append(f"{distinct.where(odd)}: {shown(labels[odd])} is not a number, so the column is not numeric.")
        if not _is_prose(labels[labels != ""], int((labels != "").to_numpy()[codes].sum())):
            return as_categories(column)
    return _missing_where(labels, (labels == "").to_numpy()).take(codes)


def _missing_where(labels: pd.Series, gaps: np.ndarray) -> Any:
    """`Series.mask` would do, but it captures warnings, and with two threads may go on doing so for good."""
    return labels.array.take(np.where(gaps, -1, np.arange(len(labels))), allow_fill=True)


def _is_prose(labels: pd.Series, filled: int) -> bool:
    """Whether the distinct labels are too seldom shared to be categories."""
    if len(labels) <= filled / 2 or labels.str.contains(r"\S\|\S").mean() >= 0.1:
        return False
    words = labels.str.count(r"\s+").mean() + 1
    return words >= 4 or (filled >= 50 and len(labels) > 0.9 * filled)


def align(attributes: pd.DataFrame, item: np.ndarray, count: int) -> tuple[pd.DataFrame, list[str]]:
    """One row for each of `count` items, where `item` gives each row's position."""
    attributes, notes = attributes.set_axis(item), []
    if repeats := np.count_nonzero(repeated := attributes.index.duplicated(keep="last")):
        if [str(kind) for kind in attributes.dtypes] == ["category"]:
            labels = attributes.iloc[:, 0].dropna().astype(TEXT)
            attributes = (
                labels.groupby(level=0)
                .agg(lambda own: "|".join(sorted(set(own))))
                .astype(pd.CategoricalDtype())
                .to_frame()
            )
            notes.append(f"{repeats:,} rows of the items table repeat an item; each item keeps all of its labels.")
        else:
            attributes = attributes[~repeated]
            notes.append(f"{repeats:,} rows of the items table repeat an item; the last of each is kept.")
    return attributes.reindex(np.arange(count)).reset_index(drop=True), notes
