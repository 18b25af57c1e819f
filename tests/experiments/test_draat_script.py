import pandas as pd

from experiments import draat
from experiments.study import Study


def test_quick_mode_sets_the_measured_gains_beside_the_published_ones(tmp_path):
    draat.run(Study(tmp_path, quick=True))
    gains = pd.read_csv(next(tmp_path.glob("draat-s-gain*.csv"))).set_index("rival")
    tables = (pd.read_csv(next(tmp_path.glob(f"{title}*/table.csv"))) for title in ("networks", "factor-models"))
    ndcg = pd.concat(tables).set_index("model")["ndcg@10"]
    assert gains.loc["lfm", "NDCG published"] == 9.5
    assert abs(gains.loc["lfm", "NDCG measured"] - 100 * (ndcg["draat:paper"] / ndcg["lfm"] - 1)) < 1e-6
    assert len(list(tmp_path.glob("*.png"))) == 3
