"""The entrants of a comparison."""

from collections.abc import Iterable, Mapping

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UserError
from jaxrec.models import registry
from jaxrec.models.config import suggest
from jaxrec.models.contract import TASKS, Model
from jaxrec.models.variants import Variant, entries, parse, suited

Models = str | Model | Iterable[str | Model] | Mapping[str, str | Model] | None

BASELINES = {"rating": ("mean", "bias"), "click": ("mean", "bias"), "ranking": ("popular",)}
# Strong, and quick to compile: a first comparison should end within a minute.
_QUICK_RANKERS = ("ials", "ease")
_SHORT_LIST = {
    "rating": ("als", "nn-mf-tr", "bayes-mf"),
    "click": ("als", "bayes-mf", "cfm"),
    "ranking": (*_QUICK_RANKERS, "draat"),
}


def line_up(models: Models, data: Dataset, task: str | None) -> tuple[list[Variant], str]:
    """The checked variants, trivial baselines first, and the task to compare them on."""
    if task is not None and task not in TASKS:
        raise UserError(f"There is no task {task!r}. {suggest(task, TASKS)}")
    if isinstance(models, Mapping):
        named = [parse(entry, str(label)) for label, entry in models.items()]
    else:
        named = [
            parse(entry)
            for entry in entries(_default(task or data.task) if models is None else models, task or data.task)
        ]
    if task is None:
        usual = not named or any(data.task in variant.model.tasks for variant in named)
        task = data.task if usual else named[0].model.tasks[0]
    variants = {name: parse(name) for name in _baselines(task, data)}
    for variant in named:
        if variants.setdefault(variant.label, variant) != variant:
            raise UserError(f"Two different models are both called {variant.label!r}. Give each its own name.")
        if variant.task not in (None, task) and (task != "ranking" or variant.task not in TASKS):
            raise UserError(f"{variant.label} cannot be measured on the {task} task.")
        variant.config(task)
    return list(variants.values()), task


def rankers(beside: list[Variant], data: Dataset) -> list[Variant]:
    """The ranking models that the lists of a default comparison on ratings are set against."""
    taken = {variant.label for variant in beside}
    names = (*_baselines("ranking", data), *_QUICK_RANKERS, *_registered("ranking"))
    return [parse(name) for name in names if name not in taken]


def _baselines(task: str, data: Dataset) -> tuple[str, ...]:
    return (*BASELINES[task], *["trending"] * (task == "ranking" and data.has_dates))


def _default(task: str) -> list[str]:
    return [*_SHORT_LIST[task], *_registered(task)]


def _registered(task: str) -> list[str]:
    return suited([name for name in registry.names() if name not in registry.BUILT_IN], task)
