import io
from pathlib import Path

import pandas as pd

import jaxrec
from jaxrec.cli.main import main

SAVED = Path(__file__).parent.parent / "training" / "saved"


def test_it_prints_the_attention_weights(capsys):
    assert main(["explain", f"--load={SAVED / 'draat.jaxrec'}", "--user=u1", "--item=i1"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert set(table.part) == {"history", "attribute", "trust"}
    pd.testing.assert_frame_equal(table, jaxrec.restore(SAVED / "draat.jaxrec").explain("u1", "i1"), check_dtype=False)


def test_a_model_without_attention_is_refused_by_name(capsys):
    assert main(["explain", f"--load={SAVED / 'als.jaxrec'}", "--user=u1", "--item=i1"]) == 2
    assert "als has no attention weights" in capsys.readouterr().err
