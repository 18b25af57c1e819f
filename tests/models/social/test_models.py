import numpy as np
import pandas as pd
import pytest

import jaxrec

TRUSTING = ["soreg", "social-mf", "trust-mf", "trust-svd"]


def test_planted_communities_come_back_as_friends():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(100), 10)
    item = np.where(rng.random(1000) < 0.9, user // 25 * 20 + rng.integers(20, size=1000), rng.integers(80, size=1000))
    rows = pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, size=1000)})
    outsider = pd.DataFrame({"truster": [100], "trustee": [60]})
    model = jaxrec.fit("conf-smf", jaxrec.load(rows, trust=outsider))
    friends = np.array([model.friends(one).friend.astype(int) for one in range(101)])
    community = np.append(np.arange(100) // 25, 60 // 25)
    assert np.mean(community[friends] == community[:, None]) > 0.95
    assert 60 in friends[100]


def test_refitting_biases_removes_the_upward_shift(tiny_split):
    train = tiny_split[0]

    def mean_error(**changes):
        model = jaxrec.fit("conf-smf", train, confidence=12, friend_weight=0, **changes)
        return np.mean(model.predict(train).prediction - train.rating)

    assert mean_error(refit_biases=False) > 0.08
    assert abs(mean_error()) < 0.02


@pytest.mark.parametrize("name", ["svd", "trust-svd", "cune-mf", "item-knn"])
def test_the_rating_scale_changes_nothing(name, tiny_split):
    train, test = tiny_split
    plain = jaxrec.fit(name, train).predict(test).prediction
    moved = jaxrec.fit(name, train.replace(rating=5 * train.rating - 15)).predict(test).prediction
    np.testing.assert_allclose((moved + 15) / 5, plain, atol=2e-3)


@pytest.mark.parametrize("name", [*TRUSTING, "conf-smf"])
def test_a_newcomer_with_only_links_leans_towards_those_they_trust(name, tiny_split):
    model = jaxrec.fit(name, tiny_split[0])
    trusted = model.user_ids[np.bincount(tiny_split[0].trust.trustee).argmax()]
    grown = model.with_users(trust=pd.DataFrame({"truster": ["new"], "trustee": [trusted]}))
    with pytest.warns(UserWarning):
        stranger = grown.predict(pd.DataFrame({"user": "?", "item": model.item_ids})).prediction
    new, old = (grown.predict(pd.DataFrame({"user": u, "item": model.item_ids})).prediction for u in ("new", trusted))
    assert np.isfinite(new).all()
    assert np.abs(new - stranger).max() > 1e-5
    if name in ("soreg", "social-mf", "conf-smf"):
        assert np.linalg.norm(new - old) < np.linalg.norm(stranger - old)


def test_at_weight_zero_trust_is_not_needed_and_svd_remains(tiny_split):
    bare, test = tiny_split[0].replace(trust=None), tiny_split[1]
    expected = jaxrec.fit("svd", bare).predict(test).prediction
    for name in TRUSTING:
        found = jaxrec.fit(name, bare, trust_weight=0).predict(test).prediction
        np.testing.assert_allclose(found, expected, atol=0.5 if name == "trust-svd" else 1e-4)


def test_ranking_refuses_the_ridge_solver(tiny_split):
    with pytest.raises(jaxrec.UserError, match="sampled negatives"):
        jaxrec.fit("lfm", tiny_split[0], task="ranking", solver="ridge")


@pytest.mark.parametrize("name", ["lfm", "pmf"])
def test_a_ranking_newcomer_resembles_a_user_with_the_same_items(name, tiny_split):
    model, rows = jaxrec.fit(name, tiny_split[0], task="ranking"), tiny_split[0].to_frame()
    twin = rows.user.value_counts().index[20]
    grown = model.with_users(rows[rows.user == twin].assign(user="new"))
    new, old = (grown.predict(pd.DataFrame({"user": u, "item": model.item_ids})).prediction for u in ("new", twin))
    assert np.corrcoef(new, old)[0, 1] > 0.9
