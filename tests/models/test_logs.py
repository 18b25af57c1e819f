"""Weights, trends, recency and repeats, on logs in which each is planted."""

import numpy as np
import pandas as pd
import pytest

import jaxrec
from experiments import planted
from jaxrec.data.log import lags
from jaxrec.data.repeats import merged

pytestmark = [pytest.mark.xdist_group("logs"), pytest.mark.filterwarnings("ignore:.*test rows repeat")]


def ndcg(model, test, **options):
    return jaxrec.evaluate(model, test, **options)["ndcg@10"]


def rows(*entries):
    return pd.DataFrame(entries, columns=["user", "item", "weight"]).assign(timestamp=range(len(entries)))


def test_repeats_add_up_and_a_view_cancels_neither_a_purchase_nor_a_dislike():
    log = rows(("a", "x", 10), ("a", "x", 1), ("a", "y", -1), ("a", "y", 10), ("b", "x", 2))
    assert merged(jaxrec.load(log)).weight.tolist() == [11, -1, 2]
    assert merged(jaxrec.load(log.drop(columns="weight"))).weight.tolist() == [2, 2, 1]


def test_lags_count_back_from_each_users_newest_row():
    assert lags(np.array([1, 0, 0, 1, 0, 0]), np.array([5.0, 3, 9, 7, 3, 1])).tolist() == [2, 2.5, 1, 1, 2.5, 4]


@pytest.mark.parametrize("name", ["popular", "ials", "ease"])
def test_a_dislike_is_never_listed_or_a_hit_and_a_weight_of_0_counts_for_nothing(name):
    own = rows(("a", "x", 1), ("a", "y", 10), ("a", "y", -1), ("a", "z", 0))
    model = jaxrec.fit(name, pd.concat([own, rows(*(("b", item, 1) for item in "xyzw"))]), progress=False)
    model = model.with_users(own.assign(user="new"))
    for user in ("a", "new"):
        assert set(model.recommend(user).item) == {"z", "w"}
        assert set(model.recommend(user, repeats=True).item) == {"x", "z", "w"}
    assert jaxrec.evaluate(model, rows(("a", "z", -1), ("a", "w", 1)))["precision@10"] == 0.1


@pytest.mark.parametrize("name", ["ials", "ease"])
def test_weights_raise_accuracy_where_views_are_idle(name):
    train, test = jaxrec.split(jaxrec.load(planted.shop(), events=planted.EVENTS))
    weighed, plain = (jaxrec.fit(name, train, progress=False, weight_power=power) for power in (None, 0))
    assert weighed.config.weight_power > 0
    assert ndcg(weighed, test) > 1.1 * ndcg(plain, test)


def test_ease_with_weights_and_recency_is_ease_on_the_emphasised_matrix():
    log = planted.shop(users=40, items=30, rows=8).assign(weight=lambda log: log.event.map(planted.EVENTS))
    log = log.drop(columns="event")
    settings = {"reg": 5, "popularity_power": 0, "weight_power": 0.5, "recency": 0.7, "trend": 0}
    pairs = log.groupby(["user", "item"]).agg({"weight": "sum", "timestamp": "max"})
    faded = pairs.groupby("user").timestamp.rank(ascending=False) ** -0.7
    z = pairs.weight**0.5 / (pairs.weight**0.5).mean() * faded / faded.groupby("user").transform("mean")
    z = z.unstack(fill_value=0)
    p = np.linalg.inv(z.T @ z + 5 * np.eye(z.shape[1]))
    expected = (z - z.to_numpy() @ p / p.diagonal()).stack().rename("score").reset_index()
    found = jaxrec.fit("ease", log, progress=False, **settings).predict(expected[["user", "item"]])
    np.testing.assert_allclose(found.prediction, expected.score, atol=1e-4)


@pytest.mark.parametrize("name", ["ials", "ease"])
def test_a_folded_in_twin_is_emphasised_as_in_training(name):
    log, settings = planted.shop(), {"weight_power": 0.75, "recency": 0.6, "trend": 1, "reg": 15, "progress": False}
    model = jaxrec.fit(name, jaxrec.load(log, events=planted.EVENTS), **settings)
    grown = model.with_users(log[log.user == 0].assign(user="twin"))
    old, new = (grown.predict({"user": [user] * 300, "item": range(300)}).prediction for user in (0, "twin"))
    np.testing.assert_allclose(new, old, atol=0.02 * old.abs().max())


@pytest.fixture(scope="module")
def seasons():
    return jaxrec.split(jaxrec.load(planted.fashions()), test=0.1, by="time")


def test_trending_is_the_decayed_count(seasons):
    past = seasons[0].to_frame()
    counts = (0.5 ** ((past.timestamp.max() - past.timestamp) / (7 * planted.DAY))).groupby(past.item).sum()
    lists = jaxrec.fit("trending", past, half_life=7, progress=False).recommend("stranger", top=20)
    np.testing.assert_allclose(lists.score, counts.nlargest(20) / counts.sum(), rtol=1e-5)
    assert lists.item.tolist() == counts.nlargest(20).index.tolist()


def test_trending_decays_only_where_that_finds_the_validation_rows(seasons):
    model = jaxrec.fit("trending", seasons[0], progress=False)
    assert 0 < model.describe()["half_life"] < 30
    assert ndcg(model, seasons[1]) > 3 * ndcg(jaxrec.fit("popular", seasons[0]), seasons[1])
    assert jaxrec.fit("trending", seasons[0], validation="random").describe()["half_life"] == 0


def test_nothing_decays_where_dates_are_noise(tiny_split):
    assert jaxrec.fit("trending", tiny_split[0], validation="time").describe()["half_life"] == 0
    assert jaxrec.fit("ease", tiny_split[0], validation="time").config.trend == 0


@pytest.mark.parametrize("name", ["ials", "ease"])
def test_models_follow_trends_and_give_strangers_the_trending_list(name, seasons, tmp_path):
    past, future = seasons
    model, timeless = (jaxrec.fit(name, past, validation=by, progress=False) for by in (None, "random"))
    assert (timeless.config.trend, timeless.config.recency) == (0, 0)
    assert ndcg(model, future) > 1.5 * ndcg(timeless, future)
    model.save(tmp_path / "model")
    lists = [each.recommend("stranger") for each in (jaxrec.restore(tmp_path / "model"), jaxrec.fit("trending", past))]
    pd.testing.assert_frame_equal(*lists)


@pytest.mark.parametrize("asked_in_fit", [False, True])
def test_lists_with_repeats_beat_each_users_own_most_frequent_items(asked_in_fit, tmp_path):
    past, future = jaxrec.split(jaxrec.load(planted.groceries()), by="last")
    jaxrec.fit("auto", past, budget=15, repeats=asked_in_fit, progress=False).save(tmp_path / "model")
    model, had, wanted = jaxrec.restore(tmp_path / "model"), past.to_frame(), future.to_frame()

    def by_hand(lists):
        return np.sum(1 / np.log2(lists.merge(wanted)["rank"] + 1)) / len(wanted)

    assert ndcg(model, future, repeats=True) == pytest.approx(by_hand(model.recommend(repeats=True)))
    assert ndcg(model, future, repeats=True) > 1.1 * by_hand(planted.own_most_frequent(had))
    assert model.recommend().merge(had).empty != asked_in_fit
    assert model.recommend(repeats=False).merge(had).empty
    habit = pd.DataFrame({"user": "new", "item": [7, 200, 7, 7, 31]})
    assert model.with_users(habit).recommend("new", top=1, repeats=True).item.tolist() == ["7"]
