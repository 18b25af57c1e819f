"""What a report is made from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd


class Contents(NamedTuple):
    """A comparison's results as plain values. The frames are those that `Comparison` describes.

    Attributes:
        heading: the data, the task and the split.
        metric: the one that decides.
        shown: the metrics for the main table, `metric` first.
        settings: what each model's first fit says of itself.
        lists: the results of the same fits' lists, or None.
    """

    heading: str
    metric: str
    lower_is_better: bool
    shown: Sequence[str]
    table: pd.DataFrame
    by_activity: pd.DataFrame
    curves: pd.DataFrame
    verdict: str
    notes: Sequence[str]
    about: Mapping[str, Any]
    settings: Mapping[str, Mapping[str, Any]]
    lists: Contents | None
