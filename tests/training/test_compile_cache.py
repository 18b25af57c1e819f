"""jaxrec's compile cache, in fresh processes, since JAX's own state lasts as long as one."""

import os
import subprocess
import sys

import pytest

START = """
import dataclasses, os, pathlib, threading, jax, jax.numpy as jnp, numpy as np, jaxrec
from jaxrec.data.named.demo import demo
from jaxrec.models import registry

data, folder = demo(users=30, items=20, rows=200, seed=0), pathlib.Path(os.environ["XDG_CACHE_HOME"])
def kept(): return " ".join(path.name for path in folder.rglob("*-cache"))
def serve(): jaxrec.fit("bias", data, progress=False).recommend()
"""


@pytest.fixture
def run(tmp_path):
    def run(program):
        env = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
        env["XDG_CACHE_HOME"] = str(tmp_path)
        done = subprocess.run([sys.executable, "-c", START + program], env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")

    return run


def test_the_callers_jax_is_left_as_it_was(run):
    run("""
jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e-9)
before, table = dict(jax.config.values), np.arange(999.0) ** 2
def private(x): return x + 7
def prepare(*arguments):
    thread = threading.Thread(target=jax.jit(private), args=[1])
    thread.start(), thread.join()
    return bias.stages[0].prepare(*arguments)

bias = registry.get("bias")
own = dataclasses.replace(bias, name="own", stages=[dataclasses.replace(bias.stages[0], prepare=prepare)])
jaxrec.fit(dataclasses.replace(own, score_pairs=lambda c, p, query: jnp.asarray(table)[query.item]), data,
    progress=False).predict(data)
from jax._src.compilation_cache import decompress_executable
entries = [decompress_executable(path.read_bytes()) for path in folder.rglob("*-cache")]
assert not any(np.float32(table).tobytes() in entry for entry in entries), "the model's table was written"
jaxrec.fit(own, data, progress=False).predict(data)
jax.jit(private)(1.0)
assert "_score_page" in kept() and "private" not in kept()
assert dict(jax.config.values) == before

jax.config.update("jax_compilation_cache_dir", str(folder / "theirs"))
ours = sorted(os.listdir(folder / "jaxrec/compiled"))
serve(), jax.jit(private)(jnp.ones(2))
assert "private" in " ".join(os.listdir(folder / "theirs")) and sorted(os.listdir(folder / "jaxrec/compiled")) == ours
""")


def test_a_cut_entry_is_replaced_and_then_loaded_in_silence(run):
    run("""
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
def misses():
    jax.clear_caches(), events.clear()
    # Enough rows for the worker threads.
    jaxrec.fit("bias", data, progress=False).predict(data.to_frame().sample(20_000, replace=True))
    return events.count("compile_requests_use_cache") - events.count("cache_hits")

first = misses()
assert first and "_score_page" in kept()
for path in folder.rglob("*-cache"):
    path.write_bytes(path.read_bytes()[:99])
assert [misses() > 0, misses()] == [True, 0]
""")


def test_the_entries_used_longest_ago_make_way(run, tmp_path):
    (folder := tmp_path / "jaxrec/compiled").mkdir(parents=True)
    for age in range(1, 5):
        with (folder / f"old{age}-cache").open("wb") as entry:
            entry.truncate(400 << 20)  # sparse, so it takes no room
        os.utime(entry.name, (1e9 - age, 1e9 - age))
    run("serve()")
    assert sorted(path.name for path in folder.glob("old*")) == ["old1-cache", "old2-cache"]
