"""Text as numbered words. Scripts written without spaces, such as Chinese, give one word a character."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*)"
_NOT_IN_WORDS = r"[^\p{L}\p{N}\p{M} ]+"
MOST_WORDS = 50_000


class Words(NamedTuple):
    """Every text's words, end to end.

    Attributes:
        word: int32 positions in `vocabulary`.
        text: int32, sorted: the text that each word came from.
        vocabulary: commonest first.
    """

    word: np.ndarray
    text: np.ndarray
    vocabulary: list[str]


def tokenise(texts: pd.Series, fewest: int = 1) -> Words:
    """Lower-cased runs of letters and digits, less apostrophes. Keeps the commonest of those used `fewest` times."""
    cells = pa.array(texts.fillna(""), pa.large_string())
    cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    for pattern, replacement in (("['’]", ""), (_NOT_IN_WORDS, " "), (_UNSPACED, r" \1 ")):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    lists = pc.ascii_split_whitespace(cells)
    words = pc.list_flatten(lists)
    distinct = pc.unique(words)
    code = pc.index_in(words, distinct).to_numpy()
    counts = np.bincount(code, minlength=len(distinct)) * (pc.binary_length(distinct).to_numpy() > 0)
    kept = np.argsort(-counts, kind="stable")[: min(MOST_WORDS, np.count_nonzero(counts >= max(fewest, 1)))]
    number = np.full(len(distinct), -1, np.int32)
    number[kept] = np.arange(len(kept))
    word, text = number[code], pc.list_parent_indices(lists).to_numpy().astype(np.int32)
    return Words(word[word >= 0], text[word >= 0], distinct.take(kept).to_pylist())
