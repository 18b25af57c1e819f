"""`compare`: models × seeds × folds, on identical splits."""

import dataclasses
import numbers
import sys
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
from jaxrec.data.loading import load, read_rows
from jaxrec.data.options import ReadOptions
from jaxrec.errors import Diverged, UnsuitableData, UserError
from jaxrec.evaluation import provenance, resuming
from jaxrec.evaluation.measuring import Fold, Protocol, check_count
from jaxrec.evaluation.results import Cell, Comparison
from jaxrec.evaluation.variants import Models, Variant, line_up
from jaxrec.files import PathLike
from jaxrec.terminal import harmless
from jaxrec.training.runtime import Devices


def compare(
    data: Any,
    models: Models = None,
    *,
    seeds: int | Iterable[int] = 3,
    test: Any = None,
    folds: int | None = None,
    by: str = "random",
    split_seed: int = 0,
    task: str | None = None,
    trials: int = 0,
    metric: str | None = None,
    cutoffs: int | Iterable[int] | None = None,
    relevant: float | None = None,
    negatives: int | None = None,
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
            you registered. The trivial baselines are always added.
        seeds: how many fits of each model on each split, or their seeds. The splits do not change with them.
        test: the share of rows to hold out (0.2), or a table of test rows, in which case all of `data` trains.
        folds: cross-validate over this many folds instead.
        by: "random", "time" or "last", as for `split`.
        split_seed: picks the test rows or the folds.
        task: "rating", "click" or "ranking". The default follows the data, unless no model named does that task.
        trials: tune each model with this many trials before each fit, on its training rows alone.
        metric: what decides the best. The default is RMSE, or NDCG@10 for ranking.
        cutoffs: list lengths, as for `evaluate`.
        relevant: the lowest rating that is a hit, as for `evaluate`.
        negatives: rank each user's test items among this many sampled items, not the whole catalogue.
        activity: the numbers of training rows at which the groups of users end.
        out: a folder for the reports.
        checkpoint: a folder for each finished fit's results, by default `cells` in `out`. Repeating a killed call
            resumes from it, and several comparisons may share one.
        devices: as for `fit`.
        progress: whether to report each fit on standard error.
        rerun: the command for reports to quote, in place of this call.
        **options: how to read tables given as files, as for `load`: `columns`, `encoding` and the like.
    """
    for name in options.keys() - {field.name for field in dataclasses.fields(ReadOptions)}:
        hint = "Give trust, items and context to `load`, and a model's settings after its name, as 'als:rank=8'."
        raise UserError(f"compare has no argument {name!r}. {'Use seeds or split_seed.' if name == 'seed' else hint}")
    data = load(data, **options)
    variants, task = line_up(models, data, task)
    protocol = Protocol.of(task, metric, cutoffs, relevant, negatives, activity)
    seeds, trials = _check_seeds(seeds), check_count("trials", trials, 0)
    pairs, split = _split(data, test, folds, by, split_seed, options)
    runner = _Runner(trials, checkpoint or (None if out is None else Path(out, "cells")), devices, progress)
    runner.say(f"Comparing models for {task} on {data.name}, with {split}.")

    cells: list[Cell] = []
    skipped, prepared = {}, [Fold(train, held_out, protocol) for train, held_out in pairs]
    tested = pd.Index(pd.concat([fold.test.user_ids.to_series() for fold in prepared]).unique())
    for variant in variants:
        try:
            cells += [
                runner.cell(variant, fold, n, seed, tested) for n, fold in enumerate(prepared, 1) for seed in seeds
            ]
        except (UnsuitableData, Diverged) as reason:
            skipped[variant.label] = str(reason)
            runner.say(f"{variant.label} is left out: {reason}")
    if not cells:
        raise UnsuitableData(next(iter(skipped.values())))

    asked: dict[str, Any] = {"seeds": seeds, "test": test, "folds": folds, "by": by, "split_seed": split_seed}
    asked |= {"task": task, "trials": trials, "metric": metric, "cutoffs": protocol.cutoffs or None}
    about = provenance.describe(data, pairs, split, variants, asked | {"relevant": relevant, "negatives": negatives})
    comparison = Comparison(tuple(cells), protocol, skipped, about | {"rerun": rerun or about["rerun"]})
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
    data: Dataset, test: Any, folds: int | None, by: str, seed: int, options: dict[str, Any]
) -> tuple[list[tuple[Dataset, Dataset]], str]:
    """The pairs of (train, test), and how they were made, in words."""
    if folds is not None:
        if test is not None or by != "random":
            raise UserError("folds makes equal random parts, so it cannot be used with test or by.")
        return splits.folds(data, folds, seed), f"{folds} folds"
    if test is None or isinstance(test, numbers.Real):
        share: Any = 0.2 if test is None else test
        pair = splits.split(data, share, seed, by)
        words = {"random": f"a random {share:.0%}", "time": f"the newest {share:.0%}", "last": "each user's last row"}
        return [pair], f"{words[by]} held out"
    if by != "random":
        raise UserError("The test rows are given, so by has nothing to split.")
    context = pd.DataFrame() if data.context is None else data.context
    numeric = context.select_dtypes("number").columns
    rows = read_rows(test, context=list(context), numeric=list(numeric), skip=("review",), **options).compact()
    if not (repeated := splits.overlap(data, rows)):
        return [(data, rows)], "the given test rows"
    warnings.warn(leak := f"{repeated:,} of {len(rows):,} test rows are also training rows", stacklevel=3)
    return [(data, rows)], f"the given test rows ({leak})"


@dataclasses.dataclass(frozen=True)
class _Runner:
    trials: int
    folder: PathLike | None
    devices: Devices
    progress: bool

    def say(self, message: str) -> None:
        if self.progress:
            print(harmless(message), file=sys.stderr)

    def cell(self, variant: Variant, fold: Fold, number: int, seed: int, tested: pd.Index) -> Cell:
        """One fit and its measures, or what was kept of the same work."""
        protocol, trials = fold.protocol, self.trials if variant.model.space else 0
        identity = None
        if self.folder is not None:
            rows = (fold.train.fingerprint, fold.test.fingerprint, variant.without)
            tuned = (trials, sorted(variant.settings)) if trials else None
            identity = (rows, variant.model, variant.config(protocol.task), variant.task, seed, tuned, protocol)
        facts, arrays = resuming.remembered(
            self.folder, identity, lambda scratch: self._fit(variant, fold, seed, trials, scratch)
        )
        value, seconds = facts["metrics"][protocol.metric], facts["fit_seconds"]
        self.say(f"  {variant.label}, fold {number}, seed {seed}: {protocol.metric} {value:.4f}, {seconds:.1f} s")
        influence = np.zeros(len(tested), np.float32)
        influence[tested.get_indexer(fold.test.user_ids)] = arrays["influence"]
        return Cell(variant.label, seed, number, influence, **facts)

    def _fit(self, variant: Variant, fold: Fold, seed: int, trials: int, scratch: Path | None) -> resuming.Record:
        train, started = variant.given(fold.train), time.perf_counter()
        how = {"seed": seed, "task": variant.task or fold.protocol.task, "preset": variant.preset, "progress": False}
        how |= {"devices": self.devices, **variant.settings}
        if trials:
            model = jaxrec.tune(variant.model, train, trials=trials, out=scratch, **how).model
        else:
            model = jaxrec.fit(variant.model, train, checkpoint=scratch, **how)
        fitted = time.perf_counter()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*test rows repeat")  # said once, of the split
            measures = fold.measure(model)
        facts = {
            "metrics": measures.metrics,
            "groups": measures.groups,
            "settings": provenance.plain(model.describe()),
            "curve": model.report["curve"],
            "fit_seconds": fitted - started,
            "test_seconds": time.perf_counter() - fitted,
        }
        return facts, {"influence": measures.influence}
