"""The one place that knows the hardware: which sizes suit it, and whether work runs in threads or in one program.

XLA runs a loop of small operations on one core, and its attempts to split each operation cost more than they save.
So on CPU the work is cut into lanes, each a single-threaded compiled call from its own Python thread. On an
accelerator, under a mesh or under a JAX transformation, the same work is one compiled program.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import threadpoolctl
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxrec.host import container, threads

# Under a new value of either, JAX traces each jitted function again.
code_version = jax.make_user_context(None)
_as_accelerator = jax.make_user_context(False)


class Suited(NamedTuple):
    """What suits a kind of device. A CPU wants blocks that stay in its cache; an accelerator wants few, large ones.

    Attributes:
        column_multiple: what to pad a table's width to. On CPU, products take less time with 40 columns than with 33.
        few_widths_below: a sparse matrix with fewer entries gets few row widths: more padding, but a shorter compile.
        solver_entries: the fewest and the most entries in a block of the row solver.
        list_users: the most users whose lists are made in one block.
        list_scores: the most scores in such a block.
        network_pairs: how many (user, item) pairs a network scores at once.
        prunes_items: whether lists repay the host's work of skipping items that cannot make them.
    """

    column_multiple: int
    few_widths_below: int
    solver_entries: tuple[int, int]
    list_users: int
    list_scores: int
    network_pairs: int
    prunes_items: bool


_CPU = Suited(
    column_multiple=8,
    few_widths_below=150_000,
    solver_entries=(2048, 2048),
    list_users=128,
    list_scores=1 << 24,
    network_pairs=256,
    prunes_items=True,
)
_ACCELERATOR = Suited(
    column_multiple=1,
    few_widths_below=15_000_000,
    solver_entries=(4096, 1 << 22),
    list_users=2048,
    list_scores=1 << 28,
    network_pairs=1 << 16,
    prunes_items=False,
)


def on_cpu() -> bool:
    chosen = jax.config.values["jax_default_device"]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu" and not _as_accelerator.value


def as_accelerator() -> contextlib.AbstractContextManager:
    """For tests: inside, jaxrec takes an accelerator's branches on any device, and reuses no trace from outside."""
    return _as_accelerator(True)


def suited() -> Suited:
    return _CPU if on_cpu() else _ACCELERATOR


def accelerator_name() -> str | None:
    return None if on_cpu() else jax.devices()[0].device_kind


def count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(allowed, container.cores()))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def use_threads(*arguments: Any) -> bool:
    """Whether to spread work on these pytrees over Python threads, and not leave it to one compiled program."""
    return on_cpu() and jax.sharding.get_abstract_mesh().empty and not is_traced(arguments)


def repeat[Carry](times: int, body: Callable[[Any, Carry], Carry], carry: Carry) -> Carry:
    """`lax.fori_loop(0, times, body, carry)`, but a Python loop where that lets `body` use threads."""
    if not use_threads(carry):
        return lax.fori_loop(0, times, body, carry)
    for number in range(times):
        carry = body(number, carry)
    return carry


def jit_for_one_core(function: Callable[..., Any], *, gathers: bool = False, **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a function that `each` calls. On an accelerator it is plain `jax.jit`.

    Args:
        gathers: whether the code mostly gathers rows. It then runs a third faster with less optimising, since the
            higher levels turn plain copies into vector gathers.
    """
    flags: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if gathers:
        flags["xla_disable_hlo_passes"] += ",tree_reduction_rewriter"
        flags["xla_backend_optimization_level"] = 1
    for_cpu, plain = jax.jit(function, compiler_options=flags, **options), jax.jit(function, **options)
    return lambda *arguments, **named: (for_cpu if on_cpu() else plain)(*arguments, **named)


def unbatched_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, such that `vmap` makes a loop of it on CPU and a batch elsewhere.

    Code that calls LAPACK needs this: a batched call waits for XLA's CPU threads, and hangs if lanes hold them all.
    """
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


def each[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """`[work(job) for job in jobs]`, in parallel. `work` must not call `each` itself."""
    if len(jobs) <= 1:
        return [work(job) for job in jobs]
    # A worker thread starts with none of this thread's settings.
    device, context = jax.config.values["jax_default_device"], contextvars.copy_context()
    version, pretending = code_version.value, _as_accelerator.value

    def finish(job: Job) -> Result:
        with jax.default_device(device), code_version(version), _as_accelerator(pretending):
            return jax.block_until_ready(context.copy().run(work, job))

    return list(_pool(os.getpid()).map(finish, jobs))
