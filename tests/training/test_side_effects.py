"""A call leaves the caller's settings as they were, and works whatever they are."""

import concurrent.futures
import dataclasses
import os
import subprocess
import sys
import threading
import warnings

import jax
import jax.numpy as jnp
import matplotlib as mpl
import optuna
import pytest
import threadpoolctl

import jaxrec
from jaxrec.cli.main import main
from jaxrec.host import memory
from jaxrec.models import registry
from jaxrec.ops import cores
from jaxrec.reports import charts


def overlapping(work):
    """Calls `work(pause)` in two threads. The second reaches its pause after the first, and leaves it last."""
    arrived, first_done = [threading.Event(), threading.Event()], threading.Event()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first = pool.submit(work, lambda: (arrived[0].set(), arrived[1].wait(1)))
        assert arrived[0].wait(60)
        second = pool.submit(work, lambda: (arrived[1].set(), first_done.wait(60)))
        first.result()
        first_done.set()
        second.result()


def test_searches_in_threads_leave_blas_and_optuna_as_they_were(outside, tiny):
    def work(pause):
        stage = dataclasses.replace(outside.LEARN, threaded=True, step=lambda c, i, bias, k: pause() and (bias, {}))
        jaxrec.tune(dataclasses.replace(outside.MODEL, stages=[stage]), tiny, epochs=1, progress=False)

    def settings():
        blas = [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
        return blas, optuna.logging.get_verbosity()

    with cores.without_blas_threads():  # loads every BLAS
        pass
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = settings()
        overlapping(work)
        assert settings() == before and set(before[0]) == {2}


def test_charts_in_threads_leave_the_style_and_the_warnings_as_they_were():
    def work(pause):
        with charts.styled("chart"):
            pause()

    before = mpl.rcParams["font.size"], list(warnings.filters)
    overlapping(work)
    assert (mpl.rcParams["font.size"], warnings.filters) == before


def test_a_mesh_set_by_the_caller_changes_nothing():
    program = """
import jax, pandas as pd, jaxrec
from jaxrec.data.named.demo import demo

data, mesh = demo(users=100, items=90, rows=2400, seed=0), jax.make_mesh((2,), ("theirs",))
def results(devices):
    model = jaxrec.fit("als", data, rank=2, reg=5, epochs=1, devices=devices)
    return model.predict(data), model.recommend()

with jax.set_mesh(mesh):
    found = [results(None), results(2)]
    for page in jaxrec.fit("bias", data).recommend_pages():
        assert jax.sharding.get_abstract_mesh().axis_names == ("theirs",)
expected = [results(None), results(2)]
with mesh:
    found += [results(None), results(2)]
for tables, others in zip(found, expected * 2, strict=True):
    list(map(pd.testing.assert_frame_equal, tables, others))
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, check=True)


def test_running_out_of_memory_is_a_refusal(outside, tiny, tmp_path, capsys):
    def step(config, inputs, bias, key):
        return bias + jnp.sort(jax.random.normal(key, (2**24, 2**24)), axis=0)[5, 5], {}

    stage = dataclasses.replace(outside.LEARN, step=step)
    registry.register(dataclasses.replace(outside.MODEL, name="greedy", stages=[stage]))
    with pytest.raises(jaxrec.UnsuitableData, match="not enough memory"):
        jaxrec.fit("greedy", tiny)
    assert "not enough memory" in jaxrec.compare(tiny, ["greedy"], seeds=1).skipped["greedy"]
    assert main(["train", "--dataset=demo", "--model=greedy", f"--out={tmp_path}/model"]) == 2
    assert "not enough memory" in capsys.readouterr().err


V1 = {
    "cgroup": "4:memory:/job/step\n2:cpu,cpuacct:/seen/from/the/host\n0::/",
    "memory/job/memory.limit_in_bytes": str(2**30),
    "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
    "cpu/cpu.cfs_quota_us": "250000",
    "cpu/cpu.cfs_period_us": "100000",
}
V2 = {
    "cgroup": "0::/job/step",
    "job/memory.max": str(2**30),
    "job/step/memory.max": "max",
    "job/cpu.max": "max 100000",
    "job/step/cpu.max": "250000 100000",
}


@pytest.mark.parametrize("files, count", [(V1, 3), (V2, 3), (V1 | {"cpu/cpu.cfs_quota_us": "-1"}, 64)])
def test_a_containers_limits_count(tmp_path, monkeypatch, files, count):
    from jaxrec.host import container

    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)
    for name in ("memory", "cores"):
        monkeypatch.setattr(container, name, getattr(container, name).__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.count() == count
    with pytest.raises(jaxrec.UnsuitableData, match="needs 2.0 GiB, and there are 1.0 GiB"):
        memory.require(2**31, "This")
