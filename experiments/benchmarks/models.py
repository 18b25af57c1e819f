"""Every model at its defaults, on the synthetic demo set at one size and at ten times it.

The warm time is the fit's. The other columns are warm seconds for the rest of a model's life.
"""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxrec
from experiments.benchmarks.race import Job, Race, Split

_LISTED_USERS = 1000


def _warm_seconds(work: Callable[[], Any]) -> float:
    work()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def life(split: Split, model: str) -> Job:
    files = [split.folder / f"{name}.csv" for name in ("train", "trust", "items")]
    load = functools.partial(jaxrec.load, *(path if path.exists() else None for path in files))
    data, test = load(), split.test

    def judge(fitted: jaxrec.Fitted) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model"
            steps = {
                "load": load,
                "predict": lambda: fitted.predict(test),
                f"{_LISTED_USERS} lists": lambda: fitted.recommend(fitted.user_ids[:_LISTED_USERS]),
                "evaluate": lambda: jaxrec.evaluate(fitted, test),
                "save": lambda: fitted.save(path),
                "restore": lambda: jaxrec.restore(path),
            }
            figures = {name: _warm_seconds(step) for name, step in steps.items()}
            figures["file MB"] = path.stat().st_size / 1e6
        metric, value = next(iter(jaxrec.evaluate(fitted, test).items()))
        return figures | {metric: value}

    return Job(lambda: jaxrec.fit(model, data), judge)


RACES = tuple(
    Race(f"life of {name}.", ("demo-x3", "demo-x30"), {name: functools.partial(life, model=name)}, {})
    for name in jaxrec.list_models().model
)
