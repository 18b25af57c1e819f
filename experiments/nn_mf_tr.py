"""NN-MF-TR's comparison and studies, and the effect of each repair that the default makes.

python -m experiments.nn_mf_tr [--datasets=filmtrust] [--parts=rivals,trust] [--repeats=20]

The names of the paper's rivals are lost. SocialMF, TrustMF, TrustSVD and ALS stand in for them.
"""

from collections.abc import Sequence

import pandas as pd
from absl import flags

import jaxrec
from experiments.study import Study, main

_PAPER = "nn-mf-tr:paper"
_SUBSTITUTES = ("social-mf", "trust-mf", "trust-svd", "als")
_AS_PUBLISHED = {
    "penalty .001 × count": "reg=0:reg_per_rating=0.001",
    "no biases": "biases=false",
    "users' step as printed": "exact_step=false",
    "a random layer between steps": "random_layers=true",
    "offset unscaled, weight 1": "scaled_offset=false:trust_weight=1",
    "exact solves": "solver_steps=0",
    "5 layers": "epochs=5",
}


def _rivals(study: Study, data: jaxrec.Dataset) -> None:
    """Five folds, as published. Each model's time to its best RMSE is that of its default fit, which ends there."""
    rivals = {f"{name} (substitute)": name for name in study.pick(_SUBSTITUTES, quick=["als"])}
    models = {"paper": _PAPER, "default": "nn-mf-tr", **rivals}
    study.compare(f"Rivals on {data.name}", data, models, folds=study.pick(5, quick=2))


def _trust(study: Study, data: jaxrec.Dataset) -> None:
    models = {"with trust": "nn-mf-tr", "without": "nn-mf-tr:trust_weight=0"}
    groups = study.compare(f"The trust offset on {data.name}", data, models, activity=(5,)).by_activity
    by_user = groups.pivot_table(index="model", columns="activity", values="value", sort=False)
    study.table(f"RMSE by a user's ratings on {data.name}", by_user.reset_index())


def _repairs(study: Study, data: jaxrec.Dataset) -> None:
    changes = study.pick(list(_AS_PUBLISHED), quick=["5 layers"])
    models = {"default": "nn-mf-tr"} | {name: f"nn-mf-tr:{_AS_PUBLISHED[name]}" for name in changes}
    study.compare(f"One change at a time on {data.name}", data, models)


def _studies(study: Study, data: jaxrec.Dataset) -> None:
    """The paper's figures 2 to 5, and its study of λ_T."""
    layers = study.pick([1, 3, 5, 7], quick=[1, 2])
    grids = {
        "reg_per_rating": study.pick([0.0002, 0.001, 0.01, 0.1, 0.3], quick=[0.001, 0.1]),
        "rank": study.pick([10, 20, 30, 40, 50], quick=[30]),
    }
    swept: dict[str, pd.DataFrame] = {}
    for field, values in grids.items():
        title = f"RMSE by {field} and layers on {data.name}"
        swept[field] = study.sweep(title, data, _PAPER, {field: values, "epochs": layers})
        study.heatmap(title, swept[field], field, "epochs", "rmse")
    study.lines(f"Time by rank on {data.name}", swept["rank"], "rank", "fit_seconds", by="epochs")
    study.lines(f"Time by layers on {data.name}", swept["rank"], "epochs", "fit_seconds", by="rank")
    title, grid = (
        f"RMSE by trust_reg on {data.name}",
        {"trust_reg": study.pick([0.001, 0.013, 0.047, 0.3, 3], [0.047, 3])},
    )
    study.lines(title, study.sweep(title, data, _PAPER, grid), "trust_reg", "rmse", log=True)


PARTS = {"rivals": _rivals, "trust": _trust, "repairs": _repairs, "studies": _studies}


def run(study: Study, parts: Sequence[str] = tuple(PARTS)) -> None:
    for data in study.datasets():
        for part in parts:
            PARTS[part](study, data)


if __name__ == "__main__":
    parts = flags.DEFINE_list("parts", list(PARTS), "What to run.")
    flags.register_validator(parts, lambda names: set(names) <= set(PARTS), f"Choose from {', '.join(PARTS)}.")
    main(lambda study: run(study, parts.value), "nn_mf_tr", datasets=["filmtrust", "ciaodvd", "epinions"])
