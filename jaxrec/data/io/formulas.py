"""The apostrophe that stops a spreadsheet from running a cell of delimited text, put on and taken off."""

import pyarrow as pa
import pyarrow.compute as pc

from jaxrec.data.io.table import Cells, first_true

# Text that only looks escaped gets one more apostrophe, so that taking one off always undoes putting one on.
_STARTS_FORMULA = r"^'*(\s*[-=+@＝＋－＠]|[\t\r])"
# A sign before one word or number can call nothing: @ann, -x7Q, -1.5e+3.
_INERT = r"^'*[-+@]([\p{L}\p{N}_.@-]*|[\d.]+[eE]\+\d+)$"


def _is_formula(text: Cells) -> Cells:
    return pc.and_not(pc.match_substring_regex(text, _STARTS_FORMULA), pc.match_substring_regex(text, _INERT))


def escaped(text: pa.Array) -> pa.Array:
    return pc.if_else(_is_formula(text), pc.binary_join_element_wise("'", text, ""), text)


def unescaped(text: Cells) -> Cells:
    if first_true(marked := pc.starts_with(text, "'")) < 0:
        return text
    return pc.if_else(pc.and_(marked, _is_formula(text)), pc.utf8_slice_codeunits(text, 1), text)
