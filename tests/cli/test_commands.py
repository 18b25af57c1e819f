import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxrec
from jaxrec.cli.main import COMMANDS, main
from jaxrec.data.io.writing import write_table

TRAIN = "train --ratings=train.csv --model=als --set=rank=4,epochs=2 --set reg=5"


@pytest.fixture(scope="module")
def saved(tmp_path_factory, tiny_split):
    folder, (train, test) = tmp_path_factory.mktemp("commands"), tiny_split
    for name, frame in {"train": train.to_frame(), "test": test.to_frame(), "trust": train.trust_frame()}.items():
        write_table(frame, folder / f"{name}.csv")
    model = jaxrec.fit("als", folder / "train.csv", rank=4, epochs=2, reg=5, progress=False)
    model.save(folder / "model.jaxrec")
    return folder, model


@pytest.fixture
def model(saved, tmp_path, monkeypatch):
    """The model that TRAIN gives, with its files copied to the working folder."""
    for path in saved[0].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    monkeypatch.chdir(tmp_path)
    return saved[1]


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()

    return run


def assert_same_table(text, expected):
    table = pd.read_csv(io.StringIO(text))
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, check_categorical=False, rtol=1e-6)


def test_train_evaluate_and_predict_match_the_library(run, model):
    assert "for rating" in run(f"{TRAIN} --out=new/m --checkpoint=progress --devices=1").err
    assert json.loads(run("evaluate --load=new/m --test=test.csv --json").out) == jaxrec.evaluate(model, "test.csv")
    assert "ndcg@5" in run("evaluate --load=new/m --test=test.csv --cutoffs=5,10 --relevant=4").out
    assert_same_table(run("predict --load=new/m --pairs=test.csv").out, model.predict("test.csv"))


def test_recommend_takes_lists_of_ids(run, model):
    for name, text in {"users": "u3\nu1\nnobody\n", "gone": "item\ni1\n", "stock": "i1\ni2\ni3\ni4\n"}.items():
        Path(name).write_text(text)
    expected = model.recommend(["u3", "u1", "nobody"], 2, exclude=["i1"], candidates=["i1", "i2", "i3", "i4"])
    command = "recommend --load=model.jaxrec --users=users --top=2 --exclude=gone --candidates=stock"
    assert_same_table(run(command).out, expected)
    assert run(f"{command} --out=top.parquet").out == ""
    assert pd.read_parquet("top.parquet")["item"].tolist() == expected["item"].tolist()


def test_newcomers_are_folded_in(run, model):
    Path("new.csv").write_bytes("who;item;rating\nzoé;i1;4,5\nzoé;i2;1\n".encode("cp1252"))
    output = run("recommend --load=model.jaxrec --ratings=new.csv --top=1 --encoding=cp1252 --columns=user=who").out
    assert output.splitlines()[-1].startswith("zoé,1,") and ",fold-in," in output.splitlines()[-1]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_split_writes_what_the_library_returns(run, tmp_path, form):
    assert "core removed" in run(f"split --dataset=demo --k-core=5 --by=time --format={form} --out={tmp_path}").err
    train, _ = jaxrec.split(jaxrec.k_core(jaxrec.datasets.load("demo"), 5), by="time")
    paths = [tmp_path / f"{name}.{form}" for name in ("train", "trust", "items")]
    assert jaxrec.load(*paths, context="company,daytime").fingerprint == train.fingerprint


def test_folds_and_flag_files(run, model):
    Path("flags").write_text("# mine\n--ratings=train.csv\n--threshold=4\n")
    rows = json.loads(run("inspect --flagfile=flags --json").out)["rows"]
    run("split --flagfile=flags --folds=3 --out=folds")
    assert sum(len(jaxrec.load(path)) for path in Path("folds").glob("fold?/test.csv")) == rows
    assert rows == (jaxrec.load("train.csv").rating >= 4).sum()


