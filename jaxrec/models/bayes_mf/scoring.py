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
    noise = params["noise"] * users["noise"][user] * items["noise"][item]
    doubt = params["doubt"] + users["doubt"][user] + items["doubt"][item]
    return users["bias"][user] + items["bias"][item] + rest, noise + doubt


def latent_of_pairs(params: Params, query: Query) -> tuple[Array, Array]:
    taste = jnp.sum(params["users"]["factors"][query.user] * params["items"]["factors"][query.item], axis=-1)
    return latent(params, query.user, query.item, taste + effects.of_pairs(params, query))


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    scale = ordinal.Scale(**params["scale"])
    return ordinal.expectation(scale, scale.values, *latent_of_pairs(params, query))


def score_items(config: Settings, params: Params, query: Query) -> Array:
    scale = ordinal.Scale(**params["scale"])
    taste = einsum("nk,ik->ni", params["users"]["factors"][query.user], params["items"]["factors"])
    moments = latent(params, query.user[:, None], slice(None), taste + effects.of_all_items(params, query))
    return ordinal.expectation(scale, scale.values, *moments)


def deviation(config: Settings, params: Params, query: Query) -> Array:
    return ordinal.deviation(ordinal.Scale(**params["scale"]), *latent_of_pairs(params, query))


def half_width(config: Settings, params: Params, share: float) -> float:
    return float(np.interp(share, ordinal.SHARES, np.asarray(params["reach"])))
