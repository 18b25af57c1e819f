"""Input that could be misread gives the right value, a warning, or a message that names the way out."""

import concurrent.futures
import datetime
import json
import threading
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxrec
from jaxrec.cli.main import main
from jaxrec.data.io import ids
from jaxrec.data.io.loading import read_links, read_rows
from jaxrec.data.io.scanning import read_share
from jaxrec.data.io.writing import write_table
from jaxrec.data.team import Team

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RATINGS = pd.DataFrame({"user": [1, 2, 3], "item": [50, 60, 50], "rating": [5, 1, 3]})
NOON = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC).timestamp()
MIDNIGHT = NOON - 43_200


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def listed(frame):
    return frame.to_numpy().tolist()


def timed(times, **others):
    return pd.DataFrame({"user": "a", "item": range(len(times)), "timestamp": times, **others})


def test_whole_numbers_written_as_floats_are_the_same_ids(saved):
    trust, items = saved("truster,trustee\n1,2.0\n2,3.0\n", "trust.csv"), saved("item,kind\n50.0,x\n60.0,y\n", "i.csv")
    clean = jaxrec.load(RATINGS, [(1, 2), (2, 3)], pd.DataFrame({"item": [50, 60], "kind": ["x", "y"]}))
    assert jaxrec.load(RATINGS, trust, items).fingerprint == clean.fingerprint
    assert jaxrec.load(RATINGS, saved("1,2\n3,2.0\n")).user_ids.tolist() == ["1", "2", "3"]
    assert listed(read_rows(saved("user,item\n1.0,50.0\n")).to_frame()) == [["1", "50"]]
    others = ["007", "007.0", "1.10", "1.1", "1.5", "1.00", "v1.0"]
    assert ids.read_ids(saved("\n".join(["50.0", *others])), "item").tolist() == ["50", *others]


def test_a_column_with_both_spellings_keeps_both_and_warns(saved):
    with pytest.warns(match="both '7' and '7.0'"):
        data = jaxrec.load(saved("user,item\n7,a\n7.0,a\n8.0,a\n"), [("7.0", "8")])
    assert data.user_ids[data.user].tolist() == ["7", "7.0", "8"] and listed(data.trust_frame()) == [["7.0", "8", 1]]


def test_saved_ids_are_respelled_unless_they_would_collide():
    assert ids.respelled(pd.Index(["1.5", "50.0", "7", "7.0"], dtype="str")).tolist() == ["1.5", "50", "7", "7.0"]


@pytest.mark.parametrize("form", ["frame", "graph"])
@pytest.mark.parametrize(
    "marks",
    [
        {"sign": [1, -1], "weight": [1, 3]},
        {"sign": ["+", "-"], "weight": [1, 3]},
        {"type": ["Trust", "Distrust"]},
        {"type": ["friend", "blocked"], "weight": [1, 3]},
        {"trust": ["trust", "distrust"]},
        {"stance": ["trust", "distrust"]},
        {"is_distrust": [False, True]},
    ],
    ids=str,
)
def test_distrust_is_never_trust(marks, form):
    links = pd.DataFrame({"source": [1, 2], "target": [2, 3], **marks})
    if form == "graph":
        links = nx.from_pandas_edgelist(links, edge_attr=True, create_using=nx.DiGraph)
    assert listed(jaxrec.load(RATINGS, links).trust_frame()) == [["1", "2", 1]]
    assert listed(read_links(links)) == [["1", "2", 1], ["2", "3", 0]]


def test_a_graph_takes_trust_columns():
    graph = nx.DiGraph([(1, 2, {"opinion": 2}), (2, 3, {"opinion": -1}), (3, 1)])
    data = jaxrec.load(RATINGS, graph, trust_columns="weight=opinion")
    assert listed(data.trust_frame()) == [["1", "2", 2], ["3", "1", 1]]
    with pytest.raises(jaxrec.UserError, match="'opinion'.*trust_columns"):
        jaxrec.load(RATINGS, graph)


