"""The entrants of a comparison: a model, and what is changed about it."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models import registry
from jaxrec.models.config import suggest
from jaxrec.models.contract import TASKS, Model
from jaxrec.training.preparing import INPUTS, choose_config

Models = str | Model | Iterable[str | Model] | Mapping[str, str | Model] | None

BASELINES = {"rating": ("mean", "bias"), "click": ("mean", "bias"), "ranking": ("popular",)}
# Strong, and quick to compile: a first comparison should end within a minute.
_QUICK_RANKERS = ("ials", "ease")
_SHORT_LIST = {
    "rating": ("als", "nn-mf-tr", "bayes-mf"),
    "click": ("als", "bayes-mf", "cfm"),
    "ranking": (*_QUICK_RANKERS, "draat"),
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """A model with a preset, settings and inputs taken away, written `conf-smf:paper:rank=5:no-trust`.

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
        return choose_config(self.model, self.task or task, self.preset, self.settings)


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
    weights = [f"{kind}_weight" for kind in without if kind in model.needs]
    settings = {weight: 0 for weight in weights if hasattr(model.config, weight)} | settings
    preset, task = settings.pop("preset", preset), settings.pop("task", None)
    return Variant(label or entry, entry, model, preset, settings, tuple(without), task)


def line_up(models: Models, data: Dataset, task: str | None) -> tuple[list[Variant], str]:
    """The checked variants, trivial baselines first, and the task to compare them on."""
    if task is not None and task not in TASKS:
        raise UserError(f"There is no task {task!r}. {suggest(task, TASKS)}")
    if isinstance(models, Mapping):
        named = [parse(entry, str(label)) for label, entry in models.items()]
    else:
        named = [parse(entry) for entry in entries(models, task or data.task)]
    if task is None:
        usual = not named or any(data.task in variant.model.tasks for variant in named)
        task = data.task if usual else named[0].model.tasks[0]
    variants = {name: parse(name) for name in BASELINES[task]}
    for variant in named:
        if variants.setdefault(variant.label, variant) != variant:
            raise UserError(f"Two different models are both called {variant.label!r}. Give each its own name.")
        if variant.task not in (None, task) and (task != "ranking" or variant.task not in TASKS):
            raise UserError(f"{variant.label} cannot be measured on the {task} task.")
        variant.config(task)
    return list(variants.values()), task


def rankers(beside: list[Variant]) -> list[Variant]:
    """The ranking models that the lists of a default comparison on ratings are set against."""
    own = _suited([name for name in registry.names() if name not in registry.BUILT_IN], "ranking")
    taken = {variant.label for variant in beside}
    return [parse(name) for name in (*BASELINES["ranking"], *_QUICK_RANKERS, *own) if name not in taken]


def entries(models: Any, task: str) -> list[str | Model]:
    if models is None:
        own = [name for name in registry.names() if name not in registry.BUILT_IN]
        return [name for name in _SHORT_LIST[task] if name in registry.BUILT_IN] + _suited(own, task)
    if isinstance(models, str) and models not in registry.names():
        # A comma also parts the numbers of a setting (layers=64,32) and one setting from the next (rank=8,reg=3).
        text = re.sub(r",\s*(?=\w+=)", ":", models)
        models = [part.strip() for part in re.split(r",(?!\s*\d+\s*(?:[,:]|$))", text) if part.strip()]
    entries = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    return [each for entry in entries for each in (_suited(registry.names(), task) if entry == "all" else [entry])]


def _suited(names: list[str], task: str) -> list[Any]:
    return [name for name in names if task in registry.get(name).tasks]
