"""The devices that share a fit, and moving arrays onto them."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrec.errors import UserError
from jaxrec.ops.rows import LANE_FIELDS, Rows
from jaxrec.ops.sharding import AXIS
from jaxrec.ops.spread import Spread

Devices = int | str | Sequence[Any] | None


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
