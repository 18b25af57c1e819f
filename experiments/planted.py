"""Synthetic logs in which weights, trends, order or repeats are known to matter. Tests and benchmarks share them."""

import numpy as np
import pandas as pd

START, DAY = 1_700_000_000, 86_400
EVENTS = {"view": 1, "cart": 3, "purchase": 10}


def _draw(random: np.random.RandomState, chances: np.ndarray, count: int) -> np.ndarray:
    """(rows, count): draws from each row of `chances`."""
    cumulative = np.cumsum(chances, axis=1)
    return (random.rand(len(chances), count, 1) * cumulative[:, None, -1:] > cumulative[:, None]).sum(axis=2)


def _tastes(random: np.random.RandomState, users: int, items: int, groups: int = 10) -> np.ndarray:
    suits = random.randint(groups, size=(users, 1)) == np.arange(items) % groups
    return (suits + 0.01) * random.lognormal(0, 0.7, items)


def _table(random: np.random.RandomState, item: np.ndarray) -> pd.DataFrame:
    times = START + np.sort(random.randint(200 * DAY, size=item.shape), axis=1)
    user = np.arange(len(item)).repeat(item.shape[1])
    return pd.DataFrame({"user": user, "item": item.ravel(), "timestamp": times.ravel()})


def shop(users: int = 600, items: int = 300, rows: int = 30, seed: int = 0) -> pd.DataFrame:
    """Carts and purchases follow a user's taste. Most views do not."""
    random = np.random.RandomState(seed)
    event = random.choice(list(EVENTS), (users, rows), p=(0.75, 0.1, 0.15))
    wanted, idle = _draw(random, _tastes(random, users, items), rows), random.randint(items, size=(users, rows))
    is_idle = (event == "view") & (random.rand(users, rows) < 0.9)
    return _table(random, np.where(is_idle, idle, wanted)).assign(event=event.ravel())


def groceries(users: int = 600, items: int = 300, rows: int = 40, seed: int = 0) -> pd.DataFrame:
    """Six rows in ten go back to one of the user's earlier items, if it is of the half that get used up."""
    random = np.random.RandomState(seed)
    item, everyone = _draw(random, _tastes(random, users, items), rows), np.arange(users)
    for step in range(1, rows):
        earlier = item[everyone, step - 1 - (random.geometric(0.15, users) - 1) % step]
        item[:, step] = np.where((random.rand(users) < 0.6) & (earlier < items // 2), earlier, item[:, step])
    return _table(random, item)


def fashions(users: int = 600, items: int = 300, rows: int = 20, seed: int = 0) -> pd.DataFrame:
    """Each item sells for a few weeks around a date of its own, to those whose taste it suits."""
    random = np.random.RandomState(seed)
    table, peak = _table(random, np.zeros((users, rows), int)), START + random.rand(items) * 200 * DAY
    in_season = np.exp(-np.abs(table.timestamp.to_numpy()[:, None] - peak) / (20 * DAY))
    table["item"] = _draw(random, in_season * _tastes(random, users, items)[table.user], 1)[:, 0]
    return table.drop_duplicates(["user", "item"])


def ring(users: int = 400, items: int = 40, rows: int = 6) -> pd.DataFrame:
    """Each user steps round a ring of items. The times are only their order."""
    user, step = np.divmod(np.arange(users * rows), rows)
    return pd.DataFrame({"user": user, "item": (user + step) % items, "timestamp": step})


def own_most_frequent(train: pd.DataFrame, top: int = 10) -> pd.DataFrame:
    """`user, rank, item`: the simplest list for a log with repeats. Ties go to the item had last."""
    had = train.groupby(["user", "item"]).timestamp.agg(["size", "max"]).reset_index()
    had = had.sort_values(["user", "size", "max"], ascending=[True, False, False])
    return had.assign(rank=had.groupby("user").cumcount() + 1).query(f"rank <= {top}")[["user", "rank", "item"]]
