"""Per-user lists of any length inside `params`, for models that score from a user's history.

The list called `name` has its starts and lengths in `params["users"][name]`, and its flat columns and values in
`params["entries"][name]`.
"""

from typing import Any

import numpy as np

from jaxrec.data.dataset import round_up
from jaxrec.models.contract import Params
from jaxrec.ops.histories import Histories


def store(**lists: Histories) -> Params:
    return {
        "users": {name: {"start": each.start, "length": each.length} for name, each in lists.items()},
        "entries": {name: {"columns": each.columns, "values": each.values} for name, each in lists.items()},
    }


def read(params: Params, name: str) -> Histories:
    return Histories(**params["users"][name], **params["entries"][name])


def extend(params: Params, **lists: Histories) -> dict[str, Any]:
    """What `fold_in` returns to give its users these lists. The arrays grow in rounded steps, so few calls compile."""
    found, entries = {}, dict(params["entries"])
    for name, new in lists.items():
        old, added = read(params, name), int(new.length.sum())
        used = int((old.start + old.length).max())
        spare = max(len(old.columns), round_up(used + added + 1)) - used - added
        found[name] = {"start": used + new.start, "length": new.length}
        entries[name] = {
            field: np.concatenate([kept[:used], getattr(new, field)[:added], np.zeros(spare, kept.dtype)])
            for field, kept in params["entries"][name].items()
        }
    return found | {"shared": {"entries": entries}}
