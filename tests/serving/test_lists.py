"""A list holds what its user would choose and like, and nothing that they have already judged."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrec
from jaxrec.cli.main import main


def table(text, columns="user item rating"):
    frame = pd.DataFrame([row.split() for row in text.split(",")], columns=columns.split())
    return frame.astype({name: float for name in ("rating", "timestamp") if name in frame})


def by_user(lists):
    return lists.groupby("user").item.agg(list).to_dict()


@pytest.fixture(scope="module")
def hobbies():
    """Campers and painters, who each like their own three things."""
    kits = {"camper": ["tent", "stove", "lamp"], "painter": ["easel", "brush", "canvas"]}
    rows = [(f"{kind}{n}", item, 5.0) for kind, kit in kits.items() for n in range(6) for item in kit]
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


@pytest.fixture(scope="module")
def rater(tiny_split):
    return jaxrec.fit("als", tiny_split[0])


def test_a_rating_models_lists_beat_popularity_and_its_ratings_alone_do_not(rater, tiny_split):
    train, test = tiny_split
    popular = jaxrec.evaluate(jaxrec.fit("popular", train), test, relevant=4)["ndcg@10"]
    assert jaxrec.evaluate(rater, test, relevant=4)["ndcg@10"] > popular
    assert jaxrec.evaluate(rater, test, relevant=4, order="rating")["ndcg@10"] < popular


def test_lists_carry_the_prediction_and_order_rating_sorts_by_it(rater):
    chosen, rated = rater.recommend(top=5), rater.recommend(top=5, order="rating")
    assert list(chosen) == list(rated) == ["user", "rank", "item", "score", "basis", "prediction"]
    for lists in (chosen, rated):
        np.testing.assert_allclose(lists.prediction, rater.predict(lists).prediction, rtol=1e-5)
        assert (lists.groupby("user").score.diff().dropna() <= 0).all()
    assert rated.prediction.mean() > chosen.prediction.mean()
    with pytest.raises(jaxrec.UserError, match="order must be"):
        rater.recommend(order="stars")


def test_of_two_items_chosen_alike_the_better_liked_comes_first():
    rows = [(user, item, rating) for user in range(20) for item, rating in (("seed", 3), ("dull", 1), ("fine", 5))]
    model = jaxrec.fit("bias", pd.DataFrame([*rows, ("ann", "seed", 3)], columns=["user", "item", "rating"]))
    assert model.recommend("ann").item.tolist() == ["fine", "dull"]


def test_the_quick_path_for_many_users_gives_the_same_lists(monkeypatch):
    model = jaxrec.fit("als", jaxrec.datasets.demo(users=1400, items=3000, rows=30_000), rank=4, epochs=2)
    users = model.user_ids[:20]
    few, many = model.recommend(users), model.recommend()
    pd.testing.assert_frame_equal(many[many.user.isin(users)].reset_index(drop=True), few, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["ials", "popular", "auto"])
def test_nothing_that_a_threshold_ruled_out_is_listed(name, hobbies, tmp_path):
    rows = pd.concat([hobbies, table("ann tent 5, ann stove 1, bob lamp 2")])
    model = jaxrec.fit(name, jaxrec.threshold(jaxrec.load(rows), 4))
    model.save(tmp_path / "model")
    for each in (model, jaxrec.restore(tmp_path / "model")):
        lists = each.recommend(["ann", "bob"])
        assert lists.merge(rows, on=["user", "item"]).empty
        assert lists.groupby("user").size().to_dict() == {"ann": 4, "bob": 5}
        assert set(lists.basis[lists.user == "bob"]) == {"unknown-user"}
        assert "stove" not in each.recommend("ann", repeats=True).item.tolist()


@pytest.mark.parametrize("no", [-1, 0])
def test_nothing_with_a_negative_label_is_listed(no, hobbies):
    rows = pd.concat([hobbies.assign(rating=1), table(f"ann tent 1, ann stove {no}")])
    model = jaxrec.fit("ials", rows).with_users(table(f"zed tent 1, zed lamp {no}"))
    assert [len(items) for items in by_user(model.recommend(["ann", "zed"])).values()] == [4, 4]


def test_fold_in_applies_the_saved_threshold(hobbies, tmp_path):
    jaxrec.fit("ials", jaxrec.threshold(jaxrec.load(hobbies), 4), reg=0.5).save(tmp_path / "model")
    model, new = jaxrec.restore(tmp_path / "model"), table("zed tent 1, zed stove 1, zed easel 5")
    for rows in (new, jaxrec.threshold(jaxrec.load(new), 4)):
        *first, last = model.with_users(rows).recommend("zed").item
        assert (sorted(first), last) == (["brush", "canvas"], "lamp")
    changed = model.with_users(new).with_users(table("zed easel 1, zed tent 5"))
    changed.save(tmp_path / "changed")
    assert jaxrec.restore(tmp_path / "changed").recommend("zed").item[0] == "lamp"


def test_evaluate_applies_the_saved_threshold(tiny_split):
    train, test = tiny_split
    model = jaxrec.fit("popular", jaxrec.threshold(train, 4))
    assert jaxrec.evaluate(model, test) == jaxrec.evaluate(model, test, relevant=4)


@pytest.mark.parametrize("name", ["popular", "ials", "bias"])
def test_a_negative_rating_is_never_a_like(name):
    rows = [(user, "dud", -2) for user in range(8)] + [(user, "gem", 2) for user in range(4)]
    rows += [(user, "start", 1) for user in (*range(4), "new")]
    model = jaxrec.fit(name, pd.DataFrame(rows, columns=["user", "item", "rating"]))
    assert model.recommend("new").item[0] == "gem"
    assert "dud" not in model.recommend(7).item.tolist()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_exclude_and_candidates_with_users_apply_user_by_user(kind, rater):
    (ann, bob, cy), whole = rater.user_ids[:3], by_user(rater.recommend(rater.user_ids[:3], top=90))
    shared = [item for item in whole[ann] if item in whole[bob]]
    frame = kind({"user": [ann, bob, bob], "item": shared[:3]})
    lists = by_user(rater.recommend([ann, bob, cy], top=90, exclude=frame))
    gone = {ann: shared[:1], bob: shared[1:3], cy: []}
    assert lists == {user: [item for item in whole[user] if item not in gone[user]] for user in whole}
    lists = by_user(rater.recommend([ann, bob, cy], candidates=frame))
    assert lists == {user: [item for item in whole[user] if item in gone[user]] for user in (ann, bob)}


def test_a_users_own_candidates_still_leave_out_what_they_have_or_exclude(hobbies):
    model, offers = (
        jaxrec.fit("popular", hobbies),
        table("camper0 tent, camper0 easel, camper0 brush, new tent", "user item"),
    )
    lists = model.recommend(["camper0", "new"], candidates=offers, exclude=["brush"])
    assert by_user(lists) == {"camper0": ["easel"], "new": ["tent"]}


def test_the_command_applies_an_exclude_file_user_by_user(hobbies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxrec.fit("popular", hobbies).save("model")
    table("camper0 easel", "user item").to_csv("gone.csv", index=False)
    assert main(["recommend", "--load=model", "--exclude=gone.csv", "--out=lists.csv"]) == 0
    lists = by_user(pd.read_csv("lists.csv"))
    assert (len(lists["camper0"]), len(lists["camper1"])) == (2, 3)


def test_distrust_given_to_with_users_ends_a_link(tiny_split):
    train = tiny_split[0]
    model, links = jaxrec.fit("ials", train), train.trust_frame()
    own = links[links.truster == train.to_frame().user[0]]
    after = model.with_users(trust=own.assign(weight=-1))
    assert len(after.links.truster) == len(links) - len(own)
    assert not after.recommend(own.truster).score.equals(model.recommend(own.truster).score)
