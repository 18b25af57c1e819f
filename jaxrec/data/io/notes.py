"""Notes on how data was read, and warnings for those that matter most."""

import inspect
import warnings
from collections.abc import Iterable


class Caution(str):
    """A note that the result may be wrong, unless the caller meant it."""


def warn_of(notes: Iterable[str]) -> tuple[str, ...]:
    """Warns of each `Caution` among `notes`, at the line that called jaxrec, and returns them."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxrec."):
        frame, level = frame.f_back, level + 1
    cautions = tuple(str(note) for note in notes if isinstance(note, Caution))
    for caution in cautions:
        warnings.warn(caution, stacklevel=level)
    return cautions
