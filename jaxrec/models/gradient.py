"""A model from three functions. Batches, negatives, Adam, early stopping and lists are supplied."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy import optax

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import ContextCoder, item_features
from jaxrec.errors import UserError
from jaxrec.models.config import Settings, bounded
from jaxrec.models.contract import Info, Model, Params, Parts, Query, Sizes, Stage
from jaxrec.ops import histories, negatives
from jaxrec.ops.histories import Histories
lazy from jaxrec.ops import descent

_ITEMS_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class GradientConfig:
    """The settings that training reads. Subclass it to add your own, or to change these.

    Attributes:
        patience: epochs to wait for a better score on validation rows; 0 runs them all.
        max_trusted: how many of a user's trusted users a batch holds.
    """

    rank: int = 32
    epochs: int = 100
    patience: int = 5
    learning_rate: float = 0.01
    batch_size: int = 1024
    max_trusted: int = bounded(16, 1, 1024)


class Batch(NamedTuple):
    """What `score` and `loss` are given: n rows. Every one counts, so a loss is a plain mean.

    Attributes:
        user: int32 (n,).
        item: int32 (n,).
        rating: float32 (n,), or 1 where the data has none. Only in training.
        negative: int32 (n,): a random item that the user has no row for. Only in training for ranking.
        trusted: int32 (n, max_trusted): users whom the user trusts, if the model uses trust.
        trusted_mask: bool (n, max_trusted): which of those are not padding.
        context_index: int32 (n, fields), into a table of `sizes.context` rows, if the model uses context.
        context_value: float32 (n, fields).
        given: the arrays that `prepare` gave, which are saved with the model and not trained. With "items" in `uses`
            it has `attribute_index` and `attribute_value`, each (sizes.items, positions).
    """

    user: Array
    item: Array
    rating: Array | None
    negative: Array | None
    trusted: Array | None
    trusted_mask: Array | None
    context_index: Array
    context_value: Array
    given: dict[str, Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Inputs:
    rows: Query
    rating: Any
    histories: Histories | None
    has_data: dict[str, Any]
    given: dict[str, Any]
    items: Any
    sizes: Sizes = dataclasses.field(metadata={"static": True})


def _batch(given: dict[str, Any], rows: Query, rating: Any = None, negative: Any = None) -> Batch:
    trusted = mask = None
    if "trusted" in given:
        trusted = given["trusted"][rows.user]
        trusted, mask = jnp.maximum(trusted, 0), trusted >= 0
    return Batch(rows.user, rows.item, rating, negative, trusted, mask, rows.context_index, rows.context_value, given)


def _given(config: Settings, data: Dataset, uses: tuple[str, ...]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if "trust" in uses:
        truster, trustee = (data.user[:0], data.user[:0]) if data.trust is None else data.trust[:2]
        given["trusted"] = histories.capped(Histories.of(truster, trustee, data.user_slots), config.max_trusted)
    if "items" in uses:
        given["attribute_index"], given["attribute_value"] = item_features(data)[:2]
    return given


def _inputs(config: Settings, data: Dataset, given: dict[str, Any]) -> _Inputs:
    trusted = np.isin(np.arange(data.user_slots), given.get("trusted", ()))
    return _Inputs(
        rows=Query.of(data, ContextCoder.fit(data)),
        rating=np.float32(data.labels),
        histories=Histories.by_user(data) if config.task == "ranking" else None,
        has_data={"users": (data.user_counts > 0) | trusted, "items": data.item_counts > 0},
        given=given,
        items=np.int32(len(data.item_ids)),
        sizes=Sizes.of(data),
    )


def _adam(config: Any) -> Any:
    return optax.adam(config.learning_rate)


def _init(config: Settings, inputs: _Inputs, key: Array) -> Any:
    params = config.parts.init(key, config, inputs.sizes)
    if not isinstance(params, dict) or "given" in params:
        raise UserError("init must give a dict of arrays, or of dicts of them, with no entry called 'given'.")
    return descent.init(config.parts.optimizer(config), params)


def _step(config: Settings, inputs: _Inputs, state: Any, key: Array) -> tuple[Any, Info]:
    def draw(picks: Array, mask: Array, key: Array) -> Batch:
        rows, negative = inputs.rows.rows(picks), None
        if inputs.histories is not None:
            negative = negatives.sample(key, inputs.histories, rows.user, 1, inputs.items)[0][:, 0]
        return _batch(inputs.given, rows, inputs.rating[picks], negative)

    def loss(params: Params, batch: Batch, key: Array) -> Array:
        return config.parts.loss(params, config, batch, key)

    sizes = {"examples": len(inputs.rating), "batch_size": min(config.batch_size, len(inputs.rating))}
    state, total = descent.minimise(config.parts.optimizer(config), state, key, **sizes, draw=draw, loss=loss)
    return state, {"loss": total / descent.batches(**sizes)}


def _export(config: Settings, inputs: _Inputs, state: Any) -> Params:
    """An id with no data would keep its random start, so it gets the mean of the others."""

    def filled(table: Array, has_data: Array) -> Array:
        mask = has_data.reshape(-1, *[1] * (table.ndim - 1))
        return jnp.where(mask, table, jnp.mean(table, axis=0, where=mask))

    params = dict(state.weights)
    for side in inputs.has_data.keys() & params.keys():
        params[side] = jax.tree.map(functools.partial(filled, has_data=inputs.has_data[side]), params[side])
    return params | {"given": inputs.given}


def _score_pairs(config: Settings, params: Params, query: Query) -> Array:
    return config.parts.score(params, config, _batch(params["given"], query))


def _score_items(config: Settings, params: Params, query: Query) -> Array:
    """With only the item mapped, whatever the score needs of the users is worked out once."""

    def one_item(item: Array) -> Array:
        return _score_pairs(config, params, query._replace(item=jnp.full_like(query.user, item)))

    return lax.map(one_item, params["given"]["every_item"], batch_size=_ITEMS_AT_ONCE).T


def gradient_model(
    name: str,
    config: GradientConfig,
    *,
    init: Callable[..., Any],
    score: Callable[..., Any],
    loss: Callable[..., Any],
    optimizer: Callable[..., Any] = _adam,
    task: str = "ranking",
    uses: tuple[str, ...] = (),
    prepare: Callable[[Settings, Dataset], dict[str, Any]] | None = None,
    **fields: Any,
) -> Model:
    """A model that is trained by gradient steps on batches of rows.

    Args:
        name: what `fit` and reports call it.
        config: its default settings.
        init: `(key, config, sizes) -> params`, a dict. Tables by user go under "users", and by item under "items".
        score: `(params, config, batch) -> (n,)`. Ratings and clicks are on their own scale.
        loss: `(params, config, batch, key) -> scalar`.
        optimizer: `(config) -> optax.GradientTransformation`.
        task: "ranking", "rating" or "click".
        uses: any of "trust", "items" and "context".
        prepare: `(config, data) -> dict` of further arrays for `batch.given`, on the host.
        **fields: others of `Model`, such as `space`.

    Example:
        >>> model = gradient_model(
        ...     "item-means",
        ...     GradientConfig(learning_rate=0.2),
        ...     init=lambda key, config, sizes: {"items": jnp.full(sizes.items, 3.0)},
        ...     score=lambda params, config, batch: params["items"][batch.item],
        ...     loss=lambda params, config, batch, key: jnp.mean((params["items"][batch.item] - batch.rating) ** 2),
        ...     task="rating",
        ... )
        >>> fitted = jaxrec.fit(model, {"user": ["a", "b"], "item": ["x", "x"], "rating": [4, 5]}, progress=False)
        >>> fitted.predict({"user": ["a"], "item": ["x"]}).prediction.round(1).tolist()
        [4.5]
    """
    if not isinstance(config, GradientConfig):
        raise UserError(f"The config of {name} must be a GradientConfig, or an instance of your subclass of it.")

    def prepare_inputs(config: Settings, data: Dataset, earlier: Any) -> _Inputs:
        given = _given(config, data, uses) | ({} if prepare is None else prepare(config, data))
        return _inputs(config, data, given | {"every_item": np.arange(data.item_slots, dtype=np.int32)})

    return Model(
        name=name,
        summary=fields.pop("summary", "A model trained by gradient steps"),
        config=config,
        tasks=(task,),
        stages=(Stage("steps", prepare_inputs, _init, _step, _export, stops_early=True),),
        score_pairs=_score_pairs,
        score_items=_score_items,
        uses=uses,
        parts=Parts(init, score, loss, optimizer),
        **fields,
    )
