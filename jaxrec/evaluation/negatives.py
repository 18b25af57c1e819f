"""Ranking each test user's relevant items among a sample of others, where a paper's protocol asks for that."""

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.filters import relevant_rows
from jaxrec.data.keys import pair_keys
from jaxrec.data.splits import repeating
from jaxrec.errors import UserError
from jaxrec.evaluation.protocol import NOTHING_TO_JUDGE
from jaxrec.host import memory
from jaxrec.serving.fitted import Fitted
from jaxrec.serving.held_out import Rankings
from jaxrec.serving.listing import best_of_pairs


def draw(train: Dataset, test: Dataset, count: int, relevant: float | None) -> Dataset:
    """Rows to rank, in random order: each user's relevant test items, rated 1, and `count` others, rated 0.

    The others are distinct training items that the user has no row for. No model has a part in the draw.
    """
    random, seen = np.random.RandomState(0), train.rows(relevant_rows(train, None))
    catalogue = train.item_ids[random.permutation(np.flatnonzero(seen.item_counts))]
    item_ids = catalogue.append(test.item_ids.difference(catalogue))
    user, item = train.user_ids.get_indexer(test.user_ids)[test.user], item_ids.get_indexer(test.item_ids)[test.item]
    wanted = relevant_rows(test, relevant, train.threshold) & ~repeating(train, test, "ranking")
    wanted &= (user >= 0) & (seen.user_counts[user] > 0)
    liked = np.unique(user[wanted] << 32 | item[wanted])
    if not len(liked):
        raise UserError(NOTHING_TO_JUDGE)
    users = np.unique(liked >> 32)
    memory.require(100 * len(users) * min(count, len(catalogue)), f"Sampling {count:,} negatives a user")

    rated = [(train.user, train.item), *([] if train.ruled_out is None else [train.ruled_out[:2]])]
    place = item_ids.get_indexer(train.item_ids) & 0xFFFFFFFF
    pairs = np.concatenate([user << 32 | item, *(pair_keys(own, place[theirs]) for own, theirs in rated)])
    taken = np.unique(pairs[np.isin(pairs >> 32, users) & (pairs & 0xFFFFFFFF < len(catalogue))])
    first, last = np.searchsorted(taken, [users << 32, (users + 1) << 32])
    free = len(catalogue) - (last - first)
    # A user's free items are cut into `size` equal stretches. One draw from each gives distinct items with no retries.
    size = np.minimum(free, count)
    owner = np.repeat(np.arange(len(users)), size)
    stretch = np.arange(len(owner)) - (np.cumsum(size) - size)[owner]
    low, high = ((stretch + end) * free[owner] // size[owner] for end in (0, 1))
    nth_free = random.randint(low, high, dtype=np.int64)
    # The nth free item is n plus the number of taken items below it.
    free_before = taken - (np.arange(len(taken)) - np.repeat(first, last - first))
    drawn = users[owner] << 32 | nth_free
    pairs = np.append(liked, drawn + np.searchsorted(free_before, drawn, side="right") - first[owner])
    order = random.permutation(len(pairs))
    user, item = (part.astype(np.int32) for part in np.divmod(pairs[order], 1 << 32))
    return Dataset(train.user_ids, item_ids, user, item, rating=(order < len(liked)).astype(np.float64))


def rank(model: Fitted, sample: Dataset, k: int, order: str) -> Rankings:
    """The model's top k of each user's rows in `sample`. An item that it never trained on is a miss."""
    scorer, query = model.scorer, model.locate(sample)
    scores = np.where(scorer.popularity[query.item] > 0, scorer.list_scores(query, order), -np.inf)
    users, owner = np.unique(query.user, return_inverse=True)
    best = best_of_pairs(owner, scores, len(users), k)
    items, hits = np.append(query.item, [-1])[best], np.append(sample.labels > 0, False)[best]
    relevant = np.bincount(owner, sample.labels).astype(np.int64)
    return Rankings(users, items, hits, relevant, scorer.history.length[users], int(np.sum(scorer.popularity > 0)))
