"""How much each row counts: from a column of weights, a column of events, or an unnamed column of counts.

Each process reads its own rows first. What depends on a whole column is settled afterwards, by all of them.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxrec.data.io.events import event_key, suggested_flag
from jaxrec.data.io.notes import Caution
from jaxrec.data.io.roles import Wanted, plain_name
from jaxrec.data.io.table import Column, Table, listed, shown
from jaxrec.data.io.values import as_labels, as_numbers, is_blank, parse_numbers
from jaxrec.data.team import Team
from jaxrec.errors import UserError

_MOST_KINDS = 40  # of event: a column with more holds ids or titles
_LONGEST_KIND = 100
_FEWEST_COUNTS = 12  # distinct values: more than a scale of 0 to 10 has
_STRAY_VALUES = 3  # a code such as 999 above a scale is no tail


class Numbers(NamedTuple):
    """A column with NaN for gaps, or None if it has other text; and why it is not simply numbers, if it is not."""

    values: np.ndarray | None
    problem: str | None = None


@dataclasses.dataclass
class RawWeights:
    """One process's weight and event columns.

    Attributes:
        amount: the weight column.
        has_numbers: whether a weight column that could not be read has any number in it.
        is_weight: whether the caller or the header calls it a weight, and not a quantity.
        by_event: each row's weight from `events`.
        kinds: the events in the column, where there is no `events` to weigh them.
    """

    source: str
    amount: Numbers | None = None
    amount_name: str = ""
    has_numbers: bool = False
    is_weight: bool = False
    by_event: np.ndarray | None = None
    kinds: list[str] | None = None
    event_name: str = ""

    def settled(self, team: Team) -> tuple[np.ndarray | None, list[str]]:
        """Each row's weight, and notes."""
        notes: list[str] = []
        weight = None if self.amount is None else self._amounts(self.amount, team, notes)
        if self.kinds is not None:
            notes.append(self._unweighed_note(team.distinct(self.kinds), has_amounts=weight is not None))
        if weight is not None and (self.by_event is not None or (self.kinds is not None and not self.is_weight)):
            weight[weight == 0] = 1  # a view has no quantity, but is still an event
        if self.by_event is None or weight is None:
            return (weight if self.by_event is None else self.by_event), notes
        size = np.abs(self.by_event * weight)
        is_dislike = ((self.by_event < 0) | (weight < 0)) & (size > 0)
        return np.where(is_dislike, -size, size), notes

    def _amounts(self, amount: Numbers, team: Team, notes: list[str]) -> np.ndarray | None:
        if problems := team.distinct(filter(None, [amount.problem])):
            note = f"Column {shown(self.amount_name)} was left out, as it cannot be read as weights. {problems[0]}"
            notes.append(Caution(note) if team.total(int(self.has_numbers)) else note)
        return None if problems or amount.values is None else np.nan_to_num(amount.values, nan=1.0)

    def _unweighed_note(self, kinds: list[str], *, has_amounts: bool) -> str:
        column = f"{self.source}: column {shown(self.event_name)}"
        if len(kinds) > _MOST_KINDS or any(len(kind) > _LONGEST_KIND for kind in kinds):
            return f"{column} does not look like a few kinds of event, so it was left out. If it is, use --events."
        effect = f"only {shown(self.amount_name)} says how much a row counts" if has_amounts else "every row counts 1"
        return Caution(
            f"{column} holds events that have no weights, so {effect}. Leave it out with --columns=event=_, or give"
            f" each a weight (0 ignores it, and less is a dislike), such as {suggested_flag(kinds)}"
        )


