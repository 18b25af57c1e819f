"""What a saved model holds, and the way back from it."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxrec.data.dataset import Links, slots
from jaxrec.data.features import ContextCoder
from jaxrec.errors import UserError
from jaxrec.files import PathLike
from jaxrec.models import registry
from jaxrec.models.config import Settings, configure
from jaxrec.training import runtime, storage
from jaxrec.training.history import History
from jaxrec.training.scoring import Scorer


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
    report: dict[str, Any],
) -> None:
    history = scorer.history
    header = {
        "model": scorer.model.name,
        "task": scorer.config.task,
        "config": dataclasses.asdict(config),
        "scale": scorer.scale,
        "context": scorer.coder.to_json(),
        "user_ids": user_ids.tolist(),
        "item_ids": item_ids.tolist(),
        "feature_names": feature_names,
        "report": report,
    }
    arrays = {
        "params": scorer.params,
        "popularity": scorer.popularity,
        "history_length": history.length,
        "history": history.all_rows(),
        "links": {} if links is None else links._asdict(),
        "folded": folded,
    }
    storage.write(path, "model", header, arrays)


def restore(path: PathLike) -> dict[str, Any]:
    """The fields that `save` was given."""
    runtime.make_room_for_code()
    header, arrays = storage.read(path, "model")
    try:
        model = registry.get(header["model"])
        config = configure(model.config, header["config"])
        users, items = (pd.Index(header[name], dtype="str") for name in ("user_ids", "item_ids"))
        history = History.packed(arrays["history_length"], arrays["history"])
        if (len(history.length), len(arrays["popularity"])) != (slots(len(users)), slots(len(items))):
            raise ValueError("its ids and its tables differ in length")
        scorer = Scorer(
            model=model,
            config=Settings.of(config, header["task"]),
            params=jax.device_put(arrays["params"]),
            scale=(float(header["scale"][0]), float(header["scale"][1])),
            popularity=arrays["popularity"],
            history=history,
            coder=ContextCoder.from_json(header["context"]),
        )
        return {
            "scorer": scorer,
            "config": config,
            "user_ids": users,
            "item_ids": items,
            "feature_names": tuple(header["feature_names"]),
            "links": Links(**arrays["links"]) if arrays["links"] else None,
            "folded": arrays["folded"],
            "report": header["report"],
        }
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot open the model in {path}: {error}") from error
