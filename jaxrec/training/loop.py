"""The one training loop: a stage's epochs, with early stopping, a watch for divergence, checkpoints and progress."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from tqdm.auto import tqdm

from jaxrec.data.dataset import Dataset
from jaxrec.distributed import placement
from jaxrec.errors import Diverged
from jaxrec.host import logs, memory
from jaxrec.models.config import Settings
from jaxrec.models.contract import Stage
from jaxrec.ops import cores, noise
from jaxrec.ops.sharding import everywhere
from jaxrec.runtime import isolation
from jaxrec.training.checkpoints import Checkpoint, Progress

_EXPLODED = 1e15
_log = logs.logger(__name__)


class Watch(NamedTuple):
    """Early stopping: `measure(export)` gives (the value to show, a loss to minimise)."""

    measure: Callable[[Any], tuple[float, float]]
    patience: int


class StageResult(NamedTuple):
    export: Any
    epochs: int
    curve: list[dict[str, float]]


@functools.partial(jax.jit, static_argnums=0)
def _init(init: Callable[..., Any], config: Settings, inputs: Any, words: jax.Array) -> Any:
    # A step returns no weak types, so one in the first state would make the second epoch compile again.
    state = init(config, inputs, _key(words, 0))
    return everywhere(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state))


@jax.jit
def _key(words: jax.Array, epoch: Any) -> jax.Array:
    return noise.fold(noise.key_of(words), epoch)


@functools.partial(jax.jit, static_argnums=0)
def _step(step: Callable[..., Any], config: Settings, inputs: Any, state: Any, words: jax.Array, epoch: int) -> Any:
    state, info = step(config, inputs, state, _key(words, epoch))
    return everywhere((state, info, _has_nan(state)))


@functools.partial(jax.jit, static_argnums=0)
def _export(export: Callable[..., Any], config: Settings, inputs: Any, state: Any) -> Any:
    return everywhere(export(config, inputs, state))


@jax.jit
def _has_nan(state: Any) -> jax.Array:
    # Squares, because a plain sum would also be NaN for infinities of both signs.
    floats = [leaf for leaf in jax.tree.leaves(state) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.isnan(sum(jnp.vdot(leaf, leaf) for leaf in floats))


@dataclasses.dataclass(frozen=True)
class Loop:
    """Runs stages of the model called `name` on `data`."""

    name: str
    data: Dataset
    seed: int
    mesh: Mesh | None = None
    progress: bool = False

    def say(self, message: str) -> None:
        if self.progress:
            _log.info(message)

    @isolation.isolated()  # so that a lack of memory stops only this model
    def run(
        self,
        stage: Stage,
        config: Settings,
        earlier: Mapping[str, Any],
        *,
        epochs: int | None = None,
        watch: Watch | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> StageResult:
        """Runs `stage` for `epochs`, by default the config's, and exports its last state or, with `watch`, its best."""
        isolation.make_room_for_code()
        with placement.using(self.mesh):
            inputs = stage.prepare(config, self.data, earlier)
            if stage.init is None or stage.step is None:
                return StageResult(inputs, 0, [])
            inputs = placement.place(inputs, self.mesh)
            # Seeded by the stage's name, so that switching another stage off does not change its random numbers.
            words = np.random.SeedSequence([self.seed, *stage.name.encode()]).generate_state(2)
            shapes = jax.tree.leaves(_init.eval_shape(stage.init, config, inputs, words))
            needed = 2 * sum(leaf.size * leaf.dtype.itemsize for leaf in shapes)
            memory.require(needed, f"{self.name} with these settings")
            run = Progress(_init(stage.init, config, inputs, words))
        if checkpoint is not None:
            run = checkpoint.resume(run)
            run.state, run.best = placement.place((run.state, run.best), self.mesh)

        def export(state: Any) -> Any:
            with placement.using(self.mesh):
                result = state if stage.export is None else _export(stage.export, config, inputs, state)
            return result if self.mesh is None else jax.device_get(result)

        total = getattr(config, stage.epochs) if epochs is None else epochs
        label, hidden = f"{self.name}: {stage.name}", None if self.progress else True
        try:
            with tqdm(desc=label, total=total, initial=len(run.curve), delay=1, leave=False, disable=hidden) as bar:
                while len(run.curve) < total and not (watch and len(run.curve) - run.best_epoch >= watch.patience):
                    state, point = self._epoch(stage, config, inputs, run.state, words, len(run.curve) + 1)
                    after = dataclasses.replace(run, state=state, curve=[*run.curve, point])
                    if watch is not None:
                        point["validation"], loss = watch.measure(export(state))
                        if loss < run.best_loss:
                            after.best, after.best_epoch, after.best_loss = state, len(after.curve), loss
                    run = after  # one assignment, so that an interrupt never saves half an epoch
                    if checkpoint is not None and checkpoint.due():
                        checkpoint.save(run)
                    bar.set_postfix({name: value for name, value in point.items() if name != "seconds"}, refresh=False)
                    bar.update()
        except KeyboardInterrupt, SystemExit:
            if checkpoint is not None and run.curve:
                checkpoint.save(run)
            raise
        if checkpoint is not None:
            checkpoint.save(run)
        state, kept = (run.state, len(run.curve)) if run.best is None else (run.best, run.best_epoch)
        return StageResult(export(state), kept, run.curve)

    def _epoch(
        self, stage: Stage, config: Settings, inputs: Any, state: Any, words: np.ndarray, epoch: int
    ) -> tuple[Any, dict[str, float]]:
        assert stage.step is not None
        started = time.perf_counter()
        with placement.using(self.mesh):
            if stage.threaded and cores.use_threads():
                with cores.without_blas_threads():
                    state, info = stage.step(config, inputs, state, _key(words, epoch))
                    broken = _has_nan(state).block_until_ready()
            else:
                state, info, broken = _step(stage.step, config, inputs, state, words, epoch)
        point = {name: float(value) for name, value in info.items()}
        if bool(broken) or not all(math.isfinite(value) and abs(value) < _EXPLODED for value in point.values()):
            remedy = "a lower learning_rate" if hasattr(config, "learning_rate") else "a larger reg"
            raise Diverged(f"{self.name} diverged in epoch {epoch} of its stage {stage.name!r}. Try {remedy}.")
        return state, point | {"seconds": time.perf_counter() - started}