def test_unknown_kinds_of_link_are_named():
    links = pd.DataFrame({"source": [1, 2], "target": [2, 3], "type": ["friend", "rival"]})
    with pytest.warns(match="'rival' count as trust"):
        jaxrec.load(RATINGS, links)
    assert len(jaxrec.load(RATINGS, links, trust_columns="weight=_").trust_frame()) == 2


def write_parts(folder, parts):
    for name, part in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        part.to_parquet(folder / name)


def test_parquet_parts_in_subfolders_are_read(tmp_path):
    write_parts(tmp_path, {"a.parquet": RATINGS[:1], "b/c/d.parquet": RATINGS[1:2], "b/e_0": RATINGS[2:]})
    write_parts(tmp_path, {"_temporary/0.parquet": RATINGS})
    (tmp_path / "more.csv").write_text("4,50,1\n")
    data = jaxrec.load(tmp_path)
    assert data.fingerprint == jaxrec.load(RATINGS).fingerprint and "'more.csv'" in data.notes[0]


def test_hive_folders_give_columns_as_written(tmp_path):
    frame = pd.DataFrame({"user": ["007", "7", "a/b c"], "item": "x", "rating": [5, 1, 3]})
    frame.to_parquet(tmp_path, partition_cols=["user", "rating"])
    assert listed(jaxrec.load(tmp_path).to_frame()) == listed(frame)


def test_a_column_that_the_first_part_lacks_is_not_lost(tmp_path):
    write_parts(tmp_path, {"0.parquet": RATINGS[:1], "1.parquet": RATINGS[1:].assign(review="ok")})
    assert jaxrec.load(tmp_path).to_frame().get("review", pd.Series()).tolist() == ["", "ok", "ok"]
    write_parts(tmp_path, {"0.parquet": RATINGS[:1].drop(columns="rating")})
    with pytest.raises(jaxrec.UserError, match="part 0.parquet, row 1, column 'rating': the value is blank"):
        jaxrec.load(tmp_path)


def test_parts_that_disagree_on_a_type_name_the_column(tmp_path):
    write_parts(tmp_path, {"0.parquet": RATINGS, "1.parquet": RATINGS.astype({"user": str})})
    with pytest.raises(jaxrec.UserError, match="column 'user' has different types"):
        jaxrec.load(tmp_path)


def test_a_delta_table_is_refused_by_name(tmp_path):
    write_parts(tmp_path, {"part-0.parquet": RATINGS})
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(jaxrec.UserError, match="Delta table"):
        jaxrec.load(tmp_path)


@pytest.mark.parametrize("between", ["\t", ","])
def test_stray_quotes_do_not_swallow_rows(saved, between):
    text = 'user,item,rating,review\na,x,5,"Great\nb,y,1,bad\nc,z,3,it is 12"\nd,x,2,ok\n'
    path = saved(text.replace(",", between))
    with pytest.raises(jaxrec.UserError, match="line 2.*line 4.*--noquotes"):
        jaxrec.load(path)
    assert jaxrec.load(path, quotes=False).review.tolist() == ['"Great', "bad", 'it is 12"', "ok"]
    assert jaxrec.load(path, quotes=True).rating.tolist() == [5, 2]


def test_prose_with_as_many_commas_as_a_row_is_one_value(saved):
    data = jaxrec.load(saved('user,item,rating,review\na,x,5,"Great\nlight, cheap, 2, strong"\n'))
    assert data.review.tolist() == ["Great\nlight, cheap, 2, strong"]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_frames_of_other_libraries_give_one_column_of_ids(make):
    frame = make(RATINGS.to_dict("list"))
    assert ids.read_ids(frame, "user").tolist() == ["1", "2", "3"]
    assert ids.read_ids(frame, "item").tolist() == ids.read_ids(frame["item"], "item").tolist() == ["50", "60", "50"]


def test_polars_categories_are_ids():
    frame = pl.DataFrame({"user": pl.Series([" b", "a"], dtype=pl.Enum([" b", "z", "a"])), "item": [1, 2]})
    assert ids.read_ids(frame).tolist() == ["b", "a"]


