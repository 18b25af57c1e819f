import numpy as np
import pandas as pd
import pytest

import jaxrec


def table(text):
    return pd.DataFrame([row.split() for row in text.split(",")], columns=["user", "item", "rating"]).astype(
        {"rating": float}
    )


TRAIN = table("a x 5, a y 3, b x 4, c x 4, c y 2, c z 3, d w 0")


def test_every_test_row_is_scored_and_unknown_ids_are_counted():
    found = jaxrec.evaluate(jaxrec.fit("mean", TRAIN), table("a z 5, new x 2, b odd 3"))
    assert found == pytest.approx(
        {
            "rmse": np.sqrt(5 / 3),
            "mae": 1,
            "rows": 3,
            "unknown_user_rows": 1,
            "unknown_item_rows": 1,
            "repeated_rows": 0,
        }
    )


def test_unknown_items_are_misses_and_users_without_history_stand_apart():
    model, test = jaxrec.fit("popular", TRAIN), table("b y 5, b odd 5, b other 1, new x 5")
    found = jaxrec.evaluate(model, test, cutoffs=[1, 3])
    assert found["ndcg@3"] == pytest.approx(1 / (1 + 1 / np.log2(3) + 1 / 2))
    assert (found["recall@1"], found["precision@1"], found["coverage@1"]) == (1 / 3, 1, 1 / 4)
    assert (found["users"], found["users_without_history"]) == (1, 1)
    assert jaxrec.evaluate(model, test, relevant=4)["recall@10"] == 1 / 2


def test_negative_clicks_are_not_relevant():
    model = jaxrec.fit("popular", TRAIN.assign(rating=[1, 1, 1, 1, 1, 1, 0]))
    assert jaxrec.evaluate(model, table("b y 0, b z 1"), cutoffs=1)["recall@1"] == 0


def test_tied_scores_do_no_better_than_chance_where_low_ids_are_popular():
    users, items = np.arange(300), np.arange(1000, 2000)
    train = pd.DataFrame({"user": np.resize(users, 1000), "item": items[::-1], "rating": items % 5})
    test = pd.DataFrame({"user": users[:50], "item": 1000 + users[:50] % 20, "rating": 3})
    assert jaxrec.evaluate(jaxrec.fit("mean", train), test, cutoffs=10)["recall@10"] <= 0.05


def test_overlap_with_training_rows_is_reported():
    with pytest.warns(UserWarning, match="1 of 2 test rows repeat"):
        jaxrec.evaluate(jaxrec.fit("mean", TRAIN), table("a x 5, a z 1"))


def test_click_labels_must_match_the_training_labels():
    model = jaxrec.fit("mean", TRAIN.assign(rating=[1, 0, 1, 0, 1, 0, 1]))
    with pytest.raises(jaxrec.UserError, match="labels 0 and 1"):
        jaxrec.evaluate(model, table("a z -1, b z 1"))
