"""A command that is told to stop keeps its progress, leaves no partial file and exits with 143."""

import os
import socket
import subprocess
import sys

import pytest

import jaxrec
from jaxrec.runtime import storage

# Runs a command, and sends it SIGTERM before the nth call of a function.
PROGRAM = """
import itertools, os, pkgutil, signal, sys
from jaxrec.cli.main import main
from jaxrec.training import checkpoints

checkpoints.LEAST_SECONDS_BETWEEN = 1e9
holder, name, nth, *command = sys.argv[1:]
holder, calls = pkgutil.resolve_name(holder), itertools.count(1)
original = getattr(holder, name)
def call(*arguments):
    if next(calls) == int(nth):
        os.kill(os.getpid(), signal.SIGTERM)
    return original(*arguments)
setattr(holder, name, call)
sys.exit(main(command))
"""
STOP = [sys.executable, "-c", PROGRAM]


def test_no_partial_list_stays(tiny, tmp_path):
    jaxrec.fit("popular", tiny).save(tmp_path / "model")
    command = ["recommend", f"--load={tmp_path}/model", f"--out={tmp_path}/lists.csv"]
    assert subprocess.run([*STOP, "os", "fsync", "1", *command], timeout=120).returncode == 143
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("processes", [1, 2])
def test_training_stops_with_a_checkpoint_of_the_last_epoch(tiny, tmp_path, processes):
    tiny.to_frame()[["user", "item", "rating"]].to_parquet(tmp_path / "ratings.parquet")
    command = [*STOP, "jaxrec.training.loop:Loop", "_epoch", "4", "train", "--model=als", "--set=reg=5,epochs=6"]
    command += [f"--ratings={tmp_path}/ratings.parquet", f"--checkpoint={tmp_path}/kept", f"--out={tmp_path}/model"]
    command += ["--distributed"] * (processes > 1)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2", "JAX_PLATFORMS": "cpu"}
    job |= dict.fromkeys(("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"), address)
    tasks = [job | {"SLURM_PROCID": str(n), "SLURM_LOCALID": str(n)} for n in range(processes)]
    running = [subprocess.Popen(command, env=os.environ | task) for task in tasks]
    try:
        assert [process.wait(timeout=120) for process in running] == [143] * processes
    finally:
        for process in running:
            process.kill()
    (kept,) = (tmp_path / "kept").iterdir()
    assert len(storage.read(kept, "checkpoint")[0]["curve"]) == 3 and not (tmp_path / "model").exists()
