"""A sparse matrix laid out for the row solver: rows grouped by length into blocks of a few fixed shapes.

Rows are dealt by length into lanes of near-equal work, one for each device or CPU core. Within a lane, the rows of one
width lie side by side in flat arrays, padded to that width, and a small plan says where each width starts. Offsets
and counts are data, not shapes, so similar matrices share one compiled solver. A row longer than the largest width
is cut into pieces of that width.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrec.data.dataset import round_up
from jaxrec.data.team import ALONE, Team
from jaxrec.ops import cores
from jaxrec.ops.sharding import device_count

_LONGEST = 4096
_TINY, _SMALL = 40_000, 150_000
_PADDING_WORTH_A_WIDTH = 0.04
_ENTRIES_FOR_A_CORE = 20_000


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """Made by `group_rows`. A slot is a padded row, or one piece of a long row.

    Attributes:
        columns: int32 (lanes, entries): the column of each entry, 0 in padding. In a team of processes,
            each has only its own run of the lanes, until they are placed on the devices.
        values: arrays like `columns`, one for each given to `group_rows`, 0 in padding.
        slot_row: int32 (lanes, slots): each slot's row; for a piece, its row's place in `long_row`.
        slot_length: int32 (lanes, slots): how many of a slot's entries are not padding.
        plan: int32 (lanes, groups, 3): each group's first entry, first slot and number of blocks.
        long_row: int32 (lanes, n): the rows that were cut into pieces. If n > 0, the pieces are the last group.
        position: int32 (rows,): where each row's solution lies among the lanes' solutions, laid end to end.
        counts: float32 (rows,): entries in each row.
        shapes: each group's (rows in a block, width).
    """

    columns: Any
    values: tuple[Any, ...]
    slot_row: Any
    slot_length: Any
    plan: Any
    long_row: Any
    position: Any
    counts: Any
    shapes: tuple[tuple[int, int], ...] = dataclasses.field(metadata={"static": True})


LANE_FIELDS = ("columns", "values", "slot_row", "slot_length", "plan", "long_row")


def order_by(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of non-negative int32 keys, several times faster than NumPy's since it sorts values."""
    packed = keys.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(keys), dtype=np.int32)
    packed.sort()
    return packed.astype(np.int32)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `range(start, start + length)` for each pair."""
    before = np.cumsum(lengths) - lengths
    positions = np.repeat((starts - before).astype(starts.dtype), lengths)
    positions += np.arange(len(positions), dtype=positions.dtype)
    return positions


def cut(values: np.ndarray, owner: np.ndarray, width: int, height: Callable[[int], int]) -> np.ndarray:
    """int32 `values` in rows of `width`, padded with −1. A new row starts wherever `owner` changes.

    `height` goes from the number of rows that this takes to the number wanted.
    """
    position = np.arange(len(values))
    opens = np.diff(owner, prepend=owner[:1] - 1) != 0
    column = (position - np.maximum.accumulate(np.where(opens, position, 0))) % width
    rows = np.full((height(int(np.sum(column == 0))), width), -1, np.int32)
    rows[np.cumsum(column == 0) - 1, column] = values
    return rows


def _widths(lengths: np.ndarray, entries: int) -> np.ndarray:
    """More widths mean less padding but a longer compile, which only larger data repays. `lengths` is sorted."""
    if entries < _TINY:
        return 8 ** np.arange(1, 5)
    if entries < cores.suited().few_widths_below:
        return 4 ** np.arange(1, 7)
    ladder = 2 ** np.arange(13)
    if entries > 30 * _SMALL:
        ladder = np.union1d(ladder, 3 * ladder[3:11])
    kept, placed = [], 0
    for width, wider, fitting in zip(ladder, ladder[1:], np.searchsorted(lengths, ladder, "right"), strict=False):
        if (fitting - placed) * (wider - width) > _PADDING_WORTH_A_WIDTH * entries:
            kept.append(width)
            placed = int(fitting)
    return np.union1d(kept, ladder[ladder >= min(lengths[-1], _LONGEST)]).astype(int)


def _block_entries(entries: int) -> int:
    return int(np.clip(round_up(entries // 16, steps=1), *cores.suited().solver_entries))


def lane_count(entries: int) -> int:
    if not cores.use_threads():
        return device_count()
    return int(np.clip(entries // _ENTRIES_FOR_A_CORE, 1, cores.count()))


def group_rows(
    row: np.ndarray, column: np.ndarray, n_rows: int, *values: np.ndarray, lanes: int = 0, team: Team = ALONE
) -> Rows:
    """Lays out the entries (row, column), and any arrays of one value an entry, on the host.

    To lay out values that change during training, pass `np.arange(len(row))` and index them with the result.
    """
    counts = team.total(np.bincount(row, minlength=n_rows)).astype(np.int32)
    entries = int(counts.sum(dtype=np.int64))
    lanes = lanes or lane_count(entries)
    by_length = order_by(counts)[np.count_nonzero(counts == 0) :]
    widths = _widths(counts[by_length], entries)
    group_of = np.searchsorted(widths, counts[by_length])
    groups = [(int(widths[min(g, len(widths) - 1)]), by_length[group_of == g]) for g in np.unique(group_of)]
    shapes = tuple((max(1, _block_entries(entries) // max(width, 4)), width) for width, _ in groups)
    n_long = -(-int(np.count_nonzero(counts > _LONGEST)) // lanes)

    plan = np.zeros((lanes, len(groups), 3), np.int32)
    for g, ((_, members), (height, width)) in enumerate(zip(groups, shapes, strict=True)):
        slots = np.bincount(np.arange(len(members)) % lanes, -(-counts[members] // width), lanes)
        plan[:, g, 2] = np.ceil(slots / height)
    heights, group_widths = np.array(shapes, np.int32).reshape(-1, 2).T
    sizes = np.stack([plan[..., 2] * heights * group_widths, plan[..., 2] * heights], axis=-1)
    plan[..., :2] = np.cumsum(sizes, axis=1) - sizes
    coarse = 1 if entries < _SMALL else 4
    n_entries, n_slots = (round_up(int(size), coarse) for size in sizes.sum(axis=1).max(axis=0))

    slot_row, slot_length = np.zeros((2, lanes, n_slots), np.int32)
    long_row = np.zeros((lanes, n_long and round_up(n_long, steps=1)), np.int32)
    position = np.zeros(n_rows, np.int32)
    first_entry = np.zeros(n_rows, np.int32 if lanes * n_entries < 2**31 else np.int64)
    for g, (width, members) in enumerate(groups):
        for lane in range(lanes):
            mine = members[lane::lanes]
            pieces = -(-counts[mine] // width)
            first_slot = np.cumsum(pieces) - pieces
            slots = plan[lane, g, 1] + np.arange(pieces.sum())
            first_entry[mine] = lane * n_entries + int(plan[lane, g, 0]) + first_slot * width
            slot_length[lane, slots] = width
            slot_length[lane, slots[first_slot + pieces - 1]] = counts[mine] - (pieces - 1) * width
            if counts[members[0]] > _LONGEST:
                long_row[lane, : len(mine)] = mine
                slot_row[lane, slots] = np.repeat(np.arange(len(mine)), pieces)
                slots = n_slots + np.arange(len(mine))
            else:
                slot_row[lane, slots] = mine
            position[mine] = lane * (n_slots + long_row.shape[1]) + slots

    own_lanes = lanes // team.size
    laid = _lay_out(team, (own_lanes, n_entries), first_entry, counts, row, column, *values)
    return Rows(laid[0], laid[1:], slot_row, slot_length, plan, long_row, position, np.float32(counts), shapes)


def _lay_out(
    team: Team,
    shape: tuple[int, int],
    first_entry: np.ndarray,
    counts: np.ndarray,
    row: np.ndarray,
    *arrays: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """This process's lanes of each array, where each row's entries start at its `first_entry` among all the lanes."""
    size = shape[0] * shape[1]
    if team.size > 1:
        holder, first_entry = np.divmod(first_entry, size)
        row, *dealt = map(team.dealer(holder.astype(np.uint16)[row]), (row, *arrays))
        arrays, counts = tuple(dealt), counts * (holder == team.index)
    place = np.empty(len(row), first_entry.dtype)
    place[order_by(row)] = spans(first_entry, counts)

    def laid(array: np.ndarray) -> np.ndarray:
        flat = np.zeros(size, np.int32 if array.dtype.kind in "iu" else np.float32)
        flat[place] = array
        return flat.reshape(shape)

    return tuple(map(laid, arrays))


def group_both(
    row: np.ndarray, column: np.ndarray, shape: tuple[int, int], *values: np.ndarray, team: Team = ALONE
) -> tuple[Rows, Rows]:
    """The matrix and its transpose."""
    lanes = lane_count(len(row))
    sides = [(row, column, shape[0]), (column, row, shape[1])]
    each: Callable[..., Any] = cores.each if team.size == 1 else map  # a team's messages must keep their order
    by_row, by_column = each(lambda side: group_rows(*side, *values, lanes=lanes, team=team), sides)
    return by_row, by_column
