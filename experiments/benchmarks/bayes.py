"""`bayes-mf` beside myFM, a Bayesian factorisation machine in C++.

myFM runs 200 sweeps at rank 10 with one sampled penalty for each kind of feature. Its "sets" are relation blocks scaled
by count^-½: the items that a user rated, an item's raters and both directions of trust. Its last row also gets the
item's category and the rating's year, month and day. Every time runs from DataFrames to the fitted model.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from experiments.benchmarks.race import Job, Race, Split

_SHORT_EPOCHS = 5


def _bayes(split: Split, **settings: Any) -> Job:
    from jaxrec import fit, load

    tables, truth = (split.train, split.optional("trust"), split.optional("items")), split.test.rating.to_numpy()

    def judge(model: Any) -> dict[str, float]:
        found = model.predict(split.test)
        return split.rmse(found.prediction) | {"coverage": np.mean((found.lower <= truth) & (truth <= found.upper))}

    return Job(lambda: fit("bayes-mf", load(*tables), **settings), judge)


def default(split: Split) -> Job:
    return _bayes(split)


def short(split: Split) -> Job:
    return _bayes(split, epochs=_SHORT_EPOCHS)


def _one_hot(values: Any) -> sparse.csr_matrix:
    codes = pd.factorize(np.asarray(values), use_na_sentinel=False)[0]
    return sparse.csr_matrix((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _sets(owner: np.ndarray, member: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.bincount(owner)[owner] ** -0.5, (owner, member)), shape)


def _categories_and_times(split: Split, rows: pd.DataFrame) -> list[sparse.csr_matrix]:
    items, columns = split.optional("items"), []
    if items is not None:
        columns.append(rows.item.map(items.set_index("item").category))
    if "timestamp" in rows:
        times = pd.to_datetime(rows.timestamp, unit="s" if pd.api.types.is_numeric_dtype(rows.timestamp) else None)
        columns += [times.to_numpy().astype(f"datetime64[{unit}]") for unit in "YMD"]
    return [_one_hot(column) for column in columns]


def _myfm(split: Split, everything: bool, sweeps: int = 200) -> Job:
    from myfm import MyFMRegressor, RelationBlock

    rows, trust = pd.concat([split.train, split.test]), split.optional("trust")
    train, test = slice(len(split.train)), slice(len(split.train), None)

    def work() -> Any:
        ends = [] if trust is None else [trust.truster, trust.trustee]
        (user, users), (item, items) = pd.factorize(pd.concat([rows.user, *ends])), pd.factorize(rows.item)
        user, links, shape = user[: len(rows)], user[len(rows) :], (len(users), len(items))
        of_user = [sparse.identity(len(users)), _sets(user[train], item[train], shape)]
        if trust is not None:
            truster, trustee = links.reshape(2, -1)
            of_user += [_sets(*pair, (len(users), len(users))) for pair in ((truster, trustee), (trustee, truster))]
        of_item = [sparse.identity(len(items)), _sets(item[train], user[train], shape[::-1])]
        of_row = _categories_and_times(split, rows) if everything else []

        def inputs(part: slice) -> dict[str, Any]:
            sides = ((user, of_user), (item, of_item))
            blocks = [RelationBlock(ids[part], sparse.hstack(side, format="csr")) for ids, side in sides]
            return {"X": sparse.hstack(of_row, format="csr")[part] if of_row else None, "X_rel": blocks}

        groups = [block.shape[1] for block in (*of_row, *of_user, *of_item)]
        options = {"n_iter": sweeps, "n_kept_samples": sweeps - 5, "group_shapes": groups}
        return MyFMRegressor(rank=10).fit(y=split.train.rating.to_numpy(), **inputs(train), **options), inputs(test)

    return Job(work, lambda result: split.rmse(result[0].predict(**result[1])))


def myfm_sets(split: Split) -> Job:
    return _myfm(split, everything=False)


def myfm_everything(split: Split) -> Job:
    return _myfm(split, everything=True)


_OURS = {"bayes-mf": default, f"bayes-mf, epochs={_SHORT_EPOCHS}": short}
_PEER = {"myFM with sets": myfm_sets}
RACES = (
    Race("Bayesian fit", ("ciaodvd",), _OURS, _PEER | {"myFM with sets, categories and times": myfm_everything}),
    Race("Bayesian fit", ("ml-1m", "epinions"), _OURS, _PEER),
)
