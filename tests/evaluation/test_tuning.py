import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.data.splits import holdout_mask
from jaxrec.models import Range
from jaxrec.training.trainer import Trainer


def test_it_starts_at_the_default_and_improves_on_it(tiny_split, own):
    train, test = tiny_split[0].replace(context=None), tiny_split[1]
    tuning = jaxrec.tune(own, train, trials=8)
    held = holdout_mask(train, 0.1)
    default = jaxrec.evaluate(jaxrec.fit(own, train.rows(~held)), train.rows(held))["rmse"]
    assert (len(tuning.trials), tuning.trials.reg[0]) == (8, own.config.reg)
    assert tuning.trials.rmse[0] == pytest.approx(default)
    assert tuning.value == tuning.trials.rmse.min() < default
    pd.testing.assert_frame_equal(tuning.model.predict(test), jaxrec.fit(own, train, **tuning.best).predict(test))
    assert tuning.model.report["rows"] == len(train)


def test_a_failed_trial_is_recorded_and_passed_over(tiny, own):
    tuning = jaxrec.tune(own, tiny, trials=8, space={"reg": [2.0, 5000.0], "noise": Range(0.0, 0.01)})
    failed = tuning.trials[tuning.trials.reg == 5000]
    assert set(failed.error) == {"too much"}
    assert failed.rmse.isna().all()
    assert tuning.best["reg"] == 2
    with pytest.raises(RuntimeError, match="too much"):
        jaxrec.tune(own, tiny, trials=2, space={"noise": [0.1]}, reg=5000)


def test_an_interrupted_search_resumes_to_the_same_trials(tiny, own, tmp_path, monkeypatch):
    whole, choose, calls = jaxrec.tune(own, tiny, trials=9, folds=2), Trainer.choose, []

    def interrupted_once(trainer, config):
        calls.append(config)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return choose(trainer, config)

    monkeypatch.setattr(Trainer, "choose", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        jaxrec.tune(own, tiny, trials=9, folds=2, out=tmp_path)
    resumed = jaxrec.tune(own, tiny, trials=9, folds=2, out=tmp_path)
    assert (resumed.best, len(calls)) == (whole.best, 9 + 1)
    pd.testing.assert_frame_equal(*(t.trials.drop(columns="seconds") for t in (resumed, whole)), check_exact=True)


def test_a_setting_given_is_held_fixed(tiny):
    tuning = jaxrec.tune("bias", tiny, reg=7)
    assert (tuning.best["reg"], len(tuning.trials)) == (7, 1)


def test_ranking_seeks_the_highest_value(tiny):
    tuning = jaxrec.tune("ials", tiny, trials=3, space={"confidence": Range(0.1, 50.0, log=True)})
    assert tuning.value == tuning.trials["ndcg@10"].max() > tuning.trials["ndcg@10"].min()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"trials": 0}, "trials must be"),
        ({"folds": 1}, "folds must be"),
        ({"folds": 500}, "too few to tune"),
        ({"space": {"rge": [1]}}, "Did you mean 'reg'"),
        ({"space": {"reg": Range(3, 1)}}, "rising Range"),
        ({"space": {"reg": [-1]}}, "reg must be"),
    ],
)
def test_a_mistake_is_named(options, message, tiny):
    with pytest.raises(jaxrec.UserError, match=message):
        jaxrec.tune("bias", tiny, **options)


def test_too_few_rows_are_refused(tiny):
    with pytest.raises(jaxrec.UnsuitableData, match="too few"):
        jaxrec.tune("bias", tiny.rows(np.arange(40)))
