import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import jaxrec
from jaxrec.cli.main import main

SAVED = Path(__file__).parent.parent / "training" / "saved" / "conf-smf.jaxrec"


def test_it_prints_what_the_model_lists(capsys):
    model = jaxrec.restore(SAVED)
    for flag, expected in (("--user=u1", model.friends("u1", 3)), ("--item=i1", model.similar_items("i1", 3))):
        assert main(["similar", f"--load={SAVED}", flag, "--top=3"]) == 0
        assert len(expected) == 3
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(capsys.readouterr().out)), expected, check_dtype=False)


@pytest.mark.parametrize("words, message", [([], "either --user or --item"), (["--user=nobody"], "'nobody'")])
def test_a_mistake_exits_2(capsys, words, message):
    assert main(["similar", f"--load={SAVED}", *words]) == 2
    assert message in capsys.readouterr().err


def test_the_output_may_not_replace_the_model(tmp_path):
    model = shutil.copy(SAVED, tmp_path / "model.csv")
    assert main(["similar", f"--load={model}", "--user=u1", f"--out={model}"]) == 2
    assert model.read_bytes() == SAVED.read_bytes()
