"""Spreading work over the devices of the mesh that `fit(devices=...)` sets. With no mesh, nothing changes."""

from typing import Any

import jax
from jax import Array, lax
from jax.sharding import PartitionSpec

AXIS = "devices"


def device_count() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return 1 if mesh.empty else mesh.size


def by_batch(values: Array) -> Array:
    """Asks for the first axis to be split over the devices. What is computed from it is split too."""
    if device_count() == 1 or len(values) % device_count():
        return values
    return lax.with_sharding_constraint(values, PartitionSpec(AXIS))


def everywhere(tree: Any) -> Any:
    """Asks for a whole copy on each device, which every process can then read."""
    return tree if device_count() == 1 else lax.with_sharding_constraint(tree, PartitionSpec())
