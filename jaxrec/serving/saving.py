"""What a saved model holds, and the way back from it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrec.data.dataset import Links, slots
from jaxrec.data.features import ContextCoder
from jaxrec.errors import UserError
from jaxrec.host.files import PathLike
from jaxrec.models import choice, ensemble, registry
from jaxrec.models.config import configure
from jaxrec.models.contract import Trained
from jaxrec.models.repeat import REPEAT
from jaxrec.runtime import isolation, own_code, storage
from jaxrec.serving import migrations
from jaxrec.serving.choosing import Choices, Chooser
from jaxrec.serving.history import History
from jaxrec.serving.listing import Columns
from jaxrec.serving.reading import Reading
from jaxrec.serving.scoring import Scorer

_UNLISTED = {model.name: model for model in (choice.ESTIMATE, REPEAT)}  # parts of others, with no name to fit by


def save(
    path: PathLike,
    *,
    scorer: Scorer,
    config: Any,
    user_ids: pd.Index,
    item_ids: pd.Index,
    feature_names: tuple[str, ...],
    links: Links | None,
    folded: np.ndarray,
    reading: Reading,
    report: dict[str, Any],
) -> None:
    header = {
        **_about(scorer.trained),
        "task": scorer.config.task,
        "config": dataclasses.asdict(config),
        "scale": scorer.scale,
        "offset": scorer.offset,
        "repeats": scorer.repeats,
        "context": scorer.coder.to_json(),
        "reading": dataclasses.asdict(reading),
        "user_ids": user_ids.tolist(),
        "item_ids": item_ids.tolist(),
        "feature_names": feature_names,
        "report": report,
    }
    arrays = {
        "params": scorer.params,
        "popularity": scorer.popularity,
        "tie_order": scorer.columns.item,
        "history_length": scorer.history.length,
        "history": scorer.history.all_rows(),
        "ruled_out_length": scorer.ruled_out.length,
        "ruled_out": scorer.ruled_out.all_rows(),
        "links": {} if links is None else links._asdict(),
        "folded": folded,
    }
    if scorer.trending is not None:
        arrays["trending"] = scorer.trending
    if scorer.log is not None:
        arrays |= {"log_length": scorer.log.length, "log": scorer.log.all_rows()}
    if scorer.chooser is not None and not scorer.chooser.derived:
        trained, *numbers = scorer.chooser.choices
        header["choices"], arrays["choices"] = _about(trained) | {"numbers": numbers}, trained.params
    storage.write(path, "model", header, arrays)


def _about(trained: Trained) -> dict[str, Any]:
    """The model's name and, for an ensemble, each member's name and settings."""
    if trained.model is not ensemble.ENSEMBLE:
        return {"model": trained.model.name}
    members = ensemble.members_of(trained.config, trained.params)
    return {"model": trained.model.name, "members": [[each.model.name, each.config.to_dict()] for each in members]}


def _trained(about: Mapping[str, Any], task: str, params: Any) -> Trained:
    if "members" in about:
        members = [_trained({"model": name, "config": fields}, task, {}) for name, fields in about["members"]]
        models, settings, _ = zip(*members, strict=True)
        return Trained(ensemble.ENSEMBLE, ensemble.Members(models, settings), params)
    name = about["model"]
    model = _UNLISTED[name] if name in _UNLISTED else own_code.current(registry.get(name))
    return Trained(model, model.settings(configure(model.config, about.get("config", {})), task), params)


def restore(path: PathLike) -> dict[str, Any]:
    """The fields that `save` was given."""
    isolation.make_room_for_code()
    header, arrays = storage.read(path, "model")
    try:
        header, arrays = migrations.up_to_date(header, arrays)
        users, items = (pd.Index(header[name], dtype="str") for name in ("user_ids", "item_ids"))
        scorer = _scorer(header, arrays)
        if (len(scorer.history.length), len(scorer.popularity)) != (slots(len(users)), slots(len(items))):
            raise ValueError("its ids and its tables differ in length")
        reading = Reading(**header["reading"])
        return {
            "scorer": scorer,
            "config": configure(scorer.model.config, header["config"]),
            "user_ids": users,
            "item_ids": items,
            "feature_names": tuple(header["feature_names"]),
            "links": Links(**arrays["links"]) if arrays["links"] else None,
            "folded": arrays["folded"],
            "reading": reading,
            "report": header["report"],
        }
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"Cannot open the model in {path}: {error}") from error


def _scorer(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> Scorer:
    history, popularity = History.packed(arrays["history_length"], arrays["history"]), arrays["popularity"]
    scale, offset = (float(header["scale"][0]), float(header["scale"][1])), float(header["offset"])
    chooser = Chooser.from_history(history, len(popularity), header["task"], scale, offset)
    if "choices" in header:
        trained = _trained(header["choices"], "ranking", arrays["choices"])
        chooser = Chooser.of(Choices(trained, *header["choices"]["numbers"]))
    return Scorer(
        *_trained(header, header["task"], jax.device_put(arrays["params"])),
        scale=scale,
        popularity=popularity,
        history=history,
        ruled_out=History.packed(arrays["ruled_out_length"], arrays["ruled_out"]),
        columns=Columns.of(arrays["tie_order"]),
        coder=ContextCoder.from_json(header["context"]),
        chooser=chooser,
        offset=offset,
        repeats=bool(header["repeats"]),
        trending=arrays.get("trending"),
        log=History.packed(arrays["log_length"], arrays["log"]) if "log" in arrays else None,
    )
