"""What the experiment scripts share: flags, comparisons, sweeps, plots and tables.

A script is one function of a `Study`:

    def run(study: Study) -> None:
        for data in study.datasets():
            study.compare(f"Rivals on {data.name}", data, ["nn-mf-tr:paper", "nn-mf-tr", "als"], folds=5)
            grid = {"reg": study.pick([0.001, 0.01, 0.1], quick=[0.01, 0.1]), "rank": [10, 30]}
            swept = study.sweep(f"Penalty and rank on {data.name}", data, "nn-mf-tr:paper", grid)
            study.heatmap(f"Penalty and rank on {data.name}", swept, "reg", "rank", "rmse")
            study.lines(f"Time on {data.name}", swept, "rank", "fit_seconds", by="reg")

    if __name__ == "__main__":
        main(run, "nn_mf_tr", datasets=["filmtrust", "ciaodvd"])

`python -m experiments.nn_mf_tr` then takes `--datasets`, `--repeats`, `--out` and `--quick`, beside any absl flags of
its own. Tables go to standard output as Markdown. Reports, CSV files and plots go in `OUT/NAME`, named by their
titles. Each finished fit is kept there too, so repeating a command only does what is missing, and a fit that two
studies share runs once. A test can call `run(Study(tmp_path, quick=True))`.

A sweep reports test figures, to show how a setting matters. To choose a setting, use `jaxrec.tune` or `trials=`.
"""

