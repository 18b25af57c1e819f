"""Cells to float64 seconds since 1970."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data.options import ReadOptions
from jaxrec.data.table import Column, first_true, is_text, shown
from jaxrec.data.values import as_labels, as_numbers

_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SPREADSHEET_1970, _SPREADSHEET_2070 = 25_569, 62_094  # days since the end of 1899
_SHORT_FIRST = r"^(?P<a>\d{1,2})[-/. ] ?(?P<b>\d{1,2})[-/.,] ?(?P<c>\d{4}|\d{1,2})(?P<rest>\D.*|)$"
_YEAR_FIRST = r"^(\d{4})[/.年] ?(\d{1,2})[/.月] ?(\d{1,2})[.日]?"
_HAS_YEAR_AND_MONTH = re.compile(r"^\d{4}-\d|(?=.*(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec))\D*\d+\D+\d\d", re.I)


def as_seconds(column: Column, options: ReadOptions, *, whole: bool = True) -> np.ndarray:
    """Dates and times as seconds, in UTC where no zone is given. Numbers that are neither stay as they are.

    So do all numbers in a column that is not `whole`, whose other parts might be taken for another unit.
    """
    cells, from_numbers = column.cells, _from_numbers if whole else np.asarray
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        if cells.null_count:
            raise column.error(first_true(cells.is_null()), "the time is blank. Fill it in or remove the row.")
        return _seconds(cells if pa.types.is_timestamp(cells.type) else cells.cast(pa.timestamp("ms")))
    if is_text(cells):
        # One cast reads nearly every real file. A failed cast is slow, so the first cell is tried alone.
        for kind in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
            try:
                cells[:1].cast(kind)
                return as_seconds(Column(cells.cast(kind), column.where), options, whole=whole)
            except pa.ArrowInvalid:
                continue
    elif not pa.types.is_dictionary(cells.type):
        return from_numbers(as_numbers(column, options.decimal))
    codes, distinct = column.distinct()
    if not is_text(distinct.cells):
        return as_seconds(distinct, options, whole=whole)[codes]
    text = as_labels(distinct.cells)
    if re.fullmatch(r"[+-]?(\d+[.,]?\d*(e\+?\d+)?|\d{1,3}([,. \u00a0\u202f]\d{3})+)", text[0].as_py(), re.I):
        return from_numbers(as_numbers(distinct, options.decimal))[codes]
    return _parse_dates(Column(text, distinct.where), options.date_order)[codes]


def _from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Converts a column that is wholly milliseconds (or finer), a spreadsheet's days, or dates such as 20240131."""
    low, high = numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
    for ticks in (10**3, 10**6, 10**9):
        if 3e8 * ticks < low <= high < 5e9 * ticks:
            return numbers / ticks
    if _SPREADSHEET_1970 <= low <= high < _SPREADSHEET_2070:
        return (numbers - _SPREADSHEET_1970) * 86_400
    if 1950_01_01 <= low <= high <= 2099_12_31 and not (numbers % 1).any():
        codes, distinct = pd.factorize(numbers.astype(np.int64))
        dates = pd.to_datetime(distinct.astype(str), format="%Y%m%d", errors="coerce")
        return numbers if dates.hasnans else _seconds(pa.array(dates))[codes]
    return numbers


def _seconds(times: pa.Array) -> np.ndarray:
    whole, part = np.divmod(times.cast(pa.int64()).to_numpy(), _TICKS[times.type.unit])
    return whole + part / _TICKS[times.type.unit]


def _parse_dates(column: Column, order: str | None) -> np.ndarray:
    text = pc.replace_substring_regex(_year_first(column, order), _YEAR_FIRST, r"\1-\2-\3").to_pandas()
    seconds = np.full(len(text), np.nan)
    left = np.flatnonzero(text.map(_HAS_YEAR_AND_MONTH.match).notna() & (text.str.len() < 80))
    if len(left) == len(text):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for form in ("ISO8601", None, "mixed"):  # from fastest to most forgiving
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
        raise column.error(left[0], f"{problem}. Correct it, or leave the column out with --columns=timestamp=_")
    return seconds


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
