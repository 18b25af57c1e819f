"""The functions of `jaxrec.models.nn_mf_tr` as a `Model`: its stages, what it saves, and fold-in."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models import nn_mf_tr
from jaxrec.models.common import factors, newcomers, paired
from jaxrec.models.common.newcomers import totals
from jaxrec.models.config import Range
from jaxrec.models.contract import (
    Info,
    Model,
    Newcomers,
    Params,
    Parts,
    Sizes,
    Stage,
    always,
    by_name,
    chosen,
    warn_unless_loss_is,
)
from jaxrec.ops import laplacian, spread
lazy from jaxrec.ops import descent

_PARTS = Parts(
    loss=nn_mf_tr.loss,
    optimizer=nn_mf_tr.optimizer,
    equations=by_name(nn_mf_tr.activation, nn_mf_tr.trust_offset, nn_mf_tr.solve_row),
)
_STEPS_IN_AN_EPOCH = 256  # of gradient descent, which has only as many epochs as there would be layers


def _graph(config: Any, data: Dataset, earlier: Any) -> laplacian.Graph:
    assert data.trust is not None
    return laplacian.make_graph(data.trust.truster, data.trust.trustee, data.user_slots)


def _init_trust(config: Any, graph: laplacian.Graph, key: Array) -> tuple[Array, Array]:
    return nn_mf_tr.trust_init(key, config, graph)


def _step_trust(config: Any, graph: laplacian.Graph, state: tuple[Array, Array], key: Array) -> tuple[Any, Info]:
    return nn_mf_tr.trust_step(*state, config, graph), {}


def _export_trust(config: Any, graph: laplacian.Graph, state: tuple[Array, Array]) -> Params:
    return nn_mf_tr.trust_tables(*state, config, graph)


_TRUST = Stage(
    "trust",
    _graph,
    _init_trust,
    _step_trust,
    _export_trust,
    epochs="trust_epochs",
    reads=("rank", "scaled_offset", "trust_reg", "trust_ridge", "trust_epochs"),
    threaded=True,
)


class Inputs(NamedTuple):
    """`trust` has Z and W, for fold-in. `count` is the number of ratings."""

    batch: nn_mf_tr.Batch
    trust: dict[str, Any]
    count: Any


def _prepare(config: Any, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
    tables = dict(earlier.get("trust", {}))
    batch = nn_mf_tr.empty_batch(config, data, tables.pop("offset", None))
    trust = {name: config.trust_weight * np.asarray(table) for name, table in tables.items()}
    return Inputs(batch, trust, np.int32(data.size))


def _first_params(config: Any, batch: nn_mf_tr.Batch, key: Array) -> Params:
    sizes = Sizes(len(batch.ratings.by_user.counts), len(batch.ratings.by_item.counts))
    return nn_mf_tr.first_layer(nn_mf_tr.init(key, config, sizes), config, batch, key)


def _layer(config: Any, inputs: Inputs, state: tuple[Params, Any], key: Array) -> tuple[Any, Info]:
    """The state is the params, and whether the next layer is the first."""
    params = nn_mf_tr.step(state[0], config, inputs.batch, key, first=state[1])
    tables = paired.to_tables(config, params, inputs.batch.offset)
    return (params, np.False_), paired.training_error(inputs.batch.ratings, *tables)


def _export(config: Any, inputs: Inputs, state: Any) -> Params:
    batch, (users, items) = inputs.batch, (dict(state[0][side]) for side in ("users", "items"))
    users |= {"factors": users["factors"] + batch.offset, **inputs.trust}
    for side, rows in ((users, batch.ratings.by_user), (items, batch.ratings.by_item)):
        side["bias"] = jnp.where(rows.counts > 0, side["bias"], paired.usual_bias(side["bias"], rows.counts))
    return {"users": users, "items": items} | factors.units(batch.ratings, batch.bias_penalties)


_LAYERS = Stage(
    "layers",
    _prepare,
    lambda config, inputs, key: (_first_params(config, inputs.batch, key), True),
    _layer,
    _export,
    threaded=True,
)


@functools.cache
def _gradient_stage() -> Stage:
    def prepare(config: Any, data: Dataset, earlier: Mapping[str, Any]) -> Inputs:
        inputs = _prepare(config, data, earlier)
        columns = data.user, data.item, data.labels.astype(np.float32)
        user, item, rating = (spread.column(data, each) for each in columns)
        return inputs._replace(batch=inputs.batch._replace(user=user, item=item, rating=rating))

    def init(config: Any, inputs: Inputs, key: Array) -> descent.State:
        return descent.init(config.parts.optimizer(config), _first_params(config, inputs.batch, key))

    def step(config: Any, inputs: Inputs, state: descent.State, key: Array) -> tuple[descent.State, Info]:
        def draw(picks: Array, mask: Array, key: Array) -> nn_mf_tr.Batch:
            rows = {name: getattr(inputs.batch, name)[picks] for name in ("user", "item", "rating")}
            return inputs.batch._replace(**rows, mask=mask.astype(jnp.float32))

        state, total = descent.minimise(
            config.parts.optimizer(config),
            state,
            key,
            examples=inputs.count,
            batch_size=int(np.clip(len(inputs.batch.user) // _STEPS_IN_AN_EPOCH, 8, 4096)),
            draw=draw,
            loss=lambda params, batch, key: config.parts.loss(params, config, batch, key),
        )
        return state, {"loss": total}

    return Stage("layers", prepare, init, step, _export)


def _stages(config: Any) -> tuple[Stage, ...]:
    """The ridge solves minimise the paper's loss and use no optimiser, so a variant of either takes gradient steps."""
    last = _LAYERS if config.parts._replace(equations=_PARTS.equations) == _PARTS else _gradient_stage()
    return (_TRUST, last) if config.trust_weight else (last,)


