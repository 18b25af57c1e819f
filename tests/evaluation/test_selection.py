import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.auto import blending, candidates, selection
from jaxrec.data.team import Team
from jaxrec.models import registry


@pytest.fixture
def halves(own, monkeypatch):
    """Two models that each know one half of a rating: the item's mean, and the user's."""

    def user_means(config, data, earlier):
        return own.stages[0].prepare(config, data.replace(item=data.user, item_ids=data.user_ids), earlier)

    stages = [dataclasses.replace(own.stages[0], prepare=user_means)]
    other = dataclasses.replace(own, name="user-mean", stages=stages, score_pairs=lambda c, p, q: p["scores"][q.user])
    for model in (own, other):
        monkeypatch.setitem(registry._registered, model.name, model)


def test_a_clearly_better_blend_is_the_weighted_sum_of_refitted_members(halves):
    random = np.random.RandomState(0)
    user, item = np.divmod(random.permutation(90 * 90)[:5000], 90)
    rows = pd.DataFrame({"user": user, "item": item, "rating": random.randn(90)[user] + random.randn(90)[item]})
    model = jaxrec.fit("auto", rows, models=["item-mean:reg=1", "user-mean:reg=1"])
    weights = np.asarray(model.scorer.params["weights"])
    parts = [jaxrec.fit(name, rows, reg=1).predict(rows).prediction for name in ("item-mean", "user-mean")]
    np.testing.assert_allclose(weights, 0.5, atol=0.15)
    np.testing.assert_allclose(model.predict(rows).prediction, weights @ np.array(parts), atol=1e-5)
    assert f"{weights[0]:.2f} item-mean:reg=1" in model.describe()["blend"]
    assert "more than chance" in model.describe()["why"]
    with pytest.raises(jaxrec.UserError, match="auto chose item-mean, which cannot fold"):
        model.with_users(rows.head().assign(user="new"))


def test_without_a_clear_gain_it_is_its_first_model_exactly(tiny_split):
    train, test = tiny_split
    model = jaxrec.fit("auto", train, models="bias,bias:reg=30,mean")
    assert model.describe()["blend"] == "bias"
    assert model.describe()["mean"].startswith("validation rmse")
    pd.testing.assert_series_equal(model.predict(test).prediction, jaxrec.fit("bias", train).predict(test).prediction)


def test_a_useless_first_model_loses_its_place_in_a_list(tiny_split, own, monkeypatch):
    train, guess = tiny_split[0], dataclasses.replace(own, name="guess", tasks=("ranking",))
    monkeypatch.setitem(registry._registered, "guess", guess)
    model = jaxrec.fit("auto", train, task="ranking", models="guess:noise=100,ials,nn-mf-tr", budget=1e6)
    assert model.describe()["blend"] == "ials"
    assert model.describe()["nn-mf-tr"].startswith("left out: nn-mf-tr does not do the ranking task")
    alone = jaxrec.fit("ials", train)
    assert model.recommend().item.tolist() == alone.recommend().item.tolist()
    assert model.similar_items("i1").item.tolist() == alone.similar_items("i1").item.tolist()


def test_list_weights_recover_a_planted_mixture():
    random = np.random.RandomState(0)
    scores = random.normal(size=(3000, 20, 3))
    picked = np.argmax(scores @ [1.0, 0.5, 0.0] + random.gumbel(size=(3000, 20)), axis=1)
    found = blending._softmax_weights(scores, np.ones((3000, 20), bool), np.eye(20)[picked])
    np.testing.assert_allclose(found, [1.0, 0.5, 0.0], atol=0.06)


def test_a_smaller_budget_plans_fewer_models_and_says_why(tiny):
    (full, none_out, _), (some, left_out, _), (least, *_) = (
        candidates.plan(tiny, "ranking", s, "") for s in (180, 15, 0.1)
    )
    assert not none_out
    assert len(full) == len(some) + len(left_out) > len(some) >= len(least) == 1
    assert all("would take about" in reason for reason in left_out.values())
    assert [[v.label for v in candidates.plan(tiny, "rating", s, "")[0]] for s in (10, 1)] == [["bayes-mf"], ["als"]]
    assert [candidates.plan(tiny, "rating", s).variants[0].config("rating").epochs for s in (180, 30)] == [60, 20]


def test_the_clock_stops_a_plan_that_overruns(tiny, monkeypatch):
    monkeypatch.setattr(selection.time, "perf_counter", itertools.count(step=100).__next__)
    model = jaxrec.fit("auto", tiny, models="mean,bias", budget=50)
    assert (model.describe()["blend"], model.describe()["bias"]) == ("mean", "not tried: the time ran out")


def test_the_clock_of_any_process_stops_the_plan(tiny, monkeypatch):
    team = Team(0, 2, swap=lambda sent: [sent[0], np.array([True])])
    monkeypatch.setattr(selection.processes, "team_of", lambda mesh: team)
    assert jaxrec.fit("auto", tiny, models="mean,bias", budget=1e6).describe()["bias"] == "not tried: the time ran out"


def test_with_too_few_rows_it_takes_its_first_model(tiny):
    facts = jaxrec.fit("auto", tiny.rows(np.arange(40)), models="bias,mean").describe()
    assert (facts["blend"], facts["why"]) == ("bias", "there are too few rows to compare models on")


def test_a_mistake_is_named(tiny):
    for settings, message in (({"budget": 0}, "budget must be"), ({"models": "auto"}, "cannot blend 'auto'")):
        with pytest.raises(jaxrec.UserError, match=message):
            jaxrec.fit("auto", tiny, **settings)
    with pytest.raises(jaxrec.UserError, match="nothing to tune"):
        jaxrec.tune("auto", tiny)


def test_ease_with_a_window_learns_from_neighbours_in_time():
    """Everyone has every item, so only the order says which belong together."""
    order = np.argsort(np.random.RandomState(0).rand(50, 6), axis=1)
    item = (10 * order[:, :, None] + np.arange(10)).ravel()
    rows = pd.DataFrame({"user": np.arange(50).repeat(60), "item": item, "timestamp": np.arange(3000)})
    model = jaxrec.fit("ease", rows, window=8, reg=100).with_users(pd.DataFrame({"user": "new", "item": [34, 35]}))
    assert {int(item) // 10 for item in model.recommend("new", top=4).item} == {3}


def test_on_ratings_it_predicts_as_its_rating_models_and_lists_as_its_ranking_models(tiny_split, tmp_path):
    train, test = tiny_split
    jaxrec.fit("auto", train, budget=36).save(tmp_path / "model")
    model = jaxrec.restore(tmp_path / "model")
    assert "ials" in model.describe()["lists: blend"] and "ease" in model.describe()["lists: blend"]
    found = jaxrec.evaluate(model, test, relevant=4)
    assert found["rmse"] < jaxrec.evaluate(jaxrec.fit("bayes-mf", train), test)["rmse"] + 0.005
    assert found["ndcg@10"] > jaxrec.evaluate(jaxrec.fit("ease", train), test, relevant=4)["ndcg@10"]
    rows = train.to_frame()
    twin = rows.user.mode()[0]
    lists = model.with_users(rows[rows.user == twin].assign(user="new")).recommend([twin, "new", "?"])
    old, new, stranger = (set(lists.item[lists.user == user]) for user in (twin, "new", "?"))
    assert len(old & new) >= 7
    assert rows.item.mode()[0] in stranger
