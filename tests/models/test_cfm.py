import dataclasses
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import machines
from jaxrec.models.config import Settings
from jaxrec.models.contract import Query
from jaxrec.models.machines import folding, network

RANK, USERS, ITEMS = 5, 4, 6
FIXED = {"epochs": 20, "patience": 0}  # no validation run, which would compile again


def relu(values):
    return np.maximum(values, 0)


def cross(weights, pooled, squash):
    layer = pooled
    for w, b in zip(weights["w"], weights["b"], strict=True):
        layer = pooled * (np.tanh(layer @ w / np.sqrt(RANK)) if squash else layer @ w) + b + layer
    return (1 + weights["output"]) @ layer


def perceptron(weights, pooled):
    first = relu(pooled @ weights["kernel"] + weights["bias"])
    return relu(first @ weights["Dense_0"]["kernel"] + weights["Dense_0"]["bias"]) @ weights["output"]


HEADS = {
    "fm": (machines.FM, {}, lambda weights, pooled: pooled.sum()),
    "cfm": (machines.CFM, {"layers": 3}, lambda weights, pooled: cross(weights, pooled, True)),
    "cfm as published": (machines.CFM, {"layers": 3, "squash": False}, lambda w, pooled: cross(w, pooled, False)),
    "nfm": (machines.NFM, {"hidden": (7, 3)}, lambda weights, pooled: perceptron(weights, pooled) + pooled.sum()),
    "nfm as published": (machines.NFM, {"hidden": (7, 3), "shortcut": False}, perceptron),
}


@pytest.mark.parametrize("model, changes, head", HEADS.values(), ids=HEADS)
def test_scores_follow_the_formulas(model, changes, head):
    random, config = (
        np.random.default_rng(0),
        Settings.of(dataclasses.replace(model.config, rank=RANK, **changes), "rating"),
    )

    def draw(*shape):
        return random.normal(0, 0.5, shape).astype(np.float32)

    shapes = jax.eval_shape(lambda: network.head(config).init(jax.random.key(0), lambda kernel: kernel[:1]))
    weights = jax.tree.map(lambda leaf: draw(*leaf.shape), shapes)
    users, context = ({"factors": draw(count, RANK), "bias": draw(count)} for count in (USERS, 3))
    of_items = draw(ITEMS, 3, RANK), draw(ITEMS, 3), draw(ITEMS, 3)
    params = {"users": users, "context": context, "items": network.Part.of(*of_items)._asdict()}
    params |= {"net": {"offset": 0.3, "head": weights}, "mean": 3.0, "scale": 2.0}
    query = Query(np.arange(USERS), np.arange(USERS) + 1, None, random.integers(3, size=(USERS, 2)), draw(USERS, 2))

    def expected(user, item):
        index = query.context_index[user]
        v = np.vstack([users["factors"][user], of_items[0][item], context["factors"][index]])
        w = np.hstack([users["bias"][user], of_items[1][item], context["bias"][index]])
        x = np.hstack([1, of_items[2][item], query.context_value[user]])
        pooled = sum(x[i] * v[i] * x[j] * v[j] for i, j in itertools.combinations(range(len(x)), 2))
        return 3 + 2 * (0.3 + w @ x + head(weights.get("params"), pooled))

    table = np.array([[expected(user, item) for item in range(ITEMS)] for user in range(USERS)])
    for score, wanted in ((network.score_items, table), (network.score_pairs, table[query.user, query.item])):
        np.testing.assert_allclose(jax.jit(score)(config, params, query), wanted, rtol=2e-4, atol=2e-4)


def test_cross_layers_learn_a_signal_that_no_pair_of_features_holds():
    random, fields = np.random.default_rng(0), ["a", "b", "c"]
    rows = pd.DataFrame(random.integers(2, size=(3000, 3)), columns=fields)
    rows = rows.assign(
        rating=rows.sum(axis=1) % 2, user=random.integers(40, size=3000), item=random.integers(40, size=3000)
    )
    train, test = jaxrec.split(jaxrec.load(rows, context=fields))
    settings = {"rank": 8, "reg": 0.1, "dropout": 0, "feature_dropout": 0, **FIXED}
    with_layers, without = (
        jaxrec.evaluate(jaxrec.fit("cfm", train, layers=n, **settings), test)["auc"] for n in (4, 0)
    )
    assert with_layers > 0.95
    assert without < 0.6


