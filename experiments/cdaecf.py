"""CDAECF (Ma, Wu and Lu) beside DAE, kNN and SVD: the comparison, the three studies, and the shuffled-text control.

python -m experiments.cdaecf [--datasets=ml-1m] [--parts=rivals,studies,text,changes] [--quick]

MovieLens has no reviews, so there a user's document is the titles and genres of the films they rated. The `text` part
also runs on `--reviews`, a set with real ones. As in the paper, a hit is a test item that the user liked: 4 or more.
"""

from collections.abc import Sequence

from absl import flags

import jaxrec
from experiments.study import Study, main

PARTS = ("rivals", "studies", "text", "changes")
LIKED = {"task": "ranking", "relevant": 4, "metric": "precision@10"}
# The search for penalties is held at its start, since its luck would hide small effects.
BASES = {"ranking": "cdaecf:reg=6:shown_weight=1", "rating": "cdaecf"}
# Each puts one setting of the default back to the paper's.
CHANGES = ["activation=sigmoid", "normalise_input=false", "reg=0:bias_reg=0:user_reg=0", "noise=0.3", "shown_weight=1"]
CHANGES += ["rank=60", "averaging=0", "patience=0:epochs=50", "text_weight=1", "text_weight=1:standardise_text=false"]
TEXT = ["text_weight=0.1", "text_weight=0.1:shuffle_text=true", "text_weight=0.1:document=sequence", "text_weight=0"]
TEXT += ["text_weight=0:user_input=false"]
CHANGES_IN = {"ranking": "binary=false", "rating": "biases=false"}


def rivals(study: Study, data: jaxrec.Dataset) -> None:
    models = ["cdaecf:paper", "dae:paper", "user-knn", "item-knn", "svd:task=rating", "cdaecf"]
    comparison = study.compare(f"Rivals on {data.name}", data, study.pick(models, quick=models[:2]), **LIKED)
    study.table(
        f"The paper's measures on {data.name}", comparison.table[["model", "precision@10", "recall@10", "f1@10"]]
    )


def studies(study: Study, data: jaxrec.Dataset) -> None:
    grids = {"kernels": [20, 40, 60], "rank": [20, 60, 100], "noise": [0.0, 0.1, 0.3, 0.5]}
    for field, values in study.pick(grids, quick={"noise": [0.0, 0.3]}).items():
        title, epochs = f"F1 against {field} and epochs on {data.name}", study.pick([10, 50, 100], quick=[1, 2])
        swept = study.sweep(title, data, "cdaecf:paper", {field: values, "epochs": epochs}, **LIKED)
        study.lines(title, swept, field, "f1@10", by="epochs")


def text(study: Study, data: jaxrec.Dataset) -> None:
    """If the text helps, it must beat the same vectors dealt to the wrong users."""
    published = ["cdaecf:paper", "cdaecf:paper:shuffle_text=true"]
    for task in study.pick(["ranking", "rating"], quick=["ranking"]):
        default = [f"{BASES[task]}:{change}" for change in TEXT]
        study.compare(f"Text for {task} on {data.name}", data, study.pick(default + published, published), task=task)


def changes(study: Study, data: jaxrec.Dataset) -> None:
    for task, own in study.pick(CHANGES_IN, quick={}).items():
        base = f"{BASES[task]}:text_weight=0"
        variants = [base, *(f"{base}:{change}" for change in (own, *CHANGES)), "cdaecf:paper"]
        study.compare(f"The default with one change, for {task} on {data.name}", data, variants, task=task)


def run(study: Study, parts: Sequence[str] = PARTS, reviews: Sequence[str] = ()) -> None:
    for data in study.datasets():
        for part in (rivals, studies, text, changes):
            if part.__name__ in parts:
                part(study, data)
    for name in reviews if "text" in parts and not study.quick else ():
        text(study, study.load(name))


if __name__ == "__main__":
    reviews = flags.DEFINE_list("reviews", ["amazon-musical-instruments"], "Named sets with real reviews.")
    parts = flags.DEFINE_list("parts", list(PARTS), "Which parts to run.")
    flags.register_validator(parts, lambda names: set(names) <= set(PARTS), f"--parts takes {', '.join(PARTS)}.")
    main(lambda study: run(study, parts.value, reviews.value), "cdaecf", datasets=["ml-1m"])
