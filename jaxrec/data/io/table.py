"""A table from any source: named Arrow columns, read on demand, that can say where a cell came from."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data.io import limits
from jaxrec.errors import UserError

type Cells = pa.Array | pa.ChunkedArray
PEEKED_ROWS = 1000


def shown(value: Any) -> str:
    """A user's text for a message: quoted, short, and with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Any, most: int = 12) -> str:
    """The first few of a user's names, for a message."""
    values = list(values)
    return ", ".join(map(shown, values[:most])) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def is_text(cells: Cells) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def first_true(mask: Cells) -> int:
    """The position of the first true cell, or -1."""
    return pc.index(mask, True).as_py()


def longest(text: Cells) -> int:
    return pc.max(pc.binary_length(text)).as_py() or 0


@dataclasses.dataclass(frozen=True)
class Column:
    """One column's cells, and how to name one of them in a message."""

    cells: Cells
    where: Callable[[int], str]

    def error(self, row: int, problem: str) -> UserError:
        return UserError(f"{self.where(int(row))}: {problem}")

    def limit_length(self, most: int, what: str) -> None:
        if self.cells.get_total_buffer_size() <= most:
            return
        if pa.types.is_dictionary(self.cells.type):
            chunks = getattr(self.cells, "chunks", [self.cells])
            if any(is_text(chunk.dictionary) and longest(chunk.dictionary) > most for chunk in chunks):
                self.distinct()[1].limit_length(most, what)
        elif is_text(self.cells) and longest(self.cells) > most:
            row = first_true(pc.greater(pc.binary_length(self.cells), most))
            raise self.error(row, f"this is longer than the limit of {most:,} bytes for {what}.")

    def distinct(self) -> tuple[np.ndarray, Column]:
        """Each row's code, and the distinct cells (a missing one included), so that each is parsed only once."""
        cells = self.cells
        if not pa.types.is_dictionary(cells.type):
            cells = pc.dictionary_encode(cells, null_encoding="encode")
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        values, indices = cells.dictionary, cells.indices
        if indices.null_count:
            indices = indices.cast(pa.int32()).fill_null(len(values))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        codes = indices.to_numpy()
        if pa.types.is_dictionary(self.cells.type):  # categories may be listed that no row uses
            used = np.zeros(len(values), bool)
            used[codes] = True
            if not used.all():
                codes, values = (np.cumsum(used, dtype=np.int32) - 1)[codes], values.filter(used)
        return codes, Column(values, lambda code: self.where(int(np.argmax(codes == code))))


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows from a file or a frame.

    Attributes:
        source: what to call it in messages.
        header: the columns' names, or None where there are only positions.
        read: the cells of the column at a position.
        place: a row's place in the source, such as "line 7".
        notes: what was skipped in reading it.
        context: the columns that the format itself marks as context.
        numeric: those of them that are quantities.
        peek: the first `PEEKED_ROWS` cells of a column, where `read` would fetch them all from disk.
    """

    source: str
    header: list[str] | None
    width: int
    length: int
    read: Callable[[int], Cells]
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    notes: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    peek: Callable[[int], Cells] | None = None

    def __post_init__(self) -> None:
        limit_width(self.source, self.width)

    def name(self, position: int) -> str:
        return (self.header and self.header[position]) or f"column{position + 1}"

    def column(self, position: int) -> Column:
        label = shown(self.header[position]) if self.header else position + 1
        column = Column(self.read(position), lambda row: f"{self.source}, {self.place(row)}, column {label}")
        column.limit_length(limits.FIELD_BYTES, "one field")
        return column


def limit_width(source: str, width: int) -> None:
    if width > limits.COLUMNS:
        raise UserError(f"{source} has more columns than the limit of {limits.COLUMNS:,}.")


def cell_text(value: Any) -> str | None:
    """One cell of a column of mixed types, as a file would hold it."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return "|".join(cell_text(part) or "" for part in value)
    if value is None or value is pd.NA or value != value:
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**53:
        return str(int(value))
    return str(value).encode(errors="backslashreplace").decode()


def as_cells(values: Any) -> Cells:
    """A Series, array or list as Arrow cells, with no copy where its type allows."""
    try:
        dtype = getattr(values, "dtype", None)
        if isinstance(dtype, np.dtype):
            values = np.asarray(values)
        return plain(pa.array(values, from_pandas=True))
    except pa.ArrowException, OverflowError, UnicodeError, TypeError:
        return pa.array([cell_text(value) for value in values], pa.large_string())


def plain(cells: Cells) -> Cells:
    """Numbers, times and categories as they are; every other type as text, with lists as `A|B`."""
    kind = cells.type
    if getattr(kind, "extension_name", None) == "pandas.period":
        return period_starts(cells.cast(pa.int64()), kind.freq)
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):  # Polars' categories
        chunks = getattr(cells, "chunks", [cells]) or [cells.combine_chunks()]
        return pa.chunked_array([pa.DictionaryArray.from_arrays(c.indices, plain(c.dictionary)) for c in chunks])
    if pa.types.is_float16(kind):
        return cells.cast(pa.float32())
    if is_text(cells) or pa.types.is_primitive(kind) and not pa.types.is_null(kind) or pa.types.is_dictionary(kind):
        return cells
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowException:
        return pa.array([cell_text(value) for value in cells.to_pylist()], pa.large_string())


def period_starts(ordinals: Cells, frequency: str) -> pa.Array:
    """The first instant of each of pandas' periods, which Arrow holds as counts of days, months and so on."""
    periods = pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)
    return pa.array(periods.to_timestamp())


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    """A DataFrame's columns. Those labelled 0, 1, 2... are positions, and named index levels count as columns."""
    labels = frame.index
    if levels := [name for name in labels.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = frame.columns.tolist()
    unique = len(set(names)) == len(names)
    return Table(
        source,
        header=None if names == list(range(len(names))) else [str(name).strip() for name in names],
        width=len(names),
        length=len(frame),
        read=lambda position: as_cells(frame[names[position]] if unique else frame.iloc[:, position]),
        place=lambda row: f"index {shown(labels[row])}",
    )