def _fold_in(config: Any, params: Params, arrivals: Newcomers) -> dict[str, np.ndarray]:
    warn_unless_loss_is(config, nn_mf_tr.loss)
    users, offset = params["users"], np.zeros((len(arrivals.users), config.rank))
    if "z" in users:
        (truster, trusted, _), (trustee, trusting, _) = (
            arrivals.links.touching(arrivals.users, outgoing=outgoing) for outgoing in (True, False)
        )
        sums = totals(arrivals, truster, users["z"][trusted]), totals(arrivals, trustee, users["w"][trusting])
        counts = (np.bincount(end, None, len(offset)) for end in (truster, trustee))
        offset = np.asarray(chosen(config, nn_mf_tr.trust_offset)(*sums, *counts))
    centre = np.column_stack([offset * config.exact_step, np.full(len(offset), users["bias"][-1])])
    rows = newcomers.solve(config, params, arrivals, centre=centre, solver=chosen(config, nn_mf_tr.solve_row))
    return rows if config.exact_step else rows | {"factors": rows["factors"] + offset}


NN_MF_TR = Model(
    name="nn-mf-tr",
    summary="Matrix factorisation in layers, with an offset from a factorised trust graph",
    config=nn_mf_tr.Config(),
    tasks=("rating", "click"),
    stages=_stages,
    score_pairs=factors.score_pairs,
    vectors=factors.vectors,
    fold_in=_fold_in,
    uses=("trust",),
    needs=("trust",),
    switches={"trust": "trust_weight"},
    shares_rows=always,
    parts=_PARTS,
    presets={
        "paper": {
            "epochs": 5,
            "reg": 0.0,
            "reg_per_rating": 0.001,
            "biases": False,
            "exact_step": False,
            "random_layers": True,
            "solver_steps": 0,
            "trust_weight": 1.0,
            "scaled_offset": False,
        }
    },
    space={
        "reg": Range(2.0, 60.0, log=True),
        "reg_per_rating": Range(0.0, 0.12),
        "trust_weight": Range(0.02, 1.0, log=True),
    },
)
MODELS = (NN_MF_TR,)
