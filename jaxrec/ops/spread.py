"""Long arrays that a team of processes holds between them, and that compiled code indexes as if each had them whole."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxrec.data.dataset import Dataset, round_up
from jaxrec.data.team import Team
from jaxrec.errors import UserError
from jaxrec.ops.sharding import AXIS, by_batch, device_count

_MOST_ROWS = 2_000_000_000  # positions are int32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spread:
    """Made by `spread`. Under `jit` it takes one array of indices, and only the rows asked for travel.

    Attributes:
        runs: each process's rows, padded with zeros to one length. A process has only its own.
        firsts: int32 (processes,): the index of each run's first row.
        shape: that of the array which it stands for.
    """

    runs: Any
    firsts: Any
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Array) -> Array:
        devices_in_a_process = device_count() // len(self.firsts)

        def read(own: Array, firsts: Array, index: Array) -> Array:
            process, device = jnp.divmod(lax.axis_index(AXIS), devices_in_a_process)
            place = index - firsts[process] - device * len(own)
            return lax.psum(own.at[place].get(mode="fill", fill_value=0, wrap_negative_indices=False), AXIS)

        split, whole = PartitionSpec(AXIS), PartitionSpec()
        reading = jax.shard_map(read, in_specs=(split, whole, whole), out_specs=whole, check_vma=False)
        return by_batch(reading(self.runs, self.firsts, index))


def spread(team: Team, rows: np.ndarray, spare: int = 0) -> Any:
    """The team's `rows` end to end, then at least `spare` of zeros, to a rounded length. Alone, a plain array."""
    counts = team.gather(len(rows))
    if counts.sum() > _MOST_ROWS:
        raise UserError(f"This model can draw from at most {_MOST_ROWS:,} rows, and was given {counts.sum():,}.")
    shape = (round_up(int(counts.sum()) + spare), *rows.shape[1:])

    def padded(length: int) -> np.ndarray:
        return np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    if team.size == 1 or 0 in shape:
        return padded(shape[0])
    longest = round_up(int(counts.max()), steps=16)
    return Spread(padded(longest + -longest % device_count()), (np.cumsum(counts) - counts).astype(np.int32), shape)


def column(data: Dataset, values: np.ndarray) -> Any:
    """One value for each row of `data`, as an array that a step reads by an array of indices."""
    return spread(data.team, values)
