"""Fold-in for FM, NFM and CFM: a user's vector and weight by Gauss-Newton steps, with the rest of the network fixed.

For ranking, a user's rows are set against a fixed sample of items as negatives, by noise-contrastive estimation.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.models import cfm
from jaxrec.models.cfm import Part
from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params, Query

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


@functools.partial(jax.jit, static_argnums=(0, 1))
def _linearise_page(head: nn.Module, squared: bool, net: Any, own: Array, rest: Any, labels: Any) -> tuple[Array, ...]:
    """The gradient of each score in `own`, and each error with its first and second derivative in the score."""
    (item, context, value), (target, offset) = rest, labels

    def scores(own: Array) -> Array:
        return cfm.row_scores(net, head, Part.of(own[:, :-1], own[:, -1]).join(item).join(Part.of(**context, x=value)))

    def with_slope(scores: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda scores: cfm.error(scores, target, squared), (scores,), (jnp.ones_like(scores),))

    found, pull_back = jax.vjp(scores, own)
    (errors, slope), (_, curvature) = jax.jvp(with_slope, (found + offset,), (jnp.ones_like(found),))
    return pull_back(jnp.ones_like(found))[0], jnp.column_stack([errors, slope, jnp.maximum(curvature, 1e-3)])


def _linearise(
    head: nn.Module, squared: bool, params: Params, own: np.ndarray, examples: _Examples
) -> list[np.ndarray]:
    count, rows, pages = len(examples.owner), examples.rows, []
    for first in range(0, count, _PAGE):
        picks = np.minimum(np.arange(first, first + _PAGE), count - 1)
        context = {name: table[rows.context_index[picks]] for name, table in params["context"].items()}
        rest = (Part(**params["items"]).at(rows.item[picks]), context, rows.context_value[picks])
        labels = np.array([examples.target[picks], examples.offset[picks]], np.float32)
        pages.append(_linearise_page(head, squared, params["net"], own[examples.owner[picks]], rest, labels))
    return [np.concatenate(each)[:count] for each in zip(*pages, strict=True)]


def _examples(config: Settings, params: Params, newcomers: Newcomers) -> _Examples:
    owner, rows, ones = newcomers.owner, newcomers.rows, np.ones(len(newcomers.owner))
    if config.task != "ranking":
        return _Examples(owner, rows, (newcomers.rating - params["mean"]) / params["scale"], ones, 0 * ones)
    users, first, counts = np.unique(owner, return_index=True, return_counts=True)
    nth, is_softmax = np.arange(_NEGATIVES), config.loss == "softmax"
    chance = params["chance"] if is_softmax else (params["chance"] > 0) / np.count_nonzero(params["chance"])
    sample = np.searchsorted(np.cumsum(chance), (nth + 0.5) / _NEGATIVES)
    source = np.append(np.arange(len(owner)), first[:, None] + nth * counts[:, None] // _NEGATIVES)
    item = np.append(rows.item, np.tile(sample, len(users)))
    weight = np.append(ones, np.repeat(counts * config.negatives / _NEGATIVES, _NEGATIVES))
    order = np.argsort(owner[source], kind="stable")
    rows = rows.rows(source[order])._replace(item=item[order])
    offset = -np.log(config.negatives * chance[rows.item]) * is_softmax
    return _Examples(owner[source[order]], rows, 1.0 * (order < len(owner)), weight[order], offset)


def fold_in(config: Settings, head: nn.Module, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    examples, count = _examples(config, params, newcomers), len(newcomers.users)
    owner = examples.owner
    own = np.tile(np.append(params["users"]["factors"][-1], params["users"]["bias"][-1]), (count, 1))
    prior = np.append(np.zeros(config.rank), own[0, -1])
    penalty = np.maximum(np.append(np.full(config.rank, config.reg), config.bias_reg), _SMALLEST_PENALTY)
    if config.task == "ranking":
        penalty[-1] = _SMALLEST_PENALTY / 10  # the softmax leaves a user's level free
    is_squared = config.task == "rating" or config.loss == "squared"
    best, least, direction = own, np.full(count, np.inf), np.zeros_like(own)
    for _ in range(_STEPS if len(owner) else 0):
        gradients, terms = _linearise(head, is_squared, params, own, examples)
        errors, slope, curvature = terms.T
        objective = np.bincount(owner, examples.weight * errors, count) + (own - prior) ** 2 @ penalty / 2
        better, settled = (objective < least)[:, None], np.all(np.abs(least - objective) < _SETTLED * objective)
        best, least = np.where(better, own, best), np.fmin(objective, least)
        if settled:
            break
        working = np.einsum("nk,nk->n", gradients, own[owner]) - slope / curvature
        penalties = np.broadcast_to(penalty, own.shape)
        solved = factors.solve_on_host(owner, gradients, working, penalties, prior, examples.weight * curvature)
        direction = np.where(better, solved - own, direction / 3)
        own = best + direction
    return {"factors": best[:, :-1], "bias": best[:, -1]}
