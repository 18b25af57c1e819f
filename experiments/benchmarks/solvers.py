"""`als` beside cmfrec, and `ials`, top-10 lists and ranking metrics beside implicit and Cornac.

Every time runs from a DataFrame to the result. Peers use float32, all cores and single-threaded BLAS, as they advise.
Each pair has the same rank and sweeps; the iALS pair has the same penalty and confidence too.
"""

from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.race import Job, Race, Split

_IALS = {"rank": 64, "epochs": 15, "reg": 30.0, "reg_per_rating": 0.0, "confidence": 2.0}
_SETS = ("ml-1m", "epinions", "very-sparse", "dense", "one-heavy-item")
_JUDGED_USERS = 6000


def als(split: Split) -> Job:
    from jaxrec import evaluate, fit

    train = split.train
    return Job(
        lambda: fit("als", train, rank=32, epochs=10), lambda model: {"rmse": evaluate(model, split.test)["rmse"]}
    )


def cmfrec(split: Split) -> Job:
    from cmfrec import CMF

    train = split.train[["user", "item", "rating"]].set_axis(["UserId", "ItemId", "Rating"], axis=1)
    options = {"use_float": True, "verbose": False, "precompute_for_predictions": False, "finalize_chol": False}
    return Job(
        lambda: CMF(k=32, lambda_=15.0, niter=10, **options).fit(train),
        lambda model: split.rmse(model.predict(split.test.user, split.test.item)),
    )


def _judged_users(split: Split) -> np.ndarray:
    return split.train.user.unique()[:_JUDGED_USERS]


def _fit_ials(split: Split) -> Any:
    from jaxrec import fit

    return fit("ials", split.train[["user", "item"]], **_IALS)


def ials(split: Split) -> Job:
    import jaxrec.fitting  # noqa: F401  (imports are not timed for any contestant)

    users = _judged_users(split)
    return Job(lambda: _fit_ials(split), lambda model: split.ndcg(model.recommend(users)))


def lists(split: Split) -> Job:
    return Job(_fit_ials(split).recommend, split.ndcg)


def metrics(split: Split) -> Job:
    from jaxrec import evaluate

    model, test = _fit_ials(split), split.test
    return Job(lambda: evaluate(model, test), lambda values: {"ndcg@10": values["ndcg@10"]})


class _Implicit:
    def __init__(self, train: pd.DataFrame) -> None:
        import implicit
        import scipy.sparse
        import threadpoolctl

        (user, self.users), (item, self.items) = pd.factorize(train.user), pd.factorize(train.item)
        self.seen = scipy.sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)))
        with threadpoolctl.threadpool_limits(1, "blas"):
            self.model = implicit.als.AlternatingLeastSquares(
                _IALS["rank"], _IALS["reg"], 1 + _IALS["confidence"], iterations=_IALS["epochs"], random_state=0
            )
            self.model.fit(self.seen, show_progress=False)

    def recommend(self, count: int | None = None) -> pd.DataFrame:
        users = np.arange(len(self.users))[:count]
        best = self.model.recommend(users, self.seen[users], N=10)[0]
        ranks = np.tile(np.arange(10) + 1, len(users))
        return pd.DataFrame({"user": self.users[users.repeat(10)], "rank": ranks, "item": self.items[best.ravel()]})


def implicit_fit(split: Split) -> Job:
    import implicit  # noqa: F401

    train = split.train
    return Job(lambda: _Implicit(train), lambda model: split.ndcg(model.recommend(_JUDGED_USERS)))


def implicit_lists(split: Split) -> Job:
    return Job(_Implicit(split.train).recommend, split.ndcg)


def cornac_metrics(split: Split) -> Job:
    """Cornac's ranking evaluation of implicit's factors."""
    import cornac
    from cornac.eval_methods import BaseMethod, ranking_eval

    rows = [list(table[["user", "item", "rating"]].itertuples(index=False)) for table in (split.train, split.test)]
    method, fitted = BaseMethod.from_splits(*rows, exclude_unknowns=True), _Implicit(split.train)
    users = fitted.model.user_factors[fitted.users.get_indexer(list(method.train_set.user_ids))]
    items = fitted.model.item_factors[fitted.items.get_indexer(list(method.train_set.item_ids))]
    model = cornac.models.MF(k=64, use_bias=False, trainable=False, init_params={"U": users, "V": items})
    model.fit(method.train_set)
    names = ("NDCG", "Recall", "Precision", "HitRatio")
    measures = [getattr(cornac.metrics, name)(k=10) for name in names]
    return Job(
        lambda: ranking_eval(model, measures, method.train_set, method.test_set),
        lambda values: {"ndcg@10": float(values[0][0])},
    )


RACES = (
    Race("als fit", _SETS, {"jaxrec": als}, {"cmfrec": cmfrec}),
    Race("ials training", _SETS, {"jaxrec": ials}, {"implicit": implicit_fit}),
    Race("top 10 for all", ("ml-1m", "epinions", "dense"), {"jaxrec": lists}, {"implicit": implicit_lists}),
    Race("ranking metrics", ("ml-1m",), {"jaxrec": metrics}, {"cornac": cornac_metrics}),
)
