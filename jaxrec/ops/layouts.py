"""A data set's rows laid out on the host for compiled code, whether one process holds them or several."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.ops import walks
from jaxrec.ops.rows import Rows, group_both, order_by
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
    user = user[order]
    place = (np.arange(len(user)) - np.searchsorted(user, user)) % width
    piece = np.cumsum(place == 0) - 1
    owner = np.append(user[place == 0], np.flatnonzero(linked & (data.user_counts == 0))[once(data)])
    counts = np.maximum(-(-data.user_counts // width), linked)

    def cut(values: np.ndarray) -> np.ndarray:
        pieces = np.zeros((len(owner), width), np.int32 if values.dtype.kind == "i" else np.float32)
        pieces[piece, place] = values
        return pieces

    fields = {name: cut(regroup(values)[order]) for name, values in columns.items()}
    fields["mask"] = cut(np.ones(len(user)))
    fields |= {"user": owner.astype(np.int32), "share": (1 / counts[owner]).astype(np.float32)}
    return {name: spread(data.team, field) for name, field in fields.items()} | {"count": np.int32(counts.sum())}
