"""The loss that Conf-SMF and its baselines minimise, and the terms by which they differ.

With z the standardised rating and ẑ = bᵤ + bᵢ + pᵤ·qᵢ, it is half of

    Σ cᵤᵢ (z − ẑ)² + Σ (reg + reg_per_rating × count)·‖p‖² + the same for q + penalties on the biases + `Terms`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxrec.data.dataset import Dataset
from jaxrec.models.common import factors
from jaxrec.models.common.factors import Start
from jaxrec.models.config import Settings
from jaxrec.models.contract import Params, Stage
from jaxrec.ops import layouts


class Terms(NamedTuple):
    """What a model adds to plain factorisation. Matrices are on the host.

    Attributes:
        confidence: c, one a row; None for 1.
        ties: (users, users) weights w. Adds Σ wᵤᵥ‖pᵤ − pᵥ‖².
        averaged: adds Σᵤ Wᵤ‖pᵤ − Σᵥ wᵤᵥpᵥ / Wᵤ‖² in its place, where Wᵤ = Σᵥ wᵤᵥ.
        bias_tie: the ties' strength on users' biases, as a share of that on their factors.
        links: (users, n) weights w. Adds Σ wᵤᵥ(1 − pᵤ·xᵥ)² + trust_weight·‖x‖², with x learnt.
        sets: (users, n) weights. With each user's rated items, weighted count^−½, they make a matrix F. The penalty on
            pᵤ and bᵤ is centred on FᵤY, with Y learnt under `set_reg`.
        friends: `ties` as the table that Conf-SMF's own loss reads.
        kept: what to add to `params`, for `model.friends` and fold-in.
    """

    confidence: np.ndarray | None = None
    ties: sparse.csr_array | None = None
    averaged: bool = False
    bias_tie: float = 0.0
    links: sparse.coo_array | None = None
    sets: sparse.coo_array | None = None
    friends: np.ndarray | None = None
    kept: Params | None = None


FindTerms = Callable[[Settings, Dataset, Mapping[str, Any]], Terms]


def _start(config: Settings, data: Dataset, earlier: Any) -> Start:
    if config.task != "ranking":
        return factors.start(data, biases=config.biases, standardise=config.standardise)
    start = factors.start(data, biases=False, standardise=False)
    return start._replace(
        level=np.float32(0),
        biases=start.biases._replace(penalties=np.ones(2, np.float32)) if config.biases else start.biases,
    )


START = Stage("biases", _start, reads=("biases", "standardise"))


def with_links(data: Dataset, links: sparse.coo_array, values: np.ndarray, of_links: np.ndarray) -> Dataset:
    """Rows whose rating is `values`, and one more for each link, on an item past those of `data`."""
    own = layouts.once(data)
    user, item = np.append(data.user, links.row[own]), np.append(data.item, data.item_slots + links.col[own])
    item_ids, others = pd.RangeIndex(data.item_slots + links.shape[1]), ("timestamp", "review", "context", "items")
    columns = {"user": user.astype(np.int32), "item": item.astype(np.int32), "rating": np.append(values, of_links[own])}
    return data.replace(item_ids=item_ids, **columns, **dict.fromkeys(others))


def rows_to_fit(data: Dataset, start: Start, terms: Terms) -> tuple[Dataset, np.ndarray]:
    """The rows and their weights. Each of `Terms.links` is one more row, whose z is 1."""
    weight = np.ones(len(data)) if terms.confidence is None else terms.confidence
    if (links := terms.links) is None:
        return data, weight.astype(np.float32)
    rows = with_links(data, links, data.labels, np.full(links.nnz, start.mean + start.scale))
    return rows, np.append(weight, links.data[layouts.once(data)]).astype(np.float32)


def by_role(table: Any, items: int, users: int) -> Params:
    """The rows that `with_links` put past the `items`: each user as trustee, then as truster."""
    return {"as_trustee": table[items : items + users], "as_truster": table[items + users : items + 2 * users]}


def to_params(start: Start, kept: Params | None, sides: Params) -> Params:
    """Past the items of the data, `sides["items"]` may have a vector for each column of `Terms.links`."""
    count, users, vectors = len(start.biases.items), sides["users"], sides["items"]["factors"]
    if len(vectors) > count:
        users = users | by_role(vectors, count, len(users["bias"]))
    params = factors.units(start, start.biases.penalties) | (kept or {})
    items = {name: table[:count] for name, table in sides["items"].items()}
    return params | {"users": users | params.get("users", {}), "items": items}
