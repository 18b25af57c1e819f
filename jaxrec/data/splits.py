"""Train and test rows. A row's side follows from a hash of the seed, its ids and, for clicks, its context."""

import hashlib
import numbers
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset
from jaxrec.data.repeats import without_overruled
from jaxrec.errors import UserError

_BLOCK = 1 << 16  # rows hashed at a time, so that the work stays in cache


def mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def _hash_labels(labels: pd.Index, salt: str) -> np.ndarray:
    key = hashlib.blake2b(salt.encode(), digest_size=8).hexdigest()
    return pd.util.hash_array(labels.to_numpy(dtype=object), hash_key=key, categorize=False)


def row_hashes(data: Dataset, salt: str, context: list[str] | None = None) -> np.ndarray:
    """64 bits a row, from its ids and the context columns named (by default, all)."""
    parts = [(_hash_labels(data.user_ids, f"user {salt}"), data.user)]
    parts.append((_hash_labels(data.item_ids, f"item {salt}"), data.item))
    for name, column in () if data.context is None else data.context.items():
        if context is None or name in context:
            codes, distinct = pd.factorize(column)
            labels = pd.Index([*map(str, distinct.tolist()), ""])
            parts.append((_hash_labels(labels, f"context {name} {salt}"), codes))
    hashes = np.zeros(len(data), np.uint64)
    for start in range(0, len(data), _BLOCK):
        block = hashes[start : start + _BLOCK]
        for table, codes in parts:
            block += table.take(codes[start : start + _BLOCK])
        mix(block)
    return hashes


def draw(data: Dataset, purpose: str, seed: int, task: str | None = None) -> np.ndarray:
    """64 random bits a row. A pair's rows share theirs, but for clicks, where each context is a question of its own."""
    if not isinstance(seed, numbers.Integral):
        raise UserError(f"seed must be a whole number, not {seed!r}.")
    by_context = data.context is not None and (task or data.task) == "click"
    return row_hashes(data, f"{purpose} {int(seed)}", None if by_context else [])


def _below(hashes: np.ndarray, share: float) -> np.ndarray:
    return hashes < np.uint64(min(int(share * 2**64), 2**64 - 1))


def holdout_mask(data: Dataset, share: float, seed: int = 0, task: str | None = None) -> np.ndarray:
    """Marks about `share` of the rows for validation, independently of what `split` draws with the same seed."""
    return _below(draw(data, "validation", seed, task), share)


def _times(data: Dataset, by: str) -> np.ndarray:
    if data.timestamp is None:
        raise UserError(f"A split by {by!r} needs a timestamp column, and {data.name} has none.")
    return data.timestamp


def newest(data: Dataset, share: float) -> np.ndarray:
    """The rows after the cut that comes nearest to `share`. Rows with one time stay together, so there may be none."""
    times = _times(data, "time")
    cut = np.quantile(times, 1 - share, method="higher")
    masks = [mask for mask in (times >= cut, times > cut) if mask.any() and not mask.all()]
    return min(masks, key=lambda mask: abs(mask.mean() - share), default=np.zeros(len(data), bool))


def last_of_each_user(data: Dataset, seed: int, task: str | None) -> np.ndarray:
    mask = np.ones(len(data), bool)
    for values in (_times(data, "last"), draw(data, "last", seed, task)):  # the hash settles ties
        best = np.full(len(data.user_ids), values.min())
        np.maximum.at(best, data.user[mask], values[mask])
        mask &= values == best[data.user]
    return mask & (np.bincount(data.user, ~mask) > 0)[data.user]


def _sides(data: Dataset, held_out: np.ndarray, also: Callable[[Dataset], np.ndarray]) -> tuple[Dataset, Dataset]:
    """`also` marks the ruled-out rows that belong with the `held_out` ones, which training must not know of."""
    if held_out.all() or not held_out.any():
        side = "training" if held_out.any() else "test"
        raise UserError(
            f"This split of {len(data):,} rows leaves no {side} rows. It needs more data or other settings."
        )
    train, test = data.rows(~held_out), data.replace(trust=None, items=None).rows(held_out)
    if data.ruled_out is not None:
        hidden = also(Dataset(data.user_ids, data.item_ids, **data.ruled_out._asdict()))
        train = train.replace(ruled_out=data.ruled_out.rows(~hidden))
        test = without_overruled(test.replace(ruled_out=data.ruled_out.rows(hidden))).replace(ruled_out=None)
    return train.compact(), test.compact()


