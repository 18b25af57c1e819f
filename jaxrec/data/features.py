"""Item attributes and context as rows of (index, value), the input of a factorisation machine."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset
from jaxrec.data.io.table import Column, as_cells
from jaxrec.data.io.values import as_categories, as_numbers, as_text
from jaxrec.data.team import ALONE, Team

MOST_LABELS = 8  # of one attribute for one item; the commonest are kept
MOST_DEVIATIONS = 10.0  # so that one wild number cannot swamp a score


class Features(NamedTuple):
    """Sparse features in a fixed number of positions. An empty position has value 0.

    Attributes:
        index: int32 (n, F), into a table of `len(names)` features.
        value: float32 (n, F).
        field: the column behind each of the F positions.
        names: one for each feature, such as "genre=Comedy".
    """

    index: np.ndarray  # type: ignore[assignment]
    value: np.ndarray
    field: tuple[str, ...]
    names: tuple[str, ...]


def _moments(numbers: np.ndarray, team: Team = ALONE) -> tuple[float, float]:
    known = numbers[~np.isnan(numbers)]
    count = max(team.total(len(known)), 1)
    mean = team.total(known.sum()) / count
    return float(mean), float(np.sqrt(team.total(np.sum((known - mean) ** 2)) / count)) or 1.0


def _standardised(numbers: np.ndarray, mean: float, deviation: float) -> np.ndarray:
    return np.nan_to_num(np.clip((numbers - mean) / deviation, -MOST_DEVIATIONS, MOST_DEVIATIONS))


def _plain(labels: pd.Index) -> pd.Index:
    return labels.str.casefold().str.removesuffix(".0")


def _label_table(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each item's labels as positions in a sorted list, padded with -1, and that list."""
    column = column.cat.remove_unused_categories()
    codes, categories = column.cat.codes.to_numpy(), pd.Series(column.cat.categories, dtype="str")
    parts = categories.str.split("|").explode().str.strip() if len(categories) else categories
    pairs = parts[parts != ""].rename("label").rename_axis("category").reset_index().drop_duplicates()
    label, labels = pd.factorize(pairs["label"], sort=True)
    category = pairs["category"].to_numpy()
    uses = np.bincount(label, np.bincount(codes[codes >= 0], minlength=len(categories))[category])
    order = np.lexsort((label, -uses[label], category))
    category, label = category[order], label[order]
    place = np.arange(len(label)) - np.searchsorted(category, category)
    fits = place < MOST_LABELS
    table = np.full((len(categories) + 1, place[fits].max(initial=-1) + 1), -1)  # the last row is for missing cells
    table[category[fits], place[fits]] = label[fits]
    return table[codes], labels.tolist()


def item_features(data: Dataset) -> Features:
    """Features for each of `data.item_slots` items: labels with value 1, numbers standardised, free text left out."""
    indices, values = [np.zeros((len(data.item_ids), 0), int)], [np.zeros((len(data.item_ids), 0))]
    field: list[str] = []
    names: list[str] = []
    for name, column in () if data.items is None else data.items.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            table, labels = _label_table(column)
            indices.append(len(names) + np.maximum(table, 0))
            values.append((table >= 0).astype(float))
            names += [f"{name}={label}" for label in labels]
        elif pd.api.types.is_float_dtype(column):
            numbers = column.to_numpy()
            indices.append(np.full((len(column), 1), len(names)))
            values.append(_standardised(numbers, *_moments(numbers))[:, None])
            names.append(name)
        else:
            continue
        field += [name] * indices[-1].shape[1]
    spare = ((0, data.item_slots - len(data.item_ids)), (0, 0))
    index, value = np.pad(np.hstack(indices), spare), np.pad(np.hstack(values), spare)
    return Features(index.astype(np.int32), value.astype(np.float32), tuple(field), tuple(names))


