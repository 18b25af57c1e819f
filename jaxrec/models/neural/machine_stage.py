"""The one stage of `cfm`, `fm` and `nfm`: minibatch steps on the model's loss, and rules for ids with no rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.data.features import ContextCoder
from jaxrec.models import cfm
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Params, Stage
from jaxrec.ops import descent, spread

_ROWS_TO_TRUST_UNKNOWN = 20


class Inputs(NamedTuple):
    batch: cfm.Batch  # all the rows, with no mask
    offset: Any  # where w₀ starts
    usual: Any  # (fields, context slots): each value's mean in its field
    unknown: Any  # (fields,): each field's slot for an unknown value


def _prepare(config: Settings, data: Dataset, earlier: Any) -> Inputs:
    sizes, batch = cfm.prepare(config, data, task=config.task)
    offset = 0.0 if batch.click is None else data.mean(batch.click)
    if batch.click is not None and config.loss != "squared":
        offset = np.log(offset / (1 - offset + 1e-6) + 1e-6)
    fields = zip(batch.context_index.T, batch.context_value.T, strict=True)
    usual = np.array([data.sum_by(index, value, sizes.context) / data.size for index, value in fields], np.float32)
    columns = jax.tree.map(lambda column: spread.column(data, column), batch._replace(mask=None, catalogue=None))
    unknown = ContextCoder.fit(data).encode(None, 1)[0][0]
    return Inputs(columns._replace(catalogue=batch.catalogue), np.float32(offset), usual, unknown)


def _init(config: Settings, inputs: Inputs, key: Array) -> descent.Averaging:
    """The model's own start, with w₀ moved to the mean label and no vector for a feature that no row has."""
    catalogue = inputs.batch.catalogue
    params = config.parts.init(key, config, catalogue.sizes())
    params["net"]["offset"] += inputs.offset
    for kind, uses in catalogue.uses.items():
        params[kind]["factors"] *= uses[:, None] > 0
    return descent.Averaging.of(descent.init(config.parts.optimizer(config), params))


def _step(config: Settings, inputs: Inputs, state: descent.Averaging, key: Array) -> tuple[descent.Averaging, Info]:
    rows = inputs.batch.catalogue.n_rows
    latest, total = descent.minimise(
        config.parts.optimizer(config),
        state.latest,
        key,
        examples=rows,
        batch_size=config.batch_size,
        draw=lambda picks, mask, key: inputs.batch.rows(picks)._replace(mask=mask),
        # The loss is a mean, so without this the rows of a short last batch would count for more than the rest.
        loss=lambda params, batch, key: config.parts.loss(params, config, batch, key) * batch.mask.mean(),
    )
    return state.after(latest, config.averaging), {"loss": total * config.batch_size / rows}


def _fill_unseen(tables: Any, uses: Array) -> Any:
    """Gives ids with no rows a mean of the rest, in which the rarest count most, being most like them."""
    weight = jnp.where(uses > 0, 1 / uses, 0)
    return jax.tree.map(
        lambda table: jnp.where(uses > 0, table.T, (weight @ table / weight.sum())[..., None]).T, tables
    )


def _fill_unknown(inputs: Inputs, table: Array) -> Array:
    """An unknown context value stands for its field's mean, unless enough training rows had the field blank."""
    blanks = inputs.batch.catalogue.uses["context"][inputs.unknown]
    trust = blanks / (blanks + _ROWS_TO_TRUST_UNKNOWN)
    return table.at[inputs.unknown].set((trust * table[inputs.unknown].T + (1 - trust) * (inputs.usual @ table).T).T)


def _export(config: Settings, inputs: Inputs, state: descent.Averaging) -> Params:
    """Each item is saved already pooled with its attributes."""
    learnt, catalogue = state.average, inputs.batch.catalogue
    users, items = (_fill_unseen(learnt[kind], catalogue.uses[kind]) for kind in ("users", "items"))
    part = cfm.Part.of(**items)
    if "attributes" in learnt:
        part = part.join(cfm.pool(cfm.embed(learnt, attributes=catalogue.attributes)))
        part = _fill_unseen(part, catalogue.uses["items"] + catalogue.attributes[1].any(axis=1))
    params = {"users": users, "items": part._asdict(), "net": cfm.applied(learnt["net"], config)}
    params["context"] = {name: jnp.zeros_like(table[:1]) for name, table in users.items()}
    if "context" in learnt:
        params["context"] = {name: _fill_unknown(inputs, table) for name, table in learnt["context"].items()}
    if config.task == "ranking":
        params["chance"] = catalogue.chance()
    return params | {"mean": catalogue.mean, "scale": catalogue.scale}


NETWORK = Stage("network", _prepare, _init, _step, _export, stops_early=True)
