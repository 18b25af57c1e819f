"""How alike a fitted model finds two items."""

import jax
import numpy as np

from jaxrec.errors import UserError
from jaxrec.models import choice, ensemble
from jaxrec.models.contract import Trained
from jaxrec.serving.scoring import Scorer

_HALF_TRUSTED = 10  # rows. The vector of an item with fewer is mostly that of its few users.


def to_item(scorer: Scorer, item: int, rows: int) -> np.ndarray:
    """(item_slots,): each training item's similarity to `item`, and 0 for the rest. `rows` counts training rows."""
    sources = [
        trained
        for trained in _sources(scorer)
        if trained.model.item_similarity or trained.table("items", "factors") is not None
    ]
    if not sources:
        raise UserError(f"{scorer.model.name} has no item vectors.")
    model, config, params = sources[0]
    if scorer.popularity[item] == 0 and ("items" not in model.uses or scorer.blank_items(np.array([item]))[0]):
        return np.zeros(len(scorer.popularity))
    if model.item_similarity is not None:
        values = model.item_similarity(config, jax.device_get(params), item)
    else:
        vectors, counts = np.asarray(sources[0].table("items", "factors")), scorer.popularity * rows
        lengths = np.linalg.norm(vectors, axis=1)
        cosine = vectors @ vectors[item] / np.maximum(lengths * lengths[item], 1e-30)
        values = cosine * counts / (counts + _HALF_TRUSTED)
    return np.where((scorer.popularity > 0) & (np.arange(len(values)) != item), values, 0)


def _sources(scorer: Scorer) -> list[Trained]:
    """The model, or an ensemble's members. Those that learnt what is chosen together know items best."""
    if scorer.model is not ensemble.ENSEMBLE:
        return [scorer.trained]
    blends = [scorer.trained]
    if scorer.chooser and not scorer.chooser.derived and scorer.chooser.choices.trained.model is not choice.ESTIMATE:
        blends.insert(0, scorer.chooser.choices.trained)
    return [member for blend in blends for member in ensemble.members_of(blend.config, blend.params)]
