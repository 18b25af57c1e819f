"""`fit`: from a model's name and data to a fitted model."""

import dataclasses
import numbers
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrec.auto import selection
from jaxrec.data.dataset import Dataset
from jaxrec.data.features import item_features
from jaxrec.data.io.scanning import Scan, read_share
from jaxrec.data.repeats import merged
from jaxrec.data.team import ALONE
from jaxrec.distributed import placement, processes
from jaxrec.errors import UserError
from jaxrec.host import logs
from jaxrec.host.files import PathLike
from jaxrec.models import ensemble, registry
from jaxrec.models.common import trend
from jaxrec.models.config import configure
from jaxrec.models.contract import Model
from jaxrec.runtime import isolation
from jaxrec.serving.choosing import Chooser
from jaxrec.serving.fitted import Fitted
from jaxrec.serving.reading import Reading
from jaxrec.serving.scoring import Scorer
from jaxrec.training import preparing
from jaxrec.training.loop import Loop
from jaxrec.training.trainer import Outcome, Trainer

_log = logs.logger(__name__)


@isolation.isolated()
def fit(
    model: str | Model,
    data: Any,
    *,
    seed: int = 0,
    task: str | None = None,
    preset: str | None = None,
    validation: Any = None,
    repeats: bool = False,
    devices: placement.Devices = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Fitted:
    """Trains a model on every row of `data`.

    Where the model stops early or has settings left open, it first trains without the validation rows to let them
    decide, and then again on all the rows.

    Args:
        model: a name from `list_models`, or a `Model`.
        data: a `Dataset`, a table that `load` takes, or what `scan` gives.
        seed: the same seed gives the same bits on CPU.
        task: "rating", "click" or "ranking". The default follows the data.
        preset: "paper" for the method as published.
        validation: "random" or "time" for a random or the newest tenth of the rows, "last" for each user's last row,
            or a table of other rows, which are never trained on. Ratings and clicks default to "random". Lists follow
            the `split` that made `data`; or else "time" if rows have dates, and "last" if they have only an order.
        repeats: whether lists may hold items that their user has had, in validation and by default afterwards.
        devices: a number, a list of JAX devices or "all", to share the work among.
        checkpoint: a folder for progress. Repeating a killed call resumes from it; a finished call empties it.
        progress: whether to write the task and progress bars to standard error.
        **settings: any of the model's config fields, such as `rank=30`.

    Example:
        >>> jaxrec.fit("als", jaxrec.datasets.load("demo"), rank=8, progress=False).config.rank
        8
    """
    started = time.perf_counter()
    trainer, config = make_trainer(
        model,
        data,
        settings,
        seed=seed,
        task=task,
        preset=preset,
        validation=validation,
        repeats=repeats,
        devices=devices,
        folder=checkpoint,
        progress=progress,
    )
    data = trainer.loop.data
    share = f", of which this process holds {len(data):,}" * (data.team.size > 1)
    trainer.loop.say(f"Fitting {trainer.model.name} for {trainer.task} on {data.size:,} rows{share}.")
    is_auto = isinstance(config, ensemble.Config)
    fitted = finish(trainer, selection.train(trainer, config, started) if is_auto else trainer.train(config), started)
    for path in trainer.checkpoints:
        path.unlink(missing_ok=True)
    return fitted


def make_trainer(
    model: str | Model,
    data: Any,
    settings: Mapping[str, Any],
    *,
    seed: int = 0,
    task: str | None = None,
    preset: str | None = None,
    validation: Any = None,
    repeats: bool = False,
    devices: placement.Devices = None,
    folder: PathLike | None = None,
    progress: bool = False,
) -> tuple[Trainer, Any]:
    """Checks a request as `fit` takes it, and returns a trainer on all the rows, with the config asked for."""
    model = model if isinstance(model, Model) else registry.get(model)
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise UserError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    mesh, unread = placement.mesh_of(devices), isinstance(data, Scan)
    data = read_share(data, processes.team_of(mesh) if model.shares_rows is not None else ALONE)
    for note in data.notes if unread and progress else ():
        if note not in data.warnings:  # loading has warned of those
            _log.info(note)
    data = merged(data)
    task = preparing.choose_task(model, data, task)
    config = model.configured(task, preset, **settings)
    if model.shares_rows is not None and not model.shares_rows(model.settings(config, task)):
        data = data.whole()
    for note in preparing.unused_notes(model, task, data) if progress else ():
        _log.info(note)
    reading, data = Reading.of(data.unmerged or data), preparing.training_data(model, config, task, data)
    if offset := preparing.rating_offset(data, task):
        data = data.replace(rating=data.labels - offset)
    plan = preparing.validation_of(validation, data, task, int(seed), bool(repeats), reading, offset)
    data = preparing.only_used(model, config, preparing.as_validated(data, plan))
    loop = Loop(model.name, data, int(seed), mesh, progress)
    if model.settle is not None:
        config = configure(config, model.settle(model.settings(config, task), loop.data))
    folder = None if folder is None else Path(folder)
    return Trainer(model, task, loop, plan, folder, reading, offset, bool(repeats)), config


def _for_lists(trainer: Trainer) -> Dataset:
    """The rows with their times, which the model itself may not have been given."""
    if trainer.task == "ranking" and trainer.loop.data.timestamp is not None:
        return trainer.loop.data
    rows = trainer.validation.rows
    rows = merged(rows) if trainer.loop.data.unmerged else rows
    return rows.replace(split_by=trainer.loop.data.split_by)


def finish(trainer: Trainer, outcome: Outcome, started: float) -> Fitted:
    """The trained model, with the ids and history of the trainer's rows."""
    (trained, config, report, choices), data = outcome, trainer.loop.data
    folds_in = trained.model.fold_in is not None
    scorer = Scorer.of(trained, data, for_fold_in=folds_in, offset=trainer.offset, repeats=trainer.repeats)
    if trained.model.name == "trending":
        scorer = dataclasses.replace(scorer, trending=np.asarray(trained.params["scores"]))
    elif trained.model.name != "popular" and trend.matters(rows := _for_lists(trainer)):
        scorer = dataclasses.replace(scorer, trending=trend.shares(rows))
    if choices is not None:
        scorer = dataclasses.replace(scorer, chooser=Chooser.of(choices))
    return Fitted(
        scorer=scorer,
        config=config,
        user_ids=data.user_ids,
        item_ids=data.item_ids,
        feature_names=item_features(data).names if trained.model.explain is not None else (),
        links=data.trust if folds_in else None,
        folded=np.zeros(0, np.int32),
        reading=trainer.reading,
        report={"seed": trainer.loop.seed, "rows": data.size, **report, "seconds": time.perf_counter() - started},
    )
