"""A result says what it rests on, and thin or missing evidence is not passed off as more."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import registry


@pytest.fixture(scope="module")
def with_new_items(tiny_split):
    """The training rows, and an items table with two more items: one with a genre, and one with only a title."""
    train = tiny_split[0]
    new = pd.DataFrame({"item": ["drama", "untold"], "genres": ["Drama", None], "title": ["A story", "Some other one"]})
    items = pd.concat([train.item_frame()[["item", "genres", "title"]].astype(object), new])
    return jaxrec.load(train.to_frame(), train.trust_frame(), items)


def test_under_auto_an_item_with_no_rows_is_unknown_and_has_no_neighbours(with_new_items):
    model = jaxrec.fit("auto", with_new_items, task="ranking", models="ials,popular", budget=1e6)
    user = with_new_items.to_frame().user[0]
    assert model.predict(pd.DataFrame({"user": user, "item": ["drama", "i1"]})).basis.tolist() == [
        "unknown-item",
        "model",
    ]
    assert model.recommend(user, candidates=["drama"]).basis.tolist() == ["unknown-item"]
    assert model.similar_items("drama").empty


def test_an_item_scored_from_its_attributes_says_so(with_new_items):
    model, user = jaxrec.fit("bayes-mf", with_new_items), with_new_items.to_frame().user[0]
    result = model.predict(pd.DataFrame({"user": user, "item": ["drama", "untold"]}))
    assert result.basis.tolist() == ["attributes", "unknown-item"]


def test_a_user_whose_links_taught_the_model_nothing_is_unknown_and_gets_popular_items(tiny_split):
    rows = tiny_split[0].to_frame()
    links = pd.DataFrame({"truster": [rows.user[0], "fan"], "trustee": ["idol", rows.user[0]]})
    lists = jaxrec.fit("ials", jaxrec.load(rows, links)).recommend(["idol", "fan"], top=1)
    assert lists.basis.tolist() == ["unknown-user", "model"]
    assert lists.item[0] == rows.item.mode()[0]


def test_an_item_with_one_rating_is_not_the_nearest_neighbour():
    tastes = np.linspace(1, 5, 6)
    rows = [(user, item, taste) for user, taste in enumerate(tastes) for item in ("part1", "part2")]
    rows += [(user, "other", 6 - taste) for user, taste in enumerate(tastes)] + [(5, "once", 5), (2, "part2", 4)]
    model = jaxrec.fit("als", pd.DataFrame(rows, columns=["user", "item", "rating"]), reg=1)
    similarity = model.similar_items("part1").set_index("item").similarity
    assert similarity["part2"] > 2 * similarity["once"]


def test_autos_summary_measures_the_blend_and_its_members_on_the_same_rows(tiny_split):
    """`bias` is given no times or context, which `bayes-mf` needs."""
    facts = jaxrec.fit("auto", tiny_split[0], models="bayes-mf,bias", budget=1e6).describe()
    best = min(float(facts[name].split()[2].rstrip(",")) for name in ("bayes-mf", "bias"))
    assert facts["validation rmse"] < best + 1e-4


def test_context_in_another_case_is_matched_and_an_unseen_value_is_named(tiny_split):
    model, row = jaxrec.fit("bayes-mf", tiny_split[0]), tiny_split[0].to_frame().head(1)
    with warnings.catch_warnings(action="error"):
        same = model.predict(pd.concat([row.assign(company=value) for value in ("family", "FAMILY", "alone")]))
    assert same.prediction[0] == same.prediction[1] != same.prediction[2]
    with pytest.warns(UserWarning, match="never saw 'pets' as company"):
        model.predict(row.assign(company="pets"))
    with pytest.warns(UserWarning, match="never saw 'pets' as company"):
        model.recommend(row.user, context={"company": "pets"})


@pytest.mark.parametrize("name", ["bias", "als"])
def test_a_shifted_scale_changes_nothing(name, tiny_split, tmp_path):
    (train, test), shift = tiny_split, 1e9
    new = train.to_frame().head(20).assign(user="new")
    usual = jaxrec.fit(name, train).with_users(new)
    jaxrec.fit(name, train.replace(rating=train.rating + shift)).save(tmp_path / "model")
    shifted = jaxrec.restore(tmp_path / "model").with_users(new.assign(rating=new.rating + shift))
    for pairs in (test, new):
        np.testing.assert_allclose(
            shifted.predict(pairs).prediction - shift, usual.predict(pairs).prediction, atol=1e-5
        )
    for order in ("choice", "rating"):
        ours, theirs = shifted.recommend(order=order), usual.recommend(order=order)
        assert ours.item.equals(theirs.item)
        np.testing.assert_allclose(ours.prediction - shift, theirs.prediction, atol=1e-5)


def test_item_ids_are_sorted_inside_prepare(tiny_split):
    given, popular = [], registry.get("popular")

    def prepare(config, data, earlier):
        given.append(data.item_ids)
        return popular.stages[0].prepare(config, data, earlier)

    stages = [dataclasses.replace(popular.stages[0], prepare=prepare)]
    jaxrec.fit(dataclasses.replace(popular, name="spy", stages=stages), tiny_split[0])
    assert given[0].tolist() == sorted(tiny_split[0].item_ids)


def test_ties_do_not_follow_the_order_of_ids():
    rows = pd.DataFrame({"user": range(200), "item": range(1000, 1200)})
    listed = jaxrec.fit("popular", rows).recommend(0, top=20).item.astype(int)
    assert abs(listed.mean() - 1100) < 15


def test_later_files_are_read_in_the_training_files_time_unit(tiny_split, tmp_path):
    """Counters that would alone pass for a spreadsheet's days."""
    rows = tiny_split[0].to_frame()[["user", "item", "rating"]]
    jaxrec.fit("bias", rows.assign(timestamp=50 * np.arange(len(rows)))).save(tmp_path / "model")
    assert jaxrec.restore(tmp_path / "model").read(rows.head(1).assign(timestamp=45_000)).timestamp[0] == 45_000


def test_what_a_fit_or_a_list_leaves_out_is_said(tiny, capsys):
    model = jaxrec.fit("popular", tiny)
    said = capsys.readouterr().err
    assert "does not use the trust or reviews or items or context" in said and "threshold" in said
    with pytest.warns(UserWarning, match="cannot be listed: 'novel'"):
        model.recommend("u1", candidates=["i1", "novel"])
