"""Progress messages. They go through `logging`, to standard error unless the caller gives "jaxrec" other handlers."""

import logging
import sys

from jaxrec.host.terminal import harmless


class _StandardError(logging.Handler):
    """Looks the stream up each time, since notebooks and tests replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(harmless(record.getMessage()), file=sys.stderr)


_top = logging.getLogger("jaxrec")
if not _top.handlers:
    _top.addHandler(_StandardError())
    _top.setLevel(_top.level or logging.INFO)
    _top.propagate = False


def logger(module: str) -> logging.Logger:
    return logging.getLogger(module)
