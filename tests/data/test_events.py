"""A Dataset keeps every event, and repeats are merged after a split."""

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.cli.main import main


@pytest.fixture
def orders():
    """Five users buy milk in January and again in June, and one other thing each time."""
    rows = [(user, item, "2024-01-05") for user in range(5) for item in ("milk", f"bread{user}")]
    rows += [(user, item, "2024-06-05") for user in range(5) for item in ("milk", f"bread{(user + 1) % 5}")]
    return jaxrec.load(pd.DataFrame(rows, columns=["user", "item", "date"]))


def pairs(data):
    return set(data.to_frame()[["user", "item"]].itertuples(index=False))


def test_a_later_purchase_does_not_delete_an_earlier_one(orders):
    past, future = jaxrec.split(orders, test=0.5, by="time")
    assert (len(orders), len(past), len(future)) == (20, 10, 10)
    model = jaxrec.fit("popular", past)
    with pytest.warns(UserWarning, match="5 of 10 test rows repeat"):
        found = jaxrec.evaluate(model, future)
    assert (found["repeated_rows"], found["recall@10"]) == (5, 1.0)
    assert "5 of 10 test rows are also training rows" in str(jaxrec.compare(orders, ["popular"], test=0.5, by="time"))


def test_each_side_is_merged_to_its_latest_rows():
    rows = pd.DataFrame({"user": "a", "item": list("xxyzz"), "rating": [5, 1, 3, 2, 4], "timestamp": [2, 1, 1, 8, 9]})
    past, future = jaxrec.split(jaxrec.load(rows), test=0.4, by="time")
    model = jaxrec.fit("mean", past)
    assert (len(past), model.report["rows"], model.predict(rows).prediction[0]) == (3, 2, 4)
    with pytest.warns(UserWarning, match="knows none of the items"):
        found = jaxrec.evaluate(model, future)
    assert (found["rows"], found["rmse"]) == (1, 0)


def test_with_context_a_pair_stays_on_one_side_but_for_clicks(tiny):
    rows = tiny.to_frame()[["user", "item", "rating"]]
    rows = pd.concat([rows.assign(mood=mood) for mood in ("calm", "busy")])
    ratings, clicks = (jaxrec.load(each, context="mood") for each in (rows, rows.assign(rating=rows.rating > 3)))
    for data in (ratings, ratings.replace(rating=None)):
        for train, test in [jaxrec.split(data), *jaxrec.folds(data, 3)]:
            assert not pairs(train) & pairs(test)
    train, test = jaxrec.split(clicks)
    assert len(pairs(train) & pairs(test)) > len(test) / 2
    assert not set.intersection(*map(pairs, jaxrec.split(clicks, task="ranking")))


def test_overlap_is_reported_with_context_too(tiny_split, tmp_path):
    train, test = tiny_split
    again = train.to_frame().head(7).assign(company="elsewhere")
    pd.concat([test.to_frame(), again, again.assign(daytime="night")]).to_csv(tmp_path / "test.csv", index=False)
    with pytest.warns(UserWarning, match=f"14 of {len(test) + 14} test rows repeat"):
        assert jaxrec.evaluate(jaxrec.fit("bias", train), tmp_path / "test.csv")["repeated_rows"] == 14
    with pytest.warns(UserWarning, match="14 of .* are also training rows"):
        jaxrec.compare(train, ["bias"], test=tmp_path / "test.csv", seeds=1)


@pytest.mark.parametrize("by", ["random", "time"])
def test_training_sees_only_its_own_side_of_the_ruled_out_rows(by, tiny):
    train, test = jaxrec.split(jaxrec.threshold(tiny, 4), by=by)
    if by == "random":
        expected = jaxrec.split(tiny)[0].to_frame()
    else:
        expected = tiny.to_frame().query(f"timestamp < {test.timestamp.min()}")
    expected = expected.loc[expected.rating < 4, ["user", "item"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(train.ruled_out_frame(), expected)


@pytest.mark.parametrize("timed", [True, False])
def test_the_latest_rating_decides_whether_a_pair_meets_a_threshold(timed):
    rows = pd.DataFrame({"user": "a", "item": ["soured"] * 2 + ["grew"] * 2, "rating": [5, 1, 1, 5]})
    rows = rows.assign(timestamp=[1, 2, 1, 2])[::-1] if timed else rows
    model = jaxrec.fit("popular", jaxrec.threshold(jaxrec.load(rows), 4))
    assert model.item_ids.tolist() == ["grew"]


def test_repeats_count_once_in_a_k_core():
    rows = pd.DataFrame({"user": list("aaabbcc"), "item": list("xxxxyxy")})
    assert jaxrec.k_core(jaxrec.load(rows), 2).user_ids.tolist() == ["b", "c"]


def test_density_counts_pairs_and_not_rows():
    user, item, mood = np.indices((2, 2, 3)).reshape(3, -1)
    facts = jaxrec.inspect(pd.DataFrame({"user": user, "item": item, "mood": mood}), context="mood")
    assert (facts["rows"], facts["density"]) == (12, 1)


def test_split_writes_the_rows_that_its_threshold_ruled_out(tiny, tmp_path):
    tiny.to_frame().to_csv(tmp_path / "ratings.csv", index=False)
    assert main(["split", f"--ratings={tmp_path}/ratings.csv", "--threshold=4", f"--out={tmp_path}/parts"]) == 0
    seen = pd.read_csv(tmp_path / "parts/seen.csv").merge(tiny.to_frame())
    assert len(seen) > len(tiny) / 4 and (seen.rating < 4).all()
