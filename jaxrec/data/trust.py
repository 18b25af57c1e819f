"""Trust links from a table or a networkx graph."""

import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Links
from jaxrec.data.ids import Coded, code_pair
from jaxrec.data.options import ReadOptions
from jaxrec.data.repeats import latest, row_keys
from jaxrec.data.roles import TRUST, Wanted
from jaxrec.data.sources import open_table
from jaxrec.data.table import Table, shown
from jaxrec.data.values import as_numbers, parse_numbers
from jaxrec.errors import UserError


class RawLinks(NamedTuple):
    """Links as the source gave them."""

    truster: Coded
    trustee: Coded
    weight: np.ndarray
    notes: list[str]


def _edges(graph: Any) -> pd.DataFrame:
    directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
    return pd.DataFrame(list(directed.edges(data="weight", default=1.0)), columns=list(TRUST.roles), dtype=object)


def read_trust(source: Any, options: ReadOptions) -> RawLinks:
    networkx = sys.modules.get("networkx")  # whoever has a graph has imported it already
    if networkx and isinstance(source, networkx.Graph):
        source, options = _edges(source), ReadOptions()
    wanted = Wanted.of(TRUST, options, strict=True)
    table = open_table(source, wanted)
    found = wanted.locate(table)
    if "weight" in found:
        weight = as_numbers(table.column(found["weight"]), options.decimal)
    else:
        weight = np.ones(table.length)
        if "weight" not in wanted.mapped and wanted.names is None:
            _refuse_unnamed_weights(table, found)
    truster, trustee = code_pair(table, found["truster"], found["trustee"])
    return RawLinks(truster, trustee, weight, wanted.notes(table, found))


def _refuse_unnamed_weights(table: Table, found: dict[str, int]) -> None:
    """Leaving out a column that marks distrust would turn those links into trust."""
    for position in sorted(set(range(table.width)) - set(found.values())):
        if table.header and (not table.header[position] or table.header[position].startswith("Unnamed: ")):
            continue
        numbers, _ = parse_numbers(table.column(position).distinct()[1], ".")
        counts_rows = len(numbers) == table.length > 2 and (np.diff(numbers) == 1).all()
        if (numbers <= 0).any() and not counts_rows:
            raise UserError(
                f"{table.source}: column {shown(table.name(position))} has values of 0 or less, as distrust would."
                " Use it with --trust_columns=weight=NAME, or leave it out with --trust_columns=weight=_"
            )


def clean_links(truster: np.ndarray, trustee: np.ndarray, weight: np.ndarray, users: int) -> tuple[Links, list[str]]:
    """Keeps the last word on each pair, less self-links and distrust, and says what went."""
    keys = row_keys([(truster, users), (trustee, users)])
    keep, notes = np.ones(len(keys), bool), []
    for wanted, reason in (
        (latest(keys), "repeated trust links were dropped; the last of each is kept"),
        (truster != trustee, "trust links from a user to themselves were dropped"),
        (weight.astype(np.float32) > 0, "trust links with a weight of 0 or less (distrust) were dropped"),
    ):
        if wanted is not None and (count := np.count_nonzero(keep & ~wanted)):
            notes.append(f"{count:,} {reason}.")
            keep &= wanted
    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(keys[rows])]
    return Links(truster[rows], trustee[rows], weight[rows].astype(np.float32)), notes
