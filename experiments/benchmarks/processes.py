"""Each process's peak memory when several share one fit, as whole `train --distributed` commands on this machine.

python -m experiments.benchmarks.processes [--models=als] [--processes=1,2,4] [--millions=100] [--folder=results/scale]

The ratings are those of `scale`. Each model trains for an epoch or two, since more take no more memory. Linux only.
"""

import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from absl import app, flags

import jaxrec
from experiments.benchmarks import scale

_SETTINGS = {
    "als": ("epochs=2",),
    "conf-smf": ("epochs=2", "walk_epochs=1"),
    "cfm": ("epochs=1", "patience=0", "rank=16", "batch_size=16384"),
}
_MODELS = flags.DEFINE_list("models", list(_SETTINGS), "Which of these to train.")
_PROCESSES = flags.DEFINE_list("processes", ["1", "2", "4"], "The numbers of processes to run.")


def _measure(folder: Path, model: str, count: int) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": str(count)}
    job |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    with tempfile.TemporaryDirectory() as scratch:
        line = [sys.executable, "-m", "jaxrec", "train", "--distributed", f"--model={model}"]
        line += [f"--set={setting}" for setting in _SETTINGS[model]]
        line += [f"--ratings={folder}/train.parquet", f"--out={scratch}/model"]
        started = time.perf_counter()
        tasks = [dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(number)) for number in range(count)]
        running = [subprocess.Popen(line, env=os.environ | job | task, stdout=subprocess.DEVNULL) for task in tasks]
        ends = [os.wait4(process.pid, 0) for process in running]
        if any(status for _, status, _ in ends):
            raise RuntimeError(f"A run with {count} processes failed.")
        figures = {"seconds": time.perf_counter() - started, "peak GiB": max(end[2].ru_maxrss for end in ends) / 2**20}
        rmse = jaxrec.evaluate(jaxrec.restore(f"{scratch}/model"), folder / "test.parquet")["rmse"]
    return {"data": folder.name, "model": model, "processes": count, **figures, "rmse": rmse}


def main(argv: Sequence[str]) -> None:
    runs = itertools.product(scale.folders(), _MODELS.value, map(int, _PROCESSES.value))
    rows = [scale.afresh(_measure, *run) for run in runs]
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.6g}".format))


if __name__ == "__main__":
    app.run(main)
