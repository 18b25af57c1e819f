"""Grouped effects: one number for each (owner, value) cell seen in training, with one sampled variance a group.

A group is named "owner by source". The owner is `user`, `item` or `all`. The source is a unit of time, a context
column, an item attribute or the item itself: "user by day" is a user's mood on each day, and "user by attribute 0"
their taste for each category.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.data.features import ContextCoder, item_features
from jaxrec.models.bayes_mf.variances import chi_squared
from jaxrec.models.contract import NO_DAY, Params, Query
from jaxrec.ops import noise
from jaxrec.ops.search import partition_point

UNKNOWN = NO_DAY
START_VARIANCE = 0.01
_NO_OWNER = np.iinfo(np.int32).max
_DAYS = {"day": 1, "month": 30, "year": 365}
_TIME_GROUPS = ("all by day", "all by month", "all by year", "user by day", "user by month", "user by year")
_MOST_CROSSED = 12  # how many attributes, and how many context columns, get an effect for each user
_BINS = 64  # of a numeric context column, each half a deviation wide
_WIDEST_VARIANCE = 0.1


class Group(NamedTuple):
    """The cells, which are distinct (owner, value) pairs, sorted and padded; and the cell that each row falls in."""

    owner: Any
    value: Any
    of_row: Any


class Effect(NamedTuple):
    """A group's part of the chain.

    Attributes:
        draw: (cells,).
        mean: (cells,): the conditional mean.
        variance: the cells' prior variance.
        score_variance: the posterior variance that the group adds to a new row's score, on average.
    """

    draw: Any
    mean: Any
    variance: Any
    score_variance: Any


def coding(data: Dataset, coder: ContextCoder) -> Params:
    """What `keys` needs: each item's commonest label of each attribute, and each context column's unknown index."""
    features = item_features(data)
    labelled = [] if data.items is None else list(data.items.select_dtypes("category"))
    first = [features.field.index(name) for name in labelled if name in features.field][:_MOST_CROSSED]
    attributes = {}
    for number, position in enumerate(first):
        codes, labels = pd.factorize(np.where(features.value[:, position] > 0, features.index[:, position], -1))
        attributes[str(number)] = {"of_item": np.int32(codes), "all": np.arange(round_up(len(labels)), dtype=np.int32)}
    return {"attributes": attributes, "unknown_context": coder.encode(None, 1)[0][0]}


def keys(name: str, coding: Params, query: Query, xp: Any = jnp) -> tuple[Any, Any]:
    """Each row's owner and value in a group. `xp` is NumPy on the host."""
    owner, _, source, *number = name.split()
    if source in _DAYS:
        value = xp.where(query.day == NO_DAY, UNKNOWN, query.day // _DAYS[source])
    elif source == "context":
        index, amount = (field[:, int(number[0])] for field in (query.context_index, query.context_value))
        value = index * _BINS + xp.floor(2 * amount).astype(np.int32)
        value = xp.where(index == coding["unknown_context"][int(number[0])], UNKNOWN, value)
    else:
        value = query.item if source == "item" else coding["attributes"][number[0]]["of_item"][query.item]
    return xp.zeros_like(query.user) if owner == "all" else getattr(query, owner), value


def pack(owner: np.ndarray, value: np.ndarray) -> np.ndarray:
    """int64 keys in the order of (owner, value)."""
    return (owner.astype(np.int64) << 32) + (value.astype(np.int64) - UNKNOWN)


def unpack(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (packed >> 32).astype(np.int32), ((packed & 0xFFFFFFFF) + UNKNOWN).astype(np.int32)


def find_groups(coding: Params, rows: Query) -> dict[str, Group]:
    """The groups that can be estimated from these rows."""
    contexts = range(rows.context_index.shape[1])
    names = [*_TIME_GROUPS, "item by year"] if np.any(rows.day != NO_DAY) else []
    names += [f"{owner} by attribute {n}" for n in coding["attributes"] for owner in ("all", "user")]
    names += [f"all by context {n}" for n in contexts] + (["user by item"] if contexts else [])
    names += [f"{owner} by context {n}" for n in contexts[:_MOST_CROSSED] for owner in ("user", "item")]
    groups = {}
    for name in names:
        owner, value = keys(name, coding, rows, np)
        of_row, cells = pd.factorize(pack(owner, value), sort=True)
        # A group with one cell for each owner would repeat the bias, and one with a cell for each row the error.
        if np.count_nonzero(np.diff(cells >> 32)) + 1 < len(cells) < len(of_row):
            groups[name] = _padded(cells, of_row)
    return groups


def _padded(packed: np.ndarray, of_row: np.ndarray) -> Group:
    # Each size costs a compile, so sizes are powers of 4 up to a million, where padding starts to cost more.
    size = 4 ** max(5, -(-(len(packed) - 1).bit_length() // 2)) if len(packed) <= 4**10 else round_up(len(packed))
    owner, value = unpack(np.pad(packed, (0, size - len(packed))))
    return Group(owner, value, of_row.astype(np.int32))


def activity_class(counts: np.ndarray) -> np.ndarray:
    return 1 + np.log2(counts + 1).astype(np.int32) // 2


def withheld_groups(data: Dataset, withheld: np.ndarray) -> dict[str, Group]:
    """Offsets for `features.withheld_rows`: overall, and by how active the user or item is. Other rows are cell 0."""
    # Groups are drawn in order of name, so renaming one changes the chain.
    classes = {"unseen": np.ones(len(data), np.int32)}
    for name, ids, slots in (("users", data.user, data.user_slots), ("items", data.item, data.item_slots)):
        classes[f"unseen {name}"] = activity_class(np.bincount(ids[~withheld], minlength=slots))[ids]
    return {name: _padded(np.zeros(1, np.int64), each * withheld) for name, each in classes.items()}


def start(group: Group) -> Effect:
    zeros = jnp.zeros(len(group.owner))
    return Effect(zeros, zeros, jnp.float32(START_VARIANCE), jnp.float32(0))


def conditional(weight: Any, weighted_target: Any, variance: Any) -> tuple[Any, Any]:
    """Each cell's mean and precision, given its sums over rows and the group's prior variance. NumPy or JAX."""
    precision = weight + 1 / variance
    return weighted_target / precision, precision


@jax.jit
def draw(key: Array, number: int, of_row: Array, effect: Effect, error: Array, weight: Array) -> tuple[Effect, Array]:
    """A group's effects and variance given the rest, and the rows' errors after the change."""
    for_cells, for_variance, for_scale = noise.split(noise.fold(key, number), 3)
    sums = jax.ops.segment_sum(jnp.stack([weight, weight * error], axis=1), of_row, len(effect.draw))
    cell_weight, weighted_target = sums[:, 0], sums[:, 1] + sums[:, 0] * effect.draw
    mean, precision = conditional(cell_weight, weighted_target, effect.variance)
    new = jnp.where(cell_weight > 0, mean + noise.normal(for_cells, mean.shape) * lax.rsqrt(precision), 0)
    variance = (1e-4 + jnp.sum(new**2)) / chi_squared(for_variance, 2.0 + jnp.sum(cell_weight > 0))
    # Where cells have only a row or two, the effects and their variance hold each other still and the chain mixes
    # slowly. So a scale for them all is drawn too, given the rows (Yu and Meng 2011, interweaving).
    scale_precision = jnp.sum(cell_weight * new**2) + variance / _WIDEST_VARIANCE
    scale = jnp.sum(weighted_target * new) / scale_precision + noise.normal(for_scale, ()) * lax.rsqrt(scale_precision)
    # A new row is like a training row whose cell has only its other rows.
    other_rows = jnp.maximum(cell_weight - jnp.mean(weight), 0)
    score_variance = jnp.sum(cell_weight / (other_rows + 1 / effect.variance)) / jnp.sum(cell_weight)
    after = Effect(scale * new, mean, jnp.maximum(variance * scale**2, 1e-8), score_variance)
    return after, error - (after.draw - effect.draw)[of_row]


def with_defaults(name: str, packed: np.ndarray, effect: np.ndarray, counts: np.ndarray) -> tuple[Any, Any]:
    """Adds, for each owner, a cell for rows of unknown time or context: the effect that a new row can expect."""
    if name.split()[2] in ("attribute", "item"):
        return packed, effect
    owners, owner = np.unique(packed >> 32, return_inverse=True)
    # Each count is discounted by a half, for the chance that a new row falls in a new cell, whose effect is 0.
    expected = np.bincount(owner, (counts - 0.5) * effect) / np.bincount(owner, counts)
    packed, first = np.unique(np.append(packed, owners << 32), return_index=True)
    return packed, np.append(effect, expected)[first]


def to_table(packed: np.ndarray, effect: np.ndarray, size: int = 0) -> Params:
    """Sorted cells as they are saved, with room for more so that adding a user seldom changes a shape."""
    spare = (0, (size if size > len(packed) else round_up(len(packed) + 256, steps=8)) - len(packed))
    owner, value = unpack(packed)
    owner = np.pad(owner, spare, constant_values=_NO_OWNER)
    return {"owner": owner, "value": np.pad(value, spare), "effect": np.pad(np.float32(effect), spare)}


def replacing(table: Params, owners: np.ndarray, packed: np.ndarray, effect: np.ndarray) -> Params:
    """`table` with these sorted cells in place of all that `owners` had."""
    kept = (table["owner"] != _NO_OWNER) & ~np.isin(table["owner"], owners)
    old = pack(table["owner"][kept], table["value"][kept])
    at = np.searchsorted(old, packed)
    return to_table(np.insert(old, at, packed), np.insert(table["effect"][kept], at, effect), len(table["owner"]))


def look_up(table: Params, owner: Any, value: Any, xp: Any = jnp) -> Any:
    """The effect of each (owner, value), which broadcast together; 0 for a cell that training never saw."""

    def is_before(cell: Any) -> Any:
        theirs = table["owner"][cell]
        return (theirs < owner) | ((theirs == owner) & (table["value"][cell] < value))

    first = xp.zeros(np.broadcast_shapes(owner.shape, value.shape), np.int32)
    found = partition_point(is_before, first, len(table["owner"]) - 1, xp)
    return xp.where((table["owner"][found] == owner) & (table["value"][found] == value), table["effect"][found], 0)


def of_pairs(params: Params, query: Query) -> Any:
    return sum(look_up(table, *keys(name, params["coding"], query)) for name, table in params["effects"].items())


def of_all_items(params: Params, query: Query) -> Any:
    """The effects of each row with every item, broadcasting to (n, item_slots)."""
    items = jnp.arange(len(params["items"]["bias"]))

    def of_group(name: str, table: Params) -> Array:
        whose, _, source, *number = name.split()
        owner, value = (key[:, None] for key in keys(name, params["coding"], query))
        if source == "attribute":
            labels = params["coding"]["attributes"][number[0]]
            return look_up(table, owner, labels["all"])[:, labels["of_item"]]
        if whose != "item":
            return look_up(table, owner, items if source == "item" else value)
        # The rows of a list nearly always share one time and context, and then one search serves them all.
        return lax.cond(
            jnp.all(value == value[0]),
            lambda: jnp.broadcast_to(look_up(table, items, value[0]), (len(value), len(items))),
            lambda: look_up(table, items, value),
        )

    return sum(of_group(name, table) for name, table in params["effects"].items())
