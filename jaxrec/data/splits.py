"""Train and test rows. A row's side follows from a hash of the seed, its ids and its context, and nothing else."""

import hashlib
import numbers

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset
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


def _draw(data: Dataset, purpose: str, seed: int) -> np.ndarray:
    if not isinstance(seed, numbers.Integral):
        raise UserError(f"seed must be a whole number, not {seed!r}.")
    return row_hashes(data, f"{purpose} {int(seed)}")


def _below(hashes: np.ndarray, share: float) -> np.ndarray:
    return hashes < np.uint64(min(int(share * 2**64), 2**64 - 1))


def holdout_mask(data: Dataset, share: float, seed: int = 0) -> np.ndarray:
    """Marks about `share` of the rows for validation, independently of what `split` draws with the same seed."""
    return _below(_draw(data, "validation", seed), share)


def _times(data: Dataset, by: str) -> np.ndarray:
    if data.timestamp is None:
        raise UserError(f"A split by {by!r} needs a timestamp column, and {data.name} has none.")
    return data.timestamp


def _newest(data: Dataset, share: float) -> np.ndarray:
    """The rows after the cut that comes nearest to `share`. Rows with one time stay together."""
    times = _times(data, "time")
    cut = np.quantile(times, 1 - share, method="higher")
    masks = [mask for mask in (times >= cut, times > cut) if mask.any() and not mask.all()]
    if not masks:
        raise UserError(f"A split by time is impossible: every row of {data.name} has the same timestamp.")
    return min(masks, key=lambda mask: abs(mask.mean() - share))


def _last_of_each_user(data: Dataset, seed: int) -> np.ndarray:
    mask = data.user_counts[data.user] > 1
    for values in (_times(data, "last"), _draw(data, "last", seed)):  # the hash settles ties
        best = np.full(len(data.user_ids), values.min())
        np.maximum.at(best, data.user[mask], values[mask])
        mask &= values == best[data.user]
    return mask


def _sides(data: Dataset, held_out: np.ndarray) -> tuple[Dataset, Dataset]:
    if held_out.all() or not held_out.any():
        side = "training" if held_out.any() else "test"
        raise UserError(
            f"This split of {len(data):,} rows leaves no {side} rows. It needs more data or other settings."
        )
    return data.rows(~held_out).compact(), data.replace(trust=None, items=None).rows(held_out).compact()


def _check_data(data: Dataset) -> None:
    if not isinstance(data, Dataset):
        raise UserError(f"Expected a Dataset, not {type(data).__name__}. Make one with jaxrec.load.")


def split(data: Dataset, test: float = 0.2, seed: int = 0, by: str = "random") -> tuple[Dataset, Dataset]:
    """Splits the rows into (train, test). Trust links and item attributes stay with train.

    Args:
        data: the rows to split.
        test: the share of rows to hold out, which is met approximately.
        seed: picks the rows, the same way on every machine and for any row order.
        by: "random"; "time" for the newest rows; or "last" for the newest row of each user who has two or more.
    """
    _check_data(data)
    if not isinstance(test, numbers.Real) or not 0 < test < 1:
        raise UserError(f"test must be a share between 0 and 1, such as 0.2, not {test!r}.")
    if by == "random":
        return _sides(data, _below(_draw(data, "test", seed), test))
    if by == "time":
        return _sides(data, _newest(data, test))
    if by == "last":
        return _sides(data, _last_of_each_user(data, seed))
    raise UserError(f"by must be random, time or last, not {by!r}.")


def folds(data: Dataset, k: int = 5, seed: int = 0) -> list[tuple[Dataset, Dataset]]:
    """`k` pairs of (train, test), in which each row is a test row once."""
    _check_data(data)
    if not isinstance(k, numbers.Integral) or not 2 <= k <= len(data):
        raise UserError(f"The number of folds must be from 2 to the number of rows ({len(data):,}), not {k!r}.")
    fold = _draw(data, "fold", seed) % np.uint64(k)
    return [_sides(data, fold == number) for number in range(k)]


def overlap(train: Dataset, test: Dataset) -> int:
    """How many test rows have the user, item and context of a training row."""
    shared = [] if train.context is None or test.context is None else [c for c in train.context if c in test.context]
    known, asked = (row_hashes(data, "overlap", shared) for data in (train, test))
    return int(pd.Series(asked).isin(known).sum())
