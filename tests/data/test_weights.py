"""Columns of weights, events and counts."""

import dataclasses
import json
import queue
import shlex
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.cli.main import main
from jaxrec.data.io.loading import load_between, read_links, read_rows
from jaxrec.data.team import Team
from jaxrec.errors import UserError
from jaxrec.serving.reading import Reading

EVENTS = {"view": 1, "cart": 3, "purchase": 10, "return": -5}
FLAG = "--events=view=1,cart=3,purchase=10,return=-5"
KINDS, WEIGHTS = list(EVENTS), list(EVENTS.values())
PLAYS = np.ceil(np.random.default_rng(0).lognormal(1.5, 1.5, 400)).astype(int)


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


def table(**columns):
    rows = np.arange(len(next(iter(columns.values()))))
    return pd.DataFrame({"user": rows // 10, "item": rows % 10, **columns})


def headerless(*columns):
    frame = table(**{f"c{at}": column for at, column in enumerate(columns)})
    return frame.set_axis(range(frame.shape[1]), axis=1)


def later(data, source, **options):
    """`source`, read as a model that was trained on `data`, saved and restored would read it."""
    reading = Reading(**json.loads(json.dumps(dataclasses.asdict(Reading.of(data)))))
    return read_rows(source, **reading.options() | options)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "log.csv").write_text(text, newline="")
        return path

    return save


@pytest.mark.parametrize("name", ["weight", "count", "Plays", "play_count", "listenCount", "QUANTITY", "qty"])
def test_usual_names_give_weights_and_a_blank_is_one(name):
    data = jaxrec.load(table(**{name: [2.5, None, 0, -1]}))
    assert (data.weight.tolist(), data.rating, data.task) == ([2.5, 1, 0, -1], None, "ranking")


def test_a_weight_may_be_named_or_left_out():
    assert jaxrec.load(table(score=[7, 8]), columns="weight=score").weight.tolist() == [7, 8]
    assert jaxrec.load(headerless([7, 8]), columns="weight=3").weight.tolist() == [7, 8]
    assert jaxrec.load(headerless([7, 8]), columns="user,item,weight").weight.tolist() == [7, 8]
    assert jaxrec.load(table(plays=[7, 8]), columns="weight=_").weight is None
    with pytest.raises(UserError, match="no column 'minutes'"):
        jaxrec.load(table(plays=[7, 8]), columns="weight=minutes")


def test_beside_ratings_only_a_plain_weight_is_taken():
    assert jaxrec.load(table(rating=[1, 5], count=[7, 8], action=["a", "b"])).weight is None
    assert jaxrec.load(table(rating=[1, 5], weight=[7, 8])).weight.tolist() == [7, 8]
    assert jaxrec.load(table(rating=[1, 5], count=[7, 8]), columns="weight=count").weight.tolist() == [7, 8]


def test_a_weight_that_is_no_number_is_left_out_unless_it_was_named():
    data = jaxrec.load(table(weight=["light", "heavy"]))
    assert data.weight is None
    assert any("'weight' was left out" in note for note in data.notes)
    with pytest.warns(UserWarning, match="'many' is not a finite number"):
        assert jaxrec.load(table(plays=["3", "many"])).weight is None
    with pytest.raises(UserError, match="'many' is not a finite number"):
        jaxrec.load(table(plays=["3", "many"]), columns="weight=plays")


@pytest.mark.parametrize("name", ["weight", "quantity", "event", "action"])
def test_context_stays_context(name):
    data = jaxrec.load(frame := table(**{name: [7, 8]}), context=[name])
    assert (data.weight, data.to_frame()[name].tolist()) == (None, ["7", "8"])
    assert later(data, frame, columns="rating=_").weight is None


def test_such_columns_may_have_other_roles():
    data = jaxrec.load(table(weight=[7, 8]), columns="rating=weight")
    assert (data.rating.tolist(), data.weight) == ([7, 8], None)
    concerts = pd.DataFrame({"user": [1], "event": ["gig"]})
    for columns in ("item=event", {"event": "item"}):
        assert jaxrec.load(concerts, columns=columns).item_ids.tolist() == ["gig"]


@pytest.mark.parametrize(("column", "name"), [("closeness", "closeness"), ("rating", "rating"), ("closeness", 3)])
def test_a_weight_that_the_trust_table_has_is_its_own(column, name):
    links, ratings = pd.DataFrame({"truster": [0], "trustee": [1], column: [0.5]}), table(rating=[1, 5])
    data = jaxrec.load(ratings, links, columns={"weight": name})
    assert (data.trust.weight.tolist(), data.rating.tolist(), data.weight) == ([0.5], [1, 5], None)
    rows = later(data, ratings, columns={"weight": name})
    assert (rows.rating.tolist(), rows.weight) == ([1, 5], None)


def test_a_weight_that_the_trust_table_lacks_is_the_rows():
    links = pd.DataFrame({"truster": [0], "trustee": [1], "minutes": [0.5]})
    data = jaxrec.load(table(minutes=[7, 8]), links, columns="weight=minutes", trust_columns="weight=_")
    assert (data.weight.tolist(), data.trust.weight.tolist()) == ([7, 8], [1])
    links = links.drop(columns="minutes")
    assert jaxrec.load(table(minutes=[7, 8]), links, columns="weight=minutes").weight.tolist() == [7, 8]
    assert read_links(links, columns="weight=minutes").weight.tolist() == [1]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("name", ["event", "Event Type", "action", "behavior_type"])
def test_events_in_any_case_and_spacing(saved, separator, name):
    text = f"User,Item,{name}\r\na,x,View\r\n\r\na,y, CART \r\n,,\r\nb,x,purchase\r\nb,y,return\r\n"
    data = jaxrec.load(saved(text.replace(",", separator)), events="view=1, Cart = 3,purchase=10,RETURN=-5")
    assert data.weight.tolist() == WEIGHTS


def test_events_in_frames_and_parquet(tmp_path):
    frame = table(event=pd.Categorical(KINDS, [*KINDS, "unused"]), event_time=pd.date_range("2024-01-01", periods=4))
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, tmp_path / "log.parquet"):
        data = jaxrec.load(source, events=EVENTS)
        assert (data.weight.tolist(), data.events, data.has_dates) == (WEIGHTS, EVENTS, True)
    assert jaxrec.load(table(event=[1, 4, None]), events={1: 1, 4: 9, "(blank)": 0}).weight.tolist() == [1, 9, 0]


