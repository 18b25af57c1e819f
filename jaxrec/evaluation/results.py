"""What `compare` returns: its tables and its verdict."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxrec.evaluation import significance
from jaxrec.evaluation.line_up import BASELINES
from jaxrec.evaluation.measuring import Protocol
from jaxrec.host.files import PathLike
from jaxrec.ops.metrics import loss_of
from jaxrec.reports import page, report_files, tables
from jaxrec.reports.contents import Contents

_SHOWN, _MOST_SHOWN = ("rmse", "mae", "auc", "log_loss", "ndcg", "recall", "hr"), 3


class Cell(NamedTuple):
    """One model with one seed on one fold. `settings` is the fitted model's `describe()`."""

    model: str
    seed: int
    fold: int
    influence: np.ndarray
    metrics: dict[str, float]
    groups: list[dict[str, Any]]
    settings: dict[str, Any]
    curve: list[dict[str, Any]]
    fit_seconds: float
    test_seconds: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Print it, show it in a notebook, or read its tables.

    Attributes:
        cells: every fit, in order of model, fold and seed.
        skipped: the reason for each model that could not run.
        about: the data, split, software and hardware, and how to rerun it.
        cautions: what may be wrong with the data or the split.
        lists: in the default comparison on ratings, that of the same fits' lists with ranking models'; else None.
    """

    cells: tuple[Cell, ...]
    protocol: Protocol
    skipped: dict[str, str]
    about: dict[str, Any]
    cautions: tuple[str, ...] = ()
    lists: Comparison | None = None

    @property
    def metric(self) -> str:
        return self.protocol.metric

    @property
    def best(self) -> str:
        return self.table["model"].iloc[0]

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """`model, seed, fold, metric, value`, with the measures of `lists` too."""
        cells = self.cells + (() if self.lists is None else self.lists.cells)
        values = {(*cell[:3], metric): value for cell in cells for metric, value in cell.metrics.items()}
        rows = [(*key, value) for key, value in values.items()]
        return pd.DataFrame(rows, columns=["model", "seed", "fold", "metric", "value"])

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """One row a model, best first.

        Each metric has its mean and, in `NAME_sd`, its deviation over the fits. `difference` is the deciding metric
        less the best model's, with a 95% interval from `low` to `high`, `p` and `p_holm`. `verdict` is "best", "tied"
        or "worse". `fit_seconds` and `test_seconds` are medians, so that with three fits compiling does not count.
        """
        fits = pd.DataFrame([cell.metrics for cell in self.cells]).groupby(self._each("model"), sort=False)
        means, deviations = fits.mean(), fits.std()
        table = pd.DataFrame({name + end: of[name] for name in means for end, of in (("", means), ("_sd", deviations))})
        shape = (len(table), -1, len(set(self._each("seed"))))
        values = np.reshape([cell.metrics[self.metric] for cell in self.cells], shape).mean(axis=1)
        influence = self._each("influence").reshape(*shape, len(self.cells[0].influence)).mean(axis=1)
        order = np.argsort([loss_of(self.metric, value) for value in table[self.metric]], kind="stable")
        tests = significance.paired_tests(values, influence)
        difference, margin, p, p_holm = (
            np.where(np.arange(len(table)) == order[0], np.nan, x[:, order[0]]) for x in tests
        )
        table = table.assign(
            difference=difference, low=difference - margin, high=difference + margin, p=p, p_holm=p_holm
        )
        table["verdict"] = np.select([np.isnan(p), p_holm < significance.LEVEL], ["best", "worse"], "tied")
        for name in ("fit_seconds", "test_seconds"):
            table[name] = np.median(self._each(name).reshape(len(table), -1), axis=1)
        return table.iloc[order].rename_axis("model").reset_index()

    @functools.cached_property
    def by_activity(self) -> pd.DataFrame:
        """`model, activity, users, rows, value`: the deciding metric by the test user's number of training rows.

        The counts and values are means over the fits. Users with no training row are the group "none".
        """
        groups = pd.DataFrame([{"model": cell.model, **group} for cell in self.cells for group in cell.groups])
        order = {"model": self.table["model"], "activity": self.protocol.groups}
        groups = groups.astype({name: pd.CategoricalDtype(values) for name, values in order.items()})
        return groups.groupby(list(order), observed=True).mean().reset_index().astype(dict.fromkeys(order, str))

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """`model, seed, fold`, then each fit's `Fitted.curve`."""
        points = [
            dict(zip(Cell._fields, cell[:3], strict=False)) | point for cell in self.cells for point in cell.curve
        ]
        return pd.DataFrame(points) if points else pd.DataFrame(columns=["model", "seed", "fold", "stage", "epoch"])

    @property
    def verdict(self) -> str:
        """The result in plain words."""
        table, name = self.table.set_index("model"), tables.title(self.metric)
        best, value = self.best, table[self.metric].iloc[0]
        tied, worse = (table.index[table["verdict"] == word].tolist() for word in ("tied", "worse"))
        sentences = [f"{best} has the best {name}, {value:.4f}."]
        if tied:
            sentences.append(f"Its lead over {_listed(tied)} could be chance.")
        if worse:
            whom = _listed(worse) if len(worse) == 1 else "the rest" if tied else "every other model"
            sentences.append(f"It beats {whom} by more than chance would explain.")
        floor = next((label for label in table.index if label in BASELINES[self.protocol.task]), best)
        if floor in worse and (level := table.loc[floor, self.metric]):
            sentences.append(f"It is {abs(value / level - 1):.1%} better than the {floor} baseline.")
        elif len(table) > len(BASELINES[self.protocol.task]):
            sentences.append(f"No model is shown to be better than the trivial baseline, {floor}.")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the verdict."""
        notes = list(self.cautions)
        if len(set(self._each("seed"))) == 1:
            notes.append("With one seed, the tests speak only of these fits: another seed may change a small lead.")
        if self.protocol.negatives is not None:
            notes.append(
                f"Lists rank a user's test items among {self.protocol.negatives:,} sampled negatives. Such figures are "
                "higher than those over the whole catalogue, and can order models differently."
            )
        skipped = self.skipped | ({} if self.lists is None else self.lists.skipped)
        return notes + [f"{label} could not run: {reason}" for label, reason in skipped.items()]

    def __repr__(self) -> str:
        return tables.text(self.contents())

    def _repr_html_(self) -> str:
        return page.fragment(self.contents())

    def to_html(self) -> str:
        """One page that needs no other file, no script and no network."""
        return page.whole(self.contents())

    def to_markdown(self) -> str:
        return tables.markdown(self.contents())

    def to_latex(self) -> str:
        """A `table` environment. It needs the booktabs package."""
        return tables.latex(self.contents())

    def save(self, folder: PathLike) -> None:
        """Writes `report.html`, `report.md`, `table.tex`, `table.csv`, `activity.csv` and `results.csv`.

        It refuses to replace a file that jaxrec did not write.
        """
        reports = (self.results, self.table, self.by_activity, self.to_markdown(), self.to_latex(), self.to_html())
        report_files.save(folder, dict(zip(report_files.REPORTS, reports, strict=True)))

    def contents(self, heading: str | None = None) -> Contents:
        """The results as the plain values that reports are made from."""
        seeds, cutoff = len(set(self._each("seed"))), "".join(f"@{n}" for n in self.protocol.cutoffs[:1])
        measured = self.cells[0].metrics
        others = [name for word in _SHOWN for name in measured if re.fullmatch(f"(sampled_)?{word}({cutoff})?", name)]
        about = f"{self.about['data']}, {self.protocol.task}: {self.about['split']}, {seeds} seed{'s' * (seeds > 1)}"
        hit = "Lists, where a test rating of {:g} or more is a hit"
        return Contents(
            heading=heading or about,
            metric=self.metric,
            lower_is_better=loss_of(self.metric, 1) > 0,
            shown=list(dict.fromkeys([self.metric, *others]))[:_MOST_SHOWN],
            table=self.table,
            by_activity=self.by_activity,
            curves=self.curves,
            verdict=self.verdict,
            notes=self.notes,
            about=self.about,
            settings={cell.model: cell.settings for cell in reversed(self.cells)},
            lists=None if self.lists is None else self.lists.contents(hit.format(self.lists.protocol.relevant)),
        )

    def _each(self, field: str) -> np.ndarray:
        return np.array([getattr(cell, field) for cell in self.cells])


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} others"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
