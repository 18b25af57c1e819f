"""Every model, at its defaults, on every named data set that suits it.

Each data set and task has a small file of results, updated after every model, and the page is rebuilt from all such
files. So parts can run side by side or on other machines, and `--datasets=` with no name only rebuilds the page.
"""

import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from absl import flags

import jaxrec
from experiments.study import Study, main
from jaxrec.data.io.writing import write_table
from jaxrec.host.files import atomic_write
from jaxrec.reports import tables

# The heading, the deciding metric, and whether lower is better.
BOARDS = {
    "rating": ("Ratings", "rmse", True),
    "ranking": ("Top-10 lists", "ndcg@10", False),
    "click": ("Clicks", "rmse", True),
}
RANKED = ("filmtrust", "lastfm", "ml-100k", "ml-1m")
_RUN = ["seeds", "hardware", "software"]
QUICK_MODELS = ("mean", "bias", "popular", "als")
INTRODUCTION = """# Leaderboard

Every model at its default settings, on `jaxrec.split(data, test=0.2, seed=0)` of each named data set. Lists are
ranked over the whole catalogue, with every test row relevant. They cover four sets, since the networks take long on
the larger catalogues; `--tasks=ranking` adds the others. The best figure for each set is
in bold. A dash means that the model cannot run on that set, for a reason given at the end.
The figures in the manual for ml-1m come from a copy without times. Those for lastfm leave out its play counts.

```sh
python -m experiments.leaderboard
```

This page is that command's output. To learn whether a gap is more than chance, run `jaxrec compare` on the models."""


def run(study: Study, results: Path, models: Sequence[str] = (), tasks: Sequence[str] = ()) -> None:
    catalogue = jaxrec.list_models().set_index("model")["tasks"]
    if unknown := {*models} - {*catalogue.index} or {*tasks} - {*BOARDS}:
        raise jaxrec.UserError(f"There is no model or task {min(unknown)!r}.")
    catalogue = catalogue[list(models or study.pick(catalogue.index, quick=QUICK_MODELS))]
    for data in study.datasets():
        asked = tasks or [task for task in BOARDS if task != "ranking" or study.quick or data.name in RANKED]
        for task in (task for task in asked if task == data.task or (task, data.task) == ("ranking", "rating")):
            for model in catalogue.index[catalogue.str.contains(task)]:
                _add(results / f"{data.name}.{task}.csv", _entry(study, data, task, model))
    with atomic_write(results.with_suffix(".md")) as stream:
        stream.write((text := page(results)).encode())
    print(text)


def _entry(study: Study, data: jaxrec.Dataset, task: str, model: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"data": data.name, "task": task, "model": model, "seeds": study.repeats}
    try:
        comparison = study.measure(data.replace(weight=None), [model], task=task)
    except Exception as error:  # hours of other models should not be lost to one
        traceback.print_exc(file=sys.stderr)
        return entry | {"reason": f"It failed with {type(error).__name__}."}
    if model in comparison.skipped:
        return entry | {"reason": comparison.skipped[model]}
    row = comparison.table.set_index("model").loc[model]
    figures = {name: round(row[name], 7) for name in (*comparison.cells[0].metrics, f"{comparison.metric}_sd")}
    machine = {name: comparison.about[name] for name in ("hardware", "software")}
    return entry | figures | {**machine, "reason": ""}


def _add(path: Path, entry: dict[str, Any]) -> None:
    earlier = pd.read_csv(path).to_dict("records") if path.exists() else []
    write_table(pd.DataFrame([*(row for row in earlier if row["model"] != entry["model"]), entry]), path)


def page(results: Path) -> str:
    if not (files := sorted(results.glob("*.csv"))):
        raise jaxrec.UserError(f"There are no results in {results} to make a page from.")
    entries = pd.concat(map(pd.read_csv, files), ignore_index=True)
    ran, parts = entries[entries["reason"].isna()], [INTRODUCTION]
    for task, (heading, metric, lower) in BOARDS.items():
        if (ran["task"] == task).any():
            parts += _board(entries[entries["task"] == task], heading, metric, lower)
    runs = ran.groupby(_RUN)["data"].agg(_joined).reset_index()
    parts += ["## Method", "Figures are means over the seeds.", tables.markdown_table(runs[["data", *_RUN]])]
    if len(ran) < len(entries):
        reasons = entries.groupby("reason").agg({"model": _joined, "data": _joined}).reset_index()
        parts += ["## What could not run", tables.markdown_table(reasons[["model", "data", "reason"]])]
    return "\n\n".join(parts) + "\n"


def _board(entries: pd.DataFrame, heading: str, metric: str, lower: bool) -> list[str]:
    """The metric, with models in order of their mean place."""
    values, reasons = (entries.pivot(index="model", columns="data", values=name) for name in (metric, "reason"))
    values = values.round(4)
    order = values.rank(ascending=lower, pct=True).mean(axis=1).sort_values(kind="stable").index
    cells = values.map(lambda figure: "" if pd.isna(figure) else f"{figure:.4f}").mask(reasons.notna(), "–")
    cells = cells.mask(values == (values.min() if lower else values.max()), "**" + cells + "**")
    title = f"## {heading}: test {tables.title(metric)}, {'lower' if lower else 'higher'} is better"
    return [title, tables.markdown_table(cells.loc[order].reset_index()).replace(r"\*\*", "**")]


def _joined(names: pd.Series) -> str:
    return ", ".join(sorted(set(names)))


if __name__ == "__main__":
    models = flags.DEFINE_list("models", [], "Only these models.")
    tasks = flags.DEFINE_list("tasks", [], "Only these tasks.")
    results = flags.DEFINE_string("results", "docs/leaderboard", "The folder of results. The page is this plus .md.")

    def start(study: Study) -> None:
        run(study, study.pick(Path(results.value), quick=study.out / "leaderboard"), models.value, tasks.value)

    main(start, "leaderboard", [name for name in jaxrec.datasets.names() if name != "demo"], repeats=1)
