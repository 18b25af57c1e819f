"""`compare`: models × seeds × folds, on identical splits."""

import dataclasses
import numbers
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxrec
from jaxrec.data import splits
from jaxrec.data.dataset import Dataset
from jaxrec.data.io.loading import load, read_rows
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.repeats import merged
from jaxrec.data.validation import WAYS, way_of
from jaxrec.distributed.placement import Devices
from jaxrec.errors import Diverged, UnsuitableData, UserError
from jaxrec.evaluation import provenance, resuming
from jaxrec.evaluation.line_up import Models, line_up, rankers
from jaxrec.evaluation.measuring import Fold, Protocol, check_count, liked_rating
from jaxrec.evaluation.protocol import NOTHING_TO_JUDGE
from jaxrec.evaluation.results import Cell, Comparison
from jaxrec.host import logs
from jaxrec.host.files import PathLike
from jaxrec.models.variants import Variant
from jaxrec.reports import report_files
from jaxrec.runtime.isolation import isolated
from jaxrec.serving.reading import Reading

_log = logs.logger(__name__)


@isolated()
def compare(
    data: Any,
    models: Models = None,
    *,
    seeds: int | Iterable[int] = 3,
    test: Any = None,
    folds: int | None = None,
    by: str = "random",
    split_seed: int = 0,
    validation: Any = None,
    repeats: bool = False,
    task: str | None = None,
    trials: int = 0,
    metric: str | None = None,
    cutoffs: int | Iterable[int] | None = None,
    relevant: float | None = None,
    negatives: int | None = None,
    order: str = "choice",
    activity: Iterable[int] = (5, 20, 100),
    out: PathLike | None = None,
    checkpoint: PathLike | None = None,
    devices: Devices = None,
    progress: bool = True,
    rerun: str | None = None,
    **options: Any,
) -> Comparison:
    """Fits each model with each seed on each split, and tests whether the best one's lead is real.

    Args:
        data: a `Dataset`, or a table that `load` takes.
        models: names, "all", `Model`s, or a dict from labels to those. A name may carry changes: `nn-mf-tr:paper`,
            `als:rank=8:reg=5`, `conf-smf:no-trust`. The default is a short list for the task, with any models that
            you registered. The trivial baselines are always added. On ratings, the default also compares lists,
            in the result's `lists`.
        seeds: how many fits of each model on each split, or their seeds. The splits do not change with them.
        test: the share of rows to hold out (0.2), or a table of test rows, in which case all of `data` trains.
        folds: cross-validate over this many folds instead.
        by: "random", "time" or "last", as for `split`.
        split_seed: picks the test rows or the folds.
        validation: as for `fit`. For lists, the default mirrors the test rows.
        repeats: whether lists may hold items that their user has had, and such test rows count.
        task: "rating", "click" or "ranking". The default follows the data, unless no model named does that task.
        trials: tune each model with this many trials before each fit, on its training rows alone.
        metric: what decides the best. The default is RMSE, or NDCG@10 for ranking.
        cutoffs: list lengths, as for `evaluate`.
        relevant: the lowest rating that is a hit, as for `evaluate`.
        negatives: rank each user's test items among this many sampled items, not the whole catalogue.
        order: "rating" has models of ratings or clicks list by their prediction alone.
        activity: the numbers of training rows at which the groups of users end.
        out: a folder for the reports.
        checkpoint: a folder for each finished fit's results, by default `cells` in `out`. Repeating a killed call
            resumes from it, and several comparisons may share one.
        devices: as for `fit`.
        progress: whether to report each fit on standard error.
        rerun: the command for reports to quote, in place of this call.
        **options: how to read tables given as files, as for `load`: `columns`, `encoding` and the like.

    Example:
        >>> jaxrec.compare(jaxrec.datasets.load("demo"), ["als"], seeds=1, progress=False).best
        'als'
    """
    for name in options.keys() - {field.name for field in dataclasses.fields(ReadOptions)}:
        hint = "Give trust, items and context to `load`, and a model's settings after its name, as 'als:rank=8'."
        raise UserError(f"compare has no argument {name!r}. {'Use seeds or split_seed.' if name == 'seed' else hint}")
    if out is not None:
        report_files.check(out)
    data = load(data, **options)
    also_lists = models is None and task is None and data.task == "rating"
    variants, task = line_up(models, data, task)
    protocols = [Protocol.of(task, metric, cutoffs, relevant, negatives, activity, order, repeats)]
    seeds, trials = _check_seeds(seeds), check_count("trials", trials, 0)
    pairs, split, cautions = _split(data, test, folds, by, split_seed, task, repeats, options)
    entrants = [(variant, [0]) for variant in variants]
    if also_lists:
        liked = liked_rating(pairs[0][0]) if relevant is None else relevant
        protocols.append(Protocol.of("ranking", None, cutoffs, liked, negatives, activity, order, repeats))
        entrants = [(variant, [0, 1]) for variant in variants] + [(ranker, [1]) for ranker in rankers(variants, data)]
    folder = checkpoint or (None if out is None else Path(out, "cells"))
    is_named = validation is None or (isinstance(validation, str) and validation in WAYS)
    if not is_named and (test is None or isinstance(test, numbers.Real)):
        raise UserError("validation must be random, time or last; or a table, if the test rows are a table too.")
    held_out_by = validation if is_named else _read_like(data, validation, options)
    runner = _Runner(trials, held_out_by, folder, devices, progress)
    runner.say(f"Comparing models for {task}{' and lists' * also_lists} on {data.name}, with {split}.")

    prepared = [[Fold(train, held_out, protocol) for protocol in protocols] for train, held_out in pairs]
    if also_lists and not all(measured[1].can_judge_lists() for measured in prepared):
        entrants, protocols = [(variant, [0]) for variant in variants], protocols[:1]
        cautions.append(f"Lists are not compared. {NOTHING_TO_JUDGE}")
    tested = pd.Index(pd.concat([held_out.user_ids.to_series() for _, held_out in pairs]).unique())
    cells: list[list[Cell]] = [[] for _ in protocols]
    skipped: list[dict[str, str]] = [{} for _ in protocols]
    for variant, entered in entrants:
        try:
            fits = [
                runner.cells(variant, [measured[n] for n in entered], number, seed, tested)
                for number, measured in enumerate(prepared, 1)
                for seed in seeds
            ]
        except (UnsuitableData, Diverged) as reason:
            skipped[entered[0]][variant.label] = str(reason)
            runner.say(f"{variant.label} is left out: {reason}")
        else:
            for n, own in zip(entered, zip(*fits, strict=True), strict=True):
                cells[n] += own
    if not cells[0]:
        raise UnsuitableData(next(iter(skipped[0].values())))

    asked: dict[str, Any] = {"seeds": seeds, "test": test, "folds": folds, "by": by, "split_seed": split_seed}
    asked |= {"task": None if also_lists else task, "trials": trials, "metric": metric, "order": order}
    asked |= {"cutoffs": protocols[0].cutoffs or None, "relevant": relevant, "negatives": negatives}
    asked |= {"validation": validation, "repeats": repeats or None}
    about = provenance.describe(data, pairs, split, None if also_lists else variants, asked)
    about["rerun"] = rerun or about["rerun"]
    lists = Comparison(tuple(cells[1]), protocols[1], skipped[1], about) if len(protocols) > 1 else None
    comparison = Comparison(tuple(cells[0]), protocols[0], skipped[0], about, (*data.warnings, *cautions), lists)
    if out is not None:
        comparison.save(out)
    return comparison


