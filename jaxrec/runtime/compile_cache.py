"""Keeping the code that jaxrec compiles on disk, apart from the caller's.

JAX has one cache for the whole process, with no public way to give part of a program its own. So three of its
functions are wrapped here. Outside `active`, or where the caller has set up JAX's cache, they pass straight through.
"""

import contextlib
import contextvars
import dataclasses
import functools
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import platformdirs
from jax._src import compilation_cache, compiler, config

MOST_BYTES = 1 << 30
_MOST_ELEMENTS_OF_A_CONSTANT = 8


class _Folder:
    """Entries as files, of which the least recently used make way. A failure to read or write is only a miss."""

    def __init__(self, path: Path) -> None:
        self.path, self._room = path, 0

    def get(self, key: str) -> bytes | None:
        entry, contents = self.path / f"{key}-cache", None
        with contextlib.suppress(OSError):
            contents = entry.read_bytes()
            os.utime(entry)
        return contents

    def put(self, key: str, contents: bytes) -> None:
        if (call := _call.get()) and call.own_code and _holds_arrays(_compiling.get()):
            return
        partial = self.path / f".{secrets.token_hex(8)}.partial"
        with contextlib.suppress(OSError):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                partial.write_bytes(contents)
                partial.replace(self.path / f"{key}-cache")
            finally:
                partial.unlink(missing_ok=True)
            self._room -= len(contents)
            if self._room < 0:
                self._trim()

    def _trim(self) -> None:
        """Leaves a tenth free, so that the folder is seldom listed."""
        entries = [(file.stat(), file) for file in self.path.iterdir() if file.name.endswith(("-cache", ".partial"))]
        total = 0
        for stat, file in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += stat.st_size
            if total > 0.9 * MOST_BYTES:
                file.unlink(missing_ok=True)
        self._room = MOST_BYTES // 10


@dataclasses.dataclass
class _Call:
    own_code: bool = False


_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)
_compiling: contextvars.ContextVar[Any] = contextvars.ContextVar("compiling", default=None)  # JAX's MLIR module


@contextlib.contextmanager
def active() -> Iterator[None]:
    """Sends what this thread compiles, and what `cores.each` compiles for it, to jaxrec's cache."""
    token = _call.set(_Call())
    try:
        yield
    finally:
        _call.reset(token)


def beware_of_constants() -> None:
    """Says that the caller's own code runs in this call. An array that it closes over must not reach the disk."""
    if call := _call.get():
        call.own_code = True


def _holds_arrays(module: Any) -> bool:
    return "__elided__" in module.operation.get_asm(large_elements_limit=_MOST_ELEMENTS_OF_A_CONSTANT)


@functools.cache
def _folder() -> _Folder:
    return _Folder(platformdirs.user_cache_path("jaxrec") / "compiled")


def _compile(original: Callable[..., Any], backend: Any, module: Any, *rest: Any, **named: Any) -> Any:
    if _call.get() is None or config.compilation_cache_dir.value or not config.enable_compilation_cache.value:
        return original(backend, module, *rest, **named)
    token = _compiling.set(module)
    try:
        with config.persistent_cache_min_compile_time_secs(0.0):  # for this thread alone
            return original(backend, module, *rest, **named)
    finally:
        _compiling.reset(token)


def _get_cache(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    return original(*arguments, **named) if _compiling.get() is None else _folder()


def _load(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if _compiling.get() is None:
        return original(*arguments, **named)
    try:
        return original(*arguments, **named)
    except Exception:
        return None, None  # a damaged entry is compiled again and replaced


compiler.compile_or_get_cached = functools.partial(_compile, compiler.compile_or_get_cached)
compilation_cache._get_cache = functools.partial(_get_cache, compilation_cache._get_cache)
compilation_cache.get_executable_and_time = functools.partial(_load, compilation_cache.get_executable_and_time)
