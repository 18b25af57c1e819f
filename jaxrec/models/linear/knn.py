"""Nearest neighbours among items (Sarwar et al. 2001) or users (Resnick et al. 1994).

Ratings: with x the residual of a bias model, the prediction is that model's plus Σ w·x / (Σ w + damping), over the
item's neighbours that the user rated, or the user's neighbours who rated the item. w is the square of the cosine of
two rows of x, with `shrink` added to each row's sum of squares, where that cosine is positive.
Ranking: x is 1 for each row, and the score is Σ w with w the cosine itself.
With no such neighbour, as for an unknown id, the biases alone remain.

Either way the scores are a product of two sparse matrices, `params["left"]`, with a row for each user, and `"right"`:
x times the items' cosines, or the users' cosines times x.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors
from jaxrec.models.common.matrices import rating_matrix
from jaxrec.models.config import Range, Settings, bounded
from jaxrec.models.contract import Model, Newcomers, Params, Query, Refit, Stage
from jaxrec.models.linear import trivial
from jaxrec.ops import histories, neighbours, sparse_product
from jaxrec.ops.histories import Histories

# A row with few ratings has few reliable neighbours. The limit also keeps the model's size proportional to the data's.
_NEIGHBOURS_FOR_A_RATING = 10


@dataclasses.dataclass(frozen=True)
class Config:
    neighbours: int | None = bounded(300, 1, 4096)
    shrink: float | None = 25.0
    damping: float = bounded(0.015, low=1e-9)


def _neighbour_counts(config: Settings, counts: np.ndarray) -> np.ndarray:
    return np.minimum(config.neighbours, _NEIGHBOURS_FOR_A_RATING * counts)


def _fit(of_items: bool, config: Settings, data: Dataset, earlier: Any) -> Params:
    rates, values = config.task != "ranking", np.ones(len(data))
    params = trivial.bias_params(data, biases=rates, standardise=rates)
    if rates:
        standardised = (data.labels - params["mean"]) / params["scale"]
        values = standardised - params["items"]["bias"][data.item] - params["users"]["bias"][data.user]
    rated = rating_matrix(data, values.astype(np.float32))
    if of_items:
        cosines = neighbours.similar_rows(rated.T.tocsr(), _neighbour_counts(config, data.item_counts), config.shrink)
        left = neighbours.strongest(rated, neighbours.LONGEST_COLUMN)
        right = Histories.of_sparse(cosines.T.tocsr())._asdict()
    else:
        left = neighbours.similar_rows(rated, _neighbour_counts(config, data.user_counts), config.shrink)
        right = Histories.of_sparse(rated)._asdict() | {"norms": np.float32(neighbours.norms(rated, config.shrink))}
    rows, entries = histories.for_params(Histories.of_sparse(left))
    return params | {"users": params["users"] | rows, "left": entries, "right": right}


def _matrices(params: Params) -> tuple[Histories, Histories]:
    left = Histories(params["users"]["start"], params["users"]["length"], **params["left"])
    return left, Histories(*(params["right"][name] for name in Histories._fields))


def _right_on_host(params: Params) -> sparse.csr_array:
    return histories.as_sparse(_matrices(params)[1], len(params["items"]["bias"]))


def _score(of_items: bool, config: Settings, params: Params, biases: Array, multiply: Callable[..., Any]) -> Array:
    def weighted(left: Array, right: Array) -> tuple[Array, Array]:
        residual, cosine = (left, right) if of_items else (right, left)
        return cosine**2 * residual, cosine**2

    if config.task == "ranking":
        return multiply(*_matrices(params), lambda left, right: (left * right,))[0]
    total, weight = multiply(*_matrices(params), weighted)
    return params["mean"] + params["scale"] * (biases + total / (weight + config.damping))


def _score_pairs(of_items: bool, config: Settings, params: Params, query: Query) -> Array:
    biases = params["users"]["bias"][query.user] + params["items"]["bias"][query.item]
    multiply = functools.partial(sparse_product.at, rows=query.user, columns=query.item)
    return _score(of_items, config, params, biases, multiply)


def _score_items(of_items: bool, config: Settings, params: Params, query: Query) -> Array:
    biases = params["users"]["bias"][query.user, None] + params["items"]["bias"]
    multiply = functools.partial(sparse_product.whole_rows, rows=query.user, width=biases.shape[1])
    return _score(of_items, config, params, biases, multiply)


def _item_similarity(config: Settings, params: Params, item: int) -> np.ndarray:
    return _right_on_host(params)[:, [item]].toarray()[:, 0]


def _fold_in(of_items: bool, config: Settings, params: Params, newcomers: Newcomers) -> Refit:
    """Appends the newcomers' rows to the left matrix."""
    owner, item, users = newcomers.owner, newcomers.rows.item, newcomers.users
    bias, values, counts = np.zeros(len(users)), np.ones(len(owner)), np.bincount(owner, minlength=len(users))
    if config.task != "ranking":
        bias = trivial.fold_in_bias(config, params, newcomers)["bias"]
        values = factors.residuals(params, newcomers) - bias[owner]
    left = sparse.csr_array((np.float32(values), (owner, item)), shape=(len(users), len(params["items"]["bias"])))
    if not of_items:
        known, norms, wanted = _right_on_host(params), params["right"]["norms"], _neighbour_counts(config, counts)
        left = neighbours.similar_to(left, users, known, norms, wanted, config.shrink)
    rows, entries = histories.for_params(histories.appended(_matrices(params)[0], Histories.of_sparse(left)))
    return Refit(rows | {"bias": bias}, {"left": entries})


def _model(of_items: bool, **fields: Any) -> Model:
    return Model(
        tasks=("rating", "click", "ranking"),
        stages=(Stage("neighbours", functools.partial(_fit, of_items), reads=("neighbours", "shrink")),),
        score_pairs=functools.partial(_score_pairs, of_items),
        score_items=functools.partial(_score_items, of_items),
        fold_in=functools.partial(_fold_in, of_items),
        task_defaults={"ranking": {"neighbours": None, "shrink": None}},
        choices={"shrink": (25.0, 3.0), "neighbours": (100, 25)},
        space={
            "neighbours": Range(20, 1000, log=True),
            "shrink": Range(1.0, 300.0, log=True),
            "damping": Range(0.002, 0.3, log=True),
        },
        **fields,
    )


MODELS = (
    _model(
        True,
        name="item-knn",
        summary="A user's ratings of the most similar items",
        config=Config(),
        item_similarity=_item_similarity,
    ),
    _model(
        False,
        name="user-knn",
        summary="The most similar users' ratings of an item",
        config=Config(damping=0.03),
    ),
)
