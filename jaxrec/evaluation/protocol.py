"""Measuring a fitted model on test rows."""

import dataclasses
import numbers
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.filters import relevant_rows
from jaxrec.data.repeats import merged
from jaxrec.errors import UserError
from jaxrec.models.contract import Query
from jaxrec.runtime import isolation
from jaxrec.serving import held_out
from jaxrec.serving.fitted import Fitted

_LONGEST_CUTOFF = 10_000
NOTHING_TO_JUDGE = (
    "No test row is relevant, new to its user and from a user with training rows, so no list can be judged."
)


class Test(NamedTuple):
    """Merged test rows, the same rows in a model's indices, and which of them have a pair that it has seen."""

    rows: Dataset
    query: Query
    repeated: np.ndarray


@isolation.isolated()
def evaluate(
    model: Fitted,
    test: Any,
    *,
    cutoffs: int | Iterable[int] | None = None,
    relevant: float | None = None,
    order: str = "choice",
    repeats: bool | None = None,
    **options: Any,
) -> dict[str, float]:
    """The metrics of the model's task on `test`, then counts of what they cover.

    Args:
        model: a fitted model.
        test: a `Dataset`, a path or a DataFrame.
        cutoffs: the list lengths to measure; 10 by default.
        relevant: the lowest rating that counts as relevant in a list. The default is the model's threshold, or else
            every row but negative ones. With this or `cutoffs`, a rating or click model is measured on lists too.
        order: as for `Fitted.recommend`.
        repeats: whether lists may hold items that their user has had, and such test rows count. By default as in `fit`.
        **options: those of `load`, such as `columns` and `encoding`.

    Example:
        >>> rows = {"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]}
        >>> jaxrec.evaluate(jaxrec.fit("popular", rows, progress=False), {"user": ["bob"], "item": ["jam"]})["hr@10"]
        1.0
    """
    model = dataclasses.replace(model, scorer=model.scorer.with_repeats(repeats))
    scorer, ranks = model.scorer, model.task == "ranking" or cutoffs is not None or relevant is not None
    lengths = check_cutoffs(cutoffs)
    rows, query, repeated = test = read_test(model, test, need_rating=relevant is not None, **options)
    # For clicks in context, another context is another question.
    in_context = model.task == "click" and (rows.context is not None or model.reading.context)
    if repeated.any() and not in_context and not (scorer.repeats and model.task == "ranking"):
        consequence = " The measures of lists leave them out, unless repeats=True." * (ranks and not scorer.repeats)
        message = f"{repeated.sum():,} of {len(rows):,} test rows repeat a training row's user and item.{consequence}"
        warnings.warn(message, stacklevel=3)
    values: dict[str, float] = {}
    counts = {
        "rows": len(rows),
        "unknown_user_rows": int(np.count_nonzero(query.user == scorer.unknown_user)),
        "unknown_item_rows": int(np.count_nonzero(query.item == scorer.unknown_item)),
        "repeated_rows": int(np.count_nonzero(repeated)),
    }
    if model.task != "ranking":
        values |= held_out.predictions(scorer, query, rows.labels).metrics()
    if ranks:
        lists, left_out = rank_test(model, test, max(lengths), relevant, order)
        values |= lists.metrics(lengths)
        counts |= {"users": len(lists.users), "users_without_history": left_out}
    return values | counts


def check_cutoffs(cutoffs: int | Iterable[int] | None) -> list[int]:
    lengths = [10] if cutoffs is None else list(cutoffs) if isinstance(cutoffs, Iterable) else [cutoffs]
    if not lengths or not all(isinstance(n, numbers.Integral) and 1 <= int(n) <= _LONGEST_CUTOFF for n in lengths):
        raise UserError(f"cutoffs must be whole numbers from 1 to {_LONGEST_CUTOFF:,}, not {cutoffs!r}.")
    return [int(n) for n in lengths]


def read_test(model: Fitted, test: Any, *, need_rating: bool = False, **options: Any) -> Test:
    """The test rows, checked against the model's task."""
    need_rating, context = need_rating or model.task != "ranking", model.reading.context
    rows = model.read(test, context or (), need_rating=need_rating, skip=("review",), **options)
    if not len(rows):
        raise UserError("The test set has no rows.")
    low, high = model.scorer.scale
    if model.task == "click" and not np.isin(rows.labels, (low, high)).all():
        raise UserError(f"The model learnt from labels {low:g} and {high:g}, and the test rows have others.")
    # Rows that differ only in a context that is not at hand are no repeats.
    if context is not None and set(context) <= set(() if rows.context is None else rows.context):
        rows = merged(rows)
    query = model.locate(rows)
    users, owner = np.unique(query.user, return_inverse=True)
    return Test(rows, query, model.scorer.seen(users).holds(owner, query.item))


def rank_test(model: Fitted, test: Test, k: int, relevant: float | None, order: str) -> tuple[held_out.Rankings, int]:
    """Full rankings for the test users who have training rows, and the number of other users with a relevant row."""
    scorer, (rows, query, repeated) = model.scorer, test
    if scorer.repeats:
        users, owner = np.unique(query.user, return_inverse=True)
        repeated = scorer.unlisted(users).holds(owner, query.item)
    wanted = relevant_rows(rows, relevant, model.reading.threshold) & ~repeated
    warm = scorer.history.length[query.user] > 0
    if not (wanted & warm).any():
        raise UserError(NOTHING_TO_JUDGE)
    # Unknown items get indices of their own, so that each counts as one miss.
    item = np.where(query.item == scorer.unknown_item, scorer.unknown_item + rows.item, query.item)
    lists = held_out.rankings(scorer, query.user[wanted & warm], item[wanted & warm], k, order)
    return lists, len(np.unique(rows.user[wanted & ~warm]))
