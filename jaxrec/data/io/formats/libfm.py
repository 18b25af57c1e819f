"""libFM files: a label, then `index:value` for the user, the item and each context field."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data.io.table import Column, Table, first_true, limit_width
from jaxrec.data.io.values import as_numbers
from jaxrec.errors import UserError

_FEATURE = r"[ \t]+\d+:[-+.\deE]+"


def is_libfm(text: bytearray) -> bool:
    return bool(re.match(rf"(?:\s*+#.*\n)*+\s*+[-+.\deE]++(?:{_FEATURE}){{2,}}+[ \t]*[#\n]".encode(), text))


def read_libfm(path: Path, text: bytearray) -> Table:
    """Each position in a line is a field. One whose values are all 1 is categorical; one with one index is numeric."""
    lines = pc.split_pattern(pa.array([bytes(text)], pa.large_string()), "\n").flatten()
    lines = pc.utf8_trim_whitespace(pc.replace_substring_regex(lines, "#.*", "") if b"#" in text else lines)
    numbers = np.flatnonzero(pc.binary_length(lines).to_numpy())
    lines = lines.take(numbers)

    def where(row: int) -> str:
        return f"{path}, line {numbers[row] + 1}"

    if (row := first_true(pc.invert(pc.match_substring_regex(lines, rf"^[^\s:]+({_FEATURE})*$")))) >= 0:
        raise UserError(f"{where(row)}: a libFM line is a label and then index:value pairs.")
    tokens = pc.ascii_split_whitespace(pc.replace_substring(lines, ":", " "))
    counts = pc.list_value_length(tokens).to_numpy() // 2
    limit_width(str(path), counts[0])
    if row := int(np.argmax(counts != counts[0])):
        raise UserError(
            f"{where(row)}: there are {counts[row]} features, but the first line has {counts[0]}. "
            "Every line needs one feature for each field: the user, the item, then the context."
        )
    columns = {"rating": pc.list_element(tokens, 0)}
    for field in range(counts[0]):
        name = ("user", "item")[field] if field < 2 else f"field{field + 1}"
        index = pc.list_element(tokens, 2 * field + 1)
        value = as_numbers(Column(pc.list_element(tokens, 2 * field + 2), where), ".")
        is_quantity = (value != 1).any()
        if is_quantity and (field < 2 or len(index.unique()) > 1):
            problem = f"feature {field + 1} needs the value 1" + " or the same index on every line" * (field > 1)
            raise UserError(f"{where(int(np.argmax(value != 1)))}: {problem}.")
        columns[name] = pa.array(value) if is_quantity else index
    header, cells = list(columns), list(columns.values())
    return Table(
        str(path),
        header,
        len(header),
        len(lines),
        cells.__getitem__,
        lambda row: f"line {numbers[row] + 1}",
        context=tuple(header[3:]),
        numeric=tuple(name for name in header if pa.types.is_floating(columns[name].type)),
    )
