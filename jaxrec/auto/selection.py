"""How `auto` trains: it validates the candidates, weighs them, and refits those that count on every row."""

import dataclasses
import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from jaxrec.auto import blending, candidates
from jaxrec.data.filters import relevant_rows
from jaxrec.distributed import processes
from jaxrec.errors import Diverged, UnsuitableData
from jaxrec.models import ensemble
from jaxrec.models.config import configure
from jaxrec.models.contract import Trained
from jaxrec.models.repeat import REPEAT
from jaxrec.models.variants import Variant
from jaxrec.ops import metrics
from jaxrec.serving.choosing import Choices
from jaxrec.serving.scoring import Scorer
from jaxrec.training import preparing
from jaxrec.training.trainer import Outcome, Run, Trainer

# Of a prediction one deviation above the mean, against the spread of the scores at the top of a list.
# Chosen on validation rows of three public sets.
_PREDICTION_WEIGHT = 1.0


class _Entry(NamedTuple):
    """A candidate, its trainer on every row, and its best run on validation rows if it had one."""

    label: str
    trainer: Trainer
    config: Any
    trial: Run | None = None


class _Selection(NamedTuple):
    """A blend trained on every row. `value` is its validation metric, or NaN; `notes` are for `describe`."""

    trained: Trained
    value: float
    curve: list[dict[str, Any]]
    notes: dict[str, str]


def train(trainer: Trainer, config: ensemble.Config, started: float) -> Outcome:
    """The best blend for the trainer's task and, on ratings, another for what each user would choose."""
    data, deadline = trainer.loop.data, started + config.budget
    plan = candidates.plan(data, trainer.task, config.budget, config.models, trainer.repeats)
    found, choices = _select(trainer, plan, deadline), None
    notes = found.notes
    if trainer.task == "rating" and not config.models and (liked := _choices(trainer)) is not None:
        trainer.loop.say("Now the models of what each user would choose, for lists.")
        lists = _select(liked, candidates.plan(liked.loop.data, "ranking", config.budget - plan.seconds), deadline)
        if not np.isnan(lists.value):
            forecast = f"{metrics.MAIN['ranking']} {lists.value:.4f}, on {liked.validation.words}"
            notes = notes | {"lists: validation": forecast}
        notes = notes | {f"lists: {name}": note for name, note in lists.notes.items()}
        mean, deviation = float(data.labels.mean()), float(data.labels.std()) or 1.0
        choices = Choices(lists.trained, mean, deviation, _PREDICTION_WEIGHT / deviation)
    validation = {} if np.isnan(found.value) else {metrics.MAIN[trainer.task]: found.value}
    report = {"validation": validation, "stopped_at": {}, "curve": found.curve, "selection": notes}
    report |= {"validated_on": trainer.validation.words} if validation else {}
    return Outcome(found.trained, config, report, choices)


def _choices(trainer: Trainer) -> Trainer | None:
    """A trainer for ranking, on the same indices and on the rows that may be likes; or None if there are none."""
    data = trainer.loop.data
    try:
        liked = preparing.only_likes(data.replace(rating=data.labels + trainer.offset))
    except UnsuitableData:
        return None
    validation = trainer.validation.for_lists(liked)
    if (table := validation.table) is not None:
        table = table.rows(relevant_rows(table.replace(rating=table.labels + trainer.offset), None))
        validation = dataclasses.replace(validation, table=table)
    loop = dataclasses.replace(trainer.loop, data=preparing.as_validated(liked, validation))
    return dataclasses.replace(trainer, task="ranking", loop=loop, validation=validation)


def _select(trainer: Trainer, plan: candidates.Plan, deadline: float) -> _Selection:
    data, notes = trainer.loop.data, dict(plan.left_out)
    entries, blend, for_repeats = _validate(trainer, plan.variants, deadline, notes)
    members, curve, counts = [], [], (blend.weights > 0) | (for_repeats.weights > 0)
    for entry in itertools.compress(entries, counts):
        trainer.loop.say(f"  {entry.label}: training on every row")
        outcome = entry.trainer.refit(entry.config, entry.trial)
        members.append(outcome.trained)
        curve += [point | {"stage": f"{entry.label}: {point['stage']}"} for point in outcome.report["curve"]]
    error = data.labels.std() if np.isnan(blend.value) else blend.value
    weights, powers = blend.weights[counts], blend.powers[counts]
    if trainer.task == "ranking" and np.isnan(blend.value):
        weights, powers = blending.to_unit_spread(Scorer.of(members[0], data))
    trained = ensemble.assemble(members, weights, powers, data, error)
    if for_repeats is not blend:
        own = {name: np.float32(getattr(for_repeats, name)[counts]) for name in ("weights", "powers")}
        trained = trained._replace(params=trained.params | {"for_repeats": own})
        notes = {"blend with repeats": _formula(entries, for_repeats), **notes}
    return _Selection(trained, blend.value, curve, {"blend": _formula(entries, blend), "why": blend.why, **notes})


