"""Loading leaves the process as it found it."""

import concurrent.futures
import csv
import warnings

import pandas as pd

import jaxrec
from jaxrec.data.io.formats import delimited
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.io.roles import RATINGS, Wanted


def test_loading_from_threads_leaves_warnings_on(tmp_path):
    frame = pd.DataFrame({"user": range(50), "item": 1, "date": "31 January 2024"})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(jaxrec.load, [tmp_path / "t.parquet", tmp_path / "t.xlsx", frame] * 20))
        warnings.warn("still on", stacklevel=1)
    assert [str(each.message) for each in caught] == ["still on"]


def test_loading_never_switches_the_callers_warnings_off(tmp_path, monkeypatch):
    """Even for a moment, inside pandas: with two threads, that moment can last for good."""
    frame = pd.DataFrame({"user": [1, 2], "item": 1, "date": "31 January 2024", "review": "ok", "day": "mon"})
    frame.to_parquet(tmp_path / "t.parquet")
    tables = {"trust": {"from": [1], "to": [2], "type": ["trust"]}, "items": {"item": [1, 1], "tag": ["a", "b"]}}
    jaxrec.load(tmp_path / "t.parquet", **tables)  # imports set filters of their own
    silenced = []

    def set_filter(action, category=Warning, **_):
        silenced.append(action == "ignore" and issubclass(UserWarning, category))

    monkeypatch.setattr(warnings, "simplefilter", set_filter)
    catch = warnings.catch_warnings
    monkeypatch.setattr(warnings, "catch_warnings", lambda record=False: silenced.append(record) or catch())
    for source in (frame, tmp_path / "t.parquet"):
        jaxrec.load(source, context="day", **tables)
    jaxrec.load(frame, items={"item": [1, 2], "title": ["Up", None], "year": [2009, None]})
    monkeypatch.undo()
    assert not any(silenced)


def test_the_csv_modules_field_limit_is_neither_changed_nor_obeyed(tmp_path):
    review = "long\n" * 40_000 + "end"
    (tmp_path / "t.csv").write_text(f'user,item,review\na,b,"{review}"\n')
    before = csv.field_size_limit(1000)
    try:
        assert jaxrec.load(tmp_path / "t.csv").review.tolist() == [review]
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)


def test_arrows_threads_are_given_none_of_pythons_memory(tmp_path, monkeypatch):
    """One that frees it while the interpreter exits aborts the process."""
    text, read_csv, lent = bytearray(b"user,item\na,b\n"), delimited.pyarrow.csv.read_csv, []

    def watched(*arguments):
        try:
            text.append(text.pop())  # Python refuses to resize memory that it has lent out
            lent.append(False)
        except BufferError:
            lent.append(True)
        return read_csv(*arguments)

    monkeypatch.setattr(delimited.pyarrow.csv, "read_csv", watched)
    table = delimited.read_delimited(tmp_path, text, Wanted.of(RATINGS, ReadOptions()))
    assert table.length == 1 and lent == [False]
