import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models.contract import Query
from jaxrec.serving import listing
from jaxrec.serving.history import Exclusions, History

ROWS = pd.DataFrame(
    {"user": ["007"] * 5 + ["7", "7", "8"], "item": list("abcdeaba"), "rating": [1, 2, 3, 4, 5, 1, 2, 0]}
)


@pytest.fixture(scope="module")
def small():
    return jaxrec.fit("bias", ROWS)


def test_lists_hold_exactly_the_eligible_items(small):
    assert small.recommend().groupby("user").item.agg(set).to_dict() == {"7": set("cde"), "8": set("bcde")}
    assert small.recommend("8", exclude=["e", "zz"], candidates=list("abde"), order="rating").item.tolist() == [
        "d",
        "b",
    ]
    assert small.recommend([]).columns.tolist() == ["user", "rank", "item", "score", "basis", "prediction"]
    assert small.recommend("8", candidates=[]).empty


def test_integer_ids_match_their_text_and_007_is_not_7(small):
    assert small.recommend(np.array([7])).user.unique().tolist() == ["7"]
    found = small.predict(pd.DataFrame({"user": ["7", "007"], "item": "a"}))
    assert found.user.tolist() == ["7", "007"]
    assert found.prediction[0] != found.prediction[1]


def test_a_call_that_knows_no_id_says_so(small):
    with pytest.warns(UserWarning, match="knows none of the users"):
        assert set(small.recommend(["u7"]).basis) == {"unknown-user"}


def test_an_unknown_user_gets_the_popular_items(tiny):
    listed = jaxrec.fit("ials", tiny).recommend([tiny.user_ids[0], "?"], top=3).query("user == '?'")
    assert listed.item.tolist() == tiny.to_frame().item.value_counts().index[:3].tolist()


def test_lists_stream_in_pages(tiny, monkeypatch):
    model = jaxrec.fit("als", tiny)
    whole = model.recommend()
    monkeypatch.setattr("jaxrec.serving.fitted._ROWS_IN_A_PAGE", 300)
    assert [len(page) for page in model.recommend_pages()][:2] == [300, 300]
    pd.testing.assert_frame_equal(model.recommend(), whole)


def test_skipping_short_items_gives_the_exact_lists():
    rng = np.random.default_rng(0)
    users, items = np.float32(rng.normal(size=(200, 8))), np.float32(rng.normal(size=(9000, 8)))
    items[:, 0], users[:20, 0] = np.abs(items[:, 0]) * rng.lognormal(size=9000), -30  # these users like short items
    allowed, scores = rng.random(9000) < 0.9, users @ items.T
    seen = np.argsort(-scores, axis=1)[:, [0, 2, 500]].astype(np.int32)
    history = History.packed(np.full(200, 3), {"item": seen.ravel()})
    query = Query(*[np.arange(200, dtype=np.int32)] * 5)
    found = listing.ItemsByLength(users, items, allowed, np.arange(9000)).best(
        query, 10, Exclusions(((history, query.user),))
    )
    np.put_along_axis(scores, seen, -np.inf, axis=1)
    np.testing.assert_array_equal(found.items, np.argsort(np.where(allowed, -scores, np.inf), axis=1)[:, :10])


def test_folding_in_a_known_user_joins_old_rows_and_the_latest_wins(tiny):
    model, rows = jaxrec.fit("als", tiny), tiny.to_frame()[["user", "item", "rating"]]
    old = rows[rows.user == rows.user[0]]
    new = pd.DataFrame(
        {"user": rows.user[0], "item": [old.item.iloc[0], min(set(rows.item) - set(old.item))], "rating": 1}
    )
    updated = model.with_users(new).recommend(rows.user[0])
    twin = model.with_users(pd.concat([old.iloc[1:], new]).assign(user="twin")).recommend("twin")
    pd.testing.assert_frame_equal(updated.drop(columns="user"), twin.drop(columns="user"))


def test_many_newcomers_fit_and_survive_saving(tiny, tmp_path):
    model, rows = jaxrec.fit("als", tiny), tiny.to_frame()
    grown = model.with_users(rows.assign(user="new " + rows.user))
    grown.save(tmp_path / "model")
    new, old = (jaxrec.restore(tmp_path / "model").predict(rows.assign(user=p + rows.user)) for p in ("new ", ""))
    assert set(new.basis) == {"fold-in"}
    np.testing.assert_allclose(new.prediction, old.prediction, atol=0.1)
    assert len(model.user_ids) == len(grown.user_ids) / 2


def test_folding_in_nothing_usable_is_refused(small):
    with pytest.warns(UserWarning, match="does not know"), pytest.raises(jaxrec.UserError, match="nothing to fold"):
        small.with_users(pd.DataFrame({"user": ["n"], "item": ["?"], "rating": [3]}))
    with pytest.raises(jaxrec.UserError, match="need ratings"):
        small.with_users(pd.DataFrame({"user": ["n"], "item": ["a"]}))


def test_a_user_folded_in_twice_keeps_both_sets_of_rows(tiny):
    model = jaxrec.fit("als", tiny)
    rows = pd.DataFrame({"user": "new", "item": model.item_ids[:6], "rating": [5, 4, 1, 2, 5, 3]})
    in_turn = model.with_users(rows[:3]).with_users(rows.assign(user="other")).with_users(rows[3:])
    pd.testing.assert_frame_equal(in_turn.recommend("new", top=100), model.with_users(rows).recommend("new", top=100))
