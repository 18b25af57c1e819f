"""Bringing what an earlier release saved up to today's format, one format at a time."""

import json

import numpy as np
import pandas as pd

from jaxrec.data.io.ids import respelled
from jaxrec.models import registry
from jaxrec.models.common import emphasis
from jaxrec.runtime.storage import Tree
from jaxrec.serving import bayes_mf_keys


def up_to_date(header: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    for migrate in (_from_format_1, _from_format_2)[header["format"] - 1 :]:
        header, arrays = migrate(header, arrays)
    return header, arrays


def _from_format_2(header: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    """It never listed repeats by default, and its `ials` and `ease` counted every row and item alike."""

    def update(name: str, config: Tree, params: Tree) -> None:
        if name in registry.names() and set(emphasis.CHOICES) <= set(vars(registry.get(name).config)):
            config |= dict.fromkeys(emphasis.CHOICES, 0.0)
            params["weight_scale"] = np.float32(1)

    update(header["model"], header["config"], arrays["params"])
    for about, params in ((header, arrays["params"]), (header.get("choices", {}), arrays.get("choices", {}))):
        for number, (name, config) in enumerate(about.get("members", ())):
            update(name, config, params["members"][str(number)])
    return header | {"repeats": False}, arrays


def _from_format_1(header: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    """It ruled no rows out, shifted no ratings, and numbered its items in the order that settles ties.

    Its ids may be spelt `50.0`, which the readers now give as `50`.
    """
    ids = {name: respelled(pd.Index(header[name], dtype="str")) for name in ("user_ids", "item_ids")}
    header = header | ids | {"offset": 0.0, "reading": {}}
    arrays = arrays | {
        "tie_order": np.arange(len(arrays["popularity"])),
        "ruled_out_length": np.zeros_like(arrays["history_length"]),
        "ruled_out": {"item": np.zeros(0, np.int32)},
    }
    if header["model"] == "bayes-mf":
        arrays["params"] = bayes_mf_keys.from_format_1(arrays["params"])
    return _ensemble_from_format_1(header, arrays) if header["model"] == "auto" else (header, arrays)


def _ensemble_from_format_1(header: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    """Its members were JSON inside the config, and their params stood at the top level as "0.name".

    The "items" of the first member with item factors stood there under their own name.
    """
    config, old = dict(header["config"]), arrays["params"]
    blend = json.loads(config.pop("blend"))
    members: Tree = {str(n): {"items": old["items"]} for n in range(len(blend["members"]))}
    for key, entry in old.items():
        number, dot, name = key.partition(".")
        if dot:
            members[number][name] = entry
    params = {name: old[name] for name in ("users", "weights", "powers", "tie_break", "error")} | {"members": members}
    for number, (name, _) in zip(members, blend["members"], strict=True):
        if name == "bayes-mf":
            members[number] = bayes_mf_keys.from_format_1(members[number] | {"users": old["users"][number]})
            params["users"][number] = members[number].pop("users")
    report = header["report"] | {"selection": blend["notes"]}
    return header | {"config": config, "members": blend["members"], "report": report}, arrays | {"params": params}
