"""Fits models on simulated devices, or as one of two processes, and saves their predictions.

python on_devices.py FOLDER MODEL,MODEL [PORT PROCESS [EPOCH_TO_DIE_AT]]
"""

import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np

folder, names, *cluster = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 1 if cluster else 4)
if cluster:
    address = f"127.0.0.1:{cluster[0]}"
    jax.distributed.initialize(address, 2, int(cluster[1]), coordinator_bind_address=address)

import jaxrec  # noqa: E402
from jaxrec.data.named.demo import demo  # noqa: E402
from jaxrec.models import registry  # noqa: E402
from jaxrec.ops.rows import Rows  # noqa: E402
from jaxrec.training import checkpoints, loop  # noqa: E402

data, epochs, shares = demo(users=100, items=90, rows=2400, seed=0), [], []
run_epoch, held = loop.Loop._epoch, []
source = jaxrec.scan(Path(folder) / "ratings.parquet") if cluster else data


def watched(self, stage, config, inputs, *rest):
    epochs.append(rest[-1])
    held.append(len(self.data) / len(data))
    if [str(len(epochs))] == cluster[2:]:
        os.kill(os.getpid(), signal.SIGKILL)
    for rows in jax.tree.leaves(inputs, is_leaf=lambda node: isinstance(node, Rows)):
        if isinstance(rows, Rows):
            shares.append(rows.columns.addressable_data(0).size / rows.columns.size)
    return run_epoch(self, stage, config, inputs, *rest)


loop.Loop._epoch, checkpoints.Checkpoint.due = watched, lambda self: True
for name in names.split(","):
    # An epoch of bayes-mf is ten sweeps.
    settings = {"epochs": 2 if name == "bayes-mf" else 6} | (
        {"patience": 0} if hasattr(registry.get(name).config, "patience") else {}
    )
    shares.clear()
    model = jaxrec.fit(name, source, devices="all", checkpoint=folder, **settings)
    result = {"prediction": model.predict(data).prediction, "epochs": epochs, "shares": shares, "held": held}
    np.savez(Path(folder) / f"{name}-{jax.process_index()}", **result)