def read_weights(table: Table, found: dict[str, int], wanted: Wanted, notes: list[str]) -> RawWeights:
    """The weight and event columns among `found`."""
    raw, events = RawWeights(table.source), wanted.options.events
    names = wanted.header(table) or [table.name(position) for position in range(table.width)]
    weight_at, event_at = (None if role in wanted.extra else found.get(role) for role in ("weight", "event"))
    if weight_at is not None:
        column, raw.amount_name = table.column(weight_at), names[weight_at]
        is_told = "weight" in wanted.mapped or wanted.names is not None or table.header is None
        raw.is_weight = is_told or plain_name(raw.amount_name) == "weight"
        try:
            raw.amount, raw.has_numbers = Numbers(as_numbers(column, wanted.options.decimal, allow_gaps=True)), True
        except UserError as error:
            if is_told:
                raise
            raw.amount = Numbers(None, str(error))
            raw.has_numbers = bool(np.isfinite(parse_numbers(column.distinct()[1], ".")[0]).any())
    if events is not None and "weight" in wanted.extra:
        raise UserError("'weight' cannot be context, since --events gives the rows their weights. Rename the column.")
    if event_at is not None:
        column, raw.event_name = table.column(event_at), names[event_at]
        if not wanted.strict and (not table.length or is_blank(column)):
            return raw
        codes, distinct = column.distinct()
        labels = as_labels(distinct.cells).to_pylist()
        if events is None:
            raw.kinds = sorted(set(map(event_key, labels)))[: _MOST_KINDS + 1]
        else:
            raw.by_event = _event_weights(distinct, labels, events)[codes]
    elif events is not None and wanted.strict:
        advice = "Name it with --columns=event=NAME, and not as context."
        if plain_name(raw.amount_name) != "weight":
            detail = f"Its columns are {listed(names)}." if wanted.header(table) else "It has no header."
            raise UserError(f"{table.source} has no event column for --events to weigh. {detail} {advice}")
        # `split` writes weights in place of events, and the same flags should read its files.
        note = f"{table.source} has no event column, so its weights were taken as they are."
        notes.append(Caution(f"{note} Is there one? {advice}") if len(found) < table.width else note)
    return raw


def _event_weights(distinct: Column, labels: list[str], events: dict[str, float]) -> np.ndarray:
    by_key = {event_key(name): weight for name, weight in events.items()}
    weights = np.array([by_key.get(event_key(label), np.nan) for label in labels], np.float64)
    if len(unknown := np.flatnonzero(np.isnan(weights))):
        first, *others = {event_key(labels[at]): labels[at] or event_key("") for at in unknown}.values()
        problem = f"the event {shown(first)} is not in --events, which has {listed(events)}."
        problem += f" Also missing: {listed(others)}." if others else ""
        raise distinct.error(int(unknown[0]), f"{problem} Give it a weight, or 0 to ignore it.")
    return weights


def read_ratings_or_counts(column: Column, decimal: str | None) -> Numbers:
    """A column that may yet prove to be counts, which unlike ratings may have gaps."""
    try:
        return Numbers(as_numbers(column, decimal))
    except UserError as error:
        return Numbers(as_numbers(column, decimal, allow_gaps=True), str(error))


def are_counts(numbers: np.ndarray, team: Team) -> bool:
    """Whether all the team's numbers look like play counts: whole, of many sizes, mostly small and a few large."""
    ends = team.gather([np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)])
    low, high = ends[::2].min(), ends[1::2].max()
    if low < 0 or high < max(_FEWEST_COUNTS - 1, 4 * low) or team.total(int((numbers % 1 > 0).any())):
        return False
    own, own_rows = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    values, place = np.unique(team.gather(own), return_inverse=True)
    rows = np.bincount(place, team.gather(own_rows)) * (values > 0)  # on a scale, 0 often means "not rated"
    if len(values) < _FEWEST_COUNTS:
        return False
    is_percent_scale = high <= 100 and rows[values > 50].sum() >= 0.05 * rows.sum()
    below = np.cumsum(rows[:-_STRAY_VALUES])
    median, top = values[np.searchsorted(below, [0.5 * below[-1], 0.99 * below[-1]])]
    return bool(4 * median <= top and median < 1e7 and not is_percent_scale)  # larger numbers are dates


def counts_note(table: Table, found: dict[str, int]) -> str:
    order = ",".join(sorted(found, key=found.__getitem__))
    return f"{table.source}: column 3 looks like counts, not ratings. If it holds ratings, use --columns={order}"
