"""From what a user asks for to a checked model, task, config and training set."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.errors import UnsuitableData, UserError
from jaxrec.models.config import configure, suggest
from jaxrec.models.contract import TASKS, Model

INPUTS = {"trust": "trust", "reviews": "review", "items": "items", "context": "context", "timestamps": "timestamp"}
_HOW_TO_GIVE = {
    "trust": "trust links. Give them with trust= or --trust",
    "reviews": "reviews. Give them in a column named review",
    "items": "item attributes. Give them with items= or --items",
    "context": "context. Name its columns with context= or --context",
    "timestamps": "times. Give them in a column named timestamp",
}


def choose_task(model: Model, data: Dataset, task: str | None) -> str:
    """`task`, or else the data's own if the model supports it, or else one that the model does."""
    if not data.size:
        raise UserError(f"{data.name} has no rows to learn from.")
    if task is not None and task not in TASKS:
        raise UserError(f"There is no task {task!r}. {suggest(task, TASKS)}")
    chosen = task or (data.task if data.task in model.tasks else model.tasks[0])
    if chosen not in model.tasks:
        raise UnsuitableData(f"{model.name} does not do the {chosen} task. It does: {', '.join(model.tasks)}.")
    if chosen == "click" and data.task != "click":
        raise UnsuitableData(f"The click task needs ratings of 0 and 1, or of -1 and 1, and {data.name} has not.")
    if chosen == "rating" and data.task == "ranking" and (task is None or data.rating is None):
        lack = "has no ratings" if data.rating is None else "has the same rating in every row"
        raise UnsuitableData(f"{model.name} predicts ratings, and {data.name} {lack}. Use a ranking model.")
    return chosen


def choose_config(model: Model, task: str, preset: str | None, changes: Mapping[str, Any]) -> Any:
    if preset not in (None, "default", *model.presets):
        raise UserError(f"{model.name} has no preset {preset!r}. {suggest(str(preset), ['default', *model.presets])}")
    layers = {**model.task_defaults.get(task, {}), **model.presets.get(preset or "default", {}), **changes}
    try:
        return configure(model.config, layers)
    except UserError as error:
        raise UserError(f"{model.name}: {error}") from None


def training_data(model: Model, config: Any, task: str, data: Dataset) -> Dataset:
    """What the model is given: only what it uses, with no trace of other ids."""
    data = only_used(model, config, data)
    if task == "ranking" and data.task == "click":
        data = data.rows(data.labels > 0).replace(rating=None)
    return _scramble_items(data.compact())


def only_used(model: Model, config: Any, data: Dataset) -> Dataset:
    """`data` without the inputs that the model does not use. Refuses data that lacks a need."""
    for need in model.needs:
        if getattr(config, f"{need}_weight", None) != 0:
            _require(model, need, data)
    return data.replace(**{field: None for name, field in INPUTS.items() if name not in model.uses})


def _require(model: Model, need: str, data: Dataset) -> None:
    if getattr(data, INPUTS[need]) is None:
        raise UnsuitableData(f"{model.name} needs {_HOW_TO_GIVE[need]}.")
    if need == "trust" and data.trust is not None:
        rated = data.user_counts > 0
        if not rated[data.trust.truster].any() and not rated[data.trust.trustee].any():
            raise UnsuitableData(
                f"{model.name} needs trust links, and none of the {len(data.trust.truster):,} given names a user who "
                "has ratings. Check that the two tables spell their ids alike."
            )


def _scramble_items(data: Dataset) -> Dataset:
    """Renumbers items by a golden-ratio stride. Ties go to the lower index, and sorted ids often track popularity."""
    count = len(data.item_ids)
    stride = next(step for step in range(int(0.618 * count) + 1, 2 * count + 2) if math.gcd(step, count) == 1)
    order = np.arange(1, count + 1) * stride % count
    renumbered = np.empty(count, np.int32)
    renumbered[order] = np.arange(count)
    items = None if data.items is None else data.items.iloc[order].reset_index(drop=True)
    return data.replace(item_ids=data.item_ids[order], item=renumbered[data.item], items=items)