def test_an_amount_multiplies_an_event():
    kinds = ["view", "view", "purchase", "purchase", "return", "return", "ping"]
    data = jaxrec.load(table(event=kinds, qty=[None, 0, 2, -2, 2, -2, -2]), events=EVENTS | {"ping": 0})
    assert data.weight.tolist() == [1, 1, 20, -20, -10, -10, 0]


def test_an_event_with_no_weight_is_refused_with_its_line(saved):
    with pytest.raises(UserError, match=r"line 3, column 'event': the event 'Share' is not in.*'\(blank\)'.*0 to"):
        jaxrec.load(saved("user,item,event\na,x,view\na,y,Share\nb,y,\n"), events=EVENTS)


@pytest.mark.parametrize(
    "events", ["", "view", "=1", "view=a", "view=1,cart", "view=1,VIEW=2", "{", {}, {"view": np.inf}, {"view": None}, 3]
)
def test_bad_mappings_are_refused(events):
    with pytest.raises(UserError, match="^--events"):
        jaxrec.load(table(event=["view"]), events=events)


def test_only_training_rows_must_have_events():
    for source in (table(plays=[1, 2]), headerless(KINDS)):
        with pytest.raises(UserError, match="no event column.*--columns=event=NAME"):
            jaxrec.load(source, events=EVENTS)
    data = jaxrec.load(table(event=KINDS), events=EVENTS)
    assert later(data, table(event=["Return"])).weight.tolist() == [-5]
    assert later(data, {"user": [1], "item": [2]}).weight is None
    assert later(data, table(event=["share"], qty=["some"]), skip=("weight",)).weight is None


@pytest.mark.parametrize("odd", ["add to cart", "it's $(so); `odd`", "a,b=c", "\x1b[2J", "{x", "購入", ""])
def test_the_caution_gives_a_flag_that_can_be_pasted(odd):
    frame = table(event=["View", "purchase", "return", odd])
    with pytest.warns(UserWarning, match="every row counts 1"):
        data = jaxrec.load(frame)
    assert data.weight is None
    assert data.warnings[0].isprintable()
    (flag,) = shlex.split(data.warnings[0].partition("such as ")[2])
    assert jaxrec.load(frame, events=flag.removeprefix("--events=")).weight[:3].tolist() == [1, 10, -5]
    assert not jaxrec.load(frame, columns="event=_").warnings


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_counts_with_no_header_are_weights(saved, separator):
    plays = np.r_[PLAYS, 99_999]
    path = saved(headerless(plays).to_csv(sep=separator, header=False, index=False))
    data = jaxrec.load(path)
    assert (data.weight.tolist(), data.rating) == (plays.tolist(), None)
    assert data.notes[0].endswith("read as user, item, weight.")
    assert data.notes[1].endswith("--columns=user,item,rating")
    assert jaxrec.load(path, columns="user,item,rating", keep_outliers=True).rating.tolist() == plays.tolist()
    assert jaxrec.load(path, columns="weight=_").to_frame().columns.tolist() == ["user", "item"]


