import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxrec
from jaxrec.data.io.ids import as_ids, read_ids
from jaxrec.data.io.loading import read_links, read_rows
from jaxrec.data.keys import row_keys
from jaxrec.data.repeats import latest_rows

RATINGS = pd.DataFrame({"user": [10, 9, 10], "item": ["b", "a", "a"], "rating": [1, 0, 5]})


def listed(frame):
    return frame.to_numpy().tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint64", "Int64", "float64", "float32", "str", "object", "category"])
def test_ids_are_sorted_text_whatever_their_type(dtype):
    data = jaxrec.load(RATINGS.astype({"user": dtype}))
    assert data.user_ids.tolist() == ["10", "9"]
    assert data.user.tolist() == [0, 1, 0] and data.user.dtype == np.int32
    assert data.fingerprint == jaxrec.load(RATINGS).fingerprint


@pytest.mark.parametrize("prefix", ["", "é", "a long prefix "])
def test_many_ids_sort_as_python_sorts_them(prefix):
    users = [f"{prefix}{number}" for number in np.random.default_rng(0).integers(30_000, size=100_000)]
    data = jaxrec.load(pd.DataFrame({"user": users, "item": range(len(users))}), [(users[0], "new")])
    assert data.user_ids.tolist() == sorted({*users, "new"}) and data.user_ids[data.user].tolist() == users


def test_as_ids():
    assert as_ids([7, 7.0, " 7", "007", "NA", "null", 2**70]).tolist() == [*"777", "007", "NA", "null", str(2**70)]
    assert as_ids([2**53 + 1, -1]).tolist() == [str(2**53 + 1), "-1"]
    assert read_ids("users.csv").tolist() == ["users.csv"]
    assert read_ids(np.int64(3)).tolist() == ["3"]
    assert read_ids(RATINGS, "item").tolist() == ["b", "a", "a"]
    assert read_ids([]).tolist() == []


@pytest.mark.parametrize(("ids", "message"), [([1, None], "missing"), ([np.nan], "missing"), ([2.0**60], "digit")])
def test_lost_ids_are_refused(ids, message):
    with pytest.raises(jaxrec.UserError, match=message):
        as_ids(ids)


def test_unused_categories_are_no_ids():
    frame = RATINGS.assign(item=pd.Categorical(RATINGS["item"], ["z", "b", "a"]))
    assert jaxrec.load(frame).item_ids.tolist() == ["a", "b"]


def test_other_tables_in_memory():
    tables = [pa.table(RATINGS), RATINGS.to_dict("list"), listed(RATINGS), RATINGS.set_index(["user", "item"])]
    assert {jaxrec.load(table).fingerprint for table in tables} == {jaxrec.load(RATINGS).fingerprint}


def test_a_dataset_comes_back_and_does_not_share_the_frame():
    frame = RATINGS.astype({"rating": float})
    data = jaxrec.load(frame)
    frame.loc[0, "rating"] = 3.0
    assert jaxrec.load(data) is data and data.rating[0] == 1


@pytest.mark.parametrize("seed", range(4))
def test_repeats_are_kept_and_the_latest_is_found(seed):
    frame = pd.DataFrame(np.random.default_rng(seed).integers(4, size=(80, 4)), columns=["user", "item", "time", "day"])
    frame["rating"] = frame.index
    for table, context in ((frame, []), (frame, ["day"]), (frame.drop(columns="time"), [])):
        in_time = table.sort_values("time", kind="stable") if "time" in table else table
        expected = sorted(in_time.drop_duplicates(["user", "item", *context], keep="last")["rating"])
        data = jaxrec.load(table, context=context)
        assert data.rating.tolist() == list(range(80))
        assert data.rating[latest_rows(data)].tolist() == expected
        assert any(note.startswith(f"{80 - len(expected)} rows repeat") for note in data.notes)


def test_row_keys_do_not_overflow():
    columns = [(np.array([0, 2**24, 0]), 2**40), (np.zeros(3, int), 2**40)]
    assert pd.factorize(row_keys(columns))[0].tolist() == [0, 1, 0]


def test_other_columns_are_reported_and_left_out():
    data = jaxrec.load(RATINGS.assign(cnt=3, day="mon", heat=[1.5, None, 3]), context="day,heat", numeric="heat")
    assert "'cnt'" in data.notes[0]
    assert data.context.dtypes.astype(str).to_dict() == {"day": "category", "heat": "float64"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "weather"}, "no column 'weather'"),
        ({"context": "rating"}, "cannot be context"),
        ({"numeric": "price"}, "'price'"),
        ({"columns": {"rating": "stars"}}, "no column 'stars'"),
        ({"columns": {"colour": "x"}}, "'colour'"),
        ({"columns": "user=item,item=item"}, "both"),
        ({"encoding": "rot13"}, "--encoding"),
        ({"sep": ";"}, "separator"),
        ({"trust": 3}, "path or a DataFrame"),
        ({"trust": "absent.csv"}, "absent.csv"),
    ],
)
def test_mistaken_arguments(options, message):
    with pytest.raises(jaxrec.UserError, match=message):
        jaxrec.load(RATINGS, **options)