def test_a_plugin_adds_a_model(run, model, monkeypatch):
    monkeypatch.setattr("jaxrec.models.registry._registered", {})
    Path("mine.py").write_text(
        "import dataclasses, jaxrec\nfrom jaxrec.models import registry\n"
        "jaxrec.register(dataclasses.replace(registry.get('mean'), name='mine'))\n"
    )
    run("train --ratings=train.csv --model=mine --plugin=mine.py --out=m")
    assert "\nmine " in run("models").out and "rank" in run("models --model=als").out
    monkeypatch.setattr("jaxrec.models.registry._registered", {})
    assert "mine" in run("evaluate --load=m --test=test.csv", status=2).err
    assert "rmse" in run("evaluate --load=m --test=test.csv --plugin=mine.py").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean train?"),
        ("inspect", "--ratings=FILE or --dataset"),
        ("inspect train.csv", "needs a flag"),
        ("inspect --ratngs=train.csv", "Did you mean --ratings?"),
        ("inspect --ratings", "--ratings"),
        ("inspect --ratings=train.csv --trust=", "--trust is empty"),
        ("inspect --ratings=absent\x1b[2J", "absent\\x1b[2J"),
        ("inspect --ratings=model.jaxrec", "model.jaxrec"),
        ("inspect --dataset=demo --trust=trust.csv", "cannot be used together"),
        ("inspect --flagfile=absent", "absent"),
        ("inspect --flagfile=model.jaxrec", "--flagfile"),
        ("split --ratings=train.csv --out=.", "would overwrite --ratings"),
        ("split --ratings=train.csv --out=x --folds=3 --by=time", "--folds"),
        (TRAIN, "--out is required"),
        (f"{TRAIN} --out=train.csv", "would overwrite --ratings"),
        (f"{TRAIN} --out=train.csv/model", "Cannot write"),
        (f"{TRAIN} --out=.", "folder"),
        (f"{TRAIN} --out=model.jaxrec --checkpoint=test.csv", "Cannot write"),
        (f"{TRAIN} --out=model.jaxrec --model=alss", "Did you mean 'als'?"),
        (f"{TRAIN} --out=model.jaxrec --set=rank=many", "rank must be"),
        (f"{TRAIN} --out=model.jaxrec --set=rank", "key=value"),
        (f"{TRAIN} --out=model.jaxrec --set=seed=1", "Use --seed"),
        (f"{TRAIN} --out=model.jaxrec --seed=x", "--seed"),
        (f"{TRAIN} --out=model.jaxrec --plugin=absent.py", "absent.py"),
        ("predict --load=train.csv --pairs=test.csv", "train.csv"),
        ("predict --load=model.jaxrec --pairs=trust.csv --out=test.csv", "no user column"),
        ("predict --load=model.jaxrec --pairs=test.csv --out=./model.jaxrec", "would overwrite --load"),
        ("recommend --load=model.jaxrec --top=0 --out=test.csv", "top must be"),
        ("recommend --load=model.jaxrec --out=top.xlsx", ".parquet"),
        ("recommend --load=model.jaxrec --context=weather=wet", "weather"),
        ("evaluate --load=model.jaxrec --test=test.csv --cutoffs=ten", "--cutoffs"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_no_file(run, model, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    output = run(command, status=2)
    assert output.out == "" and output.err.count("jaxrec: ") - output.err.count(".jaxrec: ") == 1
    assert message in output.err.splitlines()[-1] and "Fitting" not in output.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_needs_no_pandas_and_inspect_no_jax():
    program = f"""
import sys
from jaxrec.cli.main import main
assert all(main([command, "--help"]) == 0 for command in {list(COMMANDS)}) and main([]) == 0
assert not {{"pandas", "numpy", "jax"}} & sys.modules.keys()
assert main(["inspect", "--dataset=demo"]) == 0 and "jax" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(f"jaxrec {command}" in result.stdout for command in COMMANDS)


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-m", "jaxrec", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_one_message():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([sys.executable, "-m", "jaxrec"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and "No space" in result.stderr


def test_an_interrupt_keeps_the_old_model(run, model, monkeypatch):
    before = Path("model.jaxrec").read_bytes()
    monkeypatch.setattr("os.fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert run(f"{TRAIN} --seed=1 --out=model.jaxrec", status=130).err.endswith("Interrupted.\n")
    assert Path("model.jaxrec").read_bytes() == before and not list(Path().glob(".*"))
