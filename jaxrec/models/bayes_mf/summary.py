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
    scores, means = sampled["scores"], sampled["means"]
    params = {"coding": sampled["coding"], "scale": sampled["scale"], "effects": {}}
    # Every row to predict is unseen by the features, so the withheld rows' offsets go into the biases.
    offsets = {name: means["effects"].pop(name).mean for name in list(means["effects"]) if name.startswith("unseen")}
    params["variances"] = {name: effect.variance for name, effect in means["effects"].items()}
    params["score_variance"] = np.float32(sum(effect.score_variance for effect in means["effects"].values()))
    params["error_variance"] = means["error_deviation"] ** 2
    sides = (
        ("users", data.user_counts, scores.user_bias, scores.users),
        ("items", data.item_counts, scores.item_bias + offsets["unseen"][1], scores.items),
    )
    for side, (name, counts, bias, factors) in enumerate(sides):
        ratio = means["relative_deviation"][side] ** 2
        variance = variances.score_variance(means["variance"][side], counts / (params["error_variance"] * ratio))
        bias = bias + offsets[f"unseen {name}"][effects.activity_class(counts)]
        params[name] = {"bias": bias, "factors": factors, "error_ratio": ratio, "score_variance": variance}

    picks = np.arange(0, len(data), len(data) // _ROWS_FOR_INTERVALS + 1)
    user, item = data.user[picks], data.item[picks]
    rest = np.sum(scores.users[user] * scores.items[item], axis=1)
    for name, effect in means["effects"].items():
        group = sampled["groups"][name]
        counts = np.bincount(group.of_row[: len(data)])
        packed, mean = effects.pack(group.owner, group.value)[: len(counts)], effect.mean[: len(counts)]
        params["effects"][name] = effects.to_table(*effects.with_defaults(name, packed, mean, counts))
        rest += mean[group.of_row[picks]]
    moments = scoring.latent(params, user, item, rest)
    params["half_widths"] = ordinal.half_widths(ordinal.Scale(**params["scale"]), *moments)
    params["newcomer"] = folding.newcomer_prior(params, data)
    params["newcomer"] |= {"freedom": means["freedom"], "variance_by_coordinate": means["variance"][0]}
    return params
