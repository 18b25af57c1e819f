"""SIGTERM as an exception, so that a stopped command saves its checkpoint and removes its partial files."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

STATUS = 128 + signal.SIGTERM


class Terminated(KeyboardInterrupt):
    """Whatever tidies up after Ctrl-C does so for this too."""


def _raise(*_: object) -> None:
    if not isinstance(sys.exception(), Terminated):  # a second signal must not cut the tidying short
        raise Terminated


@contextlib.contextmanager
def raising_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # no other thread may handle signals
        yield
        return
    before = signal.signal(signal.SIGTERM, _raise)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
