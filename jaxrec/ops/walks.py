"""Random walks over users, weighted by the number of items two users share, with no users×users graph.

Drawing one of u's items with weight (raters − 1), then one of its other raters uniformly, reaches v with probability
proportional to the items that both rated. A trust link is one more choice, with a single user at its far end.

Example:
    >>> rated = sparse.coo_array(np.array([[1, 0], [1, 0], [0, 1]]))  # only users 0 and 1 share an item
    >>> walk(jax.device_put(graph(rated)), jax.random.key(0), starts=jnp.array([0, 2]), length=4).tolist()
    [[0, 1, 0, 1], [-1, -1, -1, -1]]

Reference: Zhang, Yu, Wang, Shah and Zhang (2017), "Collaborative User Network Embedding for Social Recommender
Systems".
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from jaxrec.data.team import ALONE, Team
from jaxrec.ops import noise
from jaxrec.ops.rows import order_by
from jaxrec.ops.search import partition_point
from jaxrec.ops.spread import spread


class Transitions(NamedTuple):
    """Each user's choices of a next step.

    Attributes:
        bounds: (users + 1,); user u's choices are `bounds[u]` to `bounds[u + 1]`.
        cumulative: (choices,), the running probability within a user's choices.
        spans: (choices, 2): where a choice's users start in `members`, and how many there are besides the walker.
        members: each item's raters, then the far end of each link.
    """

    bounds: Any
    cumulative: Any
    spans: Any
    members: Any


def graph(
    rated: sparse.sparray, links: sparse.sparray | None = None, link_share: float = 0.0, team: Team = ALONE
) -> Transitions:
    """Lays out the choices, on the host.

    Args:
        rated: (users, items); only which entries are stored matters. Each process of a `team` has some of them.
        links: (users, users) weights, with no self-link. A walk goes from a row to a column.
        link_share: the probability of following a link, for a user who has both links and shared items.
    """
    entries, (users, items) = sparse.coo_array(rated), rated.shape
    regroup = team.regrouper(entries.col, items)
    by_item = sparse.csc_array((regroup(entries.data), tuple(map(regroup, entries.coords))), rated.shape)
    starts = team.total(by_item.indptr.astype(np.int32))
    item, others = np.repeat(np.arange(items), np.diff(by_item.indptr)), np.diff(starts) - 1
    owner, members = by_item.indices, by_item.indices
    spans = np.stack([starts[item], others[item]], axis=1)
    chance = _normalised(owner, others[item], users, team)
    if links is not None and link_share > 0:
        links = sparse.coo_array(links)
        # A user with no link walks through items, even where `link_share` is 1.
        chance = chance * np.where(np.bincount(links.row, minlength=users) > 0, 1 - link_share, 1)[owner]
        links = links if team.is_last else sparse.coo_array(links.shape)
        chance = np.concatenate([chance, link_share * _normalised(links.row, links.data, users)])
        far_ends = np.stack([starts[-1] + np.arange(links.nnz), np.ones(links.nnz, int)], axis=1)
        spans, owner = np.concatenate([spans, far_ends]), np.concatenate([owner, links.row])
        members = np.concatenate([members, links.col])
    owner, chance, spans = map(team.regrouper(owner, users), (owner.astype(np.int32), chance, spans.astype(np.int32)))
    order = np.flatnonzero(chance > 0)
    order = order[order_by(owner[order])]
    owner = owner[order]
    bounds = np.searchsorted(owner, np.arange(users + 1))
    running = np.concatenate([[0], np.cumsum(_normalised(owner, chance[order], users))])
    cumulative = running[1:] - running[bounds[owner]]
    columns = (cumulative.astype(np.float32), spans[order], members.astype(np.int32))
    return Transitions(team.total(bounds).astype(np.int32), *(spread(team, column, spare=1) for column in columns))


def _normalised(owner: np.ndarray, weight: np.ndarray, users: int, team: Team = ALONE) -> np.ndarray:
    """Each weight over the sum of its owner's."""
    total = team.total(np.bincount(owner, weight, users).astype(float))
    return weight / np.where(total > 0, total, 1)[owner]


def walk(graph: Transitions, key: Array, starts: Array, length: int) -> Array:
    """One walk from each of `starts`, as int32 (starts, length). From a user with nowhere to go, all are −1."""
    widths = jnp.diff(graph.bounds)

    def step(here: Array, number: Array) -> tuple[Array, Array]:
        choice_key, member_key = noise.split(noise.fold(key, number))
        target = noise.uniform(choice_key, here.shape)
        low, last = graph.bounds[here], graph.bounds[here + 1] - 1
        first, count = graph.spans[partition_point(lambda choice: graph.cumulative[choice] <= target, low, last)].T
        drawn = graph.members[first + noise.integers(member_key, here.shape, count)]
        # The draw is among all of an item's raters but the last, who is taken if it lands on the walker.
        there = jnp.where(drawn == here, graph.members[first + count], drawn)
        there = jnp.where((here >= 0) & (widths[here] > 0), there, -1)
        return there, there

    starts = jnp.where(widths[starts] > 0, starts, -1).astype(jnp.int32)
    _, rest = lax.scan(step, starts, jnp.arange(length - 1))
    return jnp.concatenate([starts[None], rest]).T
