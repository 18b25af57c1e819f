"""Fold-in for the factor models: a user's own step of training, with everyone else held still, on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params
from jaxrec.ops.solve import ridge

_NEWTON_STEPS = 5
_RANKED_AT_ONCE = 256


def links_both_ways(newcomers: Newcomers) -> list[np.ndarray]:
    ways = (newcomers.links.touching(newcomers.users, outgoing=outgoing) for outgoing in (True, False))
    return [np.concatenate(pair) for pair in zip(*ways, strict=True)]


def totals(newcomers: Newcomers, owner: np.ndarray, values: np.ndarray) -> np.ndarray:
    total = np.zeros((len(newcomers.users), *values.shape[1:]))
    np.add.at(total, owner, values)
    return total


def tied(params: Params, newcomers: Newcomers, ties: Any, bias_tie: float) -> dict[str, Any]:
    """`solve`'s terms for ties given as (owner, other user, weight)."""
    (owner, other, weight), users = ties, params["users"]
    shares = factors.tie_shares(users["factors"].shape[1], bias_tie)
    far_ends = weight[:, None] * np.column_stack([users["factors"][other], users["bias"][other]])
    return {
        "stiffness": totals(newcomers, owner, weight)[:, None] * shares,
        "pull": totals(newcomers, owner, far_ends) * shares,
    }


def _item_design(params: Params, item: np.ndarray) -> np.ndarray:
    """What a user's factors and bias multiply, for each of `item`."""
    return np.column_stack([params["items"]["factors"][item], np.ones(len(item), np.float32)])


def solve(
    config: Settings,
    params: Params,
    newcomers: Newcomers,
    *,
    stiffness: Any = 0.0,
    pull: Any = 0.0,
    centre: Any = None,
    weight: Any = 1.0,
    links: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
    solver: Callable[[ridge.Problem], Any] = ridge.primal,
) -> dict[str, np.ndarray]:
    """Minimises the objective over the newcomers' factors and biases x, with x·stiffness·x − 2·pull·x added.

    Args:
        centre: what the ordinary penalty draws x to. The default is the unknown user.
        weight: each rating's confidence.
        links: `Terms.links` as (owner, the far end's vector, weight).
        solver: solves one user's row, except in ranking.
    """
    owner, item, users = newcomers.owner, newcomers.rows.item, params["users"]
    design, target = _item_design(params, item), factors.residuals(params, newcomers)
    if links is not None:
        order = np.argsort(np.append(owner, links[0]), kind="stable")
        weight = np.append(np.broadcast_to(weight, len(owner)), links[2])[order]
        design = np.vstack([design, np.pad(links[1], ((0, 0), (0, 1)))])[order]
        owner, target = np.append(owner, links[0])[order], np.append(target, np.ones(len(links[0])))[order]
    counts = np.bincount(owner, minlength=len(newcomers.users))
    penalty = factors.row_penalties(config, counts, params["bias_penalty"], np)
    centre = np.append(users["factors"][-1], users["bias"][-1]) if centre is None else centre
    prior, penalty = (penalty * centre + pull) / (penalty + stiffness), penalty + stiffness
    if config.task != "ranking":
        solved = factors.solve_on_host(owner, design, target, penalty, prior, weight, solver)
    else:
        blocks = []
        for first in range(0, len(counts), _RANKED_AT_ONCE):
            who = slice(first, first + _RANKED_AT_ONCE)
            rows = slice(*np.searchsorted(owner, [who.start, who.stop]))
            blocks.append(_rank(config, params, owner[rows] - first, item[rows], penalty[who], prior[who]))
        solved = np.concatenate(blocks)
    return {"factors": solved[:, :-1], "bias": solved[:, -1]}


def _rank(
    config: Settings, params: Params, owner: np.ndarray, item: np.ndarray, penalty: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Newton's method on the user's items and on a fixed sample that stands for their negatives."""
    users, sample = len(penalty), params["sample"]
    every_owner, every_item = np.repeat(np.arange(users), len(sample)), np.tile(sample, users)
    width = len(params["items"]["bias"])
    unseen = ~np.isin(every_owner * width + every_item, owner.astype(np.int64) * width + item)
    each = config.negatives * np.bincount(owner, minlength=users) / np.maximum(unseen.reshape(users, -1).sum(axis=1), 1)
    order = np.argsort(np.append(owner, every_owner), kind="stable")
    label = np.append(np.ones(len(owner)), np.zeros(len(every_owner)))[order]
    weight = np.append(np.ones(len(owner)), each[every_owner] * unseen)[order]
    owner, item = np.append(owner, every_owner)[order], np.append(item, every_item)[order]
    design, offset = _item_design(params, item), params["items"]["bias"][item]
    if config.loss == "squared":
        return factors.solve_on_host(owner, design, label - offset, penalty, prior, weight)
    solved = prior
    for _ in range(_NEWTON_STEPS):
        score = np.einsum("nk,nk->n", design, solved[owner])
        chance = special.expit(score + offset)
        # The floor keeps a step short where the loss is flat.
        slope = np.maximum(chance * (1 - chance), 0.02)
        solved = factors.solve_on_host(owner, design, score + (label - chance) / slope, penalty, prior, weight * slope)
    return solved
