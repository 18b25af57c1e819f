"""From what a user asks for to a checked model, task, config and training set."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import ContextCoder
from jaxrec.data.filters import dislikes, relevant_rows, rule_out, with_positive_weights
from jaxrec.data.io.loading import read_rows
from jaxrec.data.repeats import merged
from jaxrec.data.splits import repeating
from jaxrec.data.validation import Validation
from jaxrec.errors import UnsuitableData, UserError
from jaxrec.models.config import suggest
from jaxrec.models.contract import INPUTS, TASKS, Model
from jaxrec.serving import lookup
from jaxrec.serving.reading import Reading

_FAR = 4  # from 0, in widths of the rating scale
_HOW_TO_GIVE = {
    "trust": "trust links. Give them with trust= or --trust",
    "reviews": "reviews. Give them in a column named review",
    "items": "item attributes. Give them with items= or --items",
    "context": "context. Name its columns with context= or --context",
    "timestamps": "times. Give them in a column named timestamp",
    "weights": "weights. Give them in a column named weight",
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


def training_data(model: Model, config: Any, task: str, data: Dataset) -> Dataset:
    """What the model is given: only the inputs that it uses, and no trace of other ids. Times stay, for validation."""
    liked = only_likes(data) if task == "ranking" else data.replace(unmerged=None)
    return only_used(model, config, liked, keep=("timestamps",)).compact(listable=True)


def validation_of(
    given: Any, data: Dataset, task: str, seed: int, repeats: bool, reading: Reading, offset: float
) -> Validation:
    """What the argument `validation` asks for. A table is read as the training table was, and put in its indices."""
    if given is None or (isinstance(given, str) and not Path(given).suffix and not Path(given).exists()):
        return Validation(data.unmerged or data, task, seed, repeats, asked=given)
    coder, predicts = ContextCoder.fit(data), task != "ranking"
    options = {"context": coder.fields, "numeric": coder.numeric, "need_rating": predicts, **reading.options()}
    rows = merged(read_rows(given, skip=("review",), **options))
    if len(rows) and not predicts:
        rows = rows.rows(relevant_rows(rows, None, reading.threshold))
    if not len(rows):
        raise UserError(f"The validation table has no {'rows' if predicts else 'likes'}.")
    if predicts and (overlap := data.total(np.count_nonzero(repeating(data, rows, task)))):
        warnings.warn(f"{overlap:,} validation rows are also training rows, which flatters the figure.", stacklevel=5)
    user = lookup.positions(data.user_ids, rows.user_ids, data.user_slots - 1)[rows.user]
    item = lookup.positions(data.item_ids, rows.item_ids, data.item_slots - 1)[rows.item]
    table = Dataset(data.user_ids, data.item_ids, user, item, rows.labels - offset, rows.timestamp, None, rows.context)
    return Validation(data.unmerged or data, task, seed, repeats, table=table)


def as_validated(data: Dataset, validation: Validation) -> Dataset:
    """`data`, marked with how its lists are validated, since that decides whether recency and trends can matter."""
    way = validation.way if validation.task == "ranking" or validation.is_given else data.split_by
    return data.replace(split_by=way, unmerged=data.unmerged and data.unmerged.replace(split_by=way))


def unused_notes(model: Model, task: str, data: Dataset) -> list[str]:
    """What the data has and this fit will not learn from. Times go unsaid, since most models have no use for them."""
    rows = data.unmerged or data
    given = [name for name, field in INPUTS.items() if getattr(rows, field) is not None and name != "timestamps"]
    unused = [name for name in given if name not in model.uses]
    notes = [f"{model.name} does not use the {' or '.join(unused)} given."] if unused else []
    if task == "ranking" and data.task == "rating" and data.threshold is None:
        notes.append("For ranking, a low rating counts as a choice like any other. A threshold rules such rows out.")
    return notes


def only_likes(data: Dataset) -> Dataset:
    """`data` with the rows that cannot be likes ruled out."""
    if not (data := with_positive_weights(data)).size:
        raise UnsuitableData(f"No weight in {data.name} is above 0, so there is no like to learn lists from.")
    if data.scale[0] > 0 or not data.team.total(int((low := dislikes(data.labels, data.scale)).any())):
        return data
    liked = rule_out(data, low).replace(rating=None)
    if not liked.size:
        raise UnsuitableData(f"No rating in {data.name} is above 0, so there is no like to learn lists from.")
    return liked


def rating_offset(data: Dataset, task: str) -> float:
    """What to take from ratings far from 0, whose differences float32 would lose. They then lie as 1 to 5 do."""
    low, high = data.scale
    is_far = task == "rating" and min(abs(low), abs(high)) > _FAR * (high - low)
    return low - (high - low) / 4 if is_far else 0.0


def only_used(model: Model, config: Any, data: Dataset, keep: tuple[str, ...] = ()) -> Dataset:
    """`data` without the inputs that the model does not use. Refuses data that lacks a need."""
    for need in model.needs:
        if need not in model.switches or getattr(config, model.switches[need]) != 0:
            _require(model, need, data)
    unused = {field: None for name, field in INPUTS.items() if name not in (*model.uses, *keep)}
    return data.replace(**unused, unmerged=data.unmerged and data.unmerged.replace(**unused))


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
