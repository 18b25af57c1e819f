"""The processes of `jax.distributed` as a `Team`, which swaps host arrays through JAX's all-to-all."""

import functools

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrec.data.team import ALONE, Team

_PROCESSES = PartitionSpec("processes")
_BYTES_IN_A_ROUND = 1 << 24
_SMALLEST_MESSAGE = 1 << 10


def team_of(mesh: Mesh | None) -> Team:
    """Every process, if each has an equal run of the mesh's devices, in order, as with `devices="all"`."""
    size = jax.process_count()
    if mesh is None or size == 1:
        return ALONE
    devices, each = mesh.devices.ravel(), mesh.size // size
    if [device.process_index for device in devices] != np.arange(size).repeat(each).tolist():
        return ALONE
    return Team(jax.process_index(), size, functools.partial(_swap, Mesh(devices[::each], tuple(_PROCESSES))))


@jax.jit
def _transposed(messages: jax.Array) -> jax.Array:
    def deliver(own: jax.Array) -> jax.Array:
        return lax.all_to_all(own, "processes", 0, 0, tiled=True)

    return jax.shard_map(deliver, in_specs=_PROCESSES, out_specs=_PROCESSES)(messages)


def _all_to_all(mesh: Mesh, messages: np.ndarray) -> np.ndarray:
    """Row p goes to process p, and row p of the result came from it. Bytes pass, so 64-bit values stay whole."""
    with jax.set_mesh(mesh):
        sent = jax.make_array_from_process_local_data(NamedSharding(mesh, _PROCESSES), messages.view(np.uint8))
        return np.asarray(_transposed(sent).addressable_data(0)).view(messages.dtype)


def _swap(mesh: Mesh, outgoing: list[np.ndarray]) -> list[np.ndarray]:
    parts = [np.ascontiguousarray(part).view(np.uint8) for part in outgoing]
    longest = max(map(len, parts))
    sizes, longests = _all_to_all(mesh, np.array([(len(part), longest) for part in parts], np.int64)).T
    incoming = [np.empty(size, np.uint8) for size in sizes]
    # Each width compiles, so there are two.
    width = _SMALLEST_MESSAGE if longests.max() <= 8 * _SMALLEST_MESSAGE else _BYTES_IN_A_ROUND // mesh.size
    for first in range(0, longests.max(), width):
        messages, now = np.zeros((mesh.size, width), np.uint8), slice(first, first + width)
        for message, part in zip(messages, parts, strict=True):
            message[: len(part[now])] = part[now]
        for whole, message in zip(incoming, _all_to_all(mesh, messages), strict=True):
            whole[now] = message[: len(whole[now])]
    return [whole.view(outgoing[0].dtype) for whole in incoming]
