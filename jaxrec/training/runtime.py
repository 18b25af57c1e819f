"""Where training runs: apart from the caller's own use of JAX, on which devices, and moving arrays onto them."""

import contextlib
import contextvars
import dataclasses
import functools
import gc
import inspect
import numbers
import sys
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrec.errors import UnsuitableData, UserError
from jaxrec.ops.rows import LANE_FIELDS, Rows
from jaxrec.ops.sharding import AXIS
from jaxrec.ops.spread import Spread
from jaxrec.training import compile_cache

Devices = int | str | Sequence[Any] | None
Function = TypeVar("Function", bound=Callable[..., Any])
MOST_MAPS = 40_000
_NO_MESH = Mesh(np.empty((), object), ())
_inside = contextvars.ContextVar("inside", default=False)


class isolated:
    """Wraps each public call that compiles, as a decorator or in a `with`. It changes nothing for other threads.

    Inside, compiled code goes to jaxrec's cache, the caller's mesh is set aside, and a lack of memory is a refusal.
    """

    def __enter__(self) -> None:
        self._undo = contextlib.ExitStack()
        if not _inside.get():
            if not jax.sharding.get_abstract_mesh().empty:
                self._undo.enter_context(jax.set_mesh(_NO_MESH))
            self._undo.enter_context(compile_cache.active())
            self._undo.callback(_inside.reset, _inside.set(True))

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._undo.close()
        if isinstance(error, jax.errors.JaxRuntimeError):
            said = str(error).partition("\n")[0]
            if "RESOURCE_EXHAUSTED" in said or "Out of memory" in said:
                advice = "There is not enough memory. Try less data or a lower rank."
                raise UnsuitableData(f"{advice} JAX says: {said}") from error

    def __call__(self, function: Function) -> Function:
        def call(*arguments: Any, **named: Any) -> Any:
            with isolated():
                return function(*arguments, **named)

        def generate(*arguments: Any, **named: Any) -> Generator[Any, None, None]:
            """The caller's own code runs between the items, so each is made in a call of its own."""
            items, end = function(*arguments, **named), object()
            while True:
                with isolated():
                    item = next(items, end)
                if item is end:
                    return
                yield item

        wrapper: Any = functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)
        return wrapper


def make_room_for_code() -> None:
    """Unloads compiled code before it uses up the process's memory maps, which would crash it.

    Each CPU kernel takes a few maps, and Linux allows 65,530 by default: a few dozen models' worth.
    """
    if sys.platform == "linux" and Path("/proc/self/maps").read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()
        gc.collect()


def mesh_of(devices: Devices) -> Mesh | None:
    """A mesh of a number of devices, of "all", or of a list of them. None stands for JAX's default device."""
    if devices is None:
        return None
    available = jax.devices()
    if isinstance(devices, str):
        devices = int(devices) if devices.isdigit() else available if devices == "all" else []
    if isinstance(devices, numbers.Integral):
        devices = available[: int(devices)] if 0 < int(devices) <= len(available) else []
    if not isinstance(devices, Sequence) or not devices or not all(isinstance(d, jax.Device) for d in devices):
        raise UserError(f"devices must be 'all', a list of JAX devices, or a number from 1 to {len(available)}.")
    return None if list(devices) == available[:1] else Mesh(np.array(devices), (AXIS,))


def using(mesh: Mesh | None) -> contextlib.AbstractContextManager:
    return contextlib.nullcontext() if mesh is None else jax.set_mesh(mesh)


def place(tree: Any, mesh: Mesh | None) -> Any:
    """Moves a pytree to the devices. Each gets its own part of any `Rows` or `Spread`, and a copy of the rest."""
    if mesh is None:
        return jax.device_put(tree)

    def put(value: Any, spec: PartitionSpec, length: int = 0) -> jax.Array:
        if isinstance(value, jax.Array) and value.sharding.device_set == set(mesh.devices.flat):
            return value
        array = np.asarray(value)
        array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        shape = (length, *array.shape[1:]) if length else array.shape  # a process may have only its own part
        return jax.make_array_from_process_local_data(NamedSharding(mesh, spec), array, shape)

    def put_node(node: Any) -> Any:
        if isinstance(node, Rows) and len(node.plan) % mesh.size == 0:
            split = functools.partial(put, spec=PartitionSpec(AXIS), length=len(node.plan))
            node = dataclasses.replace(node, **{name: jax.tree.map(split, getattr(node, name)) for name in LANE_FIELDS})
        if isinstance(node, Spread):
            runs = put(node.runs, PartitionSpec(AXIS), len(node.runs) * len(node.firsts))
            node = dataclasses.replace(node, runs=runs)
        return jax.tree.map(functools.partial(put, spec=PartitionSpec()), node)

    return jax.tree.map(put_node, tree, is_leaf=lambda node: isinstance(node, Rows | Spread))
