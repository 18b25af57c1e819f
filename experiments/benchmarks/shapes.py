"""Synthetic ratings in awkward shapes and large sizes, and writing any data set as a split folder."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxrec
from jaxrec.data.named.demo import demo
from jaxrec.data.repeats import merged

# users, items, ratings
SHAPES = {
    "very-sparse": (400_000, 200_000, 800_000),
    "dense": (1_200, 1_000, 1_100_000),
    "one-heavy-item": (330_000, 20_000, 660_000),
}


def _power_law(rng: np.random.Generator, size: int, count: int, skew: float) -> np.ndarray:
    """`count` draws in which the chance of the r-th commonest of `size` falls as r^−skew."""
    ranks = (size * rng.random(count, np.float32) ** np.float32(1 / (1 - skew))).astype(np.int32)
    return rng.permutation(size).astype(np.int32)[np.minimum(ranks, size - 1)]


def planted(user: np.ndarray, item: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Ratings from 1 to 5, made of biases, four factors and noise."""
    score = 3.5 + 0.7 * rng.standard_normal(len(user), np.float32)
    for factor in range(5):
        p, q = (0.5 * rng.standard_normal(ids.max() + 1, np.float32) for ids in (user, item))
        score += p[user] * q[item] if factor else p[user] + q[item]
    return pd.DataFrame({"user": user, "item": item, "rating": np.clip(score.round(), 1, 5).astype(np.int8)})


def power_law(users: int, items: int, ratings: int, seed: int = 0, skew: float = 0.5) -> pd.DataFrame:
    """About `ratings` distinct rows in random order."""
    rng = np.random.default_rng(seed)
    keys = _power_law(rng, users, ratings, skew).astype(np.int64) * items + _power_law(rng, items, ratings, skew)
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    rng.shuffle(keys)
    return planted((keys // items).astype(np.int32), (keys % items).astype(np.int32), rng)


def links(users: int, count: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng([seed, 1])
    return pd.DataFrame({end: _power_law(rng, users, count, 0.5) for end in ("truster", "trustee")})


def _shape(name: str) -> pd.DataFrame:
    users, items, count = SHAPES[name]
    rows = power_law(users, items, count, skew=0.0 if name == "dense" else 0.5)
    if name == "one-heavy-item":
        everyone = planted(np.arange(users), np.full(users, items), np.random.default_rng(1))
        rows = pd.concat([rows, everyone])
    return rows


def _data(name: str) -> jaxrec.Dataset:
    if name.startswith("demo-x"):
        times = int(name.removeprefix("demo-x"))
        return demo(users=400 * times, items=300 * times, rows=12_000 * times)
    return jaxrec.load(_shape(name)) if name in SHAPES else jaxrec.datasets.load(name)


def split_folder(name: str, splits: Path) -> Path:
    """The folder of a named data set, one of `SHAPES`, or the demo set N times over as "demo-xN".

    If it has no train.csv yet, an 80/20 split is written there.
    """
    if ((folder := splits / name) / "train.csv").exists():
        return folder
    train, test = jaxrec.split(_data(name))
    folder.mkdir(parents=True, exist_ok=True)
    if train.trust is not None:
        ends = {"truster": train.user_ids[train.trust.truster], "trustee": train.user_ids[train.trust.trustee]}
        pd.DataFrame(ends).to_csv(folder / "trust.csv", index=False)
    if train.items is not None:
        train.items.set_index(train.item_ids.rename("item")).to_csv(folder / "items.csv")
    merged(test).to_frame().to_csv(folder / "test.csv", index=False)
    merged(train).to_frame().to_csv(folder / "train.csv", index=False)
    return folder
