"""Tables out: CSV that is safe to open in a spreadsheet, and exact Parquet and JSON."""

import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from jaxrec.data.io.formulas import escaped
from jaxrec.data.io.table import Cells, as_cells, first_true, is_text
from jaxrec.errors import UserError
from jaxrec.host.files import PathLike, atomic_write
from jaxrec.host.terminal import harmless

_BLOCK = 1 << 16
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".gz", ".bz2", ".xz", ".zip", ".zst", ".feather", ".pkl", ".mat", ".html")


def write_table(frames: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike | None = None) -> None:
    """Writes frames with the same columns as one table, a frame at a time.

    The suffix picks the format: `.parquet`, `.json`, `.jsonl`, `.tsv`, or else CSV. With no path, CSV goes to standard
    output. An existing file is replaced only once the new one is whole.
    """
    blocks = _blocks([frames] if isinstance(frames, pd.DataFrame) else frames)
    if path is None:
        for chunk in _delimited(blocks, ","):
            text = chunk.decode()
            sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
        sys.stdout.flush()
        return
    write = writer_for(path)
    with atomic_write(path) as stream:
        write(blocks, stream)


def writer_for(path: PathLike) -> Callable[[Iterator[pa.Table], BinaryIO], None]:
    """The function that writes the format a path names. Call it early to refuse a bad name before the work."""
    suffix = Path(path).suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise UserError(f"Cannot write {path}: tables are saved as .csv, .tsv, .parquet, .json or .jsonl.")
    if suffix in (".parquet", ".pq"):
        return _write_parquet
    if suffix in (".json", ".jsonl", ".ndjson"):
        return lambda blocks, stream: stream.writelines(_json(blocks, as_array=suffix == ".json"))
    return lambda blocks, stream: stream.writelines(_delimited(blocks, "\t" if suffix == ".tsv" else ","))


def _blocks(frames: Iterable[pd.DataFrame]) -> Iterator[pa.Table]:
    """The frames in pieces of bounded size. An empty one is kept only if all are, since its types may be wrong."""
    empty, any_rows = None, False
    for frame in frames:
        table = pa.table([_decoded(as_cells(column)) for _, column in frame.items()], [*map(str, frame.columns)])
        empty, any_rows = table.slice(0, 0), any_rows or len(table) > 0
        yield from (table.slice(start, _BLOCK) for start in range(0, len(table), _BLOCK))
    if not any_rows and empty is not None:
        yield empty


def _decoded(cells: Cells) -> Cells:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _write_parquet(blocks: Iterator[pa.Table], stream: BinaryIO) -> None:
    first = next(blocks, pa.table({}))
    with pq.ParquetWriter(stream, first.schema) as writer:
        for block in itertools.chain([first], blocks):
            writer.write_table(block.cast(first.schema))


def _json(blocks: Iterator[pa.Table], as_array: bool) -> Iterator[bytes]:
    encode, between = json.JSONEncoder(ensure_ascii=False, default=str).encode, ",\n" if as_array else "\n"
    started = False
    yield b"[" * as_array
    for block in filter(len, blocks):
        finite = [pc.if_else(pc.is_finite(c), c, None) if pa.types.is_floating(c.type) else c for c in block.columns]
        yield (between * started + between.join(map(encode, pa.table(finite, block.column_names).to_pylist()))).encode()
        started = True
    yield b"]\n" if as_array else b"\n" * started


def _delimited(blocks: Iterator[pa.Table], separator: str) -> Iterator[bytes]:
    for number, block in enumerate(blocks):
        if number == 0:
            yield _lines([pa.array([name]) for name in block.column_names], separator)
        if len(block):
            yield _lines([cells.combine_chunks() for cells in block.columns], separator)


def _lines(columns: list[pa.Array], separator: str) -> bytes:
    """Arrow's own writer quotes all text or none, and pandas' is ten times slower."""
    fields = [_safe(cells) if is_text(cells) else cells.cast(pa.string()).fill_null("") for cells in columns]
    lines = pc.binary_join_element_wise(*fields, separator)
    if first_true(broken := pc.match_substring(lines, "\n")) >= 0:
        # Quotes round its first field too show a reader that a row of several lines comes from no stray quote.
        bare = pc.and_not(broken, pc.starts_with(fields[0], '"'))
        fields[0] = pc.if_else(bare, pc.binary_join_element_wise('"', fields[0], '"', ""), fields[0])
        lines = pc.binary_join_element_wise(*fields, separator)
    rows = pa.ListArray.from_arrays(np.array([0, len(lines)]), lines)
    return pc.binary_join(rows, "\n")[0].as_buffer().to_pybytes() + b"\n"


def _safe(cells: pa.Array) -> pa.Array:
    """Text as CSV fields, with an apostrophe before anything that a spreadsheet would run."""
    coded = cells.cast(pa.string()).fill_null("").dictionary_encode()
    text = escaped(coded.dictionary)
    if first_true(special := pc.match_substring_regex(text, '[",;\t\r\n]')) >= 0:
        text = pc.if_else(
            special, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text
        )
    return text.take(coded.indices)
