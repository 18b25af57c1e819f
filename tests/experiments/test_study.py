import pandas as pd
import pytest

import jaxrec
from experiments import leaderboard
from experiments.study import Study


def test_a_sweep_has_each_points_own_test_figure(tmp_path, capsys, tiny_split):
    study = Study(tmp_path, quick=True)
    (data,) = study.datasets()
    swept = study.sweep("Penalty", data, "als", {"reg": [50.0, 1.0], "epochs": [1, 5]})
    direct = jaxrec.evaluate(jaxrec.fit("als", tiny_split[0], reg=1.0, epochs=1), tiny_split[1])
    assert swept.set_index(["reg", "epochs"]).rmse[1.0, 1] == direct["rmse"]
    assert f"| 1 | 1 | {direct['rmse']:.4g} |" in capsys.readouterr().out
    plots = [study.lines("Lines", swept, "reg", "rmse", "epochs"), study.heatmap("Map", swept, "reg", "epochs", "mae")]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in plots)


def test_the_leaderboard_merges_parts_that_ran_apart(tmp_path, tiny_split):
    study, results = Study(tmp_path, quick=True), tmp_path / "board"
    for models in (["mean", "popular"], ["bias"], ["bias"]):
        leaderboard.run(study, results, models)
    page = results.with_suffix(".md").read_text()
    rmse = jaxrec.evaluate(jaxrec.fit("bias", tiny_split[0]), tiny_split[1])["rmse"]
    assert f"| bias | **{rmse:.4f}** |\n| mean | 0." in page
    assert "| popular | **" in page
    assert pd.read_csv(next(results.glob("*.rating.csv"))).model.tolist() == ["mean", "bias"]
    with pytest.raises(jaxrec.UserError, match="no model or task 'nope'"):
        leaderboard.run(study, results, ["nope"])
