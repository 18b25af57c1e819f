"""Where the header and the data start in rows of text cells, and those rows as a `Table`."""

import array
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from jaxrec.data.io.formats.unpacking import limit_size
from jaxrec.data.io.roles import Wanted, plain_name
from jaxrec.data.io.table import Table, limit_width
from jaxrec.errors import UserError

SAMPLE_ROWS = 100
_CELL_BYTES = 32  # what a cell counts for against the size limit, so that padding cannot outgrow the file
NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*\s*")

Row = tuple[int, list[str]]  # the line it starts on, and its cells


class Layout(NamedTuple):
    """The header, if there is one; how many of the sample's rows are not data; and how many columns it names."""

    header: list[str] | None
    skip: int
    recognised: int


def filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _is_title(cells: list[str], width: int) -> bool:
    """Whether a row above rows of `width` cells could be a title or a comment."""
    first = cells[0].strip()
    if re.match(r"[#%]+(\s|$)|sep=", first):
        return True
    return (
        sum(bool(cell.strip()) for cell in cells) == 1 and (width > 1 or " " in first) and not NUMBER.fullmatch(first)
    )


def find_layout(rows: list[list[str]], wanted: Wanted) -> Layout:
    """Finds the header among the first rows that are not blank."""
    if not rows:
        return Layout(None, 0, 0)
    width = max(map(filled, rows))
    titles = next((number for number, cells in enumerate(rows) if not _is_title(cells, width)), 0)
    best = Layout(None, titles if width > 1 else 0, 0)
    if wanted.options.header is False:
        return best
    for number, cells in enumerate(rows):
        count = wanted.recognised(cells)
        # One familiar word may be an id or a review, so it counts only at the top and where nothing looks like data.
        plausible = number <= titles and (wanted.kind.required == 1 or not any(map(NUMBER.fullmatch, cells)))
        if wanted.kind.required == 1 and width > 1 and number < 3:  # under a row of headings for groups of columns
            plausible |= plain_name(cells[0]) in (*wanted.kind.roles, *(f"{role}id" for role in wanted.kind.roles))
        is_remark = number < titles and filled(cells) < width
        if count > best.recognised and (count > 1 or plausible) and not is_remark and not _follows_data(rows, number):
            best = Layout(cells, number + 1, count)
            if count >= wanted.kind.required and filled(cells) == width:
                break
    first, rest = rows[titles], rows[titles + 1 :]
    if best.header is None and (wanted.options.header or (width > 1 and _heads_numbers(first, rest))):
        best = Layout(first, titles + 1, 0)
    return best._replace(header=best.header and [cell.strip() for cell in best.header])


def _follows_data(rows: list[list[str]], number: int) -> bool:
    """Whether some row above this one has numbers in the same places as the row below it."""
    *above, _, below = ([bool(NUMBER.fullmatch(cell)) for cell in cells] for cells in [*rows, []][: number + 2])
    return any(below) and any(shape == below and all(cells) for shape, cells in zip(above, rows, strict=False))


def _heads_numbers(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row of words stands over a column of numbers."""
    if not rest or any(map(NUMBER.fullmatch, first)):
        return False
    columns = zip(first, *rest, strict=False)
    return any(name.strip() and all(map(NUMBER.fullmatch, cells)) for name, *cells in columns)


def skipped_note(source: str, layout: Layout) -> tuple[str, ...]:
    count = layout.skip - (layout.header is not None)
    return (f"{source}: {count} line(s) above the table were skipped.",) if count else ()


def from_rows(path: Path, rows: Iterable[Row], wanted: Wanted, unit: str = "line") -> Table:
    """A table from rows that may start with a title, may be blank and may end early."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    layout = find_layout([cells for _, cells in sample], wanted)
    sample = sample[layout.skip :]
    widths = [filled(cells) for _, cells in sample] or [0]
    width = filled(layout.header) if layout.header else max(sorted(set(widths), reverse=True), key=widths.count)
    if layout.header and len(layout.header) > width:  # unnamed columns at the end
        width = max(width, min(max(widths), len(layout.header)))
    limit_width(str(path), width)

    def checked(row: Row) -> Row:
        line, cells = row
        if len(cells) > width and (count := filled(cells)) > width:
            others = "the header has" if layout.header else "other rows have"
            raise UserError(
                f"{path}, {unit} {line}: there are {count} fields, but {others} {width}. "
                "Put quotes round any value that holds the separator."
            )
        return line, cells[:width]

    columns, lines = gather(path, map(checked, itertools.chain(sample, rows)), width)
    header = layout.header and layout.header[:width]
    notes = skipped_note(str(path), layout)
    return Table(str(path), header, width, len(lines), columns.__getitem__, lambda row: f"{unit} {lines[row]}", notes)


def gather(path: Path, rows: Iterable[Row], width: int = 0) -> tuple[list[pa.ChunkedArray], Sequence[int]]:
    """Rows as columns of text, with short rows padded; and each row's line."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    lines, rows, packed = array.array("q"), iter(rows), path.stat().st_size
    while batch := list(itertools.islice(rows, 1024)):
        width = max(width, *(len(cells) for _, cells in batch))
        limit_width(str(path), width)
        if path.is_file():
            limit_size(path, _CELL_BYTES * width * (len(lines) + len(batch)), packed)
        chunks += [[pa.repeat("", len(lines))] for _ in range(width - len(chunks))]
        columns = itertools.zip_longest([""] * width, *(cells for _, cells in batch), fillvalue="")
        for chunk, column in zip(chunks, columns, strict=True):
            chunk.append(pa.array(column[1:], pa.string()))
        lines.extend(line for line, _ in batch)
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], lines
