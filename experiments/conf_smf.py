"""Conf-SMF's comparison and studies (Hao, Zhang and Cheng), and the effect of each repair that the default makes.

python -m experiments.conf_smf [--datasets=filmtrust] [--parts=rivals,studies] [--training=70] [--ranks=10]
"""

import dataclasses
from collections.abc import Sequence

import pandas as pd
from absl import flags

import jaxrec
from experiments.study import Study, main

PARTS = ("published", "rivals", "studies", "repairs")
_PUBLISHED = {
    5: {"filmtrust": 0.823, "ciaodvd": 1.252, "epinions": 1.280},
    10: {"filmtrust": 0.809, "ciaodvd": 1.022, "epinions": 1.073},
}
_RIVALS = ("soreg", "imf", "trust-mf", "cune-mf")
_AS_PUBLISHED = {
    "rank 10": "rank=10",
    "almost no penalty": "reg=0.01:reg_per_rating=0",
    "no biases": "biases=false",
    "raw ratings": "standardise=false",
    "momentum": "solver=momentum:learning_rate=0.002:epochs=200",
    "confidence 12": "confidence=12",
    "confidence 12, biases not refitted": "confidence=12:refit_biases=false",
    "confidence 12, not scaled to mean 1": "confidence=12:unit_confidence=false",
    "friend weight 0.01": "friend_weight=0.01",
    "biases not tied": "bias_tie=0",
    "30 walks": "walk_epochs=30",
    "walks ignore trust": "link_share=0",
    "no friends": "friend_weight=0",
    "no confidence": "confidence=0",
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which of `PARTS` to run, and the percentages of training rows and the ranks that the first two cover."""

    parts: Sequence[str] = PARTS
    training: Sequence[int] = (70, 50)
    ranks: Sequence[int] = (5, 10)


def _compare(study: Study, data: jaxrec.Dataset, plan: Plan) -> None:
    """The published figures, with the paper's rivals if they are asked for."""
    rows = []
    for training in study.pick(plan.training, quick=[70]):
        ranks, names = study.pick(plan.ranks, quick=[10]), ["conf-smf", *_RIVALS * ("rivals" in plan.parts)]
        models = [f"{name}:paper:rank={rank}" for rank in ranks for name in names]
        title = f"{data.name}, {training}% training"
        table = study.compare(title, data, [*models, "conf-smf"], test=1 - training / 100).table
        rmse = table.set_index("model").rmse
        for rank in ranks:
            published, paper = _PUBLISHED.get(rank, {}).get(data.name), rmse.get(f"conf-smf:paper:rank={rank}")
            rows.append((training, rank, published, paper, rmse["conf-smf"], rmse["bias"]))
    columns = ["training %", "rank", "published", "paper", "default", "bias"]
    study.table(f"Published RMSE on {data.name}", pd.DataFrame(rows, columns=columns))


def _studies(study: Study, data: jaxrec.Dataset) -> None:
    """The paper's figures 6 to 9: 70% training and rank 10."""
    grids = {
        "confidence": study.pick(list(range(2, 21, 2)), quick=[2, 12]),
        "friends": study.pick(list(range(5, 31, 5)), quick=[10]),
    }
    for field, values in grids.items():
        title = f"RMSE by {field} on {data.name}"
        study.lines(title, study.sweep(title, data, "conf-smf:paper", {field: values}, test=0.3), field, "rmse")

    fixed = f"paper:patience=0:epochs={study.pick(60, quick=5)}"
    curves = study.measure(data, {name: f"{name}:{fixed}" for name in ("conf-smf", "cfi")}, test=0.3).curves
    curves = curves[curves.stage == "factors"]
    study.lines(f"Training loss on {data.name}", curves, "epoch", "loss", by="model")
    losses = curves.pivot_table(index="epoch", columns="model", values="loss").reset_index()
    study.table(f"Training loss on {data.name}", losses[(losses.epoch == 1) | (losses.epoch % 5 == 0)])

    models = [f"{name}:paper:rank=10" for name in ("conf-smf", *_RIVALS)] + ["conf-smf"]
    groups = study.measure(data, models, test=0.3, activity=(10, 20, 30, 40)).by_activity
    groups, title = groups[groups.model != "mean"], f"RMSE by a user's ratings on {data.name}"
    study.lines(title, groups.rename(columns={"value": "rmse"}), "activity", "rmse", by="model")
    study.table(title, groups.pivot_table(index="model", columns="activity", values="value", sort=False).reset_index())


def _repairs(study: Study, data: jaxrec.Dataset) -> None:
    """The default with one thing at a time put back as published, or switched off."""
    changes = study.pick(list(_AS_PUBLISHED), quick=["confidence 12, biases not refitted"])
    models = {"default": "conf-smf"} | {name: f"conf-smf:{_AS_PUBLISHED[name]}" for name in changes}
    study.compare(f"One change at a time on {data.name}", data, models, test=0.3)


def run(study: Study, plan: Plan | None = None) -> None:
    """The studies and repairs use the first data set."""
    plan = plan or Plan()
    for place, data in enumerate(study.datasets()):
        if {"published", "rivals"} & set(plan.parts):
            _compare(study, data, plan)
        if place == 0 and "studies" in plan.parts:
            _studies(study, data)
        if place == 0 and "repairs" in plan.parts:
            _repairs(study, data)


if __name__ == "__main__":
    parts = flags.DEFINE_list("parts", list(PARTS), "What to run.")
    training = flags.DEFINE_list("training", ["70", "50"], "Percentages of the rows to train on.")
    ranks = flags.DEFINE_list("ranks", ["5", "10"], "Ranks for the models as published.")
    flags.register_validator(parts, lambda names: set(names) <= set(PARTS), f"Choose from {', '.join(PARTS)}.")
    for numbers in (training, ranks):
        flags.register_validator(numbers, lambda values: all(map(str.isdecimal, values)), "Give whole numbers.")
    main(
        lambda study: run(study, Plan(parts.value, list(map(int, training.value)), list(map(int, ranks.value)))),
        "conf_smf",
        datasets=["filmtrust", "ciaodvd", "epinions"],
    )
