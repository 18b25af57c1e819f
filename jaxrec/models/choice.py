"""What a user would choose, for the lists of a model that only predicts how much they would like it.

A list's score is choice + weight·(prediction − mean) / deviation, where the choice is another model's score. `auto`
trains ranking models for that. Every other model gets the estimate here, made from its history in a moment.

Estimate: with X the chosen pairs, and Du and Di their counts by user and item, let V and λ be the leading eigenvectors
and eigenvalues (the largest scaled to 1) of NᵀN, for N = Du^-¼·X·Di^-¼. A user with items x scores
x·Di^-¼·V·diag(λ / (λ + ½))·Vᵀ·Di^¼, scaled so that their best is about 1, plus a little of each item's popularity.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.models.common import factors
from jaxrec.models.common.item_scores import item_scorer
from jaxrec.models.config import Settings
from jaxrec.models.contract import Model, Newcomers, Params, Query, Trained
from jaxrec.models.linear.trivial import NoConfig

# Chosen on validation rows of five public sets of ratings, and one of clicks.
_RANK, _POWER_STEPS, _DEGREE_POWER, _SHRINKAGE, _POPULARITY = 31, 4, 0.25, 0.5, 0.15
PREDICTION_WEIGHT = {"rating": 0.1, "click": 0.5}  # a predicted click is itself partly a choice, in its context
_LEADERS = 64  # the items among which a user's best score is sought


def estimate(chosen: sparse.csr_array) -> Trained:
    """The estimate from `chosen`, float32 (user_slots, item_slots), which is 1 for each row that may be a like."""
    by_user, by_item = chosen.sum(axis=1), chosen.sum(axis=0)
    user_scale, item_scale = (np.maximum(counts, 1)[:, None] ** -_DEGREE_POWER for counts in (by_user, by_item))
    basis = np.random.RandomState(0).standard_normal((len(by_item), _RANK)).astype(np.float32)
    for _ in range(_POWER_STEPS):
        image = item_scale * (chosen.T @ (user_scale**2 * (chosen @ (item_scale * basis))))
        squares, rotation = np.linalg.eigh(image.T.astype(np.float64) @ image)
        spectrum = np.sqrt(np.maximum(squares, 1e-10 * squares.max() + 1e-30))
        basis = image @ np.float32(rotation / spectrum)
    gain = np.float32(spectrum / (spectrum + _SHRINKAGE * spectrum.max()))
    decoder = np.column_stack([basis / item_scale, _POPULARITY * by_item / max(by_item.max(), 1)])
    leaders = decoder[np.argsort(-np.linalg.norm(decoder, axis=1), kind="stable")[:_LEADERS], :-1]
    items = {"factors": decoder, "encoder": basis * item_scale * gain}
    params = {"items": items, "leaders": leaders}
    return Trained(ESTIMATE, Settings.of(NoConfig(), "ranking"), params | {"users": _users(params, chosen)})


def _users(params: Params, chosen: sparse.csr_array) -> dict[str, np.ndarray]:
    taste = chosen @ params["items"]["encoder"]
    best = np.abs(taste @ params["leaders"].T).max(axis=1, keepdims=True)
    # The floor keeps a user whose items the eigenvectors miss from having noise scaled up.
    floor = 0.2 * np.linalg.norm(taste, axis=1, keepdims=True) * np.linalg.norm(params["leaders"][0]) + 1e-3
    return {"factors": np.pad(taste / np.maximum(best, floor), ((0, 0), (0, 1)), constant_values=1)}


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> dict[str, np.ndarray]:
    entries = np.ones(len(newcomers.owner), np.float32), (newcomers.owner, newcomers.rows.item)
    return _users(params, sparse.csr_array(entries, shape=(len(newcomers.users), len(params["items"]["factors"]))))


ESTIMATE = Model(
    name="choice estimate",
    summary="A low-rank estimate of what each user would choose",
    config=NoConfig(),
    tasks=("ranking",),
    stages=(),
    score_pairs=factors.dot_pairs,
    vectors=factors.dot_vectors,
    fold_in=_fold_in,
)


def with_prediction(choice: Trained, predictor: Trained, mean: float, weight: float, item_slots: int) -> Trained:
    """The model that scores choice + weight·(prediction − mean)."""
    params = {"choice": choice.params, "prediction": predictor.params, "mean": mean, "weight": weight}
    return Trained(_sum_of(choice.model, predictor.model, item_slots), (choice.config, predictor.config), params)


@functools.lru_cache(maxsize=64)
def _sum_of(chooser: Model, predictor: Model, item_slots: int) -> Model:
    def added(choose: Any, predict: Any, config: Any, params: Params, query: Query) -> Array:
        prediction = predict(config[1], params["prediction"], query)
        return choose(config[0], params["choice"], query) + params["weight"] * (prediction - params["mean"])

    def vectors(config: Any, params: Params) -> tuple[Array, Array, Array]:
        assert chooser.vectors is not None and predictor.vectors is not None
        base, users, items = chooser.vectors(config[0], params["choice"])
        level, raters, rated = predictor.vectors(config[1], params["prediction"])
        # The weight goes where it leaves most items' vectors short, so that top-k can skip them.
        length = jnp.sqrt(jnp.mean(jnp.sum(raters**2, axis=1)) / jnp.mean(jnp.sum(users**2, axis=1))) + 1e-30
        users, items = jnp.hstack([users, raters / length]), jnp.hstack([items, params["weight"] * length * rated])
        return base + params["weight"] * (level - params["mean"]), users, items

    return Model(
        name=predictor.name,
        summary="Choice plus prediction",
        config=NoConfig(),
        tasks=("ranking",),
        stages=(),
        score_pairs=functools.partial(added, chooser.score_pairs, predictor.score_pairs),
        score_items=functools.partial(added, item_scorer(chooser, item_slots), item_scorer(predictor, item_slots)),
        vectors=vectors if chooser.vectors and predictor.vectors else None,
    )
