"""From the sampler's means to the saved params."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.models.bayes_mf import effects, folding, ordinal, scoring, variances
from jaxrec.models.config import Settings
from jaxrec.models.contract import Params

_ROWS_FOR_INTERVALS = 8192


def summarise(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Params:
    sampled = jax.device_get(earlier["sample"])
    product, means = sampled["product"], sampled["means"]
    params = {"coding": sampled["coding"], "scale": sampled["scale"], "effects": {}}
    unseen = {name: means["effects"].pop(name).mean for name in list(means["effects"]) if name.startswith("unseen")}
    params["variances"] = {name: effect.variance for name, effect in means["effects"].items()}
    params["doubt"] = np.float32(sum(effect.doubt for effect in means["effects"].values()))
    params["noise"] = means["scale"] ** 2
    sides = (
        ("users", data.user_counts, product.user_bias, product.users),
        ("items", data.item_counts, product.item_bias + unseen["unseen"][1], product.items),
    )
    for (name, counts, bias, factors), deviation, strengths in zip(
        sides, means["noise"], means["variance"], strict=True
    ):
        doubt = variances.doubt(strengths, counts / (params["noise"] * deviation**2))
        bias = bias + unseen[f"unseen {name}"][effects.activity_class(counts)]
        params[name] = {"bias": bias, "factors": factors, "noise": deviation**2, "doubt": doubt}
    picks = np.arange(0, len(data), len(data) // _ROWS_FOR_INTERVALS + 1)
    user, item = data.user[picks], data.item[picks]
    rest = np.sum(product.users[user] * product.items[item], axis=1)
    for name in means["effects"]:
        cells = sampled["cells"][name]
        counts = np.bincount(cells.of_row[: len(data)])
        packed, mean = effects.pack(cells.owner, cells.value)[: len(counts)], means["effects"][name].mean[: len(counts)]
        params["effects"][name] = effects.to_table(*effects.with_defaults(name, packed, mean, counts))
        rest += mean[cells.of_row[picks]]
    params["reach"] = ordinal.reaches(ordinal.Scale(**params["scale"]), *scoring.latent(params, user, item, rest))
    params["newcomer"] = folding.newcomer_prior(params, data)
    params["newcomer"] |= {"freedom": means["freedom"], "strengths": means["variance"][0]}
    return params
