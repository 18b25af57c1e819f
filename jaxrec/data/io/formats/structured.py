"""Tables in formats that have their own structure: JSON, Excel and MATLAB."""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
lazy import openpyxl
lazy import scipy.io

from jaxrec.data.io.formats.layout import Row, from_rows, gather
from jaxrec.data.io.formats.unpacking import limit_size
from jaxrec.data.io.roles import Wanted
from jaxrec.data.io.table import Table, cell_text, from_frame, listed, shown
from jaxrec.errors import UserError


@contextlib.contextmanager
def damage_reported(path: Path, kind: str) -> Iterator[None]:
    """These formats' libraries raise errors of every type for a damaged file."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except Exception as error:
        raise UserError(f"Cannot read {path} as {kind}: {shown(getattr(error, 'strerror', None) or error)}.") from error


def read_json(path: Path, text: bytearray) -> Table:
    """An object on each line, or one array of objects. Numbers keep their spelling, since they may be ids."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    is_array = text[:4096].lstrip().startswith(b"[")
    unit, positions = "record" if is_array else "line", dict[str, int]()

    def parse(line: int, content: bytes | bytearray) -> Any:
        try:
            return decoder.decode(content.decode())
        except (json.JSONDecodeError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1 if is_array else 0
            raise UserError(
                f"{path}, line {line}: this is not valid JSON ({getattr(error, 'msg', 'too deep')})."
            ) from None

    def cells(number: int, record: Any) -> Row:
        if not isinstance(record, dict):
            raise UserError(f'{path}, {unit} {number}: expected an object such as {{"user": "ann", "item": "7"}}.')
        if not record.keys() <= positions.keys():
            for key in record:
                positions.setdefault(key, len(positions))
        values = map(record.get, positions)
        return number, [value if type(value) is str and value.isascii() else cell_text(value) or "" for value in values]

    if is_array:
        records: Any = enumerate(parse(1, text), 1)
    else:
        records = ((number, parse(number, line)) for number, line in enumerate(io.BytesIO(text), 1) if line.strip())
    with damage_reported(path, "JSON"):
        columns, numbers = gather(path, (cells(number, record) for number, record in records))
    header = [cell_text(key) or "" for key in positions] or None
    return Table(str(path), header, len(positions), len(numbers), columns.__getitem__, lambda r: f"{unit} {numbers[r]}")


def read_workbook(path: Path, wanted: Wanted) -> Table:
    """The sheet named, or the only one that is not empty."""
    with damage_reported(path, "an Excel workbook"), path.open("rb") as stream:
        limit_size(path, sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), path.stat().st_size)
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some programs write wrong ones
        used = [title for title, sheet in sheets.items() if any(any(row) for row in sheet.values)] or [*sheets][:1]
        for_this_table = [title for title in used if title.strip().casefold() == wanted.kind.noun]
        chosen = (
            used if len(used) == 1 else for_this_table or [title for title in used if title == wanted.options.sheet]
        )
        if wanted.options.sheet in used and wanted.kind.noun == "ratings":
            chosen = [wanted.options.sheet]
        if not chosen:
            raise UserError(f"{path} has the sheets {listed(used)}. Choose one with --sheet=NAME.")
        rows = ([cell_text(value) or "" for value in row] for row in sheets[chosen[0]].values)
        return from_rows(path, enumerate(rows, 1), wanted, unit="row")


def read_matlab(path: Path, wanted: Wanted) -> Table:
    """A file that holds one matrix, with a row for each record."""
    with damage_reported(path, "a MATLAB file"):
        variables = scipy.io.whosmat(path)
        if len(variables) != 1 or len(variables[0][1]) != 2 or variables[0][2] in ("cell", "struct", "char", "sparse"):
            raise UserError(f"{path} must hold one dense matrix of numbers, with a row for each record.")
        name, (length, width), _ = variables[0]
        limit_size(path, 8 * length * width, path.stat().st_size)
        return from_frame(pd.DataFrame(scipy.io.loadmat(path)[name]), str(path))
