import numpy as np
import pandas as pd
import pytest

import jaxrec

GROUPS, SHELF, READERS = 4, 10, 240
ONLY_TRUST = {"item_attention": False, "attribute_attention": False, "hidden": (), "history_share": 0, "tower_share": 0}
SMALL = {"rank": 16, "reg": 0.5, "friends": 5, "attention_history": 8, "max_history": 8, "patience": 0}


@pytest.fixture(scope="module")
def planted():
    """Each reader trusts one guide of their own group and four advertisers of any, who also rate adverts.

    Some newcomers have only such links. One user has every item.
    """
    rng, rows, links = np.random.default_rng(0), [], []
    shelves = np.array([[f"{group}-{n}" for n in range(SHELF)] for group in range(GROUPS)])
    for group in range(GROUPS):
        for n in range(5):
            rows += [(f"guide {group} {n}", item) for item in rng.choice(shelves[group], 6, replace=False)]
            shown = [*rng.choice(shelves[group], 6, replace=False), "advert a", "advert b"]
            rows += [(f"advertiser {group} {n}", item) for item in shown]
    for user, group in enumerate(np.arange(READERS + 60) % GROUPS):
        rows += [(user, item) for item in rng.choice(shelves[group], 2 * (user < READERS), replace=False)]
        others = rng.choice(5 * GROUPS, 4, replace=False)
        links += [(user, f"guide {group} {rng.integers(5)}"), *((user, f"advertiser {n // 5} {n % 5}") for n in others)]
    rows += [("collector", item) for item in [*shelves.ravel(), "advert a", "advert b"]]
    rows, links = pd.DataFrame(rows, columns=["user", "item"]), pd.DataFrame(links, columns=["truster", "trustee"])
    return jaxrec.load(rows.astype(str), links.astype(str))


@pytest.fixture(scope="module")
def attentive(planted):
    settings = {"trust_weight": 0.6, "epochs": 40, "learning_rate": 0.02, "network_reg": 0.1, "trust_share": 1}
    return jaxrec.fit("draat", planted, **ONLY_TRUST, **SMALL, **settings)


def share_from_own_shelf(model):
    lists = model.recommend(range(READERS, READERS + 60), top=3)
    return np.mean(lists["item"].str[0] == (lists.user.astype(int) % GROUPS).astype(str))


def test_trust_attention_finds_the_friends_that_count(planted, attentive):
    even = jaxrec.fit("draat", planted, **vars(attentive.config) | {"trust_share": 0})
    assert share_from_own_shelf(even) < 0.65
    assert share_from_own_shelf(attentive) > 0.9


def test_explain_names_past_items_attributes_and_trusted_users(planted, attentive):
    table, rows = attentive.explain(0, "1-1"), planted.to_frame()
    parts = {part: found.set_index("id").weight for part, found in table.groupby("part")}
    np.testing.assert_allclose([weights.sum() for weights in parts.values()], [1, 1, 1], rtol=1e-5)
    assert set(parts["history"].index) == set(rows["item"][rows.user == "0"])
    assert parts["trust"].index[0].startswith("guide 0") and parts["trust"].iloc[0] > 0.5
    assert sorted(name.split()[0] for name in parts["attribute"].index) == ["popularity", "the"]
    own = parts["history"].index[0]
    assert own not in set(attentive.explain(0, own).id)


def test_a_newcomer_with_only_links_gets_the_list_of_a_known_user_with_the_same(planted, attentive):
    links = planted.trust_frame()
    grown = attentive.with_users(trust=links[links.truster == str(READERS)].assign(truster="new"))
    np.testing.assert_allclose(grown.recommend("new").score, attentive.recommend(READERS).score, rtol=1e-4)


def test_a_user_with_every_item_gets_no_list(attentive):
    assert attentive.recommend(["collector", "0"], top=3).user.tolist() == ["0"] * 3


def test_as_published_lists_agree_with_predictions_on_and_off_the_shortlist(planted):
    model = jaxrec.fit("nais", planted, preset="paper", rank=8, encoder_epochs=2, epochs=2, patience=0, rescored=3)
    lists = model.recommend(["collector", "0", "1"], top=6)
    assert (lists.score > 0).tolist() == ([True] * 3 + [False] * 3) * 2
    np.testing.assert_allclose(model.predict(lists[["user", "item"]]).prediction, lists.score, rtol=1e-4)
    assert "best 3 of" in model.describe()["lists"]
    with pytest.raises(jaxrec.UserError, match="cannot fold"):
        model.with_users(pd.DataFrame({"user": ["new"], "item": ["0-0"]}))


def test_with_nothing_rescored_it_is_the_core_alone(planted, attentive):
    core = jaxrec.fit("draat", planted, **vars(attentive.config) | {"rescored": 0})
    unweighted = jaxrec.fit("draat", planted, **vars(attentive.config) | {"trust_share": 0})
    assert "network" not in set(core.curve.stage)
    np.testing.assert_allclose(core.recommend("0").score, unweighted.recommend("0").score, atol=1e-4)
    with pytest.raises(jaxrec.UserError, match="no attention"):
        core.explain("0", "1-1")
