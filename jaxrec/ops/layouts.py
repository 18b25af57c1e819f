"""A data set's rows laid out on the host for compiled code, whether one process holds them or several."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.ops import walks
from jaxrec.ops.rows import Rows, cut, group_both, order_by
from jaxrec.ops.spread import spread


def once(data: Dataset) -> slice:
    """This process's part of entries that every process knows, such as links, so that each counts once."""
    return slice(None if data.team.is_last else 0)


def for_solver(data: Dataset, *values: np.ndarray) -> tuple[Rows, Rows]:
    """The rows by user and by item, with any arrays of one value a row."""
    return group_both(data.user, data.item, (data.user_slots, data.item_slots), *values, team=data.team)


def for_walks(data: Dataset, links: sparse.sparray, link_share: float) -> Any:
    """What `walks.walk` takes, for steps over shared items and along `links`."""
    rated = (np.ones(len(data), np.int8), (data.user, data.item))
    return walks.graph(sparse.coo_array(rated, (data.user_slots, data.item_slots)), links, link_share, data.team)


def in_pieces(data: Dataset, width: int, linked: np.ndarray, **columns: np.ndarray) -> dict[str, Any]:
    """Each user's rows, cut into pieces of `width`. Empty pieces follow, up to a rounded number n.

    Args:
        linked: bool (user_slots,): the users who get a piece even if they have no row.
        columns: arrays of one value a row.

    Returns:
        Each of `columns` and a 0/1 `mask`, all (n, width); each piece's `user`, and its `share`, which is 1 over that
        user's number of pieces, both (n,); and the `count` of pieces before the padding.
    """
    regroup = data.team.regrouper(data.user, data.user_slots)
    order = order_by(user := regroup(data.user))
    without_rows = np.flatnonzero(linked & (data.user_counts == 0))[once(data)]
    row = cut(order, user[order], width, lambda pieces: pieces + len(without_rows))
    owner = np.append(user[row[row[:, 0] >= 0, 0]], without_rows)
    counts = np.maximum(-(-data.user_counts // width), linked)

    def laid(values: np.ndarray) -> np.ndarray:
        return np.pad(regroup(values), (0, 1))[row].astype(np.int32 if values.dtype.kind == "i" else np.float32)

    fields = {name: laid(values) for name, values in columns.items()} | {"mask": (row >= 0).astype(np.float32)}
    fields |= {"user": owner.astype(np.int32), "share": (1 / counts[owner]).astype(np.float32)}
    return {name: spread(data.team, field) for name, field in fields.items()} | {"count": np.int32(counts.sum())}
