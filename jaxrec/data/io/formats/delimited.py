"""Delimited text. Arrow reads a regular file; Python's reader takes over to pad short rows or to name a bad line."""

import csv
import dataclasses
import importlib.util
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxrec.data.io import limits
from jaxrec.data.io.formats.layout import NUMBER, SAMPLE_ROWS, Row, filled, find_layout, from_rows, skipped_note
from jaxrec.data.io.formulas import unescaped
from jaxrec.data.io.roles import ITEMS_BY_USER, Wanted
from jaxrec.data.io.table import Table, first_true, limit_width
from jaxrec.errors import UserError

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # a tie goes to the one less likely to be part of a value
_STAND_IN = "\x1f"  # both readers split on one byte
_SAMPLE_BYTES = 1 << 18


def _own_csv() -> Any:
    """A second instance of Python's CSV parser. Its field limit is a setting of the module, so is ours alone."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.FIELD_BYTES)
    return module


_CSV = _own_csv()


def _single(text: bytearray, separator: str, quotes: bool) -> tuple[bytearray, str]:
    """The text with one byte between fields, and that byte."""
    if len(separator.encode()) > 1:
        return text.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
    if separator == " " and not (quotes and b'"' in text):
        for spaces, single in ((b"\t", b" "), (b"  ", b" "), (b"\n ", b"\n"), (b" \n", b"\n")):
            while spaces in text:
                text = text.replace(spaces, single)
        return text.removeprefix(b" "), " "
    return text, separator


def _rows(path: Path, text: bytearray, separator: str, quotes: bool, strict: bool = True) -> Iterator[Row]:
    ends = re.escape(separator).encode() + rb"\n"
    if strict and quotes and separator != " " and re.search(rb'" +[%s]' % ends, text):
        # Spaces after a closing quote are no mistake, though the strict reader takes them for one.
        text = bytearray(re.sub(rb'(?<![^%s]) *+("(?:[^"]++|"")*+") *+' % ends, rb"\1", text))
    lines = map(bytes.decode, io.BytesIO(text))
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader, line = _CSV.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except _CSV.Error as error:
        if not strict:
            yield line, ["(unreadable)"]
            return
        problem = 'a quote is not closed properly. Correct it, or use --noquotes if " is an ordinary character here'
        if "field limit" in str(error):
            problem = f"a field is longer than the limit of {limits.FIELD_BYTES:,} bytes, or a quote is not closed"
        raise UserError(f"{path}, line {line}: {problem}.") from None


def _sample(path: Path, text: bytearray, separator: str, quotes: bool) -> list[Row]:
    head = text[: text.find(b"\n", _SAMPLE_BYTES) + 1 or len(text)]
    rows = _rows(path, *_single(head, separator, quotes), quotes, strict=False)
    rows = ((line, cells[: limits.COLUMNS + 1]) for line, cells in rows if any(map(str.strip, cells)))
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    return sample[:-1] if len(head) < len(text) and 2 < len(sample) < SAMPLE_ROWS else sample


def _choose_separator(path: Path, text: bytearray, wanted: Wanted) -> str:
    """The separator that gives a familiar header or, failing that, the most even rows."""
    scores = {}
    for separator in SEPARATORS:
        if text.find(separator.encode(), 0, 2 * _SAMPLE_BYTES) < 0:
            continue
        rows = [cells for _, cells in _sample(path, text, separator, wanted.options.reads_quotes)]
        if not rows:
            continue
        layout = find_layout(rows, wanted)
        table = rows[layout.skip - (layout.header is not None) :]
        width, count = max(Counter(map(len, table)).items(), key=lambda pair: pair[::-1])
        if layout.header and separator != " ":
            width, count = len(layout.header), sum(len(cells) == len(layout.header) for cells in table)
        # In a list, a space is part of an id, unless it parts a user from an item in a header or between numbers.
        is_pairs = wanted.kind is ITEMS_BY_USER and (
            layout.recognised > 1 or all(cell[:1].isdigit() and NUMBER.fullmatch(cell) for row in table for cell in row)
        )
        if width > 1 and (separator != " " or (count > len(table) / 2 and (wanted.kind.setting or is_pairs))):
            fits = layout.header is not None and len(layout.header) == width
            cuts_quotes = any(cell.count('"') % 2 for cells in table for cell in cells)
            cuts_number = separator == "," and all(re.fullmatch(r"\s*\S+\s+\S+\s+-?[\d.]+", row[0]) for row in table)
            evenness = (count + (separator != " ") * 0.5 - cuts_number) / len(rows)
            scores[separator] = (fits * layout.recognised, evenness, not cuts_quotes)
    if wanted.kind.setting is None and scores:  # a list of ids, which may hold punctuation
        whole = find_layout([cells for _, cells in _sample(path, text, _STAND_IN, True)], wanted)
        if max(scores.values())[:2] < (whole.recognised, 1):
            return _STAND_IN
    return max(scores, key=scores.__getitem__, default=_STAND_IN)


def read_delimited(path: Path, text: bytearray, wanted: Wanted) -> Table:
    given = wanted.options.separator or _choose_separator(path, text, wanted)
    quotes = wanted.options.reads_quotes
    sample = _sample(path, text, given, quotes)
    text, separator = _single(text, given, quotes)
    table = _read_regular(path, text, separator, sample, wanted)
    if table is None:
        rows = _rows(path, text, separator, quotes)
        if wanted.options.quotes is None and b'"' in text:
            rows = _refusing_swallowed_rows(path, text, separator, rows)
        if separator != given:
            rows = ((line, [cell.replace(separator, given) for cell in cells]) for line, cells in rows)
        table = from_rows(path, rows, wanted)
    if b"'" not in text:
        return table
    header, read = table.header and unescaped(pa.array(table.header)).to_pylist(), table.read
    return dataclasses.replace(table, header=header, read=lambda position: unescaped(read(position)))


def _refusing_swallowed_rows(path: Path, text: bytearray, separator: str, rows: Iterator[Row]) -> Iterator[Row]:
    """In a file written without quoting, `"Great` on one line and `12"` on a later one enclose the rows between."""
    lines, passed = None, 0
    for line, cells in rows:
        if "\n" in (joined := separator.join(cells)) and joined.count(separator) >= 2 * (len(cells) - 1):
            first, *later = (part.split(separator) for part in joined.split("\n"))
            if len(first) >= len(cells) and any(_is_row_like(other, first, separator) for other in later):
                lines = lines or io.BytesIO(text)
                written, passed = next(itertools.islice(lines, line - passed - 1, None)), line
                if "\n" in cells[0] or not written.startswith(b'"'):  # or else its writer did know about quoting
                    raise UserError(
                        f"{path}, line {line}: a quote opens here and closes on line {line + len(later)}, round what "
                        'look like other rows. Use --noquotes (quotes=False) if " is an ordinary character, '
                        "or --quotes (quotes=True) if this is one value."
                    )
        yield line, cells


def _is_row_like(cells: list[str], row: list[str], separator: str) -> bool:
    """Prose may have as many commas as a row has, but with spaces after them and without the row's numbers."""
    if len(cells) != len(row) or separator == "\t":
        return len(cells) == len(row)
    numbers = list(itertools.compress(cells, map(NUMBER.fullmatch, row[:-1])))
    is_spaced = any(cell.startswith(" ") for cell in cells[1:-1] or cells[1:])
    return all(map(NUMBER.fullmatch, numbers)) and (len(numbers) > 1 or not is_spaced)


