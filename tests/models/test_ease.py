import numpy as np
import pandas as pd
import pytest

import jaxrec

REG = 7.0


def table(users, items):
    rng = np.random.default_rng(0)
    has = rng.random((users, items)) < np.linspace(0.15, 0.6, items)
    has[0] = True
    trusts = (rng.random((users, users)) < 0.1) & ~np.eye(users, dtype=bool)
    return has, trusts


def pairs(mask, names, first=0):
    return pd.DataFrame(np.argwhere(mask) + [first, 0], columns=names)


def one_ridge_an_item(has, trusts, trained, power, trust_weight):
    """Scores for every user from a model of the first `trained`, with each item regressed on all the other features."""
    circle = trusts + np.eye(len(has))
    friends = (trust_weight * circle / np.sqrt(circle.sum(axis=1, keepdims=True)))[:, trusts[:trained].any(axis=0)]
    features, counts = np.hstack([has, friends]), has[:trained].sum(axis=0)
    penalty = REG * np.append((counts * counts.sum() / np.sum(counts**2)) ** power, np.ones(friends.shape[1]))
    scores = []
    for item in range(has.shape[1]):
        others = np.delete(features, item, axis=1)
        gram = others[:trained].T @ others[:trained] + np.diag(np.delete(penalty, item))
        scores.append(others @ np.linalg.solve(gram, others[:trained].T @ has[:trained, item]))
    return np.transpose(scores)


@pytest.mark.parametrize("users, items, side, trust_weight", [(20, 30, "users", 2.0), (50, 12, "features", 0.0)])
def test_both_forms_and_their_fold_in_match_one_ridge_an_item(users, items, side, trust_weight):
    has, trusts = table(users, items)
    trained = users - 3
    trusts[:, trained:] = False
    data = jaxrec.load(pairs(has[:trained], ["user", "item"]), pairs(trusts[:trained], ["truster", "trustee"]))
    model = jaxrec.fit("ease", data, reg=REG, trust_weight=trust_weight)
    assert model.describe()["solved over"] == side
    model = model.with_users(
        pairs(has[trained:], ["user", "item"], trained), pairs(trusts[trained:], ["truster", "trustee"], trained)
    )
    expected = one_ridge_an_item(has, trusts, trained, model.config.popularity_power, trust_weight)
    predicted = model.predict(pairs(np.ones_like(has), ["user", "item"])).prediction
    np.testing.assert_allclose(predicted, expected.ravel(), atol=1e-4)
    listed = model.recommend(top=items, repeats=True)
    np.testing.assert_allclose(listed.score, expected[listed.user.astype(int), listed["item"].astype(int)], atol=1e-4)
    assert model.recommend(["0"]).empty


def test_past_its_limit_it_solves_the_commonest_items_and_says_so():
    has, trusts = table(50, 12)
    common = np.sort(np.argsort(-has.sum(axis=0))[:7])
    model = jaxrec.fit("ease", pairs(has, ["user", "item"]), reg=REG, popularity_power=0, max_size=7)
    assert model.describe()["items left out by max_size"] == 5
    expected = np.zeros(has.shape)
    expected[:, common] = one_ridge_an_item(has[:, common], trusts, 50, 0, 0)
    predicted = model.predict(pairs(np.ones_like(has), ["user", "item"])).prediction
    np.testing.assert_allclose(predicted, expected.ravel(), atol=1e-4)
