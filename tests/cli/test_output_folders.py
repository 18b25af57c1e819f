"""Only the files that jaxrec wrote are replaced, and all of those."""

from pathlib import Path

import pandas as pd
import pytest

import jaxrec
from jaxrec.cli.main import main

SPLIT = "split --ratings=ratings.csv --out=out"
COMMANDS = {
    "trust.csv": f"{SPLIT} --trust=links.csv",
    "results.csv": "compare --ratings=ratings.csv --models=bias --seeds=1 --out=out",
    "best.flags": "tune --ratings=ratings.csv --model=bias --trials=1 --out=out",
}


@pytest.fixture(autouse=True)
def out(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.to_frame()[["user", "item", "rating"]].to_csv("ratings.csv", index=False)
    tiny.trust_frame().to_csv("links.csv", index=False)
    Path("out").mkdir()
    return Path("out")


def visible(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("[!.]*")}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_of_the_users_is_refused_before_the_work(out, capsys, name):
    command = COMMANDS[name].split()
    (out / name).write_text("mine")
    assert main(command) == 2 and f"out/{name}" in capsys.readouterr().err
    assert visible(out) == {name} and (out / name).read_text() == "mine"
    (out / name).unlink()
    assert [main(command), main(command)] == [0, 0]
    (out / name).write_text("edited")
    assert main(command) == 2 and (out / name).read_text() == "edited"


def test_saving_a_comparison_spares_a_file_of_the_users(out, tiny):
    (out / "table.tex").write_text("mine")
    with pytest.raises(jaxrec.UserError, match="table.tex"):
        jaxrec.compare(tiny, ["bias"], seeds=1).save(out)
    assert visible(out) == {"table.tex"}


def test_a_second_split_removes_the_first_and_nothing_else(out):
    assert main(f"{SPLIT} --trust=links.csv --folds=3".split()) == main(COMMANDS["best.flags"].split()) == 0
    (out / "fold2/notes.txt").write_text("mine")
    assert main(f"{SPLIT} --format=tsv".split()) == 0
    left = {name for name in visible(out) if not name.startswith("trials/")}
    assert left == {"train.tsv", "test.tsv", "fold2", "fold2/notes.txt", "trials", "trials.csv", "best.flags"}


def test_a_split_never_removes_its_input(out, capsys):
    assert main(SPLIT.split()) == 0
    assert main(["split", "--ratings=out/train.csv", "--folds=2", "--out=out"]) == 2
    assert "--ratings" in capsys.readouterr().err and visible(out) == {"train.csv", "test.csv"}


def test_an_interrupted_split_leaves_the_last_one_whole(out, monkeypatch):
    def interrupt(self):
        if len(self) < 1000:  # the test rows, which are written second
            raise KeyboardInterrupt
        return pd.DataFrame({"user": [1], "item": [1]})

    assert main(SPLIT.split()) == 0
    before = {path: path.read_bytes() for path in out.iterdir()}
    monkeypatch.setattr(jaxrec.Dataset, "to_frame", interrupt)
    assert main(SPLIT.split()) == 130
    assert {path: path.read_bytes() for path in out.iterdir()} == before
