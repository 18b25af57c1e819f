"""Naming work by a hash of all that decides its result, code included.

jaxrec and other installed packages count by their source files. The caller's own code counts by what is in memory:
a notebook's cell has no file, and a file may have been edited since it was imported.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrec import source
from jaxrec.models import ensemble, registry

_JAX_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_threefry_partitionable")


def digest(value: Any) -> str:
    """The name under which to keep work that `value` describes. It is the same in every process."""
    walk, settings = Walk(value), jax.config.values
    sources = [source.digest(path) for path in (source.PACKAGE, *sorted(walk.packages - {source.PACKAGE}))]
    platform = (jax.__version__, jax.default_backend(), [settings.get(name) for name in _JAX_SETTINGS])
    return Walk((walk.digest, sources, platform)).digest


class Walk:
    """A pass over a value and all that it refers to, which stops at installed code.

    Attributes:
        digest: a hash of what was met.
        own_code: whether that included a function that is not installed.
        packages: the folders of the installed packages that were met.
    """

    def __init__(self, value: Any) -> None:
        self.own_code, self.packages = False, set[str]()
        result, waiting = hashlib.blake2b(digest_size=16), [value]
        seen: dict[int, tuple[int, Any]] = {}  # holds each value, so that no other gets its id
        while waiting:
            value = waiting.pop()
            if isinstance(value, types.LazyImportType):  # so that its first use changes no digest
                value = value.resolve()
            if type(value) is bytes:
                result.update(b"%d bytes " % len(value) + hashlib.blake2b(value).digest())
            elif value is None or type(value) in (str, int, float, bool):
                result.update(f"{value!r} ".encode())
            elif id(value) in seen:
                result.update(b"again %d " % seen[id(value)][0])
            else:
                if not isinstance(value, tuple | frozenset | types.CodeType):  # Python shares equal ones at will
                    seen[id(value)] = len(seen), value
                parts = self._parts(value)
                result.update(f"{type(value).__name__} of {len(parts)} ".encode())
                waiting += parts
        self.digest = result.hexdigest()

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.ModuleType):
            return [value.__name__, None if self._installed(vars(value)) else _members(value)]
        if isinstance(value, type):
            home = getattr(sys.modules.get(value.__module__), "__dict__", {})
            if self._installed(home) and (home.get(value.__name__) is value or not _is_written_in_python(value)):
                return [value.__module__, value.__qualname__]
            return [value.__qualname__, _members(value), value.__bases__]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, Mapping | list | tuple):
            return [type(value), *(value.items() if isinstance(value, Mapping) else value)]
        if dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
            return [type(value), *fields, *(_named_members(value) if isinstance(value, ensemble.Config) else ())]
        if "__wrapped__" in dir(value):  # such as a jitted function, or one with a gradient rule of its own
            return [value.__wrapped__, *(getattr(value, rule, None) for rule in ("jvp", "fwd", "bwd"))]
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            return [repr(value)]  # with an address in it, this at worst repeats some work
        return [recipe] if isinstance(recipe, str) else [list(x) if isinstance(x, Iterator) else x for x in recipe]

    def _function(self, function: types.FunctionType) -> list[Any]:
        code, home = function.__code__, function.__globals__
        enclosed = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                enclosed.append(cell.cell_contents)
        given = [function.__defaults__, function.__kwdefaults__, enclosed]
        if not self._installed(home):
            self.own_code = True
            return [code, given, list(_used(code, home))]
        # One made by a call, as `optax.adam(0.1)` makes its own, holds that call's arguments.
        exported = getattr(sys.modules.get(function.__module__), function.__name__, None)
        made = "<locals>" in code.co_qualname and exported is not function
        return [home["__name__"], code.co_qualname, code.co_firstlineno, given if made else None]

    def _installed(self, module: Mapping[str, Any]) -> bool:
        name, file = module.get("__name__", ""), module.get("__file__")
        if not file:
            return name.partition(".")[0] in sys.stdlib_module_names or _is_extension(name)
        package = _package_of(name, file)
        self.packages |= {package} if package else set()
        return package is not None


@functools.cache
def _package_of(module: str, file: str) -> str | None:
    """The installed package that holds a module, "" for the standard library, or None for the caller's own code."""
    path, top = Path(file), module.partition(".")[0]
    if path.is_relative_to(source.PACKAGE):
        return source.PACKAGE
    for package in (path, *path.parents):
        site = package.parent
        if site.name in ("site-packages", "dist-packages"):
            return str(package)
        if package.stem == top and any(site.glob(f"{top}-*.dist-info")):  # as `pip install --target` leaves it
            return str(package)
    return "" if path.is_relative_to(sysconfig.get_path("stdlib")) else None


def _is_extension(name: str) -> bool:
    """Whether a module with no file is a compiled part of an installed package."""
    parent = sys.modules.get(name.rpartition(".")[0])
    file = getattr(parent, "__file__", None)
    return parent is not None and file is not None and _package_of(parent.__name__, file) is not None


def _is_written_in_python(kind: type) -> bool:
    return any(map(inspect.isfunction, vars(kind).values()))


def _members(holder: Any) -> list[tuple[str, Any]]:
    members = vars(holder).items()
    return [(name, x) for name, x in members if inspect.isfunction(x) or not name.startswith(("__", "_abc_"))]


def _used(code: types.CodeType, home: dict[str, Any]) -> Iterator[Any]:
    """The globals that code reads, and the modules that it imports."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            # A list that is only added to is a log, and decides nothing.
            if not (isinstance(home.get(step.argval), list) and steps[number + 1].argval == "append"):
                yield home.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, names = steps[number - 2].argval, steps[number - 1].argval
            with contextlib.suppress(ImportError):
                yield __import__(step.argval, home, None, names, level)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _used(inner, home)


def _named_members(config: ensemble.Config) -> list[Any]:
    """`auto` holds only the names of its members."""
    return [registry.get(name) for name in registry.names() if name not in registry.BUILT_IN and name in config.models]
