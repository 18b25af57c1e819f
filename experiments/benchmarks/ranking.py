"""An epoch of `nais` beside the same network in plain PyTorch, `ease` beside Cornac's, and `draat` from end to end.

Cornac has no NAIS, so PyTorch runs the very job that `nais` does as published: batches of 32 users, each with up to 32
history items, 8 positives and 32 negatives; product attention of width 16 over 32 dimensions; Adam on every row. Its
batches are drawn in NumPy, and it never checks a negative against the user's items. Pretraining is not timed.
"""

import time
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.race import Job, Race, Split

_RANK, _WIDTH, _USERS, _HISTORY, _POSITIVES, _NEGATIVES, _EPOCHS = 32, 16, 32, 32, 8, 32, 3
_EASE_REG = 500.0


def _epoch_seconds(seconds: Any) -> dict[str, float]:
    return {"epoch s": float(min(seconds))}


def nais(split: Split) -> Job:
    import jaxrec

    def work() -> pd.Series:
        curve = jaxrec.fit(
            "nais", train, preset="paper", epochs=_EPOCHS, encoder_epochs=1, patience=0, rescored=1
        ).curve
        return curve.seconds[curve.stage == "network"]

    train = split.train
    return Job(work, _epoch_seconds)


def torch_nais(split: Split) -> Job:
    import torch
    from torch import nn

    def work() -> list[float]:
        (user, _), (item, items), rng = pd.factorize(train.user), pd.factorize(train.item), np.random.default_rng(0)
        by_user, counts = item[np.argsort(user, kind="stable")], np.bincount(user)
        starts = np.cumsum(counts) - counts

        def some(users: np.ndarray, cap: int) -> tuple[Any, Any]:
            span = np.maximum(counts[users, None], cap)
            place = (np.arange(cap) * span + rng.integers(span)) // cap
            real = place < counts[users, None]
            return torch.from_numpy(by_user[(starts[users, None] + place) * real]), torch.from_numpy(real)

        source, target, bias = (nn.Embedding(len(items), width) for width in (_RANK, _RANK, 1))
        attention = nn.Sequential(nn.Linear(_RANK, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1, bias=False))
        for table in (source, target):
            nn.init.normal_(table.weight, std=0.01)
        optimiser = torch.optim.Adam(nn.ModuleList([source, target, bias, attention]).parameters(), 0.01, fused=True)
        label, seconds = (torch.arange(_POSITIVES + _NEGATIVES) < _POSITIVES).float(), []
        for _ in range(_EPOCHS):
            started = time.perf_counter()
            for users in np.array_split(rng.permutation(len(counts)), -(-len(counts) // _USERS)):
                (history, real), (own, _) = some(users, _HISTORY), some(users, _POSITIVES)
                offered = torch.cat([own, torch.randint(len(items), (len(users), _NEGATIVES))], 1)
                products = target(offered)[:, :, None] * source(history)[:, None]
                raised = attention(products)[..., 0].exp() * (real[:, None] & (history[:, None] != offered[..., None]))
                scores = (raised * products.sum(3)).sum(2) / (raised.sum(2) + 1e-9).sqrt() + bias(offered)[..., 0]
                optimiser.zero_grad()
                nn.functional.binary_cross_entropy_with_logits(scores, label.expand_as(scores)).backward()
                optimiser.step()
            seconds.append(time.perf_counter() - started)
        return seconds

    train = split.train
    return Job(work, _epoch_seconds)


def ease(split: Split) -> Job:
    import jaxrec

    train = split.train[["user", "item"]]
    return Job(lambda: jaxrec.fit("ease", train, reg=_EASE_REG, popularity_power=0).recommend(), split.ndcg)


def cornac_ease(split: Split) -> Job:
    import cornac

    def work() -> pd.DataFrame:
        data = cornac.data.Dataset.from_uir(list(train[["user", "item"]].assign(rating=1).itertuples(index=False)))
        model = cornac.models.EASE(lamb=_EASE_REG, posB=False, verbose=False).fit(data)
        scores = np.where(data.matrix.toarray() > 0, -np.inf, data.matrix @ model.B)
        best = np.argpartition(-scores, 10, axis=1)[:, :10]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1), axis=1)
        users, ranks = np.repeat(data.user_ids, 10), np.tile(np.arange(1, 11), len(best))
        return pd.DataFrame({"user": users, "rank": ranks, "item": np.take(data.item_ids, best.ravel())})

    train = split.train
    return Job(work, split.ndcg)


def draat(split: Split) -> Job:
    import jaxrec

    tables = split.train, split.optional("trust"), split.optional("items")
    return Job(lambda: jaxrec.fit("draat", jaxrec.load(*tables)).recommend(split.train.user.unique()), split.ndcg)


RACES = (
    Race("nais: compare the column 'epoch s'", ("filmtrust", "lastfm"), {"nais": nais}, {"PyTorch": torch_nais}),
    Race("ease: fit and top 10 for all", ("ml-1m",), {"ease": ease}, {"Cornac": cornac_ease}),
    Race("draat: fit and top 10 for all", ("ciao",), {"draat": draat}, {}),
)
