"""Cells to numbers, categories and text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data.io.table import Column, first_true, is_text, shown

GAPS = ["", "na", "n/a", "nan", "null", "none", "-", "?", "\\n", "#n/a", "#div/0!", "#value!", "#ref!"]
LARGEST = 1e30  # squares and sums of anything larger mean nothing, and float32 ends at 3e38
# Given the name "str", pandas looks it up slowly, and with warnings switched off for every thread.
TEXT = pd.Index([], dtype="str").dtype
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED = {".": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$", ",": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"}


def as_index(labels: pa.Array) -> pd.Index:
    return pd.Index(labels.to_pandas() if len(labels) > 100 else labels.to_pylist(), dtype=TEXT)


def as_labels(cells: pa.Array) -> pa.Array:
    """Cells as text with no surrounding spaces, whole numbers without a decimal point, and "" where missing."""
    if is_text(cells):
        text = pc.utf8_trim_whitespace(cells)
    elif pa.types.is_floating(cells.type):
        whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**62))
        text = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(pa.string()), cells.cast(pa.string()))
        text = pc.if_else(pc.is_nan(cells), "", text)
    else:
        text = cells
    text = text.cast(pa.large_string())
    return text.fill_null("") if text.null_count else text


def _decimal_mark(column: Column, text: pa.Array) -> str:
    """A comma is the decimal mark if some cell cannot be read otherwise. `1,234` alone could be either."""
    commas = pc.match_substring_regex(text, r"^[+-]?[\d.]*,[\d,.]+([eE][+-]?\d+)?$")
    if (row := first_true(commas)) < 0:
        return "."
    if first_true(pc.and_not(commas, pc.match_substring_regex(text, _GROUPED["."]))) >= 0:
        return ","
    if first_true(pc.match_substring_regex(text, r",\d{3}[,.]|\.(\d{1,2}|\d{4,})$")) >= 0:
        return "."
    problem = "could hold a decimal comma or a thousands comma. Say which with --decimal=, or --decimal=."
    raise column.error(row, f"{shown(text[row].as_py())} {problem}")


def parse_numbers(column: Column, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Distinct cells as float64, NaN where one is no number; and which of them mark a gap, such as `n/a`."""
    cells = column.cells
    if not is_text(cells):
        if pa.types.is_temporal(cells.type):
            return np.full(len(cells), np.nan), cells.is_null().to_numpy(zero_copy_only=False)
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers, np.isnan(numbers)
    text = pc.replace_substring(pc.utf8_lower(as_labels(cells)), "\N{MINUS SIGN}", "-")
    gaps = pc.is_in(text, pa.array(GAPS, text.type)).to_numpy(zero_copy_only=False)
    text = pc.replace_substring_regex(text, "(\\d)[ '\u2019\u00a0\u202f](\\d{3})", r"\1\2")
    mark = decimal or _decimal_mark(column, text)
    if mark == "," or first_true(pc.match_substring(text, ",")) >= 0:
        ungrouped = pc.replace_substring(text, "." if mark == "," else ",", "")
        text = pc.replace_substring(
            pc.if_else(pc.match_substring_regex(text, _GROUPED[mark]), ungrouped, text), mark, "."
        )
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), number, text)
    numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False), gaps


def as_numbers(column: Column, decimal: str | None, allow_gaps: bool = False) -> np.ndarray:
    """A column as finite float64, with NaN for gaps where they are allowed."""
    cells = column.cells
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = np.array(cells, dtype=np.float64)  # a copy: the caller may change their frame later
        if not len(numbers) or -LARGEST < numbers.min() <= numbers.max() < LARGEST:
            return numbers
    codes, distinct = column.distinct()
    numbers, gaps = parse_numbers(distinct, decimal)
    if (bad := ~(np.abs(numbers) < LARGEST) & ~(gaps & allow_gaps)).any():
        cell = as_labels(distinct.cells)[int(bad.argmax())].as_py()
        problem = f"{shown(cell)} is not a finite number" if cell else "the value is blank"
        problem += f" under {LARGEST:g}" if np.isfinite(numbers[bad.argmax()]) else ""
        raise distinct.error(bad.argmax(), f"{problem}. Correct it or remove the row.")
    return numbers[codes]


def as_categories(column: Column) -> pd.Categorical:
    """A column as sorted text labels, missing where blank."""
    codes, distinct = column.distinct()
    labels = as_labels(distinct.cells)
    kept = pc.unique(labels.filter(pc.not_equal(labels, ""))).sort()
    return pd.Categorical.from_codes(pc.index_in(labels, kept).fill_null(-1).to_numpy()[codes], as_index(kept))


def as_text(column: Column) -> pd.Series:
    """A column as text with no surrounding spaces, "" where missing."""
    cells = column.cells
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    return as_labels(cells).to_pandas().astype(TEXT)


def is_blank(column: Column) -> bool:
    """Whether every cell is empty."""
    if pa.types.is_primitive(column.cells.type):
        return column.cells.null_count == len(column.cells)
    for cells in (column.cells[:1], column.cells):
        if first_true(pc.not_equal(as_labels(Column(cells, column.where).distinct()[1].cells), "")) >= 0:
            return False
    return True
