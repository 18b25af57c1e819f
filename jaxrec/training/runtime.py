"""Where training runs: the compile cache, the devices, and moving arrays onto them."""

import contextlib
import dataclasses
import functools
import gc
import numbers
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrec.errors import UserError
from jaxrec.ops.rows import LANE_FIELDS, Rows
from jaxrec.ops.sharding import AXIS
from jaxrec.ops.spread import Spread

Devices = int | str | Sequence[Any] | None
MOST_MAPS = 40_000


@functools.cache
def keep_compiled_code() -> None:
    """Turns on JAX's persistent cache in the user's own cache folder, unless they have set one up themselves."""
    if jax.config.values["jax_compilation_cache_dir"] or not jax.config.values["jax_enable_compilation_cache"]:
        return
    folder = platformdirs.user_cache_path("jaxrec") / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        compilation_cache.reset_cache()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Wraps each public call that compiles."""
    keep_compiled_code()
    yield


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
