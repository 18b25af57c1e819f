"""Saving a stage's progress, so that a killed fit resumes to the same result."""

import contextlib
import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import jax

from jaxrec.errors import UserError
from jaxrec.runtime import storage
from jaxrec.runtime.identity import digest

LEAST_SECONDS_BETWEEN = 2.0
_MOST_SHARE_OF_TIME = 0.05


@dataclasses.dataclass
class Progress:
    """How far a stage has come. `best` is the state that did best on validation rows, or None."""

    state: Any
    curve: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best: Any = None
    best_epoch: int = 0
    best_loss: float = math.inf


class Checkpoint:
    """One stage's file, named by a hash of all that decides its result, so that no other run can pick it up."""

    def __init__(self, folder: Path, identity: Any) -> None:
        self.path = folder / f"{digest(identity)}.checkpoint"
        self._due = time.monotonic() + LEAST_SECONDS_BETWEEN

    def resume(self, fresh: Progress) -> Progress:
        """What was saved, or `fresh` if there is nothing whole."""
        with contextlib.suppress(UserError):
            header, arrays = storage.read(self.path, "checkpoint")
            structure = jax.tree.structure(fresh.state)
            states = {name: jax.tree.unflatten(structure, leaves.values()) for name, leaves in arrays.items()}
            return Progress(curve=header["curve"], best_epoch=header["epoch"], best_loss=header["loss"], **states)
        return fresh

    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, progress: Progress) -> None:
        started = time.monotonic()
        # Only the first of several processes writes; under `jax.distributed` they all share the folder.
        if jax.process_index():
            return
        states = {"state": progress.state} | ({} if progress.best is None else {"best": progress.best})
        arrays = {name: {str(n): leaf for n, leaf in enumerate(jax.tree.leaves(s))} for name, s in states.items()}
        header = {"curve": progress.curve, "epoch": progress.best_epoch, "loss": progress.best_loss}
        storage.write(self.path, "checkpoint", header, arrays)
        self._due = time.monotonic() + max(LEAST_SECONDS_BETWEEN, (time.monotonic() - started) / _MOST_SHARE_OF_TIME)