def _arrow_copy(text: memoryview) -> pa.Buffer:
    """The bytes in Arrow's own memory.

    Arrow's threads may let go of their input after `read_csv` has returned. Freeing Python's memory takes the GIL, and
    a thread that asks for it while the interpreter is exiting aborts the process.
    """
    buffer = pa.allocate_buffer(len(text))
    memoryview(buffer).cast("B")[:] = text
    return buffer


def _read_regular(path: Path, text: bytearray, separator: str, sample: list[Row], wanted: Wanted) -> Table | None:
    """The table, if every row is one line with the same number of fields."""
    layout = find_layout([cells for _, cells in sample], wanted)
    if layout.skip >= len(sample):
        return None
    first_line, width = sample[layout.skip][0], len(sample[layout.skip][1])
    limit_width(str(path), width)
    quoted = wanted.options.reads_quotes and b'"' in text
    if len(layout.header or [""] * width) != width or not any(cells[-1].strip() for _, cells in sample):
        return None
    if quoted and (separator in (" ", _STAND_IN) or f'{separator} "'.encode() in text or b'\n "' in text):
        return None
    start = sum(map(len, itertools.islice(io.BytesIO(text[: limits.ROW_BYTES * 2]), first_line - 1)))
    names = [str(position) for position in range(width)]
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(_arrow_copy(memoryview(text)[start:])),
            pyarrow.csv.ReadOptions(column_names=names, block_size=limits.ROW_BYTES // 2),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char='"' if quoted else False, newlines_in_values=quoted
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        ).columns
    except pa.ArrowInvalid:
        return None
    # Arrow lets a stray quote swallow the lines after it, so a value of several lines needs the strict reader.
    if quoted and any(first_true(pc.match_substring(cells, "\n")) >= 0 for cells in columns):
        return None
    blank = None
    for cells in columns:
        empty = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            break
    else:
        columns = [cells.filter(pc.invert(blank)) for cells in columns]

    def place(row: int) -> str:
        rows = _rows(path, text, separator, wanted.options.reads_quotes, strict=False)
        lines = (line for line, cells in rows if line >= first_line and filled(cells))
        line = next(itertools.islice(lines, row, None), None)
        return f"line {line}" if line else f"row {row + 1}"

    notes = skipped_note(str(path), layout)
    return Table(str(path), layout.header, width, len(columns[0]), columns.__getitem__, place, notes)
