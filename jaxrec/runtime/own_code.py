"""Compiling the caller's own model again once its code has changed.

JAX knows a jitted function by its identity, so it keeps the helpers and constants that the function was traced with,
even after a notebook redefines them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxrec import source
from jaxrec.models import registry
from jaxrec.models.contract import Model, Stage
from jaxrec.ops import cores
from jaxrec.runtime import compile_cache
from jaxrec.runtime.identity import Walk


def current(model: Model) -> Model:
    """`model`, with functions that JAX takes for new ones whenever anything that they use has changed."""
    built_in = model.name in registry.BUILT_IN and model is registry.get(model.name)
    if built_in or isinstance(model.score_pairs, _Versioned):
        return model
    walk = Walk(model)
    only_jaxrec = not walk.own_code and walk.packages <= {source.PACKAGE}
    return model if only_jaxrec else _versioned_model(model, walk.digest)


@dataclasses.dataclass(frozen=True, eq=False)
class _Version:
    model: Model
    digest: str


@dataclasses.dataclass(frozen=True)
class _Versioned:
    function: Callable[..., Any]
    version: _Version

    def __call__(self, *arguments: Any) -> Any:
        compile_cache.beware_of_constants()
        if cores.is_traced(arguments) and Walk(self.version.model).digest != self.version.digest:
            # An old fit is being traced with edited code. If the edit is undone, no new fit may find that trace.
            _versioned_model.cache_clear()
        with cores.code_version(self.version):  # for any jitted helper that the function calls
            return self.function(*arguments)


@dataclasses.dataclass(frozen=True)
class _VersionedStages(_Versioned):
    def __call__(self, *arguments: Any) -> list[Stage]:
        return [_versioned(stage, self.version) for stage in super().__call__(*arguments)]


@functools.lru_cache(maxsize=64)
def _versioned_model(model: Model, digest: str) -> Model:
    """The same object for the same code, so that what was compiled for it is used again."""
    version = _Version(model, digest)
    if callable(model.stages):
        return dataclasses.replace(_versioned(model, version), stages=_VersionedStages(model.stages, version))
    return dataclasses.replace(_versioned(model, version), stages=[_versioned(each, version) for each in model.stages])


def _versioned(holder: Any, version: _Version) -> Any:
    functions = {name: value for name, value in vars(holder).items() if callable(value) and name != "config"}
    return dataclasses.replace(holder, **{name: _Versioned(value, version) for name, value in functions.items()})
