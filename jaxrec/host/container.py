"""The limits that a container or a batch job puts on this process, through Linux's control groups (v1 and v2)."""

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def memory() -> float:
    """In bytes, or infinity."""
    limits = [*_numbers("", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min((size for (size,) in limits), default=math.inf)


@functools.cache
def cores() -> float:
    """How many cores' worth of time, rounded up, or infinity."""
    limits = [*_numbers("", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((math.ceil(quota / period) for quota, period in limits if quota > 0), default=math.inf)


def _numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """What the files hold in this process's group and in each above it. In v2, the controller has no name."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # not visible from here, or "max"
                    text = " ".join((_MOUNT / controller / group / file).read_text() for file in files)
                    yield [int(word) for word in text.split()]