def item_text(data: Dataset) -> pd.Series:
    """Each item's free text and labels joined by spaces, in the order of `item_ids`; "" where it has none."""
    text = pd.Series([""] * len(data.item_ids), dtype="str")
    for _, column in () if data.items is None else data.items.items():
        if not pd.api.types.is_float_dtype(column):
            words = as_text(Column(as_cells(column), str)).str.replace("|", " ", regex=False)
            text = (text + " " + words).str.strip()
    return text


@dataclasses.dataclass(frozen=True)
class ContextCoder:
    """Numbers the context values seen in training. Each field's first index stands for an unknown value.

    Attributes:
        fields: the context columns, in order.
        labels: the values seen in each categorical field.
        scales: the mean and deviation of each numeric field.
    """

    fields: tuple[str, ...] = ()
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    scales: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        labels, scales = {}, {}
        for name, column in () if data.context is None else data.context.items():
            if pd.api.types.is_float_dtype(column):
                scales[name] = _moments(column.to_numpy(), data.team)
            else:
                labels[name] = data.team.distinct(map(str, column.dropna().unique()))
        return cls(() if data.context is None else tuple(data.context), labels, scales)

    @property
    def numeric(self) -> tuple[str, ...]:
        return tuple(name for name in self.fields if name in self.scales)

    @property
    def names(self) -> tuple[str, ...]:
        """One for each index."""
        names: list[str] = []
        for name in self.fields:
            names.append(f"{name}=(unknown)")
            names += [name] if name in self.scales else [f"{name}={label}" for label in self.labels[name]]
        return tuple(names)

    @property
    def size(self) -> int:
        return sum(map(self._span, self.fields))

    def _span(self, name: str) -> int:
        return 2 if name in self.scales else 1 + len(self.labels[name])

    def encode(self, frame: pd.DataFrame | None, n: int) -> tuple[np.ndarray, np.ndarray]:
        """int32 indices and float32 values, both (n, fields). A frame of one row applies to all n."""
        index, value = np.zeros((n, len(self.fields)), np.int32), np.ones((n, len(self.fields)), np.float32)
        start = 0
        for position, name in enumerate(self.fields):
            index[:, position] = start
            if frame is not None and name in frame:
                column = Column(as_cells(frame[name]), f"Context {name!r}, row {{}}".format)
                if name in self.scales:
                    numbers = as_numbers(column, None, allow_gaps=True)
                    index[:, position] += ~np.isnan(numbers)
                    value[:, position] = np.where(np.isnan(numbers), 1, _standardised(numbers, *self.scales[name]))
                else:
                    given = as_categories(column)
                    index[:, position] += np.append(self._places(name, given.categories) + 1, 0)[given.codes]
            start += self._span(name)
        return index, value

    def unseen(self, frame: pd.DataFrame | None) -> dict[str, list[str]]:
        """For each categorical field that has any, the values in `frame` that training never saw."""
        found = {}
        for name, column in () if frame is None else frame.items():
            if name in self.labels:
                given = as_categories(Column(as_cells(column), str)).categories
                if values := given[self._places(name, given) < 0].tolist():
                    found[name] = values
        return found

    def _places(self, name: str, values: pd.Index) -> np.ndarray:
        """Each value's place among the field's labels, or -1. Case or a final .0 counts only between labels."""
        labels = pd.Index(self.labels[name], dtype="str")
        places = labels.get_indexer(values)
        if (places >= 0).all():
            return places
        by_plain = pd.Series(np.arange(len(labels)), _plain(labels))
        by_plain = by_plain[~by_plain.index.duplicated(keep=False)]
        return np.where(places >= 0, places, by_plain.reindex(_plain(values), fill_value=-1))

    def to_json(self) -> dict[str, Any]:
        return {"fields": list(self.fields), "labels": self.labels, "scales": {k: [*v] for k, v in self.scales.items()}}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        scales = {name: (float(mean), float(deviation)) for name, (mean, deviation) in saved["scales"].items()}
        return cls(tuple(saved["fields"]), dict(saved["labels"]), scales)
