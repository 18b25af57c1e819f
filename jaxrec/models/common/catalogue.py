"""What a factorisation machine's minibatch needs of the whole training set: attributes, counts and negatives."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset, slots
from jaxrec.data.features import item_features
from jaxrec.models.common import factors
from jaxrec.models.contract import Sizes
from jaxrec.ops import negatives, noise, spread
from jaxrec.ops.histories import Histories

_ROWS_SHARING_NEGATIVES = 64


class Catalogue(NamedTuple):
    """A label is `mean + scale` times its target.

    Attributes:
        attributes: (index, value), each (item slots, positions).
        uses: for each kind of feature that the data has, how many training rows have each one.
        row_items: each training row's item, where rows share negatives; else None.
        histories: each user's items, where each row has its own negatives; else None.
    """

    n_rows: Any
    n_items: Any
    mean: Any
    scale: Any
    attributes: tuple[Any, Any]
    uses: dict[str, Any]
    row_items: Any
    histories: Histories | None

    @classmethod
    def of(cls, data: Dataset, context_size: int, context: Any, task: str, *, shared_negatives: bool) -> Self:
        """`context` is (index, value) for the rows of `data`, with indices below `context_size`."""
        features, uses = item_features(data), {"users": data.user_counts, "items": data.item_counts}
        if context_size:
            uses["context"] = data.total(np.bincount(context[0][context[1] != 0], minlength=slots(context_size)))
        if features.field:
            rows = data.item_counts[:, None] * (features.value != 0)
            uses["attributes"] = np.bincount(features.index.ravel(), rows.ravel(), slots(len(features.names)))
        low = data.scale[0] if task == "click" else 0
        mean, scale = factors.mean_and_scale(data) if task == "rating" else (np.float32(low), np.float32(1 - low))
        return cls(
            n_rows=np.int32(data.size),
            n_items=np.int32(len(data.item_ids)),
            mean=mean,
            scale=scale,
            attributes=(features.index, features.value),
            uses={kind: counts.astype(np.float32) for kind, counts in uses.items()},
            row_items=spread.column(data, data.item) if task == "ranking" and shared_negatives else None,
            histories=Histories.by_user(data) if task == "ranking" and not shared_negatives else None,
        )

    def sizes(self) -> Sizes:
        return Sizes(**{kind: len(counts) for kind, counts in self.uses.items()})

    def features(self, item: Array) -> dict[str, tuple[Any, Any]]:
        """The (index, value) of the items themselves and of their attributes."""
        index, value = (jnp.asarray(table)[item] for table in self.attributes)
        return {"items": (item, None), "attributes": (index, value)}

    def chance(self) -> Array:
        """(item slots,): that of being a shared negative. Half are drawn by popularity and half evenly."""
        known = jnp.arange(len(self.uses["items"])) < self.n_items
        return (self.uses["items"] / self.n_rows + known / self.n_items) / 2

    def negatives(self, key: Array, user: Array, item: Array, count: int) -> tuple[Array, Array]:
        """`count` items for each row, or for each of `in_groups` if shared, and a mask of those that a row may use."""
        if self.histories is not None:
            return negatives.sample(key, _on_device(self.histories), user, count, self.n_items)
        own, keys = in_groups(item), noise.split(key)
        popular = _on_device(self.row_items)[noise.integers(keys[0], (len(own), count), self.n_rows)]
        drawn = jnp.where(jnp.arange(count) % 2, popular, noise.integers(keys[1], popular.shape, self.n_items))
        return drawn, (drawn[:, None] != own[..., None]).reshape(-1, count)[: len(item)]


def _on_device(arrays: Any) -> Any:
    """A traced index cannot read a NumPy array, which is what a batch that `jit` closes over holds."""
    return jax.tree.map(jnp.asarray, arrays)


def in_groups(rows: Array) -> Array:
    """(n, ...) as (groups, rows that share negatives, ...), with zeros to fill the last group."""
    size = min(len(rows), _ROWS_SHARING_NEGATIVES)
    return jnp.pad(rows, [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)).reshape(-1, size, *rows.shape[1:])
