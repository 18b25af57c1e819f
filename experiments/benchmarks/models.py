"""Every model's life at its defaults, in Python and by commands, on the synthetic demo set at two sizes.

The cold and warm times are the fit's. Each later step has a first and a second time, and peak memory covers them all.
Early stopping makes a default fit's work vary, so "growth" times a fixed amount of it, on much larger sets.
"""

import dataclasses
import functools
import json
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jaxrec
from experiments.benchmarks.commands import run_line
from experiments.benchmarks.race import Job, Race, Split, peak_gib
from jaxrec.models import registry

_LISTED_USERS = 1000
_TRAIN = (
    "train --model={model} --ratings={data}/train.csv --trust={data}/trust.csv --items={data}/items.csv"
    " --out={work}/model"
)
_LATER_LINES = {
    "predict": "predict --load={work}/model --pairs={data}/test.csv --out={work}/predictions.csv",
    "recommend": "recommend --load={work}/model --users={work}/users.csv --out={work}/lists.csv",
    "evaluate": "evaluate --load={work}/model --test={data}/test.csv --json",
}


def _timed(steps: Mapping[str, Callable[[], Any]], path: Path) -> dict[str, float]:
    """Each step's times, the size of the saved model, and the main metric that the step "evaluate" gives."""
    figures, results = {}, {}
    for name, step in steps.items():
        for turn in ("cold", "warm"):
            started = time.perf_counter()
            results[name] = step()
            figures[f"{name} {turn}"] = time.perf_counter() - started
    metric, value = next(iter(results["evaluate"].items()))
    return figures | {"peak GiB": peak_gib(), "file MB": path.stat().st_size / 1e6, metric: value}


def _load(split: Split) -> jaxrec.Dataset:
    return jaxrec.load(*(split.folder / f"{name}.csv" for name in ("train", "trust", "items")))


def in_python(split: Split, model: str) -> Job:
    data, test = _load(split), split.test

    def judge(fitted: jaxrec.Fitted) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model"
            steps = {
                "load": lambda: _load(split),
                "predict": lambda: fitted.predict(test),
                "recommend": lambda: fitted.recommend(fitted.user_ids[:_LISTED_USERS]),
                "evaluate": lambda: jaxrec.evaluate(fitted, test),
                "save": lambda: fitted.save(path),
                "restore": lambda: jaxrec.restore(path),
            }
            return _timed(steps, path)

    return Job(lambda: jaxrec.fit(model, data), judge, most_repeats=1)


def by_commands(split: Split, model: str) -> Job:
    work = tempfile.TemporaryDirectory()
    split.train.user.drop_duplicates()[:_LISTED_USERS].to_csv(Path(work.name) / "users.csv", index=False)

    def run(line: str) -> Any:
        printed = run_line(line, model=model, data=split.folder, work=work.name)
        return json.loads(printed) if "--json" in line else printed

    steps = {name: functools.partial(run, line) for name, line in _LATER_LINES.items()}
    return Job(lambda: run(_TRAIN), lambda _: _timed(steps, Path(work.name) / "model"), most_repeats=1)


def fixed_work(split: Split, model: str) -> Job:
    """One epoch of each stage, with nothing left for validation rows to choose."""
    data, found = _load(split), registry.get(model)
    fields = dataclasses.asdict(found.config)
    settings = {name: 1 for name in fields if name.endswith("epochs")} | (
        {"patience": 0} if "patience" in fields else {}
    )
    settings |= {name: values[-1 if name == "text_weight" else 0] for name, values in found.choices.items()}
    return Job(lambda: jaxrec.fit(model, data, **settings), most_repeats=1)


_KINDS = (
    ("life of {} in Python", in_python, ("demo-x3", "demo-x30")),
    ("life of {} by commands", by_commands, ("demo-x3", "demo-x30")),
    ("growth of {} in a fixed fit", fixed_work, ("demo-x100", "demo-x1000")),
)
RACES = tuple(
    Race(title.format(name), datasets, {name: functools.partial(job, model=name)}, {})
    for title, job, datasets in _KINDS
    for name in jaxrec.list_models().model
    if (name, job) != ("auto", fixed_work)  # it plans its work by the data's size
)