@pytest.mark.parametrize("source", [RATINGS.to_numpy(), {"1": [50, 60]}], ids=["matrix", "dict"])
def test_cells_and_keys_are_not_taken_for_ids(source):
    with pytest.raises(jaxrec.UserError, match="DataFrame"):
        ids.read_ids(source, "item")


def test_items_by_user(saved):
    def read(source, **options):
        users, items = ids.read_items_by_user(saved(source) if isinstance(source, str) else source, **options)
        return None if users is None else users.tolist(), items.tolist()

    pairs = (["1", "2", "3"], ["50", "60", "50"])
    texts = ["item,user\n50.0,1\n60.0,2\n50.0,3\n", "1,50\n2,60\n3,50\n", "1 50 5\n2 60 1\n3 50 3\n"]
    for source in (RATINGS, pl.from_pandas(RATINGS), jaxrec.load(RATINGS), *texts):
        assert read(source) == pairs
    assert read("50,1\n60,2\n50,3\n", columns="item,user") == pairs
    for source in ([50, 60], "50\n60\n", "item,title\n50,Up\n60,Heat\n", pd.DataFrame({"code": [50, 60]})):
        assert read(source) == (None, ["50", "60"])
    assert read("Star Wars\nToy Story\n") == (None, ["Star Wars", "Toy Story"])
    assert read([]) == read("") == (None, [])
    assert read(bought := RATINGS.rename(columns={"user": "buyer"}), columns="user=buyer") == pairs
    with pytest.warns(match="apply to everyone"):
        read(bought)


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-31 14:00 UTC+2",
        "2024-01-31 17:30 GMT+05:30",
        "31/01/2024 7:00 AM (UTC-5)",
        "Wed Jan 31 2024 13:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_offsets_after_a_zones_name(time):
    assert jaxrec.load(timed([time, "2024-01-31 12:00"])).timestamp.tolist() == [NOON, NOON]


def test_a_zero_among_milliseconds():
    data = jaxrec.load(timed([NOON * 1000, 0]))
    assert (data.timestamp.tolist(), data.time_unit) == ([NOON, 0], "ms")


def test_mixed_units_are_each_read_by_size():
    with pytest.warns(match="mix units"):
        assert jaxrec.load(timed([NOON * 1000, NOON, NOON * 1000])).timestamp.tolist() == [NOON] * 3


@pytest.mark.parametrize(("frequency", "days_before"), [("D", 0), ("M", 30)])
def test_periods_are_their_first_instant(tmp_path, frequency, days_before):
    frame = timed(pd.PeriodIndex(["2024-01-31"], freq=frequency))
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        assert jaxrec.load(source).timestamp.tolist() == [MIDNIGHT - 86_400 * days_before]


@pytest.mark.parametrize("date", ["2024-01-31", 20240131])
@pytest.mark.parametrize("time", ["12:00", "2:00 PM UTC+2", datetime.time(12), pd.Timedelta(hours=12)], ids=str)
def test_a_time_of_day_is_added_to_the_date_beside_it(date, time):
    data = jaxrec.load(RATINGS.assign(date=date, time=time))
    assert data.timestamp.tolist() == [NOON] * 3 and not data.notes


def test_a_time_column_without_dates_gives_way_to_the_date():
    frame = RATINGS.assign(date="2024-01-31", time=[95, 12, 40])
    with pytest.warns(match="--columns=timestamp=date"):
        assert jaxrec.load(frame).timestamp.tolist() == [MIDNIGHT] * 3
    assert jaxrec.load(frame, columns="timestamp=time").timestamp.tolist() == [95, 12, 40]
    assert jaxrec.load(frame.assign(time=NOON)).timestamp.tolist() == [NOON] * 3


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        ([NOON * 1000], [5000], [5]),
        ([NOON * 1000], [NOON], [NOON]),
        ([NOON * 1000], ["2024-01-31 12:00"], [NOON]),
        ([NOON], [NOON * 1000], [NOON]),
        (["2024-01-31"], [NOON * 1000], [NOON]),
        ([1, 29_999], [30_000], [30_000]),
        ([1, 29_999], [NOON * 1000], [NOON * 1000]),
        ([45_322], [62_100], [(62_100 - 25_569) * 86_400]),
    ],
)
def test_later_files_are_read_in_the_models_unit(trained, later, expected):
    assert read_rows(timed(later), time_unit=jaxrec.load(timed(trained)).time_unit).timestamp.tolist() == expected


