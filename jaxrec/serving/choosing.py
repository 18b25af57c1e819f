"""The model of choices behind the lists of a model of ratings or clicks. `jaxrec.models.choice` has the maths."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np
from scipy import sparse

from jaxrec.data.filters import dislikes
from jaxrec.models import choice
from jaxrec.models.contract import Trained
from jaxrec.serving.history import History


class Choices(NamedTuple):
    """A list's score is that of `trained`, plus `weight` × (prediction − `mean`). `deviation` is the ratings'."""

    trained: Trained
    mean: float
    deviation: float
    weight: float


@dataclasses.dataclass(frozen=True, eq=False)
class Chooser:
    """`Choices`, made when first needed, so that a model that never lists pays nothing for them.

    Attributes:
        derived: whether they follow from the model's history alone, and so need no saving.
    """

    make: Callable[[], Choices]
    derived: bool = False

    @classmethod
    def of(cls, choices: Choices) -> Self:
        return cls(functools.partial(Choices, *choices))

    @classmethod
    def from_history(
        cls, history: History, item_slots: int, task: str, scale: tuple[float, float], offset: float
    ) -> Self | None:
        """None for ranking, where the model itself says what a user would choose."""
        make = functools.partial(_estimate, history, item_slots, task, scale, offset)
        return None if task == "ranking" else cls(make, derived=True)

    @functools.cached_property
    def choices(self) -> Choices:
        made = self.make()
        return made._replace(trained=made.trained._replace(params=jax.device_put(made.trained.params)))


def _estimate(history: History, item_slots: int, task: str, scale: tuple[float, float], offset: float) -> Choices:
    rows = history.all_rows()
    if "rating" in rows:
        rating, liked = rows["rating"], ~dislikes(rows["rating"] + np.float64(offset), scale)
    else:  # a format 1 file of a model that cannot fold users in
        rating, liked = np.array(scale), np.ones(len(rows["item"]), bool)
    entries = liked.astype(np.float32), rows["item"], np.append(0, np.cumsum(history.length))
    trained = choice.estimate(sparse.csr_array(entries, shape=(len(history.length), item_slots)))
    mean, deviation = float(rating.mean(dtype=np.float64)), float(rating.std(dtype=np.float64)) or 1.0
    return Choices(trained, mean, deviation, choice.PREDICTION_WEIGHT[task] / deviation)
