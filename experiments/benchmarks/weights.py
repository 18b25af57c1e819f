"""`ials` on play counts, beside implicit's ALS under the best of its usual weightings, as judged on the test rows."""

import functools
import itertools

import numpy as np
import pandas as pd

from experiments.benchmarks.race import Job, Race, Split


def ials(split: Split) -> Job:
    import jaxrec

    return Job(lambda: jaxrec.fit("ials", split.train, progress=False).recommend(), split.ndcg, most_repeats=1)


def implicit_best(split: Split, weighting: str) -> Job:
    import implicit
    import scipy.sparse
    import threadpoolctl

    (user, users), (item, items) = pd.factorize(split.train.user), pd.factorize(split.train.item)
    counts = scipy.sparse.csr_matrix((split.train.weight.to_numpy(np.float32), (user, item)))
    weighed = {
        "none": counts.sign,
        "log": counts.log1p,
        "counts": counts.copy,
        "bm25": lambda: implicit.nearest_neighbours.bm25_weight(counts.T, K1=100, B=0.8).T.tocsr(),
    }[weighting]()

    def lists(reg: float, alpha: float) -> pd.DataFrame:
        with threadpoolctl.threadpool_limits(1, "blas"):
            model = implicit.als.AlternatingLeastSquares(64, reg, alpha / weighed.data.mean(), random_state=0)
            model.fit(weighed, show_progress=False)
        best = model.recommend(np.arange(len(users)), counts, N=10)[0].ravel()
        return pd.DataFrame({"user": users.repeat(10), "rank": np.arange(len(best)) % 10 + 1, "item": items[best]})

    def search() -> list[pd.DataFrame]:
        return [lists(*point) for point in itertools.product((10, 30, 100), (3, 10, 30))]

    return Job(search, lambda found: max(map(split.ndcg, found), key=lambda x: x["ndcg@10"]), most_repeats=0)


RACES = (
    Race(
        "ials on play counts",
        ("lastfm",),
        {"jaxrec": ials},
        {
            f"implicit, {weighting}": functools.partial(implicit_best, weighting=weighting)
            for weighting in ("none", "log", "counts", "bm25")
        },
    ),
)
