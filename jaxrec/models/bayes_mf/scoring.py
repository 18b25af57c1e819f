"""The predictive distribution: a latent normal for each pair, read through the rating levels."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.models.bayes_mf import effects, ordinal
from jaxrec.models.config import Settings
from jaxrec.models.contract import Params, Query
from jaxrec.ops.linalg import einsum


def latent(params: Params, user: Any, item: Any, rest: Any) -> tuple[Any, Any]:
    """The latent mean and variance. `rest` is the product of factors plus the effects."""
    users, items = params["users"], params["items"]
    error_variance = params["error_variance"] * users["error_ratio"][user] * items["error_ratio"][item]
    score_variance = params["score_variance"] + users["score_variance"][user] + items["score_variance"][item]
    return users["bias"][user] + items["bias"][item] + rest, error_variance + score_variance


def latent_of_pairs(params: Params, query: Query) -> tuple[Array, Array]:
    dots = jnp.sum(params["users"]["factors"][query.user] * params["items"]["factors"][query.item], axis=-1)
    return latent(params, query.user, query.item, dots + effects.of_pairs(params, query))


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    scale = ordinal.Scale(**params["scale"])
    return ordinal.expectation(scale, scale.values, *latent_of_pairs(params, query))


def score_items(config: Settings, params: Params, query: Query) -> Array:
    scale = ordinal.Scale(**params["scale"])
    dots = einsum("nk,ik->ni", params["users"]["factors"][query.user], params["items"]["factors"])
    moments = latent(params, query.user[:, None], slice(None), dots + effects.of_all_items(params, query))
    return ordinal.expectation(scale, scale.values, *moments)


def deviation(config: Settings, params: Params, query: Query) -> Array:
    return ordinal.deviation(ordinal.Scale(**params["scale"]), *latent_of_pairs(params, query))


def half_width(config: Settings, params: Params, share: float) -> float:
    return float(np.interp(share, ordinal.SHARES, np.asarray(params["half_widths"])))
