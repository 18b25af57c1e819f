import dataclasses

import pandas as pd

import jaxrec
from jaxrec.cli.main import main


def test_its_flags_train_the_best_config(tmp_path, capsys):
    assert main(["tune", "--dataset=demo", "--model=bias", "--trials=4", f"--out={tmp_path}"]) == 0
    assert capsys.readouterr().out == (tmp_path / "best.flags").read_text()
    assert len(pd.read_csv(tmp_path / "trials.csv")) == 4
    assert main(["train", "--dataset=demo", f"--flagfile={tmp_path}/best.flags", f"--out={tmp_path}/model"]) == 0
    best = jaxrec.tune("bias", jaxrec.datasets.load("demo"), trials=4).best
    assert dataclasses.asdict(jaxrec.restore(tmp_path / "model").config) == best


def test_a_mistake_exits_2(capsys):
    for flags, message in (
        (["--trials=2"], "--model is required"),
        (["--model=als", "--set=trials=3"], "not a setting"),
    ):
        assert main(["tune", "--dataset=demo", *flags]) == 2
        assert message in capsys.readouterr().err
