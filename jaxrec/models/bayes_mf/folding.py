"""Fold-in: a user's posterior against the fitted items, on the host so that no history length needs a compile.

The sampler's features and coordinates are not saved. A newcomer's prior is instead fitted to the saved users: its mean
is a regression on the items they rated and the users they are linked with, and its covariance explains what is left.
"""

from typing import Any

import numpy as np
from scipy import sparse

from jaxrec.data.dataset import Dataset, Links
from jaxrec.models.bayes_mf import effects, ordinal, variances
from jaxrec.models.common.factors import solve_on_host
from jaxrec.models.config import Settings
from jaxrec.models.contract import Newcomers, Params, Refit

_ROUNDS = 4
_RIDGE = 3.0
_USERS_FOR_VARIANCE = 4096


def _vectors(side: Params, index: Any = slice(None)) -> np.ndarray:
    return np.column_stack([side["bias"][index], side["factors"][index]])


def _pooled(owner: np.ndarray, other: np.ndarray, weight: np.ndarray, side: Params, count: int) -> list[np.ndarray]:
    """For each of `count` owners, the sum of its others' vectors over √degree, and its log degree."""
    degree = np.bincount(owner, minlength=count)
    if len(other) < len(side["bias"]):
        vectors, other = _vectors(side, other), np.arange(len(other))
    else:
        vectors = _vectors(side)
    weight = weight * np.sqrt(degree[owner]) / np.bincount(owner, weight, count)[owner]
    pooled = sparse.coo_array((np.float32(weight), (owner, other)), shape=(count, len(vectors))) @ vectors
    return [pooled.reshape(count, -1), np.log1p(degree), degree == 0]


def _features(params: Params, users: np.ndarray, owner: np.ndarray, item: np.ndarray, links: Links | None) -> Any:
    columns = [np.ones(len(users)), *_pooled(owner, item, np.ones(len(item)), params["items"], len(users))]
    if links is not None:
        for outgoing in (True, False):
            columns += _pooled(*links.touching(users, outgoing=outgoing), params["users"], len(users))
    return np.column_stack(columns)


def newcomer_prior(params: Params, data: Dataset) -> Params:
    """A newcomer's (bias, factors) is `_features` times `coefficients` (F, k), plus `axes` (k, k) times N(0, I)."""
    users, counts = params["users"], data.user_counts
    known = len(data.user_ids)
    features = _features(params, np.arange(known), data.user, data.item, data.trust)
    vectors = _vectors(users)[:known]
    gram = features.T @ features
    ridge = np.append(0, _RIDGE * np.diag(gram)[1:] / known + 1e-6)
    coefficients = np.linalg.solve(gram + np.diag(ridge), features.T @ vectors)

    # Rotate and scale so that the items' second moments are I and the users' residuals are uncorrelated.
    items = np.column_stack([np.ones(data.item_slots), params["items"]["factors"]])
    moments, rotation = np.linalg.eigh((items.T * data.item_counts) @ items / len(data))
    lengths, rated = np.sqrt(np.maximum(moments, 1e-6)), np.flatnonzero(counts)
    residuals = (vectors - features @ coefficients)[rated] @ (rotation * lengths)
    observed, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))

    # The saved vectors are posterior means, so they vary less than the prior. With prior variance s and ratings of
    # total precision m, a coordinate's observed variance is s·sm / (1 + sm). Solve that for s.
    precision = variances.INFORMATION * counts[rated] / (params["error_variance"] * users["error_ratio"][rated])
    precision = precision[:: len(precision) // _USERS_FOR_VARIANCE + 1, None]
    variance = observed = np.maximum(observed, 1e-12)
    for _ in range(20):
        variance = np.sqrt(observed / np.mean(precision / (1 + variance * precision), axis=0))
    axes = (rotation / lengths) @ axes * np.sqrt(variance)
    return {"coefficients": np.float32(coefficients), "axes": np.float32(axes)}


def fold_in(config: Settings, params: Params, newcomers: Newcomers) -> Refit:
    """Each round follows the sampler's sweep, with a mean in place of each draw (expectation propagation)."""
    users, owner, rows = newcomers.users, newcomers.owner, newcomers.rows
    prior, items = params["newcomer"], params["items"]
    fitted_with_links = len(prior["coefficients"]) > len(prior["axes"]) + 3
    links = newcomers.links if fitted_with_links else None
    prior_mean = _features(params, users, owner, rows.item, links) @ prior["coefficients"]
    design = np.column_stack([np.ones(len(owner)), items["factors"][rows.item]])
    fixed = items["bias"][rows.item] + np.sum(design * prior_mean[owner], axis=1)
    design = design @ prior["axes"]
    own_groups = {}
    for name, table in params["effects"].items():
        keys = effects.keys(name, params["coding"], rows, np)
        if name.startswith("user"):
            own_groups[name] = np.unique(effects.pack(*keys), return_inverse=True)
        else:
            fixed += effects.look_up(table, *keys, np)

    counts = np.bincount(owner, minlength=len(users))
    low, high = ordinal.Scale(**params["scale"]).intervals(newcomers.rating)
    item_error_variance = params["error_variance"] * items["error_ratio"][rows.item]
    error_ratio, mean = np.ones(len(users)), fixed
    score_variance = variances.score_variance(prior["variance_by_coordinate"], counts / params["error_variance"])
    own_effects = {name: np.zeros(len(cells)) for name, (cells, _) in own_groups.items()}
    for _ in range(_ROUNDS):
        # Each rating becomes a normal observation, `target` with precision `weight`, that moves its score as it does.
        error_variance = item_error_variance * error_ratio[owner]
        variance = error_variance + items["score_variance"][rows.item] + score_variance[owner]
        shift, removed = ordinal.latent_moments(low, high, mean, variance)
        target, weight = mean + shift / removed, removed / (variance - removed * score_variance[owner])

        error = target - fixed - sum(own_effects[name][of_row] for name, (_, of_row) in own_groups.items())
        solved = solve_on_host(owner, design, error, np.ones((len(users), design.shape[1])), weight=weight)
        error = error - np.sum(design * solved[owner], axis=1)
        for name, (_, of_row) in own_groups.items():
            error = error + own_effects[name][of_row]
            sums = np.bincount(of_row, weight), np.bincount(of_row, weight * error)
            own_effects[name], _ = effects.conditional(*sums, params["variances"][name])
            error = error - own_effects[name][of_row]
        mean = target - error * (1 + weight * score_variance[owner])  # each score with its own rating left out

        expected_squares = 1 + error_variance / variance * (shift**2 / variance - removed)
        squares = error_ratio * np.bincount(owner, expected_squares, len(users))
        error_ratio = variances.error_deviation(prior["freedom"], counts, squares) ** 2
        precision = counts / (params["error_variance"] * error_ratio)
        score_variance = variances.score_variance(prior["variance_by_coordinate"], precision)

    tables = {}
    for name, (cells, of_row) in own_groups.items():
        new = effects.with_defaults(name, cells, own_effects[name], np.bincount(of_row))
        tables[name] = effects.replacing(params["effects"][name], users, *new)
    vectors = prior_mean + solved @ prior["axes"].T
    found = {"bias": vectors[:, 0], "factors": vectors[:, 1:]}
    return Refit(found | {"error_ratio": error_ratio, "score_variance": score_variance}, {"effects": tables})
