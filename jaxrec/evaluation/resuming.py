"""Keeping finished results in a folder, each under a hash of everything that decided it."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import pickle
import shutil
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrec.errors import UserError
from jaxrec.files import PathLike
from jaxrec.training import storage
from jaxrec.version import VERSION

Record = tuple[dict[str, Any], dict[str, Any]]  # what JSON can hold, and arrays
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PACKAGE = str(Path(__file__).parents[1])


def remembered(folder: PathLike | None, identity: Any, work: Callable[[Path | None], Record]) -> Record:
    """The record kept for `identity`, or else the result of `work`, which is given a folder for its checkpoints."""
    if folder is None:
        return work(None)
    scratch = Path(folder, digest((VERSION, jax.__version__, jax.default_backend(), identity)))
    path = scratch.with_suffix(".result")
    with contextlib.suppress(UserError):  # missing or damaged
        header, arrays = storage.read(path, "result")
        return header["facts"], arrays
    facts, arrays = work(scratch)
    storage.write(path, "result", {"facts": facts}, arrays)
    shutil.rmtree(scratch, ignore_errors=True)
    return facts, arrays


def digest(value: Any) -> str:
    """A hash of a value that is the same in every process. A function counts with all of your code that it calls."""
    result = hashlib.blake2b(digest_size=16)
    for piece in _pieces(value, {}):
        result.update(hashlib.blake2b(piece if isinstance(piece, bytes) else repr(piece).encode()).digest())
    return result.hexdigest()


def _pieces(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float):
        yield value
        return
    if isinstance(value, types.FunctionType | type | types.ModuleType):
        yield getattr(value, "__qualname__", value.__name__)
        if id(value) in seen:
            return
        seen[id(value)] = value
    parts = _parts(value)
    yield type(value).__name__, len(parts)
    for part in parts:
        yield from _pieces(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType | type | types.ModuleType):
        return _definition(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(map(digest, value)) if isinstance(value, set | frozenset) else list(value)
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    if hasattr(value, "__wrapped__"):  # such as a jitted function
        return [value.__wrapped__]
    try:
        return [type(value), pickle.dumps(value)]
    except Exception:
        return [repr(value)]  # with an address in it, this at worst repeats some work


def _definition(value: Any) -> list[Any]:
    """Installed code counts by its file; your own by what it does, which covers a notebook's cells."""
    module = value if inspect.ismodule(value) else sys.modules.get(value.__module__)
    file = value.__code__.co_filename if inspect.isfunction(value) else getattr(module, "__file__", None) or ""
    installed = file.startswith((*_INSTALLED, _PACKAGE)) or getattr(module, "__name__", "") in sys.stdlib_module_names
    if inspect.isfunction(value):
        enclosed = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        if installed:
            return [_contents(file), [each for each in enclosed if inspect.isfunction(each)]]
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used]
    if installed and (module is value or getattr(module, value.__name__, None) is value):
        return [_contents(file)]
    members = vars(value).items()
    own = {name: member for name, member in members if inspect.isfunction(member) or not name.startswith("__")}
    return [own, getattr(value, "__bases__", ())]


def _names(code: types.CodeType) -> list[str]:
    return [*code.co_names, *(name for inner in code.co_consts if inspect.iscode(inner) for name in _names(inner))]


@functools.cache
def _contents(file: str) -> bytes:
    return hashlib.blake2b(Path(file).read_bytes()).digest() if file.endswith(".py") and Path(file).is_file() else b""
