"""From a config and its `Terms` to a model."""

import functools
from typing import Any

from jaxrec.errors import UserError
from jaxrec.models import conf_smf
from jaxrec.models.common import factors, newcomers
from jaxrec.models.config import Range, Settings
from jaxrec.models.contract import Model, Stage, always
from jaxrec.models.social import objective, steps, sweeps
from jaxrec.models.social.objective import FindTerms

# What Hao, Zhang and Cheng give for their model and its rivals. They give no rate, batch size or number of epochs.
PAPER = {
    "rank": 10,
    "reg": 0.01,
    "reg_per_rating": 0.0,
    "biases": False,
    "standardise": False,
    "solver": "momentum",
    "learning_rate": 0.004,
    "batch_size": 256,
    "epochs": 200,
}
SPACE = {"rank": (8, 16, 32), "reg": Range(2.0, 60.0, log=True), "reg_per_rating": Range(0.0, 0.12)}


def stages(find_terms: FindTerms, config: Settings) -> list[Stage]:
    if config.solver == "ridge" and config.task == "ranking":
        raise UserError("The ranking task trains on sampled negatives. Set solver to adam or momentum.")
    # The ridge solves minimise the built-in loss and use no optimiser, so a variant of either takes gradient steps.
    swapped = config.parts.loss not in (None, conf_smf.loss) or config.parts.optimizer not in (None, conf_smf.optimizer)
    solver = sweeps.stage(find_terms) if config.solver == "ridge" and not swapped else steps.stage(find_terms)
    return [objective.START, solver]


def model(find_terms: FindTerms, **fields: Any) -> Model:
    """`fields` are those of `Model`, where they differ from the family's."""
    shared: dict[str, Any] = {
        "tasks": ("rating", "click"),
        "stages": functools.partial(stages, find_terms),
        "score_pairs": factors.score_pairs,
        "vectors": factors.vectors,
        "fold_in": newcomers.solve,
        "shares_rows": always,
    }
    return Model(space=SPACE | fields.pop("space", {}), **shared | fields)
