"""Timing contestants on one split, each in a fresh process, with accuracy and peak memory beside the time.

A contestant is a module-level function from a `Split` to a `Job`, or a `partial` of one. It imports its library
inside the function, since peers run in an environment of their own that has neither jaxrec nor absl. A benchmark
module lists its `RACES`, and `python -m experiments.benchmarks --peers=PYTHON --only=MODULE` runs them.
"""

import functools
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_SECONDS_WORTH_REPEATING = 12


class Split:
    """A folder with train.csv and test.csv, and perhaps trust.csv and items.csv."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @functools.cached_property
    def train(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "train.csv")

    @functools.cached_property
    def test(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "test.csv")

    def optional(self, name: str) -> pd.DataFrame | None:
        """The "trust" or "items" table, if there is one."""
        return pd.read_csv(path) if (path := self.folder / f"{name}.csv").exists() else None

    def rmse(self, predictions: Any) -> dict[str, float]:
        """For predictions of every test row, clipped to the training scale."""
        clipped = np.clip(np.asarray(predictions), self.train.rating.min(), self.train.rating.max())
        return {"rmse": float(np.sqrt(np.mean((clipped - self.test.rating.to_numpy()) ** 2)))}

    def ndcg(self, lists: pd.DataFrame) -> dict[str, float]:
        """NDCG@10 of `user, rank, item` rows, over the test users that they cover."""
        lists, test = (table.astype({"user": str, "item": str}) for table in (lists, self.test))
        test, discount = test[test.user.isin(set(lists.user))], 1 / np.log2(np.arange(10) + 2)
        hits = lists.merge(test[["user", "item"]].drop_duplicates())
        gain = pd.Series(discount[hits["rank"] - 1]).groupby(hits.user.to_numpy()).sum()
        ideal = test.groupby("user").item.nunique().clip(upper=10).map(lambda n: discount[:n].sum())
        return {"ndcg@10": float((gain / ideal).fillna(0).mean())}


class Job(NamedTuple):
    """`work` is timed. `judge` takes its result and gives figures to show beside the time."""

    work: Callable[[], Any]
    judge: Callable[[Any], Mapping[str, float]] = lambda result: {}
    most_repeats: int = 5


Contestant = Callable[[Split], Job]


class Race(NamedTuple):
    """Contestants by the names to show. The ratio is each one's warm time over that of the first of `ours`."""

    title: str
    datasets: Sequence[str]
    ours: Mapping[str, Contestant]
    peers: Mapping[str, Contestant]


def peak_gib() -> float:
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak / (2**30 if sys.platform == "darwin" else 2**20)


def _measure(job: Job, compiles: bool) -> dict[str, float]:
    times: list[float] = []
    while len(times) <= compiles or (
        len(times) <= job.most_repeats and sum(times[compiles:]) < _SECONDS_WORTH_REPEATING
    ):
        result = None
        started = time.perf_counter()
        result = job.work()
        times.append(time.perf_counter() - started)
    return {"cold s": times[0], "warm s": min(times), "peak GiB": peak_gib(), **job.judge(result)}


def run(race: Race, folder: Path, peers: str | None) -> pd.DataFrame:
    """One row a contestant. Cold is the first call with an empty compile cache, and warm the best of the repeats."""
    rows = []
    for name, contestant in {**race.ours, **(race.peers if peers else {})}.items():
        ours = name in race.ours
        python = sys.executable if ours or peers is None else peers
        with tempfile.TemporaryDirectory() as scratch:
            report, call = Path(scratch) / "report.json", functools.partial(contestant)
            cache = {"JAX_COMPILATION_CACHE_DIR": scratch, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
            arguments = [call.func.__module__, call.func.__name__, json.dumps(call.keywords)]
            arguments += [str(folder), str(int(ours)), str(report)]
            done = subprocess.run(
                [python, "-m", __name__, *arguments], env=os.environ | cache, capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(f"{name} failed in {race.title!r}:\n{done.stderr}")
            rows.append({"work": race.title, "data": folder.name, "who": name, **json.loads(report.read_text())})
    table = pd.DataFrame(rows)
    return table.assign(ratio=table["warm s"] / table["warm s"][0])


if __name__ == "__main__":
    module, function, keywords, folder, compiles, report = sys.argv[1:]
    job = getattr(importlib.import_module(module), function)(Split(Path(folder)), **json.loads(keywords))
    Path(report).write_text(json.dumps(_measure(job, compiles == "1")))
