"""Refusing work that cannot fit in memory, before it starts."""

import psutil

from jaxrec.errors import UnsuitableData
from jaxrec.host import container


def available() -> int:
    """The machine's memory in bytes, or the container's limit or this process's limit on address space if lower."""
    total = int(min(psutil.virtual_memory().total, container.memory()))
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return min(total, limit) if limit > 0 else total


def require(size: float, work: str) -> None:
    if size > available():
        raise UnsuitableData(f"{work} needs {size / 2**30:,.1f} GiB, and there are {available() / 2**30:,.1f} GiB.")