def test_counts_may_have_gaps_but_ratings_may_not():
    assert jaxrec.load(headerless(np.r_[np.nan, PLAYS])).weight.tolist() == [1, *PLAYS]
    with pytest.raises(UserError, match="blank"):
        jaxrec.load(headerless([np.nan, 4, 5]))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(400) % 101,
        np.r_[np.arange(300) % 10, np.arange(101)],
        np.r_[np.zeros(400), np.arange(110) % 11, [999] * 20],
        np.r_[np.zeros(400), 1.7e9 + PLAYS],
        np.r_[1.7e9 + PLAYS, 1.7e12 + PLAYS[:99]],
        PLAYS + 0.5,
        PLAYS - 2,
    ],
)
def test_other_numbers_stay_ratings(values):
    assert jaxrec.load(headerless(values), keep_outliers=True).rating.tolist() == values.tolist()


def test_later_tables_with_no_header_follow_the_training_table():
    rows = later(jaxrec.load(headerless(PLAYS)), headerless([2, 1], [1.7e9, 1.8e9]))
    assert (rows.weight.tolist(), rows.rating, rows.timestamp.tolist()) == ([2, 1], None, [1.7e9, 1.8e9])
    rated = jaxrec.load(table(rating=[1, 5], weight=[2, 2]))
    for data in (rated, jaxrec.threshold(rated, 4)):
        assert later(data, headerless(PLAYS), keep_outliers=True).weight is None
    assert read_rows(headerless(PLAYS), keep_outliers=True, **Reading().options()).weight is None


@pytest.mark.parametrize("form", ["csv", "parquet", "jsonl"])
def test_split_files_load_to_the_same_weights(saved, tmp_path, form):
    frame = table(event=[*KINDS, "ping"] * 8, qty=np.arange(40) / 3, date=pd.date_range("2024-01-01", periods=40))
    path, events = saved(frame.to_csv(index=False)), EVENTS | {"ping": 0}
    flags = [f"--ratings={path}", f"{FLAG},ping=0", f"--out={tmp_path}/out", f"--format={form}", "--by=time"]
    assert main(["split", *flags]) == 0
    data, written = jaxrec.load(path, events=events), tmp_path / "out" / f"train.{form}"
    for again in (jaxrec.load(written), jaxrec.load(written, events=events), later(data, written)):
        assert (again.weight.tolist(), again.has_dates) == (data.weight[:32].tolist(), True)
    assert jaxrec.load(written, events=events).events == events


def test_places_in_a_history_are_no_dates():
    assert not jaxrec.load(table(timestamp=[1, 2, 3])).has_dates
    assert jaxrec.load(table(timestamp=[1.7e9, 1.8e9])).has_dates


def test_inspect_shows_weights_and_dislikes():
    facts = jaxrec.inspect(table(event=KINDS), events=EVENTS | {"view": 0})
    assert facts["weight"] == {"min": -5, "median": 1.5, "max": 10}
    assert (facts["dislikes"], facts["rows_with_weight_0"]) == (1, 1)


def in_two_halves(frame, path, **options):
    """What each of a team of two loads, with threads in place of processes."""
    frame.rename(columns=str).to_parquet(path)
    mail = [[queue.SimpleQueue() for _ in range(2)] for _ in range(2)]

    def member(index):
        def swap(parts):
            for to, part in enumerate(parts):
                mail[to][index].put(part)
            return [box.get(timeout=20) for box in mail[index]]

        return load_between(Team(index, 2, swap), path, **options)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(member, range(2)))


def test_processes_agree_on_whole_columns(tmp_path):
    warnings.simplefilter("ignore", UserWarning)
    path, plays = tmp_path / "log.parquet", np.r_[np.ones(400), PLAYS]
    assert [w for half in in_two_halves(headerless(plays), path) for w in half.weight] == plays.tolist()
    assert [half.weight for half in in_two_halves(table(plays=["1", "2", "3", "x"]), path)] == [None, None]
    assert [w for half in in_two_halves(table(event=KINDS), path, events=EVENTS) for w in half.weight] == WEIGHTS
    assert all(half.warnings[0].endswith(FLAG) for half in in_two_halves(table(event=KINDS), path))
    with pytest.raises(UserError, match="row 4.*'share'"):
        in_two_halves(table(event=[*KINDS[:3], "share"]), path, events=EVENTS)
    with pytest.raises(UserError, match="row 4.*blank"):
        in_two_halves(headerless([1, 2, 3, np.nan]), path)
