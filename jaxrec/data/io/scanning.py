"""Data that is read only when a fit needs it, so that each process of a cluster can read its own share."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.io.formats.parquet import parquet_sizes
from jaxrec.data.io.loading import load, load_between
from jaxrec.data.team import Team


@dataclasses.dataclass(frozen=True)
class Scan:
    """Made by `scan`."""

    ratings: Any
    arguments: Mapping[str, Any]


def scan(ratings: Any, trust: Any = None, **options: Any) -> Scan:
    """What `load` takes, left for `fit` to read. On several machines, each may then read only its share of it.

    Example:
        >>> jaxrec.fit("popular", jaxrec.scan({"user": ["ann"], "item": ["tea"]}), progress=False)
        <popular for ranking: 1 users, 1 items>
    """
    return Scan(ratings, {"trust": trust, **options})


def read_share(source: Any, team: Team) -> Dataset:
    """This process's rows of a `Scan`, or of what `load` takes. Only Parquet is read in part; the rest is cut."""
    ratings, arguments = (source.ratings, source.arguments) if isinstance(source, Scan) else (source, {})
    if team.size == 1:
        return load(ratings, **arguments)
    differ = "The processes were given different data. Give each of them the same files, with all the rows."
    path = Path(os.path.expanduser(ratings)) if isinstance(ratings, str | os.PathLike) else None  # noqa: PTH111
    sizes = team.agreed(lambda: path and parquet_sizes(path), lambda sizes: sizes, differ)
    if sizes:
        return load_between(team, ratings, **arguments)
    data = team.agreed(lambda: load(ratings, **arguments), lambda data: data.fingerprint, differ)
    return data.rows(np.r_[team.span(len(data))]).replace(team=team)
