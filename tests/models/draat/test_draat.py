from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrec
from tests.models.every_model import fitted

GROUPS, SHELF, READERS = 4, 10, 240
ONLY_TRUST = {"item_attention": False, "attribute_attention": False, "hidden": (), "history_share": 0, "tower_share": 0}
SMALL = {"rank": 16, "reg": 0.5, "friends": 5, "attention_history": 8, "max_history": 8, "patience": 0}
# Each stage's loss in its first epoch on `tiny_split`. Seeds move these by up to 5%, and the presets differ by over
# 20%. NDCG cannot tell the presets apart there: seeds give either about .40 to .43.
FIRST_LOSSES = {
    "default": {"user encoder": 29.7, "network": 23.3},
    "paper": {
        "user encoder": 37.5,
        "item encoder": 40.1,
        "trust encoder": 32.2,
        "attribute encoder": 7.6,
        "network": 31.7,
    },
}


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


@pytest.mark.xdist_group("draat")
@pytest.mark.parametrize("preset", FIRST_LOSSES)
def test_each_preset_keeps_its_recorded_losses_and_its_kind_of_score(preset, tiny_split):
    model = fitted("draat") if preset == "default" else jaxrec.fit("draat", tiny_split[0], preset=preset)
    assert model.curve.groupby("stage").loss.first().to_dict() == pytest.approx(FIRST_LOSSES[preset], rel=0.08)
    assert model.recommend(tiny_split[1].user_ids[:20]).score.between(0, 1).all() == (preset == "paper")
    assert jaxrec.evaluate(model, tiny_split[1])["ndcg@10"] == pytest.approx(0.41, abs=0.035)


def test_trust_dae_is_the_core_and_its_vectors_give_its_scores(planted):
    settings = {"rank": 16, "reg": 0.5, "friends": 5, "max_history": 8, "trust_weight": 0.6}
    model, core = jaxrec.fit("trust-dae", planted, **settings), jaxrec.fit("draat", planted, rescored=0, **settings)
    lists = model.recommend(top=3)
    pd.testing.assert_frame_equal(lists, core.recommend(top=3), atol=1e-5)
    _, users, items = map(np.asarray, model.scorer.model.vectors(model.scorer.config, model.scorer.params))
    products = users[model.user_ids.get_indexer(lists.user)] * items[model.item_ids.get_indexer(lists["item"])]
    np.testing.assert_allclose(products.sum(axis=1), lists.score, atol=1e-4)

    links = planted.trust_frame()
    grown = model.with_users(trust=links[links.truster == str(READERS)].assign(truster="new"))
    assert set(grown.recommend("new").basis) == {"fold-in"}
    np.testing.assert_allclose(grown.recommend("new").score, model.recommend(READERS).score, rtol=1e-4)


def test_trust_dae_does_without_trust(tiny_split):
    train, test = tiny_split
    model = jaxrec.fit("trust-dae", train.replace(trust=None), reg=2)
    assert model.config.trust_weight == 0
    assert jaxrec.evaluate(model, test)["ndcg@10"] > jaxrec.evaluate(fitted("popular"), test)["ndcg@10"]
    newcomer = pd.DataFrame({"user": "new", "item": ["i1", "i2"]})
    linked = model.with_users(newcomer, trust=pd.DataFrame({"truster": ["new"], "trustee": ["u1"]}))
    pd.testing.assert_frame_equal(linked.recommend("new"), model.with_users(newcomer).recommend("new"))


@pytest.mark.filterwarnings("ignore:.*so that context is unknown")
@pytest.mark.parametrize("name", ["auto-with-core", "draat-paper"])
def test_a_file_from_0_1_0_gives_the_scores_that_it_gave_when_saved(name):
    """The first is `auto` with a member `draat:rescored=0`. Never rewrite either."""
    path = Path(__file__).with_name("saved") / name
    model, expected = jaxrec.restore(path.with_suffix(".jaxrec")), pd.read_csv(path.with_suffix(".csv"))
    np.testing.assert_allclose(model.predict(expected).prediction, expected.prediction, rtol=1e-3, atol=1e-3)
    listed = expected.dropna(subset="rank")
    np.testing.assert_allclose(model.recommend(listed.user.unique(), top=5).score, listed.prediction, atol=1e-3)
