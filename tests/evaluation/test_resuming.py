import random
import subprocess
import sys
import time

import pandas as pd
import pytest

import jaxrec
from jaxrec.models import registry
from jaxrec.runtime.identity import digest

SOURCE = """
import dataclasses, functools
import flax.linen as nn, jax, numpy as np

SCALE, TABLE = 2.0, np.arange(3)

class Tower(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(x)

@jax.jit
def helper(x, power=2):
    return SCALE * x**power + TABLE[0]

def make(shift):
    return lambda x: [helper(y) + shift for y in x if y in {"a", "b"}] + [Tower, make]

score = functools.partial(make(1.0), x=5)
"""


def digest_of_cell(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return digest(names["score"])


@pytest.mark.parametrize(
    "old, new",
    [("2.0", "3.0"), ("(3)", "(4)"), ("Dense(4)", "Dense(5)"), ("power=2", "power=3"), ("SCALE *", "SCALE /")]
    + [("1.0", "1.5"), ("x=5", "x=6")],
)
def test_any_change_to_code_with_no_file_changes_its_digest(old, new):
    assert digest_of_cell(SOURCE) == digest_of_cell("\n" + SOURCE) != digest_of_cell(SOURCE.replace(old, new))


def test_every_model_has_one_digest_in_every_process():
    code = "from jaxrec.runtime.identity import digest; from jaxrec.models import registry as r\n"
    code += "print(*(digest(r.get(name)) for name in r.BUILT_IN))"
    elsewhere = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert elsewhere == [digest(registry.get(name)) for name in registry.BUILT_IN]
    assert len(set(elsewhere)) == len(elsewhere)


def test_only_what_changed_is_fitted_again(tiny, own, registered, tmp_path, monkeypatch):
    def fits(data=tiny, models=("item-mean",), **options):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        jaxrec.compare(data, models, checkpoint=tmp_path, **{"seeds": 1, **options})
        return sum(before.get(path) != path.stat().st_mtime_ns for path in tmp_path.iterdir())

    assert [fits(), fits(), fits(seeds=2), fits(models=["item-mean:reg=2"])] == [3, 0, 3, 1]
    assert [fits(split_seed=1), fits(metric="mae"), fits(tiny.replace(rating=tiny.rating[::-1]))] == [3, 3, 3]
    assert [fits(trials=2), fits(trials=3)] == [2, 2]
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert fits() == 3
    monkeypatch.setitem(own.stages[0].prepare.__globals__, "OFFSET", 0.5)
    assert fits() == 1


def test_a_killed_comparison_resumes_to_the_same_results(own_file, registered, tmp_path):
    models = "item-mean:noise=0.3:epochs=30"
    command = [sys.executable, "-m", "jaxrec", "compare", f"--plugin={own_file}", f"--models={models}", "--seeds=8"]
    command.append(f"--out={tmp_path / 'killed'}")
    for finished in (5, 18):
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            assert all(process.stderr.readline() for _ in range(1 + finished))
            time.sleep(random.Random(finished).uniform(0, 0.02))
            process.kill()
        assert not (tmp_path / "killed/report.html").exists()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("killed/cells/*.result")}
    subprocess.run(command, check=True, capture_output=True)
    assert len(kept) >= 18
    assert all(path.stat().st_mtime_ns == moment for path, moment in kept.items())
    jaxrec.compare(jaxrec.datasets.load("demo"), models, seeds=8, out=tmp_path / "whole")
    assert (tmp_path / "killed/results.csv").read_bytes() == (tmp_path / "whole/results.csv").read_bytes()
    tables = (pd.read_csv(tmp_path / run / "table.csv").filter(regex="^(?!.*seconds)") for run in ("killed", "whole"))
    pd.testing.assert_frame_equal(*tables, check_exact=True)
