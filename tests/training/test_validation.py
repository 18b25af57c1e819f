"""Which rows validate a fit, and that its figure is a forecast."""

import numpy as np
import pandas as pd
import pytest

import jaxrec
from experiments import planted
from jaxrec.cli.main import main
from jaxrec.data.validation import way_of
from jaxrec.fitting import make_trainer

pytestmark = pytest.mark.xdist_group("logs")


@pytest.fixture(scope="module")
def dated():
    return jaxrec.load(planted.fashions())


def way(data, model="ease", **arguments):
    return make_trainer(model, data, {}, **arguments)[0].validation.way


def test_the_default_follows_the_times_or_a_known_split(dated):
    assert way(dated) == "time"
    assert way(planted.ring()) == "last"
    assert way(planted.ring()[["user", "item"]]) == "random"
    assert [way(jaxrec.split(dated, by=by)[0]) for by in ("random", "time", "last")] == ["random", "time", "last"]
    assert way(jaxrec.folds(dated, 2)[0][0]) == "random"
    assert way(jaxrec.split(dated, by="time")[0], validation="last") == "last"
    assert way(dated.replace(rating=np.arange(len(dated)) % 5 + 1.0), "bias") == "random"


def test_where_the_newest_rows_are_all_by_new_users_each_users_last_row_serves():
    rows = planted.ring()
    assert way(rows.assign(timestamp=planted.START + 100 * rows.user + rows.timestamp)) == "last"


@pytest.mark.parametrize("by", ["random", "time", "last"])
def test_a_test_table_shows_how_it_was_split(dated, by):
    assert way_of(*(jaxrec.load(side.to_frame()) for side in jaxrec.split(dated, by=by))) == by


def test_a_comparison_validates_as_its_test_rows_were_split(dated):
    train, test = (side.to_frame() for side in jaxrec.split(dated, by="last"))
    found = jaxrec.compare(train, "ease", test=test, seeds=1, progress=False)
    assert [cell.model for cell in found.cells] == ["popular", "trending", "ease"]
    assert found.cells[-1].settings["validated on"] == "each user's last row"
    undated = jaxrec.compare(planted.ring(), "popular", seeds=1, progress=False)
    assert [cell.model for cell in undated.cells] == ["popular"]


@pytest.mark.parametrize("by", ["time", "last"])
def test_no_validation_row_is_older_than_a_training_row_or_repeats_one(by):
    validator = make_trainer("ease", planted.groceries(), {}, validation=by)[0].validating()
    kept, held = validator.loop.data.unmerged.to_frame(), validator.held_out.to_frame()
    newest = kept.timestamp.max() if by == "time" else held.user.map(kept.groupby("user").timestamp.max())
    assert (held.timestamp >= newest).all()
    assert held.merge(kept, on=["user", "item"]).empty
    assert validator.loop.data.weight.sum() == len(kept)


def test_the_figure_is_a_forecast_where_random_rows_mislead(dated):
    past, future = jaxrec.split(dated, test=0.1, by="time")
    fits = {by: jaxrec.fit("popular", past, validation=by, progress=False) for by in ("random", "time")}
    real = jaxrec.evaluate(fits["time"], future)["ndcg@10"]
    error = {by: abs(model.describe()["validation ndcg@10"] - real) for by, model in fits.items()}
    assert error["time"] < error["random"] / 2


@pytest.mark.parametrize("name, metric", [("ease", "ndcg@10"), ("bias", "rmse")])
def test_a_table_is_measured_as_test_rows_are_and_never_trained_on(name, metric, tiny_split):
    train, table = tiny_split
    model = jaxrec.fit(name, train, validation=table.to_frame(), progress=False)
    assert model.describe()[f"validation {metric}"] == pytest.approx(jaxrec.evaluate(model, table)[metric], abs=1e-3)
    settings = {"reg": model.config.reg}
    pd.testing.assert_frame_equal(model.predict(table), jaxrec.fit(name, train, **settings).predict(table))


@pytest.mark.parametrize(
    "validation, message",
    [("tiem", "random, time, last or a table"), ("time", "needs times"), ("absent.csv", "absent.csv")],
)
def test_a_validation_that_cannot_be_had_is_refused(validation, message):
    with pytest.raises(jaxrec.UserError, match=message):
        jaxrec.fit("ease", planted.ring()[["user", "item"]], validation=validation)


def test_the_commands_take_validation_and_repeats(tmp_path, capsys):
    planted.groceries().to_csv(log := tmp_path / "log.csv", index=False)
    flags = [f"--ratings={log}", "--model=popular", "--validation=last", "--repeats", f"--out={tmp_path}/model"]
    assert main(["train", *flags]) == 0
    assert "each user's last row" in capsys.readouterr().out
    for flag, distinct in (("--top=3", 3), ("--norepeats", None)):
        assert main(["recommend", f"--load={tmp_path}/model", flag, f"--out={tmp_path}/lists.csv"]) == 0
        lists = pd.read_csv(tmp_path / "lists.csv")
        assert lists.item.nunique() == 3 if distinct else lists.merge(pd.read_csv(log)).empty
