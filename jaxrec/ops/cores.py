"""Running independent pieces of work on all CPU cores.

XLA runs a loop of small operations on one core, and its attempts to split each operation cost more than they save.
So on CPU the work is cut into lanes, each a single-threaded compiled call from its own Python thread.
"""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

Job = TypeVar("Job")
Result = TypeVar("Result")


def on_cpu() -> bool:
    chosen = jax.config.values["jax_default_device"]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def jit_for_one_core(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return jax.jit(function, compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}, **options)


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One pool a process: a forked child has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(count(), thread_name_prefix="jaxrec")


def each(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`[work(job) for job in jobs]`, in parallel. `work` must not call `each` itself."""
    if len(jobs) <= 1:
        return [work(job) for job in jobs]
    device = jax.config.values["jax_default_device"]

    def finish(job: Job) -> Result:
        with jax.default_device(device):
            return jax.block_until_ready(work(job))

    return list(_pool(os.getpid()).map(finish, jobs))
