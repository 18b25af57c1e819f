import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxrec
from experiments import planted
from jaxrec.ops import transitions

pytestmark = pytest.mark.xdist_group("logs")

SETTINGS = {"reg": 3.0, "reverse": 0.4, "recency": 0.8, "window": 4, "max_history": 5, "progress": False}
ITEMS = 12


@pytest.fixture(scope="module")
def log():
    random = np.random.RandomState(0)
    user = np.arange(30).repeat(random.randint(1, 12, 30))
    item = [f"{n:02}" for n in random.choice(ITEMS, len(user), p=np.arange(ITEMS, 0, -1) / 78)]
    return pd.DataFrame({"user": user, "item": item, "timestamp": random.permutation(len(user))})


def naive_scores(log, head=ITEMS):
    def before(items, lags, power):
        x = np.zeros(ITEMS)
        for lag, item in enumerate(items[::-1][:lags], 1):
            x[item] += lag**-power
        return x

    logs = [rows.sort_values("timestamp").item.astype(int).tolist() for _, rows in log.groupby("user")]
    x = np.array([before(items[:t], 4, 0.7) for items in logs for t in range(len(items))])
    y = np.eye(ITEMS)[np.concatenate(logs)]
    users = np.bincount(log.drop_duplicates(["user", "item"]).item.astype(int))
    exact = np.isin(np.arange(ITEMS), np.argsort(-users, kind="stable")[:head])
    gram = x.T @ x * (np.outer(exact, exact) | np.eye(ITEMS, dtype=bool))
    b = np.linalg.solve(gram + 3 * np.eye(ITEMS), x.T @ y + 0.4 * y.T @ x)
    return np.array([before(items, 5, 0.8) for items in logs]) @ b


@pytest.mark.parametrize("head", [ITEMS, 5])
def test_pairs_and_lists_match_a_naive_regression(log, head, monkeypatch):
    monkeypatch.setattr(transitions, "_ROWS_AT_ONCE", 40)
    model, expected = jaxrec.fit("next-item", log, max_size=head, **SETTINGS), naive_scores(log, head)
    pairs = pd.MultiIndex.from_product([range(30), sorted(set(log.item))], names=["user", "item"]).to_frame()
    np.testing.assert_allclose(model.predict(pairs).prediction, expected.ravel(), atol=1e-4)
    lists = model.recommend(top=ITEMS, repeats=True)
    np.testing.assert_allclose(lists.score, expected[lists.user.astype(int), lists.item.astype(int)], atol=1e-4)


def test_pruning_keeps_the_largest_entries_of_each_row():
    random = np.random.RandomState(0)
    matrix = np.float32(random.randn(20, 30) * (random.rand(20, 30) < random.rand(20, 1)))
    expected = matrix * (np.argsort(np.argsort(-np.abs(matrix))) < 6)
    np.testing.assert_array_equal(transitions.strongest(sparse.csr_array(matrix), 6).toarray(), expected)
    np.testing.assert_array_equal(transitions.strongest_of_dense(matrix, 6).toarray(), expected)


@pytest.mark.parametrize("name, settings", [("next-item", {}), ("auto", {"models": "next-item,ease"})])
def test_a_live_sessions_order_decides_its_list(name, settings, tmp_path):
    def first(model):
        return model.recommend("new", top=1).item[0]

    model = jaxrec.fit(name, planted.ring(), progress=False, **settings)
    session = pd.DataFrame({"user": "new", "item": [10, 30]})
    assert first(model.with_users(session)) == "31"
    assert first(model.with_users(session[::-1])) == "11"
    assert first(model.with_users(session.assign(timestamp=[2, 1]))) == "11"
    model.with_users(session).save(tmp_path / "model")
    assert first(jaxrec.restore(tmp_path / "model").with_users(session[:1])) == "11"


def test_rows_that_are_sent_again_count_once(log):
    model = jaxrec.fit("next-item", log, **SETTINGS)
    pd.testing.assert_series_equal(model.with_users(log).predict(log).prediction, model.predict(log).prediction)
