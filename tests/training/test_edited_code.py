"""A figure comes from the code that it is filed under."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrec
from jaxrec.models import registry

CELL = """
import dataclasses, jax, jax.numpy as jnp, jaxrec
from jaxrec.models import Model, Stage

@dataclasses.dataclass(frozen=True)
class Config:
    epochs: int = 2

def gain(): return 1.0
def shift(): return 0.0
def finish(config, data, earlier): return {"level": earlier["climb"]}

@jax.jit
def shifted(scores): return scores + shift()

climb = Stage("climb", lambda *_: (), lambda *_: jnp.zeros(()), lambda c, i, level, k: (level + gain(), {}))
jaxrec.register(Model("level", "", Config(), ("rating",), (climb, Stage("finish", finish)),
    lambda config, params, query: shifted(jnp.full(len(query.user), params["level"]))))
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs code as a notebook would, after a cell whose model scores 2 · gain() + shift()."""
    monkeypatch.setattr(registry, "_registered", {})
    names = {"__name__": "__main__"}
    exec(CELL, names)
    return lambda code: exec(code, names)


def level(model, data):
    (value,) = set(model.predict(data).prediction.round(4))
    return value


@pytest.mark.parametrize("request_", [{"model": "level"}, {"model": "auto", "models": "level"}])
def test_a_fit_runs_the_helpers_as_they_are_now(cell, tiny, request_):
    levels = []
    for edit in ("", "def gain(): return 1.5", "def shift(): return 1.0", CELL.replace('["level"]))', '["level"]+2))')):
        cell(edit)
        levels.append(level(jaxrec.fit(data=tiny, **request_), tiny))
    assert levels == [2, 3, 4, 4] and set(jaxrec.fit(data=tiny, **request_).recommend(top=1).prediction.round(4)) == {4}


def test_an_edit_that_is_undone_leaves_no_trace(cell, tiny, tmp_path):
    old = jaxrec.fit("level", tiny)
    old.save(tmp_path / "model")
    cell("def shift(): return 1.0")
    old.predict(tiny)
    assert level(jaxrec.restore(tmp_path / "model"), tiny) == 3
    cell("def shift(): return 0.0")
    assert level(jaxrec.fit("level", tiny), tiny) == 2


@pytest.mark.parametrize("name", ["level", "auto:models=level"])
def test_kept_results_follow_an_edit(cell, tiny_split, tmp_path, name):
    train, test = tiny_split
    for gain in (1.0, 1.5):
        cell(f"def gain(): return {gain}")
        table = jaxrec.compare(train, {"it": name}, test=test, seeds=1, checkpoint=tmp_path).table.set_index("model")
        assert table.loc["it", "rmse"] == pytest.approx(np.sqrt(np.mean((test.rating - 2 * gain) ** 2)), 1e-5)


def test_kept_trials_follow_an_edit(cell, tiny, tmp_path):
    before = jaxrec.tune("level", tiny, out=tmp_path).value
    cell("def gain(): return 1.5")
    kept = jaxrec.tune("level", tiny, out=tmp_path).value
    cell(CELL.replace("return 1.0", "return 1.5"))
    assert before != kept == jaxrec.tune("level", tiny).value


def test_a_checkpoint_is_not_resumed_by_other_code(cell, tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("jaxrec.fitting.finish", lambda *_: 1 / 0)
        jaxrec.fit("level", tiny, checkpoint=tmp_path)
    assert list(tmp_path.iterdir())
    cell("def gain(): return 1.5")
    assert level(jaxrec.fit("level", tiny, checkpoint=tmp_path), tiny) == 3


def test_a_file_counts_as_it_was_imported(cell, tiny_split, tmp_path, monkeypatch):
    def rmse():
        table = jaxrec.compare(train, ["level"], test=test, seeds=1, checkpoint=tmp_path / "kept").table
        return table.set_index("model").loc["level", "rmse"]

    train, test = tiny_split
    (tmp_path / "edited_helper.py").write_text("def gain(): return 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "edited_helper", helper := importlib.import_module("edited_helper"))
    cell("def gain():\n import edited_helper\n return edited_helper.gain()")
    (tmp_path / "edited_helper.py").write_text("def gain(): return 1.50")
    before = rmse()
    importlib.reload(helper)
    assert [before, rmse()] == pytest.approx([np.sqrt(np.mean((test.rating - x) ** 2)) for x in (2, 3)], 1e-5)


def test_an_edit_to_any_file_of_jaxrec_means_new_work(tmp_path):
    shutil.copytree(Path(jaxrec.__file__).parent, tmp_path / "jaxrec")
    program = """
import sys, jaxrec
if sys.argv[1] == "edit":
    with open("jaxrec/ops/metrics.py", "a") as file: file.write("EDITED = True")
from jaxrec.evaluation.resuming import remembered
print(remembered("kept", "work", lambda _: ({"by": sys.argv[1]}, {}))[0]["by"])
"""
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    runs = [
        subprocess.run([sys.executable, "-c", program, name], cwd=tmp_path, env=env, capture_output=True, text=True)
        for name in ("first", "second", "edit", "after")
    ]
    assert [run.stdout.strip() for run in runs] == ["first", "first", "edit", "after"]
    assert "Restart Python" in runs[2].stderr


@pytest.mark.parametrize("folder", [".local/lib/python3/site-packages", "anywhere"])
def test_packages_outside_the_environment_can_be_used(cell, tiny, tmp_path, monkeypatch, folder):
    """Like JAX's, this package's functions lead to one another for longer than Python can recurse."""
    (tmp_path / folder).mkdir(parents=True)
    chain = "".join(f"def f{n}(deep=False): return f{n + 1}() if deep else 1.0\n" for n in range(1000))
    (tmp_path / folder / "long_chain.py").write_text(chain)
    monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.delitem(sys.modules, "long_chain", raising=False)
    cell("import long_chain\ndef gain(): return long_chain.f0()")
    for _ in range(2):
        jaxrec.compare(tiny, ["level"], seeds=1, checkpoint=tmp_path / "kept")
    assert len(list((tmp_path / "kept").iterdir())) == 3
