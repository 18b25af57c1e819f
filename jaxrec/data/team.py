"""The processes that hold one data set between them, each a run of its rows in order.

All of a team must call the same methods in the same order. A team of one sends nothing.
"""

import dataclasses
import json
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from jaxrec.errors import UserError

_ROWS_TO_DISK_AT_ONCE = 1 << 22


@dataclasses.dataclass(frozen=True)
class Team:
    """This is process `index` of `size`. `swap` takes a flat array for each process, and gives one from each."""

    index: int = 0
    size: int = 1
    swap: Callable[[list[np.ndarray]], list[np.ndarray]] = list

    @property
    def is_last(self) -> bool:
        """The last process adds any entries that every process knows, such as links, so that they count once."""
        return self.index == self.size - 1

    def span(self, rows: int) -> slice:
        """This process's even share of so many rows."""
        if 0 < rows < self.size:
            raise UserError(f"{self.size} processes cannot share {rows} rows. Use one process.")
        return slice(rows * self.index // self.size, rows * (self.index + 1) // self.size)

    def gather(self, values: Any) -> np.ndarray:
        """Every process's flat `values`, end to end."""
        return np.concatenate(self.swap([np.ravel(values)] * self.size))

    def total(self, values: Any) -> Any:
        """The sum of every process's `values`."""
        if self.size == 1:
            return values
        part = np.sum(self.swap(np.array_split(np.ravel(values), self.size)), axis=0)
        return self.gather(part).reshape(np.shape(values))[()]

    def dealer(self, to: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Sends each row of an array to its process in `to`. Rows arrive in the order that the team holds them in."""
        order = np.argsort(to.astype(np.uint16), kind="stable")
        cuts = np.cumsum(np.bincount(to, minlength=self.size))[:-1]

        def deal(rows: np.ndarray) -> np.ndarray:
            arrived = self.swap([part.ravel() for part in np.split(rows[order], cuts)])
            return np.concatenate(arrived).reshape(-1, *rows.shape[1:])

        return deal

    def regrouper(self, key: np.ndarray, keys: int) -> Callable[[np.ndarray], np.ndarray]:
        """A `dealer` that gives each process every row of a run of range(`keys`), with about as many rows in each."""
        if self.size == 1:
            return np.asarray
        counts = self.total(np.bincount(key, minlength=keys))
        return self.dealer(((np.cumsum(counts) - counts) * self.size // (counts.sum() + 1)).astype(np.uint16)[key])

    def labels(self, own: pa.Array) -> pa.Array:
        """Every process's sorted text labels, with few repeats. A slice at a time, since most are known to all."""
        pieces = []
        for turn in range(self.size):
            first, last = (len(own) * edge // self.size for edge in (turn, turn + 1))
            batch = pa.record_batch({"label": pa.concat_arrays([own[first:last]])})
            arrived = self.swap([np.frombuffer(batch.serialize(), np.uint8)] * self.size)
            found = [pa.ipc.read_record_batch(pa.py_buffer(each), batch.schema)["label"] for each in arrived]
            pieces.append(pa.concat_arrays(found).unique())
        return pa.concat_arrays(pieces)

    def distinct(self, labels: Iterable[str]) -> list[str]:
        """Every process's `labels`, once each and sorted."""
        return sorted(set(self.labels(pa.array(sorted(labels), pa.large_string())).to_pylist()))

    def gather_on_disk(self, values: np.ndarray) -> np.ndarray:
        """As `gather`, but mapped from a nameless temporary file, so that it takes no memory until it is read."""
        shape, values = values.shape[1:], values.ravel()
        lengths = self.gather(len(values))
        starts = np.cumsum(lengths) - lengths
        with tempfile.TemporaryFile() as file:
            for first in range(0, lengths.max(), step := _ROWS_TO_DISK_AT_ONCE // self.size):
                for start, piece in zip(starts, self.swap([values[first : first + step]] * self.size), strict=True):
                    file.seek((start + first) * values.itemsize)
                    file.write(piece.data)
            file.flush()
            return np.asarray(np.memmap(file, values.dtype, "r")).reshape(-1, *shape)

    def agreed[Result](self, work: Callable[[], Result], gist: Callable[[Result], Any], otherwise: str) -> Result:
        """`work()`, unless it is refused in any process or their `gist`s differ. Then all stop, and none waits."""
        if self.size == 1:
            return work()
        try:
            result = work()
            outcome = {"gist": gist(result)}
        except UserError as error:
            outcome = {"error": str(error)}
        text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
        outcomes = [json.loads(each.tobytes()) for each in self.swap([text] * self.size)]
        if errors := [each["error"] for each in outcomes if "error" in each]:
            raise UserError(errors[0])
        if any(each != outcomes[0] for each in outcomes):
            raise UserError(otherwise)
        return result


ALONE = Team()
