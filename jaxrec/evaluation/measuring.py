"""What a comparison measures of one fit: the metrics, each test user's influence, and results by user activity."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.filters import dislikes, relevant_rows
from jaxrec.data.repeats import merged
from jaxrec.data.splits import repeating
from jaxrec.errors import UserError
from jaxrec.evaluation import negatives as sampling
from jaxrec.evaluation.protocol import check_cutoffs, rank_test, read_test
from jaxrec.models.config import suggest
from jaxrec.ops import metrics
from jaxrec.serving import held_out
from jaxrec.serving.fitted import Fitted
from jaxrec.serving.scoring import check_order

SAMPLED = "sampled_"


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def liked_rating(train: Dataset) -> float:
    """The lowest rating that counts as a like where nobody says: the median, unless that is the lowest or a dislike."""
    ratings = train.labels
    better = ratings[(ratings > ratings.min()) & ~dislikes(ratings, train.scale)]
    return float(max(np.quantile(ratings, 0.5, method="higher"), better.min() if len(better) else ratings.max()))


@dataclasses.dataclass(frozen=True)
class Protocol:
    """How every fit is measured. `metric` decides which is best; with no `cutoffs`, no lists are made."""

    task: str
    metric: str
    cutoffs: tuple[int, ...]
    relevant: float | None
    negatives: int | None
    activity: tuple[int, ...]
    order: str = "choice"
    repeats: bool = False

    @classmethod
    def of(
        cls,
        task: str,
        metric: str | None,
        cutoffs: int | Iterable[int] | None,
        relevant: float | None,
        negatives: int | None,
        activity: Iterable[int],
        order: str = "choice",
        repeats: bool = False,
    ) -> Self:
        ranks = task == "ranking" or any(option is not None for option in (cutoffs, relevant, negatives))
        lengths = sorted(set(check_cutoffs(cutoffs)), key=lambda n: (n != 10, n)) if ranks else []
        prefix = "" if negatives is None else SAMPLED
        testable = {"rating": ["rmse", "mae"], "click": ["rmse", "auc"], "ranking": []}[task]
        testable += [f"{prefix}{name}@{n}" for n in lengths for name in ("ndcg", "recall", "precision", "hr")]
        chosen = testable[0] if metric is None else metric if metric in testable else prefix + str(metric)
        if chosen not in testable:
            raise UserError(f"Models cannot be compared by {metric!r} here. {suggest(str(metric), testable)}")
        count = None if negatives is None else check_count("negatives", negatives)
        if repeats and count is not None:
            raise UserError("Sampled negatives are never a user's own items, so they cannot be used with repeats.")
        edges = tuple(sorted({0, *(check_count("activity", edge, 0) for edge in activity)}))
        return cls(task, chosen, tuple(lengths), relevant, count, edges, check_order(order), bool(repeats))

    @property
    def groups(self) -> list[str]:
        """Users by their number of training rows."""
        spans = [f"{low + 1}-{high}" for low, high in itertools.pairwise(self.activity)]
        return ["none", *spans, f"over {self.activity[-1]}"]


class Measures(NamedTuple):
    """`influence` has an entry for each of the test set's user ids; `groups` has `activity, users, rows, value`."""

    metrics: dict[str, float]
    influence: np.ndarray
    groups: list[dict[str, Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class Fold:
    """One split, on which every model is measured alike."""

    train: Dataset
    test: Dataset
    protocol: Protocol

    @functools.cached_property
    def sample(self) -> Dataset:
        assert self.protocol.negatives is not None
        return sampling.draw(self.train, merged(self.test), self.protocol.negatives, self.protocol.relevant)

    def can_judge_lists(self) -> bool:
        train, test = self.train, merged(self.test)
        listable = self.protocol.repeats | ~repeating(train, test, "ranking")
        wanted = relevant_rows(test, self.protocol.relevant) & listable
        raters = train.user_ids[np.unique(train.user[relevant_rows(train, None)])]
        return bool(test.user_ids.isin(raters)[test.user[wanted]].any())

    def measure(self, model: Fitted, order: str | None = None) -> Measures:
        """`order` replaces the protocol's. A ranking model has only one."""
        protocol, values = self.protocol, dict[str, float]()
        order = "choice" if model.task == "ranking" else order or protocol.order
        rows, query, _ = test = read_test(model, self.test, need_rating=protocol.relevant is not None)
        if protocol.task != "ranking":
            predicted = held_out.predictions(model.scorer, query, rows.labels)
            values |= predicted.metrics()
        if protocol.negatives is not None:
            lists = sampling.rank(model, self.sample, max(protocol.cutoffs), order)
            values |= {SAMPLED + name: value for name, value in lists.metrics(protocol.cutoffs).items()}
        elif protocol.cutoffs:
            lists = rank_test(model, test, max(protocol.cutoffs), protocol.relevant, order)[0]
            values |= lists.metrics(protocol.cutoffs)

        name = protocol.metric.removeprefix(SAMPLED)
        if "@" in name:
            terms = metrics.user_ranking_metrics(lists.hits, lists.relevant, int(name.partition("@")[2]))[name]
            user, activity, sizes = (
                rows.user_ids.get_indexer(model.user_ids[lists.users]),
                lists.activity,
                lists.relevant,
            )
            influence, value_of = _of_mean(terms), lambda chosen: float(terms[chosen].mean())
        else:
            user, activity, sizes = rows.user, predicted.activity, np.ones(len(rows), int)
            influence, value_of = _of_rows(name, predicted), functools.partial(_part, name, predicted)
        group = np.searchsorted(protocol.activity, activity)
        groups = [
            {"activity": label, "users": len(np.unique(user[chosen])), "rows": int(sizes[chosen].sum())}
            | {"value": value_of(chosen)}
            for number, label in enumerate(protocol.groups)
            if (chosen := group == number).any()
        ]
        return Measures(values, np.bincount(user, influence, len(rows.user_ids)).astype(np.float32), groups)


def _part(metric: str, predicted: held_out.Predictions, chosen: np.ndarray) -> float:
    return predicted._replace(truth=predicted.truth[chosen], prediction=predicted.prediction[chosen]).metrics()[metric]


def _of_mean(terms: np.ndarray) -> np.ndarray:
    return (terms - terms.mean()) / len(terms)


def _of_rows(metric: str, predicted: held_out.Predictions) -> np.ndarray:
    """Each row's influence: to first order, how much lower the metric would be without it."""
    score, error = predicted.prediction, predicted.prediction - predicted.truth
    if metric == "mae":
        return _of_mean(np.abs(error))
    if metric == "rmse":
        return _of_mean(error**2) / (2 * np.sqrt(np.mean(error**2)) or 1)
    influence, positive = np.zeros(len(score)), predicted.truth > 0
    if positive.all() or not positive.any():
        raise UserError("AUC needs test rows with both labels.")
    for own, sign in ((positive, 1), (~positive, -1)):  # the share of the other label's rows that a row outscores
        others = np.sort(score[~own])
        beaten = np.searchsorted(others, score[own], "left") + np.searchsorted(others, score[own], "right")
        influence[own] = sign * _of_mean(beaten / (2 * len(others)))
    return influence
