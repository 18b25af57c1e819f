import csv
import json

import pandas as pd
import pytest

import jaxrec
from jaxrec.data.io.writing import write_table

FORMULAS = ["=1+1", "+cmd|'/c calc'!A0", "-2+3", "@SUM(A1)", "\t=1", " =A1", '=HYPERLINK("x","y")', "-x\n=1"]
ORDINARY = ["@ann", "-x7Q", "-a-b_c", "-1.5", "-1e+5", "007", "a=b", 'a,"b"\nc', "é", "NA", "a;b"]
TABLE = pd.DataFrame({"id": FORMULAS + ORDINARY, "score": -1 / 3})


@pytest.mark.parametrize(("name", "between"), [("t.csv", ","), ("t.tsv", "\t")])
def test_only_formulas_are_changed(tmp_path, name, between):
    write_table([TABLE[:0], TABLE[:5], TABLE[5:]], tmp_path / name)
    with (tmp_path / name).open(newline="", encoding="utf-8") as stream:
        header, *rows = csv.reader(stream, delimiter=between)
    assert header == ["id", "score"]
    assert [row[0] for row in rows] == ["'" + cell for cell in FORMULAS] + ORDINARY
    assert {float(row[1]) for row in rows} == {-1 / 3}


def test_parquet_and_json_are_exact(tmp_path):
    for name in ("t.parquet", "t.json", "t.jsonl"):
        write_table([TABLE[:5], TABLE[5:]], tmp_path / name)
    records = TABLE.to_dict("records")
    assert pd.read_parquet(tmp_path / "t.parquet").to_dict("records") == records
    assert json.loads((tmp_path / "t.json").read_bytes()) == records
    assert [json.loads(line) for line in (tmp_path / "t.jsonl").read_bytes().splitlines()] == records


def test_an_empty_table_keeps_its_header(tmp_path, capsys):
    write_table(TABLE[:0])
    write_table(TABLE[:0], tmp_path / "t.json")
    assert capsys.readouterr().out == "id,score\n" and json.loads((tmp_path / "t.json").read_text()) == []


def test_escapes_are_spelled_out_for_a_terminal_only(capsys, monkeypatch):
    write_table(frame := pd.DataFrame({"id": ["\x1b[2J"]}))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    write_table(frame)
    assert capsys.readouterr().out == "id\n\x1b[2J\nid\n\\x1b[2J\n"


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_interruption_leaves_the_old_file(tmp_path, name):
    def frames():
        yield TABLE
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_name_that_promises_another_format_is_refused(tmp_path):
    with pytest.raises(jaxrec.UserError, match="t.xlsx"):
        write_table(TABLE, tmp_path / "t.xlsx")
