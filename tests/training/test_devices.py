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
def launch(tmp_path):
    started = []

    def both(*second_extra):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        started.extend(
            subprocess.Popen([*SCRIPT, tmp_path, "als", port, *own]) for own in (["0"], ["1", *second_extra])
        )
        return started[-2:]

    yield both
    for process in started:
        process.kill()
        process.wait()


def test_two_processes_resume_after_one_is_killed(tiny, tmp_path, launch):
    first, second = launch("4")
    assert second.wait(timeout=300) == -signal.SIGKILL
    first.kill()  # as a scheduler does once a task fails
    first.wait()
    assert [process.wait(timeout=300) for process in launch()] == [0, 0]
    for process in (0, 1):
        found = np.load(tmp_path / f"als-{process}.npz")
        assert found["epochs"].tolist() in ([4, 5, 6], [3, 4, 5, 6])  # the kill may land while epoch 3 is being saved
        assert set(found["shares"]) == {1 / 2}
        np.testing.assert_allclose(found["prediction"], on_one_device("als", tiny), atol=1e-4)