def test_a_guess_at_days_is_noted_and_a_unit_can_be_forced(saved, capsys):
    assert any("--time_unit=count" in note for note in jaxrec.load(timed([30_000])).notes)
    assert jaxrec.load(timed([30_000]), time_unit="count").timestamp.tolist() == [30_000]
    assert jaxrec.load(timed([NOON]), time_unit="ms").timestamp.tolist() == [NOON / 1000]
    assert main(["inspect", f"--ratings={saved(timed([30_000]).to_csv(index=False))}", "--time_unit=count"]) == 0
    assert "spreadsheet" not in capsys.readouterr().out
    with pytest.raises(jaxrec.UserError, match="20241331 is not a date"):
        jaxrec.load(timed([20241331]), time_unit="yyyymmdd")


def table_of(header):
    """One row, in which each cell is its column's name."""
    return pd.DataFrame([header.split(",")], columns=header.split(","))


@pytest.mark.parametrize(
    "header",
    ["user,artist_id,song_id", "user,artist,track", "user,artist_id,track", "customer_id,visitor_id,item"],
)
def test_two_equal_claims_are_refused(header):
    with pytest.raises(jaxrec.UserError, match="could be the.*--columns="):
        jaxrec.load(table_of(header))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("username,user_id,product,title,item_id", ["user_id", "item_id"]),
        ("user,customer_id,item,artist_id", ["user", "item"]),
        ("user,artist,song_id", ["user", "song_id"]),
        ("user,movie,movie_id", ["user", "movie_id"]),
    ],
)
def test_one_evident_id_column_is_taken(header, expected):
    assert listed(jaxrec.load(table_of(header)).to_frame()) == [expected]


def test_item_id_beside_another_id_is_taken_with_a_warning():
    with pytest.warns(match="'item_id', not 'product_id'"):
        assert jaxrec.load(table_of("user,product_id,item_id")).item_ids.tolist() == ["item_id"]
    assert not jaxrec.load(table_of("user,product_id,item_id"), columns="item=item_id").warnings


def test_the_key_that_the_tables_share_is_the_item():
    reviews = table_of("user_id,asin,parent_asin")
    data = jaxrec.load(reviews, items=table_of("store,parent_asin"))
    assert listed(data.item_frame()) == [["parent_asin", "store"]]
    with pytest.raises(jaxrec.UserError, match="--columns=item="):
        read_rows(reviews)
    assert read_rows(reviews, columns="item=parent_asin").item_ids.tolist() == ["parent_asin"]
    data = jaxrec.load(table_of("user,song_id"), items=table_of("artist_id,song_id"))
    assert listed(data.item_frame()) == [["song_id", "artist_id"]]


def test_a_misspelt_item_column_is_refused():
    with pytest.raises(jaxrec.UserError, match="no column 'cod'"):
        jaxrec.load(RATINGS, items=pd.DataFrame({"id": [50], "code": [60]}), item_columns="item=cod")


@pytest.mark.parametrize(("name", "values"), [("Feedback", [9, 1, 5]), ("Note", [4.5, 1, 2]), ("mark", [*"ACF"])])
def test_a_rating_column_with_an_unknown_name_is_warned_of(tmp_path, name, values):
    frame = RATINGS.drop(columns="rating").assign(**{name: values})
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet"):
        with pytest.warns(match=f"--columns=rating={name}") as caught:
            data = jaxrec.load(source)
        assert data.warnings == (str(caught[0].message),) and data.warnings[0] in data.notes
        assert caught[0].filename == __file__
        assert not jaxrec.load(source, columns="rating=_").warnings


def test_ids_counts_and_labels_are_not_taken_for_ratings():
    frame = RATINGS.drop(columns="rating").assign(
        order_id=[1, 2, 3], plays=[1, 5, 2], city="Oslo", year=[1999, 2001, 1]
    )
    assert not jaxrec.load(frame).warnings


