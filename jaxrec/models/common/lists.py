"""Per-user lists of any length inside `params`, for models that score from a user's history.

The list called `name` has its starts and lengths in `params["users"][name]`, and its flat columns and values in
`params["entries"][name]`.
"""

from jaxrec.models.contract import Params, Refit
from jaxrec.ops.histories import Histories, appended


def store(**lists: Histories) -> Params:
    return {
        "users": {name: {"start": each.start, "length": each.length} for name, each in lists.items()},
        "entries": {name: {"columns": each.columns, "values": each.values} for name, each in lists.items()},
    }


def read(params: Params, name: str) -> Histories:
    return Histories(**params["users"][name], **params["entries"][name])


def extend(params: Params, **lists: Histories) -> Refit:
    """What `fold_in` returns to give its users these lists."""
    found, entries = {}, dict(params["entries"])
    for name, new in lists.items():
        found[name], entries[name] = appended(read(params, name), new)
    return Refit(found, {"entries": entries})
