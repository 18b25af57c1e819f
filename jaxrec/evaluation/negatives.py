"""Ranking each test user's relevant items among a sample of others, where a paper's protocol asks for that."""

import numpy as np

from jaxrec import memory
from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.evaluation.protocol import relevant_rows
from jaxrec.training.fitted import Fitted
from jaxrec.training.outcomes import Rankings


def draw(train: Dataset, test: Dataset, count: int, relevant: float | None) -> Dataset:
    """Rows to rank, in random order: each user's relevant test items, rated 1, and `count` others, rated 0.

    The others are distinct training items that the user has no row for. No model has a part in the draw.
    """
    random, seen = np.random.RandomState(0), train.rows(relevant_rows(train, None) | (train.task != "click"))
    catalogue = train.item_ids[random.permutation(np.flatnonzero(seen.item_counts))]
    item_ids = catalogue.append(test.item_ids.difference(catalogue))
    user, item = train.user_ids.get_indexer(test.user_ids)[test.user], item_ids.get_indexer(test.item_ids)[test.item]
    wanted = relevant_rows(test, relevant) & (user >= 0) & (seen.user_counts[user] > 0)
    liked = np.unique(user[wanted] << 32 | item[wanted])
    if not len(liked):
        raise UserError("No test row is both relevant and from a user with training rows, so no list can be judged.")
    users = np.unique(liked >> 32)
    memory.require(100 * len(users) * min(count, len(catalogue)), f"Sampling {count:,} negatives a user")

    pairs = np.append(user, train.user) << 32 | np.append(item, item_ids.get_indexer(train.item_ids)[train.item])
    taken = np.unique(pairs[np.isin(pairs >> 32, users) & (pairs & 0xFFFFFFFF < len(catalogue))])
    first, last = np.searchsorted(taken, [users << 32, (users + 1) << 32])
    free = len(catalogue) - (last - first)
    # One draw from each of `size` equal stretches of a user's free items is distinct with no retries.
    size = np.minimum(free, count)
    owner = np.repeat(np.arange(len(users)), size)
    stretch = np.arange(len(owner)) - (np.cumsum(size) - size)[owner]
    low, high = ((stretch + end) * free[owner] // size[owner] for end in (0, 1))
    nth_free = random.randint(low, high, dtype=np.int64)
    free_before = taken - (np.arange(len(taken)) - np.repeat(first, last - first))
    drawn = users[owner] << 32 | nth_free
    pairs = np.append(liked, drawn + np.searchsorted(free_before, drawn, side="right") - first[owner])
    order = random.permutation(len(pairs))
    user, item = (part.astype(np.int32) for part in np.divmod(pairs[order], 1 << 32))
    return Dataset(train.user_ids, item_ids, user, item, rating=(order < len(liked)).astype(np.float64))


def rank(model: Fitted, sample: Dataset, k: int) -> Rankings:
    """The model's top k of each user's rows in `sample`. An item that it never trained on is a miss."""
    scorer, query = model.scorer, model.read(sample)[1]
    eligible = scorer.popularity[query.item] > 0
    scores = np.where(eligible, scorer.each_pair(scorer.model.score_pairs, query), -np.inf)
    order = np.lexsort((-scores, query.user))
    users, first, owner = np.unique(query.user[order], return_index=True, return_inverse=True)
    place = np.arange(len(order)) - first[owner]
    top = (place < k) & eligible[order]
    items, hits = np.full((len(users), k), -1), np.zeros((len(users), k), bool)
    items[owner[top], place[top]], hits[owner[top], place[top]] = query.item[order[top]], sample.labels[order[top]]
    relevant = np.bincount(owner, sample.labels[order]).astype(np.int64)
    return Rankings(users, items, hits, relevant, scorer.history.length[users], int(np.sum(scorer.popularity > 0)))
