import shlex

import pandas as pd
import pytest

import jaxrec
from jaxrec.cli.main import main


@pytest.fixture
def files(tiny_split, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in zip(("my train", "test"), tiny_split, strict=True):
        part.to_frame()[["user", "item", "rating"]].to_csv(f"{name}.csv", index=False)
    return ["--ratings=my train.csv", "--test=test.csv"]


def test_it_prints_a_table_and_writes_reports_that_quote_the_command(files, tiny_split, tmp_path, capsys):
    assert main(["compare", *files, "--models=bias:reg=9", "--seeds=2", "--cutoffs=3,5", "--out=out"]) == 0
    expected = jaxrec.evaluate(jaxrec.fit("bias", tiny_split[0], reg=9), tiny_split[1], cutoffs=5)
    assert f"{expected['rmse']:.4f} ± 0.0000" in capsys.readouterr().out
    results = pd.read_csv("out/results.csv").set_index(["model", "seed", "fold", "metric"]).value
    assert results["bias:reg=9", 1, 1, "ndcg@5"] == pytest.approx(expected["ndcg@5"])
    assert (tmp_path / "out/report.html").read_text("utf-8").startswith("<!doctype html>")

    quoted = (tmp_path / "out/report.md").read_text("utf-8").partition("- rerun: jaxrec ")[2]
    first = (tmp_path / "out/results.csv").read_bytes()
    (tmp_path / "out/results.csv").unlink()
    assert main(shlex.split(quoted)) == 0
    assert (tmp_path / "out/results.csv").read_bytes() == first


def test_a_threshold_applies_to_the_test_file_too(files, tiny_split, capsys):
    assert main(["compare", *files, "--models=popular", "--threshold=4", "--seeds=1"]) == 0
    train, test = (jaxrec.threshold(part, 4) for part in tiny_split)
    assert f"{jaxrec.evaluate(jaxrec.fit('popular', train), test)['ndcg@10']:.4f}" in capsys.readouterr().out


def test_with_no_data_it_uses_the_demo_set(capsys):
    assert main(["compare", "--models=popular", "--test=0.1", "--seeds=1"]) == 0
    assert capsys.readouterr().out.startswith("demo (synthetic), ranking: a random 10% held out, 1 seed\n")


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--models=nope", "no model 'nope'"),
        ("--cutoffs=ten", "cutoffs must be"),
        ("--test=missing.csv", "missing.csv"),
        ("--folds=3", "cannot be used with test"),
        ("--out=test.csv", "Cannot write"),
    ],
)
def test_a_mistake_exits_2_before_any_fit(flag, message, files, capsys):
    assert main(["compare", *files, flag]) == 2
    shown = capsys.readouterr()
    assert message in shown.err
    assert "seed 0" not in shown.err
    assert not shown.out
