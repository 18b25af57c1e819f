import hashlib
import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import jaxrec
from jaxrec.runtime import storage


@pytest.fixture
def saved(tiny, tmp_path):
    jaxrec.fit("bias", tiny).save(tmp_path / "old.jaxrec")
    return tmp_path / "old.jaxrec"


def test_a_new_process_restores_the_same_predictions(tiny, tmp_path):
    model = jaxrec.fit("nn-mf-tr", tiny)
    model.save(tmp_path / "model")
    tiny.to_frame()[["user", "item"]].to_csv(tmp_path / "pairs.csv", index=False)
    script = "import jaxrec, numpy; numpy.save('out', jaxrec.restore('model').predict('pairs.csv').prediction)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), model.predict(tiny).prediction)


def test_every_cut_or_altered_file_is_refused_by_name(saved):
    whole = saved.read_bytes()
    for place in np.linspace(0, len(whole) - 1, 40).astype(int):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(jaxrec.UserError, match="old.jaxrec"):
                jaxrec.restore(saved)


def test_a_newer_format_is_refused(saved, monkeypatch):
    model = jaxrec.restore(saved)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        model.save(saved)
    with pytest.raises(jaxrec.UserError, match="old.jaxrec has format .* Upgrade"):
        jaxrec.restore(saved)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("content", ["pickle", "inflating", "huge shape"])
def test_a_crafted_file_with_a_true_checksum_is_refused_and_runs_nothing(tmp_path, content):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED * (content == "inflating")) as z,
        z.open("header.npy", "w") as f,
    ):
        if content == "huge shape":
            np.lib.format.write_array_header_1_0(f, {"descr": "<f4", "fortran_order": False, "shape": (10**13,)})
        else:
            np.save(f, np.array([MakesAFolder(str(tmp_path / "ran"))]) if content == "pickle" else np.zeros(10**6))
    (tmp_path / "crafted").write_bytes(buffer.getvalue() + hashlib.sha256(buffer.getvalue()).digest())
    with pytest.raises(jaxrec.UserError, match="crafted is not a valid"):
        jaxrec.restore(tmp_path / "crafted")
    assert not (tmp_path / "ran").exists()


def test_a_file_names_its_model_and_never_imports_it(saved):
    header, arrays = storage.read(saved, "model")
    storage.write(saved, "model", header | {"model": "tabnanny"}, arrays)
    with pytest.raises(jaxrec.UserError, match="old.jaxrec.*no model 'tabnanny'.*Register"):
        jaxrec.restore(saved)
    assert "tabnanny" not in sys.modules


def test_a_file_too_large_for_memory_is_refused_unread(saved, monkeypatch):
    monkeypatch.setattr("jaxrec.host.memory.available", lambda: 1000)
    with pytest.raises(jaxrec.UserError, match="old.jaxrec needs"):
        jaxrec.restore(saved)


@pytest.mark.parametrize(
    "fault, seen", [(OSError(28, "No space left"), jaxrec.UserError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_full_disk_or_ctrl_c_leaves_the_old_file_whole(saved, tiny, monkeypatch, fault, seen):
    def fail(descriptor):
        raise fault

    before, other = saved.read_bytes(), jaxrec.fit("mean", tiny)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(seen):
        other.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
