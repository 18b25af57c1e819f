import pandas as pd

from experiments import nn_mf_tr
from experiments.study import Study


def test_the_quick_run_makes_every_table_and_plot(tmp_path):
    nn_mf_tr.run(Study(tmp_path, quick=True))
    rivals = pd.read_csv(next(tmp_path.glob("rivals*/table.csv"))).set_index("model").rmse
    assert rivals["default"] < rivals["mean"] < rivals["paper"]
    assert len(list(tmp_path.glob("*.png"))) == 5
