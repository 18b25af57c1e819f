"""Scores and lists by index, for any model. Validation and the fitted model both go through this."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jax import Array, lax

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import ContextCoder
from jaxrec.errors import UserError
from jaxrec.models import choice, ensemble
from jaxrec.models.common.item_scores import item_scorer
from jaxrec.models.config import Settings
from jaxrec.models.contract import NO_DAY, Model, Params, Query, Trained
from jaxrec.models.linear.trivial import POPULAR
from jaxrec.ops import cores
from jaxrec.serving import listing
from jaxrec.serving.choosing import Chooser
from jaxrec.serving.history import Exclusions, History
from jaxrec.serving.listing import Columns, Lists

_PROBES = 4
_PAIR_PAGES = ((1, 64), (1, 2048), (8, 2048))  # (blocks, pairs in each): few shapes, so few compiles
_WORTH_SORTING_ITEMS = 4_000_000  # users × items


@functools.partial(jax.jit, static_argnums=0)
def _score_page(score: Callable[..., Array], config: Settings, params: Params, page: Query) -> Array:
    return lax.map(lambda block: score(config, params, block), page)


@functools.partial(jax.jit, static_argnums=0)
def _vectors(vectors: Callable[..., Any], config: Settings, params: Params) -> tuple[Array, Array, Array]:
    return vectors(config, params)


def check_order(order: str) -> str:
    if order not in ("choice", "rating"):
        raise UserError(f"order must be 'choice' or 'rating', not {order!r}.")
    return order


def each_pair(function: Callable[..., Array], config: Any, params: Params, query: Query) -> np.ndarray:
    """`function(config, params, query)` over any number of pairs."""
    count = len(query.user)
    shape = next((shape for shape in _PAIR_PAGES if shape[0] * shape[1] >= count), _PAIR_PAGES[-1])
    size = shape[0] * shape[1]

    def one_page(first: int) -> np.ndarray:
        picks = np.minimum(np.arange(first, first + size), count - 1).reshape(shape)
        scores = np.asarray(_score_page(function, config, params, query.rows(picks)))
        return scores.reshape(size, *scores.shape[2:])

    return np.concatenate(cores.each(one_page, range(0, count, size)) or [np.zeros(0)])[:count]


def _scores(trained: Trained, query: Query) -> np.ndarray:
    return each_pair(trained.model.score_pairs, trained.config, trained.params, query)


def reads_log(trained: Trained) -> bool:
    """Whether the order or weights of a user's rows may shape their lists."""
    ranks = trained.config.task == "ranking" or trained.model is ensemble.ENSEMBLE
    return ranks and not {"timestamps", "weights"}.isdisjoint(trained.model.uses)


def _log_columns(data: Dataset) -> dict[str, np.ndarray]:
    return {name: column for name, column in (("time", data.timestamp), ("weight", data.weight)) if column is not None}


