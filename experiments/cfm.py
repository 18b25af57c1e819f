"""CFM (Wu and Li 2020) beside NFM and FM on Frappe: the comparison, the studies of k and L, and the curves.

python -m experiments.cfm [--folds=10] [--repeats=10] [--parts=rivals,sizes,curves,cross,changes] [--quick]

The paper's labels are 0 and 1, so they are here. On labels of ±1 an RMSE is twice as large, and an MSE four times.
"""

from collections.abc import Sequence

import pandas as pd
from absl import flags

import jaxrec
from experiments.study import Study, main

PARTS = ("rivals", "sizes", "curves", "cross", "changes")
BASE = "cfm:reg=1.5"  # what validation rows choose on Frappe, fixed so that each change costs one fit
# Each puts one setting of the default back to the paper's.
CHANGES = ["squash=false", "loss=squared", "reg=0:bias_reg=0", "dropout=0", "feature_dropout=0"]
CHANGES += ["averaging=0", "learning_rate=0.001"]


def as_clicks(data: jaxrec.Dataset) -> jaxrec.Dataset:
    return data.replace(rating=1.0 * (data.labels > data.labels.mean()))


def rivals(study: Study, data: jaxrec.Dataset, folds: int) -> None:
    models = study.pick(["cfm:paper", "nfm:paper", "fm:paper", "cfm", "nfm", "fm"], quick=["cfm:paper", "nfm:paper"])
    split = {"folds": folds} if folds > 1 else {"test": 0.1}
    comparison = study.compare(f"Rivals on {data.name}", data, models, **split)
    study.table(f"The paper's measures on {data.name}", comparison.table[["model", "mse", "accuracy", "auc"]])


def sizes(study: Study, data: jaxrec.Dataset) -> None:
    grids = {"rank": study.pick([16, 32, 64, 128], quick=[64]), "layers": study.pick([1, 2, 3, 4, 5, 6], quick=[4])}
    for field, values in grids.items():
        title = f"MSE against {field} on {data.name}"
        study.lines(title, study.sweep(title, data, "cfm:paper", {field: values}, test=0.1), field, "mse")


def curves(study: Study, data: jaxrec.Dataset) -> None:
    """Without early stopping one fit is the start of a longer one, so each length is a point on one curve."""
    train, test = jaxrec.split(data, test=0.1)
    points = []
    for name in ("cfm", "nfm"):
        for epochs in study.pick([1, 2, 4, 8, 16, 32], quick=[1, 2]):
            model = jaxrec.fit(name, train, preset="paper", epochs=epochs, patience=0, progress=False)
            errors = {part: jaxrec.evaluate(model, rows)["mse"] for part, rows in (("train", train), ("test", test))}
            points.append({"model": name, "epochs": epochs, **errors})
    title, table = f"Training and test MSE on {data.name}", pd.DataFrame(points)
    study.table(title, table)
    study.lines(title, table, "epochs", ["train", "test"], by="model", log=True)


def run(study: Study, parts: Sequence[str] = PARTS, folds: int = 1) -> None:
    for data in map(as_clicks, study.datasets()):
        if "rivals" in parts:
            rivals(study, data, folds)
        if "sizes" in parts:
            sizes(study, data)
        if "curves" in parts:
            curves(study, data)
        if "cross" in parts:
            study.compare(f"The cross layers on {data.name}", data, [BASE, f"{BASE}:layers=0"], test=0.1)
        if "changes" in parts:
            variants = [BASE, *(f"{BASE}:{change}" for change in study.pick(CHANGES, quick=["dropout=0"]))]
            study.compare(f"The default with one change on {data.name}", data, variants, test=0.1)


if __name__ == "__main__":
    folds = flags.DEFINE_integer(
        "folds", 1, "Folds for the rivals, 10 in the paper; 1 is a 90/10 split.", lower_bound=1
    )
    parts = flags.DEFINE_list("parts", list(PARTS), "Which parts to run.")
    flags.register_validator(parts, lambda names: set(names) <= set(PARTS), f"--parts takes {', '.join(PARTS)}.")
    main(lambda study: run(study, parts.value, folds.value), "cfm", datasets=["frappe"])
