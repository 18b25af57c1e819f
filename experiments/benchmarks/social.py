"""Walks and skip-gram beside gensim, `svd`, `trust-svd` and `item-knn` beside Surprise, and `conf-smf` beside myFM.

Every time runs from a DataFrame to the result. Both skip-grams get 30 walks of 20 steps from each user, a window of 5,
5 negatives and 20 dimensions, and see each walk once. Their friends are judged by one NumPy model that leans on them.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from experiments.benchmarks.race import Job, Race, Split

_WALKS, _LENGTH, _DIMENSION, _WINDOW, _FRIENDS = 30, 20, 20, 5, 10
_MYFM_SWEEPS = 40


def _rated(train: pd.DataFrame) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(train)), (pd.factorize(train.user)[0], pd.factorize(train.item)[0])))


def _judge_friends(split: Split, vectors: np.ndarray) -> dict[str, float]:
    """Test RMSE of biases tied to friends' biases, and the share of friends who have an item in common."""
    train, test = split.train, split.test
    (user, users), (item, items), rated = pd.factorize(train.user), pd.factorize(train.item), _rated(train)
    walked = np.flatnonzero(rated @ (rated.sum(axis=0) - 1))
    unit = vectors[walked] / np.linalg.norm(vectors[walked], axis=1, keepdims=True)
    blocks = np.array_split(unit, -(-len(unit) // 256))
    near = np.vstack([np.argpartition(-block @ unit.T, _FRIENDS)[:, : _FRIENDS + 1].copy() for block in blocks])
    own, other = np.repeat(walked, _FRIENDS + 1), walked[near.ravel()]
    own, other = own[own != other], other[own != other]
    ties = sparse.csr_array((np.full(len(own), 0.1), (own, other)), shape=(len(users),) * 2)
    ties, left, of_users = ties + ties.T, (train.rating - train.rating.mean()).to_numpy(), np.zeros(len(users))
    for _ in range(20):
        of_items = np.bincount(item, left - of_users[user]) / (np.bincount(item) + 3)
        of_users = (np.bincount(user, left - of_items[item]) + ties @ of_users) / (np.bincount(user) + 2 + ties.sum(1))
    biases = np.append(of_users, 0)[users.get_indexer(test.user)] + np.append(of_items, 0)[items.get_indexer(test.item)]
    sharing = np.mean((rated[own[::11]] * rated[other[::11]]).sum(axis=1) > 0)
    return split.rmse(train.rating.mean() + biases) | {"share an item": float(sharing)}


def embed(split: Split) -> Job:
    import jax

    from jaxrec.ops import noise, skipgram, walks

    @jax.jit
    def one_round(graph: walks.Transitions, state: skipgram.State, number: int) -> skipgram.State:
        walk_key, order_key = noise.split(noise.fold(jax.random.key(0), number))
        paths = walks.walk(graph, walk_key, jax.numpy.arange(len(state.vectors)), _LENGTH)
        return skipgram.epoch(state, paths, order_key, window=_WINDOW)[0]

    def work() -> np.ndarray:
        graph = jax.device_put(walks.graph(_rated(train)))
        state = skipgram.init(jax.random.key(1), len(graph.bounds) - 1, _DIMENSION)
        for number in range(_WALKS):
            state = one_round(graph, state, number)
        return np.asarray(state.vectors)

    train = split.train
    return Job(work, lambda vectors: _judge_friends(split, vectors))


def _numpy_walks(rated: sparse.csr_array) -> np.ndarray:
    """The same walk as jaxrec's, with every walker moved at once."""
    raters, rng = rated.T.tocsr(), np.random.default_rng(0)
    others = np.diff(raters.indptr) - 1
    running = np.append(0, np.cumsum(others[rated.indices]))
    low, high = running[rated.indptr[:-1]], running[rated.indptr[1:]]
    path = [rng.permutation(np.tile(np.flatnonzero(high > low), _WALKS))]
    while len(path) < _LENGTH:
        here = path[-1]
        item = rated.indices[np.searchsorted(running, rng.integers(low[here], high[here]), side="right") - 1]
        drawn = raters.indices[raters.indptr[item] + rng.integers(others[item])]
        path.append(np.where(drawn == here, raters.indices[raters.indptr[item + 1] - 1], drawn))
    return np.stack(path, axis=1)


def gensim(split: Split) -> Job:
    from gensim.models import Word2Vec

    def work() -> np.ndarray:
        rated = _rated(train)
        corpus = np.arange(rated.shape[0]).astype(object)[_numpy_walks(rated)].tolist()
        options = {"window": _WINDOW, "sg": 1, "negative": 5, "min_count": 1, "sample": 0, "epochs": 1, "workers": 2}
        learnt = Word2Vec(corpus, vector_size=_DIMENSION, **options).wv
        vectors = np.zeros((rated.shape[0], _DIMENSION), np.float32)
        vectors[learnt.index_to_key] = learnt.vectors
        return vectors

    train = split.train
    return Job(work, lambda vectors: _judge_friends(split, vectors))


def _fit(name: str, split: Split, *, trust: bool = False) -> Job:
    from jaxrec import evaluate, fit, load

    train, links = split.train, split.optional("trust") if trust else None
    return Job(
        lambda: fit(name, load(train, trust=links), progress=False),
        lambda model: {"rmse": evaluate(model, split.test)["rmse"]},
    )


def svd(split: Split) -> Job:
    return _fit("svd", split)


def trust_svd(split: Split) -> Job:
    return _fit("trust-svd", split, trust=True)


def conf_smf(split: Split) -> Job:
    return _fit("conf-smf", split, trust=True)


def _predicted_too(fitting: Job, split: Split) -> Job:
    """Neighbour models do much of their work at prediction time, so both are timed, and the fit is also given alone."""

    def work() -> dict[str, float]:
        started = time.perf_counter()
        model = fitting.work()
        return {"fit s": time.perf_counter() - started, **fitting.judge(model)}

    _ = split.test
    return Job(work, dict)


def item_knn(split: Split) -> Job:
    return _predicted_too(_fit("item-knn", split), split)


def _surprise(make: Callable[[Any], Any], split: Split) -> Job:
    import surprise

    train = split.train[["user", "item", "rating"]]
    reader = surprise.Reader(rating_scale=(train.rating.min(), train.rating.max()))
    return Job(
        lambda: make(surprise).fit(surprise.Dataset.load_from_df(train, reader).build_full_trainset()),
        lambda model: split.rmse(
            [model.predict(*pair).est for pair in zip(split.test.user, split.test.item, strict=True)]
        ),
    )


def surprise_svd(split: Split) -> Job:
    return _surprise(lambda surprise: surprise.SVD(n_factors=16, reg_all=0.05, random_state=0), split)


def surprise_svdpp(split: Split) -> Job:
    return _surprise(lambda surprise: surprise.SVDpp(cache_ratings=True, random_state=0), split)


def surprise_knn(split: Split) -> Job:
    similarity = {"name": "pearson_baseline", "user_based": False}
    fitting = _surprise(lambda surprise: surprise.KNNBaseline(sim_options=similarity, verbose=False), split)
    return _predicted_too(fitting, split)


def myfm(split: Split) -> Job:
    """A fifth of the 200 sweeps at which it is usually compared."""
    from myfm import MyFMRegressor

    def one_hot(rows: pd.DataFrame) -> sparse.csr_matrix:
        codes = {side: known.get_indexer(rows[side]) for side, known in ids.items()}
        parts = [sparse.eye(len(ids[side]) + 1, len(ids[side]), format="csr")[code] for side, code in codes.items()]
        return sparse.hstack(parts, format="csr")

    train = split.train
    ids = {side: pd.Index(train[side].unique()) for side in ("user", "item")}
    options = {"n_iter": _MYFM_SWEEPS, "group_shapes": [len(known) for known in ids.values()]}
    return Job(
        lambda: MyFMRegressor(rank=10).fit(one_hot(train), train.rating.to_numpy(), **options),
        lambda model: split.rmse(model.predict(one_hot(split.test))),
    )


RACES = (
    Race("walks and skip-gram", ("filmtrust", "ciaodvd"), {"jaxrec": embed}, {"NumPy and gensim": gensim}),
    Race("plain svd fit", ("epinions",), {"jaxrec": svd}, {"Surprise SVD": surprise_svd}),
    Race("trust-svd fit", ("epinions",), {"jaxrec": trust_svd}, {"Surprise SVD++": surprise_svdpp}),
    Race("conf-smf fit", ("epinions",), {"jaxrec": conf_smf}, {f"myFM, {_MYFM_SWEEPS} sweeps": myfm}),
    Race("item-knn fit and predictions", ("ml-1m",), {"jaxrec": item_knn}, {"Surprise KNNBaseline": surprise_knn}),
)