def _by_rule(data: Dataset, holds_out: Callable[[Dataset], np.ndarray]) -> tuple[Dataset, Dataset]:
    return _sides(data.replace(split_by="random"), holds_out(data), holds_out)


def _by_time(data: Dataset, held_out: np.ndarray, group: Callable[[Dataset], np.ndarray]) -> tuple[Dataset, Dataset]:
    """The future of each `group` of rows starts at its first held-out one."""
    starts = np.full(len(data.user_ids), np.inf)
    np.minimum.at(starts, group(data)[held_out], _times(data, "time")[held_out])
    return _sides(data, held_out, lambda rows: _times(rows, "time") >= starts[group(rows)])


def _check_data(data: Dataset) -> None:
    if not isinstance(data, Dataset):
        raise UserError(f"Expected a Dataset, not {type(data).__name__}. Make one with jaxrec.load.")


def split(
    data: Dataset, test: float = 0.2, seed: int = 0, by: str = "random", *, task: str | None = None
) -> tuple[Dataset, Dataset]:
    """Splits the rows into (train, test). Trust links and item attributes stay with train.

    Train remembers `by`, and a model of lists that is fitted on it holds out its validation rows in the same way.

    Args:
        data: the rows to split.
        test: the share of rows to hold out, which is met approximately.
        seed: picks the rows, the same way on every machine and for any row order.
        by: "random"; "time" for the newest rows; or "last" for the newest row of each user who has two or more.
        task: what the split is for, by default the data's own task. Only for "click" does a random split part the
            rows of one user and item, by their context.

    Example:
        >>> past, future = jaxrec.split(jaxrec.datasets.load("demo"), test=0.1, by="time")
        >>> len(past), len(future)
        (10800, 1200)
    """
    _check_data(data)
    if not isinstance(test, numbers.Real) or not 0 < test < 1:
        raise UserError(f"test must be a share between 0 and 1, such as 0.2, not {test!r}.")
    if by == "random":
        return _by_rule(data, lambda rows: _below(draw(rows, "test", seed, task), test))
    if by == "time":
        if not (held_out := newest(data, test)).any():
            raise UserError(f"A split by time is impossible: every row of {data.name} has the same timestamp.")
        return _by_time(data.replace(split_by=by), held_out, lambda rows: np.zeros_like(rows.user))
    if by == "last":
        return _by_time(data.replace(split_by=by), last_of_each_user(data, seed, task), lambda rows: rows.user)
    raise UserError(f"by must be random, time or last, not {by!r}.")


def folds(data: Dataset, k: int = 5, seed: int = 0, *, task: str | None = None) -> list[tuple[Dataset, Dataset]]:
    """`k` pairs of (train, test), in which each row is a test row once. `task` is as for `split`.

    Example:
        >>> sum(len(test) for _, test in jaxrec.folds(jaxrec.datasets.load("demo"), k=3))
        12000
    """
    _check_data(data)
    if not isinstance(k, numbers.Integral) or not 2 <= k <= len(data):
        raise UserError(f"The number of folds must be from 2 to the number of rows ({len(data):,}), not {k!r}.")

    def one_fold(number: int) -> tuple[Dataset, Dataset]:
        return _by_rule(data, lambda rows: draw(rows, "fold", seed, task) % np.uint64(k) == number)

    return [one_fold(number) for number in range(k)]


def repeating(train: Dataset, test: Dataset, task: str) -> np.ndarray:
    """Marks the test rows with the user and item of a training row and, for clicks, its context too."""
    shared = [] if train.context is None or test.context is None else [c for c in train.context if c in test.context]
    known, asked = (row_hashes(data, "overlap", shared if task == "click" else []) for data in (train, test))
    return pd.Series(asked).isin(known).to_numpy()