@pytest.fixture(scope="module")
def rater(tiny_split):
    return jaxrec.fit("fm", tiny_split[0], **FIXED)


def test_an_unseen_context_value_scores_as_the_mean_over_the_seen_ones(rater, tiny_split):
    seen = tiny_split[0].to_frame()
    shares, row = seen.company.value_counts(normalize=True), seen.iloc[0]
    pairs = pd.DataFrame(
        {"user": row.user, "item": row["item"], "daytime": row.daytime, "company": [*shares.index, "?"]}
    )
    *known, unseen = rater.predict(pairs).prediction
    assert np.ptp(known) > 0.01
    assert unseen == pytest.approx(shares @ known, abs=1e-4)


def test_lists_follow_the_context(rater, tiny_split):
    user = tiny_split[0].to_frame().user[0]
    for situation in ({"company": "family", "daytime": "evening"}, {"company": "?", "daytime": "morning"}):
        listed = rater.recommend([user], context=situation)
        np.testing.assert_allclose(
            listed.score, rater.predict(listed[["user", "item"]].assign(**situation)).prediction, 1e-4
        )


def test_numeric_context_and_attributes_reach_items_with_no_rows():
    random = np.random.default_rng(0)
    items = pd.DataFrame({"item": range(100), "price": random.normal(50, 10, 100)})
    rows = pd.DataFrame({"user": random.integers(40, size=2000), "item": random.integers(100, size=2000)})
    rows["heat"] = random.normal(20, 5, 2000)
    rows["rating"] = (rows.heat - 20) / 5 * (items.price[rows.item].to_numpy() - 50) / 10
    train = jaxrec.load(rows[rows.item < 80], items=items, context=["heat"], numeric=["heat", "price"])
    cold = rows[rows.item >= 80]
    assert jaxrec.evaluate(jaxrec.fit("fm", train, rank=8, **FIXED), cold)["rmse"] < 0.3 * cold.rating.std()


def test_the_rating_scale_changes_nothing(rater, tiny_split):
    train, test = tiny_split
    wider = jaxrec.fit("fm", train.replace(rating=20 * train.rating - 50), **FIXED)
    np.testing.assert_allclose((wider.predict(test).prediction + 50) / 20, rater.predict(test).prediction, atol=0.02)


@pytest.mark.parametrize("loss", ["softmax", "squared"])
def test_a_user_who_has_every_item_trains_and_gets_an_empty_list(loss):
    rows = [("all", item) for item in range(12)] + [(user, user % 3 * 4 + n) for user in range(30) for n in range(4)]
    model = jaxrec.fit(
        "cfm", pd.DataFrame(rows[:-1], columns=["user", "item"]), loss=loss, negatives=4, rank=8, reg=0.3, patience=0
    )
    assert model.recommend(["all"]).empty
    assert model.recommend([29], top=1).item.tolist() == ["11"]


@pytest.mark.filterwarnings("ignore:The model knows none")
@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_fold_in_finds_a_newcomers_taste_and_compiles_once(task, tiny_split):
    model, rows = jaxrec.fit("cfm", tiny_split[0], task=task, **FIXED), tiny_split[0].to_frame()
    twin = rows.user.value_counts().index[3]
    history = rows[rows.user == twin].assign(user="new")
    grown = model.with_users(history)
    compiled = folding._scores_and_slopes._cache_size()
    model.with_users(history[:3])
    assert folding._scores_and_slopes._cache_size() == compiled
    scores = {u: grown.predict(history.iloc[[0] * 90].assign(user=u, item=model.item_ids)) for u in ("new", twin, "?")}
    new, old, stranger = (table.prediction for table in scores.values())
    assert new.corr(old) > max(0.9, stranger.corr(old))
