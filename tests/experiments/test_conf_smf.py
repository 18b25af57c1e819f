import pandas as pd

from experiments import conf_smf
from experiments.study import Study


def test_quick_mode_writes_every_table_and_plot(tmp_path):
    conf_smf.run(Study(tmp_path, quick=True))
    (row,) = pd.read_csv(next(tmp_path.glob("published-*.csv"))).itertuples()
    assert row.bias < row.paper
    assert row.default < row.paper
    assert len(list(tmp_path.glob("*.png"))) == 4
    assert len(list(tmp_path.glob("one-change-*/report.html"))) == 1
