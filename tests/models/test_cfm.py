import dataclasses
import itertools

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import cfm
from jaxrec.models.contract import Query
from jaxrec.models.neural import machine_fold_in, machines
from tests.models import gradients
from tests.models.every_model import as_clicks
from tests.models.gradients import KEY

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
        model.settings(dataclasses.replace(model.config, rank=RANK, **changes), "rating"),
    )

    def draw(*shape):
        return random.normal(0, 0.5, shape).astype(np.float32)

    shapes = jax.eval_shape(lambda: machines.head(config).init(jax.random.key(0), lambda kernel: kernel[:1]))
    weights = jax.tree.map(lambda leaf: draw(*leaf.shape), shapes)
    users, context = ({"factors": draw(count, RANK), "bias": draw(count)} for count in (USERS, 3))
    of_items = draw(ITEMS, 3, RANK), draw(ITEMS, 3), draw(ITEMS, 3)
    params = {"users": users, "context": context, "items": cfm.Part.of(*of_items)._asdict()}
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
    for score, wanted in ((machines.score_items, table), (machines.score_pairs, table[query.user, query.item])):
        np.testing.assert_allclose(jax.jit(score)(config, params, query), wanted, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("task", ["rating", "click"])
def test_the_loss_is_the_mean_error_plus_each_features_penalty_once(task, tiny):
    config = cfm.Config(rank=RANK, reg=3.0, head_reg=0.1, dropout=0.0, feature_dropout=0.0)
    data = as_clicks(tiny) if task == "click" else tiny
    sizes, batch = cfm.prepare(config, data)
    params, (attribute, amount) = gradients.random_params(cfm, config, sizes), batch.catalogue.attributes
    ones, head = np.ones((len(data), 1)), params["net"]["head"]["params"]
    features = {
        "users": (data.user[:, None], ones),
        "items": (data.item[:, None], ones),
        "context": (batch.context_index, batch.context_value),
        "attributes": (attribute[data.item], amount[data.item]),
    }
    x = np.hstack([value for _, value in features.values()])
    v, w = (np.hstack([params[kind][name][features[kind][0]] for kind in features]) for name in ("factors", "bias"))
    pairs = itertools.combinations(range(x.shape[1]), 2)
    pooled = sum(x[:, i, None] * v[:, i] * x[:, j, None] * v[:, j] for i, j in pairs)
    output = params["net"]["offset"] + np.sum(w * x, axis=1)
    output += [cross(head | {"b": head["b"] / RANK}, row, True) for row in pooled]
    if task == "click":
        predicted = 1 / (1 + np.exp(-output))
        total = -np.log(np.where(data.rating == 1, predicted, 1 - predicted)).sum()
    else:
        predicted = data.rating.mean() + data.rating.std() * output
        total = np.sum((predicted - data.rating) ** 2) / data.rating.var() / 2
    for kind, (index, value) in features.items():
        used = np.unique(index[value != 0])
        total += (3 * np.sum(params[kind]["factors"][used] ** 2) + 2 * np.sum(params[kind]["bias"][used] ** 2)) / 2
    expected = total / len(data) + 0.1 * sum(np.sum(leaf**2) for leaf in head.values()) / 2
    loss, scores = jax.jit(lambda p: (cfm.loss(p, config, batch, KEY), cfm.score(p, config, batch)))(params)
    np.testing.assert_allclose(scores, predicted, atol=1e-4)
    assert float(loss) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("task, preset", [("rating", None), ("ranking", None), ("ranking", "paper")])
def test_the_gradient_matches_finite_differences(task, preset, tiny):
    config = machines.CFM.configured(task, preset, rank=RANK, layers=2, negatives=4)
    sizes, batch = cfm.prepare(config, tiny, task=task)
    params = gradients.random_params(cfm, config, sizes)
    gradients.assert_gradient_matches_differences(cfm, config, params, batch.rows(slice(101)))


def test_a_plain_optax_loop_learns(tiny_split):
    (train, test), config = tiny_split, cfm.Config(rank=8, reg=12.0)
    params = gradients.descended(cfm, config, *cfm.prepare(config, train), steps=80)
    predicted = jax.jit(lambda p: cfm.score(p, config, cfm.prepare(config, train, rows=test)[1]))(params)
    assert np.sqrt(np.mean((predicted - test.rating) ** 2)) < 0.9 * test.rating.std()


def test_vmap_over_seeds_and_penalties_equals_the_separate_calls(tiny):
    config = cfm.Config(rank=RANK, layers=1)
    gradients.assert_vmap_equals_separate_calls(cfm, config, *cfm.prepare(config, tiny))


@pytest.mark.parametrize("name", ["fm", "nfm", "cfm"])
def test_padding_rows_add_no_penalty(name, tiny):
    """An epoch is one step either way, and the second has more padding than rows."""
    data = tiny.rows(np.arange(len(tiny)) % 10 == 0)
    settings = {"rank": 4, "reg": 1.0, "head_reg": 0.1, "learning_rate": 0.02, **FIXED}
    exact, padded = (jaxrec.fit(name, data, batch_size=size, **settings) for size in (len(data), 1024))
    np.testing.assert_allclose(padded.predict(data).prediction, exact.predict(data).prediction, atol=5e-3)
    np.testing.assert_allclose(padded.curve.loss, exact.curve.loss, rtol=2e-3)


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


def test_a_swapped_loss_or_optimizer_changes_the_fit(rater, tiny_split):
    train, test = tiny_split

    def raised(params, config, batch, key):
        return machines.FM.parts.loss(params, config, batch._replace(rating=batch.rating + 0.5), key)

    higher = jaxrec.fit(machines.FM.variant("raised", loss=raised), train, **FIXED)
    still = jaxrec.fit(machines.FM.variant("still", optimizer=lambda config: optax.sgd(0.0)), train, **FIXED)
    usual = rater.predict(test).prediction
    assert np.mean(higher.predict(test).prediction - usual) > 0.25 * train.rating.std()
    assert still.predict(test).prediction.std() < 0.1 * usual.std()
    with pytest.warns(UserWarning, match="built-in loss"):
        higher.with_users(train.to_frame()[:5].assign(user="new"))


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
        listed = rater.recommend([user], context=situation, order="rating")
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
    compiled = machine_fold_in._linearise_page._cache_size()
    model.with_users(history[:3])
    assert machine_fold_in._linearise_page._cache_size() == compiled
    scores = {u: grown.predict(history.iloc[[0] * 90].assign(user=u, item=model.item_ids)) for u in ("new", twin, "?")}
    new, old, stranger = (table.prediction for table in scores.values())
    assert new.corr(old) > max(0.9, stranger.corr(old))
