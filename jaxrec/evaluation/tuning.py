"""`tune`: a search of one model's settings, judged on validation rows."""

import contextlib
import dataclasses
import functools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm
lazy import optuna
lazy from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from jaxrec.data.splits import draw
from jaxrec.distributed.placement import Devices
from jaxrec.errors import UnsuitableData, UserError
from jaxrec.evaluation import resuming
from jaxrec.evaluation.measuring import check_count
from jaxrec.fitting import finish, make_trainer
from jaxrec.host import logs, threads
from jaxrec.host.files import PathLike
from jaxrec.models.config import Range, configure
from jaxrec.models.contract import Model
from jaxrec.ops import metrics
from jaxrec.runtime.isolation import isolated
from jaxrec.serving.fitted import Fitted
from jaxrec.training.trainer import Run, Trainer

_log = logs.logger(__name__)

Space = Mapping[str, Range | Sequence[Any]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` returns.

    Attributes:
        best: every config field of the best trial, ready for `fit(name, data, **best)`.
        value: its `metric` on the validation rows. Having been picked for it, it flatters a little.
        trials: `trial`, the fields searched, `metric`, `seconds` and `error`. Trial 0 is the default.
    """

    best: dict[str, Any]
    metric: str
    value: float
    trials: pd.DataFrame
    _refit: Callable[[], Fitted]

    @functools.cached_property
    def model(self) -> Fitted:
        """The best trial, trained on every row when first asked for."""
        with isolated():
            return self._refit()

    def __repr__(self) -> str:
        default = self.trials[self.metric].iloc[0]
        return f"<Tuning: validation {self.metric} {self.value:.4f} (default {default:.4f}) with {self.best}>"

    def _repr_html_(self) -> str:
        ranked = self.trials.sort_values(self.metric, ascending=metrics.loss_of(self.metric, 1) > 0)
        return ranked.to_html(index=False, max_rows=10)


@isolated()
def tune(
    model: str | Model,
    data: Any,
    *,
    trials: int = 20,
    folds: int | None = None,
    space: Space | None = None,
    seed: int = 0,
    task: str | None = None,
    preset: str | None = None,
    validation: Any = None,
    repeats: bool = False,
    out: PathLike | None = None,
    devices: Devices = None,
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Searches with Optuna's TPE sampler. Give it training rows only: it holds some out to judge by, as `fit` does.

    The first trial is the default config. A trial that fails is recorded and passed over.

    Args:
        model: a name from `list_models`, or a `Model`.
        data: a `Dataset`, or a table that `load` takes.
        trials: how many configs to try.
        folds: judge each by this many random folds instead, which is slower and steadier.
        space: a `Range` or a list of values for each field to search. The default is the model's own.
        seed: fixes the validation rows, the search and each fit.
        task: as for `fit`.
        preset: as for `fit`.
        validation: as for `fit`.
        repeats: as for `fit`.
        out: a folder for each finished trial. Repeating a killed call, or asking for more trials, resumes from it.
        devices: as for `fit`.
        progress: whether to write progress to standard error.
        **settings: config fields to hold fixed.

    Example:
        >>> len(jaxrec.tune("bias", jaxrec.datasets.load("demo"), trials=3, progress=False).trials)
        3
    """
    started, trials = time.perf_counter(), check_count("trials", trials)
    if folds is not None and not (validation is None or (isinstance(validation, str) and validation == "random")):
        raise UserError("folds makes equal random parts, so it cannot be used with another validation.")
    how: dict[str, Any] = {"seed": seed, "task": task, "preset": preset, "repeats": repeats, "devices": devices}
    trainer, config = make_trainer(model, data, settings, validation=validation if folds is None else "random", **how)
    name, metric = trainer.model.name, metrics.MAIN[trainer.task]
    space = _check_space(trainer.model, config, space, settings)
    if not space:
        warnings.warn(f"{name} has no setting to search, so only its default is tried. Give a space.", stacklevel=3)
    validators, runs, rows = _validators(trainer, folds), [], []
    if progress:
        _log.info(f"Tuning {name} for {trainer.task}: {', '.join(space) or 'nothing to search'}.")

    with _quiet_optuna():
        study = _study(space, seed)
        for number in tqdm(range(trials if space else 1), "trials", leave=False, disable=None if progress else True):
            trial = study.ask(_distributions(space)) if number else None
            changes = {} if trial is None else {field: _decode(space[field], x) for field, x in trial.params.items()}
            try:
                run, seconds = _attempt(validators, configure(config, changes), None if out is None else Path(out))
                config = config if number else run.config  # what validation rows chose for the default stays chosen
                runs.append(run)
                outcome = {metric: run.value, "seconds": seconds, "error": ""}
            except Exception as error:
                failure, outcome = error, {metric: math.nan, "seconds": math.nan, "error": str(error) or repr(error)}
            tried = {field: changes.get(field, getattr(config, field)) for field in space}
            rows.append({"trial": number, **tried, **outcome})
            _record(study, trial, space, tried, trainer.loss(rows[-1][metric]))
    if not runs:
        raise failure

    best = min(runs, key=lambda run: trainer.loss(run.value))
    return Tuning(
        dataclasses.asdict(best.config),
        metric,
        best.value,
        pd.DataFrame(rows),
        lambda: finish(trainer, trainer.refit(config, best), started),
    )


def _check_space(model: Model, config: Any, space: Space | None, fixed: Mapping[str, Any]) -> Space:
    space = {field: values for field, values in (model.space if space is None else space).items() if field not in fixed}
    for field, values in space.items():
        if isinstance(values, Range):
            usable = values.low < values.high and (values.low > 0 or not values.log)
        else:
            usable = isinstance(values, Sequence) and not isinstance(values, str) and len(values) > 0
        if not usable:
            raise UserError(f"The space of {field} must be a list, or a rising Range (above 0 if log), not {values!r}.")
        for value in values[:2] if isinstance(values, Range) else values:
            configure(config, {field: value})
    return space


def _validators(trainer: Trainer, folds: int | None) -> list[Trainer]:
    masks: list[Any] = [None]
    if folds is not None:
        fold = draw(trainer.validation.rows, "tuning", trainer.loop.seed, trainer.task) % np.uint64(
            check_count("folds", folds, 2)
        )
        masks = [fold == number for number in range(min(folds, trainer.loop.data.size))]
    validators = [validator for mask in masks if (validator := trainer.validating(mask)) is not None]
    if len(validators) < len(masks):
        raise UnsuitableData(f"{trainer.loop.data.size:,} rows are too few to tune on. Use the default settings.")
    return validators


def _attempt(validators: list[Trainer], config: Any, folder: Path | None) -> tuple[Run, float]:
    """One config's run, without its params, and its seconds. The first validator settles any open choice."""
    first = validators[0]

    def work(scratch: Path | None) -> resuming.Record:
        started = time.perf_counter()
        for validator in validators:
            validator.folder = scratch
        run = first.choose(config)
        runs = [run, *(validator.run(run.config) for validator in validators[1:])]
        stops = {stage: round(np.mean([each.stops[stage] for each in runs])) for stage in run.stops}
        facts = {"config": dataclasses.asdict(run.config), "stops": stops, "curve": run.curve}
        return facts | {"value": np.mean([each.value for each in runs]), "seconds": time.perf_counter() - started}, {}

    rows = folder and [
        (validator.loop.data.fingerprint, validator.held_out and validator.held_out.fingerprint)
        for validator in validators
    ]
    how = (first.task, first.loop.seed, first.loop.data.split_by, first.repeats)
    facts, _ = resuming.remembered(folder, (rows, first.model, how, config), work)
    return Run(configure(config, facts["config"]), {}, facts["stops"], facts["curve"], facts["value"]), facts["seconds"]


@threads.shared
@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _study(space: Space, seed: int) -> Any:
    """A seeded study in memory. Told the same results it asks for the same trials, so resuming is a replay."""
    return optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=len(space) + 3))


def _distributions(space: Space) -> dict[str, Any]:
    """Listed values go by position, since Optuna's choices cannot be tuples."""

    def of(values: Any) -> Any:
        if not isinstance(values, Range):
            return CategoricalDistribution(range(len(values)))
        whole = isinstance(values.low, int) and isinstance(values.high, int)
        kind: Any = IntDistribution if whole else FloatDistribution
        return kind(values.low, values.high, log=values.log)

    return {field: of(values) for field, values in space.items()}


def _decode(values: Any, drawn: Any) -> Any:
    if not isinstance(values, Range):
        return values[drawn]
    return drawn if isinstance(drawn, int) else min(max(float(f"{drawn:.3g}"), values.low), values.high)


def _record(study: Any, trial: Any, space: Space, tried: Mapping[str, Any], loss: float) -> None:
    """A failure counts as the worst result, so that the search moves away from it."""
    loss = math.inf if math.isnan(loss) else loss
    if trial is not None:
        study.tell(trial, loss)
        return
    with contextlib.suppress(ValueError, TypeError):  # the default lies outside the space
        params = {f: tried[f] if isinstance(v, Range) else list(v).index(tried[f]) for f, v in space.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=_distributions(space), value=loss))
