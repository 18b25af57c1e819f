"""The models `cfm`, `fm` and `nfm`: the functions of `models.cfm`, each with its own head to read the pooled x₀.

FM's head is the plain sum, and NFM's an MLP. An unknown user, item or context value gets the mean vector of its kind.

References: Rendle (2010), "Factorization Machines"; He and Chua (2017), "Neural Factorization Machines for Sparse
Predictive Analytics".
"""

import dataclasses

import flax.linen as nn
import jax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models import cfm
from jaxrec.models.cfm import Part
from jaxrec.models.config import Range, Settings, Unimodal, bounded
from jaxrec.models.contract import Model, Newcomers, Params, Parts, Query, always, by_name, chosen, warn_unless_loss_is
from jaxrec.models.neural import machine_fold_in, machine_stage
from jaxrec.models.neural.layers import scaled_normal

_PROJECTIONS_AT_ONCE = 1 << 21


@dataclasses.dataclass(frozen=True)
class NeuralConfig(cfm.MachineConfig):
    """`hidden` has the MLP's widths. With `shortcut` the MLP starts at zero and adds to FM's score."""

    hidden: tuple[int, ...] = bounded((64,), 1, 4096)
    shortcut: bool = True


class Perceptron(nn.Module):
    """ReLU layers of the widths in `hidden`, then a linear unit. With `shortcut` it adds to the plain sum."""

    rank: int
    hidden: tuple[int, ...]
    shortcut: bool

    @nn.compact
    def __call__(self, project: cfm.Project) -> Array:
        values = project(self.param("kernel", scaled_normal(), (self.rank, self.hidden[0])))
        values = nn.relu(values + self.param("bias", nn.initializers.zeros, self.hidden[:1]))
        for width in self.hidden[1:]:
            values = nn.relu(nn.Dense(width, kernel_init=scaled_normal())(values))
        start = scaled_normal(0.0 if self.shortcut else 1 / self.hidden[-1])
        score = values @ self.param("output", start, self.hidden[-1:])
        return score + cfm.Cross(self.rank, layers=0)(project) if self.shortcut else score


def _plain_sum(config: Settings) -> nn.Module:
    return cfm.Cross(config.rank, layers=0)


def _perceptron(config: Settings) -> nn.Module:
    return Perceptron(config.rank, config.hidden, config.shortcut) if config.hidden else _plain_sum(config)


def head(config: Settings) -> nn.Module:
    return chosen(config, cfm.head)(config)


def _with_context(params: Params, query: Query) -> Part:
    context = {"context": (query.context_index, query.context_value)} if query.context_index.shape[1] else {}
    return cfm.pool(cfm.embed(params, users=(query.user, None), **context))


def _on_scale(config: Settings, params: Params, scores: Array) -> Array:
    is_odds = config.task == "click" and config.loss != "squared"
    return params["mean"] + params["scale"] * (nn.sigmoid(scores) if is_odds else scores)


def score_pairs(config: Settings, params: Params, query: Query) -> Array:
    part = _with_context(params, query).join(Part(**params["items"]).at(query.item))
    return _on_scale(config, params, cfm.row_scores(params["net"], head(config), part))


def score_items(config: Settings, params: Params, query: Query) -> Array:
    items, count = Part(**params["items"]), len(query.user)
    width = max(getattr(config, "hidden", ()) or [getattr(config, "layers", 0) + 1])
    most = max(1, _PROJECTIONS_AT_ONCE // (width * len(items.bias)))
    together = next(size for size in range(min(most, count), 0, -1) if count % size == 0)
    blocks = jax.tree.map(lambda field: field.reshape(-1, together, *field.shape[1:]), _with_context(params, query))
    scores = jax.lax.map(lambda users: cfm.grid_scores(params["net"], head(config), users, items), blocks)
    return _on_scale(config, params, scores.reshape(count, -1))


def _fold_in(config: Settings, params: Params, newcomers: Newcomers) -> Params:
    warn_unless_loss_is(config, cfm.loss)
    return machine_fold_in.fold_in(config, head(config), params, newcomers)


def _settle(config: Settings, data: Dataset) -> dict[str, int]:
    return {"batch_size": config.batch_size or min(max(1 << (data.size // 400).bit_length(), 64), 4096)}


_PARTS = Parts(init=cfm.init, loss=cfm.loss, optimizer=cfm.optimizer, equations=by_name(cfm.head))
_PAPER = {"rank": 64, "loss": "squared", "negatives": 2, "learning_rate": 0.001, "averaging": 0}
_PAPER |= dict.fromkeys(("reg", "bias_reg", "head_reg", "dropout", "feature_dropout"), 0)

FM = Model(
    name="fm",
    summary="Factorisation machine over the user, the item, its attributes and the context",
    config=cfm.MachineConfig(),
    tasks=("click", "rating", "ranking"),
    stages=(machine_stage.NETWORK,),
    score_pairs=score_pairs,
    score_items=score_items,
    fold_in=_fold_in,
    uses=("items", "context"),
    shares_rows=always,
    parts=_PARTS.swapping(head=_plain_sum),
    presets={"paper": _PAPER},
    task_defaults={
        "rating": {
            "loss": "squared",
            "reg": 12.0,
            "bias_reg": 4.0,
            "dropout": 0.0,
            "feature_dropout": 0.0,
            "head_reg": 0.003,
            "learning_rate": 0.005,
        },
        "ranking": {"loss": "softmax", "reg": 6.0, "head_reg": 0.1, "learning_rate": 0.004},
    },
    settle=_settle,
    choices={"reg": Unimodal((cfm.USUAL_REG, 6.0, 24.0))},
    space={
        "learning_rate": Range(0.002, 0.03, log=True),
        "reg": Range(0.3, 50.0, log=True),
        "bias_reg": Range(0.3, 30.0, log=True),
        "dropout": Range(0.0, 0.6),
        "feature_dropout": Range(0.0, 0.4),
    },
)
NFM = dataclasses.replace(
    FM,
    name="nfm",
    summary="Neural factorisation machine: an MLP over the pooled pairs of features",
    config=NeuralConfig(dropout=0.15, head_reg=0.001),  # dropout ahead of a ReLU skews the predicted chances
    parts=_PARTS.swapping(head=_perceptron),
    presets={"paper": _PAPER | {"shortcut": False, "hidden": (64,)}},
    # A list takes a product with every item for each hidden unit.
    task_defaults={**FM.task_defaults, "ranking": {**FM.task_defaults["ranking"], "hidden": (8,), "head_reg": 0.02}},
    space={**FM.space, "head_reg": Range(1e-6, 1.0, log=True)},
)
CFM = dataclasses.replace(
    NFM,
    name="cfm",
    summary="Factorisation machine with cross layers, over the user, the item, its attributes and the context",
    config=cfm.Config(),
    parts=_PARTS,
    presets={"paper": _PAPER | {"squash": False}},
    task_defaults=FM.task_defaults,
)
MODELS = (CFM, FM, NFM)
