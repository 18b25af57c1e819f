"""Twenty trials of `als` beside Surprise's grid search over twenty SVD settings.

Both judge by three folds on every core, and the time includes the final fit on all the training rows.
"""

from typing import Any

from experiments.benchmarks.race import Job, Race, Split

_FOLDS = 3
_GRID = {"n_factors": [50, 100], "lr_all": [0.005, 0.01], "reg_all": [0.02, 0.05, 0.08, 0.1, 0.15]}


def als(split: Split) -> Job:
    import optuna  # noqa: F401  (imports are not timed for any contestant)

    from jaxrec import evaluate, tune

    train = split.train
    return Job(
        lambda: tune("als", train, trials=20, folds=_FOLDS).model,
        lambda model: {"rmse": evaluate(model, split.test)["rmse"]},
    )


def surprise_grid(split: Split) -> Job:
    from surprise import SVD, Dataset, Reader
    from surprise.model_selection import GridSearchCV, KFold

    train, test = split.train[["user", "item", "rating"]], split.test

    def search() -> Any:
        grid = GridSearchCV(SVD, _GRID | {"random_state": [0]}, ["rmse"], KFold(_FOLDS, 0), refit=True, n_jobs=-1)
        grid.fit(Dataset.load_from_df(train, Reader(rating_scale=(train.rating.min(), train.rating.max()))))
        return grid

    pairs = list(zip(test.user, test.item, strict=True))
    return Job(search, lambda grid: split.rmse([grid.predict(*pair).est for pair in pairs]))


RACES = (Race("20 trials", ("ml-100k",), {"jaxrec": als}, {"surprise": surprise_grid}),)