def test_the_command_line_warns_once(saved, tmp_path, capsys):
    rows = "".join(f"{n % 5},{n},{n % 3}\n" for n in range(40))
    path = saved(f"user,item,grade\n{rows}")
    warnings.simplefilter("always")  # pytest restores the filters
    assert main(["split", f"--ratings={path}", f"--out={tmp_path / 'out'}"]) == 0
    assert capsys.readouterr().err.count("--columns=rating=grade") == 1


def rated(ratings):
    return pd.DataFrame({"user": range(len(ratings)), "item": "x", "rating": ratings})


@pytest.mark.parametrize(("stray", "times"), [(99999, 1), (-999, 1), (-999, 10), (55, 1)])
def test_a_stray_rating_is_refused_with_its_line(saved, stray, times):
    path = saved(rated([1, 2, 3, 4, 5] * 6 + [stray] * times).to_csv(index=False))
    for read in (jaxrec.load, read_rows):
        with pytest.raises(jaxrec.UserError, match=f"line 32, column 'rating': {stray} is far.*--keep_outliers"):
            read(path)
    assert jaxrec.load(path, keep_outliers=True).rating[-1] == stray
    assert main(["inspect", f"--ratings={path}", "--keep_outliers"]) == 0


def test_heavy_tails_load_and_a_far_value_is_named():
    rng = np.random.default_rng(0)
    for size in (30, 300, 3000) * 10:
        for values in (rng.zipf(1.7, size), rng.lognormal(3, 1.5, size).round(2)):
            assert len(jaxrec.load(rated(values))) == size
    assert "index '61', column 'rating': 800 is far" in "".join(jaxrec.load(rated([1, 1, 2] * 20 + [9, 800])).notes)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.json", "t.parquet"])
def test_what_is_written_is_read_back(tmp_path, name):
    texts = [
        "+44 7700",
        "'+44 7700",
        "''=1",
        "'tis",
        "'",
        "'-1",
        "=A1",
        "-a b",
        "@x",
        "a\nu,i,1,r,c",
        "a\nu\ti\t1\tr\tc",
    ]
    frame = pd.DataFrame({"user": texts, "item": texts[::-1], "rating": -1.0, "review": "ok", "=when": texts})
    frame = pd.concat([frame, frame.assign(user="u", item=range(len(texts)), review=texts).astype({"item": str})])
    write_table(frame, tmp_path / name)
    assert listed(jaxrec.load(tmp_path / name, context="=when").to_frame()) == listed(frame)
    write_table(frame[["user", "=when"]].rename(columns={"user": "item"})[: len(texts)], tmp_path / name)
    data = jaxrec.load([("u", texts[0])], items=tmp_path / name)
    assert listed(data.item_frame()) == [[text, text] for text in sorted(texts)] and list(data.items) == ["=when"]


def test_the_escape_is_only_for_delimited_text(saved):
    assert jaxrec.load(saved(json.dumps({"user": "'=1", "item": 1}), "t.jsonl")).user_ids.tolist() == ["'=1"]


def test_processes_agree_on_the_unit_and_on_strays(tmp_path):

    def shares(frame):
        frame.to_parquet(tmp_path / "t.parquet")
        barrier, posted = threading.Barrier(2, timeout=20), {}

        def member(index):
            def swap(parts):
                posted[index] = parts
                barrier.wait()
                arrived = [posted[other][index] for other in range(2)]
                barrier.wait()
                return arrived

            return read_share(tmp_path / "t.parquet", Team(index, 2, swap))

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            return [pool.submit(member, index) for index in range(2)]

    first, second = (share.result() for share in shares(timed([0, 0, NOON * 1000, NOON * 1000])))
    assert (first.time_unit, second.time_unit, second.timestamp.tolist()) == ("ms", "ms", [NOON, NOON])
    assert all("row 6, column 'rating'" in str(share.exception()) for share in shares(rated([1, 2, 3, 4, 5, 999])))
