"""How a fitted model reads tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrec.data.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a fitted model remembers of its training table, so that it reads later ones alike.

    Attributes:
        context: the columns that tell one row of a pair from another, used or not. None if the file does not say.
        events: the weight of each kind of event.
        counts: whether the rows had weights and no ratings. A third column with no header then holds weights.
    """

    threshold: float | None = None
    time_unit: str | None = None
    context: Sequence[str] | None = None
    events: Mapping[str, float] | None = None
    counts: bool = False

    @classmethod
    def of(cls, data: Dataset) -> Reading:
        context = [] if data.context is None else list(data.context)
        counts = data.weight is not None and data.rating is None and data.threshold is None
        return cls(data.threshold, data.time_unit, context, dict(data.events) if data.events else None, counts)

    def options(self) -> dict[str, Any]:
        """Keywords for `read_rows`. The caller's own go on top of them."""
        remembered = {"time_unit": self.time_unit, "events": self.events, "counts": self.counts}
        return remembered | {"context_columns": tuple(self.context or ())}
