"""Cells to float64 seconds since 1970."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from jaxrec.data.io.notes import Caution
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.io.roles import Wanted, plain_name
from jaxrec.data.io.table import Column, Table, first_true, is_text, shown
from jaxrec.data.io.time_units import DAY, TICKS, evident_units, in_seconds
from jaxrec.data.io.values import as_labels, as_numbers
from jaxrec.data.team import Team
from jaxrec.errors import UserError

_CLOCK = r"(?i)^\d{1,2}(:\d\d| ?[ap]\.?m)"
_OFFSET = r"(?i)\s*\(?(?:UTC|GMT) ?(?P<sign>[-+−]) ?(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?\)?(?: \(.*\))?$"
_SHORT_FIRST = r"^(?P<a>\d{1,2})[-/. ] ?(?P<b>\d{1,2})[-/.,] ?(?P<c>\d{4}|\d{1,2})(?P<rest>\D.*|)$"
_YEAR_FIRST = r"^(\d{4})[/.年] ?(\d{1,2})[/.月] ?(\d{1,2})[.日]?"
_HAS_YEAR_AND_MONTH = re.compile(r"^\d{4}-\d|(?=.*(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec))\D*\d+\D+\d\d", re.I)


class Times(NamedTuple):
    """A table's times: seconds if they were dates, else numbers in some unit. `clock` is a time of day to add."""

    values: np.ndarray
    are_dates: bool
    clock: np.ndarray | None = None

    def in_seconds(self, unit: str | None, team: Team, *, forced: bool) -> tuple[np.ndarray, str | None, list[str]]:
        """As `time_units.in_seconds`. Dates have no unit."""
        seconds, read_as, notes = self.values, None, list[str]()
        if not self.are_dates:
            seconds, read_as, notes = in_seconds(self.values, unit, team, forced=forced)
        elif unit == "count" and not forced:
            notes = [Caution("These times are dates, but the model's were plain numbers. The two may not compare.")]
        if self.clock is not None:
            seconds = np.where(seconds % DAY == 0, seconds + self.clock, seconds)  # others have their time of day
        return seconds, read_as, notes


def read_times(table: Table, column: Column, found: dict[str, int], wanted: Wanted, notes: list[str]) -> Times:
    """The times in `column`, or in a column of dates beside it if it has no dates itself. This updates `found`."""
    if (other := wanted.other_time(table, found)) is None:
        return _times(column, wanted.options)
    if (clock := _clock(column)) is not None:
        found["time of day"], found["timestamp"] = found["timestamp"], other
        return _times(table.column(other), wanted.options)._replace(clock=clock)
    name = table.name(found["timestamp"])
    if plain_name(name) != "time" or wanted.options.time_unit == "count" or _has_dates(column, wanted.options):
        return _times(column, wanted.options)
    found["timestamp"], date = other, table.name(other)
    choice = (
        f"{table.source}: the time was read from {shown(date)} alone, as {shown(name)} has no dates or clock times."
    )
    notes.append(Caution(f"{choice} Confirm that with --columns=timestamp={date}, or name the other."))
    return _times(table.column(other), wanted.options)


def _has_dates(column: Column, options: ReadOptions) -> bool:
    try:
        times = _times(column, options)
    except UserError:
        first = as_labels(Column(column.cells[:1], column.where).distinct()[1].cells)[0].as_py()
        return bool(re.search(r"\d[-/. ]\w+[-/., ]+\d", first))  # dates with a fault, which is still to be named
    # Seconds since midnight look like a spreadsheet's days.
    return times.are_dates or evident_units(times.values) not in ([], ["days"])


def _clock(column: Column) -> np.ndarray | None:
    """Seconds from midnight in UTC, if the column holds times of day."""
    cells = column.cells
    if pa.types.is_duration(cells.type) and not cells.null_count:
        return _seconds(cells)
    first = as_labels(Column(cells[:1], column.where).distinct()[1].cells)[0].as_py()
    if not re.match(_CLOCK, first) or re.search(r"\d[-/.]\d+[-/.]\d|[a-z]{3} \d{4}", first, re.I):
        return None
    codes, distinct = column.distinct()
    text = as_labels(distinct.cells)
    if (row := first_true(pc.invert(pc.match_substring_regex(text, _CLOCK)))) >= 0:
        raise distinct.error(row, f"{shown(text[row].as_py())} is not a time of day like 14:30. Correct it.")
    return _parse_dates(Column(pc.utf8_replace_slice(text, 0, 0, "1970-01-01 "), distinct.where), None)[codes]


