"""A model and what is changed about it, written as text: `conf-smf:paper:rank=5:no-trust`."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models import registry
from jaxrec.models.config import suggest
from jaxrec.models.contract import INPUTS, Model


@dataclasses.dataclass(frozen=True)
class Variant:
    """A model with a preset, settings and inputs taken away.

    Attributes:
        label: its name in reports, by default its `text`.
        task: what it trains for, where that is not the comparison's task: `svd:task=rating` ranks by predicted rating.
    """

    label: str
    text: str
    model: Model
    preset: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    without: tuple[str, ...] = ()
    task: str | None = None

    def given(self, data: Dataset) -> Dataset:
        return data.replace(**{INPUTS[name]: None for name in self.without}) if self.without else data

    def config(self, task: str) -> Any:
        return self.model.configured(self.task or task, self.preset, **self.settings)


def parse(entry: str | Model, label: str | None = None) -> Variant:
    if isinstance(entry, Model):
        return Variant(label or entry.name, entry.name, entry)
    if not isinstance(entry, str):
        raise UserError(f"A model to compare is a name such as 'als:rank=8', or a Model, not {entry!r}.")
    name, *changes = [entry] if entry in registry.names() else [part.strip() for part in entry.split(":")]
    model, preset, without = registry.get(name), None, []
    settings: dict[str, Any] = {}
    words = ["default", *model.presets, *(f"no-{kind}" for kind in model.uses)]
    for change in changes:
        key, equals, value = change.partition("=")
        if equals:
            settings[key.strip()] = value
        elif change not in words:
            raise UserError(f"In {entry!r}, {change!r} is no key=value, preset or input. {suggest(change, words)}")
        elif change == "default" or change in model.presets:
            preset = change
        else:
            without.append(change.removeprefix("no-"))
    settings = {model.switches[kind]: 0 for kind in without if kind in model.switches} | settings
    preset, task = settings.pop("preset", preset), settings.pop("task", None)
    return Variant(label or entry, entry, model, preset, settings, tuple(without), task)


def entries(models: Any, task: str) -> list[str | Model]:
    """Each of several models, given as a list or as text. "all" stands for those that do `task`."""
    if isinstance(models, str) and models not in registry.names():
        # A comma also parts the numbers of a setting (layers=64,32) and one setting from the next (rank=8,reg=3).
        text = re.sub(r",\s*(?=\w+=)", ":", models)
        models = [part.strip() for part in re.split(r",(?!\s*\d+\s*(?:[,:]|$))", text) if part.strip()]
    entries = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    return [each for entry in entries for each in (suited(registry.names(), task) if entry == "all" else [entry])]


def suited(names: list[str], task: str) -> list[Any]:
    return [name for name in names if task in registry.get(name).tasks]
