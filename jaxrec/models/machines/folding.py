"""Fold-in for FM, NFM and CFM: a user's vector and weight by Gauss-Newton steps, with the rest of the network fixed.

For ranking, a user's rows are set against a fixed spread of items as negatives, by noise-contrastive estimation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params, Query
from jaxrec.models.machines import network
from jaxrec.models.machines.network import Part

_PAGE = 512  # one shape, so that no history length needs a compile
_STEPS = 6
_NEGATIVES = 256
_SMALLEST_PENALTY = 0.5  # early stopping and dropout restrain training, and nothing else restrains these steps
_SETTLED = 1e-3


class _Examples(NamedTuple):
    owner: np.ndarray
    rows: Query
    target: np.ndarray
    weight: np.ndarray
    offset: np.ndarray


@jax.jit
def _scores_and_slopes(config: Settings, net: Any, own: Array, rest: tuple[Part, Part, Array]) -> tuple[Array, Array]:
    item, context, value = rest

    def scores(own: Array) -> Array:
        user = Part.single(own[:, :-1], own[:, -1])
        return network.row_scores(config, net, user.join(item).join(Part.of(context.factors, context.bias, value)))

    found, pull_back = jax.vjp(scores, own)
    return found, pull_back(jnp.ones_like(found))[0]


def _linearise(config: Settings, params: Params, own: np.ndarray, examples: _Examples) -> list[np.ndarray]:
    count, rows, pages = len(examples.owner), examples.rows, []
    context = Part(**params["context"], pooled=None)
    for first in range(0, count, _PAGE):
        picks = np.minimum(np.arange(first, first + _PAGE), count - 1)
        index = rows.context_index[picks]
        given = context._replace(factors=context.factors[index], bias=context.bias[index])
        rest = (Part(**params["items"]).at(rows.item[picks]), given, rows.context_value[picks])
        pages.append(_scores_and_slopes(config, params["net"], own[examples.owner[picks]], rest))
    return [np.concatenate(each)[:count] for each in zip(*pages, strict=True)]


def _examples(config: Settings, params: Params, newcomers: Newcomers) -> _Examples:
    owner, rows, ones = newcomers.owner, newcomers.rows, np.ones(len(newcomers.owner))
    if config.task != "ranking":
        return _Examples(owner, rows, (newcomers.rating - params["mean"]) / params["scale"], ones, 0 * ones)
    users, first, counts = np.unique(owner, return_index=True, return_counts=True)
    turn, is_softmax = np.arange(_NEGATIVES), config.loss == "softmax"
    chance = params["chance"] if is_softmax else (params["chance"] > 0) / np.count_nonzero(params["chance"])
    spread = np.searchsorted(np.cumsum(chance), (turn + 0.5) / _NEGATIVES)
    source = np.append(np.arange(len(owner)), first[:, None] + turn * counts[:, None] // _NEGATIVES)
    item = np.append(rows.item, np.tile(spread, len(users)))
    weight = np.append(ones, np.repeat(counts * config.negatives / _NEGATIVES, _NEGATIVES))
    order = np.argsort(owner[source], kind="stable")
    rows = Query(*(field[source[order]] for field in rows))._replace(item=item[order])
    offset = -np.log(config.negatives * chance[rows.item]) * is_softmax
    return _Examples(owner[source[order]], rows, 1.0 * (order < len(owner)), weight[order], offset)


def fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    examples, count = _examples(config, params, newcomers), len(newcomers.users)
    owner, target = examples.owner, examples.target
    own = np.tile(np.append(params["users"]["factors"][-1], params["users"]["bias"][-1]), (count, 1))
    prior = np.append(np.zeros(config.rank), own[0, -1])
    penalty = np.maximum(np.append(np.full(config.rank, config.reg), config.bias_reg), _SMALLEST_PENALTY)
    if config.task == "ranking":
        penalty[-1] = _SMALLEST_PENALTY / 10  # the softmax leaves a user's level free
    is_squared = config.task == "rating" or config.loss == "squared"
    best, least, direction = own, np.full(count, np.inf), np.zeros_like(own)
    for _ in range(_STEPS if len(owner) else 0):
        scores, slopes = _linearise(config, params, own, examples)
        scores = scores + examples.offset
        expected = scores if is_squared else special.expit(scores)
        losses = (scores - target) ** 2 / 2 if is_squared else np.logaddexp(0, scores) - target * scores
        objective = np.bincount(owner, examples.weight * losses, count) + (own - prior) ** 2 @ penalty / 2
        better, settled = (objective < least)[:, None], np.all(np.abs(least - objective) < _SETTLED * objective)
        best, least = np.where(better, own, best), np.fmin(objective, least)
        if settled:
            break
        curvature = 1.0 if is_squared else np.maximum(expected * (1 - expected), 1e-3)
        working = np.einsum("nk,nk->n", slopes, own[owner]) + (target - expected) / curvature
        penalties = np.broadcast_to(penalty, own.shape)
        solved = factors.solve_on_host(owner, slopes, working, penalties, prior, examples.weight * curvature)
        direction = np.where(better, solved - own, direction / 3)
        own = best + direction
    return {"factors": best[:, :-1], "bias": best[:, -1]}
