"""`sasrec` beside RecTools' SASRec, from a table of rows to a list for every user, on each user's next item.

The split is the published one, which is not made here: put its train.csv and test.csv in SPLITS/ml-1m-next.
Both have 64 factors, two blocks and a softmax loss, and train for a set number of epochs with no validation.
"""

import functools
from typing import Any

import pandas as pd

from experiments.benchmarks.race import Job, Race, Split


def sasrec(split: Split, epochs: int) -> Job:
    import jaxrec

    def work() -> pd.DataFrame:
        return jaxrec.fit("sasrec", split.train, epochs=epochs, patience=0, progress=False).recommend(top=10)

    return Job(work, split.ndcg, most_repeats=1)


def rectools_sasrec(split: Split, epochs: int, **changes: Any) -> Job:
    from pytorch_lightning import Trainer
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    rows = {"user_id": split.train.user, "item_id": split.train["item"], "weight": 1.0}
    table = pd.DataFrame(rows | {"datetime": pd.to_datetime(split.train.timestamp, unit="s")})
    settings = {"n_factors": 64, "n_heads": 1, "session_max_len": 100, "dropout_rate": 0.1, "batch_size": 32}
    settings |= {"lr": 0.003} | changes

    def trainer() -> Trainer:
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        return Trainer(max_epochs=epochs, accelerator="cpu", **quiet)

    def work() -> pd.DataFrame:
        data = Dataset.construct(table)
        model = SASRecModel(get_trainer_func=trainer, **settings).fit(data)
        lists = model.recommend(table.user_id.unique(), data, k=10, filter_viewed=True)
        return lists.rename(columns={"user_id": "user", "item_id": "item"})

    return Job(work, split.ndcg, most_repeats=0)


RACES = (
    Race(
        "A self-attentive model of the next item",
        ("ml-1m-next",),
        {"sasrec, 4 epochs": functools.partial(sasrec, epochs=4)},
        {"RecTools SASRec, 12 epochs": functools.partial(rectools_sasrec, epochs=12)},
    ),
)
