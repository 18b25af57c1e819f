"""A model's settings: checking what a user sets, and handing them to jitted code.

A config is a plain frozen dataclass. Its fields are bool, int, float, a `Literal` of strings or a tuple of ints.
A field typed `X | None` and left at None is chosen on validation rows from the model's `choices`.
"""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import jax

from jaxrec.errors import UserError, did_you_mean

_BOUNDS = {"rank": (1, 2048), "batch_size": (1, 1 << 24), "epochs": (1, 1_000_000), "learning_rate": (1e-12, 1e12)}
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Range(NamedTuple):
    """An interval for `tune` to search: of integers if both ends are, and on a log scale if `log`."""

    low: float
    high: float
    log: bool = False


class Unimodal(tuple):
    """Choices with a single peak: validation climbs from the first, then descends, only while the score improves."""


def bounded(default: Any, low: float = 0, high: float = math.inf) -> Any:
    """A numeric config field that must lie in [low, high]. Any other number must only not be negative."""
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


def configure(config: Any, changes: Mapping[str, Any]) -> Any:
    """`config` with `changes`, each checked against its field's type and bounds. Values may be given as text."""
    fields = {field.name: field for field in dataclasses.fields(config)}
    kinds = typing.get_type_hints(type(config))
    checked = {}
    for name, value in changes.items():
        if name not in fields:
            raise UserError(f"There is no setting {name!r}. {suggest(name, fields)}")
        bounds = fields[name].metadata.get("bounds", _BOUNDS.get(name, (0, math.inf)))
        try:
            checked[name] = _convert(value, kinds[name], bounds)
        except ValueError as wanted:
            raise UserError(f"The setting {name} must be {wanted}, not {value!r}.") from None
    return dataclasses.replace(config, **checked)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that follows an unknown name: its nearest match, and the choices."""
    known = list(known)
    choices = f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
    return f"{did_you_mean(name, known, '{!r}')} {choices}".lstrip()


def _convert(value: Any, kind: Any, bounds: tuple[float, float]) -> Any:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    word = value.strip().lower() if isinstance(value, str) else None
    if origin in (types.UnionType, typing.Union):
        return None if value is None or word in ("auto", "none") else _convert(value, options[0], bounds)
    if origin is Literal:
        if (word or value) not in options:
            raise ValueError(f"one of {', '.join(map(str, options))}")
        return word or value
    if origin is tuple:
        parts = [part for part in value.strip("()[] ").split(",") if part.strip()] if word is not None else value
        if not isinstance(parts, Iterable):
            parts = [parts]
        return tuple(_convert(part, options[0], (max(bounds[0], 1), bounds[1])) for part in parts)
    if kind is bool:
        if word not in _WORDS and value not in (True, False):
            raise ValueError("true or false")
        return _WORDS[word] if word else bool(value)
    if kind is str and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return _number(value, kind, *bounds) if kind in (int, float) else value


def _number(value: Any, kind: type, low: float, high: float) -> Any:
    span = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of at least {low:g}"
    wanted = ValueError(f"{'a whole number' if kind is int else 'a number'} {span}")
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise wanted
    try:
        number = float(value)
    except ValueError:
        raise wanted from None
    if not math.isfinite(number) or not low <= number <= high or kind(number) != number:
        raise wanted
    return kind(number)


@jax.tree_util.register_pytree_node_class
class Settings:
    """What a model's functions get as `config`: its fields as attributes, `task`, and the model's `parts`.

    Under `jit`, floats and counts of epochs are traced, so a new penalty does not recompile. The rest are static.
    """

    def __init__(self, static: tuple[tuple[str, Any], ...], traced: dict[str, Any]) -> None:
        self._static, self._traced = static, traced
        vars(self).update(static, **traced)

    @classmethod
    def of(cls, config: Any, task: str, only: Iterable[str] | None = None, parts: Any = None) -> Settings:
        names = [field.name for field in dataclasses.fields(config)] if only is None else only
        values = {name: getattr(config, name) for name in names if name != "patience"}
        traced = {name: value for name, value in values.items() if isinstance(value, float) or name.endswith("epochs")}
        static = tuple((name, value) for name, value in values.items() if name not in traced)
        return cls((*static, ("task", task), ("parts", parts)), traced)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name!r} is not a config field, or is missing from this stage's `reads`")

    def to_dict(self) -> dict[str, Any]:
        """The config's fields, less `patience`, which only training reads."""
        return {name: value for name, value in self._static if name not in ("task", "parts")} | self._traced

    def __repr__(self) -> str:
        return f"Settings({self.task}, {self.to_dict()})"

    def tree_flatten(self) -> tuple[tuple[dict[str, Any]], tuple[tuple[str, Any], ...]]:
        return (self._traced,), self._static

    @classmethod
    def tree_unflatten(cls, static: tuple[tuple[str, Any], ...], children: tuple[dict[str, Any]]) -> Settings:
        return cls(static, children[0])
