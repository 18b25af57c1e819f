"""Keeping jaxrec's compiling apart from the caller's own use of JAX."""

import contextlib
import contextvars
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxrec.errors import UnsuitableData
from jaxrec.runtime import compile_cache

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

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        def call(*arguments: Any, **named: Any) -> Any:
            with isolated():
                return function(*arguments, **named)

        def generate(*arguments: Any, **named: Any) -> Generator[Any]:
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
