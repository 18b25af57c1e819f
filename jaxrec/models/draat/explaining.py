"""DRAAT's attention weights for one user and one item."""

import functools
from typing import Any

import jax
import numpy as np

from jaxrec.errors import UserError
from jaxrec.models.config import Settings
from jaxrec.models.contract import Params
from jaxrec.models.draat import attributes, scoring
from jaxrec.models.draat.network import Draat

DESIGN = scoring.Design(
    Draat,
    sources={"user": "code", "friend": "code", "item": "factors", "profile": "factors"},
    encoders={"item": "item encoder", "friend": "trust encoder", "profile": "attribute encoder"},
)
_forward = jax.jit(functools.partial(scoring.forward, DESIGN))


def explain(config: Settings, params: Params, user: int, item: int) -> dict[str, tuple[Any, Any, Any]]:
    """Each part's weights, scaled to sum to 1. An attribute's is Σⱼ ηⱼ μⱼₓ, under the candidate's own label."""
    if not config.rescored:
        raise UserError("With rescored=0, draat trains no attention to explain a score with.")
    weights = jax.device_get(_forward(config, params, np.array([user]), np.array([[item]]))[1])
    by_field = weights.attributes[0, :, 0] @ weights.history[0, 0]
    index, value = (np.asarray(params["items"][name][item]) for name in ("index", "value"))
    holds = np.asarray(params["fields"]) * (value != 0)[:, None]
    by_feature = np.append(by_field[0], holds / holds.sum(axis=0).clip(1) @ by_field[1:])
    parts = {
        "history": ("item", params["users"]["history"][user], weights.history[0, 0]),
        "attribute": (("the item itself", *attributes.BUCKET_NAMES), np.pad(1 + index, (1, 0)), by_feature),
        "trust": ("user", params["users"]["friends"][user], weights.friends[0, 0]),
    }
    return {
        part: (kind, np.asarray(ids)[weight > 0], weight[weight > 0] / weight.sum())
        for part, (kind, ids, weight) in parts.items()
    }
