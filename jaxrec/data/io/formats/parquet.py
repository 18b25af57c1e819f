"""Parquet: one file, or a folder of parts with any subfolders and Hive partitions."""

import itertools
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.dataset as ds
lazy import pyarrow.parquet as pq

from jaxrec.data.io.formats.structured import damage_reported
from jaxrec.data.io.formats.unpacking import limit_size
from jaxrec.data.io.roles import Wanted
from jaxrec.data.io.table import PEEKED_ROWS, Cells, Table, is_text, listed, period_starts, plain, shown
from jaxrec.errors import UserError

_SUFFIXES = (".parquet", ".pq")
# These keep deleted and replaced rows in their Parquet files. Only their own logs say which rows count.
_LOGGED_TABLES = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


class _Part(NamedTuple):
    """One file: its footer, its own columns, and those that its folders name, as in `year=2024/`."""

    path: Path
    footer: Any
    schema: pa.Schema
    keys: dict[str, str | None]


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES or path.is_dir()


def _is_part(file: Path) -> bool:
    """Hive gives its parts no suffix. One that has the suffix always counts, so that damage is reported."""
    with file.open("rb") as stream:
        return file.suffix.lower() in _SUFFIXES or stream.read(4) == b"PAR1"


def _files(path: Path) -> tuple[list[Path], list[Path]]:
    """A table's parts in order, and the other files in its folder. Names that start with `_` or `.` are neither."""
    if not path.is_dir():
        return [path], []
    found = ds.dataset(path.absolute(), schema=pa.schema([]), format="parquet").files
    files = sorted(path / Path(file).relative_to(path.absolute()) for file in found)
    inside = {path / folder for file in files for folder in file.relative_to(path).parents}
    for folder in sorted({*inside, path, path.resolve().parent}):
        for marker, kind in _LOGGED_TABLES.items():
            if any(folder.glob(marker)):
                raise UserError(
                    f"{folder} is {kind} table, whose files still hold deleted rows. "
                    "Read it with its own library and pass the frame, or export it as plain Parquet."
                )
    if not (parts := list(filter(_is_part, files))):
        raise UserError(f"{path} is a folder with no Parquet files. Name a file.")
    return parts, sorted(set(files) - set(parts))


def parquet_sizes(path: Path) -> list[int]:
    """The bytes in each part of a Parquet table; nothing for another format."""
    with damage_reported(path, "Parquet"):
        return [part.stat().st_size for part in _files(path)[0]] if is_parquet(path) else []


def _open_part(file: Path, table: Path) -> _Part:
    keys, folders = {}, file.relative_to(table).parent.parts
    if names := [folder.partition("=")[0] for folder in folders if "=" in folder]:
        # As text, because Arrow would take the id in `user=007` for 7.
        hive = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
        keys = dict.fromkeys(names) | ds.get_partition_keys(hive.parse("/".join(folders) + "/"))
    with damage_reported(file, "Parquet"):
        footer = pq.read_metadata(file)
        return _Part(file, footer, footer.schema.to_arrow_schema(), keys)


def _read_part(part: _Part, name: str, groups: list[int] | None) -> pa.ChunkedArray:
    """A column in some row groups, or else in the first few rows. It is blank if the part lacks it."""
    if name not in part.schema.names:
        rows = sum(part.footer.row_group(group).num_rows for group in groups) if groups else 1
        if (key := part.keys.get(name)) is None:
            return pa.chunked_array([pa.nulls(rows)])
        return pa.chunked_array([pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [key])])
    field = part.schema.field(name)
    coded = [name] if field.type in (pa.string(), pa.large_string()) else []
    with pq.ParquetFile(part.path, metadata=part.footer, read_dictionary=coded) as file:
        rows = file.read_row_groups(groups, [name]) if groups else next(file.iter_batches(PEEKED_ROWS, columns=[name]))
    cells = pa.table(rows).column(name)
    # Until pandas has registered its type with Arrow, periods arrive as bare counts.
    if (tags := field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        return pa.chunked_array([period_starts(cells, json.loads(tags[b"ARROW:extension:metadata"])["freq"])])
    return cells


def read_parquet(path: Path, wanted: Wanted) -> Table:
    """The columns of all the parts. Only this process's rows of those asked for are read, one column at a time."""
    with damage_reported(path, "Parquet"):
        files, others = _files(path)
        parts, packed = [_open_part(file, path) for file in files], sum(file.stat().st_size for file in files)
        places = [(at, group) for at, part in enumerate(parts) for group in range(part.footer.num_row_groups)]
        groups = [parts[at].footer.row_group(group) for at, group in places]
        edges = np.cumsum([0, *(group.num_rows for group in groups)])
        limit_size(path, max(8 * int(edges[-1]), sum(group.total_byte_size for group in groups)), packed)
    filled = [part for part in parts if part.footer.num_rows]
    every_name = dict.fromkeys(name for part in filled or parts for name in (*part.schema.names, *part.keys))
    names = [name for name in every_name if not name.startswith("__index_level_")]
    span = wanted.team.span(int(edges[-1]))
    first, last = np.searchsorted(edges, span.start, "right") - 1, np.searchsorted(edges, span.stop)
    needed = {at: [group for _, group in same] for at, same in itertools.groupby(places[first:last], lambda p: p[0])}
    starts = np.cumsum([0, *(part.footer.num_rows for part in parts)])

    def checked(cells: pa.ChunkedArray) -> Cells:
        cells.validate(full=True)
        if pa.types.is_dictionary(cells.type) and all(is_text(chunk.dictionary) for chunk in cells.chunks):
            sizes = (pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)) for chunk in cells.chunks)
            limit_size(path, sum(size.as_py() or 0 for size in sizes), packed)
        return plain(cells)

    def read(position: int) -> Cells:
        if not needed:
            return pa.array([], pa.string())
        with damage_reported(path, "Parquet"):
            tables = [pa.table({"cells": _read_part(parts[at], names[position], needed[at])}) for at in needed]
            try:
                cells = pa.concat_tables(tables, promote_options="permissive").column(0)
            except pa.ArrowTypeError:
                problem = f"column {shown(names[position])} has different types in different parts"
                raise UserError(f"{path}: {problem}. Save them all with one type.") from None
            if len(cells) != edges[last] - edges[first]:
                raise ValueError("a column has the wrong number of rows")
            return checked(cells.slice(span.start - edges[first], span.stop - span.start))

    def peek(position: int) -> Cells:
        name = names[position]
        holder = next(part for part in filled if name in part.schema.names or name in part.keys)
        with damage_reported(path, "Parquet"):
            return checked(_read_part(holder, name, None))

    def place(row: int) -> str:
        at = np.searchsorted(starts, span.start + row, "right") - 1
        part = "" if files[at] == path else f"part {files[at].relative_to(path)}, "
        return f"{part}row {span.start + row - starts[at] + 1}"

    header = None if names == [*map(str, range(len(names)))] else names
    skipped = listed(file.relative_to(path) for file in others)
    notes = (f"{path} has files that are not Parquet, which were left out: {skipped}.",) if others else ()
    return Table(str(path), header, len(names), span.stop - span.start, read, place, notes, peek=peek)