def _times(column: Column, options: ReadOptions) -> Times:
    """Dates as seconds, in UTC where no zone is given. Numbers stay as they are."""
    cells = column.cells
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        if cells.null_count:
            raise column.error(first_true(cells.is_null()), "the time is blank. Fill it in or remove the row.")
        return Times(_seconds(cells if pa.types.is_timestamp(cells.type) else cells.cast(pa.timestamp("ms"))), True)
    if is_text(cells):
        # One cast reads nearly every real file. A failed cast is slow, so the first cell is tried alone.
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            try:
                cells[:1].cast(kind)
                return _times(Column(cells.cast(kind), column.where), options)
            except pa.ArrowInvalid:
                continue
    elif not pa.types.is_dictionary(cells.type):
        return Times(as_numbers(column, options.decimal), False)
    codes, distinct = column.distinct()
    if not is_text(distinct.cells) or not len(codes):
        times = _times(Column(distinct.cells if len(codes) else pa.array([], pa.int64()), distinct.where), options)
        return times._replace(values=times.values[codes])
    text = as_labels(distinct.cells)
    if re.fullmatch(r"[+-]?(\d+[.,]?\d*(e\+?\d+)?|\d{1,3}([,. \u00a0\u202f]\d{3})+)", text[0].as_py(), re.I):
        return Times(as_numbers(distinct, options.decimal)[codes], False)
    return Times(_parse_dates(Column(text, distinct.where), options.date_order)[codes], True)


def _seconds(times: pa.Array) -> np.ndarray:
    whole, part = np.divmod(times.cast(pa.int64()).to_numpy(), TICKS[times.type.unit])
    return whole + part / TICKS[times.type.unit]


def _without_offsets(text: pa.Array) -> tuple[pa.Array, np.ndarray | float]:
    """Text less an ending such as `UTC+2`, and that in seconds. pandas would follow POSIX, where it means UTC-2."""
    if first_true(pc.match_substring_regex(text, "(?i)(UTC|GMT) ?[-+−]")) < 0:
        return text, 0.0
    sign, *parts = (part.fill_null("") for part in pc.extract_regex(text, _OFFSET).flatten())
    hours, minutes = (pc.utf8_lpad(part, 1, "0").cast(pa.int64()).to_numpy() for part in parts)
    east = np.where(pc.equal(sign, "+").to_numpy(zero_copy_only=False), 1, -1)
    return pc.replace_substring_regex(text, _OFFSET, ""), east * (3600 * hours + 60 * minutes)


def _parse_dates(column: Column, order: str | None) -> np.ndarray:
    local, offset = _without_offsets(_year_first(column, order))
    text = pc.replace_substring_regex(local, _YEAR_FIRST, r"\1-\2-\3").to_pandas()
    seconds = np.full(len(text), np.nan)
    is_unsound = text.str.contains(r"(?is).{80}|(?:UTC|GMT) ?[-+]|^\d{4}-(?:1[3-9]|[2-9]\d)\b")
    left = np.flatnonzero(text.map(_HAS_YEAR_AND_MONTH.match).notna() & ~is_unsound)
    if len(left) == len(text):
        for form in ("ISO8601", None, "mixed"):  # from fastest to most forgiving
            # Left to guess the form itself, pandas warns when it cannot.
            if len(left) and (form := form or guess_datetime_format(text.iloc[left[0]])):
                times = pd.to_datetime(text.iloc[left], format=form, utc=True, errors="coerce")
                parsed = times.notna().to_numpy()
                if parsed.any():
                    seconds[left[parsed]] = _seconds(pa.array(times[parsed]))
                left = left[~parsed]
    else:
        left = np.setdiff1d(np.arange(len(text)), left)
    if len(left):
        cell = column.cells[int(left[0])].as_py()
        problem = f"{shown(cell)} is not a date or time like 2024-01-31 14:30" if cell else "the time is blank"
        raise column.error(int(left[0]), f"{problem}. Correct it, or leave the column out with --columns=timestamp=_")
    return seconds - offset


def _year_first(column: Column, order: str | None) -> pa.Array:
    """Rewrites dates such as 31/01/2024 as 2024-01-31. One order holds for the whole column."""
    parts = pc.extract_regex(column.cells, _SHORT_FIRST)
    if parts.null_count == len(parts):
        return column.cells
    a, b, c, rest = parts.flatten()
    if order is None:
        day_first, day_second = (pc.max(part.cast(pa.int32())).as_py() > 12 for part in (a, b))
        year_last = pc.min(pc.binary_length(c)).as_py() == 4
        if day_first == day_second or (day_first and not year_last):
            row = first_true(parts.is_valid())
            flags = "--date_order=dmy or --date_order=mdy" + ("" if year_last else " or --date_order=ymd")
            problem = f"the order of day and month in {shown(column.cells[row].as_py())} and the dates after it"
            raise column.error(row, f"{problem} is ambiguous. Say which with {flags}.")
        order = "dmy" if day_first else "mdy"
    year, month, day = ({order[0]: a, order[1]: b, order[2]: c}[key] for key in "ymd")
    year = pc.replace_substring_regex(pc.replace_substring_regex(year, r"^([7-9]\d)$", r"19\1"), r"^(\d\d)$", r"20\1")
    month = pc.if_else(pc.greater(month.cast(pa.int32()), 12), "?", month)  # or a parser would swap it with the day
    dash, nothing = (pa.scalar(mark, a.type) for mark in ("-", ""))
    dates = pc.binary_join_element_wise(pc.binary_join_element_wise(year, month, day, dash), rest, nothing)
    return pc.coalesce(dates, column.cells)
