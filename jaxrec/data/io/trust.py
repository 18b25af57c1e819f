"""Trust links from a table or a networkx graph."""

import dataclasses
import re
import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Links
from jaxrec.data.io.ids import Coded, code_pair
from jaxrec.data.io.notes import Caution
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.io.roles import SKIPPED, TRUST, Wanted, plain_name
from jaxrec.data.io.sources import open_table
from jaxrec.data.io.table import Column, Table, listed, shown
from jaxrec.data.io.values import as_numbers, as_text, parse_numbers
from jaxrec.data.keys import latest, row_keys
from jaxrec.errors import UserError

_TRUST_WORDS = r"\+|trust(s|ed)?|friends?|follow(s|ed|ing|er)?|positive|pos|likes?|ally|fan"
_DISTRUST_WORDS = (
    r"(dis|mis|un|no|not)[ _-]?trust(s|ed)?|block(s|ed)?|muted?|foes?|enem(y|ies)|negative|neg|dislikes?|freak"
)
_SIGN_NAMES = r"(link|edge|trust|tie)?(sign|polarity)"
_TYPE_NAMES = r"(link|edge|trust|tie|relation|relationship)?(type|kind|label|status)|relation(ship)?"
_CONFIRM = "If all are, name the weights with --trust_columns=weight=NAME, or weight=_ for none."


class RawLinks(NamedTuple):
    """Links as the source gave them. `claims_weight`: whether a weight that `columns` names is this table's."""

    truster: Coded
    trustee: Coded
    weight: np.ndarray
    notes: list[str]
    claims_weight: bool


def _edges(graph: Any) -> pd.DataFrame:
    """A row for each directed edge, with a column for each attribute."""
    edges = list((graph if graph.is_directed() else graph.to_directed(as_view=True)).edges(data=True))
    ends = pd.DataFrame([edge[:2] for edge in edges], columns=["truster", "trustee"], dtype=object)
    attributes = pd.DataFrame([edge[2] for edge in edges], dtype=object)
    return ends.join(attributes.drop(columns=ends.columns, errors="ignore"))


def read_trust(source: Any, options: ReadOptions) -> RawLinks:
    """Every link. Distrust, however it is marked, has a weight of 0 or less."""
    networkx = sys.modules.get("networkx")  # whoever has a graph has imported it already
    if is_graph := bool(networkx and isinstance(source, networkx.Graph)):
        source, options = _edges(source), dataclasses.replace(options, columns=None)
    wanted = Wanted.of(TRUST, options, strict=True)
    table = open_table(source, wanted)
    is_shared = "weight" not in Wanted.of(TRUST, dataclasses.replace(options, columns=None)).mapped
    claims_weight = is_shared and wanted.named_position(table, "weight") is not None
    if is_shared and not claims_weight and not wanted.is_left_out("weight"):
        wanted = wanted.unmapped("weight")  # `columns` means the ratings' weight
    found, notes = wanted.locate(table), list[str]()
    weight = np.ones(table.length)
    if "weight" in found:
        weight = _weights(table.column(found["weight"]), options.decimal, allow_gaps=is_graph)
    names = wanted.header(table) or [table.name(position) for position in range(table.width)]
    is_told = "weight" in wanted.mapped or wanted.names is not None
    for position in sorted(set(range(table.width)) - set(found.values())):
        if (name := names[position]) in SKIPPED or name.startswith("Unnamed: "):
            continue
        codes, distinct = table.column(position).distinct()
        if (distrust := _marks_distrust(name, distinct, [] if is_told else notes)) is not None:
            weight[distrust[codes]] = 0
            found[f"sign {position}"] = position
        elif not is_told:
            _refuse_unnamed_weights(table, name, distinct, has_weights="weight" in found)
    truster, trustee = code_pair(table, found["truster"], found["trustee"])
    return RawLinks(truster, trustee, weight, wanted.notes(table, found) + notes, claims_weight)