def _formula(entries: list[_Entry], blend: blending.Blend) -> str:
    parts = sorted(zip(blend.shares, (entry.label for entry in entries), strict=True), reverse=True)
    return " + ".join(f"{share:.2f} {label}" if share < 1 else label for share, label in parts if share > 0)


def _validate(
    trainer: Trainer, planned: list[Variant], deadline: float, notes: dict[str, str]
) -> tuple[list[_Entry], blending.Blend, blending.Blend]:
    """The candidates that ran, their blend, and that for lists with repeats. `notes` gets a line for each."""
    task, held = trainer.task, trainer.validation.mask()
    entries: list[_Entry] = []
    scorers, failure = [], None
    for variant in planned:
        # A process that went on alone would wait for the others for ever.
        if entries and processes.team_of(trainer.loop.mesh).gather(time.perf_counter() > deadline).any():
            notes[variant.label] = "not tried: the time ran out"
            continue
        try:
            entry = _enter(trainer, variant)
            needless = len(planned) == 1 and not entry.trainer.needs_trial(entry.config)
            if needless or (validator := entry.trainer.validating(held)) is None:
                why = "it was the only model tried" if needless else "there are too few rows to compare models on"
                alone = blending.Blend(np.ones(1), np.zeros(1), np.ones(1), np.nan, np.full(1, np.nan), why)
                return [entry], alone, alone
            trial = validator.choose(entry.config)
        except (UnsuitableData, Diverged) as error:
            notes[variant.label], failure = f"left out: {error}", error
        else:
            entries.append(entry._replace(trial=validator.slimmed(trial)))
            scorers.append(validator.scorer(trial.config, trial.params))
            notes[variant.label] = _note(entries[-1], trial.value)
        trainer.loop.say(f"  {variant.label}: {notes[variant.label]}")
    if not entries:
        assert failure is not None
        raise failure
    # A member's own validation rows lack the inputs that it does not use, and another member may need them.
    validator = trainer.validating(held)
    assert validator is not None and validator.held_out is not None
    weigh = blending.of_lists if task == "ranking" else blending.of_predictions
    blend = weigh([scorer.with_repeats(trainer.repeats) for scorer in scorers], validator.held_out)
    values = zip(entries, blend.alone, strict=True)
    notes |= {entry.label: _note(entry, value) for entry, value in values if entry.trainer.repeats == trainer.repeats}
    if all(entry.trainer.repeats == trainer.repeats for entry in entries):
        return entries, blend, blend
    validator = dataclasses.replace(trainer, repeats=True).validating(held)
    assert validator is not None and validator.held_out is not None
    return entries, blend, blending.of_lists([scorer.with_repeats(True) for scorer in scorers], validator.held_out)


def _note(entry: _Entry, value: float) -> str:
    assert entry.trial is not None
    chosen = [f"{k}={v}" for k, v in dataclasses.asdict(entry.trial.config).items() if getattr(entry.config, k) is None]
    return ", ".join([f"validation {metrics.MAIN[entry.trainer.task]} {value:.4f}", *chosen])


def _enter(trainer: Trainer, variant: Variant) -> _Entry:
    """A member trains on the blend's own indices, so that their scores line up."""
    model, task = variant.model, preparing.choose_task(variant.model, trainer.loop.data, trainer.task)
    config = variant.config(task)
    data = preparing.only_used(model, config, trainer.loop.data)
    if model.settle is not None:
        config = configure(config, model.settle(model.settings(config, task), data))
    loop = dataclasses.replace(trainer.loop, name=model.name, data=data)
    repeats = trainer.repeats or model is REPEAT
    return _Entry(variant.label, dataclasses.replace(trainer, model=model, loop=loop, repeats=repeats), config)
