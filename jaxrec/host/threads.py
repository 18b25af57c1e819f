"""Changing a setting of the whole process for a while, from any number of threads."""

import contextlib
import functools
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any


def shared(change: Callable[[], AbstractContextManager]) -> Callable[[], AbstractContextManager]:
    """The first thread in makes the change, and the last one out undoes it.

    If each did both, one that came in second and left last would put back the changed value.
    """
    lock, undo, inside = threading.Lock(), contextlib.ExitStack(), 0

    @functools.wraps(change)
    @contextlib.contextmanager
    def enter() -> Iterator[None]:
        nonlocal inside
        with lock:
            if not inside:
                undo.enter_context(change())
            inside += 1
        try:
            yield
        finally:
            with lock:
                inside -= 1
                if not inside:
                    undo.close()

    return enter


@contextlib.contextmanager
def ignoring_warning(message: str) -> Iterator[None]:
    """Adds one filter and takes it out again. `warnings.catch_warnings` would put back another thread's filters."""
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", re.compile(message), Warning, None, 0))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)
