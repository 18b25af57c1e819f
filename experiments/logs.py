"""Test NDCG@10 at the default settings, on the next item, the future, weights and repeats.

python -m experiments.logs --part=next|future|weights|repeats [--datasets=a,b] [--models=a,b] [--seed=0]

Sets that jaxrec cannot download come from SPLITS/NAME: train.parquet and test.parquet for the published next-item
splits, and ratings.parquet for digital-music.
"""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import jaxrec
from experiments import planted
from jaxrec.models import variants

Figures = dict[str, Any]


def _fitted(name: str, train: jaxrec.Dataset, test: Any, **arguments: Any) -> Figures:
    variant = variants.parse(name)
    arguments |= {"task": variant.task or "ranking", "seed": _SEED.value, "progress": False}
    model = jaxrec.fit(variant.model, variant.given(train), **arguments, **variant.settings)
    found, about = jaxrec.evaluate(model, test, cutoffs=10), model.describe()
    shown = ("validation ndcg@10", "lists: validation", "weight_power", "blend", "lists: blend")
    figures = {"ndcg@10": found["ndcg@10"], "hr@10": found["hr@10"], "seconds": round(model.report["seconds"])}
    return figures | {key: about[key] for key in shown if key in about}


def next_item(dataset: str, models: Sequence[str]) -> Iterator[tuple[str, Figures]]:
    folder = Path(_SPLITS.value, dataset)
    train = jaxrec.load(folder / "train.parquet")
    yield from ((name, _fitted(name, train, folder / "test.parquet")) for name in models)


def future(dataset: str, models: Sequence[str]) -> Iterator[tuple[str, Figures]]:
    path = Path(_SPLITS.value, dataset, "ratings.parquet")
    data = jaxrec.load(path) if path.exists() else jaxrec.datasets.load(dataset)
    for _ in range(_EARLIER.value + 1):
        data, test = jaxrec.split(data, test=0.1, by="time")
    yield from ((name, _fitted(name, data, test)) for name in models)


def weights(dataset: str, models: Sequence[str]) -> Iterator[tuple[str, Figures]]:
    if dataset == "shop":
        data = jaxrec.load(planted.shop(users=5000, items=2000, seed=_SEED.value), events=planted.EVENTS)
    else:
        data = jaxrec.datasets.load(dataset)
    train, test = jaxrec.split(data, seed=_SEED.value)
    plain = train.replace(weight=None).rows(~train.to_frame().duplicated(["user", "item"]).to_numpy())
    for name in models:
        yield name, _fitted(name, train, test)
        yield f"{name}, every pair alike", _fitted(name, plain, test)


def repeats(dataset: str, models: Sequence[str]) -> Iterator[tuple[str, Figures]]:
    train, test = jaxrec.split(jaxrec.load(planted.groceries(users=5000, items=2000, seed=_SEED.value)), by="last")
    hits = planted.own_most_frequent(train.to_frame()).merge(test.to_frame())
    yield "own most frequent", {"ndcg@10": float(np.sum(1 / np.log2(hits["rank"] + 1)) / len(test))}
    yield from ((name, _fitted(name, train, test, repeats=True)) for name in models)


_PARTS = {
    "next": (next_item, ["beauty", "ml-1m-next"], ["popular", "next-item", "sasrec", "auto"]),
    "future": (future, ["ciaodvd", "ml-100k", "digital-music"], ["popular", "trending", "ials", "next-item", "auto"]),
    "weights": (weights, ["lastfm", "shop"], ["ials", "ease", "auto"]),
    "repeats": (repeats, ["groceries"], ["next-item", "auto"]),
}
_PART = flags.DEFINE_enum("part", "future", list(_PARTS), "What to measure.")
_DATASETS = flags.DEFINE_list("datasets", [], "Data sets in place of the part's own.")
_MODELS = flags.DEFINE_list("models", [], "Models in place of the part's own, written as for `compare`.")
_SPLITS = flags.DEFINE_string("splits", "results/splits", "Where the sets that cannot be downloaded are.")
_SEED = flags.DEFINE_integer("seed", 0, "Of the fits, the random splits and the planted logs.")
_EARLIER = flags.DEFINE_integer("earlier", 0, "For the future, drop the newest tenth this many times first.")


def main(argv: Sequence[str]) -> None:
    warnings.filterwarnings("ignore", ".*test rows repeat")
    measure, datasets, models = _PARTS[_PART.value]
    for dataset in _DATASETS.value or datasets:
        for name, figures in measure(dataset, _MODELS.value or models):
            shown = (f"{key} {x:.4f}" if isinstance(x, float) else f"{key} {x}" for key, x in figures.items())
            print(dataset, name, *shown, sep="  ", flush=True)


if __name__ == "__main__":
    app.run(main)