def test_trust_keeps_its_own_users_and_drops_distrust():
    rows = [(9, 10, 2), (9, 9, 1), (10, "new", 1), (10, 9, 1), (10, 9, -1), ("new", 9, 0)]
    data = jaxrec.load(RATINGS, pd.DataFrame(rows, columns=["truster", "trustee", "weight"]))
    assert listed(data.trust_frame()) == [["10", "new", 1], ["9", "10", 2]]
    assert listed(read_links(rows)) == [["10", "9", 0], ["10", "new", 1], ["9", "10", 2], ["new", "9", 0]]
    assert [note.split()[0] for note in data.notes] == ["1", "1", "2"]


def test_distrust_under_an_unknown_name_is_not_read_as_trust():
    links = pd.DataFrame({"from": [9, 10], "to": [10, 9], "opinion": [1, -1]})
    with pytest.raises(jaxrec.UserError, match="'opinion'"):
        read_links(links)
    assert read_links(links, trust_columns="weight=opinion").weight.tolist() == [0, 1]
    assert read_links(links, trust_columns="weight=_").weight.tolist() == [1, 1]


def test_graphs():
    edges = [(9, 10, {"weight": 0.5}), (10, "x")]
    assert listed(read_links(nx.DiGraph(edges))) == [["10", "x", 1], ["9", "10", 0.5]]
    assert listed(read_links(nx.Graph(edges))) == [["10", "9", 0.5], ["10", "x", 1], ["9", "10", 0.5], ["x", "10", 1]]


def test_tables_that_match_no_row_are_noted():
    with pytest.warns(match="same ids") as caught:
        data = jaxrec.load(RATINGS, nx.Graph([("x", "y")]), pd.DataFrame({"item": ["z"], "kind": ["k"]}))
    assert len(caught) == 2 and data.warnings == data.notes == tuple(str(each.message) for each in caught)


def test_attribute_types_are_the_same_from_a_frame_and_a_file(tmp_path):
    items = pd.DataFrame(
        {
            "item": ["c", "a", "d"],
            "title": ["Heat", "Up", None],
            "blurb": ["a long tale of the sea", "a short tale of the sky", None],
            "genres": ["Film Noir|Crime", "Crime", None],
            "category": [1, 17, None],
            "year": [1995, 2009, 2010],
            "price": [1.5, 2, None],
        }
    )
    items.to_csv(tmp_path / "items.csv", index=False)
    data, from_file = (jaxrec.load(RATINGS, items=table, numeric="year") for table in (items, tmp_path / "items.csv"))
    pd.testing.assert_frame_equal(data.items, from_file.items)
    assert data.item_ids.tolist() == ["a", "b", "c", "d"] and data.items.iloc[1].isna().all()
    assert data.items.select_dtypes("category").columns.tolist() == ["genres", "category"]
    assert data.items.select_dtypes("float").columns.tolist() == ["year", "price"]
    assert data.items.iloc[0].tolist() == ["Up", "a short tale of the sky", "Crime", "17", 2009, 2]


def test_labels_may_be_lists_or_one_a_row():
    as_lists = pd.DataFrame({"item": ["a", "b"], "tag": [["x", "y"], ["x"]]})
    for items in (as_lists, as_lists.explode("tag")):
        assert jaxrec.load(RATINGS, items=items).items["tag"].tolist() == ["x|y", "x"]


def test_read_rows_keeps_every_row():
    twice = pd.concat([RATINGS, RATINGS])
    assert listed(read_rows(twice).to_frame()) == listed(twice.astype({"user": str}))
    assert len(read_rows(RATINGS[:0])) == len(read_rows(pd.DataFrame())) == 0
    assert read_rows(RATINGS, context="day").context is None
    with pytest.warns(match="no column 'day'"):
        read_rows(RATINGS.assign(weekday="mon"), context="day")
    assert read_rows(RATINGS.rename(columns={"rating": "n"}), columns="user,item,rating").rating.tolist() == [1, 0, 5]
    assert read_rows(RATINGS[["item", "user"]], columns="user,item,rating").user_ids.tolist() == ["10", "9"]
    assert read_rows(RATINGS.assign(rating=["?", 1, 2]), skip="rating").rating is None
    with pytest.raises(jaxrec.UserError, match="no ratings"):
        read_rows(RATINGS.assign(rating=None), need_rating=True)
