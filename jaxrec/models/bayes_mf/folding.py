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
    """`weights` (F, k) gives a prior mean from `_features`, and `axes` (k, k) times a standard normal the rest."""
    users, counts = params["users"], data.user_counts
    known = len(data.user_ids)
    features = _features(params, np.arange(known), data.user, data.item, data.trust)
    vectors = _vectors(users)[:known]
    gram = features.T @ features
    ridge = np.append(0, _RIDGE * np.diag(gram)[1:] / known + 1e-6)
    weights = np.linalg.solve(gram + np.diag(ridge), features.T @ vectors)

    # In coordinates where a typical item's design is white and the users' gaps uncorrelated, a coordinate of prior
    # variance s gives posterior means of variance s·sm/(1 + sm) after ratings of mass m. Solve that for s.
    design = np.column_stack([np.ones(data.item_slots), params["items"]["factors"]])
    power, turn = np.linalg.eigh((design.T * data.item_counts) @ design / len(data))
    power = np.maximum(power, 1e-6)
    rated = np.flatnonzero(counts)
    gaps = (vectors - features @ weights)[rated] @ (turn * np.sqrt(power))
    seen, axes = np.linalg.eigh(gaps.T @ gaps / len(gaps))
    mass = variances.INFORMATION * counts[rated] / (params["noise"] * users["noise"][rated])
    mass, variance = mass[:: len(mass) // 4096 + 1, None], (seen := np.maximum(seen, 1e-12))
    for _ in range(20):
        variance = np.sqrt(seen / np.mean(mass / (1 + variance * mass), axis=0))
    return {"weights": np.float32(weights), "axes": np.float32((turn / np.sqrt(power)) @ axes * np.sqrt(variance))}


def fold_in(config: Settings, params: Params, newcomers: Newcomers) -> Refit:
    users, owner, rows = newcomers.users, newcomers.owner, newcomers.rows
    prior, items = params["newcomer"], params["items"]
    social = len(prior["weights"]) > len(prior["axes"]) + 3
    centre = _features(params, users, owner, rows.item, newcomers.links if social else None) @ prior["weights"]
    design = np.column_stack([np.ones(len(owner)), items["factors"][rows.item]])
    fixed = items["bias"][rows.item] + np.sum(design * centre[owner], axis=1)
    design = design @ prior["axes"]
    own = {}
    for name, table in params["effects"].items():
        packed = effects.pack(*effects.keys(name, params["coding"], rows, np))
        if name.startswith("user"):
            own[name] = np.unique(packed, return_inverse=True)
        else:
            cells, effect = effects.from_table(table)
            at = np.minimum(np.searchsorted(cells, packed), len(cells) - 1)
            fixed += np.where(cells[at] == packed, effect[at], 0)

    counts = np.bincount(owner, minlength=len(users))
    low, high = ordinal.Scale(**params["scale"]).intervals(newcomers.rating)
    unit = params["noise"] * items["noise"][rows.item]
    noise, solved = np.ones(len(users)), np.zeros((len(users), design.shape[1]))
    doubt = variances.doubt(prior["strengths"], counts / params["noise"])
    found = {name: np.zeros(len(cells)) for name, (cells, _) in own.items()}
    mean, weight = fixed, np.zeros(len(owner))
    target = mean
    for _ in range(_ROUNDS):
        # Each rating is replaced by the normal observation that has the same pull on the user's score for it.
        variance = unit * noise[owner] + items["doubt"][rows.item] + doubt[owner]
        shift, removed = ordinal.latent_moments(low, high, mean, variance)
        target, weight = mean + shift / removed, removed / (variance - removed * doubt[owner])
        error = target - fixed - sum(found[name][own[name][1]] for name in own)
        solved = solve_on_host(owner, design, error, np.ones_like(solved), weight=weight)
        error = error - np.sum(design * solved[owner], axis=1)
        for name, (cells, cell) in own.items():
            error = error + found[name][cell]
            mass = np.bincount(cell, weight, len(cells)) + 1 / params["variances"][name]
            found[name] = np.bincount(cell, weight * error, len(cells)) / mass
            error = error - found[name][cell]
        mean = target - error * (1 + weight * doubt[owner])  # the score that the user's other ratings give
        squares = 1 + unit * noise[owner] / variance * (shift**2 / variance - removed)
        squares = noise * np.bincount(owner, squares, len(users))
        noise = variances.noise_deviation(prior["freedom"], counts, squares) ** 2
        doubt = variances.doubt(prior["strengths"], counts / (params["noise"] * noise))

    tables = {}
    for name, (cells, cell) in own.items():
        old = effects.from_table(params["effects"][name])
        new = effects.with_defaults(name, cells, found[name], np.bincount(cell))
        kept = ~np.isin(old[0] >> 32, users)
        at = np.searchsorted(old[0][kept], new[0])
        packed, effect = (np.insert(before[kept], at, after) for before, after in zip(old, new, strict=True))
        tables[name] = effects.to_table(packed, effect, len(params["effects"][name]["owner"]))
    vectors = centre + solved @ prior["axes"].T
    own_rows = {"bias": vectors[:, 0], "factors": vectors[:, 1:], "noise": noise, "doubt": doubt}
    return Refit(own_rows, {"effects": tables})
