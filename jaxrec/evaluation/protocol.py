"""Measuring a fitted model on test rows."""

import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models.contract import Query
from jaxrec.training import outcomes
from jaxrec.training.fitted import Fitted

_LONGEST_CUTOFF = 10_000


def evaluate(
    model: Fitted,
    test: Any,
    *,
    cutoffs: int | Iterable[int] | None = None,
    relevant: float | None = None,
    **options: Any,
) -> dict[str, float]:
    """The metrics of the model's task on `test`, then counts of what they cover.

    Args:
        model: a fitted model.
        test: a `Dataset`, a path or a DataFrame.
        cutoffs: the list lengths to measure; 10 by default.
        relevant: the lowest rating that counts as relevant in a list; by default every row does, but for negative
            clicks. With this or `cutoffs`, a rating or click model is measured on ranking too.
        **options: those of `load`, such as `columns` and `encoding`.
    """
    scorer, ranks = model.scorer, model.task == "ranking" or cutoffs is not None or relevant is not None
    lengths = check_cutoffs(cutoffs)
    rows, query = read_test(model, test, need_rating=relevant is not None, **options)
    values: dict[str, float] = {}
    counts = {
        "rows": len(rows),
        "unknown_user_rows": int(np.count_nonzero(query.user == scorer.unknown_user)),
        "unknown_item_rows": int(np.count_nonzero(query.item == scorer.unknown_item)),
    }
    if model.task != "ranking":
        values |= outcomes.predictions(scorer, query, rows.labels).metrics()
    if ranks:
        lists, left_out = rank_test(model, rows, query, max(lengths), relevant)
        values |= lists.metrics(lengths)
        counts |= {"users": len(lists.users), "users_without_history": left_out}
    return values | counts


def check_cutoffs(cutoffs: int | Iterable[int] | None) -> list[int]:
    lengths = [10] if cutoffs is None else list(cutoffs) if isinstance(cutoffs, Iterable) else [cutoffs]
    if not lengths or not all(isinstance(n, numbers.Integral) and 1 <= int(n) <= _LONGEST_CUTOFF for n in lengths):
        raise UserError(f"cutoffs must be whole numbers from 1 to {_LONGEST_CUTOFF:,}, not {cutoffs!r}.")
    return [int(n) for n in lengths]


def read_test(model: Fitted, test: Any, *, need_rating: bool = False, **options: Any) -> tuple[Dataset, Query]:
    """The test rows, checked against the model's task, and the same rows in its indices."""
    rows, query = model.read(test, need_rating=need_rating or model.task != "ranking", skip=("review",), **options)
    if not len(rows):
        raise UserError("The test set has no rows.")
    low, high = model.scorer.scale
    if model.task == "click" and not np.isin(rows.labels, (low, high)).all():
        raise UserError(f"The model learnt from labels {low:g} and {high:g}, and the test rows have others.")
    if rows.context is None and not model.scorer.coder.fields and (seen := _count_seen(model, query)):
        warnings.warn(f"{seen:,} of {len(rows):,} test rows repeat a training row's user and item.", stacklevel=3)
    return rows, query


def relevant_rows(rows: Dataset, relevant: float | None) -> np.ndarray:
    if relevant is not None:
        return rows.labels >= relevant
    only_clicks = np.isin(rows.labels, (0, 1)).all() or np.isin(rows.labels, (-1, 1)).all()
    return rows.labels > 0 if only_clicks else np.ones(len(rows), bool)


def rank_test(
    model: Fitted, rows: Dataset, query: Query, k: int, relevant: float | None
) -> tuple[outcomes.Rankings, int]:
    """Full rankings for the test users who have training rows, and the number of other users with a relevant row."""
    scorer, wanted = model.scorer, relevant_rows(rows, relevant)
    warm = scorer.history.length[query.user] > 0
    if not (wanted & warm).any():
        raise UserError("No test row is both relevant and from a user with training rows, so no list can be judged.")
    # Unknown items get indices of their own, so that each counts as one miss.
    item = np.where(query.item == scorer.unknown_item, scorer.unknown_item + rows.item, query.item)
    lists = outcomes.rankings(scorer, query.user[wanted & warm], item[wanted & warm], k)
    return lists, len(np.unique(rows.user[wanted & ~warm]))


def _count_seen(model: Fitted, query: Query) -> int:
    history, users = model.scorer.history, np.flatnonzero(np.bincount(query.user))
    seen = np.sort(np.repeat(users, history.length[users]) << 32 | history.items(users))
    asked = np.sort(query.user.astype(np.int64) << 32 | query.item)
    return int(np.count_nonzero(np.searchsorted(seen, asked, "right") > np.searchsorted(seen, asked)))
