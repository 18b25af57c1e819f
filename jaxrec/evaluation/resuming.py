"""Keeping finished results in a folder, each under a hash of everything that decided it."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrec.errors import UserError
from jaxrec.host.files import PathLike
from jaxrec.runtime import storage
from jaxrec.runtime.identity import digest

Record = tuple[dict[str, Any], dict[str, Any]]  # what JSON can hold, and arrays


def remembered(folder: PathLike | None, identity: Any, work: Callable[[Path | None], Record]) -> Record:
    """The record kept for `identity`, or else the result of `work`, which is given a folder for its checkpoints."""
    if folder is None:
        return work(None)
    scratch = Path(folder, digest(identity))
    path = scratch.with_suffix(".result")
    with contextlib.suppress(UserError):  # missing or damaged
        header, arrays = storage.read(path, "result")
        return header["facts"], arrays
    facts, arrays = work(scratch)
    storage.write(path, "result", {"facts": facts}, arrays)
    shutil.rmtree(scratch, ignore_errors=True)
    return facts, arrays
