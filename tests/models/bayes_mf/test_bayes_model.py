"""The whole model, on ratings with a planted pattern of each kind that it claims to use."""

import numpy as np
import pandas as pd
import pytest

import jaxrec

USERS, ITEMS, NOISE = 100, 90, 0.4


@pytest.fixture(scope="module")
def planted():
    """Rows, trust and items. Users form two camps, which trust their own and rate a point apart."""
    random = np.random.default_rng(0)
    user, item = np.divmod(random.choice(USERS * ITEMS, 4500, replace=False), ITEMS)
    day, company = random.integers(0, 3, len(user)), random.integers(0, 2, len(user))
    parts = {
        "camp": user % 2 - 0.5,
        "taste": np.sum(random.normal(0, 0.6, (USERS, 2))[user] * random.normal(0, 0.6, (ITEMS, 2))[item], axis=1),
        "category": random.normal(0, 0.4, (USERS, 3))[user, item % 3] + 0.8 * (item % 3 - 1),
        "mood": random.normal(0, 0.4, (USERS, 3))[user, day],
        "context": random.normal(0, 0.4, (ITEMS, 2))[item, company],
    }
    rating = sum(parts.values()) + random.normal(0, NOISE, len(user))
    rows = pd.DataFrame({"user": user, "item": item, "rating": rating, "timestamp": 10**9 + 86_400 * day})
    truster = np.repeat(np.arange(USERS), 8)
    trustee = (truster + 2 * random.integers(1, USERS // 2, len(truster))) % USERS
    trust = pd.DataFrame({"truster": truster, "trustee": trustee}).drop_duplicates()
    items = pd.DataFrame({"item": np.arange(ITEMS), "category": np.array(list("abc"))[np.arange(ITEMS) % 3]})
    return rows.assign(company=np.array(["alone", "friends"])[company]), trust, items


@pytest.fixture(scope="module")
def parts(planted):
    """Training rows and test rows. Users 0 to 9 and items 0 to 2 have no training row."""
    rows = planted[0]
    held = rows.index % 5 == 0
    return rows[~held & (rows.user >= 10) & (rows.item >= 3)], rows[held & (rows.user >= 10) & (rows.item >= 3)]


@pytest.fixture(scope="module")
def model(planted, parts):
    return jaxrec.fit("bayes-mf", jaxrec.load(parts[0], *planted[1:], context=["company"]), rank=4)


def rmse(model, rows):
    return np.sqrt(np.mean((model.predict(rows).prediction - rows.rating.to_numpy()) ** 2))


def test_it_nears_the_noise_and_its_intervals_cover(model, parts):
    test = parts[1]
    assert rmse(model, test) < 1.4 * NOISE
    for share in (0.5, 0.9):
        found = model.predict(test, interval=share)
        assert test.rating.between(found.lower.to_numpy(), found.upper.to_numpy()).mean() == pytest.approx(
            share, abs=0.05
        )


@pytest.mark.parametrize("column", ["timestamp", "company"])
def test_times_and_context_help_and_may_be_left_out(model, parts, column):
    test = parts[1]
    shuffled = test.assign(**{column: np.roll(test[column], 1)})
    assert rmse(model, test) < 0.95 * rmse(model, test.drop(columns=column)) < 0.95 * rmse(model, shuffled)


def test_links_alone_place_a_user_and_attributes_alone_an_item(model):
    pairs = pd.MultiIndex.from_product([range(USERS), range(ITEMS)], names=["user", "item"]).to_frame()
    found = model.predict(pairs)
    table, deviation = (found[name].to_numpy().reshape(USERS, ITEMS) for name in ("prediction", "deviation"))
    assert table[1:10:2].mean() - table[0:10:2].mean() > 0.5
    assert table[:, 2].mean() - table[:, 0].mean() > 1
    assert deviation[:10].mean() > 1.1 * deviation[10:].mean()


def test_lists_agree_with_predictions_in_a_context(model):
    lists = model.recommend(top=5, context={"company": "friends"}, order="rating")
    np.testing.assert_allclose(lists.score, model.predict(lists.assign(company="friends")).prediction, atol=1e-4)


def test_folding_in_a_copy_of_each_user_nearly_matches_training_on_them(model, planted, parts):
    train, test = (rows.assign(user=rows.user + USERS) for rows in parts)
    grown = model.with_users(train, planted[1].assign(truster=planted[1].truster + USERS))
    assert rmse(grown, test) < 1.06 * rmse(model, parts[1])
    pd.testing.assert_frame_equal(grown.predict(parts[1]), model.predict(parts[1]))


def test_a_newcomer_with_only_friends_joins_their_camp(model):
    trust = pd.DataFrame({"truster": ["even"] * 8 + ["odd"] * 8, "trustee": [*range(20, 36, 2), *range(21, 37, 2)]})
    pairs = pd.DataFrame({"user": np.repeat(["even", "odd"], ITEMS), "item": np.tile(np.arange(ITEMS), 2)})
    even, odd = model.with_users(trust=trust).predict(pairs).prediction.to_numpy().reshape(2, -1).mean(axis=1)
    assert odd - even > 0.3
