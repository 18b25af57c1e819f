"""Opens a path or a frame as a `Table`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxrec.data.io.formats import delimited, libfm, parquet, structured, unpacking
from jaxrec.data.io.roles import Wanted
from jaxrec.data.io.table import Table, from_frame, plain
from jaxrec.errors import UserError


def is_table(source: Any) -> bool:
    """Whether this is a path or a frame of any library, and not a single column."""
    return isinstance(source, pd.DataFrame | os.PathLike) or hasattr(type(source), "schema")


def open_table(source: Any, wanted: Wanted) -> Table:
    """The table in a file, a DataFrame, an Arrow or Polars table, or a list or dict that makes a DataFrame."""
    table = _open(source, wanted)
    if not table.length and table.header is None:  # with no rows, it lacks no column
        header = wanted.names or list(wanted.kind.roles)[: wanted.kind.required]
        return dataclasses.replace(table, header=header, width=len(header), read=lambda _: pa.array([], pa.string()))
    return table


def _open(source: Any, wanted: Wanted) -> Table:
    name = f"The {wanted.kind.noun} table"
    if isinstance(source, pd.DataFrame):
        return from_frame(source, name)
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(os.path.expanduser(source)), wanted)  # noqa: PTH111 - pathlib's raises for `~typo`
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        arrow = pa.table(source)
        return Table(name, arrow.column_names, arrow.num_columns, len(arrow), lambda p: plain(arrow.column(p)))
    if isinstance(source, list | tuple | dict | np.ndarray):
        try:
            return from_frame(pd.DataFrame(source, dtype=None if isinstance(source, np.ndarray) else object), name)
        except (ValueError, TypeError) as error:
            raise UserError(f"{name} cannot be made from this {type(source).__name__}: {error}.") from None
    raise UserError(f"{name} must be a path or a DataFrame, not {type(source).__name__}.")


def _open_file(path: Path, wanted: Wanted) -> Table:
    try:
        path.stat()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    suffix = path.suffix.lower()
    if parquet.is_parquet(path):
        return parquet.read_parquet(path, wanted)
    if suffix in (".xlsx", ".xlsm"):
        return structured.read_workbook(path, wanted)
    if suffix == ".mat":
        return structured.read_matlab(path, wanted)
    if suffix in (".xls", ".ods", ".numbers", ".pkl", ".pickle", ".npy", ".npz", ".feather"):
        raise UserError(f"{path}: {suffix} files are not read. Save the table as CSV, Parquet or .xlsx.")
    named_json = bool({".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]})
    text = unpacking.read_text(path, wanted.options.encoding, limit_lines=not named_json)
    if named_json or text.startswith(b'{"'):
        return structured.read_json(path, text)
    if libfm.is_libfm(text):
        return libfm.read_libfm(path, text)
    return delimited.read_delimited(path, text, wanted)
