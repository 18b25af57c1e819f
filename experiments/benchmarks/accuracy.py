"""The accuracy of `bayes-mf`, `auto` and fold-in at their defaults, on the same split folders as the races.

python -m experiments.benchmarks.accuracy --part=ratings|lists|liked|fold-in [--datasets=a,b] [--models=a,b]
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import jaxrec
from experiments.benchmarks import shapes
from experiments.benchmarks.race import Split

_NEWCOMER_SHARE, _NEWCOMERS_TIMED = 0.1, 100


def _data(split: Split) -> jaxrec.Dataset:
    return jaxrec.load(split.train, split.optional("trust"), split.optional("items"))


def ratings(split: Split, name: str) -> dict[str, Any]:
    found, truth = jaxrec.fit(name, _data(split), progress=False).predict(split.test), split.test.rating
    covered = {"coverage": truth.between(found.lower, found.upper).mean()} if "lower" in found else {}
    return split.rmse(found.prediction) | covered


def lists(split: Split, name: str) -> dict[str, Any]:
    model = jaxrec.fit(name, _data(split).replace(weight=None), task="ranking", validation="random", progress=False)
    blend = {"blend": model.describe()["blend"]} if name == "auto" else {}
    return {"ndcg@10": jaxrec.evaluate(model, split.test)["ndcg@10"], "seconds": model.report["seconds"], **blend}


def liked(split: Split, name: str) -> dict[str, Any]:
    """Lists from a fit to the ratings, less their times. A hit is a test rating of 3/4 of the top one, or more."""
    data = jaxrec.load(split.train.drop(columns="timestamp", errors="ignore"), split.optional("trust"))
    model, test = jaxrec.fit(name, data, progress=False), split.test[["user", "item", "rating"]]
    found = jaxrec.evaluate(model, test, relevant=0.75 * data.scale[1])
    return {metric: found[metric] for metric in ("ndcg@10", "rmse") if metric in found}


def fold_in(split: Split, name: str) -> dict[str, Any]:
    """RMSE on the test rows of users who were left out of training, with their links; and the time to serve one."""
    train, trust, users = split.train, split.optional("trust"), split.train.user.unique()
    held = users[np.random.default_rng(0).random(len(users)) < _NEWCOMER_SHARE]
    theirs, test = train.user.isin(held), split.test[split.test.user.isin(held)]
    links = [None, None]
    if trust is not None:
        linked = trust.truster.isin(held) | trust.trustee.isin(held)
        links = [trust[~linked], trust[linked]]
    without = jaxrec.fit(name, jaxrec.load(train[~theirs], links[0], split.optional("items")), progress=False)
    models = {"folded in": without.with_users(train[theirs], links[1])}
    models["trained on"] = jaxrec.fit(name, _data(split), progress=False)
    figures = {label: jaxrec.evaluate(model, test)["rmse"] for label, model in models.items()}
    seconds, known = [], train[theirs & train.item.astype(str).isin(without.item_ids)]
    for user, rows in list(known.groupby("user"))[:_NEWCOMERS_TIMED]:
        started = time.perf_counter()
        grown = without.with_users(rows)
        folded = time.perf_counter()
        grown.recommend([user])
        seconds.append((folded - started, time.perf_counter() - folded))
    return figures | dict(zip(("with_users ms", "top 10 ms"), 1000 * np.median(seconds, axis=0), strict=True))


_RATED = ["filmtrust", "ciaodvd", "ciao", "epinions", "ml-100k", "ml-1m", "amazon-musical-instruments"]
_PARTS = {
    "ratings": (ratings, _RATED, ["bayes-mf"]),
    "lists": (lists, ["filmtrust", "lastfm", "ml-100k", "ciao", "ml-1m"], ["auto"]),
    "liked": (liked, ["filmtrust", "ciaodvd", "ml-100k"], ["auto", "ease", "popular", "als"]),
    "fold-in": (fold_in, ["filmtrust", "ciaodvd", "ml-100k", "ml-1m"], ["bayes-mf", "als"]),
}
_PART = flags.DEFINE_enum("part", "ratings", list(_PARTS), "What to measure.")
_DATASETS = flags.DEFINE_list("datasets", [], "Data sets in place of the part's own.")
_MODELS = flags.DEFINE_list("models", [], "Models in place of the part's own.")
_SPLITS = flags.DEFINE_string("splits", "results/splits", "Where NAME/train.csv and NAME/test.csv are, or are made.")


def main(argv: Sequence[str]) -> None:
    measure, datasets, models = _PARTS[_PART.value]
    for dataset in _DATASETS.value or datasets:
        split = Split(shapes.split_folder(dataset, Path(_SPLITS.value)))
        for name in _MODELS.value or models:
            figures = measure(split, name).items()
            shown = (f"{key} {value:.4f}" if isinstance(value, float) else f"{key} {value}" for key, value in figures)
            print(dataset, name, *shown, sep="  ", flush=True)


if __name__ == "__main__":
    app.run(main)
