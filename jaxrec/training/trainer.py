"""A model's stages in order, and the choices that validation rows make."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.repeats import merged
from jaxrec.data.validation import FEWEST_ROWS, Validation, seen_in
from jaxrec.errors import Diverged, UnsuitableData, UserError
from jaxrec.models.config import Unimodal, configure
from jaxrec.models.contract import Model, Params, Query, Stage, Trained
from jaxrec.ops import metrics
from jaxrec.runtime import own_code
from jaxrec.serving import held_out
from jaxrec.serving.choosing import Choices
from jaxrec.serving.reading import Reading
from jaxrec.serving.scoring import Scorer
from jaxrec.training.checkpoints import Checkpoint
from jaxrec.training.loop import Loop, StageResult, Watch

# Ranking a large catalogue is slow, so fewer users are measured after each epoch than when choosing a setting.
_SCORES_IN_A_MEASUREMENT = 100_000_000  # users × items
_USERS_TO_WATCH, _USERS_TO_CHOOSE = 1000, 3000
_STAGE_RESULTS_KEPT = 12


class Run(NamedTuple):
    """One pass through the stages.

    Attributes:
        stops: the epoch that validation rows chose for each stage that stops early.
        curve: one record an epoch.
        value: the task's main metric on validation rows, or NaN without them.
    """

    config: Any
    params: Params
    stops: dict[str, int]
    curve: list[dict[str, Any]]
    value: float


class Outcome(NamedTuple):
    """What training ends with. `choices` are for the lists of a model of ratings that trained its own."""

    trained: Trained
    config: Any
    report: dict[str, Any]
    choices: Choices | None = None


def stages_of(model: Model, config: Any, task: str) -> list[Stage]:
    if not model.stages:
        raise UserError(f"{model.name} chooses its own models and settings, so there is nothing to tune.")
    return list(model.stages(model.settings(config, task)) if callable(model.stages) else model.stages)


def open_choices(model: Model, config: Any) -> dict[str, Any]:
    return {name: values for name, values in model.choices.items() if getattr(config, name) is None}


def first_choices(model: Model, config: Any) -> Any:
    return configure(config, {name: values[0] for name, values in open_choices(model, config).items()})


def _paths(values: Any) -> list[list[Any]]:
    """Runs of values to try after the first. Each run is followed until a value does no better."""
    if not isinstance(values, Unimodal):
        return [[value] for value in values[1:]]
    return [sorted(v for v in values if v > values[0]), sorted((v for v in values if v < values[0]), reverse=True)]


def _of_some_users(rows: Dataset, fewest: int) -> Dataset:
    users = np.flatnonzero(rows.user_counts)
    stride = max(1, len(users) // max(fewest, _SCORES_IN_A_MEASUREMENT // rows.item_slots))
    return rows.rows(np.isin(rows.user, users[::stride]))


def wants_validation(model: Model, config: Any, task: str) -> bool:
    stages = stages_of(model, first_choices(model, config), task)
    return bool(open_choices(model, config) or any(stage.stops_early and config.patience for stage in stages))


@dataclasses.dataclass(eq=False)
class Trainer:
    """Trains one model on one set of rows, with any number of configs. A stage that did not change is reused.

    Attributes:
        offset: what was taken from every rating in `loop.data`.
        repeats: whether lists may hold items that their user has had.
    """

    model: Model
    task: str
    loop: Loop
    validation: Validation
    folder: Path | None = None
    reading: Reading = Reading()
    offset: float = 0.0
    repeats: bool = False
    held_out: Dataset | None = None
    checkpoints: list[Path] = dataclasses.field(default_factory=list)
    _results: dict[str, StageResult] = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.model = own_code.current(self.model)

    def train(self, config: Any) -> Outcome:
        """Lets validation rows make any open choice, and then trains on every row."""
        validator = self.validating() if self.needs_trial(config) else None
        trial = None if validator is None else validator.slimmed(validator.choose(config))
        del validator  # its rows and stages would otherwise stay in memory through the second run
        return self.refit(config, trial)

    def needs_trial(self, config: Any) -> bool:
        """A user who names a validation gets its figure, even if there is nothing to choose."""
        return self.validation.is_given or wants_validation(self.model, config, self.task)

    def refit(self, config: Any, trial: Run | None) -> Outcome:
        """Trains on every row, with the settings and stops of the `trial` on validation rows if there was one."""
        if trial is None:
            run = self.run(first_choices(self.model, config))
        elif trial.params and self.validation.table is not None:
            run = trial  # which had every row already
        elif trial.params:
            last = stages_of(self.model, trial.config, self.task)[-1]
            chosen = trial.stops.get(last.name) or getattr(trial.config, last.epochs)
            stops = trial.stops | {last.name: math.ceil(last.refit_share * chosen)}
            run = self.run(trial.config, stops, trial.params)._replace(stops=trial.stops)
        else:
            run = self.run(trial.config, trial.stops)
        validation = {} if trial is None else {metrics.MAIN[self.task]: trial.value}
        report = {"validation": validation, "stopped_at": run.stops, "curve": (trial or run).curve}
        report |= {} if trial is None else {"validated_on": self.validation.words}
        return Outcome(Trained(self.model, self.model.settings(run.config, self.task), run.params), run.config, report)

    def slimmed(self, trial: Run) -> Run:
        """`trial` without its params, unless the fit on every row starts from them."""
        carries_on = stages_of(self.model, trial.config, self.task)[-1].refit_share
        return trial if carries_on or self.validation.table is not None else trial._replace(params={})

    def validating(self, held: np.ndarray | None = None) -> Self | None:
        """A trainer on most of these rows that measures itself on the rest, `held`, or None if there are too few."""
        kept, held_out = self.loop.data, self.validation.table
        if held_out is None:
            rows, held = kept.unmerged or kept, self.validation.mask() if held is None else held
            kept = merged(rows.rows(~held)) if kept.unmerged else rows.rows(~held)
            held_out = rows.rows(held).whole()
        if self.task == "ranking":
            held_out = held_out.rows(kept.user_counts[held_out.user] > 0)
            if not self.repeats and (self.loop.data.unmerged or self.validation.table):
                held_out = held_out.rows(~seen_in(kept, held_out))
            held_out = _of_some_users(held_out, _USERS_TO_CHOOSE)
        if self.validation.table is not None and not len(held_out):
            raise UnsuitableData("No validation row is relevant, new to its user and from a user with training rows.")
        if self.validation.table is None and len(held_out) < FEWEST_ROWS:
            return None
        return dataclasses.replace(self, loop=dataclasses.replace(self.loop, data=kept), held_out=held_out)

    def choose(self, config: Any) -> Run:
        """Settles each open choice in turn by the validation rows, and returns the best run."""
        best = self.run(first_choices(self.model, config))
        for name, values in open_choices(self.model, config).items():
            for path in _paths(values):
                if isinstance(values, Unimodal) and getattr(best.config, name) != values[0]:
                    break
                for value in path:
                    run = self.run(configure(best.config, {name: value}))
                    if not self.loss(run.value) < self.loss(best.value):
                        break
                    best = run
        return best

    def run(self, config: Any, stops: Mapping[str, int] | None = None, trial: Params | None = None) -> Run:
        """All the stages, for a config with no open choice. `stops` ends stages where an earlier run found best."""
        exports: dict[str, Any] = {"trial": trial} if trial else {}
        curve: list[dict[str, Any]] = []
        identity, stops = f"{self.model.name} {self.loop.seed}{' from a trial' * bool(trial)}", dict(stops or {})
        for stage in stages_of(self.model, config, self.task):
            settings, watch = self.model.settings(config, self.task, stage.reads), None
            if stage.stops_early and config.patience and self.held_out is not None:
                watch = Watch(functools.partial(self._value_and_loss, config), config.patience)
            identity += f" | {stage.name} {settings} {stops.get(stage.name)} {watch and watch.patience}"
            result = self._results.pop(identity, None) or self.loop.run(
                stage, settings, exports, epochs=stops.get(stage.name), watch=watch, checkpoint=self._file(identity)
            )
            self._results = dict([*self._results.items(), (identity, result)][-_STAGE_RESULTS_KEPT:])
            exports[stage.name] = params = result.export
            curve += [{"stage": stage.name, "epoch": n, **point} for n, point in enumerate(result.curve, 1)]
            stops |= {} if watch is None else {stage.name: result.epochs}
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
            raise Diverged(f"{self.model.name} ended with values that are not finite. Try a larger reg.")
        value = np.nan if self.held_out is None else self._measure(config, params, self.held_out)
        return Run(config, params, stops, curve, value)

    def loss(self, value: float) -> float:
        return metrics.loss_of(metrics.MAIN[self.task], value)

    def scorer(self, config: Any, params: Params) -> Scorer:
        return dataclasses.replace(
            self._blank, config=self.model.settings(config, self.task), params=jax.device_put(params)
        )

    def _measure(self, config: Any, params: Params, rows: Dataset) -> float:
        """The task's main metric."""
        scorer = self.scorer(config, params)
        if self.task == "ranking":
            return held_out.rankings(scorer, rows.user, rows.item, 10).metrics()[metrics.MAIN["ranking"]]
        return held_out.predictions(scorer, Query.of(rows, scorer.coder), rows.labels).metrics()["rmse"]

    @functools.cached_property
    def _blank(self) -> Scorer:
        untrained = Trained(self.model, self.model.settings(self.model.config, self.task), {})
        return Scorer.of(untrained, self.loop.data, repeats=self.repeats)

    @functools.cached_property
    def _watched(self) -> Dataset:
        assert self.held_out is not None
        return _of_some_users(self.held_out, _USERS_TO_WATCH) if self.task == "ranking" else self.held_out

    def _value_and_loss(self, config: Any, params: Params) -> tuple[float, float]:
        value = self._measure(config, params, self._watched)
        return value, self.loss(value)

    def _file(self, identity: str) -> Checkpoint | None:
        if self.folder is None:
            return None
        rows = [data.fingerprint for data in (self.loop.data, self.held_out) if data is not None]
        checkpoint = Checkpoint(self.folder, (rows, self.loop.data.split_by, self.repeats, identity, self.model))
        self.checkpoints.append(checkpoint.path)
        return checkpoint
