"""How `auto` trains: it validates the candidates, weighs them, and refits those that count on every row."""

import dataclasses
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxrec.errors import Diverged, UnsuitableData
from jaxrec.evaluation import blending, candidates
from jaxrec.evaluation.variants import Variant
from jaxrec.models import auto
from jaxrec.models.config import Settings, configure
from jaxrec.ops import metrics
from jaxrec.terminal import harmless
from jaxrec.training import cluster, fitting, preparing, runtime
from jaxrec.training.fitted import Fitted
from jaxrec.training.trainer import Run, Trainer, first_choices, wants_validation

_OPTIONS = ("seed", "task", "preset", "devices")


class _Entry(NamedTuple):
    """A candidate, its trainer on every row, and its best run on validation rows if it had one."""

    label: str
    trainer: Trainer
    config: Any
    trial: Run | None = None


@functools.wraps(fitting.fit)
@runtime.isolated()
def fit(model: Any, data: Any, **settings: Any) -> Fitted:
    if model not in (auto.AUTO, auto.AUTO.name):
        return fitting.fit(model, data, **settings)
    started, options = time.perf_counter(), {name: settings.pop(name) for name in _OPTIONS if name in settings}
    options |= {"folder": settings.pop("checkpoint", None), "progress": settings.pop("progress", True)}
    if not isinstance(named := settings.get("models", ""), str):
        settings["models"] = ",".join(map(str, named))
    trainer, config = fitting.make_trainer(model, data, settings, **options)

    def say(message: str) -> None:
        if trainer.loop.progress:
            print(harmless(message), file=sys.stderr)

    say(f"Fitting auto for {trainer.task} on {len(trainer.loop.data):,} rows, within about {config.budget:g} s.")
    run = _select(trainer, config, started + config.budget, say)
    fitted = fitting.finish(trainer, run, None if np.isnan(run.value) else run, started)
    for path in trainer.checkpoints:
        path.unlink(missing_ok=True)
    return fitted


def _select(trainer: Trainer, config: auto.Config, deadline: float, say: Callable[[str], None]) -> Run:
    data, task = trainer.loop.data, trainer.task
    planned, notes = candidates.plan(data, task, config.budget, config.models)
    entries, blend = _validate(trainer, planned, deadline, notes, say)
    members, curve = [], []
    for entry, weight, power in zip(entries, blend.weights, blend.powers, strict=True):
        if weight > 0:
            trial, model = entry.trial, entry.trainer.model
            say(f"  {entry.label}: training on every row")
            run = entry.trainer.run(*((trial.config, trial.stops) if trial else (first_choices(model, entry.config),)))
            members.append(auto.Member(model, run.config, run.params, weight, power))
            curve += [point | {"stage": f"{entry.label}: {point['stage']}"} for point in (trial or run).curve]
    parts = sorted(zip(blend.shares, (entry.label for entry in entries), strict=True), reverse=True)
    formula = " + ".join(f"{share:.2f} {label}" if share < 1 else label for share, label in parts if share > 0)
    error = data.labels.std() if np.isnan(blend.value) else blend.value
    config, params = auto.assemble(config, task, members, data, error, {"blend": formula, "why": blend.why, **notes})
    return Run(config, params, {}, curve, blend.value)


def _validate(
    trainer: Trainer, planned: list[Variant], deadline: float, notes: dict[str, str], say: Callable[[str], None]
) -> tuple[list[_Entry], blending.Blend]:
    """The candidates that ran, and their blend. `notes` gets a line for each candidate."""
    task, held = trainer.task, trainer.validation_mask()
    entries: list[_Entry] = []
    scorers, rows, failure = [], None, None
    for variant in planned:
        # A process that went on alone would wait for the others for ever.
        if entries and cluster.team_of(trainer.loop.mesh).gather(time.perf_counter() > deadline).any():
            notes[variant.label] = "not tried: the time ran out"
            continue
        try:
            entry = _enter(trainer, variant)
            needless = len(planned) == 1 and not wants_validation(variant.model, entry.config, task)
            if needless or (judge := entry.trainer.validating(held)) is None:
                why = "it was the only model tried" if needless else "there are too few rows to compare models on"
                return [entry], blending.Blend(np.ones(1), np.zeros(1), np.ones(1), np.nan, why)
            trial = judge.choose(entry.config)
        except (UnsuitableData, Diverged) as error:
            notes[variant.label], failure = f"left out: {error}", error
        else:
            chosen = [
                f"{k}={v}" for k, v in dataclasses.asdict(trial.config).items() if getattr(entry.config, k) is None
            ]
            notes[variant.label] = ", ".join([f"validation {metrics.MAIN[task]} {trial.value:.4f}", *chosen])
            entries.append(entry._replace(trial=trial._replace(params={})))
            scorers.append(judge.scorer(trial.config, trial.params))
            rows = judge.held_out
        say(f"  {variant.label}: {notes[variant.label]}")
    if rows is None:
        assert failure is not None
        raise failure
    return entries, (blending.of_lists if task == "ranking" else blending.of_predictions)(scorers, rows)


def _enter(trainer: Trainer, variant: Variant) -> _Entry:
    """A member trains on the blend's own indices, so that their scores line up."""
    model, task = variant.model, preparing.choose_task(variant.model, trainer.loop.data, trainer.task)
    config = variant.config(task)
    data = preparing.only_used(model, config, trainer.loop.data)
    if model.settle is not None:
        config = configure(config, model.settle(Settings.of(config, task), data))
    loop = dataclasses.replace(trainer.loop, name=model.name, data=data)
    return _Entry(variant.label, dataclasses.replace(trainer, model=model, loop=loop), config)
