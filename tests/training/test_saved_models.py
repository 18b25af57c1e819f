"""Files that released versions saved must open, whole, in every later one.

Never rewrite a file in `saved/`. For a new model, `python -m tests.training.test_saved_models` adds one.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.data.named.demo import demo
from jaxrec.models import registry
from tests.models.every_model import each_model, fitted

FOLDER = Path(__file__).with_name("saved")


@each_model
def test_a_saved_file_gives_the_results_that_it_gave_when_saved(name):
    model, expected = jaxrec.restore(FOLDER / f"{name}.jaxrec"), pd.read_csv(FOLDER / f"{name}.csv")
    np.testing.assert_allclose(model.predict(expected).prediction, expected.prediction, rtol=1e-3, atol=1e-3)
    listed = expected.dropna(subset="rank")
    lists = model.recommend(listed.user, top=5, order="choice" if model.task == "ranking" else "rating")
    np.testing.assert_allclose(lists.score, listed.prediction, rtol=1e-3, atol=1e-3)
    assert len(model.recommend(listed.user, top=5)) == 5
    if registry.get(name).fold_in is not None:
        grown = model.with_users(listed.assign(user="newcomer", rating=4))
        assert set(grown.recommend("newcomer", top=5).basis) == {"fold-in"}


@pytest.mark.parametrize("name", ["auto-with-lists", "threshold", "shifted-and-folded"])
def test_a_format_2_file_keeps_its_lists(name):
    """These hold what format 2 added: a second ensemble, ruled-out rows, an offset and a folded estimate of choice."""
    model, expected = jaxrec.restore(FOLDER / f"{name}.jaxrec"), pd.read_csv(FOLDER / f"{name}.csv")
    pd.testing.assert_frame_equal(model.recommend(expected.user, top=5), expected, rtol=0, atol=2e-3)
    grown = model.with_users(expected.head(3).assign(user="later", rating=max(model.scorer.scale[1], 5)))
    assert set(grown.recommend("later").basis) == {"fold-in"}


@pytest.mark.parametrize("repeats", [False, True])
def test_a_format_3_file_keeps_its_lists(repeats):
    """It holds what format 3 added: weights, a log with a folded-in session, and a second blend for repeats."""
    model, expected = jaxrec.restore(FOLDER / "auto-on-a-log.jaxrec"), pd.read_csv(FOLDER / "auto-on-a-log.csv")
    lists, expected = model.recommend(["0", "new"], top=5, repeats=repeats), expected[expected.repeats == repeats]
    np.testing.assert_allclose(lists.score, expected.score, rtol=1e-3, atol=1e-3)
    grown = model.with_users({"user": ["new"], "item": [5], "event": ["purchase"]})
    assert not {"3", "9", "5"} & set(grown.recommend("new", top=50).item)


if __name__ == "__main__":
    pairs = demo(users=100, items=90, rows=2400, seed=0).to_frame()[["user", "item"]][:8]
    for name in registry.BUILT_IN:
        if not (FOLDER / f"{name}.jaxrec").exists():
            model = fitted(name)
            listed = model.recommend(pairs.user[0], top=5, order="choice" if model.task == "ranking" else "rating")
            listed = listed.assign(prediction=listed.score)
            rows = pd.concat([model.predict(pairs), listed])[["user", "item", "prediction", "rank"]]
            rows.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.6g")
            model.save(FOLDER / f"{name}.jaxrec")
