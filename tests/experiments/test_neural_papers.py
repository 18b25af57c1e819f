import pytest

from experiments import cdaecf, cfm
from experiments.study import Study


@pytest.mark.parametrize("script, plots", [(cdaecf, 1), (cfm, 3)], ids=["cdaecf", "cfm"])
def test_quick_mode_writes_the_papers_measures_and_every_plot(script, plots, tmp_path):
    script.run(Study(tmp_path, quick=True))
    (measures,) = tmp_path.glob("the-paper-s-measures*.csv")
    assert "fm:paper" in measures.read_text() or "dae:paper" in measures.read_text()
    assert len(list(tmp_path.glob("*.png"))) == plots