def _signs(distinct: Column) -> np.ndarray:
    """1 for each word for trust, -1 for each word for distrust, and NaN for anything else."""
    words = as_text(distinct).str.lower()
    is_minus = (words == "-") & (words == "+").any()  # alone, a dash is a gap
    return np.select(
        [words.str.fullmatch(_TRUST_WORDS), words.str.fullmatch(_DISTRUST_WORDS) | is_minus], [1, -1], np.nan
    )


def _weights(column: Column, decimal: str | None, *, allow_gaps: bool) -> np.ndarray:
    """Numbers, or words for trust and distrust. A gap, where one is allowed, is 1."""
    try:
        return np.nan_to_num(as_numbers(column, decimal, allow_gaps), copy=False, nan=1.0)
    except UserError:
        codes, distinct = column.distinct()
        signs = np.where(allow_gaps & (as_text(distinct) == ""), 1, _signs(distinct))
        if np.isnan(signs).any():
            raise
        return signs[codes]


def _marks_distrust(name: str, distinct: Column, notes: list[str]) -> np.ndarray | None:
    """Which of a column's distinct cells mean distrust, if the column is one that tells trust from distrust."""
    plain, words, signs = plain_name(name), as_text(distinct).str.lower(), _signs(distinct)
    numbers, gaps = parse_numbers(distinct, ".")
    numbers = np.select([words == "yes", words == "no"], [1, 0], numbers)
    if re.fullmatch(f"(is)?({_DISTRUST_WORDS})", plain) and (gaps | ~np.isnan(numbers)).all():
        return np.abs(numbers) > 0
    is_sign, is_type = re.fullmatch(_SIGN_NAMES, plain), re.fullmatch(_TYPE_NAMES, plain)
    if is_sign:
        signs = np.where(words == "-", -1, np.where(np.isnan(signs), numbers, signs))
    unknown = np.isnan(signs) & ~gaps
    is_in_words = (signs < 0).any() and (not unknown.any() or words.isin(["distrust", "distrusts"]).any())
    if not (is_sign or is_in_words or (is_type and np.isnan(numbers).all())):
        return None
    if unknown.any():
        problem = f"{distinct.where(int(unknown.argmax()))}: links marked {listed(words[unknown], 5)} count as trust."
        notes.append(Caution(f"{problem} If some are not, mark them 'distrust'. {_CONFIRM}"))
    return signs <= 0


def _refuse_unnamed_weights(table: Table, name: str, distinct: Column, *, has_weights: bool) -> None:
    """Leaving out a column that marks distrust would turn those links into trust."""
    numbers, gaps = parse_numbers(distinct, ".")
    counts_rows = len(numbers) == table.length > 2 and (np.diff(numbers) == 1).all() and numbers[0] >= 0
    is_signs = -1 in numbers and np.isin(numbers[~gaps], (-1, 0, 1)).all()
    could_be_weights = not has_weights or plain_name(name) in ("trust", "type")
    if is_signs or (could_be_weights and (numbers <= 0).any() and not counts_rows):
        raise UserError(
            f"{table.source}: column {shown(name)} has values of 0 or less, as distrust would."
            " Use it with --trust_columns=weight=NAME, or leave it out with --trust_columns=weight="
            + ("ANOTHER" if has_weights else "_")
        )


def clean_links(
    truster: np.ndarray, trustee: np.ndarray, weight: np.ndarray, users: int, *, keep_distrust: bool = False
) -> tuple[Links, list[str]]:
    """Keeps the last word on each pair, less self-links and distrust, and says what went. Kept distrust weighs 0."""
    keys = row_keys([(truster, users), (trustee, users)])
    keep, notes = np.ones(len(keys), bool), []
    for wanted, reason in (
        (latest(keys), "repeated trust links were dropped; the last of each is kept"),
        (truster != trustee, "trust links from a user to themselves were dropped"),
        (
            None if keep_distrust else weight.astype(np.float32) > 0,
            "trust links with a weight of 0 or less (distrust) were dropped",
        ),
    ):
        if wanted is not None and (count := np.count_nonzero(keep & ~wanted)):
            notes.append(f"{count:,} {reason}.")
            keep &= wanted
    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(keys[rows])]
    return Links(truster[rows], trustee[rows], weight[rows].clip(0).astype(np.float32)), notes
