"""Running independent pieces of work on all CPU cores.

XLA runs a loop of small operations on one core, and its attempts to split each operation cost more than they save.
So on CPU the work is cut into lanes, each a single-threaded compiled call from its own Python thread.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import threadpoolctl
from jax.custom_batching import sequential_vmap

from jaxrec.host import container, threads

Job = TypeVar("Job")
Result = TypeVar("Result")

# Under a new value of this, JAX traces each jitted function again.
code_version = jax.make_user_context(None)


def on_cpu() -> bool:
    chosen = jax.config.values["jax_default_device"]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(allowed, container.cores()))


def jit_for_one_core(function: Callable[..., Any], *, gathers: bool = False, **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a lane. Code that mostly `gathers` rows runs a third faster with less optimising: the higher
    levels turn plain copies into vector gathers."""
    flags: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if gathers:
        flags["xla_disable_hlo_passes"] += ",tree_reduction_rewriter"
        flags["xla_backend_optimization_level"] = 1
    return jax.jit(function, compiler_options=flags, **options)


def unbatched_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """For code that calls LAPACK under `vmap`. A batched call waits for XLA's CPU threads, and waits for ever if
    other lanes or devices hold them all."""
    return sequential_vmap(function) if on_cpu() else function


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    importlib.import_module("scipy.linalg")  # JAX calls SciPy's LAPACK, which must be loaded to be found
    return threadpoolctl.ThreadpoolController()


@threads.shared
def without_blas_threads() -> contextlib.AbstractContextManager:
    """After even a tiny call, BLAS's idle threads spin on the cores that the lanes need."""
    return _libraries().limit(limits=1, user_api="blas")


@functools.cache
def _pool(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """One pool a process: a forked child has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(count(), thread_name_prefix="jaxrec")


def each(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`[work(job) for job in jobs]`, in parallel. `work` must not call `each` itself."""
    if len(jobs) <= 1:
        return [work(job) for job in jobs]
    # A worker thread starts with none of this thread's settings.
    device, version, context = jax.config.values["jax_default_device"], code_version.value, contextvars.copy_context()

    def finish(job: Job) -> Result:
        with jax.default_device(device), code_version(version):
            return jax.block_until_ready(context.copy().run(work, job))

    return list(_pool(os.getpid()).map(finish, jobs))