def _check_seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(check_count("seeds", seeds)))
    listed = [check_count("A seed", seed, 0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise UserError(f"seeds must be a count, or a list of different seeds, not {listed}.")
    return listed


def _split(
    data: Dataset, test: Any, folds: int | None, by: str, seed: int, task: str, repeats: bool, options: dict[str, Any]
) -> tuple[list[tuple[Dataset, Dataset]], str, list[str]]:
    """The pairs of (train, test), how they were made in words, and what a reader should know of the test rows."""
    if folds is not None:
        if test is not None or by != "random":
            raise UserError("folds makes equal random parts, so it cannot be used with test or by.")
        return splits.folds(data, folds, seed, task=task), f"{folds} folds", []
    if is_made := test is None or isinstance(test, numbers.Real):
        share: Any = 0.2 if test is None else test
        train, rows = splits.split(data, share, seed, by, task=task)
        words = {"random": f"a random {share:.0%}", "time": f"the newest {share:.0%}", "last": "each user's last row"}
        split, cautions = f"{words[by]} held out", []
    elif by != "random":
        raise UserError("The test rows are given, so by has nothing to split.")
    else:
        rows = _read_like(data, test, options)
        train = data.replace(split_by=data.split_by or way_of(data, rows))
        split, cautions = "the given test rows", list(rows.warnings)
    if not repeats and (repeated := int(splits.repeating(train, distinct := merged(rows), task).sum())):
        overlap = f"{repeated:,} of {len(distinct):,} test rows are also training rows"
        split += f" ({overlap})"
        cautions.append(f"{overlap}, by user and item. Measures of lists leave them out.")
        if not is_made:
            warnings.warn(overlap, stacklevel=4)
    return [(train, rows)], split, cautions


def _read_like(data: Dataset, source: Any, options: dict[str, Any]) -> Dataset:
    context = pd.DataFrame() if data.context is None else data.context
    numeric, options = context.select_dtypes("number").columns, Reading.of(data).options() | options
    return read_rows(source, context=list(context), numeric=list(numeric), skip=("review",), **options).compact()


@dataclasses.dataclass(frozen=True)
class _Runner:
    trials: int
    validation: str | Dataset | None
    folder: PathLike | None
    devices: Devices
    progress: bool

    def say(self, message: str) -> None:
        if self.progress:
            _log.info(message)

    def cells(self, variant: Variant, folds: list[Fold], number: int, seed: int, tested: pd.Index) -> list[Cell]:
        """One fit, measured under the protocol of each of `folds`, which share their rows; or what was kept of that."""
        first, trials, identity = folds[0], self.trials if variant.model.space else 0, None
        if self.folder is not None:
            train, validation = first.train, getattr(self.validation, "fingerprint", self.validation)
            read = (train.threshold, train.split_by, train.time_unit)
            rows = (train.fingerprint, read, first.test.fingerprint, validation, variant.without)
            tuned, config = (trials, sorted(variant.settings)) if trials else None, variant.config(first.protocol.task)
            identity = (rows, variant.model, config, variant.task, seed, tuned, [fold.protocol for fold in folds])
        facts, arrays = resuming.remembered(
            self.folder, identity, lambda scratch: self._fit(variant, folds, seed, trials, scratch)
        )
        cells = []
        for n, measured in enumerate(facts["measured"]):
            influence = np.zeros(len(tested), np.float32)
            influence[tested.get_indexer(first.test.user_ids)] = arrays[str(n)]
            cells.append(Cell(variant.label, seed, number, influence, **measured, **facts["fit"]))
        deciding = [(fold.protocol.metric, cell) for fold, cell in zip(folds, cells, strict=True)]
        values = ", ".join(f"{metric} {cell.metrics[metric]:.4f}" for metric, cell in deciding)
        self.say(f"  {variant.label}, fold {number}, seed {seed}: {values}, {cells[0].fit_seconds:.1f} s")
        return cells

    def _fit(
        self, variant: Variant, folds: list[Fold], seed: int, trials: int, scratch: Path | None
    ) -> resuming.Record:
        train, task, started = variant.given(folds[0].train), folds[0].protocol.task, time.perf_counter()
        how: dict[str, Any] = {"seed": seed, "task": variant.task or task, "preset": variant.preset, "progress": False}
        how |= {"devices": self.devices, "validation": self.validation, "repeats": folds[0].protocol.repeats}
        how |= variant.settings
        if trials:
            model = jaxrec.tune(variant.model, train, trials=trials, out=scratch, **how).model
        else:
            model = jaxrec.fit(variant.model, train, checkpoint=scratch, **how)
        fit = {"fit_seconds": time.perf_counter() - started, "curve": model.report["curve"]}
        fit["settings"] = provenance.plain(model.describe())
        measured, influences = [], {}
        for n, fold in enumerate(folds):
            started = time.perf_counter()
            values, influences[str(n)], groups = fold.measure(model, "rating" if model.task != task else None)
            measured.append({"metrics": values, "groups": groups, "test_seconds": time.perf_counter() - started})
        return {"fit": fit, "measured": measured}, influences
