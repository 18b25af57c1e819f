"""How a fitted model reads tables."""

import dataclasses
from collections.abc import Sequence

from jaxrec.data.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a fitted model remembers of its training table, so that it reads later ones alike.

    Attributes:
        context: the columns that tell one row of a pair from another, used or not. None if the file does not say.
    """

    threshold: float | None = None
    time_unit: str | None = None
    context: Sequence[str] | None = None

    @classmethod
    def of(cls, data: Dataset) -> "Reading":
        return cls(data.threshold, data.time_unit, [] if data.context is None else list(data.context))
