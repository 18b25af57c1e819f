"""Between users' ids and a fitted model's indices."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

BASES = pd.Index(["model", "unknown-user", "unknown-item", "unknown-both", "fold-in", "attributes"], dtype="str")


def positions(known: pd.Index, ids: pd.Index, unknown: int = -1) -> np.ndarray:
    """Where each of `ids` stands in `known`, or `unknown`."""
    known_text, text = (pa.array(index.array, pa.large_string()) for index in (known, ids))
    if 8 * len(ids) > len(known):
        return pc.index_in(text, value_set=known_text).fill_null(unknown).to_numpy(zero_copy_only=False)
    # Hashing the few asked for is far quicker than hashing all those known.
    asked = pc.index_in(known_text, value_set=text).fill_null(len(ids)).to_numpy(zero_copy_only=False)
    found = np.full(len(ids) + 1, unknown, np.int32)
    found[asked] = np.arange(len(known), dtype=np.int32)
    return found[pc.index_in(text, value_set=text).to_numpy(zero_copy_only=False)]


def warn_if_none_known(kind: str, ids: pd.Index, is_unknown: np.ndarray, known: pd.Index) -> None:
    if len(ids) and is_unknown.all():
        warnings.warn(
            f"The model knows none of the {kind}s given, so every result is a fallback. "
            f"Its {kind} ids look like {known[0]!r}, and these like {ids[0]!r}.",
            stacklevel=4,
        )


def basis(unknown_user: np.ndarray, unknown_item: np.ndarray, folded: np.ndarray, rowless_item: np.ndarray) -> pd.Index:
    """What each result rests on. An item with no rows that is not unknown is known by its attributes."""
    code = unknown_user + 2 * unknown_item
    return BASES.take(np.where(code > 0, code, np.where(rowless_item, 5, 4 * folded)))