import contextlib
import dataclasses
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from absl import app, flags
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxrec
from jaxrec.data.io.writing import write_table
from jaxrec.evaluation.results import Comparison
from jaxrec.host.files import atomic_write
from jaxrec.reports import charts, tables

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Study:
    """One run of a script.

    Attributes:
        out: the folder for everything it writes.
        names: the data sets asked for.
        repeats: seeds for each model on each split.
        quick: whether this is only a check that the script runs, on a small synthetic set.
    """

    out: Path
    names: Sequence[str] = ("demo",)
    repeats: int = 1
    quick: bool = False

    def pick(self, full: Value, quick: Value) -> Value:
        """A grid or a setting, by mode. Each new rank or layer count costs a compile, so keep quick ones few."""
        return quick if self.quick else full

    def load(self, name: str) -> jaxrec.Dataset:
        """A named set or, in quick mode, a small demo set with trust, reviews, attributes and context."""
        return jaxrec.datasets.demo(users=100, items=90, rows=2400) if self.quick else jaxrec.datasets.load(name)

    def datasets(self) -> Iterator[jaxrec.Dataset]:
        """Each set asked for. Quick mode has one."""
        return map(self.load, self.pick(self.names, quick=self.names[:1]))

    def measure(self, data: jaxrec.Dataset, models: Any, **options: Any) -> Comparison:
        """`jaxrec.compare` with this study's seeds and kept fits. It prints no table.

        `models` may be a dict from labels to variants, such as `{"as published": "conf-smf:paper:rank=5"}`. The
        result has `.table`, `.results`, `.by_activity` (see `activity=`), `.curves` and `.cells`.
        """
        return jaxrec.compare(data, models, **{"seeds": self.repeats, "checkpoint": self.out / "cells", **options})

    def compare(self, title: str, data: jaxrec.Dataset, models: Any, **options: Any) -> Comparison:
        """`measure`, then prints the table and the verdict, and writes the reports."""
        comparison = self.measure(data, models, **options)
        comparison.save(self._path(title))
        parts = [
            f"## {title}",
            (contents := comparison.contents()).heading,
            tables.markdown_table(tables.summary(contents)),
        ]
        print(*parts, comparison.verdict, *comparison.notes, sep="\n\n", end="\n\n", flush=True)
        return comparison

    def sweep(
        self, title: str, data: jaxrec.Dataset, model: str, grid: Mapping[str, Sequence[Any]], **options: Any
    ) -> pd.DataFrame:
        """One row for each point of `grid`: its fields, each metric with its `_sd`, and `fit_seconds`.

        `model` may carry changes, as "cfm:paper". A point that diverges has NaN. Prints the deciding metric.
        """
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        labels = [":".join([model, *(f"{field}={value}" for field, value in point.items())]) for point in points]
        comparison = self.measure(data, labels, **options)
        columns = [name + end for name in comparison.cells[0].metrics for end in ("", "_sd")] + ["fit_seconds"]
        found = comparison.table.set_index("model").reindex(labels)[columns].reset_index(drop=True)
        swept = pd.concat([pd.DataFrame(points), found], axis=1)
        self.table(title, swept, show=[*grid, comparison.metric, f"{comparison.metric}_sd", "fit_seconds"])
        return swept

    def table(self, title: str, frame: pd.DataFrame, show: Sequence[str] | None = None) -> None:
        """Prints a frame, or its columns `show`, and writes all of it as CSV. The index is left out."""
        write_table(frame.map(lambda cell: str(cell) if isinstance(cell, tuple) else cell), self._path(title, ".csv"))
        shown = (frame if show is None else frame[list(show)]).map(_number)
        print(f"## {title}\n\n{tables.markdown_table(shown)}\n", flush=True)

    def lines(
        self, title: str, frame: pd.DataFrame, x: str, y: str | Sequence[str], by: str | None = None, log: bool = False
    ) -> Path:
        """Plots the mean of each column `y` against `x`, with a line for each value of `by`. `log` is for `x`."""
        columns = [y] if isinstance(y, str) else list(y)
        with self.plot(title) as axes:
            for value, part in [(None, frame)] if by is None else frame.groupby(by, sort=False):
                means = part.groupby(x, sort=pd.api.types.is_numeric_dtype(part[x]))[columns].mean()
                group = [] if by is None else [value if isinstance(value, str) else f"{by} = {_number(value)}"]
                for column in columns:
                    label, line = ", ".join(group + [column] * (len(columns) > 1)), means[column].dropna()
                    places = line.index if pd.api.types.is_numeric_dtype(line.index) else line.index.map(str)
                    axes.plot(places, line, marker="o" if len(line) < 15 else None, markersize=4, label=label)
            axes.set(xlabel=x, ylabel=tables.title(columns[0]) if len(columns) == 1 else "")
            if log:
                axes.set_xscale("log")
            if by is not None or len(columns) > 1:
                axes.legend()
        return self._path(title, ".png")

    def heatmap(self, title: str, frame: pd.DataFrame, x: str, y: str, value: str) -> Path:
        """Plots `value` over the grid of `x` and `y`, with each figure written in its square."""
        grid = frame.pivot_table(index=y, columns=x, values=value, dropna=False)
        with self.plot(title) as axes:
            image = axes.imshow(grid, cmap="viridis", origin="lower", aspect="auto")
            for (row, column), figure in np.ndenumerate(grid.to_numpy()):
                ink = "white" if np.less(image.norm(figure), 0.6) else "black"
                axes.text(column, row, _number(figure), color=ink, ha="center", va="center", fontsize=8)
            axes.set_xticks(range(grid.shape[1]), list(map(_number, grid.columns)))
            axes.set_yticks(range(grid.shape[0]), list(map(_number, grid.index)))
            axes.set(xlabel=x, ylabel=y)
            axes.grid(False)
            axes.figure.colorbar(image, label=tables.title(value))
        return self._path(title, ".png")

    @contextlib.contextmanager
    def plot(self, title: str) -> Iterator[Axes]:
        """Axes to draw anything else on, saved as a PNG when the block ends."""
        with charts.styled(title):
            figure = Figure(figsize=(6, 3.8))
            yield figure.add_subplot(title=title)
            with atomic_write(self._path(title, ".png")) as stream:
                figure.savefig(stream, format="png", dpi=110)

    def _path(self, title: str, suffix: str = "") -> Path:
        return self.out / (re.sub(r"\W+", "-", title.lower()).strip("-") + suffix)


def _number(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return "" if value is None else str(value)
    return "" if np.isnan(value) else f"{value:.4g}" if abs(float(value)) < 1 else f"{value:.5g}"


def main(run: Callable[[Study], None], name: str, datasets: Sequence[str], repeats: int = 3) -> None:
    """Defines the shared flags, with these defaults, and calls `run`. A user's mistake exits 2."""
    quick = flags.DEFINE_boolean("quick", False, "Only check that it runs, on a small synthetic set.")
    out = flags.DEFINE_string("out", "results", f"Its subfolder {name} gets the tables, plots and finished fits.")
    names = flags.DEFINE_list("datasets", list(datasets), "Named data sets.")
    seeds = flags.DEFINE_integer("repeats", None, f"Seeds for each fit: {repeats}, or 1 with --quick.", lower_bound=1)
    for holder in (quick, out, names, seeds):  # so that the script's own --help lists them
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[holder.name])

    def start(stray: list[str]) -> None:
        if stray[1:]:
            raise app.UsageError(f"{stray[1]!r} is not a flag.", exitcode=2)
        folder = Path(out.value, name + "-quick" * quick.value)
        try:
            run(Study(folder, names.value, seeds.value or (1 if quick.value else repeats), quick.value))
        except jaxrec.UserError as error:
            raise app.UsageError(str(error), exitcode=2) from None

    app.run(start)
