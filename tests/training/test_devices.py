import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrec
from jaxrec.models import registry

SCRIPT = [sys.executable, str(Path(__file__).with_name("on_devices.py"))]


def on_one_device(name, data):
    patience = {"patience": 0} if hasattr(registry.get(name).config, "patience") else {}
    return jaxrec.fit(name, data, epochs=2 if name == "bayes-mf" else 6, **patience).predict(data).prediction


def test_four_devices_match_one(tiny, tmp_path):
    names = ["nn-mf-tr", "ials", "bayes-mf", "cfm"]
    subprocess.run([*SCRIPT, tmp_path, ",".join(names)], check=True, timeout=600)
    for name in names:
        found = np.load(tmp_path / f"{name}-0.npz")
        np.testing.assert_allclose(found["prediction"], on_one_device(name, tiny), atol=2e-3, err_msg=name)
        assert name == "cfm" or set(found["shares"]) == {1 / 4}


@pytest.fixture
def launch(tiny, tmp_path):
    """Starts two processes with what Slurm would tell them, given each one's command for a port and its number."""
    tiny.to_frame().to_parquet(tmp_path / "ratings.parquet", row_group_size=500)
    started = []

    def both(command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2", "JAX_PLATFORMS": "cpu"}
        job |= dict.fromkeys(("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"), f"127.0.0.1:{port}")
        for number in "01":
            env = os.environ | job | {"SLURM_PROCID": number, "SLURM_LOCALID": number}
            started.append(subprocess.Popen(command(port, number), env=env, stderr=subprocess.PIPE, text=True))
        return started[-2:]

    yield both
    for process in started:
        process.kill()
        process.communicate()


def finished(processes):
    messages = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], messages
    return messages


def test_two_processes_resume_after_one_is_killed(tiny, tmp_path, launch):
    def script(port, number):
        return [*SCRIPT, tmp_path, "als", port, number]

    first, second = launch(lambda port, number: script(port, number) + ["4"] * int(number))
    assert second.wait(timeout=300) == -signal.SIGKILL
    first.kill()  # as a scheduler does once a task fails
    first.wait()
    finished(launch(script))
    for process in (0, 1):
        found = np.load(tmp_path / f"als-{process}.npz")
        assert found["epochs"].tolist() in ([4, 5, 6], [3, 4, 5, 6])  # the kill may land while epoch 3 is being saved
        assert set(found["shares"]) == set(found["held"]) == {1 / 2}
        np.testing.assert_allclose(found["prediction"], on_one_device("als", tiny), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("nn-mf-tr", {}), ("ials", {"reg": None, "epochs": 3}), ("cfm", {"epochs": 3}), ("conf-smf", {"walk_epochs": 2})],
)
def test_a_distributed_command_saves_the_model_of_one_process(tiny, tmp_path, launch, monkeypatch, name, settings):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2" if name == "cfm" else "1")
    tiny.trust_frame().to_csv(tmp_path / "trust.csv", index=False)
    files, tiny = {"ratings": "ratings.parquet", "trust": "trust.csv", "out": "model"}, tiny.replace(items=None)
    flags = [f"--{flag}={tmp_path / file}" for flag, file in files.items()]
    flags += [f"--model={name}", f"--context={','.join(tiny.context)}"]
    flags += [f"--set={key}={value}" for key, value in settings.items()]
    for message in finished(launch(lambda *_: [sys.executable, "-m", "jaxrec", "train", "--distributed", *flags])):
        assert f"on {len(tiny):,} rows, of which this process holds {len(tiny) // 2:,}." in message

    shared, alone = jaxrec.restore(tmp_path / "model"), jaxrec.fit(name, tiny, **settings)
    assert shared.config == alone.config
    np.testing.assert_allclose(shared.predict(tiny).prediction, alone.predict(tiny).prediction, atol=2e-3)
    for column, values in alone.scorer.history.columns.items():
        np.testing.assert_array_equal(shared.scorer.history.columns[column], values)