def _tie_order(items: int, slots: int) -> np.ndarray:
    """The items by a golden-ratio stride. Sorted ids often track popularity, which would flatter a model that ties."""
    stride = next(step for step in range(int(0.618 * items) + 1, 2 * items + 2) if math.gcd(step, items) == 1)
    return np.append(np.arange(1, items + 1) * stride % items, np.arange(items, slots))


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """A model's params, with what scoring needs from the training rows.

    Attributes:
        scale: the lowest and highest training rating.
        popularity: float32 (item_slots,): each item's share of the training rows. Items above 0 are candidates.
        history: the rows that the model learnt from.
        ruled_out: the other items that each user has seen.
        chooser: for ratings and clicks, what lists add the prediction to.
        offset: what was taken from every rating before the model saw it.
        repeats: whether lists may hold items that their user has had.
        trending: as `popularity`, with old rows counting less, where dates allow that.
        log: the rows of `history` before their repeats were merged, if a fold-in needs them and there were any.
    """

    model: Model
    config: Any
    params: Params
    scale: tuple[float, float]
    popularity: np.ndarray
    history: History
    ruled_out: History
    columns: Columns
    coder: ContextCoder
    chooser: Chooser | None
    offset: float = 0.0
    repeats: bool = False
    trending: np.ndarray | None = None
    log: History | None = None

    @classmethod
    def of(
        cls, trained: Trained, data: Dataset, *, for_fold_in: bool = False, offset: float = 0.0, repeats: bool = False
    ) -> Self:
        coder, columns, predicts = ContextCoder.fit(data), {"item": data.item}, trained.config.task != "ranking"
        if for_fold_in or predicts:
            columns["rating"] = data.labels.astype(np.float32)
        if for_fold_in:
            rows = Query.of(data, coder)
            columns |= {} if data.timestamp is None else {"day": rows.day}
            columns |= {name: getattr(rows, name) for name in ("context_index", "context_value") if coder.fields}
        log, keeps_log = None, for_fold_in and reads_log(trained)
        if keeps_log and (events := data.unmerged):
            log = History.of(events.user, events.user_counts, {"item": events.item, **_log_columns(events)}, data.team)
        elif keeps_log:
            columns |= _log_columns(data)
        history = History.of(data.user, data.user_counts, columns, data.team)
        user, item = (data.user[:0], data.item[:0]) if data.ruled_out is None else data.ruled_out[:2]
        scale = (data.scale[0] + offset, data.scale[1] + offset)
        return cls(
            trained.model,
            trained.config,
            jax.device_put(trained.params),
            scale=scale,
            popularity=(data.item_counts / data.size).astype(np.float32),
            history=history,
            ruled_out=History.of_pairs(user, item, data.user_slots),
            columns=Columns.of(_tie_order(len(data.item_ids), data.item_slots)),
            coder=coder,
            chooser=Chooser.from_history(history, data.item_slots, trained.config.task, scale, offset),
            offset=offset,
            repeats=repeats,
            log=log,
        )

    def with_repeats(self, repeats: bool | None) -> Self:
        """Lists with or without the items that their user has had. None changes nothing."""
        if repeats is None or repeats == self.repeats:
            return self
        params = ensemble.for_repeats(self.params) if repeats and self.model is ensemble.ENSEMBLE else self.params
        return dataclasses.replace(self, params=params, repeats=bool(repeats))

    @property
    def for_strangers(self) -> np.ndarray:
        """An unknown user's scores."""
        return self.popularity if self.trending is None else self.trending

    @property
    def trained(self) -> Trained:
        return Trained(self.model, self.config, self.params)

    @property
    def unknown_user(self) -> int:
        return len(self.history.length) - 1

    @property
    def unknown_item(self) -> int:
        return len(self.popularity) - 1

    def clip(self, predictions: np.ndarray) -> np.ndarray:
        return predictions if self.config.task == "ranking" else np.clip(predictions, *self.scale)

    def pairs(self, query: Query) -> np.ndarray:
        """Predictions, clipped to the training scale unless the task is ranking."""
        scores = _scores(self.trained, query).astype(np.float64)
        if self.config.task != "ranking":
            return self.clip(scores + self.offset)
        disliked_all = np.flatnonzero((self.ruled_out.length[query.user] > 0) & (self.history.length[query.user] == 0))
        by_popularity = query.user == self.unknown_user
        by_popularity[disliked_all] = self.strangers(query.user[disliked_all])
        return np.where(by_popularity, self.for_strangers[query.item], scores)

    def ask_for(self, users: np.ndarray, context: Any = None) -> Query:
        """A query for lists. `context` is a frame with one row, or one for each user."""
        users = users.astype(np.int32)
        day = np.full(len(users), NO_DAY, np.int32)
        return Query(users, np.zeros_like(users), day, *self.coder.encode(context, len(users)))

    def seen(self, users: np.ndarray) -> Exclusions:
        return Exclusions(((self.history, users), (self.ruled_out, users)))

    def unlisted(self, users: np.ndarray) -> Exclusions:
        return Exclusions(((self.ruled_out, users),)) if self.repeats else self.seen(users)

    def strangers(self, users: np.ndarray, trained: Trained | None = None) -> np.ndarray:
        """Marks the users with no rows whom the model, or `trained`, cannot tell from an unknown user."""
        trained, rowless = trained or self.trained, self.history.length[users] == 0
        if "trust" in trained.model.uses and (rowless & (users != self.unknown_user)).any():
            rowless[rowless] = self._like_unknown(trained, "user", users[rowless])
        return rowless

    def blank_items(self, items: np.ndarray) -> np.ndarray:
        """Marks the items with no rows that the model cannot tell from an unknown item."""
        rowless = self.popularity[items] == 0
        if "items" in self.model.uses and (rowless & (items != self.unknown_item)).any():
            rowless[rowless] = self._like_unknown(self.trained, "item", items[rowless])
        return rowless

    def _like_unknown(self, trained: Trained, side: str, ids: np.ndarray) -> np.ndarray:
        """Whether each id scores as the unknown one does, against the other side's busiest."""
        unknown, activity = self.unknown_user, self.popularity
        if side == "item":
            unknown, activity = self.unknown_item, self.history.length
        distinct, place = np.unique(np.append(ids, [unknown]), return_inverse=True)
        grid = np.meshgrid(np.argpartition(-activity, _PROBES)[:_PROBES], distinct)
        others, own = (each.ravel().astype(np.int32) for each in grid)
        user, item = (own, others) if side == "user" else (others, own)
        scores = _scores(trained, self.ask_for(user)._replace(item=item)).reshape(-1, _PROBES)
        return np.isclose(scores[place[:-1]], scores[-1], rtol=1e-5, atol=1e-9).all(axis=1)

    def list_scores(self, query: Query, order: str = "choice") -> np.ndarray:
        """What `lists` ranks these pairs by."""
        scores = np.zeros(len(query.user), np.float32)
        for who, ranker in self._rankers(query.user, order):
            scores[who] = _scores(ranker, query.rows(who))
        return scores

    def lists(
        self,
        query: Query,
        k: int,
        allowed: np.ndarray | None = None,
        excluded: Exclusions | None = None,
        order: str = "choice",
    ) -> Lists:
        """Each row's best k `allowed` items, by default the training items, less those `excluded`, by default seen."""
        allowed = self.popularity > 0 if allowed is None else allowed
        excluded = self.unlisted(query.user) if excluded is None else excluded
        result = Lists(np.full((len(query.user), k), -1, np.int32), np.zeros((len(query.user), k), np.float32))
        for who, ranker in self._rankers(query.user, order):
            found = self._best(ranker, query.rows(who), k, allowed, excluded.of_rows(who))
            result.items[who], result.scores[who] = found
        return result

    def _rankers(self, users: np.ndarray, order: str) -> list[tuple[np.ndarray, Trained]]:
        """Positions in `users`, and the model that orders their lists. A stranger's choice is the popular one."""
        if check_order(order) == "rating":
            if self.chooser is None:
                raise UserError(f"{self.model.name} was trained for ranking, so it has no rating to order lists by.")
            return [(np.arange(len(users)), self.trained)] if len(users) else []
        popular = Trained(POPULAR, Settings.of(POPULAR.config, "ranking"), {"scores": self.for_strangers})
        if self.chooser is None:
            strangers, own = self.strangers(users), self.trained
        else:
            chosen, slots = self.chooser.choices, len(self.popularity)
            if chosen.trained.model is choice.ESTIMATE:  # which falls back on popularity by itself
                strangers = (self.history.length[users] == 0) & (self.trending is not None)
            else:
                strangers = self.strangers(users, chosen.trained)
            own = choice.with_prediction(chosen.trained, self.trained, chosen.mean, chosen.weight, slots)
            popular = popular._replace(params={"scores": self.for_strangers / self.for_strangers.max()})
            weight = choice.PREDICTION_WEIGHT[self.config.task] / chosen.deviation
            popular = choice.with_prediction(popular, self.trained, chosen.mean, weight, slots)
        groups = ((np.flatnonzero(~strangers), own), (np.flatnonzero(strangers), popular))
        return [(who, ranker) for who, ranker in groups if len(who)]

    def _best(self, ranker: Trained, query: Query, k: int, allowed: np.ndarray, excluded: Exclusions) -> Lists:
        model, config, params = ranker
        prune = cores.suited().prunes_items and len(query.user) * len(allowed) >= _WORTH_SORTING_ITEMS
        if model.vectors is None or not prune:
            score, columns = item_scorer(model, len(allowed)), self.columns
            return listing.best_items(score, (config, params), query, k, allowed[columns.item], excluded, columns)
        base, users, items = _vectors(model.vectors, config, params)
        found = listing.ItemsByLength(users, items, allowed, self.columns.item).best(query, k, excluded)
        return Lists(found.items, found.scores + np.asarray(base)[query.user, None])
